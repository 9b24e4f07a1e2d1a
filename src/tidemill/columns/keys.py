"""A segment's keys, to find the rows that changes replace without scanning for them.

The file is MessagePack: blocks of sorted keys with their positions, then the last key and the end of each
block, then 8 bytes that say where that list starts.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec

BLOCK_KEYS = 256
_OFFSET_BYTES = 8

_decode_block = msgspec.msgpack.Decoder(tuple[list[str], list[int]]).decode


def write_keys(path: Path, blocks: Iterable[list[tuple[str, int]]]) -> None:
    fences, ends = [], []
    with path.open("wb") as file:
        for block in blocks:
            file.write(msgspec.msgpack.encode(list(zip(*block, strict=True))))
            fences.append(block[-1][0])
            ends.append(file.tell())
        file.write(msgspec.msgpack.encode([fences, ends]) + file.tell().to_bytes(_OFFSET_BYTES))


def positions_of(path: Path, wanted: list[str]) -> Iterator[int]:
    """Of those of the sorted keys that the segment has."""
    fences, ends = _fences(path)
    with path.open("rb") as file:
        done = 0
        while done < len(wanted) and (number := bisect_left(fences, wanted[done])) < len(fences):
            start = ends[number - 1] if number else 0
            keys, positions = _decode_block(os.pread(file.fileno(), ends[number] - start, start))
            near = wanted[done : (done := bisect_right(wanted, fences[number], done))]
            yield from (positions[bisect_left(keys, key)] for key in set(near).intersection(keys))


@lru_cache(256)
def _fences(path: Path) -> tuple[list[str], list[int]]:
    """No file is ever written twice under one name."""
    with path.open("rb") as file:
        file.seek(-_OFFSET_BYTES, os.SEEK_END)
        file.seek(int.from_bytes(file.read()))
        return _decode_block(file.read()[:-_OFFSET_BYTES])
