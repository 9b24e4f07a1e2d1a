"""A deployed function at work: three followers (changes, timers and retries) that share its workers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from tidemill.documents.database import Database
from tidemill.feed import Batch, ChangeFeed, Changes, Conflict, Follower, OneByOne, Output
from tidemill.functions.agenda import Agenda, Due
from tidemill.functions.commit import Commit, Destination
from tidemill.functions.contention import Contention
from tidemill.functions.curl import Curl
from tidemill.functions.debugger import Debugger
from tidemill.functions.effects import Effects
from tidemill.functions.events import ChangeEvents, DeployEvent, Events, TimerEvents
from tidemill.functions.invoker import Invoker
from tidemill.functions.lifecycle import Function, Start
from tidemill.functions.loading import LoadError
from tidemill.functions.records import Letter
from tidemill.functions.retries import next_attempt
from tidemill.query.engine import Engine
from tidemill.store import CollectionGone, StoreError

log = logging.getLogger(__name__)

START_POLL_SECONDS = 0.01

# Ends a function's start: with OnDeploy's output to commit, or with why it failed and what it logged.
FinishStart = Callable[[Function, Output | tuple[str, bytes]], Awaitable[None]]


def retries_of_function(database: Database, function: Function) -> Agenda:
    return Agenda(database.store, f"retries/{function.instance}")


class Deployment:
    def __init__(
        self,
        database: Database,
        queries: Engine,
        function: Function,
        sources: Collection[int],
        curl_enabled: Callable[[], bool],
        finish_start: FinishStart,
    ) -> None:
        store = database.store
        self.sources = sources
        self.debugger: Debugger | None = None
        self.timer_lateness = 0.0  # seconds, of the last timer that fired
        self._database = database
        self._curl = Curl(function, curl_enabled)
        self._invoker = Invoker(database, queries, function, self._curl)
        timers, retries = self._invoker.timers, retries_of_function(database, function)
        self._to = Destination(store, function, sources, timers, retries)
        changes = ChangeFeed(store, function.follower, sources, skip_origin=function.instance, shared=True)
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
        return next(filter(None, (follower.error for follower in self._followers)), None)

    async def started(self, seconds: float) -> None:
        await asyncio.wait([self._starting], timeout=seconds)

    async def stop(self, grace_seconds: float) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        await self.stop_debugger()
        await asyncio.gather(*(follower.stop(grace_seconds) for follower in self._followers))
        await self._invoker.close()
        await self._curl.close()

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

    async def _on_deploy(self, start: Start, contention: Contention) -> Output | tuple[str, bytes]:
        held = await contention.hold() if contention.is_holding else {}
        event = DeployEvent(start, self.function.run)
        try:
            effects = await self._invoker.invoke(event)
        except LoadError as error:
            return str(error), b""
        for failure in effects.failures:
            return f"OnDeploy failed: {failure.stack or failure.error}", effects.log
        return Commit(self._to, event, effects, [], contention, held).output

    async def _changes(self, contention: Contention, batch: Changes) -> Output:
        collection = self._database.catalog.by_id.get(batch.feed_id.collection)
        if collection is None:
            raise CollectionGone("The source was dropped or flushed")
        if not batch.page:
            return Output(lambda _: None)
        return await self._compute(
            ChangeEvents(collection, batch.feed_id.partition, batch.page), batch, contention
        )

    async def _timers(self, contention: Contention, batch: Due) -> Output:
        self.timer_lateness = self._database.clock.now() - batch.due(0) / 1000
        events = TimerEvents(
            batch.partition, [key.decode() for key in batch.keys], batch.payloads, batch.slots
        )
        return await self._compute(events, batch, contention)

    async def _retries(self, contention: Contention, batch: Due) -> Output:
        attempt = await self._database.store.read(
            lambda r: next_attempt(r, self._database, self.function, batch)
        )
        if attempt.events is not None:
            return await self._compute(attempt.events, batch, contention, attempt.letters)
        effects = Effects(len(attempt.letters))
        effects.counts["retries_superseded"] = effects.handled
        return Commit(self._to, TimerEvents(batch.partition, [], [], []), effects, [], contention, {}).output

    async def _compute(
        self, events: Events, batch: Batch, contention: Contention, attempted: Sequence[Letter] = ()
    ) -> Output:
        held = await contention.hold() if contention.is_holding and not batch.earlier else {}
        trapped = self.debugger and await self.debugger.trap(self._invoker, events, batch)
        effects = trapped or await self._invoker.invoke(events, batch)
        failed = []
        for failure in effects.failures:
            letter = events.letter(failure.index)
            letter.error, letter.stack, letter.failed_at = (
                failure.error,
                failure.stack,
                self._database.clock.now(),
            )
            letter.attempts = 1 + (attempted[failure.index].attempts if attempted else 0)
            failed.append(letter)

        def committed() -> None:
            contention.note_commit()
            if self._curl.remembers:
                self._curl.forget(map(events.event_id, range(effects.handled)))

        output = Commit(self._to, events, effects, failed, contention, held).output
        output.committed = committed
        return output
