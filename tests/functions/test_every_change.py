"""A function gets every change, in order for each key, with the document as it last left it."""

import random
import threading
import time

import pytest
from handlers import Project
from servers import eventually

from tidemill.client import ClientError

TRAIL = """
function OnUpdate(doc, meta) { note(meta, doc); }
function OnDelete(meta, {expired}) { note(meta, expired ? "expired" : "deleted"); }
function note(meta, what) { dst[meta.id] = [...dst[meta.id] ?? [], [meta.previous ?? null, what]]; }"""

TOTALS = """
function OnUpdate(order, meta) {
  add(meta.previous, -1);
  add(order, +1);
  if (order.bad && !aux.mended) throw new Error("bad order");
  if (order.enrich) src[meta.id] = {...order, enriched: true};
}
function OnDelete(meta) { add(meta.previous, -1); }
function add(order, sign) { if (order) dst.total = (dst.total ?? 0) + sign * order.amount; }"""
EVERYTHING = {"src": "rw", "dst": "rw", "aux": "r"}


def paused(project, code, **options):
    project.deploy(code, **options)
    project.call("POST", "/pause")


def resume(project):
    project.call("POST", "/resume")
    project.finish()


def test_an_audit_trail_has_every_acknowledged_change(project):
    project.deploy(TRAIL)
    rng, trails = random.Random(1), {key: [] for key in "abcdefg"}
    for start in range(0, 873, 9):
        changes = [(rng.choice("abcdefg"), n) for n in range(start, start + 9)]
        project.query("UPSERT INTO src (KEY p[0], VALUE p[1]) SELECT p FROM $all AS p", all=changes)
        for key, n in changes:
            trails[key].append([trails[key][-1][1] if trails[key] else None, n])
    project.finish()
    assert {key: project.get(f"dst/{key}") for key in trails} == trails


def test_documents_that_come_and_go_count_to_nothing(project):
    paused(project, "function OnUpdate() { dst.n += 1; } function OnDelete() { dst.n -= 1; }")
    project.put("dst/n", 0)
    project.load("src", {str(n): {} for n in range(100)})
    project.query("DELETE FROM src")
    resume(project)
    assert (project.get("dst/n"), project.stats()["on_delete_success"]) == (0, 100)


def test_a_delete_cascades_though_the_document_is_at_once_created_again(project):
    customers = {str(n): {} for n in range(200)}
    project.load("src", customers)
    project.load("dst", {f"order{key}": {"customer": key} for key in customers})
    cascade = f"const id = meta.id; DELETE FROM {project.bucket}.s.dst WHERE customer = $id;"
    paused(project, f"function OnDelete(meta) {{ {cascade} }}")
    project.query("DELETE FROM src")
    project.load("src", customers)
    resume(project)
    assert project.count("dst") == 0


def test_a_backfill_gives_the_present_documents_as_creations(project):
    project.load("src", {"amended": 1, "gone": 1})
    project.put("src/amended", 2)
    project.delete("src/gone")
    project.deploy(TRAIL)
    project.put("src/amended", 3)
    project.finish()
    assert (project.get("dst/amended"), project.get("dst/gone")) == ([[None, 2], [2, 3]], None)


def test_from_now_has_the_version_before_the_deployment(project):
    project.put("src/k", 1)
    project.deploy(TRAIL, dcp_stream_boundary="from_now")
    project.delete("src/k")
    project.expect("dst/k", [[1, "deleted"]])


def test_documents_that_expire_during_a_pause_are_delivered(project):
    paused(project, TRAIL)
    expiring = 'UPSERT INTO src (KEY TO_STRING(n), VALUE n, OPTIONS {"expiration": $at}) SELECT n FROM $all n'
    project.query(expiring, all=list(range(20)), at=int(time.time()) - 1)
    project.put("src/0", "again")
    resume(project)
    eventually(lambda: project.stats()["on_delete_success"], 20)
    assert project.get("dst/0") == [[None, 0], [0, "expired"], [None, "again"]]
    assert project.get("dst/19") == [[None, 19], [19, "expired"]]


def test_several_writes_of_another_function_to_one_key_in_one_batch(project):
    project.deploy(TRAIL)
    project.load("aux", dict.fromkeys("abc", 1))
    counting = "function OnUpdate() { src.n = (src.n ?? 0) + 1; }"
    project.deploy(counting, source="aux", bind={"src": "rw"}, name=project.name + "2")
    project.expect("dst/n", [[None, 1], [1, 2], [2, 3]])


