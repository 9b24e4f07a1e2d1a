"""Takes documents apart into the rows of a Tantivy index: one for each, and one for each nested object.

It works through a batch path by path, so that a column converts and analyses all of its values in one call.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, compress
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec

from tidemill.store import JSON, Document
from tidemill.text import layout as names
from tidemill.text.analysis import BETWEEN_VALUES
from tidemill.text.layout import MAX_UNMAPPED_PATHS, SHORT_KEYWORD_CHARACTERS, Layout, owner_field
from tidemill.text.tree import Column
from tidemill.values.json import Json, dumps, loads

MAX_PATH_LENGTH = 1000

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


class _Values:
    """Each with the number of its row. A row may have several."""

    __slots__ = ("rows", "values")

    def __init__(self, rows: Iterable[int] = (), values: Iterable[Json] = ()) -> None:
        self.rows, self.values = list(rows), list(values)

    def where(self, kept: list[bool]) -> "_Values":
        return _Values(compress(self.rows, kept), compress(self.values, kept))

    def by_type(self) -> list[tuple[type, "_Values"]]:
        kinds = list(dict.fromkeys(map(type, self.values)))
        if len(kinds) == 1:
            return [(kinds[0], self)]
        return [(kind, self.where([type(value) is kind for value in self.values])) for kind in kinds]

    def by_member(self) -> dict[str, "_Values"]:
        """Of objects."""
        every = dict.fromkeys(chain.from_iterable(self.values))
        if sum(map(len, self.values)) == len(every) * len(self.values):  # all have the same members
            return {name: _Values(self.rows, map(itemgetter(name), self.values)) for name in every}
        members = defaultdict[str, _Values](_Values)
        for row, source in zip(self.rows, self.values, strict=True):
            for name, value in source.items():
                member = members[name]
                member.rows.append(row)
                member.values.append(value)
        return members

    def elements(self) -> "_Values":
        """Of arrays."""
        rows = [row for row, array in zip(self.rows, self.values, strict=True) for _ in array]
        return _Values(rows, [element for array in self.values for element in array])

    def by_row(self) -> dict[int, list[Json]]:
        grouped = defaultdict[int, list[Json]](list)
        for row, value in zip(self.rows, self.values, strict=True):
            grouped[row].append(value)
        return grouped


class _Path:
    __slots__ = ("below", "destination", "name")

    def __init__(self, name: str, destination: Destination) -> None:
        self.name, self.destination = name, destination
        self.below: dict[str, _Path] = {}


class RowMaker:
    """It notes in the layout what it meets."""

    def __init__(self, layout: Layout, mapping: Mapping) -> None:
        self.mapping = mapping
        self._layout = layout
        self._root = _Path("", Destination())
        # Of the batch in hand:
        self._rows: list[Row] = []
        self._waiting = deque[tuple[_Values, _Path]]()
        self._found = defaultdict[Column, _Values](_Values)
        self._owners: dict[int, list[int]] = {}  # by row, outermost first
        self._parents: dict[int, int] = {}  # of the nested objects' rows

    def rows(self, documents: Sequence[Document], positions: Iterable[int]) -> list[Row]:
        """The documents must not be tombstones."""
        stored = map(_encode, map(msgspec.structs.astuple, documents))
        rows = self._rows = [
            {names.KEY: document.key, names.STORED: whole, names.POSITION: position, names.KEYWORDS: []}
            for document, whole, position in zip(documents, stored, positions, strict=True)
        ]
        for row, document in zip(rows, documents, strict=True):
            if document.expiry:
                row[names.EXPIRY], self._layout.has_expiry = document.expiry, True
        sources = [loads(document.body) if document.kind == JSON else None for document in documents]
        objects = _Values(range(len(rows)), sources).where([type(source) is dict for source in sources])
        self._waiting.append((objects, self._root))
        while self._waiting:  # no recursion, as a key may have hundreds of dots
            self._take(*self._waiting.popleft())
        self._fill()
        self._layout.added += len(rows)
        self._rows, self._found, self._owners, self._parents = [], defaultdict(_Values), {}, {}
        return rows

    def _take_objects(self, objects: _Values, parent: _Path) -> None:
        for written, found in objects.by_member().items():
            name, dot, rest = written.partition(".")
            if path := parent.below.get(name) or self._meet(parent, name):
                if dot:
                    found.values = [{rest: value} for value in found.values]
                self._waiting.append((found, path))

    def _take(self, mixed: _Values, path: _Path) -> None:
        for kind, found in mixed.by_type():
            if kind is list:
                self._waiting.append((found.elements(), path))
            elif kind is dict:
                self._take_objects(self._nested(found, path) if path.destination.is_nested else found, path)
            else:
                for column in path.destination.columns:
                    if kind in column.takes:
                        self._keep(column, found.rows, column.convert_all(found.values))
                    elif found.values[0] is None and column.null_value is not None:
                        self._keep(column, found.rows, [column.convert(column.null_value)] * len(found.rows))

    def _keep(self, column: Column, rows: list[int], converted: list[Json]) -> None:
        if self._parents:
            rows = [self._row_in(column.scope, number) for number in rows]
        fitting = _Values(rows, converted)
        if None in converted:
            fitting = fitting.where([value is not None for value in converted])
        if fitting.rows:
            self._found[column].rows += fitting.rows
            self._found[column].values += fitting.values

    def _row_in(self, scope: str, number: int) -> int:
        """The row itself, or one around it if the value is copied out of a nested object."""
        while number in self._parents and self._rows[number][names.SCOPE] != scope:
            number = self._parents[number]
        return number

    def _nested(self, objects: _Values, path: _Path) -> _Values:
        """The same objects, each in a new row."""
        first = len(self._rows)
        for number, source in zip(objects.rows, objects.values, strict=True):
            if number not in self._owners:
                self._owners[number] = [self._new_owner()]
            owners, own = self._owners[number], self._new_owner()
            self._layout.depths[path.name] = len(owners)
            self._owners[len(self._rows)] = [*owners, own]
            self._parents[len(self._rows)] = number
            alone = Document("", 0, 0, 0, 0, 0, JSON, 0, b"", dumps({path.name: source}))
            self._rows.append(
                {
                    names.KEY: self._rows[number][names.KEY],
                    names.STORED: _encode(msgspec.structs.astuple(alone)),
                    names.POSITION: -own,
                    names.KEYWORDS: [],
                    names.SCOPE: path.name,
                }
            )
        return _Values(range(first, len(self._rows)), objects.values)

    def _new_owner(self) -> int:
        self._layout.owners += 1
        return self._layout.owners

    def _meet(self, parent: _Path, name: str) -> _Path | None:
        layout, full_name = self._layout, name if parent is self._root else f"{parent.name}.{name}"
        if len(full_name) > MAX_PATH_LENGTH:
            return None
        is_new = full_name not in self.mapping.mapped and full_name not in layout.paths
        if is_new and layout.unmapped_paths == MAX_UNMAPPED_PATHS:
            if layout.known_when_full is None:
                layout.known_when_full = [*layout.paths, *self.mapping.mapped]
            return None
        if (destination := self.mapping.destination(full_name)) is None:
            return None
        if is_new:
            layout.unmapped_paths += 1
        layout.note_path(full_name, destination.columns)
        path = parent.below[name] = _Path(full_name, destination)
        return path

    def _fill(self) -> None:
        in_all, in_some = set[str](), defaultdict[int, str](str)
        for column, found in self._found.items():
            if slot := self._layout.slot_for(column):
                having = set(found.rows)
                self._fill_slot(slot, column, found, has_arrays=len(having) < len(found.rows))
                if len(having) == len(self._rows):
                    in_all.add(slot)
                else:
                    for number in having:
                        in_some[number] += f" {slot}"
        if not self._layout.added:
            self._layout.usual_slots = in_all
        if in_all >= self._layout.usual_slots:
            in_all = (in_all - self._layout.usual_slots) | {names.USUAL}
        present = " ".join([names.ALWAYS, *in_all])
        for number, row in enumerate(self._rows):
            row[names.PRESENT] = present + in_some.get(number, "")
        for number, owners in self._owners.items():
            self._rows[number].update((owner_field(depth), owner) for depth, owner in enumerate(owners))

    def _fill_slot(self, slot: str, column: Column, found: _Values, *, has_arrays: bool) -> None:
        if has_arrays:
            beyond_first = sum(len(set(values)) - 1 for values in found.by_row().values())
            self._layout.repeats[slot] = self._layout.repeats.get(slot, 0) + beyond_first
        if column.type == "keyword":
            self._layout.note_keywords(slot, found.values)
            self._fill_keywords(f"{slot} ", column, found)
        elif column.type != "presence":
            if column.analyzer:
                found.values = column.analyzer.all_spaced(found.values)
            if has_arrays:
                combine = BETWEEN_VALUES.join if column.analyzer else list
                grouped = found.by_row()
                found = _Values(grouped, map(combine, grouped.values()))
            rows = self._rows
            for number, value in zip(found.rows, found.values, strict=True):
                rows[number][slot] = value

    def _fill_keywords(self, start: str, column: Column, found: _Values) -> None:
        may_abridge = column.is_multi_field and not self._layout.keeps_long_keywords
        if may_abridge and max(map(len, found.values)) > SHORT_KEYWORD_CHARACTERS:
            self._layout.abridged.add(column.id)
            found = found.where([len(value) <= SHORT_KEYWORD_CHARACTERS for value in found.values])
        rows, terms = self._rows, {value: names.keyword_term(start, value) for value in set(found.values)}
        for number, value in zip(found.rows, found.values, strict=True):
            rows[number][names.KEYWORDS].append(terms[value])
