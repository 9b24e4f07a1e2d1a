"""What only the embedded store has: its write-ahead log."""

import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tidemill.store import Claims, Clock, StoreUnavailable
from tidemill.store.sqlite import SqliteStore, checkpointer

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
