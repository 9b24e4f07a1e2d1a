"""Opening the database, and the threads and tasks that make this process one of its nodes."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Self, TypeVar

import psycopg

from tidemill.store.clock import Clock
from tidemill.store.interface import (
    Claims,
    Reader,
    StoreError,
    StoreUnavailable,
    Topic,
    Transaction,
)
from tidemill.store.leases import Node
from tidemill.store.postgres import connections, housekeeping, schema
from tidemill.store.postgres.connections import Pool
from tidemill.store.postgres.membership import Membership, application_name
from tidemill.store.postgres.notices import MEMBERSHIP, Notices
from tidemill.store.postgres.reading import PostgresSnapshot
from tidemill.store.postgres.writer import Writer
from tidemill.store.postgres.writing import MirrorsBehind, PostgresTransaction
from tidemill.store.store import Store
from tidemill.tuning import READER_THREADS, SNAPSHOT_CONNECTIONS, WRITER_THREADS

T = TypeVar("T")

HOUSEKEEPING_SECONDS = 5

_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_ISOLATION_OF_SHARDS = "SELECT current_setting('transaction_isolation') FROM heads"


class PostgresStore(Store):
    is_local = False
    name = "postgresql"

    def __init__(self, node: str, conninfo: str, partitions: int, is_sharded: bool, clock: Clock) -> None:
        super().__init__(clock)
        self.partitions = partitions
        self._is_sharded = is_sharded
        self._loop = asyncio.get_running_loop()
        # Apart, so that long queries and slow clients cannot keep short reads waiting.
        self._reading, self._snapshots = Pool(conninfo, READER_THREADS), Pool(conninfo, SNAPSHOT_CONNECTIONS)
        self._writing = Pool(conninfo, 2 * WRITER_THREADS)
        # The heartbeat waits for mirroring, which must not queue behind long queries.
        self._upkeep = Pool(conninfo, 2)
        self._upkeep_threads = ThreadPoolExecutor(2, "tidemill-upkeep")
        self._foreground = ThreadPoolExecutor(WRITER_THREADS, "tidemill-write")
        self._background = ThreadPoolExecutor(WRITER_THREADS, "tidemill-write-behind")
        self._writer = Writer(self, self._writing, self._committed, is_sharded)
        self._membership = Membership(node, conninfo, self, self._mirror, self._tell_of_membership)
        self._notices = Notices(node, conninfo, self._membership, self._announce_or_all)
        self._tasks: list[asyncio.Task[None]] = []
        self._defining = asyncio.Lock()
        self._present: set[int] = set()  # replaced after a drop, so that older snapshots cannot add to it
        self._closing = False

    @classmethod
    async def open(cls, url: str, clock: Clock, partitions: int | None = None, filling: bool = False) -> Self:
        """Join the store, creating it if need be. One opened for `filling` is new, and is closed to other
        nodes until `filled` is called."""
        node = ("migration " if filling else "") + secrets.token_hex(8)
        conninfo = connections.address(url, application_name(node))

        def prepare() -> tuple[int, bool]:
            with psycopg.connect(conninfo, autocommit=True) as connection:
                connections.configure(connection)
                return schema.prepare(connection, partitions, filling), connections.is_sharded(connection)

        store = None
        try:
            store = cls(node, conninfo, *await asyncio.to_thread(prepare), clock)
            await store._join()
        except psycopg.Error as error:
            if store is not None:
                await store.close()
            raise StoreError(f"Cannot open the PostgreSQL store: {connections.reason(error)}") from error
        return store

    async def _join(self) -> None:
        await self._membership.beat()
        self._tell_of_membership()
        notices = self._notices
        duties = [
            self._membership.run(),
            notices.send(),
            notices.listen(),
            notices.poll(),
            self._keep_house(),
        ]
        self._tasks = list(map(asyncio.create_task, duties))

    async def filled(self) -> None:
        def finish() -> None:
            with self._upkeep.begin("ANALYZE documents; ANALYZE entries; UPDATE store SET filling = false"):
                pass

        await asyncio.to_thread(finish)

    def snapshot(self) -> AbstractContextManager[Reader]:
        self._membership.block_until_in_touch()
        return self._snapshot_from(self._snapshots)

    def _short_snapshot(self) -> AbstractContextManager[Reader]:
        return self._snapshot_from(self._reading)

    def backup_snapshot(self) -> AbstractContextManager[Reader]:
        return self._snapshot_of_all_shards() if self._is_sharded else self.snapshot()

    @contextmanager
    def _snapshot_of_all_shards(self) -> Iterator[Reader]:
        """Each worker takes its snapshot at its first read, so writers are held until all have."""
        self._membership.block_until_in_touch()
        with self._snapshots.begin(_SNAPSHOT) as opened:
            with self._upkeep.begin("BEGIN; LOCK gate IN EXCLUSIVE MODE"):
                levels = opened.execute(_ISOLATION_OF_SHARDS).fetchall()
            if any(level != "repeatable read" for (level,) in levels):
                raise StoreError(
                    "The backup would not be consistent: Citus gave a worker no snapshot. Upgrade Citus."
                )
            yield PostgresSnapshot(opened.connection, self.partitions, set())

    @contextmanager
    def _snapshot_from(self, pool: Pool) -> Iterator[Reader]:
        present = self._present
        with pool.begin(_SNAPSHOT) as opened:
            yield PostgresSnapshot(opened.connection, self.partitions, present)

    async def read(self, work: Callable[[Reader], T], *, on_loop: bool = False) -> T:
        await self._membership.in_touch()
        return await super().read(work)

    async def _transact(self, claims: Claims, work: Callable[[Transaction], T], background: bool) -> T:
        await self._membership.in_touch()
        threads = self._background if background else self._foreground
        async with self._defining if claims.exclusive else nullcontext():
            while True:
                if self._closing:
                    raise StoreUnavailable("The server is shutting down")
                run = partial(self._writer.run, claims, work, self._membership.definitions)
                try:
                    result, transaction = await self._loop.run_in_executor(threads, run)
                    break
                except MirrorsBehind:
                    await self._membership.next_beat()
        if transaction.defines:
            await self._membership.spread()
        return result

    async def advertise(self, port: int) -> None:
        await self._membership.advertise(port)

    async def nodes(self) -> list[Node]:
        return await self._membership.nodes()

    async def close(self) -> None:
        self._closing = True
        for threads in (self._foreground, self._background):
            await asyncio.to_thread(threads.shutdown)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._membership.resign()
        self._tell_of_membership()
        await self._notices.flush()
        await self._membership.disconnect()
        await super().close()
        await asyncio.to_thread(self._upkeep_threads.shutdown)
        for pool in (self._reading, self._snapshots, self._writing, self._upkeep):
            await asyncio.to_thread(pool.close)

    def _committed(self, transaction: PostgresTransaction) -> None:
        self._loop.call_soon_threadsafe(self._publish, transaction.touched)

    def _publish(self, topics: set[Topic]) -> None:
        self.announce(topics)
        if not self._membership.alone:
            self._notices.tell(topics)

    def _tell_of_membership(self) -> None:
        self._notices.tell([MEMBERSHIP])

    def _announce_or_all(self, topics: set[Topic] | None) -> None:
        self.announce(self._watchers if topics is None else topics)

    async def _mirror(self) -> None:
        def load() -> list[Callable[[], None]]:
            with self._snapshot_from(self._upkeep) as reader:
                return [mirror(reader) for mirror in list(self.mirrors)]

        self._present = set()
        for install in await self._loop.run_in_executor(self._upkeep_threads, load):
            install()

    async def _keep_house(self) -> None:
        reached: dict[int, bytes] = {}
        while True:
            await asyncio.sleep(HOUSEKEEPING_SECONDS)
            with suppress(StoreUnavailable):
                await self._membership.in_touch()
                while 0 in self.leases.held and await self._loop.run_in_executor(
                    self._upkeep_threads, housekeeping.reclaim, self._upkeep, reached
                ):
                    pass
