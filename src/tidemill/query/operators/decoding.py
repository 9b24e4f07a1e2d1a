"""Turns pages of stored documents into the columns of rows."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from tidemill.query.compiler.layout import NO_FIELDS, Batch, Fields, Layout, Version
from tidemill.query.syntax.tree import Expr, Field, Meta, Var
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
    def chosen(items: list[Any]) -> list[Any]:
        return items if positions is None else [items[position] for position in positions]

    if isinstance(column, Field):
        return chosen(page.keys)
    if isinstance(column, Version):
        return chosen(page.documents)
    if isinstance(column, Meta):
        return list(map(meta_of, chosen(page.documents)))
    decode_array = _fields_decoder(column.names) if isinstance(column, Fields) else loads
    if page.all_json:
        joined = (
            page.body_column.replace(SEPARATOR, b",") if positions is None else b",".join(chosen(page.bodies))
        )
        try:
            values: list[Any] = decode_array(b"[%b]" % joined)
        except msgspec.ValidationError:
            pass  # Some document is not an object, so each is decoded by itself.
        else:
            return values
    bodies = zip(chosen(page.kinds), chosen(page.bodies), strict=True)
    if isinstance(column, Var):
        return [loads(body) if kind == JSON else Binary(body) for kind, body in bodies]
    return [
        decode_array(b"[%b]" % body)[0] if kind == JSON and body.lstrip().startswith(b"{") else NO_FIELDS
        for kind, body in bodies
    ]


@lru_cache(512)
def _fields_decoder(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    attributes = {f"f{number}": name for number, name in enumerate(names)}
    fields = msgspec.defstruct(
        "Fields", [(each, Any, MISSING) for each in attributes], rename=attributes, gc=False
    )
    return msgspec.json.Decoder(list[fields]).decode  # type: ignore[valid-type]


def meta_of(document: Document) -> dict[str, Json]:
    meta = {
        "cas": document.cas,
        "expiration": document.expiry,
        "flags": document.flags,
        "id": document.key,
        "type": "json" if document.kind == JSON else "base64",
    }
    return meta | {"xattrs": loads(document.xattrs)} if document.xattrs else meta
