"""A whole server on a thread of the calling process, with its data in a temporary folder."""

import asyncio
import math
import secrets
import sys
import tempfile
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

import msgspec

from tidemill.api.ports import free_port_offset
from tidemill.auth.users import FIRST_USER
from tidemill.client.files import project_folder
from tidemill.client.function_files import Manifest, read_definitions
from tidemill.client.functions import Function, Log
from tidemill.client.handlers.loading import load_handlers
from tidemill.client.projects import Plan, Project
from tidemill.client.projects.kinds.handlers import load_project
from tidemill.client.subscriptions import function_or_handler
from tidemill.functions import monitor
from tidemill.functions.outbox import Outbox
from tidemill.server import Options, serve
from tidemill.streams.status import next_retry
from tidemill.testing.handlers import SteppingClient
from tidemill.testing.stand_in import Answer, SeenRequest, StandIn

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


class ThrowawayServer:
    """Use it in a `with` block. Real clients can connect with `ports`, `user` and `password`."""

    user = FIRST_USER

    def __enter__(self) -> Self:
        self.password = secrets.token_urlsafe(12)
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="tidemill", daemon=True)
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tidemill-")))
            thread.start()
            cleanup.callback(self._loop.close)
            cleanup.callback(thread.join)
            cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            running = AsyncExitStack()
            options = Options(folder, port_offset=free_port_offset(), password=self.password)
            self._server = self._run(running.enter_async_context(serve(options)))
            cleanup.callback(lambda: self._run(running.aclose()))
            self._server.functions.network.stand_in = self._stand_in = StandIn()
            self.ports = self._server.ports
            self.client = SteppingClient(
                f"http://127.0.0.1:{self.ports.management}", self.user, self.password
            )
            cleanup.callback(self.client.close)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def deploy(self, file: str | Path, **overrides: Any) -> None:
        """Deploy a handler's file or an export, creating its keyspaces. Overrides are as in its TOML file."""
        for definition in read_definitions(self.client, Path(file), msgspec.convert(overrides, Manifest)):
            Function.of(self.client, definition).deploy(definition, create=True)

    def apply(self, folder: str | Path = ".", environment: str | None = None) -> list[str]:
        """Apply the project in or above a folder, always to this server. Returns the changes that it took."""
        project = Project.load(Path(folder), environment)
        changes = list(map(str, Plan(self.client, project).apply()))
        self.client.load(project.folder, lambda: load_project(project, self.client))
        return changes

    def run(self, file: str | Path) -> None:
        """Take on a Python file's handlers, as `tidemill run` does. Its `connect()` gives this server."""
        root = project_folder(Path(file).parent) or Path(file).parent
        self.client.load(root, lambda: load_handlers([Path(file)], root, self.client))

    def put(self, keyspace: str, key: str, value: Any, *, expiry: timedelta | None = None) -> None:
        """Store a document, creating the keyspace if need be."""
        self.client.ensure(keyspace)
        self.client.put(keyspace, key, value, expiry=int((self.now + expiry).timestamp()) if expiry else 0)

    def get(self, keyspace: str, key: str) -> Any:
        """The document once functions are idle, or None."""
        self.wait_until_idle()
        return self.client.get(keyspace, key)

    def delete(self, keyspace: str, key: str) -> None:
        self.client.delete(keyspace, key)

    def query(self, statement: str, **parameters: Any) -> list[Any]:
        """The rows of a SQL++ statement, once functions are idle."""
        self.wait_until_idle()
        return self.client.query(statement, **parameters)

    def log(self, function: str) -> list[str]:
        self.wait_until_idle()
        return Log(Function.find(self.client, function), sys.maxsize).tail

    def dead_letters(self, function: str) -> list[dict[str, Any]]:
        self.wait_until_idle()
        return function_or_handler(self.client, function).dead_letters()[0]

    def answer(self, binding: str, *answers: Answer) -> None:
        """Answer the requests to a URL binding in turn, in place of its server. The last answer repeats."""
        self.wait_until_idle()
        self._stand_in.answer(binding, answers or (200,))

    def requests(self, binding: str | None = None) -> list[SeenRequest]:
        """Every `curl()` and every attempt at a send so far, once functions are idle."""
        self.wait_until_idle()
        return [it for it in self._stand_in.seen if binding in (None, it.binding)]

    def sends(self, function: str) -> list[SeenRequest]:
        """Each send that a function has committed, once, whether or not it has been accepted."""
        self.wait_until_idle()
        found, store = Function.find(self.client, function), self._server.database.store
        stored = self._server.functions.stored[str(found)]
        waiting = self._run(store.read(lambda reader: list(Outbox(store, stored).waiting(reader))))
        return self._stand_in.sends(stored.definition, [send.request for _, send in waiting])

    @property
    def now(self) -> datetime:
        """The server's time. It runs as usual, ahead by all that it was advanced."""
        return datetime.fromtimestamp(self._server.database.clock.now(), UTC)

    def wait_until_idle(self) -> None:
        """Wait until every change, expiry, timer and send that is due has taken effect."""
        self._settle_with_handlers()
        self._stand_in.raise_fault()

    def advance(self, time: timedelta) -> None:
        """Move the clock forward. It stops at each timer and expiry on the way, so they keep their order."""
        if time < timedelta(0):
            raise ValueError("The clock moves only forward")
        clock, seconds = self._server.database.clock, time.total_seconds()
        while True:
            step = max(0, min(self._settle_with_handlers() - clock.now(), seconds))
            if seconds <= 0:
                return
            self._loop.call_soon_threadsafe(clock.advance, step)
            seconds -= step

    def _settle_with_handlers(self) -> float:
        """Returns when something will next be due."""
        deadline = monotonic() + PATIENCE_SECONDS
        while monotonic() < deadline:
            soonest = self._run(self._settle())
            retry = self._run(next_retry(self._server.streams)) if self.client.consumers else math.inf
            if not self.client.step():
                return min(soonest, retry)
        raise TimeoutError(f"Python handlers were still busy after {PATIENCE_SECONDS:g} s")

    async def _settle(self) -> float:
        """Returns when something will next be due."""
        server, previous = self._server, None
        store, catalog = server.database.store, server.database.catalog
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                # Expiries wake functions and functions set expiries, so go on until neither changes anything.
                while True:
                    next_timer = await monitor.wait_until_idle(server.functions)
                    next_expiry = await server.sweeper.expire() or math.inf
                    await server.database.catch_up(*catalog.by_id.values())
                    heads = await store.read(lambda reader: list(map(reader.heads, catalog.by_id)))
                    if heads == previous:
                        return min(next_timer, next_expiry)
                    previous = heads
        except TimeoutError:
            raise TimeoutError(f"Functions were still busy after {PATIENCE_SECONDS:g} s") from None

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
