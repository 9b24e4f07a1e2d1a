"""`tidemill import`, `export`, `get`, `put` and `delete` against a real server."""

import csv
import gzip
import json
import re

import pytest

from tidemill.client import ClientError, collection_path, document_path


def exported(client, keyspace):
    lines = client.http.get(collection_path(keyspace) + "/export").content.splitlines()
    return {document.pop("_id"): document for document in map(json.loads, lines)}


def test_a_large_file_arrives_whole_in_a_new_keyspace_under_ascending_keys(server, bucket, tmp_path):
    file = tmp_path / "numbers.csv.gz"
    file.write_bytes(gzip.compress("".join(f"{n},{n:05}\n" for n in range(30_000)).encode()))
    done = server.run("import", file, f"{bucket}.new.numbers", "--columns", "n,code")
    assert done.returncode == 0, done.stderr
    assert "Imported 30,000 documents" in done.stdout
    documents = list(exported(server.client, f"{bucket}.new.numbers").values())
    assert documents == [{"n": n, "code": f"{n:05}"} for n in range(30_000)]


def test_rejected_rows_go_to_a_file_and_set_the_exit_status(server, bucket, tmp_path):
    (tmp_path / "people.csv").write_text(
        f"id,age\na,1\nb,old\u2028\u2028er\na,3\n{'k' * 251},4\nc\nd,6\n", "utf-8"
    )
    done = server.run("import", "people.csv", bucket, "--key", "id", "--type", "age=integer", cwd=tmp_path)
    assert done.returncode == 3
    assert exported(server.client, bucket) == {"a": {"id": "a", "age": 1}, "d": {"id": "d", "age": 6}}
    rejected = [
        json.loads(line) for line in (tmp_path / "people.csv.rejected.jsonl").read_bytes().splitlines()
    ]
    assert [row["line"] for row in rejected] == [3, 4, 5, 6]
    for row, cause in zip(rejected, ["not of type integer", "duplicate key", "250", "2 cells"], strict=True):
        assert cause in row["reason"]


@pytest.mark.parametrize(
    ("existing", "status", "stored", "said"),
    [("replace", 0, 2, "Replaced 1"), ("keep", 0, 1, "Skipped 1"), ("reject", 3, 1, "already exists")],
)
def test_keys_that_are_already_there(server, bucket, tmp_path, existing, status, stored, said):
    server.client.put(bucket, "a", {"v": 1})
    done = server.run("import", "-", bucket, "--existing", existing, input='{"_id":"a","v":2}', cwd=tmp_path)
    assert (done.returncode, server.client.get(bucket, "a")) == (status, {"v": stored})
    assert said in done.stdout + done.stderr


def test_a_preview_or_an_unreadable_file_changes_nothing(server, bucket, tmp_path):
    file, keyspace = tmp_path / "late.csv", f"{bucket}.s.c"
    file.write_bytes(b"[bold]code,n\n" + b"0E0,1\n" * 100_000)
    shown = server.run("import", file, keyspace, "--preview")
    assert '{"[bold]code":"0E0","n":1}' in shown.stdout
    assert ["[bold]code", "text"] in [line.split()[:2] for line in shown.stdout.splitlines()]
    file.write_bytes(file.read_bytes() + b"caf\xe9,2\n")
    failed = server.run("import", file, keyspace)
    assert failed.returncode == 1
    assert "Line 100002 is not utf-8" in failed.stderr
    with pytest.raises(ClientError, match="not found"):
        server.client.call("GET", collection_path(keyspace) + "/export")


