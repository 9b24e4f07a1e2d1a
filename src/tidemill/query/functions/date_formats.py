"""Date formats. The four ways to spell one all compile to the same list of fields.

example     1111-11-11T11:11:11Z     any ISO 8601 date, of the shape that is wanted
Go          2006-01-02T15:04:05Z07   the parts of Go's reference date
codes       YYYY-MM-DD hh:mm:ss
percent     %Y-%m-%d %T
"""

import calendar
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from tidemill.query.functions import date_fields as fields
from tidemill.query.functions.date_fields import Field, fraction, number, offset
from tidemill.query.functions.zoned_time import SECOND, UTC, DateError, ZonedTime, zone_named
from tidemill.values.time import Zone, abbreviated_offset, month_length

MAX_FORMAT_LENGTH = 256
CACHED_FORMATS = 256

_DEFAULT = "2006-01-02T15:04:05.999Z07:00"

_GO = {
    "January": fields.month_name(),
    "Jan": fields.month_name(3),
    "Monday": fields.weekday_name(),
    "Mon": fields.weekday_name(3),
    "MST": fields.ZONE_ABBREVIATION,
    "PM": fields.half_of_day(str.upper),
    "pm": fields.half_of_day(str.lower),
    "2006": number("year"),
    "06": number("short_year"),
    "15": number("hour", lax=True),
    "002": number("day_of_year"),
    "__2": number("day_of_year", " "),
    "_2": number("day", " "),
    **{
        zero + digit: number(part, zero)
        for digit, part in zip("12345", ("month", "day", "hour12", "minute", "second"), strict=True)
        for zero in ("0", "")
    },
    **{
        sign + colon.join(["07", "00", "00"][:parts]): offset(parts, colon, zulu=sign == "Z")
        for sign in "Z-"
        for colon in (":", "")
        for parts in (1, 2, 3)
    },
}

_CASES: tuple[Callable[[str], str], ...] = (str.upper, str.title, str.lower)
_CODES = {
    "YYYY": number("year"),
    "YY": number("short_year"),
    "CC": number("century"),
    "MM": number("month", lax=True),
    "DD": number("day", lax=True),
    **dict.fromkeys(("hh", "HH24"), number("hour", lax=True)),
    **dict.fromkeys(("HH", "HH12"), number("hour12", lax=True)),
    **dict.fromkeys(("mm", "MI"), number("minute", lax=True)),
    **dict.fromkeys(("ss", "SS"), number("second", lax=True)),
    **dict.fromkeys(("sss", "SSS"), fraction(9)),
    "s": fraction(3),
    **dict.fromkeys(("AM", "PM", "PP"), fields.half_of_day(str.upper)),
    **dict.fromkeys(("am", "pm", "pp"), fields.half_of_day(str.lower)),
    **{case("month"): fields.month_name(None, case) for case in _CASES},
    **{case("mon"): fields.month_name(3, case) for case in _CASES},
    **{case("day"): fields.weekday_name(None, case) for case in _CASES},
    **{case("dy"): fields.weekday_name(3, case) for case in _CASES},
    "TZD": offset(2, ":", zulu=True),
    "TZN": fields.ZONE_ABBREVIATION,
    "TZF": fields.ZONE_NAME,
    "T": Field(".", lambda moment: "T"),
}

_PERCENT_NUMBERS = {
    "Y": "year",
    "C": "century",
    "y": "short_year",
    "m": "month",
    "d": "day",
    "e": "day",
    "H": "hour",
    "k": "hour",
    "I": "hour12",
    "l": "hour12",
    "M": "minute",
    "S": "second",
}
_PERCENT_UNPADDED = {
    "G": "iso_year",
    "V": "iso_week",
    "u": "iso_dow",
    "w": "day_of_week",
    "q": "quarter",
    "j": "day_of_year",
    "U": "sunday_week",
    "W": "monday_week",
    "s": "epoch",
}
_PERCENT_GROUPS = {
    "D": "%Y-%m-%d",
    "x": "%Y-%m-%d",
    "R": "%H:%M",
    "T": "%H:%M:%S",
    "X": "%T",
    "r": "%I:%M:%S %p",
}


def _longest_first(tokens: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))


