"""Python handlers in the pytest fixture, and the HTTP API under them."""

import random
from datetime import timedelta

import numpy
import pytest

from tidemill.client import ClientError, document_path
from tidemill.client.http import subscription_path
from tidemill.client.subscriptions import Subscription
from tidemill.testing.throwaway import ThrowawayServer

FORMS = pytest.mark.parametrize("batch", [False, True], ids=["one", "batch"])


@pytest.fixture(scope="module")
def shared():
    with ThrowawayServer() as server:
        yield server


@pytest.fixture
def site(shared):
    for keyspace in ("src", "dst"):
        shared.client.ensure(keyspace)
    yield shared
    for keyspace in ("src", "dst"):
        shared.client.call("DELETE", f"/pools/default/buckets/{keyspace}")
    shared.client.consumers.clear()


def handler(site, batch=False, **options):
    """Declares a function of one change in either form, and gives its subscription."""

    def declare(function):
        def for_each(changes, tx):
            for change in changes:
                function(change, tx)

        site.client.on_change("src", name="h", batch=batch, **options)(for_each if batch else function)
        return Subscription(site.client, "src", "h")

    return declare


def add_up(change, tx):
    """The sum of the documents' numbers, which is right only if `previous` always is."""
    total = tx.get("dst", "total") or 0
    tx.put("dst", "total", total + (change.document or {}).get("n", 0) - (change.previous or {}).get("n", 0))


def test_a_handler_may_write_what_a_model_gives(site):
    @handler(site)
    def score(change, tx):
        tx.put("dst", change.id, {"risk": numpy.float64(0.5), "vector": numpy.arange(2) * change.document})

    site.put("src", "k", numpy.int32(3))
    assert site.get("dst", "k") == {"risk": 0.5, "vector": [0, 3]}


@FORMS
def test_a_handler_gets_the_present_documents_and_then_every_change(site, batch):
    site.put("src", "k", 0)
    site.put("src", "k", 1)

    @handler(site, batch)
    def audit(change, tx):
        tx.put(
            "dst",
            "trail",
            [*(tx.get("dst", "trail") or []), [change.operation, change.previous, change.document]],
        )

    site.put("src", "k", 2, expiry=timedelta(minutes=1))
    site.advance(timedelta(minutes=2))
    assert site.get("dst", "trail") == [["create", None, 1], ["update", 1, 2], ["expire", 2, None]]
    assert audit.call("GET")["handled"] == 3


def test_a_transaction_reads_its_own_writes_by_key_and_in_queries(site):
    site.put("dst", "old", 1)
    site.put("dst", "bytes", b"\xff")

    @handler(site)
    def work(change, tx):
        tx.put("dst", "new", {"n": 1}, expiry=3600)
        tx.put("dst", "copy", tx.get("dst", "bytes"))
        tx.delete("dst", "old")
        tx.delete("dst", "never")
        assert tx.get_many("dst._default._default", ["old", "new", "never"]) == {"new": {"n": 1}}
        assert tx.query("UPDATE dst SET n = n + $1 WHERE n > 0 RETURNING RAW n", 4) == [5]
        tx.put("dst", "seen", [tx.get("dst", "new"), tx.get("dst", "old")], expiry=3600)

    site.put("src", "k", 1)
    assert site.dead_letters("h") == []
    assert [site.get("dst", key) for key in ("seen", "old", "copy")] == [[{"n": 5}, None], None, b"\xff"]
    site.advance(timedelta(hours=2))
    assert site.get("dst", "seen") is None


@FORMS
@pytest.mark.parametrize("fault", ["raises", "raises after a query", "key", "keyspace"])
def test_a_failure_is_undone_and_kept_while_the_rest_commit(site, batch, fault):
    is_fixed = False

    @handler(site, batch)
    def copy(change, tx):
        tx.put("dst", change.id, change.document.pop("n"))
        if fault == "raises after a query":
            tx.query("UPSERT INTO dst VALUES ($1, 0)", f"by-query-{change.id}")
        if change.id == "3" and not is_fixed:
            if fault.startswith("raises"):
                raise ValueError("not three")
            tx.put(*{"key": ("dst", "x" * 300), "keyspace": ("nowhere", "k")}[fault], 1)

    site.client.query("INSERT INTO src (KEY TO_STRING(n), VALUE {n}) SELECT n FROM ARRAY_RANGE(0, 8) n")
    [letter] = site.dead_letters("h")
    assert letter["key"] == "3"
    assert {"key": "250 bytes", "keyspace": "nowhere"}.get(fault, "ValueError: not three") in letter["error"]
    assert site.query("SELECT RAW COUNT(*) FROM dst WHERE META().id LIKE '%3'") == [0]
    assert site.query("SELECT RAW d FROM dst d WHERE LENGTH(META().id) = 1 ORDER BY d") == [
        0,
        1,
        2,
        4,
        5,
        6,
        7,
    ]
    is_fixed = True
    assert copy.call("POST", "/dead-letters/replay") == {"count": 1}
    assert (site.get("dst", "3"), site.dead_letters("h")) == (3, [])


