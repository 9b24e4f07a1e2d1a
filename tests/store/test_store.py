"""The store's contract, checked against plain dictionaries."""

import asyncio
import random
from contextlib import suppress

import pytest

from tidemill.store import BINARY, DELETED, JSON, Claims, CollectionGone, Document, Page, Parts, Writes
from tidemill.store.interface import PAGE_BYTES

C = 8
NOW = 1000


def document(key, body=b"{}", kind=JSON, expiry=0, xattrs=b""):
    return Document(key, 0, 2**62 + len(key), 0, expiry, 7, kind, 2**40, xattrs, body)


async def write(store, *documents):
    claims = Claims({C: [d.key for d in documents]})
    return await store.transact(claims, lambda t: t.put_documents(C, Writes.of(documents)))


def feed(store, reader, limit=7):
    for partition in range(store.partitions):
        after = 0
        while page := reader.changes(C, partition, after, limit):
            assert page.seqs == sorted(page.seqs) and page.seqs[0] > after
            after = page.seqs[-1]
            yield from page.documents


@pytest.fixture(autouse=True)
async def collection(store):
    await store.transact(Claims(), lambda t: t.create_collection(C))


async def test_every_way_of_reading_agrees_with_a_model(store):
    rng = random.Random(1)
    keys = ["a", "A", "é", "😀", 'q"\\', "x\x1ey", "1", "1.0", *(f"k{n}" for n in range(60))]
    bodies = [
        (JSON, b' {"a" : 1.0}\n'),
        (JSON, '"é"'.encode()),
        (JSON, b"[%b1]" % (b'"long", ' * 500)),
        (JSON, b'"%b"' % rng.randbytes(1500).hex().encode()),
        (BINARY, b"\x01\x1e" * 1500),
        (BINARY, b""),
        (BINARY, b"\0\x1e\xff"),
        (DELETED, b""),
    ]
    model, revisions = {}, {}
    for _ in range(30):
        batch = []
        for key in rng.sample(keys, rng.randrange(1, 40)):
            kind, body = rng.choice(bodies)
            batch.append(document(key, body, kind, 0 if kind == DELETED else rng.choice([0, 0, 500, 2000])))
        for written, seq in zip(batch, await write(store, *batch), strict=True):
            written.seq = seq
            written.revision = revisions[written.key] = revisions.get(written.key, 0) + 1
            model[written.key] = written
    live = {key: d for key, d in model.items() if d.is_live(NOW)}

    def check(reader):
        assert reader.get(C, [*keys, "absent"]) == model
        assert {key: reader.get(C, [key])[key] for key in model} == model
        assert {d.key: d for d in feed(store, reader)} == model
        assert {d.key: d for page in reader.scan(C, NOW) for d in page.documents} == live
        bare = [
            pair
            for p in reader.scan(C, NOW, Parts(metadata=False))
            for pair in zip(p.keys, p.bodies, strict=True)
        ]
        assert dict(bare) == {key: d.body for key, d in live.items()}
        assert reader.key_range(C, NOW, "", None, 1000).keys == sorted(live, key=str.encode)
        assert reader.key_range(C, NOW, "k1", "k2", 1000).keys == sorted(k for k in live if "k1" <= k < "k2")
        assert reader.count(C, NOW) == len(live)
        assert sorted(reader.expiring(C, 1000)) == sorted((d.expiry, k) for k, d in model.items() if d.expiry)
        assert Page.of(list(model.values())).documents == list(model.values())

    await store.read(check)


async def test_entries_agree_with_a_model(store):
    rng = random.Random(2)
    model = {}

    def blob():
        return bytes(rng.choices(b"\0\x01a\xff", k=rng.randrange(5)))

    def change(transaction):
        added = {blob(): blob() for _ in range(40)}
        removed = [blob() for _ in range(10)]
        start, stop = sorted([blob(), blob()])
        transaction.delete_range("s", start, stop)
        transaction.put_entries("s", added.items())
        transaction.delete_entries("s", removed)
        for key in [key for key in model if start <= key < stop]:
            del model[key]
        model.update(added)
        for key in removed:
            model.pop(key, None)

    def check(reader):
        start, stop = sorted([blob(), blob()])
        expected = sorted(entry for entry in model.items() if start <= entry[0] < stop)
        assert list(reader.entries("s")) == sorted(model.items())
        assert list(reader.entries("s", start, stop, reverse=True)) == expected[::-1]
        assert reader.count_entries("s", start, stop) == len(expected)
        assert reader.get_entries("s", [*model, b"absent"]) == model
        assert list(reader.entries("S")) == []

    for _ in range(25):
        await store.transact(Claims(names=["s"]), change)
        await store.read(check)
    assert "s" in await store.read(lambda reader: reader.spaces())
    await store.transact(Claims(), lambda t: t.drop_space("s"))
    assert await store.read(lambda reader: reader.count_entries("s")) == 0


