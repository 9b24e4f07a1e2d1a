"""Reading scalars back from the keys of sortable.py, a column at a time."""

import re
import struct
from collections.abc import Sequence
from itertools import accumulate

from tidemill.values import sortable
from tidemill.values.json import Json
from tidemill.values.missing import MISSING

FEWEST_KEYS_FOR_NUMPY = 64

_CONSTANTS = {sortable.encode(value)[0]: value for value in (MISSING, None, False, True)}
_NEGATIVE, _POSITIVE, _STRING = (sortable.encode(value)[0] for value in (-1, 1, ""))
_NUMBER_BYTES = 9
_ESCAPE = re.compile("\x01(.)")
_double = struct.Struct(">d").unpack

_Column = tuple[Sequence[Json], Sequence[int]]
"""Values, and where the key of each ends."""


class _Unreadable(Exception):
    pass


def decode_scalars(keys: list[bytes], descending: tuple[bool, ...]) -> list[Sequence[Json]] | None:
    """The leading values of composite keys, by column. None if one is no scalar, or a very large number."""
    starts: Json
    if is_many := len(keys) >= FEWEST_KEYS_FOR_NUMPY:
        from tidemill.values.packed import packed

        joined, starts = packed(keys)
    else:
        joined, starts = b"".join(keys), list(accumulate(map(len, keys), initial=0))
    starts, columns = starts[:-1], []
    try:
        for down in descending:
            data = sortable.invert(joined) if down else joined
            column = _at_once(data, starts) if is_many else None
            values, starts = column or _in_turn(data, starts)
            columns.append(values)
    except _Unreadable:
        return None
    return columns


def _in_turn(data: bytes, starts: Sequence[int]) -> _Column:
    values: list[Json] = []
    ends = []
    for start in map(int, starts):
        tag, end = data[start], start + 1
        if tag == _STRING:
            end = data.index(0, start) + 1
            values.append(_unescaped(data[start + 1 : end - 1].decode()))
        elif tag in (_POSITIVE, _NEGATIVE):
            bits = data[start + 1 : (end := start + _NUMBER_BYTES)]
            [size] = _double(bits if tag == _POSITIVE else sortable.invert(bits))
            values.append(_number(size if tag == _POSITIVE else -size))
        elif tag in _CONSTANTS:
            values.append(_CONSTANTS[tag])
        else:
            raise _Unreadable
        ends.append(end)
    return values, ends


def _at_once(data: bytes, offsets: Sequence[int]) -> _Column | None:
    """For a column of only strings, or only numbers that are not negative."""
    import numpy

    from tidemill.values.packed import next_zeros, slices, words_at

    starts = numpy.asarray(offsets)
    tags = numpy.frombuffer(data, "uint8")[starts].tobytes()
    if tags.count(_STRING) == len(tags):
        ends: Json = next_zeros(data, starts) + 1
        terminated = slices(data, starts + 1, ends).decode()
        texts = terminated[:-1].split("\0")
        return list(map(_unescaped, texts)) if "\1" in terminated else texts, ends
    if tags.count(_POSITIVE) == len(tags):
        doubles, ends = words_at(data, starts + 1).view("float64"), starts + _NUMBER_BYTES
        if doubles.max() < sortable.EXACT_DOUBLES and ((wholes := doubles.astype("int64")) == doubles).all():
            return wholes.tolist(), ends
        return list(map(_number, doubles.tolist())), ends
    return None


def _number(double: float) -> float:
    if abs(double) >= sortable.EXACT_DOUBLES:
        raise _Unreadable
    return int(double) if double.is_integer() else double


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(ord(found[1]) - 1), text) if "\1" in text else text
