"""Transfers between two random accounts from many clients, beside PostgreSQL at SERIALIZABLE.

Each is on disk before it is answered, and one that meets a conflict is repeated. CPU time is the server's.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import msgspec
import psutil
import psycopg
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from servers import PASSWORD, USER

COLUMNS = ["Server", "Each transfer is", "Transfers/s", "Each", "Repeated", "Server CPU µs"]
STEPS, SINGLE = "BEGIN, two UPDATEs, COMMIT", "one UPDATE"


class Conflict(Exception):
    pass


class Tidemill:
    ONE = "UPDATE bank USE KEYS $1 SET balance = balance + $2"
    BOTH = "UPDATE bank USE KEYS [$1, $2] SET balance = balance + CASE WHEN id = $1 THEN -$3 ELSE $3 END"

    def __init__(self, server):
        self._link = harness.Link(server, server.ports.query)

    def _send(self, statement, **fields):
        request = msgspec.json.encode({"statement": statement, **fields})
        reply = msgspec.json.decode(self._link.send("/query/service", request, also_accepting=409))
        if reply["status"] != "success":
            assert reply["errors"][0]["cause"]["retry"], reply
            raise Conflict
        return reply["results"]

    def in_steps(self, payer, payee, amount):
        txid = self._send("BEGIN WORK")[0]["txid"]
        self._send(self.ONE, args=[payer, -amount], txid=txid)
        self._send(self.ONE, args=[payee, amount], txid=txid)
        self._send("COMMIT", txid=txid)

    def at_once(self, payer, payee, amount):
        self._send(self.BOTH, args=[payer, payee, amount], tximplicit=True)


class PostgreSql:
    SET = "UPDATE bank SET body = jsonb_set(body, '{balance}', to_jsonb((body->'balance')::bigint + "
    ONE = SET + "%s)) WHERE key = %s"
    BOTH = SET + "CASE WHEN key = %(payer)s THEN -%(n)s ELSE %(n)s END)) WHERE key IN (%(payer)s, %(payee)s)"

    def __init__(self, connection):
        self._connection = harness.another(connection)
        self._connection.execute("SET default_transaction_isolation = serializable")

    def in_steps(self, payer, payee, amount):
        with self._connection.transaction():
            # In the order of their keys, or it would spend its time finding deadlocks.
            for key, change in sorted([(payer, -amount), (payee, amount)]):
                self._connection.execute(self.ONE, (change, key), prepare=True)

    def at_once(self, payer, payee, amount):
        self._connection.execute(self.BOTH, {"payer": payer, "payee": payee, "n": amount}, prepare=True)


def through_sdk(cluster):
    bank = cluster.bucket("bank").default_collection()

    def transfer(payer, payee, amount):
        def logic(attempt):
            for key, change in [(payer, -amount), (payee, amount)]:
                found = attempt.get(bank, key)
                account = found.content_as[dict]
                attempt.replace(found, account | {"balance": account["balance"] + change})

        cluster.transactions.run(logic)

    return transfer


def measure(pid, clients, transfers, balances):
    """`clients` has a function for each. Afterwards every balance must be what the transfers add up to."""

    def work(number):
        seconds, repeated = [], 0
        for transfer in transfers[number :: len(clients)]:
            started = time.perf_counter()
            while True:
                try:
                    clients[number](*transfer)
                    break
                except (Conflict, psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
                    repeated += 1
            seconds.append(time.perf_counter() - started)
        return seconds, repeated

    expected = balances()
    for payer, payee, amount in transfers:
        expected[payer] -= amount
        expected[payee] += amount
    cpu, started = harness.cpu_seconds(pid), time.perf_counter()
    with ThreadPoolExecutor(len(clients)) as threads:
        shares = list(threads.map(work, range(len(clients))))
    wall, cpu = time.perf_counter() - started, harness.cpu_seconds(pid) - cpu
    assert balances() == expected
    return [
        f"{len(transfers) / wall:,.0f}",
        harness.latencies([each for seconds, _ in shares for each in seconds]),
        f"{sum(repeated for _, repeated in shares):,}",
        f"{cpu / len(transfers) * 1e6:,.0f}",
    ]


def on_tidemill(accounts, transfers, count):
    with harness.tidemill() as server:
        harness.load(server, "bank", accounts.items())

        def balances():
            return dict(server.client.query("SELECT RAW [id, balance] FROM bank"))

        links = [Tidemill(server) for _ in range(count)]
        login = ClusterOptions(
            PasswordAuthenticator(USER, PASSWORD), enable_tracing=False, enable_metrics=False
        )
        cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)
        cases = {
            STEPS: [link.in_steps for link in links],
            SINGLE: [link.at_once for link in links],
            "the Python SDK's two gets and replaces": [through_sdk(cluster)] * count,
        }
        for name, clients in cases.items():
            yield ["Tidemill", name, *measure(server.process.pid, clients, transfers, balances)]
        cluster.close()


def on_postgresql(accounts, transfers, count):
    with harness.postgresql() as connection:
        harness.copy(connection, "bank", accounts.items())
        postmaster = psutil.Process(connection.info.backend_pid).ppid()

        def balances():
            return dict(connection.execute("SELECT key, (body->'balance')::bigint FROM bank").fetchall())

        links = [PostgreSql(connection) for _ in range(count)]
        cases = {STEPS: [link.in_steps for link in links], SINGLE: [link.at_once for link in links]}
        for name, clients in cases.items():
            yield ["PostgreSQL", name, *measure(postmaster, clients, transfers, balances)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transfers", type=int, default=20_000)
    parser.add_argument("--accounts", type=int, default=100_000, help="fewer make more conflicts")
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    chance, keys = random.Random(0), [f"account::{number:07}" for number in range(options.accounts)]
    accounts = {key: {"owner": f"Customer {number}", "balance": 1000} for number, key in enumerate(keys)}
    transfers = [(*chance.sample(keys, 2), chance.randint(1, 50)) for _ in range(options.transfers)]
    rows = [row for run in (on_tidemill, on_postgresql) for row in run(accounts, transfers, options.clients)]
    title = f"{options.transfers:,} transfers among {options.accounts:,} accounts, {options.clients} clients"
    harness.show(title, COLUMNS, rows)


if __name__ == "__main__":
    main()
