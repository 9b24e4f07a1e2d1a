"""One index: its definition, the follower that feeds it, and the way to read it."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import le
from typing import NamedTuple

import msgspec

from tidemill.feed import ChangeFeed, Changes, Checkpoints, Conflict, Follower, Output
from tidemill.feed.local import pages_between
from tidemill.indexes.manifest import Manifest, run_key
from tidemill.indexes.merger import Merger
from tidemill.indexes.reading import EntryKeys, IndexReader, entries_of
from tidemill.indexes.runs import read_values
from tidemill.indexes.visibility import Visibility
from tidemill.store import WHOLE, Claims, Page, Reader, Store, Transaction
from tidemill.tuning import BULK_GATHER_SECONDS
from tidemill.values.json import Json

# A read works out the entries of unfollowed changes in memory. Beyond this many it should scan instead.
LONGEST_TAIL = 100_000
MOST_KEPT_TAIL_ENTRIES = 2000
BATCHES_AHEAD = 5
SELDOM_READ_GATHERS = 5  # times as long
LARGEST_FRESH_WEIGHT = 1024
LARGEST_FRESH_BYTES = 4000


class IndexRecord(msgspec.Struct):
    """An index as it is stored in the registry `indexes`."""

    id: str
    name: str
    collection_uid: int
    collection: int
    """The id that its entries are for. It is replaced when the collection is flushed."""
    definition: Json
    deferred: bool
    revision: int = 0
    """Of the keys that its entries were made with."""

    @property
    def space(self) -> str:
        """The name of its space, its follower and its claim."""
        return f"index/{self.id}/{self.collection}"

    def begin(self, transaction: Transaction) -> None:
        heads = transaction.heads(self.collection)
        Manifest(goal=heads, followed=[0] * len(heads)).save(transaction, self.space)
        Checkpoints(self.space).begin(transaction, [self.collection])

    def erase(self, transaction: Transaction) -> None:
        Checkpoints(self.space).forget(transaction)
        transaction.drop_space(self.space)


class _Tail(NamedTuple):
    followed: list[int]
    heads: list[int]
    entries: list[bytes]


class SecondaryIndex:
    def __init__(
        self, store: Store, record: IndexRecord, entry_keys: EntryKeys | None, *, is_seldom_read: bool = False
    ) -> None:
        """One that `is_seldom_read` costs writes less and reads more."""
        self.record = record
        self.name, self.collection_uid = record.name, record.collection_uid
        self.definition, self.deferred = record.definition, record.deferred
        self._store, self._space, self._collection = store, record.space, record.collection
        self._entry_keys = None if record.deferred else entry_keys
        self._parts = entry_keys.parts if entry_keys else WHOLE
        self._merger = Merger(store, self._space, self._collection, is_seldom_read=is_seldom_read)
        self._visibility = Visibility(store, self._collection)
        self._fences: dict[int, list[bytes]] = {}  # by run; a run never changes
        self._tail = _Tail([], [], [])
        # Reads add what it has not followed, so small writes can gather and share a commit.
        seconds = BULK_GATHER_SECONDS * (SELDOM_READ_GATHERS if is_seldom_read else 1)
        feed = ChangeFeed(store, self._space, [self._collection], parts=self._parts, gather_seconds=seconds)
        self.follower = Follower(store, self._space, feed, self._compute, ahead=BATCHES_AHEAD)
        # Several threads would only take turns at the GIL, and keep it from those that read and commit.
        # So one computes, and a second stands by to start without waiting for the event loop.
        self._threads, self._turn = asyncio.Semaphore(2), threading.Lock()

    async def run(self) -> None:
        """Keep the index current until cancelled."""
        if self._entry_keys is None:
            return
        self.follower.start()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._visibility.run())
                await self._merger.run()
        finally:
            await self.follower.stop()

    def progress(self, reader: Reader) -> float:
        """How much of its first build is done, from 0 to 1."""
        if self._entry_keys is None:
            return float(not self.deferred)
        manifest = Manifest.load(reader, self._space)
        if manifest is None:
            return 0.0
        goal = sum(manifest.goal)
        return sum(map(min, manifest.followed, manifest.goal)) / goal if goal else 1.0

    def view(self, reader: Reader, admit: Callable[[Page], Page] = lambda page: page) -> IndexReader | None:
        """The index as of the reader's snapshot, or None if it is of no use there.

        Each page of changes that it has yet to follow goes through `admit`, which may raise to give up.
        """
        if self._entry_keys is None or (manifest := Manifest.load(reader, self._space)) is None:
            return None
        heads = reader.heads(self._collection)
        if sum(heads) - sum(manifest.followed) > LONGEST_TAIL:
            return None
        recent = manifest.fresh
        if heads != manifest.followed:
            recent = sorted(recent + self._unfollowed(reader, manifest.followed, heads, admit))
        fences = self._fences_of([run.number for run in manifest.runs], reader)
        return IndexReader(
            reader,
            self._space,
            self._collection,
            manifest.runs,
            fences,
            recent,
            self._merger.note_dead_entries,
            partial(self._visibility.doubtful, reader, admit=admit),
            self._store.partition_of,
        )

    def _unfollowed(
        self, reader: Reader, followed: list[int], heads: list[int], admit: Callable[[Page], Page]
    ) -> list[bytes]:
        """The entries of the changes that the follower has yet to see. A read goes on from the last one's."""
        assert self._entry_keys is not None
        known = self._tail
        if known.followed != followed or not all(map(le, known.heads, heads)):
            known = _Tail(followed, followed, [])
        entries = known.entries.copy()
        for partition, page in pages_between(reader, self._collection, known.heads, heads, self._parts):
            entries += entries_of(admit(page), partition, self._entry_keys)
        entries.sort()
        # What a transaction sees may be rolled back.
        if len(entries) <= MOST_KEPT_TAIL_ENTRIES and not isinstance(reader, Transaction):
            self._tail = _Tail(followed, heads, entries)
        return entries

    def _fences_of(self, runs: list[int], reader: Reader) -> dict[int, list[bytes]]:
        known = self._fences
        if list(known) != runs:
            new = [run for run in runs if run not in known]
            read = read_values(partial(reader.get_entries, self._space), list(map(run_key, new)))
            both = known | dict(zip(new, read, strict=True))
            known = self._fences = {run: both[run] for run in runs}
        return known

    async def _compute(self, changes: Changes) -> Output:
        def in_turn() -> Sequence[bytes]:
            assert self._entry_keys is not None
            with self._turn:
                return entries_of(changes.page, changes.feed_id.partition, self._entry_keys)

        async with self._threads:
            entries = await asyncio.to_thread(in_turn)
        return Output(partial(self._append, changes, entries), Claims(names=[self._space]))

    def _append(self, changes: Changes, entries: Sequence[bytes], transaction: Transaction) -> None:
        manifest = Manifest.load(transaction, self._space)
        if manifest is None:
            raise Conflict(retry_after=1)
        manifest.followed[changes.feed_id.partition] = changes.end
        manifest.fresh_weight += max(changes.size, len(entries))
        if (
            manifest.fresh_weight >= LARGEST_FRESH_WEIGHT
            or sum(map(len, chain(manifest.fresh, entries))) >= LARGEST_FRESH_BYTES
        ):
            manifest.seal_fresh(transaction, self._space, entries)
        else:
            manifest.fresh = sorted([*manifest.fresh, *entries])
        manifest.save(transaction, self._space)
