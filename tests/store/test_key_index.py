"""The embedded store finds every key, in every snapshot, however far the key index has been merged."""

import asyncio
import random
import time
from contextlib import ExitStack, suppress

import apsw
import pytest
from servers import until

from tidemill.store import DELETED, JSON, Claims, Clock, Document, Writes, fault_points, interface
from tidemill.store.sqlite import SqliteStore, key_filters, key_index, runs, writer, writing

COLLECTIONS, NOW = (8, 9), 1000
KEYS = ["é", "😀", "\uffff", '"', "\\", "a.b[0]", "$", "\n", "1", *(f"k{n}" for n in range(150))]


@pytest.fixture(autouse=True)
def many_small_merges(monkeypatch):
    monkeypatch.setattr(key_index, "KEY_BUFFER_BYTES", 20_000)
    monkeypatch.setattr(key_index, "MERGE_ROWS", 16)
    monkeypatch.setattr(key_index, "MERGE_STEP_SECONDS", 0)
    monkeypatch.setattr(key_index, "BULK_STEP_SECONDS", 0)
    monkeypatch.setattr(runs, "BLOCK_KEYS", 4)
    monkeypatch.setattr(runs, "STEP_BLOCKS", 4)
    monkeypatch.setattr(key_filters, "FEWEST_MISSES", 1)
    monkeypatch.setattr(key_filters, "KEYS_READ_PER_MISS", 100)
    monkeypatch.setattr(key_filters, "STEP_ROWS", 16)
    monkeypatch.setattr(key_filters, "STEP_SECONDS", 0)
    monkeypatch.setattr(writing, "_SCATTERED_ROWS", 4)
    monkeypatch.setattr(writing, "_SCATTERED_SEQS", 4)
    monkeypatch.setattr(writer, "UPKEEP_RETRY_SECONDS", 0.001)


def check(reader, models, rng):
    for collection, model in models.items():
        live = sorted((key for key, version in model.items() if version.is_live(NOW)), key=str.encode)
        assert reader.get(collection, KEYS) == model
        for key in rng.sample(KEYS, 5):
            assert reader.get(collection, [key]).get(key) == model.get(key)
        start, limit = rng.choice(KEYS), rng.choice([1, 5, 500])
        assert (
            reader.key_range(collection, NOW, start, None, limit).keys
            == [k for k in live if k >= start][:limit]
        )
        assert (
            reader.key_range(collection, NOW, "", start, limit).keys == [k for k in live if k < start][:limit]
        )
        assert reader.count(collection, NOW) == len(live)
        in_order = sorted(model.values(), key=lambda version: version.seq)
        assert reader.changes(collection, 0, 0, 1000).documents == in_order
        live_in_order = [version.key for version in in_order if version.is_live(NOW)]
        assert [key for page in reader.scan(collection, NOW) for key in page.keys] == live_in_order
        seqs = list(range(1, reader.heads(collection)[0] + 1))
        assert [key for page in reader.versions(collection, NOW, seqs) for key in page.keys] == live_in_order


def change(rng, models, transaction):
    """Write a batch, and put it in the model unless the transaction is to fail."""
    collection = rng.choice(COLLECTIONS)
    model = dict(models[collection])
    if rng.random() < 0.05:
        transaction.purge_tombstones(collection, 0, 1 << 40, 2, 1000)
        model = {key: version for key, version in model.items() if version.kind != DELETED}
    first = rng.randrange(len(KEYS))
    among = KEYS if rng.random() < 0.5 else sorted(KEYS)[first : first + 8]
    versions = [
        Document(key, 0, 1, 1, rng.choice([0, 0, 500]), 0, JSON, 0, b"", b"%d" % rng.randrange(999))
        if rng.random() < 0.7
        else Document(key, 0, 1, 1, 0, 0, DELETED, 0, b"", b"")
        for key in rng.choices(among, k=rng.randint(1, 30))
    ]
    for version, seq in zip(
        versions, transaction.put_documents(collection, Writes.of(versions)), strict=True
    ):
        version.seq, model[version.key] = seq, version
    if rng.random() < 0.2:
        raise KeyError
    check(transaction, {collection: model}, rng)
    models[collection] = model


