"""The change stream, through HTTP, the Python client and `tidemill watch`."""

import json
import time
from datetime import timedelta
from itertools import islice

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import PASSWORD, USER, ServerProcess, eventually

from tidemill.client import ClientError, collection_path
from tidemill.client.http import subscription_path
from tidemill.streams.cursors import Cursor, Position


def lines(client, keyspace, **params):
    with client.stream(
        "GET", f"{collection_path(keyspace)}/changes", params={"follow": False} | params
    ) as reply:
        return [json.loads(line) for line in reply.iter_lines()]


def present(client, keyspace):
    [heartbeat] = lines(client, keyspace)
    assert list(heartbeat) == ["cursor"]
    return heartbeat["cursor"]


def brief(changes):
    return [(it.id, it.operation, it.previous, it.document) for it in changes]


def ids(client, keyspace, **options):
    return sorted(change.id for change in client.changes(keyspace, follow=False, **options))


def refusal(action, *arguments, **options):
    with pytest.raises(ClientError) as raised:
        action(*arguments, **options)
    return raised.value


def test_every_change_comes_in_order_with_the_version_before_it(client, bucket):
    with client.changes(bucket) as changes:
        client.put(bucket, "k", {"n": 1})
        client.put(bucket, "k", b'{\r\n "n": "two\xe2\x80\xa8"}')
        client.put(bucket, "k", b"\xff\n")
        client.delete(bucket, "k")
        client.put(bucket, "k", 0, expiry=int(time.time()) - 1)
        assert brief(islice(changes, 6)) == [
            ("k", "create", None, {"n": 1}),
            ("k", "update", {"n": 1}, {"n": "two\u2028"}),
            ("k", "update", {"n": "two\u2028"}, b"\xff\n"),
            ("k", "delete", b"\xff\n", None),
            ("k", "create", None, 0),
            ("k", "expire", 0, None),
        ]


def test_each_cursor_of_a_backfill_resumes_with_nothing_lost_or_repeated(client, bucket):
    for key in "abcdea":
        client.put(bucket, key, "old\u2028")
    client.delete(bucket, "e")
    *backfill, _ = lines(client, bucket, since="start")
    assert sorted((it["id"], it["operation"], it["previous"]) for it in backfill) == [
        (key, "create", None) for key in "abcd"
    ]
    for key in "abcd":
        client.put(bucket, key, "new")
    for seen, line in enumerate(backfill, 1):
        state = {it["id"]: it["document"] for it in backfill[:seen]}
        for change in client.changes(bucket, since=line["cursor"], follow=False):
            assert state.get(change.id) == change.previous
            state[change.id] = change.document
        assert state == dict.fromkeys("abcd", "new")


def test_large_previous_versions_are_sent_a_few_at_a_time(client, bucket):
    client.query(
        f"INSERT INTO {bucket} (KEY UUID(), VALUE REPEAT('x', 900000)) SELECT n FROM ARRAY_RANGE(0, 12) n"
    )
    cursor = present(client, bucket)
    client.query(f"DELETE FROM {bucket}")
    assert [len(it.previous) for it in client.changes(bucket, since=cursor, follow=False)] == [900_000] * 12


def test_server_sent_events_resume_from_the_last_event(client, bucket):
    cursor = present(client, bucket)
    client.put(bucket, "k", 1)
    client.put(bucket, "k", 2)

    def events(**headers):
        path = f"/pools/default/buckets/{bucket}/changes?follow=false&since={cursor}"
        reply = client.http.get(path, headers={"Accept": "text/event-stream"} | headers)
        assert reply.headers["Content-Type"] == "text/event-stream"
        return [dict(f.split(": ", 1) for f in it.split("\n")) for it in reply.text.split("\n\n")[:-1]]

    first, second, heartbeat = events()
    assert json.loads(first["data"]) == {
        "id": "k", "operation": "create", "document": 1, "previous": None, "cursor": first["id"],
    }  # fmt: skip
    assert events(**{"Last-Event-ID": first["id"]}) == [second, heartbeat]


def test_an_idle_stream_sends_heartbeats(client, bucket):
    with client.stream("GET", f"{collection_path(bucket)}/changes?heartbeat=1") as reply:
        first, second = islice(reply.iter_lines(), 2)
        assert first == second
        assert "tidemill_stream_readers 0.0" not in client.call("GET", "/metrics")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("document.n > 1", ["b", "c"]),
        ("previous.n = 1 AND operation = 'delete'", ["a"]),
        ("id LIKE 'b%' OR ANY t IN document.tags SATISFIES UPPER(t) = 'X' END", ["b", "c"]),
        ("previous IS MISSING", ["a", "b", "c"]),
    ],
)
def test_a_filter(client, bucket, condition, expected):
    cursor = present(client, bucket)
    for key, value in {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3, "tags": ["x"]}}.items():
        client.put(bucket, key, value)
    client.delete(bucket, "a")
    assert ids(client, bucket, since=cursor, filter=condition) == expected


