"""The `_cat` tables, as aligned text or as JSON."""

from collections.abc import Sequence
from functools import partial

from aiohttp import web

from tidemill.api.elastic.indices import chosen_indices, measured
from tidemill.api.elastic.node import CLUSTER_NAME
from tidemill.api.elastic.protocol import INDEX, NAME, Call, routes
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search import units
from tidemill.search.indices import settings
from tidemill.search.refusals import unsupported
from tidemill.search.service import Ingest
from tidemill.search.wildcards import matches, matching
from tidemill.values.json import Json

_PARAMETERS = "format h s v bytes help local"
_SIZES = ("store.size", "pri.store.size", "dataset.size")
_INDEX_COLUMNS = ("health", "status", "index", "uuid", "pri", "rep", "docs.count", "docs.deleted", *_SIZES)
_ALIAS_COLUMNS = ("alias", "index", "filter", "routing.index", "routing.search", "is_write_index")
_TEMPLATE_COLUMNS = ("name", "index_patterns", "order", "version", "composed_of")
_ON_REQUEST = ("creation.date",)
_SHORT_NAMES = {
    "h": "health",
    "s": "status",
    "i": "index",
    "idx": "index",
    "id": "uuid",
    "p": "pri",
    "r": "rep",
    "dc": "docs.count",
    "dd": "docs.deleted",
    "ss": "store.size",
    "cd": "creation.date",
    "a": "alias",
    "f": "filter",
    "w": "is_write_index",
    "n": "name",
    "t": "index_patterns",
    "o": "order",
}


class CatRoutes:
    def __init__(self, ingest: Ingest) -> None:
        self._directory, self._store = ingest.directory, ingest.store

    def routes(self) -> list[web.RouteDef]:
        filters = f"{_PARAMETERS} expand_wildcards"
        return [
            *routes(
                "GET", ["/_cat/indices", f"/_cat/indices{INDEX}"], self.indices, f"{filters} health pri time"
            ),
            *routes("GET", ["/_cat/count", f"/_cat/count{INDEX}"], self.count, _PARAMETERS),
            *routes("GET", ["/_cat/aliases", f"/_cat/aliases{NAME}"], self.aliases, filters),
            *routes(
                "GET", ["/_cat/templates", f"/_cat/templates{NAME}"], self.templates, _PARAMETERS, manage=True
            ),
            *routes("GET", "/_cat/health", self.health, f"{_PARAMETERS} ts time"),
        ]

    async def indices(self, call: Call) -> Json:
        indices = (
            chosen_indices(self._directory, call) if call.query.get("health", "green") == "green" else []
        )
        columns, now = (*_INDEX_COLUMNS, *_ON_REQUEST), self._store.clock.now()
        used = {*_shown_columns(call, columns), *(name for name, _ in _order(call, columns))}
        sizes = {} if used.isdisjoint(("docs.count", *_SIZES)) else await measured(self._store, indices)
        rows = []
        for index in indices:
            documents, size = (found.documents, found.bytes) if (found := sizes.get(index.name)) else (0, 0)
            created = round(settings.created(index.shape.settings, now) * 1000)
            rows.append(
                (
                    "green",
                    "open",
                    index.name,
                    index.collection.uid,
                    1,
                    0,
                    documents,
                    0,
                    size,
                    size,
                    size,
                    created,
                )
            )
        return _table(call, columns, rows)

    async def count(self, call: Call) -> Json:
        indices = chosen_indices(self._directory, call)
        if any(index.filter for index in indices):
            raise unsupported("[_cat/count] of a filtered alias, which [_count] can count,")
        count = sum(size.documents for size in (await measured(self._store, indices)).values())
        return _table(call, ("epoch", "count"), [(int(self._store.clock.now()), count)])

    async def aliases(self, call: Call) -> Json:
        rows = [
            (
                *(name, index.name, "*" if "filter" in alias else "-"),
                *(alias.get(option, "-") for option in ("index_routing", "search_routing")),
                str(alias.get("is_write_index", "-")).lower(),
            )
            for index in chosen_indices(self._directory, call, hidden=True)
            for name, alias in index.shape.aliases.items()
            if matches(name, call.path.get("name", "*").split(","))
        ]
        return _table(call, _ALIAS_COLUMNS, rows)

    async def templates(self, call: Call) -> Json:
        registries, rows = self._directory.templates.registries, []
        for stored in (registries["legacy_template"], registries["index_template"]):
            for name in matching(stored, call.path.get("name", "*")):
                body = stored[name].body
                parts = f"[{', '.join(body['composed_of'])}]" if "composed_of" in body else ""
                order = body.get("order", body.get("priority", 0))
                rows.append(
                    (name, f"[{', '.join(body['index_patterns'])}]", order, body.get("version"), parts)
                )
        return _table(call, _TEMPLATE_COLUMNS, rows)

    async def health(self, call: Call) -> Json:
        row = (int(self._store.clock.now()), CLUSTER_NAME, "green", len(await self._store.nodes()))
        return _table(call, ("epoch", "cluster", "status", "node.total"), [row])


def _named(written: str, columns: Sequence[str]) -> list[str]:
    found = matching(columns, written) or matching(columns, _SHORT_NAMES.get(written, ""))
    if not found:
        raise IllegalArgumentError(f"there is no column [{written}]; there are {list(columns)}")
    return found


def _shown_columns(call: Call, columns: Sequence[str]) -> dict[str, str]:
    """Each with its heading, which is the name that it was asked for by."""
    if not call.query.get("h"):
        return {name: name for name in columns if name not in _ON_REQUEST}
    asked = call.query["h"].split(",")
    return {name: name if "*" in each else each for each in asked for name in _named(each, columns)}


def _order(call: Call, columns: Sequence[str]) -> list[tuple[str, bool]]:
    keys = [key.partition(":") for key in call.query.get("s", "").split(",") if key]
    return [(_named(name, columns)[0], direction == "desc") for name, _, direction in keys]


def _sort_key(name: str, row: dict[str, Json]) -> tuple[bool, int | str]:
    return isinstance(row[name], int), row[name] if isinstance(row[name], int) else str(row[name])


def _cell(name: str, value: Json, unit: str | None) -> str | None:
    if name in _SIZES:
        return str(int(value // units.byte_size(f"1{unit}", "bytes"))) if unit else units.size_text(value)
    return None if value is None else str(value)


def _table(call: Call, columns: Sequence[str], values: Sequence[Sequence[Json]]) -> Json:
    if call.flag("help"):
        return web.Response(text="".join(f"{name}\n" for name in columns))
    rows, shown = [dict(zip(columns, row, strict=True)) for row in values], _shown_columns(call, columns)
    for name, descending in reversed(_order(call, columns)):
        rows.sort(key=partial(_sort_key, name), reverse=descending)
    cells = [[_cell(name, row[name], call.query.get("bytes")) for name in shown] for row in rows]
    accepted = call.request.headers.get("Accept", "")
    format = call.query.get(
        "format", "json" if "json" in accepted and "text/plain" not in accepted else "text"
    )
    if format == "json":
        return [dict(zip(shown.values(), row, strict=True)) for row in cells]
    if format not in ("text", "txt"):
        raise unsupported(f"the format [{format}]")
    lines = [[cell or "" for cell in row] for row in cells]
    if call.flag("v"):
        lines.insert(0, list(shown.values()))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return web.Response(
        text="".join(" ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
    )
