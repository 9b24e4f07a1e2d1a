"""An index, in whatever state of building and merging, gives what sorting all the documents gives."""

import asyncio
import random
from contextlib import asynccontextmanager
from functools import partial

import pytest
from servers import until

from tidemill.documents.catalog import Keyspace
from tidemill.documents.mutations import Put, Remove
from tidemill.indexes import Indexes, IndexExists, IndexNotFound, manifest, merger, reading, runs, sieve
from tidemill.indexes import index as index_module
from tidemill.store import BINARY, JSON, WHOLE, Parts
from tidemill.values import sortable
from tidemill.values.json import dumps, loads


def compile_field(field, revision=0):
    """One entry for each element of the field, which is an array."""

    def entry_keys(page):
        found = [
            (row, sortable.encode(value))
            for row, (kind, body) in enumerate(zip(page.kinds, page.bodies, strict=True))
            if kind == JSON
            for value in loads(body).get(field, [])
        ]
        return [row for row, _ in found], [key for _, key in found]

    entry_keys.parts, entry_keys.revision = Parts(metadata=False), revision
    return entry_keys if field else None


def span(low, high):
    return sortable.encode(low), sortable.encode(high)


@asynccontextmanager
async def running(indexes):
    task = asyncio.create_task(indexes.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled()


@pytest.fixture
async def collection(database):
    await database.catalog.create_bucket("b", flush_enabled=True)
    return database.catalog.collection(Keyspace("b"))


@pytest.fixture
async def indexes(database):
    return await Indexes.open(database.store, database.catalog, compile_field)


@pytest.fixture
def tiny_runs(monkeypatch):
    """So that a few hundred documents make many blocks, runs and merges."""
    monkeypatch.setattr(manifest, "BLOCK_BYTES", 60)
    monkeypatch.setattr(index_module, "LARGEST_FRESH_BYTES", 60)
    monkeypatch.setattr(runs, "MOST_ENTRIES_PER_SORT", 40)
    monkeypatch.setattr(merger, "ENTRIES_PER_COMMIT", 20)
    monkeypatch.setattr(sieve, "FEWEST_ENTRIES_FOR_SCAN", 20)
    monkeypatch.setattr(sieve, "PAGE_ROWS", 50)
    monkeypatch.setattr(sieve, "PAGES_PER_PAUSE", 3)
    monkeypatch.setattr(merger, "PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(reading, "FEWEST_RADIX_KEYS", 2)
    monkeypatch.setattr(index_module, "BULK_GATHER_SECONDS", 0.002)


async def put_numbers(database, collection, numbers):
    await database.mutate(collection, [Put(f"k{n}", dumps({"v": [n]})) for n in numbers])


def keys_in(index, reader, ranges=(runs.EVERYTHING,), now=0, **options):
    return [
        key
        for page in index.view(reader).pages(runs.disjoint(ranges), now, WHOLE, **options)
        for key in page.keys
    ]


@pytest.mark.parametrize("seed", range(4))
async def test_ranges_equal_a_sorted_scan_under_random_writes(database, collection, tiny_runs, seed):
    chance, store = random.Random(seed), database.store
    nodes = [await Indexes.open(store, database.catalog, compile_field)]

    def mutation():
        key, luck = f"k{chance.randrange(300)}", chance.random()
        if luck < 0.2:
            return Remove(key)
        if luck < 0.25:
            return Put(key, b"\x00\x1e", kind=BINARY)
        values = [chance.randrange(60) for _ in range(chance.randrange(4))]
        return Put(key, dumps({"v": values}), expiry=int(store.clock.now()) + 100 if luck < 0.3 else 0)

    def check(reader):
        bounds = [(low := chance.randrange(-5, 65), low + chance.randrange(-1, 25)) for _ in range(3)]
        reverse, distinct, now = chance.random() < 0.5, chance.random() < 0.5, store.clock.now()
        entries = [
            (value, store.partition_of(document.key), document.seq, document.key)
            for page in reader.scan(collection.id, now)
            for document in page.documents
            if document.kind == JSON
            for value in loads(document.body)["v"]
            if any(low <= value < high for low, high in bounds)
        ]
        expected = [key for *_, key in sorted(entries, reverse=reverse)]
        [index] = chance.choice(nodes).of(collection.uid)
        found = keys_in(
            index, reader, [span(*pair) for pair in bounds], now, reverse=reverse, distinct=distinct
        )
        assert found == (list(dict.fromkeys(expected)) if distinct else expected)
        return len(found)

    await database.mutate(collection, [mutation() for _ in range(300)])
    await nodes[0].create(collection.uid, "by_v", "v")
    nodes.append(await Indexes.open(store, database.catalog, compile_field))
    rows = await store.read(check)  # Nothing is built yet.
    for _ in range(3):  # Stopping cuts merges short, and the clock then lets their leases lapse.
        async with running(nodes[0]), running(nodes[1]):
            for _ in range(25):
                await database.mutate(collection, [mutation() for _ in range(chance.randrange(1, 40))])
                rows += await store.read(check)
        store.clock.advance(40)
    assert rows > 1000


async def test_runs_and_dead_entries_stay_few_when_documents_are_rewritten(
    database, collection, indexes, tiny_runs
):
    await indexes.create(collection.uid, "by_v", "v")
    [index] = indexes.of(collection.uid)
    async with running(indexes):
        for _ in range(40):
            await put_numbers(database, collection, range(50))
        await until(
            partial(database.store.read, lambda r: index.view(r).size < 200 and len(index.view(r).runs) < 4)
        )
        await until(
            partial(database.store.read, lambda reader: reader.count_entries(index.record.space) < 100)
        )


@pytest.mark.parametrize("others", [0, 700])
async def test_a_merge_of_mostly_dead_entries_keeps_every_live_one(
    database, collection, indexes, tiny_runs, others
):
    """With many other documents, which the index leaves out, a scan of the collection is given up."""
    await database.mutate(collection, [Put(f"other{n}", b'{"v": []}') for n in range(others)])
    await indexes.create(collection.uid, "by_v", "v")
    [index] = indexes.of(collection.uid)
    async with running(indexes):
        await indexes.wait_until_built(collection.uid, "by_v")
        await put_numbers(database, collection, range(0, 180, 3))
        for _ in range(8):
            await put_numbers(database, collection, [n for n in range(180) if n % 3])
            await until(partial(database.store.read, lambda r: not index.view(r).recent))
        await until(partial(database.store.read, lambda r: index.view(r).size < 600))
    assert await database.store.read(partial(keys_in, index)) == [f"k{n}" for n in range(180)]


async def test_reading_dead_entries_gets_them_removed(database, collection, indexes):
    await put_numbers(database, collection, range(3000))
    await indexes.create(collection.uid, "by_v", "v")
    [index] = indexes.of(collection.uid)
    async with running(indexes):
        await indexes.wait_until_built(collection.uid, "by_v")
        await database.mutate(collection, [Remove(f"k{n}") for n in range(100)])

        def is_clean(reader):
            for _ in range(10):
                assert keys_in(index, reader, [span(0, 101)]) == ["k100"]
            return index.view(reader).size == 2900

        await until(partial(database.store.read, is_clean))


async def test_an_older_snapshot_does_not_take_the_tail_of_a_newer_one(database, collection, indexes):
    await indexes.create(collection.uid, "i", "v")
    [index] = indexes.all()  # It does not run, so all is tail.
    await put_numbers(database, collection, [1, 2])
    with database.store.snapshot() as older:
        older.heads(collection.id)
        await database.mutate(collection, [Put("k1", dumps({"v": [3]}))])
        with database.store.snapshot() as newer:
            for _ in range(2):
                assert keys_in(index, newer) == ["k2", "k1"]
                assert keys_in(index, older) == ["k1", "k2"]


async def test_an_estimate_is_near_the_truth(database, collection, indexes):
    await put_numbers(database, collection, range(10_000))
    await indexes.create(collection.uid, "by_v", "v")
    [index] = indexes.of(collection.uid)
    async with running(indexes):
        await indexes.wait_until_built(collection.uid, "by_v")
        assert 2500 < await database.store.read(lambda r: index.view(r).estimate([span(2000, 7000)])) < 7500
        assert await database.store.read(lambda r: index.view(r).estimate([span(5, 6)])) < 500


async def test_a_deferred_index_waits_and_then_builds(database, collection, indexes, monkeypatch):
    await put_numbers(database, collection, range(5))
    await indexes.create(collection.uid, "by_v", "v", deferred=True)
    with pytest.raises(IndexExists):
        await indexes.create(collection.uid, "by_v", "w")
    [index] = indexes.all()
    assert await database.store.read(lambda r: (index.progress(r), index.view(r))) == (0, None)

    await indexes.build(collection.uid, ["by_v"])
    [index] = indexes.all()
    monkeypatch.setattr(index_module, "LONGEST_TAIL", 4)
    assert await database.store.read(index.view) is None
    async with running(indexes):
        await indexes.wait_until_built(collection.uid, "by_v")
    assert await database.store.read(lambda r: keys_in(index, r)) == ["k0", "k1", "k2", "k3", "k4"]


async def test_a_flush_keeps_the_index_and_a_drop_leaves_nothing(database, collection, indexes):
    store, catalog = database.store, database.catalog

    def leftovers(reader):
        return [s for s in reader.spaces() if s.startswith("index/")] + list(reader.entries("checkpoints"))

    async with running(indexes):
        await put_numbers(database, collection, range(5))
        for name, field in [("by_v", "v"), ("by_w", "w"), ("primary", "")]:
            await indexes.create(collection.uid, name, field)
            await indexes.wait_until_built(collection.uid, name)
        await indexes.drop(collection.uid, "by_w")
        with pytest.raises(IndexNotFound):
            await indexes.drop(collection.uid, "by_w")

        await catalog.flush_bucket("b")
        await put_numbers(database, catalog.collection(Keyspace("b")), [7])
        await indexes.wait_until_built(collection.uid, "by_v")
        assert await store.read(lambda r: keys_in(indexes.of(collection.uid)[0], r)) == ["k7"]
        assert len(await store.read(leftovers)) == 1 + store.partitions

        await catalog.drop_bucket("b")
        assert indexes.all() == []
        await until(partial(store.read, lambda reader: not leftovers(reader)))


async def test_an_index_is_built_again_when_a_release_changes_its_keys(database, collection, indexes):
    await database.mutate(collection, [Put("a", b'{"v": [1], "w": [2]}'), Put("b", b'{"v": [2], "w": [1]}')])
    async with running(indexes):
        await indexes.create(collection.uid, "i", "v")
        await indexes.wait_until_built(collection.uid, "i")
    [old] = indexes.all()

    upgraded = await Indexes.open(database.store, database.catalog, lambda _: compile_field("w", revision=1))
    assert upgraded.all() == []
    async with running(upgraded):
        await upgraded.wait_until_built(collection.uid, "i")
    [index] = upgraded.all()
    assert await database.store.read(partial(keys_in, index)) == ["b", "a"]
    assert old.record.space not in await database.store.read(lambda reader: reader.spaces())
