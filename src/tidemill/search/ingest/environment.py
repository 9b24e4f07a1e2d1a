"""What a worker has asked the server for, compiled and kept until it changes."""

from pathlib import Path

from tidemill.painless.errors import IllegalArgumentError
from tidemill.pipelines import EnrichLookup, Environment, Pipeline, PipelineStats, compile_pipeline
from tidemill.search.enrich.cache import ReferenceCache
from tidemill.search.indices import settings
from tidemill.search.indices.mapping_check import MappingCheck
from tidemill.search.indices.mappings import Mapping
from tidemill.search.indices.templates import NEEDS_TIMESTAMP, TIMESTAMP, Shape
from tidemill.search.ingest.link import Link
from tidemill.search.ingest.protocol import Versions
from tidemill.search.refusals import bad_document, unmet_requirement
from tidemill.search.writes.model import Write
from tidemill.values.digits import DigitReader
from tidemill.values.json import Json

# Documents choose the names that are asked about, so there is no end to them.
REMEMBERED_NAMES = 2000


class Target:
    """An index, as far as a document on its way there is concerned."""

    def __init__(self, shape: Shape) -> None:
        self.default_pipeline = settings.pipeline(shape.settings, settings.DEFAULT_PIPELINE)
        self.final_pipeline = settings.pipeline(shape.settings, settings.FINAL_PIPELINE)
        self.mapping = MappingCheck(shape.mapping, shape.settings)
        self.is_stream, self._shape = shape.is_stream, shape

    def admit(self, write: Write, source: dict[str, Json], *, appends: bool) -> None:
        """Raises ElasticError if the write must go to another kind of index, or a data stream refuses it."""
        fits = write.index in self._shape.aliases if write.requires == "alias" else self.is_stream
        if write.requires and not fits:
            raise unmet_requirement(write.index, write.requires)
        if self.is_stream and write.action == "index" and not (appends or write.amends or write.condition):
            raise IllegalArgumentError("only write ops with an op_type of create are allowed in data streams")
        if self.is_stream and NEEDS_TIMESTAMP in self._shape.mapping:
            if source.get(TIMESTAMP) is None:
                raise bad_document(f"data stream timestamp field [{TIMESTAMP}] is missing")
            if isinstance(source[TIMESTAMP], list):
                raise bad_document(f"data stream timestamp field [{TIMESTAMP}] encountered multiple values")


class WorkerEnvironment(Environment):
    def __init__(self, link: Link, geoip_folder: Path) -> None:
        self.link = link
        self.geoip_folder: Path = geoip_folder
        self.reference = ReferenceCache(link.ask)
        self.versions = Versions(-1, -1, -1)
        self.loads = DigitReader().loads
        self._pipelines: dict[str, Pipeline | None] = {}
        self._used: dict[str, Pipeline | None] = {}  # since their figures were last taken
        self._scripts: dict[str, str | None] = {}
        self._targets: dict[str, Target] = {}

    def catch_up(self, versions: Versions) -> None:
        if versions.definitions != self.versions.definitions or len(self._pipelines) > REMEMBERED_NAMES:
            self._pipelines, self._used, self._scripts = {}, {}, {}
        if versions.indices != self.versions.indices or len(self._targets) > REMEMBERED_NAMES:
            self._targets = {}
        self.reference.begin_job(policies_changed=versions.reference_data != self.versions.reference_data)
        self.versions = versions

    def pipeline(self, name: str) -> Pipeline | None:
        if name not in self._used:
            if name not in self._pipelines:
                definition = self.link.ask("pipeline", name)
                self._pipelines[name] = (
                    None if definition is None else compile_pipeline(definition, self, name)
                )
            self._used[name] = self._pipelines[name]
        return self._used[name]

    def stored_script(self, name: str) -> str | None:
        if name not in self._scripts:
            self._scripts[name] = self.link.ask("script", name)
        return self._scripts[name]

    def enrich_lookup(self, policy: str, max_matches: int, shape_relation: str) -> EnrichLookup:
        return self.reference.lookup(policy, max_matches, shape_relation)

    def target(self, index: str) -> Target:
        if index not in self._targets:
            self._targets[index] = Target(self.link.ask("shape", index))
        return self._targets[index]

    def take_stats(self) -> dict[str, PipelineStats]:
        used, self._used = self._used, {}
        return {name: pipeline.take_stats() for name, pipeline in used.items() if pipeline}

    def take_extended_mappings(self) -> dict[str, Mapping]:
        """They are only proposals until the server has stored them, so they are forgotten here."""
        extended = [name for name, target in self._targets.items() if target.mapping.extended]
        return {name: self._targets.pop(name).mapping.mapping for name in extended}
