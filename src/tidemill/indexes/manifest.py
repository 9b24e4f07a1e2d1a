"""What an index stores. Its space holds MessagePack values:

    the empty key            the `Manifest`
    run                      the run's fences: the last entry of each of its blocks
    run, block               a block: a sorted array of entries

Runs and blocks are numbered in 6 and 4 bytes, big-endian. An entry is its key, then its position in 8.
"""

import struct
from collections.abc import Sequence
from operator import itemgetter

import msgspec

from tidemill.store import Reader, Transaction

# A look-up decodes a whole block.
BLOCK_BYTES = 900
SIZE_SAMPLE_STRIDE = 7

POSITION = struct.Struct(">Q")
_position_bytes = itemgetter(slice(-POSITION.size, None))

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[bytes]).decode


class Run(msgspec.Struct, array_like=True):
    number: int
    entries: int
    weight: int
    """Its entries, or the changes it came from if more: a deletion brings a merge nearer too."""


class Merge(msgspec.Struct, array_like=True):
    """A run in the making. If its maker stops renewing it, anyone may throw it away."""

    number: int
    inputs: list[int]
    lapses_at: float
    thorough: bool
    """Whether it looks up every entry, and not just samples, to find the dead ones."""


class Manifest(msgspec.Struct, array_like=True):
    goal: list[int]
    """The head of each partition when the build began."""
    followed: list[int]
    """A copy of the checkpoints, so that a query learns all it needs in one read."""
    runs: list[Run] = []
    merges: list[Merge] = []
    fresh: list[bytes] = []
    """Sorted entries that are too few for a run yet."""
    fresh_weight: int = 0
    last_number: int = 0

    @staticmethod
    def load(reader: Reader, space: str) -> "Manifest | None":
        stored = reader.get_entry(space, b"")
        return None if stored is None else _decode_manifest(stored)

    def save(self, transaction: Transaction, space: str) -> None:
        transaction.put_entries(space, [(b"", pack(self))], bulky=True)

    def seal_fresh(self, transaction: Transaction, space: str, added: Sequence[bytes] = ()) -> None:
        """Make a run of the fresh entries and these sorted ones."""
        writer = RunWriter(self.next_number())
        entries = sorted([*self.fresh, *added]) if self.fresh else added
        transaction.put_entries(space, [*writer.blocks(entries), writer.fences()])
        self.runs.append(Run(writer.number, writer.entries, self.fresh_weight))
        self.fresh, self.fresh_weight = [], 0

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number


_decode_manifest = msgspec.msgpack.Decoder(Manifest).decode


def run_key(run: int) -> bytes:
    return run.to_bytes(6)


def block_key(run: int, block: int) -> bytes:
    return (run << 32 | block).to_bytes(10)


def positions_of(entries: Sequence[bytes]) -> Sequence[int]:
    return struct.unpack(f">{len(entries)}Q", b"".join(map(_position_bytes, entries)))


def delete_run(transaction: Transaction, space: str, run: int) -> None:
    transaction.delete_range(space, run_key(run), run_key(run + 1))


class RunWriter:
    """Turns entries, given in order, into what is stored for one run."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.entries = 0
        self._fences: list[bytes] = []

    def blocks(self, entries: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
        sample = entries[::SIZE_SAMPLE_STRIDE]
        size = max(1, BLOCK_BYTES * len(sample) // (sum(map(len, sample)) or 1))
        stored = []
        for start in range(0, len(entries), size):
            block = entries[start : start + size]
            stored.append((block_key(self.number, len(self._fences)), pack(block)))
            self._fences.append(block[-1])
        self.entries += len(entries)
        return stored

    def fences(self) -> tuple[bytes, bytes]:
        return run_key(self.number), pack(self._fences)