@pytest.mark.parametrize(
    ("params", "status", "words"),
    [
        ({"since": "yesterday"}, 400, "not a cursor"),
        ({"since": "00000000-1-1"}, 410, "another"),
        ({"sinse": "start"}, 400, "no parameter 'sinse'"),
        ({"filter": "total > 1"}, 400, "document.total"),
        ({"filter": "document.n >"}, 400, "syntax error"),
        ({"filter": "RANDOM() > 0.5"}, 400, "RANDOM() cannot be used here"),
        ({"filter": "id IN (SELECT RAW 1)"}, 400, "subquery"),
        ({"filter": "(" * 1200 + "1" + ")" * 1200}, 400, "filter"),
        ({"subscription": "a/b"}, 400, "name"),
    ],
)
def test_a_bad_request_names_its_cause(client, bucket, params, status, words):
    error = refusal(lines, client, bucket, **params)
    assert (error.status, words in str(error)) == (status, True), error


def test_a_filter_that_runs_away_ends_its_stream(client, bucket):
    client.put(bucket, "k", {"n": 30_000})
    every = "EVERY {} IN ARRAY_RANGE(0, document.n) SATISFIES {} END"
    condition = every.format("a", every.format("b", "a + b >= 0"))
    assert "took more than" in str(refusal(ids, client, bucket, since="start", filter=condition))


def test_a_stream_ends_with_the_right_to_read(client, bucket, user_with):
    assert refusal(user_with("query_select[*]").changes, bucket).status == 403
    reader = user_with(f"data_reader[{bucket}]")
    key = reader.call("POST", "/_p/elastic/_security/api_key", json={"name": "key"})
    keyed = type(reader)(reader.url, "", "")
    keyed.http.auth, keyed.http.headers["Authorization"] = None, f"ApiKey {key['encoded']}"
    with keyed, reader.changes(bucket) as changes, keyed.changes(bucket) as by_key:
        reader.call("DELETE", "/_p/elastic/_security/api_key", json={"ids": [key["id"]]})
        assert refusal(next, by_key).status == 401
        client.call("PUT", f"/settings/rbac/users/local/{reader.user}", data={"roles": "query_select[*]"})
        client.put(bucket, "secret", 1)
        assert refusal(next, changes).status == 403


def test_signing_out_of_the_console_ends_its_stream(server, client, bucket):
    from tidemill.api.console.sign_in import TOKEN_HEADER

    with httpx.Client(base_url=server.url, headers={TOKEN_HEADER: ""}) as browser:
        session = browser.post("/ui/session", data={"user": USER, "password": PASSWORD})
        browser.headers[TOKEN_HEADER] = session.json()["token"]
        with browser.stream("GET", f"{collection_path(bucket)}/changes") as reply:
            browser.delete("/ui/session")
            client.put(bucket, "secret", 1)
            assert [json.loads(line).get("status") for line in reply.iter_lines()] == [None, 401]


def test_a_flush_ends_streams_and_subscriptions_go_on_until_the_drop(client, bucket):
    path = f"/pools/default/buckets/{bucket}"
    client.call("POST", path, data={"flushEnabled": 1})
    client.put(bucket, "before", 1)
    with client.changes(bucket, subscription="s") as changes:
        client.call("POST", f"{path}/controller/doFlush")
        assert refusal(next, changes).status == 410
    client.put(bucket, "after", 1)
    client.delete(bucket, "after")
    assert ids(client, bucket, subscription="s") == ["after", "after"]
    with client.changes(bucket) as changes:
        client.call("DELETE", path)
        assert refusal(next, changes).status == 404
    client.ensure(bucket)
    assert client.find(subscription_path(bucket, "s")) is None


def test_a_subscription_repeats_only_what_was_not_dealt_with(server, client, bucket):
    client.put(bucket, "k", 0)
    client.call("PUT", subscription_path(bucket, "s"), json={"since": "start", "filter": "document != 3"})
    for n in range(1, 6):
        client.put(bucket, "k", n)
    status = client.call("GET", subscription_path(bucket, "s"))
    assert (status["backlog"], status["held_versions"], status["held_bytes"] > 0) == (6, 5, True)
    assert f'subscription_backlog{{keyspace="{status["keyspace"]}",subscription="s"}} 6' in client.call(
        "GET", "/metrics"
    )

    with client.changes(bucket, subscription="s") as changes:
        assert next(changes).document == 0
    with pytest.raises(ZeroDivisionError), client.changes(bucket, subscription="s") as changes:
        [1 / (change.document - 2) for change in changes]
    watched = server.run("watch", bucket, "--subscription", "s", "--no-follow", check=True)
    assert [json.loads(line)["document"] for line in watched.stdout.splitlines()] == [2, 4, 5]
    [listed] = [
        it
        for it in json.loads(server.run("subscription", "list", "--json").stdout)
        if bucket in it["keyspace"]
    ]
    assert listed["backlog"] == 0
    assert "another filter" in str(refusal(client.changes, bucket, subscription="s", filter="TRUE"))
    server.run("subscription", "delete", f"{listed['keyspace']}/s", check=True)
    assert client.find(subscription_path(bucket, "s")) is None