def test_a_collection_that_joins_a_wildcard_source_is_followed_from_its_first_write(project):
    project.client.ensure(f"{project.bucket}.many.first")
    definition = project.definition(TRAIL)
    definition["depcfg"] |= {"source_scope": "many", "source_collection": "*"}
    project.call("PUT", json=definition)
    project.client.ensure(f"{project.bucket}.many.second")
    for value in (1, 2):
        project.client.put(f"{project.bucket}.many.second", "k", value)
    project.expect("dst/k", [[None, 1], [1, 2]])


def test_previous_is_not_enumerable(project):
    project.put("src/k", 1)
    code = """function OnUpdate(doc, meta) {
        const names = [];
        for (const name in meta) names.push(name);
        dst.k = [meta.previous, names.includes("previous"), "previous" in {...meta}, JSON.stringify(meta)];
    }"""
    project.deploy(code, dcp_stream_boundary="from_now")
    project.put("src/k", 2)
    project.finish()
    *found, text = project.get("dst/k")
    assert found == [1, False, False] and "previous" not in text


def test_latest_skips_versions_holds_none_and_has_no_previous(project):
    code = "function OnUpdate(doc, meta) { dst.k = [...dst.k ?? [], doc]; if (doc === 'ask') meta.previous; }"
    paused(project, code, delivery="latest")
    for value in (1, 2, 3):
        project.put("src/k", value)
    assert project.stats()["held_versions"] == 0
    resume(project)
    project.put("src/k", "ask")
    project.finish()
    assert project.get("dst/k") == [3] and "latest" in project.letters()["k"]["error"]


