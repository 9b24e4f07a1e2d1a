"""Totals by country over orders and customers, as a materialized view, beside PostgreSQL on jsonb.

PostgreSQL builds the same totals with CREATE MATERIALIZED VIEW, and keeps them with PL/pgSQL triggers.
Every change is on disk before it is answered, and is timed until a read of the totals shows it.
"""

import argparse
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import msgspec

COUNTRIES = 200
BATCH = 1000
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
    """The same documents and changes for both servers."""

    def __init__(self, options):
        self.options, self._random = options, random.Random(1)

    def order(self, number=None):
        pick = self._random.randrange
        key = f"o{pick(self.options.orders) if number is None else number:08}"
        customer = f"c{pick(self.options.customers):06}"
        return key, {"customer": customer, "cents": pick(50_000), "status": "paid", "note": "x" * 60}

    def customer(self, number=None):
        pick = self._random.randrange
        key = f"c{pick(self.options.customers) if number is None else number:06}"
        return key, {"name": f"Customer {key}", "country": f"country{pick(COUNTRIES)}"}

    def documents(self, collection):
        make = self.order if collection == "orders" else self.customer
        return map(make, range(getattr(self.options, collection)))


class Tidemill:
    def __init__(self, server):
        self._server, ports = server, server.ports
        self._rest, self._elastic = (harness.Link(server, port) for port in (ports.management, ports.elastic))

    def put(self, collection, key, document):
        path = f"/pools/default/buckets/shop/scopes/sales/collections/{collection}/docs/{key}"
        self._rest.send(path, msgspec.json.encode(document))

    def put_orders(self, orders):
        lines = msgspec.json.Encoder().encode_lines(
            [x for key, it in orders for x in ({"index": {"_id": key}}, it)]
        )
        self._elastic.send("/shop.sales.orders/_bulk?filter_path=errors", lines)

    def read(self):
        self._rest.send("/pools/default/buckets/shop/scopes/report/collections/totals/docs/country0")

    def totals(self):
        rows = self._server.client.query("SELECT RAW [country, orders, cents] FROM shop.report.totals")
        return sorted(map(tuple, rows))


class PostgreSql:
    def __init__(self, connection):
        self._connection = connection

    def put(self, collection, key, document):
        self._connection.execute(
            f"UPDATE {collection} SET body = %s WHERE key = %s", (json.dumps(document), key)
        )

    def put_orders(self, orders):
        self._connection.execute(
            "UPDATE orders SET body = new.value FROM jsonb_each(%s) new WHERE orders.key = new.key",
            (msgspec.json.encode(dict(orders)).decode(),),
        )

    def read(self):
        self._connection.execute("SELECT * FROM totals WHERE country = 'country0'").fetchall()

    def totals(self):
        return sorted(self._connection.execute("SELECT * FROM totals WHERE orders > 0").fetchall())


def changes(server, data):
    figures = {}
    for name, collection, make in [("order", "orders", data.order), ("customer", "customers", data.customer)]:
        seconds = []
        for key, document in [make() for _ in range(data.options.samples)]:
            started = time.perf_counter()
            server.put(collection, key, document)
            server.read()
            seconds.append(time.perf_counter() - started)
        figures[f"One changed {name}, until it is read"] = harness.latencies(seconds)
    batches = [[data.order() for _ in range(BATCH)] for _ in range(data.options.changes // BATCH)]
    seconds = harness.timed(lambda: ([server.put_orders(batch) for batch in batches], server.read()))
    figures[f"Changed orders a second, {BATCH:,} a request"] = f"{len(batches) * BATCH / seconds:,.0f}"
    return figures


def change_what_all_orders_depend_on(server, link):
    """Meanwhile another client writes elsewhere."""
    client, seconds = server.client, []
    for collection in ("statuses", "notes"):
        client.ensure(f"shop.sales.{collection}")
    link.put("statuses", "paid", {"label": "Paid"})
    client.query(f"CREATE MATERIALIZED VIEW shop.report.by_status AS {BY_STATUS}")
    wait_until_idle(server)
    with harness.PeakMemory(server) as memory, ThreadPoolExecutor() as threads:
        link.put("statuses", "paid", {"label": "Settled"})
        waiting = threads.submit(
            harness.timed, lambda: server.run("materialized", "wait", "shop.report.by_status")
        )
        while not waiting.done():
            seconds.append(harness.timed(lambda: link.put("notes", "note", {})))
            time.sleep(0.01)
    assert client.query("SELECT RAW label FROM shop.report.by_status") == ["Settled"]
    return {
        "One row that all orders depend on": f"{waiting.result():.1f} s, {memory.megabytes} MB",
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

        def build():
            return harness.timed(
                lambda: server.client.query(f"CREATE MATERIALIZED VIEW shop.report.totals AS {SELECT}")
            )

        for collection in ("customers", "orders"):
            harness.load(server, f"shop.sales.{collection}", data.documents(collection))
        with harness.PeakMemory(server) as building:
            figures = {"First build, of collections never scanned": f"{build():.2f} s"}
            server.client.query("DROP MATERIALIZED VIEW shop.report.totals")
            wait_until_idle(server)
            figures["First build, once they have columns"] = f"{build():.2f} s"
            figures["Then its index, in the background"] = f"{wait_until_idle(server):.1f} s"
        link = Tidemill(server)
        with harness.PeakMemory(server) as changing:
            figures |= changes(link, data)
        totals = link.totals()
        assert totals == sorted(
            (it["country"], it["orders"], it["cents"]) for it in server.client.query(SELECT)
        )
        figures["Peak memory: building, changing"] = f"{building.megabytes} MB, {changing.megabytes} MB"
        return figures | change_what_all_orders_depend_on(server, link), totals


def on_postgresql(options):
    data = Data(options)
    with harness.postgresql() as connection:
        for collection in ("customers", "orders"):
            harness.copy(connection, collection, data.documents(collection))
        figures = {}
        for number, name in enumerate(["of collections never scanned", "once they have columns"]):
            statement = f"CREATE MATERIALIZED VIEW view{number} AS {PEER_SELECT}"
            figures[f"First build, {name}"] = f"{harness.timed(lambda: connection.execute(statement)):.2f} s"  # noqa: B023
        connection.execute(TRIGGERS)
        link = PostgreSql(connection)
        return figures | changes(link, data), link.totals()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=1_000_000)
    parser.add_argument("--customers", type=int, default=20_000)
    parser.add_argument("--samples", type=int, default=200, help="single changes of each kind")
    parser.add_argument("--changes", type=int, default=200_000, help="orders changed in the sustained run")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    ours, totals = on_tidemill(options)
    theirs, their_totals = ({}, totals) if options.no_peer else on_postgresql(options)
    assert totals == their_totals
    rows = [[name, figure, theirs.get(name, "")] for name, figure in ours.items()]
    harness.show(
        f"{options.orders:,} orders, {options.customers:,} customers", ["", "Tidemill", "PostgreSQL"], rows
    )


if __name__ == "__main__":
    main()
