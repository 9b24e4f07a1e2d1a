"""An instant in a time zone, to the nanosecond, in the years -9999 to 9999.

A date without a zone is in UTC, whatever the machine's own zone, so that every node gives one answer and an
index stays true when its server moves.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

MILLISECOND = 10**6
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# The calendar repeats every 400 years, so a year that `datetime` cannot hold borrows one that it can.
_CYCLE_YEARS = 400
_CYCLE_DAYS = 146_097
_CYCLE_SECONDS = _CYCLE_DAYS * 86_400
_FIRST_SECOND, _LAST_SECOND = -377_705_116_800, 253_402_300_799
_SAFE_YEARS = range(400, 9200)  # with room for a cycle's days
_SAFE_SECONDS = range(-49_544_438_400, 240_779_520_000)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ONE_SECOND = timedelta(seconds=1)

_OFFSET = re.compile(r"([+-])(\d\d)(?::?([0-5]\d)(?::?([0-5]\d))?)?", re.ASCII)
_ABBREVIATIONS = {
    abbreviation: name
    for name, abbreviations in {
        "EST5EDT": "EST EDT",
        "CST6CDT": "CST CDT",
        "MST7MDT": "MST MDT",
        "PST8PDT": "PST PDT",
        "Africa/Johannesburg": "SAST",
        "Africa/Lagos": "WAT",
        "Africa/Windhoek": "CAT",
        "Asia/Seoul": "KST",
        "Asia/Singapore": "SGT",
        "Asia/Tokyo": "JST",
        "Australia/Darwin": "ACST",
        "Australia/Perth": "AWST AWDT",
        "Australia/Sydney": "AET AEST AEDT",
        "Europe/Kyiv": "EEST",
        "Europe/Lisbon": "WEST",
        "Europe/London": "BST",
        "Europe/Paris": "CEST CEDT MEST MEDT",
        "UTC": "Local",
    }.items()
    for abbreviation in abbreviations.split()
}


class DateError(ValueError):
    """A date, format, zone or part makes no sense. The function's result is NULL."""


@lru_cache(256)
def zone_named(name: str) -> tzinfo:
    """An IANA name, a common abbreviation, `Z` or an offset."""
    if offset := _OFFSET.fullmatch("+00" if name == "Z" else name):
        sign, hours, minutes, seconds = offset.groups("00")
        if int(hours) > 14:
            raise DateError(name)
        east = timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds))
        return timezone(-east if sign == "-" else east, sign + hours + minutes + seconds.removesuffix("00"))
    try:
        return ZoneInfo(_ABBREVIATIONS.get(name, name) or "UTC")
    except (KeyError, ValueError, OSError):
        raise DateError(name) from None


def _cycles_outside(value: int, safe: range, cycle: int) -> int:
    if value in safe:
        return 0
    return (value - safe.start) // cycle if value < safe.start else (value - safe.stop) // cycle + 1


class Moment(NamedTuple):
    nanos: int
    """Since 1970 began in UTC."""
    year: int
    clock: datetime
    """The local date and time to the second. Its year may be a borrowed one."""

    @classmethod
    def at(cls, nanos: int, zone: tzinfo | None = UTC) -> Self:
        seconds = nanos // SECOND
        if not _FIRST_SECOND <= seconds <= _LAST_SECOND:
            raise DateError("out of range")
        cycles = _cycles_outside(seconds, _SAFE_SECONDS, _CYCLE_SECONDS)
        clock = datetime.fromtimestamp(seconds - cycles * _CYCLE_SECONDS, zone)
        return cls(nanos, clock.year + cycles * _CYCLE_YEARS, clock)

    @classmethod
    def from_millis(cls, millis: float, zone: tzinfo = UTC) -> Self:
        if not abs(millis) <= -_FIRST_SECOND * 1000:
            raise DateError("out of range")
        whole, fraction = divmod(millis, 1)
        return cls.at(int(whole) * MILLISECOND + round(fraction * MILLISECOND), zone)

    @classmethod
    def on(cls, year: int, month: int, day: int, nanos_of_day: int, zone: tzinfo | None) -> Self:
        """From a local date. A month or day out of range carries over: 31 April is 1 May."""
        year, month = divmod(year * 12 + month - 1, 12)
        whole_cycles, days = divmod(day - 1, _CYCLE_DAYS)
        year += whole_cycles * _CYCLE_YEARS
        cycles = _cycles_outside(year, _SAFE_YEARS, _CYCLE_YEARS)
        seconds, fraction = divmod(nanos_of_day, SECOND)
        clock = datetime(year - cycles * _CYCLE_YEARS, month + 1, 1, tzinfo=zone) + timedelta(days, seconds)
        return cls.at(((clock - _EPOCH) // _ONE_SECOND + cycles * _CYCLE_SECONDS) * SECOND + fraction, zone)

    @property
    def millis(self) -> int:
        return (self.nanos + MILLISECOND // 2) // MILLISECOND

    @property
    def offset(self) -> int:
        """Seconds east of UTC."""
        return (self.clock.utcoffset() or timedelta()) // _ONE_SECOND

    @property
    def local_nanos(self) -> int:
        """Since 1970 began on the local clock."""
        return self.nanos + self.offset * SECOND

    @property
    def day_of_year(self) -> int:
        return self.clock.timetuple().tm_yday

    @property
    def iso_year(self) -> int:
        return self.year + self.clock.isocalendar().year - self.clock.year
