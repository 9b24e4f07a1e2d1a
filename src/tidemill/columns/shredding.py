"""Splitting documents into columns. They are parsed as queries parse them, so both see the same values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, pairwise, repeat
from types import NoneType

from tidemill.columns.lens import NO_LENS, Fields, Lens
from tidemill.columns.schema import EXPIRY, KEY, POSITION, Column, FieldPath, Summary, column_of, refusal_slot
from tidemill.columns.shapes import concatenated, field_of_each, parse_in_shape, sole_type
from tidemill.store import DELETED, JSON, SEQ_BITS, SEQ_MASK, Page
from tidemill.store.records import SEPARATOR, body_pieces
from tidemill.values import sortable
from tidemill.values.json import Json, dumps, loads
from tidemill.values.missing import MISSING, Missing

MOST_PATHS = 500
MOST_NESTED_FIELDS = 128
"""Of one object. More suggest that its names are data."""
DEEPEST_PATH = 8
MOST_NEW_NAMES = 64
"""Where a batch brings more at once, those that it has only once get no columns."""
# Arrays and objects keep their text where they are the odd ones out, so that queries can still use them.
FEW_COMPOSITES = 32
ODD_SHARE = 0.05
COMPOSITE_BYTES = 400
INT64 = range(-(2**63), 2**63)
LARGEST_MAGNITUDE = 1e308

_KINDS: dict[type, str] = {
    NoneType: "null",
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "string",
    list: "array",
    dict: "object",
}

Columns = dict[Column, bytes]
"""Each is a JSON array."""
_Found = Iterator[tuple[FieldPath, Summary, str, list[Json]]]


class Documents:
    """The live documents of some pages, waiting to be shredded."""

    def __init__(self) -> None:
        self.count = self.size = 0
        self.has_expiries = False
        self._pieces: list[tuple[bytes, bytes, bytes]] = []  # of three JSON arrays
        self._bodies: list[bytes] = []

    def add(self, partition: int, page: Page) -> None:
        if not page.all_json:
            page = _as_json(page)
        if page:
            self.count, self.size = self.count + len(page), self.size + len(page.body_column)
            self.has_expiries |= bool(page.expiry_column.translate(None, b"0,"))
            positions = page.seq_column
            if partition:
                positions = dumps([partition << SEQ_BITS | seq for seq in page.seqs])[1:-1]
            self._pieces.append((positions, page.key_column[1:-1], page.expiry_column))
            self._bodies.append(page.body_column)

    def metadata(self) -> Columns:
        return {column: self._array(number) for number, column in enumerate((POSITION, KEY, EXPIRY))}

    def parsed(self) -> list[Json]:
        return concatenated(map(loads, self._body_arrays()))

    def _body_arrays(self) -> Iterator[bytes]:
        return (b"[%b]" % piece for column in self._bodies for piece in body_pieces(column))

    def _array(self, number: int) -> bytes:
        return b"[%b]" % b",".join(pieces[number] for pieces in self._pieces)

    def columns(self, summary: Summary, lens: Lens = NO_LENS) -> Columns:
        """The summary learns of what they hold."""
        shredder, metadata = _Shredder(summary), self.metadata()
        if lens.show:
            seqs = [position & SEQ_MASK for position in loads(metadata[POSITION])]
            found = shredder.shown(lens.show(self.parsed(), loads(metadata[KEY]), seqs), summary)
        elif (structs := parse_in_shape(self._body_arrays(), summary)) and any(structs):
            found = shredder.members(structs, (), summary)
        else:
            found = shredder.fields(self.parsed(), (), summary)
        return metadata | _columns(found)


def _as_json(page: Page) -> Page:
    """Without its tombstones, and with null for each binary body. It may lack keys and metadata."""
    is_live = [kind < DELETED for kind in page.kinds]
    bodies = [body if kind == JSON else b"null" for kind, body in zip(page.kinds, page.bodies, strict=True)]
    return Page(
        sum(is_live),
        key_column=page.key_column and dumps(list(compress(page.keys, is_live))),
        seq_column=b",".join(compress(page.seq_column.split(b","), is_live)),
        expiry_column=b",".join(compress(page.expiry_column.split(b","), is_live)),
        body_column=SEPARATOR.join(compress(bodies, is_live)),
    )


def columns_of_field(documents: list[Json], name: str, summary: Summary) -> Columns:
    """The summary is that field's."""
    values = [each.get(name, MISSING) if type(each) is dict else MISSING for each in documents]
    return _columns(_Shredder(summary).shred(values, (name,), summary, in_shape=False))


def _columns(found: _Found) -> Columns:
    return {column_of(path, kind): as_array(kind, values, summary) for path, summary, kind, values in found}


def as_array(kind: str, values: list[Json], summary: Summary) -> bytes:
    """Strings are written as they are, so the array tells whether they are all ASCII."""
    array = dumps(values)
    if kind == "string" and not array.isascii():
        summary.is_ascii = False
    return array


