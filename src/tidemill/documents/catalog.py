"""Buckets, scopes and collections."""

import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from tidemill.documents.errors import Invalid, KeyspaceExists, KeyspaceNotFound
from tidemill.documents.keyspace import DEFAULT as DEFAULT
from tidemill.documents.keyspace import Keyspace as Keyspace
from tidemill.store import Registry, Store, Transaction

MAX_COLLECTIONS = 10_000
MAX_TTL_SECONDS = 2**31 - 1

_COUNTERS = "counters"
_FIRST_ID = 8  # Couchbase's protocol reserves the lower ones
_NAME_RULES = {
    "Bucket": (r"(?!\.\.?$)[\w.%@+=-]{1,255}", "1 to 255 letters, digits or the characters _ . % @ + = -"),
    "Scope": (r"(?a)(?![_%])[\w%-]{1,251}", "1 to 251 of A-Z a-z 0-9 _ - %, and not start with _ or %"),
}
_NAME_RULES["Collection"] = _NAME_RULES["Scope"]


class CollectionRecord(msgspec.Struct):
    uid: int
    id: int
    max_ttl: int = 0  # 0 takes the bucket's, and -1 opts out of it
    history: bool = False
    is_view: bool = False


class Scope(msgspec.Struct):
    uid: int
    collections: dict[str, CollectionRecord] = {}


class Bucket(msgspec.Struct):
    name: str
    uuid: str
    scopes: dict[str, Scope]
    manifest_uid: int = 0  # rises with each change of scopes or collections
    max_ttl: int = 0
    flush_enabled: bool = False
    settings: dict[str, Any] = {}  # what clients set and read back, with no effect here


@dataclass(frozen=True, slots=True)
class Collection:
    keyspace: Keyspace
    uid: int  # its identity until it is dropped; never reused
    id: int  # names its documents in the store; a flush makes a new one, so name derived data by this
    max_ttl: int  # in seconds, with the bucket's applied; 0 for none
    is_view: bool = False  # it holds a materialized view's rows

    def check_writable(self) -> None:
        if self.is_view:
            raise Invalid(f"{self.keyspace} is a materialized view, which changes only with its sources")

    def limit_expiry(self, expiry: int, now: float) -> int:
        if not self.max_ttl:
            return expiry
        latest = int(now) + self.max_ttl
        return min(expiry or latest, latest)


