"""All the materialized views of a server: defining them, and making what runs match what is defined."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.errors import DocumentError, Invalid, KeyspaceExists
from tidemill.materialized import status
from tidemill.materialized.dependencies import Dependencies
from tidemill.materialized.freshness import Freshness
from tidemill.materialized.records import REGISTRY, Build, Definition, View
from tidemill.materialized.runner import Runner
from tidemill.query.engine import Engine
from tidemill.query.environment import StatementNames
from tidemill.query.errors import QueryError
from tidemill.query.request import May
from tidemill.search.service import Ingest
from tidemill.store import CollectionGone, Reader, Registry, StoreError, Transaction
from tidemill.tuning import LARGEST_BATCH_ITEMS
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.materialized.builder import Builder
    from tidemill.query.syntax.statements import CreateView

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class MaterializedViews:
    def __init__(self, engine: Engine, ingest: Ingest, views: Registry[View]) -> None:
        self._engine, self._ingest, self._views = engine, ingest, views
        self._database, self._store, self._catalog = ingest.database, ingest.store, ingest.database.catalog
        self._dependencies = Dependencies(views, ingest, engine.environment)
        self._freshness = Freshness(ingest, self._dependencies, self.of, self._can_go_on, self.error)
        # By a build's id, and whether it is its view's current one.
        self._running: dict[tuple[str, bool], tuple[Runner, asyncio.Task[None]]] = {}
        self._changed = asyncio.Event()
        for registry in (views, self._catalog, ingest.definitions.pipelines, ingest.definitions.scripts):
            registry.on_change(self._changed.set)

    @classmethod
    @asynccontextmanager
    async def running(cls, engine: Engine, ingest: Ingest) -> AsyncIterator[Self]:
        service = cls(engine, ingest, await Registry.open(ingest.store, REGISTRY, View))
        ingest.database.views = service
        engine.keep_views_with(service)
        task = asyncio.create_task(service._run())
        try:
            yield service
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def wait_for(self, view: Collection) -> None:
        await self._freshness.wait(view)

    def sources_by_view(self) -> dict[Keyspace, list[Keyspace]]:
        return {view.keyspace: self.sources(view) for view in self.all()}

    @cached_property
    def _builder(self) -> "Builder":
        from tidemill.materialized.builder import Builder

        return Builder(self._catalog, self._engine, self._ingest, self._dependencies)

    def all(self) -> list[View]:
        standing = (view for view in self._views.values() if view.uid in self._catalog.by_uid)
        return sorted(standing, key=lambda view: view.keyspace)

    def of(self, collection: Collection) -> View | None:
        return self._views.get(str(collection.uid)) if collection.uid in self._catalog.by_uid else None

    def error(self, view: View) -> str | None:
        """Why it is not making progress on this node."""
        ids = {build.id for build in view.builds}
        errors = (runner.follower.error for (id, _), (runner, _) in self._running.copy().items() if id in ids)
        return next(filter(None, errors), None)

    def sources(self, view: View) -> list[Keyspace]:
        return self._dependencies.sources(view.latest.definition)

    def describe(self, view: View, reader: Reader) -> dict[str, Json]:
        tables = self._freshness.tables(view.current)
        return status.describe(view, reader, self.sources(view), tables, self.error(view))

    def rows(self, may: May, reader: Reader) -> list[Json]:
        return [self.describe(view, reader) for view in self.all() if may("list", *view.keyspace)]

    async def create(self, keyspace: Keyspace, statement: "CreateView", names: StatementNames) -> None:
        """The view then builds in the background."""
        definition = await asyncio.to_thread(lambda: self._builder.define(statement, names))
        existing = self._catalog.collections.get(keyspace)
        if existing is None:
            with suppress(KeyspaceExists):
                if keyspace.scope not in self._catalog.bucket(keyspace.bucket).scopes:
                    await self._catalog.create_scope(keyspace.bucket, keyspace.scope)
            await self._catalog.create_collection(keyspace, max_ttl=-1, is_view=True)
        elif not existing.is_view:
            raise KeyspaceExists("Collection", keyspace.collection)
        try:
            await self._views.update(partial(self._define, keyspace, definition, statement.replace))
        except Invalid:
            if existing is None:
                await self._catalog.drop_collection(keyspace)
            raise

    def _define(
        self,
        keyspace: Keyspace,
        definition: Definition,
        replaces: bool,
        views: dict[str, View],
        transaction: Transaction,
    ) -> None:
        self._dependencies.check_functions(definition, transaction)
        uid = self._catalog.collection(keyspace).uid
        if (view := views.get(str(uid))) is None:
            basis = self._builder.basis(keyspace, definition)
            build = self._builder.begin(transaction, definition, basis, is_beside=False)
            views[str(uid)] = View(keyspace, uid, build)
        elif replaces:
            self._aim_at(view, definition, transaction)
        else:
            raise KeyspaceExists("Collection", keyspace.collection)
        if cycle := self._dependencies.cycle(views.values(), transaction):
            raise Invalid(cycle)

    async def wait_until_built(self, keyspace: Keyspace) -> None:
        """Until its latest definition has taken over, and reflects every write before that."""
        collection = self._catalog.collection(keyspace)
        await self._freshness.wait(collection, for_latest=True)
        self._catalog.collection(keyspace)  # It may have been dropped meanwhile.

    def _can_go_on(self, view: View, build: Build) -> bool:
        return self._builder.can_go_on(view.keyspace, build)

    def _is_for(self, view: View, build: Build, definition: Definition) -> bool:
        """Which term is the base changes no row."""
        return (
            replace(build.definition, base="") == replace(definition, base="")
            and build.basis == self._builder.basis(view.keyspace, definition)
            and not build.is_void
        )

    def _aim_at(self, view: View, definition: Definition, transaction: Transaction) -> None:
        if self._is_for(view, view.latest, definition):
            return
        if view.next:
            view.next.erase(transaction)
            view.next = None
        if not self._is_for(view, view.current, definition):
            basis = self._builder.basis(view.keyspace, definition)
            view.next = self._builder.begin(transaction, definition, basis, is_beside=True)

    async def _run(self) -> None:
        try:
            while True:
                self._changed.clear()
                replacements = [view.next.space for view in self._views.values() if view.next]
                with self._store.watch(replacements, self._changed):
                    try:
                        await self._start_and_stop({(b.id, b is v.current): b for v, b in self._runnable()})
                        if len(self._views) > 0 and await self._store.read(self._needs_tending):
                            await self._views.update(self._tend)
                    except (StoreError, DocumentError, QueryError) as error:
                        log.error("Materialized views are retrying after: %s", error)
                        await asyncio.sleep(RETRY_SECONDS)
                    else:
                        await self._changed.wait()
        finally:
            await self._start_and_stop({})

    def _runnable(self) -> list[tuple[View, Build]]:
        return [(view, build) for view in self.all() for build in view.builds if self._can_go_on(view, build)]

    async def _start_and_stop(self, wanted: dict[tuple[str, bool], Build]) -> None:
        for key in self._running.keys() - wanted.keys():
            _, task = self._running[key]
            task.cancel()
            await asyncio.wait([task])
            del self._running[key]
        for key in wanted.keys() - self._running.keys():
            runner = Runner(self._database, wanted[key], self._builder.form(wanted[key]), is_current=key[1])
            self._running[key] = runner, asyncio.create_task(runner.run())

    def _needs_tending(self, reader: Reader) -> bool:
        return any(
            view.uid not in self._catalog.by_uid
            or not self._is_for(view, view.latest, view.latest.definition)
            or (view.next is not None and _is_ready(view.next, reader))
            for view in self._views.values()
        )

    def _tend(self, views: dict[str, View], transaction: Transaction) -> None:
        """Forget dropped views, build again where a basis has changed, and let replacements take over."""
        for key, view in list(views.items()):
            if view.uid not in self._catalog.by_uid:
                for build in views.pop(key).builds:
                    build.erase(transaction)
                continue
            self._aim_at(view, view.latest.definition, transaction)
            if view.next and _is_ready(view.next, transaction):
                view.current.erase(transaction)
                view.current, view.next = view.next, None


def _is_ready(build: Build, reader: Reader) -> bool:
    """Reads wait for what is left once it takes over, so that must be little."""
    with suppress(CollectionGone):
        state = build.state(reader)
        return state is not None and state.is_built and build.lag(reader) <= LARGEST_BATCH_ITEMS
    return False
