"""Comparison, logic, membership and navigation: the operators, each callable as a function too."""

from collections.abc import Iterator

from tidemill.query.functions.table import (
    MAX_CHARACTERS,
    Anything,
    Array,
    Object,
    Present,
    Valued,
    check_size,
    scalar,
)
from tidemill.values.collation import MISSING, Missing, compare, equal, group_key, truth
from tidemill.values.json import Json


@scalar("eq")
def equals(left: Valued, right: Valued) -> bool | Missing | None:
    """Arrays and objects are equal when all their members are, so a null inside leaves that unknown."""
    if type(left) is list and type(right) is list and len(left) == len(right):
        pairs = zip(left, right, strict=True)
    elif type(left) is dict and type(right) is dict and left.keys() == right.keys():
        pairs = zip(left.values(), map(right.get, left), strict=True)
    else:
        return equal(left, right)
    return all_of(
        *(unknown(a, b) if is_not_valued(a) or is_not_valued(b) else equals(a, b) for a, b in pairs)
    )


def unknown(*values: Json) -> Missing | None:
    """The result for operands that are null, MISSING or of the wrong type."""
    return MISSING if any(value is MISSING for value in values) else None


@scalar("lt")
def less(left: Valued, right: Valued) -> bool:
    return compare(left, right) < 0


@scalar("le")
def less_or_equal(left: Valued, right: Valued) -> bool:
    return compare(left, right) <= 0


@scalar("between")
def between(value: Valued, low: Valued, high: Valued) -> bool:
    return less_or_equal(low, value) and less_or_equal(value, high)


@scalar("and")
def all_of(*conditions: Anything) -> bool | Missing | None:
    untrue = [condition for condition in conditions if not truth(condition)]
    if not all(map(is_not_valued, untrue)):
        return False
    return unknown(*untrue) if untrue else True


@scalar("or")
def any_of(*conditions: Anything) -> bool | Missing | None:
    if any(map(truth, conditions)):
        return True
    return None if None in conditions else MISSING if MISSING in conditions else False


@scalar("not")
def negation(condition: Valued) -> bool:
    return not truth(condition)


@scalar("in")
def member(value: Present, array: Array) -> bool | Missing | None:
    if value is None:
        return None if array else False
    if value in array if type(value) is str else group_key(value) in map(group_key, array):
        return True
    return None if None in array else MISSING if MISSING in array else False


def descendants(value: Json) -> Iterator[Json]:
    """Every value nested in an array or object, parents first, fields by name."""
    if type(value) is dict:
        value = [value[name] for name in sorted(value)]
    if type(value) is list:
        for child in value:
            yield child
            yield from descendants(child)


@scalar("within")
def within(value: Present, container: Array | Object) -> bool | Missing | None:
    return member(value, list(descendants(container)))


@scalar("exists")
def exists(array: Array) -> bool:
    return bool(array)


@scalar("element")
def element(array: Present, index: Present) -> Anything:
    if type(index) not in (int, float) or index % 1:
        return None
    return array[int(index)] if type(array) is list and -len(array) <= index < len(array) else MISSING


@scalar("field")
def field(source: Present, name: Present) -> Anything:
    if type(name) is not str:
        return None
    return source.get(name, MISSING) if type(source) is dict else MISSING


@scalar("slice")
def array_slice(array: Array, start: int = 0, end: int | None = None) -> Array | Missing:
    first, last = (n + len(array) if n < 0 else n for n in (start, len(array) if end is None else end))
    return array[first:last] if 0 <= first <= last <= len(array) else MISSING


@scalar("array")
def array_of(*values: Anything) -> Array:
    return list(values)


@scalar("concat")
def concat(first: str, second: str, *more: str) -> str:
    check_size(len(first) + len(second) + (sum(map(len, more)) if more else 0), MAX_CHARACTERS, "CONCAT")
    return "".join((first, second, *more))


@scalar("is_distinct_from", "isdistinctfrom")
def is_distinct_from(left: Anything, right: Anything) -> bool:
    return not equal(left, right)


@scalar("is_not_distinct_from", "isnotdistinctfrom")
def is_not_distinct_from(left: Anything, right: Anything) -> bool:
    return equal(left, right)


@scalar("is_missing", "ismissing")
def is_missing(value: Anything) -> bool:
    return value is MISSING


@scalar("is_not_missing", "isnotmissing")
def is_not_missing(value: Anything) -> bool:
    return value is not MISSING


@scalar("is_null", "isnull")
def is_null(value: Present) -> bool:
    return value is None


@scalar("is_not_null", "isnotnull")
def is_not_null(value: Present) -> bool:
    return value is not None


@scalar("is_valued", "isvalued", "is_known", "isknown", "is_not_unknown", "isnotunknown")
def is_valued(value: Anything) -> bool:
    return value is not None and value is not MISSING


@scalar("is_not_valued", "isnotvalued", "is_not_known", "isnotknown", "is_unknown", "isunknown")
def is_not_valued(value: Anything) -> bool:
    return value is None or value is MISSING
