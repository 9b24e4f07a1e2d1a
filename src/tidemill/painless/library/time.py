"""The common part of `java.time`. Local dates and times are held as if they were in UTC."""

import re
from dataclasses import dataclass, replace
from time import monotonic_ns, time_ns
from typing import Any, TypeVar

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_patterns import Token, words
from tidemill.painless.java.date_printer import date_printer, iso_text
from tidemill.painless.java.values import JavaObject, Long, to_text
from tidemill.painless.library.numbers import sign_of_difference
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.operators import INT, LONG, rank
from tidemill.values import calendar
from tidemill.values.calendar import UNIT_MONTHS, UNIT_NANOS, divide, local_seconds
from tidemill.values.time import (
    DAY,
    NANOS,
    UTC,
    Civil,
    Moment,
    Zone,
    civil,
    epoch_day,
    now,
    offset_zone,
    zone_named,
)

_MAX_EPOCH_SECONDS = 31_556_889_864_403_199
_REGION_SUFFIX = re.compile(r"(.*)\[([^\[\]]+)\]")
_ZERO_SECONDS = re.compile(r"(T\d\d:\d\d):00(?![.\d])")
_RFC_1123 = "EEE, d MMM yyyy HH:mm:ss z"
_OPTIONAL_ZONE = re.compile(r"\[[^\[\]A-Za-z]*[XxZzVO]+\]")
_LETTER_OF_FIELD = {
    "YEAR": "y",
    "YEAR_OF_ERA": "y",
    "MONTH_OF_YEAR": "M",
    "DAY_OF_MONTH": "d",
    "HOUR_OF_DAY": "H",
}
_NO_ZONE = Zone("no zone")
_CLOCK_FIELDS = ("Year", "Month", "DayOfMonth", "Hour", "Minute", "Second", "Nano")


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
        """The values of `_CLOCK_FIELDS`."""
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


@dataclass(frozen=True)
class Formatter(JavaObject):
    pattern: str
    locale: str = ""
    zone: Zone | None = None
    iso_parts: str = ""
    """For the ISO formats: which of `zone` and `region` they print, or `instant`."""
    fraction: tuple[int, int] | None = None
    """The fewest and most digits of `S`, if a builder has set them."""
    ignores_case: bool = False
    defaults: tuple[tuple[str, int], ...] = ()
    """For the fields that a text lacks."""

    def __str__(self) -> str:
        return self.pattern

    def print(self, time: Instant) -> str:
        seconds, nanos, zone = time.moment
        if self.iso_parts == "instant":
            return iso_text(seconds, nanos, UTC)
        if type(time) is Instant and self.zone is None:
            raise Thrown("DateTimeException", "an Instant needs a formatter with a zone")
        if self.zone and type(time) in (Instant, ZonedDateTime):
            zone = self.zone
        if self.pattern == _RFC_1123:
            return date_printer(_RFC_1123[:-1] + "Z")(seconds, nanos, zone).replace("+0000", "GMT")
        if self.pattern != "ISO8601":
            return date_printer(self._printed_pattern(time), self.locale)(seconds, nanos, zone)
        fraction = f".{nanos:09}".rstrip("0").rstrip(".")
        offset = "XXX" if self.iso_parts and type(time) is not LocalDateTime else ""
        text = date_printer(f"uuuu-MM-dd'T'HH:mm:ss'{fraction or '.'}'{offset}")(seconds, nanos, zone)
        region = f"[{zone.id}]" if self.iso_parts == "region" and zone.id[0] not in "Z+-" else ""
        return (text if fraction else text.replace(".", "")) + region

    def _printed_pattern(self, time: Instant) -> str:
        pattern = self.pattern
        if not isinstance(time, ZonedDateTime) and type(time) is not Instant:
            pattern = _OPTIONAL_ZONE.sub("", pattern)
        if self.fraction:
            digits = max(len(f"{time.moment[1]:09}"[: self.fraction[1]].rstrip("0")), self.fraction[0])
            pattern = pattern.replace("S", "S" * digits).replace("[.]", "")
        return pattern

    def parse(self, text: str, *, needs_zone: bool) -> Moment:
        suffix = _REGION_SUFFIX.fullmatch(text) if self.iso_parts == "region" else None
        parse = date_parser(
            self.pattern,
            self.zone or _NO_ZONE,
            self.locale,
            this_year=False,
            ignores_case=self.ignores_case,
            any_fraction=self.fraction is not None,
            defaults=tuple((_LETTER_OF_FIELD[field], value) for field, value in self.defaults if value),
        )
        moment = parse(suffix[1] if suffix else text)
        if moment is None or (needs_zone and moment[2] == _NO_ZONE):
            raise Thrown("DateTimeParseException", f"Text '{text}' could not be parsed")
        return (
            moment[0],
            moment[1],
            _zone(suffix[2]) if suffix else UTC if moment[2] == _NO_ZONE else moment[2],
        )


_Time = TypeVar("_Time", bound=Instant)
_ISO = Formatter("ISO8601", iso_parts="region")


