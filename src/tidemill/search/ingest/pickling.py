"""Messages to and from a worker are pickles. The documents in them pass through memory that both share.

On the way through a socket and its buffers, they would be copied six more times in each direction.
The two sides take turns, and each has read all of a message before it sends one, so one area serves both.
"""

import mmap
import os
import pickle
import struct
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

SHARED_BYTES = 4 << 20

_LENGTH = struct.Struct("I")


def shared_file() -> IO[bytes]:
    """It has no name, so it goes with the last process that has it open or mapped."""
    file: IO[bytes]
    if sys.platform == "linux":
        file = os.fdopen(os.memfd_create("tidemill"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(SHARED_BYTES)
    return file


class Pickler:
    """An object opts in by reducing to a `PickleBuffer`, and must keep no view of it when it is rebuilt."""

    def __init__(self, descriptor: int) -> None:
        self._shared = memoryview(mmap.mmap(descriptor, SHARED_BYTES))

    def dumps(self, *message: object) -> bytes:
        free = self._shared

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            nonlocal free
            end = _LENGTH.size + len(content := buffer.raw())
            if end > len(free):
                return True
            _LENGTH.pack_into(free, 0, len(content))
            free[_LENGTH.size : end], free = content, free[end:]
            return False

        return pickle.dumps(message, 5, buffer_callback=stays_in_pickle)

    def loads(self, payload: bytes) -> Any:
        return pickle.loads(payload, buffers=self._buffers())

    def _buffers(self) -> Iterator[memoryview]:
        rest = self._shared
        while True:
            end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
            yield rest[_LENGTH.size : end]
            rest = rest[end:]
