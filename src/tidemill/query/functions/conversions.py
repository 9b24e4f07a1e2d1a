"""Functions that tell a value's type or size, and that convert between types."""

import math
import re
import sys

from tidemill.query.functions.arithmetic import INT64_MAX, double, narrow
from tidemill.query.functions.encoding import number_text
from tidemill.query.functions.strings import length
from tidemill.query.functions.table import Anything, Array, Number, Object, Valued, scalar
from tidemill.values.collation import MISSING, Binary, truth, type_name

_INTEGER = re.compile(r"[+-]?0*\d{1,19}", re.ASCII)
_DOUBLE = re.compile(r"[+-]?((\d++\.?+\d*+|\.\d++)(e[+-]?\d++)?|inf|infinity)|nan", re.ASCII | re.IGNORECASE)


def _spellings(verb: str, *types: str) -> list[str]:
    return [verb + gap + name for name in types for gap in ("_", "")]


def _type_test(kinds: set[type], *names: str) -> None:
    @scalar(*_spellings("is", *names))
    def has_type(value: Valued) -> bool:
        return type(value) in kinds


_type_test({list}, "array")
_type_test({bool, int, float, str}, "atom")
_type_test({Binary}, "binary", "bin")
_type_test({bool}, "boolean", "bool")
_type_test({int, float}, "number", "num")
_type_test({dict}, "object", "obj")
_type_test({str}, "string", "str")


@scalar("type", "type_name", "typename")
def name_of_type(value: Anything) -> str:
    return type_name(value)


@scalar(*_spellings("to", "array"))
def to_array(value: Valued) -> Array | None:
    return value if type(value) is list else None if type(value) is Binary else [value]


@scalar(*_spellings("to", "atom"))
def to_atom(value: Valued) -> Anything:
    while type(value) in (list, dict):
        if len(value) != 1:
            return None
        [value] = value.values() if type(value) is dict else value
    return value


@scalar(*_spellings("to", "boolean", "bool"))
def to_boolean(value: Valued) -> bool:
    return truth(value)


@scalar(*_spellings("to", "number", "num"))
def to_number(value: bool | Number | str, strip: str | None = None) -> Number | None:
    if not isinstance(value, str):
        return +value
    if strip is not None:
        value = "".join(value.translate(dict.fromkeys(map(ord, strip))).split())
        if "." not in value and value.count(",") == 1:
            value = value.replace(",", ".")
    if len(value) < sys.int_info.str_digits_check_threshold and _INTEGER.fullmatch(value):
        return narrow(int(value))
    return float(value) if _DOUBLE.fullmatch(value) else None


@scalar(*_spellings("to", "object", "obj"))
def to_object(value: Valued) -> Object:
    return value if type(value) is dict else {}


@scalar(*_spellings("to", "string", "str"))
def to_string(value: bool | Number | str | Binary) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Binary):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else number_text(value)


@scalar("poly_length")
def poly_length(value: str | Array | Object) -> int:
    return length(value) if isinstance(value, str) else len(value)


@scalar("mb_len")
def character_size(value: Valued) -> int:
    return 1 if type(value) is bool else len(number_text(value) if type(value) in (int, float) else value)


@scalar("len")
def size(value: Valued) -> int:
    return length(value) if type(value) is str else character_size(value)


@scalar("successor")
def successor(value: Anything) -> Anything:
    """A value a little above the given one."""
    if value is MISSING:
        return None
    if value is None or value is False:
        return value is False
    if value is True or value != value:
        return -sys.float_info.max
    if type(value) is int and value < INT64_MAX:
        return value + 1
    if type(value) in (int, float):
        return math.nextafter(value, math.inf) if double(value) < sys.float_info.max else ""
    if type(value) is dict:
        return {**value, max(value, default="") + " ": None}
    return value + " " if type(value) is str else [*value, None] if type(value) is list else None
