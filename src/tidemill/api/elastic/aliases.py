"""Routes for aliases, and for finding out what a name stands for."""

from aiohttp import web

from tidemill.api.elastic.indices import chosen_indices, wants_hidden
from tidemill.api.elastic.protocol import ACKNOWLEDGED, INDEX, INDEX_PARAMETERS, NAME, Call, Reply, routes
from tidemill.search.indices import aliases, settings
from tidemill.search.indices.alias_actions import change_aliases
from tidemill.search.indices.directory import Directory, may_read
from tidemill.search.indices.templates import TIMESTAMP
from tidemill.search.queries.selection import compile_filter
from tidemill.search.refusals import members
from tidemill.search.wildcards import matches
from tidemill.values.json import Json


class AliasRoutes:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory

    def routes(self) -> list[web.RouteDef]:
        one = [f"{INDEX}/_alias{NAME}", f"{INDEX}/_aliases{NAME}"]
        shown = ["/_alias", "/_aliases", f"/_alias{NAME}", f"{INDEX}/_alias", f"{INDEX}/_aliases", one[0]]
        return [
            *routes("POST", "/_aliases", self.change, manage=True),
            *routes("PUT POST", one, self.put, manage=True),
            *routes("DELETE", one, self.delete, manage=True),
            *routes("GET HEAD", shown, self.get, f"{INDEX_PARAMETERS} local"),
            *routes("GET POST", f"/_resolve/index{INDEX}", self.resolve, INDEX_PARAMETERS),
        ]

    async def change(self, call: Call) -> Json:
        return await self._change(members(await call.json(), "aliases", ["actions"]).get("actions"))

    async def put(self, call: Call) -> Json:
        options = members(await call.json(required=False), "alias", aliases.OPTIONS)
        return await self._change(
            [{"add": {"indices": call.index_patterns(), "alias": call.path["name"], **options}}]
        )

    async def delete(self, call: Call) -> Json:
        names = call.path["name"].split(",")
        return await self._change([{"remove": {"indices": call.index_patterns(), "aliases": names}}])

    async def _change(self, actions: Json) -> Json:
        await change_aliases(self._directory, actions, lambda index: compile_filter(index.filter, index))
        return ACKNOWLEDGED | {"errors": False}

    async def get(self, call: Call) -> Reply:
        wanted = ["*" if name == "_all" else name for name in call.path.get("name", "*").split(",")]
        reply: dict[str, Json] = {}
        missing = {name for name in wanted if "*" not in name}
        for index in chosen_indices(self._directory, call, hidden=True):
            found = {name: alias for name, alias in index.shape.aliases.items() if matches(name, wanted)}
            missing -= found.keys()
            if found or "name" not in call.path:
                reply[index.name] = {"aliases": found}
        if missing:
            return Reply(
                404, {"error": f"alias [{','.join(sorted(missing))}] missing", "status": 404} | reply
            )
        return Reply(404 if not reply and call.request.method == "HEAD" else 200, reply)

    async def resolve(self, call: Call) -> Json:
        directory, names = self._directory, set[str]()
        chosen_indices(directory, call)
        for pattern in ("*" if pattern == "_all" else pattern for pattern in call.index_patterns()):
            if pattern.startswith("-"):
                names = {name for name in names if not matches(name, [pattern[1:]])}
            else:
                hidden = wants_hidden(call) or "*" not in pattern
                names.update(directory.matching(pattern, hidden=hidden, through_aliases=True))
        reply: dict[str, list[Json]] = {"indices": [], "aliases": [], "data_streams": []}
        for name in sorted(names):
            if not (visible := [index for index in directory.named(name) if may_read(call.principal, index)]):
                continue
            shape = visible[0].shape
            if directory.is_alias(name):
                reply["aliases"].append({"name": name, "indices": [index.name for index in visible]})
            elif shape.is_stream:
                reply["data_streams"].append(
                    {"name": name, "backing_indices": [name], "timestamp_field": TIMESTAMP}
                )
            else:
                attributes = ["hidden", "open"] if shape.settings.get(settings.HIDDEN) == "true" else ["open"]
                named = {"aliases": sorted(shape.aliases)} if shape.aliases else {}
                reply["indices"].append({"name": name, **named, "attributes": attributes})
        return reply
