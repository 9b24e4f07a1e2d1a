"""Runs a search: finds each index's hits in the way that suits it, and merges them."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from tidemill.documents.database import Database
from tidemill.painless.errors import ElasticError
from tidemill.query.engine import Engine
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.queries.conditions import is_plain
from tidemill.search.queries.lens import Lenses
from tidemill.search.queries.ranking import Ranking, leads
from tidemill.search.queries.schema import Schema, Schemas
from tidemill.search.queries.scrolls import Contexts
from tidemill.search.queries.sorting import SCORE, SortKey, position
from tidemill.search.queries.statements import Scanning
from tidemill.search.queries.target import Candidate, Order, Reading, Search, Sources, Target, unfit
from tidemill.search.queries.translation import translate
from tidemill.store import Document
from tidemill.text import tree as t
from tidemill.text.indexes import TextIndexes
from tidemill.text.layout import Needs
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.text.snapshot import TextSnapshot

T = TypeVar("T")

SEARCH_THREADS = 16
READ_TOGETHER = 500
EAGER_SETTING = "index.search.eager"
EAGER_CHECK_SECONDS = 3600


class Hit(msgspec.Struct, array_like=True):
    index: str
    document: Document
    sort: list[Json]
    score: float | None


def compile_filter(query: Json, index: Index) -> Callable[[Sequence[Document]], set[str]]:
    """A query as a function from live documents to the keys of those that match."""
    schema = Schema(index.name, index.shape)
    translate(query, schema)

    def matching(documents: Sequence[Document]) -> set[str]:
        from tidemill.text.index import in_memory

        snapshot = in_memory(documents, schema)
        try:
            matches = snapshot.search(
                translate(query, schema, lambda: list(snapshot.layout.paths)), 0, lambda: None
            )
        except ValueError as error:
            raise unfit(error) from None
        return {documents[number].key for window in matches.windows(scored=False) for number, _ in window}

    return matching


def _finder(target: Target, query: t.Query, order: Order, prefers_index: bool) -> Ranking | Scanning:
    """A plain query starts no text index, but uses one that is there if that can give the order."""
    is_ranked = order.needs_scores and t.uniform_score(query) is None
    if target.is_frozen or is_ranked or prefers_index or not is_plain(query):
        return Ranking(target, query, order)
    deciding = [key for key in order.keys if key.name != SCORE]
    is_helped = leads(deciding[0]) if deciding else not isinstance(query, t.Everything | t.Keys)
    return (Ranking if is_helped and target.has_text_index else Scanning)(target, query, order)


class Hits:
    """Of a query in each target. Its methods block."""

    def __init__(
        self,
        targets: Sequence[Target],
        queries: Sequence[t.Query],
        sort: Sequence[SortKey],
        after: Json = None,
        *,
        prefers_index: bool = False,
    ) -> None:
        self._targets, self._sort = targets, sort
        self._orders = [target.order(sort, after) for target in targets]
        self._queries, self._prefers_index = queries, prefers_index

    @cached_property
    def _finders(self) -> list[Ranking | Scanning]:
        """A search for aggregations alone may need none, and then does not wait for the text index."""
        chosen = zip(self._targets, self._queries, self._orders, strict=True)
        return [_finder(target, query, order, self._prefers_index) for target, query, order in chosen]

    def count(self, most: int | None = None) -> int:
        """Exact, unless it is `most` or more."""
        return sum(finder.count(most) for finder in self._finders)

    def read(self, offset: int = 0, size: int | None = None) -> Iterator[Hit]:
        if size == 0:
            return
        stop = None if size is None else offset + size

        def run(number: int) -> Iterator[tuple[int, Candidate]]:
            return ((number, found) for found in self._finders[number].candidates(stop))

        runs = map(run, range(len(self._finders)))
        if self._sort and len(self._finders) > 1:
            merged: Iterator[tuple[int, Candidate]] = iter(
                heapq.merge(*runs, key=lambda pair: position(self._sort, pair[1].values))
            )
        else:
            merged = chain.from_iterable(runs)
        for number, pairs in groupby(islice(merged, offset, stop), key=lambda pair: pair[0]):
            target, keys = self._targets[number], self._orders[number].keys
            while batch := [found for _, found in islice(pairs, READ_TOGETHER)]:
                target.reading.check()
                for found, document in zip(batch, self._finders[number].documents(batch), strict=True):
                    values = [key.shown(value) for key, value in zip(keys, found.values, strict=True)]
                    yield Hit(target.index.name, document, values, found.score)


class Selection:
    def __init__(self, search: Search, reading: Reading) -> None:
        self.search = search
        self.targets = [Target(search, number, reading) for number in range(len(search.indices))]

    def hits(self) -> Hits:
        search = self.search
        queries = [t.narrowed(target.query, target.translate(search.post_filter)) for target in self.targets]
        return Hits(self.targets, queries, search.sort, search.after)

    def freeze(self) -> dict[str, "TextSnapshot"]:
        """The indices as they are now, with every field."""
        frozen = {}
        for target in self.targets:
            destinations = filter(None, map(target.schema.destination, target.paths()))
            columns = {column for destination in destinations for column in destination.columns}
            needs = Needs(columns, {column for column in columns if column.is_multi_field})
            try:
                frozen[target.index.name] = target.snapshot(needs)
            except ValueError as error:
                raise unfit(error) from None
        return frozen


class Selector:
    def __init__(self, database: Database, engine: Engine, directory: Directory, folder: Path) -> None:
        self._database, store = database, database.store
        schemas = Schemas(directory)
        texts = TextIndexes(store, folder, schemas.of_collection)
        self.sources = Sources(
            store, engine, schemas, texts, Lenses(store, engine.columns), asyncio.get_running_loop()
        )
        self.contexts = Contexts()
        self.searches, self.seconds = 0, 0.0
        self._directory = directory
        self._threads = ThreadPoolExecutor(SEARCH_THREADS, "tidemill-search")

    async def run(self, search: Search, read: Callable[[Selection], T]) -> T:
        """Cancelling this stops the search."""
        if not search.frozen:
            await self._database.catch_up(*(index.collection for index in search.indices))
        try:
            return await self._attempt(search, read)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a panic in Tantivy is no Exception
            is_unexplained = isinstance(error, ValueError) or not isinstance(error, Exception)
            collections = {index.collection.id for index in search.indices}
            discard = partial(self.sources.texts.discard_damaged, collections, thoroughly=is_unexplained)
            if await asyncio.to_thread(discard) and not search.frozen:
                return await self._attempt(search, read)
            if isinstance(error, Exception):
                raise
            raise ElasticError(f"The text index cannot be read: {error}") from error

    async def _attempt(self, search: Search, read: Callable[[Selection], T]) -> T:
        started, reading = time.monotonic(), Reading(self.sources, search.timeout_seconds)

        def work() -> T:
            with reading:
                reading.check()
                return read(Selection(search, reading))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            reading.stop()
            self.searches, self.seconds = self.searches + 1, self.seconds + time.monotonic() - started

    async def _keep_declared_ones(self) -> None:
        """Each start counts as a use, so they are never deleted as idle."""
        clock, changed = self.sources.store.clock, asyncio.Event()
        self._directory.on_change(changed.set)
        while True:
            changed.clear()
            for index in self._directory.all():
                if index.shape.settings.get(EAGER_SETTING) == "true":
                    with suppress(OSError):  # a search will report it
                        self.sources.texts.start(index.collection.id)
            await clock.wait(changed, clock.now() + EAGER_CHECK_SECONDS)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Selector"]:
        tasks = [asyncio.create_task(work) for work in (self.sources.texts.run(), self._keep_declared_ones())]
        try:
            yield self
        finally:
            self.contexts.close()
            await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
