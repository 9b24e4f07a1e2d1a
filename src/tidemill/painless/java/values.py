"""Java's values among JSON's: number widths, how they print and parse, and the way back to plain JSON.

A Python `int` is a Java `int` if it fits 32 bits and a `long` otherwise; a `float` is a `double`.
The subclasses here mark the other cases. They live only while a pipeline runs: `settle` removes them.
"""

import math
import re
import struct
from decimal import Decimal
from typing import Any

from tidemill.documents.rules import MAX_NESTING
from tidemill.painless.errors import IllegalArgumentError, LimitError
from tidemill.values.json import Json

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
LONG_MIN, LONG_MAX = -(2**63), 2**63 - 1
MAX_TEXT_LENGTH = 32 * 2**20
"""The longest string that a script, template or replacement may build."""

_FLOAT32 = struct.Struct("f")
_DIGITS = re.compile(r"[+-]?[0-9A-Za-z]{1,100}")
_DOUBLE = re.compile(
    r"([+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)[fFdD]?|([+-]?(?:NaN|Infinity))"
)
_UP_TO_SPACE = "".join(map(chr, range(0x21)))
_PLAIN_SCALARS = frozenset({str, int, bool, type(None)})


class Long(int):
    __slots__ = ()


class Float(float):
    __slots__ = ()


class Char(str):
    __slots__ = ()


class JavaObject:
    """Something other than JSON that a script can make, such as a set or a date. Each defines `__str__`."""

    __slots__ = ()

    def to_json(self) -> Json:
        """What a document stores for it."""
        return str(self)


class BigNumber(JavaObject):
    """A `BigInteger` or `BigDecimal`."""


def to_float32(number: float) -> Float:
    try:
        return Float(_FLOAT32.unpack(_FLOAT32.pack(number))[0])
    except OverflowError:
        return Float(math.inf if number > 0 else -math.inf)


def shortest_float(number: Float) -> float:
    """The double with the fewest digits that rounds to this 32-bit float."""
    for digits in (6, 7, 8):
        candidate = float(f"{number:.{digits}g}")
        if to_float32(candidate) == number:
            return candidate
    return float(f"{number:.9g}")


def trim(text: str) -> str:
    return text.strip(_UP_TO_SPACE)


def code_units(text: str) -> bytes:
    """A sort key that orders strings as Java does."""
    return text.encode("utf-16-be", "surrogatepass")


def parse_integer(text: str, bits: int, radix: int = 10) -> int:
    if radix == 10 and bits >= 32 and len(text) <= 9 and text.isascii() and text.isdigit():
        return int(text)
    if _DIGITS.fullmatch(text) and int(max(text.lower()), 36) < radix:
        number = int(text, radix)
        if -(1 << bits - 1) <= number < 1 << bits - 1:
            return number
    raise ValueError(f'For input string: "{text}"')


def parse_double(text: str) -> float:
    match = _DOUBLE.fullmatch(trim(text))
    if match is None:
        raise ValueError(f'For input string: "{text}"')
    return float(match[1] or match[2])


def _double_text(number: float) -> str:
    if 1e-3 <= abs(number) < 1e7 or number == 0:
        return repr(number)
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    mantissa, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"


def to_text(value: Any) -> str:
    """What Java's `String.valueOf` gives."""
    if type(value) is str:
        return value
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _double_text(shortest_float(value) if isinstance(value, Float) else value)
    if isinstance(value, list):
        return f"[{join_text(', ', [to_text(item) for item in value])}]"
    if isinstance(value, dict):
        return f"{{{join_text(', ', [f'{to_text(k)}={to_text(v)}' for k, v in value.items()])}}}"
    if callable(value):
        return "lambda"
    return str(value)


def check_text_length(length: int) -> None:
    if length > MAX_TEXT_LENGTH:
        raise LimitError(f"a string would be longer than [{MAX_TEXT_LENGTH}] characters")


