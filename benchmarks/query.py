"""SQL++ beside PostgreSQL's jsonb: the same documents, indexes and questions, and the answers must agree.

Each client keeps one loopback connection and sends parameters, not new text. A time is the median of its
calls, from sending the request to having the parsed rows. The first call is shown too, because Tidemill
keeps in memory the fields of a scan that is repeated; PostgreSQL has its tables in memory throughout.
"""

import argparse
import csv
import gc
import random
import statistics
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple

import harness
import psutil
from datasets import IP_RANGES

from tidemill.values.json import dumps, loads

ORDERS_PER_CUSTOMER = 50
LOOK_UPS = 1000
STATUSES = ["new", "paid", "packed", "sent", "returned"]


class Workload(NamedTuple):
    name: str
    sqlpp: str
    sql: str
    calls: list[list]
    """The arguments of each call."""


def orders(count):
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
        yield f"o{n:08}", order


def customers(count):
    for n in range(count // ORDERS_PER_CUSTOMER):
        yield f"c{n}", {"name": f"Customer {n}", "region": n % 40}


def ip_ranges():
    with IP_RANGES.fetch().open() as file:
        for n, (first, last, country) in enumerate(csv.reader(file)):
            yield (
                f"r{n:07}",
                {"low": int(IPv4Address(first)), "high": int(IPv4Address(last)), "country": country},
            )


def workloads(count):
    chance = random.Random(2)
    starts = [chance.randrange(count) for _ in range(LOOK_UPS)]
    return [
        Workload(
            "Point look-up by index",
            "SELECT RAW [id, cents] FROM orders WHERE number = $1",
            "SELECT key, (body->'cents')::int FROM orders WHERE (body->'number')::bigint = %s",
            [[start] for start in starts],
        ),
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
            [[status] for status in STATUSES],
        ),
        Workload(
            "GROUP BY",
            "SELECT RAW [placed, COUNT(*), SUM(cents)] FROM orders GROUP BY placed",
            "SELECT body->>'placed', count(*), sum((body->'cents')::int) FROM orders GROUP BY 1",
            [[]] * 5,
        ),
        Workload(
            "Join every order, and group",
            "SELECT RAW [c.region, SUM(o.cents)] FROM orders o JOIN customers c ON c.id = o.customer "
            "GROUP BY c.region",
            "SELECT (c.body->'region')::int, sum((o.body->'cents')::int) FROM orders o "
            "JOIN customers c ON c.body->>'id' = o.body->>'customer' GROUP BY 1",
            [[]] * 5,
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


def measure(ask, statement, calls):
    """The first and median times, and each call's rows in a set order."""
    answers = []
    seconds = [harness.timed(lambda call=call: answers.append(ask(statement, call))) for call in calls]
    return (seconds[0], statistics.median(seconds)), [sorted(map(tuple, rows)) for rows in answers]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    count = parser.parse_args().documents
    gc.disable()  # Collecting among a million documents would slow the loading, and disturb the timings.
    with (
        harness.tidemill() as server,
        harness.postgresql() as database,
    ):
        tables = {
            "orders": partial(orders, count),
            "customers": partial(customers, count),
            "ranges": ip_ranges,
        }
        for name, make in tables.items():
            documents = list(make())
            harness.load(server, name, documents)
            harness.copy(database, name, documents)
        del documents
        link = harness.Link(server, server.ports.query)
        ours, theirs = partial(ask_tidemill, link), partial(ask_postgresql, database)
        ours("SELECT 1")  # the first login is slow by design, and the peer's came before the clock too
        builds = [
            Workload(
                f"Build an index on {table}",
                f"CREATE INDEX by_{field} ON {table}({field})",
                f"CREATE INDEX ON {table} (((body->'{field}')::bigint))",
                [[]],
            )
            for table, field in [("ranges", "low"), ("orders", "number")]
        ]
        rows = []
        for workload in builds + workloads(count):
            our_seconds, our_rows = measure(ours, workload.sqlpp, workload.calls)
            if workload in builds:
                wait_until_idle(server)
            their_seconds, their_rows = measure(theirs, workload.sql, workload.calls)
            if workload in builds:
                theirs("ANALYZE")
            else:
                assert our_rows == their_rows, workload.name
                assert any(our_rows), workload.name
            cells = [
                [f"{mine * 1000:,.2f}", f"{peer * 1000:,.2f}", f"{mine / peer:.1f}"]
                for mine, peer in zip(our_seconds, their_seconds, strict=True)
            ]
            rows.append([workload.name, *cells[1], *cells[0]])
    columns = ["Tidemill, ms", "PostgreSQL, ms", "Ratio"]
    harness.show(f"{count:,} orders", ["Median of", *columns, *(f"First: {c}" for c in columns)], rows)
    print(IP_RANGES.credit)


def wait_until_idle(server):
    """A new index is online before its runs are merged, and that work must not slow the peer's turn."""
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(0.2) > 10:
        pass


if __name__ == "__main__":
    main()
