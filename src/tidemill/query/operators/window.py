"""Window functions."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.functions.table import NUMBERS
from tidemill.query.operators.base import Rows, append_each, batched
from tidemill.query.operators.sort import sort_keys, sorted_positions
from tidemill.query.operators.spill import Spill, is_too_much
from tidemill.query.run import Frame, Holding
from tidemill.query.syntax.tree import Aggregate, FrameBound, SortTerm, WindowFrame
from tidemill.values.collation import MISSING, group_key, sort_key
from tidemill.values.json import Json

_UP_TO_PEERS = WindowFrame("RANGE", FrameBound(-1), FrameBound(0))


@dataclass(eq=False)
class Window(Rows):
    """Adds the value of one window function to each row."""

    layout: Layout
    call: Aggregate
    partition_by: Kernel
    order_by: list[Kernel]
    arguments: list[Kernel]
    distances: Kernel
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        order_by, arguments = (
            [kernel.bind(frame) for kernel in each] for each in (self.order_by, self.arguments)
        )
        distances = self.distances.bind(frame)

        def extended(rows: Batch) -> Iterator[tuple[Any, ...]]:
            assert self.call.over
            columns = [kernel(rows) for kernel in order_by]
            if columns:
                positions = sorted_positions(columns, self.call.over.order)
                rows, *columns = ([each[position] for position in positions] for each in (rows, *columns))
            values = [argument(rows) for argument in arguments]
            with frame.run.holding() as results:
                partition = Partition(self.call, len(rows), columns, values, distances(rows[:1])[0], results)
                yield from ((*row, value) for row, value in zip(rows, partition.values(), strict=True))

        keys = self.partition_by.bind(frame)
        keyed = ((keys(batch), batch) for batch in self.child.rows(frame))
        assert self.call.over
        with closing(_partitions(keyed, frame, may_spill=bool(self.call.over.partition))) as partitions:
            yield from batched(chain.from_iterable(map(extended, partitions)), frame)


def _partitions(
    batches: Iterator[tuple[Sequence[Hashable], Sequence[Row]]], frame: Frame, may_spill: bool
) -> Generator[Batch, None, None]:
    """The rows with each key. If they are too many, they go to disk and come back a few keys at a time."""
    partitions: defaultdict[Hashable, Batch] = defaultdict(list)
    with frame.run.holding() as holding:
        for keys, rows in batches:
            holding.add(rows, overhead=128)
            append_each(partitions, keys, rows)
            if may_spill and is_too_much(holding.size, frame.run):
                break
        else:
            yield from partitions.values()
            return
    held = ((key, row) for key in list(partitions) for row in partitions.pop(key))
    to_come = chain.from_iterable(zip(keys, rows, strict=True) for keys, rows in batches)
    with Spill(frame.run) as spill:
        for pairs in batched(chain(held, to_come), frame):
            spill.keep_by_hash([key for key, _ in pairs], pairs)
        for share in spill.partitions():
            unzipped = (([key for key, _ in b], [row for _, row in b]) for b in batched(share, frame))
            yield from _partitions(unzipped, frame, may_spill=False)


@dataclass
class Partition:
    """One function over one sorted partition. Rows that tie in its order are *peers*."""

    call: Aggregate
    size: int
    order_values: list[list[Json]]
    arguments: list[list[Json]]
    distances: list[Json]
    holding: Holding

    def values(self) -> Iterable[Json]:
        rows = range(self.size)
        match self.call.name:
            case "row_number":
                return range(1, self.size + 1)
            case "rank":
                return (self._peers(row).start + 1 for row in rows)
            case "dense_rank":
                return (number + 1 for number in self._group_numbers)
            case "percent_rank":
                return (self._peers(row).start / max(self.size - 1, 1) for row in rows)
            case "cume_dist":
                return (self._peers(row).stop / self.size for row in rows)
            case "ntile":
                return self._tiles()
            case "lag" | "lead":
                return self._shifted()
            case "first_value" | "last_value" | "nth_value":
                return self._nth_values()
            case "ratio_to_report":
                return map(_ratio, self.arguments[0], self._aggregated("sum"))
        return self._aggregated(self.call.name)

    @cached_property
    def _groups(self) -> list[range]:
        groups, start = [], 0
        for _, peers in groupby(zip(*(map(group_key, column) for column in self.order_values), strict=True)):
            groups.append(range(start, start := start + len(list(peers))))
        return groups or [range(self.size)]

    @cached_property
    def _group_numbers(self) -> list[int]:
        return [number for number, group in enumerate(self._groups) for _ in group]

    def _peers(self, row: int) -> range:
        return self._groups[self._group_numbers[row]]

    @cached_property
    def _frame(self) -> WindowFrame:
        assert self.call.over
        return self.call.over.frame or _UP_TO_PEERS

    def _extent(self, row: int) -> range:
        start = self._edge(row, self._frame.start, self.distances[0], after=False)
        stop = self._edge(row, self._frame.end, self.distances[1], after=True)
        if start is None or stop is None:
            return range(0)
        return range(min(max(start, 0), self.size), max(min(stop, self.size), 0))

    def _edge(self, row: int, bound: FrameBound, distance: Json, after: bool) -> int | None:
        """Where the frame starts, or with `after` where it stops."""
        unit = self._frame.unit
        if bound.direction and bound.distance is None:
            return 0 if bound.direction < 0 else self.size
        if type(distance) not in NUMBERS or not distance >= 0 or (unit != "RANGE" and distance % 1 != 0):
            raise QueryError(
                Code.EVALUATION, "A window frame's distance must be a number that is not negative."
            )
        if unit == "ROWS":
            return row + bound.direction * int(distance) + (1 if after else 0)
        if unit == "RANGE" and bound.direction:
            return self._range_edge(row, bound.direction * distance, after)
        number = self._group_numbers[row] + bound.direction * int(distance)
        if not 0 <= number < len(self._groups):
            return 0 if number < 0 else self.size
        return self._groups[number].stop if after else self._groups[number].start

    def _range_edge(self, row: int, shift: float, after: bool) -> int | None:
        value = self.order_values[0][row]
        if value is None or value is MISSING:
            return self._peers(row).stop if after else self._peers(row).start
        if type(value) not in NUMBERS:
            return None
        descending = self._order.descending
        target = sort_key(value - shift if descending else value + shift)
        position = (bisect_right if after != descending else bisect_left)(self._ascending_keys, target)
        return self.size - position if descending else position

    @property
    def _order(self) -> SortTerm:
        assert self.call.over
        return self.call.over.order[0]

    @cached_property
    def _ascending_keys(self) -> list[bytes]:
        # With a null among the values, the keys are bytes whatever the others are.
        keys = sort_keys([*self.order_values[0], None], self._order)[:-1]
        return keys[::-1] if self._order.descending else keys

    def _members(self, row: int) -> list[range]:
        """The frame without its excluded rows."""
        extent, exclude = self._extent(row), self._frame.exclude
        if exclude == "NO OTHERS":
            return [extent]
        gap = range(row, row + 1) if exclude == "CURRENT ROW" else self._peers(row)
        own = [range(row, row + 1)] if exclude == "TIES" and row in extent else []
        return [
            range(extent.start, min(extent.stop, gap.start)),
            *own,
            range(max(extent.start, gap.stop), extent.stop),
        ]

    def _aggregated(self, name: str) -> list[Json]:
        """Rows are visited in the direction in which their frames grow, so that an aggregate can go on."""
        values, results = self.arguments[0], [None] * self.size
        backwards = self._frame.end == FrameBound(1)
        accumulator, result = AGGREGATES[name].start(self.call.distinct), None
        covered: list[range] = []
        for row in reversed(range(self.size)) if backwards else range(self.size):
            if (members := self._members(row)) != covered:
                self.holding.run.check()
                if (added := _growth(covered, members)) is None:
                    accumulator, added = AGGREGATES[name].start(self.call.distinct), members
                for part in added:
                    accumulator.add(values[part.start : part.stop])
                covered, result = members, accumulator.result()
                if type(result) is list:
                    self.holding.add([result])
            results[row] = result
        return results

    def _tiles(self) -> list[int]:
        tiles = min(self._whole_argument(0, 0, least=1), self.size)
        small, larger = divmod(self.size, tiles)
        return [tile + 1 for tile in range(tiles) for _ in range(small + 1 if tile < larger else small)]

    def _counted_rows(self, values: list[Json]) -> list[int] | range:
        if not self.call.ignore_nulls:
            return range(self.size)
        return [row for row, value in enumerate(values) if value is not None and value is not MISSING]

    def _shifted(self) -> Iterator[Json]:
        values = self.arguments[0]
        counted = self._counted_rows(values)
        for row in range(self.size):
            distance = self._whole_argument(1, row, least=1) if len(self.arguments) > 1 else 1
            if self.call.name == "lag":
                position = bisect_left(counted, row) - distance
            else:
                position = bisect_right(counted, row) + distance - 1
            default = self.arguments[2][row] if len(self.arguments) > 2 else None
            yield values[counted[position]] if 0 <= position < len(counted) else default

    def _nth_values(self) -> Iterator[Json]:
        """Unless the frame counts ROWS, peers are taken by value, so that ties decide nothing."""
        values, backwards = self.arguments[0], self.call.name == "last_value" or self.call.from_last
        order = list(range(self.size))
        if self._frame.unit != "ROWS" and self.order_values:
            order = [
                row for group in self._groups for row in sorted(group, key=lambda row: sort_key(values[row]))
            ]
        positions = {row: position for position, row in enumerate(order)}
        values = [values[row] for row in order]
        counted = self._counted_rows(values)
        for row in range(self.size):
            skip = self._whole_argument(1, row, least=1) - 1 if self.call.name == "nth_value" else 0
            parts = [
                range(bisect_left(counted, p.start), bisect_left(counted, p.stop))
                for p in self._members(positions[row])
            ]
            inside = chain(*map(reversed, reversed(parts))) if backwards else chain(*parts)
            yield next(
                (values[counted[position]] for position in islice(inside, min(skip, self.size), None)), None
            )

    def _whole_argument(self, number: int, row: int, least: int) -> int:
        value = self.arguments[number][row]
        if type(value) not in NUMBERS or value % 1 != 0 or value < least:
            raise QueryError(
                Code.EVALUATION, f"{self.call.name.upper()} needs a whole number from {least} up."
            )
        return int(value)


def _growth(before: list[range], after: list[range]) -> list[range] | None:
    """What a frame gained, if it lost nothing."""
    if len(before) != 1 or len(after) != 1 or not before[0]:
        return None
    (old,), (new,) = before, after
    if new.start > old.start or new.stop < old.stop:
        return None
    return [part for part in (range(new.start, old.start), range(old.stop, new.stop)) if part]


def _ratio(value: Json, total: Json) -> Json:
    return value / total if type(value) in NUMBERS and total else None
