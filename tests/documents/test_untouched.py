"""A write changes only what it names: odd values go through every way of setting one field."""

import json
import random
import struct
from datetime import timedelta

import couchbase.subdocument as subdoc
import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions, MutateInOptions, TransactionConfig
from couchbase.transcoder import RawJSONTranscoder
from handlers import Project
from kv.wire import Wire, packet
from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op
from tidemill.api.kv.packets import leb128
from tidemill.client import document_path
from tidemill.client.handlers.consumer import Consumer
from tidemill.client.handlers.definition import Handler

DOCUMENTS = 6
EXPIRY, FLAGS = 2**31 - 9, 0x02000007
JSON = {"Content-Type": "application/json"}
NUMBERS = """9007199254740992 9007199254740993 -9223372036854775807 123456789012345678901234567890
    5 5.0 5.00 1234567890.123456789012345678 0.1 0.10000000000000000555 1.50
    1E3 1e-07 -0.0 0 0.0000001 2.5e+300""".split()  # noqa: SIM905
OTHERS = ["null", "true", '""', '"é😀"', r'"\u0000\"\\"', '":1.0,"', "{}", "[]"]
NAMES = ["a", "b", "id", "A", "é", "two words", "__proto__", "constructor"]


def odd_value(chance, depth):
    luck = chance.random()
    if depth and luck < 0.2:
        return f"[{','.join(odd_value(chance, depth - 1) for _ in range(chance.randint(1, 5)))}]"
    if depth and luck < 0.4:
        return odd_object(chance, depth - 1)
    if luck < 0.55:
        return f"{chance.randrange(-999, 10 ** chance.randint(1, 20))}.{chance.randrange(10**12):012}"
    return chance.choice(NUMBERS if luck < 0.85 else OTHERS)


def odd_object(chance, depth, size=4):
    return "{" + ",".join(f'"{name}":{odd_value(chance, depth)}' for name in chance.sample(NAMES, size)) + "}"


def as_written(text):
    """Members in their order, and numbers as their text."""

    def number(digits):
        return "number", digits

    return json.loads(text, object_pairs_hook=list, parse_int=number, parse_float=number)


class Writers:
    """Each way sets `x` to 1 in every document of src."""

    def __init__(self, project, cluster, keys):
        self.project, self.cluster, self.keys = project, cluster, keys
        self.index = f"/_p/elastic/{project.keyspace('src')}"
        self.collection = cluster.bucket(project.bucket).scope("s").collection("src")

    def handler(self, code):
        self.project.deploy(
            f"function OnUpdate(doc, meta) {{ if (!doc.x) {{ {code} }} }}", bind={"src": "rw"}
        )
        self.project.settle()
        assert not self.project.letters()

    def python_handler(self, reread):
        source, client = self.project.keyspace("src"), self.project.client

        def set_x(change, tx):
            document = tx.get(source, change.id) if reread else change.document
            tx.put(source, change.id, document | {"x": 1})

        consumer = Consumer(client, Handler(set_x, source, batch=0, name="set_x"))
        consumer.subscribe()
        while batch := consumer.take():
            consumer.handle(batch)

    def query(self, statement, **fields):
        request = {"statement": statement, "query_context": f"{self.project.bucket}.s", "$keys": self.keys}
        reply = self.project.client.call(
            "POST", "/_p/query/query/service", json=request | {"preserve_expiry": True} | fields
        )
        assert reply["status"] == "success", reply

    def query_in_transaction(self, statement):
        self.query(statement, tximplicit=True)

    def elastic(self, path, body):
        pipeline = {"processors": [{"set": {"field": "x", "value": 1}}]}
        self.project.client.call("PUT", "/_p/elastic/_ingest/pipeline/untouched", json=pipeline)
        self.project.client.call("PUT", f"{self.index}/_mapping", json={"dynamic": False})
        for key in self.keys if "KEY" in path + body else [""]:
            address, content = f"{self.index}/{path.replace('KEY', key)}", body.replace("KEY", key)
            self.project.client.call("POST", address, content=content, headers=JSON)

    def mutate_in(self):
        for key in self.keys:
            self.collection.mutate_in(key, [subdoc.upsert("x", 1)], MutateInOptions(preserve_expiry=True))

    def sdk_transaction(self):
        def logic(attempt):
            for key in self.keys:
                found = attempt.get(self.collection, key, transcoder=RawJSONTranscoder())
                body = found.content_as[bytes].rstrip()[:-1] + b',"x":1}'
                attempt.replace(found, body, transcoder=RawJSONTranscoder())

        self.cluster.transactions.run(logic)


