"""Reading an index as of one snapshot, the changes that its follower has yet to see included."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, compress, islice
from typing import Protocol

import msgspec

from tidemill.indexes.manifest import POSITION, Run, positions_of
from tidemill.indexes.runs import Range, in_order, within
from tidemill.indexes.visibility import KEYS_AND_SEQS
from tidemill.store import DELETED, SEQ_BITS, Page, Parts, Reader

FIRST_PAGE_ROWS = 4
LARGEST_PAGE_ROWS = 4096
# Many short keys of one length, as numbers, dates and ids have, are sorted quicker by their bytes.
FEWEST_RADIX_KEYS = 2000
LONGEST_RADIX_KEY = 40


class EntryKeys(Protocol):
    parts: Parts
    revision: int
    """Rises in a release that gives some document other keys. Older entries are then built again."""

    def __call__(self, page: Page) -> tuple[Iterable[int], Sequence[bytes]]:
        """From documents to two columns: rows of the page, and a key for each.

        A row may have many keys or none, and a tombstone's are ignored. No key may be the start of another,
        or start with the byte FF.
        """


def entries_of(page: Page, partition: int, entry_keys: EntryKeys) -> Sequence[bytes]:
    """The sorted entries for a page of one partition's feed."""
    if not page:
        return []
    found, keys = entry_keys(page)
    rows = found if isinstance(found, range) else list(found)
    if not page.all_json:
        is_live = [page.kinds[row] < DELETED for row in rows]
        rows, keys = list(compress(rows, is_live)), list(compress(keys, is_live))
    first_position = partition << SEQ_BITS
    if len(keys) >= FEWEST_RADIX_KEYS and len(keys[0]) <= LONGEST_RADIX_KEY:
        from tidemill.values.packed import Table, numbers

        if table := Table.of(keys):
            positions = numbers(page.seq_column) + first_position
            return table.sorted_with(positions if rows == range(len(page)) else positions.take(rows))
    seqs = page.seqs
    return sorted(
        [key + POSITION.pack(first_position | seqs[row]) for row, key in zip(rows, keys, strict=True)]
    )


class IndexReader(msgspec.Struct):
    """The ranges that it takes are `disjoint`."""

    reader: Reader
    space: str
    collection: int
    runs: list[Run]
    fences: Mapping[int, list[bytes]]
    recent: list[bytes]
    """Sorted entries that are in no run."""
    on_dead_entries: Callable[[int], None]
    doubtful: Callable[[list[bytes]], Sequence[int]]
    """From entries to the indexes of those that only the store can vouch for."""
    partition_of: Callable[[str], int]

    @property
    def size(self) -> int:
        """The number of entries, dead ones included."""
        return len(self.recent) + sum(run.entries for run in self.runs)

    def estimate(self, ranges: list[Range]) -> int:
        """About how many entries the ranges hold, from the fences alone."""
        found = len(within(self.recent, ranges))
        for run in self.runs:
            if blocks := len(within(fences := self.fences[run.number], ranges)):
                found += blocks * run.entries // len(fences)
        return max(found, len(ranges))

    def pages(
        self,
        ranges: list[Range],
        now: float,
        parts: Parts,
        *,
        reverse: bool = False,
        distinct: bool = False,
        eager: bool = False,
    ) -> Iterator[Page]:
        """The live documents in the ranges, in key order: once for each entry, or just once if `distinct`.

        Reads start small, unless the caller is `eager` for them all.
        """
        seen: set[int] = set()
        for taken in self.entries(ranges, reverse, eager):
            positions = _first_sightings(positions_of(taken), seen) if distinct else positions_of(taken)
            dead = len(positions)
            for page in self.reader.versions(self.collection, now, positions, parts):
                dead -= page.count
                yield page
            if dead:
                self.on_dead_entries(dead)
            if dead == len(positions):
                yield Page()  # There may be a long run of those, and the caller may want to stop.

    def live_entries(
        self, ranges: list[Range], now: float, *, with_keys: bool, reverse: bool, eager: bool
    ) -> Iterator[tuple[list[bytes], list[str]]]:
        """The entries of live documents in order, perhaps with the documents' keys. No body is read."""
        for entries in self.entries(ranges, reverse, eager):
            asked = range(len(entries)) if with_keys else self.doubtful(entries)
            positions = positions_of([entries[index] for index in asked])
            keys = living(self.reader, self.collection, now, positions, self.partition_of)
            if dead := [index for index, each in zip(asked, positions, strict=True) if each not in keys]:
                self.on_dead_entries(len(dead))
                for index in reversed(dead):
                    del entries[index]
            yield entries, list(keys.values())

    def entries(self, ranges: list[Range], reverse: bool, eager: bool) -> Iterator[list[bytes]]:
        """The entries in order, dead ones included."""
        fetch = partial(self.reader.get_entries, self.space)
        entries = chain.from_iterable(in_order(fetch, self.fences, self.recent, ranges, reverse, eager))
        count = LARGEST_PAGE_ROWS if eager else FIRST_PAGE_ROWS
        while taken := list(islice(entries, count)):
            yield taken
            count = min(count * 8, LARGEST_PAGE_ROWS)


def living(
    reader: Reader, collection: int, now: float, positions: Sequence[int], partition_of: Callable[[str], int]
) -> dict[int, str]:
    """The keys of the live documents at those positions, in their order."""
    pages = list(reader.versions(collection, now, positions, KEYS_AND_SEQS))
    keys = [key for page in pages for key in page.keys]
    if len(keys) < len(positions):
        seqs = (seq for page in pages for seq in page.seqs)
        positions = [partition_of(key) << SEQ_BITS | seq for key, seq in zip(keys, seqs, strict=True)]
    return dict(zip(positions, keys, strict=True))


def _first_sightings(positions: Sequence[int], seen: set[int]) -> list[int]:
    fresh = [position for position in dict.fromkeys(positions) if position not in seen]
    seen.update(fresh)
    return fresh
