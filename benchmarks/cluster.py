"""Functions on the PostgreSQL store: a backfill on one node, and a handler that waits on HTTP on several.

uv run python benchmarks/cluster.py [--documents N] [--bytes N] [--random-keys] [--calls N]
"""

import argparse
import random
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import harness
import psycopg
from handlers import Project
from harness import cpu_seconds
from postgres import Postgres
from servers import eventually

CALL_SECONDS = 0.2
ENRICH = "function OnUpdate(doc, meta) { doc.total = doc.price * doc.count; dst[meta.id] = doc; }"
CALL = "function OnUpdate(doc, meta) { dst[meta.id] = curl('GET', slow, {}).status; }"


class Slow(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(CALL_SECONDS)
        self.send_response_only(204)
        self.end_headers()


def orders(count, size=0, random_keys=False):
    rng = random.Random(1)
    for number in range(count):
        key = f"{rng.getrandbits(64):016x}" if random_keys else f"order-{number:010}"
        yield key, {"price": number % 997, "count": number % 7, "note": rng.randbytes(size // 2).hex()}


def wait_until_handled(project, count):
    """Returns how many documents have been handled, and when."""
    while (handled := project.stats()["on_update_success"]) < count:
        time.sleep(0.1)
    return handled, time.perf_counter()


def backfill(database, options):
    url, count = database.new_database(), options.documents
    with harness.tidemill("--store", url) as node, psycopg.connect(url, autocommit=True) as direct:
        project = Project(node.client, "b")
        loading = harness.load(
            node, project.keyspace("src"), orders(count, options.bytes, options.random_keys)
        )
        direct.execute("CHECKPOINT")
        pids = [node.process.pid, database.pid]
        before = list(map(cpu_seconds, pids))
        with harness.PeakMemory(node) as memory:
            started = time.perf_counter()
            project.deploy(ENRICH)
            seconds = wait_until_handled(project, count)[1] - started
        node_cpu, database_cpu = (cpu_seconds(pid) - spent for pid, spent in zip(pids, before, strict=True))
        assert project.count("dst") == count
        [(stored,)] = direct.execute("SELECT pg_total_relation_size('tidemill.documents')")
    rows = [
        ("Import", f"{count / loading:,.0f} documents/s"),
        ("Function backfill", f"{count / seconds:,.0f} documents/s"),
        ("CPU of the node and its workers", f"{node_cpu / count * 1e6:.1f} µs a document"),
        ("CPU of PostgreSQL", f"{database_cpu / count * 1e6:.1f} µs a document"),
        ("Peak memory of the node", f"{memory.megabytes} MB"),
        ("Disk, with indexes", f"{stored / count / 2:,.0f} bytes a document"),
    ]
    harness.show(f"One node on PostgreSQL, {count:,} documents", ["Measure", "Result"], rows)


def call_rate(database, endpoint, size, calls):
    url = database.new_database()
    with ExitStack() as running:
        nodes = [running.enter_context(harness.tidemill("--store", url)) for _ in range(size)]
        project = Project(nodes[0].client, "b")
        harness.load(nodes[0], project.keyspace("src"), orders(calls))
        eventually(
            lambda: [len(n["partitions"]) for n in project.client.call("GET", "/tidemill/nodes")["nodes"]],
            [16 // size] * size,
        )
        slow = {"value": "slow", "hostname": endpoint, "auth_type": "no-auth"}
        project.deploy(CALL, curl=[slow], worker_count=2)
        # The steady rate: once all workers have started, and before any node runs out of documents.
        first, started = wait_until_handled(project, calls * 0.15)
        last, ended = wait_until_handled(project, calls * 0.85)
        wait_until_handled(project, calls)
        assert project.query("SELECT RAW COUNT(*) FROM dst WHERE dst = 204") == [calls]
    return (last - first) / (ended - started)


def scaling(database, calls):
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as endpoint:
        threading.Thread(target=endpoint.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{endpoint.server_port}"
        rates = {size: call_rate(database, url, size, calls * size) for size in (1, 2, 4)}
        endpoint.shutdown()
    harness.show(
        f"A handler whose HTTP call takes {CALL_SECONDS * 1000:.0f} ms, 2 workers a node",
        ["Nodes", "Documents/s", "Against one node"],
        [(size, f"{rate:.1f}", f"{rate / rates[1]:.2f}") for size, rate in rates.items()],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000, help="for the backfill; 0 leaves it out")
    parser.add_argument("--bytes", type=int, default=0, help="of padding in each document")
    parser.add_argument("--random-keys", action="store_true")
    parser.add_argument("--calls", type=int, default=120, help="for each node; 0 leaves the scaling out")
    options = parser.parse_args()
    with Postgres(shared_buffers="1GB", max_wal_size="8GB") as database:
        if options.documents:
            backfill(database, options)
        if options.calls:
            scaling(database, options.calls)


if __name__ == "__main__":
    main()
