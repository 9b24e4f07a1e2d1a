"""The order, equality and truth of SQL++ values.

MISSING < null < false < true < numbers < strings < arrays < objects < binary. Python's own operators will
not do, since they hold `True == 1` and refuse to compare across types.
"""

from collections.abc import Hashable, Sequence

from tidemill.values import sortable
from tidemill.values.json import Json
from tidemill.values.missing import MISSING, Binary, Missing

__all__ = [
    "MISSING",
    "Binary",
    "Missing",
    "compare",
    "equal",
    "group_key",
    "have_native_order",
    "sort_key",
    "truth",
    "type_name",
]

_TYPE_NAMES: dict[type, str] = {
    Missing: "missing",
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    Binary: "binary",
}

_NATIVE_KINDS = ({str}, {int})

sort_key = sortable.encode


def type_name(value: Json) -> str:
    return _TYPE_NAMES[type(value)]


def compare(left: Json, right: Json) -> int:
    """-1, 0 or 1. The order is total: NaN equals itself and is the least number."""
    kind = type(left)
    if kind is not type(right) or (kind is not str and kind is not int):
        left, right = sort_key(left), sort_key(right)
    return -1 if left < right else 1 if left > right else 0


def have_native_order(values: Sequence[Json]) -> bool:
    """Whether Python's own operators, which are quicker than sort keys, order these values rightly."""
    kinds = set(map(type, values))
    return kinds in _NATIVE_KINDS or (kinds <= {int, float} and all(value == value for value in values))


def equal(left: Json, right: Json) -> bool:
    """Whether two values take the same place in the order; null equals null."""
    return group_key(left) == group_key(right)


def group_key(value: Json) -> Hashable:
    """A stand-in for sets and dictionaries: equal exactly when the values are."""
    kind = type(value)
    if kind is str or kind is int or (kind is float and value == value):
        key: Hashable = value
        return key
    return sort_key(value)


def truth(value: Json) -> bool:
    """A value as a condition: MISSING, null, false, 0, NaN and whatever is empty are false."""
    return value is True or (bool(value) and value == value)
