"""Totals by country over orders and customers, as a materialized view, beside PostgreSQL on jsonb.

PostgreSQL builds the same totals with CREATE MATERIALIZED VIEW, and keeps them with PL/pgSQL triggers.
Every change is on disk before it is answered, and is timed until a read of the totals shows it.
"""

import argparse
import json
import random
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import harness
import numpy

COUNTRIES = 200
BATCH = 1000
LOADED_BATCH = 20_000
DEPENDANTS = 1_000_000  # the orders that have one status
ORDER = '{"id":"o%08d","customer":"c%06d","cents":%d,"status":"%s","note":"' + "x" * 60 + '"}'
CUSTOMER = '{"id":"c%06d","name":"Customer %d","country":"country%d"}'
SELECT = """
    SELECT c.country, COUNT(*) AS orders, SUM(o.cents) AS cents
    FROM shop.sales.orders o JOIN shop.sales.customers c ON META(c).id = o.customer GROUP BY c.country"""
BY_STATUS = """
    SELECT s.label, COUNT(*) AS orders
    FROM shop.sales.orders o JOIN shop.sales.statuses s ON META(s).id = o.status GROUP BY s.label"""
PEER_SELECT = """
    SELECT c.body->>'country' AS country, count(*) AS orders, sum((o.body->'cents')::bigint) AS cents
    FROM orders o JOIN customers c ON c.key = o.body->>'customer' GROUP BY 1"""
TRIGGERS = f"""
    CREATE TABLE totals AS {PEER_SELECT};
    ALTER TABLE totals ADD PRIMARY KEY (country);
    CREATE INDEX ON orders ((body->>'customer'));
    CREATE FUNCTION add_to(place text, n bigint, amount numeric) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO totals VALUES (place, n, amount) ON CONFLICT (country)
        DO UPDATE SET orders = totals.orders + n, cents = totals.cents + amount;
    END $$;
    CREATE FUNCTION order_changed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM add_to(body->>'country', -1, -(OLD.body->'cents')::bigint)
        FROM customers WHERE key = OLD.body->>'customer';
        PERFORM add_to(body->>'country', 1, (NEW.body->'cents')::bigint)
        FROM customers WHERE key = NEW.body->>'customer';
        RETURN NULL;
    END $$;
    CREATE FUNCTION customer_changed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM add_to(OLD.body->>'country', -n, -amount), add_to(NEW.body->>'country', n, amount)
        FROM (SELECT count(*) n, coalesce(sum((body->'cents')::bigint), 0) amount
              FROM orders WHERE body->>'customer' = NEW.key) own;
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION order_changed();
    CREATE TRIGGER keep AFTER UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION customer_changed();
    ANALYZE"""


class Data:
    """The same documents and changes for both servers, and the totals that they come to."""

    def __init__(self, options):
        self.options, self._random = options, random.Random(1)
        draw = numpy.random.default_rng(1).integers
        self._customers = draw(options.customers, size=options.orders)
        self._cents = draw(50_000, size=options.orders)
        self._countries = draw(COUNTRIES, size=options.customers)

    def changed_order(self):
        pick = self._random.randrange
        number = pick(self.options.orders)
        self._customers[number], self._cents[number] = pick(self.options.customers), pick(50_000)
        return self.orders(number, number + 1)[0]

    def changed_customer(self):
        number = self._random.randrange(self.options.customers)
        self._countries[number] = self._random.randrange(COUNTRIES)
        return self.customers(number, number + 1)[0]

    def orders(self, start, stop):
        """Pairs of a key and JSON text."""
        fields = zip(self._customers[start:stop].tolist(), self._cents[start:stop].tolist(), strict=True)
        return [
            (f"o{n:08}", ORDER % (n, customer, cents, "paid" if n < DEPENDANTS else "sent"))
            for n, (customer, cents) in enumerate(fields, start)
        ]

    def customers(self, start, stop):
        countries = enumerate(self._countries[start:stop].tolist(), start)
        return [(f"c{n:06}", CUSTOMER % (n, n, country)) for n, country in countries]

    def batches(self, collection):
        make, count = getattr(self, collection), getattr(self.options, collection)
        return (make(start, start + LOADED_BATCH) for start in range(0, count, LOADED_BATCH))

    def totals(self):
        countries = self._countries[self._customers]
        sums = zip(numpy.bincount(countries), numpy.bincount(countries, self._cents), strict=True)
        return sorted((f"country{n}", count, cents) for n, (count, cents) in enumerate(sums) if count)


class Tidemill:
    def __init__(self, server):
        self._server, ports = server, server.ports
        self._rest, self._elastic = (harness.Link(server, port) for port in (ports.management, ports.elastic))

    def put(self, collection, key, document):
        path = f"/pools/default/buckets/shop/scopes/sales/collections/{collection}/docs/{key}"
        self._rest.send(path, document.encode())

    def put_many(self, collection, documents):
        lines = "".join([f'{{"index":{{"_id":"{key}"}}}}\n{text}\n' for key, text in documents])
        self._elastic.send(f"/shop.sales.{collection}/_bulk?filter_path=errors", lines.encode())

    def read(self):
        self._rest.send("/pools/default/buckets/shop/scopes/report/collections/totals/docs/country0")

    def totals(self):
        rows = self._server.client.query("SELECT RAW [country, orders, cents] FROM shop.report.totals")
        return sorted(map(tuple, rows))


