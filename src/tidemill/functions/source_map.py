"""The source map (ECMA-426) on a bundle's last line, which leads back to the files that it was made of."""

import base64
import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from tidemill.workers import ScriptError

_COMMENT = "\n//# sourceMappingURL=data:application/json;base64,"
_DIGITS = {
    digit: n for n, digit in enumerate(f"{string.ascii_uppercase}{string.ascii_lowercase}0123456789+/")
}
_MAX_NUMBER_BITS = 35


class Origin(NamedTuple):
    """Lines and columns count from 0, and columns in UTF-16 code units."""

    source: int
    line: int
    column: int


def without_source_map(code: str) -> str:
    body, comment, encoded = code.rpartition(_COMMENT)
    return body if comment and "\n" not in encoded.rstrip() else code


class SourceMap(msgspec.Struct, rename="camel", dict=True):
    version: int
    sources: list[str]
    mappings: str
    sources_content: list[str | None] = []
    ignore_list: list[int] = []  # the sources that belong to packages
    names: list[str] = []
    file: str = ""  # the source that imports the others
    lock: Any = msgspec.field(default=None, name="x_tidemill_lock")  # its packages, for `tidemill pull`

    @staticmethod
    def of(code: str) -> "SourceMap | None":
        if not (comment := code[len(without_source_map(code)) :]):
            return None
        try:
            return msgspec.json.decode(base64.b64decode(comment.removeprefix(_COMMENT)), type=SourceMap)
        except (ValueError, RecursionError) as error:
            raise ScriptError(f"The source map is not valid: {error}", 1, 1) from None

    def as_comment(self) -> str:
        return f"{_COMMENT}{base64.b64encode(msgspec.json.encode(self)).decode()}\n"

    @cached_property
    def own_files(self) -> dict[int, str]:
        """The text of each of the user's own sources, by its number."""
        ignored = set(self.ignore_list)
        texts = enumerate(self.sources_content[: len(self.sources)])
        return {source: text for source, text in texts if text is not None and source not in ignored}

    def origin(self, line: int, column: int) -> Origin | None:
        columns, origins = self._lines[line] if 0 <= line < len(self._lines) else ([], [])
        return origins[max(bisect_right(columns, column) - 1, 0)] if origins else None

    def translate(self, text: str, filename: str) -> str:
        """The text, with each FILENAME:LINE:COLUMN of the bundle replaced by where it came from."""

        def original(match: re.Match[str]) -> str:
            origin = self.origin(int(match[1]) - 1, int(match[2]) - 1)
            return (
                f"{self.sources[origin.source]}:{origin.line + 1}:{origin.column + 1}" if origin else match[0]
            )

        return re.sub(rf"{re.escape(filename)}:(\d{{1,9}}):(\d{{1,9}})", original, text)

    @cached_property
    def _lines(self) -> list[tuple[list[int], list[Origin]]]:
        """For each line of the bundle, the columns at which its pieces start, and their origins."""
        lines, source, line, column = [], 0, 0, 0
        numbers = cache(lambda segment: list(_numbers(segment)))  # a few segments make up most of a map
        for encoded in self.mappings.split(";"):
            segments = [numbers(segment) for segment in encoded.split(",") if segment]
            columns, origins = [], []
            for start, segment in zip(accumulate(s[0] for s in segments), segments, strict=True):
                if len(segment) >= 4:
                    source, line, column = source + segment[1], line + segment[2], column + segment[3]
                    if 0 <= source < len(self.sources):
                        columns.append(start)
                        origins.append(Origin(source, line, column))
            lines.append((columns, origins))
        return lines


def _numbers(segment: str) -> Iterator[int]:
    """Base64 VLQ: five bits a digit, lowest first; the sixth says that more follow; the sign is lowest."""
    value = shift = 0
    for character in segment:
        if character not in _DIGITS or shift >= _MAX_NUMBER_BITS:
            break
        value |= (_DIGITS[character] & 31) << shift
        shift += 5
        if _DIGITS[character] < 32:
            yield -(value >> 1) if value & 1 else value >> 1
            value = shift = 0
    else:
        if not shift:
            return
    raise ScriptError("The source map is not valid: its mappings cannot be decoded", 1, 1)
