import random
import threading
from contextlib import closing
from itertools import takewhile

import apsw
import postgres
import pytest
from handlers import Project
from servers import ServerProcess

from tidemill.backup import archive
from tidemill.backup.checking import check_backup, check_folder
from tidemill.backup.migration import migrate
from tidemill.backup.restoring import restore_folder, restore_postgres
from tidemill.documents.database import Database
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.sweeper import Sweeper
from tidemill.feed import Changes, Checkpoints, checkpoints, history
from tidemill.store import BINARY, Claims, StoreError
from tidemill.store.opening import open_store

COUNT = """
function OnUpdate(doc, meta) {
    dst.total = {n: (dst.total?.n ?? 0) + 1};
    if (doc.remind) createTimer(remind, new Date(Date.now() + 86400000), meta.id, {});
}
function remind() {}
"""
VIEW = "/_p/views/shop/scopes/s/collections/src/_design/d"


@pytest.fixture(params=["embedded", "postgres"])
def new_url(request):
    """Gives the URL of one more empty store, which is None for the embedded one."""
    if request.param == "embedded":
        return lambda: None
    request.getfixturevalue("postgres_url")
    return postgres.shared().new_database


def test_a_backup_taken_under_writes_restores_one_instant(tmp_path, new_url):
    file, stop = tmp_path / "backup", threading.Event()
    with ServerProcess(tmp_path / "old", env={"TIDEMILL_STORE": new_url() or ""}) as old:
        shop = Project(old.client, "shop")
        shop.deploy(COUNT)
        shop.query("CREATE INDEX by_n ON src(n)")
        views = {"all": {"map": "function (doc) { emit(doc.n) }", "reduce": "_count"}}
        old.client.call("PUT", VIEW, json={"views": views})
        shop.put("src/first", {"n": -1, "remind": True})
        shop.put("aux/binary", b"\x00\x1e\xff")
        shop.settle()

        def write():
            for n in takewhile(lambda _: not stop.wait(0.005), range(1, 1_000_000)):
                shop.put(f"src/{n}", {"n": n})

        writer = threading.Thread(target=write)
        writer.start()
        try:
            saved = old.run("backup", file)
        finally:
            stop.set()
            writer.join()
        assert saved.returncode == 0, saved.stderr
        assert file.stat().st_mode & 0o077 == 0
        assert "never replaces" in old.run("backup", file).stderr

    new = ServerProcess(
        tmp_path / "new", env={"TIDEMILL_STORE": new_url() or "", "TIDEMILL_PASSWORD": "unused"}
    )
    restored = new.run("restore", file, "--data", new.data)
    assert restored.returncode == 0, restored.stderr
    assert "already holds" in new.run("restore", file, "--data", new.data).stderr
    with new:
        shop = Project(new.client, "shop")
        count = shop.count("src")
        assert count > 1
        assert shop.query("SELECT RAW max(n) FROM src") == [count - 1]
        shop.put("src/last", {"n": -2})
        shop.settle()
        assert shop.get("dst/total") == {"n": count + 1}
        assert shop.get("aux/binary") == b"\x00\x1e\xff"
        assert shop.stats()["timers"] == 1
        assert shop.query("SELECT RAW count(n) FROM src USE INDEX (by_n) WHERE n > -9") == [count + 1]
        assert new.client.call("GET", VIEW + "/_view/all")["rows"][0]["value"] == count + 1


async def fill(store):
    database = await Database.open(store)
    await database.catalog.create_bucket("b")
    [collection] = database.catalog.collections.values()
    await store.transact(
        Claims(), lambda it: Checkpoints("all").begin(it, [collection.id], every_change=True)
    )
    await database.mutate(collection, [Put(f"k{n % 70}", b'{"n": %d}' % n) for n in range(100)])
    await database.mutate(collection, [Remove("k3"), Put("k4", b"\xff", BINARY)])
    await store.transact(Claims(), lambda it: Checkpoints("f").begin(it, [collection.id], from_now=True))
    return database


def records(store):
    with store.snapshot() as reader:
        return list(archive.records_of(reader, archive.Header(1, 1, store.partitions, 0)))


async def save(file, folder, url=None):
    store = await open_store(folder, url)
    await fill(store)
    saved = records(store)
    await store.close()
    file.write_bytes(b"".join(archive.encode(saved)))
    return saved


