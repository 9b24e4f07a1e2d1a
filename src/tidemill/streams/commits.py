"""Committing a batch: a handler's writes, its failures and the subscription's new place, all or none."""

from functools import partial
from itertools import count

import msgspec

from tidemill.documents import origins
from tidemill.documents.errors import Invalid
from tidemill.documents.transaction import DocumentTransaction
from tidemill.feed import Checkpoints, FeedId
from tidemill.store import Reader, Store, Transaction
from tidemill.streams.batches import Batch, BatchCursor, Batches, Count
from tidemill.streams.progress import count_commit
from tidemill.streams.settlement import Failure, Settlement, Treatment


class Outcome(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What a handler made of a batch. Indexes count the changes that it was given."""

    cursor: str
    handled: Count | None = None  # how many it got to, if not all
    failed: list[Failure] = []
    dropped: list[Count] = []


async def carry_cursor(
    store: Store, batches: Batches, outcome: Outcome, documents: DocumentTransaction
) -> None:
    """Make the transaction's commit that of the batch too."""
    cursor, subscription, source = BatchCursor.parse(outcome.cursor), batches.subscription, batches.collection
    handled = cursor.given if outcome.handled is None else outcome.handled
    indexes = [*outcome.dropped, *(failure.index for failure in outcome.failed)]
    if (
        handled > cursor.given
        or (cursor.given and not handled)
        or not all(0 <= it < handled for it in indexes)
    ):
        raise Invalid(
            f"`handled` must be from 1 to the batch's {cursor.given} changes, and each index below it"
        )
    await store.read(partial(batches.check, cursor))

    documents.origin = origins.pack(subscription.writer, cursor.depth + 1)
    written_back: set[str] = set()
    for staged in documents.staged:
        staged.writes.origins = [documents.origin] * len(staged.writes)
        if staged.collection.id == source.id:
            written_back.update(staged.writes.keys)

    end, settlement = cursor.end, None
    if indexes or written_back or handled < cursor.given or not cursor.is_plain:

        def settle(reader: Reader) -> tuple[Batch, Settlement]:
            batch = _first_part(batches.again(cursor, reader), handled)
            return batch, _settled(store, batches, batch, outcome)

        batch, settlement = await store.read(settle)
        if cursor.start < cursor.end and len(batch.changes) < cursor.size:
            end = batch.changes[-1].version.seq
        # A write-back never overwrites a newer write. A key that the transaction read is checked as read.
        seen = {it.version.key: it.version.seq for it in batch.given if it.version.key in written_back}
        if seen:
            documents.reads.note_keys(source.id, seen)

    def finish(transaction: Transaction) -> None:
        batches.check(cursor, transaction)
        Checkpoints(subscription.follower).save(transaction, {FeedId(source.id, cursor.partition): end})
        if settlement is None:
            count_commit(transaction, subscription, cursor.partition, handled)
            return
        ledger = batches.ledger
        ledger.save(transaction, source.id, settlement.records)
        ledger.dequeue(transaction, settlement.dequeued)
        ledger.enqueue(transaction, settlement.queued)
        ledger.keep(transaction, settlement.dead)
        ledger.schedule(transaction, source.id, settlement.schedule())
        count_commit(transaction, subscription, cursor.partition, settlement.handled, settlement.failed)

    documents.also(finish, [batches.ledger.retries.all_claims[cursor.partition]])


def _first_part(batch: Batch, handled: int) -> Batch:
    """Up to the first change that the handler did not get to."""
    given = [position for position, it in enumerate(batch.treatments) if it is Treatment.RUN]
    if handled == len(given):
        return batch
    stop = given[handled]
    return Batch(batch.cursor, batch.changes[:stop], batch.treatments[:stop], batch.records)


def _settled(store: Store, batches: Batches, batch: Batch, outcome: Outcome) -> Settlement:
    numbers = count(store.clock.reserve_cas(len(batch.changes) + 1))
    settlement = Settlement(
        batches.collection, batches.subscription, batch.records, numbers, store.clock.now()
    )
    failures, dropped = {failure.index: failure for failure in outcome.failed}, set(outcome.dropped)
    indexes = count()
    for change, treatment in zip(batch.changes, batch.treatments, strict=True):
        index = next(indexes) if treatment is Treatment.RUN else -1
        settlement.settle(change, treatment, failures.get(index), index in dropped)
    return settlement
