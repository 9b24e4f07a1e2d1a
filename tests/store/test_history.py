"""Followers of every change, checked against a list of all that was written."""

import asyncio
import random
from contextlib import aclosing

import pytest

from tidemill.feed import ChangeFeed, Checkpoints, FeedId, Hold, history
from tidemill.store import (
    BINARY,
    DELETED,
    EXPIRED,
    JSON,
    NO_VERSION,
    Claims,
    Document,
    HistoryGone,
    Start,
    Writes,
)
from tidemill.store.interface import PAGE_BYTES

C = 8
EVERYTHING = Claims({C: None})


@pytest.fixture(autouse=True)
async def collection(store):
    await store.transact(Claims(), lambda t: t.create_collection(C))


def version(key, body=b"1", kind=JSON):
    return Document(key, 0, 1, 0, 0, 0, kind, 0, b"", b"" if kind >= DELETED else body)


async def write(store, *versions):
    seqs = await store.transact(EVERYTHING, lambda t: t.put_documents(C, Writes.of(versions)))
    for written, seq in zip(versions, seqs, strict=True):
        written.seq = seq


async def begin(store, name, **options):
    await store.transact(EVERYTHING, lambda t: Checkpoints(name).begin(t, [C], **options))


async def follow(store, name, size=100, most=1000):
    """Commit some batches, and return each change with the version before it and whether it is the latest."""
    feed, seen = ChangeFeed(store, name, [C], every_change=True), []
    async with aclosing(feed.batches(lambda: size)) as batches:
        while most and not await store.read(feed.is_current):
            batch, most = await anext(batches), most - 1
            before = await store.read(
                lambda r, b=batch: [d for page in b.previous(r) for d in page.documents]
            )
            for new, old in zip(batch.page.documents, before, strict=True):
                seen.append((new, old, new.seq not in batch.superseded))
            await store.transact(Claims(), lambda t, b=batch: b.finish(t, b.size))
    return seen


async def usage(store):
    await history.Trimmer(store).trim()
    return (await store.read(history.usage)).get(C)


def by_key(changes):
    return sorted(changes, key=lambda change: change[0].key)


@pytest.mark.parametrize("seed", range(2))
async def test_each_follower_gets_its_backfill_and_then_every_change(store, seed):
    rng, latest, owed, seen = random.Random(seed), {}, {}, {}
    for step in range(40):
        kinds = rng.choices([JSON, JSON, BINARY, DELETED, EXPIRED], k=rng.randint(1, 12))
        versions = [version(f"k{rng.randrange(10)}", b"%d" % rng.randrange(999), kind) for kind in kinds]
        await write(store, *versions)
        for new in versions:
            old = latest.get(new.key, NO_VERSION)
            new.revision, latest[new.key] = old.revision + 1, new
            for changes in owed.values() if min(new.kind, old.kind) < DELETED else ():
                changes.append((new, old))
        if step % 10 == 3:
            name, from_now = f"f{step}", step == 13
            await begin(store, name, every_change=True, from_now=from_now)
            owed[name] = [(it, NO_VERSION) for it in latest.values() if it.kind < DELETED and not from_now]
            seen[name] = []
        for name in owed:
            changes = await follow(store, name, rng.randint(1, 8), rng.randrange(3))
            assert all(is_latest == (new == latest[new.key]) for new, _, is_latest in changes)
            seen[name] += changes
        if step % 4 == 0:
            await usage(store)
    for name in owed:
        seen[name] += await follow(store, name)
        assert by_key(change[:2] for change in seen[name]) == by_key(owed[name])
    assert await usage(store) == (0, 0, dict.fromkeys(owed, 0))


async def test_old_versions_are_kept_only_while_they_are_held(store):
    await write(store, version("k"), version("k"))
    assert await usage(store) is None
    await begin(store, "paused", every_change=True)
    await write(store, version("k", b"22"), version("k", b"333"))
    assert await usage(store) == (2, len("k1" + "k22"), {"paused": 2})
    await store.transact(Claims(), Checkpoints("paused").forget)
    assert await usage(store) is None
    with pytest.raises(HistoryGone):
        await store.read(lambda reader: reader.every_change(C, store.partition_of("k"), 0, 10))


async def test_a_follower_that_turns_to_every_change_still_gets_the_deletions_it_is_owed(store):
    await begin(store, "f")
    await write(store, version("gone"), version("gone", kind=DELETED))
    await begin(store, "f", every_change=True)
    await begin(store, "f", every_change=True)
    assert [(new.key, new.kind) for new, _, _ in await follow(store, "f")] == [("gone", DELETED)]
    await begin(store, "f")
    assert await usage(store) is None


async def test_a_lapsed_cursor_is_refused_and_never_meets_a_gap(store):
    feeds = [FeedId(C, partition) for partition in range(store.partitions)]

    def resume(transaction):
        hold = Hold(Start(), until=store.clock.now() + 600)
        Checkpoints("cursor").resume(transaction, dict.fromkeys(feeds, 0), dict.fromkeys(feeds, hold))

    await store.transact(EVERYTHING, resume)
    await write(store, version("k", b"1"), version("k", b"2"))
    store.clock.advance(590)
    assert (await usage(store)).versions == 1
    await store.transact(EVERYTHING, resume)
    store.clock.advance(590)
    assert (await usage(store)).versions == 1
    store.clock.advance(20)
    assert await usage(store) is None
    assert await store.read(Checkpoints("cursor").load) == {}
    with pytest.raises(HistoryGone):
        await store.transact(EVERYTHING, resume)


async def test_a_purged_tombstone_takes_the_history_before_it_along(store):
    partition = store.partition_of("k")
    await store.transact(EVERYTHING, lambda t: t.keep_history(C))
    await write(store, version("k"), version("k", kind=DELETED))
    assert await store.transact(EVERYTHING, lambda t: t.purge_tombstones(C, partition, 2, 2, 10)) == 1
    with pytest.raises(HistoryGone):
        await store.read(lambda reader: reader.every_change(C, partition, 1, 10))


async def test_large_versions_come_in_small_pages(store):
    bodies = [b'"%b"' % (b"%d" % n * (PAGE_BYTES // 3)) for n in range(7)]
    await begin(store, "f", every_change=True)
    await write(store, *(version("k", body) for body in bodies))
    partition = store.partition_of("k")
    first = await store.read(lambda reader: reader.every_change(C, partition, 0, 100))
    before = await store.read(lambda reader: list(reader.previous(C, partition, range(1, 8))))
    assert max(len(page.body_column) for page in [first.page, *before]) <= PAGE_BYTES
    assert [body for page in before for body in page.bodies] == [b"", *bodies[:-1]]
    assert [new.body for new, _, _ in await follow(store, "f")] == bodies


async def test_history_is_trimmed_in_the_background(store, monkeypatch):
    monkeypatch.setattr(history, "TRIM_SECONDS", 0.01)
    trimming = asyncio.create_task(history.Trimmer(store).run())
    await begin(store, "f", every_change=True)
    await write(store, version("k"), version("k"))
    await follow(store, "f")
    async with asyncio.timeout(20):
        while (await store.read(history.usage))[C].versions:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    trimming.cancel()