def test_json_that_the_database_could_not_parse_is_rejected(client, bucket):
    content = '{"n":1e999}\n{"s":"\\ud800"}\n{"deep":' + "[" * 300 + "]" * 300 + '}\n{"ok":1}'
    reply = client.http.post(collection_path(bucket) + "/import", content=content)
    counts = json.loads(reply.content.splitlines()[-1])["counts"]
    assert (counts["created"], counts["rejected"]) == (1, 3)


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv"])
def test_export_then_import_gives_the_same_documents(server, bucket, tmp_path, extension):
    client, copy, file = server.client, f"{bucket}.s.copy", tmp_path / f"dump.{extension}"
    documents = {
        "=key": {"formula": "=1+1", "zip": "10001", "n": -5, "empty": "", "null": None, "deep": {"a": [1.5]}},
        "own id": {"_id": 7, "big": 2**70},
        "list": [1, "two\nlines"],
        "bytes": b"\xff\x00",
    }
    for key, value in documents.items():
        client.put(bucket, key, value, expiry=4_000_000_000 if key == "list" else 0)
    assert server.run("export", bucket, file).returncode == 0
    assert server.run("import", file, copy).returncode == 0
    assert {key: client.get(copy, key) for key in exported(client, copy)} == documents
    assert client.call("GET", document_path(copy, "list"))["meta"]["expiration"] == 4_000_000_000
    if extension == "json":
        assert len(json.loads(file.read_bytes())) == 4
    if extension == "csv":
        row = next(csv.DictReader(file.read_text().splitlines()))
        assert (row["_id"], row["formula"], row["zip"], row["n"]) == ("'=key", "'=1+1", "10001", "-5")


def test_put_get_and_delete(server, bucket):
    assert "--binary" in server.run("put", bucket, "k", "{oops").stderr
    assert server.run("put", bucket, "a/b", input='{"n": 1.50}').returncode == 0
    assert server.run("get", bucket, "a/b").stdout == '{\n  "n": 1.50\n}\n'
    assert server.run("delete", bucket, "a/b").returncode == 0
    gone = server.run("get", bucket, "a/b")
    assert (gone.returncode, gone.stderr) == (1, "Error: Document 'a/b' is not found\n")


def test_a_pipeline_changes_drops_and_rejects_rows(server, bucket, tmp_path):
    processors = [
        {"drop": {"if": "ctx.n == 2"}},
        {"fail": {"if": "ctx.n == 3", "message": "three is refused"}},
        {"set": {"field": "_id", "value": "row::{{code}}"}},
    ]
    server.client.call("PUT", f"/_p/elastic/_ingest/pipeline/{bucket}", json={"processors": processors})
    (tmp_path / "rows.csv").write_text("code,n\n0E0,1\nb,2\nc,3\n0E0,4\n")
    command = ["import", "rows.csv", bucket, "--pipeline"]
    assert "row::0E0" in server.run(*command, bucket, "--preview", cwd=tmp_path).stdout
    assert "unknown" in server.run(*command, "unknown", cwd=tmp_path).stderr
    assert exported(server.client, bucket) == {}
    done = server.run(*command, bucket, cwd=tmp_path)
    assert exported(server.client, bucket) == {"row::0E0": {"code": "0E0", "n": 1}}
    assert (done.returncode, "dropped 1 row" in done.stdout) == (3, True)
    assert re.search("Line 4: .*three is refused", done.stderr)
    assert "Line 5: duplicate key" in done.stderr


def test_the_pipeline_that_find_structure_suggests_reads_the_file(client):
    text = 'code;price;at;ok\n00501; 1.234,5 ;31/01/2024 8:05 PM;true\n"a;b";2,5;1/2/2024 11:00 AM;false\n'
    found = client.call("POST", "/_p/elastic/_text_structure/find_structure", content=text)
    pipeline = json.loads(json.dumps(found["ingest_pipeline"]).replace("{{ event.timezone }}", "UTC"))
    docs = [{"_source": {"message": row}} for row in text.splitlines()[1:]]
    ran = client.call(
        "POST", "/_p/elastic/_ingest/pipeline/_simulate", json={"pipeline": pipeline, "docs": docs}
    )
    fields = ("code", "price", "@timestamp", "ok")
    assert [[each["doc"]["_source"][name] for name in fields] for each in ran["docs"]] == [
        ["00501", 1234.5, "2024-01-31T20:05:00.000Z", True],
        ["a;b", 2.5, "2024-02-01T11:00:00.000Z", False],
    ]
