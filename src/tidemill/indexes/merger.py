"""Folding an index's runs together, so that a read visits few of them and dead entries go.

A merge writes its run over many small commits and swaps it in with the last. The manifest notes who is
merging what, so several merges can be under way, on one node or many, and one cut short is cleared away.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import lt
from typing import TypeVar

from tidemill.indexes.manifest import Manifest, Merge, Run, RunWriter, delete_run, run_key
from tidemill.indexes.runs import EVERYTHING, Chunk, in_order, read_values
from tidemill.indexes.sieve import Sieve
from tidemill.store import (
    Claims,
    CollectionGone,
    Reader,
    Store,
    StoreUnavailable,
    Transaction,
)
from tidemill.store.interface import Entry

log = logging.getLogger(__name__)

T = TypeVar("T")

# A run is merged with the lighter ones once they weigh this share of it. Runs then grow fivefold.
MERGE_SHARE = 0.25
# With this one they double. There are twice as many runs to read, and half as much merging.
SELDOM_READ_MERGE_SHARE = 1.0
MOST_RUNS_PER_MERGE = 256
# While it builds, or its follower is this far behind, an index merges only to bound the number of its runs.
BUSY_BACKLOG = 20_000
MOST_RUNS_WHILE_BUILDING = 1024  # Nothing reads it yet.
MERGE_OVERHEAD = 2000  # what the smallest merge costs, counted in entries
ENTRIES_PER_COMMIT = 8192  # at least
LEASE_SECONDS = 30
PAUSE_SECONDS = 0.05


class _Abandoned(Exception):
    """The index was dropped, or the merge's lease lapsed."""


def due(runs: list[Run], share: float, is_busy: bool) -> list[Run]:
    """The runs to merge now, if any."""
    runs = sorted(runs, key=lambda run: run.weight)[:MOST_RUNS_PER_MERGE]
    if is_busy and len(runs) < MOST_RUNS_PER_MERGE:
        return []
    lighter = count = 0
    for position, run in enumerate(runs):
        if position and lighter >= run.weight * share:
            count = position + 1
        lighter += run.weight
    return runs[:count]


