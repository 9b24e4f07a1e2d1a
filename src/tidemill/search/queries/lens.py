"""Documents as the SQL++ engine sees them for a search: flat, with the typed values of a few fields.

A field with one value has it in `single`, where the engine's columns serve it best. One with several has
them in `several`, and again in the forms that grouping and sorting need.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import repeat
from types import NoneType

from cachetools import LRUCache

from tidemill.columns.lens import Fields, Lens
from tidemill.columns.tables import Columns
from tidemill.painless.errors import ElasticError
from tidemill.query.syntax import tree as t
from tidemill.search.queries.fields import Field
from tidemill.search.queries.schema import Schema
from tidemill.store import Store
from tidemill.text.layout import position_of
from tidemill.text.tree import Column
from tidemill.values import sortable
from tidemill.values.json import Json, dumps, loads
from tidemill.values.missing import MISSING

MAX_KEPT_FIELDS = 64
REMEMBERED_COLLECTIONS = 4096

_NAME = "search"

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
    """One for each collection. It keeps the fields of earlier searches, as a new version costs a pass.

    A version names its fields, so those of the columns on disk are known again after a restart.
    """

    def __init__(self, store: Store, columns: Columns) -> None:
        self._store, self._columns = store, columns
        self._kept: LRUCache[int, tuple[set[Field], Lens]] = LRUCache(REMEMBERED_COLLECTIONS)
        self._lock = threading.Lock()

    def showing(
        self, collection: int, schema: Schema, fields: set[Field], likely: Callable[[], set[Field]]
    ) -> Lens:
        """A new version also takes in the `likely` fields."""
        with self._lock:
            known, lens = self._kept.get(collection) or self._stored(collection, schema)
            if lens is None or not fields <= known:
                more = known | fields | likely()
                known = set(fields) if len(more) > MAX_KEPT_FIELDS else more
                lens = self._lens(known)
            self._kept[collection] = known, lens
            return lens

    def _stored(self, collection: int, schema: Schema) -> tuple[set[Field], Lens | None]:
        with suppress(ElasticError):  # The mapping may no longer allow some field.
            if version := self._columns.stored_version(collection, _NAME):
                fields = {schema.find(name, kind) for name, kind, _ in loads(version)}
                return fields, self._lens(fields)
        return set(), None

    def _lens(self, fields: set[Field]) -> Lens:
        version = dumps(sorted((field.name, field.kind, field.id) for field in fields)).decode()
        return Lens(_NAME, version, partial(self._show, list(fields)))

    def _show(self, fields: list[Field], sources: list[Json], keys: list[str], seqs: list[int]) -> Fields:
        count = self._store.partitions
        partitions = map(self._store.partition_of, keys) if count > 1 else repeat(0)
        return flattened(sources, list(map(position_of, seqs, partitions, repeat(count))), fields)
