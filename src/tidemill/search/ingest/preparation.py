"""Takes a batch of documents through the pipelines that are due to them, and checks their mappings."""

import time

import msgspec

from tidemill.documents.errors import DocumentError
from tidemill.documents.rules import PLAIN_BODY_BYTES, check_body
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.pipelines import Document, Pipeline
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.settings import NO_PIPELINE
from tidemill.search.ingest.environment import Target, WorkerEnvironment
from tidemill.search.ingest.protocol import Prepare, Prepared
from tidemill.search.ingest.updates import resolve_update
from tidemill.search.refusals import bad_document
from tidemill.search.writes.model import Condition, Write
from tidemill.store import JSON
from tidemill.values.digits import Spellings, dumps_as_read
from tidemill.values.json import Json, JsonError, loads

_decode_writes = msgspec.msgpack.Decoder(list[Write]).decode
_CONDITION_FIELDS = [f"_{name}" for name in Condition.__struct_fields__]


class Preparation:
    def __init__(self, job: Prepare, environment: WorkerEnvironment) -> None:
        self._writes = _decode_writes(job.writes)
        self._stored, self._mode, self._environment = job.stored, job.mode, environment
        self._changed: dict[int, Write] = {}
        self._result = Prepared([], version=environment.versions.indices)
        self._total = self._result.total

    def run(self) -> Prepared:
        result, started = self._result, time.perf_counter_ns()
        given = [write.body for write in self._writes]
        try:
            self._environment.reference.interleave(len(self._writes), self._prepare)
        finally:
            result.mappings = self._environment.take_extended_mappings()
        result.bodies = [
            None if w.body is body else w.body for w, body in zip(self._writes, given, strict=True)
        ]
        result.changed = msgspec.msgpack.encode(self._changed)
        result.stats = self._environment.take_stats()
        result.total.nanoseconds = time.perf_counter_ns() - started if result.total.count else 0
        return result

    def _prepare(self, position: int) -> None:
        write = self._writes[position]
        self._environment.link.heartbeat()
        try:
            if self._stored is None:
                kept = self._ingest(position, write, {})
            else:
                kept = self._update(position, write)
            if not kept:
                self._result.stopped[position] = None
            elif len(write.body) > PLAIN_BODY_BYTES:
                check_body(write.body, JSON)
        except ElasticError as error:
            self._result.stopped[position] = error
        except (JsonError, UnicodeError, DocumentError) as error:
            self._result.stopped[position] = bad_document(f"failed to parse the document: {error}")
        except RecursionError:
            self._result.stopped[position] = bad_document("the document nests too deeply")

    def _update(self, position: int, write: Write) -> bool:
        stored = self._stored[position] if self._stored else None
        spellings: Spellings = {}
        operation, source = resolve_update(write, stored, spellings, self._environment)
        if operation == "noop":
            return False
        self._changed[position] = write
        if operation == "delete":
            write.action, write.body = "delete", b""
            return True
        write.action, write.amends = "index" if stored else "create", True
        write.body = dumps_as_read(source, spellings)
        if stored and self._mode == "bulk":
            write.pipeline = NO_PIPELINE  # which leaves the final one
        return self._ingest(position, write, spellings, source)

    def _ingest(self, position: int, write: Write, spellings: Spellings, source: Json = None) -> bool:
        """Whether the document is kept. Without a `source`, the write's body is read."""
        foreign = self._mode == "foreign"
        target = self._environment.target(write.index)
        first = write.pipeline or target.default_pipeline
        if first == NO_PIPELINE:
            first = None
        is_piped, templates = first or target.final_pipeline, write.dynamic_templates
        if source is None:
            source = self._environment.loads(write.body, spellings) if is_piped else loads(write.body)
        if type(source) is not dict:
            if foreign:
                return True
            raise bad_document("failed to parse the document: it must be a JSON object")
        if is_piped:
            meta: dict[str, Json] = {"_index": write.index, "_id": write.id}
            if write.routing is not None or write.condition is not None:
                meta |= _further_metadata(write)
            before, document = meta.copy(), Document(source, meta)
            self._total.count += 1
            try:
                if first and not self._pipeline(first).run(document):
                    return False
                if meta["_index"] != write.index or document.rerouted:
                    if not (moved := self._follow(write.index, document)):
                        return False
                    target = moved
                if target.final_pipeline and not self._finish(target.final_pipeline, document):
                    return False
            except ElasticError:
                self._total.failed += 1
                raise
            source = document.source
            write.body = dumps_as_read(source, spellings)
            if meta != before:
                self._steer(write, meta)
                self._changed[position] = write
                if isinstance(named := meta.get("_dynamic_templates"), dict):
                    templates = (templates or {}) | named
        if not foreign:
            if target.is_stream or write.requires:
                target.admit(write, source, appends=self._mode == "single" and write.id is None)
            target.mapping.check(source, templates)
        return True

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

    def _steer(self, write: Write, meta: dict[str, Json]) -> None:
        if self._stored is not None:
            if (meta["_index"], meta.get("_id")) != (write.index, write.id):
                raise IllegalArgumentError("a pipeline cannot change the [_index] or [_id] of an update")
            return
        condition = Condition(*map(meta.get, _CONDITION_FIELDS))
        write.index, write.id = meta["_index"], meta.get("_id")
        write.condition = None if condition == Condition() else condition
        write.validate()


def _further_metadata(write: Write) -> dict[str, Json]:
    values = zip(_CONDITION_FIELDS, msgspec.structs.astuple(write.condition or Condition()), strict=True)
    return {name: value for name, value in [("_routing", write.routing), *values] if value is not None}


def _illegal_state(reason: str) -> ElasticError:
    return ElasticError(reason, type="illegal_state_exception", status=500)
