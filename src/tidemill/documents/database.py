"""Reading and writing documents. Every API comes through here, so its rules hold for all of them."""

import asyncio
import time
from collections.abc import Sequence
from typing import Self

from tidemill.documents import locks
from tidemill.documents.catalog import Catalog, Collection
from tidemill.documents.commit import Upserted
from tidemill.documents.errors import (
    CasMismatch,
    DocumentError,
    KeyspaceNotFound,
    Locked,
    NotFound,
    NotLocked,
)
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.documents.piped_writes import PipedWrites
from tidemill.documents.pipelines import Pipelines
from tidemill.documents.rules import MAX_KEY_BYTES, are_plain_keys
from tidemill.documents.services import DeployedFunctions, MaterializedViews, ViewSources
from tidemill.documents.transaction import DocumentTransaction
from tidemill.documents.write_queue import WriteQueue
from tidemill.store import (
    Claims,
    CollectionGone,
    Document,
    Reader,
    Store,
    Transaction,
    Writes,
)

DEFAULT_LOCK_SECONDS = 15
MAX_LOCK_SECONDS = 30
# Fewer are quicker as mutations, since those of all waiting callers are stored by one statement.
FEWEST_UPSERTS = 48


class Database:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.store = store
        self.clock = store.clock
        self.catalog = catalog
        self.pipelines: Pipelines | None = None
        self.views: MaterializedViews | None = None
        self.functions: DeployedFunctions | None = None
        self._writes = WriteQueue(store)

    @classmethod
    async def open(cls, store: Store) -> Self:
        return cls(store, await Catalog.open(store))

    def begin(self, holder: str = "") -> DocumentTransaction:
        return DocumentTransaction(self.store, self.pipelines, self._writes.commit, holder, self.catch_up)

    async def catch_up(self, *collections: Collection) -> None:
        """Before a read: wait until the materialized views among these reflect every acknowledged write."""
        for collection in collections:
            if collection.is_view and self.views:
                await self.views.wait_for(collection)

    def view_sources(self) -> ViewSources:
        return self.views.sources_by_view() if self.views else {}

    async def get_many(
        self, collection: Collection, keys: Sequence[str], *, stale: bool = False
    ) -> dict[str, Document]:
        """The live documents among those keys."""
        if collection.is_view and not stale:
            await self.catch_up(collection)
        return await self.store.read(
            lambda reader: self.live(reader, collection, keys), on_loop=len(keys) == 1
        )

    async def get(self, collection: Collection, key: str, *, stale: bool = False) -> Document:
        document = (await self.get_many(collection, [key], stale=stale)).get(key)
        if document is None:
            raise NotFound(key)
        return document

    def live(self, reader: Reader, collection: Collection, keys: Sequence[str]) -> dict[str, Document]:
        now = self.clock.now()
        try:
            stored = reader.get(collection.id, keys)
        except CollectionGone:
            raise KeyspaceNotFound("Collection", collection.keyspace.collection) from None
        return {key: document for key, document in stored.items() if document.is_live(now)}

    async def mutate(
        self,
        collection: Collection,
        mutations: Sequence[Mutation],
        *,
        key_limit: int = MAX_KEY_BYTES,
        pipelines: bool = True,
    ) -> list[Outcome]:
        """Apply the mutations in order, each succeeding or failing alone. Returns once they are on disk."""
        collection.check_writable()
        if pipelines and self.pipelines is not None and self.pipelines.apply_to(collection):
            piped = PipedWrites(
                self.pipelines, collection, key_limit, self._writes, self.clock, self.get_many
            )
            return await piped.mutate(mutations)
        return await self._writes.submit(collection, mutations, key_limit)

    async def mutate_one(self, collection: Collection, mutation: Mutation) -> Document | None:
        [outcome] = await self.mutate(collection, [mutation])
        if isinstance(outcome, DocumentError):
            raise outcome
        return outcome

    async def upsert(
        self,
        collection: Collection,
        writes: Writes,
        key_limit: int = MAX_KEY_BYTES,
        *,
        only_new: bool = False,
    ) -> Upserted | None:
        """Store many bodies that have passed any pipelines and `check_body`, with no step for each.

        None means that nothing was stored, as they are few or one may be refused. Then `mutate` them.
        With `only_new`, that is also so if one would replace a live document, or two have the same key.
        """
        collection.check_writable()
        if len(writes) < FEWEST_UPSERTS or not are_plain_keys(writes.keys, key_limit):
            return None
        return await self._writes.upsert(collection, writes, only_new)

    async def lock(self, collection: Collection, key: str, seconds: int) -> Document:
        """Lock a document, and return it with the CAS that writes to it or unlocks it."""
        collection.check_writable()
        seconds = seconds if 0 < seconds <= MAX_LOCK_SECONDS else DEFAULT_LOCK_SECONDS

        patient_until = time.monotonic() + locks.LONGEST_DELAY_SECONDS

        def work(transaction: Transaction) -> Document | None:
            document, lock = self._with_lock(transaction, collection, key)
            now = self.clock.now()
            if lock is not None and not lock.is_hold:
                raise Locked(key)
            if lock is not None and lock.delays_applications(now) and time.monotonic() < patient_until:
                return None
            document.cas = self.clock.reserve_cas()
            locks.put(transaction, collection.id, {key: locks.Lock(now + seconds, document.cas)})
            return document

        while (document := await self.store.transact(Claims({collection.id: [key]}), work)) is None:  # noqa: ASYNC110
            await asyncio.sleep(locks.RETRY_SECONDS)
        return document

    async def unlock(self, collection: Collection, key: str, cas: int) -> None:
        def work(transaction: Transaction) -> None:
            _, lock = self._with_lock(transaction, collection, key)
            if lock is None or lock.is_hold:
                raise NotLocked(key)
            if lock.cas != cas:
                raise CasMismatch(key)
            locks.release(transaction, collection.id, [key])

        await self.store.transact(Claims({collection.id: [key]}), work)

    def _with_lock(
        self, reader: Reader, collection: Collection, key: str
    ) -> tuple[Document, locks.Lock | None]:
        document = self.live(reader, collection, [key]).get(key)
        if document is None:
            raise NotFound(key)
        return document, locks.active(reader, collection.id, [key], self.clock.now()).get(key)
