"""`histogram` and `date_histogram`."""

import math
import re
from abc import abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial, reduce
from operator import itemgetter
from typing import TYPE_CHECKING

from tidemill.painless.java.values import to_text
from tidemill.query.syntax import tree as s
from tidemill.query.syntax.tree import Literal, operation
from tidemill.search.aggregations.model import MAX_BUCKETS, Bucket, Key, too_many_buckets
from tidemill.search.aggregations.terms import KEY, ByValue
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries.fields import QUANTITY
from tidemill.search.queries.target import Target
from tidemill.search.refusals import flag, members, whole_number
from tidemill.text import tree as t
from tidemill.values import calendar
from tidemill.values.json import Json
from tidemill.values.time import DAY, UTC, Zone, civil

if TYPE_CHECKING:
    from tidemill.text.snapshot import Matches

# A zone whose offsets span more steps than this is grouped by single steps.
MAX_STARTS_OF_DAY = 6

_OPTIONS = (
    "field",
    "missing",
    "format",
    "offset",
    "order",
    "keyed",
    "min_doc_count",
    "extended_bounds",
    "hard_bounds",
)
_UNIT_MILLIS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 1000 * DAY}
_SHORT_UNITS = {"SECONDS": "s", "MINUTES": "m", "HOURS": "h"}
_CALENDAR_UNITS = {
    name: unit
    for unit, names in {
        ("SECONDS", 1): "second 1s",
        ("MINUTES", 1): "minute 1m",
        ("HOURS", 1): "hour 1h",
        ("DAYS", 1): "day 1d",
        ("WEEKS", 1): "week 1w",
        ("MONTHS", 1): "month 1M",
        ("MONTHS", 3): "quarter 1q",
        ("YEARS", 1): "year 1y",
    }.items()
    for name in names.split()
}


class _Histogram(ByValue):
    """Keys are whole numbers."""

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self.read_interval()
        self._least = whole_number(options.get("min_doc_count", 0), "min_doc_count")
        self._is_keyed = flag(options.get("keyed", False), "keyed")
        self._extended = [self.padded_to(end) for end in self._bounds("extended_bounds") if end is not None]
        self._hard = self._bounds("hard_bounds")

    def _bounds(self, name: str) -> list[Json]:
        written = members(self.options.get(name, {}), name, ("min", "max"))
        return [
            None if written.get(end) is None else self.values.parsed(written[end]) for end in ("min", "max")
        ]

    @abstractmethod
    def read_interval(self) -> None: ...

    @abstractmethod
    def containing(self, value: Json) -> int: ...

    @abstractmethod
    def start(self, key: int) -> Json: ...

    @abstractmethod
    def following(self, key: int) -> int: ...

    @abstractmethod
    def is_within(self, key: int) -> bool:
        """For `hard_bounds`."""

    def padded_to(self, bound: Json) -> int:
        return self.containing(bound)

    def key_of(self, value: Json) -> Key:
        key = self.containing(value)
        return key if self.is_within(key) else None

    def query(self, key: Key, target: Target) -> t.Query:
        return self.values.having(target, self.start(key), self.start(self.following(key)))

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        kept = {key: bucket for key, bucket in buckets.items() if bucket.count >= self._least}
        if not self._least and (ends := [*kept, *self._extended]):
            key, last = min(ends), max(ends)
            while key <= last:
                if key not in kept:
                    kept[key] = Bucket()
                if len(kept) > MAX_BUCKETS:
                    raise too_many_buckets()
                key = self.following(key)
        if self.order[0][0] == KEY:
            return sorted(kept.items(), key=itemgetter(0), reverse=self.order[0][1])
        return self.in_order(kept.items())

    def shown_key(self, key: Key) -> dict[str, Json]:
        start = self.start(key)
        text = self.values.is_date and self.values.text(start)
        return {"key_as_string": text, "key": start} if text else {"key": start}

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        buckets = [self.shown_key(key) | bucket for key, bucket in shown]
        if self._is_keyed:
            return {"buckets": {each.get("key_as_string", to_text(each["key"])): each for each in buckets}}
        return {"buckets": buckets}


