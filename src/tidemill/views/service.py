"""The design documents of a server, and keeping an index running for each of their views."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

import msgspec

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.database import Database
from tidemill.feed import Checkpoints
from tidemill.store import CollectionGone, Reader, Registry, StoreUnavailable, Transaction
from tidemill.store.bridge import Bridge
from tidemill.store.revisions import UNCONDITIONAL, Precondition
from tidemill.values.json import Json
from tidemill.views import designs, keys, scripts
from tidemill.views.definition import Code, Definition
from tidemill.views.designs import Design, View
from tidemill.views.errors import BadQuery, ViewNotFound
from tidemill.views.index import IndexGone, Send, ViewIndex
from tidemill.views.preview import PREVIEW_SECONDS, Sample, preview
from tidemill.views.selection import Selection
from tidemill.views.storage import read_state

log = logging.getLogger(__name__)

QUERY_THREADS = 32
# Each check or preview of new code starts workers.
CONCURRENT_TRIALS = 4
RETRY_SECONDS = 1

Parameters = Iterable[tuple[str, str]]


class Views:
    def __init__(self, database: Database, registry: Registry[Design], seconds: float) -> None:
        self._database, self._store, self._catalog = database, database.store, database.catalog
        self._designs, self._seconds = registry, seconds
        self._indexes: dict[Definition, ViewIndex] = {}
        self._retired: list[ViewIndex] = []
        self._threads = ThreadPoolExecutor(QUERY_THREADS, "tidemill-view-query")
        self._trials = asyncio.Semaphore(CONCURRENT_TRIALS)
        self._changed = asyncio.Event()
        self._stopping = False

    @classmethod
    @asynccontextmanager
    async def running(cls, database: Database, seconds: float = scripts.CALL_SECONDS) -> AsyncIterator[Self]:
        """`seconds` is the time limit for mapping one document, and for one reduction."""
        views = cls(database, await Registry.open(database.store, "designs", Design), seconds)
        await views._tidy()
        if views._designs:
            await views._edit(_use_our_collation)
        views._designs.on_change(views._match_indexes)
        views._catalog.on_change(views._changed.set)
        views._match_indexes()
        tidying = asyncio.create_task(views._keep_tidy())
        try:
            yield views
        finally:
            views._stopping = True
            tidying.cancel()
            await asyncio.wait([tidying])
            await asyncio.gather(*(index.stop() for index in [*views._indexes.values(), *views._retired]))
            views._threads.shutdown(wait=False)

    def designs(self) -> list[tuple[Keyspace, Design]]:
        known = self._catalog.by_uid
        return [(known[d.collection].keyspace, d) for d in self._designs.values() if d.collection in known]

    def design(self, keyspace: Keyspace, name: str) -> Design:
        return _find(self._designs, self._catalog.collection(keyspace), name)

    async def put(
        self, keyspace: Keyspace, name: str, body: bytes, expected: Precondition = UNCONDITIONAL
    ) -> None:
        collection = self._catalog.collection(keyspace)
        designs.check_name("Design document", name)
        definitions = designs.parse_design(body, collection.id)
        await self._check({view: new for view, new in definitions.items() if new not in self._indexes})

        def put(stored: dict[str, Design], transaction: Transaction) -> None:
            old = stored.get(_key(collection, name))
            expected.check(f"Design document {name!r}", old and old.body)
            views = {
                view: View(new, _stand_in(transaction, old.views.get(view) if old else None, new))
                for view, new in definitions.items()
            }
            revision = old.revision + 1 if old else 1
            stored[_key(collection, name)] = Design(collection.uid, name, revision, body.decode(), views)

        await self._edit(put)

    async def delete(self, keyspace: Keyspace, name: str, expected: Precondition = UNCONDITIONAL) -> None:
        collection = self._catalog.collection(keyspace)

        def delete(stored: dict[str, Design], _: Transaction) -> None:
            expected.check(f"Design document {name!r}", _find(stored, collection, name).body)
            del stored[_key(collection, name)]

        await self._edit(delete)

    async def status(self, keyspace: Keyspace, name: str) -> dict[str, Json]:
        design = await self._current_design(keyspace, name)
        indexes = {view: self._index(found.definition) for view, found in design.views.items()}
        return await self._store.read(
            lambda reader: {view: index.status(reader) for view, index in indexes.items()}
        )

    async def query(
        self, keyspace: Keyspace, design: str, name: str, parameters: Parameters, body: bytes, send: Send
    ) -> bytes:
        """Send all but the end of the answer, which is returned."""
        while True:
            view = (await self._current_design(keyspace, design)).views.get(name)
            if view is None:
                raise ViewNotFound(f"Design document {design!r} has no view {name!r}")
            selection = Selection.parse(parameters, body, has_reduce=view.definition.reduce is not None)
            definition = view.definition
            if not selection.stale:
                await self._database.catch_up(self._catalog.collection(keyspace))
            if (
                selection.stale
                and view.previous
                and not await self._store.read(partial(_is_built, definition))
            ):
                definition = view.previous
            try:
                return await self._index(definition).query(self._threads, selection, send)
            except (IndexGone, CollectionGone):
                await self._catalog.buckets.refresh()
                await self._designs.refresh()

    async def preview(self, keyspace: Keyspace, parameters: Parameters, body: bytes) -> Json:
        collection = self._catalog.collection(keyspace)
        request = designs.parse_object(body)
        definition = designs.parse_view("preview", request, collection.id)
        selection = Selection.parse(parameters, b"", has_reduce=definition.reduce is not None)
        try:
            sample = msgspec.convert(request, Sample)
        except msgspec.ValidationError as error:
            raise BadQuery(f"The sample is not valid: {error}") from None
        await self._check({"preview": definition})
        async with self._trials:
            page = await self._store.read(
                lambda reader: sample.read(reader, collection.id, self._store.clock.now())
            )
            bridge, code = Bridge(), Code(definition, min(PREVIEW_SECONDS, self._seconds))
            try:
                return await bridge.run(self._threads, partial(preview, bridge, code, page, selection))
            finally:
                await code.close()

    async def _check(self, views: dict[str, Definition]) -> None:
        async with self._trials:
            await scripts.check(designs.functions_of(views), min(PREVIEW_SECONDS, self._seconds))

    async def _current_design(self, keyspace: Keyspace, name: str) -> Design:
        while not _is_on(design := self.design(keyspace, name), self._catalog.collection(keyspace)):
            await self._tidy()
        return design

    def _index(self, definition: Definition) -> ViewIndex:
        if definition.collation != keys.collation_version():
            raise StoreUnavailable(
                f"The view is sorted by ICU {definition.collation}, "
                f"and this node has ICU {keys.collation_version()}"
            )
        if definition not in self._indexes:
            raise IndexGone
        return self._indexes[definition]

    async def _edit(self, change: Callable[[dict[str, Design], Transaction], None]) -> None:
        """Change the design documents, and create and drop indexes to suit, in one transaction."""

        def edit(stored: dict[str, Design], transaction: Transaction) -> None:
            before = _definitions(stored)
            change(stored, transaction)
            after = _definitions(stored)
            for definition in before - after:
                Checkpoints(definition.name).forget(transaction)
                transaction.drop_space(definition.name)
            for definition in after - before:
                Checkpoints(definition.name).begin(transaction, [definition.collection])

        await self._designs.update(edit)

    def _match_indexes(self) -> None:
        if self._stopping:
            return
        wanted = {
            found for found in _definitions(self._designs) if found.collation == keys.collation_version()
        }
        self._retired += [self._indexes.pop(definition) for definition in self._indexes.keys() - wanted]
        for definition in wanted - self._indexes.keys():
            self._indexes[definition] = ViewIndex(self._store, definition, self._seconds, self._changed.set)
            self._indexes[definition].start()
        self._changed.set()

    async def _keep_tidy(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            while self._retired:
                await self._retired[0].stop()
                del self._retired[0]
            try:
                await self._tidy()
            except (StoreUnavailable, CollectionGone) as error:
                log.warning("Tidying of views is retrying after: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
                self._changed.set()

    async def _tidy(self) -> None:
        """Follow drops and flushes of collections, and retire indexes whose successors are built."""
        seen = dict(self._designs)
        if not seen:
            return
        await self._catalog.buckets.refresh()  # so a collection of theirs that it lacks is truly gone
        collections = self._catalog.by_uid

        def tidied(reader: Reader) -> dict[str, Design | None]:
            results = {key: _tidied(reader, d, collections.get(d.collection)) for key, d in seen.items()}
            return {key: result for key, result in results.items() if result != seen[key]}

        def apply(stored: dict[str, Design], transaction: Transaction) -> None:
            for key, result in tidied(transaction).items():
                if stored.get(key) == seen[key]:
                    del stored[key]
                    stored.update({key: result} if result else {})

        if await self._store.read(tidied):
            await self._edit(apply)


def _key(collection: Collection, name: str) -> str:
    return f"{collection.uid}/{name}"


def _find(stored: Mapping[str, Design], collection: Collection, name: str) -> Design:
    if _key(collection, name) not in stored:
        raise ViewNotFound(f"Design document _design/{name} is not found")
    return stored[_key(collection, name)]


def _definitions(stored: Mapping[str, Design]) -> set[Definition]:
    return {definition for design in stored.values() for definition in design.definitions()}


def _is_built(definition: Definition, reader: Reader) -> bool:
    return read_state(reader, definition.name) is not None


def _is_on(design: Design, collection: Collection) -> bool:
    return all(view.definition.collection == collection.id for view in design.views.values())


def _stand_in(reader: Reader, old: View | None, new: Definition) -> Definition | None:
    """The built index, if any, that can answer for a view while its new one builds."""
    if old is None or _is_built(new, reader):
        return None
    found = old.definition if _is_built(old.definition, reader) else old.previous
    alike = found and found.collection == new.collection and (found.reduce is None) == (new.reduce is None)
    return found if alike else None


def _redefined(design: Design, **changes: object) -> Design:
    views = {
        name: View(msgspec.structs.replace(view.definition, **changes)) for name, view in design.views.items()
    }
    return msgspec.structs.replace(design, views=views)


def _tidied(reader: Reader, design: Design, collection: Collection | None) -> Design | None:
    if collection is None:
        return None
    if not _is_on(design, collection):
        return _redefined(design, collection=collection.id)
    views = {
        name: View(view.definition) if view.previous and _is_built(view.definition, reader) else view
        for name, view in design.views.items()
    }
    return msgspec.structs.replace(design, views=views)


def _use_our_collation(stored: dict[str, Design], _: Transaction) -> None:
    for key, design in stored.items():
        if any(definition.collation != keys.collation_version() for definition in design.definitions()):
            stored[key] = _redefined(design, collation=keys.collation_version())
