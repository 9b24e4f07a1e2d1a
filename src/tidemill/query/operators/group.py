"""GROUP BY and aggregates."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress, islice, repeat
from operator import add, not_

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row, blank_row
from tidemill.query.functions.aggregates import AGGREGATES, Accumulator
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, Rows, batched, paced
from tidemill.query.operators.spill import Spill, is_too_much
from tidemill.query.run import Frame, Holding
from tidemill.query.sorting import let_go
from tidemill.query.syntax.printer import show
from tidemill.query.syntax.tree import Aggregate
from tidemill.values.json import Json

GATHERED_BYTES = 8 << 20
GATHERED_BYTES_PER_GROUP = 8 << 10
"""Values wait in their groups up to the larger of these, so that an aggregate takes many in one call."""
FINISHED_TOGETHER = 250  # about a millisecond, after which a waiting request gets its turn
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
        return self._grouped(self.child.rows(frame), frame, may_spill=self.keys is not None)

    def _grouped(self, batches: Iterable[Batch], frame: Frame, may_spill: bool) -> Iterator[Batch]:
        """Once the groups in memory are many, the rows of further ones wait on disk."""
        run = frame.run
        with ExitStack() as files:
            spill = None
            with run.holding() as kept, run.holding() as waiting:
                groups = _Groups(self.aggregates, len(self.arguments), kept, waiting)
                kernels = [kernel.bind(frame) for kernel in (*self.arguments, self.keys) if kernel]
                if self.keys is None:
                    groups.meet([()], [blank_row(self.child.layout)])
                for batch, columns in paced(kernels, batches, frame):
                    if self.keys is None:
                        groups.accumulate((), columns)
                        continue
                    if spill is not None:
                        is_new = [key not in groups.rows for key in columns[-1]]
                        spill.keep_by_hash(compress(columns[-1], is_new), compress(batch, is_new))
                        batch, *columns = (
                            list(compress(each, map(not_, is_new))) for each in (batch, *columns)
                        )
                    groups.gather(columns[-1], batch, columns[:-1])
                    if may_spill and spill is None and is_too_much(kept.size + waiting.size, run):
                        spill = files.enter_context(Spill(run))
                for keys in batched(every_key := list(groups.rows), frame, FINISHED_TOGETHER):
                    yield groups.finished(keys)
                let_go(every_key)
            for rows in spill.partitions() if spill else ():
                yield from self._grouped(batched(rows, frame), frame, may_spill=False)


class _Groups:
    def __init__(self, aggregates: list[Aggregator], arguments: int, kept: Holding, waiting: Holding) -> None:
        self.rows: dict[Hashable, Row] = {}
        self._aggregates, self._width, self._kept, self._waiting = aggregates, arguments, kept, waiting
        self._totals: dict[Hashable, list[Accumulator]] = {}
        # For each group, the arguments of its rows lie end to end.
        self._gathered = defaultdict[Hashable, list[Json]](list)
        self._values_waiting = self._bytes_left_waiting = 0

    def meet(self, keys: list[Hashable], rows: Batch) -> None:
        """Note a row of each of these groups, which are new."""
        self.rows.update(zip(keys, rows, strict=True))
        self._kept.add(rows, 2 * TABLE_ENTRY_BYTES)
        self._kept.add(keys)

    def gather(self, keys: list[Hashable], rows: Batch, columns: list[list[Json]]) -> None:
        gathered, known = self._gathered, len(self._gathered)
        # With many groups, a look-up waits for memory and is most of the cost. So each row gets only one.
        arguments = zip(*columns, strict=True) if columns else repeat(())
        deque(map(list.extend, map(gathered.__getitem__, keys), arguments), maxlen=0)
        self._kept.run.check()
        if new := list(islice(reversed(gathered), len(gathered) - known))[::-1]:
            first_rows = dict(zip(reversed(keys), reversed(rows), strict=True))
            self.meet(new, list(map(first_rows.__getitem__, new)))
        for column in columns:
            self._waiting.add(column, is_column=True)
            self._values_waiting += len(column)
        self._charge(columns)
        room = max(GATHERED_BYTES, GATHERED_BYTES_PER_GROUP * len(self.rows))
        if self._waiting.size - self._bytes_left_waiting > min(room, self._kept.run.memory_quota // 8):
            self._thin_out()

    def _thin_out(self) -> None:
        """Accumulate the groups whose values take more room than their accumulators would."""
        value_bytes = self._waiting.size / self._values_waiting
        totals_bytes = _ACCUMULATOR_BYTES * len(self._aggregates)
        most = 2 * totals_bytes / value_bytes
        heavy = [key for key, values in self._gathered.items() if len(values) > most]
        new = [key for key in heavy if key not in self._totals]
        for key in heavy:
            self._values_waiting -= len(self._gathered[key])
            self._totals[key] = self._caught_up(key)
        self._bytes_left_waiting = int(self._values_waiting * value_bytes)
        self._waiting.release()
        self._waiting.grow(self._bytes_left_waiting)
        self._kept.grow(totals_bytes * len(new))
        for number, aggregate in enumerate(self._aggregates):
            if AGGREGATES[aggregate.call.name].keeps_best:
                self._kept.add([self._totals[key][number].result() for key in new])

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
        gathered = self._gathered[key]
        columns = [gathered[argument :: self._width] for argument in range(self._width)]
        gathered.clear()
        return self._added(key, columns)

    def finished(self, keys: list[Hashable]) -> Batch:
        rows = map(self.rows.pop, keys)
        if not self._aggregates:
            return list(rows)
        results = [tuple([total.result() for total in self._caught_up(key)]) for key in keys]
        deque(map(self._gathered.pop, keys), maxlen=0)
        return list(map(add, rows, results))
