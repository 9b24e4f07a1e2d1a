"""What conditions say about one expression, as ranges of its order-preserving keys.

Lists of ranges are sorted and disjoint.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from typing import TypeAlias

from tidemill.indexes.runs import EVERYTHING, Range
from tidemill.query.syntax import tree as t
from tidemill.values import sortable
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

Values: TypeAlias = Mapping[t.Expr, Json]

MAX_SPANS = 10_000
_MIRRORED = {"=": "=", "<": ">", "<=": ">="}


class Tightness(IntEnum):
    PRESENT = 0
    OPEN_RANGE = 1
    RANGE = 2
    POINTS = 3


@dataclass(frozen=True)
class Bounds:
    """Holds every key whose value meets the conditions, and if it is `exact`, no other."""

    conditions: tuple[t.Expr, ...]
    tightness: Tightness
    needs: tuple[t.Expr, ...]
    ranges: Callable[[Values], list[Range]]
    exact: bool = False


def comparisons(subject: t.Expr, condition: t.Expr) -> list[tuple[str, t.Expr]]:
    """The condition as comparisons of the subject with other things: =, <, <=, >, >=, IN or PREFIX."""
    match condition:
        case t.Operation("=" | "<" | "<=" | "IN" as operator, (left, right)) if left == subject:
            return [(operator, right)]
        case t.Operation("=" | "<" | "<=" as operator, (left, right)) if right == subject:
            return [(_MIRRORED[operator], left)]
        case t.Operation("BETWEEN", (value, low, high)):
            halves = t.between(value, low, high).operands
            return [each for half in halves for each in comparisons(subject, half)]
        case t.Operation("LIKE", (text, *pattern)) if text == subject:
            return [("PREFIX", t.Call("like_prefix", tuple(pattern)))]
    return []


@dataclass(frozen=True)
class Column:
    """An expression that keys are made of."""

    expression: t.Expr
    descending: bool = False
    holds_missing: bool = True

    def bounds(self, conditions: Sequence[t.Expr], is_known: Callable[[t.Expr], bool]) -> Bounds | None:
        """What all the conditions together say, using only values that are known before the search."""
        found = [each for condition in conditions for each in self._bounds(condition, is_known)]
        if not found:
            return None
        tightness = max(each.tightness for each in found)
        if sum(each.tightness == Tightness.OPEN_RANGE for each in found) > 1:
            tightness = max(tightness, Tightness.RANGE)
        return _combined(found, lambda each: reduce(intersection, each), tightness, exact=False)

    def exact_bounds(self, condition: t.Expr) -> Bounds | None:
        found = self._bounds(condition, lambda value: isinstance(value, t.Literal))
        return found[0] if len(found) == 1 and found[0].exact else None

    def _bounds(self, condition: t.Expr, is_known: Callable[[t.Expr], bool]) -> list[Bounds]:
        def fixed(tightness: Tightness, span: Range, exact: bool) -> list[Bounds]:
            return [Bounds((condition,), tightness, (), lambda _: [span], exact)]

        subject, valued = self.expression, self._beyond(None, upwards=True, inclusive=False)
        match condition:
            case t.Operation("OR", operands):
                parts = [
                    self.exact_bounds(each) or self.bounds(t.conjuncts(each), is_known) for each in operands
                ]
                if len(found := [part for part in parts if part]) < len(parts):
                    return []
                either = _combined(
                    found, union, min(each.tightness for each in found), all(f.exact for f in found)
                )
                return [replace(either, conditions=(condition,))]
            case t.Operation("IS NULL", (operand,)) if operand == subject:
                return fixed(Tightness.POINTS, self._point(None), True)
            case t.Operation("IS MISSING", (operand,)) if operand == subject and self.holds_missing:
                return fixed(Tightness.POINTS, self._point(MISSING), True)
            case t.Operation("NOT", (t.Operation("IS MISSING", (operand,)),)) if operand == subject:
                return fixed(Tightness.PRESENT, self._beyond(None, upwards=True, inclusive=True), True)
            case t.Operation("IS VALUED", (operand,)) | t.Operation(
                "NOT", (t.Operation("IS NULL", (operand,)),)
            ):
                return fixed(Tightness.PRESENT, valued, True) if operand == subject else []
            case t.Operation("NOT", (t.Operation("=" | "LIKE", operands),)) if subject in operands:
                return fixed(Tightness.PRESENT, valued, False)
            case _ if condition == subject:
                return fixed(Tightness.PRESENT, valued, False)
        compared = comparisons(subject, condition)
        return [self._compared(condition, operator, other) for operator, other in compared if is_known(other)]

    def _compared(self, condition: t.Expr, operator: str, other: t.Expr) -> Bounds:
        def ranges(values: Values) -> list[Range]:
            value = values[other]
            if value is None or value is MISSING:
                return []
            if operator == "=":
                return [self._point(value)]
            if operator == "IN":
                elements = value if type(value) is list else []
                return sorted(
                    {self._point(each) for each in elements if each is not None and each is not MISSING}
                )
            if operator == "PREFIX":
                return [self._starting_with(sortable.string_prefix(value))]
            side = self._beyond(value, upwards=">" in operator, inclusive="=" in operator)
            return intersection([side], [self._beyond(None, upwards=True, inclusive=False)])

        tightness = {"=": Tightness.POINTS, "IN": Tightness.POINTS, "PREFIX": Tightness.RANGE}
        # Arrays and objects that hold a null have equal keys without being equal.
        is_scalar = isinstance(other, t.Literal) and not isinstance(other.value, list | dict)
        is_simple = isinstance(condition, t.Operation) and condition.operator != "BETWEEN"
        exact = is_simple and (is_scalar or operator == "IN")
        return Bounds((condition,), tightness.get(operator, Tightness.OPEN_RANGE), (other,), ranges, exact)

    def _starting_with(self, prefix: bytes) -> Range:
        stored = sortable.invert(prefix) if self.descending else prefix
        return stored, sortable.after_prefix(stored)

    def _point(self, value: Json) -> Range:
        return self._starting_with(sortable.encode(value))

    def _beyond(self, value: Json, upwards: bool, inclusive: bool) -> Range:
        start, stop = self._point(value)
        if upwards != self.descending:
            return start if inclusive else stop, EVERYTHING[1]
        return EVERYTHING[0], stop if inclusive else start


def _combined(
    parts: list[Bounds],
    combine: Callable[[list[list[Range]]], list[Range]],
    tightness: Tightness,
    exact: bool,
) -> Bounds:
    conditions = tuple(dict.fromkeys(condition for part in parts for condition in part.conditions))
    needs = tuple(value for part in parts for value in part.needs)
    return Bounds(
        conditions, tightness, needs, lambda values: combine([p.ranges(values) for p in parts]), exact
    )


def intersection(left: list[Range], right: list[Range]) -> list[Range]:
    common, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        start, stop = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if start < stop:
            common.append((start, stop))
        i, j = (i + 1, j) if left[i][1] == stop else (i, j + 1)
    return common


def union(lists: list[list[Range]]) -> list[Range]:
    """Ranges that only touch stay apart, so that points remain points."""
    merged: list[Range] = []
    for start, stop in sorted(span for ranges in lists for span in ranges):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def spans(columns: Sequence[Bounds], values: Values) -> list[Range]:
    """Ranges of composite keys. Every column but the last is bounded to points."""
    found, prefixes = [EVERYTHING], [b""]
    for bounds in columns:
        ranges = bounds.ranges(values)
        if len(prefixes) > 1 and len(prefixes) * len(ranges) > MAX_SPANS:
            break
        found = [(prefix + start, prefix + stop) for prefix in prefixes for start, stop in ranges]
        prefixes = [start for start, _ in found]
    return found
