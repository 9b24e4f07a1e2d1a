"""The ways to read a cell's text as a value. A column takes the first reading that fits all its cells."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime

import msgspec

from tidemill.importing.model import TypeName
from tidemill.values.json import Json, JsonError

MISSING_MARKERS = frozenset(
    spelling
    for marker in ("n/a", "na", "NaN", "null", "none", "-", "–", "\\N", "#N/A", "#DIV/0!", "#VALUE!", "#REF!")
    for spelling in (marker, marker.lower(), marker.upper(), marker.title())
)
"""What people and spreadsheets put where a number or date is missing."""


@dataclass(frozen=True, eq=False)
class Reading:
    type: TypeName
    fits: Callable[[str], object]
    """True or a match if the cell can be read this way."""
    convert: Callable[[str], Json]
    """The value of a cell that fits. Fractions come as raw JSON, so no digit is rounded away."""


def _pattern(pattern: str) -> Callable[[str], re.Match[str] | None]:
    return re.compile(pattern, re.ASCII | re.IGNORECASE).fullmatch


TEXT = Reading("text", lambda _: True, str)
BOOLEAN = Reading("boolean", _pattern("true|false"), lambda cell: cell[0] in "tT")

_whole = _pattern(r"0|-?[1-9]\d{0,18}")


def _fits_integer(cell: str) -> object:
    return _whole(cell) and (len(cell) < 19 or -(2**63) <= int(cell) < 2**63)


INTEGER = Reading("integer", _fits_integer, int)

MAX_INTEGER_CHARS = 128
GROUP_MARKS = "'’\u00a0\u202f"
_EXPONENT = r"(?:[0-2]?\d{1,2})"
_number_parts = re.compile(r"\+?(-?)0*(\d*)(?:\.(\d*))?(.*)")
_json_number = _pattern(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?")


def _grouping(mark: str, *, declared: bool) -> tuple[str, str]:
    """The marks that may part thousands where `mark` is the decimal one, and a pattern of such digits."""
    groups = ("," if mark == "." else ".") + GROUP_MARKS + (" " if declared else "")
    return groups, rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+"


def _declared_integer(mark: str | None) -> Reading:
    """Whole numbers, perhaps with zeros after `mark`. While the mark is unknown, 1,000 does not fit."""
    point = mark or "."
    groups, grouped = _grouping(point, declared=True)
    digits = rf"\d+|{grouped}" if mark else r"\d+"
    plain = str.maketrans("−", "-", groups)
    return Reading(
        "integer",
        _pattern(rf"(?!.{{{MAX_INTEGER_CHARS}}}.)[-−+]?(?:{digits})(?:{re.escape(point)}0*)?"),
        lambda cell: int(cell.partition(point)[0].translate(plain)),
    )


def _number(mark: str, *, declared: bool) -> Reading:
    """Numbers with `mark` before the fraction. Unless declared, 00501, 0E0 and +4930123 are codes."""
    point = re.escape(mark)
    groups, grouped = _grouping(mark, declared=declared)
    if declared:
        digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)"
        pattern = rf"[-−+]?{digits}(?:e[-+]?{_EXPONENT})?|\({digits}\)|{digits}-"
    else:
        fraction = rf"[-−+]?(?:0|[1-9]\d*|{grouped})?{point}\d+(?:e[-+]?{_EXPONENT})?"
        pattern = rf"{fraction}|[-−]?(?:0|[1-9]\d{{0,18}}|{grouped})(?:e[-+]{_EXPONENT})?"
    plain = str.maketrans(mark + "−", ".-", groups)

    def convert(cell: str) -> msgspec.Raw:
        if mark == "." and _json_number(cell):
            return msgspec.Raw(cell)
        if cell.endswith((")", "-")):  # As accountants write a negative amount.
            cell = "-" + cell.strip("()-")
        parts = _number_parts.match(cell.translate(plain))
        assert parts
        sign, whole, decimals, exponent = parts.groups()
        return msgspec.Raw(f"{sign}{whole or 0}{'.' + decimals if decimals else ''}{exponent}")

    return Reading("number", _pattern(pattern), convert)


POINT_NUMBER = _number(".", declared=False)
COMMA_NUMBER = _number(",", declared=False)
DECLARED_NUMBERS = {mark: _number(mark, declared=True) for mark in ".,"}
DECLARED_INTEGERS = {mark: _declared_integer(mark) for mark in (".", ",", None)}

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ipv4 = _pattern(rf"{_OCTET}(?:\.{_OCTET}){{3}}")


def _parses(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def fits(cell: str) -> bool:
        try:
            parse(cell)
        except (ValueError, JsonError, RecursionError):
            return False
        return True

    return fits


_ipv6 = _parses(ipaddress.IPv6Address)
IP = Reading("ip", lambda cell: _ipv4(cell) or _ipv6(cell), str)
JSON = Reading("json", _parses(msgspec.json.Decoder(msgspec.Raw).decode), msgspec.Raw)

MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(MONTH_NAMES.split(), 1) for size in (3, 9)}
_YEAR, _MONTH, _DAY, _NAME = r"(?P<y>\d{4})", r"(?P<M>\d\d?)", r"(?P<d>\d\d?)", r"(?P<name>[a-z]{3,9})"
_CLOCK = r"(?P<H>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d)(?:\.(?P<S>\d{1,9}))?)?"
_ISO = rf"{_YEAR}-(?P<M>\d\d)-(?P<d>\d\d)(?:[T ]{_CLOCK}(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?)?"


@dataclass(frozen=True, eq=False)
class DateReading(Reading):
    parts: Callable[[str], re.Match[str] | None]
    """Groups are named by Java's pattern letters, besides `name` (of a month) and `zone`."""


