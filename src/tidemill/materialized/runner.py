"""Runs a build's steps on the follower loop, one after the other, and commits each."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from tidemill.documents.database import Database
from tidemill.documents.rules import json_writes
from tidemill.feed import Batch, Conflict, Follower, Output
from tidemill.materialized.entries import Entries
from tidemill.materialized.records import Build
from tidemill.materialized.step import TAKEN_BYTES, Step
from tidemill.store import DELETED, JSON, Claims, CollectionGone, Reader, Transaction
from tidemill.store.interface import BULK_KEYS, PAGE_ROWS, Topic
from tidemill.tuning import BULK_GATHER_SECONDS, SMALLEST_VIEW_STEP

log = logging.getLogger(__name__)

MERGED_ROWS = 20_000


class Form(Protocol):
    """What keeps one build's rows right."""

    def begin(self, transaction: Transaction) -> None:
        """Set the checkpoints from which it starts."""

    def topics(self) -> list[Topic]:
        """A commit to any of these may give it work."""

    async def step(self, limit: int) -> Step: ...

    async def run(self) -> None:
        """Whatever else has to run while it does."""


class _Computed(Batch):
    def __init__(self, step: Step, seconds: float) -> None:
        super().__init__(max(step.size, 1), step.build.space)
        self.step, self.seconds = step, seconds

    def finish(self, transaction: Transaction, handled: int) -> None:
        step, build = self.step, self.step.build
        # This check is the fence: of two steps from the same state, only one commits.
        if build.state(transaction) != step.state_before:
            raise Conflict(retry_after=0.01)
        step.state.steps += 1
        build.save(transaction, step.state)
        for checkpoints, positions in step.moved.items():
            checkpoints.save(transaction, positions)
        for checkpoints, collections in step.restarted.items():
            checkpoints.forget(transaction)
            checkpoints.begin(transaction, collections, from_now=True, every_change=True)


class Runner:
    def __init__(self, database: Database, build: Build, form: Form, *, is_current: bool) -> None:
        self._database, self._store = database, database.store
        self._build, self._form, self._is_current = build, form, is_current
        self.follower = Follower(self._store, build.space, self, self._output, ahead=0)

    async def run(self) -> None:
        """Until it is cancelled."""
        self.follower.start()
        try:
            try:
                await self._form.run()
            except Exception:  # Steps are slower without it, but reads depend on them.
                log.exception("%s goes on without its indexes", self._build.space)
            await asyncio.Future()
        finally:
            await self.follower.stop()

    async def batches(self, size: Callable[[], int]) -> AsyncGenerator[_Computed, None]:
        state = await self._store.read(self._build.state)
        is_merging = self._is_current and state is not None and state.is_beside
        while True:
            topics = self._form.topics()
            with self._store.watch(topics) as written, self._store.watch([self._build.awaited]) as awaited:
                started = time.monotonic()
                if is_merging:
                    step = await self._store.read(partial(_merging_step, self._build))
                    is_merging = step.state.is_beside
                else:
                    step = await self._form.step(max(size(), SMALLEST_VIEW_STEP))
                if not step.is_empty:
                    yield _Computed(step, time.monotonic() - started)
                if not step.is_unfinished and topics == self._form.topics():
                    if step.changes_taken >= BULK_KEYS:
                        # Or it would take a step for each request of a bulk load. A reader ends the rest.
                        with suppress(TimeoutError):
                            async with asyncio.timeout(BULK_GATHER_SECONDS):
                                await awaited.wait()
                    await written.wait()

    async def _output(self, computed: _Computed) -> Output:
        step, build = computed.step, self._build
        documents, beside = self._database.begin(), Entries(None, build.rows_space)
        if step.state_before.is_beside and not self._is_current:
            if step.state_before.merged_to:  # It has taken over, as this node is about to learn.
                raise Conflict(retry_after=1)
            beside.update({key.encode(): body for key, body in step.rows.items()})
        elif step.rows:
            if (collection := self._database.catalog.by_id.get(build.basis.target)) is None:
                raise CollectionGone("The view's collection was dropped or flushed")
            bodies = [body or b"" for body in step.rows.values()]
            writes = json_writes(list(step.rows), bodies, step.origin)
            writes.kinds = [DELETED if body is None else JSON for body in step.rows.values()]
            documents.stage(collection, writes)

        def apply(transaction: Transaction) -> None:
            documents.apply(transaction)
            step.entries.save(transaction)
            beside.save(transaction, bulky=True)
            if step.state_before.is_beside and not step.state.is_beside:
                transaction.drop_space(build.rows_space)

        newly_held = Claims({each: None for collections in step.restarted.values() for each in collections})
        return Output(apply, Claims.joined([documents.claims, newly_held]), computed.seconds)


def _merging_step(build: Build, reader: Reader) -> Step:
    """Make the next stretch of the collection equal to the rows that were built beside it.

    So whatever follows the collection sees just the rows that differ, deletions included.
    """
    step = Step(build, reader, MERGED_ROWS)
    state, count, size = step.state, 0, 0
    while state.is_beside and count < MERGED_ROWS and size < TAKEN_BYTES:
        start = state.merged_to and state.merged_to + "\x01"
        built = reader.entry_page(build.rows_space, start.encode(), None, PAGE_ROWS)
        stored = reader.key_range(build.basis.target, 0, start, None, PAGE_ROWS)
        new = {key.decode(): body for key, body in built}
        old = dict(zip(stored.keys, stored.bodies, strict=True))
        if not new and not old:
            state.is_beside, state.merged_to = False, ""
            break
        state.merged_to = min(max(rows) for rows in (new, old) if rows)
        for key in sorted(new.keys() | old.keys()):
            if key <= state.merged_to and new.get(key) != old.get(key):
                step.rows[key] = new.get(key)
                size += len(new.get(key, b""))
        count += max(len(new), len(old))
    step.note_work(len(step.rows), is_unfinished=True)
    return step
