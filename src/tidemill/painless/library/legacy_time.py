"""`Date`, `Calendar`, `TimeZone` and `SimpleDateFormat`, on top of `java.time`. The default zone is UTC."""

import re
from dataclasses import dataclass
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_printer import date_printer, iso_text
from tidemill.painless.java.values import JavaObject, Long
from tidemill.painless.library.numbers import sign_of_difference
from tidemill.painless.library.registry import define_methods, define_type
from tidemill.painless.library.time_values import Instant, ZonedDateTime, whole
from tidemill.values import calendar, time
from tidemill.values.time import Moment, Zone, zone_in_text

_UTC = time.zone_named("UTC")
_LETTERS = re.compile(r"'[^']*'|([A-Za-z])\1*|[\[\]{}#]")
# Each field of a calendar under its number in Java: its name, and its unit.
_CALENDAR_FIELDS = {
    1: ("YEAR", "YEARS"),
    2: ("MONTH", "MONTHS"),
    5: ("DAY_OF_MONTH", "DAYS"),
    6: ("DAY_OF_YEAR", "DAYS"),
    7: ("DAY_OF_WEEK", "DAYS"),
    10: ("HOUR", "HOURS"),
    11: ("HOUR_OF_DAY", "HOURS"),
    12: ("MINUTE", "MINUTES"),
    13: ("SECOND", "SECONDS"),
    14: ("MILLISECOND", "MILLIS"),
}


def _moment(millis: Any, zone: Zone) -> Moment:
    return (*divmod(whole(millis) * 10**6, time.NANOS), zone)


def _millis(moment: Moment) -> Long:
    return Long(moment[0] * 1000 + moment[1] // 10**6)


@dataclass(unsafe_hash=True)
class Date(JavaObject):
    millis: int

    def __str__(self) -> str:
        return date_printer("EEE MMM dd HH:mm:ss z yyyy")(*_moment(self.millis, _UTC))

    def to_json(self) -> str:
        return iso_text(*_moment(self.millis, _UTC), least_digits=3)


@dataclass
class Calendar(JavaObject):
    moment: Moment

    def __str__(self) -> str:
        return iso_text(*self.moment, least_digits=3)

    def get(self, field: int) -> int:
        local = ZonedDateTime(self.moment)
        year, month, day, hour, minute, second, nanos = local.clock
        days = (day, local.date.day_of_year, local.date.weekday % 7 + 1)
        values = (year, month - 1, *days, hour % 12, hour, minute, second, nanos // 10**6)
        return values[list(_CALENDAR_FIELDS).index(field)]

    def add(self, field: int, amount: int) -> None:
        self.moment = calendar.add(self.moment, whole(amount), _CALENDAR_FIELDS[field][1])


class SimpleDateFormat(JavaObject):
    def __init__(self, pattern: str, locale: str = "") -> None:
        self.pattern, self.locale, self.zone = pattern, locale, _UTC
        date_printer(self._modern(for_reading=False), locale)

    def __str__(self) -> str:
        return self.pattern

    def _modern(self, *, for_reading: bool) -> str:
        """The pattern in the letters of `java.time`. Numbers that stand apart are read in any width."""

        def translate(match: re.Match[str]) -> str:
            letter, text = match[1], match[0]
            if not letter:
                return text if text.startswith("'") else f"'{text}'"
            if letter == "S" and len(text) != 3:
                raise Thrown("IllegalArgumentException", "milliseconds must be written [SSS]")
            neighbours = (
                self.pattern[max(match.start() - 1, 0) : match.start()] + self.pattern[match.end() :][:1]
            )
            if (
                for_reading
                and letter in "MdHhKkms"
                and len(text) == 2
                and not re.search("[yMdHhKkmsS]", neighbours)
            ):
                return letter
            return {"u": "e", "a": "a", "Z": "Z"}.get(letter, text[:4])

        return _LETTERS.sub(translate, self.pattern)

    def format(self, date: Any) -> str:
        moment = _moment(date.millis if isinstance(date, Date) else date, self.zone)
        return date_printer(self._modern(for_reading=False), self.locale)(*moment)

    def parse(self, text: str) -> Date:
        pattern = self._modern(for_reading=True)
        if moment := date_parser(pattern, self.zone, self.locale, this_year=False, ignores_case=True)(text):
            return Date(_millis(moment))
        raise Thrown("ParseException", f'Unparseable date: "{text}"')


def _time_zone(name: Any) -> Zone:
    try:
        return name if isinstance(name, Zone) else zone_in_text(name)
    except ValueError:
        return time.zone_named("GMT")  # as Java has it


define_type(
    "Date",
    Date,
    new=lambda millis=None: Date(_millis(time.now()) if millis is None else whole(millis)),
    **{"from": lambda instant: Date(_millis(instant.moment))},
)
define_methods(
    Date,
    getTime=lambda date: Long(date.millis),
    setTime=lambda date, millis: setattr(date, "millis", whole(millis)),
    toInstant=lambda date: Instant(_moment(date.millis, time.UTC)),
    before=lambda date, other: date.millis < other.millis,
    after=lambda date, other: date.millis > other.millis,
    compareTo=lambda date, other: sign_of_difference(date.millis, other.millis),
)
define_type("TimeZone", Zone, getTimeZone=_time_zone, getDefault=lambda: _UTC)
define_methods(Zone, getID=lambda zone: zone.id, toZoneId=lambda zone: zone)
define_type(
    "Calendar GregorianCalendar",
    Calendar,
    **dict.fromkeys(("getInstance", "new"), lambda zone=_UTC: Calendar((*time.now()[:2], _time_zone(zone)))),
    **{name: field for field, (name, _) in _CALENDAR_FIELDS.items()},
    DATE=5,
    **{name.upper(): number for number, name in enumerate(time.MONTHS)},
    **{name.upper(): (number + 1) % 7 + 1 for number, name in enumerate(time.WEEKDAYS)},
)
define_methods(
    Calendar,
    get=Calendar.get,
    add=Calendar.add,
    set=lambda c, field, value: c.add(field, whole(value) - c.get(field)),
    getTime=lambda c: Date(_millis(c.moment)),
    getTimeInMillis=lambda c: _millis(c.moment),
    setTime=lambda c, date: setattr(c, "moment", _moment(date.millis, c.moment[2])),
    setTimeInMillis=lambda c, millis: setattr(c, "moment", _moment(millis, c.moment[2])),
    getTimeZone=lambda c: c.moment[2],
    setTimeZone=lambda c, zone: setattr(c, "moment", (*c.moment[:2], _time_zone(zone))),
    toInstant=lambda c: Instant((c.moment[0], c.moment[1], time.UTC)),
    toZonedDateTime=lambda c: ZonedDateTime(c.moment),
)
define_type(
    "SimpleDateFormat", SimpleDateFormat, new=lambda pattern, locale="": SimpleDateFormat(pattern, locale)
)
define_type("DateFormat", SimpleDateFormat)
define_methods(
    SimpleDateFormat,
    format=SimpleDateFormat.format,
    parse=SimpleDateFormat.parse,
    toPattern=lambda format: format.pattern,
    getTimeZone=lambda format: format.zone,
    setTimeZone=lambda format, zone: setattr(format, "zone", _time_zone(zone)),
)
