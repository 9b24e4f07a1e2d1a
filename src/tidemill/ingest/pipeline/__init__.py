"""Ingest pipelines: compile a definition once, then run documents through it. No store and no HTTP."""

from tidemill.ingest.pipeline.compiler import compile_pipeline
from tidemill.ingest.pipeline.document import Document
from tidemill.ingest.pipeline.environment import EnrichLookup, Environment
from tidemill.ingest.pipeline.flow import Pipeline
from tidemill.ingest.pipeline.simulate import simulate
from tidemill.ingest.pipeline.stats import PipelineStats, Stats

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
