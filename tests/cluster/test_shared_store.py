"""Several nodes' stores on one database, in one process."""

import asyncio
import random
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import postgres
import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import until

from tidemill.documents.catalog import Bucket, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import Locked
from tidemill.documents.mutations import Put
from tidemill.feed import ChangeFeed, Checkpoints, Follower, Output
from tidemill.store import Claims, Clock, LeaseLost, OutcomeUnknown, StoreError, StoreUnavailable, Writes
from tidemill.store.postgres import PostgresStore, membership, notices, writer
from tidemill.store.postgres.session import PostgresSession
from tidemill.store.records import JSON, Document

C = 8


@pytest.fixture
async def join(postgres_url):
    async with AsyncExitStack() as stores:

        async def join(url=postgres_url, **options):
            store = await PostgresStore.open(url, Clock(), **options)
            stores.push_async_callback(store.close)
            return store

        yield join


async def balanced(*stores):
    each = stores[0].partitions // len(stores)
    await until(
        lambda: (
            sorted(p for store in stores for p in store.leases.held) == list(range(stores[0].partitions))
            and all(len(store.leases.held) in (each, each + 1) for store in stores)
        )
    )


async def write(store, keys, pause=0):
    def work(transaction):
        transaction.put_documents(
            C, Writes.of([Document(k, 0, 1, 0, 0, 0, JSON, 0, b"", b"1") for k in keys])
        )
        time.sleep(pause)

    await store.transact(Claims({C: keys}), work)


async def follow(stores, seen, shared):
    """Have every node note in `seen` the keys that it commits."""

    def begin(transaction):
        transaction.create_collection(C)
        Checkpoints("f").begin(transaction, [C])

    def follower(number, store):
        async def compute(changes):
            return Output(
                lambda _: None, committed=lambda: seen.extend((number, k) for k in changes.page.keys)
            )

        return Follower(store, "f", ChangeFeed(store, "f", [C], shared=shared), compute)

    await stores[0].transact(Claims(exclusive=True), begin)
    followers = [follower(*pair) for pair in enumerate(stores)]
    for each in followers:
        each.start()
    return followers


@given(st.sets(st.text(max_size=4), min_size=1, max_size=40), st.integers(1, 64))
def test_quotas_are_even_and_cover_every_partition(nodes, partitions):
    quotas = [membership.quota(node, nodes, partitions) for node in nodes]
    assert sum(quotas) == partitions and max(quotas) - min(quotas) <= 1


async def test_nodes_that_start_at_once_share_one_store_and_hand_over_when_they_leave(join, monkeypatch):
    monkeypatch.setattr(membership, "_ALIVE", "true")  # no lease lapses, so each has to be handed over
    stores = await asyncio.gather(*(join() for _ in range(5)))
    await balanced(*stores)
    assert sorted(node.this_node for node in await stores[0].nodes()) == [False] * 4 + [True]
    await stores.pop().close()
    await balanced(*stores)


async def test_the_feed_skips_nothing_with_concurrent_writers_and_slow_commits(join):
    stores, seen, rng = [await join(partitions=2) for _ in range(3)], [], random.Random(1)
    followers = await follow(stores, seen, shared=True)

    async def writes(number):
        for turn in range(25):
            keys = [f"{number}/{turn}/{n}" for n in range(rng.randint(1, 3))]
            await write(stores[number % 3], keys, pause=rng.choice([0, 0, 0, 0.02]))
            written.extend(keys)

    written = []
    await asyncio.gather(*map(writes, range(9)))
    await until(lambda: stores[0].read(ChangeFeed(stores[0], "f", [C]).is_current))
    for follower in followers:
        await follower.stop(5)
    assert Counter(key for _, key in seen) == Counter(written)


@pytest.mark.parametrize(("shared", "workers"), [(True, 2), (False, 1)])
async def test_a_feed_is_shared_by_partition_or_followed_by_one_node(join, shared, workers):
    stores, seen = [await join(), await join()], []
    await balanced(*stores)
    followers = await follow(stores, seen, shared)
    await write(stores[0], [f"k{n}" for n in range(100)])
    await until(lambda: len(seen) == 100)
    for follower in followers:
        await follower.stop()
    assert len({node for node, _ in seen}) == workers