@pytest.mark.parametrize(
    ("seed", "cluster_keys", "has_runs"), [(0, 64, False), (1, 64, True), (2, 1, False), (3, 2, True)]
)
async def test_reads_agree_with_a_model_through_merges_rollbacks_and_restarts(
    tmp_path, monkeypatch, seed, cluster_keys, has_runs
):
    if has_runs:
        monkeypatch.setattr(key_index, "KEY_BUFFER_BYTES", 5000)
        monkeypatch.setattr(key_index, "SMALLEST_RUN_KEYS", 1)
        monkeypatch.setattr(key_index, "OVERWRITTEN_SHARE", 0.8)
        monkeypatch.setattr(key_index, "MOST_RUNS", 4)
    monkeypatch.setattr(key_index, "CLUSTER_KEYS", cluster_keys)
    monkeypatch.setattr(interface, "RANGE_CHECK_KEYS", cluster_keys)

    def fail_some_merges(point):
        if point == "keys merged, not committed" and random.random() < 0.1:
            raise random.choice([apsw.FullError, MemoryError])

    monkeypatch.setattr(fault_points, "observers", [fail_some_merges])
    rng, models = random.Random(seed), {collection: {} for collection in COLLECTIONS}
    store = SqliteStore(tmp_path, Clock())
    await store.transact(Claims(), lambda t: [*map(t.create_collection, COLLECTIONS), t.keep_history(9)])
    most_runs = 0
    for _ in range(4):
        with ExitStack() as held:
            snapshots = []
            for _ in range(12):
                jobs = [store.transact(Claims(), lambda t: change(rng, models, t)) for _ in range(3)]
                for job in asyncio.as_completed(jobs):
                    with suppress(KeyError):
                        await job
                snapshots.append((held.enter_context(store.snapshot()), dict(models)))
                for reader, then in (snapshots[-1], rng.choice(snapshots)):
                    check(reader, then, rng)
                    assert key_index.find_flaw(reader.connection) is None
                    most_runs = max([most_runs, *map(len, reader.layers.runs.values())])
        await store.close()
        store = SqliteStore(tmp_path, Clock())
    await store.close()
    assert (most_runs > 1) == has_runs


async def test_a_reader_never_misses_a_key_that_is_being_overwritten(tmp_path):
    def overwrite(transaction):
        versions = [Document(key, 0, 1, 0, 0, 0, JSON, 0, b"", b"1") for key in KEYS]
        transaction.put_documents(8, Writes.of(versions))

    def read():
        while not writing_task.done():
            with store.snapshot() as reader:
                found = [*reader.get(8, KEYS[:1]).values(), *reader.get(8, KEYS).values()]
            assert len(found) == 1 + len(KEYS) and len({version.revision for version in found}) == 1
            time.sleep(0)

    async def write():
        for _ in range(100):
            await store.transact(Claims(), overwrite)

    store = SqliteStore(tmp_path, Clock())
    await store.transact(Claims(), lambda t: (t.create_collection(8), overwrite(t)))
    writing_task = asyncio.create_task(write())
    await asyncio.gather(writing_task, asyncio.to_thread(read), asyncio.to_thread(read))
    await store.close()


async def test_keys_of_many_collections_leave_memory_when_writes_stop(tmp_path, monkeypatch):
    def fill(collection, transaction):
        transaction.create_collection(collection)
        transaction.put_documents(collection, Writes.of([Document("k", 0, 1, 1, 0, 0, JSON, 0, b"", b"1")]))

    def buffered():
        with store.snapshot() as reader:
            return sum(table.memory_bytes for table in reader.layers.memtables)

    monkeypatch.setattr(key_index, "OLDEST_MEMTABLE_SECONDS", 0.2)
    store = SqliteStore(tmp_path, Clock())
    for collection in range(1, 100):
        await store.transact(Claims(), lambda t, collection=collection: fill(collection, t))
        assert buffered() < 2.5 * key_index.KEY_BUFFER_BYTES
    await store.transact(Claims(), lambda t: t.drop_collection(99))
    await until(lambda: buffered() == 0)
    assert await store.read(lambda reader: all(reader.get(n, ["k"]) for n in range(1, 99)))
    await store.close()


