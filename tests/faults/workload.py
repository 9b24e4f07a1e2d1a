"""Writers on every API that remember what they were told, and an audit of the store against that.

Each key of `events` is written once, so its effects can be counted. Those of `state` keep changing.
"""

import json
import random
import threading
from collections import Counter
from functools import partial

from faults.receiver import Receiver
from handlers import Project
from kv.wire import Wire, packet, upsert
from servers import PASSWORD, USER, eventually

from tidemill.api.kv.codes import Op
from tidemill.api.kv.packets import leb128
from tidemill.client import Client, ClientError, document_path

BUCKET = "faults"
GROUPS = 5
KEYS_PER_WRITER = 150

# Every effect adds to something, so one that happened twice shows as plainly as one that was lost.
TALLY = """
function OnUpdate(event, meta) {
  totals["sum" + event.group] = (totals["sum" + event.group] ?? 0) + event.amount;
  effects["seen " + meta.id] = { group: event.group, amount: (effects["seen " + meta.id]?.amount ?? 0) + 1 };
  const id = meta.id;
  if (event.amount % 4 === 0) INSERT INTO faults.s.receipts VALUES (UUID(), { "id": $id });
  createTimer(Ring, new Date(Date.now() + 5 * event.amount), null, { id, group: event.group });
}
function Ring({ id, group }) {
  effects["rang " + id] = { group, amount: (effects["rang " + id]?.amount ?? 0) + 1 };
  couchbase.increment(totals, { id: "rings" });
}
"""
MIRROR = """
function OnUpdate(doc, meta) { copies[meta.id] = doc; note(meta, doc.n); }
function OnDelete(meta) { delete copies[meta.id]; note(meta, null); }
function note(meta, n) {
  if (n % 4 === 0) tidemill.send("POST", hook, { body: { id: meta.id, n } });
  trails[meta.id] = [...trails[meta.id] ?? [], [meta.previous?.n ?? null, n]];
}
"""
MAP = "function (doc) { emit([doc.group, doc.amount], doc.amount); }"
DERIVED_FROM = ("state", "effects")  # written by applications, and by functions
PIPELINE = {"processors": [{"script": {"source": "ctx.amount = ctx.remove('quantity')"}}]}


class Unacknowledged(Exception):
    pass


class Writer(threading.Thread):
    """`possible` has, for each (collection, key), the values that the store may hold. None is no document.

    `attempts` has, for each key of `state`, each write's `n` (None to delete) and if it was answered.
    """

    largest_batch = 12

    def __init__(self, server, seed, pause):
        super().__init__(daemon=True)
        self.server, self.pause = server, pause
        self.client = Client(server.url, USER, PASSWORD)
        self.chance = random.Random(f"{seed} {type(self).__name__}")
        self.possible, self.attempts, self.cas = {}, {}, []
        self.written = self.acknowledged = self.refused = 0
        self.turn, self.over = threading.Lock(), threading.Event()

    def run(self):
        while not self.over.wait(self.chance.uniform(0, 2 * self.pause)):
            with self.turn:
                if self.server.is_up:
                    self.write()
        self.close()

    def close(self):
        self.client.close()

    def write(self):
        collection, values = self.choose()
        try:
            self.send(collection, values)
        except (ClientError, OSError, Unacknowledged):
            answered = False
            self.refused += len(values)
            for key, value in values.items():
                self.possible.setdefault((collection, key), [None]).append(value)
        else:
            answered = True
            self.acknowledged += len(values)
            self.possible |= {(collection, key): [value] for key, value in values.items()}
        if collection == "state":
            for key, value in values.items():
                self.attempts.setdefault(key, []).append((value and value["n"], answered))

    def choose(self):
        luck, values = self.chance.random(), {}
        for _ in range(self.chance.randint(1, self.largest_batch)):
            self.written += 1
            number = self.written if luck < 0.3 else self.chance.randrange(KEYS_PER_WRITER)
            value = {"group": self.chance.randrange(GROUPS), "amount": self.chance.randrange(200)}
            values[f"{type(self).__name__}{number}"] = None if luck > 0.85 else value | {"n": self.written}
        return "events" if luck < 0.3 else "state", values


class Rest(Writer):
    largest_batch = 1

    def send(self, collection, values):
        [(key, value)] = values.items()
        path = document_path(f"{BUCKET}.s.{collection}", key)
        if value is not None:
            self.cas.append(int(self.client.call("POST", path, json=value)["cas"]))
            return
        try:
            self.client.call("DELETE", path)
        except ClientError as error:
            if error.status != 404:
                raise


