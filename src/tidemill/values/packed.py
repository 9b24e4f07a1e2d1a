"""Byte strings laid end to end, so that numpy reads or sorts them all with no Python step for each.

It loads numpy, so import it where it is used.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

Offsets = NDArray[Any]


def packed(strings: Sequence[bytes]) -> tuple[bytes, Offsets]:
    """The strings joined, and where each starts. One more offset gives the end."""
    offsets = numpy.zeros(len(strings) + 1, "int64")
    numpy.fromiter(map(len, strings), "int64", len(strings)).cumsum(out=offsets[1:])
    return b"".join(strings), offsets


def numbers(text: bytes) -> NDArray[numpy.int64]:
    """From decimal integers between commas."""
    return numpy.fromstring(text, "int64", sep=",")


def words_at(data: bytes, offsets: Offsets) -> NDArray[numpy.uint64]:
    """The big-endian numbers of 8 bytes that start there."""
    at_every_byte: NDArray[numpy.uint64] = numpy.ndarray(len(data) - 7, ">u8", data, 0, 1)
    return at_every_byte[offsets].astype("uint64")


def next_zeros(data: bytes, offsets: Offsets) -> Offsets:
    """Where the first zero byte is from each offset on."""
    [zeros] = (numpy.frombuffer(data, "uint8") == 0).nonzero()
    found: Offsets = zeros[zeros.searchsorted(offsets)]
    return found


def slices(data: bytes, starts: Offsets, stops: Offsets) -> bytes:
    """Those parts of the data, joined. They ascend and do not overlap."""
    edges = numpy.zeros(2 * len(starts) + 1, "int64")
    edges[1::2], edges[2::2] = starts, stops
    is_inside = numpy.zeros(2 * len(starts), bool)
    is_inside[1::2] = True
    return numpy.frombuffer(data, "uint8", stops[-1])[is_inside.repeat(edges[1:] - edges[:-1])].tobytes()


class Table(Sequence[bytes]):
    """Byte strings of one length, which become objects only when they are asked for."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.width: int = rows.nbytes // len(rows)
        self._rows = rows.view(f"V{self.width}").ravel()

    @staticmethod
    def of(strings: Sequence[bytes]) -> "Table | None":
        """None if their lengths differ, or are zero."""
        if isinstance(strings, Table):
            return strings
        if len(set(map(len, strings))) != 1 or not strings[0]:
            return None
        return Table(numpy.frombuffer(b"".join(strings), f"V{len(strings[0])}"))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Any:
        return self._rows[index].tolist()

    def __iter__(self) -> Iterator[bytes]:
        strings: list[bytes] = self[:]
        return iter(strings)

    def sorted_with(self, words: NDArray[Any]) -> "Table":
        """Each string followed by its number in 8 bytes, in order."""
        rows = numpy.empty(len(self), [("string", self._rows.dtype), ("word", ">u8")])
        rows["string"], rows["word"] = self._rows, words
        # A radix sort, by those bytes that are not the same throughout.
        digits = rows.view("uint8").reshape(len(self), -1).T.copy()
        differing = digits[(digits != digits[:, :1]).any(axis=1)]
        return Table(rows.take(numpy.lexsort(differing[::-1])) if len(differing) else rows)


def tagged_doubles(tag: int, numbers: Sequence[float], limit: float) -> Table | None:
    """Each number as that byte and a big-endian double. None unless all are from zero to below the limit."""
    try:
        doubles = numpy.fromiter(numbers, "float64", len(numbers))
    except OverflowError:
        return None
    if not ((doubles >= 0) & (doubles < limit)).all():
        return None
    rows = numpy.empty(len(numbers), [("tag", "uint8"), ("double", ">f8")])
    rows["tag"], rows["double"] = tag, abs(doubles)  # -0 is 0
    return Table(rows)
