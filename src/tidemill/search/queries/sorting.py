"""The `sort` of a search, and the position in it that `search_after` names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices.field_types import DATE_UNIT_NANOS, TEXTS, read_text
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries.clauses import bad_query
from tidemill.search.queries.dates import date_bound, date_text
from tidemill.search.queries.fields import SCALAR, Field
from tidemill.search.queries.schema import Schema
from tidemill.search.refusals import members, texts, unsupported
from tidemill.values import sortable
from tidemill.values.json import Json
from tidemill.values.time import now

MAX_SORT_KEYS = 32

SCORE, ID, DOC, SHARD_DOC = "_score", "_id", "_doc", "_shard_doc"


@dataclass(frozen=True)
class SortKey:
    name: str
    descending: bool
    missing: Json = "_last"  # or "_first", or a value that stands in
    mode: str = "min"  # which of several values counts
    format: str | None = None  # of a date

    @classmethod
    def parse(cls, name: str, written: Json) -> Self:
        options = {"order": written} if isinstance(written, str) else written
        members(options, "sort", ("order", "missing", "mode", "unmapped_type", "format"))
        if name in ("_script", "_geo_distance"):
            raise unsupported(f"sorting by [{name}]")
        order = str(options.get("order", "desc" if name == SCORE else "asc")).lower()
        mode = str(options.get("mode", "max" if order == "desc" else "min"))
        if order not in ("asc", "desc") or mode not in ("min", "max"):
            raise bad_query("a sort's [order] must be asc or desc, and its [mode] min or max")
        format = texts([options["format"]], "format")[0] if "format" in options else None
        return cls(name, order == "desc", options.get("missing", "_last"), mode, format)


BY_SCORE = SortKey(SCORE, descending=True)


class BoundKey:
    """A sort key in one index. Its `field` is None if it sorts by what is not in the source."""

    def __init__(self, key: SortKey, schema: Schema) -> None:
        self.key, self.name = key, key.name
        self.field: Field | None = None
        if key.name not in (SCORE, ID, DOC, SHARD_DOC):
            self.field = field = schema.find(key.name, "date" if key.format else SCALAR)
            if field.kind in TEXTS:
                raise IllegalArgumentError(
                    f"the text field [{key.name}] cannot be sorted by: use a keyword field"
                )
            if field.scope:
                raise unsupported(f"a sort on the nested field [{key.name}]")
            field.require_comparable("sorting")
            field.require_ordered("a sort")
        self.fallback = None if key.missing in ("_first", "_last") else self.taken(key.missing)

    def value_in(self, source: Json) -> Json:
        assert self.field
        values = self.field.values(source)
        if len(values) > 1:
            return (min if self.key.mode == "min" else max)(values, key=sortable.encode)
        return values[0] if values else self.fallback

    def taken(self, value: Json) -> Json:
        """A value of `search_after`, in the form that it is compared in."""
        field = self.field
        try:
            if value is None:
                return None
            if field is None:
                return read_text(value) if self.name == ID else read_number(value)
            if field.kind in DATE_UNIT_NANOS and type(value) is not int:
                options = {"format": self.key.format} if self.key.format else {}
                return date_bound(field.definition, options, now())(value, False)
            return value if field.type == "integer" and type(value) is int else field.read(value)
        except ValueError as error:
            raise IllegalArgumentError(f"[{value}] does not fit the sort by [{self.name}]: {error}") from None

    def shown(self, value: Json) -> Json:
        if self.field is None or value is None:
            return value
        if self.key.format and self.field.kind in DATE_UNIT_NANOS:
            return date_text(value * DATE_UNIT_NANOS[self.field.kind], self.key.format)
        return self.field.shown(value)


def parse_sort(written: Json) -> list[SortKey]:
    entries = written if isinstance(written, list) else [written]
    pairs = [
        pair for e in entries for pair in ({e: {}} if isinstance(e, str) else members(e, "sort")).items()
    ]
    if len(pairs) > MAX_SORT_KEYS:
        raise IllegalArgumentError(f"a search may have {MAX_SORT_KEYS} sort keys at most")
    return [SortKey.parse(name, options) for name, options in pairs]


def position(keys: Sequence[SortKey], values: Sequence[Json]) -> bytes:
    """Bytes that order hits as the keys do."""
    parts = []
    for key, value in zip(keys, values, strict=True):
        if value is None:
            parts.append(b"\x00" if key.missing == "_first" else b"\xff")
        else:
            parts.append(sortable.composite([value], [key.descending]))
    return b"".join(parts)
