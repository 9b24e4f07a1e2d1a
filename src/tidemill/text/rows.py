"""Takes documents apart into the rows of a Tantivy index: one for each, and one for each nested object."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec

from tidemill.store import JSON, Document
from tidemill.text import layout as names
from tidemill.text.layout import MAX_UNMAPPED_PATHS, Layout, owner_field
from tidemill.text.tree import Column
from tidemill.values.json import Json, dumps, loads

MAX_PATH_LENGTH = 1000
_SCALARS = (str, int, float, bool, type(None))

Row: TypeAlias = dict[str, Any]

_encode = msgspec.msgpack.Encoder().encode


class Destination(NamedTuple):
    """What becomes of the values at a path."""

    columns: Sequence[Column] = ()
    is_nested: bool = False


class Mapping(Protocol):
    @property
    def mapped(self) -> Collection[str]:
        """The paths that are indexed however many there are."""

    def destination(self, path: str) -> Destination | None:
        """None if nothing at or below the path will ever be searched."""


class _Sink:
    __slots__ = ("column", "convert", "slot")

    def __init__(self, column: Column, is_null: bool) -> None:
        self.column = column
        self.convert: Callable[[Json], Json] = column.convert
        if is_null:
            self.convert = lambda _: column.convert(column.null_value)
        self.slot: str | None = None


class _Path:
    __slots__ = ("below", "destination", "name", "sinks")

    def __init__(self, name: str, destination: Destination) -> None:
        self.name, self.destination = name, destination
        self.below: dict[str, _Path] = {}
        self.sinks: dict[type, list[_Sink]] = {}


_IGNORED = _Path("", Destination())
_IGNORED.sinks = {kind: [] for kind in _SCALARS}


class RowMaker:
    """It notes in the layout what it meets."""

    def __init__(self, layout: Layout, mapping: Mapping) -> None:
        self.mapping = mapping
        self._layout = layout
        self._root = _Path("", Destination())
        self._columns: dict[str, Column] = {}  # by slot
        self._nested: list[Row] = []

    def rows(self, document: Document, position: int) -> list[Row]:
        values: dict[str, list[Json]] = {}
        owners: list[int] = []
        source = loads(document.body) if document.kind == JSON else None
        if type(source) is dict:
            self._take_object(source, self._root, values, owners)
        row = self._row(values, owners)
        row[names.STORED], row[names.POSITION] = _encode(msgspec.structs.astuple(document)), position
        if document.expiry:
            row[names.EXPIRY], self._layout.has_expiry = document.expiry, True
        rows, self._nested = [*self._nested, row], []
        self._layout.added += len(rows)
        for each in rows:
            each[names.KEY] = document.key
        return rows

    def _take_object(
        self, source: dict[str, Json], parent: _Path, values: dict[str, list[Json]], owners: list[int]
    ) -> None:
        for name, value in source.items():
            path = parent.below.get(name)
            if path is None and "." in name:
                first, _, rest = name.partition(".")
                self._take_object({first: {rest: value}}, parent, values, owners)
            else:
                self._take(value, path or self._meet(parent, name), values, owners)

    def _take(self, value: Json, path: _Path, values: dict[str, list[Json]], owners: list[int]) -> None:
        sinks = path.sinks.get(type(value))
        if sinks is not None:
            for sink in sinks:
                if (converted := sink.convert(value)) is not None:
                    values.setdefault(sink.slot or self._assign(sink), []).append(converted)
        elif path is _IGNORED:
            pass
        elif type(value) is list:
            for item in value:
                self._take(item, path, values, owners)
        elif path.destination.is_nested:
            self._take_nested(value, path, owners)
        else:
            self._take_object(value, path, values, owners)

    def _take_nested(self, source: dict[str, Json], path: _Path, owners: list[int]) -> None:
        if not owners:
            owners.append(self._new_owner())
        values: dict[str, list[Json]] = {}
        own, self._layout.depths[path.name] = [*owners, self._new_owner()], len(owners)
        self._take_object(source, path, values, own)
        stored = _encode(
            msgspec.structs.astuple(Document("", 0, 0, 0, 0, 0, JSON, 0, b"", dumps({path.name: source})))
        )
        self._nested.append(
            self._row(values, own) | {names.SCOPE: path.name, names.POSITION: -own[-1], names.STORED: stored}
        )

    def _new_owner(self) -> int:
        self._layout.owners += 1
        return self._layout.owners

    def _meet(self, parent: _Path, name: str) -> _Path:
        layout, full_name = self._layout, name if parent is self._root else f"{parent.name}.{name}"
        if len(full_name) > MAX_PATH_LENGTH:
            return _IGNORED
        is_new = full_name not in self.mapping.mapped and full_name not in layout.paths
        if is_new and layout.unmapped_paths == MAX_UNMAPPED_PATHS:
            if layout.known_when_full is None:
                layout.known_when_full = [*layout.paths, *self.mapping.mapped]
            return _IGNORED
        if (destination := self.mapping.destination(full_name)) is None:
            return _IGNORED
        if is_new:
            layout.unmapped_paths += 1
        layout.note_path(full_name, destination.columns)
        path = parent.below[name] = _Path(full_name, destination)
        for kind in _SCALARS:
            is_null = kind is type(None)
            path.sinks[kind] = [
                _Sink(column, is_null)
                for column in destination.columns
                if (column.null_value is not None if is_null else kind in column.takes)
            ]
        return path

    def _assign(self, sink: _Sink) -> str:
        sink.slot = self._layout.slot_for(sink.column)
        self._columns[sink.slot] = sink.column
        return sink.slot

    def _row(self, values: dict[str, list[Json]], owners: list[int]) -> Row:
        values.pop(names.NO_SLOT, None)
        keywords: list[str] = []
        row: Row = {names.PRESENT: " ".join([names.ALWAYS, *values]), names.KEYWORDS: keywords}
        for slot, found in values.items():
            column = self._columns[slot]
            if len(found) > 1:
                repeats = self._layout.repeats
                repeats[slot] = repeats.get(slot, 0) + len(set(found)) - 1
            if column.type == "keyword":
                for value in found:
                    keywords.append(names.keyword_term(f"{slot} ", value))
            elif column.analyzer:
                row[slot] = column.analyzer.joined(found)
            elif column.type != "presence":
                row[slot] = found
        for depth, owner in enumerate(owners):
            row[owner_field(depth)] = owner
        return row