def test_held_versions_are_shown(project, server):
    paused(project, TRAIL)
    for value in range(4):
        project.put("src/k", "x" * 1000 + str(value))
    stats = project.stats()
    assert stats["held_versions"] == 3 and stats["held_bytes"] >= 3000
    assert "Held" in server.run("function", "list").stdout
    resume(project)
    assert project.stats()["held_versions"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_total_stays_right_through_failures_dropped_write_backs_and_replays(project, seed):
    rng, orders = random.Random(seed), {}
    project.deploy(TOTALS, bind=EVERYTHING, worker_count=1 + seed, retry_attempts=seed, retry_backoff=0.002)
    for _ in range(25):
        key = rng.choice("abc")
        if key in orders and rng.random() < 0.2:
            project.delete(f"src/{key}")
            del orders[key]
        versions = [
            (rng.choice("abc"), {"amount": rng.randrange(1000), "bad": rng.random() < 0.3, "enrich": n % 2})
            for n in range(rng.randrange(1, 8))
        ]
        project.query("UPSERT INTO src (KEY p[0], VALUE p[1]) SELECT p FROM $all AS p", all=versions)
        orders.update(versions)
    project.finish()
    project.put("aux/mended", True)
    project.call("POST", "/dead-letters/replay")
    project.finish()
    assert project.get("dst/total") == sum(order["amount"] for order in orders.values())
    assert project.stats()["write_backs_dropped"] > 0
    for key, order in orders.items():
        assert project.get(f"src/{key}") == order | ({"enriched": True} if order["enrich"] else {})


def test_previous_is_the_functions_own_write_back(project):
    code = "function OnUpdate(doc, meta) { dst.k = meta.previous ?? null; src.k = {...doc, seen: true}; }"
    project.deploy(code, bind=EVERYTHING)
    project.put("src/k", {"n": 1})
    project.expect("src/k", {"n": 1, "seen": True})
    project.put("src/k", {"n": 2})
    project.expect("dst/k", {"n": 1, "seen": True})


def test_its_own_write_stands_in_for_the_change_that_it_made_it_drop(project):
    code = """
        function OnDeploy({reason}) { if (reason === "Resume") src.other = {by: "function"}; }
        function OnUpdate(doc, meta) { src[meta.id] = {...doc, seen: (doc.seen ?? 0) + 1}; }"""
    paused(project, code, bind=EVERYTHING)
    project.put("src/other", {"by": "application"})
    resume(project)
    assert project.get("src/other") == {"by": "function", "seen": 1}
    assert project.stats()["on_update_success"] == 1


@pytest.mark.parametrize("delivery", ["every", "latest"])
def test_a_customer_is_charged_once_while_the_order_is_edited(project, endpoint, delivery):
    edited = threading.Event()
    payments = endpoint(lambda request: (200, {}, edited.wait(30)))
    code = """function OnUpdate(order, meta) {
        if (order.charged) return;
        curl("POST", payments, {body: {amount: order.amount}});
        src[meta.id] = {...order, charged: true};
    }"""
    curl = [{"value": "payments", "hostname": payments.url}]
    project.deploy(code, bind=EVERYTHING, curl=curl, delivery=delivery)
    project.put("src/k", {"amount": 5})
    eventually(lambda: len(payments.received), 1)
    for number in range(10):
        project.query("UPDATE src USE KEYS 'k' SET note = $number", number=number)
    edited.set()
    project.expect("src/k", {"amount": 5, "note": 9, "charged": True})
    assert len(payments.received) == 1
    project.put("src/k", {"amount": 5})
    project.expect("src/k", {"amount": 5, "charged": True})
    assert len({request.headers["Idempotency-Key"] for request in payments.received}) == 2


def test_the_replies_of_a_dropped_invocation_outlast_a_crash(own_server, endpoint):
    project, restarted = Project(own_server.client, "b"), threading.Event()

    def charge(_):
        time.sleep(0.2)  # This ends the batch, so the dropped invocation commits before the next is run.
        return 200, {}, len(payments.received)

    payments = endpoint(charge)
    gate = endpoint(lambda request: (200, {}, restarted.wait(30)))
    code = """function OnUpdate(order, meta) {
        if (order.note) curl("GET", gate);
        src[meta.id] = {...order, receipt: curl("POST", payments, {body: {amount: order.amount}}).body};
    }"""
    curl = [{"value": "payments", "hostname": payments.url}, {"value": "gate", "hostname": gate.url}]
    project.deploy(code, bind=EVERYTHING, curl=curl)
    project.call("POST", "/pause")
    project.put("src/k", {"amount": 5})
    project.put("src/k", {"amount": 5, "note": "edited"})
    project.call("POST", "/resume")
    eventually(lambda: len(gate.received), 1)
    own_server.kill()
    restarted.set()
    own_server.start()
    project.expect("src/k", {"amount": 5, "note": "edited", "receipt": 1})
    project.put("src/k", {"amount": 5})
    project.expect("src/k", {"amount": 5, "receipt": 2})


def test_an_idempotency_key_never_covers_two_requests(project, endpoint):
    def change_the_price(_):
        if len(shop.received) == 1:
            project.put("aux/price", 2)
        return 200, {}, {}

    shop = endpoint(change_the_price)
    project.put("aux/price", 1)
    code = "function OnUpdate() { curl('POST', shop, {body: [aux.price]}); dst.done = aux.price; }"
    project.deploy(code, bind=EVERYTHING, curl=[{"value": "shop", "hostname": shop.url}])
    project.put("src/k", {})
    project.expect("dst/done", 2)
    assert [request.body for request in shop.received] == [b"[1]", b"[2]"]
    assert len({request.headers["Idempotency-Key"] for request in shop.received}) == 2


FUSSY = (
    "function OnUpdate(doc, meta) { if (!aux[doc]) throw 1; dst[meta.id] = [...dst[meta.id] ?? [], doc]; }"
)


@pytest.mark.parametrize("end", ["delete", "expiry"])
def test_a_letter_outlives_its_document(project, end):
    project.deploy(FUSSY, bind=EVERYTHING)
    project.put("src/k", "v")
    project.finish()
    if end == "delete":
        project.delete("src/k")
    else:
        project.query("UPDATE src USE KEYS 'k' SET META().expiration = $at", at=int(time.time()) - 1)
    project.finish()
    assert project.get("src/k") is None and project.letters()["k"]["doc"] == "v"
    project.put("aux/v", True)
    count = project.call("POST", "/dead-letters/replay")["count"]
    assert count == (1 if end == "delete" else 2)
    project.expect("dst/k", ["v"] * count)


def test_later_changes_of_a_key_wait_behind_a_retry_and_other_keys_do_not(project):
    project.load("aux", {"shipped": True})
    project.deploy(FUSSY, bind=EVERYTHING, retry_attempts=100, retry_backoff=0.02)
    for ref, value in [("src/k", "paid"), ("src/k", "shipped"), ("src/other", "shipped")]:
        project.put(ref, value)
    project.expect("dst/other", ["shipped"])
    project.settle()
    assert (project.get("dst/k"), project.stats()["retries"]) == (None, 2)
    project.put("aux/paid", True)
    project.expect("dst/k", ["paid", "shipped"])


def test_letters_of_one_key_replay_in_order_also_after_an_undeploy(project):
    project.deploy(FUSSY, bind=EVERYTHING, retry_attempts=1, retry_backoff=3000)
    for value in "abc":
        project.put("src/k", value)
    eventually(lambda: project.stats()["retries"], 3)
    project.call("POST", "/undeploy")
    project.load("aux", dict.fromkeys("abc", True))
    project.deploy(FUSSY, bind=EVERYTHING, dcp_stream_boundary="from_now")
    assert project.call("POST", "/dead-letters/replay")["count"] == 3
    project.expect("dst/k", ["a", "b", "c"])


def test_an_uncaught_curl_error_is_retried_by_default(project, endpoint):
    flaky = endpoint(lambda request: (200, {}, time.sleep(0.3) if len(flaky.received) == 1 else None))
    code = "function OnUpdate() { dst.k = curl('GET', flaky, {timeout: 0.25}).status; }"
    project.deploy(code, curl=[{"value": "flaky", "hostname": flaky.url}], retry_backoff=0.01)
    project.put("src/k", {})
    project.expect("dst/k", 200)
    assert len(flaky.received) > 1
    assert len({request.headers["Idempotency-Key"] for request in flaky.received}) == 1


@pytest.mark.parametrize("retry_attempts", [0, 1])
def test_a_failed_timer_that_was_replaced_or_cancelled_is_not_replayed(project, retry_attempts):
    code = """
        function OnUpdate(doc, meta) { createTimer(Copy, new Date(), meta.id, [meta.id, doc]); }
        function OnDelete(meta) { cancelTimer(Copy, meta.id); }
        function Copy([id, doc]) { if (doc === "old" && !aux.mended) throw 1; dst[id] = doc; }"""
    project.deploy(code, bind=EVERYTHING, retry_attempts=retry_attempts, retry_backoff=3000)
    project.load("src", {"replaced": "old", "cancelled": "old"})
    eventually(lambda: project.stats()["timer_callback_failure"], 2)
    project.put("src/replaced", "new")
    project.delete("src/cancelled")
    project.expect("dst/replaced", "new")
    project.finish()
    project.put("aux/mended", True)
    assert [letter["overtaken"] for letter in project.letters().values()] == [True, True]
    assert project.call("POST", "/dead-letters/replay")["count"] == 0
    assert (project.get("dst/replaced"), project.get("dst/cancelled")) == ("new", None)


@pytest.mark.parametrize("allowed_first", [False, True])
def test_a_function_may_allow_a_cycle_through_itself(project, allowed_first):
    def copier(source, target, **settings):
        code = f"function OnUpdate(doc, {{id}}) {{ if ({target}[id] !== doc) {target}[id] = doc; }}"
        project.deploy(code, source=source, bind={target: "rw"}, name=project.name + source, **settings)

    copier("src", "dst", allow_recursion=allowed_first)
    if not allowed_first:
        with pytest.raises(ClientError, match="allow_recursion"):
            copier("dst", "src")
    copier("dst", "src", allow_recursion=not allowed_first)
    project.put("src/a", 1)
    project.put("dst/b", 2)
    project.expect("dst/a", 1)
    project.expect("src/b", 2)


@pytest.mark.parametrize(
    "write",
    [
        "N1QL('UPSERT INTO BUCKET.s.src VALUES ($1, $2)', [meta.id, n + 1])",
        "couchbase.upsert(src, {id: meta.id}, n + 1, {self_recursion: true})",
        "aux[meta.id] = n + 1",
    ],
)
def test_a_loop_ends_at_its_depth_with_a_letter(project, write):
    back = "function OnUpdate(n, meta) { src[meta.id] = n + 1; }"
    project.deploy(back, source="aux", bind={"src": "rw"}, name=project.name + "2", allow_recursion=True)
    code = f"function OnUpdate(n, meta) {{ {write.replace('BUCKET', project.bucket)}; }}"
    project.deploy(code, bind={"src": "rw", "aux": "rw"}, max_depth=20)
    project.put("src/early", 0)
    project.put("src/late", 0)
    eventually(lambda: len(project.letters()), 2)
    for letter in project.letters().values():
        assert letter["doc"] == 20 and "max_depth" in letter["error"]
