"""Documents over REST."""

import time
from datetime import timedelta

import pytest
from servers import eventually

from tidemill.client import collection_path, document_path


@pytest.mark.parametrize("key", ["plain", "a/b", "..", "ü ?#%+", "x" * 250])
def test_a_body_comes_back_byte_for_byte_under_any_key(client, bucket, key):
    body = '{ "n": 1.0,\n"big": 123456789012345678901234567890, "é": "\\u00e9" }'
    client.put(bucket, key, body.encode())
    found = client.call("GET", document_path(bucket, key))
    assert (found["meta"]["id"], found["json"]) == (key, body)


def test_a_form_value_that_is_not_json_is_binary(client, bucket):
    client.put(bucket, "k", b"{\xff\0")
    assert client.get(bucket, "k") == b"{\xff\0"


@pytest.mark.parametrize(
    ("where", "key", "options", "status", "cause"),
    [
        ("", "k", {"content": "{", "headers": {"Content-Type": "application/json"}}, 400, "not valid JSON"),
        ("", "k", {"data": {"other": 1}}, 400, "no `value`"),
        ("", "k", {"data": {"value": 1, "expiry": "soon"}}, 400, "expiry"),
        ("", "k" * 251, {"data": {"value": 1}}, 400, "250 bytes"),
        ("", "k", {"data": {"value": 1, "cas": 5}}, 404, "not found"),
        (".s.c", "k", {"data": {"value": 1}}, 404, 'Scope with name "s"'),
    ],
)
def test_a_bad_write_is_refused_with_its_cause(client, bucket, where, key, options, status, cause):
    reply = client.http.post(document_path(bucket + where, key), **options)
    assert reply.status_code == status and cause in reply.json()["reason"]
    assert client.call("GET", collection_path(bucket))["itemCount"] == 0


def test_a_stale_cas_changes_nothing(client, bucket):
    path = document_path(bucket, "k")
    stale = client.call("POST", path, data={"value": 1})["cas"]
    client.call("POST", path, data={"value": 2, "cas": stale})
    assert client.http.post(path, data={"value": 3, "cas": stale}).status_code == 409
    assert client.http.delete(path, params={"cas": stale}).status_code == 409
    assert client.get(bucket, "k") == 2


def test_keys_are_listed_in_byte_order_within_bounds(client, bucket):
    for key in ["b", "é", "a", "B", "c", "gone"]:
        client.put(bucket, key, 1)
    client.delete(bucket, "gone")

    def listed(**params):
        return [
            row["id"] for row in client.call("GET", collection_path(bucket) + "/docs", params=params)["rows"]
        ]

    assert listed() == ["B", "a", "b", "c", "é"]
    assert listed(startkey='"a"', endkey='"c"', skip=1) == ["b", "c"]
    assert listed(endkey='"b"', inclusive_end="false") == ["B", "a"]


def test_a_maximum_ttl_caps_expiry_unless_a_collection_opts_out(client, bucket):
    client.call("POST", f"/pools/default/buckets/{bucket}", data={"maxTTL": 100})
    client.ensure(exempt := f"{bucket}.s.exempt")
    client.call("PATCH", collection_path(exempt), data={"maxTTL": -1})

    def expiry(keyspace, seconds):
        before = int(time.time())
        client.put(keyspace, "k", 1, expiry=seconds)
        stored = client.call("GET", document_path(keyspace, "k"))["meta"]["expiration"]
        return stored and round(stored - before, -1)

    assert [expiry(bucket, 0), expiry(bucket, 50), expiry(bucket, 500), expiry(exempt, 0)] == [
        100,
        50,
        100,
        0,
    ]


def test_tombstones_wait_for_a_paused_function(tidemill, tmp_path):
    (handler := tmp_path / "f.js").write_text("function OnDelete(meta, how) { out[meta.id] = how.expired; }")
    tidemill.deploy(handler, source="in", buckets={"out": "out"})
    handled = [f"handled{n}" for n in range(50)]
    for key in handled:
        tidemill.put("in", key, 1)
        tidemill.delete("in", key)
    tidemill.wait_until_idle()
    tidemill.client.call("POST", "/_p/event/api/v1/functions/f/pause")
    tidemill.put("in", "deleted", 1)
    tidemill.delete("in", "deleted")
    tidemill.put("in", "expired", 1, expiry=timedelta(minutes=1))

    def is_purged_an_hour_later(key):
        """A tombstone carries the revision on, so a key starts at 1 again only once it is purged."""
        tidemill.advance(timedelta(hours=1))
        time.sleep(0.1)
        tidemill.put("in", key, 1)
        return tidemill.client.call("GET", document_path("in", key))["meta"]["rev"].startswith("1-")

    assert any(map(is_purged_an_hour_later, handled)), "the purge never ran"
    tidemill.client.call("POST", "/_p/event/api/v1/functions/f/resume")
    eventually(lambda: [tidemill.get("out", key) for key in ("deleted", "expired")], [False, True])
