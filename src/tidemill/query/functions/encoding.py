"""SQL++ values as JSON text: numbers with no exponent and no `.0`, NaN and the infinities as strings."""

import math
import re
from decimal import Decimal

import msgspec

from tidemill.values.collation import MISSING, Binary
from tidemill.values.json import Json


def _stand_in(value: object) -> str | None:
    if type(value) is Binary:
        return f"<binary ({len(value)} b)>"
    if value is MISSING:
        return None
    raise TypeError(f"not a SQL++ value: {type(value).__name__}")


_as_written = msgspec.json.Encoder(enc_hook=_stand_in).encode
_by_name = msgspec.json.Encoder(enc_hook=_stand_in, order="sorted").encode

# Each starts with a literal, which `re` finds far faster than the alternatives of one pattern.
_whole_double = re.compile(rb"\.0(?:[,\]}]|$)").search
_exponent = re.compile(rb"e(?<=\de)[-+]?\d+(?:[,\]}]|$)").search


def encode(value: Json, *, sort_names: bool = False) -> bytes:
    """Compact JSON text. A whole batch of rows in one list costs far less than a call for each."""
    write = _by_name if sort_names else _as_written
    text = write(value)
    # The library writes NaN as null. Only a text that may hold a misspelt double pays for a walk.
    if b"null" in text or _whole_double(text) or _exponent(text):
        return write(_respelt(value))
    return text


def number_text(number: float) -> str:
    if type(number) is int:
        return str(number)
    if math.isfinite(number):
        return format(Decimal(repr(number + 0.0)), "f").removesuffix(".0")
    return "NaN" if math.isnan(number) else "+Infinity" if number > 0 else "-Infinity"


_MAY_HOLD_DOUBLES = frozenset({float, list, dict})


def _respelt(value: Json) -> Json:
    kind = type(value)
    if kind is dict:
        return {name: _respelt(v) if type(v) in _MAY_HOLD_DOUBLES else v for name, v in value.items()}
    if kind is list:
        return [_respelt(v) if type(v) in _MAY_HOLD_DOUBLES else v for v in value]
    if kind is not float:
        return value
    if 1e-4 <= abs(value) < 1e15:
        return int(value) if value.is_integer() else value
    return msgspec.Raw(number_text(value)) if math.isfinite(value) else number_text(value)
