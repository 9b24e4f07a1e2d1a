"""Giving free pages back to the file system, a few at a time between commits."""

import math
import time

import apsw

from tidemill.store.sqlite.checkpointer import Checkpointer
from tidemill.store.sqlite.schema import PAGE_SIZE

LOOK_SECONDS = 5.0  # after a commit
# Less than this would soon be used again.
WORTH_BYTES = 8 << 20
WORTH_SHARE = 0.25
STEP_PAGES = 256
REST_FACTOR = 3  # times as long as the step took


class Vacuum:
    def __init__(self, connection: apsw.Connection, checkpointer: Checkpointer) -> None:
        self._connection, self._checkpointer = connection, checkpointer
        self._is_shrinking = False
        self.due_at = time.monotonic() + LOOK_SECONDS

    def note_commit(self) -> None:
        if self.due_at == math.inf:
            self.due_at = time.monotonic() + LOOK_SECONDS

    def step(self) -> None:
        started, pragma = time.monotonic(), self._connection.pragma
        free = pragma("freelist_count")
        self._is_shrinking |= free >= max(WORTH_BYTES / PAGE_SIZE, WORTH_SHARE * pragma("page_count"))
        if not self._is_shrinking:
            self.due_at = math.inf
        elif free > 0:
            self._connection.execute(f"PRAGMA incremental_vacuum({STEP_PAGES})").fetchall()
            self.due_at = started + (time.monotonic() - started) * (1 + REST_FACTOR)
        elif self._checkpointer.truncate():
            self._is_shrinking, self.due_at = False, math.inf
        else:
            self.due_at = started + LOOK_SECONDS
