"""Date functions. A date is ISO 8601 text or milliseconds since 1970; one that makes no sense gives NULL."""

import time
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import count
from typing import ParamSpec, TypeVar

from tidemill.query.functions.date_fields import NUMBERS
from tidemill.query.functions.date_formats import layout, layout_like, read_date
from tidemill.query.functions.table import Array, Context, Number, check_size, scalar
from tidemill.query.functions.zoned_time import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    DateError,
    ZonedTime,
    zone_named,
)
from tidemill.values.time import WEEKDAYS, month_length

MAX_RANGE_DATES = 100_000

_NANOS = {"millisecond": MILLISECOND, "second": SECOND, "minute": MINUTE, "hour": HOUR}
_DAYS = {"day": 1, "week": 7}
_MONTHS = {
    "calendar_month": 1,
    "month": 1,
    "quarter": 3,
    "year": 12,
    "decade": 120,
    "century": 1200,
    "millennium": 12_000,
}
_PLAIN_PARTS = (
    *("year", "quarter", "month", "day", "hour", "minute", "second"),
    *("day_of_year", "day_of_week", "iso_year", "iso_week", "iso_dow"),
)
_PARTS: dict[str, Callable[[ZonedTime], int]] = {
    **{part: NUMBERS[part][0] for part in _PLAIN_PARTS},
    "calendar_month": NUMBERS["month"][0],
    "doy": NUMBERS["day_of_year"][0],
    "dow": NUMBERS["day_of_week"][0],
    "millennium": lambda moment: int(moment.date.year / 1000) + 1,
    "century": lambda moment: int(moment.date.year / 100) + 1,
    "decade": lambda moment: int(moment.date.year / 10),
    "week": lambda moment: (moment.date.day_of_year + 6) // 7,
    "millisecond": lambda moment: moment.nanos % SECOND // MILLISECOND,
    "timezone": lambda moment: moment.offset,
    "timezone_hour": lambda moment: int(moment.offset / 3600),
    "timezone_minute": lambda moment: int(moment.offset / 60) - 60 * int(moment.offset / 3600),
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _dated(
    *names: str, deterministic: bool = True
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Enter a function whose result is NULL if it raises `DateError`."""

    def enter(body: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @scalar(*names, deterministic=deterministic)
        @wraps(body)
        def or_null(*arguments: Arguments.args, **none: Arguments.kwargs) -> Result | None:
            try:
                return body(*arguments, **none)
            except DateError:
                return None

        return body

    return enter


def _part(moment: ZonedTime, part: str) -> int:
    if part.lower() not in _PARTS:
        raise DateError(part)
    return _PARTS[part.lower()](moment)


def _add(moment: ZonedTime, amount: int, part: str) -> ZonedTime:
    """Hours and less are lengths of time. Days and more move the calendar and keep the time of day."""
    part, date = part.lower(), moment.date
    if part in _NANOS:
        return ZonedTime.at(moment.nanos + amount * _NANOS[part], moment.zone)
    if part not in _DAYS and part not in _MONTHS:
        raise DateError(part)
    year, month = divmod(moment.date.year * 12 + date.month - 1 + amount * _MONTHS.get(part, 0), 12)
    day = date.day + amount * _DAYS.get(part, 0)
    if part == "calendar_month":  # Never spills into the next month, and a last day stays a last day.
        last_day = month_length(year, month + 1)
        day = last_day if day == month_length(moment.date.year, date.month) else min(day, last_day)
    return ZonedTime.on(year, month + 1, day, moment.local_nanos % DAY, moment.zone)


def _truncate(moment: ZonedTime, part: str) -> ZonedTime:
    part, date = part.lower(), moment.date
    if part in _NANOS:
        return ZonedTime.at(moment.nanos - moment.local_nanos % _NANOS[part], moment.zone)
    if part in _MONTHS:
        months = moment.date.year * 12 + date.month - 1
        return ZonedTime.on(0, months - months % _MONTHS[part] + 1, 1, 0, moment.zone)
    days_back = {"day": 0, "week": date.weekday % 7, "iso_week": date.weekday - 1}.get(part)
    if days_back is None:
        raise DateError(part)
    return ZonedTime.on(moment.date.year, date.month, date.day - days_back, 0, moment.zone)


def _difference(later: ZonedTime, earlier: ZonedTime, part: str) -> int:
    """The boundaries crossed on the first date's clock, so 23:59 is a day before 00:01."""
    part = part.lower()
    earlier = ZonedTime.at(earlier.nanos, later.zone)
    if part in _NANOS:
        east = later.offset * SECOND
        return (later.nanos + east) // _NANOS[part] - (earlier.nanos + east) // _NANOS[part]
    if part in _DAYS:
        return int((later.local_nanos // DAY - earlier.local_nanos // DAY) / _DAYS[part])
    if part not in _MONTHS:
        raise DateError(part)
    unit = min(_MONTHS[part], 12)
    first, second = ((moment.date.year * 12 + moment.date.month - 1) // unit for moment in (later, earlier))
    return int((first - second) / (_MONTHS[part] // unit))


def _steps(start: ZonedTime, end: ZonedTime, part: str, step: int) -> Iterator[ZonedTime]:
    moment = start
    for taken in count(1):
        if (end.nanos - moment.nanos) * (step or 1) <= 0:
            return
        yield moment
        if step == 0:
            return
        try:
            moment = _add(start, step * taken, part) if part == "calendar_month" else _add(moment, step, part)
        except DateError:  # The step passed the year 9999.
            return


def _range(start: ZonedTime, end: ZonedTime, part: str, step: int | None) -> list[ZonedTime]:
    if step is None:
        step = -1 if start.nanos > end.nanos else 1
    check_size(_difference(end, start, part) / step if step else 0, MAX_RANGE_DATES, "DATE_RANGE")
    return list(_steps(start, end, part.lower(), step))


@_dated("millis_to_tz", "millis_to_zone_name")
def millis_to_zone(millis: Number, zone: str, format: str = "") -> str:
    return layout(format).write(ZonedTime.from_millis(millis, zone_named(zone)))


@_dated("millis_to_str", "millis_to_local", "millis_to_utc")
def millis_to_text(millis: Number, format: str = "") -> str:
    return layout(format).write(ZonedTime.from_millis(millis))


@_dated("str_to_millis", "millis")
def text_to_millis(date: str, format: str = "") -> int:
    return read_date(date, format).millis


@_dated("str_to_tz", "str_to_zone_name")
def text_to_zone(date: str, zone: str, format: str = "", output_format: str | None = None) -> str:
    try:
        moment = read_date(date, format)
    except DateError:
        if output_format is not None:
            raise
        moment = read_date(date)  # A lone format may be meant for the output only.
    wanted = format if output_format is None else output_format
    written = layout(wanted) if format or wanted else layout_like(date)
    return written.write(ZonedTime.at(moment.nanos, zone_named(zone)))


@_dated("str_to_utc")
def text_to_utc(date: str, format: str = "", output_format: str | None = None) -> str:
    return text_to_zone(date, "UTC", format, output_format)


@_dated("date_format_str")
def reformat(date: str, format: str, output_format: str | None = None) -> str:
    if output_format is None:
        return layout(format).write(read_date(date))
    return layout(output_format).write(read_date(date, format))


@_dated("now_millis", deterministic=False)
def now_millis(context: Context) -> Number:
    return context.now_millis


@_dated("now_str", "now_local", "now_utc", deterministic=False)
def now_text(context: Context, format: str = "") -> str:
    return millis_to_text(context.now_millis, format)


@_dated("now_tz", deterministic=False)
def now_in_zone(context: Context, zone: str, format: str = "") -> str:
    return millis_to_zone(context.now_millis, zone, format)


@_dated("clock_millis", deterministic=False)
def clock_millis() -> Number:
    return time.time_ns() // 1000 / 1000


@_dated("clock_str", "clock_local", "clock_utc", deterministic=False)
def clock_text(format: str = "") -> str:
    return millis_to_text(clock_millis(), format)


@_dated("clock_tz", deterministic=False)
def clock_in_zone(zone: str, format: str = "") -> str:
    return millis_to_zone(clock_millis(), zone, format)


@_dated("date_part_str")
def part_of_text(date: str, part: str) -> int:
    return _part(read_date(date), part)


@_dated("date_part_millis")
def part_of_millis(millis: Number, part: str, zone: str = "UTC") -> int:
    return _part(ZonedTime.from_millis(millis, zone_named(zone)), part)


@_dated("weekday_str")
def weekday_of_text(date: str) -> str:
    return WEEKDAYS[read_date(date).date.weekday - 1]


@_dated("weekday_millis")
def weekday_of_millis(millis: Number, zone: str = "UTC") -> str:
    return WEEKDAYS[ZonedTime.from_millis(millis, zone_named(zone)).date.weekday - 1]


@_dated("date_add_str")
def add_to_text(date: str, amount: int, part: str) -> str:
    return layout_like(date).write(_add(read_date(date), amount, part))


@_dated("date_add_millis")
def add_to_millis(millis: Number, amount: int, part: str) -> int:
    return _add(ZonedTime.from_millis(millis), amount, part).millis


@_dated("date_trunc_str")
def truncate_text(date: str, part: str, format: str = "") -> str:
    written = layout(format) if format else layout_like(date)
    return written.write(_truncate(written.read(date), part))


@_dated("date_trunc_millis")
def truncate_millis(millis: Number, part: str) -> int:
    return _truncate(ZonedTime.from_millis(millis), part).millis


@_dated("date_diff_str")
def difference_of_texts(later: str, earlier: str, part: str) -> int:
    return _difference(read_date(later), read_date(earlier), part)


@_dated("date_diff_millis")
def difference_of_millis(later: Number, earlier: Number, part: str) -> int:
    return _difference(ZonedTime.from_millis(later), ZonedTime.from_millis(earlier), part)


@_dated("date_diff_abs_str")
def distance_of_texts(first: str, second: str, part: str) -> int:
    return abs(difference_of_texts(first, second, part))


@_dated("date_diff_abs_millis")
def distance_of_millis(first: Number, second: Number, part: str) -> int:
    return abs(difference_of_millis(first, second, part))


@_dated("date_range_str")
def range_of_texts(start: str, end: str, part: str, step: int | None = None) -> Array:
    return list(map(layout_like(start).write, _range(read_date(start), read_date(end), part, step)))


@_dated("date_range_millis")
def range_of_millis(start: Number, end: Number, part: str, step: int | None = None) -> Array:
    return [
        moment.millis
        for moment in _range(ZonedTime.from_millis(start), ZonedTime.from_millis(end), part, step)
    ]