class Histogram(_Histogram):
    """A key counts intervals from the offset."""

    OPTIONS = (*_OPTIONS, "interval")
    UNMAPPED_KIND = QUANTITY

    def read_interval(self) -> None:
        self._interval = float(read_number(self.options.get("interval", 0)))
        self._offset = float(read_number(self.options.get("offset", 0)))
        if self._interval < 1e-100:
            raise ValueError("[interval] must be above 0")

    def coarse(self, value: s.Expr, target: Target) -> tuple[s.Expr, Callable[[Json], Json]]:
        if self.values.units_per_value(target) > 1:
            return super().coarse(value, target)
        shifted = operation("-", value, Literal(self._offset)) if self._offset else value
        number = s.Call("floor", (operation("/", shifted, Literal(self._interval)),))
        return number, lambda key: self.start(key) + self._interval / 2

    def containing(self, value: Json) -> int:
        try:
            return math.floor(float(value - self._offset) / self._interval)
        except OverflowError:
            raise too_many_buckets() from None

    def start(self, key: int) -> float:
        return key * self._interval + self._offset

    def following(self, key: int) -> int:
        return key + 1

    def is_within(self, key: int) -> bool:
        start, (low, high) = key * self._interval, self._hard
        return (low is None or low <= start) and (high is None or start <= high)