class Binary(Writer):
    def send(self, collection, values):
        with Wire(self.server.ports.kv) as wire:
            *_, found = self.exchange(
                wire,
                packet(Op.HELLO, b"faults", b"\x00\x12"),
                packet(Op.AUTHENTICATE, b"PLAIN", f"\0{USER}\0{PASSWORD}".encode()),
                packet(Op.SELECT_BUCKET, BUCKET.encode()),
                packet(Op.GET_COLLECTION_ID, value=f"s.{collection}".encode()),
            )
            prefix = leb128(int.from_bytes(found.extras[8:]))
            packets = [
                upsert(prefix + key.encode(), json.dumps(value).encode())
                if value
                else packet(Op.REMOVE, prefix + key.encode())
                for key, value in values.items()
            ]
            self.cas += [reply.cas for reply in self.exchange(wire, *packets) if reply.status == 0]

    def exchange(self, wire, *packets):
        replies = wire.exchange(*packets)
        if any(reply is None or reply.status > 1 for reply in replies):
            raise Unacknowledged
        return replies


class Query(Writer):
    def send(self, collection, values):
        keyspace = f"{BUCKET}.s.{collection}"
        statement = (
            f"DELETE FROM {keyspace} USE KEYS OBJECT_NAMES($docs)"
            if None in values.values()
            else f"UPSERT INTO {keyspace} (KEY p.name, VALUE p.val) SELECT p FROM OBJECT_PAIRS($docs) AS p"
        )
        request = {"statement": statement, "$docs": values}
        if self.client.call("POST", "/_p/query/query/service", json=request)["status"] != "success":
            raise Unacknowledged


class Bulk(Writer):
    largest_batch = 120  # some are then stored in columns, and go straight to the key table

    def send(self, collection, values):
        lines = []
        for key, value in values.items():
            lines.append({"index" if value else "delete": {"_index": f"{BUCKET}.s.{collection}", "_id": key}})
            if value:
                lines.append({"group": value["group"], "quantity": value["amount"], "n": value["n"]})
        body = "".join(json.dumps(line) + "\n" for line in lines)
        headers = {"Content-Type": "application/x-ndjson"}
        reply = self.client.call("POST", "/_p/elastic/_bulk?pipeline=rename", content=body, headers=headers)
        if reply["errors"]:
            raise Unacknowledged


