"""Takes a batch of documents through the pipelines that are due to them, and checks their mappings."""

from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, perf_counter_ns

import msgspec
from msgspec.structs import replace

from tidemill.documents.errors import DocumentError
from tidemill.documents.rules import PLAIN_BODY_BYTES, check_body
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.pipelines import Document, Pipeline
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.settings import NO_PIPELINE
from tidemill.search.ingest.environment import Target, WorkerEnvironment
from tidemill.search.ingest.protocol import Bodies, Mode, Prepared, Stored
from tidemill.search.ingest.updates import resolve_update
from tidemill.search.refusals import bad_document
from tidemill.search.writes.batch import Batch, runs
from tidemill.search.writes.model import Condition, Write
from tidemill.store import JSON
from tidemill.values.digits import Spellings, dumps_as_read
from tidemill.values.json import Json, JsonError, dumps, loads

FEWEST_CHECKED_TOGETHER = 16

_CONDITION_FIELDS = [f"_{name}" for name in Condition.__struct_fields__]


class _Route:
    """The way of the documents that have one header, worked out once for all of them."""

    __slots__ = ("first", "header", "is_piped", "meta", "pipeline", "target")

    def __init__(self, header: Write, target: Target) -> None:
        self.header, self.target = header, target
        first = header.pipeline or target.default_pipeline
        self.first = None if first == NO_PIPELINE else first
        self.pipeline: Pipeline | None = None  # the first, once a document has needed it
        self.is_piped = bool(self.first or target.final_pipeline)
        self.meta: dict[str, Json] = {"_index": header.index, "_id": None}
        if header.routing is not None or header.condition is not None:
            self.meta |= _further_metadata(header)


