"""The changes of some collections, as a follower's source."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from functools import partial

from tidemill.feed import checkpoints
from tidemill.feed.checkpoints import Checkpoints, FeedId, Hold
from tidemill.feed.follower import Batch, Conflict
from tidemill.feed.pacing import TRICKLE_ITEMS
from tidemill.store import NO_VERSION, WHOLE, ChangePage, HistoryGone, Page, Parts, Reader, Store, Transaction
from tidemill.store.interface import BULK_KEYS
from tidemill.tuning import BULK_GATHER_SECONDS


class Changes(Batch):
    """The next versions in one feed. The page is empty when none of them concerns the follower."""

    def __init__(self, positions: Checkpoints, feed_id: FeedId, start: int, read: ChangePage) -> None:
        claim = f"{positions.follower}/{feed_id.collection}/{feed_id.partition}"
        super().__init__(len(read.page), claim, feed_id.partition)
        self.feed_id, self.start, self.end, self.page = feed_id, start, read.end, read.page
        self.superseded, self.is_backfill = read.superseded, read.is_backfill
        self._positions = positions

    def previous(self, reader: Reader, first: int = 0) -> Iterator[Page]:
        """For a follower of every change: the version before each of `page[first:]`, or NO_VERSION."""
        seqs = self.page.seqs[first:]
        if self.is_backfill:
            return iter([Page.of([NO_VERSION] * len(seqs))])
        return reader.previous(*self.feed_id, seqs)

    def finish(self, transaction: Transaction, handled: int) -> None:
        # This check is the fence: of two that computed the same changes, only one commits.
        if self._positions.get(transaction, self.feed_id) != self.start:
            raise Conflict(retry_after=0.01)
        end = self.end if handled == self.size else self.page.seqs[handled - 1]
        self._positions.save(transaction, {self.feed_id: end})


class ChangeFeed:
    """Feeds take turns. A feed is followed once `checkpoints.begin` has been committed for its collection.

    One node follows all the feeds, unless the feed is `shared`: then each follows those of its partitions.
    It gives the latest versions, or `every_change` to a follower that began with that. For a follower that
    nobody waits for, it gathers even small writes for `gather_seconds`.
    """

    def __init__(
        self,
        store: Store,
        follower: str,
        collections: Collection[int],
        *,
        shared: bool = False,
        parts: Parts = WHOLE,
        every_change: bool = False,
        gather_seconds: float = 0,
    ) -> None:
        self.checkpoints = Checkpoints(follower)
        self.collections = collections
        self.shared = shared
        self._store = store
        self._parts = parts
        self._every_change, self._gather_seconds = every_change, gather_seconds
        self._holds: dict[FeedId, Hold] = {}
        self._turn = 0

    async def batches(self, size: Callable[[], int]) -> AsyncGenerator[Changes, None]:
        with self._store.watch(self.collections) as written:
            cursors = await self._store.read(self._load)
            if self.shared:
                cursors = {
                    feed_id: seq
                    for feed_id, seq in cursors.items()
                    if feed_id.partition in self._store.leases.held
                }
            is_trickle, taken = False, 0
            while True:
                written.clear()
                batch, more = await self._store.read(partial(self._next, cursors, size()), on_loop=is_trickle)
                is_trickle = not more and (batch is None or batch.size < TRICKLE_ITEMS)
                if batch is not None:
                    cursors[batch.feed_id] = batch.end
                    taken += batch.size
                    yield batch
                if not more:
                    if taken and self._gather_seconds:
                        await asyncio.sleep(self._gather_seconds)
                    elif BULK_KEYS <= taken < size():
                        # Or it would commit as often as a bulk load does, in smaller, dearer batches.
                        await asyncio.sleep(BULK_GATHER_SECONDS)
                    taken = 0
                    await written.wait()

    def _load(self, reader: Reader) -> dict[FeedId, int]:
        if self._every_change:
            self._holds = self.checkpoints.holds(reader)
        return self.checkpoints.load(reader)

    def _next(self, cursors: dict[FeedId, int], size: int, reader: Reader) -> tuple[Changes | None, bool]:
        heads = checkpoints.heads(reader, self.collections)
        behind = [feed_id for feed_id, head in heads.items() if head > cursors.get(feed_id, head)]
        if not behind:
            return None, False
        self._turn += 1
        feed_id = behind[self._turn % len(behind)]
        after, head = cursors[feed_id], heads[feed_id]
        read = self._read(reader, feed_id, after, head, min(size, head - after))
        return Changes(self.checkpoints, feed_id, after, read), len(behind) > 1 or read.end < head

    def _read(self, reader: Reader, feed_id: FeedId, after: int, head: int, limit: int) -> ChangePage:
        if not self._every_change:
            page = reader.changes(*feed_id, after, limit, self._parts)
            return ChangePage(page, page.last_seq if page else head, [], is_backfill=False)
        if feed_id not in self._holds:
            raise HistoryGone(f"{self.checkpoints.follower} does not hold the history of its source")
        return reader.every_change(*feed_id, after, limit, self._holds[feed_id].start, finds_superseded=True)

    def is_current(self, reader: Reader) -> bool:
        """Whether the follower's output, as this reader sees it, reflects every change that it sees."""
        return self.checkpoints.backlog(reader, self.collections) == 0
