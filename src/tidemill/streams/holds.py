"""Keeping the history behind the cursors of streams that have no name.

All the readers of a collection, on every node, share one hold for each minute. It keeps what the furthest
behind of them needed in that minute, and lapses by itself. So a reader that leaves needs no cleaning up, and
any number of streams cost about one commit a minute.
"""

import asyncio
from functools import partial
from operator import ge
from typing import NamedTuple

from tidemill import tuning
from tidemill.feed import Checkpoints
from tidemill.store import Claims, Store, Transaction
from tidemill.streams.cursors import Cursor, Position, held_positions

WINDOW_SECONDS = 60
# A stream renews its hold before every reply and heartbeat, which are less than this far apart.
RENEWAL_SECONDS = 120


class _Held(NamedTuple):
    window: int
    seqs: list[int]


class CursorHolds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[int, _Held] = {}  # by collection
        self._turn = asyncio.Lock()

    async def keep(self, collection: int, cursor: Cursor | None = None) -> None:
        """Keep the changes after the cursor, or else from now on. Raises HistoryGone if some are lost."""
        needed = [it.needs_from for it in cursor.positions] if cursor else None
        if self._covers(collection, needed):
            return
        async with self._turn:
            if not self._covers(collection, needed):
                window = self._window()
                work = partial(self._hold, collection, needed, window)
                held = _Held(window, await self._store.transact(Claims({collection: None}), work))
                self._held = {number: it for number, it in self._held.items() if it.window == window}
                self._held[collection] = held

    def _window(self) -> int:
        return int(self._store.clock.now() // WINDOW_SECONDS)

    def _covers(self, collection: int, needed: list[int] | None) -> bool:
        held = self._held.get(collection)
        if held is None or held.window != self._window():
            return False
        return needed is None or all(map(ge, needed, held.seqs))

    def _hold(
        self, collection: int, needed: list[int] | None, window: int, transaction: Transaction
    ) -> list[int]:
        lifetime = WINDOW_SECONDS + RENEWAL_SECONDS + tuning.CURSOR_SECONDS
        # Names come round again once their holds have lapsed, so that metrics have few of them.
        follower = f"cursors/{collection}/{window % (lifetime // WINDOW_SECONDS + 2)}"
        transaction.keep_history(collection)
        seqs, until = needed or transaction.heads(collection), float(window * WINDOW_SECONDS + lifetime)
        earlier = max((it.until or 0 for it in Checkpoints(follower).holds(transaction).values()), default=0)
        if earlier > self._store.clock.now():
            others = held_positions(transaction, follower, collection)
            seqs, until = [min(a, b.seq) for a, b in zip(seqs, others, strict=True)], max(until, earlier)
        Cursor("", collection, tuple(map(Position, seqs))).hold(transaction, follower, until)
        return seqs
