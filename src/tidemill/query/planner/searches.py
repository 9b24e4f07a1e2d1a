"""Decides what one index can do for a query: which part of it to read, and whether that comes sorted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

from tidemill.indexes.index import SecondaryIndex
from tidemill.query.compiler.layout import Layout, key_of, uses_of
from tidemill.query.index_keys import DOCUMENT, IndexKeys, Key, Level
from tidemill.query.operators.covering import Covering
from tidemill.query.ranges import Bounds, Column, Tightness, Values, comparisons, intersection
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json

IsKnown = Callable[[t.Expr], bool]
"""Whether an expression has its value before the search starts."""


@dataclass(frozen=True)
class Fit:
    index: SecondaryIndex
    keys: IndexKeys
    bounds: list[Bounds]

    @property
    def needs(self) -> list[t.Expr]:
        return list(dict.fromkeys(value for each in self.bounds for value in each.needs))

    @property
    def selectivity(self) -> tuple[int, int, bool]:
        """Greater for a search that is likely to find less."""
        points = sum(each.tightness == Tightness.POINTS for each in self.bounds)
        last = self.bounds[-1].tightness if len(self.bounds) > points else 0
        return points, last, self.keys.condition is not None


def fit(
    index: SecondaryIndex, keys: IndexKeys, variable: t.Var, conditions: list[t.Expr], is_known: IsKnown
) -> Fit | None:
    """None if a document that meets the conditions might not be in the index."""
    renaming: dict[t.Expr, t.Expr] = {DOCUMENT: variable}
    if not implies(conditions, t.substitute(keys.condition, renaming)):
        return None
    bounds: list[Bounds] = []
    for each in chain.from_iterable(_key_bounds(key, renaming, conditions, is_known) for key in keys.keys):
        if each is None:
            break
        bounds.append(each)
        if each.tightness != Tightness.POINTS:
            break
    return Fit(index, keys, bounds) if bounds or keys.keys[0].columns[0].holds_missing else None


def _key_bounds(
    key: Key, renaming: dict[t.Expr, t.Expr], conditions: list[t.Expr], is_known: IsKnown
) -> list[Bounds | None]:
    """All the columns of an array key must be bounded by what is said of one and the same element."""
    best: list[Bounds | None] = [None]
    for names, facts in _facts_of_elements(key.levels, renaming, conditions):
        elements = set(names.values())

        def is_usable(value: t.Expr, elements: set[t.Expr] = elements) -> bool:
            return is_known(value) and not t.variables(value) & elements

        columns = (replace(each, expression=t.substitute(each.expression, names)) for each in key.columns)
        found = [column.bounds(facts, is_usable) for column in columns]
        if found[0] and (not best[0] or found[0].tightness > best[0].tightness):
            best = found
    return best


def _facts_of_elements(
    levels: Sequence[Level], names: dict[t.Expr, t.Expr], facts: list[t.Expr]
) -> Iterator[tuple[dict[t.Expr, t.Expr], list[t.Expr]]]:
    """For each element that must exist: the query's names for the index's variables, and what holds of it."""
    if not levels:
        yield names, facts
        return
    level = levels[0]
    collection = t.substitute(level.collection, names)
    for fact in facts:
        match fact:
            case t.Quantified("ANY" | "ANY AND EVERY", (t.Loop(element, array, None, False),), condition):
                said = t.conjuncts(condition)
            case t.Operation("IN", (value, array)):
                element, said = level.variable, [t.operation("=", level.variable, value)]
            case _:
                continue
        inner = names | {level.variable: element}
        if array == collection and implies(said, t.substitute(level.condition, inner)):
            yield from _facts_of_elements(levels[1:], inner, said)


def implies(facts: list[t.Expr], condition: t.Expr | None) -> bool:
    """Whether the condition is sure to hold when all the facts do. A no may be wrong; a yes never is."""
    return all(part in facts or _follows(facts, part) for part in t.conjuncts(condition))


def _follows(facts: list[t.Expr], condition: t.Expr) -> bool:
    match condition:
        case t.Operation("OR", operands) if any(implies(facts, operand) for operand in operands):
            return True
        case t.Operation("BETWEEN", (value, low, high)):
            return implies(facts, t.between(value, low, high))
    for subject in _subjects(condition):
        column = Column(subject)
        allowed = column.exact_bounds(condition)
        known = allowed and column.bounds(facts, lambda value: isinstance(value, t.Literal))
        if allowed and known:
            values: Values = {
                each: each.value for each in allowed.needs + known.needs if isinstance(each, t.Literal)
            }
            if intersection(known.ranges(values), allowed.ranges(values)) == known.ranges(values):
                return True
    return False


def _subjects(condition: t.Expr) -> Iterator[t.Expr]:
    if isinstance(condition, t.Operation):
        if condition.operator in ("OR", "NOT"):
            yield from _subjects(condition.operands[0])
        else:
            yield from (operand for operand in condition.operands if not isinstance(operand, t.Literal))


def direction(found: Fit, variable: t.Var, order: tuple[t.SortTerm, ...]) -> bool | None:
    """Whether to read backwards to get this order, or None if the index does not give it."""
    if found.keys.has_array or any(term.nulls_first is term.descending for term in order):
        return None
    columns = [key.columns[0] for key in found.keys.keys]
    stored = [(t.substitute(each.expression, {DOCUMENT: variable}), each.descending) for each in columns]
    constant = {
        expression
        for (expression, _), bounds in zip(stored, found.bounds, strict=False)
        if any(operator == "=" for each in bounds.conditions for operator, _ in comparisons(expression, each))
    }
    stored = [column for column in stored if column[0] not in constant]
    wanted = [term for term in order if term.expression not in constant]
    if [term.expression for term in wanted] != [expression for expression, _ in stored[: len(wanted)]]:
        return None
    flips = {term.descending != descending for term, (_, descending) in zip(wanted, stored, strict=False)}
    return None if len(flips) > 1 else True in flips


def covering(keys: IndexKeys, variable: t.Var, layout: Layout, users: Iterable[t.Node]) -> Covering | None:
    """If the index holds all that the users read of the layout."""
    if keys.has_array or not layout or not all(isinstance(column, t.Field) for column in layout):
        return None
    renaming: dict[t.Expr, t.Expr] = {DOCUMENT: variable}
    needed = {
        reduce(t.Field, path, column) for column, paths in uses_of(layout, *users).items() for path in paths
    }
    constants: dict[t.Expr, Json] = {}
    for condition in t.conjuncts(t.substitute(keys.condition, renaming)):
        match condition:
            case t.Operation("=", (field, t.Literal(str() | bool() as value))) if field in needed:
                constants[field] = value
    columns = [t.substitute(key.columns[0].expression, renaming) for key in keys.keys]
    if not needed <= {*columns, *constants, key_of(variable)}:
        return None
    count = max((number for number, column in enumerate(columns, 1) if column in needed), default=1)
    descending = tuple(key.columns[0].descending for key in keys.keys[:count])
    key = key_of(variable) if key_of(variable) in needed - set(columns) else None
    return Covering(layout, columns[:count], descending, constants, key)


def is_nearest_last(found: Fit, variable: t.Var, conditions: list[t.Expr]) -> bool:
    """For `low <= x AND x <= high` on an index of `low`, the likeliest match is the last in range."""
    if len(found.bounds) != 1 or found.bounds[0].tightness != Tightness.OPEN_RANGE or found.keys.has_array:
        return False
    column, point = found.keys.keys[0].columns[0], found.bounds[0].needs[:1]
    sides = [side for each in conditions for value in point for side in comparisons(value, each)]
    own = [
        operator
        for operator, other in sides
        if other == t.substitute(column.expression, {DOCUMENT: variable})
    ]
    return len(sides) > len(own) == 1 and (">" in own[0]) != column.descending
