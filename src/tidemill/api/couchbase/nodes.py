"""The nodes that share the store, and the partitions that each works on."""

from aiohttp import web

from tidemill.api.web import json_reply, principal
from tidemill.store import Store


class NodeApi:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/tidemill/nodes", self.list_nodes)]

    async def list_nodes(self, request: web.Request) -> web.Response:
        principal(request).require("read")
        nodes = await self._store.nodes()
        return json_reply({"store": self._store.name, "partitions": self._store.partitions, "nodes": nodes})
