"""The stored policies: executing and replacing them, and keeping the live ones current."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from tidemill.documents.database import Database
from tidemill.feed import FeedId
from tidemill.feed.checkpoints import Checkpoints, heads
from tidemill.painless.errors import ElasticError, IllegalArgumentError, ResourceNotFoundError
from tidemill.search.enrich import entries
from tidemill.search.enrich.filling import Filler
from tidemill.search.enrich.policy import EnrichTable, Policy, Record
from tidemill.search.enrich.sources import absent_fields, check_match_fields, range_field
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.indices.names import broken_rule
from tidemill.search.queries.selection import compile_filter
from tidemill.search.refusals import already_exists, no_index, unsupported
from tidemill.search.wildcards import matching
from tidemill.store import CollectionGone, Reader, Registry, StoreError, StoreUnavailable, Transaction
from tidemill.store.revisions import UNCONDITIONAL, Precondition
from tidemill.values.json import Json

log = logging.getLogger(__name__)

# A look-up waits this long for a live table that is behind.
CATCH_UP_SECONDS = 30
RECHECK_SECONDS = 0.05
LONGEST_REBUILD_PAUSE_SECONDS = 600
# A build that commits nothing for this long is taken to have died with its node.
STALLED_BUILD_SECONDS = 10


class Policies:
    def __init__(
        self,
        database: Database,
        records: Registry[Record],
        directory: Directory,
        users_of: Callable[[str], list[str]],
    ) -> None:
        """`users_of` names the pipelines that use a policy."""
        self.records = records
        self.executing: set[str] = set()
        self._database, self._store, self._directory = database, database.store, directory
        self._users_of = users_of
        self._unbuildable: dict[str, str] = {}  # why a live policy cannot take in new sources
        self._unfollowed: dict[str, str] = {}  # why it cannot follow those that it has
        self._stirred = asyncio.Event()
        records.on_change(self._stirred.set)
        directory.on_change(self._stirred.set)

    async def current_table(self, name: str) -> tuple[EnrichTable | None, object]:
        """The policy's table once it has every acknowledged write, and a value that changes when it does."""
        deadline, needed = time.monotonic() + CATCH_UP_SECONDS, None
        while (record := self.records.get(name)) and (table := record.table) and table.policy.live:
            indices = self._directory.expand(table.policy.indices, ignore_missing=True)
            sources = _ids(indices)
            if needed is None:
                await self._catch_up(indices)
            # While no new table can be built, the old one serves, provided that it is still followed.
            stands_in = name in self._unbuildable and set(table.collections) <= set(sources)
            cause = self._unfollowed.get(name) or (None if stands_in else self._unbuildable.get(name))
            if cause or time.monotonic() > deadline:
                reason = f"the live enrich policy [{name}] is out of date: {cause or 'it is catching up'}"
                raise ElasticError(reason, type="unavailable_shards_exception", status=503)
            with self._store.watch([table.space]) as changed, suppress(CollectionGone, StoreUnavailable):
                if stands_in or table.collections == sources:
                    latest, followed = await self._store.read(partial(_progress, table), on_loop=True)
                    needed = needed or latest
                    if all(seq >= needed.get(feed, 0) for feed, seq in followed.items()):
                        return table, followed
            with self._store.watch([table.space], changed), suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), RECHECK_SECONDS)
        return record.table if record else None, None

    def tables(self, names: list[str]) -> dict[str, EnrichTable]:
        """Of those policies that have one."""
        return {
            name: table for name in names if (record := self.records.get(name)) and (table := record.table)
        }

    def get(self, name: str) -> Record:
        if name not in self.records:
            raise ResourceNotFoundError(f"policy [{name}] not found")
        return self.records[name]

    async def status(self, name: str, record: Record) -> dict[str, Json]:
        table, state = record.table, "ready" if record.table else "not_executed"
        summary = await self._store.read(
            lambda it: it.get_entry(table.space, entries.SUMMARY) if table else None
        )
        return {
            "name": name,
            "state": "executing" if name in self.executing else state,
            "executed_at": table and table.executed_at,
            "rows": summary and entries.decode_summary(summary).rows,
            "absent_fields": table.absent_fields if table else [],
            "error": self._unfollowed.get(name) or self._unbuildable.get(name),
        }

    async def put(
        self, name: str, policy: Policy, *, replace: bool = False, expected: Precondition = UNCONDITIONAL
    ) -> None:
        """A replacement of an executed policy is executed first, and both take effect together."""
        if rule := broken_rule(name):
            raise IllegalArgumentError(f"Invalid policy name [{name}], {rule}")
        old = self.records.get(name)
        expected.check(f"policy [{name}]", old and old.policy)
        if old and not replace:
            raise already_exists(f"policy [{name}]")
        await self._check_sources(policy, self._directory.expand(policy.indices))
        if old and len(old.policy.match_fields) != len(policy.match_fields):
            self._check_unused(name, "change the number of match fields of")
        if old and old.table:
            with self._claim(name):
                return await self._build(name, policy, old.policy)

        def store(records: dict[str, Record], transaction: Transaction) -> None:
            expected.check(f"policy [{name}]", records[name].policy if name in records else None)
            if name in records and (not replace or records[name].table):
                raise already_exists(f"policy [{name}]")
            _drop(transaction, records[name].building if name in records else None)
            records[name] = Record(policy, building=_new_space() if policy.live else None)

        if policy.live and policy.kind == "range":
            range_field(policy, self._directory.expand(policy.indices))
        with self._claim(name):
            await self.records.update(store)
            if policy.live:
                await self._build(name, policy, policy)
        return None

    async def remove(self, expression: str, expected: Precondition = UNCONDITIONAL) -> None:
        def change(records: dict[str, Record], transaction: Transaction) -> None:
            names = matching(records, expression)
            if not names:
                raise ResourceNotFoundError(f"policy [{expression}] not found")
            for name in names:
                expected.check(f"policy [{name}]", records[name].policy)
                self._check_unused(name, "delete")
                record = records.pop(name)
                _drop(transaction, record.building)
                _drop(transaction, record.table.space if record.table else None)

        await self.records.update(change)

    def _check_unused(self, name: str, verb: str) -> None:
        if users := self._users_of(name):
            reason = f"Could not {verb} policy [{name}] because a pipeline is referencing it {users}"
            raise ElasticError(reason, type="status_exception", status=409)

    async def _catch_up(self, sources: list[Index]) -> None:
        try:
            await self._database.catch_up(*(index.collection for index in sources))
        except StoreUnavailable as error:
            raise ElasticError(str(error), type="unavailable_shards_exception", status=503) from None

    async def _check_sources(self, policy: Policy, sources: list[Index]) -> None:
        for index in sources:
            if index.filter is not None and policy.live:
                raise unsupported("a filtered alias as the source of a live policy")
            if policy.query is not None:
                compile_filter(policy.query, index)
        await asyncio.to_thread(check_match_fields, self._store, policy, sources)

    def check_idle(self, name: str) -> None:
        if name in self.executing:
            reason = f"Could not obtain lock because policy execution for [{name}] is already in progress."
            raise ElasticError(reason, type="es_rejected_execution_exception", status=429)

    @contextmanager
    def _claim(self, name: str) -> Iterator[None]:
        self.check_idle(name)
        self.executing.add(name)
        try:
            yield
        finally:
            self.executing.discard(name)

    async def execute(self, name: str) -> None:
        stored = self.get(name).policy
        with self._claim(name):
            await self._build(name, stored, stored)

    async def _build(self, name: str, policy: Policy, stored: Policy) -> None:
        """Fill a new table beside the old one, and swap them.

        A later build on any node ends this one, and so does a change to the `stored` policy.
        """
        sources = self._directory.expand(policy.indices, ignore_missing=policy.live)
        if not sources and not policy.live:
            raise no_index(",".join(policy.indices))
        await self._catch_up(sources)
        await self._check_sources(policy, sources)
        field = range_field(policy, sources) if policy.kind == "range" else {}
        absent = await asyncio.to_thread(absent_fields, self._store, policy, sources)
        table = EnrichTable(
            _new_space(), policy, _ids(sources), field, self._store.clock.now(), absent, policy.live
        )
        filler = await asyncio.to_thread(Filler, self._store, table, sources)

        def begin(records: dict[str, Record], transaction: Transaction) -> None:
            if name not in records or records[name].policy != stored:
                raise entries.TableGone
            _drop(transaction, records[name].building)
            records[name].building = table.space
            entries.create(transaction, table.space)
            if policy.live:  # before the snapshot, so that no change falls between the two
                Checkpoints(table.space).begin(
                    transaction, table.collections, from_now=True, every_change=True
                )

        def finish(records: dict[str, Record], transaction: Transaction) -> None:
            if name not in records or records[name].building != table.space:
                raise entries.TableGone
            old = records[name].table
            _drop(transaction, old.space if old else None)
            records[name] = Record(policy, table)

        def abandon(records: dict[str, Record], transaction: Transaction) -> None:
            if name in records and records[name].building == table.space:
                _drop(transaction, table.space)
                records[name].building = None

        try:
            await self.records.update(begin)
            await filler.fill()
            await self.records.update(finish)
        except BaseException as error:
            with suppress(StoreError):
                await self.records.update(abandon)
            if isinstance(error, entries.TableGone):
                reason = f"policy [{name}] was deleted, replaced or executed again while it ran"
                raise ElasticError(reason, type="status_exception", status=409) from None
            if isinstance(error, CollectionGone):
                raise no_index(",".join(policy.indices)) from None
            raise

    async def keep_live_ones_current(self) -> None:
        """Runs until it is cancelled, on every node."""
        tasks: dict[object, asyncio.Task[None]] = {}
        try:
            while True:
                self._stirred.clear()
                wanted = self._chores()
                for key in tasks.keys() - wanted.keys():
                    tasks[key].cancel()
                    await asyncio.wait([tasks.pop(key)])
                for key in wanted.keys() - tasks.keys():
                    tasks[key] = asyncio.create_task(self._tend(*wanted[key]))
                await self._stirred.wait()
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    def _chores(self) -> dict[object, tuple[str, EnrichTable | None, list[Index]]]:
        chores: dict[object, tuple[str, EnrichTable | None, list[Index]]] = {}
        for name, record in self.records.items():
            if record.policy.live:
                sources = self._directory.expand(record.policy.indices, ignore_missing=True)
                # A query and a range depend on the mapping, which may have grown.
                mapped = record.policy.query or record.policy.kind == "range"
                mappings = [repr(index.shape.mapping) for index in sources if mapped]
                key = (name, record.table.space if record.table else None, *_ids(sources), *mappings)
                chores[key] = (name, record.table, sources)
        return chores

    async def _tend(self, name: str, table: EnrichTable | None, sources: list[Index]) -> None:
        """Follow the table's sources, and build another if the policy now names other collections."""
        self._unbuildable.pop(name, None)
        self._unfollowed.pop(name, None)
        async with asyncio.TaskGroup() as chores:
            if table and set(table.collections) <= set(_ids(sources)):
                own = [index for index in sources if index.collection.id in table.collections]
                chores.create_task(self._follow(name, table, own))
            if not table or table.collections != _ids(sources):
                chores.create_task(self._rebuild(name))

    async def _rebuild(self, name: str) -> None:
        pause = 1
        while True:
            if name not in self.executing and not await self._is_built_elsewhere(name, pause):
                try:
                    return await self.execute(name)
                except (ElasticError, StoreError) as error:
                    self._unbuildable[name] = str(error)
                    log.warning("The live enrich policy %s is out of date: %s", name, error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_REBUILD_PAUSE_SECONDS)

    async def _is_built_elsewhere(self, name: str, patience: float) -> bool:
        if self._store.is_local or not (space := self.records[name].building):
            return False
        progress = partial(self._store.read, lambda reader: reader.get_entry(space, entries.SUMMARY))
        with suppress(StoreUnavailable):
            before = await progress()
            await asyncio.sleep(max(patience, STALLED_BUILD_SECONDS))
            if before == await progress():
                return self.records[name].building not in (space, None)
        return True

    async def _follow(self, name: str, table: EnrichTable, sources: list[Index]) -> None:
        try:
            follower = (await asyncio.to_thread(Filler, self._store, table, sources)).follower()
        except ElasticError as error:
            self._unfollowed[name] = str(error)
            log.error("The query of the live enrich policy %s no longer fits its source: %s", name, error)
            return
        follower.start()
        try:
            await asyncio.Future()
        finally:
            await follower.stop()


def _progress(table: EnrichTable, reader: Reader) -> tuple[dict[FeedId, int], dict[FeedId, int]]:
    """How far each of the sources' feeds goes, and how far the table has followed it."""
    latest = heads(reader, table.collections)
    return latest, dict.fromkeys(latest, 0) | Checkpoints(table.space).load(reader)


def _new_space() -> str:
    return f"enrich/{secrets.token_hex(8)}"


def _ids(sources: list[Index]) -> list[int]:
    return [index.collection.id for index in sources]


def _drop(transaction: Transaction, space: str | None) -> None:
    if space:
        transaction.drop_space(space)
        Checkpoints(space).forget(transaction)
