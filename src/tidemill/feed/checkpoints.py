"""How far each follower has come.

The space `checkpoints` maps a follower's name, a zero byte, a collection and a partition to a seq. A follower
of every change has a `Hold` under the same key in the space `holds`, which keeps the history that it needs.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import msgspec

from tidemill.store import CollectionGone, HistoryGone, Reader, Start, Transaction, after_prefix

SPACE = "checkpoints"
HOLDS = "holds"
_FEED_ID = struct.Struct(">QH")


class FeedId(NamedTuple):
    """One ordered feed."""

    collection: int
    partition: int


class Hold(NamedTuple):
    start: Start
    until: float | None = None  # when it lapses, and its follower is forgotten


_decode_hold = msgspec.json.Decoder(Hold).decode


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
    return *_split(key), int(value)


def _split(key: bytes) -> tuple[str, FeedId]:
    return key[: -_FEED_ID.size - 1].decode(), FeedId(*_FEED_ID.unpack(key[-_FEED_ID.size :]))


def all_holds(reader: Reader) -> Iterator[tuple[str, FeedId, Hold]]:
    return ((*_split(key), _decode_hold(value)) for key, value in reader.entries(HOLDS))


def abandoned(reader: Reader, space: str = SPACE) -> list[bytes]:
    """The keys of checkpoints or holds on dropped or flushed collections, whose ids never come back."""
    keys = defaultdict(list)
    for key, _ in reader.entries(space):
        keys[_split(key)[1].collection].append(key)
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

    def begin(
        self,
        transaction: Transaction,
        collections: Iterable[int],
        *,
        from_now: bool = False,
        every_change: bool = False,
        until: float | None = None,
    ) -> None:
        """Follow the collections that are not followed yet, and hold the history of all or of none.

        To hold it, claim the whole collections. Changes from before the hold come as latest versions.
        """
        collections = list(collections)
        if every_change:
            for collection in collections:
                transaction.keep_history(collection)
        now, known, held = heads(transaction, collections), self.load(transaction), self.holds(transaction)
        self.save(
            transaction, {feed: head if from_now else 0 for feed, head in now.items() if feed not in known}
        )
        if every_change:
            starts = {
                feed: Start(head, tombstones=feed in known) for feed, head in now.items() if feed not in held
            }
            self.save_holds(transaction, {feed: Hold(start, until) for feed, start in starts.items()})
        elif held:
            transaction.delete_entries(HOLDS, list(map(self._key, now)))

    def resume(
        self, transaction: Transaction, positions: dict[FeedId, int], holds: dict[FeedId, Hold]
    ) -> None:
        """Follow every change from where a client says that it was, or raise HistoryGone.

        This also moves and renews a hold. Claim the whole collections.
        """
        for collection in sorted({feed_id.collection for feed_id in positions}):
            transaction.keep_history(collection)
            for partition, feed in enumerate(transaction.feeds(collection)):
                feed_id = FeedId(collection, partition)
                needed_from = max(positions[feed_id], holds[feed_id].start.seq)
                if not (feed.history_from or 0) <= needed_from <= feed.head:
                    raise HistoryGone("The changes since that position are no longer kept")
        self.save(transaction, positions)
        self.save_holds(transaction, holds)

    def forget(self, transaction: Transaction) -> None:
        for space in (SPACE, HOLDS):
            transaction.delete_range(space, self._prefix, after_prefix(self._prefix))

    def load(self, reader: Reader) -> dict[FeedId, int]:
        return {feed_id: int(value) for feed_id, value in self._entries(reader, SPACE)}

    def holds(self, reader: Reader) -> dict[FeedId, Hold]:
        return {feed_id: _decode_hold(value) for feed_id, value in self._entries(reader, HOLDS)}

    def get(self, reader: Reader, feed_id: FeedId) -> int | None:
        value = reader.get_entry(SPACE, self._key(feed_id))
        return None if value is None else int(value)

    def save(self, transaction: Transaction, positions: dict[FeedId, int]) -> None:
        transaction.put_entries(
            SPACE, [(self._key(feed_id), b"%d" % seq) for feed_id, seq in positions.items()]
        )

    def save_holds(self, transaction: Transaction, holds: dict[FeedId, Hold]) -> None:
        entries = [(self._key(feed_id), msgspec.json.encode(hold)) for feed_id, hold in holds.items()]
        transaction.put_entries(HOLDS, entries)

    def backlog(self, reader: Reader, collections: Iterable[int]) -> int:
        """At most this many changes are waiting: versions that were since replaced count too."""
        done = self.load(reader)
        return sum(head - done.get(feed_id, 0) for feed_id, head in heads(reader, collections).items())

    def _entries(self, reader: Reader, space: str) -> Iterator[tuple[FeedId, bytes]]:
        for key, value in reader.entries(space, self._prefix, after_prefix(self._prefix)):
            yield _split(key)[1], value

    def _key(self, feed_id: FeedId) -> bytes:
        return self._prefix + _FEED_ID.pack(*feed_id)

    @property
    def _prefix(self) -> bytes:
        return self.follower.encode() + b"\0"