_GO_TOKEN = re.compile(rf"[.,](?:0++|9++)(?!\d)|_(?=2006)|{_longest_first(_GO)}|.", re.DOTALL)
_CODE_TOKEN = re.compile(rf"{_longest_first(_CODES)}|.", re.DOTALL)
_PERCENT_TOKEN = re.compile(r"%([-_0^]?)(\d{0,2})[EO]?(:{0,3})(.)|.", re.DOTALL)
_GO_START = re.compile(r"\D|(2006|0?[1-6])(?!\d)|.*2006")
_SHAPE = re.compile(
    r"""(?: [+-]? 1111 (?P<dash>[-/.]) 11 (?P=dash) 11 (?: $ | (?P<gap>T|\ +) (?=1) ) )?
        (?: (?P<time> 11:11 (?P<seconds>:11)? ) (?P<fraction>\.1{1,9})?
            (?: (?P<space>\ *) (?P<zone> Z | [+-] 11 (?: :?11 )? ) )? )?""",
    re.VERBOSE,
)
# For each way to count weeks: the ISO weekday that starts one, and a day of January that is always in week 1.
_WEEKS = {"iso_week": (1, 4), "sunday_week": (7, 7), "monday_week": (1, 7)}
_DIGITS_AS_ONES = str.maketrans("023456789", "1" * 9)


def _literal(text: str) -> Field:
    return Field("." if text == " " else re.escape(text), lambda moment: text)


def _go_fields(format: str) -> Iterator[Field]:
    for token in _GO_TOKEN.findall(format):
        if token[0] in ".," and len(token) > 1:
            yield fraction(len(token) - 1, token[0], trimmed=token[1] == "9")
        else:
            yield _GO.get(token) or _literal(token)


def _percent_fields(format: str, pad: str = "0") -> Iterator[Field]:
    for token in _PERCENT_TOKEN.finditer(format):
        flag, width, colons, letter = token.groups()
        padding = {"-": "", "_": " "}.get(flag, " " if letter in ("e", "k", "l") else pad)
        if letter is None:
            yield _literal(token[0])
        elif letter == "F":
            yield from _go_fields(_DEFAULT)
        elif letter in _PERCENT_GROUPS:
            yield from _percent_fields(_PERCENT_GROUPS[letter], padding)
        elif letter in _PERCENT_NUMBERS:
            yield number(_PERCENT_NUMBERS[letter], padding, int(width or 0))
        elif letter in _PERCENT_UNPADDED:
            part = "epoch_nanos" if flag + letter == "^s" else _PERCENT_UNPADDED[letter]
            yield number(part, padding, int(width or 1), lax=True)
        else:
            yield _percent_text(flag, len(colons), letter)


def _percent_text(flag: str, colons: int, letter: str) -> Field:
    case: Callable[[str], str] = str.upper if flag == "^" else str
    match letter:
        case "B" | "b":
            return fields.month_name(None if letter == "B" else 3, case)
        case "A" | "a":
            return fields.weekday_name(None if letter == "A" else 3, case)
        case "p" | "P":
            return fields.half_of_day(str.upper if letter == "p" else case)
        case "f":
            return fields.ordinal_suffix(case)
        case "N" | "n":
            return fraction(9 if letter == "N" else 3)
        case "z":
            return offset(3 if colons > 1 else 2, ":" if colons else "", shortest=colons == 3)
        case "Z" if flag == "-":
            return fields.zone(
                lambda moment: fields.ZONE_ABBREVIATION.write(moment) if moment.offset else "Z"
            )
        case "Z":
            return fields.ZONE_NAME if flag == "^" else fields.ZONE_ABBREVIATION
        case "#" | "@":
            return fields.elapsed(3 if letter == "@" else 0)
        case "%":
            return _literal("%")
    raise DateError(f"unknown format %{letter}")


class Layout:
    def __init__(self, pieces: Iterable[Field]) -> None:
        self._fields = list(pieces)
        self._read = [field for field in self._fields if field.part]
        # Atomic groups never give back what they took, so no format can make matching slow.
        pattern = "".join(f"((?>{f.pattern}))" if f.part else f"(?>{f.pattern})" for f in self._fields)
        self._match = re.compile(pattern, re.ASCII | re.DOTALL).fullmatch

    def write(self, moment: ZonedTime) -> str:
        return "".join([field.write(moment) for field in self._fields])

    def read(self, text: str) -> ZonedTime:
        found = self._match(text) if len(text) <= MAX_FORMAT_LENGTH else None
        if found is None:
            raise DateError(text)
        return _moment({f.part: f.read(piece) for f, piece in zip(self._read, found.groups(), strict=True)})


