"""Current reads: waiting until a view reflects every write that was acknowledged before the read."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tidemill import tuning
from tidemill.documents.catalog import Collection
from tidemill.feed import FeedId
from tidemill.feed.checkpoints import heads
from tidemill.materialized.dependencies import Dependencies
from tidemill.materialized.records import Build, View
from tidemill.search.service import Ingest
from tidemill.store import CollectionGone, Reader, StoreUnavailable

# For what no step announces: a replacement taking over, or an expiry being swept.
RECHECK_SECONDS = 0.02


class ViewBehind(StoreUnavailable):
    """A view has not caught up in time."""


@dataclass
class _Goal:
    """What one read waits for in one build."""

    build: Build
    began: float
    heads: dict[FeedId, int] | None = None

    def is_met(self, reader: Reader, tables: dict[str, str]) -> bool:
        state, followed = self.build.state(reader), self.build.followed(reader)
        if self.heads is None:
            sources = {feed.collection for _, feed, _ in followed}
            # An expiry counts as a write, and reaches the view through the feed.
            if any(expiry <= self.began for each in sources for expiry, _ in reader.expiring(each, 1)):
                return False
            self.heads = heads(reader, sources)
        return (
            state is not None
            and state.is_built
            and not state.is_beside
            and state.tables == tables
            and all(seq >= self.heads.get(feed, 0) for _, feed, seq in followed)
        )


@dataclass
class Freshness:
    ingest: Ingest
    dependencies: Dependencies
    view_of: Callable[[Collection], View | None]
    can_go_on: Callable[[View, Build], bool]
    error_of: Callable[[View], str | None]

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
                        if await store.read(partial(goal.is_met, tables=self.tables(build)), on_loop=True):
                            return
                if time.monotonic() > deadline:
                    cause = self.error_of(view) or "it is catching up. Try again, or ask for stale results"
                    raise ViewBehind(f"The materialized view {view.keyspace} is out of date: {cause}")
                store.announce([build.awaited])
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK_SECONDS):
                        await stepped.wait()
