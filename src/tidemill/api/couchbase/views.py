"""Design documents and view queries over REST."""

import json
from typing import Any

import msgspec
from aiohttp import web

from tidemill.api import web as api
from tidemill.api.couchbase import management
from tidemill.api.couchbase.management import keyspace_of
from tidemill.api.revisions import precondition, tell_revision
from tidemill.api.streaming import Stream, array_reply
from tidemill.api.topology import COMPATIBLE_VERSION
from tidemill.api.web import json_reply, principal
from tidemill.auth.access import Action
from tidemill.auth.users import Users
from tidemill.documents.catalog import Catalog, Keyspace
from tidemill.views import BadQuery, InvalidDesign, Views
from tidemill.views.designs import Design

_KEYSPACES = ("/{bucket}", "/{bucket}/scopes/{scope}/collections/{collection}")


def error_reply(error: Exception, status: int) -> web.Response:
    if isinstance(error, InvalidDesign):
        return json_reply({"error": "invalid_design_document", "reason": str(error), **error.where}, status)
    if isinstance(error, BadQuery):
        return json_reply({"error": "query_parse_error", "reason": str(error)}, status)
    return management.error_reply(error, status)


class ViewApi:
    def __init__(self, users: Users, catalog: Catalog, views: Views) -> None:
        self._users, self._catalog, self._views = users, catalog, views

    def application(self) -> web.Application:
        app = api.application(self._users, error_reply)
        app.router.add_get("/", _welcome)
        app.router.add_get("/_designs", self.list_all)
        for keyspace in _KEYSPACES:
            design = keyspace + "/_design/{design:[^/]+}"
            app.add_routes(
                [
                    web.get(design + "/_view/{view:[^/]+}", self.query),
                    web.post(design + "/_view/{view:[^/]+}", self.query),
                    web.get(design, self.get),
                    web.put(design, self.put),
                    web.delete(design, self.delete),
                    web.get(design + "/_info", self.status),
                    web.post(keyspace + "/_preview", self.preview),
                ]
            )
        return app

    def management_routes(self) -> list[web.RouteDef]:
        return [
            web.get(path + "/ddocs", self.list_one) for path in (management.BUCKET, management.COLLECTION)
        ]

    async def list_all(self, request: web.Request) -> web.StreamResponse:
        listed = (
            {**keyspace._asdict(), "name": design.name, "rev": design.rev, "json": msgspec.Raw(design.body)}
            for keyspace, design in self._views.designs()
            if principal(request).may("read", *keyspace)
        )
        return await array_reply(request, listed, "designs")

    async def list_one(self, request: web.Request) -> web.StreamResponse:
        wanted = self._catalog.collection(_keyspace(request, "read")).keyspace
        rows = (
            {"doc": {"meta": _meta(design), "json": msgspec.Raw(design.body)}}
            for keyspace, design in self._views.designs()
            if keyspace == wanted
        )
        return await array_reply(request, rows, "rows")

    async def get(self, request: web.Request) -> web.Response:
        design = self._views.design(_keyspace(request, "read"), request.match_info["design"])
        tell_revision(request, design.body)
        headers = {"X-Couchbase-Meta": json.dumps(_meta(design), separators=(",", ":"))}
        return web.Response(text=design.body, content_type="application/json", headers=headers)

    async def put(self, request: web.Request) -> web.Response:
        name = request.match_info["design"]
        keyspace, body = _keyspace(request, "manage"), await request.read()
        await self._views.put(keyspace, name, body, precondition(request))
        tell_revision(request, body.decode())
        return json_reply({"ok": True, "id": f"_design/{name}"}, 201)

    async def delete(self, request: web.Request) -> web.Response:
        name = request.match_info["design"]
        await self._views.delete(_keyspace(request, "manage"), name, precondition(request))
        return json_reply({"ok": True, "id": f"_design/{name}"})

    async def status(self, request: web.Request) -> web.Response:
        name = request.match_info["design"]
        return json_reply({"name": name, "views": await self._views.status(_keyspace(request, "read"), name)})

    async def preview(self, request: web.Request) -> web.Response:
        keyspace = _keyspace(request, "manage")
        return json_reply(await self._views.preview(keyspace, request.query.items(), await request.read()))

    async def query(self, request: web.Request) -> web.StreamResponse:
        keyspace, names = _keyspace(request, "read"), request.match_info
        asked = (keyspace, names["design"], names["view"], request.query.items(), await request.read())
        stream = Stream(request)
        return await stream.finish(await self._views.query(*asked, stream.write))


async def _welcome(request: web.Request) -> web.Response:
    """The SDKs ping the service here."""
    return json_reply({"couchdb": "Welcome", "couchbase": COMPATIBLE_VERSION})


def _keyspace(request: web.Request, action: Action) -> Keyspace:
    keyspace = keyspace_of(request)
    principal(request).require(action, *keyspace)
    return keyspace


def _meta(design: Design) -> dict[str, Any]:
    return {"id": f"_design/{design.name}", "rev": design.rev}