def whole(value: Any) -> int:
    if rank(value) not in (INT, LONG):
        raise cannot("use {} as a whole number", value)
    return int(value)


def _zone(name: str) -> Zone:
    try:
        return zone_named(name)
    except ValueError as error:
        raise Thrown("DateTimeException", str(error)) from None


def _from_nanos(nanos: int) -> Instant:
    return Instant((*divmod(nanos, NANOS), UTC))


def _nanos(time: Instant) -> int:
    return time.moment[0] * NANOS + time.moment[1]


def in_zone(time: Instant, zone: Any) -> ZonedDateTime:
    """The same instant, or for a local time the same wall clock."""
    seconds, nanos, _ = time.moment
    if not isinstance(zone, Zone):
        raise cannot("use {} as a zone", zone)
    is_local = isinstance(time, LocalDateTime | LocalDate)
    return ZonedDateTime((zone.to_epoch(seconds) if is_local else seconds, nanos, zone))


def local(moment: Moment) -> LocalDateTime:
    return LocalDateTime((local_seconds(moment), moment[1], UTC))


def local_date(moment: Moment) -> LocalDate:
    return LocalDate((local_seconds(moment) // DAY * DAY, 0, UTC))


def local_of(
    year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0, nano: int = 0
) -> LocalDateTime:
    try:
        if not all(0 <= whole(n) < top for n, top in ((hour, 24), (minute, 60), (second, 60), (nano, NANOS))):
            raise ValueError("a time field is out of range")
        days = epoch_day(whole(year), month, day)
    except ValueError as error:
        raise Thrown("DateTimeException", str(error)) from None
    return LocalDateTime((days * DAY + hour * 3600 + minute * 60 + second, nano, UTC))


def plus(time: _Time, amount: Any, unit: str = "NANOS", sign: int = 1) -> _Time:
    if isinstance(amount, Period):
        return plus(plus(time, amount.years * 12 + amount.months, "MONTHS", sign), amount.days, "DAYS", sign)
    count = amount.nanos if isinstance(amount, Duration) else whole(amount)
    return type(time)(calendar.add(time.moment, sign * count, unit))


def _unit_methods(unit: str) -> dict[str, Function]:
    return {
        f"plus{unit.title()}": lambda time, amount: plus(time, amount, unit),
        f"minus{unit.title()}": lambda time, amount: plus(time, amount, unit, -1),
    }


def _field_methods(index: int, name: str) -> dict[str, Function]:
    def with_field(time: _Time, value: int) -> _Time:
        clock = time.clock
        if name in ("Year", "Month"):  # a day that the new month lacks becomes its last
            local_of(*[*clock[:index], value, 1, 1][:3])
            return plus(time, value - clock[index], f"{name.upper()}S")
        clock[index] = value
        return type(time)(calendar.at_local(time.moment, *local_of(*clock).moment[:2]))

    return {
        "getMonthValue" if name == "Month" else f"get{name}": lambda t: t.clock[index],
        f"with{name}": with_field,
    }


def _duration_members(unit: str) -> None:
    define_type(
        "Duration", Duration, **{f"of{unit.title()}": lambda n: Duration(whole(n) * UNIT_NANOS[unit])}
    )
    define_methods(Duration, **{f"to{unit.title()}": lambda d: Long(divide(d.nanos, UNIT_NANOS[unit]))})


def named(letter: str, value: int) -> Named:
    return Named(words(Token(letter, 4), "")[value - 1].upper(), value)


def _formatter(pattern: str, locale: str = "") -> Formatter:
    formatter = Formatter(to_text(pattern), locale)
    date_printer(formatter.pattern, locale)
    return formatter


def _between(unit: str, start: Instant, end: Instant) -> Long:
    return Long(calendar.between(start.moment, end.moment, unit))


define_type(
    "ZonedDateTime OffsetDateTime",
    ZonedDateTime,
    parse=lambda text, formatter=_ISO: ZonedDateTime(formatter.parse(text, needs_zone=True)),
    ofInstant=in_zone,
    now=lambda zone=UTC: in_zone(Instant(now()), zone),
)
define_type(
    "LocalDateTime",
    LocalDateTime,
    parse=lambda text, formatter=_ISO: local(formatter.parse(text, needs_zone=False)),
    ofInstant=lambda instant, zone: local(in_zone(instant, zone).moment),
)
define_type(
    "LocalDate",
    LocalDate,
    parse=lambda text, formatter=_ISO: local_date(formatter.parse(text, needs_zone=False)),
    of=lambda year, month, day: local_date(local_of(year, month, day).moment),
    ofEpochDay=lambda day: LocalDate((whole(day) * DAY, 0, UTC)),
)
define_type(
    "Instant",
    Instant,
    EPOCH=_from_nanos(0),
    now=lambda: Instant(now()),
    parse=lambda text: Instant((*_ISO.parse(text, needs_zone=True)[:2], UTC)),
    ofEpochMilli=lambda millis: _from_nanos(whole(millis) * 10**6),
    ofEpochSecond=lambda seconds, nanos=0: _from_nanos(whole(seconds) * NANOS + whole(nanos)),
    **{"from": lambda time: _from_nanos(_nanos(time))},
)
define_type(
    "System", currentTimeMillis=lambda: Long(time_ns() // 10**6), nanoTime=lambda: Long(monotonic_ns())
)
define_type("ZoneId ZoneOffset", Zone, of=_zone, systemDefault=lambda: UTC)
define_type(
    "ZoneOffset",
    UTC=UTC,
    ofHours=lambda hours: offset_zone(whole(hours) * 3600),
    ofTotalSeconds=lambda seconds: offset_zone(whole(seconds)),
)
define_type("ChronoUnit", str, **{unit: unit for unit in (*UNIT_NANOS, *UNIT_MONTHS)})
define_type("Duration", Duration, between=lambda start, end: Duration(_nanos(end) - _nanos(start)))
define_type("DayOfWeek", Named, **{str(named("E", n)): named("E", n) for n in range(1, 8)})
define_type("Month", Named, **{str(named("M", n)): named("M", n) for n in range(1, 13)})
define_type(
    "DateTimeFormatter",
    Formatter,
    ofPattern=_formatter,
    ISO_DATE_TIME=_ISO,
    ISO_ZONED_DATE_TIME=_ISO,
    ISO_OFFSET_DATE_TIME=Formatter("ISO8601", iso_parts="zone"),
    ISO_LOCAL_DATE_TIME=Formatter("ISO8601"),
    ISO_INSTANT=Formatter("ISO8601", iso_parts="instant"),
    ISO_LOCAL_DATE=Formatter("uuuu-MM-dd"),
    RFC_1123_DATE_TIME=Formatter(_RFC_1123),
)
for _unit in (*UNIT_NANOS, *UNIT_MONTHS):
    define_methods(Instant, **_unit_methods(_unit))
for _unit in UNIT_NANOS:
    _duration_members(_unit)
for _index, _name in enumerate(_CLOCK_FIELDS):
    define_methods(Instant, **_field_methods(_index, _name))
define_methods(
    Instant,
    plus=lambda time, amount, unit="NANOS": plus(time, amount, unit),
    minus=lambda time, amount, unit="NANOS": plus(time, amount, unit, -1),
    truncatedTo=lambda time, unit: type(time)(calendar.start_of(time.moment, unit)),
    until=lambda start, end, unit: _between(unit, start, end),
    isBefore=lambda time, other: _nanos(time) < _nanos(other),
    isAfter=lambda time, other: _nanos(time) > _nanos(other),
    isEqual=lambda time, other: _nanos(time) == _nanos(other),
    compareTo=lambda time, other: sign_of_difference(_nanos(time), _nanos(other)),
    format=lambda time, formatter: formatter.print(time),
    toEpochMilli=lambda time: Long(_nanos(time) // 10**6),
    getEpochSecond=lambda time: Long(time.moment[0]),
    toEpochSecond=lambda time, zone=UTC: Long(in_zone(time, zone).moment[0]),
    toEpochDay=lambda time: Long(local_seconds(time.moment) // DAY),
    toInstant=lambda time, zone=UTC: _from_nanos(_nanos(in_zone(time, zone))),
    **dict.fromkeys(("atZone", "atOffset", "withZoneSameInstant", "withOffsetSameInstant"), in_zone),
    withZoneSameLocal=lambda time, zone: in_zone(local(time.moment), zone),
    atStartOfDay=lambda date, zone=None: in_zone(date, zone) if zone else local(date.moment),
    toLocalDateTime=lambda time: local(time.moment),
    toLocalDate=lambda time: local_date(time.moment),
    getZone=lambda time: time.moment[2],
    getOffset=lambda time: offset_zone(time.moment[2].offset_at(time.moment[0])),
    getDayOfYear=lambda time: time.date.day_of_year,
    getDayOfWeek=lambda time: named("E", time.date.weekday),
    getMonth=lambda time: named("M", time.date.month),
)
define_methods(str, between=_between)  # a ChronoUnit is its name
define_methods(Zone, getId=lambda zone: zone.id, getTotalSeconds=lambda zone: zone.fixed)
define_methods(Named, getValue=lambda member: member.value, name=lambda member: member.name)
define_methods(
    Duration,
    getSeconds=lambda duration: Long(duration.nanos // NANOS),
    getNano=lambda duration: duration.nanos % NANOS,
    isNegative=lambda duration: duration.nanos < 0,
    abs=lambda duration: Duration(abs(duration.nanos)),
)
define_methods(
    Formatter,
    format=Formatter.print,
    parse=lambda formatter, text: ZonedDateTime(formatter.parse(text, needs_zone=False)),
    withZone=lambda formatter, zone: replace(formatter, zone=zone),
    withLocale=lambda formatter, locale: replace(formatter, locale=locale),
)
