"""Copying the write-ahead log into the database on a thread of its own, while commits go on."""

import logging
import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import apsw

from tidemill.store.sqlite.schema import PAGE_SIZE
from tidemill.store.sqlite.snapshots import Snapshots
from tidemill.tuning import LOG_DRAIN_BYTES, LOG_LIMIT_BYTES

log = logging.getLogger(__name__)

STEP_PAGES = 1000
# The log starts again only when all of it is copied and no read uses it, which takes a pause in the writing.
# At this length the writer makes one.
LONGEST_LOG_PAGES = 6000
# How long that pause waits for reads. If they outlast it, the next wait is twice as long and comes at twice
# the length, so a backup holds up few writes.
FIRST_WAIT_SECONDS = 0.05
LONGEST_WAIT_SECONDS = 1.0
POLL_SECONDS = 0.001


class Checkpointer:
    def __init__(self, writing: apsw.Connection, own: apsw.Connection, snapshots: Snapshots) -> None:
        # SQLite's own waiting is for one reader's slot, which later reads can keep taken for ever.
        own.set_busy_timeout(0)
        self._connection, self._snapshots = own, snapshots
        self._path = Path(own.filename)
        self._thread = ThreadPoolExecutor(1, "tidemill-checkpoint")
        self._copying: Future[bool] | None = None
        self._turn = threading.Lock()
        self._pages_at_last = self._pages_at_wait = self._pages_at_drain = 0
        writing.set_wal_hook(self._committed)

    def _committed(self, _connection: apsw.Connection, _database: str, pages: int) -> int:
        if pages < self._pages_at_last:
            self._started_again()
        if pages >= self._pages_at_last + STEP_PAGES:
            if pages >= LONGEST_LOG_PAGES:
                self._pages_at_last = pages
                if not self._restart(self._patience(pages)):
                    self._make_room(pages)
            elif self._copying is None or self._copying.done():
                self._pages_at_last = pages
                self._copying = self._thread.submit(self._copy, apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK

    def _patience(self, pages: int) -> float:
        if pages < 2 * self._pages_at_wait:
            return 0
        self._pages_at_wait = pages
        return min(FIRST_WAIT_SECONDS * pages / LONGEST_LOG_PAGES, LONGEST_WAIT_SECONDS)

    def _make_room(self, pages: int) -> None:
        """Deal with the reads that keep the log from starting again."""
        if pages * PAGE_SIZE >= LOG_LIMIT_BYTES and pages * PAGE_SIZE >= self._path.stat().st_size:
            self._snapshots.end_lasting()
        # A drain that was not enough is repeated only at twice the length, so a backup holds up few reads.
        elif pages >= max(LOG_DRAIN_BYTES / PAGE_SIZE, 2 * self._pages_at_drain) and self._snapshots.drain():
            self._pages_at_drain = pages

    @property
    def due_at(self) -> float:
        return 0 if self._snapshots.is_drained else math.inf

    def step(self) -> None:
        self.truncate()
        self._snapshots.admit()

    def truncate(self) -> bool:
        """Empty the log, which is also when the database file shrinks. Says whether reads allowed it."""
        return self._restart(FIRST_WAIT_SECONDS, apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _restart(self, seconds: float, mode: int = apsw.SQLITE_CHECKPOINT_RESTART) -> bool:
        """On the writer's thread only: it takes the write lock, which would make a commit fail."""
        deadline = time.monotonic() + seconds
        while not self._copy(mode):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        self._started_again()
        return True

    def _started_again(self) -> None:
        self._pages_at_last = self._pages_at_wait = self._pages_at_drain = 0
        self._snapshots.admit()

    def _copy(self, mode: int) -> bool:
        """Whether it went well. A failure loses nothing, since the log stays."""
        with self._turn:
            try:
                self._connection.wal_checkpoint(mode=mode)
            except apsw.Error as error:
                log.debug("The log was not copied: %s", error)
                return False
        return True

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
