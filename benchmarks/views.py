"""Building a view, beside PostgreSQL filling and indexing the same rows; then querying a large one."""

import argparse
import asyncio
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlencode

from harness import Link, PeakMemory, copy, latencies, postgresql, real_ranges, show, tidemill, timed

# isort: split
from datasets import IP_RANGES

from tidemill.documents.catalog import Catalog, Keyspace
from tidemill.store import JSON, Claims, Document, Writes
from tidemill.store.opening import open_store
from tidemill.values.json import dumps


class View(NamedTuple):
    map: str
    reduce: str
    build_sql: str
    total_sql: str
    rows_per_document: int


ORDERS = View(
    "function (doc) { for (const order of doc.orders) emit(order.number, order.total); }",
    "_sum",
    """SELECT (item ->> 'number') COLLATE "und-x-icu" AS key, d.key AS id, item -> 'total' AS value
    FROM documents d, jsonb_array_elements(body -> 'orders') item""",
    "SELECT sum(value::float8) FROM view_rows",
    2,
)
RANGES = View(
    "function (doc) { emit([doc.country, doc.from], doc.to); }",
    "_count",
    """SELECT ARRAY[body ->> 'country', body ->> 'from'] COLLATE "und-x-icu" AS key, d.key AS id,
    body -> 'to' AS value FROM documents d""",
    "SELECT count(*) FROM view_rows",
    1,
)
QUERIES = 1024
STORED_AT_ONCE = 20_000


def scrambled(number):
    """Unique, and in no order."""
    return f"{number * 2654435761 % 2**32:08x}"


def documents(count, random_ids=False, note_bytes=0):
    choices = random.Random(1)
    for n in range(count):
        orders = [{"number": f"Ord-{scrambled(2 * n + at)}", "total": n % 100 + at / 2} for at in (0, 1)]
        document = {
            "name": f"Customer {n}",
            "note": choices.randbytes(note_bytes // 2).hex(),
            "orders": orders,
        }
        yield f"c{scrambled(n)}" if random_ids else f"c{n:08d}", document


async def fill(folder, pairs):
    store = await open_store(folder, None)
    shop = (await (await Catalog.open(store)).ensure(Keyspace("shop"))).id
    while batch := list(islice(pairs, STORED_AT_ONCE)):
        stored = [
            Document(key, 0, 1, 1, 0, 0, JSON, 0, b"", dumps({"id": key, **body})) for key, body in batch
        ]
        await store.transact(
            Claims({shop: None}), lambda work, s=stored: work.put_documents(shop, Writes.of(s))
        )
    await store.close()


@contextmanager
def serving(pairs):
    """The documents go straight into the store, as importing millions would take most of the run."""
    with tidemill() as server:
        server.stop()
        asyncio.run(fill(server.data, pairs))
        yield server.start()


def build(server, view):
    """The seconds from saving the view to its first answer, that answer, and the peak memory."""
    design = {"views": {"v": {"map": view.map, "reduce": view.reduce}}}
    server.client.call("GET", "/pools")  # the first login is slow by design
    with PeakMemory(server) as memory:
        started = time.perf_counter()
        server.client.call("PUT", "/_p/views/shop/_design/d", json=design)
        [row] = server.client.call("GET", "/_p/views/shop/_design/d/_view/v")["rows"]
        return time.perf_counter() - started, row["value"], memory


def compare_builds(sql, name, view, make):
    with serving(make()) as server:
        ours, total, memory = build(server, view)
    copy(sql, "documents", make())
    building = f"CREATE TABLE view_rows AS {view.build_sql}; CREATE INDEX ON view_rows (key, id)"
    theirs = timed(lambda: sql.execute(building))
    assert sql.execute(view.total_sql).fetchone() == (total,)
    [count] = sql.execute("SELECT count(*) FROM documents").fetchone()
    assert sql.execute("SELECT count(*) FROM view_rows").fetchone() == (view.rows_per_document * count,)
    sql.execute("DROP TABLE documents, view_rows")
    rates = f"{count / ours:,.0f}", f"{count / theirs:,.0f}"
    return f"{count:,} {name}", *rates, f"{theirs / ours:.2f}", f"{memory.megabytes} MB"


def query_times(server, parameters, times):
    link, seconds = Link(server, server.ports.views), []
    for _ in range(times):
        path = f"/shop/_design/d/_view/v?{urlencode(parameters())}"
        started = time.perf_counter()
        rows = json.loads(link.send(path))["rows"]
        seconds.append(time.perf_counter() - started)
        assert len(rows) == 1, rows
    return seconds


def query_figures(server, rows):
    choices = random.Random(1)

    def some_key():
        return f'"Ord-{scrambled(choices.randrange(rows))}"'

    def look_up():
        return {"key": some_key(), "reduce": "false"}

    def some_range():
        return dict(zip(["startkey", "endkey"], sorted([some_key(), some_key()]), strict=True))

    def after_a_write():
        server.client.put("shop", "new", {"orders": [{"number": some_key(), "total": 1}]})
        return {}

    for name, parameters, clients, times in [
        ("Key look-up", look_up, 1, QUERIES),
        ("Key look-up", look_up, 64, QUERIES // 32),
        ("Reduce of a random range", some_range, 1, QUERIES),
        ("Reduce right after a write", after_a_write, 1, QUERIES // 8),
    ]:
        with ThreadPoolExecutor(clients) as threads:
            running = [threads.submit(query_times, server, parameters, times) for _ in range(clients)]
        yield name, clients, latencies([seconds for client in running for seconds in client.result()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=300_000, help="for the builds; each gives two rows")
    parser.add_argument("--rows", type=int, default=5_000_000, help="for the queries; 0 for none")
    options = parser.parse_args()
    made = partial(documents, options.documents)
    with postgresql() as sql:
        builds = [
            compare_builds(sql, "small, ascending ids", ORDERS, made),
            compare_builds(sql, "small, random ids", ORDERS, partial(made, random_ids=True)),
            compare_builds(
                sql, "of 5 KB", ORDERS, partial(documents, options.documents // 6, note_bytes=5000)
            ),
            compare_builds(sql, "real IP ranges, array keys", RANGES, real_ranges),
        ]
    show(
        "View build, in documents/s", ["Documents", "Tidemill", "PostgreSQL", "Ratio", "Peak memory"], builds
    )
    print(IP_RANGES.credit)
    if count := options.rows // 2:
        with serving(documents(count)) as server:
            _, total, _ = build(server, ORDERS)
            assert total == sum(2 * (n % 100) + 0.5 for n in range(count))
            show(
                f"Queries on {2 * count:,} rows",
                ["Query", "Clients", "Time"],
                query_figures(server, 2 * count),
            )


if __name__ == "__main__":
    main()
