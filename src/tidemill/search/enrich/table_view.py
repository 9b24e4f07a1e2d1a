"""A worker's view of one table: the entries that it has fetched, and the rows that they hold.

If all its blocks fit the cache, they stay once they are here. Otherwise the least recently used goes first.
"""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeAlias

from cachetools import LRUCache

from tidemill.search.enrich import entries
from tidemill.search.enrich.entries import BLOCK, BLOCK_ROWS, SOURCE, Row, Summary
from tidemill.search.enrich.policy import EnrichTable
from tidemill.store import after_prefix
from tidemill.store.interface import Entry
from tidemill.values.json import Json, loads

Ask: TypeAlias = Callable[..., Any]

CACHE_BYTES = 256 << 20
ENTRY_OVERHEAD_BYTES = 120  # two bytes objects and a place in a dictionary
RECENCY_OVERHEAD_BYTES = 220  # what the cache adds to know its size and its last use
# Reading in order costs about this much less than a miss does. So each miss also pays for that many
# blocks of a table that fits the cache, and one in heavy use is soon there whole.
BLOCKS_READ_PER_MISS = 32
SCAN_PAGE_ROWS = 256

_ABSENT = b""


class TableView:
    def __init__(self, table: EnrichTable, ask: Ask, wait: Callable[[], None]) -> None:
        """`wait` returns once `fetch` has been called."""
        self.table = table
        self._ask, self._wait = ask, wait
        self.summary: Summary = entries.decode_summary(ask("entries", table.space, [])[entries.SUMMARY])
        self.wanted: set[bytes] = set()
        self.misses = self.evictions = 0
        self.resident: dict[bytes, bytes] = {}
        self.reserved = 0  # bytes for the resident blocks, if they fit
        self._read_up_to: bytes | None = BLOCK  # None once every block is resident
        self._resident_bytes = 0
        self._recent = LRUCache[object, tuple[Any, int]](math.inf, getsizeof=itemgetter(1))
        self._fetched: dict[bytes, bytes] = {}  # for those who waited, whatever has been evicted since

    @property
    def count(self) -> int:
        return len(self.resident) + len(self._recent)

    @property
    def evictable_bytes(self) -> int:
        return int(self._recent.currsize)

    @property
    def size(self) -> int:
        return self._resident_bytes + self.evictable_bytes

    def recall(self, key: object) -> Any:
        """What was remembered, or None."""
        try:
            return self._recent[key][0]
        except KeyError:
            return None

    def remember(self, key: object, value: object, size: int) -> None:
        self._recent[key] = value, size + ENTRY_OVERHEAD_BYTES + RECENCY_OVERHEAD_BYTES
        while self.size > CACHE_BYTES and self._recent:
            self.evict()

    def evict(self) -> None:
        self._recent.popitem()
        self.evictions += 1

    def need(self, keys: list[bytes]) -> list[bytes]:
        """The values, with an empty one where there is no entry."""
        values = [self._held(key) for key in keys]
        if None in values:
            self.misses += 1
            self.wanted.update(key for key, value in zip(keys, values, strict=True) if value is None)
            self._wait()
        return [
            self._fetched[key] if value is None else value for key, value in zip(keys, values, strict=True)
        ]

    def _held(self, key: bytes) -> bytes | None:
        if self._read_up_to is None and key.startswith(BLOCK):
            return self.resident.get(key, _ABSENT)
        value: bytes | None = self.resident.get(key) or self.recall(key)
        return value

    def fetch(self, room: int) -> None:
        """Get what is wanted. `room` is how many bytes its blocks may reserve."""
        whole = self.summary.block_bytes + self.summary.blocks * ENTRY_OVERHEAD_BYTES
        if not self.reserved and whole <= room:
            self.reserved = whole or 1
        keys, self.wanted = sorted(self.wanted), set()
        found = self._ask("entries", self.table.space, keys)
        self._fetched = {key: found.get(key, _ABSENT) for key in keys}
        for key, value in self._fetched.items():
            if self.reserved and value and key.startswith(BLOCK):
                self._keep([(key, value)])
            else:
                self.remember(key, value, len(key) + len(value))
        credit = len(keys) * BLOCKS_READ_PER_MISS if self.reserved else 0
        while credit > 0 and self._read_up_to is not None:
            page = self._ask("page", self.table.space, self._read_up_to, after_prefix(BLOCK), credit)
            self._keep([entry for entry in page if entry[0] not in self.resident])
            self._read_up_to = page[-1][0] + b"\0" if page else None
            credit -= len(page)

    def _keep(self, page: list[Entry]) -> None:
        self.resident.update(page)
        self._resident_bytes += sum([len(key) + len(value) + ENTRY_OVERHEAD_BYTES for key, value in page])

    def rows(self, terms: list[bytes]) -> list[Iterator[Row]]:
        """For each of the terms that has some, its rows in order."""
        blocks = self.need([BLOCK + term for term in terms])
        return [self._rows(term, block) for term, block in zip(terms, blocks, strict=True) if block]

    def rows_between(self, start: bytes, stop: bytes, wanted: Callable[[bytes], bool]) -> Iterator[Row]:
        for key, block in self._scan(BLOCK + start, BLOCK + stop):
            if wanted(key[1:]):
                yield from self._rows(key[1:], block)

    def _rows(self, term: bytes, block: bytes) -> Iterator[Row]:
        rows = entries.decode_block(block)
        yield from rows
        if len(rows) == BLOCK_ROWS:
            prefix = entries.overflow_prefix(term)
            yield from (entries.decode_row(value) for _, value in self._scan(prefix, after_prefix(prefix)))

    def _scan(self, start: bytes, stop: bytes | None) -> Iterator[Entry]:
        while True:
            if (page := self.recall((start, stop))) is None:
                page = self._ask("page", self.table.space, start, stop, SCAN_PAGE_ROWS)
                self.remember((start, stop), page, sum(len(v) + ENTRY_OVERHEAD_BYTES for _, v in page))
            if not page:
                return
            yield from page
            start = page[-1][0] + b"\0"

    def sources(self, rows: list[Row]) -> list[dict[str, Json]]:
        """Fresh copies. One that a live table has just lost is left out."""
        apart = iter(self.need([SOURCE + row.order for row in rows if not row.source]))
        return [loads(text) for row in rows if (text := row.source or next(apart))]
