"""Many writes, in columns, so that the server takes no step in Python for each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from pickle import PickleBuffer
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from tidemill.search.writes.model import Write

T = TypeVar("T")

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[tuple[Write, int]], list[str | None], list[bytes]]).decode


@dataclass(slots=True)
class Batch:
    """A *header* is a write without its id and body. Writes share theirs, so it is never changed in place."""

    headers: list[Write]
    ids: list[str | None]
    bodies: list[bytes]

    @classmethod
    def of(cls, writes: Sequence[Write]) -> Self:
        headers = [replace(write, id=None, body=b"") for write in writes]
        return cls(headers, [write.id for write in writes], [write.body for write in writes])

    def __len__(self) -> int:
        return len(self.headers)

    def __getitem__(self, position: int) -> Write:
        """A copy."""
        return replace(self.headers[position], id=self.ids[position], body=self.bodies[position])

    def __setitem__(self, position: int, write: Write) -> None:
        self.headers[position] = replace(write, id=None, body=b"")
        self.ids[position], self.bodies[position] = write.id, write.body

    def only(self, positions: Sequence[int]) -> Self:
        return type(self)(*(gather(column, positions) for column in (self.headers, self.ids, self.bodies)))

    def extend(self, other: Self) -> None:
        self.headers += other.headers
        self.ids += other.ids
        self.bodies += other.bodies

    def assign(self, positions: Sequence[int], other: Self) -> None:
        scatter(self.headers, positions, other.headers)
        scatter(self.ids, positions, other.ids)
        scatter(self.bodies, positions, other.bodies)

    def headers_at(self, positions: Sequence[int]) -> list[Write]:
        """One for each run of writes that have the same."""
        return [header for header, _ in runs(gather(self.headers, positions))]

    def __reduce__(self) -> tuple[Any, ...]:
        """As MessagePack, which is several times quicker than a pickle here."""
        return _decoded, (PickleBuffer(_encode((runs(self.headers), self.ids, self.bodies))),)


def _decoded(encoded: memoryview) -> Batch:
    header_runs, ids, bodies = _decode(encoded)
    return Batch(list(chain.from_iterable(repeat(*run) for run in header_runs)), ids, bodies)


def runs(values: list[T]) -> list[tuple[T, int]]:
    """Each value with how many times it comes in a row."""
    if values and values[-1] is values[0] and values.count(values[0]) == len(values):
        return [(values[0], len(values))]
    return [(value, len(list(run))) for value, run in groupby(values)]


def gather(column: list[T], positions: Sequence[int]) -> list[T]:
    if isinstance(positions, range):
        return column[positions.start : positions.stop]
    return list(map(column.__getitem__, positions))


def scatter(column: list[T], positions: Sequence[int], values: Sequence[T]) -> None:
    if isinstance(positions, range):
        column[positions.start : positions.stop] = values
    else:
        for position, value in zip(positions, values, strict=True):
            column[position] = value
