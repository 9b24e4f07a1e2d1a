"""Routes for indices, their settings and mappings, and their templates."""

import time
from collections.abc import Collection
from functools import partial

from aiohttp import web

from tidemill.api.elastic.protocol import ACKNOWLEDGED, INDEX, INDEX_PARAMETERS, NAME, Call, Reply, routes
from tidemill.painless.errors import IllegalArgumentError, ResourceNotFoundError
from tidemill.search.indices import mappings, settings
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.sizes import Size, measure
from tidemill.search.indices.templates import Kind, Shape, Template
from tidemill.search.refusals import invalid_request, members, no_index
from tidemill.search.wildcards import matches, matching
from tidemill.store import Store
from tidemill.values.json import Json

# The APIs' own names start with an underscore, and a wrong method on one must not be taken for an index.
_BARE_INDEX = "/{index:[^_/][^/]*|_all}"
_TEMPLATE_PATHS: dict[Kind, str] = {
    "index_template": "/_index_template",
    "component_template": "/_component_template",
    "legacy_template": "/_template",
}


def wants_hidden(call: Call) -> bool:
    return not {"all", "hidden"}.isdisjoint(call.query.get("expand_wildcards", "").split(","))


async def measured(store: Store, indices: list[Index]) -> dict[str, Size]:
    now = store.clock.now()
    return await store.read(lambda reader: {i.name: measure(reader, i.collection.id, now) for i in indices})


def chosen_indices(directory: Directory, call: Call, *, hidden: bool = False) -> list[Index]:
    patterns = call.index_patterns()
    found = directory.expand(
        patterns,
        call.principal,
        ignore_missing=call.flag("ignore_unavailable"),
        hidden=hidden or wants_hidden(call),
    )
    if not found and not call.flag("allow_no_indices", True):
        raise no_index(",".join(patterns))
    return found


def shards(count: int) -> dict[str, int]:
    return {"total": count, "successful": count, "skipped": 0, "failed": 0}


