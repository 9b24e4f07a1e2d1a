"""ORDER BY."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tidemill import courtesy
from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.operators.base import Rows, batched, paced
from tidemill.query.operators.rows import Slice
from tidemill.query.run import Frame
from tidemill.query.sorting import let_go, ordered_parts, sorted_in_parts
from tidemill.query.syntax.tree import SortTerm
from tidemill.values.collation import MISSING, sort_key
from tidemill.values.json import Json

SPARE_ROWS = 2000
"""How many rows beyond twice its LIMIT a sort gathers before it drops all but the first."""


def sort_keys(values: list[Json], term: SortTerm) -> list[Any]:
    """Keys that Python orders as the term does its values, before any DESC."""
    kinds = set(map(type, values))
    if kinds in ({str}, {int}) or (kinds <= {int, float} and all(value == value for value in values)):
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
            courtesy.give_way()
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
        rows: Batch = []
        columns: list[list[Json]] = [[] for _ in kernels]
        with frame.run.holding() as holding:
            for batch, values in paced(kernels, self.child.rows(frame), frame):
                rows += batch
                for column, more in zip(columns, values, strict=True):
                    column += more
                if first is not None and len(rows) > 2 * first + SPARE_ROWS:
                    best = sorted_positions(columns, self.terms, first)
                    rows, *columns = ([each[position] for position in best] for each in (rows, *columns))
                    holding.release()
                    batch, values = rows, columns
                for kept in (batch, *values):
                    holding.add(kept)
            positions = sorted_positions(columns, self.terms, first)
            try:
                yield from batched(map(rows.__getitem__, positions), frame)
            finally:
                let_go(positions, rows, *columns)
