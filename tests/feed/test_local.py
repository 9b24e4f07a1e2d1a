"""A local follower's copy equals its collection, whatever happens to its files or to the store."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import pytest

from tidemill.documents.catalog import Keyspace
from tidemill.documents.database import Database
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.sweeper import Sweeper
from tidemill.feed import local
from tidemill.feed.local_followers import LocalFollowers
from tidemill.store import DELETED
from tidemill.store.opening import open_store


class Bodies:
    def __init__(self, folder):
        self.file, self.bodies, self.added = folder / "copy.json", {}, 0

    def load(self):
        if not self.file.exists():
            return None
        checkpoint, self.bodies = json.loads(self.file.read_text())
        return checkpoint.encode()

    def add(self, partition, page):
        for version in page.documents:
            self.added += 1
            self.bodies.pop(version.key, None)
            if version.kind < DELETED:
                self.bodies[version.key] = int(version.body)

    def commit(self, checkpoint):
        self.file.write_text(json.dumps([checkpoint.decode(), self.bodies]))

    def count(self):
        return len(self.bodies)

    def close(self):
        pass


@asynccontextmanager
async def running(store, folder, budget=1 << 30):
    followers = LocalFollowers(store, folder / "copies", budget)
    task = asyncio.create_task(followers.run())
    await asyncio.sleep(0)
    try:
        yield followers
    finally:
        task.cancel()
        await asyncio.wait([task])


async def write(database, name="shop", **bodies):
    collection = await database.catalog.ensure(Keyspace(name))
    changes = [Remove(key) if body is None else Put(key, b"%d" % body) for key, body in bodies.items()]
    await database.mutate(collection, changes)
    return collection.id


async def copy_after_restart(store, folder, collection, version=""):
    async with running(store, folder) as followers:
        return await store.read(followers.of(collection, Bodies, version=version).catch_up)


async def test_a_restart_goes_on_from_the_checkpoint(database, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "PAGE_ROWS", 2)
    monkeypatch.setattr(local, "COMMIT_CHANGES", 3)
    many = {f"k{n}": n for n in range(300)}
    shop = await write(database, **many)
    assert (await copy_after_restart(database.store, tmp_path, shop)).bodies == many
    await write(database, k0=None, new=1)
    del many["k0"]
    copy = await copy_after_restart(database.store, tmp_path, shop)
    assert (copy.bodies, copy.added) == (many | {"new": 1}, 2)


@pytest.mark.parametrize("mishap", ["damage", "purge", "version"])
async def test_a_copy_that_no_longer_fits_is_rebuilt(database, tmp_path, mishap):
    shop = await write(database, a=1, b=2, c=3)
    await copy_after_restart(database.store, tmp_path, shop)
    await write(database, a=None)
    if mishap == "damage":
        next(tmp_path.rglob("copy.json")).write_text("[")
    elif mishap == "purge":
        database.clock.advance(3600)
        await Sweeper(database).tidy()
    copy = await copy_after_restart(database.store, tmp_path, shop, "2" if mishap == "version" else "")
    assert copy.bodies == {"b": 2, "c": 3}
    assert copy.added >= 2


async def test_the_files_of_another_store_are_not_believed(tmp_path):
    for body in (1, 2):
        store = await open_store(tmp_path / f"store{body}")
        shop = await write(await Database.open(store), a=body)
        assert (await copy_after_restart(store, tmp_path, shop)).bodies == {"a": body}
        await store.close()


@pytest.mark.parametrize("later_writes", [0, 5])
async def test_a_copy_forgets_what_a_restored_store_never_had(tmp_path, later_writes):
    documents = {f"k{n}": n for n in range(100)}
    store = await open_store(tmp_path / "store")
    shop = await write(await Database.open(store), **documents)
    await store.close()
    shutil.copytree(tmp_path / "store", tmp_path / "restored")

    store = await open_store(tmp_path / "store")
    await write(await Database.open(store), k1=-1, k2=-2)
    await copy_after_restart(store, tmp_path, shop)
    await store.close()

    store = await open_store(tmp_path / "restored")
    database = await Database.open(store)
    for _ in range(later_writes):
        await write(database, k3=3)
    copy = await copy_after_restart(store, tmp_path, shop)
    await store.close()
    assert copy.bodies == documents


async def test_dropped_and_least_recently_used_copies_go(database, tmp_path):
    async with running(database.store, tmp_path, budget=1) as followers:
        old, new = await write(database, "old", a=1), await write(database, "new", a=1)
        for collection in (old, new):
            database.clock.advance(10)
            await database.store.read(followers.of(collection, Bodies).catch_up)
        await asyncio.to_thread(followers.tidy)
        assert (followers.has(old), followers.has(new)) == (False, True)
        await database.catalog.drop_bucket("new")
        await asyncio.to_thread(followers.tidy)
        assert not list(tmp_path.rglob("copy.json"))


async def test_nodes_that_share_a_data_folder_keep_apart(store, tmp_path):
    async with running(store, tmp_path) as one, running(store, tmp_path) as other:
        assert one.folder != other.folder
