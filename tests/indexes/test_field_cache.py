"""A scan from cached fields gives what a scan of the store gives, whatever was written in between."""

import errno
import io
import os
import random
import tempfile

import pytest

from tidemill.documents.catalog import Keyspace
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.sweeper import Sweeper
from tidemill.query import field_cache
from tidemill.query.engine import Engine
from tidemill.query.request import Request
from tidemill.store import BINARY
from tidemill.values.json import dumps

VALUES = [None, True, 1, 1.0, 2**70, "a", "b", [1], {"x": [None]}]
TERMS = ["d.a", "d.a, d.b", "META(d).id, d.c", "META(d).id", "d.b.x"]
SCREENED = ["WHERE d.a = 1", "WHERE d.b < META(d).id"]


@pytest.fixture
async def engine(database, monkeypatch):
    monkeypatch.setattr(field_cache, "FEWEST_VERSIONS", 0)
    await database.catalog.ensure(Keyspace("b"))
    opened = await Engine.open(database)
    yield opened
    await opened.close()


@pytest.fixture
def cached_reads(monkeypatch):
    reads, read = [], field_cache.Segment.read
    monkeypatch.setattr(field_cache.Segment, "read", lambda *given: reads.append(1) or read(*given))
    return reads


def check(engine, reader, terms, where=""):
    def rows(limit):
        return sorted(map(repr, scan(engine, reader, f"SELECT {terms} FROM b d {where} {limit}")))

    assert rows("") == rows("LIMIT 1000000")  # A scan that may stop early reads the store.


@pytest.mark.parametrize("seed", range(3))
async def test_cached_scans_under_random_writes(database, engine, cached_reads, seed):
    chance, store = random.Random(seed), database.store
    collection = database.catalog.collection(Keyspace("b"))

    def mutation():
        key, luck = f"k{chance.randrange(200)}", chance.random()
        if luck < 0.15:
            return Remove(key)
        if luck < 0.2:
            return Put(key, b"\x1e", kind=BINARY) if luck < 0.17 else Put(key, b"[1]")
        body = dumps({name: chance.choice(VALUES) for name in "abc" if chance.random() < 0.8})
        return Put(key, body, expiry=int(store.clock.now()) + 500 if luck < 0.4 else 0)

    await database.mutate(collection, [mutation() for _ in range(300)])
    for _ in range(60):
        terms = chance.choice(TERMS)
        with store.snapshot() as older:
            older.heads(collection.id)
            await database.mutate(collection, [mutation() for _ in range(chance.choice([1, 3, 20]))])
            if chance.random() < 0.2:
                store.clock.advance(1000)
            if chance.random() < 0.3:
                await Sweeper(database).tidy()
            with store.snapshot() as newer:
                check(engine, newer, terms)
                check(engine, newer, "d, META(d).cas", chance.choice(SCREENED))
            check(engine, older, terms)
    assert len(cached_reads) > 40


async def test_fields_that_do_not_fit_are_tried_once(database, engine, cached_reads, monkeypatch):
    monkeypatch.setattr(field_cache, "CACHE_BYTES", 100)
    await put(database, [{"a": n} for n in range(100)])
    with database.store.snapshot() as reader:
        check(engine, reader, "d.a")
        assert not cached_reads
        check(engine, reader, "d.a")
        assert cached_reads
        cached_reads.clear()
        check(engine, reader, "d.a")
        assert not cached_reads


@pytest.fixture
def files(monkeypatch):
    """The temporary files that the cache has made."""
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **given: made.append(make(**given)) or made[-1])
    return made


async def put(database, documents, prefix="k"):
    mutations = [Put(f"{prefix}{n}", dumps(document)) for n, document in enumerate(documents)]
    await database.mutate(database.catalog.collection(Keyspace("b")), mutations)


def scan(engine, reader, statement="SELECT RAW d.a FROM b d"):
    for batch in engine.execution_in(reader, Request(statement, may=lambda *_: True)).batches():
        yield from batch


async def test_scans_side_by_side_fill_one_file(database, engine, files):
    await put(database, [{"a": n} for n in range(100)])
    with database.store.snapshot() as reader:
        scans = [scan(engine, reader) for _ in range(6)]
        firsts = [next(each) for each in scans]
        for first, rest in zip(firsts, scans, strict=True):
            assert sorted([first, *rest]) == list(range(100))
    assert len(files) == 1


async def test_a_fill_that_is_abandoned_closes_its_file_and_makes_way(database, engine, files):
    await put(database, [{"a": n} for n in range(100)])
    with database.store.snapshot() as reader:
        check(engine, reader, "d.a")
        next(abandoned := scan(engine, reader))
        abandoned.close()
        assert [file.closed for file in files] == [True]
        check(engine, reader, "d.a")
        assert [file.closed for file in files] == [True, False]


async def test_changes_that_do_not_fit_are_not_kept_in_memory(database, engine, files, monkeypatch):
    monkeypatch.setattr(field_cache, "CACHE_BYTES", 10_000)
    await put(database, [{"a": 1}])
    with database.store.snapshot() as reader:
        check(engine, reader, "d.a")
        check(engine, reader, "d.a")
    await put(database, [{"a": str(n) * 100} for n in range(200)], prefix="large")
    with database.store.snapshot() as reader:
        check(engine, reader, "d.a")
    assert {file.closed for file in files} == {True}


@pytest.mark.parametrize("room", [0, 50, 1000])
async def test_a_full_disk_changes_no_result(database, engine, monkeypatch, room):
    class Small(io.FileIO):
        def write(self, content):
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content[: room - self.tell()])

    def small_file(**_):
        with make() as file:
            return Small(os.dup(file.fileno()), "r+")

    make = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", small_file)
    for step in range(8):
        await put(database, [{"a": [step, n]} for n in range(10)], prefix=f"k{step}-")
        with database.store.snapshot() as reader:
            check(engine, reader, "d.a")
            check(engine, reader, "d", "WHERE d.a[1] = 3")


async def test_rows_that_share_a_cached_value_are_changed_apart(database, engine, cached_reads):
    await put(database, [{"a": {"x": [1]}, "n": n} for n in range(20)])
    statement = "SELECT d.a, d.n EXCLUDE CASE WHEN d.n = 0 THEN 'a.x' END FROM b d ORDER BY d.n"
    with database.store.snapshot() as reader:
        results = [list(scan(engine, reader, statement)) for _ in range(3)]
    assert cached_reads
    assert results == [[{"a": {"x": [1]} if n else {}, "n": n} for n in range(20)]] * 3
