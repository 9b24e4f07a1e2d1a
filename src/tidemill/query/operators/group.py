"""GROUP BY and aggregates."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row, blank_row
from tidemill.query.functions.aggregates import AGGREGATES, Accumulator
from tidemill.query.operators.base import Rows, batched
from tidemill.query.run import Frame, Holding
from tidemill.query.syntax.printer import show
from tidemill.query.syntax.tree import Aggregate
from tidemill.values.json import Json

GATHERED_BYTES = 8 << 20
"""Rows wait in their groups up to this size, so that an aggregate takes many values in one call."""
_ACCUMULATOR_BYTES = 160


@dataclass(frozen=True)
class Aggregator:
    """One aggregate. Its kernel gives MISSING, which every aggregate skips, for rows that FILTER refuses."""

    call: Aggregate
    argument: Kernel

    def start(self) -> Accumulator:
        return AGGREGATES[self.call.name].start(self.call.distinct)

    def explain(self) -> Json:
        return show(self.call)


@dataclass(eq=False)
class Group(Rows):
    """Yields each group's first row, followed by its aggregates. With no keys there is always one group."""

    layout: Layout
    keys: Kernel | None
    aggregates: list[Aggregator]
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        groups: dict[Hashable, tuple[Row, list[Accumulator]]] = {}
        if self.keys is None:
            groups[()] = blank_row(self.child.layout), [each.start() for each in self.aggregates]
        arguments = [each.argument.bind(frame) for each in self.aggregates]
        with frame.run.holding() as holding:
            for gathered in self._gathered(frame):
                new = [key for key in gathered if key not in groups]
                for key in new:
                    groups[key] = gathered[key][0], [each.start() for each in self.aggregates]
                holding.add([groups[key][0] for key in new], _ACCUMULATOR_BYTES * (len(arguments) + 1))
                for number, argument in enumerate(arguments):
                    self._accumulate(number, argument, gathered, groups, holding)
                    frame.run.check()
            finished = ((*row, *[each.result() for each in totals]) for row, totals in groups.values())
            yield from batched(finished, frame)

    def _accumulate(
        self,
        number: int,
        argument: Callable[[Batch], list[Json]],
        gathered: dict[Hashable, Batch],
        groups: dict[Hashable, tuple[Row, list[Accumulator]]],
        holding: Holding,
    ) -> None:
        call = self.aggregates[number].call
        keeps_values = call.distinct or AGGREGATES[call.name].keeps_values
        kept: list[Json] = []
        for key, rows in gathered.items():
            values = argument(rows)
            groups[key][1][number].add(values)
            if keeps_values:
                kept += values
        holding.add(kept)

    def _gathered(self, frame: Frame) -> Iterator[dict[Hashable, Batch]]:
        if self.keys is None:
            for batch in self.child.rows(frame):
                yield {(): batch}
            return
        keys = self.keys.bind(frame)
        gathered: defaultdict[Hashable, Batch] = defaultdict(list)
        with frame.run.holding() as holding:
            for batch in self.child.rows(frame):
                for key, row in zip(keys(batch), batch, strict=True):
                    gathered[key].append(row)
                holding.add(batch)
                if holding.size > min(GATHERED_BYTES, frame.run.memory_quota // 8):
                    yield gathered
                    gathered.clear()
                    holding.release()
            yield gathered
