"""Who holds the history of each collection, and deleting what nobody does."""

import asyncio
import logging
import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tidemill.feed import checkpoints
from tidemill.feed.checkpoints import HOLDS, Checkpoints
from tidemill.store import Claims, CollectionGone, FeedState, Reader, Store, StoreUnavailable, Transaction
from tidemill.tuning import TRIM_SECONDS

log = logging.getLogger(__name__)

TRIM_ROWS = 16_384
# Scattered overwrites rewrite all the pages of the history's index at each commit. So once a partition has
# this many versions to delete, the next round comes sooner, which keeps that index small.
MANY_ROWS = 4096
HURRIED_PAUSE_SHARE = 0.25


class Holder(NamedTuple):
    needs_from: dict[int, int]  # by partition: it needs the changes after this seq
    until: float  # when its hold lapses


class Usage(NamedTuple):
    """The old versions of one collection."""

    versions: int
    bytes: int
    holders: dict[str, int]  # by follower: it holds at most this many of them


def holders(reader: Reader) -> defaultdict[int, dict[str, Holder]]:
    """By collection and follower."""
    holds = list(checkpoints.all_holds(reader))
    positions = {(name, feed_id): seq for name, feed_id, seq in checkpoints.everyone(reader)} if holds else {}
    found: defaultdict[int, dict[str, Holder]] = defaultdict(dict)
    for follower, feed_id, hold in holds:
        holder = found[feed_id.collection].setdefault(follower, Holder({}, hold.until or math.inf))
        holder.needs_from[feed_id.partition] = max(hold.start.seq, positions.get((follower, feed_id), 0))
    return found


def usage(reader: Reader) -> dict[int, Usage]:
    """For each collection that has a history."""
    holding, found = holders(reader), {}
    for collection in reader.collections_with_history():
        feeds = reader.feeds(collection)
        held = {
            follower: sum(min(feeds[p].old_versions, feeds[p].head - seq) for p, seq in it.needs_from.items())
            for follower, it in holding[collection].items()
        }
        found[collection] = Usage(sum(f.old_versions for f in feeds), sum(f.old_bytes for f in feeds), held)
    return found


def _needed_from(holding: dict[str, Holder], partitions: int) -> list[int] | None:
    if not holding:
        return None
    return [min(it.needs_from[partition] for it in holding.values()) for partition in range(partitions)]


class Trimmer:
    """Releases history in a commit that sees all holds, and then deletes it without holding up writers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_hurried = False

    async def run(self) -> None:
        store, wake = self._store, asyncio.Event()
        while True:
            wake.clear()
            with store.leases.assignment(wake), store.watch([checkpoints.SPACE, HOLDS], wake):
                try:
                    next_lapse = await self.trim()
                except StoreUnavailable as error:
                    log.error("Trimming history is retrying after: %s", error)
                    next_lapse = store.clock.now()
                await store.clock.wait(wake, None if next_lapse == math.inf else next_lapse)
            await asyncio.sleep(TRIM_SECONDS * (HURRIED_PAUSE_SHARE if self._is_hurried else 1))

    async def trim(self) -> float:
        """Trim this node's share of the collections, and return when the next hold on them lapses."""
        holding, states, abandoned = await self._store.read(self._survey)
        self._is_hurried = False
        if abandoned:
            await self._store.transact(
                Claims(), lambda it: it.delete_entries(HOLDS, abandoned), background=True
            )
        for collection, feeds in states.items():
            with suppress(CollectionGone):
                await self._trim(collection, feeds, holding[collection])
        return min(
            (it.until for collection in states for it in holding[collection].values()), default=math.inf
        )

    def _survey(
        self, reader: Reader
    ) -> tuple[dict[int, dict[str, Holder]], dict[int, list[FeedState]], list[bytes]]:
        store = self._store
        states = {
            collection: reader.feeds(collection)
            for collection in reader.collections_with_history()
            if collection % store.partitions in store.leases.held
        }
        return holders(reader), states, checkpoints.abandoned(reader, HOLDS)

    async def _trim(self, collection: int, feeds: list[FeedState], holding: dict[str, Holder]) -> None:
        store = self._store
        needed = _needed_from(holding, len(feeds))
        if (
            needed is None
            or any(it.until <= store.clock.now() for it in holding.values())
            or any(
                f.old_versions and seq > (f.history_from or 0) for f, seq in zip(feeds, needed, strict=True)
            )
        ):
            await store.transact(
                Claims({collection: None}), partial(self._release, collection), background=True
            )
        claims = Claims(names=[f"history/{collection}"])
        for partition, feed in enumerate(feeds):
            trim = partial(_trim_some, collection, partition)
            while feed.old_versions and (count := await store.transact(claims, trim, background=True)):
                self._is_hurried |= count >= MANY_ROWS

    def _release(self, collection: int, transaction: Transaction) -> None:
        holding = holders(transaction)[collection]
        for follower in [follower for follower, it in holding.items() if it.until <= self._store.clock.now()]:
            Checkpoints(follower).forget(transaction)
            del holding[follower]
        transaction.release_history(collection, _needed_from(holding, self._store.partitions))


def _trim_some(collection: int, partition: int, transaction: Transaction) -> int:
    return transaction.trim_history(collection, partition, TRIM_ROWS)
