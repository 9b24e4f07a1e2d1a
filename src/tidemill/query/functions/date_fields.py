"""The pieces that date formats are made of. Each knows how it is read and how it is written."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidemill.query.functions.zoned_time import HOUR, MINUTE, SECOND, ZonedTime
from tidemill.values.time import MONTHS, WEEKDAYS

_ZONE = r"Z(?![A-Za-z])|[+-]\d\d(?::\d\d(?::\d\d)?|\d\d(?:\d\d)?)?|[A-Za-z][\w/+-]*"


class Field(NamedTuple):
    pattern: str
    """A regular expression without groups."""
    write: Callable[[ZonedTime], str]
    part: str = ""
    """The part of the date that the matched text gives; none if the text is only checked."""
    read: Callable[[str], object] = int


def _week(moment: ZonedTime, first_weekday: int) -> int:
    """Week 1 starts on the year's first such weekday, and any days before that are week 0."""
    return (moment.date.day_of_year + 6 - (moment.date.weekday - 1 - first_weekday) % 7) // 7


NUMBERS: dict[str, tuple[Callable[[ZonedTime], int], int]] = {
    "year": (lambda moment: moment.date.year, 4),
    "century": (lambda moment: int(moment.date.year / 100), 2),
    "short_year": (lambda moment: abs(moment.date.year) % 100, 2),
    "quarter": (lambda moment: (moment.date.month + 2) // 3, 1),
    "month": (lambda moment: moment.date.month, 2),
    "day": (lambda moment: moment.date.day, 2),
    "day_of_year": (lambda moment: moment.date.day_of_year, 3),
    "hour": (lambda moment: moment.hour, 2),
    "hour12": (lambda moment: moment.hour % 12 or 12, 2),
    "minute": (lambda moment: moment.local_nanos // MINUTE % 60, 2),
    "second": (lambda moment: moment.local_nanos // SECOND % 60, 2),
    "iso_year": (lambda moment: moment.date.week_year, 4),
    "iso_week": (lambda moment: moment.date.week, 2),
    "iso_dow": (lambda moment: moment.date.weekday, 1),
    "day_of_week": (lambda moment: moment.date.weekday % 7, 1),
    "sunday_week": (lambda moment: _week(moment, 6), 2),
    "monday_week": (lambda moment: _week(moment, 0), 2),
    "epoch": (lambda moment: moment.nanos // SECOND, 11),
    "epoch_nanos": (lambda moment: moment.nanos, 20),
}
"""Each numeric part of a date, and the most digits it has."""


def number(part: str, pad: str = "0", width: int = 0, *, lax: bool = False) -> Field:
    """A number padded with `pad`, if any. A zero-padded one must be read in full unless `lax`."""
    value, digits = NUMBERS[part]
    sign = "[+-]?" if part in ("year", "century", "epoch", "epoch_nanos") else ""
    least = digits if pad == "0" and not lax else 1
    size = (width or digits) if pad else 0

    def write(moment: ZonedTime) -> str:
        found = value(moment)
        return ("-" if found < 0 else "") + str(abs(found)).rjust(size, pad or " ")

    return Field(rf"{' *' if pad == ' ' else ''}{sign}\d{{{least},{digits}}}", write, part)


def _choice(words: Sequence[str], index: Callable[[ZonedTime], int], part: str, first: int) -> Field:
    lowered = [word.lower() for word in words]
    pattern = f"(?i:{'|'.join(words)})"
    return Field(
        pattern, lambda moment: words[index(moment)], part, lambda text: lowered.index(text.lower()) + first
    )


def month_name(letters: int | None = None, case: Callable[[str], str] = str) -> Field:
    return _choice([case(name[:letters]) for name in MONTHS], lambda m: m.date.month - 1, "month", 1)


def weekday_name(letters: int | None = None, case: Callable[[str], str] = str) -> Field:
    return _choice([case(name[:letters]) for name in WEEKDAYS], lambda m: m.date.weekday - 1, "iso_dow", 1)


def half_of_day(case: Callable[[str], str]) -> Field:
    return _choice([case("am"), case("pm")], lambda moment: moment.hour // 12, "afternoon", 0)


def ordinal_suffix(case: Callable[[str], str]) -> Field:
    def index(moment: ZonedTime) -> int:
        day = moment.date.day
        return day % 10 if day % 10 < 4 and day // 10 != 1 else 0

    return _choice([case(suffix) for suffix in ("th", "st", "nd", "rd")], index, "", 0)


def fraction(digits: int, point: str = "", *, trimmed: bool = False) -> Field:
    """The fraction of a second. A trimmed one loses its trailing zeros and may be absent."""

    def write(moment: ZonedTime) -> str:
        text = f"{moment.nanos % SECOND:09}"[:digits]
        return (point + text).rstrip("0").removesuffix(point) if trimmed else point + text

    pattern = r"[.,]\d+" if point else r"\d{1,9}"
    return Field(
        f"(?:{pattern})?" if trimmed else pattern,
        write,
        "fraction",
        lambda text: int(text.lstrip(".,")[:9].ljust(9, "0")),
    )


def zone(write: Callable[[ZonedTime], str]) -> Field:
    """However it is written, a zone is read in any spelling."""
    return Field(_ZONE, write, "zone", str)


def offset(parts: int, colon: str, *, zulu: bool = False, shortest: bool = False) -> Field:
    def write(moment: ZonedTime) -> str:
        east = moment.offset
        if zulu and not east:
            return "Z"
        pieces = [abs(east) // 3600, abs(east) // 60 % 60, abs(east) % 60][:parts]
        while shortest and len(pieces) > 1 and not pieces[-1]:
            pieces.pop()
        return ("-" if east < 0 else "+") + colon.join(f"{piece:02}" for piece in pieces)

    return zone(write)


def elapsed(digits: int) -> Field:
    """The hours, minutes and seconds since 1970, with so many digits of the fraction."""

    def write(moment: ZonedTime) -> str:
        hours, rest = divmod(max(moment.nanos, 0), HOUR)
        text = f"{hours}:{rest // SECOND // 60:02}:{rest // SECOND % 60:02}"
        return text + f".{rest % SECOND:09}"[: digits + 1] if digits else text

    def read(text: str) -> int:
        hours, minutes, seconds = text.split(":")
        return int(hours) * HOUR + int(minutes) * 60 * SECOND + round(float(seconds) * SECOND)

    return Field(r"\d{1,10}:[0-5]\d:[0-5]\d" + (r"\.\d{1,3}" if digits else ""), write, "epoch_nanos", read)


ZONE_ABBREVIATION = zone(lambda moment: moment.zone.abbreviation_at(moment.nanos // SECOND))
ZONE_NAME = zone(lambda moment: str(moment.zone))
