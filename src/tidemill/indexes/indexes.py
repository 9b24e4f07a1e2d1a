"""All the indexes of a server: defining them, and making what runs match what is defined."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, Self

from tidemill.indexes.index import IndexRecord, SecondaryIndex
from tidemill.indexes.reading import EntryKeys
from tidemill.store import CollectionGone, Reader, Registry, Store, StoreUnavailable, Transaction
from tidemill.values.json import Json

log = logging.getLogger(__name__)

RETRY_SECONDS = 1

Compile = Callable[[Json], EntryKeys | None]
"""From a definition to its keys; None for an index that needs no entries, as a primary one does not."""


class IndexExists(Exception):
    """The collection already has an index of that name."""


class IndexNotFound(Exception):
    """The collection has no index of that name."""


class _Collection(Protocol):
    @property
    def id(self) -> int: ...


class Catalog(Protocol):
    @property
    def by_uid(self) -> Mapping[int, _Collection]: ...

    def on_change(self, listener: Callable[[], None]) -> None: ...


class Indexes:
    def __init__(
        self, store: Store, catalog: Catalog, compile: Compile, records: Registry[IndexRecord]
    ) -> None:
        self._store, self._catalog, self._compile, self._records = store, catalog, compile, records
        self._indexes: dict[str, SecondaryIndex] = {}
        self._by_collection: dict[int, list[SecondaryIndex]] = {}
        self._changed = asyncio.Event()
        self.version = 0
        """Rises whenever `of` may answer differently."""
        records.on_change(self._mirror)
        catalog.on_change(self._mirror)
        self._mirror()

    @classmethod
    async def open(cls, store: Store, catalog: Catalog, compile: Compile) -> Self:
        return cls(store, catalog, compile, await Registry.open(store, "indexes", IndexRecord))

    def all(self) -> list[SecondaryIndex]:
        return list(self._indexes.values())

    def of(self, collection_uid: int) -> list[SecondaryIndex]:
        return self._by_collection.get(collection_uid, [])

    async def create(
        self, collection_uid: int, name: str, definition: Json, *, deferred: bool = False
    ) -> None:
        """Define an index. Unless it is deferred, it starts to build in the background."""
        collection = self._catalog.by_uid.get(collection_uid)
        if collection is None:
            raise CollectionGone("The collection was dropped")
        record = IndexRecord(secrets.token_hex(8), name, collection_uid, collection.id, definition, deferred)

        def create(records: dict[str, IndexRecord], transaction: Transaction) -> None:
            if records.setdefault(_key(collection_uid, name), record) is not record:
                raise IndexExists(name)
            self._begin(record, transaction)

        await self._records.update(create)

    async def build(self, collection_uid: int, names: Iterable[str]) -> None:
        """Start building those of the indexes that are deferred."""

        def build(records: dict[str, IndexRecord], transaction: Transaction) -> None:
            for name in names:
                record = _find(records, collection_uid, name)
                if record.deferred:
                    record.deferred = False
                    self._begin(record, transaction)

        await self._records.update(build)

    async def drop(self, collection_uid: int, name: str) -> None:
        def drop(records: dict[str, IndexRecord], transaction: Transaction) -> None:
            _find(records, collection_uid, name).erase(transaction)
            del records[_key(collection_uid, name)]

        await self._records.update(drop)

    async def wait_until_built(self, collection_uid: int, name: str) -> None:
        """Return once the index is built, or at once if it is deferred."""
        clock = self._store.clock
        while not (record := _find(self._records, collection_uid, name)).deferred:
            with self._store.watch([record.space]) as moved:
                index = self._indexes.get(_key(collection_uid, name))
                if index is not None and await self._store.read(index.progress) == 1:
                    return
                await clock.wait(moved, clock.now() + RETRY_SECONDS)

    async def run(self) -> None:
        """Keep every index current until cancelled."""
        running: dict[SecondaryIndex, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for index in running.keys() - self._indexes.values():
                    running.pop(index).cancel()
                for index in set(self._indexes.values()) - running.keys():
                    running[index] = tasks.create_task(index.run())
                try:
                    if len(self._indexes) < len(self._records):
                        await self._records.update(self._follow_catalog)
                except (StoreUnavailable, CollectionGone) as error:
                    log.error("Indexes are retrying after: %s", error)
                    await asyncio.sleep(RETRY_SECONDS)
                else:
                    await self._changed.wait()

    def _mirror(self) -> None:
        """Make an `Index` for each record whose collection and keys are as they were."""
        indexes: dict[str, SecondaryIndex] = {}
        by_collection: dict[int, list[SecondaryIndex]] = {}
        for key, record in self._records.items():
            collection = self._catalog.by_uid.get(record.collection_uid)
            if (
                collection is not None
                and collection.id == record.collection
                and not self._is_outdated(record)
            ):
                index = self._indexes.get(key)
                if index is None or index.record != record:
                    index = SecondaryIndex(self._store, record, self._compile(record.definition))
                indexes[key] = index
                by_collection.setdefault(record.collection_uid, []).append(index)
        self._indexes, self._by_collection = indexes, by_collection
        self.version += 1
        self._changed.set()

    def _follow_catalog(self, records: dict[str, IndexRecord], transaction: Transaction) -> None:
        """Forget the indexes of a dropped collection, and start afresh those that are flushed or outdated."""
        for key, record in list(records.items()):
            # Only the store can say that a collection is gone: this node's catalog may be behind.
            if _exists(transaction, record.collection):
                if self._is_outdated(record):
                    record.erase(transaction)
                    record.id = secrets.token_hex(8)
                    self._begin(record, transaction)
                continue
            collection = self._catalog.by_uid.get(record.collection_uid)
            if collection is None:
                records.pop(key).erase(transaction)
            elif _exists(transaction, collection.id):
                record.erase(transaction)
                record.collection = collection.id
                self._begin(record, transaction)

    def _begin(self, record: IndexRecord, transaction: Transaction) -> None:
        if not record.deferred and (entry_keys := self._compile(record.definition)) is not None:
            record.revision = entry_keys.revision
            record.begin(transaction)

    def _is_outdated(self, record: IndexRecord) -> bool:
        entry_keys = None if record.deferred else self._compile(record.definition)
        return entry_keys is not None and record.revision < entry_keys.revision


def _key(collection_uid: int, name: str) -> str:
    return f"{collection_uid}/{name}"


def _find(records: Mapping[str, IndexRecord], collection_uid: int, name: str) -> IndexRecord:
    if (record := records.get(_key(collection_uid, name))) is None:
        raise IndexNotFound(name)
    return record


def _exists(reader: Reader, collection: int) -> bool:
    try:
        reader.heads(collection)
    except CollectionGone:
        return False
    return True
