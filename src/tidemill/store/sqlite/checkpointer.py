"""Copying the write-ahead log into the database on a thread of its own, while commits go on."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import apsw

log = logging.getLogger(__name__)

STEP_PAGES = 1000
# The log starts again only when all of it is copied, which takes a pause in the writing. At this length the
# writer makes one.
LONGEST_LOG_PAGES = 6000


class Checkpointer:
    def __init__(self, writing: apsw.Connection, own: apsw.Connection) -> None:
        self._connection = own
        self._thread = ThreadPoolExecutor(1, "tidemill-checkpoint")
        self._copying: Future[None] | None = None
        self._turn = threading.Lock()
        self._pages_at_last = 0
        writing.set_wal_hook(self._committed)

    def _committed(self, _connection: apsw.Connection, _database: str, pages: int) -> int:
        if pages < self._pages_at_last:
            self._pages_at_last = 0
        if pages >= self._pages_at_last + STEP_PAGES:
            if pages >= LONGEST_LOG_PAGES:
                self._pages_at_last = pages
                self._copy()
            elif self._copying is None or self._copying.done():
                self._pages_at_last = pages
                self._copying = self._thread.submit(self._copy)
        return apsw.SQLITE_OK

    def _copy(self) -> None:
        """A failure loses nothing, since the log stays."""
        with self._turn:
            try:
                self._connection.wal_checkpoint()
            except apsw.Error as error:
                log.debug("The log was not copied: %s", error)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
