"""Reading a handler's next batch: from one partition, either its feed or its retries that are due.

The server remembers nothing of a batch that is out. Its cursor has all that any node needs to read it again.
"""

import base64
import random
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, NamedTuple, Self

import msgspec

from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import Invalid
from tidemill.feed import Checkpoints, FeedId
from tidemill.functions.ledger import KeyRecord, Ledger, subject_of
from tidemill.store import NO_VERSION, WITHOUT_BODIES, Reader, Store
from tidemill.store.interface import PAGE_BYTES
from tidemill.streams.changes import Change, Line, line_of, read_changes
from tidemill.streams.cursors import Position, held_positions
from tidemill.streams.errors import BatchConflict, NoSuchSubscription
from tidemill.streams.filters import compiled_filter
from tidemill.streams.progress import leases_of, progress_of, share_of
from tidemill.streams.settlement import Treatment, treat
from tidemill.streams.subscriptions import Subscription

MAX_BATCH_CHANGES = 10_000
SKIPPED_AT_ONCE = 2048

Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_BATCH_CHANGES)]


class BatchCursor(msgspec.Struct, array_like=True):
    instance: int
    revision: int
    collection: int
    partition: Count
    commits: int
    start: Count
    end: Count  # the same for retries, which do not move the checkpoint
    size: Size  # with the changes that the handler does not get
    given: Size
    depth: Count  # the least among those that it gets
    is_plain: bool  # the ledger is not concerned, as long as all succeed

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode()

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return msgspec.msgpack.decode(base64.urlsafe_b64decode(text), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise Invalid(f"{text[:100]!r} is not the cursor of a batch") from None


@dataclass
class Batch:
    cursor: BatchCursor
    changes: list[Change]
    treatments: list[Treatment]
    records: dict[str, KeyRecord]

    @property
    def given(self) -> list[Change]:
        return list(compress(self.changes, [it is Treatment.RUN for it in self.treatments]))

    def lines(self) -> list[Line]:
        given = self.given
        lines = list(map(line_of, given))
        for line, change in zip(lines, given, strict=True):
            line.superseded = change.superseded
            if change.letter is not None:
                line.attempts = change.letter.attempts
        return lines


class Idle(NamedTuple):
    until: float | None  # when a retry falls due, or another consumer's lease lapses


class Batches:
    def __init__(self, store: Store, collection: Collection, subscription: Subscription) -> None:
        self.collection, self.subscription, self.ledger = (
            collection,
            subscription,
            Ledger(store, subscription),
        )
        self._store = store

    def next(self, consumer: str, limit: int, reader: Reader) -> Batch | Idle:
        if self.subscription.paused:
            return Idle(None)
        positions, heads = self._positions(reader), reader.heads(self.collection.id)
        leases = leases_of(reader, self.subscription, self._store.clock.now())
        moments = [lease.until for name, lease in leases.items() if name != consumer]
        # In a random order, so that neither a busy partition nor many retries can starve the rest.
        share = share_of(consumer, leases, len(heads))
        sources = [(partition, is_feed) for partition in share for is_feed in (True, False)]
        for partition, is_feed in random.sample(sources, len(sources)):
            position = positions[partition]
            if is_feed and position.seq < heads[partition]:
                changes, end = self._from_feed(reader, partition, position, limit)
                return self._batch(reader, partition, position.seq, end, changes)
            if not is_feed:
                changes, soonest = self._retries(reader, partition, limit)
                if changes:
                    return self._batch(reader, partition, position.seq, position.seq, changes)
                if soonest is not None:
                    moments.append(soonest)
        return Idle(min(moments, default=None))

    def again(self, cursor: BatchCursor, reader: Reader) -> Batch:
        """The batch as it was given out, or BatchConflict."""
        self.check(cursor, reader)
        partition, position = cursor.partition, self._positions(reader)[cursor.partition]
        changes = self._retries(reader, partition, cursor.size)[0] if cursor.start == cursor.end else []
        while position.seq < cursor.end and len(changes) < cursor.size:
            more, end = read_changes(
                reader, self.collection.id, partition, position, cursor.size - len(changes)
            )
            changes, position = changes + more, position._replace(seq=end)
        batch = self._batch(reader, partition, cursor.start, cursor.end, changes)
        if batch.cursor != cursor:
            raise BatchConflict("The batch is no longer as it was given out")
        return batch

    def check(self, cursor: BatchCursor, reader: Reader) -> None:
        """This is the fence: of two consumers that took the same changes, only the first commits."""
        subscription, heads = self.subscription, reader.heads(self.collection.id)
        if cursor.partition >= len(heads) or not cursor.start <= cursor.end <= heads[cursor.partition]:
            raise BatchConflict("The batch is not from this collection as it is now")
        feed_id = FeedId(self.collection.id, cursor.partition)
        if (cursor.instance, cursor.revision, cursor.collection, cursor.commits, cursor.start) != (
            subscription.instance,
            subscription.revision,
            self.collection.id,
            progress_of(reader, subscription, cursor.partition).commits,
            Checkpoints(subscription.follower).get(reader, feed_id),
        ):
            raise BatchConflict("The subscription has moved on or changed since the batch was given out")

    def _positions(self, reader: Reader) -> tuple[Position, ...]:
        if positions := held_positions(reader, self.subscription.follower, self.collection.id):
            return positions
        raise NoSuchSubscription(self.subscription.name)

    def _from_feed(
        self, reader: Reader, partition: int, position: Position, limit: int
    ) -> tuple[list[Change], int]:
        admits = compiled_filter(self.subscription.filter)
        changes, end = read_changes(reader, self.collection.id, partition, position, limit)
        if limit >= SKIPPED_AT_ONCE or any(admits(changes)):
            return changes, end
        # Or a handler that takes small batches would commit as often to pass over what its filter leaves out.
        changes, end = read_changes(reader, self.collection.id, partition, position, SKIPPED_AT_ONCE)
        if True not in (admitted := admits(changes)):
            return changes, end
        changes = changes[: admitted.index(True) + limit]
        return changes, changes[-1].version.seq

    def _retries(self, reader: Reader, partition: int, limit: int) -> tuple[list[Change], float | None]:
        """From the queues that are due, or else when the soonest will be."""
        table, changes, size = self.collection.id, list[Change](), 0
        due, soonest = self.ledger.retries.due_in(reader, partition, limit)
        for item in due.keys if due else ():
            _, key = subject_of(item.decode())
            stored, previous = reader.get(table, [key], WITHOUT_BODIES).get(key, NO_VERSION), NO_VERSION
            for letter in self.ledger.queue(reader, table, key, limit - len(changes)):
                is_current = stored.cas == letter.version.cas or (
                    stored is NO_VERSION and letter.event == "delete"
                )
                version = msgspec.structs.replace(letter.version, seq=stored.seq if is_current else -1)
                changes.append(Change(version, previous, not is_current, letter))
                previous, size = letter.version, size + len(version.body)
                if len(changes) == limit or size > PAGE_BYTES:
                    return changes, None
        return changes, soonest

    def _batch(self, reader: Reader, partition: int, start: int, end: int, changes: list[Change]) -> Batch:
        subscription, table = self.subscription, self.collection.id
        records = self.ledger.records(reader, table, (change.version.key for change in changes))
        admitted = compiled_filter(subscription.filter if start < end else None)(changes)
        treatments = treat(changes, admitted, records, subscription.writer)
        run = [
            change.version.origin
            for change, it in zip(changes, treatments, strict=True)
            if it is Treatment.RUN
        ]
        cursor = BatchCursor(
            subscription.instance,
            subscription.revision,
            table,
            partition,
            progress_of(reader, subscription, partition).commits,
            start,
            end,
            size=len(changes),
            given=len(run),
            # Or a long chain would lend its depth to the changes beside it.
            depth=min(map(origins.depth_of, set(run)), default=0),
            is_plain=not records and Treatment.TOO_DEEP not in treatments,
        )
        return Batch(cursor, changes, treatments, records)
