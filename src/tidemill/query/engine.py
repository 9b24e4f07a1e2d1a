"""The query engine's entry point. All but the shortest statements run on threads, and hold up nothing else.

The parser, planner and operators are imported on first use, and so cost nothing at start-up.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar
from weakref import WeakSet

from tidemill.columns.tables import Columns
from tidemill.documents.database import Database
from tidemill.indexes.indexes import Indexes
from tidemill.query import yielding
from tidemill.query.environment import Environment, MaterializedViews, UserFunction
from tidemill.query.errors import Code, QueryError
from tidemill.query.failures import as_query_error
from tidemill.query.prepared import Prepared, PreparedStatements
from tidemill.query.request import Request
from tidemill.query.run import NeedsThread, typical_size
from tidemill.query.threads import QueryThreads
from tidemill.store import Reader, Registry
from tidemill.store.shortcut import ON_LOOP_SECONDS, Shortcut
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.indexes.reading import EntryKeys
    from tidemill.query.execution import Execution
    from tidemill.query.text_search import Searcher

QUERY_THREADS = 64
# A chunk of rows ends at the first of these.
CHUNK_ROWS = 2000
CHUNK_BYTES = 4 << 20
CHUNK_SECONDS = 0.05
ON_LOOP_REQUEST_BYTES = 8192

T = TypeVar("T")


class Cursor:
    """A statement's rows, a chunk at a time. It holds a snapshot until it is `done`, so close it."""

    def __init__(self, execute: Callable[[], "Execution"], workers: "_Workers") -> None:
        self.done = False
        self._execute, self._workers = execute, workers
        self._turn = threading.Lock()
        self._begin()

    def _begin(self) -> None:
        self.outcome = self._execute()
        self._batches = _measured(self.outcome)
        self._failure: Exception | None = None

    async def next(self) -> list[Json]:
        """More rows, and none only at the end. A `QueryError` comes after the rows that preceded it."""
        return await self.next_as(list)

    async def next_as(self, convert: Callable[[list[Json]], T]) -> T:
        """The same, passed through a function on the worker thread."""
        self._workers.cursors.add(self)
        return await asyncio.get_running_loop().run_in_executor(self._workers.threads, self._pull, convert)

    def first_on_loop(self, convert: Callable[[list[Json]], T], request_bytes: int) -> T | None:
        """The first chunk with no thread, if the statement turns out short. If not, nothing has happened."""
        shortcut, stop = self._workers.shortcut, self.outcome.stop
        if request_bytes > ON_LOOP_REQUEST_BYTES or not shortcut.is_open:
            return None
        stop.take(request_bytes)
        stop.on_loop_until = time.monotonic() + ON_LOOP_SECONDS
        try:
            with shortcut:
                return self._pull(convert)
        except NeedsThread:
            self._begin()
            return None
        finally:
            stop.on_loop_until = math.inf
            if not self.done:
                self._workers.cursors.add(self)

    def _pull(self, convert: Callable[[list[Json]], T]) -> T:
        with self._turn:
            try:
                return convert(self._chunk())
            except Exception as error:
                raise as_query_error(error) from None

    def _chunk(self) -> list[Json]:
        rows: list[Json] = []
        due, room = time.monotonic() + CHUNK_SECONDS, CHUNK_BYTES
        try:
            for batch, size in self._batches:
                rows += batch
                room -= size
                if len(rows) >= CHUNK_ROWS or room <= 0 or time.monotonic() > due:
                    return rows
        except Exception as error:
            self._failure = error
        if self._failure and rows:
            return rows
        self.done = True
        if self._failure:
            raise self._failure
        return rows

    def stop(self) -> None:
        """Make the statement fail at its next step."""
        self.outcome.stop.requested = True

    def close(self) -> None:
        if not self.done:
            self.stop()
            self._workers.threads.submit(self.release)

    def release(self) -> None:
        """Give up the snapshot, once the step that is under way has ended."""
        with self._turn:
            self.done, self._failure = True, QueryError(Code.STOPPED, "The request was stopped.")
            self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _measured(execution: "Execution") -> Generator[tuple[list[Json], int], None, None]:
    """Batches with their sizes as text. Rows can share a large value, so a small batch may need cutting."""
    with closing(execution.batches()) as batches:
        for batch in filter(None, batches):
            if execution.stop.on_loop_until < math.inf:  # what runs on the event loop is known to be small
                yield batch, 0
                continue
            row_bytes = typical_size(batch)
            step = CHUNK_BYTES // row_bytes + 1
            for start in range(0, len(batch), step):
                piece = batch[start : start + step]
                yield piece, len(piece) * row_bytes


class _Workers(NamedTuple):
    threads: QueryThreads
    shortcut: Shortcut
    cursors: WeakSet[Cursor]  # those that may hold a snapshot


class Engine:
    def __init__(self, environment: Environment) -> None:
        self.indexes = environment.indexes
        """Whoever opens the engine keeps `indexes.run()` going."""
        self.prepared = environment.prepared
        self.columns = environment.columns
        self._following = asyncio.create_task(self.columns.followers.run())
        self.environment = environment
        self._loop = asyncio.get_running_loop()
        threads = QueryThreads(QUERY_THREADS)
        self._workers = _Workers(threads, environment.database.store.shortcut, WeakSet())

    @classmethod
    async def open(cls, database: Database, folder: Path) -> Self:
        """The folder is for column files."""
        functions = await Registry.open(database.store, "query_functions", UserFunction)
        prepared = PreparedStatements(await Registry.open(database.store, "query_prepared", Prepared))
        indexes = await Indexes.open(database.store, database.catalog, _entry_keys)
        columns = Columns(database.store, folder, yielding.give_way)
        return cls(Environment(database, indexes, functions, prepared, columns))

    async def close(self) -> None:
        cursors = list(self._workers.cursors)
        for cursor in cursors:
            cursor.stop()
        await asyncio.to_thread(self._workers.threads.shutdown)
        for cursor in cursors:
            cursor.release()
        await asyncio.sleep(0)  # A task that has not started would skip its cleaning up.
        self._following.cancel()
        await asyncio.wait([self._following])
        await asyncio.to_thread(self.columns.instances.close)

    def search_text_with(self, searcher: "Searcher") -> None:
        self.environment.searcher = searcher

    def keep_views_with(self, views: MaterializedViews) -> None:
        self.environment.views = views

    def start(self, request: Request) -> Cursor:
        """Nothing happens until the first rows are asked for."""
        return Cursor(partial(self._execution, request), self._workers)

    async def rows(self, request: Request) -> list[Json]:
        rows = []
        with self.start(request) as cursor:
            while not cursor.done:
                rows += await cursor.next()
        return rows

    def execution_in(self, reader: Reader, request: Request) -> "Execution":
        """A query to run on the caller's own thread and snapshot."""
        return self._execution(request, reader)

    @cached_property
    def _execution(self) -> Callable[..., "Execution"]:
        from tidemill.query.execution import Execution
        from tidemill.query.plans import Plans

        return partial(Execution, self.environment, Plans(self.environment), self._loop)


def _entry_keys(definition: Json) -> "EntryKeys | None":
    from tidemill.query.index_keys import index_keys

    return index_keys(definition)
