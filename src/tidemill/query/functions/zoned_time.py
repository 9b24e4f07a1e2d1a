"""The dates of SQL++: an instant in a time zone, to the nanosecond, in the years -9999 to 9999.

A date without a zone is in UTC, whatever the machine's own zone, so that every node gives one answer and an
index stays true when its server moves.
"""

from functools import lru_cache
from typing import NamedTuple, Self

from tidemill.values import time
from tidemill.values.calendar import UNIT_NANOS
from tidemill.values.time import Civil, Zone, civil, epoch_day, offset_text

MILLISECOND, SECOND, MINUTE, HOUR, DAY = (
    UNIT_NANOS[unit] for unit in ("MILLIS", "SECONDS", "MINUTES", "HOURS", "DAYS")
)
UTC = time.zone_named("UTC")

_FIRST_SECOND, _LAST_SECOND = -377_705_116_800, 253_402_300_799
_AMERICAN_ZONES = {
    name: zone for zone in ("EST5EDT", "CST6CDT", "MST7MDT", "PST8PDT") for name in (zone[:3], zone[4:])
}


class DateError(ValueError):
    """A date, format, zone or part makes no sense. The function's result is NULL."""


@lru_cache(256)
def zone_named(name: str) -> Zone:
    """An IANA name, a common abbreviation, `Z` or an offset of less than 15 hours."""
    try:
        zone = UTC if name in ("", "Local") else time.zone_in_text(_AMERICAN_ZONES.get(name, name))
    except ValueError:
        raise DateError(name) from None
    if abs(zone.fixed) >= 15 * 3600:
        raise DateError(name)
    return Zone(offset_text(zone.fixed, ""), zone.fixed) if zone.id[0] in "+-" or zone.id == "Z" else zone


class ZonedTime(NamedTuple):
    nanos: int
    """Since 1970 began in UTC."""
    zone: Zone
    offset: int
    """Seconds east of UTC."""
    date: Civil

    @classmethod
    def at(cls, nanos: int, zone: Zone = UTC) -> Self:
        seconds = nanos // SECOND
        if not _FIRST_SECOND <= seconds <= _LAST_SECOND:
            raise DateError("out of range")
        offset = zone.offset_at(seconds)
        return cls(nanos, zone, offset, civil((seconds + offset) // time.DAY))

    @classmethod
    def from_millis(cls, millis: float, zone: Zone = UTC) -> Self:
        if not abs(millis) <= -_FIRST_SECOND * 1000:
            raise DateError("out of range")
        whole, fraction = divmod(millis, 1)
        return cls.at(int(whole) * MILLISECOND + round(fraction * MILLISECOND), zone)

    @classmethod
    def on(cls, year: int, month: int, day: int, nanos_of_day: int, zone: Zone) -> Self:
        """From a local date. A month or day out of range carries over: 31 April is 1 May."""
        year, month = divmod(year * 12 + month - 1, 12)
        local, fraction = divmod((epoch_day(year, month + 1, 1) + day - 1) * DAY + nanos_of_day, SECOND)
        return cls.at(zone.to_epoch(local) * SECOND + fraction, zone)

    @property
    def millis(self) -> int:
        return (self.nanos + MILLISECOND // 2) // MILLISECOND

    @property
    def local_nanos(self) -> int:
        """Since 1970 began on the local clock."""
        return self.nanos + self.offset * SECOND

    @property
    def hour(self) -> int:
        return self.local_nanos // HOUR % 24
