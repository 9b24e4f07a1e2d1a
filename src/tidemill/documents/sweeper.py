"""Housekeeping: turning expired documents into tombstones, and forgetting tombstones and lapsed locks."""

import asyncio
import logging
from functools import partial

from tidemill.documents import locks
from tidemill.documents.commit import Commit
from tidemill.documents.database import Database
from tidemill.feed import FeedId, checkpoints
from tidemill.store import Claims, CollectionGone, Reader, StoreUnavailable, Transaction
from tidemill.tuning import TOMBSTONE_SECONDS

log = logging.getLogger(__name__)

SWEEP_ROWS = 2048
# After a write, the collection's next expiry is looked up at most this often.
RECHECK_SECONDS = 0.25
TIDY_SECONDS = 60


class Sweeper:
    def __init__(self, database: Database) -> None:
        self._store, self._catalog, self._clock = database.store, database.catalog, database.clock
        self._wake = asyncio.Event()
        self._soonest: dict[int, tuple[list[int], int | None]] = {}  # by collection: heads seen, next expiry
        self._catalog.on_change(self._wake.set)

    async def run(self) -> None:
        tidy_at = self._clock.now() + TIDY_SECONDS
        while True:
            self._wake.clear()
            with (
                self._store.leases.assignment(self._wake),
                self._store.watch(self._collections(), self._wake),
            ):
                try:
                    soonest = await self.expire()
                    if abs(tidy_at - self._clock.now()) > TIDY_SECONDS or tidy_at <= self._clock.now():
                        tidy_at = self._clock.now() + TIDY_SECONDS
                        await self.tidy()
                except CollectionGone:
                    soonest = 0
                except StoreUnavailable as error:
                    log.error("Expiry is retrying after: %s", error)
                    soonest = self._clock.now() + 1
                await asyncio.sleep(RECHECK_SECONDS)
                await self._clock.wait(self._wake, min(tidy_at, tidy_at if soonest is None else soonest))

    async def expire(self) -> float | None:
        """Expire all that is due, and return when the next document will be."""
        while True:
            soonest = await self._store.read(partial(self._next_expiries, self._collections()))
            due = [collection for collection, moment in soonest.items() if moment <= self._clock.now()]
            if not due:
                return min(soonest.values(), default=None)
            for collection in due:
                claims = Claims({collection: None})
                await self._store.transact(claims, partial(self._expire, collection), background=True)

    def _collections(self) -> list[int]:
        """This node's share."""
        held = self._store.leases.held
        return [number for number in self._catalog.by_id if number % self._store.partitions in held]

    def _next_expiries(self, collections: list[int], reader: Reader) -> dict[int, int]:
        known, fresh = self._soonest, {}
        for collection in collections:
            heads = reader.heads(collection)
            if collection in known and known[collection][0] == heads:
                fresh[collection] = known[collection]
            else:
                fresh[collection] = (
                    heads,
                    next((expiry for expiry, _ in reader.expiring(collection, 1)), None),
                )
        self._soonest = fresh
        return {collection: expiry for collection, (_, expiry) in fresh.items() if expiry is not None}

    def _expire(self, collection: int, transaction: Transaction) -> None:
        now = self._clock.now()
        keys = [key for expiry, key in transaction.expiring(collection, SWEEP_ROWS) if expiry <= now]
        Commit(self._store, transaction).expire(collection, keys)

    async def tidy(self) -> None:
        for collection in self._collections():
            while await self._store.transact(Claims(), partial(self._purge, collection), background=True):
                pass
        if stale := await self._store.read(checkpoints.abandoned):
            await self._store.transact(
                Claims(), lambda it: it.delete_entries(checkpoints.SPACE, stale), background=True
            )
        lapsed = await self._store.read(lambda reader: locks.lapsed(reader, self._clock.now()))
        if lapsed:
            await self._store.transact(Claims(lapsed), partial(self._release, lapsed), background=True)

    def _purge(self, collection: int, transaction: Transaction) -> bool:
        """Purge some tombstones that every follower has passed, and say whether there may be more."""
        slowest = checkpoints.slowest(transaction)
        old = int((self._clock.now() - TOMBSTONE_SECONDS) * 1e9)
        purged = [
            transaction.purge_tombstones(
                collection, partition, slowest.get(FeedId(collection, partition), head), old, SWEEP_ROWS
            )
            for partition, head in enumerate(transaction.heads(collection))
        ]
        return SWEEP_ROWS in purged

    def _release(self, lapsed: dict[int, list[str]], transaction: Transaction) -> None:
        for collection, keys in lapsed.items():
            renewed = locks.active(transaction, collection, keys, self._clock.now())
            locks.release(transaction, collection, set(keys) - renewed.keys())