async def test_a_failed_transaction_leaves_nothing_and_spares_its_neighbours(store):
    def work(number, transaction):
        transaction.put_entries("s", [(bytes([number]), b"")])
        if number % 3 == 0:
            raise KeyError(number)

    jobs = [store.transact(Claims(), lambda t, n=n: work(n, t)) for n in range(30)]
    results = await asyncio.gather(*jobs, return_exceptions=True)
    assert [isinstance(result, KeyError) for result in results] == [n % 3 == 0 for n in range(30)]
    stored = await store.read(lambda reader: [key[0] for key, _ in reader.entries("s")])
    assert stored == [n for n in range(30) if n % 3]


async def test_a_seq_is_not_reused_after_a_purge(store):
    [first] = await write(store, document("k", b"", DELETED))
    partition = store.partition_of("k")
    assert (
        await store.transact(Claims(), lambda t: t.purge_tombstones(C, partition, first, 2**63 - 1, 10)) == 1
    )
    [second] = await write(store, document("k"))
    assert second > first


async def test_a_blind_write_keeps_only_system_xattrs(store):
    await write(
        store, document("k", xattrs=b'{"user":1,"_sys":{"n":[1.0,"x"]}}'), document("u", xattrs=b'{"a":1}')
    )
    await write(store, document("k", xattrs=None), document("u", xattrs=None), document("new", xattrs=None))
    found = await store.read(lambda reader: reader.get(C, ["k", "u", "new"]))
    assert {key: d.xattrs for key, d in found.items()} == {
        "k": b'{"_sys":{"n":[1.0,"x"]}}',
        "u": b"",
        "new": b"",
    }


