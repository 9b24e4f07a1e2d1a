"""A delimited file as a source of documents: one object for each row, with a field for each filled cell."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from tidemill.importing import exported
from tidemill.importing import readings as read
from tidemill.importing.columns import Column, Survey, choose_columns
from tidemill.importing.keys import KeyTemplate
from tidemill.importing.layout import find_layout
from tidemill.importing.model import (
    Batch,
    FileError,
    Format,
    Options,
    Record,
    Rejected,
    find_column,
    quoted,
)
from tidemill.importing.rows import Row, split_rows
from tidemill.importing.text import Text
from tidemill.values.json import Json, JsonError, dumps

_ABSENT = object()
_total_label = re.compile(r"(?:grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE).fullmatch


class DelimitedFile:
    format: Format = "csv"

    def __init__(self, text: Text, options: Options) -> None:
        if options.records:
            raise FileError("--records is for JSON files, and this file is delimited text")
        self._text = text
        self.notes: list[str] = []
        self.layout = find_layout(text, options, self.notes)
        names = self.layout.names
        if self.layout.exported and (options.types or options.key):
            raise FileError(
                "This file is an export, which fixes its keys and types: leave out --key and --type"
            )
        self.key = KeyTemplate(options.key) if options.key is not None else None
        fields = self.key.fields if self.key else []
        self._key_columns = {field: names.index(find_column(field, names)) for field in fields}
        declared = {find_column(name, names): kind for name, kind in options.types.items()}

        self._totals_line: int | None = None
        self.rows = 0
        surveys = [Survey(name, options) for name in names]
        self._survey(surveys)
        self.columns = choose_columns(surveys, declared, self.layout.dialect.delimiter, self.notes)
        self._checked = set(declared)
        if self.layout.exported:
            self.notes.clear()

    def _survey(self, surveys: list[Survey]) -> None:
        def add(rows: list[Row]) -> None:
            lines = [row.line for row in rows]
            for survey, cells in zip(surveys, self.cells_by_column(rows), strict=False):
                survey.add(cells, lines)

        # The last row is held back, since a row of totals must not count towards the types.
        held: list[Row] = []
        for rows, rejected in self.split():
            self.rows += len(rows) + len(rejected)
            rows = held + rows
            held = rows[-1:]
            add(rows[:-1])
        if held and self.rows > 2 and not self.layout.exported and _is_totals(held[0], surveys):
            self._totals_line = held[0].line
        else:
            add(held)

    def split(self) -> Iterator[tuple[list[Row], list[Rejected]]]:
        """Chunks of the rows that have one cell for each column, and of those that are not data."""
        layout, width = self.layout, len(self.layout.names)
        header = layout.header.cells if layout.header and width > 1 and not layout.exported else None
        special = {
            layout.units_line: "this looks like units or a second header, not data (--skip moves the header)",
            self._totals_line: "this looks like a row of totals, not of data",
        }
        for chunk in split_rows(
            self._text.lines(), layout.dialect, skip=layout.skip, partial=self._text.partial
        ):
            rows, rejected = [], []
            for row in chunk:
                cells = row.cells
                if len(cells) == width and cells[0].strip() and cells != header and row.line not in special:
                    rows.append(row)
                elif row.broken or any(cells if layout.exported else map(str.strip, cells)):
                    fault = "this repeats the header" if cells == header else special.get(row.line)
                    if fault := fault or self._fit(row):
                        rejected.append(_reject(row, fault))
                    else:
                        rows.append(row)
            yield rows, rejected

    def _fit(self, row: Row) -> str | None:
        """Brings a row to the table's width if only empty columns differ, or says what is wrong with it."""
        if row.broken:
            return "a quote is not closed where its cell ends"
        width, count = len(self.layout.names), len(row.cells)
        unnamed = self.layout.header and not any(map(str.strip, self.layout.header.cells[count:]))
        if any(map(str.strip, row.cells[width:])) or (count < width and not unnamed):
            return f"expected {width} cells, found {count}"
        row.cells = (row.cells + [""] * width)[:width]
        return None

    def cells_by_column(self, rows: list[Row]) -> list[Sequence[str]]:
        cells = chain.from_iterable([row.cells for row in rows])
        flat = list(map(str.strip, cells) if self.layout.dialect.trim else cells)
        width = len(self.layout.names)
        return [flat[index::width] for index in range(width)]

    def batches(self) -> Iterator[Batch]:
        for rows, rejected in self.split():
            faults: dict[int, str] = {}
            records = (self._exported if self.layout.exported else self._records)(rows, faults)
            if faults:
                rejected += [_reject(rows[index], reason) for index, reason in faults.items()]
                records = [record for index, record in enumerate(records) if index not in faults]
            yield Batch(records, rejected)

    def _records(self, rows: list[Row], faults: dict[int, str]) -> list[Record]:
        names = self.layout.names
        by_column = self.cells_by_column(rows)
        values = [self._values(*pair, faults) for pair in zip(self.columns, by_column, strict=True)]
        documents = [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]
        for name, cells in zip(names, by_column, strict=True):
            if "" in cells:
                for document in documents:
                    if document[name] is _ABSENT:
                        del document[name]
        keys = self._keys(by_column, faults)
        return list(map(Record, [row.line for row in rows], keys, map(dumps, documents)))

    def _values(self, column: Column, cells: Sequence[str], faults: dict[int, str]) -> Sequence[Json]:
        reading = column.reading
        stand_ins: dict[str, Json] = {**dict.fromkeys(column.missing), "": _ABSENT}
        if column.name in self._checked:
            for index, cell in enumerate(cells):
                if (cell in column.missing or cell == "") or reading.fits(cell):
                    continue
                stand_ins[cell] = None
                faults.setdefault(
                    index, f"{quoted(cell)} in {quoted(column.name)} is not of type {reading.type}"
                )
        convert = reading.convert
        if stand_ins.keys().isdisjoint(cells):
            return cells if convert is str else list(map(convert, cells))
        return [stand_ins[cell] if cell in stand_ins else convert(cell) for cell in cells]

    def _keys(self, by_column: list[Sequence[str]], faults: dict[int, str]) -> list[str | None]:
        keys: list[str | None] = [None] * len(by_column[0])
        if self.key is None:
            return keys
        needed = [by_column[index] for index in self._key_columns.values()]
        for index, cells in enumerate(zip(*needed, strict=True)):
            try:
                keys[index] = self.key.render(dict(zip(self._key_columns, cells, strict=True)).get)
            except ValueError as error:
                faults.setdefault(index, str(error))
        return keys

    def _exported(self, rows: list[Row], faults: dict[int, str]) -> list[Record]:
        records = []
        for index, row in enumerate(rows):
            try:
                records.append(
                    exported.from_cells(row.line, dict(zip(self.layout.names, row.cells, strict=True)))
                )
            except (ValueError, JsonError) as error:
                records.append(Record(row.line, None, b""))
                faults[index] = f"malformed {exported.EXTRAS_FIELD}: {error}"
        return records


def _reject(row: Row, reason: str) -> Rejected:
    return Rejected(row.line, reason, row.text.rstrip("\r\n"))


def _is_totals(row: Row, surveys: list[Survey]) -> bool:
    """Whether the row is a label such as "Total" and numbers, in a way that a row of data would not be."""
    cells = [cell.strip() for cell in row.cells]
    label, *figures = [index for index, cell in enumerate(cells) if cell]
    numbers = read.DECLARED_NUMBERS.values()
    if not _total_label(cells[label]) or not figures:
        return False
    all_numbers = all(any(number.fits(cells[index]) for number in numbers) for index in figures)
    return all_numbers and ("" in cells or bool(surveys[label].fitting))
