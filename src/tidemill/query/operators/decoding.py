"""Turns pages of stored documents into rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import add
from typing import Any

import msgspec
from msgspec.structs import astuple

from tidemill.query.compiler.layout import Batch, Layout, Version, field_names
from tidemill.query.digits import Digits
from tidemill.query.syntax.tree import Expr, Field, Meta, Var
from tidemill.store import JSON, Document, Page, Parts
from tidemill.store.records import body_pieces
from tidemill.values.collation import MISSING, Binary
from tidemill.values.json import Json, loads

WHOLE_DOCUMENT_BYTES = 64 << 10
"""Parsing and freeing hold the GIL to their end, so only this much is made into objects at a time."""


class Decoder:
    """For the layout of one document."""

    def __init__(self, layout: Layout, digits: Digits | None = None) -> None:
        self._names = field_names(layout)
        self._digits = digits
        self._others = layout[len(self._names) :]
        self._has_whole_body = any(isinstance(column, Var) for column in self._others)
        whole = any(isinstance(column, Meta | Version) for column in self._others)
        keys = whole or any(isinstance(column, Field) for column in self._others)
        self.parts = Parts(keys=keys, seqs=whole, metadata=whole)

    def batches(self, pages: Iterable[Page], check: Callable[[], None]) -> Iterator[Batch]:
        for page in pages:
            if len(page.body_column) <= WHOLE_DOCUMENT_BYTES or not self._has_whole_body:
                yield self.rows(page)
                continue
            step = page.count * WHOLE_DOCUMENT_BYTES // len(page.body_column) + 1
            for start in range(0, page.count, step):
                check()
                yield self.rows(page, range(page.count)[start : start + step])

    def rows(self, page: Page, positions: Sequence[int] | None = None) -> Batch:
        """The rows of a page's documents, or of those at the positions."""
        count = page.count if positions is None else len(positions)
        if not count or not (self._names or self._others):
            return [()] * count
        if not self._others:
            return self._bodies(page, self._names, positions)
        others = zip(*[self._column(page, column, positions) for column in self._others], strict=True)
        if not self._names:
            return list(others)
        return list(map(add, self._bodies(page, self._names, positions), others))

    def _column(self, page: Page, column: Expr, positions: Sequence[int] | None) -> list[Any]:
        if isinstance(column, Field):
            return _chosen(page.keys, positions)
        if isinstance(column, Version):
            return _chosen(page.documents, positions)
        if isinstance(column, Meta):
            return list(map(meta_of, _chosen(page.documents, positions)))
        return self._bodies(page, None, positions)

    def _bodies(
        self, page: Page, names: tuple[str, ...] | None, positions: Sequence[int] | None
    ) -> list[Any]:
        """Whole documents, or with `names` tuples of just those fields, which are far cheaper to read."""
        array = Any if names is None else _array_of_fields(names)
        decode = partial(self._digits.decode, type=array) if self._digits else _plain_decoder(array)

        def values_in(texts: bytes) -> Iterable[Any]:
            decoded: list[Any] = decode(b"[%b]" % texts)
            return decoded if names is None else map(astuple, decoded)

        if page.all_json:
            pieces = (
                body_pieces(page.body_column)
                if positions is None
                else [b",".join(_chosen(page.bodies, positions))]
            )
            with suppress(msgspec.ValidationError):  # some document is not an object
                values: list[Any] = []
                for piece in pieces:
                    values += values_in(piece)
                return values
        bodies = zip(_chosen(page.kinds, positions), _chosen(page.bodies, positions), strict=True)
        if names is None:
            return [decode(body) if kind == JSON else Binary(body) for kind, body in bodies]
        objects = [
            body if kind == JSON and body.lstrip().startswith(b"{") else b"{}" for kind, body in bodies
        ]
        return list(values_in(b",".join(objects)))


def _chosen(items: list[Any], positions: Sequence[int] | None) -> list[Any]:
    return items if positions is None else [items[position] for position in positions]


@lru_cache(512)
def _array_of_fields(names: tuple[str, ...]) -> Any:
    attributes = {f"f{number}": name for number, name in enumerate(names)}
    fields = msgspec.defstruct(
        "Fields", [(each, Any, MISSING) for each in attributes], rename=attributes, gc=False
    )
    return list[fields]  # type: ignore[valid-type]


@lru_cache(512)
def _plain_decoder(array: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(array).decode


def meta_of(document: Document) -> dict[str, Json]:
    meta = {
        "cas": document.cas,
        "expiration": document.expiry,
        "flags": document.flags,
        "id": document.key,
        "type": "json" if document.kind == JSON else "base64",
    }
    return meta | {"xattrs": loads(document.xattrs)} if document.xattrs else meta
