"""Runs a search as one SQL++ query for each index, all in one snapshot of the store."""

import asyncio
import heapq
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import msgspec

from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.query.embedding import document_test
from tidemill.query.engine import Engine
from tidemill.query.errors import Code, QueryError
from tidemill.query.request import Request
from tidemill.query.run import Stop
from tidemill.query.syntax import tree as t
from tidemill.search.indices.directory import Index
from tidemill.search.queries.fields import DOCUMENT
from tidemill.search.queries.sorting import SortKey, position
from tidemill.search.queries.translation import KEY, TRUE, Translation
from tidemill.search.refusals import no_index
from tidemill.store import Document, Reader, Store, StoreUnavailable
from tidemill.values.json import Json

T = TypeVar("T")

SEARCH_THREADS = 16
FETCHED_TOGETHER = 500


class Hit(msgspec.Struct, array_like=True):
    index: str
    document: Document
    sort: list[Json]


def compile_filter(query: Json, index: Index) -> Callable[[str, Json], bool]:
    """A query as a test of one document's key and source."""
    return document_test(Translation(query, index).condition, DOCUMENT.name)


class Search:
    """Whatever is wrong with a search is raised here, before anything is read."""

    def __init__(
        self, indices: list[Index], query: Json, sort: Sequence[SortKey] = (), after: Json = None
    ) -> None:
        if after is not None and not (isinstance(after, list) and 0 < len(after) == len(sort)):
            raise IllegalArgumentError("[search_after] must be a list with one value for each [sort] key")
        self.indices, self.sort = indices, sort
        self.after: list[Json] = after or []
        translations = [Translation(_filtered(query, index), index) for index in indices]
        self.ranks = any(translation.ranks for translation in translations)
        self._conditions = {i.name: each.condition for i, each in zip(indices, translations, strict=True)}
        self._orders = {index.name: tuple(key.term(index) for key in sort) for index in indices}
        self._resumptions = {index.name: self._resumption(index) for index in indices if after}

    def _resumption(self, index: Index) -> t.Expr:
        last = position(
            self.sort, [key.taken(index, v) for key, v in zip(self.sort, self.after, strict=True)]
        )
        values = tuple(term.expression for term in self._orders[index.name])
        return t.Native(lambda *row: position(self.sort, row) > last, values)

    def hits_query(self, index: Index, limit: int | None) -> t.Select:
        """Each row is a key and then its sort values."""
        order, where = self._orders[index.name], self._conditions[index.name]
        if self.after:
            where = t.operation("AND", where, self._resumptions[index.name])
        row = t.ArrayOf((KEY, *(term.expression for term in order)))
        return t.Select(_block(index, row, where), order, None if limit is None else t.Literal(limit))

    def count_query(self, index: Index, most: int | None) -> t.Select:
        """The rows add up to the count. With a condition to test, it stops at `most`."""
        where = self._conditions[index.name]
        if most is None or where == TRUE:
            return t.Select(_block(index, t.Aggregate("count"), where))
        return t.Select(_block(index, t.Literal(1), where), limit=t.Literal(most))


def _filtered(query: Json, index: Index) -> Json:
    return (
        {"bool": {"must": [query or {"match_all": {}}], "filter": [index.filter]}} if index.filter else query
    )


def _block(index: Index, result: t.Expr, where: t.Expr) -> t.Block:
    source = t.Source(t.Keyspace(tuple(index.collection.keyspace), "default"), t.Var(DOCUMENT.name))
    return t.Block(
        t.Projection((t.ResultTerm(result),), raw=True), source, where=None if where == TRUE else where
    )


class _Stopper:
    """Lets the event loop end the queries of a search that runs on a thread."""

    def __init__(self) -> None:
        self._stops: list[Stop] = []
        self._stopped = False

    def add(self, stop: Stop) -> None:
        self._stops.append(stop)
        self.check()

    def check(self) -> None:
        if self._stopped:
            raise QueryError(Code.STOPPED, "The search was abandoned.")

    def interruptible(self, select: t.Select) -> t.Select:
        """The query with a check before each clause, since the engine checks only between batches."""

        @cache  # equal expressions stay equal
        def checked(function: Callable[..., Json]) -> Callable[..., Json]:
            def call(*arguments: Json) -> Json:
                self.check()
                return function(*arguments)

            return call

        def rewrite(node: t.Node) -> t.Node:
            node = t.map_children(node, rewrite)
            return t.Native(checked(node.function), node.arguments) if isinstance(node, t.Native) else node

        return t.map_children(select, rewrite)

    def stop(self) -> None:
        self._stopped = True
        for stop in self._stops:
            stop.requested = True


class Selection:
    """The results of a search. Its methods block."""

    def __init__(self, search: Search, engine: Engine, reader: Reader, stopper: _Stopper) -> None:
        self._search, self._engine, self._reader, self._stopper = search, engine, reader, stopper

    def count(self, most: int | None = None) -> int:
        """Exact, unless it is `most` or more."""
        search = self._search
        return sum(sum(self._rows(index, search.count_query(index, most))) for index in search.indices)

    def hits(self, offset: int = 0, size: int | None = None) -> Iterator[Hit]:
        search, stop = self._search, None if size is None else offset + size

        def run(index: Index) -> Iterator[tuple[Index, Json]]:
            return ((index, row) for row in self._rows(index, search.hits_query(index, stop)))

        runs = map(run, search.indices)
        merged = (
            heapq.merge(*runs, key=lambda pair: position(search.sort, pair[1][1:]))
            if search.sort
            else chain(*runs)
        )
        rows = islice(merged, offset, stop)
        while batch := list(islice(rows, FETCHED_TOGETHER)):
            self._stopper.check()
            keys: dict[int, list[str]] = {}
            for index, row in batch:
                keys.setdefault(index.collection.id, []).append(row[0])
            found = {collection: self._reader.get(collection, wanted) for collection, wanted in keys.items()}
            yield from (Hit(index.name, found[index.collection.id][row[0]], row[1:]) for index, row in batch)

    def _rows(self, index: Index, select: t.Select) -> Iterator[Json]:
        try:
            # Rights were checked when the indices were chosen.
            request = Request(self._stopper.interruptible(select), may=lambda *_: True)
            execution = self._engine.execution_in(self._reader, request)
            self._stopper.add(execution.stop)
            for batch in execution.batches():
                yield from batch
        except QueryError as error:
            if error.code == Code.NO_SUCH_KEYSPACE:
                raise no_index(index.name) from None
            if isinstance(error.__context__, StoreUnavailable):  # the request is not at fault
                raise error.__context__ from None
            raise ElasticError(error.message, type="search_phase_execution_exception", status=400) from None


class Selector:
    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine = store, engine
        self._threads = ThreadPoolExecutor(SEARCH_THREADS, "tidemill-search")

    async def run(self, search: Search, read: Callable[[Selection], T]) -> T:
        """Cancelling this stops the search."""
        stopper = _Stopper()

        def work() -> T:
            with self._store.snapshot() as reader:
                return read(Selection(search, self._engine, reader, stopper))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            stopper.stop()

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
