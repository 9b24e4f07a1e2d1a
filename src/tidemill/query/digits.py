"""The text of the fractions that a statement reads, for what it writes (see values/digits.py)."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from tidemill.values.digits import Spellings, has_negative_zero

FEWEST_FORGOTTEN = 10_000
_UNUSED_REFERENCES = 2  # the entry's, and the argument of `getrefcount`
# All integer zeros are one object, so `-0` is respelt to be read as a double of its own.
_RESPELT_ZERO = "0E-000000000"
_STRING_OR_NEGATIVE_ZERO = re.compile(rb'("(?:[^"\\]++|\\.)*+")|(?<![eE])-0(?![.\deE])')


class Digits:
    def __init__(self) -> None:
        self.spellings: Spellings = {}
        self._forget_at = FEWEST_FORGOTTEN

    def decode(self, text: bytes, type: Any = Any) -> Any:
        if has_negative_zero(text):
            text = _STRING_OR_NEGATIVE_ZERO.sub(lambda found: found[1] or _RESPELT_ZERO.encode(), text)
        return msgspec.json.Decoder(type, float_hook=self._read).decode(text)

    def _read(self, text: str) -> float:
        number = msgspec.json.decode(text, type=float)
        if text == _RESPELT_ZERO:
            self._note(number, b"-0")
        # SQL++ would write it with the fewest digits, no `.0` and no exponent.
        elif repr(number) != text or text.endswith(".0") or "e" in text:
            self._note(number, text.encode())
        return number

    def _note(self, number: float, text: bytes) -> None:
        self.spellings[id(number)] = number, text
        if len(self.spellings) > self._forget_at:
            self._forget_unused()

    def _forget_unused(self) -> None:
        entries = self.spellings.items()
        self.spellings = {key: each for key, each in entries if sys.getrefcount(each[0]) > _UNUSED_REFERENCES}
        self._forget_at = 2 * len(self.spellings) + FEWEST_FORGOTTEN

    # A number that goes to disk loses its identity, so the texts go with it, in the order of the numbers.

    def texts_in(self, row: Any) -> list[bytes | None]:
        return [self.spellings.get(id(number), (0, None))[1] for number in _doubles(row)]

    def restored(self, row: Any, texts: list[bytes | None]) -> Any:
        for number, text in zip(_doubles(row), texts, strict=True):
            if text:
                self._note(number, text)
        return row


def _doubles(value: Any) -> Iterator[float]:
    if type(value) is float:
        yield value
    elif type(value) in (dict, list, tuple):
        for part in value.values() if type(value) is dict else value:
            yield from _doubles(part)
