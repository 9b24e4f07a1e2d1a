"""Chooses how to find a keyspace's documents: by key, through an index, or by a scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tidemill.indexes.index import SecondaryIndex
from tidemill.query.compiler.kernels import Compiler, Scalar
from tidemill.query.compiler.layout import key_of
from tidemill.query.index_keys import IndexKeys, index_keys
from tidemill.query.operators.access import Access, KeyFetch, KeyRange, Scan
from tidemill.query.operators.index_scan import IndexScan, Search
from tidemill.query.planner.searches import Fit, direction, fit, is_nearest_last
from tidemill.query.ranges import Tightness, comparisons
from tidemill.query.syntax import tree as t

MAX_UNION_BRANCHES = 16


@dataclass
class AccessPlanner:
    """`conditions` hold of every document that the query wants."""

    compiler: Compiler
    source: t.Source
    keyspace: t.Stored
    indexes: Sequence[SecondaryIndex]
    conditions: list[t.Expr]
    is_changed: bool
    covering: Callable[[IndexKeys], object]
    """True for an index that holds all that the query reads."""

    def best(self, limited: bool = False) -> Access:
        if self.source.keys:
            given = [self.compiler.scalar(self.source.keys)]
            return KeyFetch(self.keyspace, given, self.source.validate_keys, repeats=not self.is_changed)
        if keys := self.named_keys():
            return KeyFetch(self.keyspace, [self.compiler.scalar(each) for each in keys])
        found = self._best_of(self._fits)
        if found and _is_narrow(found):
            reverse = limited and is_nearest_last(found, self.source.variable, self.conditions)
            return self._scan([found], limited, reverse)
        if branches := self._union():
            return self._scan(branches, limited)
        key_range = self._key_range()
        if key_range.prefixes or (key_range.low and key_range.high) or (limited and key_range.low):
            return key_range
        return (
            self._scan([found], limited)
            if found and (found.bounds or found.keys.condition)
            else Scan(self.keyspace, limited)
        )

    def in_order(self, order: tuple[t.SortTerm, ...]) -> Access | None:
        """A way that finds the documents already sorted, unless another is sure to read fewer."""
        if self.source.keys or self.named_keys():
            return None
        variable, best = self.source.variable, self._best_of(self._fits)
        points = best.selectivity[0] if best else 0
        sorting = [each for each in self._fits if direction(each, variable, order) is not None]
        if (found := self._best_of(sorting)) and found.selectivity[0] >= points:
            return self._scan([found], True, bool(direction(found, variable, order)))
        if order[0].expression == key_of(variable) and not order[0].descending and not points:
            return self._key_range()
        return None

    def driven_by(self, variables: set[t.Var]) -> IndexScan | None:
        """An index search that uses these variables, for the right side of a join."""
        found = self._best_of([each for each in self._fits if t.variables(*each.needs) & variables])
        fits = [found] if found else self._union()
        return self._scan(fits, False) if any(t.variables(*each.needs) & variables for each in fits) else None

    def named_keys(self) -> list[t.Expr]:
        """Expressions that each give a key or an array of keys, if the conditions allow no others."""
        return next(filter(None, map(self._keys_allowed, self.conditions)), [])

    def _keys_allowed(self, condition: t.Expr) -> list[t.Expr]:
        if isinstance(condition, t.Operation) and condition.operator == "OR":
            branches = [self._keys_allowed(operand) for operand in condition.operands]
            return [keys for branch in branches for keys in branch] if all(branches) else []
        return self._key_compared(condition, "=", "IN")

    def _key_compared(self, condition: t.Expr, *operators: str) -> list[t.Expr]:
        compared = comparisons(key_of(self.source.variable), condition)
        return [other for operator, other in compared if operator in operators and self._is_known(other)]

    def _key_range(self) -> KeyRange:
        def bounds(*operators: str) -> list[Scalar]:
            found = (bound for each in self.conditions for bound in self._key_compared(each, *operators))
            return list(map(self.compiler.scalar, found))

        return KeyRange(self.keyspace, bounds(">", ">="), bounds("<", "<="), bounds("PREFIX"))

    def _is_known(self, value: t.Expr) -> bool:
        return self.source.variable not in t.variables(value) and not t.is_volatile(value)

    def _fits_for(self, conditions: list[t.Expr]) -> list[Fit]:
        built = ((index, index_keys(index.definition)) for index in self.indexes if not index.deferred)
        variable = self.source.variable
        fits = (fit(index, keys, variable, conditions, self._is_known) for index, keys in built if keys)
        return [each for each in fits if each]

    @cached_property
    def _fits(self) -> list[Fit]:
        return self._fits_for(self.conditions)

    def _best_of(self, fits: list[Fit]) -> Fit | None:
        def merit(found: Fit) -> tuple[object, ...]:
            is_hinted, covers = found.index.name in self.source.index_hints, bool(self.covering(found.keys))
            return is_hinted, found.selectivity, covers, -len(found.keys.keys)

        return max(fits, key=merit, default=None)

    def _union(self) -> list[Fit]:
        """A search for each branch of some OR."""
        for condition in self.conditions:
            match condition:
                case t.Operation("OR", operands) if len(operands) <= MAX_UNION_BRANCHES:
                    fits = (
                        self._best_of(self._fits_for(self.conditions + t.conjuncts(each)))
                        for each in operands
                    )
                    if len(narrow := [each for each in fits if each and _is_narrow(each)]) == len(operands):
                        return narrow
        return []

    def _scan(self, fits: list[Fit], limited: bool, reverse: bool = False) -> IndexScan:
        searches = [
            Search(f.index, f.keys.has_array, f.bounds, [self.compiler.scalar(each) for each in f.needs])
            for f in fits
        ]
        return IndexScan(self.keyspace, searches, reverse, limited)


def _is_narrow(found: Fit) -> bool:
    return bool(found.bounds) and found.bounds[0].tightness > Tightness.PRESENT
