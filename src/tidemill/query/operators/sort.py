"""ORDER BY."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tidemill.query import yielding
from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.operators.base import BATCH_ROWS, Rows, batched, paced
from tidemill.query.operators.rows import Slice
from tidemill.query.operators.spill import Spill, is_too_much
from tidemill.query.run import Frame, Holding
from tidemill.query.sorting import let_go, ordered_parts, sorted_in_parts
from tidemill.query.syntax.tree import SortTerm
from tidemill.values.collation import MISSING, have_native_order, sort_key
from tidemill.values.json import Json
from tidemill.values.sortable import invert

SPARE_ROWS = 2000
"""How many rows beyond twice its LIMIT a sort gathers before it drops all but the first."""

Columns = list[list[Any]]


def sort_keys(values: list[Json], term: SortTerm) -> list[Any]:
    """Keys that Python orders as the term does its values, before any DESC."""
    return values if have_native_order(values) else _byte_keys(values, term)


def _byte_keys(values: list[Json], term: SortTerm) -> list[bytes]:
    if term.nulls_first is not term.descending:
        return list(map(sort_key, values))
    return [b"\xff" + sort_key(v) if v is None or v is MISSING else sort_key(v) for v in values]


def sorted_positions(
    columns: Sequence[list[Json]], terms: Sequence[SortTerm], first: int | None = None
) -> list[int]:
    """The positions of the rows in order, or of the first ones. There is a column of values for each term."""
    leading = sort_keys(columns[0], terms[0])
    positions = list(range(len(leading)))
    if first is not None and 0 < first < len(leading) // 4:
        if terms[0].descending:
            last = heapq.nlargest(first, leading)[-1]
            positions = [position for position, key in enumerate(leading) if key >= last]
        else:
            last = heapq.nsmallest(first, leading)[-1]
            positions = [position for position, key in enumerate(leading) if key <= last]
    keys = [leading, *map(sort_keys, columns[1:], terms[1:])]
    parts, positions = ordered_parts(positions, leading.__getitem__, terms[0].descending), []
    for part in parts:
        if positions:
            yielding.give_way()
        for column, term in zip(reversed(keys), reversed(terms), strict=True):
            part = sorted_in_parts(part, column.__getitem__, term.descending)
        positions += part
    return positions[:first]


@dataclass(eq=False)
class Sort(Rows):
    layout: Layout
    terms: tuple[SortTerm, ...]
    by: list[Kernel]
    keeping: Slice | None
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        first = self.keeping.bounds(frame)[1] if self.keeping else None
        kernels = [kernel.bind(frame) for kernel in self.by]
        with frame.run.holding() as holding, ExitStack() as files:
            table, spill = _Table(self.terms, holding), None
            for batch, values in paced(kernels, self.child.rows(frame), frame):
                if spill is not None:
                    spill.keep(_whole_keys(values, self.terms), batch)
                    continue
                table.add([batch, *values])
                if first is not None and len(table) > 2 * first + SPARE_ROWS:
                    table.keep(table.order(first))
                if is_too_much(holding.size, frame.run):
                    table.move_to(spill := files.enter_context(Spill(frame.run)))
            try:
                yield from batched(table.rows(first) if spill is None else spill.rows(), frame)
            finally:
                table.keep([])


def _whole_keys(columns: Columns, terms: Sequence[SortTerm]) -> Iterator[bytes]:
    """One key for each row, whose bytes are in the order of all the terms."""
    parts = [
        map(invert, _byte_keys(column, term)) if term.descending else _byte_keys(column, term)
        for column, term in zip(columns, terms, strict=True)
    ]
    return map(b"".join, zip(*parts, strict=True))


class _Table:
    """Rows in memory: one column of the rows themselves, then one of values for each term."""

    def __init__(self, terms: Sequence[SortTerm], holding: Holding) -> None:
        self._terms, self._holding = terms, holding
        self._columns: Columns = [[] for _ in range(1 + len(terms))]

    def __len__(self) -> int:
        return len(self._columns[0])

    def add(self, columns: Columns) -> None:
        for column, more in zip(self._columns, columns, strict=True):
            column += more
            self._holding.add(more)

    def order(self, first: int | None) -> list[int]:
        return sorted_positions(self._columns[1:], self._terms, first)

    def rows(self, first: int | None) -> Iterator[Row]:
        positions = self.order(first)
        yield from map(self._columns[0].__getitem__, positions)
        let_go(positions)

    def keep(self, positions: list[int]) -> None:
        kept = [list(map(column.__getitem__, positions)) for column in self._columns]
        let_go(*self._columns)
        self._holding.release()
        self.add(kept)

    def move_to(self, spill: Spill) -> None:
        for start in range(0, len(self), BATCH_ROWS):
            rows, *values = (column[start : start + BATCH_ROWS] for column in self._columns)
            spill.keep(_whole_keys(values, self._terms), rows)
        self.keep([])
