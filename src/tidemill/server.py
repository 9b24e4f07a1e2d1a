"""The one function that wires a server together. The command line, tests and embedders all call it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from tidemill.api import topology
from tidemill.api.backup import BackupApi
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
from tidemill.api.kv.connection import KvService
from tidemill.api.listening import MAX_CONNECTIONS, Factory, Listener, Service, require_loopback, tls_context
from tidemill.api.materialized import MaterializedViewApi
from tidemill.api.monitoring import Monitoring
from tidemill.api.ports import Ports
from tidemill.api.projects import ProjectApi
from tidemill.api.streams.access import Access
from tidemill.api.streams.changes import ChangeApi
from tidemill.api.streams.handlers import HandlerApi
from tidemill.api.web import application
from tidemill.auth.users import Users
from tidemill.backup.upgrade import upgrade
from tidemill.documents.database import Database
from tidemill.documents.open_transactions import OpenTransactions
from tidemill.documents.sweeper import Sweeper
from tidemill.feed.history import Trimmer
from tidemill.functions.service import Functions
from tidemill.materialized.service import MaterializedViews
from tidemill.query.engine import Engine
from tidemill.query.transactions import Transactions
from tidemill.search.queries.from_statements import search_for_statement
from tidemill.search.queries.selection import Selector
from tidemill.search.service import running_ingest
from tidemill.store.opening import open_store
from tidemill.streams.service import Streams
from tidemill.views import Views

SHUTDOWN_GRACE_SECONDS = 2
KV_TLS_PORT = 11207  # where a couchbases:// address points


@dataclass(frozen=True)
class Options:
    data: Path
    host: str = "127.0.0.1"
    port_offset: int = 0
    password: str | None = None  # for a new store; without it one is generated
    store: str | None = None  # a PostgreSQL URL, in place of the data folder
    partitions: int | None = None  # for a new PostgreSQL store
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_plaintext: bool = False  # beyond loopback
    max_connections: int = MAX_CONNECTIONS


@dataclass(frozen=True)
class Server:
    ports: Ports
    generated_password: str | None
    users: Users
    database: Database
    sweeper: Sweeper
    functions: Functions
    streams: Streams
    routes: web.UrlDispatcher  # of the management port, behind which are all the others


@asynccontextmanager
async def serve(options: Options) -> AsyncIterator[Server]:
    """Run a server for as long as the block does. Parts stop in the reverse of the order they start in."""
    ports, tls = Ports.with_offset(options.port_offset), None
    if options.tls_cert:
        ports = ports._replace(kv=KV_TLS_PORT + options.port_offset)
        tls = tls_context(options.tls_cert, options.tls_key)
    elif not options.allow_plaintext:
        require_loopback(options.host)
    async with AsyncExitStack() as parts:
        store = await open_store(options.data, options.store, options.partitions)
        parts.push_async_callback(store.close)
        await parts.enter_async_context(_running(Trimmer(store).run()))
        users = await Users.open(store)
        database = await Database.open(store)
        await upgrade(database)
        # Before anything that writes, so that no document misses its collection's pipelines.
        ingest = await parts.enter_async_context(running_ingest(database, options.data / "geoip"))
        sweeper = Sweeper(database)
        await parts.enter_async_context(_running(sweeper.run()))
        views = await parts.enter_async_context(Views.running(database))
        view_api = ViewApi(users, database.catalog, views)
        engine = await Engine.open(database, options.data / "columns")
        by_name = {name: users.principal(name).identity for name in users.registry}
        await engine.prepared.settle_owners(by_name, users.identities())
        await parts.enter_async_context(_running(engine.indexes.run()))
        parts.push_async_callback(engine.close)
        selector = Selector(database, engine, ingest.directory, options.data / "text")
        await parts.enter_async_context(selector.running())
        engine.search_text_with(partial(search_for_statement, selector.sources))
        materialized = await parts.enter_async_context(MaterializedViews.running(engine, ingest))
        functions = await parts.enter_async_context(Functions.open(database, engine))
        elastic = await parts.enter_async_context(elastic_api(users, ingest, selector))
        transactions = OpenTransactions(database)
        streams = await Streams.open(database)
        await parts.enter_async_context(_running(streams.run()))
        kv = await parts.enter_async_context(
            KvService(users, transactions, topology.services(ports, tls=bool(tls)))
        )
        monitoring = Monitoring(
            users, functions, streams, transactions, kv, selector, ingest.keeper, materialized
        )

        # Each of these has a port of its own, and is also served under /_p/NAME/ on the management port.
        services: dict[str, tuple[int, Callable[[], web.Application]]] = {
            "views": (ports.views, view_api.application),
            "query": (ports.query, lambda: query_service(users, Transactions(engine, transactions))),
            "event": (ports.eventing, lambda: eventing_application(users, functions)),
            "elastic": (ports.elastic, elastic),
        }

        admin = application(users, management.error_reply)
        admin.add_routes(DocumentApi(database).routes())  # first, since routes are tried in order
        admin.add_routes(management.ManagementApi(database, ports).routes())
        admin.add_routes(ImportApi(database, ingest.foreign.named).routes())
        admin.add_routes(view_api.management_routes())
        admin.add_routes(MaterializedViewApi(database, materialized).routes())
        admin.add_routes(NodeApi(store).routes())
        admin.add_routes((await ProjectApi.open(store, functions, ingest.definitions.scripts)).routes())
        admin.add_routes(UserApi(users, database.catalog).routes())
        access = Access(users, streams)
        admin.add_routes(ChangeApi(access, streams).routes())
        admin.add_routes(HandlerApi(access, streams, transactions).routes())
        admin.on_shutdown.append(access.end_all)
        admin.add_routes(BackupApi(store).routes())
        admin.add_routes(monitoring.routes())
        add_console(admin, users, store)
        doors = {"kv": Service(ports.kv, kv=kv)}
        for name, (port, build) in services.items():
            admin.add_subapp(f"/_p/{name}/", build())
            http = await parts.enter_async_context(_http(monitoring.counting(name, build())))
            doors[name] = Service(port, http)
        http = await parts.enter_async_context(_http(monitoring.counting("management", admin)))
        doors["management"] = Service(ports.management, http, kv)  # connection strings often name this port

        # Every port is bound before a password is made, so that a start that fails cannot lose one.
        sockets = []
        for name, service in doors.items():
            listener = monitoring.listeners[name] = Listener(service, options.max_connections)
            sockets.append(await listener.bind(options.host, tls))
            parts.callback(sockets[-1].close)
        await store.advertise(ports.management)
        password = options.password or secrets.token_urlsafe(12)
        generated = await users.create_first(password) and not options.password
        for socket in sockets:
            await socket.start_serving()
        yield Server(
            ports, password if generated else None, users, database, sweeper, functions, streams, admin.router
        )


@asynccontextmanager
async def _running(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def _http(app: web.Application) -> AsyncIterator[Factory]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_GRACE_SECONDS)
    await runner.setup()
    try:
        assert runner.server is not None
        yield runner.server
    finally:
        await runner.cleanup()