def _moment(parts: dict[str, Any]) -> ZonedTime:
    """A time that is given in EST is five hours behind UTC, also in summer."""
    name = parts.get("zone", "UTC")
    moment, offset = _moment_in_zone(parts, zone_named(name)), abbreviated_offset(name)
    if offset is None or moment.zone.abbreviation_at(moment.nanos // SECOND) == name:
        return moment
    return _moment_in_zone(parts, Zone(name, offset))


def _moment_in_zone(parts: dict[str, Any], zone: Zone) -> ZonedTime:
    get = parts.get
    if "epoch" in parts or "epoch_nanos" in parts:
        return ZonedTime.at(get("epoch", 0) * SECOND + get("epoch_nanos", 0) + get("fraction", 0), zone)
    year = get("year", get("century", 0) * 100)
    if "short_year" in parts:
        year = get("century", 19 if parts["short_year"] >= 69 else 20) * 100 + parts["short_year"]
    month, day = get("month", get("quarter", 1) * 3 - 2), get("day", 1)
    if not 1 <= month <= 12:
        raise DateError("no such month")
    if "day_of_year" in parts and "month" not in parts:
        month, day, last_day = 1, parts["day_of_year"], 366 if calendar.isleap(year) else 365
    elif "month" not in parts and not parts.keys().isdisjoint(_WEEKS):
        return _moment_in_week(parts, year, zone)
    else:
        last_day = 28 if day <= 28 else month_length(year, month)
    if not 1 <= day <= last_day:
        raise DateError("no such day")
    return ZonedTime.on(year, month, day, _nanos_of_day(parts), zone)


def _nanos_of_day(parts: dict[str, Any]) -> int:
    get = parts.get
    hour, minute, second = get("hour12", get("hour", 0)), get("minute", 0), get("second", 0)
    if not (hour <= (12 if "hour12" in parts else 23) and minute < 60 and second < 60):
        raise DateError("no such time")
    if "afternoon" in parts and hour <= 12:
        hour = hour % 12 + 12 * parts["afternoon"]
    return int(((hour * 60 + minute) * 60 + second) * SECOND + get("fraction", 0))


def _moment_in_week(parts: dict[str, Any], year: int, zone: Zone) -> ZonedTime:
    """A date given as a week and a day of the week, which is the week's first if it is left out."""
    kind = next(kind for kind in _WEEKS if kind in parts)
    first_weekday, day_in_first_week = _WEEKS[kind]
    year = parts.get("iso_year", year)
    weekday = parts.get("iso_dow", parts.get("day_of_week", first_weekday))
    known_weekday = ZonedTime.on(year, 1, day_in_first_week, 0, UTC).date.weekday
    first_week = day_in_first_week - (known_weekday - first_weekday) % 7
    day = first_week + (parts[kind] - 1) * 7 + (weekday - first_weekday) % 7
    moment = ZonedTime.on(year, 1, day, _nanos_of_day(parts), zone)
    if weekday > 7 or fields.NUMBERS[kind][0](moment) != parts[kind]:
        raise DateError("no such week")
    return moment


def layout_like(example: str) -> Layout:
    """The layout that an ISO 8601 date is written in."""
    if len(example) > MAX_FORMAT_LENGTH:
        raise DateError("too long")
    return _layout_of_shape(example.translate(_DIGITS_AS_ONES))


@lru_cache(CACHED_FORMATS)
def _layout_of_shape(shape: str) -> Layout:
    found = _SHAPE.fullmatch(shape)
    if not shape or found is None:
        raise DateError(shape)
    part = found.groupdict("")
    format = part["dash"].join(["2006", "01", "02"]) + part["gap"] if part["dash"] else ""
    if part["time"]:
        digits = len(part["fraction"]) - 1
        format += "15:04:05" if part["seconds"] else "15:04"
        format += "" if digits < 0 else ".999" if digits <= 3 else ".000000" if digits <= 6 else ".000000000"
        format += part["space"] + {0: "", 3: "Z07", 5: "Z0700"}.get(len(part["zone"]), "Z07:00")
    return Layout(_go_fields(format))


@lru_cache(CACHED_FORMATS)
def layout(format: str) -> Layout:
    """A format of any of the four kinds. An example of no known shape means the default format."""
    if len(format) > MAX_FORMAT_LENGTH:
        raise DateError("too long")
    if "%" in format:
        return Layout(_percent_fields(format))
    codes = _CODE_TOKEN.findall(format)
    if codes and all(code in _CODES or not code.isalnum() for code in codes):
        return Layout(_CODES.get(code) or _literal(code) for code in codes)
    if _GO_START.match(format):
        return Layout(_go_fields(format))
    try:
        return layout_like(format)
    except DateError:
        return Layout(_go_fields(_DEFAULT))


def read_date(text: str, format: str = "") -> ZonedTime:
    return (layout(format) if format else layout_like(text)).read(text)
