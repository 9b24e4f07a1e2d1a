"""The one thread that writes. It folds the transactions that are waiting into one commit.

Between commits it does the upkeep that needs the write lock, a short step at a time.
"""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import apsw

from tidemill.store.clock import Clock
from tidemill.store.interface import StoreUnavailable, Topic, Transaction
from tidemill.store.sqlite.checkpointer import Checkpointer
from tidemill.store.sqlite.key_index import KeyIndex
from tidemill.store.sqlite.vacuum import Vacuum
from tidemill.store.sqlite.writing import SqliteTransaction

log = logging.getLogger(__name__)

T = TypeVar("T")

# A commit takes no further work once it has run this long, which bounds the wait of the next one.
GROUP_SECONDS = 0.002
# The stored CAS mark runs this far ahead of the clock, so that few commits have to rewrite it.
CAS_MARGIN = 1_000_000_000
UPKEEP_RETRY_SECONDS = 1.0


@dataclass(slots=True)
class _Job:
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class Writer:
    def __init__(
        self,
        connection: apsw.Connection,
        key_index: KeyIndex,
        checkpointer: Checkpointer,
        clock: Clock,
        announce: Callable[[set[Topic]], None],
    ) -> None:
        self._transaction = SqliteTransaction(connection, key_index)
        self._key_index, self._vacuum = key_index, Vacuum(connection, checkpointer)
        self._upkeep = (checkpointer, key_index, key_index.filters, self._vacuum)
        self._upkeep_from = 0.0
        self._clock = clock
        self._cas_mark = clock.last_cas = self._transaction.heads(0)[0]
        self._announce = announce
        self._loop = asyncio.get_running_loop()
        self._foreground: deque[_Job] = deque()
        self._background: deque[_Job] = deque()
        self._alarm = threading.Lock()  # free when there is news; an Event takes far longer
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="tidemill-write", daemon=True)
        self._thread.start()

    async def submit(self, work: Callable[[Transaction], T], background: bool) -> T:
        if self._closing:
            raise StoreUnavailable("The server is shutting down")
        future: asyncio.Future[T] = self._loop.create_future()
        (self._background if background else self._foreground).append(_Job(work, future))
        self.wake()
        return await future

    def wake(self) -> None:
        with suppress(RuntimeError):  # it has yet to notice the last call
            self._alarm.release()

    async def close(self) -> None:
        """Finish what is queued."""
        self._closing = True
        self.wake()
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        while not self._closing or self._foreground or self._background:
            self._alarm.acquire(blocking=False)
            # Taking turns means that neither kind of work starves the other.
            for queue in (self._foreground, self._background):
                if queue:
                    self._commit(queue)
            due_at = self._keep_up()
            if not (self._foreground or self._background or self._closing):
                self._alarm.acquire(timeout=-1 if due_at == math.inf else max(due_at - time.monotonic(), 0))

    def _keep_up(self) -> float:
        """Take a step of whatever upkeep is due, and return when to look again."""
        now = time.monotonic()
        if now < self._upkeep_from:
            return self._upkeep_from
        due_at = math.inf
        for task in self._upkeep:
            due_at = min(due_at, its_time := task.due_at)
            if its_time <= now:
                try:
                    task.step()
                except Exception as error:  # or this thread would end, and every write would wait for ever
                    level = logging.DEBUG if isinstance(error, apsw.Error) else logging.ERROR
                    log.log(level, "Upkeep is put off: %r", error)
                    if self._transaction.connection.in_transaction:
                        self._transaction.connection.execute("ROLLBACK")
                    self._upkeep_from = time.monotonic() + UPKEEP_RETRY_SECONDS
        return due_at

    def _commit(self, queue: deque[_Job]) -> None:
        connection = self._transaction.connection
        touched = self._transaction.touched = set()
        group = [queue.popleft()]
        deadline = time.monotonic() + GROUP_SECONDS
        cas_mark = self._cas_mark
        try:
            connection.execute("BEGIN IMMEDIATE")
            self._attempt(group[0], first=True)
            while queue and time.monotonic() < deadline:
                group.append(queue.popleft())
                self._attempt(group[-1], first=False)
            if self._clock.last_cas > cas_mark:
                cas_mark = self._clock.last_cas + CAS_MARGIN
                connection.execute("UPDATE heads SET seq = ? WHERE collection = 0", (cas_mark,))
            connection.execute("COMMIT")
            self._cas_mark = cas_mark
            self._key_index.commit()
            self._vacuum.note_commit()
        except apsw.Error as error:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            self._transaction.undo(0)
            for job in group:
                job.error = StoreUnavailable(f"The write was not stored: {error}")
        self._loop.call_soon_threadsafe(self._settle, group, touched)

    def _attempt(self, job: _Job, first: bool) -> None:
        """Run a job so that its failure undoes only its own writes. The first needs no savepoint."""
        execute = self._transaction.connection.execute
        savepoint = self._transaction.begin_work()
        if not first:
            execute("SAVEPOINT job")
        try:
            job.result = job.work(self._transaction)
        except apsw.Error:
            raise
        except Exception as error:
            job.error = error
            execute("ROLLBACK; BEGIN IMMEDIATE" if first else "ROLLBACK TO job")
            self._transaction.undo(savepoint)
        if not first:
            execute("RELEASE job")

    def _settle(self, group: list[_Job], touched: set[Topic]) -> None:
        self._announce(touched)
        for job in group:
            if job.future.cancelled():
                continue
            if job.error is None:
                job.future.set_result(job.result)
            else:
                job.future.set_exception(job.error)
