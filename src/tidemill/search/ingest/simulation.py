"""`_ingest/_simulate`: documents go their whole way to an index, but are not stored."""

from collections.abc import Iterator

from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError
from tidemill.pipelines import Pipeline, compile_pipeline
from tidemill.search.indices import mappings, templates
from tidemill.search.indices.templates import Kind, Shape
from tidemill.search.ingest.environment import Target, WorkerEnvironment
from tidemill.search.ingest.preparation import Preparation
from tidemill.search.ingest.protocol import SimulateIngest
from tidemill.search.refusals import invalid_request, members
from tidemill.search.writes.batch import Batch
from tidemill.search.writes.model import DROPPED_VERSION, Write
from tidemill.values.json import Json, dumps, loads

_KINDS: tuple[Kind, ...] = ("index_template", "component_template")
_MEMBERS = ("docs", "pipeline_substitutions", "mapping_addition", *(f"{k}_substitutions" for k in _KINDS))


class _Substituted(WorkerEnvironment):
    """It compiles pipelines of its own, so that the real ones' figures do not count these documents."""

    def __init__(self, real: WorkerEnvironment, request: dict[str, Json]) -> None:
        super().__init__(real.link, real.geoip_folder)
        self.reference = real.reference
        self._addition = Shape(mapping=mappings.normalized(request.get("mapping_addition", {})))
        self._templates = self.link.ask("templates")
        self._swaps_templates = any(request.get(f"{kind}_substitutions") for kind in _KINDS)
        for kind in _KINDS:
            for name, written in members(request.get(f"{kind}_substitutions", {}), kind).items():
                self._templates[kind][name] = templates.parse_template(kind, written)
        pipelines = members(request.get("pipeline_substitutions", {}), "pipeline_substitutions")
        self._swapped = {name: compile_pipeline(written, self, name) for name, written in pipelines.items()}

    def pipeline(self, name: str) -> Pipeline | None:
        return self._swapped.get(name) or super().pipeline(name)

    def target(self, index: str) -> Target:
        if self._swaps_templates and templates.best_fit(self._templates["index_template"], index):
            return Target(templates.composed(self._templates, index).overlaid(self._addition))
        return Target(self.link.ask("shape", index).overlaid(self._addition))


class _Simulation(Preparation):
    def __init__(self, batch: Batch, environment: WorkerEnvironment) -> None:
        super().__init__(batch, "single", None, environment)
        self._executed: list[str] = []

    def outcome(self, position: int) -> Json:
        self._executed, failure = [], {}
        try:
            if not self._ingest(position, self._route(self._batch.headers[position])):
                return None
        except ElasticError as error:
            failure = {"error": error.as_cause()}
        write, body = self._changed.get(position, self._batch[position]), self._batch.bodies[position]
        where = {"_id": write.id, "_index": write.index, "_version": DROPPED_VERSION}
        return {"doc": where | {"_source": loads(body), "executed_pipelines": self._executed} | failure}

    def _pipeline(self, name: str) -> Pipeline:
        self._executed.append(name)
        return super()._pipeline(name)


def simulate_ingest(job: SimulateIngest, environment: WorkerEnvironment) -> Iterator[Json]:
    samples = members(job.request, "simulate", _MEMBERS).get("docs")
    if not isinstance(samples, list) or not samples:
        raise IllegalArgumentError("must specify at least one document in [docs]")
    writes = []
    for sample in samples:
        index = members(sample, "docs", ("_index", "_id", "_source")).get("_index", job.index)
        if not isinstance(sample.get("_source"), dict):
            raise ParseError("[_source] required property is missing, or is not an object")
        if not isinstance(index, str):
            raise invalid_request("index is missing")
        writes.append(
            Write("create", index, str(sample.get("_id", "_id")), dumps(sample["_source"]), job.pipeline)
        )
    simulation = _Simulation(Batch.of(writes), _Substituted(environment, job.request))
    return map(simulation.outcome, range(len(writes)))
