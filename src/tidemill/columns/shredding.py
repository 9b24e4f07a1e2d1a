"""Splitting documents into columns. They are parsed as queries parse them, so both see the same values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, pairwise, repeat
from types import NoneType

from tidemill.columns.schema import EXPIRY, KEY, POSITION, Column, FieldPath, Summary, column_of, refusal_slot
from tidemill.store import DELETED, JSON, SEQ_BITS, Page
from tidemill.store.records import SEPARATOR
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

Columns = dict[Column, list[Json]]
_Found = Iterator[tuple[FieldPath, str, list[Json]]]


class Documents:
    """Live documents from some pages, waiting to be shredded, and the keys of all that those changed."""

    def __init__(self) -> None:
        self.size = 0
        self.changed: list[str] = []
        self.values: list[Json] = []
        self.metadata: Columns = {POSITION: [], KEY: [], EXPIRY: []}

    def add(self, partition: int, page: Page) -> None:
        self.size += len(page.body_column)
        self.changed += page.keys
        positions = [partition << SEQ_BITS | seq for seq in page.seqs]
        metadata: list[list[Json]] = [positions, page.keys, loads(b"[%b]" % page.expiry_column)]
        is_live = [kind < DELETED for kind in page.kinds]
        for column, more in zip(self.metadata.values(), metadata, strict=True):
            column += compress(more, is_live)
        if page.all_json:
            self.values += loads(b"[%b]" % page.body_column.replace(SEPARATOR, b","))
        else:
            live = compress(zip(page.kinds, page.bodies, strict=True), is_live)
            self.values += [loads(body) if kind == JSON else None for kind, body in live]

    def columns(self, summary: Summary) -> Columns:
        """The summary learns of what they hold."""
        found = _Shredder(summary).fields(self.values, (), summary)
        return self.metadata | {column_of(path, kind): values for path, kind, values in found}

    def columns_of(self, name: str, summary: Summary) -> Columns:
        """The same for one field, with that field's summary."""
        values = [each.get(name, MISSING) if type(each) is dict else MISSING for each in self.values]
        found = _Shredder(summary).shred(values, (name,), summary)
        return {column_of(path, kind): values for path, kind, values in found}


def by_kind(values: list[Json], summary: Summary) -> Iterator[tuple[str, list[Json]]]:
    """A column for each kind among the values."""
    types = set(map(type, values))
    for each in types - {Missing}:
        own = present = values
        if len(types) > 1:
            own = [value if type(value) is each else None for value in values]
            present = [value for value in own if value is not None]
        if each is NoneType:
            own = [value is None or None for value in values]
        elif each is str:
            summary.is_ascii = summary.is_ascii and all(map(str.isascii, present))
        elif each is list or each is dict:
            own = _texts(own, len(present), summary)
        elif each is int or each is float:
            least, most = min(present), max(present)
            summary.largest = max(summary.largest, float(min(max(-least, most), LARGEST_MAGNITUDE)))
            if each is int and not (least in INT64 and most in INT64):
                summary.kinds.add("huge")
                yield "huge", [None if n is None or n in INT64 else str(n) for n in own]
                own = [n if n is not None and n in INT64 else None for n in own]
        summary.kinds.add(_KINDS[each])
        yield _KINDS[each], own


def _texts(composites: list[Json], count: int, summary: Summary) -> list[str | None]:
    if count > max(FEW_COMPOSITES, ODD_SHARE * len(composites)):
        summary.is_opaque = True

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

    def shred(self, values: list[Json], path: FieldPath, summary: Summary) -> _Found:
        columns = dict(by_kind(values, summary))
        yield from ((path, kind, column) for kind, column in columns.items())
        if "object" in columns:
            yield from self.fields(values, path, summary)
        if "array" in columns:
            yield from self._elements(
                [value if type(value) is list else None for value in values], path, summary
            )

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
            yield from self.shred(column, (*path, name), summary.fields[name])

    def _admit(self, new: set[str], objects: Sequence[Json], path: FieldPath, summary: Summary) -> None:
        fewest = 1 if len(new) <= MOST_NEW_NAMES else 2
        for name, count in Counter(filter(new.__contains__, chain.from_iterable(objects))).most_common():
            is_crowded = self._room <= 0 or (bool(path) and len(summary.fields) >= MOST_NESTED_FIELDS)
            if count < fewest or is_crowded or len(path) >= DEEPEST_PATH:
                summary.refused.add(refusal_slot(name))
            else:
                summary.fields[name] = Summary()
                self._room -= 1

    def _elements(self, arrays: list[list[Json] | None], path: FieldPath, summary: Summary) -> _Found:
        yield path, "length", [None if array is None else len(array) for array in arrays]
        if None in path:
            return  # An array in an array has no columns for its elements.
        summary.elements = summary.elements or Summary()
        flat = list(chain.from_iterable(filter(None, arrays)))
        for inner, kind, column in self.shred(flat, (*path, None), summary.elements):
            if column is flat:
                yield inner, kind, arrays
            else:
                ends = accumulate((len(array or ()) for array in arrays), initial=0)
                yield inner, kind, [column[start:end] for start, end in pairwise(ends)]
