"""GROUP BY and DISTINCT. A group that changes takes its old row away and adds its new one.

The entries start with "g" and the grouping's number, and then:

    g GROUP                 its keys, its number of rows, a Total for each argument, and its aggregates
    v ARGUMENT GROUP VALUE  how many rows have the value, and the value: for DISTINCT, MIN, MAX and ARRAY_AGG
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from tidemill.materialized.entries import Entries
from tidemill.materialized.select.stages import Chain, Compute, Evaluate
from tidemill.materialized.select.totals import TOTALLED, Total
from tidemill.materialized.select.values import pack, row_key, unpack
from tidemill.query.compiler.layout import Batch, Row
from tidemill.query.operators.base import append_each
from tidemill.query.syntax import tree as t
from tidemill.store import after_prefix
from tidemill.values import sortable
from tidemill.values.collation import MISSING, group_key
from tidemill.values.json import Json

MAINTAINED = (*TOTALLED, "min", "max", "array_agg")

_AFTER_NULL = after_prefix(sortable.encode(None))


class Argument(NamedTuple):
    expression: t.Expr
    keeps_values: bool  # then its Total is of the distinct ones


@dataclass
class Grouping:
    number: int
    keys: list[t.Expr]
    arguments: list[Argument]
    aggregates: list[tuple[t.Aggregate, int]]  # each with the number of its argument
    inputs: Compute  # for each row, an array of the keys and then the arguments
    then: Chain  # its rows are a group's key as text, its keys and its aggregates


@dataclass(slots=True)
class Difference:
    """What joins and leaves one group."""

    keys: list[Json]
    rows: int = 0
    values: list[tuple[int, Sequence[Json], int]] = field(default_factory=list)  # argument, values, weight


@dataclass(slots=True)
class _Group:
    key: bytes
    keys: list[Json]
    rows: int
    totals: list[Total]
    results: list[Json] | None  # None if it has no row yet
    arrived: defaultdict[int, list[Json]] = field(default_factory=lambda: defaultdict(list))
    left: defaultdict[int, set[bytes]] = field(default_factory=lambda: defaultdict(set))

    def row(self) -> Row:
        return row_key(self.keys), *self.keys, *(self.results or ())


def _hashable(values: list[Json]) -> list[Hashable]:
    return values if set(map(type, values)) <= {str, int} else list(map(group_key, values))


def _combined(keys: list[list[Hashable]]) -> Iterable[Hashable]:
    """One key for each row, from any number of columns."""
    if len(keys) == 1:
        return keys[0]
    return zip(*keys, strict=True) if keys else repeat(())


class Groups:
    """One grouping during one step."""

    def __init__(self, grouping: Grouping, entries: Entries) -> None:
        self.grouping, self._entries = grouping, entries
        self.waiting = 0
        self._prefix = b"g%c" % grouping.number
        self._gathered = {sign: defaultdict[Hashable, list[list[Json]]](list) for sign in (-1, 1)}  # by keys
        self._differences: dict[bytes, Difference] = {}

    def add(self, rows: Batch, sign: int, evaluate: Evaluate) -> None:
        _, inputs = evaluate(self.grouping.inputs, rows)
        keys = [_hashable([row[number] for row in inputs]) for number in range(len(self.grouping.keys))]
        append_each(self._gathered[sign], _combined(keys), inputs)
        self.waiting += len(rows)

    def difference(self, keys: list[Json]) -> Difference:
        key = sortable.encode(keys)
        if key not in self._differences:
            self._differences[key] = Difference(keys)
        return self._differences[key]

    def settle(self) -> tuple[Batch, Batch]:
        """Store what was added and taken away. Gives the old rows and the new of the groups that changed."""
        self.condense()
        differences, self._differences = self._differences, {}
        stored = self._entries.get([self._prefix + b"g" + key for key in differences])
        groups = [self._group(key, each, stored) for key, each in differences.items()]
        old = [group.row() for group in groups if group.results is not None]
        self._apply(groups, differences)
        changes: dict[bytes, bytes | None] = {}
        new = []
        for group in groups:
            state = None
            if group.rows or not self.grouping.keys:
                group.results = list(self._results(group))
                state = pack(
                    [group.keys, group.rows, [each.fields() for each in group.totals], group.results]
                )
                new.append(group.row())
            if state != stored.get(key := self._prefix + b"g" + group.key):
                changes[key] = state
        self._entries.update(changes)
        return old, new

    def condense(self) -> None:
        """Keep just the arguments of the rows that were gathered."""
        width = len(self.grouping.keys)
        known: dict[Hashable, Difference] = {}
        for sign, gathered in self._gathered.items():
            for key, rows in gathered.items():
                difference = known[key] = known.get(key) or self.difference(rows[0][:width])
                difference.rows += sign * len(rows)
                columns = list(zip(*rows, strict=True))[width:]
                difference.values += [(number, values, sign) for number, values in enumerate(columns)]
            gathered.clear()
        self.waiting = 0

    def _group(self, key: bytes, difference: Difference, stored: dict[bytes, bytes]) -> _Group:
        if (state := stored.get(self._prefix + b"g" + key)) is None:
            return _Group(key, difference.keys, 0, [Total() for _ in self.grouping.arguments], None)
        keys, rows, totals, results = unpack(state)
        return _Group(key, keys, rows, [Total(*fields) for fields in totals], results)

    def _apply(self, groups: list[_Group], differences: dict[bytes, Difference]) -> None:
        weights: defaultdict[bytes, int] = defaultdict(int)
        owners: dict[bytes, tuple[_Group, int, Json]] = {}
        for group in groups:
            group.rows += differences[group.key].rows
            for argument, values, weight in differences[group.key].values:
                if not self.grouping.arguments[argument].keeps_values:
                    group.totals[argument].add(values, weight)
                    continue
                prefix = self._values_prefix(group, argument)
                for value in values:
                    if value is not MISSING:
                        weights[key := prefix + sortable.encode(value)] += weight
                        owners[key] = group, argument, value
        self._count_values({key: weight for key, weight in weights.items() if weight}, owners)

    def _count_values(self, weights: dict[bytes, int], owners: dict[bytes, tuple[_Group, int, Json]]) -> None:
        stored = self._entries.get(list(weights))
        changes: dict[bytes, bytes | None] = {}
        for key, weight in weights.items():
            group, argument, value = owners[key]
            before, value = unpack(stored[key]) if key in stored else (0, value)
            changes[key] = pack([before + weight, value]) if before + weight else None
            if not before:
                group.totals[argument].add([value], 1)
                group.arrived[argument].append(value)
            elif not before + weight:
                group.totals[argument].add([value], -1)
                group.left[argument].add(sortable.encode(value))
        self._entries.update(changes)

    def _results(self, group: _Group) -> Iterator[Json]:
        for number, (call, argument) in enumerate(self.grouping.aggregates):
            if call.name in TOTALLED:
                yield group.totals[argument].result(call.name)
            elif call.name == "array_agg":
                yield self._array(group, argument, is_distinct=call.distinct)
            else:
                best = group.results[number] if group.results else None
                yield self._extreme(group, argument, best, is_max=call.name == "max")

    def _extreme(self, group: _Group, argument: int, best: Json, *, is_max: bool) -> Json:
        if best is not None and sortable.encode(best) in group.left[argument]:
            prefix = self._values_prefix(group, argument)
            rest = self._entries.between(prefix + _AFTER_NULL, after_prefix(prefix), reverse=is_max)
            return next((unpack(counted)[1] for _, counted in rest), None)
        values = [value for value in (best, *group.arrived[argument]) if value is not None]
        return (max if is_max else min)(values, key=sortable.encode, default=None)

    def _array(self, group: _Group, argument: int, *, is_distinct: bool) -> Json:
        prefix, array = self._values_prefix(group, argument), []
        for _, counted in self._entries.between(prefix, after_prefix(prefix)):
            count, value = unpack(counted)
            array += [value] if is_distinct else [value] * count
        return array or None

    def _values_prefix(self, group: _Group, argument: int) -> bytes:
        return self._prefix + b"v" + argument.to_bytes(2) + group.key