async def test_polling_finds_changes_whose_notices_were_lost(join, monkeypatch):
    stores, seen = [await join(), await join()], []
    await balanced(*stores)
    followers = await follow(stores, seen, shared=True)
    monkeypatch.setattr(notices, "CHANNEL", "unheard")
    for number in range(3):
        await write(stores[0], [f"{number}/{n}" for n in range(50)])
        await until(lambda count=50 * (number + 1): len(seen) == count)
    for follower in followers:
        await follower.stop()
    assert {node for node, _ in seen} == {0, 1}


async def test_a_commit_under_a_lease_that_has_moved_is_refused(join):
    first = await join()
    before = first.leases.held
    second = await join()
    await balanced(first, second)

    def work(transaction):
        transaction.put_entries("s", [(b"k", b"")])

    with pytest.raises(LeaseLost):
        await first.transact(Claims(lease=before[min(second.leases.held)]), work)
    assert await first.read(lambda reader: reader.count_entries("s")) == 0
    await first.transact(Claims(lease=before[min(first.leases.held)]), work)


async def test_a_node_that_freezes_in_a_transaction_loses_its_locks_and_commits_nothing(join, monkeypatch):
    frozen, other = await join(), await join()
    stalled, thawed = threading.Event(), threading.Event()

    def stall(transaction):
        transaction.put_entries("s", [(b"frozen", b"")])
        stalled.set()
        thawed.wait(60)

    stalling = asyncio.create_task(frozen.transact(Claims(names=["s"]), stall))
    await until(stalled.is_set)
    monkeypatch.setattr(frozen._membership, "beat", asyncio.Event().wait)
    monkeypatch.setattr(membership, "_ALIVE", "seen > now() - interval '0.5 s'")
    async with asyncio.timeout(writer.STALLED_SECONDS / 2):
        await other.transact(Claims(names=["s"]), lambda t: t.put_entries("s", [(b"other", b"")]))
    await balanced(other)
    thawed.set()
    with pytest.raises(StoreUnavailable, match="not stored"):
        await stalling
    assert await other.read(lambda reader: list(reader.entries("s"))) == [(b"other", b"")]


async def test_definitions_locks_and_cas_hold_across_nodes(join):
    one, other = [await Database.open(await join()) for _ in range(2)]
    for number in range(10):
        await one.catalog.create_bucket(f"b{number}")
        collection = other.catalog.collection(Keyspace(f"b{number}"))
    other.clock.advance(-5)
    first = await one.mutate_one(collection, Put("k", b"1"))
    second = await other.mutate_one(collection, Put("k", b"2"))
    assert second.cas > first.cas and second.revision == 2
    await one.lock(collection, "k", 30)
    with pytest.raises(Locked):
        await other.mutate_one(collection, Put("k", b"3"))


async def test_a_change_of_definitions_starts_from_current_mirrors(join):
    catalogs = [(await Database.open(await join())).catalog for _ in range(3)]

    def add(catalog, name):
        def change(buckets, _):
            assert buckets.keys() == catalog.buckets.keys()
            buckets[name] = Bucket(name, "", {})

        return catalog.buckets.update(change)

    await asyncio.gather(*(add(catalogs[n % 3], f"b{n}") for n in range(30)))
    assert [len(catalog.buckets) for catalog in catalogs] == [30] * 3


async def test_a_node_keeps_the_time_of_the_database(join, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() - 3600)
    store = await join()
    assert abs(store.clock.now() - true_time()) < 60


async def test_a_dropped_collection_is_deleted_in_the_background(join, postgres_url, monkeypatch):
    monkeypatch.setattr("tidemill.store.postgres.store.HOUSEKEEPING_SECONDS", 0.02)
    monkeypatch.setattr("tidemill.store.postgres.housekeeping.RECLAIM_ROWS", 7)
    database = await Database.open(await join())
    for name in ("kept", "dropped"):
        collection = await database.catalog.ensure(Keyspace(name))
        await database.mutate(collection, [Put(f"k{n}", b"1") for n in range(30)])
    await database.catalog.drop_bucket("dropped")
    with psycopg.connect(postgres_url, autocommit=True) as direct:
        await until(lambda: not direct.execute("SELECT FROM tidemill.dropped").rowcount)
        assert direct.execute("SELECT count(*) FROM tidemill.documents").fetchone() == (30,)


