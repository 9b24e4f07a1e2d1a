"""One step of a build: what it has read, and all that it will commit."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from tidemill.documents import origins
from tidemill.feed import Checkpoints, FeedId
from tidemill.materialized.entries import Entries
from tidemill.materialized.records import FAILURE, Build, Failure
from tidemill.store import WHOLE, CollectionGone, HistoryGone, Page, Parts, Reader

TAKEN_BYTES = 16 << 20
LONGEST_REASON = 1000

decode_failure = msgspec.json.Decoder(tuple[Failure, int]).decode
"""A failure, and the number of rows that have it."""


class Taken(NamedTuple):
    """The next changes of one collection."""

    collection: int
    pages: list[tuple[int, Page, bool]]  # each with its partition, and whether it is a backfill
    reached: list[int]
    heads: list[int]
    is_backfilled: bool

    def replaced(self, reader: Reader, parts: Parts = WHOLE) -> Iterator[tuple[int, Page]]:
        """The versions that the changes replaced, with their partitions."""
        for partition, page, is_backfill in self.pages:
            if not is_backfill:
                for previous in reader.previous(self.collection, partition, page.seqs, parts):
                    yield partition, previous


class Step:
    def __init__(self, build: Build, reader: Reader, limit: int) -> None:
        """`limit` is about how many documents each part of the work may take."""
        if (state := build.state(reader)) is None:
            raise CollectionGone("The view was dropped or replaced")
        self.build, self.reader, self.limit, self.state = build, reader, limit, state
        self.state_before = msgspec.structs.replace(state)
        self.entries = Entries(reader, build.space)
        self.rows: dict[str, bytes | None] = {}  # None deletes
        self.size = 0  # the most documents that one part took
        self.changes_taken = 0
        self.is_unfinished = False  # whether more work is waiting
        self.moved: dict[Checkpoints, dict[FeedId, int]] = {}
        self.restarted: dict[
            Checkpoints, Sequence[int]
        ] = {}  # to follow these collections from the commit on
        self._origins: set[int] = set()  # of the changes that it took
        self._followed = {(follower, feed): seq for follower, feed, seq in build.followed(reader)}

    @property
    def is_empty(self) -> bool:
        return not (self.moved or self.restarted or self.entries.changes) and self.state == self.state_before

    @property
    def origin(self) -> int:
        """Its rows go on with the chain of invocations behind the changes, so `max_depth` ends a loop.

        Of several chains the shortest counts, or under steady writes they would add up.
        """
        return origins.pack(origins.NOBODY, min(map(origins.depth_of, self._origins), default=0))

    def go_on_in(self, reader: Reader) -> None:
        self.reader, self.entries = reader, Entries(reader, self.build.space, self.entries.changes)

    def note_work(self, size: int, *, is_unfinished: bool) -> None:
        self.size = max(self.size, size)
        self.is_unfinished |= is_unfinished

    def position(self, name: str, collection: int, partitions: int) -> list[int]:
        follower = self.build.checkpoints(name).follower
        return [self._followed[follower, FeedId(collection, partition)] for partition in range(partitions)]

    def take(self, name: str, collection: int, limit: int | None = None) -> Taken:
        """The changes after a checkpoint, which stays where it is until `advance`."""
        heads = self.reader.heads(collection)
        reached = self.position(name, collection, len(heads))
        if reached == heads:
            return Taken(collection, [], reached, heads, is_backfilled=True)
        holds = self.build.checkpoints(name).holds(self.reader)
        if not holds:
            raise HistoryGone("The changes of a source are no longer kept")
        starts = [holds[FeedId(collection, partition)].start for partition in range(len(heads))]
        limit, pages, count, size = limit or self.limit, [], 0, 0
        # At random, so that none is always last when there is more than one step can take.
        for partition in random.sample(range(len(heads)), len(heads)):
            while reached[partition] < heads[partition] and count < limit and size < TAKEN_BYTES:
                page, reached[partition], _, is_backfill = self.reader.every_change(
                    collection, partition, reached[partition], limit - count, starts[partition]
                )
                if page:
                    pages.append((partition, page, is_backfill))
                    count, size = count + len(page), size + len(page.body_column)
                    self._origins.update([origins.PLAIN] if is_backfill else page.origins)
        self.changes_taken += count
        self.note_work(count, is_unfinished=reached != heads)
        is_backfilled = all(seq >= start.seq for seq, start in zip(reached, starts, strict=True))
        return Taken(collection, pages, reached, heads, is_backfilled)

    def advance(self, name: str, collection: int, seqs: list[int]) -> None:
        """Say that the rows reflect the changes up to here, which is what current reads wait for."""
        checkpoints = self.build.checkpoints(name)
        for partition, seq in enumerate(seqs):
            feed = FeedId(collection, partition)
            if self._followed[checkpoints.follower, feed] != seq:
                self._followed[checkpoints.follower, feed] = seq
                self.moved.setdefault(checkpoints, {})[feed] = seq

    def list_failures(
        self, name: str, keyspace: str, keys: Sequence[str], reasons: Mapping[str, str]
    ) -> None:
        """These documents were read again, and those with a reason have failed."""
        prefix = b"%b%b\0" % (FAILURE, name.encode())
        self.entries.remove(self.entries.get([prefix + key.encode() for key in keys]))
        self.entries.update(
            {prefix + key.encode(): _encoded(Failure(keyspace, key, why), 1) for key, why in reasons.items()}
        )

    def count_failures(self, counts: Counter[Failure]) -> None:
        """Rows that fail were added, or with a negative count taken away."""
        changed = {_key_of(failure): failure for failure, count in counts.items() if count}
        stored = self.entries.get(list(changed))
        for key, failure in changed.items():
            count = counts[failure] + (decode_failure(stored[key])[1] if key in stored else 0)
            self.entries.update({key: _encoded(failure, count) if count > 0 else None})


def _key_of(failure: Failure) -> bytes:
    return b"%b\0%b\0%b" % (FAILURE, failure.key.encode(), digest(msgspec.json.encode(failure)))


def _encoded(failure: Failure, count: int) -> bytes:
    return msgspec.json.encode((failure._replace(reason=failure.reason[:LONGEST_REASON]), count))


def digest(text: bytes) -> bytes:
    return hashlib.blake2b(text, digest_size=16).digest()
