"""A sweep: going through the base in the order of its feeds, to count its versions with new references.

It takes as many steps as it needs, and the base goes on changing between them. Which references a version is
counted with follows from its position: the old ones if it was there when the sweep began and the cursor has
not reached it, and else the new ones. An index only lets the cursor skip, so a sweep can do without.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import msgspec

from tidemill.indexes import IndexReader, Range
from tidemill.indexes.manifest import positions_of
from tidemill.materialized.select.filings import Span
from tidemill.materialized.step import TAKEN_BYTES
from tidemill.store import SEQ_BITS, SEQ_MASK, Page, Parts, Reader, Start
from tidemill.store.interface import partition_of

# The positions that a sweep keeps in memory. One that reaches more reads the whole base.
MOST_POSITIONS = 2_000_000

Piece = tuple[Page, Sequence[int] | None]
"""A page, and which of its versions are meant if not all."""


class Cause(msgspec.Struct):
    """The changes of a reference that a sweep is for."""

    reference: int
    reached: list[int]  # where its checkpoint goes when the sweep ends
    undo: dict[bytes, bytes | None]
    spans: list[Span]


class Sweep(msgspec.Struct):
    id: str
    until: list[int]  # the base's checkpoint when it began
    cursor: int = 0  # a position
    is_done: bool = False

    def has_yet_to_reach(self, partition: int, seq: int) -> bool:
        return seq <= self.until[partition] and partition << SEQ_BITS | seq > self.cursor

    def progress(self) -> tuple[int, int]:
        """In seqs."""
        partition, seq = self.cursor >> SEQ_BITS, self.cursor & SEQ_MASK
        return sum(self.until[:partition]) + min(seq, self.until[partition]), sum(self.until)

    def scan(self, reader: Reader, collection: int, checkpoint: list[int], limit: int) -> Iterator[Piece]:
        """The next versions of the base as it was at the checkpoint."""
        size = 0
        while limit > 0 and size < TAKEN_BYTES and not self.is_done:
            partition, seq = self.cursor >> SEQ_BITS, self.cursor & SEQ_MASK
            until = self.until[partition]
            if seq < until:
                page, end, _, _ = reader.every_change(
                    collection, partition, seq, limit, Start(checkpoint[partition], tombstones=False)
                )
                self.cursor, limit = partition << SEQ_BITS | end, limit - len(page)
                size += len(page.body_column)
                yield page, None if end <= until else range(bisect_right(page.seqs, until))
            elif partition + 1 < len(self.until):
                self.cursor = (partition + 1) << SEQ_BITS
            else:
                self.is_done = True

    def skip(
        self, reader: Reader, collection: int, positions: Sequence[int], limit: int, parts: Parts
    ) -> Iterator[Piece]:
        """The next versions at these positions. The checkpoint must be at the reader's heads."""
        first = bisect_right(positions, self.cursor)
        if wanted := list(positions[first : first + limit]):
            size = 0
            for page in reader.versions(collection, 0, wanted, parts._replace(keys=True, seqs=True)):
                yield page, None
                if (size := size + len(page.body_column)) >= TAKEN_BYTES:
                    self.cursor = partition_of(page.keys[-1], len(self.until)) << SEQ_BITS | page.last_seq
                    return
            self.cursor = wanted[-1]
        self.is_done = first + limit >= len(positions)

    def positions_in(self, index: IndexReader, ranges: list[Range]) -> Sequence[int] | None:
        """Those that the ranges hold and the sweep has yet to reach, in order. None if they are too many.

        Some may be of replaced versions, which `skip` will not find.
        """
        import numpy

        if index.estimate(ranges) > MOST_POSITIONS:
            return None
        listed = array("q")
        for entries in index.entries(ranges, reverse=False, eager=True):
            listed.extend(positions_of(entries))
        found = numpy.sort(numpy.asarray(listed))
        is_new = found > numpy.maximum(numpy.concatenate(([0], found))[:-1], self.cursor)
        was_there = (found & SEQ_MASK) <= numpy.array(self.until)[found >> SEQ_BITS]
        return array("q", found[is_new & was_there].tobytes())