class IndexRoutes:
    def __init__(self, directory: Directory, store: Store) -> None:
        self._directory, self._store = directory, store

    def routes(self) -> list[web.RouteDef]:
        reading = f"{INDEX_PARAMETERS} flat_settings local"
        setting_paths = ["/_settings", f"{INDEX}/_settings"]
        refresh_paths = [f"{index}/{name}" for index in ("", INDEX) for name in ("_refresh", "_flush")]
        stats_paths = [f"{index}/_stats{metrics}" for index in ("", INDEX) for metrics in ("", NAME)]
        table = [
            *routes("PUT", INDEX, self.create, manage=True),
            *routes("DELETE", _BARE_INDEX, self.delete, INDEX_PARAMETERS, manage=True),
            *routes("GET", _BARE_INDEX, self.describe, reading),
            *routes("HEAD", _BARE_INDEX, self.exists, reading),
            *routes("GET", [*setting_paths, f"{INDEX}/_settings{NAME}"], self.get_settings, reading),
            *routes("PUT", setting_paths, self.put_settings, INDEX_PARAMETERS, manage=True),
            *routes("GET", ["/_mapping", f"{INDEX}/_mapping"], self.get_mapping, reading),
            *routes("PUT POST", f"{INDEX}/_mapping", self.put_mapping, INDEX_PARAMETERS, manage=True),
            *routes("GET POST", refresh_paths, self.refresh, INDEX_PARAMETERS),
            *routes("GET", stats_paths, self.stats, f"{INDEX_PARAMETERS} level"),
        ]
        for kind, path in _TEMPLATE_PATHS.items():
            one = path + NAME
            table += routes("PUT POST", one, partial(self.put_template, kind), "create cause", manage=True)
            table += routes(
                "GET HEAD", [path, one], partial(self.get_templates, kind), "local flat_settings", manage=True
            )
            table += routes("DELETE", one, partial(self.delete_template, kind), manage=True)
        return table

    async def create(self, call: Call) -> Json:
        shape = Shape.parse(await call.json(required=False))
        name = call.path["index"]
        if self._directory.templates.shape_for(
            resolve_index_name(name)
        ).is_stream and not self._directory.find(name):
            raise IllegalArgumentError(
                f"the template for [{name}] makes data streams: use PUT /_data_stream/{name}"
            )
        index = await self._directory.create(name, shape)
        return {"acknowledged": True, "shards_acknowledged": True, "index": index.name}

    async def delete(self, call: Call) -> Json:
        if any("*" in pattern or pattern == "_all" for pattern in call.index_patterns()):
            raise IllegalArgumentError("Wildcard expressions or all indices are not allowed")
        for name in call.index_patterns():
            if self._directory.is_alias(name):
                raise IllegalArgumentError(f"[{name}] is an alias: name its indices instead")
        indices = chosen_indices(self._directory, call)
        if streams := [index.name for index in indices if index.shape.is_stream]:
            raise IllegalArgumentError(f"{streams} must be deleted as data streams, at /_data_stream/NAME")
        for index in indices:
            await self._directory.drop(index)
        return ACKNOWLEDGED

    async def exists(self, call: Call) -> Reply:
        return Reply(200 if chosen_indices(self._directory, call) else 404, {})

    async def describe(self, call: Call) -> Json:
        return {
            index.name: {
                "aliases": index.shape.aliases,
                "mappings": mappings.shown(index.shape.mapping),
                "settings": _shown(index, call),
            }
            for index in chosen_indices(self._directory, call)
        }

    async def get_settings(self, call: Call) -> Json:
        return {
            index.name: {"settings": _shown(index, call)} for index in chosen_indices(self._directory, call)
        }

    async def put_settings(self, call: Call) -> Json:
        body = members(await call.json(), "settings")
        changes = settings.flattened(body["settings"] if body.keys() == {"settings"} else body)
        if not changes:
            raise invalid_request("no settings to update")
        for index in chosen_indices(self._directory, call):
            await self._directory.change_settings(index, changes)
        return ACKNOWLEDGED

    async def get_mapping(self, call: Call) -> Json:
        return {
            index.name: {"mappings": mappings.shown(index.shape.mapping)}
            for index in chosen_indices(self._directory, call)
        }

    async def put_mapping(self, call: Call) -> Json:
        mapping = mappings.normalized(await call.json())
        for index in chosen_indices(self._directory, call):
            await self._directory.extend_mapping(index, mapping)
        return ACKNOWLEDGED

    async def refresh(self, call: Call) -> Json:
        """There is nothing to do: an acknowledged write is on disk, and queries see it."""
        return {"_shards": shards(len(chosen_indices(self._directory, call)))}

    async def stats(self, call: Call) -> Json:
        indices = chosen_indices(self._directory, call)
        sizes = await measured(self._store, indices)

        def figures(some: Collection[Size]) -> dict[str, Json]:
            documents = {"count": sum(size.documents for size in some), "deleted": 0}
            both = {"docs": documents, "store": {"size_in_bytes": sum(size.bytes for size in some)}}
            return {"primaries": both, "total": both}

        each = {i.name: {"uuid": str(i.collection.uid)} | figures([sizes[i.name]]) for i in indices}
        return {"_shards": shards(len(indices)), "_all": figures(sizes.values()), "indices": each}

    async def put_template(self, kind: Kind, call: Call) -> Json:
        await self._directory.templates.put(
            kind, call.path["name"], await call.json(), create=call.flag("create")
        )
        return ACKNOWLEDGED

    async def get_templates(self, kind: Kind, call: Call) -> Reply:
        templates, pattern = self._directory.templates.registries[kind], call.path.get("name", "*")
        if kind == "legacy_template":
            legacy = {
                name: templates[name].body | _parts(templates[name].shape)
                for name in matching(templates, pattern)
            }
            return Reply(200 if legacy or "name" not in call.path else 404, legacy)
        found = [
            {"name": name, kind: _template_json(templates[name])} for name in matching(templates, pattern)
        ]
        if not found and "*" not in pattern:
            raise ResourceNotFoundError(f"{kind.replace('_', ' ')} matching [{pattern}] not found")
        return Reply(200 if found or "name" not in call.path else 404, {f"{kind}s": found})

    async def delete_template(self, kind: Kind, call: Call) -> Json:
        await self._directory.templates.remove(kind, call.path["name"])
        return ACKNOWLEDGED


def _shown(index: Index, call: Call) -> Json:
    usual = {"number_of_shards": "1", "number_of_replicas": "0", "provided_name": index.name}
    usual |= {"uuid": str(index.collection.uid), "creation_date": str(time.time_ns() // 1_000_000)}
    everything = {f"index.{name}": value for name, value in usual.items()} | index.shape.settings
    wanted = call.path.get("name", "*").split(",")
    flat = {name: value for name, value in everything.items() if matches(name, wanted)}
    return flat if call.flag("flat_settings") else settings.nested(flat)


def _parts(shape: Shape) -> dict[str, Json]:
    return {"settings": settings.nested(shape.settings), "mappings": shape.mapping, "aliases": shape.aliases}


def _template_json(template: Template) -> Json:
    parts = _parts(template.shape) | {"lifecycle": template.shape.lifecycle}
    return template.body | {"template": {name: part for name, part in parts.items() if part}}
