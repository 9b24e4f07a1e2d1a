"""Keys for JSON values whose byte order is the values' order.

This is a stored format. A key is a tag byte, in the order of the types, and then:

    missing, null, false, true, NaN   nothing
    number, zero or more              the nearest double, big-endian; from 2**53 up, also the remainder
    number, negative                  the same for its magnitude, every bit inverted
    string, binary                    the bytes with 00 as 01 01 and 01 as 01 02, then 00
    array                             each element's key, then 00
    object                            the field count in 4 bytes, then name and value keys by sorted name
    object in written order           name and value keys as written, then 00

No key is the start of another, so keys can be joined into a composite one, and inverting a key's bits
reverses its order. Equal numbers have equal keys, be they integers or doubles. No key starts with 00 or FF.
"""

import math
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat

from tidemill.values.json import Json
from tidemill.values.missing import MISSING

_MISSING, _NULL, _FALSE, _TRUE, _NAN, _NEGATIVE, _POSITIVE, _STRING, _ARRAY, _OBJECT, _BINARY = (
    bytes([tag]) for tag in range(0x10, 0x1B)
)
_POSITIVE_TAG = _POSITIVE[0]
_END = b"\x00"
_INVERTED = bytes(range(255, -1, -1))
EXACT_DOUBLES = 2**53
FEWEST_NUMBERS_FOR_NUMPY = 128
_tagged_double = struct.Struct(">Bd").pack


def encoder(
    string_key: Callable[[str], bytes] = str.encode, *, written_order: bool = False
) -> Callable[[Json], bytes]:
    """Make a key function that orders strings by `string_key`, and objects as written if asked."""

    def encode(value: Json) -> bytes:
        kind = type(value)
        if kind is str:
            return b"%b%b\x00" % (_STRING, _escaped(string_key(value)))
        if kind is int or kind is float:
            if 0 < value < EXACT_DOUBLES:
                return _tagged_double(_POSITIVE_TAG, value)
            return _number(value)
        if value is None:
            return _NULL
        if value is MISSING:
            return _MISSING
        if kind is bool:
            return _TRUE if value else _FALSE
        if kind is list:
            return b"".join([_ARRAY, *map(encode, value), _END])
        if kind is dict:
            if written_order:
                return b"".join([_OBJECT, *[encode(name) + encode(value[name]) for name in value], _END])
            fields = [encode(name) + encode(value[name]) for name in sorted(value)]
            return b"".join([_OBJECT, len(value).to_bytes(4), *fields])
        return b"".join([_BINARY, _escaped(value), _END])

    return encode


encode = encoder()
"""The key of a value in SQL++ order."""


def terminated_strings(raws: Iterable[bytes]) -> list[bytes]:
    """The keys of strings, from bytes that each end in their only zero."""
    return [_STRING + raw.replace(b"\x01", b"\x01\x02") for raw in raws]


def arrays(columns: Iterable[list[bytes]]) -> list[bytes]:
    """The keys of arrays, from those of their elements, by position. There is at least one."""
    return list(map(b"".join, zip(repeat(_ARRAY), *columns, repeat(_END))))


def encode_all(values: list[Json]) -> list[bytes]:
    return list(encode_column(values))


def encode_column(values: list[Json]) -> Sequence[bytes]:
    """The key of each. Many ordinary numbers, or strings with no escape, take no Python step for each."""
    types = set(map(type, values))
    if types <= {int, float} and len(values) >= FEWEST_NUMBERS_FOR_NUMPY:
        from tidemill.values.packed import tagged_doubles

        if keys := tagged_doubles(_POSITIVE_TAG, values, EXACT_DOUBLES):
            return keys
    if types == {str} and "\0" not in (text := "".join(values)) and "\1" not in text:
        between = (_END + b"\1" + _STRING).decode()
        return (_STRING + between.join(values).encode() + _END).split(b"\1")
    return list(map(encode, values))


def invert(key: bytes) -> bytes:
    """The key for descending order."""
    return key.translate(_INVERTED)


def composite(values: Iterable[Json], descending: Iterable[bool]) -> bytes:
    """One key for several values, each ascending or descending. There may be more flags than values."""
    keys = zip(map(encode, values), descending, strict=False)
    return b"".join([invert(key) if down else key for key, down in keys])


def string_prefix(prefix: str) -> bytes:
    """What the key of every string that starts with `prefix` starts with."""
    return encode(prefix)[:-1]


def after_prefix(prefix: bytes) -> bytes:
    """The least bytes above everything that starts with `prefix`: the end of a half-open range.

    It serves for any keys that never start with FF, such as these, UTF-8 text and big-endian ids.
    """
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else b"\xff"


def _escaped(raw: bytes) -> bytes:
    if 0 in raw or 1 in raw:
        return raw.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")
    return raw


def _number(number: float) -> bytes:
    if number != number:
        return _NAN
    if number < 0:
        return _NEGATIVE + invert(_number(-number)[1:])
    if number < EXACT_DOUBLES or number == math.inf:
        return _tagged_double(_POSITIVE_TAG, abs(number))
    nearest = float(min(number, sys.float_info.max))
    return _tagged_double(_POSITIVE_TAG, nearest) + _remainder(int(number) - int(nearest))


def _remainder(remainder: int) -> bytes:
    """A signed integer of any size: its signed length in 2 bytes, then its two's complement."""
    size = (abs(remainder).bit_length() + 7) // 8
    length = 0x8000 + (size if remainder > 0 else -size)
    return length.to_bytes(2) + (remainder % (1 << 8 * size)).to_bytes(size)
