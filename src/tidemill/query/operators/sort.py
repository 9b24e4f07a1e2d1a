"""ORDER BY."""

import heapq
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tidemill.query import yielding
from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.operators.base import BATCH_ROWS, Rows, batched, paced
from tidemill.query.operators.rows import Slice
from tidemill.query.run import Frame, Holding
from tidemill.query.sorting import let_go, ordered_parts, sorted_in_parts
from tidemill.query.spool import Spool
from tidemill.query.syntax.tree import Literal, SortTerm
from tidemill.values.collation import MISSING, have_native_order, sort_key
from tidemill.values.json import Json

SPARE_ROWS = 2000
"""How many rows beyond twice its LIMIT a sort gathers before it drops all but the first."""
RUNS_IN_QUOTA = 4
"""Rows go to disk once they take this part of the statement's memory quota."""
BLOCKS_IN_QUOTA = 1024
QUOTAS_ON_DISK = 16

Columns = list[list[Any]]

_BY_NUMBER = SortTerm(Literal(0))


def sort_keys(values: list[Json], term: SortTerm) -> list[Any]:
    """Keys that Python orders as the term does its values, before any DESC."""
    if have_native_order(values):
        return values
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
        with frame.run.holding() as holding, frame.run.holding() as for_runs:
            table, runs = _Table(self.terms, holding), None
            for batch, values in paced(kernels, self.child.rows(frame), frame):
                table.add([batch, *values])
                if first is not None and len(table) > 2 * first + SPARE_ROWS:
                    table.keep(table.order(first))
                if holding.size > frame.run.memory_quota // RUNS_IN_QUOTA:
                    runs = runs or _Runs(table, for_runs)
                    runs.spill(first)
            try:
                yield from batched(runs.merged(first) if runs else table.rows(table.order(first)), frame)
            finally:
                table.keep([])


class _Table:
    """Rows in memory: one column of the rows themselves, then one of values for each term."""

    def __init__(self, terms: Sequence[SortTerm], holding: Holding) -> None:
        self.terms, self.holding = terms, holding
        self._columns: Columns = [[] for _ in range(1 + len(terms))]

    def __len__(self) -> int:
        return len(self._columns[0])

    def add(self, columns: Columns) -> None:
        for column, more in zip(self._columns, columns, strict=True):
            column += more
            self.holding.add(more)

    def order(self, first: int | None = None) -> list[int]:
        return sorted_positions(self._columns[1:], self.terms, first)

    def rows(self, positions: list[int]) -> Iterator[Any]:
        yield from map(self._columns[0].__getitem__, positions)
        let_go(positions)

    def at(self, positions: list[int]) -> Columns:
        return [list(map(column.__getitem__, positions)) for column in self._columns]

    def keep(self, positions: list[int]) -> None:
        kept = self.at(positions)
        let_go(*self._columns)
        self.holding.release()
        self.add(kept)


class _Runs:
    """What a table held each time it was full: sorted, and in a temporary file by blocks.

    With the blocks read in the order of their first rows, whatever sorts before the next one's is final.
    Rows are numbered as they are written, which keeps ties in the order that a sort in memory gives.
    """

    def __init__(self, table: _Table, holding: Holding) -> None:
        self._table, self._run = table, holding.run
        self._run.take(math.inf)
        self._spool = Spool(self._run.memory_quota * QUOTAS_ON_DISK)
        # The first row of each block, with a way to read the block in place of the row.
        self._heads = _Table([*table.terms, _BY_NUMBER], holding)
        self._count = self._rows = 0

    def spill(self, first: int | None) -> None:
        table = self._table
        fitting = self._run.memory_quota * len(table) // (BLOCKS_IN_QUOTA * table.holding.size + 1)
        order, size = table.order(first), min(fitting + 1, BATCH_ROWS)
        for start in range(0, len(order), size):
            self._run.check()
            positions = order[start : start + size]
            self._write([*table.at(positions), list(range(self._rows, self._rows + len(positions)))])
            self._rows += len(positions)
        table.keep([])
        self._count += 1

    def _write(self, block: Columns) -> None:
        content = pickle.dumps(block)
        self._heads.add([[self._spool.keep(content)], *(values[:1] for values in block[1:])])
        if self._spool.is_full:
            self._heads.holding.grow(len(content))

    def merged(self, first: int | None) -> Iterator[Row]:
        self.spill(first)
        heads = self._heads
        table = _Table(heads.terms, self._table.holding)
        waiting = heads.order()
        # Up to a block of each run is left over by a step, so a step reads as many.
        for start in range(0, len(waiting), self._count):
            end = start + self._count
            for read in heads.rows(waiting[start:end]):
                self._run.check()
                table.add(pickle.loads(read()))
            fence = len(table)
            table.add(heads.at(waiting[end : end + 1]))
            order = table.order()
            final = order.index(fence) if len(table) > fence else fence
            yield from table.rows(order[:final])
            table.keep(order[final + 1 :])
