"""Some fields of the documents in one page of a feed, by column, in a temporary file.

The operating system decides how much of that stays in memory. A column is pickled, which is several times
quicker to read than JSON, and gives each reader values of its own.
"""

import io
import pickle
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

from tidemill.query.spool import Kept, Spool
from tidemill.store import DELETED, SEQ_BITS, Page
from tidemill.values.json import Json, loads

Columns = Sequence[Sequence[Json]]
Extract = Callable[[Page, tuple[str, ...]], Columns]
"""The values of some fields in the documents of a page."""

_SAMPLE_VALUES = 256
_IS_DOCUMENT = bytes(byte < ord("0") + DELETED for byte in range(256))  # by the digit of a kind


@dataclass(frozen=True, slots=True)
class Segment:
    identity: tuple[int, int, int, int]
    """The partition, first and last seq, and count. A later snapshot can only have fewer there."""
    keys: Kept
    seqs: Kept
    expiries: Kept
    """All three are JSON arrays."""
    columns: dict[str, Kept]
    soonest_expiry: int
    """0 if none expires."""
    current: bytes
    """For each document, 1 until it is replaced."""

    @staticmethod
    def identity_of(partition: int, page: Page) -> tuple[int, int, int, int]:
        return partition, int(page.seq_column.partition(b",")[0]), page.last_seq, len(page)

    @classmethod
    def of(cls, partition: int, page: Page, spool: Spool) -> Self:
        """With no fields yet."""
        expiries = b"[%b]" % page.expiry_column
        return cls(
            cls.identity_of(partition, page),
            spool.keep(page.key_column),
            spool.keep(b"[%b]" % page.seq_column),
            spool.keep(expiries),
            {},
            min(filter(None, loads(expiries)), default=0),
            page.kind_column[::2].translate(_IS_DOCUMENT),
        )

    def with_fields(self, names: tuple[str, ...], page: Page, extract: Extract, spool: Spool) -> Self:
        lacking = tuple(name for name in names if name not in self.columns)
        columns = [spool.keep(_pickled(column)) for column in extract(page, lacking)]
        return replace(self, columns=self.columns | dict(zip(lacking, columns, strict=True)))

    def without(self, keys: Set[str]) -> Self:
        own = loads(self.keys())
        if keys.isdisjoint(own):
            return self
        pairs = zip(own, self.current, strict=True)
        return replace(self, current=bytes([key not in keys and kept for key, kept in pairs]))

    def read(self, names: tuple[str, ...], with_keys: bool, now: float) -> Columns:
        """Of the live documents."""
        columns = [pickle.loads(self.columns[name]()) for name in names]
        return self._live([*columns, loads(self.keys())] if with_keys else columns, now)

    def places(self, positions: Sequence[int], now: float) -> list[int]:
        """Where some of the live documents are in the feeds."""
        [seqs] = self._live([loads(self.seqs())], now)
        return [self.identity[0] << SEQ_BITS | seqs[position] for position in positions]

    def _live(self, columns: Columns, now: float) -> Columns:
        live = self.current
        if 0 < self.soonest_expiry <= now:
            pairs = zip(live, loads(self.expiries()), strict=True)
            live = bytes([kept and not 0 < expiry <= now for kept, expiry in pairs])
        return [list(compress(column, live)) for column in columns] if 0 in live else columns


def _pickled(column: Sequence[Json]) -> bytes:
    """Values that repeat become one object, stored once. With none, pickle need not look for such."""
    sample = [value for value in column[:_SAMPLE_VALUES] if type(value) in (str, list, dict)]
    pickler = pickle.Pickler(pickled := io.BytesIO())
    if len(set(map(repr, sample))) < len(sample) * 0.99:
        spellings = column if set(map(type, column)) == {str} else map(repr, column)
        column = list(map(dict[str, Json]().setdefault, spellings, column))
    else:
        pickler.fast = True
    pickler.dump(column)
    return pickled.getvalue()
