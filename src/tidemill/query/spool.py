"""Bytes kept in a temporary file."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO

Kept = Callable[[], bytes]


class Spool:
    """A file that lasts as long as anything kept in it. Once it `is_full`, things stay in memory instead."""

    def __init__(self, room: int) -> None:
        self.size, self.is_full = 0, False
        self._room = room
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, content: bytes) -> Kept:
        with self._lock:
            offset = self.size
            self.is_full = self.is_full or offset + len(content) > self._room or not self._append(content)
            return (lambda: content) if self.is_full else partial(self._read, len(content), offset)

    def _append(self, content: bytes) -> bool:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="tidemill-query-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self.size += len(content)
            return self._file.write(content) == len(content)
        except OSError:
            return False

    def _read(self, size: int, offset: int) -> bytes:
        assert self._file
        return os.pread(self._file.fileno(), size, offset)
