"""SQL++ beside PostgreSQL's jsonb: the same documents, indexes and questions, and the answers must agree.

Each client keeps one loopback connection and sends parameters, not new text. A time runs from sending the
request to having the parsed rows. The first call is shown too, because Tidemill keeps the fields of a scan
that is repeated; PostgreSQL has its tables in memory throughout.
"""

import argparse
import gc
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import IPv4Address
from itertools import chain
from typing import NamedTuple

import harness
import psutil
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from datasets import IP_RANGES
from servers import PASSWORD, USER

from tidemill.values.json import dumps, loads

ORDERS_PER_CUSTOMER = 50
LOOK_UPS = 2000
SCANS = 7
CLIENTS = 64
STATUSES = ["new", "paid", "packed", "sent", "returned"]


class Workload(NamedTuple):
    name: str
    sqlpp: str
    sql: str
    calls: list[list]
    """The arguments of each call."""
    clients: int = 1


def orders(count, note_bytes=0):
    chance = random.Random(1)
    for n, number in enumerate(chance.sample(range(count), count)):
        order = {
            "number": number,
            "customer": f"c{chance.randrange(count // ORDERS_PER_CUSTOMER)}",
            "status": chance.choice(STATUSES),
            "cents": chance.randrange(100_000),
            "placed": f"2024-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            "tags": chance.sample(["gift", "bulk", "rush", "repeat"], 2),
        }
        if note_bytes:
            order["note"] = chance.randbytes(note_bytes // 2).hex()
        yield f"o{n:08}", order


def customers(count):
    for n in range(count // ORDERS_PER_CUSTOMER):
        yield f"c{n}", {"name": f"Customer {n}", "region": n % 40}


def ip_ranges():
    for key, real in harness.real_ranges():
        low, high = (int(IPv4Address(real[end])) for end in ("from", "to"))
        yield key, {"low": low, "high": high, "country": real["country"]}


def workloads(count):
    chance = random.Random(2)
    starts = [chance.randrange(count) for _ in range(LOOK_UPS)]
    point = Workload(
        "Point look-up by index",
        "SELECT RAW [id, cents] FROM orders WHERE number = $1",
        "SELECT key, (body->'cents')::int FROM orders WHERE (body->'number')::bigint = %s",
        [[start] for start in starts],
    )
    return [
        Workload(
            "Point look-up by key",
            "SELECT RAW [id, cents] FROM orders USE KEYS $1",
            "SELECT key, (body->'cents')::int FROM orders WHERE key = %s",
            [[f"o{start:08}"] for start in starts],
        ),
        point,
        point._replace(name=f"The same from {CLIENTS} clients", calls=point.calls * 8, clients=CLIENTS),
        Workload(
            "Range of 1,000 by index",
            "SELECT RAW [id, cents] FROM orders WHERE number BETWEEN $1 AND $2",
            "SELECT key, (body->'cents')::int FROM orders WHERE (body->'number')::bigint BETWEEN %s AND %s",
            [[start, start + 999] for start in starts[:100]],
        ),
        Workload(
            "Filtered scan",
            "SELECT RAW [id, cents] FROM orders WHERE status = $1 AND cents < 500",
            "SELECT key, (body->'cents')::int FROM orders "
            "WHERE body->>'status' = %s AND (body->'cents')::int < 500",
            [[STATUSES[n % len(STATUSES)]] for n in range(SCANS)],
        ),
        Workload(
            "GROUP BY",
            "SELECT RAW [placed, COUNT(*), SUM(cents)] FROM orders GROUP BY placed",
            "SELECT body->>'placed', count(*), sum((body->'cents')::int) FROM orders GROUP BY 1",
            [[]] * SCANS,
        ),
        Workload(
            "Join every order, and group",
            "SELECT RAW [c.region, SUM(o.cents)] FROM orders o JOIN customers c ON c.id = o.customer "
            "GROUP BY c.region",
            "SELECT (c.body->'region')::int, sum((o.body->'cents')::int) FROM orders o "
            "JOIN customers c ON c.body->>'id' = o.body->>'customer' GROUP BY 1",
            [[]] * SCANS,
        ),
        Workload(
            "Whole documents by a filter",
            "SELECT RAW [id, OBJECT_LENGTH(orders)] FROM orders WHERE cents = $1",
            "SELECT key, (SELECT count(*) FROM jsonb_object_keys(body)) FROM orders "
            "WHERE (body->'cents')::int = %s",
            [[n] for n in range(SCANS)],
        ),
        Workload(
            "Search in arrays",
            "SELECT RAW [COUNT(*)] FROM orders WHERE ANY tag IN tags SATISFIES tag = $1 END",
            "SELECT count(*) FROM orders WHERE body->'tags' ? %s",
            [["rush"]] * SCANS,
        ),
        Workload(
            "Top ten",
            "SELECT RAW [cents] FROM orders ORDER BY cents DESC LIMIT 10",
            "SELECT (body->'cents')::int FROM orders ORDER BY 1 DESC LIMIT 10",
            [[]] * SCANS,
        ),
        Workload(
            "GROUP BY, with 50 rows a group",
            "SELECT RAW [customer, SUM(cents), MAX(placed)] FROM orders GROUP BY customer",
            "SELECT body->>'customer', sum((body->'cents')::int), max(body->>'placed') "
            "FROM orders GROUP BY 1",
            [[]] * SCANS,
        ),
        Workload(
            "Addresses by country, of the IP ranges",
            "SELECT RAW [country, SUM(high - low + 1)] FROM ranges GROUP BY country",
            "SELECT body->>'country', sum((body->'high')::bigint - (body->'low')::bigint + 1)::bigint "
            "FROM ranges GROUP BY 1",
            [[]] * SCANS,
        ),
        Workload(
            "Which IP range holds an address",
            "SELECT RAW [country] FROM (SELECT country, high FROM ranges WHERE low <= $1 "
            "ORDER BY low DESC LIMIT 1) r WHERE high >= $2",
            "SELECT body->>'country' FROM (SELECT body FROM ranges WHERE (body->'low')::bigint <= %s "
            "ORDER BY (body->'low')::bigint DESC LIMIT 1) r WHERE (body->'high')::bigint >= %s",
            [[chance.randrange(2**32)] * 2 for _ in range(LOOK_UPS)],
        ),
    ]


def ask_tidemill(link, statement, arguments=()):
    reply = loads(link.send("/query/service", dumps({"statement": statement, "args": arguments})))
    assert reply["status"] == "success", reply
    return reply["results"]


def ask_postgresql(connection, statement, arguments=()):
    cursor = connection.execute(statement, arguments or None)
    return cursor.fetchall() if cursor.description else []


def measure(connections, statement, workload):
    """The seconds and the rows, in a set order, of each call."""

    def run(ask, calls):
        answers = []
        seconds = [harness.timed(lambda call=call: answers.append(ask(statement, call))) for call in calls]
        return seconds, answers

    shares = [workload.calls[n :: workload.clients] for n in range(workload.clients)]
    with ThreadPoolExecutor(workload.clients) as threads:
        seconds, answers = zip(*threads.map(run, connections, shares), strict=True)
    return list(chain(*seconds)), [sorted(map(tuple, rows)) for rows in chain(*answers)]


def figures(seconds):
    return seconds[0], statistics.median(seconds), harness.percentile(seconds, 0.99)


def compare(server, ours, theirs, workload):
    with harness.PeakMemory(server) as memory:
        our_seconds, our_rows = measure(ours, workload.sqlpp, workload)
    wait_until_idle(server)
    their_seconds, their_rows = measure(theirs, workload.sql, workload)
    assert our_rows == their_rows, workload.name
    assert any(our_rows) or workload.sqlpp.startswith("CREATE"), workload.name
    first, median, slow = zip(figures(our_seconds), figures(their_seconds), strict=True)
    times = [
        f"{seconds * 1000:,.3f}" if seconds < 0.01 else f"{seconds * 1000:,.0f}" for seconds in median + slow
    ]
    ratios = [f"{mine / peer:.1f}" for mine, peer in (median, first)]
    return workload.name, *times, *ratios, memory.megabytes


def other_interfaces(server, point):
    """The same look-up through the SDK and the command line, whose own work is most of the time."""
    login = ClusterOptions(PasswordAuthenticator(USER, PASSWORD))
    with closing(Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)) as cluster:
        seconds, _ = measure([lambda text, call: list(cluster.query(text, *call))], point.sqlpp, point)
    yield "Python SDK", harness.latencies(seconds)
    texts = [point.sqlpp.replace("$1", str(number)) for [number] in point.calls[:10]]
    yield (
        "Command line",
        harness.latencies([harness.timed(partial(server.run, "query", t, check=True)) for t in texts]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--large", action="store_true", help="orders of 5 KB, not 150 bytes")
    options = parser.parse_args()
    count = options.documents
    gc.disable()  # Collecting among many answers would disturb the timings.
    with harness.tidemill() as server, harness.postgresql() as database, ExitStack() as connections:
        tables = {
            "orders": partial(orders, count, 5000 * options.large),
            "customers": partial(customers, count),
            "ranges": ip_ranges,
        }
        for name, make in tables.items():
            harness.load(server, name, make())
            harness.copy(database, name, make())
        ours = [partial(ask_tidemill, harness.Link(server, server.ports.query)) for _ in range(CLIENTS)]
        theirs = [partial(ask_postgresql, connections.enter_context(harness.another(database))) for _ in ours]
        for ask in ours + theirs:
            ask("SELECT 1")  # logging in is slow by design
        builds = [
            Workload(
                f"Build an index on {table}",
                f"CREATE INDEX by_{field} ON {table}({field})",
                f"CREATE INDEX ON {table} (((body->'{field}')::bigint))",
                [[]],
            )
            for table, field in [("ranges", "low"), ("orders", "number")]
        ]
        rows = [compare(server, ours, theirs, build) for build in builds]
        database.execute("ANALYZE")
        queries = workloads(count)
        rows += [compare(server, ours, theirs, workload) for workload in queries]
        others = list(other_interfaces(server, queries[1]))
    columns = [
        "",
        "Tidemill p50",
        "PostgreSQL p50",
        "Tidemill p99",
        "PostgreSQL p99",
        "Ratio",
        "First",
        "Peak MB",
    ]
    harness.show(f"{count:,} orders; times in ms", columns, rows)
    harness.show("The point look-up by index", ["Through", "Time"], others)
    print(IP_RANGES.credit)


def wait_until_idle(server):
    """A new index is online before its runs are merged, and that work must not slow the peer's turn."""
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(0.2) > 10:
        pass


if __name__ == "__main__":
    main()
