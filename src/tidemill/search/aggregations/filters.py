"""Buckets that the request lists, each with a query: `filter`, `filters`, `missing` and the ranges."""

import math
from collections.abc import Iterable, Sequence

from tidemill.painless.java.values import to_text
from tidemill.search.aggregations.model import Bucket, Bucketing, Grouping, Key, Values
from tidemill.search.indices.field_types import read_text
from tidemill.search.queries.conditions import FALSE, TRUE, indicator
from tidemill.search.queries.fields import QUANTITY
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.search.refusals import flag, members
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_LISTED_BUCKETS = 500


class _Listed(Bucketing):
    """A key is the number of its bucket. Documents are grouped by which of the queries they match."""

    _queries: list[list[t.Query]]  # for each target

    def queries(self, target: Target) -> Iterable[t.Query]:
        return self._queries[target.number]

    def query(self, key: Key, target: Target) -> t.Query:
        query: t.Query = self._queries[target.number][key]
        return query

    def grouping(self, statements: Statements) -> Grouping:
        conditions = list(enumerate(map(statements.condition, self.queries(statements.target))))
        always = [number for number, each in conditions if each == TRUE]
        tested = {number: indicator(each) for number, each in conditions if each not in (TRUE, FALSE)}
        return Grouping(
            list(tested.values()),
            lambda row: always + [n for n, holds in zip(tested, row, strict=True) if holds],
        )

    def _all(self, buckets: dict[Key, Bucket], count: int) -> list[tuple[Key, Bucket]]:
        return [(number, buckets.get(number) or Bucket()) for number in range(count)]


def _check_count(listed: Json, name: str) -> None:
    if not isinstance(listed, list | dict) or not 0 < len(listed) <= MAX_LISTED_BUCKETS:
        raise ValueError(f"[{name}] must list from 1 to {MAX_LISTED_BUCKETS} buckets")


class Filter(_Listed):
    """Also `missing`. With no options it is the one bucket around a search's aggregations."""

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        if kind == "missing":
            values = Values(self, members(options, kind, ["field"]))
            self._queries = [[values.lacking(target)] for target in targets]
        else:
            self._queries = [[target.translate(options or None)] for target in targets]

    def restriction(self, keys: set[Key], target: Target) -> t.Query:
        return self.query(0, target)

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        return self._all(buckets, 1)

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        return shown[0][1]


class Filters(_Listed):
    OPTIONS = ("filters", "other_bucket", "other_bucket_key", "keyed")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        _check_count(listed := options.get("filters", []), "filters")
        self._is_named, self._is_keyed = isinstance(listed, dict), flag(options.get("keyed", True), "keyed")
        self._names = sorted(listed) if self._is_named else list(range(len(listed)))
        self._queries = [[target.translate(listed[name]) for name in self._names] for target in targets]
        if flag(options.get("other_bucket", "other_bucket_key" in options), "other_bucket"):
            self._names.append(read_text(options.get("other_bucket_key", "_other_")))
            for queries in self._queries:
                queries.append(t.Bool(must_not=tuple(queries)))

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        return self._all(buckets, len(self._names))

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        if not self._is_named:
            return {"buckets": [bucket for _, bucket in shown]}
        if self._is_keyed:
            return {"buckets": {self._names[number]: bucket for number, bucket in shown}}
        return {"buckets": [{"key": self._names[number], **bucket} for number, bucket in shown]}


class Ranges(_Listed):
    OPTIONS = ("field", "ranges", "keyed", "missing", "format", "time_zone")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self._values = values = Values(self, options, "date" if kind == "date_range" else QUANTITY)
        self._is_keyed = flag(options.get("keyed", False), "keyed")
        _check_count(listed := options.get("ranges", []), "ranges")
        ranges = []
        for written in (members(each, "ranges", ("from", "to", "key")) for each in listed):
            ends = {
                end: values.parsed(written[end]) for end in ("from", "to") if written.get(end) is not None
            }
            ranges.append((ends, written.get("key")))
        ranges.sort(key=lambda each: (each[0].get("from", -math.inf), each[0].get("to", math.inf)))
        self._heads = [self._head(ends, key) for ends, key in ranges]
        self._queries = [
            [values.having(target, e.get("from"), e.get("to")) for e, _ in ranges] for target in targets
        ]

    def _head(self, ends: dict[str, Json], key: Json) -> dict[str, Json]:
        texts = {end: self._values.text(value) for end, value in ends.items() if self._values.is_date}
        spelled = [
            (texts.get(end) or to_text(float(ends[end]))) if end in ends else "*" for end in ("from", "to")
        ]
        head: dict[str, Json] = {"key": "-".join(spelled) if key is None else read_text(key)}
        for end, value in ends.items():
            head |= {end: float(value)} | ({f"{end}_as_string": texts[end]} if texts else {})
        return head

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        return self._all(buckets, len(self._heads))

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        buckets = [self._heads[number] | bucket for number, bucket in shown]
        return {"buckets": {each.pop("key"): each for each in buckets} if self._is_keyed else buckets}
