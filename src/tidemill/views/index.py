"""A running index: its follower, and reading it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

from tidemill.feed import Batch, ChangeFeed, Conflict, FeedId, Follower, Output, checkpoints
from tidemill.store import Reader, Store, StoreUnavailable, Transaction
from tidemill.store.bridge import Bridge
from tidemill.values.json import Json
from tidemill.views import storage
from tidemill.views.answering import answer, describe_failures
from tidemill.views.changes import Backlog
from tidemill.views.definition import Code, Definition
from tidemill.views.selection import Selection
from tidemill.views.storage import Draft, State
from tidemill.views.updating import Update

SEND_BYTES = 256 << 10
# Unless a query waits, the index rests for as long as its last pass took, within these bounds. That leaves
# time for the writes, and gives the next pass more changes to share the cost of each node that it rewrites.
SHORTEST_REST_SECONDS = 0.05
LONGEST_REST_SECONDS = 2.0
# How long a query waits for an index whose passes fail.
PATIENCE_SECONDS = 5

Send = Callable[[bytes], Coroutine[Any, Any, None]]


class IndexGone(Exception):
    """The index was dropped while a query waited for it."""


class Pass(Batch):
    """All the changes that are waiting, in every partition. Where it ends is known once it is computed."""

    def __init__(self, feed: ChangeFeed) -> None:
        super().__init__(1, feed.checkpoints.follower)
        self.start: dict[FeedId, int] = {}
        self.end: dict[FeedId, int] = {}
        self._checkpoints = feed.checkpoints

    def finish(self, transaction: Transaction, handled: int) -> None:
        if self._checkpoints.load(transaction) != self.start:
            raise Conflict(retry_after=0.1)
        self._checkpoints.save(transaction, dict(self.end.items() - self.start.items()))


class ViewIndex:
    def __init__(
        self, store: Store, definition: Definition, seconds: float, on_built: Callable[[], None]
    ) -> None:
        self._store, self._collection, self._space = store, definition.collection, definition.name
        self._code = Code(definition, seconds)
        self._on_built = on_built
        self._feed = ChangeFeed(store, self._space, [self._collection])
        self._thread = ThreadPoolExecutor(1, "tidemill-view")
        self._follower = Follower(store, self._space, self, self._compute, ahead=0)
        self._wanted = asyncio.Event()
        self._has_garbage = True

    def start(self) -> None:
        self._follower.start()

    async def stop(self) -> None:
        await self._follower.stop()
        await self._code.close()
        self._thread.shutdown(wait=False)

    async def batches(self, size: Callable[[], int]) -> AsyncGenerator[Pass, None]:
        with self._store.watch([self._collection]) as written:
            while True:
                if self._has_garbage:
                    await storage.sweep(self._store, self._space)
                    self._has_garbage = False
                written.clear()
                self._wanted.clear()
                if await self._store.read(self._is_followed):
                    await written.wait()
                else:
                    started = time.monotonic()
                    yield Pass(self._feed)
                    rest = min(max(time.monotonic() - started, SHORTEST_REST_SECONDS), LONGEST_REST_SECONDS)
                    await self._store.clock.wait(self._wanted, self._store.clock.now() + rest)

    def _is_followed(self, reader: Reader) -> bool:
        return self._feed.is_current(reader) and storage.read_state(reader, self._space) is not None

    async def _compute(self, batch: Pass) -> Output:
        bridge = Bridge()
        return await bridge.run(self._thread, partial(self._update, bridge, batch))

    def _update(self, bridge: Bridge, batch: Pass) -> Output:
        with self._store.snapshot() as reader:
            batch.start = self._feed.checkpoints.load(reader)
            if not batch.start:
                raise Conflict(retry_after=0.1)  # dropped, and about to be stopped
            first = storage.read_state(reader, self._space) is None
            backlog = Backlog(
                self._store, self._collection, batch.start, checkpoints.heads(reader, [self._collection])
            )
            draft = Draft(self._store, bridge, self._space, reader)
        Update(bridge, self._code, draft).run(backlog)
        batch.end = backlog.cursors
        publish = draft.finish()
        self._has_garbage |= draft.left_garbage
        return Output(publish, committed=self._on_built if first else None)

    async def query(self, threads: Executor, selection: Selection, send: Send) -> bytes:
        """Send all but the end of the answer, which is returned. A short answer is all end."""
        read = partial(self._read, threads, selection, send)
        end = await read(if_current=not selection.stale)
        if end is None:
            await self._catch_up()
            end = await read(if_current=False)
        assert end is not None
        return end

    async def _read(
        self, threads: Executor, selection: Selection, send: Send, if_current: bool
    ) -> bytes | None:
        bridge = Bridge()

        def work() -> bytes | None:
            with self._store.snapshot() as reader:
                state = storage.read_state(reader, self._space)
                if state is None and not self._feed.checkpoints.load(reader):
                    raise IndexGone
                if if_current and (
                    not self._feed.is_current(reader) or self._expiry_due(reader, self._store.clock.now())
                ):
                    return None
                state = state or State()
                tree = storage.read_tree(reader, self._space, state.emitted)
                text = bytearray()
                for piece in answer(tree, selection, self._code.reducer(bridge, state.one_pass)):
                    if len(text) >= SEND_BYTES:
                        bridge.wait(send(bytes(text)))
                        text.clear()
                    text += piece
                return bytes(text)

        return await bridge.run(threads, work)

    def _expiry_due(self, reader: Reader, moment: float) -> bool:
        return any(expiry <= moment for expiry, _ in reader.expiring(self._collection, 1))

    async def _catch_up(self) -> None:
        """Wait until the index reflects every write and expiry from before now."""
        asked = self._store.clock.now()
        goal: dict[FeedId, int] = {}

        def arrived(reader: Reader) -> bool:
            done = self._feed.checkpoints.load(reader)
            if not done:
                raise IndexGone
            if not goal and not self._expiry_due(reader, asked):
                goal.update(checkpoints.heads(reader, [self._collection]))
            return bool(goal) and all(done[feed_id] >= seq for feed_id, seq in goal.items())

        moved = asyncio.Event()
        while True:
            moved.clear()
            with self._store.watch([checkpoints.SPACE], moved):
                if await self._store.read(arrived):
                    return
                if self._follower.error and self._store.clock.now() > asked + PATIENCE_SECONDS:
                    raise StoreUnavailable(f"The view cannot be brought up to date: {self._follower.error}")
                self._wanted.set()
                await self._store.clock.wait(moved, self._store.clock.now() + 1)

    def status(self, reader: Reader) -> dict[str, Json]:
        published = storage.read_state(reader, self._space)
        state = published or State()
        backlog = self._feed.checkpoints.backlog(reader, [self._collection])
        ready = published is not None and not backlog
        return {
            "state": "ready" if ready else "updating" if published else "building",
            "progress": 1 if ready else storage.read_progress(reader, self._space),
            "backlog": backlog,
            "rows": state.emitted.count if state.emitted else 0,
            "failures": describe_failures(storage.read_tree(reader, self._space, state.failures)),
            "one_pass": state.one_pass,
            "error": self._follower.error,
        }
