"""Which indices there are. Every collection is one, with or without settings and a mapping.

The registry `indices` holds those under the index's name, with the uid of the collection that they were
made for. So a bucket that is dropped and made again, through any API, starts afresh.
A data stream is an index too: one collection, whose shape says that it is a stream.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec
from msgspec.structs import replace

from tidemill.auth.access import Action, Principal
from tidemill.documents.catalog import Catalog, Collection
from tidemill.documents.errors import KeyspaceExists, KeyspaceNotFound
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search.indices import aliases, mappings, settings
from tidemill.search.indices.aliases import Alias
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.names import check_new_name, find_collection, index_name
from tidemill.search.indices.templates import STOCK_STREAM, Shape, Templates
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
    def __init__(
        self, store: Store, catalog: Catalog, records: Registry[Record], templates: Templates
    ) -> None:
        self.catalog, self.templates = catalog, templates
        self.aliases: dict[str, dict[str, Alias]] = {}
        """The indices of each alias."""
        self._clock, self._records = store.clock, records
        self._creating = asyncio.Lock()
        self._gather_aliases()
        self.on_change(self._gather_aliases)

    @classmethod
    async def open(cls, store: Store, catalog: Catalog) -> Self:
        return cls(store, catalog, await Registry.open(store, "indices", Record), await Templates.open(store))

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
        if self.is_alias(name):
            name = aliases.write_index(self.aliases[name]) or name
        collection = find_collection(self.catalog, name)
        return self.shape_of(collection) if collection else self.templates.shape_for(name)

    def find(self, name: str) -> Index | None:
        collection = find_collection(self.catalog, name)
        return self._index(collection) if collection else None

    def all(self) -> list[Index]:
        return sorted(map(self._index, self.catalog.collections.values()), key=lambda index: index.name)

    def _index(self, collection: Collection) -> Index:
        return Index(index_name(collection.keyspace), collection, self.shape_of(collection))

    def _recorded(self) -> Iterator[Index]:
        return filter(None, map(self.find, self._records))

    def with_lifecycles(self) -> list[Index]:
        return [i for i in self._recorded() if i.shape.lifecycle or settings.POLICY in i.shape.settings]

    def _gather_aliases(self) -> None:
        self.aliases = aliases.by_name({index.name: index.shape.aliases for index in self._recorded()})

    def is_alias(self, name: str) -> bool:
        """Another API may have given the name to a bucket since, and then it means that."""
        return name in self.aliases and find_collection(self.catalog, name) is None

    def write_name(self, name: str) -> str:
        """The index that a write to the name goes to."""
        if not self.is_alias(name):
            return name
        if index := aliases.write_index(self.aliases[name]):
            return index
        raise IllegalArgumentError(
            f"no write index is defined for alias [{name}]: give one of its indices [is_write_index]"
        )

    def require(self, principal: Principal, action: Action, name: str) -> None:
        """An alias gives no right of its own: using it takes the right to each of its indices."""
        for each in self.aliases[name] if self.is_alias(name) else [name]:
            collection = find_collection(self.catalog, each)
            principal.require(action, *(collection.keyspace if collection else [each]))

    def get(self, name: str, principal: Principal | None = None, action: Action = "read") -> Index:
        """The one index that the name stands for."""
        name = resolve_index_name(name)
        if principal:
            self.require(principal, action, name)
        found = self.named(name)
        if len(found) > 1:
            raise IllegalArgumentError(f"alias [{name}] has more than one index: name one of them")
        if not found:
            raise no_index(name)
        return found[0]

    def named(self, name: str) -> list[Index]:
        if index := self.find(name):
            return [index]
        found = [(self.find(each), alias) for each, alias in self.aliases.get(name, {}).items()]
        return [Index(i.name, i.collection, i.shape, alias.get("filter")) for i, alias in found if i]

    def expand(
        self,
        patterns: list[str],
        principal: Principal | None = None,
        *,
        ignore_missing: bool = False,
        hidden: bool = False,
        through_aliases: bool = True,
    ) -> list[Index]:
        """The indices to read. A wildcard finds only those that the user may; `-pattern` takes some away."""
        named: dict[str, list[Index]] = {}
        for pattern in ("*" if pattern == "_all" else resolve_index_name(pattern) for pattern in patterns):
            if pattern.startswith("-") and pattern != patterns[0]:
                named = {
                    name: [index for index in indices if not matches(index.name, [pattern[1:]])]
                    for name, indices in named.items()
                    if not matches(name, [pattern[1:]])
                }
            elif "*" in pattern:
                for name in self.matching(pattern, hidden=hidden, through_aliases=through_aliases):
                    named[name] = [index for index in self.named(name) if may_read(principal, index)]
            elif (indices := self.named(pattern)) or not ignore_missing:
                if principal:
                    self.require(principal, "read", pattern)
                if not indices:
                    raise no_index(pattern)
                named[pattern] = indices
        found: dict[str, Index] = {}
        for index in (index for indices in named.values() for index in indices):
            either = aliases.either(found.get(index.name, index).filter, index.filter)
            found[index.name] = Index(index.name, index.collection, index.shape, either)
        return list(found.values())

    def matching(self, pattern: str, *, hidden: bool, through_aliases: bool) -> list[str]:
        """A pattern that starts with a dot finds hidden names too."""
        is_hidden = {index.name: index.shape.settings.get(settings.HIDDEN) == "true" for index in self.all()}
        for name, indices in self.aliases.items() if through_aliases else ():
            is_hidden.setdefault(name, any(alias.get("is_hidden") for alias in indices.values()))
        hidden = hidden or pattern.startswith(".")
        return [name for name in is_hidden if matches(name, [pattern]) and (hidden or not is_hidden[name])]

    async def create(self, written: str, shape: Shape = _PLAIN, *, exist_ok: bool = False) -> Index:
        """It is a data stream if its template says so. The name may hold date math."""
        name = resolve_index_name(written)
        async with self._creating:
            if self.find(name) is None:
                check_new_name(name)
                shape = self.templates.shape_for(name).overlaid(shape)
                dated = shape.overlaid(Shape({settings.PROVIDED_NAME: written})) if written != name else shape
                with suppress(KeyspaceExists):
                    await self._create(name, _within_limits(dated))
                    return self.get(name)
                await self.catalog.buckets.refresh()
                await self.refresh()
        if not exist_ok:
            raise already_exists(f"{'data_stream' if self.get(name).shape.is_stream else 'index'} [{name}]")
        return self.get(name)

    async def create_stream(self, name: str, *, exist_ok: bool = False) -> Index:
        is_stock = self.templates.is_stock_stream(name)
        if not is_stock and not self.templates.shape_for(name).is_stream:
            raise IllegalArgumentError(f"no matching index template with [data_stream] found for [{name}]")
        return await self.create(name, STOCK_STREAM if is_stock else _PLAIN, exist_ok=exist_ok)

    async def _create(self, name: str, shape: Shape) -> None:
        leftover = self._records.get(name)

        def announce(records: dict[str, Record], _: Transaction) -> None:
            if name in records and records[name].uid not in (_BEING_CREATED, leftover and leftover.uid):
                raise KeyspaceExists("Bucket", name)  # another node was quicker
            shapes = self._shapes(records)
            if any(name in other.aliases for other in shapes.values()):
                reason = f"Invalid index name [{name}], already exists as alias"
                raise ElasticError(reason, type="invalid_index_name_exception", status=400)
            _check_aliases(shapes | {name: shape}, [name])
            records[name] = Record(_BEING_CREATED, shape)

        await self._records.update(announce)
        await self.catalog.create_bucket(name)
        await self.edit(self.get(name), lambda shape: shape)

    async def drop(self, index: Index) -> None:
        """Drop the collection, and with it a bucket that holds no other."""
        keyspace = index.collection.keyspace
        self._check_droppable(index)
        try:
            if index.name != index.bucket:
                await self.catalog.drop_collection(keyspace)
            else:
                await self.catalog.drop_bucket(index.bucket)
        except KeyspaceNotFound:
            raise no_index(index.name) from None

        def forget(records: dict[str, Record], _: Transaction) -> None:
            if index.name in records and records[index.name].uid == index.collection.uid:
                del records[index.name]

        await self._records.update(forget)

    def _check_droppable(self, index: Index) -> None:
        if sum(other.bucket == index.name for other in self.catalog.collections) > 1:
            raise IllegalArgumentError(
                f"the bucket [{index.name}] also holds other collections: delete those first"
            )

    async def change_settings(self, index: Index, changes: settings.Settings) -> None:
        await self.edit(
            index, lambda shape: replace(shape, settings=settings.updated(shape.settings, changes))
        )

    async def extend_mapping(
        self, index: Index, mapping: mappings.Mapping, *, inferred: bool = False
    ) -> None:
        """Raises IllegalArgumentError if a field is already mapped in another way.

        An `inferred` mapping grew from a copy that may be old, so only its new fields count.
        """

        def extend(shape: Shape) -> Shape:
            both = mappings.merged(shape.mapping, mapping)
            return _within_limits(
                replace(shape, mapping=mappings.merged(both, shape.mapping) if inferred else both)
            )

        if (current := self.shape_of(index.collection)) != extend(current):
            await self.edit(index, extend)

    async def edit(self, index: Index, edit: Callable[[Shape], Shape]) -> None:
        def change(records: dict[str, Record], _: Transaction) -> None:
            record = records.get(index.name)
            shape = record.shape if record and record.describes(index.collection) else _PLAIN
            records[index.name] = Record(index.collection.uid, self._dated(edit(shape)))

        await self._records.update(change)

    async def edit_shapes(
        self, edit: Callable[[dict[str, Shape]], None], dropping: Sequence[Index] = ()
    ) -> None:
        """Change several indices at once. An alias may take the name of one that is then dropped."""
        for index in dropping:
            self._check_droppable(index)

        def change(records: dict[str, Record], _: Transaction) -> None:
            before = self._shapes(records)
            shapes = {name: s for name, s in before.items() if name not in [each.name for each in dropping]}
            edit(shapes)
            changed = [name for name, shape in shapes.items() if shape is not before[name]]
            _check_aliases(shapes, changed)
            for name in changed:
                records[name] = Record(self.get(name).collection.uid, self._dated(shapes[name]))

        await self._records.update(change)
        for index in dropping:
            await self.drop(index)

    def _shapes(self, records: dict[str, Record]) -> dict[str, Shape]:
        shapes = {}
        for collection in self.catalog.collections.values():
            record = records.get(name := index_name(collection.keyspace))
            shapes[name] = record.shape if record and record.describes(collection) else _PLAIN
        return shapes

    def _dated(self, shape: Shape) -> Shape:
        today = {settings.CREATION_DATE: str(int(self._clock.now() * 1000))}
        return replace(shape, settings=today | shape.settings)


def may_read(principal: Principal | None, index: Index) -> bool:
    return principal is None or principal.may("read", *index.collection.keyspace)


def _check_aliases(shapes: dict[str, Shape], changed: list[str]) -> None:
    named = aliases.by_name({name: shape.aliases for name, shape in shapes.items()})
    for name in {name for index in changed for name in shapes[index].aliases}:
        aliases.check(name, named[name], is_taken=name in shapes)


def _within_limits(shape: Shape) -> Shape:
    count = sum(1 for _ in mappings.fields(shape.mapping))
    mappings.check_size(count, settings.number(shape.settings, settings.FIELD_LIMIT))
    return shape
