"""Buckets by a field's values: what they share, and `terms`."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import ClassVar

from tidemill.painless.errors import IllegalArgumentError
from tidemill.query.syntax import tree as s
from tidemill.search.aggregations.metrics import Metric
from tidemill.search.aggregations.model import MAX_BUCKETS, Bucket, Bucketing, Grouping, Key, Values
from tidemill.search.queries import lens
from tidemill.search.queries.fields import SCALAR, Field
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.search.refusals import members, unsupported, whole_number
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.values import sortable
from tidemill.values.json import Json

COUNT, KEY = "_count", "_key"
REMEMBERED_VALUES = 1024


class ByValue(Bucketing):
    UNMAPPED_KIND: ClassVar[str] = SCALAR
    USUAL_ORDER: ClassVar[dict[str, str]] = {KEY: "asc"}

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self.values = Values(self, options, self.UNMAPPED_KIND)
        written = options.get("order", self.USUAL_ORDER)
        entries = [members(each, "order") for each in (written if isinstance(written, list) else [written])]
        directions = [(by, str(way).lower()) for entry in entries for by, way in entry.items()]
        if not all(way in ("asc", "desc") for _, way in directions):
            raise ValueError("an [order] must be [asc] or [desc]")
        self.order = [(KEY if by == "_term" else by, way == "desc") for by, way in directions] + [
            (KEY, False)
        ]

    def fields(self, target: Target) -> Iterable[Field]:
        return [self.values.field(target)]

    def coarse(self, value: s.Expr, target: Target) -> tuple[s.Expr, Callable[[Json], Json]]:
        """An expression that is equal only for values of one bucket, and from its result to such a value."""
        return value, lambda result: result

    @abstractmethod
    def key_of(self, value: Json) -> Key:
        """None for a value that is in no bucket."""

    @abstractmethod
    def shown_key(self, key: Key) -> dict[str, Json]: ...

    def grouping(self, statements: Statements) -> Grouping:
        target = statements.target
        field = self.values.field(target)
        expression, restore = self.coarse(lens.single(field), target)

        @lru_cache(REMEMBERED_VALUES, typed=True)  # with other groupings, each comes in many rows
        def keys(single: Json, several: str | None) -> set[Key]:
            values = self.values.in_row(target, None if single is None else restore(single), several)
            return {key for key in map(self.key_of, values) if key is not None}

        return Grouping([expression, lens.several_as_text(field)], lambda row: keys(*row))

    def in_order(self, buckets: Iterable[tuple[Key, Bucket]]) -> list[tuple[Key, Bucket]]:
        ordered = list(buckets)
        for by, descending in reversed(self.order):
            ordered.sort(key=self._sort_key(by, descending), reverse=descending)
        return ordered

    def _sort_key(self, by: str, descending: bool) -> Callable[[tuple[Key, Bucket]], Json]:
        if by == COUNT:
            return lambda pair: pair[1].count
        if by == KEY:
            return lambda pair: sortable.encode(pair[0])
        for child in self.children:
            figure = by.removeprefix(child.name)
            if isinstance(child, Metric) and by.startswith(child.name) and figure[:1] in ("", ".", "["):
                return partial(_figure_key, child, figure[1:].removesuffix("]") or "value", descending)
        raise IllegalArgumentError(
            f"[{self.name}] cannot be ordered by [{by}], which is not one of its metrics"
        )


def _figure_key(metric: Metric, name: str, descending: bool, pair: tuple[Key, Bucket]) -> bytes:
    """A bucket without the figure comes last either way."""
    figure = metric.figure(pair[1].states.get(metric.name) or metric.start(), name)
    if figure is None:
        return b"" if descending else b"\xff"
    return sortable.encode(figure)


class Terms(ByValue):
    OPTIONS = (
        *("field", "missing", "format", "size", "order", "min_doc_count", "include", "exclude"),
        *("shard_size", "shard_min_doc_count", "execution_hint", "collect_mode", "value_type"),
    )
    USUAL_ORDER: ClassVar[dict[str, str]] = {COUNT: "desc"}

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self.size = whole_number(options.get("size", 10), "size", 1)
        self.least = whole_number(options.get("min_doc_count", 1), "min_doc_count")
        self._included, self._excluded = (self._test(options.get(name)) for name in ("include", "exclude"))
        self.everywhere: set[Key] = set()
        """With a `min_doc_count` of 0: the values of the documents that the search did not match, too."""

    def _test(self, written: Json) -> Callable[[Json], bool] | None:
        if written is None:
            return None
        if isinstance(written, list):
            return {self.values.parsed(each) for each in written}.__contains__
        if not isinstance(written, str):
            raise unsupported("dividing terms into partitions")
        return t.regex_test(patterns.lucene(written))

    @property
    def type_name(self) -> str:
        return {"keyword": "sterms", "float": "dterms"}.get(self.values.leading.type, "lterms")

    def leading_order(self, value: s.Expr) -> list[s.SortTerm] | None:
        """The order of the buckets in SQL++, if the engine alone can tell which come first."""
        is_simple = (
            self.least == 1 and self.values.missing is None and self.values.leading.kind != "date_nanos"
        )
        if not is_simple or self._included or self._excluded or self.size >= MAX_BUCKETS:
            return None
        terms = {COUNT: s.Aggregate("count"), KEY: value}
        return (
            [s.SortTerm(terms[by], down) for by, down in self.order]
            if all(by in terms for by, _ in self.order)
            else None
        )

    def key_of(self, value: Json) -> Key:
        is_wanted = (not self._included or self._included(value)) and not (
            self._excluded and self._excluded(value)
        )
        return value if is_wanted else None

    def query(self, key: Key, target: Target) -> t.Query:
        return self.values.having(target, key, key, includes_high=True)

    def restriction(self, keys: set[Key], target: Target) -> t.Query:
        field = self.values.field(target)
        is_uniform = field.kind == self.values.leading.kind != "date_nanos" and field.is_mapped
        if not is_uniform or self.values.missing is not None or len(keys) < self.size:
            return t.EVERYTHING
        return t.AnyOf(field, tuple(keys))

    def qualifies(self, bucket: Bucket) -> bool:
        return bucket.count >= self.least

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        empty = [(key, Bucket()) for key in self.everywhere - buckets.keys()]
        return self.in_order([*(pair for pair in buckets.items() if self.qualifies(pair[1])), *empty])[
            : self.size
        ]

    def shown_key(self, key: Key) -> dict[str, Json]:
        leading, text = self.values.leading, self.values.text(key)
        shown = (
            int(key)
            if type(key) is bool
            else float(key)
            if leading.type == "float" and type(key) is int
            else key
        )
        return {"key": leading.shown(shown)} | ({"key_as_string": text} if text else {})

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        buckets = [self.shown_key(key) | bucket for key, bucket in shown]
        return {"doc_count_error_upper_bound": 0, "sum_other_doc_count": left_out, "buckets": buckets}
