"""Finds the delimiter, the header and any title above it from the first rows of a delimited file."""

import re
import sys
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import median_high

from tidemill.importing import exported
from tidemill.importing.model import FileError, Options, quoted
from tidemill.importing.readings import MISSING_MARKERS
from tidemill.importing.rows import Dialect, Row, split_rows
from tidemill.importing.text import Text

DELIMITERS = ",\t;|"
SAMPLE_LINES = 300
MAX_TITLE_ROWS = 30
MAX_COLUMNS = 10_000

_excel_hint = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE).fullmatch
_like_a_value = re.compile(
    r"[-+$€£.]?\d[\d\W]*(?:[a-z][\d\W]+)*z?|true|false|[^@\s]+@\S+|https?://.*|[\da-f]*:[\da-f]*:[\da-f:.]*",
    re.IGNORECASE,
).fullmatch
_date = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}(?:[ T][\d:.+Z-]+)?").fullmatch
_announces_date = re.compile(r"\b(?:as (?:of|at)|created|exported|generated|printed|updated)\b", re.I).search


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    header: Row | None
    skip: int
    """How many lines stand above the first row of data."""
    units_line: int | None = None
    exported: bool = False


def find_layout(text: Text, options: Options, notes: list[str]) -> Layout:
    skip = min(options.skip or 0, sys.maxsize)  # the most that islice takes
    remaining = islice(chain.from_iterable(text.lines()), skip, None)
    lines = list(islice(filter(str.strip, remaining), SAMPLE_LINES))
    delimiter = options.delimiter
    if lines and lines[0].startswith(f"{exported.KEY_FIELD},"):
        delimiter = delimiter or ","
    if lines and (hint := _excel_hint(lines[0])):
        delimiter, skip, lines = delimiter or hint[1], skip + 1, lines[1:]
    dialect = _find_dialect(lines, delimiter, options)
    split = chain.from_iterable(split_rows(text.lines(), dialect, skip=skip))
    rows = list(islice((row for row in split if row.broken or _filled(row)), SAMPLE_LINES))
    if not rows:
        raise FileError("The file has no rows")
    if exported.is_export_header(rows[0].cells) and options.header is not False and not options.columns:
        names = [exported.unguard(name) for name in rows[0].cells]
        return Layout(Dialect(dialect.delimiter, '"', False), names, rows[0], _last_line(rows[0]), None, True)

    titles = (
        _count_titles(rows, bool(options.columns) or options.header is False) if options.skip is None else 0
    )
    if titles:
        shown = ", ".join(quoted(row.text.strip()) for row in rows[:titles])
        notes.append(f"Skipped as a title above the table: {shown} (--skip 0 reads from the first line).")
    first, *rest = rows[titles:]
    if first.broken:
        raise FileError(f"Line {first.line} has a quote that is not closed where its cell ends")
    has_header = options.header if options.header is not None else _guess_header(first, rest, options, notes)
    names = _names(first, has_header, options, notes)
    if not has_header:
        return Layout(dialect, names, None, first.line - 1)
    units = rest[0].line if len(rest) > 1 and _is_units(rest[0], rest[1:]) else None
    return Layout(dialect, names, first, _last_line(first), units)


def _last_line(row: Row) -> int:
    return row.line + len(re.findall(r"\r\n?|\n", row.text.rstrip("\r\n")))


def _find_dialect(lines: list[str], delimiter: str | None, options: Options) -> Dialect:
    """The dialect that splits most rows into the same number of cells, and among those the widest."""
    quote = '"' if options.quote is None else options.quote
    candidates = [Dialect(each, quote, options.trim) for each in delimiter or DELIMITERS]
    if options.quote is None and delimiter in (None, "\t"):
        candidates.append(Dialect("\t", "", options.trim))  # Most programs write tabs without quoting.

    def score(dialect: Dialect) -> tuple[float, bool, int]:
        split = chain.from_iterable(split_rows([lines], dialect, partial=len(lines) >= SAMPLE_LINES - 1))
        rows = [row for row in split if row.text.strip()]
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if not widths:
            return 0, False, 0
        width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
        # A one-column list in which some cells hold a semicolon is not a table.
        if count * 2 <= len(rows) and len(rows[0].cells) < 2 and len(rows[-1].cells) != width:
            return 0, False, 0
        # Decimal commas make steady rows too, but leave the real delimiter inside the cells.
        clean = dialect.delimiter != "," or not all(re.search("[;\t]", row.text) for row in rows)
        return count / len(rows), clean, width

    return max(candidates, key=score)


def _cells(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells]


def _filled(row: Row) -> int:
    return sum(map(bool, _cells(row)))


def _votes(row: Row, below: list[Row]) -> tuple[int, int]:
    """In columns of numbers, dates and the like: how many of the row's cells are words, and how many not."""
    words = values = 0
    table = [_cells(other) for other in below if len(other.cells) >= len(row.cells)]
    for cell, *column in zip(_cells(row), *table, strict=False):
        present = [other for other in column if other and other not in MISSING_MARKERS]
        if not cell or cell in MISSING_MARKERS or not present:
            continue
        if sum(bool(_like_a_value(other)) for other in present) * 2 >= len(present):
            if _like_a_value(cell):
                values += 1
            else:
                words += 1
    return words, values


