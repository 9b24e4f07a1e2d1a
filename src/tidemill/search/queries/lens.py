"""Documents as the SQL++ engine sees them for a search: flat, with the typed values of a few fields.

A field with one value has it in `single`, where the engine's columns serve it best. One with several has
them in `several`, and again in the forms that grouping and sorting need.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import blake2b
from itertools import repeat
from types import NoneType

from cachetools import LRUCache

from tidemill.columns.lens import Fields, Lens
from tidemill.query.syntax import tree as t
from tidemill.search.queries.fields import Field
from tidemill.store import Store
from tidemill.text.layout import position_of
from tidemill.text.tree import Column
from tidemill.values import sortable
from tidemill.values.json import Json, dumps
from tidemill.values.missing import MISSING

MAX_KEPT_FIELDS = 64
REMEMBERED_COLLECTIONS = 4096

DOCUMENT = t.Identifier("document")
KEY = t.Field(t.Call("meta", (DOCUMENT,)), "id")
POSITION = t.Field(DOCUMENT, "p")


def single(field: Column) -> t.Expr:
    return t.Field(DOCUMENT, f"v{field.id}")


def several(field: Column) -> t.Expr:
    return t.Field(DOCUMENT, f"a{field.id}")


def several_as_text(field: Column) -> t.Expr:
    return t.Field(DOCUMENT, f"t{field.id}")


def extreme(field: Column, mode: str) -> t.Expr:
    """The `min` or `max` of the values."""
    return t.Call("ifmissing", (single(field), t.Field(DOCUMENT, f"{mode}{field.id}")))


def flattened(sources: list[Json], positions: list[int], fields: Iterable[Field]) -> Fields:
    flat: Fields = {"p": positions}
    for field in fields:
        values = field.values_of_each(sources)
        if not {list, NoneType}.isdisjoint(map(type, values)):
            flat |= _forms_of_several(field, values)
            values = [MISSING if value is None or type(value) is list else value for value in values]
        flat[f"v{field.id}"] = values
    return flat


def _forms_of_several(field: Field, values: list[Json]) -> Fields:
    flat: Fields = defaultdict(lambda: [MISSING] * len(values))
    for row, found in enumerate(values):
        if type(found) is list:
            # Lucene keeps a document's repeated numbers, but not its repeated keywords.
            own = sorted(set(found) if field.type == "keyword" else found, key=sortable.encode)
            for form, value in {"a": own, "t": dumps(own).decode(), "min": own[0], "max": own[-1]}.items():
                flat[form + field.id][row] = value
    return flat


class Lenses:
    """One for each collection. It keeps the fields of earlier searches, as a new version costs a pass."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: LRUCache[int, tuple[frozenset[Field], Lens]] = LRUCache(REMEMBERED_COLLECTIONS)
        self._lock = threading.Lock()

    def showing(self, collection: int, fields: set[Field], likely: Callable[[], set[Field]]) -> Lens:
        """A new version also takes in the `likely` fields."""
        with self._lock:
            known, lens = self._kept.get(collection, (frozenset(), None))
            if lens is None or not fields <= known:
                known = frozenset(
                    fields if len(more := known | fields | likely()) > MAX_KEPT_FIELDS else more
                )
                version = blake2b(dumps(sorted(field.id for field in known)), digest_size=8).hexdigest()
                lens = Lens("search", version, partial(self._show, list(known)))
                self._kept[collection] = known, lens
            return lens

    def _show(self, fields: list[Field], sources: list[Json], keys: list[str], seqs: list[int]) -> Fields:
        count = self._store.partitions
        partitions = map(self._store.partition_of, keys) if count > 1 else repeat(0)
        return flattened(sources, list(map(position_of, seqs, partitions, repeat(count))), fields)
