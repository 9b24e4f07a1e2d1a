"""Seeing a collection with other bodies, as a search sees its documents through their mapping."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidemill.store import BINARY, DELETED, JSON, Page
from tidemill.store.records import SEPARATOR
from tidemill.values.json import Json, dumps, loads
from tidemill.values.missing import MISSING

Fields = dict[str, list[Json]]
"""Some documents, as each field's value in all of them. There is at least one field."""


@dataclass(frozen=True)
class Lens:
    """It has columns of its own, which are made anew for each version."""

    name: str
    version: str
    show: Callable[[list[Json], list[str], list[int]], Fields] | None = field(default=None, compare=False)
    """Takes documents, their keys and their seqs. A binary document comes as None."""

    def apply(self, page: Page) -> Page:
        """Each document that is not a tombstone gets the JSON body that is shown for it."""
        if self.show is None or not page:
            return page
        kinds, bodies = page.kinds, page.body_column.split(SEPARATOR)
        rows = [row for row, kind in enumerate(kinds) if kind < DELETED]
        keys, seqs = [page.keys[row] for row in rows], [page.seqs[row] for row in rows]
        sources = [loads(bodies[row]) if kinds[row] == JSON else None for row in rows]
        for row, document in zip(rows, documents_of(self.show(sources, keys, seqs)), strict=True):
            bodies[row] = dumps(document)
        kind_column = page.kind_column.replace(b"%d" % BINARY, b"%d" % JSON)
        return replace(page, kind_column=kind_column, body_column=SEPARATOR.join(bodies))


NO_LENS = Lens("", "")


def documents_of(fields: Fields) -> list[dict[str, Json]]:
    documents: list[dict[str, Json]] = [{} for _ in next(iter(fields.values()))]
    for name, values in fields.items():
        for document, value in zip(documents, values, strict=True):
            if value is not MISSING:
                document[name] = value
    return documents
