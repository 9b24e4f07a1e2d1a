"""Running a materialized view's pipeline, and noting what each document looked up."""

import hashlib
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache

import msgspec

from tidemill.documents.errors import DocumentError
from tidemill.documents.rules import check_body
from tidemill.painless.errors import ElasticError
from tidemill.pipelines import Document, EnrichLookup, Environment, Pipeline, compile_pipeline
from tidemill.search.ingest.environment import WorkerEnvironment
from tidemill.search.ingest.protocol import AskAgain, LookUp, Outcomes, Pinned, RunPinned
from tidemill.store import JSON
from tidemill.values.digits import Spellings, dumps_as_read
from tidemill.values.json import Json, JsonError, dumps, loads

COMPILED_VIEWS = 64

# Each document runs in a greenlet, and so has a value of its own.
_asked = ContextVar[set[bytes]]("asked")


class _PinnedEnvironment(Environment):
    def __init__(self, worker: WorkerEnvironment, pinned: Pinned) -> None:
        self.geoip_folder, self.pinned = worker.geoip_folder, pinned
        self.look_ups: dict[bytes, LookUp] = {}  # of this job
        self._reference = worker.reference
        self._compiled: dict[str, Pipeline] = {}

    def pipeline(self, name: str) -> Pipeline | None:
        if name not in self._compiled and name in self.pinned.pipelines:
            self._compiled[name] = compile_pipeline(self.pinned.pipelines[name], self, name)
        return self._compiled.get(name)

    def stored_script(self, name: str) -> str | None:
        return self.pinned.scripts.get(name)

    def open_tables(self) -> None:
        """A table that is not there or not current fails the job, and not one document after another."""
        self.look_ups = {}
        for policy in self.pinned.policies:
            self._reference.matcher(policy)

    def enrich_lookup(self, policy: str, max_matches: int, shape_relation: str) -> EnrichLookup:
        look_up = self._reference.lookup(policy, max_matches, shape_relation)

        def noted(value: Json) -> list[dict[str, Json]]:
            question, answer = dumps([policy, max_matches, shape_relation, type(value) is tuple, value]), b""
            try:
                answer = dumps(found := look_up(value))
            finally:
                identity = hashlib.blake2b(question + answer, digest_size=16).digest()
                _asked.get().add(identity)
                if identity not in self.look_ups:
                    places = self._reference.matcher(policy).places(value, shape_relation)
                    self.look_ups[identity] = LookUp(policy, question, places)
            return found

        return noted


@lru_cache(COMPILED_VIEWS)
def _environment(worker: WorkerEnvironment, pinned: bytes) -> _PinnedEnvironment:
    return _PinnedEnvironment(worker, msgspec.json.decode(pinned, type=Pinned))


def run_pinned(job: RunPinned, worker: WorkerEnvironment) -> Outcomes:
    environment = _environment(worker, job.pinned)
    environment.open_tables()
    outcomes = Outcomes(look_ups=environment.look_ups)

    def run(number: int) -> None:
        key, body = job.documents[number]
        worker.link.heartbeat()
        _asked.set(outcomes.asked.setdefault(key, set()))
        try:
            if (result := _piped(environment, worker, {"_index": job.index, "_id": key}, body)) is not None:
                outcomes.bodies[key] = result
        except ElasticError as error:
            outcomes.failures[key] = error.reason
        except (JsonError, UnicodeError, DocumentError, RecursionError) as error:
            outcomes.failures[key] = str(error)

    worker.reference.interleave(len(job.documents), run)
    return outcomes


def _piped(
    environment: _PinnedEnvironment, worker: WorkerEnvironment, meta: dict[str, Json], body: bytes
) -> bytes | None:
    spellings: Spellings = {}
    if type(source := worker.loads(body, spellings)) is not dict:
        raise ElasticError("the document is not a JSON object")
    pipeline, document = environment.pipeline(environment.pinned.name), Document(source, meta.copy())
    assert pipeline is not None
    if not pipeline.run(document):
        return None
    if any(document.meta.get(name) != value for name, value in meta.items()):
        raise ElasticError("the pipeline of a materialized view cannot change [_index] or [_id]")
    check_body(result := dumps_as_read(document.source, spellings), JSON)
    return result


def ask_again(job: AskAgain, worker: WorkerEnvironment) -> set[bytes]:
    environment = _environment(worker, job.pinned)
    environment.open_tables()

    def ask(number: int) -> None:
        policy, limit, relation, is_tuple, value = loads(job.questions[number])
        worker.link.heartbeat()
        _asked.set(set())
        with suppress(ElasticError):
            environment.enrich_lookup(policy, limit, relation)(tuple(value) if is_tuple else value)

    worker.reference.interleave(len(job.questions), ask)
    return set(environment.look_ups)
