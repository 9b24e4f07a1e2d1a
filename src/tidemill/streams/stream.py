"""One reader's way through the changes of a collection. It keeps no snapshot, and waits without polling."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

from tidemill.store import Reader, Store
from tidemill.streams.changes import Heartbeat, Line, line_of, read_changes
from tidemill.streams.cursors import Cursor
from tidemill.streams.filters import Filter
from tidemill.streams.holds import CursorHolds

PAGE_CHANGES = 2048


class Stream:
    """Without `holds`, something else keeps its history."""

    def __init__(
        self, store: Store, cursor: Cursor, admits: Filter, holds: CursorHolds | None, wake: asyncio.Event
    ) -> None:
        self._store, self._cursor, self._admits, self._holds = store, cursor, admits, holds
        self._wake = wake
        self._partition = 0

    async def pages(
        self, *, follow: bool, heartbeat_seconds: float
    ) -> AsyncGenerator[Sequence[Line | Heartbeat], None]:
        """It yields whenever it is woken, perhaps nothing. On first reaching the present, a heartbeat."""
        store, collection = self._store, self._cursor.collection
        goal = await store.read(lambda reader: reader.heads(collection))
        is_behind, last_sent = True, time.monotonic()
        with store.watch([collection], self._wake):
            while True:
                if self._holds:
                    await self._holds.keep(collection, self._cursor)
                page: list[Line | Heartbeat] = []
                if is_behind or self._wake.is_set():
                    self._wake.clear()
                    lines, is_behind = await store.read(partial(self._advance, goal))
                    page += lines
                has_arrived = bool(goal) and not is_behind
                if has_arrived or (not page and time.monotonic() >= last_sent + heartbeat_seconds):
                    page.append(Heartbeat(str(self._cursor)))
                yield page
                if page:
                    last_sent = time.monotonic()
                if has_arrived:
                    if not follow:
                        return
                    goal, is_behind = [], True
                if not is_behind:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(last_sent + heartbeat_seconds - time.monotonic()):
                            await store.clock.wait(self._wake)

    def _advance(self, goal: list[int], reader: Reader) -> tuple[list[Line], bool]:
        """A page from the next partition that has one, and whether the goal or the heads are still ahead."""
        cursor = self._cursor
        heads = goal or reader.heads(cursor.collection)
        behind = [partition for partition, it in enumerate(cursor.positions) if it.seq < heads[partition]]
        if not behind:
            return [], False
        partition = self._partition = next((it for it in behind if it > self._partition), behind[0])
        position = cursor.positions[partition]
        limit = min(PAGE_CHANGES, heads[partition] - position.seq)
        changes, end = read_changes(reader, cursor.collection, partition, position, limit)
        changes = list(compress(changes, self._admits(changes)))
        cursors = cursor.texts(partition, [change.version.seq for change in changes])
        self._cursor = cursor.moved(partition, end)
        return list(map(line_of, changes, cursors)), len(behind) > 1 or end < heads[partition]