@FORMS
def test_changes_wait_behind_a_retry_of_their_key_and_other_keys_go_on(site, batch):
    @handler(site, batch, retries=2, retry_seconds=60)
    def follow(change, tx):
        if change.document == "never" or (change.document == "paid" and change.attempts < 2):
            raise ConnectionError
        tx.put("dst", change.id, [*(tx.get("dst", change.id) or []), [change.previous, change.document]])

    for key, value in [("a", "paid"), ("a", "shipped"), ("b", "new"), ("c", "never"), ("c", "after")]:
        site.put("src", key, value)
    site.advance(timedelta(seconds=170))
    site.put("src", "a", "done")
    assert [site.get("dst", key) for key in "abc"] == [None, [[None, "new"]], None]
    assert follow.call("GET")["retries"] == 5
    site.advance(timedelta(seconds=20))
    assert site.get("dst", "a") == [[None, "paid"], ["paid", "shipped"], ["shipped", "done"]]
    assert site.get("dst", "c") == [[None, "after"]]
    [letter] = site.dead_letters("h")
    assert (letter["key"], letter["attempts"], letter["overtaken"]) == ("c", 3, True)
    assert follow.call("GET", f"/dead-letters/{letter['id']}")["doc"] == "never"
    assert follow.call("POST", "/dead-letters/replay") == {"count": 0}
    assert follow.call("DELETE", "/dead-letters") == {"count": 1}


@FORMS
def test_a_write_back_neither_loops_nor_overwrites_a_newer_write(site, batch):
    intruders = [{"n": 7}]

    @handler(site, batch)
    def score(change, tx):
        add_up(change, tx)
        tx.put("src", change.id, change.document | {"scored": change.document.get("scored", 0) + 1})
        if change.document["n"] == 3 and intruders:
            site.client.put("src", "k", intruders.pop())

    for n in (1, 2, 3):
        site.put("src", "k", {"n": n})
    assert (site.get("src", "k"), site.get("dst", "total")) == ({"n": 7, "scored": 1}, 7)


def test_a_write_back_by_a_query_does_not_loop(site):
    handler(site)(lambda change, tx: tx.query("UPDATE src USE KEYS $1 SET n = n + 1", change.id))
    site.put("src", "k", {"n": 1})
    assert site.get("src", "k") == {"n": 2}


def test_a_cycle_of_handlers_ends_with_a_dead_letter(site):
    site.client.on_change("src", name="there")(lambda change, tx: tx.put("dst", "k", change.document + 1))
    site.client.on_change("dst", name="back")(lambda change, tx: tx.put("src", "k", change.document + 1))
    site.put("src", "k", 0)
    assert "256 handlers in a row" in site.dead_letters("there")[0]["error"]


def test_a_read_that_is_overtaken_runs_the_handler_again(site):
    intruders = [100]

    @handler(site)
    def count(change, tx):
        add_up(change, tx)
        if intruders:
            site.client.put("dst", "total", intruders.pop())

    site.put("src", "k", {"n": 1})
    assert site.get("dst", "total") == 101


def test_a_handler_that_outlasts_its_transaction_fails_and_does_not_loop(site):
    @handler(site, timeout=5)
    def slow(change, tx):
        tx.query("SELECT 1")
        site._server.database.clock.offset += 10
        tx.query("SELECT 2")

    site.put("src", "k", 1)
    assert "timed out" in site.dead_letters("h")[0]["error"]


def test_a_filter_and_a_small_batch(site):
    sizes = []

    @site.client.on_change("src", batch=2, filter="document.n % 100 < 3", since="now")
    def some(changes, tx):
        sizes.append(len(changes))

    site.client.query("INSERT INTO src (KEY TO_STRING(n), VALUE {n}) SELECT n FROM ARRAY_RANGE(0, 1000) n")
    site.wait_until_idle()
    assert (sum(sizes), max(sizes) <= 2) == (30, True)


