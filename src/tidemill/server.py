"""The one function that wires a server together. The command line, tests and embedders all call it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

from tidemill.api import topology
from tidemill.api.console import add_console
from tidemill.api.couchbase import management
from tidemill.api.couchbase.documents import DocumentApi
from tidemill.api.couchbase.eventing import eventing_application
from tidemill.api.couchbase.imports import ImportApi
from tidemill.api.couchbase.nodes import NodeApi
from tidemill.api.couchbase.query import query_service
from tidemill.api.couchbase.users import UserApi
from tidemill.api.couchbase.views import ViewApi
from tidemill.api.elastic.app import elastic_api
from tidemill.api.elastic.search.selection import compile_filter
from tidemill.api.kv.connection import KvService
from tidemill.api.web import application
from tidemill.auth.users import Users
from tidemill.documents.database import Database
from tidemill.documents.sweeper import Sweeper
from tidemill.functions.service import Functions
from tidemill.ingest.service import running_ingest
from tidemill.ports import Ports
from tidemill.query.engine import Engine
from tidemill.store.opening import open_store
from tidemill.views import Views

SHUTDOWN_GRACE_SECONDS = 2


class StartupError(Exception):
    """The server cannot start, for the reason in the message."""


@dataclass(frozen=True)
class Options:
    data: Path
    host: str = "127.0.0.1"
    port_offset: int = 0
    password: str | None = None  # for a new store; without it one is generated
    store: str | None = None  # a PostgreSQL URL, in place of the data folder
    partitions: int | None = None  # for a new PostgreSQL store


@dataclass(frozen=True)
class Server:
    ports: Ports
    generated_password: str | None
    users: Users
    database: Database
    sweeper: Sweeper
    functions: Functions


@asynccontextmanager
async def serve(options: Options) -> AsyncIterator[Server]:
    """Run a server for as long as the block does. Parts stop in the reverse of the order they start in."""
    ports = Ports.with_offset(options.port_offset)
    async with AsyncExitStack() as parts:
        store = await open_store(options.data, options.store, options.partitions)
        parts.push_async_callback(store.close)
        users = await Users.open(store)
        database = await Database.open(store)
        # Before anything that writes, so that no document misses its collection's pipelines.
        ingest = await parts.enter_async_context(
            running_ingest(database, options.data / "geoip", compile_filter)
        )
        sweeper = Sweeper(database)
        await parts.enter_async_context(_running(sweeper.run()))
        views = await parts.enter_async_context(Views.running(database))
        view_api = ViewApi(users, database.catalog, views)
        engine = await Engine.open(database)
        await parts.enter_async_context(_running(engine.indexes.run()))
        parts.push_async_callback(engine.close)
        functions = await parts.enter_async_context(Functions.open(database, engine))
        elastic = await parts.enter_async_context(elastic_api(users, ingest, engine))

        # Each of these has a port of its own, and is also served under /_p/NAME/ on the management port.
        services: dict[str, tuple[int, Callable[[], web.Application]]] = {
            "views": (ports.views, view_api.application),
            "query": (ports.query, lambda: query_service(users, engine)),
            "event": (ports.eventing, lambda: eventing_application(users, functions)),
            "elastic": (ports.elastic, elastic),
        }

        admin = application(users, management.error_reply)
        admin.add_routes(management.ManagementApi(database, ports).routes())
        admin.add_routes(DocumentApi(database).routes())
        admin.add_routes(ImportApi(database, ingest.foreign.named).routes())
        admin.add_routes(view_api.management_routes())
        admin.add_routes(NodeApi(store).routes())
        admin.add_routes(UserApi(users, database.catalog).routes())
        add_console(admin, users, store)
        listeners: dict[int, Callable[[], asyncio.BaseProtocol]] = {}
        for name, (port, build) in services.items():
            admin.add_subapp(f"/_p/{name}/", build())
            listeners[port] = await parts.enter_async_context(_http(build()))
        kv = await parts.enter_async_context(KvService(users, database, topology.services(ports)))
        listeners[ports.kv] = kv
        listeners[ports.management] = kv.sharing_port_with(await parts.enter_async_context(_http(admin)))

        # Every port is bound before a password is made, so that a start that fails cannot lose one.
        sockets = [await _bind(parts, options.host, port, protocol) for port, protocol in listeners.items()]
        await store.advertise(ports.management)
        password = options.password or secrets.token_urlsafe(12)
        generated = await users.create_first(password) and not options.password
        for socket in sockets:
            await socket.start_serving()
        yield Server(ports, password if generated else None, users, database, sweeper, functions)


@asynccontextmanager
async def _running(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def _http(app: web.Application) -> AsyncIterator[Callable[[], asyncio.BaseProtocol]]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_GRACE_SECONDS)
    await runner.setup()
    try:
        assert runner.server is not None
        yield runner.server
    finally:
        await runner.cleanup()


async def _bind(
    parts: AsyncExitStack, host: str, port: int, protocol: Callable[[], asyncio.BaseProtocol]
) -> asyncio.Server:
    try:
        socket = await asyncio.get_running_loop().create_server(
            protocol, host, port, backlog=1024, start_serving=False
        )
    except (OSError, OverflowError) as error:
        raise StartupError(
            f"Cannot listen on {host} port {port}: {error}. Free the port, or move all with --port-offset."
        ) from None
    parts.callback(socket.close)
    return socket
