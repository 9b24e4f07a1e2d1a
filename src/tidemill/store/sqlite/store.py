"""Opening the data folder, and the connections to its database."""

import fcntl
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw

from tidemill.store.clock import Clock
from tidemill.store.interface import (
    FORMAT_VERSION,
    Claims,
    Reader,
    StoreError,
    Transaction,
)
from tidemill.store.leases import Lease, Node
from tidemill.store.sqlite import schema
from tidemill.store.sqlite.checkpointer import Checkpointer
from tidemill.store.sqlite.key_index import KeyIndex
from tidemill.store.sqlite.snapshots import Snapshot, Snapshots
from tidemill.store.sqlite.upgrade import upgrade
from tidemill.store.sqlite.writer import Writer
from tidemill.store.store import Store
from tidemill.tuning import WRITER_CACHE_BYTES

T = TypeVar("T")

DATABASE_NAME = "tidemill.db"

_DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
_WRITER_PRAGMAS = f"""
{_DURABLE}
PRAGMA cache_size = -{WRITER_CACHE_BYTES // 1024}; PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864;
"""

# To count its memory, SQLite takes one lock at every allocation. Only while unused can it be told not to.
if not apsw.connections():
    apsw.shutdown()
    apsw.config(apsw.SQLITE_CONFIG_MEMSTATUS, False)
    apsw.initialize()


class SqliteStore(Store):
    name = "embedded"
    partitions = 1
    is_local = True

    def __init__(self, folder: Path, clock: Clock) -> None:
        super().__init__(clock)
        self.path = folder / DATABASE_NAME
        self._loop_thread = threading.get_ident()
        self._port = 0
        self.leases.change({0: Lease(0, 0)})
        with ExitStack() as resources:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(
                    resources.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
                self.path.touch(mode=0o600)
                if (version := self._format()) == 1:
                    upgrade(self.path)
                connection = self._connect(apsw.SQLITE_OPEN_READWRITE)
                resources.callback(connection.close)
                self._prepare(connection, is_new=version == 0)
                key_index = KeyIndex(connection)
                self._snapshots = Snapshots(partial(self._connect, apsw.SQLITE_OPEN_READONLY), key_index)
                copying = self._connect(apsw.SQLITE_OPEN_READWRITE)
                checkpointer = Checkpointer(connection, copying, self._snapshots)
                resources.callback(checkpointer.close)
                copying.execute(_DURABLE).fetchall()
            except BlockingIOError:
                raise StoreError(f"Another Tidemill server is using the data folder {folder}") from None
            except (OSError, apsw.Error) as error:
                raise StoreError(f"Cannot open the data folder {folder}: {error}") from error
            self._writer = Writer(connection, key_index, checkpointer, clock, self.announce)
            self._snapshots.on_drained = self._writer.wake
            self._resources = resources.pop_all()

    def _connect(self, flags: int) -> apsw.Connection:
        connection = apsw.Connection(str(self.path), flags, statementcachesize=256)
        connection.set_busy_timeout(5000)
        # With it off, SQLite plans a statement again whenever a bound on an indexed column changes.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        return connection

    def _format(self) -> int:
        """The file's format version, which is 0 if it is new."""
        with closing(self._connect(apsw.SQLITE_OPEN_READWRITE)) as connection:
            version = int(connection.pragma("user_version"))
            has_tables = connection.execute("SELECT 1 FROM sqlite_schema LIMIT 1").get
            if has_tables and connection.pragma("application_id") != schema.APPLICATION_ID:
                raise StoreError(f"{self.path} is not a Tidemill store")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade Tidemill to open it."
            )
        return version

    def _prepare(self, connection: apsw.Connection, *, is_new: bool) -> None:
        if is_new:
            connection.execute(schema.FILE_SETTINGS)
        connection.execute(_WRITER_PRAGMAS).fetchall()
        with connection:
            if is_new:
                connection.execute(schema.STORE)
            connection.execute(schema.RUNS)

    def snapshot(self) -> AbstractContextManager[Reader]:
        # A read on the event loop is short, and must never wait.
        return Snapshot(self._snapshots, may_be_long=threading.get_ident() != self._loop_thread)

    def _short_snapshot(self) -> AbstractContextManager[Reader]:
        return Snapshot(self._snapshots, may_be_long=False)

    async def _transact(self, claims: Claims, work: Callable[[Transaction], T], background: bool) -> T:
        return await self._writer.submit(work, background)

    async def advertise(self, port: int) -> None:
        self._port = port

    async def nodes(self) -> list[Node]:
        return [Node(socket.gethostname(), self._port, list(self.leases.held))]

    async def close(self) -> None:
        await self._writer.close()
        await super().close()
        self._snapshots.close()
        self._resources.close()
