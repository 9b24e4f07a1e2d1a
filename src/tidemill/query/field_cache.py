"""Keeps, by column, the fields that scans keep asking for. Most of a scan is parsing JSON.

A collection's columns are a copy of its feed up to some heads. A later snapshot adds the changes since
and strikes out the versions that they replaced, so a scan from here gives just what the store would.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary

from tidemill.feed.local import pages_between
from tidemill.query.segments import Extract, Segment
from tidemill.query.snapshot import Snapshot
from tidemill.query.spool import Spool
from tidemill.store import Page, Parts, Reader
from tidemill.values.json import loads

CACHE_BYTES = 1 << 30
MOST_TABLES = 64
FEWEST_VERSIONS = 10_000
"""A smaller collection is scanned quickly enough."""
MOST_CHANGES = 100_000
"""With more changes than this to catch up on, or more scraps of segments, the columns are made anew."""
MOST_SMALL_SEGMENTS = 256
REMEMBERED_SCANS = 1024


@dataclass(frozen=True, slots=True)
class FieldTable:
    names: tuple[str, ...]
    heads: list[int]
    segments: list[Segment]
    spool: Spool

    @property
    def documents(self) -> int:
        return sum(segment.current.count(1) for segment in self.segments)


class FieldCache:
    """Shared by all threads. A table never changes; it is replaced."""

    def __init__(self) -> None:
        self._tables: OrderedDict[int, FieldTable] = OrderedDict()  # by collection, least recently used first
        self._fits: dict[tuple[int, tuple[str, ...]], bool] = {}  # scans seen before
        self._fills = WeakValueDictionary[int, Iterator[Segment]]()  # by collection, while their scans last
        self._lock = threading.Lock()

    @staticmethod
    def suits(snapshot: Snapshot, collection: int) -> bool:
        return snapshot.size_estimate(collection) >= FEWEST_VERSIONS and not snapshot.pending(collection)

    def segments(
        self, reader: Reader, collection: int, names: tuple[str, ...], extract: Extract
    ) -> Iterator[Segment] | None:
        """The whole collection with at least these fields, or None if it had better be scanned as usual."""
        heads = reader.heads(collection)
        if table := self._tables.get(collection):
            if any(kept > seen for kept, seen in zip(table.heads, heads, strict=True)):
                return None  # The snapshot is older than the table.
            if set(names) <= set(table.names) and (
                fresh := _caught_up(table, reader, collection, heads, extract)
            ):
                self._keep(collection, fresh)
                return iter(fresh.segments)
        # Keeping columns slows a scan, so it waits until the same fields are asked for again.
        with self._lock:
            if len(self._fits) > REMEMBERED_SCANS:
                self._fits.clear()
            fits = self._fits.get((collection, names))
            self._fits.setdefault((collection, names), True)
            # Each fill may take a whole file, and only one of them would be kept.
            if not fits or collection in self._fills:
                return None
            fill = self._fills[collection] = self._fill(reader, collection, heads, names, table, extract)
        return fill

    def _fill(
        self,
        reader: Reader,
        collection: int,
        heads: list[int],
        asked: tuple[str, ...],
        old: FieldTable | None,
        extract: Extract,
    ) -> Iterator[Segment]:
        names = tuple(sorted({*asked, *(old.names if old else ())}))
        # Adding a field costs only that field, wherever the documents have not changed.
        extends = old is not None and old.heads == heads and not old.spool.is_full
        spool = old.spool if old and extends else Spool(CACHE_BYTES)
        known = {segment.identity: segment for segment in old.segments} if old and extends else {}
        segments = []
        for partition, page in _pages(reader, collection, [0] * len(heads), heads):
            segment = known.get(Segment.identity_of(partition, page)) or Segment.of(partition, page, spool)
            yield (segment := segment.with_fields(names, page, extract, spool))
            if not spool.is_full:
                segments.append(segment)
        if not spool.is_full:
            self._keep(collection, FieldTable(names, heads, segments, spool))
            return
        with self._lock:
            self._tables.pop(collection, None)
            self._fits[collection, asked] = names != asked  # They may still fit without the older ones.

    def _keep(self, collection: int, table: FieldTable) -> None:
        with self._lock:
            tables = self._tables
            tables.pop(collection, None)
            tables[collection] = table
            while len(tables) > MOST_TABLES or sum(each.spool.size for each in tables.values()) > CACHE_BYTES:
                evicted, _ = tables.popitem(last=False)
                self._fits = {
                    scan: fits for scan, fits in self._fits.items() if scan[0] != evicted or not fits
                }


def _pages(reader: Reader, collection: int, seqs: list[int], heads: list[int]) -> Iterator[tuple[int, Page]]:
    return pages_between(
        reader, collection, seqs, heads, Parts(metadata=bool(reader.expiring(collection, 1)))
    )


def _caught_up(
    table: FieldTable, reader: Reader, collection: int, heads: list[int], extract: Extract
) -> FieldTable | None:
    if heads == table.heads:
        return table
    rows = sum(len(segment.current) for segment in table.segments)
    is_scrappy = len(table.segments) > MOST_SMALL_SEGMENTS + rows // 100 or table.documents < rows // 2
    if is_scrappy or table.spool.is_full or sum(heads) - sum(table.heads) > MOST_CHANGES:
        return None
    added, spool = [], table.spool
    for partition, page in _pages(reader, collection, table.heads, heads):
        added.append(Segment.of(partition, page, spool).with_fields(table.names, page, extract, spool))
        if spool.is_full:
            return None
    # The table holds every current document and perhaps more, so it is exact once the counts agree.
    documents = reader.count(collection, 0)
    fresh = FieldTable(table.names, heads, table.segments + added, spool)
    if fresh.documents != documents:
        changed = {key for segment in added for key in loads(segment.keys())}
        fresh.segments[: len(table.segments)] = [segment.without(changed) for segment in table.segments]
    return fresh if fresh.documents == documents else None  # They differ if a tombstone was purged unseen.
