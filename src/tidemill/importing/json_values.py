"""Cuts a JSON file into the text of each document, holding no more than one document and a chunk."""

import json
import re
from collections.abc import Iterator

from tidemill.importing.model import FileError, quoted
from tidemill.importing.text import MAX_RECORD_CHARS, Text, too_long

_NUMBER_CHARS = 400
"""A value that ends this near the end of the buffer could be a number that goes on."""

_skip_space = re.compile(r"[ \t\r\n]*").match
# Only the extent of a value matters here, so its numbers are not converted.
_decode = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def json_lines(text: Text) -> Iterator[tuple[int, str]]:
    """The number and text of each line that is not blank."""
    first = 1
    for lines in text.lines():
        yield from [(number, line) for number, line in enumerate(map(str.strip, lines), first) if line]
        first += len(lines)


def json_values(text: Text, records: str | None) -> Iterator[tuple[int, str]]:
    """The line and text of each top-level value, or item of a top-level array or of the array `records`."""
    scanner = _Scanner(text)
    try:
        while opening := scanner.peek():
            if records is not None:
                yield from scanner.items_of_field(records)
            elif opening == "[":
                yield from scanner.items()
            else:
                yield scanner.value()
    except _Cut:
        return


class _Cut(Exception):
    """The head of a file ended in the middle of a value, as heads do."""


class _Scanner:
    def __init__(self, text: Text) -> None:
        self._chunks = text.chunks()
        self._partial = text.partial
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._column_of_buffer = 0

    def _read_more(self) -> bool:
        """Doubles what is left in the buffer, so that a long value is not parsed again for every chunk."""
        rest, added = self._buffer[self._at :], ""
        while len(added) <= len(rest) and (chunk := next(self._chunks, "")):
            added += chunk
        if added:
            self._column_of_buffer = self._column() - 1
            self._buffer, self._at = rest + added, 0
        return bool(added)

    def _column(self) -> int:
        line_end = self._buffer.rfind("\n", 0, self._at)
        return self._at - line_end + (self._column_of_buffer if line_end < 0 else 0)

    def _move_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._at, position)
        self._at = position

    def _fault(self, problem: str) -> FileError:
        found = self._buffer[self._at : self._at + 20]
        where = f"at {quoted(found)}" if found else "at the end of the file"
        return FileError(f"Malformed JSON on line {self._line}, column {self._column()}: {problem} {where}")

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if (character := self._buffer[self._at : self._at + 1]) not in " \t\r\n":
                return character
            space = _skip_space(self._buffer, self._at)
            assert space
            self._move_to(space.end())
            if self._at == len(self._buffer) and not self._read_more():
                return ""

    def _take(self, allowed: str) -> str:
        character = self.peek()
        if not character and self._partial:
            raise _Cut
        if not character or character not in allowed:
            raise self._fault("expected " + " or ".join(allowed))
        self._at += 1
        return character

    def value(self) -> tuple[int, str]:
        self.peek()
        while True:
            try:
                _, end = _decode(self._buffer, self._at)
            except RecursionError:
                raise self._fault("nested too deeply") from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _NUMBER_CHARS
                if cut and len(self._buffer) - self._at > MAX_RECORD_CHARS:
                    raise too_long(self._line) from None
                if cut and self._read_more():
                    continue
                if cut and self._partial:
                    raise _Cut from None
                self._move_to(error.pos)
                raise self._fault(error.msg.removesuffix(" at").lower()) from None
            if len(self._buffer) - end > _NUMBER_CHARS or not self._read_more():
                found = self._line, self._buffer[self._at : end]
                self._move_to(end)
                return found

    def items(self) -> Iterator[tuple[int, str]]:
        self._take("[")
        while self.peek() != "]":
            yield self.value()
            if self._take(",]") == "]":
                return
        self._take("]")

    def items_of_field(self, field: str) -> Iterator[tuple[int, str]]:
        self._take("{")
        names = []
        while self.peek() == '"':
            names.append(json.loads(self.value()[1]))
            self._take(":")
            if names[-1] == field:
                yield from self.items()
            else:
                self.value()
            if self.peek() != "}":
                self._take(",")
        self._take("}")
        if field not in names:
            raise FileError(
                f"The JSON object has no field {quoted(field)}. It has: {', '.join(map(quoted, names))}"
            )
