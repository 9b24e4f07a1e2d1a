"""Turns pages of stored documents into the columns of rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from tidemill.query.compiler.layout import NO_FIELDS, Batch, Fields, Layout, Version
from tidemill.query.field_cache import Columns, FieldCache, Segment
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax.tree import Expr, Field, Meta
from tidemill.store import JSON, Document, Page
from tidemill.store.records import SEPARATOR
from tidemill.values.collation import MISSING, Binary
from tidemill.values.json import Json, loads


def decode(page: Page, layout: Layout, positions: Sequence[int] | None = None) -> Batch:
    """The rows of a page's documents, or of those at the positions."""
    count = len(page) if positions is None else len(positions)
    if not count or not layout:
        return [()] * count
    return list(zip(*[_column(page, column, positions) for column in layout], strict=True))


def _column(page: Page, column: Expr, positions: Sequence[int] | None) -> list[Any]:
    if isinstance(column, Field):
        return _chosen(page.keys, positions)
    if isinstance(column, Version):
        return _chosen(page.documents, positions)
    if isinstance(column, Meta):
        return list(map(meta_of, _chosen(page.documents, positions)))
    return _bodies(page, column.names if isinstance(column, Fields) else None, positions)


def _bodies(page: Page, names: tuple[str, ...] | None, positions: Sequence[int] | None = None) -> list[Any]:
    """Whole documents, or with `names` just those fields."""
    decode_array = loads if names is None else _fields_decoder(names)
    if page.all_json:
        joined = (
            page.body_column.replace(SEPARATOR, b",")
            if positions is None
            else b",".join(_chosen(page.bodies, positions))
        )
        try:
            values: list[Any] = decode_array(b"[%b]" % joined)
        except msgspec.ValidationError:
            pass  # Some document is not an object, so each is decoded by itself.
        else:
            return values
    bodies = zip(_chosen(page.kinds, positions), _chosen(page.bodies, positions), strict=True)
    if names is None:
        return [loads(body) if kind == JSON else Binary(body) for kind, body in bodies]
    return [
        decode_array(b"[%b]" % body)[0] if kind == JSON and body.lstrip().startswith(b"{") else NO_FIELDS
        for kind, body in bodies
    ]


def _chosen(items: list[Any], positions: Sequence[int] | None) -> list[Any]:
    return items if positions is None else [items[position] for position in positions]


@lru_cache(512)
def _fields_type(names: tuple[str, ...]) -> type[msgspec.Struct]:
    attributes = {f"f{number}": name for number, name in enumerate(names)}
    return msgspec.defstruct(
        "Fields", [(each, Any, MISSING) for each in attributes], rename=attributes, gc=False
    )


@lru_cache(512)
def _fields_decoder(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    fields = _fields_type(names)
    return msgspec.json.Decoder(list[fields]).decode  # type: ignore[valid-type]


def _field_columns(page: Page, names: tuple[str, ...]) -> Columns:
    documents = _bodies(page, names) if names else []
    return [list(map(attrgetter(f"f{number}"), documents)) for number in range(len(names))]


def cached_rows(
    cache: FieldCache, snapshot: Snapshot, collection: int, layout: Layout
) -> Iterator[Batch] | None:
    """The rows of a whole collection from the cache, if it can give them."""
    if snapshot.pending(collection) or not layout or not all(isinstance(c, Fields | Field) for c in layout):
        return None
    names = layout[0].names if isinstance(layout[0], Fields) else ()
    segments = cache.segments(snapshot.reader, collection, names, _field_columns)

    def rows(segment: Segment) -> Batch:
        columns = segment.read(names, isinstance(layout[-1], Field), snapshot.now)
        fields = [map(_fields_type(names), *columns[: len(names)])] if names else []
        return list(zip(*fields, *columns[len(names) :], strict=True))

    return None if segments is None else map(rows, segments)


def meta_of(document: Document) -> dict[str, Json]:
    meta = {
        "cas": document.cas,
        "expiration": document.expiry,
        "flags": document.flags,
        "id": document.key,
        "type": "json" if document.kind == JSON else "base64",
    }
    return meta | {"xattrs": loads(document.xattrs)} if document.xattrs else meta