@FORMS
@pytest.mark.parametrize("seed", range(2))
def test_previous_keeps_a_sum_right_through_failures_replays_and_write_backs(site, batch, seed):
    chance, is_flaky = random.Random(seed), True

    @handler(site, batch, retries=1, retry_seconds=5)
    def total(change, tx):
        add_up(change, tx)
        if change.document and change.document["n"] % 3 == 0:
            tx.put("src", change.id, change.document | {"seen": True})
        if is_flaky and chance.random() < 0.35:
            raise RuntimeError

    for _ in range(12):
        for _ in range(chance.randrange(8)):
            key = chance.choice("abc")
            if chance.random() < 0.2:
                site.client.query("DELETE FROM src USE KEYS $1", key)
            else:
                site.client.put("src", key, {"n": chance.randrange(1000)})
        site.advance(timedelta(seconds=chance.choice([0, 0, 6])))
        if chance.random() < 0.3:
            total.call("POST", "/dead-letters/replay")
    is_flaky = False
    site.advance(timedelta(seconds=10))
    total.call("POST", "/dead-letters/replay")
    assert site.get("dst", "total") == site.query("SELECT RAW IFNULL(SUM(n), 0) FROM src")[0]
    assert all(letter["overtaken"] for letter in site.dead_letters("h"))
    assert total.call("GET")["retries"] == 0


def test_mistakes_in_a_declaration_are_refused(client):
    async def later(change, tx):
        pass

    for function, options in [
        (later, {}),
        (lambda change: None, {}),
        (lambda change, tx: None, {"retrys": 1}),
    ]:
        with pytest.raises(TypeError):
            client.on_change("b", **options)(function)


def test_over_http_only_the_first_commit_of_a_batch_counts(client, bucket, user_with):
    path, reader = subscription_path(bucket, "h"), user_with(f"data_reader[{bucket}]")
    reader.call("PUT", path, json={"handler": True})
    assert reader.call("POST", f"{path}/batch") == {"cursor": None, "changes": []}
    client.put(bucket, "k", 1)
    batch = reader.call("POST", f"{path}/batch", json={"wait": 5})
    assert batch["changes"] == [{"id": "k", "operation": "create", "document": 1, "previous": None}]

    def commit(caller, value=0, **fields):
        body = {"cursor": batch["cursor"], "writes": [{"keyspace": bucket, "put": {"out": value}}]} | fields
        return caller.http.post(f"{path}/commit", json=body).status_code

    assert commit(reader) == 403
    mistakes = [{"cursor": "?"}, {"handled": 2}, {"handled": 0}, {"dropped": [1]}, {"more": 1}]
    assert [commit(client, **fields) for fields in mistakes] == [400] * 5
    assert [commit(client, "first"), commit(client, "second")] == [200, 409]
    assert client.get(bucket, "out") == "first"
    with pytest.raises(ClientError, match="only its commits"):
        client.changes(bucket, subscription="h")


def test_numbers_that_are_copied_keep_their_text(site):
    @handler(site)
    def copy(change, tx):
        found = change.document
        assert isinstance(found["a"], int) and tx.query("SELECT RAW $1", found["a"]) == [0]
        tx.put("dst", "k", found | {"moved": found["b"][:], "sum": found["a"] + 0})

    site.client.put("src", "k", b'{"a":-0,"b":[0,-0,1.50]}')
    assert site.get("dst", "k")
    stored = site.client.call("GET", document_path("dst", "k"))["json"]
    assert stored == '{"a":-0,"b":[0,-0,1.50],"moved":[0,-0,1.50],"sum":0}'


@pytest.mark.parametrize(("given", "kept"), [(None, 2**31 - 9), (0, 0), (2**31 - 5, 2**31 - 5)])
def test_only_a_write_back_keeps_an_expiry_that_it_does_not_name(site, given, kept):
    @handler(site)
    def enrich(change, tx):
        tx.put("src", change.id, 1, expiry=given)
        tx.put("src", change.id, 2)
        tx.put("dst", change.id, 2)

    paths = [document_path(keyspace, "k") for keyspace in ("dst", "src")]
    for path in paths:
        site.client.call("POST", path, data={"value": "0", "expiry": 2**31 - 9})
    assert site.get("src", "k") == 2
    assert [site.client.call("GET", path)["meta"]["expiration"] for path in paths] == [0, kept]
