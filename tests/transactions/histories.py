"""Random transactions, invocations, timers and plain writes on a few documents, while servers are killed.

    cd tests && uv run python -m transactions.histories --kills 20 --seed 7 --postgresql

Each operation runs a random program, and stores what it saw and did as a receipt, in its own transaction. The
receipts must then have a serial order. The seed fixes the programs and kills, and the machine their timing.
"""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from itertools import count
from pathlib import Path

import postgres
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.exceptions import TransactionCommitAmbiguous, TransactionExpired, TransactionFailed
from couchbase.options import ClusterOptions, TransactionQueryOptions
from faults.rigged import RiggedServer
from handlers import API, Project
from servers import PASSWORD, USER, eventually
from transactions.serial_order import Operation, serial_order

from tidemill.client import ClientError

KEYS = [f"k{n}" for n in range(6)]
TAGS = ["red", "green", "blue"]
TOKENS = ["one", "two"]  # tags of documents that come and go, of which there is never more than one
SCAN = "SELECT RAW [META().id, d] FROM b.s.shared d WHERE tag = $1"
KILL_POINTS = [
    None,
    "documents stored, not acknowledged",
    "documents written, not committed",
    "function/* committed",
]
PAUSE_SECONDS = 0.01


def random_program(chance, kinds=("get", "scan", "change", "change found", "toggle")):
    subjects = {"get": KEYS, "change": KEYS, "scan": TAGS, "change found": TAGS, "toggle": TOKENS}
    steps = chance.choices(kinds, k=chance.randint(1, 3))
    return [[step, chance.choice(subjects[step]), chance.choice(TAGS)] for step in steps]


class Performer:
    """Runs a program in a transaction, as programs.js does in a handler."""

    def __init__(self, name, program):
        self.name, self.program, self.events = name, program, []

    def perform(self):
        self.events = []
        for step, subject, tag in self.program:
            if step in ("get", "change"):
                found = self.get(subject)
                self.events.append(["read", subject, found["by"]])
                if step == "change":
                    self._write(subject, found, tag)
                continue
            rows = sorted(self.query(SCAN, subject), key=lambda row: row[0])
            self.events.append(["scan", subject, {key: found["by"] for key, found in rows}])
            if step == "change found" and rows:
                self._write(*rows[0], tag)
            elif step == "toggle":
                if not rows:
                    self._write(f"{self.name}-{subject}", {"log": []}, subject)
                for key, _ in rows:
                    self.query("DELETE FROM b.s.shared USE KEYS $1", key)
                    self.events.append(["delete", key])
        self.put("receipts", f"{self.name}/{random.random()}", {"id": self.name, "events": self.events})

    def _write(self, key, before, tag):
        self.put("shared", key, {"by": self.name, "tag": tag, "log": [*before["log"], self.name]})
        self.events.append(["write", key, tag])


class SqlPerformer(Performer):
    def __call__(self, transaction):
        self.query = transaction.query
        self.perform()

    def get(self, key):
        return self.query("SELECT RAW d FROM b.s.shared d USE KEYS $1", key)[0]

    def put(self, collection, key, value):
        self.query(f"UPSERT INTO b.s.{collection} VALUES ($1, $2)", key, value)


class SdkPerformer(Performer):
    def __init__(self, name, program, scope):
        super().__init__(name, program)
        self._scope = scope

    def __call__(self, attempt):
        self._attempt, self._got = attempt, {}
        if any(step != "change" for step, _, _ in self.program):
            attempt.query("SELECT 1")  # Only after a query does an SDK have its gets checked.
        self.perform()

    def query(self, statement, parameter):
        self._got.clear()
        return self._attempt.query(
            statement, TransactionQueryOptions(positional_parameters=[parameter])
        ).rows()

    def get(self, key):
        self._got[key] = self._attempt.get(self._scope.collection("shared"), key)
        return self._got[key].content_as[dict]

    def put(self, collection, key, value):
        if key not in KEYS:
            self._attempt.insert(self._scope.collection(collection), key, value)
            return
        if key not in self._got:
            self.get(key)
        self._attempt.replace(self._got.pop(key), value)


