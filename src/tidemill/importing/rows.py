"""Splits delimited text into rows of cells. A row with broken quoting costs only its own line."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import msgspec

from tidemill.importing.model import FileError
from tidemill.importing.text import MAX_RECORD_CHARS

MAX_UNCLOSED_QUOTES = 20
"""Each is found by reading far ahead, so a file that is full of them is refused."""
LONG_LOOKAHEAD_LINES = 1000

csv.field_size_limit(MAX_RECORD_CHARS)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    trim: bool

    def __post_init__(self) -> None:
        if self.delimiter == self.quote or re.search("[\r\n]", self.delimiter + self.quote):
            raise FileError("The delimiter and the quote must differ, and neither may be a line end")


class Row(msgspec.Struct, gc=False):
    line: int
    cells: list[str]
    text: str
    broken: bool = False
    """Its quoting is malformed, so it has no cells."""


def split_rows(
    chunks: Iterable[list[str]], dialect: Dialect, *, skip: int = 0, partial: bool = False
) -> Iterator[list[Row]]:
    """Rows from chunks of lines, after the first `skip` lines. With `partial`, a cut last row is dropped."""
    pending: list[str] = []
    first_line, unclosed, open_chars, added = 1, 0, 0, 0
    for chunk in chain(chunks, [None]):
        lines = pending
        lines += chunk or []
        # An open quote is parsed again only once its text has doubled, so the work stays linear.
        added += sum(map(len, chunk or []))
        if chunk is not None and added < open_chars:
            continue
        start = min(max(skip + 1 - first_line, 0), len(lines))
        rows: list[Row] = []
        while start < len(lines):
            start, stopped = _split_until_fault(lines, start, first_line, dialect, rows)
            if start == len(lines):
                break
            may_continue = stopped == len(lines) and sum(map(len, lines[start:])) < MAX_RECORD_CHARS
            if may_continue and (chunk is not None or partial):
                break
            if stopped - start > LONG_LOOKAHEAD_LINES:
                unclosed += 1
            if unclosed > MAX_UNCLOSED_QUOTES:
                raise FileError(
                    f"Line {first_line + start} opens a quote that is never closed, as do many before it. "
                    "If quotes have no special meaning in this file, use --quote ''"
                )
            rows.append(Row(first_line + start, [], lines[start], broken=True))
            start += 1
        pending, first_line = lines[start:], first_line + start
        open_chars, added = sum(map(len, pending)), 0
        if rows:
            yield rows


def _split_until_fault(
    lines: list[str], start: int, first_line: int, dialect: Dialect, rows: list[Row]
) -> tuple[int, int]:
    """Adds to `rows`. Returns the index of the first line not used, and how far the parser had read."""
    reader = csv.reader(
        map(lines.__getitem__, range(start, len(lines))),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.trim,
        strict=True,
    )
    offset = start
    try:
        for cells in reader:
            end = offset + reader.line_num
            text = lines[start] if end == start + 1 else "".join(lines[start:end])
            rows.append(Row(first_line + start, cells, text))
            start = end
    except csv.Error:
        pass
    return start, offset + reader.line_num
