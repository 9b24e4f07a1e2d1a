"""The follower loop, which everything derived from documents runs on.

A source hands out batches and `compute` turns each into an output. The output commits in one transaction
with the source's note that the batch is done, so it takes effect exactly once. Later batches are read and
computed while earlier ones commit. Whenever that guess turns out wrong, the *round* ends: what was
computed ahead is dropped, and the next round starts from what is stored.

Every node runs every follower. It works on the one that holds the lease for its name, or on all if its
source is shared. When a node's leases change, the round commits what it has begun and ends.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from tidemill.feed.pacing import Pacer
from tidemill.store import (
    Assignment,
    Claims,
    CollectionGone,
    HistoryGone,
    LeaseLost,
    Store,
    StoreUnavailable,
    Transaction,
)
from tidemill.store.fault_points import reach
from tidemill.tuning import LONGEST_BACKOFF_SECONDS

log = logging.getLogger(__name__)

# When items trickle in, a batch gets this long to commit before the next is read.
TRICKLE_SECONDS = 0.005
FIRST_BACKOFF_SECONDS = 0.1
# Time for the node to learn which leases it has now.
LEASE_LOST_SECONDS = 0.5
# A follower that waits this long for work, and does not fail, is over its last error.
RECOVERED_SECONDS = 3.0


class Conflict(Exception):
    """What a batch was computed from has changed. It is read and computed again."""

    def __init__(self, retry_after: float = 0) -> None:
        self.retry_after = retry_after


class OneByOne(Exception):
    """Some item of the batch cannot be handled. It is tried in smaller ones, until that item is alone."""


@dataclass
class Output:
    """What a batch came to. `apply` runs in the commit, and may raise Conflict.

    It returns True if what it wrote outdates the batches that were read ahead.
    """

    apply: Callable[[Transaction], bool | None]
    claims: Claims = field(default_factory=Claims)
    seconds: float = 0  # how long computing took, if known without the waiting for a turn
    handled: int | None = None  # how many items it covers, if not all; at least one
    committed: Callable[[], None] | None = None


class Batch:
    """Items from a source, and the way to note that they are done."""

    def __init__(self, size: int, claim: str, partition: int = 0) -> None:
        self.size = size
        self.claim = claim
        self.partition = partition  # where it comes from, if its source is shared
        self.earlier: list[Batch] = []
        self.writes: Collection[int] = ()  # the collections that it changes, for later batches that read them
        self.settled = asyncio.Event()

    def finish(self, transaction: Transaction, handled: int) -> None:
        """Note that the first items are done, or raise Conflict if they are no longer to do."""
        raise NotImplementedError


B = TypeVar("B", bound=Batch)
B_co = TypeVar("B_co", bound=Batch, covariant=True)


class Source(Protocol[B_co]):
    """One with a true attribute `shared` hands out the work of the partitions in `store.leases.held`."""

    def batches(self, size: Callable[[], int]) -> AsyncGenerator[B_co, None]:
        """Yield what is not done yet, in order, and wait for more. Returning ends the round."""


class Follower(Generic[B]):
    """Runs from `start` to `stop`. Up to `ahead` batches are computed beyond the one being committed."""

    def __init__(
        self,
        store: Store,
        name: str,
        source: Source[B],
        compute: Callable[[B], Awaitable[Output]],
        ahead: int = 1,
    ) -> None:
        self.name = name
        self.error: str | None = None  # why it is not making progress
        self._store, self._source, self._compute = store, source, compute
        self._home = None if getattr(source, "shared", False) else store.partition_of(name)
        self._pacer = Pacer(ahead)
        self._in_flight: deque[tuple[B, asyncio.Task[Output]]] = deque()
        self._room, self._arrived = asyncio.Event(), asyncio.Event()
        self._committing = asyncio.Lock()
        self._stopping = False
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name=self.name)

    async def stop(self, grace_seconds: float = 0) -> None:
        """Stop, giving the batches under way that long to commit."""
        self._stopping = True
        self._arrived.set()
        if self._task is not None:
            await asyncio.wait([self._task], timeout=grace_seconds)
            # A commit cannot be called back, and whoever stops us expects none after that.
            async with self._committing:
                self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        backoff = FIRST_BACKOFF_SECONDS
        while not self._stopping:
            try:
                with self._store.leases.assignment(self._arrived) as assignment:
                    await self._round(assignment)
            except LeaseLost:
                await asyncio.sleep(LEASE_LOST_SECONDS)
            except Conflict as conflict:
                await asyncio.sleep(conflict.retry_after)
            except Exception as error:
                is_first = self.error is None
                if is_first and not isinstance(error, CollectionGone):
                    expected = isinstance(error, StoreUnavailable | HistoryGone)
                    log.error("%s is retrying after: %s", self.name, error, exc_info=not expected)
                self.error = str(error) or type(error).__name__
                backoff = FIRST_BACKOFF_SECONDS if is_first else min(backoff * 2, LONGEST_BACKOFF_SECONDS)
                await asyncio.sleep(backoff)

    async def _round(self, assignment: Assignment) -> None:
        reading = asyncio.create_task(self._read(assignment))
        reading.add_done_callback(lambda _: self._arrived.set())
        try:
            while self._in_flight or not (reading.done() or self._stopping or assignment.ending):
                if not self._in_flight:
                    await self._idle()
                elif not await self._commit(assignment, *self._in_flight[0]):
                    return
            if reading.done():
                reading.result()
        except OneByOne:
            self._pacer.note_bad_item(self._in_flight[0][0].size)
        except Conflict:
            if self._in_flight:  # or it was the source's, in reading
                self._pacer.note_conflict(self._in_flight[0][0].size)
            raise
        finally:
            tasks = [reading, *(task for _, task in self._in_flight)]
            for task in tasks:
                task.cancel()
            while self._in_flight:
                self._settle()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _idle(self) -> None:
        self._arrived.clear()
        try:
            async with asyncio.timeout(None if self.error is None else RECOVERED_SECONDS):
                await self._arrived.wait()
        except TimeoutError:
            self.error = None

    async def _read(self, assignment: Assignment) -> None:
        if self._home is not None and self._home not in assignment.held:
            await asyncio.Event().wait()  # until the round ends
        async with aclosing(self._source.batches(self._next_size)) as batches:
            async for batch in batches:
                if self._stopping or assignment.ending:
                    return
                batch.earlier = [earlier for earlier, _ in self._in_flight]
                self._in_flight.append((batch, asyncio.create_task(self._timed_compute(batch))))
                self._arrived.set()
                if self._pacer.is_trickle(batch.size):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TRICKLE_SECONDS):
                            await batch.settled.wait()
                while len(self._in_flight) > self._pacer.ahead:
                    self._room.clear()
                    await self._room.wait()

    def _next_size(self) -> int:
        return self._pacer.next_size(contended=self._store.contended)

    async def _timed_compute(self, batch: B) -> Output:
        started = time.monotonic()
        output = await self._compute(batch)
        output.seconds = output.seconds or (time.monotonic() - started) / (1 + len(batch.earlier))
        return output

    async def _commit(self, assignment: Assignment, batch: B, computing: asyncio.Task[Output]) -> bool:
        """Commit the oldest batch, and say whether the round can go on."""
        output = await computing
        handled = batch.size if output.handled is None else output.handled
        reach(f"{self.name} computed")

        def work(transaction: Transaction) -> bool | None:
            batch.finish(transaction, handled)
            reach(f"{self.name} checkpointed")
            return output.apply(transaction)

        lease = assignment.held[batch.partition if self._home is None else self._home]
        claims = Claims(output.claims.documents, [batch.claim, *output.claims.names], lease=lease)
        started = time.monotonic()
        async with self._committing:
            outdates = await self._store.transact(claims, work, background=True)
        reach(f"{self.name} committed")
        self._pacer.note_commit(batch.size, handled, output.seconds, time.monotonic() - started)
        if output.committed is not None:
            output.committed()
        self.error = None
        self._settle()
        return handled == batch.size and not outdates

    def _settle(self) -> None:
        batch, _ = self._in_flight.popleft()
        batch.earlier = []
        batch.settled.set()
        self._room.set()
