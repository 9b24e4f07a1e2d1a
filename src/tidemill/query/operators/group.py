"""GROUP BY and aggregates."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row, blank_row
from tidemill.query.functions.aggregates import AGGREGATES, Accumulator
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, Rows, batched, paced
from tidemill.query.run import Frame, Holding
from tidemill.query.syntax.printer import show
from tidemill.query.syntax.tree import Aggregate
from tidemill.values.json import Json

GATHERED_BYTES = 16 << 20
"""Values wait in their groups up to this size, so that an aggregate takes many in one call."""
_ACCUMULATOR_BYTES = 160


@dataclass(frozen=True)
class Aggregator:
    call: Aggregate
    argument: int
    """Which of the group's arguments it takes."""

    def start(self) -> Accumulator:
        return AGGREGATES[self.call.name].start(self.call.distinct)

    @property
    def keeps_values(self) -> bool:
        return self.call.distinct or AGGREGATES[self.call.name].keeps_values

    def explain(self) -> Json:
        return show(self.call)


@dataclass(eq=False)
class Group(Rows):
    """Yields a row of each group, followed by its aggregates. With no keys there is always one group.

    An argument is MISSING, which every aggregate skips, for a row that its FILTER refuses.
    """

    layout: Layout
    keys: Kernel | None
    arguments: list[Kernel]
    aggregates: list[Aggregator]
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        with frame.run.holding() as kept, frame.run.holding() as waiting:
            groups = _Groups(self.aggregates, len(self.arguments), kept, waiting)
            kernels = [kernel.bind(frame) for kernel in (*self.arguments, self.keys) if kernel]
            if self.keys is None:
                groups.meet([()], [blank_row(self.child.layout)])
            for batch, columns in paced(kernels, self.child.rows(frame)):
                if self.keys is None:
                    groups.accumulate((), columns)
                else:
                    groups.gather(columns[-1], batch, columns[:-1])
            yield from batched(groups.finished(), frame)


class _Groups:
    def __init__(self, aggregates: list[Aggregator], arguments: int, kept: Holding, waiting: Holding) -> None:
        self._aggregates, self._arguments, self._kept, self._waiting = aggregates, arguments, kept, waiting
        self._rows: dict[Hashable, Row] = {}
        self._totals: dict[Hashable, list[Accumulator]] = {}
        # For each group, the arguments of its rows lie end to end.
        self._gathered = defaultdict[Hashable, list[Json]](list)

    def meet(self, keys: list[Hashable], rows: Batch) -> None:
        known = len(self._rows)
        deque(map(self._rows.setdefault, keys, rows), maxlen=0)
        if new := len(self._rows) - known:
            self._kept.add(rows[:new], TABLE_ENTRY_BYTES + _ACCUMULATOR_BYTES * len(self._aggregates))
            self._kept.add(keys[:new])

    def gather(self, keys: list[Hashable], rows: Batch, columns: list[list[Json]]) -> None:
        gathered, known = self._gathered, len(self._gathered)
        if columns:
            deque(map(list.extend, map(gathered.__getitem__, keys), zip(*columns, strict=True)), maxlen=0)
        if len(gathered) > known or not columns:
            self.meet(keys, rows)
        for column in columns:
            self._waiting.add(column)
        self._charge(columns)
        if self._waiting.size > min(GATHERED_BYTES, self._waiting.run.memory_quota // 8):
            for key in list(gathered):
                self._totals[key] = self._caught_up(key)
            self._waiting.release()

    def accumulate(self, key: Hashable, columns: list[list[Json]]) -> None:
        self._totals[key] = self._added(key, columns)
        self._charge(columns)

    def _charge(self, columns: list[list[Json]]) -> None:
        for aggregate in self._aggregates:
            if aggregate.keeps_values:
                self._kept.add(columns[aggregate.argument])

    def _added(self, key: Hashable, columns: list[list[Json]]) -> list[Accumulator]:
        totals = self._totals.pop(key, None) or [aggregate.start() for aggregate in self._aggregates]
        for total, aggregate in zip(totals, self._aggregates, strict=True):
            total.add(columns[aggregate.argument])
        return totals

    def _caught_up(self, key: Hashable) -> list[Accumulator]:
        gathered, width = self._gathered.pop(key, []), self._arguments
        return self._added(key, [gathered[argument::width] for argument in range(width)])

    def finished(self) -> Iterator[Row]:
        for key, row in self._rows.items():
            yield (*row, *[total.result() for total in self._caught_up(key)])
