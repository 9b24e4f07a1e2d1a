"""The follower loop takes each item exactly once and in order, whatever goes wrong."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing

import pytest
from servers import until

from tidemill.feed import ChangeFeed, Checkpoints, Conflict, Follower, OneByOne, Output, follower, pacing
from tidemill.store import JSON, Claims, Document, LeaseLost, StoreUnavailable, Writes, fault_points

C, ITEMS = 8, 400
STEPS = ("computed", "checkpointed", "committed")


class Simulation:
    """Two rivals follow one feed, and each notes the items that it commits under their numbers in turn."""

    def __init__(self, store, seed):
        self.store, self.rng = store, random.Random(seed)
        self.bad = set(self.rng.sample(range(ITEMS), 5))
        self.chances, self.faults = Counter(), Counter()

    def chance(self, fault, error):
        self.chances[fault] += 1
        if self.chances[fault] == 3 or self.rng.random() < 0.05:
            self.faults[fault] += 1
            raise error

    def crash(self, point):
        if point.startswith("f "):
            self.chance(point.removeprefix("f "), StoreUnavailable("crashed"))

    async def compute(self, batch):
        items = list(map(int, batch.page.bodies))
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        if len(items) > 1 and not self.bad.isdisjoint(items):
            self.faults["bad item"] += 1
            raise OneByOne
        self.chance("conflict in computing", Conflict())
        handled = self.rng.randint(1, len(items)) if self.rng.random() < 0.2 else len(items)
        outdates = self.rng.random() < 0.1

        def apply(transaction):
            first = transaction.count_entries("done")
            entries = [((first + n).to_bytes(4), b"%d" % item) for n, item in enumerate(items[:handled])]
            transaction.put_entries("done", entries)
            self.chance("conflict in committing", Conflict())
            self.chance("lost lease", LeaseLost())
            return outdates

        return Output(apply, Claims(names=["done"]), handled=handled)

    async def batches(self, size):
        async with aclosing(ChangeFeed(self.store, "f", [C]).batches(size)) as batches:
            async for batch in batches:
                self.chance("conflict in reading", Conflict())
                yield batch

    def start(self):
        started = Follower(self.store, "f", self, self.compute, ahead=3)
        started.start()
        return started

    async def run(self):
        store, rivals = self.store, [self.start(), self.start()]
        for first in range(0, ITEMS, 10):
            documents = [
                Document(f"k{n}", 0, 1, 1, 0, 0, JSON, 0, b"", b"%d" % n) for n in range(first, first + 10)
            ]
            await store.transact(Claims({C: None}), lambda t, it=documents: t.put_documents(C, Writes.of(it)))
            await asyncio.sleep(self.rng.random() / 100)
            if self.rng.random() < 0.2:
                await rivals.pop(0).stop()
                rivals.append(self.start())
            elif self.rng.random() < 0.2:
                held = store.leases.held
                store.leases.change({})
                await asyncio.sleep(0)
                store.leases.change(held)
        await until(lambda: store.read(ChangeFeed(store, "f", [C]).is_current))
        for rival in rivals:
            await rival.stop()


@pytest.mark.parametrize("seed", range(2))
async def test_each_item_commits_once_and_in_order(store, monkeypatch, caplog, seed):
    def begin(transaction):
        transaction.create_collection(C)
        Checkpoints("f").begin(transaction, [C])

    simulation = Simulation(store, seed)
    monkeypatch.setattr(fault_points, "observers", [simulation.crash])
    monkeypatch.setattr(follower, "FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(follower, "LEASE_LOST_SECONDS", 0.001)
    await store.transact(Claims(), begin)
    await simulation.run()
    done = await store.read(lambda reader: [int(item) for _, item in reader.entries("done")])
    assert sorted(done) == list(range(ITEMS))
    for partition in range(store.partitions):
        in_feed = [item for item in done if store.partition_of(f"k{item}") == partition]
        assert in_feed == sorted(in_feed)
    assert not any(record.exc_info for record in caplog.records)
    assert simulation.faults.keys() > {"bad item", "lost lease", "conflict in committing", *STEPS}


@pytest.mark.parametrize(("commit_seconds", "largest"), [(0.001, 12_000), (0.1, pacing.LARGEST_SLOW_BATCH)])
def test_slow_commits_keep_batches_from_growing_large(commit_seconds, largest):
    pacer = pacing.Pacer(ahead=1)
    for _ in range(12):
        size = min(pacer.next_size(contended=False), 3000)  # as a feed of kilobyte documents gives
        pacer.note_commit(size, size, 1e-6, commit_seconds)
    assert pacer.next_size(contended=False) == largest


def test_batches_run_singly_after_a_conflict_and_then_overlap_again():
    pacer = pacing.Pacer(ahead=3)
    pacer.note_conflict(100)
    assert (pacer.next_size(contended=False), pacer.ahead) == (50, 0)
    for _ in range(pacing.SERIAL_RUN_GROWTH):
        pacer.note_commit(50, 50, 1e-6, 1e-6)
    assert pacer.ahead == 3
