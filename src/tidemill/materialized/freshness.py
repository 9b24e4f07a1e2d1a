"""Current reads: waiting until a view reflects every write that was acknowledged before the read."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from tidemill import tuning
from tidemill.documents.catalog import Collection
from tidemill.feed import FeedId
from tidemill.feed.checkpoints import heads
from tidemill.materialized.dependencies import Dependencies
from tidemill.materialized.records import Build, State, View
from tidemill.search.service import Ingest
from tidemill.store import CollectionGone, Reader, StoreUnavailable

# For what no step announces: a replacement taking over, or an expiry being swept.
RECHECK_SECONDS = 0.02


class ViewBehind(StoreUnavailable):
    """A view has not caught up in time."""


class _Progress(NamedTuple):
    state: State | None
    followed: list[tuple[str, FeedId, int]]

    @classmethod
    def of(cls, build: Build, reader: Reader) -> Self:
        return cls(build.state(reader), build.followed(reader))


@dataclass
class _Goal:
    """What one read waits for in one build."""

    build: Build
    began: float
    heads: dict[FeedId, int] | None = None

    def settle(self, reader: Reader) -> _Progress:
        """Take the sources' heads, unless an expiry is due, which is a write that is yet to come."""
        progress = _Progress.of(self.build, reader)
        sources = {feed.collection for _, feed, _ in progress.followed}
        if all(expiry > self.began for each in sources for expiry, _ in reader.expiring(each, 1)):
            self.heads = heads(reader, sources)
        return progress

    def is_met(self, progress: _Progress, tables: dict[str, str]) -> bool:
        state = progress.state
        return (
            self.heads is not None
            and state is not None
            and state.is_built
            and not state.is_beside
            and state.tables == tables
            and all(seq >= self.heads.get(feed, 0) for _, feed, seq in progress.followed)
        )


@dataclass
class Freshness:
    ingest: Ingest
    dependencies: Dependencies
    view_of: Callable[[Collection], View | None]
    can_go_on: Callable[[View, Build], bool]
    error_of: Callable[[View], str | None]
    _due_looks: dict[str, asyncio.Task[_Progress]] = field(default_factory=dict)  # by build

    def tables(self, build: Build) -> dict[str, str]:
        """Those that its policies have now."""
        policies = build.basis.pinned.policies if build.basis.pinned else []
        return {policy: table.space for policy, table in self.ingest.policies.tables(policies).items()}

    async def wait(self, collection: Collection, *, for_latest: bool = False) -> None:
        """A read is served by the old definition while a new one builds. Its author waits `for_latest`."""
        store, database = self.ingest.store, self.ingest.database
        deadline = time.monotonic() + (math.inf if for_latest else tuning.VIEW_WAIT_SECONDS)
        began, goal = store.clock.now(), None
        while view := self.view_of(collection):
            build = view.current
            with store.watch([build.space]) as stepped:
                if self.can_go_on(view, build) and not (for_latest and view.next):
                    if goal is None or goal.build.id != build.id:
                        sources = map(
                            database.catalog.collections.get, self.dependencies.sources(build.definition)
                        )
                        await database.catch_up(*filter(None, sources))
                        goal = _Goal(build, began)
                    with suppress(CollectionGone):
                        tables = self.tables(build)
                        if goal.is_met(await self._progress(goal), tables):
                            return
                if time.monotonic() > deadline:
                    cause = self.error_of(view) or "it is catching up. Try again, or ask for stale results"
                    raise ViewBehind(f"The materialized view {view.keyspace} is out of date: {cause}")
                store.announce([build.awaited])
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK_SECONDS):
                        await stepped.wait()

    async def _progress(self, goal: _Goal) -> _Progress:
        """Reads that wake together look once for all. Else many of them would crowd out the view's steps."""
        store, build = self.ingest.store, goal.build
        if goal.heads is None:
            return await store.read(goal.settle, on_loop=True)

        async def look() -> _Progress:
            del self._due_looks[build.id]  # Whoever comes later may know of a later commit.
            return await store.read(partial(_Progress.of, build), on_loop=True)

        if build.id not in self._due_looks:
            self._due_looks[build.id] = asyncio.create_task(look())
        return await asyncio.shield(self._due_looks[build.id])
