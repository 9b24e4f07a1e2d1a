"""Aggregate functions, as accumulators that take their values a batch at a time."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from tidemill.query.functions.arithmetic import double, narrow
from tidemill.query.functions.table import NUMBERS, Number
from tidemill.query.sorting import sorted_in_parts
from tidemill.values.collation import MISSING, group_key, have_native_order, sort_key
from tidemill.values.json import Json


class Accumulator(Protocol):
    def add(self, values: Sequence[Json]) -> None:
        """Take more values, of any type; those that the aggregate ignores are skipped."""

    def result(self) -> Json:
        """The aggregate so far. More values may follow, as they do in a growing window."""


def numbers_in(values: Sequence[Json]) -> Sequence[Number]:
    if NUMBERS.issuperset(map(type, values)):
        return values
    return [value for value in values if type(value) in NUMBERS]


class Count:
    def __init__(self) -> None:
        self.count = 0

    def add(self, values: Sequence[Json]) -> None:
        self.count += len([None for value in values if value is not None and value is not MISSING])

    def result(self) -> Json:
        return self.count


class CountNumbers(Count):
    def add(self, values: Sequence[Json]) -> None:
        self.count += len(numbers_in(values))


class Sum:
    """Integers add up exactly, and doubles with a single rounding, so their order does not matter."""

    def __init__(self) -> None:
        self.count = self.whole = 0
        self.doubles: list[float] = []  # their sum so far, and what rounding has left out of it

    def add(self, values: Sequence[Json]) -> None:
        numbers = numbers_in(values)
        self.count += len(numbers)
        self.whole += sum([number for number in numbers if type(number) is int])
        if doubles := [number for number in numbers if type(number) is float]:
            total = _rounded_sum(doubles := doubles + self.doubles)
            self.doubles = [total, _rounded_sum([*doubles, -total])] if math.isfinite(total) else [total]

    @property
    def total(self) -> Number:
        return _rounded_sum([*self.doubles, double(self.whole)]) if self.doubles else narrow(self.whole)

    def result(self) -> Json:
        return self.total if self.count else None


def _rounded_sum(doubles: list[float]) -> float:
    try:
        return math.fsum(doubles)
    except (OverflowError, ValueError):  # It refuses to give an infinity or NaN.
        return sum(doubles)


class Average(Sum):
    def result(self) -> Json:
        return double(self.total) / self.count if self.count else None


class Extreme:
    def __init__(self, pick: Callable[..., Json]) -> None:
        self.pick = pick
        self.best: Json = None

    def add(self, values: Sequence[Json]) -> None:
        if self.best is not None:
            values = [self.best, *values]
        if values and have_native_order(values):
            self.best = self.pick(values)
        else:
            valued = [value for value in values if value is not None and value is not MISSING]
            self.best = self.pick(valued, key=sort_key, default=None)

    def result(self) -> Json:
        return self.best


class Variance:
    """Keeps the mean and the squared deviations from it, which stay accurate where a sum of squares fails."""

    def __init__(self, *, sample: bool, of_one: int | None, root: bool) -> None:
        self.sample, self.of_one, self.root = sample, of_one, root
        self.count = 0
        self.mean = self.squares = 0.0

    def add(self, values: Sequence[Json]) -> None:
        numbers = list(map(double, numbers_in(values)))
        if not numbers:
            return
        mean = sum(numbers) / len(numbers)
        shift, share = mean - self.mean, len(numbers) / (self.count + len(numbers))
        self.squares += sum((n - mean) * (n - mean) for n in numbers) + self.count * share * shift * shift
        self.mean += shift * share
        self.count += len(numbers)

    def result(self) -> Json:
        if self.count < 2:
            return self.of_one if self.count else None
        variance = self.squares / (self.count - 1 if self.sample else self.count)
        return math.sqrt(variance) if self.root else variance


class Median:
    def __init__(self) -> None:
        self.numbers: list[Number] = []

    def add(self, values: Sequence[Json]) -> None:
        self.numbers += numbers_in(values)

    def result(self) -> Json:
        if not self.numbers:
            return None
        self.numbers = sorted_in_parts(self.numbers, sort_key)
        middle, odd = divmod(len(self.numbers), 2)
        return self.numbers[middle] if odd else sum(map(double, self.numbers[middle - 1 : middle + 1])) / 2


class Collect:
    def __init__(self) -> None:
        self.values: list[Json] = []

    def add(self, values: Sequence[Json]) -> None:
        self.values += [value for value in values if value is not MISSING]

    def result(self) -> Json:
        return sorted_in_parts(self.values, sort_key) or None


class Distinct:
    """Passes each value on only the first time."""

    def __init__(self, inner: Accumulator) -> None:
        self.inner = inner
        self.seen: set[Hashable] = set()

    def add(self, values: Sequence[Json]) -> None:
        batch = dict(zip(map(group_key, values), values, strict=True))
        self.inner.add([value for key, value in batch.items() if key not in self.seen])
        self.seen.update(batch)

    def result(self) -> Json:
        return self.inner.result()


@dataclass(frozen=True, slots=True)
class Aggregate:
    name: str
    make: Callable[[], Accumulator]
    result_type: str = "number"
    keeps_values: bool = False
    """Whether its memory grows with its input, as that of any DISTINCT aggregate does."""
    keeps_best: bool = False
    """Whether it keeps one of its values, which may be large."""

    def start(self, distinct: bool = False) -> Accumulator:
        return Distinct(self.make()) if distinct else self.make()

    def of(self, values: Sequence[Json], distinct: bool = False) -> Json:
        total = self.start(distinct)
        total.add(values)
        return total.result()


AGGREGATES = {
    aggregate.name: aggregate
    for aggregate in (
        Aggregate("array_agg", Collect, "array", keeps_values=True),
        Aggregate("avg", Average),
        Aggregate("count", Count),
        Aggregate("countn", CountNumbers),
        Aggregate("max", partial(Extreme, max), "json", keeps_best=True),
        Aggregate("median", Median, keeps_values=True),
        Aggregate("min", partial(Extreme, min), "json", keeps_best=True),
        Aggregate("stddev", partial(Variance, sample=True, of_one=0, root=True)),
        Aggregate("stddev_pop", partial(Variance, sample=False, of_one=0, root=True)),
        Aggregate("stddev_samp", partial(Variance, sample=True, of_one=None, root=True)),
        Aggregate("sum", Sum),
        Aggregate("variance", partial(Variance, sample=True, of_one=0, root=False)),
        Aggregate("var_pop", partial(Variance, sample=False, of_one=0, root=False)),
        Aggregate("var_samp", partial(Variance, sample=True, of_one=None, root=False)),
    )
}
AGGREGATES |= {
    "mean": AGGREGATES["avg"],
    "variance_pop": AGGREGATES["var_pop"],
    "variance_samp": AGGREGATES["var_samp"],
}
