"""Small requests that would each wait for a worker go to it together, as writes share a commit.

A job costs as much as a hundred documents do. A group has one index and pipeline, and one caller if rights
have a say in its preparation, so it is treated just as one larger request would be.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import TypeAlias

from tidemill.painless.errors import ElasticError
from tidemill.search.ingest.pool import CORES
from tidemill.search.writes.batch import Batch

# Jobs that take longer than this hold up no others.
LONGEST_WAIT_SECONDS = 0.02

# The writes that go no further, by position: with why, or with None if they are dropped or change nothing.
Stopped: TypeAlias = dict[int, ElasticError | None]
Work: TypeAlias = Callable[[Batch, Sequence[int]], Awaitable[Stopped]]


class _Group:
    done: asyncio.Task[Stopped]

    def __init__(self) -> None:
        self.batch, self.may_start = Batch([], [], []), asyncio.Event()


class Grouping:
    def __init__(self) -> None:
        self._running = Counter[Hashable]()
        self._waiting: dict[Hashable, _Group] = {}

    async def run(self, kind: Hashable, batch: Batch, positions: Sequence[int], work: Work) -> Stopped:
        """Callers with the same `kind` must have the same `work`."""
        if self._running[kind] < CORES and kind not in self._waiting:
            return await self._counted(kind, batch, positions, work)
        if (group := self._waiting.get(kind)) is None:
            group = self._waiting[kind] = _Group()
            group.done = asyncio.create_task(self._run_later(kind, group, work))
        places = range(len(group.batch), len(group.batch) + len(positions))
        group.batch.extend(batch.only(positions))
        stopped = await asyncio.shield(group.done)
        batch.assign(positions, group.batch.only(places))
        return {positions[n]: stopped[place] for n, place in enumerate(places) if place in stopped}

    async def _run_later(self, kind: Hashable, group: _Group, work: Work) -> Stopped:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                    await group.may_start.wait()
        finally:
            del self._waiting[kind]
        return await self._counted(kind, group.batch, range(len(group.batch)), work)

    async def _counted(self, kind: Hashable, batch: Batch, positions: Sequence[int], work: Work) -> Stopped:
        self._running[kind] += 1
        try:
            return await work(batch, positions)
        finally:
            self._running[kind] -= 1
            if not self._running[kind]:
                del self._running[kind]
            if group := self._waiting.get(kind):
                group.may_start.set()
