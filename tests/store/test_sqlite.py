"""What only the embedded store has: its write-ahead log, its file and its tables."""

import asyncio
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import until

from tidemill.store import JSON, Claims, Clock, Document, StoreUnavailable, Writes
from tidemill.store.sqlite import SqliteStore, checkpointer, compression, snapshots, vacuum

PAGE_BYTES = 8192


@pytest.fixture
def store_url():
    return None


@pytest.fixture(autouse=True)
def short_log(monkeypatch):
    monkeypatch.setattr(checkpointer, "STEP_PAGES", 20)
    monkeypatch.setattr(checkpointer, "LONGEST_LOG_PAGES", 100)


async def churn(store, commits):
    """Write about ten pages in each commit, and return the most pages that the log has held."""
    for number in range(commits):
        entry = b"k", b"%08d" % number * (10 * PAGE_BYTES // 8)
        await store.transact(Claims(), lambda t, entry=entry: t.put_entries("s", [entry]))
    return store.path.with_name(store.path.name + "-wal").stat().st_size // PAGE_BYTES


@pytest.mark.parametrize("readers", [0, 3])
async def test_the_log_stays_short_though_reads_overlap(store, readers):
    done = threading.Event()

    def read():
        while not done.is_set():
            with store.snapshot() as reader:
                reader.count_entries("s")
                time.sleep(0.003)

    with ThreadPoolExecutor(3) as threads:
        reading = [threads.submit(read) for _ in range(readers)]
        try:
            pages = await churn(store, 400)
        finally:
            done.set()
    assert [it.result() for it in reading] == [None] * readers
    assert pages < 1000


async def test_a_long_read_keeps_its_state_and_stops_no_write(store):
    await churn(store, 1)
    with store.snapshot() as reader:
        before = reader.get_entry("s", b"k")
        assert await churn(store, 50) > 500
        assert reader.get_entry("s", b"k") == before
    assert await churn(store, 300) < 1000


async def test_a_log_that_cannot_be_copied_loses_nothing(tmp_path):
    value = bytes(10 * PAGE_BYTES)

    async def add(numbers):
        await store.transact(Claims(), lambda t: t.put_entries("s", [(b"%04d" % n, value) for n in numbers]))

    store = SqliteStore(tmp_path, Clock())
    await add(range(stored := 100))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = store.path.stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(StoreUnavailable):
            for stored in range(100, 1000):
                await add([stored])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored > 120 and store.path.stat().st_size == size
    await add([stored])
    await store.close()
    assert not store.path.with_name(store.path.name + "-wal").exists()
    store = SqliteStore(tmp_path, Clock())
    found = await store.read(lambda reader: dict(reader.entries("s")))
    await store.close()
    assert found == {b"%04d" % n: value for n in range(stored + 1)}


async def test_the_log_is_bounded_though_long_reads_always_overlap(store, monkeypatch):
    monkeypatch.setattr(checkpointer, "LOG_DRAIN_BYTES", 200 * PAGE_BYTES)
    monkeypatch.setattr(checkpointer, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(snapshots, "LONG_READ_SECONDS", 0)
    commits, done = 0, threading.Event()

    def read(ends_at):
        """Each read lasts for 30 commits, and the two readers' ends lie 15 apart."""
        while not done.is_set():
            with store.snapshot() as reader:
                before, end = reader.get_entry("s", b"k"), commits + 1 + (ends_at - commits - 1) % 30
                while commits < end and not done.wait(0.001):
                    pass
                assert reader.get_entry("s", b"k") == before

    reading, most = asyncio.gather(asyncio.to_thread(read, 0), asyncio.to_thread(read, 15)), 0
    try:
        for commits in range(400):
            entry = b"k", b"%08d" % commits * (10 * PAGE_BYTES // 8)
            await store.transact(Claims(), lambda t, entry=entry: t.put_entries("s", [entry]))
            most = max(most, await churn(store, 0))
            await asyncio.sleep(0.001)
    finally:
        done.set()
    await reading
    assert most < 2000  # of the 4,400 written


async def test_a_read_that_holds_the_log_at_its_limit_is_ended(store, monkeypatch):
    monkeypatch.setattr(checkpointer, "LOG_LIMIT_BYTES", 300 * PAGE_BYTES)
    monkeypatch.setattr(snapshots, "LONG_READ_SECONDS", 0)
    snapshot = await asyncio.to_thread(store.snapshot)
    with snapshot as reader:
        assert await churn(store, 100) < 500
        with pytest.raises(StoreUnavailable, match="too much was written"):
            reader.get_entry("s", b"k")
    assert await store.read(lambda reader: reader.count_entries("s")) == 1


async def test_the_file_shrinks_in_the_background(tmp_path, monkeypatch):
    monkeypatch.setattr(vacuum, "LOOK_SECONDS", 0.01)
    store = SqliteStore(tmp_path, Clock())
    await store.transact(Claims(), lambda t: t.put_entries("big", [(b"k", bytes(20 << 20))]))
    await store.transact(Claims(), lambda t: t.put_entries("kept", [(b"k", b"v" * 100_000)]))
    await store.transact(Claims(), lambda t: t.drop_space("big"))
    await until(lambda: sum(path.stat().st_size for path in tmp_path.iterdir()) < 1 << 20)
    assert await store.read(lambda reader: reader.get_entry("kept", b"k")) == b"v" * 100_000
    await store.close()


async def test_a_space_without_a_table_reads_as_empty_while_others_are_made(store):
    done = threading.Event()

    def read():
        while not done.is_set():
            with store.snapshot() as reader:
                assert reader.get_entry("absent", b"k") is None

    reading = asyncio.gather(*(asyncio.to_thread(read) for _ in range(3)))
    try:
        for n in range(120):
            await store.transact(Claims(), lambda t, n=n: t.put_entries(f"s{n}", [(b"k", b"v")]))
    finally:
        done.set()
    await reading


@pytest.mark.parametrize("size", [5000, compression.LARGEST_BYTES, compression.LARGEST_BYTES + 1])
async def test_large_json_is_stored_compressed_and_reads_back_whole(store, size):
    body = b'"%b"' % (b"x" * (size - 2))
    writes = Writes.of([Document(key, 0, 1, 1, 0, 0, JSON, 0, b"", body) for key in "ab"])
    await store.transact(Claims(), lambda t: (t.create_collection(8), t.put_documents(8, writes)))
    with store.snapshot() as reader:
        found = [*reader.get(8, ["a"]).values(), *reader.get(8, ["a", "b"]).values()]
        stored = reader.connection.execute("SELECT max(length(body)) FROM documents_8").get
    assert [document.body for document in found] == [body] * 3
    assert (stored < size / 10) == (size <= compression.LARGEST_BYTES)