async def test_runs_are_deleted_though_the_last_has_only_writes_that_were_rolled_back(tmp_path, monkeypatch):
    def put(key, transaction):
        transaction.put_documents(8, Writes.of([Document(key, 0, 1, 1, 0, 0, JSON, 0, b"", b"1")]))
        if key == "undone":
            raise KeyError

    def runs_in_use():
        with store.snapshot() as reader:
            return reader.layers.runs

    monkeypatch.setattr(key_index, "KEY_BUFFER_BYTES", 1)
    monkeypatch.setattr(key_index, "SMALLEST_RUN_KEYS", 1)
    monkeypatch.setattr(key_index, "RUN_IDLE_SECONDS", 3600.0)
    monkeypatch.setattr(key_index, "MOST_RUNS", 2)
    store = SqliteStore(tmp_path, Clock())
    await store.transact(Claims(), lambda t: t.create_collection(8))
    await store.transact(Claims(), lambda t: put("kept", t))
    await until(runs_in_use)
    with pytest.raises(KeyError):
        await store.transact(Claims(), lambda t: put("undone", t))
    await until(lambda: not runs_in_use())
    with store.snapshot() as reader:
        assert reader.connection.execute("SELECT count(*) FROM key_blocks").get == 0
        assert list(reader.get(8, ["kept", "undone"])) == ["kept"]
    await store.close()


async def test_runs_are_merged_and_deleted_after_a_restart(tmp_path, monkeypatch):
    def load(keys, transaction):
        for collection in COLLECTIONS:
            versions = [Document(key, 0, 1, 1, 0, 0, JSON, 0, b"", b"1") for key in keys]
            transaction.put_documents(collection, Writes.of(versions))

    def is_flushed():
        with store.snapshot() as reader:
            filling, *frozen = reader.layers.memtables
        return not frozen and filling.memory_bytes < key_index.KEY_BUFFER_BYTES

    def stored_rows():
        with store.snapshot() as reader:
            return reader.connection.execute("SELECT count(*) FROM key_blocks").get

    monkeypatch.setattr(key_index, "SMALLEST_RUN_KEYS", 1)
    monkeypatch.setattr(key_index, "RUN_IDLE_SECONDS", 3600.0)
    keys = [f"{random.Random(n).getrandbits(32):08x}" for n in range(600)]
    store = SqliteStore(tmp_path, Clock())
    await store.transact(Claims(), lambda t: [*map(t.create_collection, COLLECTIONS)])
    for start in range(0, len(keys), 20):
        await store.transact(Claims(), lambda t, start=start: load(keys[start : start + 20], t))
    await store.transact(Claims(), lambda t: t.drop_collection(9))
    await until(is_flushed)
    assert stored_rows() > 0
    await store.close()
    monkeypatch.setattr(key_index, "RUN_IDLE_SECONDS", 0.0)
    store = SqliteStore(tmp_path, Clock())
    assert (await store.read(lambda reader: reader.get(8, keys))).keys() == set(keys)
    await until(lambda: stored_rows() == 0)
    assert (await store.read(lambda reader: reader.key_range(8, NOW, "", None, 1000))).keys == sorted(keys)
    await store.close()


async def test_a_run_that_is_written_again_does_not_count_until_it_is_whole(tmp_path, monkeypatch):
    """A flush that fails after its first run starts over. A kill can come after any of its commits."""
    monkeypatch.setattr(key_index, "SMALLEST_RUN_KEYS", 1)
    monkeypatch.setattr(key_index, "CLUSTER_KEYS", 1000)
    monkeypatch.setattr(key_index, "RUN_IDLE_SECONDS", 600)
    failures, flaws = [apsw.FullError], []

    def observe(point):
        with store.snapshot() as reader:
            has_second_run = reader.connection.execute("SELECT count(*) > 2 FROM key_runs").get
            flaws.append(key_index.find_flaw(reader.connection))
        if point == "keys merged, not committed" and has_second_run and failures:
            raise failures.pop()

    async def load(count):
        versions = Writes.of([Document(f"{key}{count}", 0, 1, 0, 0, 0, JSON, 0, b"", b"1") for key in KEYS])
        await store.transact(Claims(), lambda t: [t.put_documents(it, versions) for it in COLLECTIONS])
        await until(lambda: store.read(lambda reader: len(reader.layers.runs.get(9, ())) == count))

    store = SqliteStore(tmp_path, Clock())
    monkeypatch.setattr(fault_points, "observers", [observe])
    await store.transact(Claims(), lambda t: [*map(t.create_collection, COLLECTIONS)])
    await load(1)
    await load(2)
    await store.close()
    assert not failures and set(flaws) == {None}