def join_text(separator: str, parts: list[str]) -> str:
    check_text_length(sum(map(len, parts)) + len(separator) * len(parts))
    return separator.join(parts)


def type_name(value: Any) -> str:
    """The Java class of a value, for messages."""
    if value is None:
        return "null"
    if type(value) is int:
        return "Integer" if INT_MIN <= value <= INT_MAX else "Long"
    if isinstance(value, dict | list):
        return "Map" if isinstance(value, dict) else "List"
    return {str: "String", bool: "Boolean", float: "Double"}.get(type(value), type(value).__name__)


def equals(left: Any, right: Any) -> bool:
    """Equality by value. Unlike Python's, `true` is not 1."""
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(same_element, left, right))
    if isinstance(left, dict):
        return (
            isinstance(right, dict)
            and left.keys() == right.keys()
            and all(same_element(value, right[key]) for key, value in left.items())
        )
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def same_element(left: Any, right: Any) -> bool:
    """Equality as collections see it, where 1 and 1.0 differ too."""
    return equals(left, right) and isinstance(left, float) == isinstance(right, float)


def contains(items: list[Any], wanted: Any) -> bool:
    if type(wanted) is str or wanted is None:
        return wanted in items
    return any(same_element(item, wanted) for item in items)


def deep_copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: v if type(v) in _PLAIN_SCALARS else deep_copy(v) for k, v in value.items()}
    if isinstance(value, list):
        return [item if type(item) in _PLAIN_SCALARS else deep_copy(item) for item in value]
    if isinstance(value, JavaObject) and isinstance(items := value.to_json(), list):
        return deep_copy(items)
    return value


def merge_into(source: dict[str, Json], changes: dict[str, Json]) -> None:
    """Objects merge, and everything else replaces."""
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(source.get(name), dict):
            merge_into(source[name], value)
        else:
            source[name] = value


def settle(value: Any, depth: int = 0) -> Json:
    """A copy made of plain JSON values only."""
    if depth > MAX_NESTING:
        raise _too_deep()
    if isinstance(value, dict):
        copy = {}
        for k, v in value.items():
            copy[k if type(k) is str else to_text(k)] = (
                v if type(v) in _PLAIN_SCALARS else settle(v, depth + 1)
            )
        return copy
    if isinstance(value, list):
        return [item if type(item) in _PLAIN_SCALARS else settle(item, depth + 1) for item in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            return to_text(value)  # JSON has no such number
        return shortest_float(value) if isinstance(value, Float) else value
    if type(value) in _PLAIN_SCALARS:
        return value
    if isinstance(value, Long):
        return int(value)
    return settle(value.to_json(), depth + 1) if isinstance(value, JavaObject) else to_text(value)


def settle_members(members: dict[Any, Any], depth: int = 0) -> None:
    """Settle an object in place. What is plain already stays the same object, which is far quicker."""
    if depth > MAX_NESTING:
        raise _too_deep()
    has_text_keys = True
    for key, value in members.items():
        if (kind := type(value)) is dict:
            settle_members(value, depth + 1)
        elif kind not in _PLAIN_SCALARS:
            members[key] = int(value) if kind is Long else _settled(value, depth + 1)
        if type(key) is not str:
            has_text_keys = False
    if not has_text_keys:
        renamed = {to_text(key): value for key, value in members.items()}
        members.clear()
        members.update(renamed)


def _settled(value: Any, depth: int) -> Json:
    if type(value) is dict:
        settle_members(value, depth)
    elif type(value) is list and depth <= MAX_NESTING:
        for index, item in enumerate(value):
            if type(item) not in _PLAIN_SCALARS:
                value[index] = _settled(item, depth + 1)
    else:
        return settle(value, depth)
    return value


def _too_deep() -> IllegalArgumentError:
    return IllegalArgumentError(f"the document contains itself, or nests deeper than [{MAX_NESTING}]")