class Workload:
    def __init__(self, server, seed, pause=0.02):
        self.client, self.project = server.client, Project(server.client, BUCKET)
        self.writers = [kind(server, seed, pause) for kind in (Rest, Binary, Query, Bulk)]
        self.replayed, self.receiver = 0, Receiver(seed)
        for collection in ("events", "state", "totals", "effects", "receipts", "copies", "trails"):
            self.client.ensure(self.project.keyspace(collection))
        self.client.call("PUT", "/_p/elastic/_ingest/pipeline/rename", json=PIPELINE)
        self.project.deploy(TALLY, source="events", bind={"totals": "rw", "effects": "rw"}, worker_count=2)
        # With retries, a change whose worker is killed is not overtaken by the next.
        retries = {"retry_attempts": 10, "retry_backoff": 0.05}
        self.project.deploy(
            MIRROR,
            source="state",
            bind={"copies": "rw", "trails": "rw"},
            name="mirror",
            curl=[{"value": "hook", "hostname": self.receiver.url}],
            **retries,
        )
        for collection in DERIVED_FROM:
            self._derive(collection, "kept")

    def __enter__(self):
        for writer in self.writers:
            writer.start()
        return self

    def __exit__(self, *_):
        for writer in self.writers:
            writer.over.set()
        for writer in self.writers:
            writer.join()

    def total(self, figure):
        return sum(getattr(writer, figure) for writer in self.writers)

    def audit(self):
        """Hold the writers, let the server finish its work, and check everything."""
        for writer in self.writers:
            writer.turn.acquire()
        try:
            self._settle()
            stored = {collection: self._read(collection) for collection in ("events", *DERIVED_FROM)}
            self._audit_writes(stored)
            self._audit_effects(stored)
            self._audit_changes()
            self._audit_sends()
            for collection in DERIVED_FROM:
                self._audit_derived(collection, stored[collection])
        finally:
            for writer in self.writers:
                writer.turn.release()

    def _settle(self):
        try:
            eventually(self._unfinished, {}, seconds=120)
        except AssertionError:
            statuses = self.client.call("GET", "/_p/event/api/v1/status")
            raise AssertionError(f"Work is stuck: {self._unfinished()}, {statuses}") from None

    def _unfinished(self):
        left = {}
        for name in (BUCKET, "mirror"):
            stats = self.client.call("GET", f"/_p/event/api/v1/stats/{name}")
            left |= {(name, what): count for what, count in stats["events_remaining"].items() if count}
            if letters := stats["failure_stats"]["dead_letters"]:
                # Only an event whose worker is killed twice running may end up here.
                path = f"/_p/event/api/v1/functions/{name}/dead-letters"
                listed = self.client.call("GET", path)["dead_letters"]
                assert all("worker ended" in letter["error"] for letter in listed), listed
                self.client.call("POST", f"{path}/replay")
                self.replayed += letters
                left[name, "dead letters"] = letters
        return left

    def _read(self, collection):
        return dict(self.project.query(f"SELECT RAW [META(d).id, d] FROM {collection} d"))

    def _audit_writes(self, stored):
        possible = {place: values for writer in self.writers for place, values in writer.possible.items()}
        for (collection, key), values in possible.items():
            found = stored[collection].get(key)
            assert found in values, f"An acknowledged write is lost: {key} is {found}, not one of {values}"
            values[:] = [found]  # what was in doubt is now settled for good
        assert all((name, key) in possible for name in ("events", "state") for key in stored[name])
        for writer in self.writers:
            assert writer.acknowledged, f"{type(writer).__name__} wrote nothing"
            assert writer.cas == sorted(set(writer.cas)), "A CAS was repeated"

    def _audit_effects(self, stored):
        events, sums = stored["events"], Counter()
        for event in events.values():
            sums[f"sum{event['group']}"] += event["amount"]
        once = {
            f"{effect} {key}": {"group": event["group"], "amount": 1}
            for key, event in events.items()
            for effect in ("seen", "rang")
        }
        _same("Effects", stored["effects"], once)
        _same("Totals", self._read("totals"), {**sums, "rings": {"count": len(events)}} if events else {})
        receipts = Counter(receipt["id"] for receipt in self._read("receipts").values())
        _same("Receipts", receipts, {key: 1 for key, event in events.items() if event["amount"] % 4 == 0})
        _same("Copies", self._read("copies"), stored["state"])

    def _audit_changes(self):
        trails = self._read("trails")
        for writer in self.writers:
            for key, attempts in writer.attempts.items():
                trail = trails.pop(key, [])
                seen = [n for _, n in trail]
                assert could_give(attempts, seen), f"Changes of {key} were seen as {seen}, after {attempts}"
                assert [before for before, _ in trail] == [None, *seen][:-1], (
                    f"Wrong previous in {key}: {trail}"
                )
        assert not trails, f"Changes were seen that nobody made: {trails}"

    def _audit_sends(self):
        """The trails have just been checked against what the writers did."""
        trails = self._read("trails").items()
        due = {key: [n for _, n in trail if n is None or n % 4 == 0] for key, trail in trails}
        _same("Sends", self.receiver.messages(), {key: numbers for key, numbers in due.items() if numbers})

    def _derive(self, collection, name):
        # Views with the same code would share an index, so the name goes into it.
        view = {"map": MAP.replace("{", f"{{ /* {name} */", 1), "reduce": "_sum"}
        self.client.call("PUT", _design(collection, name), json={"views": {"v": view}})
        self.project.query(f"CREATE INDEX {name} ON {collection}(amount, `group`)")

    def _audit_derived(self, collection, documents):
        rows = sorted(([doc["group"], doc["amount"]], key) for key, doc in documents.items())
        sums = Counter()
        for (group, amount), _ in rows:
            sums[group] += amount
        self._derive(collection, "rebuilt")
        for name in ("kept", "rebuilt"):
            view = partial(self.client.call, "GET", f"{_design(collection, name)}/_view/v")
            found = [(row["key"], row["id"]) for row in view(params={"reduce": "false"})["rows"]]
            assert found == rows, f"The {name} view of {collection} has the wrong rows"
            found = {row["key"][0]: row["value"] for row in view(params={"group_level": 1})["rows"]}
            _same(f"Sums of the {name} view of {collection}", found, sums)
            search = (
                f"SELECT RAW [[`group`, amount], META().id] FROM {collection} USE INDEX ({name}) "
                "WHERE amount >= 0"
            )
            assert name in json.dumps(self.project.query(f"EXPLAIN {search}"))
            found = sorted(map(tuple, self.project.query(search)))
            assert found == rows, f"The {name} index of {collection} has the wrong entries"
        self.client.call("DELETE", _design(collection, "rebuilt"))
        self.project.query(f"DROP INDEX rebuilt ON {collection}")


def could_give(attempts, seen):
    """Whether these changes, and no others, follow from all answered attempts and any of the rest."""
    positions = {0}
    for n, answered in attempts:
        reached = set() if answered else set(positions)
        for position in positions:
            if n is None and (position == 0 or seen[position - 1] is None):
                reached.add(position)  # deleting what is not there is no change
            elif seen[position : position + 1] == [n]:
                reached.add(position + 1)
        positions = reached
    return len(seen) in positions


def _design(collection, name):
    return f"/_p/views/{BUCKET}/scopes/s/collections/{collection}/_design/{name}"


def _same(subject, found, expected):
    wrong = {key: (found.get(key), expected.get(key)) for key in {*found, *expected}}
    wrong = [(key, *pair) for key, pair in wrong.items() if pair[0] != pair[1]]
    assert not wrong, f"{subject} differ in {len(wrong)} places, such as (key, found, expected) {wrong[:3]}"
