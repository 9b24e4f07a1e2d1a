"""Copying an embedded store into PostgreSQL. The source keeps all that it holds.

Documents spread over the target's partitions and get new seqs there, so whatever names a seq or a partition
is carried over by meaning: checkpoints, holds, timers, retries and sends. Indexes, whose entries are made
of such names, are left to build again, and so are materialized views. Every other space is copied as it is.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from tidemill.backup.archive import count_replaced, kept_pages
from tidemill.documents.database import Database
from tidemill.feed import Checkpoints, FeedId, Hold, checkpoints
from tidemill.functions.agenda import Agenda, Item
from tidemill.functions.deployment import retries_of_function
from tidemill.functions.invoker import timers_of_function
from tidemill.functions.ledger import Ledger
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import Outbox
from tidemill.indexes.index import IndexRecord
from tidemill.materialized import records as materialized
from tidemill.store import Claims, Clock, Reader, Registry, Store, StoreError, Transaction, Writes
from tidemill.store.interface import PAGE_BYTES, PAGE_ROWS, Entry
from tidemill.store.postgres import PostgresStore
from tidemill.store.registry import stored_definitions
from tidemill.store.sqlite.store import DATABASE_NAME, SqliteStore
from tidemill.streams import epochs, subscriptions

T = TypeVar("T")


@dataclass
class Copied:
    collections: int = 0
    documents: int = 0
    timers: int = 0


async def migrate(folder: Path, url: str, partitions: int | None, report: Callable[[Copied], None]) -> Copied:
    """No node can use the target until all is there. A migration that was cut short can be run again."""
    if not (folder / DATABASE_NAME).is_file():
        raise StoreError(f"There is no Tidemill store in {folder}")
    async with AsyncExitStack() as stores:
        source = SqliteStore(folder, Clock())
        stores.push_async_callback(source.close)
        target = await PostgresStore.open(url, Clock(), partitions, filling=True)
        stores.push_async_callback(target.close)
        target.clock.pass_cas(source.clock.last_cas)
        migration = _Migration(
            await Database.open(source), stores.enter_context(source.snapshot()), target, report
        )
        await migration.run()
        await target.filled()
        return migration.copied


class _Migration:
    def __init__(
        self, old: Database, source: Reader, target: Store, report: Callable[[Copied], None]
    ) -> None:
        self.copied = Copied()
        self._old, self._source, self._target, self._report = old, source, target, report
        # Those still to be copied. Without its epoch, the target refuses the source's cursors.
        self._spaces = set(source.spaces()) - {checkpoints.SPACE, checkpoints.HOLDS, epochs.SPACE}

    async def run(self) -> None:
        old = self._old
        indexes = (await Registry.open(old.store, "indexes", IndexRecord)).values()
        building = {index.space: index for index in indexes if index.space in self._spaces}
        self._spaces -= building.keys()
        followers: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for follower, feed_id, seq in checkpoints.everyone(self._source):
            if follower not in building:
                followers[feed_id.collection][follower] = seq
        holds: defaultdict[int, dict[str, Hold]] = defaultdict(dict)
        for follower, feed_id, hold in checkpoints.all_holds(self._source):
            holds[feed_id.collection][follower] = hold
        for collection in old.catalog.by_id:
            await self._copy_collection(collection, followers[collection], holds[collection])
        for index in building.values():
            if index.collection in old.catalog.by_id:
                await self._write(index.begin)
        for function in (await Registry.open(old.store, "functions", Function)).values():
            await self._copy_function(function)
        for each in stored_definitions(self._source, subscriptions.REGISTRY, subscriptions.Subscription):
            await self._copy_agenda(Ledger(old.store, each).retries)
        for space in self._spaces:
            for entries in _batches(self._source.entries(space), _entry_size):
                await self._write(partial(_put, space, entries))
        await (await Registry.open(self._target, materialized.REGISTRY, materialized.View)).update(
            _void_builds
        )

    async def _copy_collection(
        self, collection: int, followers: dict[str, int], holds: dict[str, Hold]
    ) -> None:
        """Copy in the feed's order. On reaching a seq that a follower names, the new heads stand for it."""
        [feed] = self._source.feeds(collection)
        await self._write(lambda transaction: transaction.create_collection(collection))
        if feed.history_from is not None:
            await self._write(lambda transaction: transaction.keep_history(collection))
        stops = {*followers.values(), *(hold.start.seq for hold in holds.values()), feed.history_from or 0}
        reached: dict[int, dict[FeedId, int]] = {}
        for after, stop in pairwise([0, *sorted({*stops, feed.head})]):
            for page in kept_pages(self._source, collection, 0, feed, after, stop):
                await self._write(partial(_put_documents, collection, Writes.of(page.documents)))
                absent = len(page.tombstone_seqs()) + count_replaced(self._source, collection, 0, feed, page)
                self.copied.documents += len(page) - absent
                self._report(self.copied)
            reached[stop] = await self._target.read(partial(checkpoints.heads, collections=[collection]))

        def follow(transaction: Transaction) -> None:
            transaction.release_history(collection, list(reached[feed.history_from or 0].values()))
            for follower, seq in followers.items():
                Checkpoints(follower).save(transaction, reached[seq])
            for follower, (start, until) in holds.items():
                moved = {
                    feed_id: Hold(start._replace(seq=seq), until)
                    for feed_id, seq in reached[start.seq].items()
                }
                Checkpoints(follower).save_holds(transaction, moved)

        await self._write(follow)
        self.copied.collections += 1

    async def _copy_function(self, function: Function) -> None:
        await self._copy_agenda(Outbox(self._old.store, function).heads)
        await self._copy_agenda(retries_of_function(self._old, function))
        self.copied.timers += await self._copy_agenda(timers_of_function(self._old, function))

    async def _copy_agenda(self, agenda: Agenda) -> int:
        self._spaces -= set(agenda.all_claims)
        for items in _batches(agenda.items(self._source), _item_size):
            await self._write(partial(Agenda(self._target, agenda.name).schedule, items=items))
        return agenda.size(self._source)

    async def _write(self, work: Callable[[Transaction], object]) -> None:
        # Nobody else is there, so nothing needs claiming.
        await self._target.transact(Claims(), work)


def _void_builds(views: dict[str, materialized.View], _: Transaction) -> None:
    for view in views.values():
        for build in view.builds:
            build.is_void = True


def _put(space: str, entries: list[Entry], transaction: Transaction) -> None:
    transaction.put_entries(space, entries)


def _put_documents(collection: int, writes: Writes, transaction: Transaction) -> None:
    transaction.put_documents(collection, writes)


def _entry_size(entry: Entry) -> int:
    return len(entry[0]) + len(entry[1])


def _item_size(item: Item) -> int:
    return len(item.payload)


def _batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == PAGE_ROWS or size > PAGE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
