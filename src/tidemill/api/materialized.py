"""Materialized views: their definitions, lag, progress and failures. SQL++ creates and drops them."""

from aiohttp import web

from tidemill.api.web import integer, json_reply, principal
from tidemill.documents.catalog import Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import KeyspaceNotFound
from tidemill.materialized import status
from tidemill.materialized.service import MaterializedViews

VIEWS = "/tidemill/materialized-views"
MOST_LISTED_FAILURES = 100_000


class MaterializedViewApi:
    def __init__(self, database: Database, views: MaterializedViews) -> None:
        self._store, self._catalog, self._views = database.store, database.catalog, views

    def routes(self) -> list[web.RouteDef]:
        return [web.get(VIEWS, self.list_views), web.get(VIEWS + "/{bucket}/{scope}/{collection}", self.get)]

    async def list_views(self, request: web.Request) -> web.Response:
        may = principal(request).may
        return json_reply({"views": await self._store.read(lambda reader: self._views.rows(may, reader))})

    async def get(self, request: web.Request) -> web.Response:
        keyspace, user = Keyspace(**request.match_info), principal(request)
        user.require("list", *keyspace)
        if (view := self._views.of(self._catalog.collection(keyspace))) is None:
            raise KeyspaceNotFound("Materialized view", str(keyspace))
        limit = integer(request.query, "failures", 0, 0, MOST_LISTED_FAILURES)
        if limit:
            # A failure tells a source's key, and may quote its values.
            for source in self._views.sources(view):
                user.require("read", *source)
        found = await self._store.read(
            lambda reader: (
                self._views.describe(view, reader) | {"failed": status.failures(view, reader, limit)}
            )
        )
        return json_reply(found)
