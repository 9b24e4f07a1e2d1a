"""A deployed function at work: three followers (changes, timers and retries) that share its workers,
and the dispatcher of its sends.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from tidemill.documents.database import Database
from tidemill.feed import Batch, ChangeFeed, Changes, Conflict, Follower, OneByOne, Output
from tidemill.feed.pacing import TRICKLE_ITEMS
from tidemill.functions.agenda import Agenda, Due
from tidemill.functions.changes import ChangeEvents, Predecessors
from tidemill.functions.commit import BatchCommit, Destination
from tidemill.functions.contention import Contention
from tidemill.functions.curl import Curl
from tidemill.functions.debugger import Debugger
from tidemill.functions.dispatcher import Dispatcher
from tidemill.functions.effects import Effects, Failure
from tidemill.functions.endpoints import Endpoints, Network
from tidemill.functions.events import DeployEvent, Events, TimerEvents
from tidemill.functions.invoker import Invoker, failure_of_first
from tidemill.functions.ledger import LETTERS_AT_ONCE, Ledger
from tidemill.functions.lifecycle import Function, Start
from tidemill.functions.loading import LoadError
from tidemill.functions.outbox import Outbox
from tidemill.functions.own_writes import OwnWrites
from tidemill.functions.retries import next_attempt
from tidemill.query.engine import Engine
from tidemill.store import CollectionGone, Page, StoreError

log = logging.getLogger(__name__)

START_POLL_SECONDS = 0.01

_HOPELESS = (
    "Conflict: what the invocation read has changed every time before it could commit. "
    "It is too slow to hold the documents, for which applications wait only briefly"
)

# Ends a function's start: with OnDeploy's output to commit, or with why it failed and what it logged.
FinishStart = Callable[[Function, Output | tuple[str, bytes]], Awaitable[None]]


def retries_of_function(database: Database, function: Function) -> Agenda:
    return Ledger(database.store, function).retries


class Deployment:
    def __init__(
        self,
        database: Database,
        queries: Engine,
        function: Function,
        sources: Collection[int],
        network: Network,
        finish_start: FinishStart,
    ) -> None:
        store = database.store
        self.sources = sources
        self.debugger: Debugger | None = None
        self.timer_lateness = 0.0  # seconds, of the last timer that fired
        self._database = database
        self._endpoints = Endpoints(function.definition, network)
        self._curl = Curl(function, self._endpoints)
        self._dispatcher = Dispatcher(store, function, self._endpoints)
        self._invoker = Invoker(database, queries, function, self._curl)
        self._ledger = Ledger(store, function)
        timers, retries = self._invoker.timers, self._ledger.retries
        outbox, collapsing = Outbox(store, function), self._invoker.collapsing
        collapsing.exempt.update(sources)
        own_writes = OwnWrites(store, function)
        self._to = Destination(
            database,
            function,
            sources,
            timers,
            self._ledger,
            outbox,
            collapsing,
            own_writes,
            self._curl.forget,
        )
        self._carried: defaultdict[int, dict[str, str]] = defaultdict(dict)  # see ChangeEvents
        self._reads_previous = False  # whether the last batch's handlers did
        self._retried_per_key = 1  # grows while retries commit, so that an event at fault is soon alone
        changes = ChangeFeed(
            store, function.follower, sources, every_change=function.gets_every_change, shared=True
        )
        # One batch for each worker, and one more that is ready when a worker is.
        ahead = function.definition.settings.worker_count + 1
        self._followers = (
            Follower(store, function.follower, changes, partial(self._changes, Contention(store)), ahead),
            Follower(store, timers.name, timers, partial(self._timers, Contention(store)), ahead),
            Follower(store, retries.name, retries, partial(self._retries, Contention(store)), 0),
        )
        self._starting = asyncio.create_task(self._start(finish_start))

    @property
    def function(self) -> Function:
        return self._to.function

    def update(self, function: Function) -> None:
        """Take up those settings that may change while it runs."""
        self._to.function = self._invoker.function = function

    @property
    def error(self) -> str | None:
        return next(filter(None, (each.error for each in (*self._followers, self._dispatcher))), None)

    async def started(self, seconds: float) -> None:
        await asyncio.wait([self._starting], timeout=seconds)

    async def stop(self, grace_seconds: float) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        await self.stop_debugger()
        await asyncio.gather(*(each.stop(grace_seconds) for each in (*self._followers, self._dispatcher)))
        await self._invoker.close()
        self._curl.close()
        await self._endpoints.close()

    async def stop_debugger(self) -> None:
        debugger, self.debugger = self.debugger, None
        if debugger is not None:
            await debugger.stop()

    async def _start(self, finish: FinishStart) -> None:
        store = self._database.store
        contention = Contention(store)
        while (start := self.function.start) is not None:
            if store.partition_of(self.function.follower) not in store.leases.held:
                await asyncio.sleep(START_POLL_SECONDS)  # another node runs OnDeploy
                continue
            try:
                result = await self._on_deploy(start, contention)
                await finish(self.function, result)
                if not isinstance(result, Output):
                    return
                break
            except Conflict as conflict:
                await asyncio.sleep(conflict.retry_after)
            except (StoreError, OneByOne, OSError) as error:
                log.error("Starting %s is retrying after: %s", self.function.definition.identity, error)
                await asyncio.sleep(1)
        for follower in self._followers:
            follower.start()
        self._dispatcher.start()

    async def _on_deploy(self, start: Start, contention: Contention) -> Output | tuple[str, bytes]:
        await contention.hold()
        event = DeployEvent(start, self.function.run)
        try:
            effects = await self._invoker.invoke(event, contention=contention)
        except LoadError as error:
            return str(error), b""
        for failure in effects.failures:
            return f"OnDeploy failed: {failure.stack or failure.error}", effects.log
        return await BatchCommit(self._to, event, effects, contention).output()

    async def _changes(self, contention: Contention, batch: Changes) -> Output:
        store, page, (table, partition) = self._database.store, batch.page, batch.feed_id
        collection = self._database.catalog.by_id.get(table)
        if collection is None:
            raise CollectionGone("The source was dropped or flushed")
        if not page:
            return Output(lambda _: None)
        is_small = len(page) < TRICKLE_ITEMS
        records = await store.read(lambda it: self._ledger.records(it, table, page.keys), on_loop=is_small)

        async def read_predecessors(first: int) -> Page:
            return await store.read(lambda it: next(batch.previous(it, first)), on_loop=len(page) == 1)

        replaced = set(batch.superseded)
        events = ChangeEvents(
            self.function,
            collection,
            partition,
            page,
            Predecessors(read_predecessors),
            [index for index, seq in enumerate(page.seqs) if seq in replaced] if replaced else [],
            records,
            carried=self._carried[table],
        )
        if events.needs_no_worker:
            return await BatchCommit(self._to, events, Effects(events.treatments), contention).output()
        if self._reads_previous and not is_small:
            events.predecessors.read_ahead()
        output = await self._compute(events, batch, contention)
        self._reads_previous = events.predecessors.were_asked_for
        return output

    async def _timers(self, contention: Contention, batch: Due) -> Output:
        self.timer_lateness = self._database.clock.now() - batch.due(0) / 1000
        keys, episodes = [key.decode() for key in batch.keys], [slot.hex() for slot in batch.slots]
        return await self._compute(
            TimerEvents(batch.partition, keys, batch.payloads, episodes), batch, contention
        )

    async def _retries(self, contention: Contention, batch: Due) -> Output:
        per_key, self._retried_per_key = self._retried_per_key, 1
        read = partial(next_attempt, self._database.catalog, self.function, self._ledger, batch, per_key)
        attempt = await self._database.store.read(read)
        if attempt.events is None:
            subjects = [(attempt.table, key) for key in attempt.keys]
            return Output(partial(self._ledger.give_up, subjects=subjects), handled=len(subjects))
        output = await self._compute(attempt.events, batch, contention, attempt.keys)
        committed = output.committed

        def grow() -> None:
            self._retried_per_key = min(2 * per_key, LETTERS_AT_ONCE)
            if committed is not None:
                committed()

        output.committed = grow
        return output

    async def _compute(
        self, events: Events, batch: Batch, contention: Contention, due_keys: Sequence[str] = ()
    ) -> Output:
        if contention.is_hopeless and events.entry_point(0):
            effects = failure_of_first(events, Failure(0, _HOPELESS, transient=True))
        else:
            if not batch.earlier:
                await contention.hold()
            trapped = self.debugger and await self.debugger.trap(self._invoker, events, batch)
            effects = trapped or await self._invoker.invoke(events, batch, contention)
        return await BatchCommit(self._to, events, effects, contention, due_keys).output()
