"""`cluster.transactions.run`, through the Python SDK."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import couchbase.subdocument as subdoc
import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.exceptions import CouchbaseException, TransactionFailed
from couchbase.options import (
    ClusterOptions,
    GetOptions,
    TransactionConfig,
    TransactionInsertOptions,
    UpsertOptions,
)
from couchbase.transcoder import RawBinaryTranscoder, RawJSONTranscoder
from handlers import Project
from servers import PASSWORD, USER
from transactions.sessions import RECORDING, Session

from tidemill.client import QUERY_SERVICE


def connect(server, user=USER, **options):
    return Cluster(
        f"couchbase://127.0.0.1:{server.ports.kv}",
        ClusterOptions(PasswordAuthenticator(user, PASSWORD), **options),
    )


@pytest.fixture(scope="module")
def cluster(server):
    # Its clean-up would be slow to close, as it looks for every bucket that the tests have dropped.
    cluster = connect(server, transaction_config=TransactionConfig(cleanup_lost_attempts=False))
    yield cluster
    cluster.close()


@pytest.fixture
def src(cluster, project):
    project.load("src", {"a": {"n": 1}, "b": {"n": 2}})
    return cluster.bucket(project.bucket).scope("s").collection("src")


@pytest.fixture(params=["key-value", "query mode"])
def maybe_query(request):
    return lambda attempt: request.param == "query mode" and attempt.query("SELECT 1")


def everything(project):
    return dict(project.query("SELECT RAW [META().id, n] FROM src"))


def test_nothing_shows_until_the_commit_and_then_each_change_shows_once(cluster, project, src, maybe_query):
    project.deploy(RECORDING, dcp_stream_boundary="from_now")
    versions = "SELECT RAW [META().id, META().cas] FROM src ORDER BY META().id"
    before = project.query(versions)

    def change(attempt, fails):
        replaced = attempt.replace(attempt.get(src, "a"), {"n": 10})
        attempt.remove(attempt.insert(src, "passing", {"n": 0}))
        attempt.insert(src, "c", {"n": 3})
        maybe_query(attempt)
        attempt.replace(replaced, {"n": attempt.get(src, "a").content_as[dict]["n"] + 1})
        attempt.remove(attempt.get(src, "b"))
        with pytest.raises(CouchbaseException):  # In query mode, this SDK does not say which.
            attempt.insert(src, "c", {"n": 4})
        assert project.query(versions) == before
        if fails:
            raise RuntimeError("changed its mind")

    with pytest.raises(TransactionFailed, match="changed its mind"):
        cluster.transactions.run(lambda attempt: change(attempt, fails=True))
    project.settle()
    assert (project.query(versions), project.get("dst/seen")) == (before, None)

    assert cluster.transactions.run(lambda attempt: change(attempt, fails=False)).unstaging_complete
    project.settle()
    assert everything(project) == {"a": 11, "c": 3}
    assert sorted(project.get("dst/seen")) == [["a", {"n": 11}], ["b", None], ["c", {"n": 3}]]
    assert project.query(f"SELECT RAW COUNT(*) FROM default:{project.bucket}") == [0]


def test_a_key_may_be_inserted_and_removed_again_and_again(cluster, project, src, maybe_query):
    def change(attempt):
        maybe_query(attempt)
        for key in ("a", "new"):
            if key == "new":
                attempt.insert(src, key, {"n": 0})
            for n in (5, 6):
                attempt.remove(attempt.get(src, key))
                attempt.insert(src, key, {"n": n})
            attempt.replace(attempt.get(src, key), {"n": 7})

    assert cluster.transactions.run(change).unstaging_complete
    assert everything(project) == {"a": 7, "b": 2, "new": 7}


@pytest.mark.parametrize("moment", ["before staging", "after staging"])
def test_a_plain_write_is_neither_held_up_nor_overwritten(cluster, project, src, maybe_query, moment):
    seen = []

    def add_one(attempt):
        maybe_query(attempt)
        found = attempt.get(src, "a")
        seen.append(found.content_as[dict]["n"])
        if moment == "before staging" and len(seen) == 1:
            src.upsert("a", {"n": 100})
        attempt.replace(found, {"n": seen[-1] + 1})
        if moment == "after staging" and len(seen) == 1:
            src.upsert("a", {"n": 100})

    cluster.transactions.run(add_one)
    assert (seen, project.get("src/a")) == ([1, 100], {"n": 101})


def test_concurrent_transfers_are_never_seen_in_part(cluster, project, src):
    def transfer(attempt):
        a, b = attempt.get(src, "a"), attempt.get(src, "b")
        attempt.replace(a, {"n": a.content_as[dict]["n"] - 1})
        attempt.replace(b, {"n": b.content_as[dict]["n"] + 1})

    totals = set()
    with ThreadPoolExecutor(4) as threads:
        transfers = [threads.submit(cluster.transactions.run, transfer) for _ in range(40)]
        while not all(each.done() for each in transfers):
            totals.update(project.query("SELECT RAW SUM(n) FROM src"))
    assert all(each.result().unstaging_complete for each in transfers)
    assert (totals, everything(project)) == ({3}, {"a": -39, "b": 42})


def test_a_write_keeps_its_text_and_the_documents_expiry_and_xattrs(cluster, project, src):
    src.upsert("a", {"n": 1}, UpsertOptions(expiry=timedelta(hours=1)))
    src.mutate_in("a", [subdoc.upsert("txn", "mine", xattr=True)], preserve_expiry=True)
    text, large = b'{"id": 9007199254740993,  "dec": 0.10000000000000000001}', {"text": "x" * 3_000_000}

    def change(attempt):
        attempt.replace(attempt.get(src, "a"), large)
        attempt.insert(src, "text", text, TransactionInsertOptions(transcoder=RawJSONTranscoder()))
        attempt.insert(src, "bytes", b"\xff\0", TransactionInsertOptions(transcoder=RawBinaryTranscoder()))

    cluster.transactions.run(change)
    assert src.get("text", transcoder=RawJSONTranscoder()).value == text
    assert src.get("bytes", transcoder=RawBinaryTranscoder()).value == b"\xff\0"
    assert project.get("src/a") == large and src.get("a", GetOptions(with_expiry=True)).expiry_time
    assert src.lookup_in("a", [subdoc.get("txn", xattr=True)]).content_as[str](0) == "mine"
    src.mutate_in("a", [subdoc.remove("txn", xattr=True)])
    assert not src.lookup_in("a", [subdoc.exists("txn", xattr=True)]).exists(0)


def test_a_write_after_a_query_keeps_its_text(cluster, project, src):
    text = b'{"dec": 0.10000000000000000001, "price": 1.50}'
    fields = json.dumps({"statement": "EXECUTE __insert", "txid": Session(project).begin().fields["txid"]})
    arguments = b',"args":["default:%b","k",%b]}' % (project.keyspace("src").encode(), text)
    project.client.call("POST", QUERY_SERVICE, content=fields[:-1].encode() + arguments)
    Session(project)("COMMIT", txid=json.loads(fields)["txid"])
    assert src.get("k", transcoder=RawJSONTranscoder()).value == text


def test_pipelines_apply_and_their_refusal_fails_the_transaction(cluster, project, client, src):
    processors = [{"fail": {"if": "ctx.n < 0", "message": "no"}}, {"script": {"source": "ctx.n *= 100"}}]
    client.call("PUT", f"/_p/elastic/_ingest/pipeline/{project.name}", json={"processors": processors})
    client.call("PUT", f"/_p/elastic/{project.name}/_settings", json={"default_pipeline": project.name})
    piped = cluster.bucket(project.bucket).default_collection()
    cluster.transactions.run(lambda attempt: attempt.insert(piped, "k", {"n": 5}))
    with pytest.raises(TransactionFailed):
        cluster.transactions.run(
            lambda attempt: (attempt.remove(attempt.get(src, "a")), attempt.insert(piped, "bad", {"n": -1}))
        )
    assert (client.get(project.bucket, "k"), project.get("src/a")) == ({"n": 500}, {"n": 1})


def test_a_role_on_the_collection_is_enough_and_is_needed(server, project, src):
    roles = f"data_writer[{project.bucket}:s:src],data_reader[{project.bucket}:s:dst]"
    path = f"/settings/rbac/users/local/{project.name}"
    server.client.call("PUT", path, data={"password": PASSWORD, "roles": roles})
    limited = connect(server, project.name)
    scope = limited.bucket(project.bucket).scope("s")
    limited.transactions.run(lambda attempt: attempt.insert(scope.collection("src"), "c", {"n": 3}))
    with pytest.raises(TransactionFailed):
        limited.transactions.run(lambda attempt: attempt.insert(scope.collection("dst"), "c", {"n": 3}))
    limited.close()
    assert (project.get("src/c"), project.get("dst/c")) == ({"n": 3}, None)


def test_an_attempt_that_a_restart_forgot_is_run_again(own_server):
    project, cluster, attempts = Project(own_server.client, "b"), connect(own_server), []
    src = cluster.bucket("b").scope("s").collection("src")

    def insert_two(attempt):
        attempts.append(attempt.insert(src, "a", {"n": len(attempts)}))
        if len(attempts) == 1:
            own_server.kill()
            own_server.start()
        attempt.insert(src, "b", {"n": 5})

    cluster.transactions.run(insert_two, timeout=timedelta(seconds=60))
    cluster.close()
    assert len(attempts) > 1 and everything(project) == {"a": len(attempts) - 1, "b": 5}