def _date(*spellings: str) -> DateReading:
    """Dates in the given spellings, with an optional time, which convert to ISO 8601."""
    patterns = [_pattern(rf"{spelling}(?:,? {_CLOCK}(?: ?(?P<a>[ap]m))?)?") for spelling in spellings]

    def parts(cell: str) -> re.Match[str] | None:
        return next(filter(None, (pattern(cell) for pattern in patterns)), None)

    def convert(cell: str) -> str:
        if not (match := parts(cell)):
            raise ValueError(cell)
        found = match.groupdict()
        month = _MONTHS.get(found["name"].lower(), 0) if "name" in found else int(found["M"])
        day = date(int(found["y"]), month, int(found["d"]))
        if not found["H"]:
            return day.isoformat()
        hour = int(found["H"])
        if found["a"] and hour <= 12:
            hour = hour % 12 + (12 if found["a"].lower() == "pm" else 0)
        moment = datetime(day.year, month, day.day, hour, int(found["m"]), int(found["s"] or 0))
        return moment.isoformat() + (f".{found['S']}" if found["S"] else "")

    return DateReading("date", _parses(convert), convert, parts)


_iso, _real_moment = _pattern(_ISO), _parses(datetime.fromisoformat)
ISO_DATE = DateReading("date", lambda cell: _iso(cell) and _real_moment(cell), str, _iso)
PLAIN_DATE = _date(
    rf"{_YEAR}/{_MONTH}/{_DAY}",
    rf"{_DAY}\.{_MONTH}\.{_YEAR}",
    rf"{_DAY}[ -]{_NAME}[ -]{_YEAR}",
    rf"{_NAME} {_DAY},? {_YEAR}",
)
DATE_ORDERS = {
    "dmy": _date(rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}"),
    "mdy": _date(rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"),
}


def any_of(*readings: Reading) -> Reading:
    """Reads each cell by the first of `readings` that fits it."""
    return Reading(
        readings[0].type,
        lambda cell: any(reading.fits(cell) for reading in readings),
        lambda cell: next(reading for reading in readings if reading.fits(cell)).convert(cell),
    )
