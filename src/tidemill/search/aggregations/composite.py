"""`composite`: every combination of some fields' keys, in order, a page at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from tidemill.search.aggregations.histograms import DateHistogram, Histogram
from tidemill.search.aggregations.model import MAX_BUCKETS, Bucket, Bucketing, Grouping, Key, Row
from tidemill.search.aggregations.terms import ByValue, Terms
from tidemill.search.queries.fields import Field
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.search.refusals import flag, members, whole_number
from tidemill.text import tree as t
from tidemill.values import sortable
from tidemill.values.json import Json

MAX_SOURCES = 32

_SHARED = ("field", "order", "missing_bucket", "missing_order", "value_type")
_KINDS: dict[str, tuple[type[ByValue], tuple[str, ...]]] = {
    "terms": (Terms, _SHARED),
    "histogram": (Histogram, (*_SHARED, "interval")),
    "date_histogram": (
        DateHistogram,
        (*_SHARED, "calendar_interval", "fixed_interval", "time_zone", "offset", "format"),
    ),
}


class _Source:
    def __init__(self, written: Json, targets: Sequence[Target]) -> None:
        named = list(members(written, "sources").items())
        kinds = list(members(named[0][1], named[0][0], _KINDS).items()) if len(named) == 1 else []
        if len(kinds) != 1:
            raise ValueError(f"each of its [sources] needs one name, and one of {list(_KINDS)}")
        self.name, (kind, options) = named[0][0], kinds[0]
        make, known = _KINDS[kind]
        options = dict(members(options, kind, known))
        order, missing_order = options.pop("order", "asc"), options.get("missing_order", "default")
        if order not in ("asc", "desc") or missing_order not in ("default", "first", "last"):
            raise ValueError("an [order] must be [asc] or [desc], and a [missing_order] [first] or [last]")
        self.is_descending = order == "desc"
        self.has_missing = flag(options.get("missing_bucket", False), "missing_bucket")
        self._missing_first = missing_order == "first" or (missing_order == "default" and order == "asc")
        self.by = make(self.name, kind, options, targets)

    def shown(self, key: Key) -> Json:
        if key is None:
            return None
        shown = self.by.shown_key(key)
        if self.by.values.leading.kind == "boolean" or type(key) is bool:
            return bool(key)
        return shown["key_as_string"] if "format" in self.by.options else shown["key"]

    def position(self, value: Json) -> bytes:
        if value is None:
            return b"\x00" if self._missing_first else b"\xff"
        return sortable.composite([value], [self.is_descending])

    def start(self, key: Key) -> Json:
        return self.by.start(key) if key is not None and isinstance(self.by, Histogram) else key


class Composite(Bucketing):
    OPTIONS = ("sources", "size", "after")

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        if not isinstance(listed := options.get("sources"), list) or not 0 < len(listed) <= MAX_SOURCES:
            raise ValueError(f"[sources] must list from 1 to {MAX_SOURCES} sources")
        self._sources = [_Source(written, targets) for written in listed]
        self._size = whole_number(options.get("size", 10), "size", 1, MAX_BUCKETS)
        self._after = b""
        if options.get("after") is not None:
            after = members(options["after"], "after")
            if after.keys() != {source.name for source in self._sources}:
                raise ValueError("[after] must have one value for each of the [sources]")
            for source in self._sources:
                value = after[source.name]
                self._after += source.position(None if value is None else source.by.values.parsed(value))

    def fields(self, target: Target) -> Iterable[Field]:
        return [source.by.values.field(target) for source in self._sources]

    def _position(self, key: Key) -> bytes:
        return b"".join(
            each.position(each.start(part)) for each, part in zip(self._sources, key, strict=True)
        )

    def grouping(self, statements: Statements) -> Grouping:
        parts = [source.by.grouping(statements) for source in self._sources]

        def keys(row: Row) -> Iterator[Key]:
            choices = [
                part.keys(row[2 * number : 2 * number + 2]) or ([None] if source.has_missing else [])
                for number, (source, part) in enumerate(zip(self._sources, parts, strict=True))
            ]
            return (key for key in product(*choices) if not self._after or self._position(key) > self._after)

        return Grouping([expression for part in parts for expression in part.expressions], keys)

    def query(self, key: Key, target: Target) -> t.Query:
        pairs = zip((source.by for source in self._sources), key, strict=True)
        return t.Bool(
            filter=tuple(by.values.lacking(target) if k is None else by.query(k, target) for by, k in pairs)
        )

    def thin_out(self, buckets: dict[Key, Bucket]) -> None:
        for key in sorted(buckets, key=self._position)[self._size :]:
            del buckets[key]

    def chosen(self, buckets: dict[Key, Bucket]) -> list[tuple[Key, Bucket]]:
        return [(key, buckets[key]) for key in sorted(buckets, key=self._position)[: self._size]]

    def result(self, shown: list[tuple[Key, dict[str, Json]]], left_out: int) -> dict[str, Json]:
        buckets = [
            {
                "key": {each.name: each.shown(part) for each, part in zip(self._sources, key, strict=True)},
                **bucket,
            }
            for key, bucket in shown
        ]
        return ({"after_key": buckets[-1]["key"]} if buckets else {}) | {"buckets": buckets}
