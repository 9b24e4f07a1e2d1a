"""A reader's place in a collection, as text that means the same on every node.

The text is EPOCH-COLLECTION-POSITIONS, with a position for each partition between dots. A position is a seq,
or SEQ_START while the reader is still getting the documents that stood at the seq START.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from tidemill.documents.errors import Invalid
from tidemill.feed import Checkpoints, FeedId, Hold
from tidemill.store import HistoryGone, Reader, Start, Transaction
from tidemill.streams.epochs import last_heads

_POSITION = r"[0-9]{1,15}(?:_[0-9]{1,15})?"
_CURSOR = re.compile(rf"([0-9a-f]{{8}})-([0-9]{{1,15}})-({_POSITION}(?:\.{_POSITION})*)")


class Position(NamedTuple):
    seq: int
    start: int = 0

    @property
    def needs_from(self) -> int:
        """The history after this seq must be kept."""
        return max(self)

    def __str__(self) -> str:
        return f"{self.seq}_{self.start}" if self.seq < self.start else str(self.seq)


class Cursor(NamedTuple):
    epoch: str
    collection: int
    positions: tuple[Position, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _CURSOR.fullmatch(text)
        if match is None:
            raise Invalid(f"{text[:100]!r} is not a cursor. Give start, now, or the cursor of a change")
        positions = (Position(*map(int, part.split("_"))) for part in match[3].split("."))
        return cls(match[1], int(match[2]), tuple(positions))

    @classmethod
    def at(cls, epoch: str, collection: int, heads: Sequence[int], *, backfill: bool) -> Self:
        return cls(epoch, collection, tuple(Position(0, it) if backfill else Position(it) for it in heads))

    def __str__(self) -> str:
        return f"{self.epoch}-{self.collection}-{'.'.join(map(str, self.positions))}"

    def moved(self, partition: int, seq: int) -> Self:
        positions = list(self.positions)
        positions[partition] = positions[partition]._replace(seq=seq)
        return self._replace(positions=tuple(positions))

    def texts(self, partition: int, seqs: Sequence[int]) -> list[str]:
        """As `str(moved(partition, seq))` for each seq, without spelling the other partitions each time."""
        others = list(map(str, self.positions))
        before = f"{self.epoch}-{self.collection}-" + "".join(f"{it}." for it in others[:partition])
        after = "".join(f".{it}" for it in others[partition + 1 :])
        start = self.positions[partition].start
        return [f"{before}{Position(seq, start)}{after}" for seq in seqs]

    def checked(self, epoch: str, collection: int, reader: Reader) -> Self:
        """The cursor in this store's epoch. Raises HistoryGone unless it is a place in that collection."""
        if self.collection != collection:
            raise HistoryGone("The cursor is from another collection, or from before a flush")
        heads = (
            reader.heads(collection) if self.epoch == epoch else last_heads(reader, self.epoch, collection)
        )
        if (
            heads is None
            or len(heads) != len(self.positions)
            or any(it.needs_from > head for it, head in zip(self.positions, heads, strict=True))
        ):
            raise HistoryGone("The cursor is from another store, or is ahead of the backup that was restored")
        return self._replace(epoch=epoch)

    def hold(self, transaction: Transaction, follower: str, until: float | None = None) -> None:
        """Keep the changes from here on for a follower, or raise HistoryGone. Claim the whole collection."""
        feeds = {FeedId(self.collection, partition): it for partition, it in enumerate(self.positions)}
        Checkpoints(follower).resume(
            transaction,
            {feed: it.seq for feed, it in feeds.items()},
            {feed: Hold(Start(it.start), until) for feed, it in feeds.items()},
        )


def held_positions(reader: Reader, follower: str, collection: int) -> tuple[Position, ...]:
    """Where a follower is, or nothing if it does not hold that collection."""
    checkpoints = Checkpoints(follower)
    seqs, holds = checkpoints.load(reader), checkpoints.holds(reader)
    feeds = sorted(feed for feed in holds if feed.collection == collection and feed in seqs)
    return tuple(Position(seqs[feed], holds[feed].start.seq) for feed in feeds)
