"""Packed files, stopping an import or a statement, and exporting chosen documents."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

from servers import eventually

from tidemill.client import collection_path


def count(client, bucket):
    return client.call("GET", collection_path(bucket))["itemCount"]


def test_the_head_of_a_gzip_file_can_be_previewed_but_not_imported(client, bucket):
    numbers = random.Random(1)
    packed = gzip.compress("".join(f'{{"n": {numbers.random()}}}\n' for _ in range(5000)).encode())
    head, path = packed[: len(packed) // 2], collection_path(bucket) + "/import"
    options = json.dumps({"name": "n.jsonl.gz", "partial": True})
    found = client.call("POST", path + "/preview", params={"options": options}, content=head)
    assert (found["format"], found["partial"], found["rejected"]) == ("jsonl", True, [])
    assert 2000 < found["rows"] < 3000
    assert "not a whole gzip file" in client.http.post(path, content=head).json()["reason"]
    assert count(client, bucket) == 0


def test_a_key_that_repeats_among_thousands_of_new_ones_is_rejected(client, bucket):
    def counts(keys):
        options = {"options": json.dumps({"name": "n.jsonl", "key": "id"})}
        rows = "".join(f'{{"id": "k{key}", "row": {row}}}\n' for row, key in enumerate(keys))
        reply = client.http.post(collection_path(bucket) + "/import", params=options, content=rows)
        found = json.loads(reply.text.splitlines()[-1])["counts"]
        return found["created"], found["replaced"], found["rejected"]

    assert counts([*range(100), 7]) == (100, 0, 1)
    assert counts([*range(100, 2200), 107]) == (2100, 0, 1)
    assert counts(range(2150, 2300)) == (100, 50, 0)
    assert [client.get(bucket, key)["row"] for key in ("k7", "k107", "k2150")] == [7, 7, 0]


def test_a_stopped_import_counts_exactly_what_it_stored(client, bucket):
    path, rows = collection_path(bucket) + "/import", 300_000
    with client.stream("POST", path, params={"id": "mine"}, content=b'{"n":1}\n' * rows) as reply:
        events = map(json.loads, reply.iter_lines())
        assert [next(events)["event"], next(events)["event"]] == ["start", "progress"]
        assert client.http.delete(path + "/another").status_code == 404
        assert client.http.delete(path + "/mine").status_code == 202
        *_, last = events
    assert last["reason"] == "The import was stopped"
    assert 0 < last["counts"]["created"] == count(client, bucket) < rows


def test_a_stopped_statement_counts_what_stays_changed_and_only_its_owner_stops_it(client, bucket):
    client.call("PUT", f"/settings/rbac/users/local/{bucket}", data={"password": "secret", "roles": "admin"})
    statement = f"""INSERT INTO {bucket} (KEY UUID(), VALUE a)
        SELECT a FROM ARRAY_RANGE(0, 5000) AS a UNNEST ARRAY_RANGE(0, 5000) AS b"""
    request, stop = (
        {"statement": statement, "client_context_id": "mine"},
        "/_p/query/admin/active_requests/mine",
    )
    with ThreadPoolExecutor() as thread:
        running = thread.submit(client.http.post, "/_p/query/query/service", json=request)
        eventually(lambda: count(client, bucket) > 0)
        statuses = [client.http.delete(stop, auth=(bucket, "secret")), client.http.delete(stop)]
    assert [reply.status_code for reply in statuses] == [404, 202]
    answer = running.result().json()
    assert (answer["status"], answer["metrics"]["mutationCount"]) == ("stopped", count(client, bucket))


def test_an_export_of_listed_keys_has_those_that_exist_once(client, bucket):
    for key in "abc":
        client.put(bucket, key, {"n": 1.0})
    client.delete(bucket, "b")
    path = collection_path(bucket) + "/export"
    lines = client.http.post(path, json=["c", "b", "c", "none"]).text.splitlines()
    assert list(map(json.loads, lines)) == [{"_id": "c", "n": 1}]
    assert client.http.post(path, json={"keys": []}).status_code == 400
