"""Documents through the Couchbase Python SDK: single calls from one and many clients, and batches.

Every write is on disk before it is answered. CPU time is that of a whole process, with all its threads.
The SDK's tracing and metrics are off, which makes the client as cheap as it gets.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import psutil
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from servers import PASSWORD, USER

COLUMNS = ["Case", "Clients", "Ops/s", "Each call", "Server CPU µs/op", "Client CPU µs/op", "Peak MB"]


def measure(server, clients, call, arguments, operations):
    def one(argument):
        started = time.perf_counter()
        result = call(argument)
        assert result.all_ok if hasattr(result, "all_ok") else result.cas
        return time.perf_counter() - started

    def clocks():
        return (
            time.perf_counter(),
            sum(psutil.Process(server.process.pid).cpu_times()[:2]),
            time.process_time(),
        )

    with harness.PeakMemory(server) as memory, ThreadPoolExecutor(clients) as threads:
        before = clocks()
        shares = threads.map(lambda n: [one(argument) for argument in arguments[n::clients]], range(clients))
        seconds = [each for share in shares for each in share]
        wall, *cpu = (after - start for start, after in zip(before, clocks(), strict=True))
    costs = [f"{spent / operations * 1e6:.1f}" for spent in cpu]
    return [clients, f"{operations / wall:,.0f}", harness.latencies(seconds), *costs, memory.megabytes]


def run(size, padding, options):
    def document(key):
        return {"type": "order", "id": key, "total": int(key[-4:]) / 8, "note": padding}

    def batches(keys):
        return [keys[start : start + options.batch] for start in range(0, size, options.batch)]

    def with_bodies(keys):
        return [{key: document(key) for key in batch} for batch in batches(keys)]

    keys = [f"order::{number:09d}" for number in range(size)]
    shuffled = random.Random(0).sample(keys, size)
    few = shuffled[: options.calls]
    with harness.tidemill() as server:
        server.client.ensure("orders")
        login = ClusterOptions(
            PasswordAuthenticator(USER, PASSWORD), enable_tracing=False, enable_metrics=False
        )
        cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)
        orders = cluster.bucket("orders").default_collection()
        cases = [
            ("upsert_multi, ascending keys", 1, orders.upsert_multi, with_bodies(keys), size),
            ("upsert_multi, random keys", 1, orders.upsert_multi, with_bodies(shuffled), size),
            ("get_multi, random keys", 1, orders.get_multi, batches(shuffled), size),
        ]
        for clients in options.clients:
            cases.append(("get", clients, orders.get, few, len(few)))
            cases.append(("upsert", clients, lambda key: orders.upsert(key, document(key)), few, len(few)))
        rows = [[name, *measure(server, *case)] for name, *case in cases]
        cluster.close()
    title = (
        f"Python SDK, {size:,} documents of about {len(padding) + 70:,} bytes, batches of {options.batch:,}"
    )
    harness.show(title, COLUMNS, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="small documents; a fifth as many are 5 KB")
    parser.add_argument("--batch", type=int, default=1000, help="documents in each batch")
    parser.add_argument("--calls", type=int, default=10_000, help="single calls in each case")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 64], help="threads making single calls")
    options = parser.parse_args()
    run(options.size, "", options)
    run(options.size // 5, "lorem " * 830, options)


if __name__ == "__main__":
    main()