def by_kind(values: list[Json], summary: Summary) -> Iterator[tuple[str, list[Json]]]:
    """A column for each kind among the values."""
    types = set(map(type, values))
    own: list[Json]
    for each in types - {Missing}:
        if each is NoneType:
            own = [value is None or None for value in values]
        else:
            own = values if len(types) == 1 else [value if type(value) is each else None for value in values]
        yield from _of_type(each, own, summary)


def _of_type(each: type, values: list[Json], summary: Summary) -> Iterator[tuple[str, list[Json]]]:
    """Each value is of that type, or None."""
    if each is list or each is dict:
        values = _texts(values, summary)
    elif each is int or each is float:
        largest = max(map(abs, filter(None, values)), default=0)
        summary.largest = max(summary.largest, float(min(largest, LARGEST_MAGNITUDE)))
        if each is int and largest not in INT64 and any(n not in INT64 for n in filter(None, values)):
            summary.kinds.add("huge")
            yield "huge", [None if n is None or n in INT64 else str(n) for n in values]
            values = [n if n is not None and n in INT64 else None for n in values]
    summary.kinds.add(_KINDS[each])
    yield _KINDS[each], values


def _texts(composites: list[Json], summary: Summary) -> list[str | None]:
    few = max(FEW_COMPOSITES, ODD_SHARE * len(composites))
    summary.is_opaque = summary.is_opaque or len(composites) - composites.count(None) > few

    def text(value: Json) -> str:
        if len(written := dumps(value)) > COMPOSITE_BYTES:
            summary.is_opaque = True
            return ""
        return f"{sortable.encode(value).hex()}:{written.decode()}"

    if summary.is_opaque:
        return [None if value is None else "" for value in composites]
    return [None if value is None else text(value) for value in composites]


class _Shredder:
    def __init__(self, root: Summary) -> None:
        self._room = MOST_PATHS - root.size()

    def shred(self, values: list[Json], path: FieldPath, summary: Summary, in_shape: bool) -> _Found:
        """`in_shape` tells whether `parse_in_shape` made what holds the values."""
        sole = sole_type(summary) if in_shape else None
        if sole and not any(values) and values.count(None) == len(values):
            return
        columns = dict(_of_type(sole, values, summary) if sole else by_kind(values, summary))
        yield from ((path, summary, kind, column) for kind, column in columns.items())
        if "object" in columns:
            yield from self.members(values, path, summary) if sole else self.fields(values, path, summary)
        if "array" in columns:
            arrays = values if sole else [value if type(value) is list else None for value in values]
            yield from self._elements(arrays, path, summary, in_shape=bool(sole))

    def members(self, structs: list[Json], path: FieldPath, summary: Summary) -> _Found:
        if not all(structs):
            blank = type(next(filter(None, structs)))()
            structs = [each or blank for each in structs]
        for number, (name, below) in enumerate(summary.fields.items()):
            yield from self.shred(field_of_each(number)(structs), (*path, name), below, in_shape=True)

    def fields(self, values: list[Json], path: FieldPath, summary: Summary) -> _Found:
        nothing: dict[str, Json] = {}
        objects = [value if type(value) is dict else nothing for value in values]
        names = set[str]().union(*objects)
        if new := {
            name for name in names - summary.fields.keys() if refusal_slot(name) not in summary.refused
        }:
            self._admit(new, objects, path, summary)
        for name in names & summary.fields.keys():
            column = list(map(dict.get, objects, repeat(name), repeat(MISSING)))
            yield from self.shred(column, (*path, name), summary.fields[name], in_shape=False)

    def shown(self, fields: Fields, root: Summary) -> _Found:
        """For what a lens shows."""
        for name, values in fields.items():
            if name not in root.fields:
                self._admit_if_room(name, (), root)
            if name in root.fields:
                yield from self.shred(values, (name,), root.fields[name], in_shape=False)

    def _admit(self, new: set[str], objects: Sequence[Json], path: FieldPath, summary: Summary) -> None:
        fewest = 1 if len(new) <= MOST_NEW_NAMES else 2
        for name, count in Counter(filter(new.__contains__, chain.from_iterable(objects))).most_common():
            if count < fewest:
                summary.refused.add(refusal_slot(name))
            else:
                self._admit_if_room(name, path, summary)

    def _admit_if_room(self, name: str, path: FieldPath, summary: Summary) -> None:
        is_crowded = self._room <= 0 or (bool(path) and len(summary.fields) >= MOST_NESTED_FIELDS)
        if is_crowded or len(path) >= DEEPEST_PATH:
            summary.refused.add(refusal_slot(name))
        else:
            summary.fields[name] = Summary()
            self._room -= 1

    def _elements(self, arrays: list[Json], path: FieldPath, summary: Summary, in_shape: bool) -> _Found:
        yield path, summary, "length", [None if array is None else len(array) for array in arrays]
        if None in path:
            return  # An array in an array has no columns for its elements.
        summary.elements = summary.elements or Summary()
        flat = concatenated(filter(None, arrays))
        for inner, below, kind, column in self.shred(flat, (*path, None), summary.elements, in_shape):
            if column is flat:
                yield inner, below, kind, arrays
            else:
                ends = accumulate((len(array or ()) for array in arrays), initial=0)
                yield inner, below, kind, [column[start:end] for start, end in pairwise(ends)]
