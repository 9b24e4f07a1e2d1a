"""Keeping the text of the numbers that an edit leaves alone.

A fraction is read as a double, which forgets `1.50`'s zero and all digits past the seventeenth. So reading
notes the text of each that would print differently, by the identity of its `float`. Wherever that same object
is at the end, moved or copied, it is written as it was; a number that was computed or assigned is another
object. A document without such numbers is written in the usual way.

The integer `-0` is read as 0, and all zeros are one object. So it is noted by its place in its container,
or, for code that takes any kind of `int`, read as NEGATIVE_ZERO, which outlives a copy of the container.
"""

import json
import math
import re
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from tidemill.values.json import Json, dumps

Spellings: TypeAlias = dict[int, tuple[Any, Any]]
"""By `id`: a number with its text, or a container with the places where it had `-0`.

The object is held too, so that no other can take its identity.
"""

_MINUS = ord("-")
has_negative_zero = re.compile(rb"-0(?<=[\s:,\[]-0)[\s,\]}]").search  # or a string that looks like one

_with_numbers_as_text = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode).decode


class _NegativeZero(int):
    pass


NEGATIVE_ZERO = _NegativeZero()


class DigitReader:
    """One thread may use it for many documents."""

    def __init__(self, kind: Any = Any, *, marks_zeros: bool = False) -> None:
        self._marks_zeros = marks_zeros
        self._spellings: Spellings = {}
        self._decode = msgspec.json.Decoder(kind, float_hook=self._read_number).decode

    def loads(self, text: bytes, spellings: Spellings) -> Json:
        """Adds to `spellings`."""
        self._spellings = spellings
        value = self._decode(text)
        if _MINUS in text and has_negative_zero(text):
            zeros: Spellings = {}
            _note_negative_zeros(value, _with_numbers_as_text(text.decode()), zeros)
            spellings |= _marked(zeros) if self._marks_zeros else zeros
        return value

    def _read_number(self, text: str) -> float:
        number, written = float(text), text.encode()
        if dumps(number) != written:
            if math.isinf(number):
                raise ValueError("Number out of range")
            self._spellings[id(number)] = number, written
        return number


def _note_negative_zeros(value: Any, written: Json, spellings: Spellings) -> None:
    if isinstance(value, msgspec.Struct) and type(written) is dict:
        for name, key in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
            _note_negative_zeros(getattr(value, name), written.get(key), spellings)
    elif type(value) in (dict, list) and type(value) is type(written):
        places = list(value) if type(value) is dict else range(len(value))
        if zeros := [place for place in places if written[place] == b"-0"]:
            spellings[id(value)] = value, zeros
        for place in places:
            _note_negative_zeros(value[place], written[place], spellings)


def _marked(zeros: Spellings) -> Spellings:
    for container, places in zeros.values():
        for place in places:
            container[place] = NEGATIVE_ZERO
    return {id(NEGATIVE_ZERO): (NEGATIVE_ZERO, b"-0")}


def spellings_in(value: Json, text: bytes) -> Spellings:
    """Those of all fractions in a value that was read from the text in the usual way.

    All integer zeros are one object, so each `-0` within the value is replaced with a double of its own.
    """
    spellings: Spellings = {}

    def note(member: Json, written: Json) -> None:
        if type(member) is float:
            spellings[id(member)] = member, written
        elif type(member) in (dict, list):
            for place in member if type(member) is dict else range(len(member)):
                if written[place] == b"-0":
                    member[place] = float("-0")
                note(member[place], written[place])

    note(value, _with_numbers_as_text(text.decode()))
    return spellings


def dumps_as_read(value: Json, spellings: Spellings) -> bytes:
    return dumps(as_read(value, spellings) if spellings else value)


def as_read(value: Json, spellings: Spellings) -> Json:
    """A copy that is fit only for `dumps`."""
    copy: Any
    if isinstance(value, dict):
        copy = {name: v if type(v) is str else as_read(v, spellings) for name, v in value.items()}
    elif isinstance(value, list):
        copy = [as_read(item, spellings) for item in value]
    else:
        return msgspec.Raw(spellings[id(value)][1]) if id(value) in spellings else value
    if id(value) in spellings:
        for place in spellings[id(value)][1]:
            with suppress(LookupError):
                if type(copy[place]) is int and copy[place] == 0:
                    copy[place] = msgspec.Raw(b"-0")
    return copy
