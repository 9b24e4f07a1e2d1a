"""SQL++ beside PostgreSQL's jsonb: the same documents, indexes and questions, and the answers must agree.

Each client keeps one loopback connection and sends parameters, not new text. A time runs from sending the
request to having the parsed rows. Ten documents are changed on both sides before each scan, outside the time.
A first call is the first to use its fields. PostgreSQL has its tables in memory throughout.
Beyond two million orders only builds, look-ups and scans are timed, and the peer only with `--peer`.
"""

import argparse
import gc
import json
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, permutations
from socket import inet_aton
from typing import NamedTuple

import harness
import numpy as np
import psutil
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from datasets import IP_RANGES
from servers import PASSWORD, USER

from tidemill import tuning
from tidemill.values.json import dumps, loads

ORDERS_PER_CUSTOMER = 50
LOOK_UPS = 2000
SCANS = 7
USUAL_MOST = 2_000_000
CLIENTS = 64
KEYS = {"orders": ("o{:08}", 1_000_000), "ranges": ("r{:07}", 330_000)}
STATUSES = ["new", "paid", "packed", "sent", "returned"]


class Workload(NamedTuple):
    name: str
    sqlpp: str
    sql: str
    calls: list[list]
    """The arguments of each call."""
    clients: int = 1
    changing: str | None = None
    """The table that is written to before each call."""


