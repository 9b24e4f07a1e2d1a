"""The external sort: more rows than fit in memory, each a byte string.

Rows are sorted in runs, and each run goes to a temporary file in blocks. Reading all blocks in the order of
their first rows then gives rows that are nearly sorted: those before the next unread block are final.
"""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import msgspec

RUN_BYTES = 2 << 20
BLOCKS_PER_RUN = 128
FEWEST_BLOCKS_PER_STEP = 64
# A sort holds the GIL to its end, so rows are sorted a few at a time first. Merging those is quick.
BLOCKS_PER_SORT = 32

_decode = msgspec.msgpack.Decoder(list[bytes]).decode


class Sorter(ExitStack):
    """`key_of` gives the start of a row that decides its order. Rows with one key come out in one batch."""

    def __init__(self, key_of: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self.count = self.bytes_on_disk = self.key_bytes_in_memory = 0
        self._key_of = key_of
        self._run: list[bytes] = []
        self._run_bytes = self._runs = 0
        self._blocks: list[tuple[bytes, int, int]] = []  # the first row's key, an offset and a size

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="tidemill-sort-"))

    def add(self, rows: list[bytes]) -> None:
        self.count += len(rows)
        self._run += sorted(rows)
        self._run_bytes += sum(map(len, rows))
        if self._run_bytes > RUN_BYTES:
            self._spill()

    def _spill(self) -> None:
        self._run.sort()
        block_rows = len(self._run) // BLOCKS_PER_RUN + 1
        encoded = []
        for start in range(0, len(self._run), block_rows):
            encoded.append(block := msgspec.msgpack.encode(self._run[start : start + block_rows]))
            self._blocks.append((key := self._key_of(self._run[start]), self.bytes_on_disk, len(block)))
            self.key_bytes_in_memory += len(key)
            self.bytes_on_disk += len(block)
        self._file.write(b"".join(encoded))  # in one call, since each gives up the GIL
        self._run, self._run_bytes = [], 0
        self._runs += 1

    def _read(self, start: int, stop: int) -> list[bytes]:
        rows = []
        for _, offset, size in self._blocks[start:stop]:
            rows += _decode(os.pread(self._file.fileno(), size, offset))
        return rows

    def batches(self) -> Iterator[list[bytes]]:
        """All the rows in order."""
        if not self._runs:
            if self._run:
                yield sorted(self._run)
            return
        self._spill()
        self._file.flush()
        self._blocks.sort()
        # About half a block of each run is left over by each step, so a step must read more than that.
        step = max(FEWEST_BLOCKS_PER_STEP, 2 * self._runs)
        rows: list[bytes] = []
        for end in range(step, len(self._blocks) + step, step):
            for start in range(end - step, end, BLOCKS_PER_SORT):
                rows += sorted(self._read(start, min(start + BLOCKS_PER_SORT, end)))
            rows.sort()
            final = bisect_left(rows, self._blocks[end][0]) if end < len(self._blocks) else len(rows)
            if final:
                yield rows[:final]
                del rows[:final]
