"""The common part of `java.time`."""

from time import monotonic_ns, time_ns
from typing import Any, TypeVar

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.date_patterns import Token, words
from tidemill.painless.java.values import Long
from tidemill.painless.library.formatters import ISO
from tidemill.painless.library.numbers import sign_of_difference
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.library.time_values import (
    CLOCK_FIELDS,
    Duration,
    Instant,
    LocalDate,
    LocalDateTime,
    Named,
    Period,
    ZonedDateTime,
    whole,
    zone_of,
)
from tidemill.values import calendar
from tidemill.values.calendar import UNIT_MONTHS, UNIT_NANOS, divide, local_seconds
from tidemill.values.time import (
    DAY,
    NANOS,
    UTC,
    Moment,
    Zone,
    epoch_day,
    now,
    offset_zone,
)

_Time = TypeVar("_Time", bound=Instant)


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


def _between(unit: str, start: Instant, end: Instant) -> Long:
    return Long(calendar.between(start.moment, end.moment, unit))


define_type(
    "ZonedDateTime OffsetDateTime",
    ZonedDateTime,
    parse=lambda text, formatter=ISO: ZonedDateTime(formatter.parse(text, needs_zone=True)),
    ofInstant=in_zone,
    now=lambda zone=UTC: in_zone(Instant(now()), zone),
)
define_type(
    "LocalDateTime",
    LocalDateTime,
    parse=lambda text, formatter=ISO: local(formatter.parse(text, needs_zone=False)),
    ofInstant=lambda instant, zone: local(in_zone(instant, zone).moment),
)
define_type(
    "LocalDate",
    LocalDate,
    parse=lambda text, formatter=ISO: local_date(formatter.parse(text, needs_zone=False)),
    of=lambda year, month, day: local_date(local_of(year, month, day).moment),
    ofEpochDay=lambda day: LocalDate((whole(day) * DAY, 0, UTC)),
)
define_type(
    "Instant",
    Instant,
    EPOCH=_from_nanos(0),
    now=lambda: Instant(now()),
    parse=lambda text: Instant((*ISO.parse(text, needs_zone=True)[:2], UTC)),
    ofEpochMilli=lambda millis: _from_nanos(whole(millis) * 10**6),
    ofEpochSecond=lambda seconds, nanos=0: _from_nanos(whole(seconds) * NANOS + whole(nanos)),
    **{"from": lambda time: _from_nanos(_nanos(time))},
)
define_type(
    "System", currentTimeMillis=lambda: Long(time_ns() // 10**6), nanoTime=lambda: Long(monotonic_ns())
)
define_type("ZoneId ZoneOffset", Zone, of=zone_of, systemDefault=lambda: UTC)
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
for _unit in (*UNIT_NANOS, *UNIT_MONTHS):
    define_methods(Instant, **_unit_methods(_unit))
for _unit in UNIT_NANOS:
    _duration_members(_unit)
for _index, _name in enumerate(CLOCK_FIELDS):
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