async def test_a_restored_store_equals_the_original(tmp_path, new_url):
    file, folder, url = tmp_path / "backup", tmp_path / "new", new_url()
    saved = await save(file, tmp_path / "old", new_url())
    if url:
        with pytest.raises(StoreError, match="--store"):
            await restore_folder(file, folder)
    contents = await (restore_postgres(file, url) if url else restore_folder(file, folder))
    store = await open_store(folder, url)
    restored, [usage] = records(store), (await store.read(history.usage)).values()
    await store.close()
    assert (contents.documents, restored, usage.versions) == (69, saved, 32)


async def test_history_and_holds_move_to_postgres(tmp_path, postgres_url):
    async def owed(store, follower):
        """Each change that the follower has yet to get, with the body before it, in order for each key."""

        def read(reader):
            found, positions = [], Checkpoints(follower).load(reader)
            for feed_id, hold in Checkpoints(follower).holds(reader).items():
                after = positions[feed_id]
                while after < reader.heads(feed_id.collection)[feed_id.partition]:
                    read = reader.every_change(*feed_id, after, 1000, hold.start)
                    pages = Changes(Checkpoints(follower), feed_id, after, read).previous(reader)
                    before = [body for page in pages for body in page.bodies]
                    found += zip(read.page.keys, read.page.bodies, before, strict=True)
                    after = read.end
            return sorted(found, key=lambda change: change[0])

        return await store.read(read)

    old = await open_store(tmp_path)
    database = await fill(old)
    [collection] = database.catalog.collections.values()
    await old.transact(Claims(), lambda it: Checkpoints("late").begin(it, [collection.id], every_change=True))
    await database.mutate(collection, [Put("k5", b"1"), Remove("k5"), Put("k5", b"2")])
    expected = [await owed(old, follower) for follower in ("all", "late")]
    await old.close()
    assert (await migrate(tmp_path, postgres_url, 4, lambda _: None)).documents == 69
    new = await open_store(tmp_path, postgres_url)
    assert [await owed(new, follower) for follower in ("all", "late")] == expected
    await new.close()
    assert list(map(len, expected)) == [105, 69 + 3]


async def test_any_damage_to_a_backup_is_noticed(tmp_path):
    file, chance = tmp_path / "backup", random.Random(1)
    await save(file, tmp_path / "old")
    whole = file.read_bytes()
    damaged = [whole + b"\0", b""]
    for place in chance.sample(range(len(whole) - 8), 150):
        damaged += [whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]]
    for data in damaged:
        file.write_bytes(data)
        with pytest.raises(StoreError):
            check_backup(file)
    with pytest.raises(archive.Damaged):
        await restore_folder(file, tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("harm", "finding"),
    [
        ("UPDATE documents_8 SET body = CAST('{' AS BLOB) WHERE key = 'k5'", "'k5' is no longer JSON"),
        ("UPDATE heads SET seq = 5 WHERE collection = 8", "beyond the end"),
        (f"""UPDATE "space:{b"checkpoints".hex()}" SET value = CAST('999' AS BLOB)""", "checkpoint of all"),
        ("UPDATE heads SET indexed = seq WHERE collection = 8", "key index of collection 8"),
        (None, "damaged"),
    ],
)
async def test_check_finds_damage_in_a_data_folder(tmp_path, harm, finding):
    await save(tmp_path / "backup", tmp_path)
    assert check_folder(tmp_path).documents == 69
    path = tmp_path / "tidemill.db"
    if harm:
        with closing(apsw.Connection(str(path))) as connection:
            connection.execute(harm)
    else:
        path.write_bytes(path.read_bytes()[:-8192] + b"\xaa" * 8192)
    with pytest.raises(archive.Damaged, match=finding):
        check_folder(tmp_path)


@pytest.mark.skipif(postgres.EVERYWHERE, reason="needs a data folder")
def test_check_works_beside_a_running_server(server, bucket):
    server.client.put(bucket, "k", {})
    assert "is sound" in server.run("check", server.data).stdout


async def test_checkpoints_go_with_their_collection(store):
    database = await fill(store)
    await Sweeper(database).tidy()
    assert await store.read(checkpoints.slowest)
    await database.catalog.drop_bucket("b")
    await Sweeper(database).tidy()
    assert not await store.read(checkpoints.slowest)
