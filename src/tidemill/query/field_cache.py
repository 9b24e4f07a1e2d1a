"""Keeps in memory, by column, the fields that scans keep asking for. Most of a scan is parsing JSON.

A collection's columns are a copy of its feed up to some heads. A later snapshot adds the changes since
and strikes out the versions that they replaced, so a scan from here gives just what the store would.
"""

import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress

from tidemill.indexes import pages_between
from tidemill.store import DELETED, WHOLE, Page, Reader
from tidemill.values.json import Json, loads

CACHE_BYTES = 128 << 20
FEWEST_VERSIONS = 10_000
"""A smaller collection is scanned quickly enough."""
MOST_CHANGES = 100_000
"""With more changes than this to catch up on, or more scraps of segments, the columns are made anew."""
MOST_SMALL_SEGMENTS = 256
REMEMBERED_SCANS = 1024

_SAMPLE_VALUES = 256
_IS_DOCUMENT = bytes(byte < ord("0") + DELETED for byte in range(256))  # by the digit of a kind

Columns = Sequence[Sequence[Json]]
Extract = Callable[[Page, tuple[str, ...]], Columns]
"""The values of some fields in the documents of a page."""


@dataclass(frozen=True, slots=True)
class Segment:
    """The documents of one page of a feed. Pickled columns are small, and cannot be changed by a reader."""

    keys: bytes
    expiries: bytes
    """Both are JSON arrays."""
    columns: dict[str, bytes]
    soonest_expiry: int
    """0 if none expires."""
    current: bytes
    """For each document, 1 until it is replaced."""

    @classmethod
    def of(cls, page: Page, names: tuple[str, ...], extract: Extract) -> "Segment":
        columns = {name: _pickled(column) for name, column in zip(names, extract(page, names), strict=True)}
        expiries = b"[%b]" % page.expiry_column
        soonest = min(filter(None, loads(expiries)), default=0)
        return cls(page.key_column, expiries, columns, soonest, page.kind_column[::2].translate(_IS_DOCUMENT))

    @property
    def size(self) -> int:
        return sum(map(len, [self.keys, self.expiries, self.current, *self.columns.values()]))

    def without(self, keys: Set[str]) -> "Segment":
        own = loads(self.keys)
        if keys.isdisjoint(own):
            return self
        return replace(
            self,
            current=bytes([key not in keys and kept for key, kept in zip(own, self.current, strict=True)]),
        )

    def read(self, names: tuple[str, ...], with_keys: bool, now: float) -> Columns:
        columns = [pickle.loads(self.columns[name]) for name in names]
        columns += [loads(self.keys)] if with_keys else []
        live = self.current
        if 0 < self.soonest_expiry <= now:
            pairs = zip(live, loads(self.expiries), strict=True)
            live = bytes([kept and not 0 < expiry <= now for kept, expiry in pairs])
        return [list(compress(column, live)) for column in columns] if 0 in live else columns


def _pickled(column: Sequence[Json]) -> bytes:
    """Strings that repeat become one object, stored once. With none, pickle need not look for such."""
    sample = [value for value in column[:_SAMPLE_VALUES] if type(value) is str]
    pickler = pickle.Pickler(pickled := io.BytesIO())
    if len(set(sample)) < len(sample):
        known: dict[str, str] = {}
        column = [known.setdefault(value, value) if type(value) is str else value for value in column]
    else:
        pickler.fast = True
    pickler.dump(column)
    return pickled.getvalue()


@dataclass(frozen=True, slots=True)
class Table:
    names: tuple[str, ...]
    heads: list[int]
    segments: list[Segment]

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments)

    @property
    def documents(self) -> int:
        return sum(segment.current.count(1) for segment in self.segments)


class FieldCache:
    """Shared by all threads. A table never changes; it is replaced."""

    def __init__(self) -> None:
        self._tables: OrderedDict[int, Table] = OrderedDict()  # by collection, least recently used first
        self._fits: dict[tuple[int, tuple[str, ...]], bool] = {}  # scans seen before
        self._lock = threading.Lock()

    def segments(
        self, reader: Reader, collection: int, names: tuple[str, ...], extract: Extract
    ) -> Iterator[Segment] | None:
        """The whole collection with at least these fields, or None if it had better be scanned as usual."""
        heads = reader.heads(collection)
        if sum(heads) < FEWEST_VERSIONS:
            return None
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
        return self._fill(reader, collection, heads, names, table, extract) if fits else None

    def _fill(
        self,
        reader: Reader,
        collection: int,
        heads: list[int],
        asked: tuple[str, ...],
        old: Table | None,
        extract: Extract,
    ) -> Iterator[Segment]:
        names = tuple(sorted({*asked, *(old.names if old else ())}))
        segments, size = [], 0
        for _, page in pages_between(reader, collection, [0] * len(heads), heads, WHOLE):
            yield (segment := Segment.of(page, names, extract))
            if (size := size + segment.size) <= CACHE_BYTES:
                segments.append(segment)
        if size <= CACHE_BYTES:
            self._keep(collection, Table(names, heads, segments))
            return
        with self._lock:
            self._tables.pop(collection, None)
            self._fits[collection, asked] = names != asked  # They may still fit without the older ones.

    def _keep(self, collection: int, table: Table) -> None:
        with self._lock:
            is_new = self._tables.pop(collection, None) is not table
            self._tables[collection] = table
            while is_new and sum(each.size for each in self._tables.values()) > CACHE_BYTES:
                evicted, _ = self._tables.popitem(last=False)
                self._fits = {
                    scan: fits for scan, fits in self._fits.items() if scan[0] != evicted or not fits
                }


def _caught_up(
    table: Table, reader: Reader, collection: int, heads: list[int], extract: Extract
) -> Table | None:
    if heads == table.heads:
        return table
    rows = sum(len(segment.current) for segment in table.segments)
    is_scrappy = len(table.segments) > MOST_SMALL_SEGMENTS + rows // 100 or table.documents < rows // 2
    if is_scrappy or sum(heads) - sum(table.heads) > MOST_CHANGES:
        return None
    added = [
        Segment.of(page, table.names, extract)
        for _, page in pages_between(reader, collection, table.heads, heads, WHOLE)
    ]
    # The table holds every current document and perhaps more, so it is exact once the counts agree.
    documents = reader.count(collection, 0)
    fresh = Table(table.names, heads, table.segments + added)
    if fresh.documents != documents:
        changed = {key for segment in added for key in loads(segment.keys)}
        fresh.segments[: len(table.segments)] = [segment.without(changed) for segment in table.segments]
    return fresh if fresh.documents == documents else None  # They differ if a tombstone was purged unseen.