def orders(count, note_bytes=0):
    """Lines of JSON, as are the other tables. Each starts with its key, as the field `id`."""
    chance = np.random.default_rng(1)
    days = [f"2024-{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 29)]
    tags = [json.dumps(pair) for pair in permutations(["gift", "bulk", "rush", "repeat"], 2)]
    numbers = chance.permutation(count)
    limits = [count // ORDERS_PER_CUSTOMER, len(STATUSES), 100_000, len(days), len(tags)]
    for start in range(0, count, 10_000):
        some = numbers[start : start + 10_000].tolist()
        drawn = [chance.integers(limit, size=len(some)).tolist() for limit in limits]
        for n, (number, customer, status, cents, day, pair) in enumerate(
            zip(some, *drawn, strict=True), start
        ):
            coupon = f', "coupon": {number % 7}' if number % 10 == 0 else ""
            note = f', "note": "{chance.bytes(note_bytes // 2).hex()}"' if note_bytes else ""
            yield (
                f'{{"id": "o{n:08}", "number": {number}, "customer": "c{customer}", '
                f'"status": "{STATUSES[status]}", "cents": {cents}, "placed": "{days[day]}", '
                f'"tags": {tags[pair]}, "ship": {{"city": "City {number % 300}"}}{coupon}{note}}}\n'
            )


def customers(count):
    for n in range(count // ORDERS_PER_CUSTOMER):
        yield json.dumps({"id": f"c{n}", "name": f"Customer {n}", "region": n % 40}) + "\n"


def ip_ranges():
    for key, real in harness.real_ranges():
        low, high = (int.from_bytes(inet_aton(real[end])) for end in ("from", "to"))
        yield json.dumps({"id": key, "low": low, "high": high, "country": real["country"]}) + "\n"


def load(server, database, table, lines):
    with tempfile.NamedTemporaryFile("w+", suffix=".jsonl") as file:
        file.writelines(lines)
        file.seek(0)
        server.run("import", file.name, table, "--key", "id", check=True, timeout=None)
        if database:
            database.execute(f"CREATE TABLE {table} (key text PRIMARY KEY, body jsonb)")
            with database.cursor().copy(f"COPY {table} FROM STDIN") as rows:
                while some := file.readlines(1 << 20):
                    rows.write("".join(line.split('"', 4)[3] + "\t" + line for line in some))
            database.execute(f"VACUUM ANALYZE {table}")
            database.execute("CHECKPOINT")


def scan(name, sqlpp, sql, *arguments, changing="orders"):
    return Workload(name, sqlpp, sql, [list(arguments)] * SCANS, changing=changing)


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
        scan(
            "Filtered scan",
            "SELECT RAW [id, cents] FROM orders WHERE status = $1 AND cents < 500",
            "SELECT key, (body->'cents')::int FROM orders "
            "WHERE body->>'status' = %s AND (body->'cents')::int < 500",
            "paid",
        ),
        scan(
            "GROUP BY",
            "SELECT RAW [placed, COUNT(*), SUM(cents)] FROM orders GROUP BY placed",
            "SELECT body->>'placed', count(*), sum((body->'cents')::int) FROM orders GROUP BY 1",
        ),
        scan(
            "Nested and optional fields",
            "SELECT RAW [ship.city, SUM(coupon)] FROM orders WHERE coupon > 2 GROUP BY ship.city",
            "SELECT body->'ship'->>'city', sum((body->'coupon')::int) FROM orders "
            "WHERE (body->'coupon')::int > 2 GROUP BY 1",
        ),
        scan(
            "Join every order, and group",
            "SELECT RAW [c.region, SUM(o.cents)] FROM orders o JOIN customers c ON c.id = o.customer "
            "GROUP BY c.region",
            "SELECT (c.body->'region')::int, sum((o.body->'cents')::int) FROM orders o "
            "JOIN customers c ON c.body->>'id' = o.body->>'customer' GROUP BY 1",
        ),
        scan(
            "Whole documents by a filter",
            "SELECT RAW [id, OBJECT_LENGTH(orders)] FROM orders WHERE cents < $1",
            "SELECT key, (SELECT count(*) FROM jsonb_object_keys(body)) FROM orders "
            "WHERE (body->'cents')::int < %s",
            10,
        ),
        scan(
            "Search in arrays",
            "SELECT RAW [COUNT(*)] FROM orders WHERE ANY tag IN tags SATISFIES tag = $1 END",
            "SELECT count(*) FROM orders WHERE body->'tags' ? %s",
            "rush",
        ),
        scan(
            "Top ten",
            "SELECT RAW [cents] FROM orders ORDER BY cents DESC LIMIT 10",
            "SELECT (body->'cents')::int FROM orders ORDER BY 1 DESC LIMIT 10",
        ),
        scan(
            "GROUP BY, with 50 rows a group",
            "SELECT RAW [customer, SUM(cents), MAX(placed)] FROM orders GROUP BY customer",
            "SELECT body->>'customer', sum((body->'cents')::int), max(body->>'placed') "
            "FROM orders GROUP BY 1",
        ),
        scan(
            "IP ranges: filter",
            "SELECT RAW [id] FROM ranges WHERE country = $1 AND high - low > 60000",
            "SELECT key FROM ranges WHERE body->>'country' = %s "
            "AND (body->'high')::bigint - (body->'low')::bigint > 60000",
            "NO",
            changing="ranges",
        ),
        scan(
            "IP ranges: addresses by country",
            "SELECT RAW [country, SUM(high - low + 1)] FROM ranges GROUP BY country",
            "SELECT body->>'country', sum((body->'high')::bigint - (body->'low')::bigint + 1)::bigint "
            "FROM ranges GROUP BY 1",
            changing="ranges",
        ),
        scan(
            "IP ranges: join with neighbours",
            "SELECT RAW [a.country, b.country, COUNT(*)] FROM ranges a JOIN ranges b ON b.low = a.high + 1 "
            "GROUP BY a.country, b.country",
            "SELECT a.body->>'country', b.body->>'country', count(*) FROM ranges a "
            "JOIN ranges b ON (b.body->'low')::bigint = (a.body->'high')::bigint + 1 GROUP BY 1, 2",
            changing="ranges",
        ),
        scan(
            "IP ranges: ten largest",
            "SELECT RAW [high - low] FROM ranges ORDER BY high - low DESC LIMIT 10",
            "SELECT (body->'high')::bigint - (body->'low')::bigint FROM ranges ORDER BY 1 DESC LIMIT 10",
            changing="ranges",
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


def change_ours(ask, table, keys):
    ask(f"UPDATE {table} USE KEYS $1 SET seen = TRUE", [keys])


def change_theirs(ask, table, keys):
    ask(f"""UPDATE {table} SET body = body || '{{"seen": true}}' WHERE key = ANY(%s)""", [keys])


def measure(connections, statement, workload, change=None):
    """The seconds and the rows, in a set order, of each call."""

    def run(ask, calls):
        chance, seconds, answers = random.Random(workload.name), [], []
        for call in calls:
            if workload.changing:
                key, count = KEYS[workload.changing]
                change(ask, workload.changing, [key.format(chance.randrange(count)) for _ in range(10)])
            seconds.append(harness.timed(lambda call=call: answers.append(ask(statement, call))))
        return seconds, answers

    shares = [workload.calls[n :: workload.clients] for n in range(workload.clients)]
    with ThreadPoolExecutor(workload.clients) as threads:
        seconds, answers = zip(*threads.map(run, connections, shares), strict=True)
    return list(chain(*seconds)), [sorted(map(tuple, rows)) for rows in chain(*answers)]


def figures(seconds):
    return seconds[0], statistics.median(seconds), harness.percentile(seconds, 0.99)


def compare(server, ours, theirs, workload):
    with harness.PeakMemory(server) as memory:
        our_seconds, our_rows = measure(ours, workload.sqlpp, workload, change_ours)
    wait_until_idle(server)
    assert any(our_rows) or workload.sqlpp.startswith("CREATE"), workload.name
    first, median, slow = figures(our_seconds)
    if not theirs:
        return workload.name, *map(milliseconds, (median, slow, first)), memory.megabytes
    their_seconds, their_rows = measure(theirs, workload.sql, workload, change_theirs)
    assert our_rows == their_rows, workload.name
    their_first, their_median, their_slow = figures(their_seconds)
    times = map(milliseconds, (median, their_median, slow, their_slow))
    return (
        workload.name,
        *times,
        f"{their_median / median:.2f}",
        f"{their_first / first:.2f}",
        memory.megabytes,
    )


def milliseconds(seconds):
    return f"{seconds * 1000:,.3f}" if seconds < 0.01 else f"{seconds * 1000:,.0f}"


def first_scans(ask):
    """Each of these has its collection's columns made. Gives how long it took, and how long they then did."""
    for table, field in [("orders", "cents"), ("customers", "region"), ("ranges", "high")]:
        statement = f"SELECT RAW MAX({field}) FROM {table}"
        yield f"The very first scan of {table}", f"{harness.timed(partial(ask, statement)) * 1000:,.0f} ms"
        if ask(f"SELECT RAW COUNT(*) FROM {table}")[0] >= tuning.COLUMNS_FROM_DOCUMENTS:
            started = time.perf_counter()
            while "Columnar" not in str(ask(f"EXPLAIN {statement}")):
                time.sleep(0.1)
            yield f"Making the columns of {table}", f"{time.perf_counter() - started:.1f} s"


def reads_beside(server, ask):
    """Point reads while a long query runs again and again."""
    link, chance = harness.Link(server, server.ports.management), random.Random(3)
    path = "/pools/default/buckets/customers/scopes/_default/collections/_default/docs/c"
    for name, statement in {
        "in DuckDB": "SELECT SUM(a.cents - b.cents) FROM orders a JOIN orders b ON a.customer = b.customer",
        "in Python": "SELECT MEDIAN(OBJECT_LENGTH(orders)) FROM orders",
    }.items():
        is_over, seconds = threading.Event(), []

        def repeat(statement=statement, is_over=is_over):
            while not is_over.is_set():
                ask(statement)

        with ThreadPoolExecutor(1) as thread:
            querying = thread.submit(repeat)
            for _ in range(LOOK_UPS):
                time.sleep(0.001)
                seconds.append(harness.timed(partial(link.send, f"{path}{chance.randrange(20)}")))
            is_over.set()
            querying.result()
        yield f"A point read beside a long query {name}", harness.latencies(seconds)


def covered_range(server, ours, theirs, plain):
    ours[0]("CREATE INDEX covering ON orders(number, id, cents)")
    if theirs:
        theirs[0]("CREATE INDEX ON orders (((body->'number')::bigint), key, ((body->'cents')::int))")
    wait_until_idle(server)
    chance, (_, count) = random.Random(4), KEYS["orders"]
    calls = [[start, start + 999] for start in chance.choices(range(count), k=500)]
    covered = plain._replace(name="Range of 1,000 by a covering index", calls=calls, changing="orders")
    return compare(server, ours, theirs, covered)


def other_interfaces(server, point):
    """The same look-up through the SDK and the command line, whose own work is most of the time."""
    login = ClusterOptions(PasswordAuthenticator(USER, PASSWORD))
    with closing(Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)) as cluster:
        seconds, _ = measure([lambda text, call: list(cluster.query(text, *call))], point.sqlpp, point)
    yield "Look-up by index, through the Python SDK", harness.latencies(seconds)
    texts = [point.sqlpp.replace("$1", str(number)) for [number] in point.calls[:10]]
    yield (
        "Look-up by index, through the command line",
        harness.latencies([harness.timed(partial(server.run, "query", t, check=True)) for t in texts]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--large", action="store_true", help="orders of 5 KB, not 180 bytes")
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, help="compare with PostgreSQL")
    options = parser.parse_args()
    count = options.documents
    has_peer = count <= USUAL_MOST if options.peer is None else options.peer
    KEYS["orders"] = KEYS["orders"][0], count
    gc.disable()  # Collecting among many answers would disturb the timings.
    with harness.tidemill() as server, ExitStack() as peer:
        database = peer.enter_context(harness.postgresql()) if has_peer else None
        load(server, database, "orders", orders(count, 5000 * options.large))
        load(server, database, "customers", customers(count))
        load(server, database, "ranges", ip_ranges())
        ours = [partial(ask_tidemill, harness.Link(server, server.ports.query)) for _ in range(CLIENTS)]
        theirs = [
            partial(ask_postgresql, peer.enter_context(harness.another(database))) for _ in ours if database
        ]
        for ask in ours + theirs:
            ask("SELECT 1")  # logging in is slow by design
        others = list(first_scans(ours[0]))
        wait_until_idle(server)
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
        if database:
            database.execute("ANALYZE")
        queries = workloads(count)
        rows += [compare(server, ours, theirs, workload) for workload in queries]
        if count <= USUAL_MOST:
            others += [*other_interfaces(server, queries[1]), *reads_beside(server, ours[0])]
            rows.append(covered_range(server, ours, theirs, queries[3]))
    if has_peer:
        columns = [
            "Tidemill p50",
            "PostgreSQL p50",
            "Tidemill p99",
            "PostgreSQL p99",
            "Speed",
            "Of first call",
        ]
        title = f"{count:,} orders; times in ms; speed is PostgreSQL's time over Tidemill's"
    else:
        columns, title = ["p50", "p99", "First call"], f"{count:,} orders; times in ms"
    harness.show(title, ["", *columns, "Peak MB"], rows)
    harness.show("Tidemill alone", ["", "Time"], others)
    print(IP_RANGES.credit)


def wait_until_idle(server):
    """A new index is online before its runs are merged, and that work must not slow the peer's turn."""
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(0.1) > 10:
        pass


if __name__ == "__main__":
    main()
