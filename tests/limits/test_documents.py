"""Each limit on a document holds at the same place on every API: at it, stored; past it, refused by name."""

import json

import pytest
from handlers import API
from kv.wire import Wire, upsert

from tidemill.client import collection_path, document_path
from tidemill.documents.rules import MAX_BODY_BYTES, MAX_ELASTIC_KEY_BYTES, MAX_KEY_BYTES, MAX_NESTING

JSON = {"Content-Type": "application/json"}


class Doors:
    """Each method stores a body in the bucket, and returns why that was refused or None."""

    def __init__(self, server, bucket):
        self.server, self.client, self.bucket = server, server.client, bucket

    def rest(self, key, body):
        return self._refusal("POST", document_path(self.bucket, key), content=body, headers=JSON)

    def kv(self, key, body):
        with Wire(self.server.ports.kv) as wire:
            [reply] = wire.log_in(self.bucket).exchange(upsert(key.encode(), body))
        return reply.value.decode() if reply.status else None

    def sqlpp(self, key, body):
        statement = f"UPSERT INTO {self.bucket} VALUES ($1, $2)"
        request = b'{"statement": "%b", "args": ["%b", %b]}' % (statement.encode(), key.encode(), body)
        reply = self.client.http.post("/_p/query/query/service", content=request, headers=JSON).json()
        return reply["errors"][0]["msg"] if "errors" in reply else None

    def index(self, key, body):
        self._unmapped()
        return self._refusal("PUT", f"/_p/elastic/{self.bucket}/_doc/{key}", content=body, headers=JSON)

    def bulk(self, key, body):
        self._unmapped()
        lines = b'{"index": {"_id": "%b"}}\n%b\n' % (key.encode(), body)
        reply = self.client.http.post(f"/_p/elastic/{self.bucket}/_bulk", content=lines, headers=JSON).json()
        outcome = reply["items"][0]["index"] if "items" in reply else reply
        return json.dumps(outcome["error"]) if "error" in outcome else None

    def upload(self, key, body):
        line = b'{"_id":"%b"%b\n' % (key.encode(), body[1:] if body == b"{}" else b"," + body[1:])
        options = {"options": json.dumps({"name": "one.jsonl"})}
        reply = self.client.http.post(f"{collection_path(self.bucket)}/import", params=options, content=line)
        return reply.text if reply.is_error or '"reason"' in reply.text else None

    def handler(self, key, body):
        source = f"{self.bucket}.s.src"
        self.client.ensure(source)
        half = len(body) // 2
        for name, part in (("head", body[:half]), ("tail", body[half:])):
            self.client.call("POST", document_path(source, name), json=part.decode())
        bindings = [
            {"alias": "out", "bucket_name": self.bucket, "access": "rw"},
            {"alias": "parts", "bucket_name": self.bucket, "scope_name": "s", "collection_name": "src"},
        ]
        wiring = {"source_bucket": self.bucket, "source_scope": "s", "source_collection": "src"}
        function = {
            "appname": self.bucket,
            "appcode": f"function OnUpdate() {{ out['{key}'] = JSON.parse(parts.head + parts.tail); }}",
            "depcfg": wiring | {"buckets": [{"access": "r"} | binding for binding in bindings]},
        }
        answer = self.client.call("POST", f"{API}/try", json={"function": function, "id": "k", "doc": 1})
        assert len(answer["writes"]) == (answer["failure"] is None)
        return answer["failure"] and answer["failure"]["error"]

    def _unmapped(self):
        self.client.call("PUT", f"/_p/elastic/{self.bucket}/_mapping", json={"dynamic": False})

    def _refusal(self, method, path, **options):
        reply = self.client.http.request(method, path, **options)
        assert reply.status_code < 500
        return reply.text if reply.is_error else None


@pytest.fixture(params=["rest", "kv", "sqlpp", "index", "bulk", "upload", "handler"])
def store_through(request, server, bucket):
    return getattr(Doors(server, bucket), request.param)


def stored(client, bucket):
    return client.call("GET", collection_path(bucket))["itemCount"]


def test_a_key(store_through, client, bucket):
    is_id = store_through.__name__ in ("index", "bulk", "upload")
    limit = MAX_ELASTIC_KEY_BYTES if is_id else MAX_KEY_BYTES
    assert str(limit) in store_through("é" * (limit // 2) + "k", b"{}")
    assert stored(client, bucket) == 0
    assert store_through("é" * (limit // 2), b"{}") is None


def test_a_body(store_through, client, bucket):
    def body(size):
        return b'{"a":"%b"}' % (b"x" * (size - 8))

    assert str(MAX_BODY_BYTES) in store_through("k", body(MAX_BODY_BYTES + 1)).replace(",", "")
    assert stored(client, bucket) == 0
    assert store_through("k", body(MAX_BODY_BYTES)) is None


def test_nesting(store_through, client, bucket):
    def body(levels):
        return b'{"a":%b%b}' % (b"[" * (levels - 1), b"]" * (levels - 1))

    for levels in (MAX_NESTING + 1, 900, 100_000):
        refusal = store_through("k", body(levels))
        assert any(word in refusal for word in ("nest", "depth", "call stack")), refusal
    assert stored(client, bucket) == 0
    assert store_through("k", body(MAX_NESTING)) is None


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        ("ctx.a = 'x'; for (int n = 0; n < 24; n++) ctx.a += ctx.a; ctx.b = ctx.a", f"{MAX_BODY_BYTES:,}"),
        ("for (int n = 0; n < 200; n++) ctx.a = [ctx.a]", "nest"),
    ],
)
def test_a_pipeline_cannot_take_a_document_past_a_limit(server, client, bucket, source, refusal):
    client.call(
        "PUT", f"/_p/elastic/_ingest/pipeline/{bucket}", json={"processors": [{"script": {"source": source}}]}
    )
    client.call("PUT", f"/_p/elastic/{bucket}/_settings", json={"index.default_pipeline": bucket})
    doors = Doors(server, bucket)
    for door in (doors.rest, doors.sqlpp, doors.bulk):
        assert refusal in door("k", b"{}")
    assert refusal in client.http.post(f"/_p/elastic/{bucket}/_doc", json={}).text
    assert stored(client, bucket) == 0
