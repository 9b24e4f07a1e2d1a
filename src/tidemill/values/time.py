"""Points in time to the nanosecond, time zones, and the calendar arithmetic between them.

"Local seconds" count from 1970-01-01T00:00 on a wall clock: epoch seconds plus the zone's offset.
"""

import re
import time
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

DAY = 86_400
NANOS = 1_000_000_000
MAX_OFFSET_SECONDS = 18 * 3600
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_EPOCH = datetime(1970, 1, 1)
_CYCLE_DAYS = 146_097  # the calendar repeats every 400 years, which takes `date` past its year 9999
_FIRST_RULED, _LAST_RULED = -62_000_000_000, 253_000_000_000
_OFFSET = re.compile(r"(UTC|GMT|UT|)([+-])([0-9]{1,2})(?::?([0-5][0-9])(?::?([0-5][0-9]))?)?")

# An abbreviation stands for a region, so PST in July is seven hours behind UTC.
_REGIONS = {
    "America/New_York": "EST EDT ET",
    "America/Chicago": "CST CDT CT",
    "America/Denver": "MST MDT MT",
    "America/Los_Angeles": "PST PDT PT",
    "America/Anchorage": "AKST AKDT",
    "America/Halifax": "AST ADT",
    "America/St_Johns": "NST NDT",
    "America/Sao_Paulo": "BRT BRST",
    "Pacific/Honolulu": "HST",
    "Pacific/Auckland": "NZST NZDT",
    "Europe/London": "BST",
    "Europe/Lisbon": "WET WEST",
    "Europe/Paris": "CET CEST CEDT MEST MEDT",
    "Europe/Bucharest": "EET EEST",
    "Europe/Moscow": "MSK",
    "Africa/Johannesburg": "SAST",
    "Africa/Lagos": "WAT",
    "Africa/Windhoek": "CAT",
    "Asia/Kolkata": "IST",
    "Asia/Singapore": "SGT",
    "Asia/Hong_Kong": "HKT",
    "Asia/Seoul": "KST",
    "Asia/Tokyo": "JST",
    "Australia/Perth": "AWST AWDT",
    "Australia/Adelaide": "ACST ACDT",
    "Australia/Sydney": "AEST AEDT AET",
}
_ABBREVIATIONS = {short: region for region, names in _REGIONS.items() for short in names.split()}


class Zone:
    """A region with rules, or a fixed offset in seconds."""

    __slots__ = ("fixed", "id", "rules")

    def __init__(self, id: str, fixed: int = 0, rules: ZoneInfo | None = None) -> None:
        self.id, self.fixed, self.rules = id, fixed, rules

    def __str__(self) -> str:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Zone) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def _at(self, seconds: int) -> datetime:
        return datetime.fromtimestamp(_within_rules(seconds), self.rules)

    def offset_at(self, seconds: int) -> int:
        if self.rules is None:
            return self.fixed
        offset = _steady_offset(self.rules, seconds // DAY)
        return _whole_seconds(self._at(seconds).utcoffset()) if offset is None else offset

    def abbreviation_at(self, seconds: int) -> str:
        return self.id if self.rules is None else self._at(seconds).tzname() or self.id

    def to_epoch(self, local: int) -> int:
        """A time that the clocks skipped moves forward; of one they showed twice, the earlier wins."""
        if self.rules is None:
            return local - self.fixed
        if (offset := _steady_offset(self.rules, local // DAY)) is not None:
            return local - offset
        wall = _EPOCH + timedelta(0, _within_rules(local))
        return local - _whole_seconds(self.rules.utcoffset(wall))


Moment: TypeAlias = tuple[int, int, Zone]
"""Epoch seconds, nanoseconds within that second, and the zone that the time was given in."""

UTC = Zone("Z")


@lru_cache(maxsize=16_384)
def _steady_offset(rules: ZoneInfo, day: int) -> int | None:
    """The offset on an epoch day and those beside it, or None if it changes. It never does twice in a day."""
    midnights = (datetime.fromtimestamp(_within_rules(n * DAY), rules) for n in range(day - 1, day + 3))
    first, *others = (midnight.utcoffset() for midnight in midnights)
    return _whole_seconds(first) if others == [first] * 3 else None


def _within_rules(seconds: int) -> int:
    """A time that `datetime` can hold, and at which every zone has the same offset."""
    if seconds > _LAST_RULED:
        return _LAST_RULED - (_LAST_RULED - seconds) % (_CYCLE_DAYS * DAY)
    return max(seconds, _FIRST_RULED)


def _whole_seconds(offset: timedelta | None) -> int:
    return int(offset.total_seconds()) if offset else 0


def offset_text(offset: int, separator: str = ":") -> str:
    minutes, seconds = divmod(abs(offset), 60)
    text = f"{'-' if offset < 0 else '+'}{minutes // 60:02}{separator}{minutes % 60:02}"
    return f"{text}{separator}{seconds:02}" if seconds else text


def offset_zone(offset: int) -> Zone:
    if abs(offset) > MAX_OFFSET_SECONDS:
        raise ValueError("a zone offset must be within 18 hours")
    return Zone(offset_text(offset), offset) if offset else UTC


@lru_cache(maxsize=1024)
def zone_named(name: str) -> Zone:
    """`Europe/Oslo`, `UTC`, `+02:00` or `GMT-5`. Raises ValueError."""
    if name in ("Z", "UTC", "GMT", "UT"):
        return Zone(name)
    if match := _OFFSET.fullmatch(name):
        prefix, sign, hours, minutes, seconds = match.groups("0")
        east = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
        zone = offset_zone(-east if sign == "-" else east)
        return Zone(prefix + (zone.id if zone.fixed else ""), zone.fixed) if prefix else zone
    try:
        return Zone(name, rules=ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"unknown time zone [{name}]") from None


def zone_in_text(name: str) -> Zone:
    """As `zone_named`, and also the abbreviations that dates are written with."""
    return zone_named(_ABBREVIATIONS.get(name, name))


def abbreviated_offset(name: str) -> int | None:
    """The offset that an abbreviation such as EST stands for in any season."""
    if name not in _ABBREVIATIONS:
        return None
    zone = zone_in_text(name)
    seasons = (epoch_day(2020, month, 1) * DAY for month in (1, 7))
    return next((zone.offset_at(at) for at in seasons if zone.abbreviation_at(at) == name), None)


class Civil(NamedTuple):
    """A day of the calendar. Weeks are ISO weeks, and Monday is weekday 1."""

    year: int
    month: int
    day: int
    day_of_year: int
    week_year: int
    week: int
    weekday: int


@lru_cache(maxsize=4096)
def civil(epoch_day: int) -> Civil:
    cycles, rest = divmod(epoch_day, _CYCLE_DAYS)
    day = date.fromordinal(_EPOCH.toordinal() + rest)
    week_year, week, weekday = day.isocalendar()
    shift = 400 * cycles
    return Civil(
        day.year + shift, day.month, day.day, day.timetuple().tm_yday, week_year + shift, week, weekday
    )


def epoch_day(year: int, month: int, day: int) -> int:
    """Raises ValueError if there is no such date."""
    cycles, rest = divmod(year - 2000, 400)
    return date(2000 + rest, month, day).toordinal() - _EPOCH.toordinal() + cycles * _CYCLE_DAYS


def month_length(year: int, month: int) -> int:
    return epoch_day(year + month // 12, month % 12 + 1, 1) - epoch_day(year, month, 1)


def now() -> Moment:
    return (*divmod(time.time_ns(), NANOS), UTC)
