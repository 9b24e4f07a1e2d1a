"""Choosing a store. The PostgreSQL driver is loaded only by those who use it."""

from pathlib import Path

from tidemill.store.clock import Clock
from tidemill.store.interface import StoreError
from tidemill.store.sqlite import SqliteStore
from tidemill.store.store import Store


async def open_store(folder: Path, url: str | None = None, partitions: int | None = None) -> Store:
    """The PostgreSQL store at the URL, or without one the embedded store in the folder."""
    if url is None:
        if partitions not in (None, 1):
            raise StoreError("Only a PostgreSQL store has partitions. Name one with --store.")
        return SqliteStore(folder, Clock())
    from tidemill.store.postgres import PostgresStore

    return await PostgresStore.open(url, Clock(), partitions)
