"""The rest of `java.time`: times of day, periods, fields by name and adjusters."""

import re
from collections.abc import Callable
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.date_patterns import Token, words
from tidemill.painless.java.values import Long
from tidemill.painless.library import time
from tidemill.painless.library.formatters import ISO_TIME
from tidemill.painless.library.numbers import sign_of_difference
from tidemill.painless.library.registry import ABSENT, Function, define_methods, define_type
from tidemill.painless.library.time import in_zone, local_of, named, plus
from tidemill.painless.library.time_values import (
    Duration,
    Instant,
    LocalDate,
    LocalDateTime,
    LocalTime,
    Named,
    Period,
    ZonedDateTime,
    whole,
)
from tidemill.values import calendar
from tidemill.values.calendar import UNIT_NANOS, divide, local_seconds
from tidemill.values.time import DAY, NANOS, UTC, Zone, month_length, offset_zone

_DURATION = re.compile(
    r"([-+]?)P(?=.)(?:([-+]?\d+)D)?(?:T(?=.)(?:([-+]?\d+)H)?(?:([-+]?\d+)M)?(?:([-+]?)(\d+)(?:[.,](\d{0,9}))?S)?)?",
    re.ASCII | re.IGNORECASE,
)
_STYLE_WIDTHS = {"FULL": 4, "SHORT": 3, "NARROW": 5}


def _nano_of_day(moment: Instant) -> int:
    return local_seconds(moment.moment) % DAY * NANOS + moment.moment[1]


def _of_clock(unit: str, count: int) -> tuple[Callable[[Instant], int], str]:
    return lambda moment: _nano_of_day(moment) // UNIT_NANOS[unit] % count, unit


