"""Metrics. Each keeps a state for a bucket, to which it adds the rows that count in that bucket."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, ClassVar

import mmh3

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import to_text
from tidemill.query.syntax import tree as s
from tidemill.search.aggregations.model import Aggregation, Row, Values
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries import lens
from tidemill.search.queries.fields import QUANTITY, SCALAR, Field
from tidemill.search.queries.target import Target
from tidemill.search.refusals import flag
from tidemill.values.json import Json

# A bucket keeps this many distinct values exactly. Past that its percentiles or cardinality are estimates.
MAX_DISTINCT_VALUES = 100_000

_FIGURES = {
    "value_count": ("count",),
    "min": ("count", "min"),
    "max": ("count", "max"),
    "sum": ("count", "sum"),
    "avg": ("count", "sum"),
    "stats": ("count", "min", "max", "sum"),
    "extended_stats": ("count", "min", "max", "sum", "var_pop"),
}


def _spelled(figures: dict[str, Json]) -> dict[str, Json]:
    """JSON has no number for an overflow, so it is the text `Infinity` or `NaN`, as in Elasticsearch."""
    spelled = dict(figures)
    for name, figure in figures.items():
        if isinstance(figure, dict):
            spelled[name] = _spelled(figure)
        elif isinstance(figure, float) and not math.isfinite(figure):
            spelled[name] = to_text(figure)
    return spelled


class Metric(Aggregation, ABC):
    OPTIONS: ClassVar[tuple[str, ...]] = ("field", "missing", "format")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self.values = Values(self, options, SCALAR if kind in ("value_count", "cardinality") else QUANTITY)

    def fields(self, target: Target) -> Iterable[Field]:
        return [self.values.field(target)]

    @abstractmethod
    def start(self) -> Any: ...

    @abstractmethod
    def result(self, state: Any) -> dict[str, Json]: ...

    def shown(self, state: Any) -> dict[str, Json]:
        return _spelled(self.result(state))

    def figure(self, state: Any, name: str) -> Json:
        """One number of the result, to order buckets by."""
        result = self.result(state)
        if name not in result:
            raise IllegalArgumentError(f"the aggregation [{self.name}] has no value [{name}] to order by")
        return result[name]

    def _with_texts(self, figures: dict[str, Json]) -> dict[str, Json]:
        printable = {name: n for name, n in figures.items() if n is not None and name != "count"}
        texts = {f"{name}_as_string": self.values.text(number) for name, number in printable.items()}
        return figures | {name: text for name, text in texts.items() if text}


@dataclass(slots=True)
class _Moments:
    count: int = 0
    sum: float = 0.0
    min: float = math.inf
    max: float = -math.inf
    deviations: float = 0.0  # the sum of their squares, from the mean

    def add(self, count: int, total: float, least: float, most: float, variance: float) -> None:
        if self.count:
            shift = total / count - self.sum / self.count
            self.deviations += shift * shift * count * self.count / (count + self.count)
        self.deviations += variance * count
        self.count, self.sum = self.count + count, self.sum + total
        self.min, self.max = min(self.min, least), max(self.max, most)


class Statistic(Metric):
    """The engine works out the figures of the documents that have one value."""

    def columns(self, target: Target) -> tuple[list[s.Expr], list[s.Expr]]:
        """What to group by besides the buckets' keys, and what to aggregate."""
        field = self.values.field(target)
        return [lens.several_as_text(field)], [
            s.Aggregate(n, (lens.single(field),)) for n in _FIGURES[self.kind]
        ]

    def start(self) -> _Moments:
        return _Moments()

    def add(self, state: _Moments, target: Target, documents: int, keys: Row, figures: Row) -> None:
        found, units = (
            dict(zip(_FIGURES[self.kind], figures, strict=True)),
            self.values.units_per_value(target),
        )
        if count := found["count"]:
            total, least, most = (found.get(name, 0) / units for name in ("sum", "min", "max"))
            state.add(count, total, least, most, found.get("var_pop", 0) / units**2)
        if others := documents - count:
            for value in self.values.in_row(target, None, keys[0]):
                number = 0 if self.kind == "value_count" else float(value)
                state.add(others, number * others, number, number, 0)

    def result(self, state: _Moments) -> dict[str, Json]:
        if self.kind == "value_count":
            return {"value": state.count}
        figures: dict[str, Json] = {
            "count": state.count,
            "min": None,
            "max": None,
            "avg": None,
            "sum": state.sum,
        }
        if state.count:
            figures |= {"min": float(state.min), "max": float(state.max), "avg": state.sum / state.count}
        if self.kind == "extended_stats":
            return self._with_texts(figures) | self._spread(state)
        return self._with_texts(figures if self.kind == "stats" else {"value": figures[self.kind]})

    def _spread(self, state: _Moments) -> dict[str, Json]:
        count, sigma = state.count, read_number(self.options.get("sigma", 2))
        spread: dict[str, Json] = {
            "sum_of_squares": state.deviations + state.sum * state.sum / count if count else None
        }
        bounds: dict[str, Json] = {}
        for suffix, divisor in (("", count), ("_population", count), ("_sampling", count - 1)):
            variance = state.deviations / divisor if divisor > 0 else None
            deviation = None if variance is None else math.sqrt(variance)
            spread |= {f"variance{suffix}": variance, f"std_deviation{suffix}": deviation}
            for side, sign in (("upper", 1), ("lower", -1)):
                bounds[side + suffix] = (
                    None if deviation is None else state.sum / count + sign * sigma * deviation
                )
        return spread | {"std_deviation_bounds": bounds}


