"""Which indices there are. Every collection is one, with or without settings and a mapping.

The registry `indices` holds those under the index's name, with the uid of the collection that they were
made for. So a bucket that is dropped and made again, through any API, starts afresh.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from tidemill.auth.access import Action, Principal
from tidemill.documents.catalog import Catalog, Collection
from tidemill.documents.errors import KeyspaceExists, KeyspaceNotFound
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices import mappings, settings
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.names import check_new_name, find_collection, index_name
from tidemill.search.indices.templates import Shape, Templates
from tidemill.search.refusals import already_exists, no_index
from tidemill.search.wildcards import matches
from tidemill.store import Registry, Store, Transaction
from tidemill.values.json import Json

# A record is stored before its bucket, so that no document ever finds the bucket without its pipelines.
_BEING_CREATED = 0
_PLAIN = Shape()


class Record(msgspec.Struct):
    uid: int
    shape: Shape

    def describes(self, collection: Collection) -> bool:
        return self.uid in (collection.uid, _BEING_CREATED)


@dataclass(frozen=True)
class Index:
    name: str
    collection: Collection
    shape: Shape
    filter: Json = None
    """A query that documents must also match, if the index was named through a filtered alias."""

    @property
    def bucket(self) -> str:
        return self.collection.keyspace.bucket


class Directory:
    def __init__(self, catalog: Catalog, records: Registry[Record], templates: Templates) -> None:
        self.catalog, self.templates = catalog, templates
        self._records = records
        self._creating = asyncio.Lock()

    @classmethod
    async def open(cls, store: Store, catalog: Catalog) -> Self:
        return cls(catalog, await Registry.open(store, "indices", Record), await Templates.open(store))

    @property
    def version(self) -> int:
        """Rises whenever `shape_for` may give another answer."""
        return self.catalog.buckets.version + self._records.version + self.templates.version

    def on_change(self, listener: Callable[[], None]) -> None:
        self.catalog.on_change(listener)
        self._records.on_change(listener)

    async def refresh(self) -> None:
        await self._records.refresh()

    def shape_of(self, collection: Collection) -> Shape:
        record = self._records.get(index_name(collection.keyspace))
        return record.shape if record and record.describes(collection) else _PLAIN

    def shape_for(self, name: str) -> Shape:
        """The shape that an index has, or would have if it were created now."""
        collection = find_collection(self.catalog, name)
        return self.shape_of(collection) if collection else self.templates.shape_for(name)

    def find(self, name: str) -> Index | None:
        collection = find_collection(self.catalog, name)
        return self._index(collection) if collection else None

    def all(self) -> list[Index]:
        return sorted(map(self._index, self.catalog.collections.values()), key=lambda index: index.name)

    def _index(self, collection: Collection) -> Index:
        return Index(index_name(collection.keyspace), collection, self.shape_of(collection))

    def require(self, principal: Principal, action: Action, name: str) -> None:
        index = self.find(name)
        principal.require(action, *(index.collection.keyspace if index else [name]))

    def get(self, name: str, principal: Principal | None = None, action: Action = "read") -> Index:
        name = resolve_index_name(name)
        if principal:
            self.require(principal, action, name)
        if index := self.find(name):
            return index
        raise no_index(name)

    def expand(
        self, patterns: list[str], principal: Principal | None = None, *, ignore_missing: bool = False
    ) -> list[Index]:
        """The indices to read. A wildcard finds only those that the user may; `-pattern` takes some away."""
        found: dict[str, Index] = {}
        for pattern in ("*" if pattern == "_all" else resolve_index_name(pattern) for pattern in patterns):
            if pattern.startswith("-") and found:
                found = {name: index for name, index in found.items() if not matches(name, [pattern[1:]])}
            elif "*" in pattern:
                visible = (
                    i for i in self.all() if not principal or principal.may("read", *i.collection.keyspace)
                )
                found |= {index.name: index for index in visible if matches(index.name, [pattern])}
            elif self.find(pattern) or not ignore_missing:
                index = self.get(pattern, principal)
                found[index.name] = index
        return list(found.values())

    async def create(self, name: str, shape: Shape = _PLAIN, *, exist_ok: bool = False) -> Index:
        async with self._creating:
            if self.find(name) is None:
                check_new_name(name)
                with suppress(KeyspaceExists):
                    await self._create(name, _within_limits(self.templates.shape_for(name).overlaid(shape)))
                    return self.get(name)
                await self.catalog.buckets.refresh()
                await self.refresh()
        if not exist_ok:
            raise already_exists(f"index [{name}]")
        return self.get(name)

    async def _create(self, name: str, shape: Shape) -> None:
        leftover = self._records.get(name)

        def announce(records: dict[str, Record], _: Transaction) -> None:
            if name in records and records[name].uid not in (_BEING_CREATED, leftover and leftover.uid):
                raise KeyspaceExists("Bucket", name)  # another node was quicker
            records[name] = Record(_BEING_CREATED, shape)

        await self._records.update(announce)
        await self.catalog.create_bucket(name)
        await self._edit(self.get(name), lambda shape: shape)

    async def drop(self, index: Index) -> None:
        """Drop the collection, and with it a bucket that holds no other."""
        keyspace = index.collection.keyspace
        siblings = sum(other.bucket == index.bucket for other in self.catalog.collections)
        try:
            if index.name != index.bucket:
                await self.catalog.drop_collection(keyspace)
            elif siblings == 1:
                await self.catalog.drop_bucket(index.bucket)
            else:
                raise IllegalArgumentError(
                    f"the bucket [{index.name}] also holds other collections: delete those first"
                )
        except KeyspaceNotFound:
            raise no_index(index.name) from None

        def forget(records: dict[str, Record], _: Transaction) -> None:
            if index.name in records and records[index.name].uid == index.collection.uid:
                del records[index.name]

        await self._records.update(forget)

    async def change_settings(self, index: Index, changes: settings.Settings) -> None:
        await self._edit(index, lambda shape: Shape(settings.updated(shape.settings, changes), shape.mapping))

    async def extend_mapping(
        self, index: Index, mapping: mappings.Mapping, *, inferred: bool = False
    ) -> None:
        """Raises IllegalArgumentError if a field is already mapped in another way.

        An `inferred` mapping grew from a copy that may be old, so only its new fields count.
        """

        def extend(shape: Shape) -> Shape:
            both = mappings.merged(shape.mapping, mapping)
            return _within_limits(
                Shape(shape.settings, mappings.merged(both, shape.mapping) if inferred else both)
            )

        if (current := self.shape_of(index.collection)) != extend(current):
            await self._edit(index, extend)

    async def _edit(self, index: Index, edit: Callable[[Shape], Shape]) -> None:
        def change(records: dict[str, Record], _: Transaction) -> None:
            record = records.get(index.name)
            shape = record.shape if record and record.describes(index.collection) else _PLAIN
            records[index.name] = Record(index.collection.uid, edit(shape))

        await self._records.update(change)


def _within_limits(shape: Shape) -> Shape:
    count = sum(1 for _ in mappings.fields(shape.mapping))
    mappings.check_size(count, settings.number(shape.settings, settings.FIELD_LIMIT))
    return shape
