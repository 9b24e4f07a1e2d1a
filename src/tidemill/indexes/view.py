"""Reading an index as of one snapshot, the changes that its follower has yet to see included."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from tidemill.indexes.manifest import PLACE, Run, places_of
from tidemill.indexes.runs import Range, disjoint, merged, streams, within
from tidemill.store import DELETED, SEQ_BITS, Page, Reader

EntryKeys = Callable[[Page], tuple[Iterable[int], Iterable[bytes]]]
"""From documents to two columns: rows of the page, and a key for each. A row may have many keys or none.

No key may be the start of another, or start with the byte FF.
"""

FIRST_PAGE_ROWS = 4
LARGEST_PAGE_ROWS = 4096


def pages_between(
    reader: Reader, collection: int, seqs: list[int], heads: list[int]
) -> Iterator[tuple[int, Page]]:
    """The changes after a seq in each partition, up to the reader's heads, with their partitions."""
    for partition, (seq, head) in enumerate(zip(seqs, heads, strict=True)):
        while seq < head and (page := reader.changes(collection, partition, seq, LARGEST_PAGE_ROWS)):
            yield partition, page
            seq = page.seqs[-1]


def entries_of(page: Page, partition: int, entry_keys: EntryKeys) -> list[bytes]:
    """The sorted entries for a page of one partition's feed."""
    if not page.all_json:
        page = Page.of([document for document in page.documents if document.kind < DELETED])
    if not page:
        return []
    seqs, first, place = page.seqs, partition << SEQ_BITS, PLACE.pack
    return sorted([key + place(first | seqs[row]) for row, key in zip(*entry_keys(page), strict=True)])


@dataclass(frozen=True, slots=True)
class View:
    reader: Reader
    space: str
    collection: int
    runs: list[Run]
    fences: Mapping[int, list[bytes]]
    recent: list[bytes]
    """Sorted entries that are in no run."""
    on_dead_entries: Callable[[int], None]

    @property
    def size(self) -> int:
        """The number of entries, dead ones included."""
        return len(self.recent) + sum(run.entries for run in self.runs)

    def estimate(self, ranges: Iterable[Range]) -> int:
        """About how many entries the ranges hold, from the fences alone."""
        wanted = disjoint(ranges)
        found = float(len(within(self.recent, wanted)))
        for run in self.runs:
            fences = self.fences[run.number]
            found += len(within(fences, wanted)) * run.entries / (len(fences) or 1)
        return max(int(found), len(wanted))

    def pages(
        self, ranges: Iterable[Range], now: float, *, reverse: bool = False, distinct: bool = False
    ) -> Iterator[Page]:
        """The live documents in the ranges, in key order: once for each entry, or just once if `distinct`."""
        places = chain.from_iterable(self._places(disjoint(ranges), reverse))
        places_left = _first_sightings(places) if distinct else places
        count = FIRST_PAGE_ROWS
        while batch := list(islice(places_left, count)):
            pages = self.reader.versions(self.collection, now, batch)
            dead = len(batch)
            for page in pages:
                dead -= len(page)
                yield page
            if dead:
                self.on_dead_entries(dead)
            count = min(count * 8, LARGEST_PAGE_ROWS)

    def _places(self, ranges: list[Range], reverse: bool) -> Iterator[Sequence[int]]:
        fetch = partial(self.reader.get_entries, self.space)
        stored = streams(fetch, self.fences, ranges, reverse)
        for chunk in merged([*stored, [within(self.recent, ranges)]], reverse):
            yield places_of(chunk[::-1] if reverse else chunk)


def _first_sightings(places: Iterable[int]) -> Iterator[int]:
    seen = set()
    for place in places:
        if place not in seen:
            seen.add(place)
            yield place
