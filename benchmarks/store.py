"""The embedded store alone: durable batches of 1,000, each after a look-up of its keys."""

import argparse
import asyncio
import hashlib
import random
import tempfile
import time
from pathlib import Path

import psutil
from harness import show

from tidemill.feed import Checkpoints
from tidemill.store import JSON, WITHOUT_BODIES, Claims, Clock, Writes
from tidemill.store.sqlite import SqliteStore

COLLECTION, BATCH = 8, 1000
BODY = b'{"from":"203.0.113.0","to":"203.0.113.255","country":"NZ","registry":"apnic"}'
KEYS = {"ascending": "k{:012}".format, "random": lambda n: hashlib.md5(b"%d" % n).hexdigest()}


async def write(store, keys):
    def work(transaction):
        list(transaction.fetch(COLLECTION, keys, WITHOUT_BODIES))
        same = ([value] * len(keys) for value in (0, 0, 0, JSON, 0, None, BODY))
        transaction.put_documents(COLLECTION, Writes(keys, range(len(keys)), *same))

    await store.transact(Claims(), work)


async def measure(name, count, steps):
    started, cpu = time.perf_counter(), time.process_time()
    for step in steps:
        await step
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    memory = psutil.Process().memory_info().rss >> 20
    return name, f"{count / seconds:,.0f}/s", f"{cpu / count * 1e6:.1f}", memory


async def run(order, count, folder):
    key_of, chance = KEYS[order], random.Random(1)
    firsts = range(0, count, BATCH)

    def overwrites():
        return (write(store, list(map(key_of, chance.sample(range(count), BATCH)))) for _ in firsts)

    def point_reads():
        for key in map(key_of, chance.choices(range(count), k=20_000)):
            yield store.read(lambda reader, key=key: reader.get(COLLECTION, [key])[key], on_loop=True)

    store = SqliteStore(folder, Clock())
    await store.transact(Claims(), lambda transaction: transaction.create_collection(COLLECTION))
    inserts = (write(store, list(map(key_of, range(first, first + BATCH)))) for first in firsts)
    rows = [
        await measure(f"Inserts, {order} keys", count, inserts),
        await measure("Point reads", 20_000, point_reads()),
        await measure("Scattered overwrites", count, overwrites()),
    ]
    await store.transact(
        Claims(), lambda it: Checkpoints("paused").begin(it, [COLLECTION], every_change=True)
    )
    rows.append(await measure("The same, all held as history", count, overwrites()))
    await store.close()  # which leaves recent keys unmerged, as a kill does
    started = time.perf_counter()
    store = SqliteStore(folder, Clock())
    rows.append(("Opening again", f"{time.perf_counter() - started:.3f} s", "", ""))
    await store.close()
    return rows


async def load_and_settle(count, folder):
    """The CPU seconds of the store's own threads: to the last commit, and until every key is merged."""
    store, chance = SqliteStore(folder, Clock()), random.Random(1)
    await store.transact(Claims(), lambda transaction: transaction.create_collection(COLLECTION))
    started = time.process_time() - time.thread_time()
    for _ in range(count // BATCH):
        await write(store, [f"{chance.getrandbits(128):032x}" for _ in range(BATCH)])
    loading = time.process_time() - time.thread_time() - started
    lag = "SELECT seq - indexed FROM heads WHERE collection = ?"
    while await store.read(lambda it: it.connection.execute(lag, [COLLECTION]).get, on_loop=True):  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    seconds = time.process_time() - time.thread_time() - started
    await store.close()
    return loading, seconds


def growth(count):
    costs = {}
    for size in (count, 10 * count):
        with tempfile.TemporaryDirectory() as folder:
            costs[size] = asyncio.run(load_and_settle(size, Path(folder)))
    rows = [
        (name, *(f"{costs[size][n] / size * 1e6:.2f}" for size in costs), f"{large / small:.1f}")
        for n, (name, small, large) in enumerate(
            zip(["The last commit", "The last merge"], *costs.values(), strict=True)
        )
    ]
    columns = ["Until", *(f"CPU µs each of {size:,}" for size in costs), "Times the CPU"]
    show("The embedded store, new random keys", columns, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000, help="a multiple of 1,000")
    parser.add_argument("--growth", action="store_true", help="load that many keys, then ten times as many")
    options = parser.parse_args()
    count, rows = options.documents, []
    if options.growth:
        growth(count)
        return
    for order in KEYS:
        with tempfile.TemporaryDirectory() as folder:
            rows += asyncio.run(run(order, count, Path(folder)))
    show(f"The embedded store, {count:,} documents", ["Work", "Rate", "CPU µs each", "MB after"], rows)


if __name__ == "__main__":
    main()