class DateHistogram(_Histogram):
    """A key is the first millisecond of its bucket."""

    OPTIONS = (*_OPTIONS, "calendar_interval", "fixed_interval", "time_zone")
    UNMAPPED_KIND = "date"

    def read_interval(self) -> None:
        options, zone = self.options, self.values.zone
        if ("calendar_interval" in options) == ("fixed_interval" in options):
            raise ValueError("it needs either a [calendar_interval] or a [fixed_interval]")
        self._unit = _CALENDAR_UNITS.get(str(options.get("calendar_interval")))
        if "fixed_interval" in options:
            self._length = _duration(options["fixed_interval"], "fixed_interval")
        elif self._unit:
            self._length = _UNIT_MILLIS[_SHORT_UNITS.get(self._unit[0], "d")]
        else:
            raise ValueError(f"a [calendar_interval] must be one of {list(_CALENDAR_UNITS)}")
        if self._length <= 0:
            raise ValueError("[fixed_interval] must be above 0")
        offset = options.get("offset", 0)
        self._offset = offset if type(offset) is int else _duration(offset, "offset")
        self._ends: dict[int, int] = {}  # of the buckets met so far, as rounding in a zone is slow
        self._latest = (0, 0)  # the bucket that was last looked for
        # Where all buckets are equally long, they start at the multiples of that, less this.
        is_even = zone.rules is None and (self._unit is None or self._unit[0] in (*_SHORT_UNITS, "DAYS"))
        self._shift = 1000 * zone.fixed - self._offset if is_even else None
        # No bucket starts inside a step.
        self._step = math.gcd(self._length, self._offset, 1000 * _offset_step(zone))

    def coarse(self, value: s.Expr, target: Target) -> tuple[s.Expr, Callable[[Json], Json]]:
        if (units := self.values.units_per_value(target)) > 1:  # too large to divide exactly
            return operation("-", value, operation("%", value, Literal(self._step * units))), int

        def floored(step: int) -> s.Expr:
            return s.Call("floor", (operation("/", value, Literal(step)),))

        if self.values.zone.rules is None:
            return floored(self._step), lambda number: int(number) * self._step
        # Over all of the zone's offsets, a bucket can start at only a few places within each `length` of
        # UTC: a day in Berlin at 22:00 or 23:00. The expression counts how many of those have passed since
        # 1970, which makes far fewer groups than single steps do.
        offsets, length = _offsets(self.values.zone), self._length
        shifts = range(1000 * min(offsets) - self._offset, 1000 * max(offsets) - self._offset + 1, self._step)
        if len(shifts) > min(MAX_STARTS_OF_DAY, length // self._step):
            shifts, length = range(1), self._step
        starts = sorted(length - shift % length for shift in shifts)
        passed: list[s.Expr] = [
            s.Call("idiv", (operation("+", value, Literal(length - at)), Literal(length))) for at in starts
        ]
        # Before 1970 a zone's offset may be any number of seconds.
        early_step = math.gcd(self._step, 1000)

        def moment(number: Json) -> int:
            if number <= 0:
                return int(number) * early_step
            days, place = divmod(int(number) - 1, len(starts))
            return days * length + starts[place]

        early = operation("<", value, Literal(0)), floored(early_step)
        return s.Case((early,), reduce(partial(operation, "+"), passed)), moment

    def counted(self, matches: "Matches", target: Target, among: t.Term | None) -> dict[Key, int] | None:
        """Its buckets are ranges, so the text index may have their counts."""
        if (steps := matches.steps(self.values.field(target), self._step, among)) is None:
            return None
        starts, sizes, first = list(steps), list(steps.values()), 0
        if self.values.zone.rules is not None and starts and starts[0] < 0:
            return None  # before 1970 a bucket may start inside a step
        if self._shift is not None and self._step == self._length and self._hard == [None, None]:
            return steps
        counts = Counter[int]()
        while first < len(starts):
            key = self.containing(starts[first])
            end = bisect_left(starts, self.following(key), first + 1)
            if self.is_within(key):
                counts[key] += sum(sizes[first:end])
            first = end
        return counts

    def containing(self, value: Json) -> int:
        if self._shift is not None:
            return int(value) - (int(value) + self._shift) % self._length
        # Rows mostly come in the order of time, so it is in the same bucket or the next.
        key, end = self._latest
        if not key <= value < end:
            key = end if key < end <= value < self.following(end) else self._rounded(value)
            self._latest = key, self.following(key)
        return key

    def padded_to(self, bound: Json) -> int:
        """Elasticsearch rounds such a bound as if there were no offset, and then adds it."""
        return self._rounded(bound + self._offset)

    def _rounded(self, value: Json) -> int:
        zone, (seconds, millis) = self.values.zone, divmod(int(value) - self._offset, 1000)
        local, millis = divmod(self._local_start(1000 * (seconds + zone.offset_at(seconds)) + millis), 1000)
        if self._unit and self._unit[0] not in _SHORT_UNITS:
            return 1000 * zone.to_epoch(local) + self._offset  # of two midnights, the first
        start, _, _ = calendar.at_local((seconds, 0, zone), local, 0)
        if not (skipped := start + zone.offset_at(start) - local):
            return 1000 * start + millis + self._offset
        # The clocks skipped the start. A fixed interval starts as they change, and an hour joins the last.
        around = range(start - skipped, start + 1)
        change = 1000 * around[bisect_left(around, zone.offset_at(start), key=zone.offset_at)] + self._offset
        return self._rounded(change - 1) if self._unit else change

    def _local_start(self, local: int) -> int:
        """Both are milliseconds on the zone's clocks."""
        if self._unit is None:
            return local - local % self._length
        unit, count = self._unit
        start = calendar.start_of((local // 1000, 0, UTC), unit)
        if count > 1:
            start = calendar.add(start, -((civil(start[0] // DAY).month - 1) % count), unit)
        return 1000 * start[0]

    def start(self, key: int) -> int:
        return key

    def following(self, key: int) -> int:
        if self._shift is not None:
            return key + self._length
        if key not in self._ends:
            if len(self._ends) > MAX_BUCKETS:
                self._ends.clear()
            self._ends[key] = self._end(key)
        return self._ends[key]

    def _end(self, key: int) -> int:
        is_long = self._unit is not None and self._unit[0] in calendar.UNIT_MONTHS
        stride = 28 * self._length if is_long else self._length
        # Months differ in length, and a change of the clocks may stretch any bucket.
        moment = key + stride
        while (found := self._rounded(moment)) <= key:
            moment += (stride + 1) // 2
        while (passed := self._rounded(found - 1)) > key:  # or shorten one
            found = passed
        return found

    @cached_property
    def _hard_ends(self) -> tuple[float, float]:
        """Elasticsearch rounds them as if there were no offset."""
        low, high = (None if end is None else self.padded_to(end) - self._offset for end in self._hard)
        return -math.inf if low is None else low, math.inf if high is None else high

    def is_within(self, key: int) -> bool:
        first, end = self._hard_ends
        return first <= key < end


def _duration(written: Json, name: str) -> int:
    match = re.fullmatch(r"([+-]?[0-9]{1,10})(ms|[smhd])", str(written))
    if match is None:
        raise ValueError(f"[{name}] must be a time such as 30s or 12h, not [{written}]")
    return int(match[1]) * _UNIT_MILLIS[match[2]]


@lru_cache(64)
def _offsets(zone: Zone) -> frozenset[int]:
    """All that the zone has had since 1970, in seconds."""
    return frozenset(zone.offset_at(day * DAY) for day in range(0, 70 * 365, 7))


def _offset_step(zone: Zone) -> int:
    """Seconds that divide each offset of the zone since 1970, and the times of its changes."""
    if zone.rules is None:
        return zone.fixed
    return math.gcd(3600, *_offsets(zone))
