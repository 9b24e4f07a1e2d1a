"""Adding, rounding and measuring time in units from nanoseconds to years.

Units from days upward follow the wall clock, so a day may last 23 hours. Smaller ones are exact.
"""

import re

from tidemill.values.time import DAY, NANOS, Moment, civil, epoch_day, month_length

UNIT_NANOS = {
    "NANOS": 1,
    "MICROS": 10**3,
    "MILLIS": 10**6,
    "SECONDS": NANOS,
    "MINUTES": 60 * NANOS,
    "HOURS": 3600 * NANOS,
    "HALF_DAYS": DAY * NANOS // 2,
    "DAYS": DAY * NANOS,
    "WEEKS": 7 * DAY * NANOS,
}
UNIT_MONTHS = {"MONTHS": 1, "YEARS": 12, "DECADES": 120, "CENTURIES": 1200, "MILLENNIA": 12_000}
_FIRST_MONDAY = 4 * DAY * NANOS
_OPERATION = re.compile(r"(/|[+-][0-9]{0,9})([yMwdhHms])")
_UNIT_LETTERS = {unit[0].lower(): unit for unit in ("YEARS", "WEEKS", "DAYS", "HOURS", "MINUTES", "SECONDS")}
_UNIT_LETTERS |= {"M": "MONTHS", "H": "HOURS"}


def divide(dividend: int, divisor: int) -> int:
    """Division that rounds toward zero."""
    return dividend // divisor if (dividend < 0) == (divisor < 0) else -(-dividend // divisor)


def local_seconds(moment: Moment) -> int:
    seconds, _, zone = moment
    return seconds + zone.offset_at(seconds)


def at_local(moment: Moment, local: int, nanos: int) -> Moment:
    """Another wall-clock time in the zone of `moment`, keeping its offset where the zone allows."""
    seconds, _, zone = moment
    offset = zone.offset_at(seconds)
    return local - offset if zone.offset_at(local - offset) == offset else zone.to_epoch(local), nanos, zone


def add(moment: Moment, amount: int, unit: str) -> Moment:
    seconds, nanos, zone = moment
    local = local_seconds(moment)
    if unit in UNIT_MONTHS:
        date = civil(local // DAY)
        year, month = divmod(date.year * 12 + date.month - 1 + amount * UNIT_MONTHS[unit], 12)
        day = epoch_day(year, month + 1, min(date.day, month_length(year, month + 1)))
        return at_local(moment, day * DAY + local % DAY, nanos)
    carried, nanos = divmod(nanos + amount * UNIT_NANOS[unit], NANOS)
    return (
        at_local(moment, local + carried, nanos)
        if unit in ("DAYS", "WEEKS")
        else (seconds + carried, nanos, zone)
    )


def start_of(moment: Moment, unit: str) -> Moment:
    """Weeks start on Monday."""
    local = local_seconds(moment)
    if unit in UNIT_MONTHS:
        date = civil(local // DAY)
        return at_local(moment, epoch_day(date.year, date.month if unit == "MONTHS" else 1, 1) * DAY, 0)
    nanos = local * NANOS + moment[1]
    return at_local(moment, *divmod(nanos - (nanos - _FIRST_MONDAY) % UNIT_NANOS[unit], NANOS))


def date_math(moment: Moment, operations: str, *, round_up: bool = False) -> Moment:
    """Apply steps such as `+1d/M`. With `round_up`, `/M` gives the last nanosecond of the month."""
    if _OPERATION.sub("", operations):
        raise ValueError(f"[{operations}] is not date math")
    for operator, letter in _OPERATION.findall(operations):
        unit = _UNIT_LETTERS[letter]
        if operator != "/":
            moment = add(moment, int(operator if operator[1:] else operator + "1"), unit)
        elif round_up:
            moment = add(add(start_of(moment, unit), 1, unit), -1, "NANOS")
        else:
            moment = start_of(moment, unit)
    return moment


def between(start: Moment, end: Moment, unit: str) -> int:
    """The number of whole units from `start` to `end`."""
    if unit not in ("DAYS", "WEEKS", *UNIT_MONTHS):
        return divide((end[0] - start[0]) * NANOS + end[1] - start[1], UNIT_NANOS[unit])
    first, last = local_seconds(start), local_seconds((end[0], end[1], start[2]))
    if unit in UNIT_NANOS:
        return divide((last - first) * NANOS + end[1] - start[1], UNIT_NANOS[unit])

    def position(local: int, nanos: int) -> int:
        """Time on a calendar whose months all have 32 days."""
        date = civil(local // DAY)
        return (((date.year * 12 + date.month) * 32 + date.day) * DAY + local % DAY) * NANOS + nanos

    return divide(position(last, end[1]) - position(first, start[1]), 32 * DAY * NANOS * UNIT_MONTHS[unit])
