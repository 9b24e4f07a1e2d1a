"""Documents as the SQL++ engine sees them for a search: flat, with the typed values of a few fields.

A field with one value has it in `single`, where the engine's columns serve it best. One with several has
them in `several`, and again in the forms that grouping and sorting need.
"""

import threading
from collections.abc import Callable, Iterable
from hashlib import blake2b

import msgspec
from cachetools import LRUCache

from tidemill.columns.lens import Lens
from tidemill.query.syntax import tree as t
from tidemill.search.queries.fields import Field
from tidemill.store import JSON, Page, Store
from tidemill.store.records import SEPARATOR
from tidemill.text.layout import position_of
from tidemill.text.tree import Column
from tidemill.values import sortable
from tidemill.values.json import Json, dumps, loads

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


def flattened(
    sources: list[Json], positions: Iterable[int], fields: Iterable[Field]
) -> list[dict[str, Json]]:
    documents: list[dict[str, Json]] = [{"p": position} for position in positions]
    for field in fields:
        name = f"v{field.id}"
        for flat, found in zip(documents, field.values_of_each(sources), strict=True):
            if type(found) is list:
                # Lucene keeps a document's repeated numbers, but not its repeated keywords.
                values = sorted(set(found) if field.type == "keyword" else found, key=sortable.encode)
                forms = {"a": values, "t": dumps(values).decode(), "min": values[0], "max": values[-1]}
                flat |= {form + field.id: value for form, value in forms.items()}
            elif found is not None:
                flat[name] = found
    return documents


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
                lens = Lens("search", version, lambda page: self._apply(list(known), page))
                self._kept[collection] = known, lens
            return lens

    def _apply(self, fields: list[Field], page: Page) -> Page:
        if not page:
            return page
        store, bodies = self._store, page.body_column.split(SEPARATOR)
        numbers = [number for number, kind in enumerate(page.kinds) if kind == JSON]
        keys, seqs, partitions = page.keys, page.seqs, store.partitions
        positions = [position_of(seqs[n], store.partition_of(keys[n]), partitions) for n in numbers]
        documents = flattened([loads(bodies[number]) for number in numbers], positions, fields)
        for number, flat in zip(numbers, documents, strict=True):
            bodies[number] = dumps(flat)
        return msgspec.structs.replace(page, body_column=SEPARATOR.join(bodies))
