"""The one transaction: what it read must stand at its commit, and it takes effect whole or not at all."""

import asyncio

import pytest

from tidemill.documents import locks
from tidemill.documents.catalog import Keyspace
from tidemill.documents.errors import Exists, Invalid
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.reads import TransactionConflict
from tidemill.documents.rules import json_writes
from tidemill.query.engine import Engine
from tidemill.query.request import Request
from tidemill.store import Claims


@pytest.fixture
async def things(database):
    collection = await database.catalog.ensure(Keyspace("b"))
    await database.mutate(collection, [Put("a", b'{"u":1}'), Put("b", b'{"u":2}')])
    return collection


async def bodies(database, collection, keys="abc"):
    return {key: found.body for key, found in (await database.get_many(collection, list(keys))).items()}


async def test_of_transactions_that_share_a_commit_only_the_stale_ones_fail(database, things):
    transactions = [database.begin() for _ in range(3)]
    for number, (transaction, key) in enumerate(zip(transactions, "aab", strict=True)):
        await transaction.mutate(things, [Put(key, b"%d" % number)])
    outcomes = await asyncio.gather(*(it.commit() for it in transactions), return_exceptions=True)
    assert [outcome and outcome.keys for outcome in outcomes] == [None, {things.id: {"a"}}, None]
    assert await bodies(database, things) == {"a": b"0", "b": b"2"}


async def test_it_reads_its_own_writes_and_stores_the_last_of_each_key(database, things):
    transaction = database.begin()
    inserts = [Put("c", b"1", mode="insert"), Put("c", b"2", mode="insert")]
    assert isinstance((await transaction.mutate(things, inserts))[1], Exists)
    await transaction.mutate(things, [Put("c", b"3"), Put("d", b"4"), Remove("d"), Put("b", b"5")])
    transaction.withdraw(things, "b")
    savepoint = transaction.savepoint()
    await transaction.mutate(things, [Remove("a")])
    assert set(await transaction.get(things, ["a", "c", "d"])) == {"c"}
    transaction.roll_back_to(savepoint)
    assert "c" not in await bodies(database, things)
    await transaction.commit()
    assert await bodies(database, things) == {"a": b'{"u":1}', "b": b'{"u":2}', "c": b"3"}
    assert sum(await database.store.read(lambda reader: reader.heads(things.id))) == 3


async def test_extra_work_that_fails_undoes_the_writes(database, things):
    def refuse(_):
        raise TransactionConflict({})

    transaction = database.begin()
    await transaction.write(things, json_writes(["c"], [b"1"]))
    transaction.also(refuse)
    with pytest.raises(TransactionConflict):
        await transaction.commit()
    assert "c" not in await bodies(database, things)
    with pytest.raises(Invalid):
        await database.begin().write(things, json_writes([""], [b"1"]))


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    ("change", "conflicts"),
    [
        (Put("c", b'{"u":1}'), True),
        (Put("b", b'{"u":1}'), True),
        (Put("a", b'{"u":3}'), True),
        (Remove("a"), True),
        (Put("c", b'{"u":3}'), False),
        (Put("b", b'{"u":3}'), False),
        (Remove("b"), False),
    ],
)
async def test_a_scan_conflicts_with_the_changes_that_touch_its_filter(
    database, things, index, change, conflicts, tmp_path
):
    engine = await Engine.open(database, tmp_path / "columns")
    indexing = asyncio.create_task(engine.indexes.run())
    if index:
        await engine.rows(Request("CREATE INDEX by_u ON b(u)", lambda *_: True))
    transaction = database.begin()
    counting = Request("SELECT RAW COUNT(*) FROM b WHERE u = $u", lambda *_: True, {"u": 1}, pending={})
    with engine.start(counting) as cursor:
        assert await cursor.next() == [1]
        transaction.reads.merge(cursor.outcome.reads)
    await database.mutate(things, [change])
    [outcome] = await asyncio.gather(transaction.commit(), return_exceptions=True)
    indexing.cancel()
    await asyncio.wait([indexing])
    await engine.close()
    assert (outcome and outcome.keys) == ({things.id: {change.key}} if conflicts else None)


async def test_an_application_outlasts_a_hold_that_is_always_fresh(database, things):
    later = database.clock.now() + 3600
    hold = {"a": locks.Lock(later, holder="f", since=later)}
    await database.store.transact(Claims(), lambda it: locks.put(it, things.id, hold))
    async with asyncio.timeout(30):
        await database.mutate_one(things, Put("a", b"1"))
        transaction = database.begin()
        await transaction.mutate(things, [Put("a", b"2")])
        await transaction.commit()
        assert (await database.lock(things, "a", 1)).body == b"2"


@pytest.mark.parametrize("stale", [None, "c"])
async def test_transactions_that_commit_together_succeed_or_fail_each_as_it_would_alone(database, stale):
    collection = await database.catalog.ensure(Keyspace("group"))
    transactions = [database.begin() for _ in range(5)]
    for number, (transaction, read, written) in enumerate(zip(transactions, "abcad", "abcdd", strict=True)):
        await transaction.get(collection, [read])
        await transaction.mutate(collection, [Put(written, b"%d" % number)])
    if stale:
        await database.mutate(collection, [Put(stale, b"9")])
    outcomes = await asyncio.gather(*(each.commit() for each in transactions), return_exceptions=True)
    assert [outcome is None for outcome in outcomes] == [True, True, not stale, False, True]
    stored = await database.get_many(collection, list("abcd"))
    assert [stored[key].body for key in "abcd"] == [b"0", b"1", b"9" if stale else b"2", b"4"]


async def test_upserts_store_nothing_if_a_key_is_locked_and_replace_no_expired_document(database, things):
    keys = ["a", "b", *map(str, range(100))]
    writes = json_writes(keys, [b"1"] * len(keys))
    lock = await database.lock(things, "a", 10)
    assert await database.upsert(things, writes) is None
    assert not await database.get_many(things, keys[2:])
    await database.unlock(things, "a", lock.cas)
    await database.mutate(things, [Put("b", b"2", expiry=1)])
    assert (await database.upsert(things, writes)).existed == [True] + [False] * 101
