"""The `sort` of a search, and the position in it that `search_after` names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from tidemill.painless.errors import IllegalArgumentError
from tidemill.query.syntax import tree as t
from tidemill.search.indices import field_types
from tidemill.search.indices.directory import Index
from tidemill.search.queries.fields import DOCUMENT, UNTYPED, Field
from tidemill.search.queries.translation import KEY, bad_query
from tidemill.search.refusals import members, unsupported
from tidemill.values import sortable
from tidemill.values.json import Json

MAX_SORT_KEYS = 32

_PICKS: dict[str, Callable[[list[Json]], Json]] = {
    "min": lambda values: min(values, key=sortable.encode),
    "max": lambda values: max(values, key=sortable.encode),
}
_SHOWN_AS: dict[str, Callable[[Json], Json]] = {"ip": field_types.address_text, "boolean": int}
_WRITE_TIME = t.Field(t.Call("meta", (DOCUMENT,)), "cas")


@dataclass(frozen=True)
class SortKey:
    name: str
    descending: bool
    missing: Json  # "_first", "_last", or a value that stands in
    mode: str  # which of several values counts

    @classmethod
    def parse(cls, name: str, written: Json) -> Self:
        options = {"order": written} if isinstance(written, str) else written
        members(options, "sort", ("order", "missing", "mode", "unmapped_type"))
        if name in ("_score", "_script", "_geo_distance"):
            raise unsupported("relevance scoring" if name == "_score" else f"sorting by [{name}]")
        order = str(options.get("order", "asc")).lower()
        mode = str(options.get("mode", "max" if order == "desc" else "min"))
        if order not in ("asc", "desc") or mode not in _PICKS:
            raise bad_query("a sort's [order] must be asc or desc, and its [mode] min or max")
        return cls(name, order == "desc", options.get("missing", "_last"), mode)

    def term(self, index: Index) -> t.SortTerm:
        """Its expression gives null for a document without a value."""
        special = {
            "_id": KEY,
            "_doc": _WRITE_TIME,
            "_shard_doc": _WRITE_TIME,
            "_index": t.Literal(index.name),
        }
        field = self._field(index)
        expression = special.get(self.name) or field.applying(self._picker(field))
        return t.SortTerm(expression, self.descending, nulls_first=self.missing == "_first")

    def _field(self, index: Index) -> Field:
        if self.name in ("_id", "_doc", "_shard_doc", "_index"):
            return Field(self.name, None, UNTYPED)
        field = Field.find(index, self.name)
        if field.kind in field_types.TEXTS:
            raise IllegalArgumentError(
                f"the text field [{self.name}] cannot be sorted by: use a keyword field"
            )
        field.require_comparable("sorting")
        field.require_ordered("a sort")
        return field

    def _picker(self, field: Field) -> Callable[[Json], Json]:
        pick = _PICKS[self.mode]
        fallback = None if self.missing in ("_first", "_last") else self._read(field, self.missing)

        def value_of(source: Json) -> Json:
            values = field.values(source)
            return values[0] if len(values) == 1 else pick(values) if values else fallback

        return value_of

    def _read(self, field: Field, value: Json) -> Json:
        if value is None or (field.kind in field_types.DATE_UNIT_NANOS and type(value) is int):
            return value
        try:
            return bool(value) if field.kind == "boolean" and value in (0, 1) else field.read(value)
        except ValueError as error:
            raise IllegalArgumentError(f"[{value}] does not fit the sort by [{self.name}]: {error}") from None

    def taken(self, index: Index, value: Json) -> Json:
        """A value of `search_after`, in the form that it is compared in."""
        return self._read(self._field(index), value)

    def shower(self, index: Index) -> Callable[[Json], Json]:
        show = _SHOWN_AS.get(self._field(index).kind)
        return lambda value: show(value) if show and value is not None else value


def parse_sort(written: Json) -> list[SortKey]:
    entries = written if isinstance(written, list) else [written]
    pairs = [
        pair for e in entries for pair in ({e: "asc"} if isinstance(e, str) else members(e, "sort")).items()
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
