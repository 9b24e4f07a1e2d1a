"""What all operators have in common."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from tidemill.query.compiler.kernels import Bound
from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.run import Frame, typical_size
from tidemill.values.json import Json

BATCH_ROWS = 2000
PIECE_BYTES = 8 << 20
PIECE_ROWS = 2500  # a step over a piece may hold the GIL to its end
_FIRST_PIECE_ROWS = 4
TABLE_ENTRY_BYTES = 100
"""What a row costs in a hash table, besides itself."""

T = TypeVar("T")


class Step:
    def explain(self) -> Json:
        """Its name, and each attribute that can explain itself."""
        parts = {name: _explained(part) for name, part in vars(self).items()}
        return {"#operator": type(self).__name__} | {name: part for name, part in parts.items() if part}


def _explained(part: Any) -> Json:
    if isinstance(part, list):
        return [explained for each in part if (explained := _explained(each))]
    return part.explain() if hasattr(part, "explain") else None


class Rows(Step, ABC):
    """A step before the projection: it yields tuples."""

    layout: Layout

    @abstractmethod
    def rows(self, frame: Frame) -> Iterator[Batch]: ...


class Results(Step, ABC):
    """A step from the projection on: it yields finished values."""

    @abstractmethod
    def results(self, frame: Frame) -> Iterator[list[Json]]: ...


def batched(items: Iterable[T], frame: Frame, size: int = BATCH_ROWS) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        frame.run.check()
        yield batch


def collect(batches: Iterable[list[T]], frame: Frame) -> list[T]:
    """All the batches in one list, unless that is more than the memory quota."""
    items: list[T] = []
    with frame.run.holding() as holding:
        for batch in batches:
            items += batch
            if len(items) > 16:
                holding.add(batch)
    return items


def append_each(lists: defaultdict[Hashable, list[T]], keys: Iterable[Hashable], items: Iterable[T]) -> None:
    """Append each item to the list of its key, with no Python step for each."""
    deque(map(list.append, map(lists.__getitem__, keys), items), maxlen=0)


def paced(
    kernels: Sequence[Bound], batches: Iterable[Batch], frame: Frame
) -> Iterator[tuple[Batch, list[list[Json]]]]:
    """Rows with each kernel's values, in pieces that stay small even when a small row gives a huge value."""
    size, columns, run = _FIRST_PIECE_ROWS, None, frame.run
    for batch in batches:
        start = 0
        while start < len(batch):
            if columns is not None:
                size = max(min(size * 16, PIECE_BYTES // (_row_bytes(columns) + 1), PIECE_ROWS), 1)
            run.check()
            rows = batch[start : start + size]
            start, columns = start + size, [kernel(rows) for kernel in kernels]
            if run.may_swell:
                with run.holding() as holding:
                    holding.grow(_row_bytes(columns))
            yield rows, columns


def _row_bytes(columns: list[list[Json]]) -> int:
    return sum(map(typical_size, columns))
