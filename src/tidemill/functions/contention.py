"""Making progress on documents that others keep changing.

A batch whose reads turn out stale is run again. If that keeps happening:

1. The documents at fault are held for the length of each batch, so that the two sides take turns. For a scan,
   the next step is to hold its whole collection.
2. An invocation that is too slow for a hold is ordered before the plain writes that upset only its scans.
   Others can tell, as they see those writes first. The history of what it scans is held meanwhile, so that
   no transaction's write can hide under a plain one.
3. One that loses even so fails, and is retried later, so that other keys go on.
"""

import asyncio
import random
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from tidemill.documents import locks
from tidemill.documents.reads import Keys, ReadSet, TransactionConflict
from tidemill.documents.transaction import Blocked
from tidemill.documents.watch import Watch
from tidemill.feed import Checkpoints, FeedId
from tidemill.store import Claims, CollectionGone, Store, Transaction

# Each step is taken after so many conflicts in a row.
CONFLICTS_BEFORE_HOLDING = 2
CONFLICTS_BEFORE_HOLDING_WHOLE = 3
# These count only the conflicts of a slow invocation that ran alone.
CONFLICTS_BEFORE_PRECEDING = 4
CONFLICTS_BEFORE_FAILING = 7
# After this long without a need for it, running without a measure is tried again.
MEASURE_SECONDS = 1.0
SHORTEST_HOLD_SECONDS = 0.5
MOST_HELD_KEYS = 1000
SHORTEST_HISTORY_SECONDS = 60
# Holds are let go once a handler has waited this long for an endpoint.
SLOW_SECONDS = 0.05


class Contention:
    """One follower's conflicts and holds. Its batches run serially while it holds anything."""

    def __init__(self, store: Store) -> None:
        self.holder = secrets.token_hex(8)
        self.held: Keys = {}
        self._store = store
        self._contested: Keys = {}
        self._conflicts = self._lone_slow_conflicts = 0
        self._batch_seconds = 0.0
        self._holding_until = self._preceding_until = 0.0
        self._watched: set[int] = set()  # the collections that were scanned in the last run of conflicts
        self._history_from: dict[FeedId, int] = {}

    @property
    def precedes_plain_writes(self) -> bool:
        return time.monotonic() <= self._preceding_until

    @property
    def is_hopeless(self) -> bool:
        return self._lone_slow_conflicts >= CONFLICTS_BEFORE_FAILING

    def watch(self, reads: ReadSet) -> None:
        """Before a batch reads anything."""
        reads.watch = Watch(self._history_from)

    def note_conflict(
        self, conflict: TransactionConflict, reads: ReadSet, invocations: int, seconds: float
    ) -> None:
        if isinstance(conflict, Blocked):
            # Two followers that each held what the other writes would wait for ever, and in step.
            self._contested = {}
            conflict.retry_after *= random.uniform(0.5, 1.5)
            return
        self._watched = reads.scanned | self._watched if self._conflicts else reads.scanned
        self._conflicts += 1
        self._batch_seconds = seconds
        if invocations == 1 and seconds > SLOW_SECONDS:
            self._lone_slow_conflicts += 1
        lasting = time.monotonic() + MEASURE_SECONDS + 2 * seconds
        if self._lone_slow_conflicts >= CONFLICTS_BEFORE_PRECEDING and conflict.by_plain_writes:
            was_preceding, self._preceding_until = self.precedes_plain_writes, lasting
            if not was_preceding:
                self._contested = {}
                return
        contested = self._contested if sum(map(len, self._contested.values())) <= MOST_HELD_KEYS else {}
        for collection, keys in conflict.keys.items():
            keys_failed = self._conflicts >= CONFLICTS_BEFORE_HOLDING_WHOLE or len(keys) > MOST_HELD_KEYS
            wanted = {locks.WHOLE} if collection in conflict.scanned and keys_failed else keys
            contested = contested | {collection: contested.get(collection, set()) | wanted}
        self._contested = contested
        if self._conflicts >= CONFLICTS_BEFORE_HOLDING:
            self._holding_until = lasting

    def note_commit(self, seconds: float, released: Keys, *, preceded_plain_writes: bool) -> None:
        self._conflicts = self._lone_slow_conflicts = 0
        self._batch_seconds = seconds
        if released is self.held:
            self.held = {}
        if preceded_plain_writes:
            self._preceding_until = time.monotonic() + MEASURE_SECONDS + 2 * seconds
        if time.monotonic() > self._holding_until:
            self._contested = {}

    async def hold(self) -> None:
        """Before a batch: hold what is contested, in place of whatever a failed batch left held."""
        await self.let_go()
        if self.precedes_plain_writes or self._history_from:
            self._history_from = {}
            watched = self._watched if self.precedes_plain_writes else set()
            with suppress(CollectionGone):
                self._history_from = await self._store.transact(
                    Claims(dict.fromkeys(watched)), partial(self._hold_history, watched), background=True
                )
        if self._contested and time.monotonic() <= self._holding_until:
            # The turn of those who waited for the last hold. For a whole collection, it is as long as ours.
            is_whole = any(locks.WHOLE in keys for keys in self._contested.values())
            theirs = min(self._batch_seconds, locks.LONGEST_DELAY_SECONDS) if is_whole else 0
            await asyncio.sleep(theirs + 2 * locks.RETRY_SECONDS)
            self.held = wanted = self._contested
            await self._store.transact(Claims(claimed(wanted)), partial(self._hold, wanted), background=True)

    async def let_go(self) -> None:
        held, self.held = self.held, {}
        if held:
            await self._store.transact(Claims(claimed(held)), partial(self.release, held), background=True)

    def release(self, held: Keys, transaction: Transaction) -> None:
        for collection, keys in held.items():
            locks.release(transaction, collection, keys - self._taken(transaction, collection, keys))

    def _hold(self, wanted: Keys, transaction: Transaction) -> None:
        now = self._store.clock.now()
        # Applications would wait in vain for a batch that outlasts their patience.
        since = now if self._batch_seconds < locks.LONGEST_DELAY_SECONDS else 0
        hold = locks.Lock(
            now + SHORTEST_HOLD_SECONDS + 2 * self._batch_seconds, holder=self.holder, since=since
        )
        for collection, keys in wanted.items():
            free = keys - self._taken(transaction, collection, keys)
            locks.put(transaction, collection, dict.fromkeys(free, hold))

    def _hold_history(self, collections: set[int], transaction: Transaction) -> dict[FeedId, int]:
        checkpoints = Checkpoints(f"contention/{self.holder}")
        until = self._store.clock.now() + SHORTEST_HISTORY_SECONDS + 2 * self._batch_seconds
        checkpoints.forget(transaction)
        checkpoints.begin(transaction, sorted(collections), from_now=True, every_change=True, until=until)
        return checkpoints.load(transaction)

    def _taken(self, transaction: Transaction, collection: int, keys: set[str]) -> set[str]:
        found = locks.active(transaction, collection, keys, self._store.clock.now())
        return {key for key, lock in found.items() if lock.holder != self.holder}


def claimed(held: Keys) -> dict[int, Collection[str] | None]:
    return {collection: None if locks.WHOLE in keys else keys for collection, keys in held.items()}
