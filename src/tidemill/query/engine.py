"""The query engine's front door. Statements run on worker threads, so a long one holds up nothing else.

The parser, planner and operators are imported on first use, and so cost nothing at start-up.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Self, TypeVar
from weakref import WeakSet

from tidemill.documents.database import Database
from tidemill.indexes.indexes import Indexes
from tidemill.query.environment import Environment, UserFunction
from tidemill.query.errors import Code, QueryError
from tidemill.query.failures import as_query_errors
from tidemill.query.prepared import Prepared, PreparedStatements
from tidemill.query.request import Request
from tidemill.store import Reader, Registry
from tidemill.values.json import Json

if TYPE_CHECKING:
    from tidemill.indexes.view import EntryKeys
    from tidemill.query.execution import Execution
    from tidemill.query.plans import Plans

QUERY_THREADS = 64
# A chunk of rows ends at the first of these. Batches are bounded in bytes, and so chunks are.
CHUNK_ROWS = 1000
CHUNK_BATCHES = 8
CHUNK_SECONDS = 0.05

T = TypeVar("T")


class Cursor:
    """A statement's rows, a chunk at a time. It holds a snapshot until it is `done`, so close it."""

    def __init__(self, execution: "Execution", threads: ThreadPoolExecutor) -> None:
        self.outcome = execution
        self.done = False
        self._threads = threads
        self._batches = execution.batches()
        self._turn = threading.Lock()
        self._failure: Exception | None = None

    async def next(self) -> list[Json]:
        """More rows, and none only at the end. A `QueryError` comes after the rows that preceded it."""
        return await self.next_as(list)

    async def next_as(self, convert: Callable[[list[Json]], T]) -> T:
        """The same, passed through a function on the worker thread."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._pull, convert)

    def _pull(self, convert: Callable[[list[Json]], T]) -> T:
        rows: list[Json] = []
        due = time.monotonic() + CHUNK_SECONDS
        with self._turn, as_query_errors():
            try:
                for number, batch in enumerate(filter(None, self._batches), 1):
                    rows += batch
                    if len(rows) >= CHUNK_ROWS or number == CHUNK_BATCHES or time.monotonic() > due:
                        return convert(rows)
            except Exception as error:
                self._failure = error
            if self._failure and rows:
                return convert(rows)
            self.done = True
            if self._failure:
                raise self._failure
            return convert(rows)

    def stop(self) -> None:
        """Make the statement fail at its next step."""
        self.outcome.stop.requested = True

    def close(self) -> None:
        if not self.done:
            self.stop()
            self._threads.submit(self.release)

    def release(self) -> None:
        """Give up the snapshot, once the step that is under way has ended."""
        with self._turn:
            self.done, self._failure = True, QueryError(Code.STOPPED, "The request was stopped.")
            self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Engine:
    def __init__(self, environment: Environment) -> None:
        self.indexes = environment.indexes
        """Whoever opens the engine keeps `indexes.run()` going."""
        self._environment = environment
        self._plans: Plans | None = None
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(QUERY_THREADS, "tidemill-query")
        self._cursors: WeakSet[Cursor] = WeakSet()

    @classmethod
    async def open(cls, database: Database) -> Self:
        functions = await Registry.open(database.store, "query_functions", UserFunction)
        prepared = PreparedStatements(await Registry.open(database.store, "query_prepared", Prepared))
        indexes = await Indexes.open(database.store, database.catalog, _entry_keys)
        return cls(Environment(database, indexes, functions, prepared))

    async def close(self) -> None:
        cursors = list(self._cursors)
        for cursor in cursors:
            cursor.stop()
        await asyncio.to_thread(self._threads.shutdown)
        for cursor in cursors:
            cursor.release()

    def start(self, request: Request) -> Cursor:
        """Nothing happens until the first rows are asked for."""
        cursor = Cursor(self._execution(request), self._threads)
        self._cursors.add(cursor)
        return cursor

    async def rows(self, request: Request) -> list[Json]:
        rows = []
        with self.start(request) as cursor:
            while not cursor.done:
                rows += await cursor.next()
        return rows

    def rows_in(self, reader: Reader, request: Request) -> Iterator[Json]:
        """Run a query on the caller's own thread and snapshot."""
        for batch in self._execution(request, reader).batches():
            yield from batch

    def _execution(self, request: Request, reader: Reader | None = None) -> "Execution":
        from tidemill.query.execution import Execution
        from tidemill.query.plans import Plans

        self._plans = self._plans or Plans(self._environment)
        return Execution(self._environment, self._plans, self._loop, request, reader)


def _entry_keys(definition: Json) -> "EntryKeys | None":
    from tidemill.query.index_keys import index_keys

    return index_keys(definition)