WAYS = {
    "assignment": ("handler", "doc.x = 1; src[meta.id] = doc;"),
    "spread": ("handler", "src[meta.id] = { ...doc, x: 1 };"),
    "reread": ("handler", "src[meta.id] = doc; src[meta.id] = { ...src[meta.id], x: 1 };"),
    "replace": ("handler", "couchbase.replace(src, { id: meta.id }, { ...doc, x: 1 });"),
    "upsert": ("handler", "couchbase.upsert(src, meta, { ...couchbase.get(src, meta).doc, x: 1 });"),
    "mutateIn": (
        "handler",
        'couchbase.mutateIn(src, { id: meta.id }, [couchbase.MutateInSpec.upsert("x", 1)]);',
    ),
    "Python handler": ("python_handler", False),
    "Python handler that reads": ("python_handler", True),
    "UPDATE": ("query", "UPDATE src SET x = 1"),
    "UPDATE by moving": ("query", "UPDATE src AS d SET d = OBJECT_PUT(d, 'x', 1)"),
    "MERGE": (
        "query",
        "MERGE INTO src t USING $keys k ON META(t).id = k WHEN MATCHED THEN UPDATE SET t.x = 1",
    ),
    "SQL++ transaction": ("query_in_transaction", "UPDATE src SET x = 1"),
    "_update": ("elastic", "_update/KEY", '{"doc":{"x":1}}'),
    "_update script": ("elastic", "_update/KEY", '{"script":"ctx._source.x = 1"}'),
    "_bulk": ("elastic", "_bulk", '{"update":{"_id":"KEY"}}\n{"doc":{"x":1}}\n'),
    "_update_by_query": ("elastic", "_update_by_query?pipeline=untouched", "{}"),
    "mutate_in": ("mutate_in",),
    "SDK transaction": ("sdk_transaction",),
}


@pytest.fixture(scope="module")
def cluster(server):
    transactions = TransactionConfig(cleanup_lost_attempts=False, timeout=timedelta(seconds=60))
    options = ClusterOptions(PasswordAuthenticator(USER, PASSWORD), transaction_config=transactions)
    cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", options)
    yield cluster
    cluster.close()


def set_xattrs(server, bucket, key, text):
    """Over the bare protocol, since an SDK would spell the numbers its own way."""
    upsert, in_xattrs, preserve_expiry = 0xC8, 0x04, b"\x50"
    specs = b"".join(
        struct.pack(">BBHI", upsert, in_xattrs, len(name), len(text.encode())) + name + text.encode()
        for name in (b"user", b"_system")
    )
    with Wire(server.ports.kv) as wire:
        wire.exchange(packet(Op.HELLO, b"untouched", b"\x00\x12"))
        [found] = wire.log_in(bucket).exchange(packet(Op.GET_COLLECTION_ID, value=b"s.src"))
        scoped_key = leb128(int.from_bytes(found.extras[8:])) + key.encode()
        assert wire.statuses(packet(Op.MUTATE_IN, scoped_key, specs, frames=preserve_expiry)) == [0]


@pytest.mark.parametrize("way", WAYS)
def test_setting_one_field_changes_nothing_else(server, client, bucket, cluster, way):
    chance, project = random.Random(way), Project(client, bucket)
    bodies = {f"k{number}": odd_object(chance, 2, len(NAMES)) for number in range(DOCUMENTS)}
    writers, xattr = Writers(project, cluster, list(bodies)), odd_object(chance, 1)
    for key, body in bodies.items():
        path = document_path(project.keyspace("src"), key)
        client.call("POST", path, data={"value": body, "flags": FLAGS, "expiry": EXPIRY})
        set_xattrs(server, bucket, key, xattr)

    method, *arguments = WAYS[way]
    getattr(writers, method)(*arguments)

    for key, body in bodies.items():
        with client.stream("GET", document_path(project.keyspace("src"), key)) as reply:
            stored = dict(as_written(reply.read()))
        meta = json.loads(reply.content)["meta"]
        assert as_written(stored["json"]) == as_written(body[:-1] + ',"x":1}')
        assert meta["expiration"] == EXPIRY
        assert meta["flags"] == FLAGS or way == "SDK transaction"  # whose transcoder names the flags
        assert dict(stored["xattrs"]) == dict.fromkeys(("user", "_system"), as_written(xattr))


@pytest.mark.parametrize("change", ["x = 1", "d = OBJECT_PUT(d, 'x', 1)"])
def test_an_update_keeps_the_sign_of_an_integer_zero(client, bucket, change):
    client.ensure(bucket)
    path, body = document_path(bucket, "k"), '{"a":-0,"b":[0,-0,{"c":-0}],"s":":-0,"'
    client.call("POST", path, data={"value": body + "}"})
    client.rows({"statement": f"UPDATE {bucket} AS d SET {change}"})
    assert client.call("GET", path)["json"] == body + ',"x":1}'
    client.rows({"statement": f"UPDATE {bucket} SET a = 0, x = a + 2"})
    assert client.call("GET", path)["json"] == body.replace("-0", "0", 1) + ',"x":2}'
