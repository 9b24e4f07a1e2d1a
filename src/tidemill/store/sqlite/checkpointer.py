"""Copying the write-ahead log into the database on a thread of its own, while commits go on."""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import apsw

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
    def __init__(self, writing: apsw.Connection, own: apsw.Connection) -> None:
        # SQLite's own waiting is for one reader's slot, which later reads can keep taken for ever.
        own.set_busy_timeout(0)
        self._connection = own
        self._thread = ThreadPoolExecutor(1, "tidemill-checkpoint")
        self._copying: Future[bool] | None = None
        self._turn = threading.Lock()
        self._pages_at_last = self._pages_at_wait = 0
        writing.set_wal_hook(self._committed)

    def _committed(self, _connection: apsw.Connection, _database: str, pages: int) -> int:
        if pages < self._pages_at_last:
            self._pages_at_last = self._pages_at_wait = 0
        if pages >= self._pages_at_last + STEP_PAGES:
            if pages >= LONGEST_LOG_PAGES:
                self._pages_at_last = pages
                self._restart(pages)
            elif self._copying is None or self._copying.done():
                self._pages_at_last = pages
                self._copying = self._thread.submit(self._copy, apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK

    def _restart(self, pages: int) -> None:
        """On the writer's thread only: it takes the write lock, which would make a commit fail."""
        deadline = time.monotonic()
        if pages >= 2 * self._pages_at_wait:
            self._pages_at_wait = pages
            deadline += min(FIRST_WAIT_SECONDS * pages / LONGEST_LOG_PAGES, LONGEST_WAIT_SECONDS)
        while not self._copy(apsw.SQLITE_CHECKPOINT_RESTART):
            if time.monotonic() >= deadline:
                return
            time.sleep(POLL_SECONDS)
        self._pages_at_last = self._pages_at_wait = 0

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
