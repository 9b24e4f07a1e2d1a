"""Which of an index's entries are sure to be live, so that a covered query need not ask the store.

A map is made from one snapshot, once reads have spent a while asking. It has the hash bucket of each
version's key. From then on, a change to a key makes its bucket doubtful: a collision only adds a doubt.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from operator import le
from typing import Any

from tidemill.feed.local import TRUSTED_SECONDS, pages_between
from tidemill.indexes.manifest import POSITION
from tidemill.store import SEQ_BITS, SEQ_MASK, CollectionGone, Page, Parts, Reader, Store, StoreUnavailable

log = logging.getLogger(__name__)

MOST_VERSIONS = 12_000_000  # each takes 8 bytes of memory
BUCKETS_PER_VERSION = 4
LONGEST_TAIL = 10_000
FEWEST_POSITIONS = 32  # asking the store about fewer is as quick
# A map is made after this many look-ups, and one more for every so many versions.
FEWEST_LOOK_UPS = 5000
VERSIONS_PER_LOOK_UP = 50

KEYS_AND_SEQS = Parts(metadata=False, bodies=False)


class _Map:
    """Each seq of each partition has a slot. Bucket 0 is always doubtful, and so is what it stands for."""

    def __init__(self, reader: Reader, collection: int) -> None:
        import numpy

        from tidemill.values.packed import numbers

        self._collection = collection
        self._made_at = self._seen = reader.heads(collection)
        self._first_slots = numpy.cumsum([0, *self._made_at])
        self.size = sum(self._made_at)
        self._buckets = numpy.zeros(self.size + 1, "uint32")
        self._is_doubtful = numpy.zeros(BUCKETS_PER_VERSION * self.size + 1, bool)
        self._is_doubtful[0] = True
        parts = Parts(bodies=False) if reader.expiring(collection, 1) else KEYS_AND_SEQS
        for partition, page in pages_between(reader, collection, [0] * len(self._seen), self._seen, parts):
            slots = numbers(page.seq_column) + self._first_slots[partition]
            self._buckets[slots] = self._buckets_of(page)
            if parts.metadata:
                self._buckets[slots[numbers(page.expiry_column) != 0]] = 0

    def _buckets_of(self, page: Page) -> Any:
        import numpy

        return numpy.fromiter(map(hash, page.keys), "int64", len(page)) % len(self._is_doubtful)

    def catch_up(self, reader: Reader, admit: Callable[[Page], Page], most: float) -> bool:
        """Whether it then holds for the reader's snapshot."""
        heads, seen = reader.heads(self._collection), self._seen
        if not all(map(le, self._made_at, heads)) or sum(heads) - sum(seen) > most:
            return False
        for _, page in pages_between(reader, self._collection, seen, heads, KEYS_AND_SEQS):
            self._is_doubtful[self._buckets_of(admit(page))] = True
        self._seen = list(map(max, seen, heads))
        return True

    def doubtful(self, entries: list[bytes]) -> list[int]:
        from tidemill.values.packed import packed, words_at

        data, offsets = packed(entries)
        asked = words_at(data, offsets[1:] - POSITION.size).view("int64")
        partitions, seqs = asked >> SEQ_BITS, asked & SEQ_MASK
        slots = self._first_slots[partitions] + seqs
        slots[slots > self._first_slots[partitions + 1]] = 0  # for later versions; it is never sure
        doubtful: list[int] = self._is_doubtful.take(self._buckets.take(slots)).nonzero()[0].tolist()
        return doubtful


class Visibility:
    def __init__(self, store: Store, collection: int) -> None:
        self._store, self._collection = store, collection
        self._loop, self._is_wanted = asyncio.get_running_loop(), asyncio.Event()
        self._map: _Map | None = None
        self._trusted_until = 0.0  # After that, a tombstone may have been purged unseen.
        self._look_ups, self._is_used = 0, False

    def doubtful(self, reader: Reader, entries: list[bytes], admit: Callable[[Page], Page]) -> Sequence[int]:
        """The indexes of the entries that only the store can vouch for. Any thread may ask."""
        indexes: Sequence[int] = range(len(entries))
        if len(entries) < FEWEST_POSITIONS:
            return indexes
        known = self._map if self._store.clock.now() < self._trusted_until else None
        if known and known.catch_up(reader, admit, LONGEST_TAIL):
            indexes, self._is_used = known.doubtful(entries), True
        self._look_ups += len(indexes)
        if self._look_ups > FEWEST_LOOK_UPS and not self._is_wanted.is_set():
            versions = sum(reader.heads(self._collection))
            if versions < MOST_VERSIONS and self._look_ups > versions / VERSIONS_PER_LOOK_UP:
                self._loop.call_soon_threadsafe(self._is_wanted.set)
        return indexes

    async def run(self) -> None:
        """Make a map when one is wanted, and keep it current while it is used."""
        while True:
            await self._is_wanted.wait()
            try:
                await self._keep()
            except (CollectionGone, StoreUnavailable) as error:
                log.debug("No visibility map: %r", error)
            self._map, self._look_ups = None, 0
            self._is_wanted.clear()

    async def _keep(self) -> None:
        clock, started = self._store.clock, self._store.clock.now()
        known = await self._store.read(lambda reader: _Map(reader, self._collection))
        self._map, self._is_used = known, True
        while self._is_used and clock.now() < started + TRUSTED_SECONDS:
            self._trusted_until, self._is_used, self._look_ups = started + TRUSTED_SECONDS, False, 0
            await asyncio.sleep(TRUSTED_SECONDS / 3)
            is_worn_out = self._look_ups > known.size + FEWEST_LOOK_UPS
            if is_worn_out or clock.now() > self._trusted_until:
                return
            started = clock.now()
            if not await self._store.read(
                lambda reader: known.catch_up(reader, lambda page: page, known.size)
            ):
                return
