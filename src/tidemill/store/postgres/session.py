"""A connection that lasts, for code on the event loop.

It has a thread of its own, on which closing waits its turn. psycopg's asynchronous connection frees libpq's
memory under another task's statement, which aborts the process, and uvloop mishandles its broken socket.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import psycopg

from tidemill.store.postgres.connections import SESSION, Connection

T = TypeVar("T")


class PostgresSession:
    """Calls run in the order they are made. A cancelled one that has started still runs to its end."""

    def __init__(self, conninfo: str, name: str) -> None:
        self._conninfo = conninfo
        self._thread = ThreadPoolExecutor(1, f"tidemill-{name}")
        self._connection: Connection | None = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    async def open(self) -> None:
        def connect() -> None:
            self._connection = psycopg.connect(self._conninfo, autocommit=True)
            self._connection.execute(SESSION)

        await asyncio.wrap_future(self._thread.submit(connect))

    async def rows(self, sql: str, *parameters: object) -> list[Any]:
        def fetch(connection: Connection) -> list[Any]:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else []

        return await self._run(fetch)

    async def notices(self, seconds: float) -> list[psycopg.Notify]:
        """Those that have arrived. Without any, it waits that long for one."""
        return await self._run(lambda connection: list(connection.notifies(timeout=seconds, stop_after=1)))

    async def close(self) -> None:
        """It can be opened again."""

        def disconnect() -> None:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

        await asyncio.shield(asyncio.wrap_future(self._thread.submit(disconnect)))

    async def _run(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            if self._connection is None:
                raise psycopg.OperationalError("not connected")
            return work(self._connection)

        return await asyncio.wrap_future(self._thread.submit(run))
