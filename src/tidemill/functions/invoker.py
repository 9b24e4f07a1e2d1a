"""Running a batch of events in a worker, and validating what comes back. Nothing here commits."""

import asyncio
import hashlib
import re
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from tidemill.documents import catalog
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError, Invalid
from tidemill.documents.pipelines import pass_through
from tidemill.feed import Batch, Conflict, OneByOne
from tidemill.functions.agenda import Agenda
from tidemill.functions.collapsing import Collapsing
from tidemill.functions.contention import Contention
from tidemill.functions.definition import ANY
from tidemill.functions.effects import (
    CAS_RANGE,
    Authorship,
    Effects,
    EventOutcome,
    Failure,
    Reply,
    WrittenTable,
    timers_of,
    writes_of,
)
from tidemill.functions.events import Events
from tidemill.functions.letters import TIMERS
from tidemill.functions.lifecycle import Function
from tidemill.functions.loading import LOAD_SECONDS, Loader
from tidemill.functions.outbox import Send
from tidemill.functions.queries import QuerySession
from tidemill.functions.requests import CurlError, build_request
from tidemill.functions.session import BatchSession, Caller, Forged, bound
from tidemill.functions.subscripts import Accessors, DirectSource, with_direct_access
from tidemill.query.engine import Engine
from tidemill.store import CollectionGone
from tidemill.workers import Message, Worker, WorkerDied, WorkerPool
from tidemill.workers.worker import TIMED_OUT

PROGRAM = Path(__file__).with_name("runtime")
# A batch's time limit is this much longer than an invocation's; see BATCH_MILLISECONDS in runtime/program.js.
SLACK_SECONDS = 0.3
# More bytes of writes than this are validated on a thread, while the event loop sends the worker its next.
VALIDATED_ON_LOOP_BYTES = 32 << 10

_COUNTERS = {"OnUpdate": "on_update", "OnDelete": "on_delete", "OnDeploy": "on_deploy"}


class _Written(NamedTuple):
    """A batch's writes as the worker sent them."""

    tables: list[WrittenTable]
    by: Authorship
    by_query: Collection[int]