class Preparation:
    def __init__(
        self, batch: Batch, mode: Mode, stored: list[Stored | None] | None, environment: WorkerEnvironment
    ) -> None:
        self._batch, self._stored, self._mode, self._environment = batch, stored, mode, environment
        self._loads = environment.loads
        self._changed: dict[int, Write] = {}
        self._result = Prepared(version=environment.versions.indices)
        self._total = self._result.total

    def run(self) -> Prepared:
        result, started, batch = self._result, perf_counter_ns(), self._batch
        try:
            done = self._count_fitting()
            self._environment.reference.share_out(enumerate(batch.headers[done:], done), self._prepare)
        finally:
            result.mappings = self._environment.take_extended_mappings()
        if result.total.count or self._stored is not None:
            result.bodies = Bodies(batch.bodies)
        result.changed = msgspec.msgpack.encode(self._changed)
        result.stats = self._environment.take_stats()
        result.total.nanoseconds = perf_counter_ns() - started if result.total.count else 0
        return result

    def _count_fitting(self) -> int:
        """How many of the first documents need nothing but a check of their mapping, and pass it."""
        header, length = runs(self._batch.headers)[0]
        if length < FEWEST_CHECKED_TOGETHER or self._stored is not None or self._mode == "foreign":
            return 0
        with suppress(ElasticError, DocumentError):  # which the document will then meet by itself
            route, bodies = self._route(header), self._batch.bodies[:length]
            if not (route.is_piped or route.target.is_stream or header.requires):
                count = route.target.mapping.count_fitting(bodies)
                if max(map(len, bodies)) > PLAIN_BODY_BYTES:
                    for body in bodies[:count]:
                        check_body(body, JSON)
                return count
        return 0

    def _prepare(self, headers: Iterator[tuple[int, Write]]) -> None:
        bodies, stopped, link = self._batch.bodies, self._result.stopped, self._environment.link
        route = None
        for position, header in headers:
            if monotonic() > link.heartbeat_due:
                link.heartbeat()
            try:
                if self._stored is not None:
                    kept = self._update(position, self._stored[position])
                else:
                    if route is None or header is not route.header:
                        route = self._route(header)
                    kept = self._ingest(position, route)
                if not kept:
                    stopped[position] = None
                elif len(bodies[position]) > PLAIN_BODY_BYTES:
                    check_body(bodies[position], JSON)
            except ElasticError as error:
                stopped[position] = error
            except (JsonError, UnicodeError, DocumentError) as error:
                stopped[position] = bad_document(f"failed to parse the document: {error}")
            except RecursionError:
                stopped[position] = bad_document("the document nests too deeply")

    def _route(self, header: Write) -> _Route:
        return _Route(header, self._environment.target(header.index))

    def _update(self, position: int, stored: Stored | None) -> bool:
        write, bodies = self._batch[position], self._batch.bodies
        spellings: Spellings = {}
        operation, source = resolve_update(write, stored, spellings, self._environment)
        if operation == "noop":
            return False
        self._changed[position] = write = replace(write, body=b"")
        if operation == "delete":
            write.action, bodies[position] = "delete", b""
            return True
        write.action, write.amends = "index" if stored else "create", True
        bodies[position] = dumps_as_read(source, spellings)
        if stored and self._mode == "bulk":
            write.pipeline = NO_PIPELINE  # which leaves the final one
        return self._ingest(position, self._route(write))

    def _ingest(self, position: int, route: _Route) -> bool:
        """Whether the document is kept."""
        batch, header, target = self._batch, route.header, route.target
        key, templates = batch.ids[position], header.dynamic_templates
        spellings: Spellings = {}
        body = batch.bodies[position]
        source = self._loads(body, spellings) if route.is_piped else loads(body)
        if type(source) is not dict:
            if self._mode == "foreign":
                return True
            raise bad_document("failed to parse the document: it must be a JSON object")
        if route.is_piped:
            before = route.meta if key is None else {**route.meta, "_id": key}
            document = Document(source, meta := before.copy())
            self._total.count += 1
            try:
                if route.first and not (route.pipeline or self._first_of(route)).run(document):
                    return False
                if meta["_index"] != header.index or document.rerouted:
                    if not (moved := self._follow(header.index, document)):
                        return False
                    target = moved
                if target.final_pipeline and not self._finish(target.final_pipeline, document):
                    return False
            except ElasticError:
                self._total.failed += 1
                raise
            batch.bodies[position] = dumps_as_read(source, spellings) if spellings else dumps(source)
            if meta != before:
                self._changed[position] = header = self._steered(replace(header, id=key), meta)
                key = header.id
                if isinstance(named := meta.get("_dynamic_templates"), dict):
                    templates = (templates or {}) | named
        if self._mode != "foreign":
            if target.is_stream or header.requires:
                target.admit(header, source, appends=self._mode == "single" and key is None)
            if target.mapping.is_enabled:
                target.mapping.check(source, templates)
        return True

    def _first_of(self, route: _Route) -> Pipeline:
        route.pipeline = self._pipeline(route.first or "")
        return route.pipeline

    def _pipeline(self, name: str) -> Pipeline:
        pipeline = self._environment.pipeline(name)
        if pipeline is None:
            raise IllegalArgumentError(f"pipeline with id [{name}] does not exist")
        return pipeline

    def _follow(self, origin: str, document: Document) -> Target | None:
        """The index that a moved document ends in, or None if it is dropped on the way."""
        route = [origin]
        while True:
            index = document.meta["_index"] = resolve_index_name(document.meta["_index"])
            target = self._environment.target(index)
            rerouted, document.rerouted = document.rerouted, False
            if index == route[-1] or not rerouted or not target.default_pipeline:
                return target
            if index in route:
                raise _illegal_state(f"index cycle detected while processing pipelines: {[*route, index]}")
            route.append(index)
            if not self._pipeline(target.default_pipeline).run(document):
                return None

    def _finish(self, name: str, document: Document) -> bool:
        index = document.meta["_index"]
        kept = self._pipeline(name).run(document)
        if kept and document.meta["_index"] != index:
            raise _illegal_state(f"final pipeline [{name}] can't change the target index from [{index}]")
        return kept

    def _steered(self, write: Write, meta: dict[str, Json]) -> Write:
        if self._stored is not None:
            if (meta["_index"], meta.get("_id")) != (write.index, write.id):
                raise IllegalArgumentError("a pipeline cannot change the [_index] or [_id] of an update")
            return write
        condition = Condition(*map(meta.get, _CONDITION_FIELDS))
        write.index, write.id = meta["_index"], meta.get("_id")
        write.condition = None if condition == Condition() else condition
        write.validate()
        return write


def _further_metadata(write: Write) -> dict[str, Json]:
    values = zip(_CONDITION_FIELDS, msgspec.structs.astuple(write.condition or Condition()), strict=True)
    return {name: value for name, value in [("_routing", write.routing), *values] if value is not None}


def _illegal_state(reason: str) -> ElasticError:
    return ElasticError(reason, type="illegal_state_exception", status=500)
