"""Frames on a worker's socket: a 32-bit count of parts, a 32-bit length for each, then the parts."""

import asyncio
from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import IO


class FrameTooLarge(Exception):
    pass


def frame(parts: Sequence[bytes]) -> bytes:
    return b"".join([array("I", [len(parts), *map(len, parts)]), *parts])


async def read_frame(stream: asyncio.StreamReader, limit: int) -> list[bytes]:
    [count] = array("I", await stream.readexactly(4))
    sizes = array("I", await stream.readexactly(4 * count))
    if sum(sizes) > limit or not sizes:
        raise FrameTooLarge
    joined = await stream.readexactly(sum(sizes))
    return [joined[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def read_frame_blocking(file: IO[bytes]) -> list[bytes]:
    """For the worker's side. Raises EOFError once the server has closed its end."""

    def read(size: int) -> bytes:
        if len(data := file.read(size)) < size:
            raise EOFError
        return data

    [count] = array("I", read(4))
    return [read(size) for size in array("I", read(4 * count))]