class Workload:
    """`answers` has for each operation "done", "refused", or "unknown" if the answer was lost."""

    def __init__(self, servers, seed):
        self.servers, self.seed = servers, seed
        self.answers, self.plain_writes = {}, {}
        self.project = Project(servers[0].client, "b")
        self._stopping = threading.Event()
        for collection in ("shared", "receipts"):
            self.project.client.ensure(self.project.keyspace(collection))
        self.initial = {key: ("start", TAGS[n % len(TAGS)]) for n, key in enumerate(KEYS)}
        self.project.load(
            "shared", {key: {"by": by, "tag": tag, "log": []} for key, (by, tag) in self.initial.items()}
        )
        code = Path(__file__).with_name("programs.js").read_text()
        for source in ("src", "dst"):
            self.project.deploy(code, name=source, source=source, bind={"shared": "rw", "receipts": "rw"})

    def drive(self, kind, number):
        """Send operations of one kind to one of the servers, until `stop`."""
        chance, server = (
            random.Random(f"{self.seed} {kind} {number}"),
            self.servers[number % len(self.servers)],
        )
        with ExitStack() as connections:
            send = getattr(self, f"_{kind}")
            target = connections.enter_context(_Sdk(server)) if kind == "sdk" else server.client
            for name in (f"{kind}{number}.{n}" for n in count()):
                if self._stopping.wait(chance.uniform(0, 4 * PAUSE_SECONDS)):
                    return
                self.answers[name] = send(target, name, chance)

    def stop(self):
        self._stopping.set()

    def _sql(self, client, name, chance):
        try:
            client.transaction(SqlPerformer(name, random_program(chance)), timeout=2)
        except ClientError as error:
            return "refused" if error.status else "unknown"
        return "done"

    def _sdk(self, sdk, name, chance):
        program = random_program(chance, ["change"]) if chance.random() < 0.7 else random_program(chance)
        try:
            sdk.cluster.transactions.run(SdkPerformer(name, program, sdk.scope), timeout=timedelta(seconds=4))
        except TransactionCommitAmbiguous:
            return "unknown"
        except (TransactionFailed, TransactionExpired):
            # In query mode the SDK does not say whether a lost connection was that of its COMMIT.
            return "refused" if all(step == "change" for step, _, _ in program) else "unknown"
        return "done"

    def _job(self, client, name, chance):
        job = {"program": random_program(chance), "later": chance.random() < 0.4}
        return _answer(client.put, self.project.keyspace(chance.choice(["src", "dst"])), name, job)

    def _plain(self, client, name, chance):
        key, tag = chance.choice(KEYS), chance.choice(TAGS)
        self.plain_writes[name] = tag, time.time_ns()
        change = "UPDATE b.s.shared USE KEYS $1 SET `by` = $2, tag = $3, log = ARRAY_APPEND(log, $2)"
        return _answer(client.query, change, key, name, tag)

    def audit(self):
        """Returns how many operations of each kind are in the serial order."""
        jobs = {
            key
            for source in ("src", "dst")
            for key in self.project.query(f"SELECT RAW META().id FROM {source}")
        }
        eventually(
            lambda: jobs - set(self.project.query("SELECT RAW id FROM receipts")) - self._failed(), set(), 90
        )
        assert self._failed() == set()
        receipts = self.project.query("SELECT RAW [META().cas, id, events] FROM receipts")
        documents = dict(self.project.query("SELECT RAW [META().id, d] FROM shared d"))
        for key in KEYS:
            log = documents[key]["log"]
            for before, name in zip(["start", *log], log, strict=False):
                if name in self.plain_writes:
                    tag, sent = self.plain_writes[name]
                    receipts.append([sent, name, [["read", key, before], ["write", key, tag]]])
        times = Counter(name for _, name, _ in receipts)
        allowed = {"done": [1], "refused": [0], "unknown": [0, 1]}
        wrong = {
            name: (answer, times[name])
            for name, answer in self.answers.items()
            if times[name] not in allowed[answer]
        }
        assert not wrong, f"These took effect too often or too seldom for their answers: {wrong}"
        operations = [Operation(name, events) for _, name, events in sorted(receipts, key=lambda it: it[0])]
        final = {key: (document["by"], document["tag"]) for key, document in documents.items()}
        order = serial_order(self.initial, operations, final)
        return Counter(name.partition(".")[0].rstrip("0123456789") for name in order)

    def _failed(self):
        letters = (
            self.project.client.call("GET", f"{API}/functions/{it}/dead-letters") for it in ("src", "dst")
        )
        return {letter["key"] for each in letters for letter in each["dead_letters"]}


class _Sdk:
    def __init__(self, server):
        login = ClusterOptions(PasswordAuthenticator(USER, PASSWORD))
        self.cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)
        self.scope = self.cluster.bucket("b").scope("s")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.close()


def _answer(send, *arguments):
    try:
        send(*arguments)
    except ClientError:
        return "unknown"
    return "done"


def run(folder, seed, kills, store_url=None, kinds=("sql", "sdk", "job", "plain"), seconds=1.0):
    """On PostgreSQL there are two nodes. `seconds` is about how long they work between kills."""
    chance = random.Random(seed)
    servers = [RiggedServer(folder / f"node{n}") for n in range(2 if store_url else 1)]
    with ExitStack() as running:
        for server in servers:
            server.env |= {"TIDEMILL_STORE": store_url} if store_url else {}
            running.enter_context(server)
        workload = Workload(servers, seed)
        with ThreadPoolExecutor(2 * len(kinds)) as threads:
            drivers = [threads.submit(workload.drive, kind, number) for kind in kinds for number in range(2)]
            try:
                eventually(lambda: len({name[:3] for name in list(workload.answers)}), len(kinds))
                for _ in range(kills):
                    time.sleep(chance.uniform(0.5, 1.5) * seconds)
                    _kill(chance.choice(servers), chance)
                time.sleep(seconds)
            finally:
                workload.stop()
        for driver in drivers:
            driver.result()
        counts = workload.audit()
    for server in servers:
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
    return counts


def _kill(server, chance):
    if point := chance.choice(KILL_POINTS):
        server.die_at(point, visits=chance.randint(1, 4))
        server.process.communicate(timeout=120)
    else:
        server.kill()
    server.start()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        url = postgres.shared().new_database() if options.postgresql else None
        print(f"A serial order was found for {dict(run(Path(scratch), options.seed, options.kills, url))}")
