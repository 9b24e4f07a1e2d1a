"""Building a policy's table when several nodes share the store."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace
from servers import until

from tidemill.documents.database import Database
from tidemill.documents.mutations import Put
from tidemill.painless.errors import ElasticError
from tidemill.search.enrich import filling, policies
from tidemill.search.enrich.policy import Policy, Record
from tidemill.search.service import running_ingest
from tidemill.store.opening import open_store

POLICY = Policy("match", ["names"], ["k"], [], query={"match_none": {}}, live=True)


@pytest.fixture
async def start_node(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr(policies, "STALLED_BUILD_SECONDS", 1.5)
    hooks = {}

    class WatchedFiller(filling.Filler):
        def __init__(self, store, table, sources):
            passes, compiling = hooks[store]
            compiling()
            super().__init__(store, table, sources)
            self._tests = dict.fromkeys(self._tests, lambda live: {d.key for d in live if passes(d.key)})

    monkeypatch.setattr(policies, "Filler", WatchedFiller)
    async with AsyncExitStack() as running:

        async def start(passes=lambda key: True, compiling=lambda: None):
            store = await open_store(tmp_path, postgres_url)
            hooks[store] = passes, compiling
            running.push_async_callback(store.close)
            ingest = running_ingest(await Database.open(store), tmp_path)
            return await running.enter_async_context(ingest)

        yield start


async def test_a_build_that_passes_over_most_documents_is_left_alone(start_node, monkeypatch):
    monkeypatch.setattr(filling, "COMMIT_DOCUMENTS", 1)
    seen_by_bystander = []
    builder = await start_node(lambda key: time.sleep(0.1))
    await start_node(seen_by_bystander.append)
    names = await builder.directory.create("names")
    await builder.database.mutate(names.collection, [Put(str(n), b'{"k": 1}') for n in range(60)])
    await builder.policies.put("p", POLICY)
    assert seen_by_bystander == []


async def test_a_build_that_died_with_its_node_is_taken_over(start_node):
    survivor = await start_node()
    await survivor.policies.records.put("p", Record(POLICY, building="enrich/dead"))
    await until(lambda: survivor.policies.get("p").table)


async def test_an_execution_does_not_undo_a_replacement_that_overtook_it(start_node):
    held, overtaken = threading.Event(), threading.Event()

    def hold_up():
        if threading.current_thread() is not threading.main_thread():
            held.set()
            overtaken.wait(30)

    slow, quick = await start_node(compiling=hold_up), await start_node()
    names = await quick.directory.create("names")
    await quick.database.mutate_one(names.collection, Put("k", b'{"k": 1}'))
    await quick.policies.put("p", replace(POLICY, live=False))
    execution = asyncio.create_task(slow.policies.execute("p"))
    await until(held.is_set)
    await quick.policies.put("p", replace(POLICY, live=False, enrich_fields=["new"]), replace=True)
    overtaken.set()
    with pytest.raises(ElasticError, match="while it ran"):
        await execution
    assert quick.policies.get("p").policy.enrich_fields == ["new"]
