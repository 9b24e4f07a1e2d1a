"""Takes documents apart into the rows of a Tantivy index: one for each, and one for each nested object.

It works through a batch path by path, so that a column converts and analyses all of its values in one call.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import msgspec

from tidemill.store import JSON, Document
from tidemill.text import layout as names
from tidemill.text.analysis import BETWEEN_VALUES
from tidemill.text.layout import MAX_UNMAPPED_PATHS, SHORT_KEYWORD_CHARACTERS, Layout, owner_field
from tidemill.text.table import Row, Table, Values
from tidemill.text.tree import Column
from tidemill.values.json import Json, dumps, loads

MAX_PATH_LENGTH = 1000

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
        self._table = Table([], [], [])
        self._waiting = deque[tuple[Values, _Path]]()
        self._found = defaultdict[Column, list[Values]](list)
        self._owners: dict[int, list[int]] = {}  # by row, outermost first
        self._parents: dict[int, int] = {}  # of the nested objects' rows
        self._scopes: dict[int, str] = {}  # likewise

    def rows(self, documents: Sequence[Document], positions: Iterable[int]) -> Iterator[Row]:
        """The documents must not be tombstones."""
        stored = list(map(_encode, map(msgspec.structs.astuple, documents)))
        table = self._table = Table([document.key for document in documents], stored, list(positions))
        sources = [loads(document.body) if document.kind == JSON else None for document in documents]
        if objects := dict(Values(range(len(sources)), sources).by_type()).get(dict):
            self._take_objects(objects, self._root)
        while self._waiting:  # no recursion, as a key may have hundreds of dots
            self._take(*self._waiting.popleft())
        expiries = [document.expiry for document in documents]
        if any(expiries):
            self._layout.has_expiry = True
            table.put(names.EXPIRY, Values(range(len(expiries)), expiries).where(list(map(bool, expiries))))
        self._fill()
        self._layout.added += len(table)
        self._table, self._found = Table([], [], []), defaultdict(list)
        self._owners, self._parents, self._scopes = {}, {}, {}
        return table.rows()

    def _take_objects(self, objects: Values, parent: _Path) -> None:
        for written, found in objects.by_member().items():
            name, dot, rest = written.partition(".")
            if path := parent.below.get(name) or self._meet(parent, name):
                if dot:
                    found.values = [{rest: value} for value in found.values]
                self._waiting.append((found, path))

    def _take(self, mixed: Values, path: _Path) -> None:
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

    def _keep(self, column: Column, rows: Sequence[int], converted: list[Json]) -> None:
        if self._parents:
            rows = [self._row_in(column.scope, number) for number in rows]
        fitting = Values(rows, converted)
        if None in converted:
            fitting = fitting.where([value is not None for value in converted])
        if fitting.rows:
            self._found[column].append(fitting)

    def _row_in(self, scope: str, number: int) -> int:
        """The row itself, or one around it if the value is copied out of a nested object."""
        while number in self._parents and self._scopes[number] != scope:
            number = self._parents[number]
        return number

    def _nested(self, objects: Values, path: _Path) -> Values:
        """The same objects, each in a new row."""
        table, first = self._table, len(self._table)
        for number, source in zip(objects.rows, objects.values, strict=True):
            if number not in self._owners:
                self._owners[number] = [self._new_owner()]
            owners, own = self._owners[number], self._new_owner()
            self._layout.depths[path.name] = len(owners)
            self._owners[len(table)] = [*owners, own]
            self._parents[len(table)], self._scopes[len(table)] = number, path.name
            alone = Document("", 0, 0, 0, 0, 0, JSON, 0, b"", dumps({path.name: source}))
            table.stored.append(_encode(msgspec.structs.astuple(alone)))
            table.positions.append(-own)
            table.keys.append(table.keys[number])
        return Values(range(first, len(table)), objects.values)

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
        for column, parts in self._found.items():
            if slot := self._layout.slot_for(column):
                found = Values.joined(parts)
                having = found.rows if isinstance(found.rows, range) else set(found.rows)
                self._fill_slot(slot, column, found, has_arrays=len(having) < len(found.rows))
                if len(having) == len(self._table):
                    in_all.add(slot)
                else:
                    for number in having:
                        in_some[number] += f" {slot}"
        if not self._layout.added:
            self._layout.usual_slots = in_all
        table, usual = self._table, self._layout.usual_slots
        every_row = range(len(table))
        if shared := " ".join(in_all - usual if in_all >= usual else [names.UNUSUAL, *in_all]):
            table.put(names.PRESENT, Values(every_row, [shared + in_some[number] for number in every_row]))
        else:
            table.put(names.PRESENT, Values(list(in_some), list(in_some.values())))
        half = names.HALVES[self._layout.added // names.HALF_STRETCH_ROWS % 2]
        table.add_keywords(Values(every_row, [half] * len(table)))
        table.put(names.SCOPE, Values(list(self._scopes), list(self._scopes.values())))
        for depth in range(max(map(len, self._owners.values()), default=0)):
            owned = {number: owners[depth] for number, owners in self._owners.items() if depth < len(owners)}
            table.put(owner_field(depth), Values(list(owned), list(owned.values())))

    def _fill_slot(self, slot: str, column: Column, found: Values, *, has_arrays: bool) -> None:
        if has_arrays:
            beyond_first = sum(len(set(values)) - 1 for values in found.by_row().values())
            self._layout.repeats[slot] = self._layout.repeats.get(slot, 0) + beyond_first
        if column.type == "keyword":
            self._fill_keywords(slot, column, found)
        elif column.type != "presence":
            if column.analyzer:
                found = Values(found.rows, column.analyzer.all_spaced(found.values))
            if has_arrays:
                combine = BETWEEN_VALUES.join if column.analyzer else list
                grouped = found.by_row()
                found = Values(list(grouped), list(map(combine, grouped.values())))
            self._table.put(slot, found)

    def _fill_keywords(self, slot: str, column: Column, found: Values) -> None:
        distinct = set(found.values)
        self._layout.note_keywords(slot, distinct)
        may_abridge = column.is_multi_field and not self._layout.keeps_long_keywords
        if may_abridge and max(map(len, distinct)) > SHORT_KEYWORD_CHARACTERS:
            self._layout.abridged.add(column.id)
            found = found.where([len(value) <= SHORT_KEYWORD_CHARACTERS for value in found.values])
            distinct = set(found.values)
        terms = {value: names.keyword_term(f"{slot} ", value) for value in distinct}
        self._table.add_keywords(Values(found.rows, list(map(terms.__getitem__, found.values))))
