"""Routes that tell how fields can be searched: `_field_caps` and `_analyze`."""

import asyncio
from collections import defaultdict

from aiohttp import web

from tidemill.api.elastic.indices import chosen_indices
from tidemill.api.elastic.protocol import INDEX, INDEX_PARAMETERS, Call, routes
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.field_types import CONTAINERS, KEYWORDS, TEXTS, type_of
from tidemill.search.indices.templates import Shape
from tidemill.search.queries.fields import column_type
from tidemill.search.queries.schema import Schema, Schemas
from tidemill.search.refusals import invalid_request, members, texts
from tidemill.search.wildcards import matches
from tidemill.text.analysis import GAP
from tidemill.values.json import Json

MAX_ANALYSED_CHARACTERS = 100_000

# Whether each can be searched, and whether aggregated.
_METADATA = {"_id": (True, False), "_index": (True, True), "_source": (False, False)}
_FAMILIES = {**dict.fromkeys(KEYWORDS - {"version"}, "keyword"), "match_only_text": "text"}


class FieldRoutes:
    def __init__(self, directory: Directory, schemas: Schemas) -> None:
        self._directory, self._schemas = directory, schemas

    def routes(self) -> list[web.RouteDef]:
        choosing = f"{INDEX_PARAMETERS} fields include_unmapped types include_empty_fields"
        return [
            *routes("GET POST", ["/_field_caps", f"{INDEX}/_field_caps"], self.capabilities, choosing),
            *routes("GET POST", ["/_analyze", f"{INDEX}/_analyze"], self.analyze),
        ]

    async def capabilities(self, call: Call) -> Json:
        indices = chosen_indices(self._directory, call)
        # An `index_filter` only allows a server to leave indices out.
        body = members(await call.json(required=False), "field_caps", ("fields", "index_filter"))
        listed = texts(call.query.get("fields", body.get("fields", [])), "fields")
        patterns = [pattern for text in listed for pattern in text.split(",")]
        if not patterns:
            raise invalid_request("no fields specified")
        kinds = call.query["types"].split(",") if call.query.get("types") else None
        described = await asyncio.to_thread(
            self._described, indices, patterns, kinds, call.flag("include_unmapped")
        )
        return {"indices": [index.name for index in indices], "fields": described}

    def _described(
        self, indices: list[Index], patterns: list[str], kinds: list[str] | None, with_unmapped: bool
    ) -> Json:
        found: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for index in indices:
            for name, kind in _kinds(self._schemas.of(index), patterns).items():
                if kinds is None or kind in kinds:
                    found[name][kind].append(index.name)
        described = {}
        for name, by_kind in sorted(found.items()):
            having = {index for names in by_kind.values() for index in names}
            if with_unmapped and (lacking := [index.name for index in indices if index.name not in having]):
                by_kind["unmapped"] = lacking
            described[name] = {
                kind: _capabilities(kind) | ({"indices": names} if len(by_kind) > 1 else {})
                for kind, names in by_kind.items()
            }
        return described

    async def analyze(self, call: Call) -> Json:
        body = members(await call.json(), "analyze", ("text", "analyzer", "field"))
        schema = Schema("", Shape())
        if "index" in call.path:
            schema = self._schemas.of(self._directory.get(call.path["index"], call.principal))
        values = texts(body.get("text"), "text")
        if len(values) != 1 or len(values[0]) > MAX_ANALYSED_CHARACTERS:
            raise IllegalArgumentError(
                f"[text] must be one text of at most {MAX_ANALYSED_CHARACTERS} characters"
            )
        if "field" in body and "analyzer" not in body:
            analyzer = schema.find(str(body["field"]), "text").analysis
        else:
            analyzer = schema.analyzer(str(body.get("analyzer", "default")))
        spans = enumerate(await asyncio.to_thread(lambda: list(analyzer.spans(values[0]))))
        return {
            "tokens": [
                {
                    "token": term,
                    "start_offset": start,
                    "end_offset": end,
                    "type": "word",
                    "position": position,
                }
                for position, (start, end, term) in spans
                if term != GAP
            ]
        }


def _kinds(schema: Schema, patterns: list[str]) -> dict[str, str]:
    """Of the fields that fit, and of the objects around them."""
    found = {name: name for name in _METADATA if matches(name, patterns)}
    for name, definition in schema.mapped.items():
        if type_of(definition) not in CONTAINERS and matches(name, patterns):
            kind = type_of(schema.mapped.get(definition.get("path", name), {}))
            found[name] = _FAMILIES.get(kind, kind)
            while name := name.rpartition(".")[0]:
                if (kind := type_of(schema.mapped[name])) in CONTAINERS:
                    found[name] = kind
    return found


def _capabilities(kind: str) -> dict[str, Json]:
    has_terms = column_type(kind) != "presence"
    searchable, aggregatable = _METADATA.get(kind, (has_terms, has_terms and kind not in TEXTS))
    return {
        "type": kind,
        "metadata_field": kind in _METADATA,
        "searchable": searchable,
        "aggregatable": aggregatable,
    }