def _count_titles(rows: list[Row], headerless: bool) -> int:
    """How many of the first rows are a title, export details or group names, and not the table."""
    width = median_high(len(row.cells) for row in rows)
    filled = median_high(map(_filled, rows))
    titles = 0
    for index, (row, following) in enumerate(islice(pairwise(rows), MAX_TITLE_ROWS)):
        set_apart = following.line > _last_line(row) + 1
        sparse = _filled(row) < filled and _filled(row) <= max(2, filled / 2)
        words, values = _votes(following, rows[index + 2 :])
        names = [cell for cell in _cells(following) if cell]
        header_follows = not values and len(set(names)) == len(names) >= filled
        lone = _filled(row) == 1 and bool(row.cells[0].strip())
        comment = row.text.startswith("#")
        if row.broken and not set_apart:
            break
        if len(row.cells) < width:
            is_title = set_apart or comment or (lone and not values) or (words > 0 and header_follows)
        else:
            is_title = lone and sparse and values > 0 and _votes(row, rows[index + 1 :])[0] > 0
        if header_follows and _is_dated(row):
            is_title |= len(row.cells) != width or words > 1 or bool(_announces_date(row.text))
        groups_columns = words and len(set(_cells(row)) - {""}) < len(names)
        padded_title = sparse and not headerless and (set_apart or lone)
        if is_title:
            titles = index + 1
        elif header_follows and (groups_columns or padded_title):
            return index + 1
        elif not sparse and not comment and len(row.cells) >= width:
            break
    return titles


def _is_dated(row: Row) -> bool:
    """Whether the row is words and one date, like `Airport list;as of;2027-01-01`."""
    values = [cell for cell in _cells(row) if _like_a_value(cell)]
    return len(values) == 1 < _filled(row) and bool(_date(values[0]))


def _guess_header(first: Row, rest: list[Row], options: Options, notes: list[str]) -> bool:
    words, values = _votes(first, rest)
    cells = [cell for cell in _cells(first) if cell]
    if options.columns:
        # Naming the columns suggests that the file does not, so only firm evidence counts.
        header = words > values or [c.casefold() for c in cells] == [c.casefold() for c in options.columns]
        if header:
            notes.append(f"Line {first.line} is read as a header and renamed (--no-header imports it).")
        return header
    if words:
        return True
    if values or not rest:
        numbers = [cell for cell in cells if _like_a_value(cell)]
        header = not numbers or _are_years(numbers)
    else:
        recurs = any(a and a == b for row in rest for a, b in zip(_cells(first), _cells(row), strict=False))
        repeated_header = any(row.cells == first.cells for row in rest)
        header = len(rest) < 2 or repeated_header or (len(set(cells)) == len(cells) and not recurs)
        if header:
            notes.append(f"Line {first.line} is read as the header (--no-header imports it as a row).")
    if not header:
        notes.append(
            f"Line {first.line} looks like data, so the columns are numbered "
            "(--columns names them; --header takes their names from that line)."
        )
    return header


def _are_years(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(re.fullmatch("(19|20)[0-9][0-9]", cell) for cell in cells):
        return False
    return {int(b) - int(a) for a, b in pairwise(cells)} in ({1}, {-1}, {5}, {10})


def _is_units(row: Row, below: list[Row]) -> bool:
    """Whether the row has short words above the numbers and nothing else, like `,,kg,(m/s)`."""
    words, values = _votes(row, below)
    plain = [cell for cell in _cells(row) if cell and cell not in MISSING_MARKERS and cell[0] not in "(["]
    if set(_cells(row)) <= {"", "-"}:
        return True
    return words > 0 and not values and len(plain) <= words and all(len(cell) <= 6 for cell in plain)


def _names(first: Row, has_header: bool, options: Options, notes: list[str]) -> list[str]:
    if len(first.cells) > MAX_COLUMNS:
        raise FileError(f"Line {first.line} has {len(first.cells):,} columns; the limit is {MAX_COLUMNS:,}")
    given = options.columns or (first.cells if has_header else [""] * len(first.cells))
    if len(given) > len(first.cells) or any(_cells(first)[len(given) :]):
        raise FileError(
            f"{len(given)} column names were given, but line {first.line} has {len(first.cells)} cells"
        )
    wanted = [unicodedata.normalize("NFC", name.strip()) or f"column{n}" for n, name in enumerate(given, 1)]
    taken, seen, names = set(wanted), set(), []
    for number, name in enumerate(wanted, 1):
        if name in seen:
            original = name
            while name in taken:
                name = f"{name}_{number}"
            taken.add(name)
            notes.append(
                f"Column {number} repeats the name {quoted(original)}, so it is called {quoted(name)}."
            )
        seen.add(name)
        names.append(name)
    return names