class Invoker:
    def __init__(self, database: Database, queries: Engine, function: Function, caller: Caller) -> None:
        self.function = function
        self.timers = timers_of_function(database, function)
        self.collapsing = Collapsing()
        self._database, self._queries, self._caller = database, queries, caller
        self._suspects = deque[str](maxlen=256)  # events whose worker died while it ran them alone
        self._loader = Loader(function)
        self._direct_source: DirectSource | None = None
        self._pool = WorkerPool(function.definition.settings.worker_count, self._start_worker)
        self.timers.before_due = self._pool.warm_up

    async def close(self) -> None:
        await self._pool.close()

    async def _start_worker(self) -> Worker:
        worker = await Worker.start(PROGRAM)
        try:
            if self._direct_source is None:
                aliases = [binding.alias for binding in self.function.definition.wiring.buckets]
                source = self.function.script.source
                self._direct_source = await asyncio.to_thread(with_direct_access, source, aliases)
            await self.load(worker, *self._direct_source)
        except BaseException:
            await worker.close()
            raise
        return worker

    async def load(
        self, worker: Worker, source: str, accessors: Mapping[str, Accessors] | None = None
    ) -> None:
        definition = self.function.definition
        settings = definition.settings
        hidden = []
        if not settings.allow_sync_documents:
            hidden.append("_sync:(?!att)")
        if not settings.allow_transaction_mutations:
            hidden.append("_txn:")
        options = {
            "buckets": {
                b.alias: b.keyspace._asdict() | {"writable": b.writable} for b in definition.wiring.buckets
            },
            "accessors": accessors or {},
            "urls": [binding.alias for binding in definition.wiring.curl],
            "missing_keys_throw": settings.language_compatibility == "6.0.0",
            "deliver_binary": settings.language_compatibility not in ("6.0.0", "6.5.0"),
            "hidden_keys": f"^(?:{'|'.join(hidden)})" if hidden else None,
            "uses_promises": self.function.script.uses_promises,
        }
        await worker.call("bind", Message(options), LOAD_SECONDS)
        await self._loader.load(worker, source)

    async def invoke(
        self,
        events: Events,
        batch: Batch | None = None,
        contention: Contention | None = None,
        worker: Worker | None = None,
    ) -> Effects:
        """Run the first events, at least one. A failure that cannot be pinned on one asks for fewer."""
        session = BatchSession(
            self._database, self.function, self.timers, self._caller, events, batch, contention
        )
        try:
            run = partial(self._run, events, session)
            return await self._validate(
                await (self._pool.run(run) if worker is None else run(worker)), session
            )
        except WorkerDied as error:
            if worker is not None:
                raise
            # A worker can die through no fault of the event, so even a single one gets a second chance.
            if len(events) > 1 or events.event_id(0) not in self._suspects:
                if len(events) == 1:
                    self._suspects.append(events.event_id(0))
                raise OneByOne(str(error)) from None
            cause = str(error)
        except (DocumentError, ValueError, LookupError, TypeError, RecursionError) as error:
            if len(events) > 1:
                raise Conflict from None
            cause = (
                str(error)
                if isinstance(error, DocumentError)
                else f"The worker's reply is not valid: {error}"
            )
        finally:
            session.abandoned = True
        failed, tried = (
            failure_of_first(events, Failure(0, cause, timed_out=cause == TIMED_OUT)),
            session.effects,
        )
        failed.log, failed.reads, failed.requests = tried.log, tried.reads, tried.requests
        return failed

    async def _run(self, events: Events, session: BatchSession, worker: Worker) -> _Written:
        settings, clock = self.function.definition.settings, self._database.clock
        request, parts = events.message()
        seconds = settings.on_deploy_timeout if request["kind"] == "deploy" else settings.execution_timeout
        first_cas, depths = clock.reserve_cas(CAS_RANGE), events.depths()
        collections = dict(self._bound_collections())
        request |= {
            "collections": collections,
            "collapsible": self.collapsing.allowed(filter(None, collections.values()), len(events)),
            "views": self._database.catalog.view_ids,
            "piped": session.piped(filter(None, collections.values())),
            "max_ttls": session.max_ttls(filter(None, collections.values())),
            "keeps_previous": self.function.gets_every_change,
            "traces_writes": len(depths) > 1,
            "first_cas": str(first_cas),
            "clock_offset": round(clock.offset * 1000),
            "milliseconds": seconds * 1000,
            "limit_milliseconds": (seconds + SLACK_SECONDS) * 1000,
            "timer_context_size": settings.timer_context_size,
        }
        started = time.monotonic()
        with QuerySession(self._queries, self.function, session, first_cas) as queries:
            answer = await worker.call(
                "run", Message(request, parts), seconds + SLACK_SECONDS, queries.answer
            )
        effects, reply = session.effects, msgspec.convert(answer.header, Reply)
        effects.seconds = time.monotonic() - started
        effects.log, *written = answer.parts
        effects.outcomes, effects.failures = reply.outcomes, reply.failures
        failed = [found.start() for found in re.finditer(EventOutcome.FAILED, reply.outcomes)]
        if effects.handled > len(events) or failed != [failure.index for failure in reply.failures]:
            raise Forged("events that were not sent were handled")
        self._loader.point_at_own_files(effects)
        effects.counts.update(reply.incidents)
        for name, (successes, failures) in reply.counters.items():
            effects.counts.update({f"{name}_success": successes, f"{name}_failure": failures})
        effects.sends = self._sends(events, reply)
        session.announce(reply.tables)
        by = Authorship(first_cas, self.function.writer, depths, reply.first_writes)
        return _Written(WrittenTable.each(reply.tables, written), by, queries.written)

    def _sends(self, events: Events, reply: Reply) -> list[Send]:
        """Nothing in their idempotency keys depends on how events are batched, or how often they are run."""
        sends, now = [], self._database.clock.now()
        for index, made in groupby(reply.sends, itemgetter(0)):
            key = events.keys[index]
            occasion = f"{self.function.instance} {events.table} {events.occasion(index)} {key}"
            for ordinal, (_, question, body) in enumerate(made):
                try:
                    request = build_request(question.encode(), body.encode())
                except CurlError as error:
                    raise Invalid(f"tidemill.send: {error}") from None
                digest = hashlib.sha256(f"{ordinal} {occasion}\0{question}{body}".encode())
                request.set_default_header("Idempotency-Key", digest.hexdigest()[:32])
                sends.append(Send(events.table, key, events.keyspace, request, now))
        return sends

    async def _validate(self, written: _Written, session: BatchSession) -> Effects:
        effects = session.effects
        for table in written.tables:
            if table.id == TIMERS:
                effects.timers, counts = timers_of(table)
                effects.counts.update(counts)
                continue
            collection = self._writable(table.id, table.id in written.by_query)
            read = partial(writes_of, table, written.by)
            is_large = len(table.column_text) + len(table.joined_bodies) > VALIDATED_ON_LOOP_BYTES
            writes = await asyncio.to_thread(read) if is_large else read()
            effects.writes[collection] = await pass_through(
                session.pipelines, collection, writes, table.kept_bodies
            )
        return effects

    def _bound_collections(self) -> Iterable[tuple[str, int | None]]:
        for binding in self.function.definition.wiring.buckets:
            if ANY not in binding.keyspace:
                collection = self._database.catalog.collections.get(binding.keyspace)
                yield binding.alias, collection.id if collection else None

    def _writable(self, table: int, by_query: bool) -> catalog.Collection:
        collection = self._database.catalog.by_id.get(table)
        if collection is None:
            raise CollectionGone("A collection was dropped or flushed while the function wrote to it")
        if not (by_query or bound(self.function.definition.wiring, collection.keyspace, writing=True)):
            raise Forged(f"{collection.keyspace} is not bound for writing")
        if collection.is_view:
            raise Forged(f"{collection.keyspace} is a materialized view")
        return collection


def failure_of_first(events: Events, failure: Failure) -> Effects:
    effects = Effects(EventOutcome.FAILED, [failure])
    effects.counts[_COUNTERS.get(events.entry_point(0), "timer_callback") + "_failure"] = 1
    return effects


def timers_of_function(database: Database, function: Function) -> Agenda:
    return Agenda(database.store, f"timers/{function.instance}")
