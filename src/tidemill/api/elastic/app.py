"""The routes, put together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from tidemill.api.elastic.aliases import AliasRoutes
from tidemill.api.elastic.by_query import ByQueryRoutes
from tidemill.api.elastic.cat import CatRoutes
from tidemill.api.elastic.documents import DocumentRoutes
from tidemill.api.elastic.fields import FieldRoutes
from tidemill.api.elastic.indices import IndexRoutes
from tidemill.api.elastic.node import NodeRoutes
from tidemill.api.elastic.pipelines import PipelineRoutes
from tidemill.api.elastic.protocol import error_reply
from tidemill.api.elastic.search import SearchRoutes
from tidemill.api.elastic.security import SecurityRoutes
from tidemill.api.elastic.streams import StreamRoutes
from tidemill.api.elastic.tasks import Tasks
from tidemill.api.elastic.unknown import name_unknown_routes
from tidemill.api.web import application
from tidemill.auth.users import Users
from tidemill.search.queries.selection import Selector
from tidemill.search.service import Ingest


@asynccontextmanager
async def elastic_api(
    users: Users, ingest: Ingest, selector: Selector
) -> AsyncIterator[Callable[[], web.Application]]:
    """Gives a function that builds the application. All that it builds share their tasks."""
    tasks = Tasks()
    table = [
        *NodeRoutes(ingest, tasks.node).routes(),
        *SecurityRoutes(users, ingest.directory.catalog).routes(),
        *tasks.routes(),
        *PipelineRoutes(ingest, tasks).routes(),
        *SearchRoutes(ingest.directory, selector).routes(),
        *FieldRoutes(ingest.directory, selector.sources.schemas).routes(),
        *ByQueryRoutes(ingest, selector, tasks).routes(),
        *DocumentRoutes(ingest).routes(),
        *AliasRoutes(ingest.directory).routes(),
        *StreamRoutes(ingest).routes(),
        *CatRoutes(ingest).routes(),
        *IndexRoutes(ingest.directory, ingest.store).routes(),
    ]

    def build() -> web.Application:
        app = application(users, error_reply)
        app.middlewares.append(name_unknown_routes)
        app.add_routes(table)
        app.on_response_prepare.append(_name_product)
        return app

    try:
        yield build
    finally:
        await tasks.close()


async def _name_product(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Elastic-Product"] = "Elasticsearch"  # the official clients refuse to work without it
