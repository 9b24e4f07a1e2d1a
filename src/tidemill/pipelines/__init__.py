"""Ingest pipelines: compile a definition once, then run documents through it. No store and no HTTP."""

from tidemill.pipelines.compiler import compile_pipeline
from tidemill.pipelines.document import Document
from tidemill.pipelines.environment import EnrichLookup, Environment
from tidemill.pipelines.flow import Pipeline
from tidemill.pipelines.simulate import simulate
from tidemill.pipelines.stats import PipelineStats, Stats

__all__ = [
    "Document",
    "EnrichLookup",
    "Environment",
    "Pipeline",
    "PipelineStats",
    "Stats",
    "compile_pipeline",
    "simulate",
]
