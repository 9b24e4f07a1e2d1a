"""Keeping the text of the numbers that an edit leaves alone.

A fraction is read as a double, which forgets `1.50`'s zero and all digits past the seventeenth. So reading
notes the text of each that would print differently, by the identity of its `float`. Wherever that same object
is at the end, moved or copied, it is written as it was; a number that was computed or assigned is another
object. A document without such numbers is written in the usual way.
"""

import json
import math
from typing import Any, TypeAlias

import msgspec

from tidemill.values.json import Json, dumps

Spellings: TypeAlias = dict[int, tuple[float, bytes]]
"""By `id`. The number is held too, so that no other can take its identity."""


_with_numbers_as_text = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode).decode


class DigitReader:
    """One thread may use it for many documents."""

    def __init__(self, kind: Any = Any) -> None:
        self._spellings: Spellings = {}
        self._decode = msgspec.json.Decoder(kind, float_hook=self._read_number).decode

    def loads(self, text: bytes, spellings: Spellings) -> Json:
        """Adds to `spellings`."""
        self._spellings = spellings
        return self._decode(text)

    def _read_number(self, text: str) -> float:
        number, written = float(text), text.encode()
        if dumps(number) != written:
            if math.isinf(number):
                raise ValueError("Number out of range")
            self._spellings[id(number)] = number, written
        return number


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
    if isinstance(value, dict):
        return {name: v if type(v) is str else as_read(v, spellings) for name, v in value.items()}
    if isinstance(value, list):
        return [as_read(item, spellings) for item in value]
    return msgspec.Raw(spellings[id(value)][1]) if id(value) in spellings else value
