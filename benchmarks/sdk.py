"""Documents through the Couchbase Python SDK: the latency of single calls, and the throughput of batches.

Every write is on disk before it is answered. CPU time is that of the whole process, with all its threads.
The SDK's tracing and metrics are off, which makes the client as cheap as it gets.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from rich.console import Console
from rich.table import Table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import PASSWORD, USER, ServerProcess

DOCUMENTS_PER_SINGLE_CALL = 50


def document(number):
    return {"type": "order", "number": number, "customer": f"customer-{number % 997}", "total": number / 8}


def measure(server, call, arguments, operations):
    """A row of figures for one call with each of the arguments."""
    process = psutil.Process(server.process.pid)
    server_before, client_before = sum(process.cpu_times()[:2]), time.process_time()
    seconds = []
    for argument in arguments:
        start = time.perf_counter()
        result = call(argument)
        seconds.append(time.perf_counter() - start)
        assert result.all_ok if hasattr(result, "all_ok") else result.cas
    client_cpu, server_cpu = time.process_time() - client_before, sum(process.cpu_times()[:2]) - server_before
    return [
        f"{operations / sum(seconds):,.0f}",
        f"{statistics.median(seconds) * 1e3:.2f}",
        f"{sorted(seconds)[len(seconds) * 99 // 100] * 1e3:.2f}",
        f"{server_cpu / operations * 1e6:.1f}",
        f"{client_cpu / operations * 1e6:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200_000, help="documents in each batched case")
    parser.add_argument("--batch", type=int, default=1000, help="documents in each batch")
    options = parser.parse_args()
    size = options.size

    keys = [f"order::{number:09d}" for number in range(size)]
    shuffled = random.Random(0).sample(keys, size)
    few = shuffled[: max(size // DOCUMENTS_PER_SINGLE_CALL, 1)]

    def batches(keys):
        return [keys[start : start + options.batch] for start in range(0, size, options.batch)]

    def with_bodies(keys):
        return [{key: document(int(key[-9:])) for key in batch} for batch in batches(keys)]

    columns = ["Case", "Ops/s", "Median ms", "p99 ms", "Server µs/op", "Client µs/op"]
    table = Table(*columns, title=f"Python SDK, {size:,} documents, batches of {options.batch:,}")
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        server.client.ensure("orders")
        login = ClusterOptions(
            PasswordAuthenticator(USER, PASSWORD), enable_tracing=False, enable_metrics=False
        )
        cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)
        orders = cluster.bucket("orders").default_collection()
        cases = [
            ("upsert_multi, new keys", orders.upsert_multi, with_bodies(keys), size),
            ("upsert_multi, random keys", orders.upsert_multi, with_bodies(shuffled), size),
            ("get_multi, random keys", orders.get_multi, batches(shuffled), size),
            ("get", orders.get, few, len(few)),
            ("upsert", lambda key: orders.upsert(key, document(0)), few, len(few)),
        ]
        for name, *case in cases:
            table.add_row(name, *measure(server, *case))
        cluster.close()
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