class ExtendedStatistic(Statistic):
    OPTIONS = (*Metric.OPTIONS, "sigma")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        read_number(options.get("sigma", 2))


class Distribution(Metric):
    """It needs the values themselves, and so a statement of its own."""

    def columns(self, target: Target) -> tuple[list[s.Expr], list[s.Expr]]:
        field = self.values.field(target)
        return [lens.single(field), lens.several_as_text(field)], []

    def add(self, state: Any, target: Target, documents: int, keys: Row, figures: Row) -> None:
        for value in self.values.in_row(target, *keys):
            state.add(value, documents)


@dataclass(slots=True)
class DistinctValues:
    """Past its limit it keeps the values whose hash ends in more and more zeros, each standing for more."""

    values: set[Json] = field(default_factory=set)
    weight: int = 1
    counted: int | None = None  # by the engine, if one row made up the whole bucket

    def add(self, value: Json, _: int) -> None:
        if self.weight == 1 or self._is_kept(value):
            self.values.add(value)
            if len(self.values) > MAX_DISTINCT_VALUES:
                self.weight *= 2
                self.values = set(filter(self._is_kept, self.values))

    def _is_kept(self, value: Json) -> bool:
        return mmh3.hash(str(value)) % self.weight == 0


class Cardinality(Distribution):
    OPTIONS = ("field", "missing", "precision_threshold", "execution_hint")

    def start(self) -> DistinctValues:
        return DistinctValues()

    def result(self, state: DistinctValues) -> dict[str, Json]:
        return {"value": len(state.values) * state.weight if state.counted is None else state.counted}


@dataclass(slots=True)
class Frequencies:
    """Past its limit it rounds values to fewer and fewer bits."""

    counts: Counter[float] = field(default_factory=Counter)
    bits: int = 0  # 0 while it is exact

    def add(self, value: float, count: int) -> None:
        self.counts[self._rounded(value) if self.bits else value] += count
        while len(self.counts) > MAX_DISTINCT_VALUES:
            self.bits, finer, self.counts = (self.bits or 44) - 4, self.counts, Counter()
            for each, times in finer.items():
                self.counts[self._rounded(each)] += times

    def _rounded(self, value: float) -> float:
        fraction, exponent = math.frexp(value)
        return math.ldexp(math.trunc(fraction * 2**self.bits), exponent - self.bits)


def quantiles(counts: Counter[float], shares: Sequence[float]) -> list[float | None]:
    """Each lies between its two nearest values, in proportion."""
    if not counts:
        return [None] * len(shares)
    values = sorted(counts)
    ends = list(accumulate(counts[value] for value in values))
    found: list[float | None] = []
    for share in shares:
        rank = share * (ends[-1] - 1)
        below, above = (values[bisect_right(ends, whole)] for whole in (math.floor(rank), math.ceil(rank)))
        found.append(below + (above - below) * float(rank % 1))
    return found


class Percentiles(Distribution):
    OPTIONS = (*Metric.OPTIONS, "percents", "keyed", "tdigest", "hdr")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        written = options.get("percents", [1, 5, 25, 50, 75, 95, 99])
        self._percents = (
            sorted(float(read_number(each)) for each in written) if isinstance(written, list) else []
        )
        if not self._percents or self._percents[0] < 0 or self._percents[-1] > 100:
            raise ValueError("[percents] must be a list of numbers from 0 to 100")
        self._is_keyed = flag(options.get("keyed", True), "keyed")

    @property
    def type_name(self) -> str:
        return "hdr_percentiles" if "hdr" in self.options else "tdigest_percentiles"

    def start(self) -> Frequencies:
        return Frequencies()

    def result(self, state: Frequencies) -> dict[str, Json]:
        found = zip(
            self._percents, quantiles(state.counts, [each / 100 for each in self._percents]), strict=True
        )
        if self._is_keyed:
            return {"values": self._with_texts({to_text(percent): value for percent, value in found})}
        return {
            "values": [{"key": percent, **self._with_texts({"value": value})} for percent, value in found]
        }

    def figure(self, state: Frequencies, name: str) -> Json:
        asked = [percent for percent in self._percents if name in (to_text(percent), f"{percent:g}")]
        return quantiles(state.counts, [asked[0] / 100])[0] if asked else super().figure(state, f"[{name}]")


class MedianDeviation(Distribution):
    OPTIONS = (*Metric.OPTIONS, "compression")

    def start(self) -> Frequencies:
        return Frequencies()

    def result(self, state: Frequencies) -> dict[str, Json]:
        [median] = quantiles(state.counts, [0.5])
        deviations: Counter[float] = Counter()
        for value, count in state.counts.items():
            deviations[abs(value - (median or 0))] += count
        return {"value": quantiles(deviations, [0.5])[0]}