def test_a_subscription_is_for_its_creator_and_for_writers(bucket, user_with):
    owner, other, writer = map(user_with, [f"data_reader[{bucket}]"] * 2 + [f"data_writer[{bucket}]"])
    path = subscription_path(bucket, "s")
    cursor = owner.call("PUT", path)["cursor"]
    assert refusal(other.changes, bucket, subscription="s").status == 403
    assert refusal(other.call, "POST", f"{path}/acknowledge", json={"cursor": cursor}).status == 403
    assert [other.http.request(method, path).status_code for method in ("GET", "PUT", "DELETE")] == [403] * 3
    assert [len(it.call("GET", "/tidemill/subscriptions")["subscriptions"]) for it in (owner, other)] == [
        1,
        0,
    ]
    writer.call("DELETE", path)


def test_a_cursor_lasts_ten_minutes_and_then_gets_410(tidemill):
    client = tidemill.client
    tidemill.put("b", "k", 0)
    cursor = present(client, "b")
    tidemill.put("b", "k", 1)
    tidemill.put("b", "k", 2)

    def kept_versions():
        return 'history_versions{keyspace="b._default._default"} 2.0' in client.call("GET", "/metrics")

    for _ in range(2):
        tidemill.advance(timedelta(minutes=10))
        time.sleep(1.2)  # for a round of trimming
        assert ids(client, "b", since=cursor) == ["k", "k"]
    assert kept_versions()
    tidemill.advance(timedelta(minutes=15))
    eventually(kept_versions, False)
    assert refusal(ids, client, "b", since=cursor).status == 410


def test_streams_go_on_after_a_kill_and_a_restore_leaves_no_gap(own_server, tmp_path, request):
    client, file = own_server.client, tmp_path / "backup"
    client.ensure("b")
    client.call("PUT", subscription_path("b", "s"))
    with client.changes("b") as changes:
        client.put("b", "k", 1)
        early = next(changes).cursor
        own_server.kill()
        own_server.start()
        client.put("b", "k", 2)
        own_server.run("backup", file, check=True)
        client.put("b", "k", 3)
        assert [change.document for change in islice(changes, 2)] == [2, 3]
        own_server.stop()

    restored = ServerProcess(tmp_path / "restored")
    restored.run("restore", file, "--data", restored.data, check=True)
    with restored:
        restored.client.put("b", "k", "other")
        assert refusal(restored.client.changes, "b", since=changes.cursor).status == 410
        for options, expected in ({"since": early}, [2, "other"]), ({"subscription": "s"}, [1, 2, "other"]):
            assert [it.document for it in restored.client.changes("b", follow=False, **options)] == expected


def test_a_cursor_is_good_on_any_node(postgres_url, tmp_path):
    one, other = (ServerProcess(tmp_path / name, "--store", postgres_url) for name in ("one", "other"))
    with one, other:
        one.client.ensure("b")
        fill = "UPSERT INTO b (KEY TO_STRING(n), VALUE $1) SELECT n FROM ARRAY_RANGE(0, 40) n"
        one.client.query(fill, "old")
        with one.client.changes("b", since="start") as changes:
            seen = brief(islice(changes, 25))
        with other.client.changes("b", since=changes.cursor) as changes:
            one.client.query(fill, "new")
            seen += brief(islice(changes, 55))
    assert sorted(seen, key=lambda it: int(it[0])) == [
        (str(n), *rest) for n in range(40) for rest in [("create", None, "old"), ("update", "old", "new")]
    ]


seqs = st.integers(0, 2**48)


@given(st.lists(st.builds(Position, seqs, seqs), min_size=1, max_size=16), st.integers(0, 15), seqs)
def test_a_cursor_s_text_keeps_its_meaning(positions, partition, seq):
    cursor, partition = Cursor("0123abcd", 7, tuple(positions)), partition % len(positions)
    [text] = cursor.texts(partition, [seq])
    assert text == str(cursor.moved(partition, seq))
    assert [(it.seq, it.needs_from) for it in Cursor.parse(text).positions] == [
        (it.seq, it.needs_from) for it in cursor.moved(partition, seq).positions
    ]
