"""A node's streams and subscriptions."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.store import StoreUnavailable
from tidemill.streams.filters import compiled_filter
from tidemill.streams.holds import CursorHolds
from tidemill.streams.stream import Stream
from tidemill.streams.subscriptions import Subscription, Subscriptions

log = logging.getLogger(__name__)


class Streams:
    """Whoever opens it keeps `run` going."""

    def __init__(self, database: Database, subscriptions: Subscriptions) -> None:
        self.database, self.subscriptions = database, subscriptions
        self.readers: set[asyncio.Event] = set()
        self.changes_sent = 0
        self._store, self._holds = database.store, CursorHolds(database.store)
        database.catalog.on_change(self.wake_readers)
        subscriptions.registry.on_change(self.wake_readers)

    @classmethod
    async def open(cls, database: Database) -> Self:
        return cls(database, await Subscriptions.open(database))

    async def run(self) -> None:
        changed = asyncio.Event()
        self.database.catalog.on_change(changed.set)
        while True:
            changed.clear()
            try:
                await self.subscriptions.remove_orphans()
            except StoreUnavailable as error:
                log.error("The subscriptions of dropped collections stay for now, after: %s", error)
            await changed.wait()

    @contextmanager
    def reader(self) -> Iterator[asyncio.Event]:
        """An event for a request that waits. It is set when its right to go on may have changed."""
        self.readers.add(wake := asyncio.Event())
        try:
            yield wake
        finally:
            self.readers.remove(wake)

    def wake_readers(self) -> None:
        for wake in self.readers:
            wake.set()

    async def stream(
        self, collection: Collection, since: str, condition: str | None, wake: asyncio.Event
    ) -> Stream:
        admits = compiled_filter(condition)
        await self.database.catch_up(collection)
        if since in ("start", "now"):
            await self._holds.keep(collection.id)  # First, so that no change can come in between.
        cursor = await self._store.read(partial(self.subscriptions.cursor_for, since, collection.id))
        await self._holds.keep(collection.id, cursor)
        return Stream(self._store, cursor, admits, self._holds, wake)

    async def stream_of(
        self, collection: Collection, subscription: Subscription, since: str, wake: asyncio.Event
    ) -> Stream:
        """From the subscription's place, which a cursor in `since` moves first."""
        await self.database.catch_up(collection)
        if since in ("start", "now"):
            cursor = await self._store.read(partial(self.subscriptions.place, collection, subscription))
        else:
            cursor = await self.subscriptions.acknowledge(collection, subscription, since)
        return Stream(self._store, cursor, compiled_filter(subscription.filter), None, wake)
