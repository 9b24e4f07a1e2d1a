"""Chooses each column's type from all of its cells, and says so wherever the choice could surprise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.importing import readings as read
from tidemill.importing.model import FileError, Options, TypeName, quoted
from tidemill.importing.readings import Reading

_with_unit = re.compile(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+(?: ?[%$€£¥]|\s[^\W\d][\w/²³]{0,2})").fullmatch
_padded_code = re.compile(r"0\d+").fullmatch
_serial_date = re.compile(r"4\d{4}(?:[.,]\d+)?").fullmatch  # Days of 2009 to 2036, as spreadsheets count.
_date_like = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}(?:[ T].*)?").fullmatch

SAMPLE_CELLS = 100


@dataclass(frozen=True)
class Column:
    name: str
    reading: Reading
    missing: frozenset[str] = frozenset()
    """Cells that are stored as null. An empty cell leaves its field out."""


@dataclass(frozen=True)
class Cell:
    line: int
    text: str

    def __str__(self) -> str:
        return f"line {self.line} holds {quoted(self.text)}"


class Survey:
    """The readings that fit every cell of one column so far, and the cells that ruled the others out."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self._options = options
        self._missing = read.MISSING_MARKERS if options.missing is None else frozenset(options.missing)
        marks = {".": read.POINT_NUMBER, ",": read.COMMA_NUMBER}
        self.fitting: list[Reading] = [
            read.BOOLEAN,
            read.INTEGER,
            read.IP,
            *(number for mark, number in marks.items() if options.decimal_mark in (None, mark)),
            read.ISO_DATE,
            read.PLAIN_DATE,
            *(dates for order, dates in read.DATE_ORDERS.items() if options.date_order in (None, order)),
        ]
        if options.date_order == "mdy":
            self.fitting.insert(-2, self.fitting.pop())  # Ahead of PLAIN_DATE, which takes 1.2.2024 as dmy.
        self._misfits: dict[Reading, Cell] = {}
        self._sample: list[Cell] = []
        self._marker: Cell | None = None
        self._separated: Cell | None = None

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if not self.fitting:
            return
        values = dict.fromkeys(cells)
        values.pop("", None)
        for marker in sorted(self._missing.intersection(values), key=cells.index):
            self._marker = self._marker or Cell(lines[cells.index(marker)], marker)
            del values[marker]
        if not self._sample:
            self._sample = [
                Cell(*pair) for pair in zip(lines, cells[:SAMPLE_CELLS], strict=False) if pair[1] in values
            ]
            self._sample = self._sample or [Cell(lines[cells.index(v)], v) for v in list(values)[:1]]
        for reading in list(self.fitting):
            if reading.type == "number" and read.INTEGER in self.fitting:
                continue  # Every integer is a number.
            if not all(map(reading.fits, values)):
                misfit = next(value for value in values if not reading.fits(value))
                self._misfits[reading] = Cell(lines[cells.index(misfit)], misfit)
                self.fitting.remove(reading)
        if not self._separated and read.INTEGER not in self.fitting:
            separated = next((value for value in values if "," in value or "." in value), None)
            self._separated = Cell(lines[cells.index(separated)], separated) if separated else None

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if this column's cells leave no doubt about it."""
        point, comma = read.POINT_NUMBER in self.fitting, read.COMMA_NUMBER in self.fitting
        if point == comma or read.IP in self.fitting:
            return None
        return "." if point else ","

    def declare(self, declared: TypeName, file_mark: str | None) -> Column:
        """The column with the type that the user gave it. Cells that do not fit will reject their rows."""
        if declared == "text":
            return self._as_text()
        if declared == "date":
            return Column(self.name, self._declared_dates(), self._missing)
        mark = self._options.decimal_mark or self.decimal_mark or file_mark
        if declared == "number" and not mark and self._separated and "," in self._separated.text:
            raise FileError(self._unclear_mark())
        readings = {
            "boolean": read.BOOLEAN,
            "integer": read.DECLARED_INTEGERS[mark],
            "number": read.DECLARED_NUMBERS[mark or "."],
            "ip": read.IP,
            "json": read.JSON,
        }
        return Column(self.name, readings[declared], self._missing)

    def _declared_dates(self) -> Reading:
        if order := self._options.date_order:
            return read.any_of(read.ISO_DATE, read.DATE_ORDERS[order], read.PLAIN_DATE)
        dates = [reading for reading in self.fitting if reading.type == "date"]
        if self._sample and dates == list(read.DATE_ORDERS.values()):
            raise FileError(self._unclear_order(self._sample[0]))
        return dates[0] if dates else self._dates_among_strays()

    def _dates_among_strays(self) -> Reading:
        """No one spelling fits every cell, so those that are dates must settle the order."""
        plain, orders = read.any_of(read.ISO_DATE, read.PLAIN_DATE), read.DATE_ORDERS.values()
        ordered = read.any_of(*orders)
        known = [*self._sample, *self._misfits.values()]
        cells = [cell for cell in known if ordered.fits(cell.text) and not plain.fits(cell.text)]
        if not cells:
            return plain
        fitting = [order for order in orders if all(order.fits(cell.text) for cell in cells)]
        if len(fitting) != 1:
            raise FileError(self._unclear_order(cells[0]))
        return read.any_of(fitting[0], plain)

    def infer(self, file_mark: str | None, delimiter: str, notes: list[str]) -> Column:
        """The column with the first type that fits. If in doubt it stays text, and a note says why."""
        if not self._sample:
            return self._as_text()
        reading: Reading | None = self.fitting[0] if self.fitting else None
        doubt = None
        if reading is None:
            doubt = self._near_miss()
        elif reading.type == "number":
            reading = self._number(file_mark, delimiter, notes)
            doubt = None if reading else self._unclear_mark()
        elif self.fitting == list(read.DATE_ORDERS.values()):
            reading, doubt = None, self._unclear_order(self._sample[0])
        if doubt:
            notes.append(f"{doubt}. It is kept as text.")
        if reading is None:
            return self._as_text()
        if reading.type == "date" and reading is not read.ISO_DATE:
            first = self._sample[0].text
            notes.append(f"{self._title} holds dates: {quoted(first)} is stored as {reading.convert(first)}.")
        if all(_serial_date(cell.text) for cell in self._sample):
            notes.append(
                f"{self._title} is stored as numbers: {self._sample[0]}. "
                "If these are a spreadsheet's dates, format them as dates and save the file again."
            )
        if self._marker and self._options.missing is None:
            notes.append(f"{self._title}: {self._marker}. Such cells are stored as null.")
        return Column(self.name, reading, self._missing)

    def _number(self, file_mark: str | None, delimiter: str, notes: list[str]) -> Reading | None:
        if self._options.decimal_mark or self.decimal_mark == "." or not self._separated:
            return self.fitting[0]
        if self.decimal_mark == ",":
            # Between commas, "1,2" is as likely a list as a number.
            return None if delimiter == "," else read.COMMA_NUMBER
        # Every cell is like 1.234 or 1,234, which other columns may explain.
        if "," in self._separated.text:
            return {".": read.POINT_NUMBER, ",": read.COMMA_NUMBER}.get(file_mark or "")
        if file_mark is None and delimiter == ";":
            notes.append(f"{self._unclear_mark()}. The point is read as a decimal mark.")
        return None if file_mark == "," else read.POINT_NUMBER

    def _near_miss(self) -> str | None:
        """Why a column that mostly looks like numbers or dates is neither."""
        half = len(self._sample) / 2
        texts = [cell.text for cell in self._sample]
        counts = {reading: sum(bool(reading.fits(text)) for text in texts) for reading in self._misfits}
        closest = max((reading for reading in counts if reading is not read.INTEGER), key=counts.__getitem__)
        if counts[closest] >= half and _padded_code(self._misfits[closest].text):
            return f"{self._title} has codes with leading zeros: {self._misfits[closest]}"
        if counts[closest] >= half:
            return (
                f"{self._title} is mostly of type {closest.type}, but {self._misfits[closest]} "
                f"(--type {self.name}={closest.type} converts what it can and rejects the other rows)"
            )
        if all(any(number.fits(text) for number in read.DECLARED_NUMBERS.values()) for text in texts) and (
            negative := next((cell for cell in self._sample if cell.text.endswith((")", "-"))), None)
        ):
            return f"{self._title} may be amounts: {negative} (--type {self.name}=number makes that negative)"
        if all(map(_with_unit, texts)):
            return f"{self._title} has units beside its numbers: {self._sample[0]}"
        if all(map(_date_like, texts)):
            return (
                f"{self._title} looks like dates that lack a century or a common spelling: {self._sample[0]}"
            )
        return None

    def _as_text(self) -> Column:
        return Column(self.name, read.TEXT, frozenset(self._options.missing or ()))

    @property
    def _title(self) -> str:
        return f"Column {quoted(self.name)}"

    def _unclear_mark(self) -> str:
        return f"{self._title} has an unclear decimal mark: {self._separated} (say which with --decimal-mark)"

    def _unclear_order(self, example: Cell) -> str:
        return (
            f"{self._title} has dates that may be day first or month first: {example} "
            "(say which with --date-order dmy or mdy)"
        )


def choose_columns(
    surveys: list[Survey], declared: dict[str, TypeName], delimiter: str, notes: list[str]
) -> list[Column]:
    marks = {survey.decimal_mark for survey in surveys} - {None, delimiter}
    file_mark = marks.pop() if len(marks) == 1 else None
    return [
        survey.declare(declared[survey.name], file_mark)
        if survey.name in declared
        else survey.infer(file_mark, delimiter, notes)
        for survey in surveys
    ]
