"""How far each follower has come.

The space `checkpoints` maps a follower's name, a zero byte, a collection and a partition to a seq.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

from tidemill.store import CollectionGone, Reader, Transaction, after_prefix

SPACE = "checkpoints"
_FEED_ID = struct.Struct(">QH")


class FeedId(NamedTuple):
    """One ordered feed."""

    collection: int
    partition: int


def heads(reader: Reader, collections: Iterable[int]) -> dict[FeedId, int]:
    return {
        FeedId(collection, partition): head
        for collection in collections
        for partition, head in enumerate(reader.heads(collection))
    }


def everyone(reader: Reader) -> Iterator[tuple[str, FeedId, int]]:
    """Every checkpoint of every follower, running or not."""
    return starmap(parse, reader.entries(SPACE))


def parse(key: bytes, value: bytes) -> tuple[str, FeedId, int]:
    return key[: -_FEED_ID.size - 1].decode(), FeedId(*_FEED_ID.unpack(key[-_FEED_ID.size :])), int(value)


def abandoned(reader: Reader) -> list[bytes]:
    """The keys of checkpoints on collections that were dropped or flushed. Their ids never come back."""
    keys = defaultdict(list)
    for key, value in reader.entries(SPACE):
        keys[parse(key, value)[1].collection].append(key)
    found = []
    for collection, its_keys in keys.items():
        try:
            reader.heads(collection)
        except CollectionGone:
            found += its_keys
    return found


def slowest(reader: Reader) -> dict[FeedId, int]:
    """The lowest checkpoint on each feed that has a follower."""
    lowest: dict[FeedId, int] = {}
    for _, feed_id, seq in everyone(reader):
        lowest[feed_id] = min(seq, lowest.get(feed_id, seq))
    return lowest


@dataclass(frozen=True)
class Checkpoints:
    """One follower's checkpoints. They exist from `begin` to `forget`, and it commits only while they do."""

    follower: str

    def begin(self, transaction: Transaction, collections: Iterable[int], *, from_now: bool = False) -> None:
        """Start following those of the collections that are not followed yet."""
        known = self.load(transaction)
        fresh = {
            feed_id: head for feed_id, head in heads(transaction, collections).items() if feed_id not in known
        }
        self.save(transaction, fresh if from_now else dict.fromkeys(fresh, 0))

    def forget(self, transaction: Transaction) -> None:
        transaction.delete_range(SPACE, self._prefix, after_prefix(self._prefix))

    def load(self, reader: Reader) -> dict[FeedId, int]:
        return {
            FeedId(*_FEED_ID.unpack(key[-_FEED_ID.size :])): int(value)
            for key, value in reader.entries(SPACE, self._prefix, after_prefix(self._prefix))
        }

    def get(self, reader: Reader, feed_id: FeedId) -> int | None:
        value = reader.get_entry(SPACE, self._prefix + _FEED_ID.pack(*feed_id))
        return None if value is None else int(value)

    def save(self, transaction: Transaction, positions: dict[FeedId, int]) -> None:
        entries = [
            (self._prefix + _FEED_ID.pack(*feed_id), b"%d" % seq) for feed_id, seq in positions.items()
        ]
        transaction.put_entries(SPACE, entries)

    def backlog(self, reader: Reader, collections: Iterable[int]) -> int:
        """At most this many changes are waiting: versions that were since replaced count too."""
        done = self.load(reader)
        return sum(head - done.get(feed_id, 0) for feed_id, head in heads(reader, collections).items())

    @property
    def _prefix(self) -> bytes:
        return self.follower.encode() + b"\0"
