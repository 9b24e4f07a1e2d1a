"""Making progress on keys that others keep changing.

A batch whose reads turn out stale is run again. If that keeps happening, the keys at fault are held for the
length of each batch: other writers wait for them, and the two sides take turns.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence

from tidemill.documents import locks
from tidemill.feed import Conflict
from tidemill.store import Claims, Store, Transaction

CONFLICTS_BEFORE_HOLDING = 2
# After this long without a conflict, running without holds is tried again.
HOLDING_SECONDS = 1.0
SHORTEST_HOLD_SECONDS = 0.5
MOST_HELD_KEYS = 1000
BLOCKED_RETRY_SECONDS = 0.02

Keys = dict[int, set[str]]


class Contention:
    """One follower's dealings with locks. Its batches run serially while it holds keys."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = secrets.token_hex(8)
        self._contested: Keys = {}
        self._conflicts = 0
        self._holding_until = 0.0
        self._hold_seconds = SHORTEST_HOLD_SECONDS

    def note_conflict(self, collection: int, keys: set[str], batch_seconds: float) -> None:
        if sum(map(len, self._contested.values())) > MOST_HELD_KEYS:
            self._contested = {}
        self._contested = self._contested | {collection: self._contested.get(collection, set()) | keys}
        self._conflicts += 1
        self._hold_seconds = SHORTEST_HOLD_SECONDS + 2 * batch_seconds
        if self._conflicts >= CONFLICTS_BEFORE_HOLDING:
            self._holding_until = time.monotonic() + HOLDING_SECONDS

    def note_commit(self) -> None:
        self._conflicts = 0
        if time.monotonic() > self._holding_until:
            self._contested = {}

    @property
    def is_holding(self) -> bool:
        return bool(self._contested) and time.monotonic() <= self._holding_until

    async def hold(self) -> Keys:
        """Hold the contested keys, and return them for the commit to release."""
        await asyncio.sleep(2 * locks.RETRY_SECONDS)  # the turn of those who waited for the last hold
        wanted = self._contested

        def work(transaction: Transaction) -> None:
            now = self._store.clock.now()
            hold = locks.Lock(now + self._hold_seconds, holder=self._name, since=now)
            for collection, keys in wanted.items():
                locks.put(
                    transaction,
                    collection,
                    dict.fromkeys(keys - self._taken(transaction, collection, keys), hold),
                )

        await self._store.transact(Claims(wanted), work, background=True)
        return wanted

    def check_and_release(
        self, transaction: Transaction, written: Mapping[int, Sequence[str]], held: Keys
    ) -> None:
        """Wait for another's lock on a key that is to be written. Otherwise, let go of our own."""
        for collection, keys in written.items():
            if self._taken(transaction, collection, keys):
                # Two followers that each held what the other writes would wait for ever.
                self._contested = {}
                raise Conflict(BLOCKED_RETRY_SECONDS)
        for collection, held_keys in held.items():
            locks.release(
                transaction, collection, held_keys - self._taken(transaction, collection, held_keys)
            )

    def _taken(self, transaction: Transaction, collection: int, keys: Iterable[str]) -> set[str]:
        found = locks.active(transaction, collection, keys, self._store.clock.now())
        return {key for key, lock in found.items() if lock.holder != self._name}