class Catalog:
    def __init__(self, buckets: Registry[Bucket]) -> None:
        self.buckets = buckets
        self.collections: dict[Keyspace, Collection] = {}
        self.by_id: dict[int, Collection] = {}
        self.by_uid: dict[int, Collection] = {}
        self.view_ids: list[int] = []
        self._on_new: list[Callable[[Collection, Transaction], None]] = []
        self._index()
        buckets.on_change(self._index)

    @classmethod
    async def open(cls, store: Store) -> Self:
        return cls(await Registry.open(store, "buckets", Bucket))

    def _index(self) -> None:
        found = [collection for bucket in self.buckets.values() for collection in _collections(bucket)]
        self.collections = {collection.keyspace: collection for collection in found}
        self.by_id = {collection.id: collection for collection in found}
        self.by_uid = {collection.uid: collection for collection in found}
        self.view_ids = [collection.id for collection in found if collection.is_view]

    def on_change(self, listener: Callable[[], None]) -> None:
        self.buckets.on_change(listener)

    def on_new_collection(self, work: Callable[[Collection, Transaction], None]) -> None:
        """Do this in the commit that adds a collection to a bucket or flushes it, before any write."""
        self._on_new.append(work)

    def bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise KeyspaceNotFound("Bucket", name)
        return self.buckets[name]

    def collection(self, keyspace: Keyspace) -> Collection:
        if keyspace not in self.collections:
            _scope(self.bucket(keyspace.bucket), keyspace.scope)
            raise KeyspaceNotFound("Collection", keyspace.collection)
        return self.collections[keyspace]

    async def create_bucket(
        self,
        name: str,
        *,
        max_ttl: int = 0,
        flush_enabled: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        check_name("Bucket", name)
        _check_ttl(max_ttl, lowest=0)

        def create(buckets: dict[str, Bucket], transaction: Transaction) -> None:
            if name in buckets:
                raise KeyspaceExists("Bucket", name)
            scopes = {DEFAULT: Scope(0, {DEFAULT: self._new_collection(transaction)})}
            buckets[name] = Bucket(name, uuid.uuid4().hex, scopes, 0, max_ttl, flush_enabled, settings or {})

        await self.buckets.update(create)

    async def update_bucket(
        self,
        name: str,
        *,
        max_ttl: int | None = None,
        flush_enabled: bool | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        _check_ttl(max_ttl or 0, lowest=0)

        def update(bucket: Bucket, _: Transaction) -> None:
            bucket.max_ttl = bucket.max_ttl if max_ttl is None else max_ttl
            bucket.flush_enabled = bucket.flush_enabled if flush_enabled is None else flush_enabled
            bucket.settings |= settings or {}

        await self._edit(name, update)

    async def drop_bucket(self, name: str) -> None:
        def drop(buckets: dict[str, Bucket], transaction: Transaction) -> None:
            if name not in buckets:
                raise KeyspaceNotFound("Bucket", name)
            for collection in _collections(buckets.pop(name)):
                transaction.drop_collection(collection.id)

        await self.buckets.update(drop)

    async def flush_bucket(self, name: str) -> None:
        """Empty every collection. No deletions are announced: followers find new, empty feeds."""

        def flush(bucket: Bucket, transaction: Transaction) -> None:
            if not bucket.flush_enabled:
                raise Invalid("Flush is disabled for the bucket")
            for scope in bucket.scopes.values():
                for record in scope.collections.values():
                    transaction.drop_collection(record.id)
                    record.id = _next_id(transaction)
                    transaction.create_collection(record.id)

        await self._edit(name, flush)

    async def create_scope(self, bucket_name: str, name: str) -> None:
        check_name("Scope", name)

        def create(bucket: Bucket, transaction: Transaction) -> None:
            if name in bucket.scopes:
                raise KeyspaceExists("Scope", name)
            bucket.scopes[name] = Scope(_next_id(transaction))

        await self._edit(bucket_name, create)

    async def drop_scope(self, bucket_name: str, name: str) -> None:
        if name == DEFAULT:
            raise Invalid("Deleting the _default scope is not allowed")

        def drop(bucket: Bucket, transaction: Transaction) -> None:
            for record in _scope(bucket, name).collections.values():
                transaction.drop_collection(record.id)
            del bucket.scopes[name]

        await self._edit(bucket_name, drop)

    async def create_collection(
        self, keyspace: Keyspace, *, max_ttl: int = 0, history: bool = False, is_view: bool = False
    ) -> None:
        check_name("Collection", keyspace.collection)
        _check_ttl(max_ttl, lowest=-1)

        def create(bucket: Bucket, transaction: Transaction) -> None:
            collections = _scope(bucket, keyspace.scope).collections
            if keyspace.collection in collections:
                raise KeyspaceExists("Collection", keyspace.collection)
            record = collections[keyspace.collection] = self._new_collection(transaction)
            record.max_ttl, record.history, record.is_view = max_ttl, history, is_view

        await self._edit(keyspace.bucket, create)

    async def update_collection(
        self, keyspace: Keyspace, *, max_ttl: int | None = None, history: bool | None = None
    ) -> None:
        _check_ttl(max_ttl or 0, lowest=-1)

        def update(bucket: Bucket, _: Transaction) -> None:
            record = _record(bucket, keyspace)
            if record.is_view and max_ttl not in (None, record.max_ttl):
                raise Invalid(f"{keyspace} is a materialized view, whose rows expire only with its sources")
            record.max_ttl = record.max_ttl if max_ttl is None else max_ttl
            record.history = record.history if history is None else history

        await self._edit(keyspace.bucket, update)

    async def drop_collection(self, keyspace: Keyspace) -> None:
        def drop(bucket: Bucket, transaction: Transaction) -> None:
            transaction.drop_collection(_record(bucket, keyspace).id)
            del bucket.scopes[keyspace.scope].collections[keyspace.collection]

        await self._edit(keyspace.bucket, drop)

    async def ensure(self, keyspace: Keyspace) -> Collection:
        """The collection, after creating whatever is missing of it, its scope and its bucket."""
        while True:
            try:
                return self.collection(keyspace)
            except KeyspaceNotFound as missing:
                try:
                    if missing.level == "Bucket":
                        await self.create_bucket(keyspace.bucket)
                    elif missing.level == "Scope":
                        await self.create_scope(keyspace.bucket, keyspace.scope)
                    else:
                        await self.create_collection(keyspace)
                except KeyspaceExists:
                    await self.buckets.refresh()

    async def _edit(self, name: str, edit: Callable[[Bucket, Transaction], None]) -> None:
        def change(buckets: dict[str, Bucket], transaction: Transaction) -> None:
            if name not in buckets:
                raise KeyspaceNotFound("Bucket", name)
            known = {collection.id for collection in _collections(buckets[name])}
            edit(buckets[name], transaction)
            for collection in _collections(buckets[name]):
                if collection.id not in known:
                    for work in self._on_new:
                        work(collection, transaction)
            buckets[name].manifest_uid += 1

        await self.buckets.update(change)

    def _new_collection(self, transaction: Transaction) -> CollectionRecord:
        if len(self.collections) >= MAX_COLLECTIONS:
            raise Invalid(f"The server already has its limit of {MAX_COLLECTIONS:,} collections")
        number = _next_id(transaction)
        transaction.create_collection(number)
        return CollectionRecord(uid=number, id=number)


def _collections(bucket: Bucket) -> Iterator[Collection]:
    for scope_name, scope in bucket.scopes.items():
        for name, record in scope.collections.items():
            max_ttl = max(record.max_ttl or bucket.max_ttl, 0)
            yield Collection(
                Keyspace(bucket.name, scope_name, name), record.uid, record.id, max_ttl, record.is_view
            )


def _scope(bucket: Bucket, name: str) -> Scope:
    if name not in bucket.scopes:
        raise KeyspaceNotFound("Scope", name)
    return bucket.scopes[name]


def _record(bucket: Bucket, keyspace: Keyspace) -> CollectionRecord:
    collections = _scope(bucket, keyspace.scope).collections
    if keyspace.collection not in collections:
        raise KeyspaceNotFound("Collection", keyspace.collection)
    return collections[keyspace.collection]


def _next_id(transaction: Transaction) -> int:
    number = int(transaction.get_entry(_COUNTERS, b"keyspace") or _FIRST_ID)
    transaction.put_entries(_COUNTERS, [(b"keyspace", b"%d" % (number + 1))])
    return number


def check_name(level: str, name: str) -> None:
    pattern, rule = _NAME_RULES[level]
    if not re.fullmatch(pattern, name):
        raise Invalid(f"{level} name {name[:300]!r} is not valid: it must be {rule}")


def _check_ttl(seconds: int, lowest: int) -> None:
    if not lowest <= seconds <= MAX_TTL_SECONDS:
        raise Invalid(f"maxTTL must be from {lowest} to {MAX_TTL_SECONDS} seconds")
