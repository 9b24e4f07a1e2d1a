"""Passing over a function's own writes where they are all that is left of its feed, as after a backfill
that writes back. Reading them would only show that none is to be run.
"""

from tidemill.documents import origins
from tidemill.documents.transaction import Staged
from tidemill.feed import Checkpoints, FeedId
from tidemill.functions.lifecycle import Function
from tidemill.store import Store, Transaction
from tidemill.store.interface import BULK_KEYS


class OwnWrites:
    def __init__(self, store: Store, function: Function) -> None:
        self._store, self._writer = store, function.writer
        self._checkpoints = Checkpoints(function.follower)
        self._latest: dict[FeedId, range] = {}  # the last unbroken run of their seqs

    def run_with(self, feed_id: FeedId, staged: Staged) -> range:
        """The run that ends with these writes, which have been stored but may yet be rolled back."""
        writes, store = staged.writes, self._store
        if set(map(origins.writer_of, set(writes.origins))) != {self._writer}:
            return range(0)
        if store.partitions > 1 and set(map(store.partition_of, writes.keys)) != {feed_id.partition}:
            return range(0)
        earlier, first = self._latest.get(feed_id), staged.seqs[0]
        return range(earlier.start if earlier and earlier.stop == first else first, staged.seqs[-1] + 1)

    def note_committed(self, feed_id: FeedId, run: range) -> None:
        self._latest[feed_id] = run

    def pass_over(self, transaction: Transaction, feed_id: FeedId, run: range) -> bool:
        """Move the checkpoint to the end of the run, if it has reached its start. A short one is not worth
        the loss of the batches that were read ahead."""
        if len(run) < BULK_KEYS or self._checkpoints.get(transaction, feed_id) != run.start - 1:
            return False
        self._checkpoints.save(transaction, {feed_id: run[-1]})
        return True