async def test_pages_of_large_documents_stay_small(store):
    body = b'"%b"' % (b"x" * (PAGE_BYTES // 3))
    keys = [f"k{n}" for n in range(12)]
    await write(store, *(document(key, body) for key in keys))
    for pages in await store.read(lambda reader: [list(reader.scan(C, NOW)), list(reader.fetch(C, keys))]):
        assert sum(map(len, pages)) == 12
        assert max(len(page.body_column) for page in pages) <= PAGE_BYTES


async def test_a_dropped_collection_says_so(store):
    await store.transact(Claims(), lambda t: t.drop_collection(C))
    with pytest.raises(CollectionGone):
        await write(store, document("k"))
    with pytest.raises(CollectionGone):
        await store.read(lambda reader: reader.get(C, ["k"]))


async def test_long_entry_keys_keep_their_order(store):
    rng = random.Random(3)
    stems = [rng.randbytes(9000) for _ in range(3)]

    def key():
        return rng.choice(stems)[: rng.choice([5, 1023, 1024, 1025, 9000])] + rng.randbytes(rng.randrange(3))

    model = {key(): rng.randbytes(4) for _ in range(200)}
    await store.transact(Claims(names=["s"]), lambda t: t.put_entries("s", model.items()))

    def check(reader):
        assert reader.get_entries("s", list(model)) == model
        for _ in range(40):
            start, stop = sorted([key(), key()])
            expected = sorted(entry for entry in model.items() if start <= entry[0] < stop)
            assert list(reader.entries("s", start, stop)) == expected
            assert list(reader.entries("s", start, stop, reverse=True)) == expected[::-1]
            assert reader.count_entries("s", start, stop) == len(expected)

    await store.read(check)


async def test_of_two_writes_of_a_key_the_later_stays_and_both_count(store):
    await write(store, document("old"))
    batch = [document(key, b"%d" % n, xattrs=None) for n in range(3) for key in ("old", "new")]
    batch[1].xattrs = b'{"_kept":1,"lost":2}'
    seqs = await write(store, *batch)
    found = await store.read(lambda reader: reader.get(C, ["old", "new"]))
    assert {key: (d.body, d.revision, d.seq, d.xattrs) for key, d in found.items()} == {
        "old": (b"2", 4, seqs[-2], b""),
        "new": (b"2", 3, seqs[-1], b'{"_kept":1}'),
    }


@pytest.mark.parametrize("alone", [True, False])
async def test_a_failed_transaction_undoes_its_making_and_dropping_of_spaces(store, alone):
    def fail(transaction):
        transaction.put_entries("made", [(b"k", b"lost")])
        transaction.drop_space("dropped")
        assert transaction.get_entry("dropped", b"k") is None
        raise KeyError

    def use(transaction):
        transaction.put_entries("made", [(b"k", b"new")])
        return transaction.get_entry("made", b"k"), transaction.get_entry("dropped", b"k")

    claims = Claims(names=["s"])
    await store.transact(claims, lambda t: t.put_entries("dropped", [(b"k", b"old")]))
    jobs = [store.transact(claims, work) for work in [lambda t: None] * (not alone) + [fail]]
    assert isinstance((await asyncio.gather(*jobs, return_exceptions=True))[-1], KeyError)
    assert await store.transact(claims, use) == (b"new", b"old")


@pytest.mark.parametrize("bulky", [False, True])
async def test_batches_of_any_size_store_just_their_rows(store, bulky):
    for count in (1, 3, 513, 769, 1024, 1025):
        keys = [f"{count}-{n:04}" for n in range(count)]
        model = {key.encode(): b"last" for key in keys}
        entries = [(keys[0].encode(), b"replaced"), *model.items()]
        await write(store, *map(document, keys))

        def check(t, keys=keys, model=model, entries=entries):
            t.put_entries("s", entries, bulky=bulky)
            assert dict(t.entries("s")) == t.get_entries("s", list(model)) == model
            assert t.delete_entries("s", list(model)) == len(t.get(C, keys)) == len(keys)
            assert t.spaces() in ([], ["s"]) and t.count_entries("s") == 0

        await store.transact(Claims(names=["s"]), check)
    assert await store.read(lambda reader: reader.count(C, NOW)) == 3335


async def test_xattrs_count_toward_the_size_of_a_page(store):
    xattrs = b'{"a":"%b"}' % (b"x" * (PAGE_BYTES // 5))
    keys = [key for n in range(1000) if store.partition_of(key := f"k{n}") == 0][:12]
    await write(store, *(document(key, xattrs=xattrs) for key in keys))

    def check(reader):
        firsts = [reader.changes(C, 0, 0, 100), reader.key_range(C, NOW, "", None, 100)]
        firsts.append(reader.key_range(C, NOW, "", None, 100, Parts(bodies=False)))
        for page in [*firsts, *reader.scan(C, NOW), *reader.fetch(C, keys)]:
            assert 0 < len(page.xattrs_column) <= PAGE_BYTES
        assert [d.xattrs for d in reader.get(C, keys).values()] == [xattrs] * 12

    await store.read(check)


async def test_a_transaction_reads_an_entry_as_it_now_is(store):
    """The embedded store's writer remembers entries that it has read."""

    def undone(transaction):
        transaction.put_entries("s", [(b"k", b"undone")])
        assert transaction.get_entry("s", b"k") == b"undone"
        raise KeyError

    for change, expected in [
        (lambda t: t.put_entries("s", [(b"k", b"new")]), b"new"),
        (lambda t: t.put_entries("s", [(b"j", b""), (b"k", b"new")]), b"new"),
        (lambda t: t.put_entries("s", [(b"k", bytes(5000))]), bytes(5000)),
        (lambda t: t.delete_entries("s", [b"k"]), None),
        (lambda t: t.delete_range("s", b"", None), None),
        (lambda t: t.drop_space("s"), None),
        (undone, b"old"),
    ]:
        await store.transact(Claims(), lambda t: t.put_entries("s", [(b"k", b"old")]))
        assert await store.transact(Claims(), lambda t: t.get_entry("s", b"k")) == b"old"
        with suppress(KeyError):
            await store.transact(Claims(), change)
        assert await store.transact(Claims(), lambda t: t.get_entry("s", b"k")) == expected


async def test_a_transaction_knows_of_an_expiry_after_it_has_found_none(store):
    def expiring(transaction):
        return transaction.expiring(C, 1)

    def undone(transaction):
        transaction.put_documents(C, Writes.of([document("k")]))
        assert expiring(transaction) == []
        raise KeyError

    assert await store.transact(Claims(), expiring) == []
    await write(store, document("k", expiry=NOW))
    assert await store.transact(Claims(), expiring) == [(NOW, "k")]
    with pytest.raises(KeyError):
        await store.transact(Claims({C: ["k"]}), undone)
    assert await store.transact(Claims(), expiring) == [(NOW, "k")]