# How each is read, and the unit that changes it by one.
_FIELDS: dict[str, tuple[Callable[[Instant], int], str]] = {
    "YEAR": (lambda t: t.date.year, "YEARS"),
    "YEAR_OF_ERA": (lambda t: max(t.date.year, 1 - t.date.year), "YEARS"),
    "MONTH_OF_YEAR": (lambda t: t.date.month, "MONTHS"),
    "PROLEPTIC_MONTH": (lambda t: t.date.year * 12 + t.date.month - 1, "MONTHS"),
    "ALIGNED_WEEK_OF_MONTH": (lambda t: (t.date.day + 6) // 7, "WEEKS"),
    "ALIGNED_WEEK_OF_YEAR": (lambda t: (t.date.day_of_year + 6) // 7, "WEEKS"),
    "DAY_OF_MONTH": (lambda t: t.date.day, "DAYS"),
    "DAY_OF_WEEK": (lambda t: t.date.weekday, "DAYS"),
    "DAY_OF_YEAR": (lambda t: t.date.day_of_year, "DAYS"),
    "EPOCH_DAY": (lambda t: local_seconds(t.moment) // DAY, "DAYS"),
    "AMPM_OF_DAY": _of_clock("HALF_DAYS", 2),
    "HOUR_OF_DAY": _of_clock("HOURS", 24),
    "HOUR_OF_AMPM": _of_clock("HOURS", 12),
    "CLOCK_HOUR_OF_DAY": (lambda t: t.clock[3] or 24, ""),
    "CLOCK_HOUR_OF_AMPM": (lambda t: t.clock[3] % 12 or 12, ""),
    "MINUTE_OF_HOUR": _of_clock("MINUTES", 60),
    "MINUTE_OF_DAY": _of_clock("MINUTES", 1440),
    "SECOND_OF_MINUTE": _of_clock("SECONDS", 60),
    "SECOND_OF_DAY": _of_clock("SECONDS", DAY),
    **{
        f"{unit[:-1]}_OF_SECOND": _of_clock(unit, NANOS // UNIT_NANOS[unit])
        for unit in ("MILLIS", "MICROS", "NANOS")
    },
    **{
        f"{unit[:-1]}_OF_DAY": _of_clock(unit, DAY * NANOS // UNIT_NANOS[unit])
        for unit in ("MILLIS", "MICROS", "NANOS")
    },
    "INSTANT_SECONDS": (lambda t: t.moment[0], "SECONDS"),
    "OFFSET_SECONDS": (lambda t: t.moment[2].offset_at(t.moment[0]), ""),
}
_ISO_FIELDS: dict[str, tuple[Callable[[Instant], int], str]] = {
    "QUARTER_OF_YEAR": (lambda t: (t.date.month + 2) // 3, ""),
    "WEEK_OF_WEEK_BASED_YEAR": (lambda t: t.date.week, "WEEKS"),
    "WEEK_BASED_YEAR": (lambda t: t.date.week_year, ""),
}


def _get(moment: Instant, field: str) -> int:
    return (_FIELDS.get(field) or _ISO_FIELDS[field])[0](moment)


def _with(moment: Any, field: Any, value: Any = ABSENT) -> Any:
    if value is ABSENT:
        if isinstance(field, Named):
            return _with(
                moment, "DAY_OF_WEEK" if field.name.endswith("DAY") else "MONTH_OF_YEAR", field.value
            )
        return (
            _with(moment, "NANO_OF_DAY", _nano_of_day(field))
            if isinstance(field, LocalTime)
            else field(moment)
        )
    read, unit = _FIELDS.get(field) or _ISO_FIELDS[field]
    if not unit:
        raise Thrown("UnsupportedTemporalTypeException", f"[{field}] cannot be set")
    if field in ("MILLI_OF_SECOND", "MICRO_OF_SECOND"):
        return _with(moment, "NANO_OF_SECOND", whole(value) * UNIT_NANOS[unit])
    wall_clock = plus(
        LocalDateTime((local_seconds(moment.moment), moment.moment[1], UTC)),
        whole(value) - read(moment),
        unit,
    )
    if read(wall_clock) != value:
        raise Thrown("DateTimeException", f"Invalid value for {field}: {value}")
    return type(moment)(calendar.at_local(moment.moment, *wall_clock.moment[:2]))


def _toward(direction: int, least: int) -> Function:
    def adjuster(day: Named) -> Function:
        return lambda t: plus(
            t, ((day.value - t.date.weekday) * direction - least) % 7 + least, "DAYS", direction
        )

    return adjuster


def _first_of_month(moment: Instant) -> Any:
    return _with(moment, "DAY_OF_MONTH", 1)


def _last_of_month(moment: Instant) -> Any:
    return _with(moment, "DAY_OF_MONTH", month_length(*moment.date[:2]))


def _time_of_day(nanos: int) -> LocalTime:
    return LocalTime((*divmod(nanos, NANOS), UTC))


def _at_time(date: Instant, first: Any, *rest: Any) -> LocalDateTime:
    clock = first.clock[3:] if isinstance(first, LocalTime) else (first, *rest)
    return local_of(*date.date[:3], *clock)


def _parse_duration(text: str) -> Duration:
    if (match := _DURATION.fullmatch(text)) is None:
        raise Thrown("DateTimeParseException", "Text cannot be parsed to a Duration")
    sign, days, hours, minutes, second_sign, seconds, fraction = match.groups("0")
    nanos = ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 * NANOS
    nanos += int(second_sign + seconds + fraction.ljust(9, "0"))
    return Duration(-nanos if sign == "-" else nanos)


def _nanos_in(amount: Any, unit: str = "NANOS") -> int:
    return amount.nanos if isinstance(amount, Duration) else whole(amount) * UNIT_NANOS[unit]


def _duration_arithmetic(unit: str) -> dict[str, Function]:
    return {
        f"plus{unit.title()}": lambda duration, amount: Duration(duration.nanos + _nanos_in(amount, unit)),
        f"minus{unit.title()}": lambda duration, amount: Duration(duration.nanos - _nanos_in(amount, unit)),
    }


def _period_between(start: Instant, end: Instant) -> Period:
    months = calendar.between(start.moment, end.moment, "MONTHS")
    days = calendar.between(calendar.add(start.moment, months, "MONTHS"), end.moment, "DAYS")
    return Period(divide(months, 12), months - divide(months, 12) * 12, days)


def _define_cycle(kind: str, letter: str, count: int) -> None:
    members = [named(letter, number) for number in range(1, count + 1)]

    def of(number: Any) -> Named:
        if not 1 <= whole(number) <= count:
            raise Thrown("DateTimeException", f"Invalid value for {kind}: {number}")
        return members[int(number) - 1]

    define_type(
        kind,
        of=of,
        values=lambda: members.copy(),
        valueOf=lambda name: members[list(map(str, members)).index(name)],
    )


def _letter(member: Named) -> str:
    return "E" if member.name.endswith("DAY") else "M"


def _step(member: Named, steps: int) -> Named:
    return named(_letter(member), (member.value - 1 + steps) % (7 if _letter(member) == "E" else 12) + 1)


define_type("ChronoField TemporalField", str, **{name: name for name in _FIELDS})
define_type("IsoFields", **{name: name for name in _ISO_FIELDS})
define_type("TextStyle", str, **{name: name for name in _STYLE_WIDTHS})
define_type("Temporal TemporalAccessor", Instant)
define_type("TemporalUnit", str)
define_type("TemporalAmount", (Duration, Period))
define_type("ChronoLocalDate", LocalDate)
define_type("ChronoLocalDateTime", LocalDateTime)
define_type("ChronoZonedDateTime", ZonedDateTime)
define_type(
    "TemporalAdjusters",
    firstDayOfMonth=lambda: _first_of_month,
    lastDayOfMonth=lambda: _last_of_month,
    firstDayOfNextMonth=lambda: lambda t: plus(_first_of_month(t), 1, "MONTHS"),
    firstDayOfYear=lambda: lambda t: _with(t, "DAY_OF_YEAR", 1),
    lastDayOfYear=lambda: lambda t: _last_of_month(_with(t, "MONTH_OF_YEAR", 12)),
    firstDayOfNextYear=lambda: lambda t: plus(_with(t, "DAY_OF_YEAR", 1), 1, "YEARS"),
    firstInMonth=lambda day: lambda t: _toward(1, 0)(day)(_first_of_month(t)),
    lastInMonth=lambda day: lambda t: _toward(-1, 0)(day)(_last_of_month(t)),
    next=_toward(1, 1),
    nextOrSame=_toward(1, 0),
    previous=_toward(-1, 1),
    previousOrSame=_toward(-1, 0),
)
define_type(
    "LocalTime",
    LocalTime,
    **dict.fromkeys(("MIN", "MIDNIGHT"), _time_of_day(0)),
    NOON=_time_of_day(UNIT_NANOS["HALF_DAYS"]),
    MAX=_time_of_day(DAY * NANOS - 1),
    of=lambda hour, minute, second=0, nano=0: LocalTime(
        local_of(1970, 1, 1, hour, minute, second, nano).moment
    ),
    ofSecondOfDay=lambda seconds: _with(_time_of_day(0), "SECOND_OF_DAY", seconds),
    ofNanoOfDay=lambda nanos: _with(_time_of_day(0), "NANO_OF_DAY", nanos),
    parse=lambda text, formatter=ISO_TIME: _time_of_day(
        _nano_of_day(Instant(formatter.parse(text, needs_zone=False)))
    ),
    **{"from": lambda moment: _time_of_day(_nano_of_day(moment))},
)
define_type(
    "LocalDate",
    ofYearDay=lambda year, day: _with(time.local_date(local_of(year, 1, 1).moment), "DAY_OF_YEAR", day),
    **{"from": lambda moment: time.local_date(moment.moment)},
)
define_type(
    "LocalDateTime",
    of=lambda first, second, *rest: local_of(first, second, *rest) if rest else _at_time(first, second),
    ofEpochSecond=lambda seconds, nanos, offset: LocalDateTime(
        (whole(seconds) + offset.fixed, whole(nanos), UTC)
    ),
    **{"from": lambda moment: time.local(moment.moment)},
)
define_type(
    "ZonedDateTime OffsetDateTime",
    of=lambda *parts: in_zone(
        parts[0] if len(parts) == 2 else _at_time(*parts[:2]) if len(parts) == 3 else local_of(*parts[:-1]),
        parts[-1],
    ),
    **{"from": lambda moment: ZonedDateTime(moment.moment)},
)
define_type("Year", isLeap=lambda year: month_length(whole(year), 2) == 29)
define_type(
    "Period",
    Period,
    ZERO=Period(0, 0, 0),
    of=lambda years, months, days: Period(whole(years), whole(months), whole(days)),
    ofYears=lambda years: Period(whole(years), 0, 0),
    ofMonths=lambda months: Period(0, whole(months), 0),
    ofWeeks=lambda weeks: Period(0, 0, whole(weeks) * 7),
    ofDays=lambda days: Period(0, 0, whole(days)),
    between=_period_between,
)
define_type(
    "Duration",
    ZERO=Duration(0),
    of=lambda amount, unit: Duration(_nanos_in(amount, unit)),
    ofSeconds=lambda seconds, nanos=0: Duration(whole(seconds) * NANOS + whole(nanos)),
    parse=_parse_duration,
)
define_type(
    "ZoneOffset",
    ofHoursMinutes=lambda hours, minutes: offset_zone(whole(hours) * 3600 + whole(minutes) * 60),
    ofHoursMinutesSeconds=lambda h, m, s: offset_zone(whole(h) * 3600 + whole(m) * 60 + whole(s)),
)
define_type("ZoneRules", Zone)
_define_cycle("DayOfWeek", "E", 7)
_define_cycle("Month", "M", 12)
define_methods(
    Instant,
    **{"with": _with},
    get=_get,
    getLong=lambda moment, field: Long(_get(moment, field)),
    withDayOfYear=lambda moment, day: _with(moment, "DAY_OF_YEAR", day),
    lengthOfMonth=lambda moment: month_length(*moment.date[:2]),
    lengthOfYear=lambda moment: 337 + month_length(moment.date.year, 2),
    isLeapYear=lambda moment: month_length(moment.date.year, 2) == 29,
    atTime=_at_time,
    atDate=lambda clock, date: _at_time(date, clock),
    toLocalTime=lambda moment: _time_of_day(_nano_of_day(moment)),
    toSecondOfDay=lambda moment: _nano_of_day(moment) // NANOS,
    toNanoOfDay=lambda moment: Long(_nano_of_day(moment)),
    atZoneSameInstant=in_zone,
    toZonedDateTime=lambda moment: moment,
    **dict.fromkeys(
        ("atZoneSimilarLocal", "withOffsetSameLocal"), lambda t, zone: in_zone(time.local(t.moment), zone)
    ),
    **dict.fromkeys(
        ("toOffsetDateTime", "withFixedOffsetZone"),
        lambda t: in_zone(t, offset_zone(_get(t, "OFFSET_SECONDS"))),
    ),
)
define_methods(LocalDate, until=_period_between)
for _unit in UNIT_NANOS:
    define_methods(Duration, **_duration_arithmetic(_unit))
define_methods(
    Duration,
    plus=lambda duration, amount, unit="NANOS": Duration(duration.nanos + _nanos_in(amount, unit)),
    minus=lambda duration, amount, unit="NANOS": Duration(duration.nanos - _nanos_in(amount, unit)),
    multipliedBy=lambda duration, factor: Duration(duration.nanos * whole(factor)),
    dividedBy=lambda duration, divisor: Duration(divide(duration.nanos, whole(divisor))),
    negated=lambda duration: Duration(-duration.nanos),
    isZero=lambda duration: not duration.nanos,
    compareTo=lambda left, right: sign_of_difference(left.nanos, right.nanos),
)
define_methods(
    Period,
    getYears=lambda period: period.years,
    getMonths=lambda period: period.months,
    getDays=lambda period: period.days,
    toTotalMonths=lambda period: Long(period.years * 12 + period.months),
    isZero=lambda period: period == Period(0, 0, 0),
    isNegative=lambda period: min(period.years, period.months, period.days) < 0,
)
define_methods(
    Named,
    ordinal=lambda member: member.value - 1,
    plus=_step,
    minus=lambda member, steps: _step(member, -steps),
    compareTo=lambda left, right: left.value - right.value,
    length=lambda month, is_leap: month_length(2000 if is_leap else 2001, month.value),
    getDisplayName=lambda member, style, locale: words(Token(_letter(member), _STYLE_WIDTHS[style]), locale)[
        member.value - 1
    ],
)
define_methods(
    Zone,
    getRules=lambda zone: zone,
    normalized=lambda zone: zone if zone.rules else offset_zone(zone.fixed),
    isFixedOffset=lambda zone: zone.rules is None,
    getOffset=lambda zone, moment: offset_zone(zone.offset_at(in_zone(moment, zone).moment[0])),
)
