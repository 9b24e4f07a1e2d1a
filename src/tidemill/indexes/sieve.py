"""Telling dead entries from live ones during a merge. A dead one that stays costs time, not correctness.

A look-up reads a page for each entry. So a merge of most of an index reads the collection's seqs instead,
once and in order, into a Bloom filter. An input's version that the scan misses was replaced, and stays so.
"""

from collections.abc import Generator, Iterator, Sequence
from itertools import compress, repeat
from operator import or_

from rbloom import Bloom

from tidemill.indexes.manifest import positions_of
from tidemill.indexes.reading import living
from tidemill.indexes.runs import Chunk
from tidemill.store import SEQ_BITS, Store
from tidemill.store.interface import ONLY_SEQS, PAGE_ROWS

# Every so many entries, one is looked up to see whether its neighbours are worth sifting.
SAMPLE_STRIDE = 32
DEAD_SHARE = 0.25  # of the sample, from which they are
FEWEST_ENTRIES_FOR_SCAN = 10_000
# A scan is given up after so many versions for each entry, as under an index that few documents are in.
VERSIONS_PER_ENTRY = 2
MOST_SCANNED_VERSIONS = 16_000_000  # each takes 1.2 bytes of memory
FALSE_POSITIVES = 0.01
PAGES_PER_PAUSE = 20


class Sieve:
    """For one merge. If it is `thorough`, every entry is looked up."""

    def __init__(self, store: Store, collection: int, merged: int, total: int, *, thorough: bool) -> None:
        """The merge has `merged` of the index's `total` entries."""
        self._store, self._collection, self._thorough = store, collection, thorough
        self._may_scan = not thorough and max(FEWEST_ENTRIES_FOR_SCAN, total / 2) <= merged
        self._may_scan &= merged <= MOST_SCANNED_VERSIONS
        self._capacity = min(VERSIONS_PER_ENTRY * merged, MOST_SCANNED_VERSIONS)
        self._current: Bloom | None = None

    def sift(self, entries: Chunk) -> Iterator[Chunk]:
        """Those to keep. Empty chunks come first during a scan, so that the merge can renew its lease."""
        if self._current is None and not self._thorough and not self._are_many_dead(entries):
            yield entries
            return
        if self._may_scan:
            self._may_scan = False
            self._current = yield from self._scan()
        positions = positions_of(entries)
        alive = self._look_up(positions) if self._current is None else self._current
        yield list(compress(entries, map(alive.__contains__, positions)))

    def _are_many_dead(self, entries: Chunk) -> bool:
        sample = list(set(positions_of(entries[::SAMPLE_STRIDE])))
        return len(self._look_up(sample)) < len(sample) * (1 - DEAD_SHARE)

    def _look_up(self, positions: Sequence[int]) -> dict[int, str]:
        with self._store.snapshot() as reader:
            return living(reader, self._collection, 0, sorted(positions), self._store.partition_of)

    def _scan(self) -> Generator[Chunk, None, Bloom | None]:
        current, count = Bloom(self._capacity, FALSE_POSITIVES), 0
        for number, positions in enumerate(self._current_positions(), 1):
            if (count := count + len(positions)) > self._capacity:
                return None
            current.update(positions)
            if number % PAGES_PER_PAUSE == 0:
                yield []
        return current

    def _current_positions(self) -> Iterator[list[int]]:
        with self._store.snapshot() as reader:
            heads = reader.heads(self._collection)
        for partition, head in enumerate(heads):
            seq = 0
            while seq < head:
                with self._store.snapshot() as reader:
                    page = reader.changes(self._collection, partition, seq, PAGE_ROWS, ONLY_SEQS)
                seq = page.last_seq if page else head
                yield list(map(or_, page.seqs, repeat(partition << SEQ_BITS)))
