"""A worker's view of one table: the entries that it has fetched, and the rows that they hold."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from tidemill.search.enrich import entries
from tidemill.search.enrich.entries import BLOCK, BLOCK_ROWS, SOURCE, Row, Summary
from tidemill.search.enrich.policy import EnrichTable
from tidemill.store import after_prefix
from tidemill.store.interface import Entry
from tidemill.values.json import Json, loads

Ask: TypeAlias = Callable[..., Any]

CACHE_BYTES = 256 << 20
ENTRY_OVERHEAD_BYTES = 120  # two bytes objects and a place in a dictionary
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
        self.misses = 0
        self.clear()

    def clear(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self.derived: dict[object, Any] = {}
        self.size = 0
        self._read_up_to: bytes | None = BLOCK  # None once every block is here

    def need(self, keys: list[bytes]) -> list[bytes]:
        """The values, with an empty one where there is no entry."""
        values, complete = self.values, self._read_up_to is None
        if not all(key in values or (complete and key.startswith(BLOCK)) for key in keys):
            self.misses += 1
            self.wanted.update(keys)  # all of them, as the cache may be cleared meanwhile
            self._wait()
        return [self.values.get(key, _ABSENT) for key in keys]

    def fetch(self, room: int) -> None:
        """Get what is wanted. `room` is how much more the cache may hold."""
        keys, self.wanted = sorted(key for key in self.wanted if key not in self.values), set()
        found = self._ask("entries", self.table.space, keys)
        self._hold([(key, found.get(key, _ABSENT)) for key in keys])
        whole = self.summary.block_bytes + self.summary.blocks * ENTRY_OVERHEAD_BYTES
        credit = len(keys) * BLOCKS_READ_PER_MISS if whole <= self.size + room else 0
        while credit > 0 and self._read_up_to is not None:
            page = self._ask("page", self.table.space, self._read_up_to, after_prefix(BLOCK), credit)
            self._hold(page)
            self._read_up_to = page[-1][0] + b"\0" if page else None
            credit -= len(page)

    def _hold(self, page: list[Entry]) -> None:
        self.values.update(page)
        self.size += sum([len(key) + len(value) for key, value in page]) + len(page) * ENTRY_OVERHEAD_BYTES

    def remember(self, key: object, value: object, size: int) -> None:
        """Keep something that is slow to work out, in `derived`, if there is room."""
        if self.size < CACHE_BYTES:
            self.derived[key] = value
            self.size += size + ENTRY_OVERHEAD_BYTES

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
            if (page := self.derived.get((start, stop))) is None:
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
