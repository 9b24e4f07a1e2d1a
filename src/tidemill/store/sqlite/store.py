"""Opening the data folder, and the connections to its database."""

import fcntl
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TypeVar

import apsw

from tidemill.store.clock import Clock
from tidemill.store.interface import (
    FORMAT_VERSION,
    Claims,
    Reader,
    Store,
    StoreError,
    StoreUnavailable,
    Transaction,
)
from tidemill.store.leases import Lease, Node
from tidemill.store.sqlite.checkpointer import Checkpointer
from tidemill.store.sqlite.statements import SCHEMA, SqliteTransaction
from tidemill.store.sqlite.writer import Writer
from tidemill.tuning import WRITER_CACHE_BYTES

T = TypeVar("T")

DATABASE_NAME = "tidemill.db"
APPLICATION_ID = int.from_bytes(b"Tide")
IDLE_READERS = 12

_DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
_WRITER_PRAGMAS = f"""
PRAGMA page_size = 8192; {_DURABLE}
PRAGMA cache_size = -{WRITER_CACHE_BYTES // 1024}; PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864;
"""


class SqliteStore(Store):
    name = "embedded"
    partitions = 1
    is_local = True

    def __init__(self, folder: Path, clock: Clock) -> None:
        super().__init__(clock)
        self.path = folder / DATABASE_NAME
        self._readers: list[SqliteTransaction] = []
        self._port = 0
        self.leases.change({0: Lease(0, 0)})
        with ExitStack() as resources:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(
                    resources.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
                self.path.touch(mode=0o600)
                connection = self._connect(apsw.SQLITE_OPEN_READWRITE)
                resources.callback(connection.close)
                self._prepare(connection)
                copying = self._connect(apsw.SQLITE_OPEN_READWRITE)
                resources.callback(Checkpointer(connection, copying).close)
                copying.execute(_DURABLE).fetchall()
            except BlockingIOError:
                raise StoreError(f"Another Tidemill server is using the data folder {folder}") from None
            except (OSError, apsw.Error) as error:
                raise StoreError(f"Cannot open the data folder {folder}: {error}") from error
            self._writer = Writer(connection, clock, self.announce)
            self._resources = resources.pop_all()

    def _connect(self, flags: int) -> apsw.Connection:
        connection = apsw.Connection(str(self.path), flags, statementcachesize=256)
        connection.set_busy_timeout(5000)
        # With it off, SQLite plans a statement again whenever a bound on an indexed column changes.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        return connection

    def _prepare(self, connection: apsw.Connection) -> None:
        version = connection.pragma("user_version")
        if connection.pragma("schema_version") and connection.pragma("application_id") != APPLICATION_ID:
            raise StoreError(f"{self.path} is not a Tidemill store")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade Tidemill to open it."
            )
        connection.execute(_WRITER_PRAGMAS).fetchall()
        if version == 0:
            with connection:
                connection.execute(SCHEMA)
                connection.pragma("application_id", APPLICATION_ID)
                connection.pragma("user_version", FORMAT_VERSION)

    def snapshot(self) -> AbstractContextManager[Reader]:
        return _Snapshot(self._readers, self._connect)

    async def _transact(self, claims: Claims, work: Callable[[Transaction], T], background: bool) -> T:
        return await self._writer.submit(work, background)

    async def advertise(self, port: int) -> None:
        self._port = port

    async def nodes(self) -> list[Node]:
        return [Node(socket.gethostname(), self._port, list(self.leases.held))]

    async def close(self) -> None:
        await self._writer.close()
        await super().close()
        while self._readers:
            self._readers.pop().connection.close()
        self._resources.close()


class _Snapshot:
    """A read transaction on an idle connection, or else on a new one."""

    def __init__(self, idle: list[SqliteTransaction], connect: Callable[[int], apsw.Connection]) -> None:
        self._idle, self._connect = idle, connect

    def __enter__(self) -> Reader:
        try:
            try:
                self._reader = self._idle.pop()
            except IndexError:
                self._reader = SqliteTransaction(self._connect(apsw.SQLITE_OPEN_READONLY))
            self._reader.connection.execute("BEGIN")
        except apsw.Error as error:
            raise _unreadable(error) from error
        return self._reader

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        connection = self._reader.connection
        if isinstance(error, apsw.Error):
            connection.close(force=True)
            raise _unreadable(error) from error
        if len(self._idle) < IDLE_READERS and connection.in_transaction:
            connection.execute("ROLLBACK")
            self._idle.append(self._reader)
        else:
            connection.close()


def _unreadable(error: apsw.Error) -> StoreUnavailable:
    return StoreUnavailable(f"The store could not be read: {error}")
