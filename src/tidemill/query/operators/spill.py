"""Rows that an operator has no memory for, kept on disk and given back in the order of their keys."""

import math
import pickle
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, count, groupby
from operator import itemgetter
from typing import Any

from tidemill.query.errors import Code, QueryError
from tidemill.query.run import Run
from tidemill.values.sorter import Sorter

SHARE_OF_QUOTA = 0.25
QUOTAS_ON_DISK = 16
PARTITIONS = 256
_SERIAL_BYTES = 6
_LENGTH_BYTES = 4


def is_too_much(size: int, run: Run) -> bool:
    """Whether an operator that holds this much should use the disk."""
    return size > run.memory_quota * SHARE_OF_QUOTA


class Spill(Sorter):
    """A row is stored as its key, a serial number that keeps ties in order, its pickle, and where that is."""

    def __init__(self, run: Run) -> None:
        super().__init__(lambda row: row[: _pickle_start(row)])
        run.take(math.inf)
        self._statement, self._serials = run, count()
        self._holding = self.enter_context(run.holding())

    def keep(self, keys: Iterable[bytes], rows: Iterable[Any]) -> None:
        self._statement.check()
        if digits := self._statement.digits:
            rows = [(row, digits.texts_in(row)) for row in rows]
        stored = [
            key
            + next(self._serials).to_bytes(_SERIAL_BYTES)
            + pickle.dumps(row)
            + (len(key) + _SERIAL_BYTES).to_bytes(_LENGTH_BYTES)
            for key, row in zip(keys, rows, strict=True)
        ]
        try:
            self.add(stored)
        except OSError as error:
            raise _no_room(f"cannot use the disk: {error.strerror}") from None
        self._holding.grow(self.key_bytes_in_memory - self._holding.size)
        if self.bytes_on_disk > self._statement.memory_quota * QUOTAS_ON_DISK:
            raise _no_room(f"{QUOTAS_ON_DISK} times as much on disk")

    def keep_by_hash(self, keys: Iterable[Hashable], rows: Iterable[Any]) -> None:
        """Rows with equal keys will be in one partition."""
        self.keep([bytes([hash((key,)) % PARTITIONS]) for key in keys], rows)

    def partitions(self) -> Iterator[Iterator[Any]]:
        for _, rows in groupby(chain.from_iterable(self.batches()), itemgetter(0)):
            yield map(self._unpickled, rows)

    def rows(self) -> Iterator[Any]:
        return map(self._unpickled, chain.from_iterable(self.batches()))

    def _unpickled(self, stored: bytes) -> Any:
        row, digits = pickle.loads(stored[_pickle_start(stored) :]), self._statement.digits
        return digits.restored(*row) if digits else row


def _pickle_start(row: bytes) -> int:
    return int.from_bytes(row[-_LENGTH_BYTES:])


def _no_room(reason: str) -> QueryError:
    return QueryError(Code.MEMORY_QUOTA, f"Request has exceeded memory quota, and {reason}.")