class PostgreSql:
    def __init__(self, connection):
        self._connection = connection

    def put(self, collection, key, document):
        self._connection.execute(f"UPDATE {collection} SET body = %s WHERE key = %s", (document, key))

    def put_many(self, collection, documents):
        self._connection.execute(
            f"UPDATE {collection} old SET body = new.value FROM jsonb_each(%s) new WHERE old.key = new.key",
            ("{" + ",".join([f'"{key}":{text}' for key, text in documents]) + "}",),
        )

    def read(self):
        self._connection.execute("SELECT * FROM totals WHERE country = 'country0'").fetchall()

    def totals(self):
        return sorted(self._connection.execute("SELECT * FROM totals WHERE orders > 0").fetchall())


def changes(server, data):
    figures = {}
    for name, make in [("order", data.changed_order), ("customer", data.changed_customer)]:
        seconds = []
        for key, document in [make() for _ in range(data.options.samples)]:
            started = time.perf_counter()
            server.put(f"{name}s", key, document)
            server.read()
            seconds.append(time.perf_counter() - started)
        figures[f"One changed {name}, until it is read"] = harness.latencies(seconds)
    batches = [[data.changed_order() for _ in range(BATCH)] for _ in range(data.options.changes // BATCH)]
    seconds = harness.timed(lambda: ([server.put_many("orders", batch) for batch in batches], server.read()))
    figures[f"Changed orders a second, {BATCH:,} a request"] = f"{len(batches) * BATCH / seconds:,.0f}"
    assert server.totals() == data.totals()
    return figures


def load(server, data):
    """Two requests are under way while the next is made."""
    links = [Tidemill(server), Tidemill(server)]
    with ThreadPoolExecutor(len(links)) as threads:
        for collection in ("customers", "orders"):
            server.client.ensure(f"shop.sales.{collection}")
            sent = deque()
            for batch, link in zip(data.batches(collection), cycle(links)):
                if len(sent) == len(links):
                    sent.popleft().result()
                sent.append(threads.submit(link.put_many, collection, batch))
            for request in sent:
                request.result()


def change_what_many_orders_depend_on(server, link, options):
    """Meanwhile another client writes elsewhere."""
    client, seconds = server.client, []
    for collection in ("statuses", "notes"):
        client.ensure(f"shop.sales.{collection}")
    link.put("statuses", "paid", '{"label": "Paid"}')
    client.query(f"CREATE MATERIALIZED VIEW shop.report.by_status AS {BY_STATUS}")
    wait_until_idle(server)
    with harness.PeakMemory(server) as memory, ThreadPoolExecutor() as threads:
        link.put("statuses", "paid", '{"label": "Settled"}')
        waiting = threads.submit(
            harness.timed, lambda: server.run("materialized", "wait", "shop.report.by_status")
        )
        while not waiting.done():
            seconds.append(harness.timed(lambda: link.put("notes", "note", "{}")))
            time.sleep(0.01)
    dependants = min(options.orders, DEPENDANTS)
    assert client.query("SELECT RAW [label, orders] FROM shop.report.by_status") == [["Settled", dependants]]
    return {
        f"One row that {dependants:,} orders depend on": f"{waiting.result():.1f} s, {memory.megabytes} MB",
        "Other writes meanwhile": harness.latencies(seconds),
    }


def wait_until_idle(server):
    """Columns and indexes are made in the background. Gives how long that went on."""
    started, busy = time.perf_counter(), 1
    while busy > 0.03:
        before = harness.cpu_seconds(server.process.pid)
        time.sleep(0.25)
        busy = harness.cpu_seconds(server.process.pid) - before
    return time.perf_counter() - started - 0.25


def on_tidemill(options):
    data = Data(options)
    with harness.tidemill() as server:

        def build(name):
            statement = f"CREATE MATERIALIZED VIEW shop.report.{name} AS {SELECT}"
            return f"{harness.timed(lambda: server.client.query(statement)):.2f} s"

        load(server, data)
        wait_until_idle(server)
        with harness.PeakMemory(server) as building:
            figures = {"First build, of collections never scanned": build("totals")}
            figures["Then its index, in the background"] = f"{wait_until_idle(server):.1f} s"
        link = Tidemill(server)
        with harness.PeakMemory(server) as changing:
            figures |= changes(link, data)
        figures["Peak memory: building, changing"] = f"{building.megabytes} MB, {changing.megabytes} MB"
        figures |= change_what_many_orders_depend_on(server, link, options)
        for collection in ("customers", "orders"):  # A query that scans a collection has its columns made.
            server.client.query(f"SELECT 1 FROM shop.sales.{collection} WHERE cents < 0")
        wait_until_idle(server)
        return figures | {"First build, once they have columns": build("again")}


def on_postgresql(options):
    data = Data(options)
    with harness.postgresql() as connection:
        for collection in ("customers", "orders"):
            documents = ((key, json.loads(text)) for batch in data.batches(collection) for key, text in batch)
            harness.copy(connection, collection, documents)
        figures = {}
        for number, name in enumerate(["of collections never scanned", "once they have columns"]):
            statement = f"CREATE MATERIALIZED VIEW view{number} AS {PEER_SELECT}"
            figures[f"First build, {name}"] = f"{harness.timed(lambda: connection.execute(statement)):.2f} s"  # noqa: B023
        connection.execute(TRIGGERS)
        return figures | changes(PostgreSql(connection), data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=1_000_000)
    parser.add_argument("--customers", type=int, default=20_000)
    parser.add_argument("--samples", type=int, default=200, help="single changes of each kind")
    parser.add_argument("--changes", type=int, default=200_000, help="orders changed in the sustained run")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    ours = on_tidemill(options)
    theirs = {} if options.no_peer else on_postgresql(options)
    rows = [[name, figure, theirs.get(name, "")] for name, figure in ours.items()]
    harness.show(
        f"{options.orders:,} orders, {options.customers:,} customers", ["", "Tidemill", "PostgreSQL"], rows
    )


if __name__ == "__main__":
    main()
