"""A segment's keys, to find the rows that changes replace without scanning for them.

The file has blocks of neighbouring keys, each a JSON array of the keys and their positions. Then come the
last key and the end of each block in the same form, and 8 bytes that say where those start.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from pathlib import Path

import msgspec

from tidemill.columns.duck import Instance, Parameters

BLOCK_KEYS = 256
_OFFSET_BYTES = 8

_decode_block = msgspec.json.Decoder(tuple[list[str], list[int]]).decode


def write_keys(path: Path, duck: Instance, rows: Path) -> None:
    parameters, fences, ends = Parameters(), [], []
    numbered = (
        f"SELECT key, position, (row_number() OVER (ORDER BY key) - 1) // {BLOCK_KEYS} AS block "
        f"FROM {parameters.files([rows])}"
    )
    blocks = f"SELECT max(key), json_array(list(key), list(position)) FROM ({numbered}) GROUP BY block"
    with path.open("wb") as file:
        for last_key, block in duck.run(f"{blocks} ORDER BY block", parameters).fetchall():
            file.write(block.encode())
            fences.append(last_key)
            ends.append(file.tell())
        file.write(msgspec.json.encode([fences, ends]) + file.tell().to_bytes(_OFFSET_BYTES))


def positions_of(path: Path, wanted: list[str]) -> Iterator[tuple[str, int]]:
    """Those of the sorted keys that the segment has, with their positions."""
    fences, ends = _fences(path)
    with path.open("rb") as file:
        done = 0
        while done < len(wanted) and (number := bisect_left(fences, wanted[done])) < len(fences):
            start = ends[number - 1] if number else 0
            block = os.pread(file.fileno(), ends[number] - start, start)
            near = wanted[done : (done := bisect_right(wanted, fences[number], done))]
            if any(_may_hold(block, key) for key in near):
                keys, positions = _decode_block(block)
                yield from compress(zip(keys, positions, strict=True), map(set(near).__contains__, keys))


def _may_hold(block: bytes, key: str) -> bool:
    """Random keys fall into a block of every segment, and searching one is far quicker than decoding it."""
    text = msgspec.json.encode(key)
    return text in block or b"\\" in text  # DuckDB may spell an escape in another way.


@lru_cache(256)
def _fences(path: Path) -> tuple[list[str], list[int]]:
    """No file is ever written twice under one name."""
    with path.open("rb") as file:
        file.seek(-_OFFSET_BYTES, os.SEEK_END)
        file.seek(int.from_bytes(file.read()))
        return _decode_block(file.read()[:-_OFFSET_BYTES])