async def test_what_cannot_be_opened_says_why(join, postgres_url):
    await join(partitions=4)
    with pytest.raises(StoreError, match="created with 4 partitions"):
        await join(partitions=8)
    with pytest.raises(StoreError, match="must have the form"):
        await join("tidemill-data")
    with pytest.raises(StoreError, match="password authentication failed") as refusal:
        await join(postgres_url.replace(postgres.shared().password, "mistyped"))
    assert "mistyped" not in str(refusal.value)
    with psycopg.connect(postgres_url, autocommit=True) as direct:
        direct.execute("UPDATE tidemill.store SET format = format + 1")
    with pytest.raises(StoreError, match="Upgrade Tidemill"):
        await join()


async def test_an_unfinished_migration_keeps_nodes_out_and_can_be_run_again(join):
    first = await join(filling=True)
    await first.transact(Claims(), lambda transaction: transaction.put_entries("s", [(b"k", b"")]))
    with pytest.raises(StoreError, match="has not finished"):
        await join()
    with pytest.raises(StoreError, match="Another migration"):
        await join(filling=True)
    await first.close()
    await asyncio.sleep(0.2)  # PostgreSQL lists a session for a moment after it closes
    await (await join(filling=True)).filled()
    assert await (await join()).read(lambda reader: reader.spaces()) == []


class Relay:
    """Stands between a node and the tests' PostgreSQL, and cuts the connection that next commits."""

    deliver_commit = None
    stay_down = down = False

    async def serve(self, from_node, to_node):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", postgres.shared().port)

        async def answers():
            with suppress(ConnectionError):
                while data := await from_server.read(65536):
                    to_node.write(data)

        answering = asyncio.create_task(answers())
        while not self.down and (data := await from_node.read(65536)):
            if data.endswith(b"COMMIT\0") and self.deliver_commit is not None:
                answering.cancel()
                await asyncio.wait([answering])
                if self.deliver_commit:
                    to_server.write(data)
                    await from_server.read(1)
                self.deliver_commit, self.down = None, self.stay_down
                break
            to_server.write(data)
        answering.cancel()
        to_node.close()
        to_server.close()


@pytest.mark.parametrize(
    ("delivered", "stays_down", "error"),
    [(True, False, None), (False, False, StoreUnavailable), (True, True, OutcomeUnknown)],
)
async def test_an_unanswered_commit_is_reported_truly(
    postgres_url, monkeypatch, delivered, stays_down, error
):
    monkeypatch.setattr(writer, "INQUIRY_SECONDS", 0.3 if stays_down else 30)
    monkeypatch.setattr("tidemill.store.postgres.connections.POOL_WAIT_SECONDS", 0.5 if stays_down else 30)
    relay = Relay()

    def count(transaction):
        transaction.put_entries("s", [(b"k", (transaction.get_entry("s", b"k") or b"") + b"|")])

    async with await asyncio.start_server(relay.serve, "127.0.0.1") as listener:
        port = listener.sockets[0].getsockname()[1]
        store = await PostgresStore.open(
            postgres_url.replace(f":{postgres.shared().port}/", f":{port}/"), Clock()
        )
        await store.transact(Claims(names=["s"]), count)
        relay.deliver_commit, relay.stay_down = delivered, stays_down
        [outcome] = await asyncio.gather(store.transact(Claims(names=["s"]), count), return_exceptions=True)
        await store.close()
    assert (outcome and type(outcome)) is error
    with psycopg.connect(postgres_url) as direct:
        assert direct.execute("SELECT value FROM tidemill.entries").fetchall() == [(b"|" * (1 + delivered),)]


async def test_a_session_closes_only_after_the_statement_that_is_under_way(postgres_url):
    session = PostgresSession(postgres_url, "test")
    await session.open()
    before, _, after = await asyncio.gather(
        session.rows("SELECT 1 FROM pg_sleep(0.2)"),
        session.close(),
        session.rows("SELECT 2"),
        return_exceptions=True,
    )
    assert before == [(1,)]
    assert isinstance(after, psycopg.OperationalError)
    await session.open()
    assert await session.rows("SELECT 3") == [(3,)]
    await session.close()
