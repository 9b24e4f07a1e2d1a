"""The values of `java.time`. Local dates and times are held as if they were in UTC."""

import re
from dataclasses import dataclass
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.date_printer import iso_text
from tidemill.painless.java.values import JavaObject
from tidemill.painless.operators import INT, LONG, rank
from tidemill.values.calendar import local_seconds
from tidemill.values.time import (
    DAY,
    NANOS,
    UTC,
    Civil,
    Moment,
    Zone,
    civil,
    zone_named,
)

_MAX_EPOCH_SECONDS = 31_556_889_864_403_199
_ZERO_SECONDS = re.compile(r"(T\d\d:\d\d):00(?![.\d])")
CLOCK_FIELDS = ("Year", "Month", "DayOfMonth", "Hour", "Minute", "Second", "Nano")


@dataclass(frozen=True)
class Instant(JavaObject):
    moment: Moment

    def __post_init__(self) -> None:
        if abs(self.moment[0]) > _MAX_EPOCH_SECONDS:
            raise Thrown("DateTimeException", "the time is out of range")

    def __str__(self) -> str:
        return iso_text(*self.moment)

    @property
    def date(self) -> Civil:
        return civil(local_seconds(self.moment) // DAY)

    @property
    def clock(self) -> list[int]:
        """The values of `CLOCK_FIELDS`."""
        seconds = local_seconds(self.moment) % DAY
        return [*self.date[:3], seconds // 3600, seconds // 60 % 60, seconds % 60, self.moment[1]]


class ZonedDateTime(Instant):
    def __str__(self) -> str:
        zone = self.moment[2]
        region = "" if zone.id[0] in "Z+-" and zone.rules is None else f"[{zone.id}]"
        return _ZERO_SECONDS.sub(r"\1", iso_text(*self.moment)) + region

    def to_json(self) -> str:
        return iso_text(*self.moment, least_digits=3)


class LocalDateTime(Instant):
    def __str__(self) -> str:
        return _ZERO_SECONDS.sub(r"\1", iso_text(*self.moment)).removesuffix("Z")


class LocalDate(Instant):
    def __str__(self) -> str:
        return iso_text(*self.moment).partition("T")[0]


class LocalTime(Instant):
    """It is held on the first day of 1970, and wraps around at midnight."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "moment", (self.moment[0] % DAY, self.moment[1], UTC))

    def __str__(self) -> str:
        return str(LocalDateTime(self.moment)).partition("T")[2]


@dataclass(frozen=True)
class Period(JavaObject):
    years: int
    months: int
    days: int

    def __str__(self) -> str:
        parts = zip((self.years, self.months, self.days), "YMD", strict=True)
        return "P" + ("".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0D")


@dataclass(frozen=True)
class Duration(JavaObject):
    nanos: int

    def __str__(self) -> str:
        minutes, nanos = divmod(abs(self.nanos), 60 * NANOS)
        seconds = f"{nanos // NANOS}.{nanos % NANOS:09}".rstrip("0").rstrip(".")
        parts = [
            f"{amount}{unit}" for amount, unit in zip((*divmod(minutes, 60), seconds), "HMS", strict=True)
        ]
        sign = "-" if self.nanos < 0 else ""
        return "PT" + ("".join(sign + p for p in parts if p[:-1] != "0") or "0S")


@dataclass(frozen=True)
class Named(JavaObject):
    """A month or a day of the week."""

    name: str
    value: int

    def __str__(self) -> str:
        return self.name


def whole(value: Any) -> int:
    if rank(value) not in (INT, LONG):
        raise cannot("use {} as a whole number", value)
    return int(value)


def zone_of(name: str) -> Zone:
    try:
        return zone_named(name)
    except ValueError as error:
        raise Thrown("DateTimeException", str(error)) from None