class Merger:
    def __init__(self, store: Store, space: str, collection: int, *, is_seldom_read: bool) -> None:
        self._store, self._space, self._collection = store, space, collection
        self._share = SELDOM_READ_MERGE_SHARE if is_seldom_read else MERGE_SHARE
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._dead_entries_read = 0

    def note_dead_entries(self, count: int) -> None:
        """Any thread may call this."""
        self._dead_entries_read += count
        if self._dead_entries_read > MERGE_OVERHEAD and not self._wake.is_set():
            self._loop.call_soon_threadsafe(self._wake.set)

    async def run(self) -> None:
        clock = self._store.clock
        async with asyncio.TaskGroup() as merges:
            with self._store.watch([self._space], self._wake):
                while True:
                    self._wake.clear()
                    try:
                        if await self._store.read(self._has_work) and (
                            merge := await self._edit(self._claim)
                        ):
                            merges.create_task(self._merge(merge))
                    except (_Abandoned, CollectionGone, StoreUnavailable) as error:
                        log.debug("%s is not merging: %r", self._space, error)
                    await asyncio.sleep(PAUSE_SECONDS)
                    await clock.wait(self._wake, clock.now() + LEASE_SECONDS)

    def _due(self, manifest: Manifest, reader: Reader) -> list[Run]:
        taken = {number for merge in manifest.merges for number in merge.inputs}
        free = [run for run in manifest.runs if run.number not in taken]
        backlog = sum(reader.heads(self._collection)) - sum(manifest.followed)
        is_building = any(map(lt, manifest.followed, manifest.goal))
        if is_building and len(free) < MOST_RUNS_WHILE_BUILDING:
            return []
        return due(free, self._share, is_building or backlog > BUSY_BACKLOG)

    def _is_cluttered(self, manifest: Manifest) -> bool:
        """Whether reads have lost as much time to dead entries as it takes to be rid of them all."""
        cost = MERGE_OVERHEAD + sum(run.entries for run in manifest.runs)
        return self._dead_entries_read > cost and not manifest.merges

    def _lapsed(self, manifest: Manifest) -> list[Merge]:
        return [merge for merge in manifest.merges if merge.lapses_at <= self._store.clock.now()]

    def _has_work(self, reader: Reader) -> bool:
        manifest = Manifest.load(reader, self._space)
        if manifest is None:
            return False
        return bool(self._lapsed(manifest) or self._is_cluttered(manifest) or self._due(manifest, reader))

    def _claim(self, manifest: Manifest, transaction: Transaction) -> Merge | None:
        for lapsed in self._lapsed(manifest):
            manifest.merges.remove(lapsed)
            delete_run(transaction, self._space, lapsed.number)
        if thorough := self._is_cluttered(manifest):
            self._dead_entries_read = 0
            manifest.seal_fresh(transaction, self._space)
        inputs = [run.number for run in (manifest.runs if thorough else self._due(manifest, transaction))]
        if not inputs:
            return None
        merge = Merge(manifest.next_number(), inputs, self._store.clock.now() + LEASE_SECONDS, thorough)
        manifest.merges.append(merge)
        return merge

    async def _merge(self, merge: Merge) -> None:
        writer = RunWriter(merge.number)
        parts = self._parts(merge, writer)
        try:
            blocks, is_last = await asyncio.to_thread(next, parts)
            while not is_last:
                await self._edit(partial(self._extend, merge.number, blocks))
                blocks, is_last = await asyncio.to_thread(next, parts)
            await self._edit(partial(self._swap, writer, blocks))
        except (_Abandoned, CollectionGone, StoreUnavailable) as error:
            log.debug("%s gave up a merge: %r", self._space, error)

    def _parts(self, merge: Merge, writer: RunWriter) -> Iterator[tuple[list[Entry], bool]]:
        """The blocks for each commit, and whether it is the last."""
        with self._store.snapshot() as reader:
            manifest = Manifest.load(reader, self._space)
        if manifest is None:
            raise _Abandoned
        merged = sum(run.entries for run in manifest.runs if run.number in merge.inputs)
        total = sum(run.entries for run in manifest.runs)
        sieve = Sieve(self._store, self._collection, merged, total, thorough=merge.thorough)
        entries: Chunk = []
        for chunk in self._read(merge.inputs):
            entries += chunk
            if len(entries) >= ENTRIES_PER_COMMIT:
                yield from ((writer.blocks(kept), False) for kept in sieve.sift(entries))
                entries = []
        yield writer.blocks(list(chain.from_iterable(sieve.sift(entries)))), True

    def _read(self, runs: list[int]) -> Iterator[Chunk]:
        # Runs never change, so each read can take a brief snapshot of its own.
        def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
            with self._store.snapshot() as reader:
                return reader.get_entries(self._space, keys)

        fences = read_values(fetch, list(map(run_key, runs)))
        yield from in_order(fetch, dict(zip(runs, fences, strict=True)), [], [EVERYTHING])

    def _extend(self, number: int, blocks: list[Entry], manifest: Manifest, transaction: Transaction) -> None:
        _own(manifest, number).lapses_at = self._store.clock.now() + LEASE_SECONDS
        transaction.put_entries(self._space, blocks)

    def _swap(
        self, writer: RunWriter, blocks: list[Entry], manifest: Manifest, transaction: Transaction
    ) -> None:
        merge = _own(manifest, writer.number)
        manifest.merges.remove(merge)
        manifest.runs = [run for run in manifest.runs if run.number not in merge.inputs]
        for number in merge.inputs:
            delete_run(transaction, self._space, number)
        if writer.entries:
            manifest.runs.append(Run(writer.number, writer.entries, writer.entries))
            transaction.put_entries(self._space, [*blocks, writer.fences()])

    async def _edit(self, change: Callable[[Manifest, Transaction], T]) -> T:
        def work(transaction: Transaction) -> T:
            manifest = Manifest.load(transaction, self._space)
            if manifest is None:
                raise _Abandoned
            result = change(manifest, transaction)
            manifest.save(transaction, self._space)
            return result

        return await self._store.transact(Claims(names=[self._space]), work, background=True)


def _own(manifest: Manifest, number: int) -> Merge:
    for merge in manifest.merges:
        if merge.number == number:
            return merge
    raise _Abandoned
