import base64
import hashlib
import hmac
import json
import threading
import time
from collections import defaultdict
from email.utils import formatdate
from itertools import count

import pytest
from handlers import API, Project
from servers import eventually

from tidemill.client import ClientError
from tidemill.functions.delivery import retry_after
from tidemill.functions.signing import signature_headers

NOTIFY = """
function OnUpdate(doc, meta) {
  tidemill.send("POST", hook, { path: "/orders", body: { id: meta.id, ...doc } });
  if (doc.bad) throw new Error("no");
  dst[meta.id] = doc;
}"""
SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def deploy(project, server, code=NOTIFY, binding=(), **settings):
    hook = {"value": "hook", "hostname": server.url, **dict(binding)}
    project.deploy(code, curl=[hook], **{"retry_backoff": 0.01} | settings)


def drain(project):
    eventually(lambda: sum(map(project.stats().get, ("dcp_backlog", "retries", "timers", "sends"))), 0)


def bodies(server):
    return [json.loads(request.body) for request in server.received]


def by_key(server):
    found = defaultdict(list)
    for body in bodies(server):
        found[body["id"]].append(body["n"])
    return found


def test_a_send_leaves_after_the_commit_and_never_without_one(project, endpoint):
    stored = []

    def look(request):
        stored.append(project.get("dst/good"))
        return 204, {}, b""

    server = endpoint(look)
    deploy(project, server)
    project.load("src", {"bad": {"bad": True}, "good": {"n": 1}})
    drain(project)
    assert (bodies(server), stored) == ([{"id": "good", "n": 1}], [{"n": 1}])
    assert (server.received[0].method, server.received[0].path) == ("POST", "/orders")
    assert project.stats()["sends_accepted"] == 1


def test_invocations_that_are_rehearsed_dropped_or_run_again_send_nothing(project, endpoint):
    server = endpoint()
    code = """function OnUpdate(doc, meta) {
      tidemill.send("POST", hook, { body: { id: meta.id, n: doc.n } });
      src[meta.id] = { ...doc, seen: dst[meta.id] ?? true };
    }"""
    deploy(project, server, code, bind={"src": "rw", "dst": "rw"})
    project.call("POST", "/pause")
    for n in (1, 2):
        project.load("src", {f"k{key}": {"n": n} for key in range(30)})
    project.call("POST", "/resume")
    drain(project)
    assert by_key(server) == {f"k{key}": [2] for key in range(30)}


def test_each_key_keeps_its_order_through_failures(project, endpoint):
    turn, accepted = count(), defaultdict(list)

    def flaky(request):
        if next(turn) % 3 == 0:
            return 503, {}, {}
        accepted[json.loads(request.body)["id"]].append(json.loads(request.body)["n"])
        return 200, {}, {}

    server = endpoint(flaky)
    code = """function OnUpdate({ n }, { id }) {
      for (const it of [n, n + 1]) tidemill.send("POST", hook, { body: { id, n: it } });
    }"""
    deploy(project, server, code, worker_count=2, send_concurrency=4)
    for n in range(0, 10, 2):
        project.load("src", {f"k{key}": {"n": n} for key in range(6)})
    drain(project)
    assert accepted == {f"k{key}": list(range(10)) for key in range(6)}
    assert all(tried == sorted(tried) for tried in by_key(server).values())
    assert len({(it.headers["Idempotency-Key"], it.body) for it in server.received}) == 60
    assert len({it.headers["Idempotency-Key"] for it in server.received}) == 60


def test_identical_sends_are_told_apart_and_timers_and_deploys_send_too(project, endpoint):
    server = endpoint()
    code = """
    function ping() { tidemill.send("POST", hook); tidemill.send("POST", hook); }
    function OnDeploy() { ping(); }
    function OnUpdate() { ping(); createTimer(ping, new Date(), null); }
    function OnDelete() { ping(); }"""
    deploy(project, server, code)
    project.put("src/a", {})
    project.delete("src/a")
    drain(project)
    assert len({it.headers["Idempotency-Key"] for it in server.received}) == len(server.received) == 8


def test_a_slow_or_failing_key_holds_up_only_itself(project, endpoint):
    release = threading.Event()

    def answer(request):
        key = json.loads(request.body)["id"]
        if key == "slow":
            release.wait(30)
        return (429, {"Retry-After": "3600"}, b"calm down") if key == "busy" else (200, {}, {})

    server = endpoint(answer)
    deploy(project, server)
    for n in (1, 2):
        project.load("src", {key: {"n": n} for key in ("slow", "busy", "fine")})
    eventually(lambda: by_key(server), {"slow": [1], "busy": [1], "fine": [1, 2]})
    release.set()
    eventually(lambda: project.stats()["sends"], 2)
    listed = project.call("GET", "/outbox")
    head, behind = listed["sends"]
    assert listed["total"] == 2 and listed["lag_seconds"] > 0
    assert (head["key"], head["attempts"], head["path"], behind["attempts"]) == ("busy", 1, "/orders", 0)
    assert head["error"] == "The endpoint answered 429, with Retry-After 3600: calm down"
    assert head["next_attempt_at"] >= head["created_at"] + 3600
    assert project.call("GET", "/outbox", params={"after": head["id"]})["sends"] == [behind]


@pytest.mark.parametrize(
    ("status", "headers", "attempts"),
    [
        (400, {}, 1),
        (302, {"Location": "/login"}, 1),
        (503, {"Retry-After": "90000"}, 1),
        (408, {}, 2),
        (500, {"Retry-After": "soon"}, 2),
        (307, {"Location": "/moved"}, 2),
    ],
)
def test_what_is_tried_again_and_what_is_refused(project, endpoint, status, headers, attempts):
    server = endpoint(lambda _: (status, headers, {}) if len(server.received) == 1 else (200, {}, {}))
    deploy(project, server)
    project.put("src/a", {"n": 1})
    drain(project)
    assert bodies(server) == [{"id": "a", "n": 1}] * attempts
    assert [str(status) in it["error"] for it in project.letters().values()] == [True] * (attempts == 1)


def test_a_refused_send_is_a_dead_letter_that_replays_at_the_mended_address(project, endpoint):
    wrong, right = endpoint(lambda _: (404, {}, b"token hush is unknown")), endpoint()
    deploy(project, wrong, binding={"auth_type": "bearer", "bearer_key": "hush"})
    for n in (1, 2):
        project.put("src/a", {"n": n})
    drain(project)
    letter = project.letters()["a"]
    assert (letter["event"], letter["overtaken"]) == ("send", False)
    assert letter["error"] == "The endpoint answered 404: token ***** is unknown"
    assert json.loads(letter["request"]["body"]) == {"id": "a", "n": 2} and "404" in project.log()

    deploy(project, right)
    assert project.call("POST", "/dead-letters/replay")["count"] == 2
    drain(project)
    assert by_key(right) == {"a": [1, 2]} and not project.letters()
    keys = [[it.headers["Idempotency-Key"] for it in server.received] for server in (wrong, right)]
    assert keys[0] == keys[1]


def test_no_reply_is_tried_again_until_the_time_is_up(project, endpoint):
    release = threading.Event()
    server = endpoint(lambda _: (200, {}, release.wait(30)))
    code = 'function OnUpdate() { tidemill.send("POST", hook, { timeout: 0.02 }); }'
    deploy(project, server, code, send_retry_seconds=0.5)
    project.put("src/a", {})
    drain(project)
    release.set()
    letter = project.letters()["a"]
    assert letter["attempts"] > 1 and letter["error"].startswith("Not accepted within 0.5 s. Unable to")


def test_undeploying_keeps_what_waits_as_dead_letters(project, endpoint):
    server = endpoint(
        lambda _: (503, {"Retry-After": "600"}, {}) if len(server.received) == 1 else (200, {}, {})
    )
    deploy(project, server)
    for n in (1, 2, 3):
        project.put("src/a", {"n": n})
    eventually(lambda: (project.stats()["sends"], project.stats()["send_attempts_failed"]), (3, 1))
    project.call("POST", "/undeploy")
    assert (project.stats()["sends"], project.stats()["dead_letters"]) == (0, 3)
    deploy(project, server, dcp_stream_boundary="from_now")
    project.call("POST", "/dead-letters/replay")
    drain(project)
    assert by_key(server) == {"a": [1, 1, 2, 3]}


def test_a_crash_repeats_only_the_send_under_way(own_server, endpoint):
    project, release = Project(own_server.client, "crash"), threading.Event()
    server = endpoint(lambda request: (200, {}, b'"n":2' not in request.body or release.wait(30)))
    deploy(project, server)
    for n in (1, 2, 3):
        project.put("src/a", {"n": n})
    eventually(lambda: by_key(server), {"a": [1, 2]})
    own_server.kill()
    release.set()
    own_server.start()
    drain(project)
    assert by_key(server) == {"a": [1, 2, 2, 3]}
    assert server.received[1].headers["Idempotency-Key"] == server.received[2].headers["Idempotency-Key"]


def test_sends_are_signed_with_each_secret_which_cannot_be_read_back(project, endpoint):
    server, newer = endpoint(), base64.b64encode(b"n" * 24).decode()
    deploy(project, server, binding={"signing_secret": f"{SECRET} whsec_{newer}"})
    [exported] = project.call("GET")["depcfg"]["curl"]
    assert exported["signing_secret"] == "*****"
    deploy(project, server, NOTIFY + " ", binding=exported)
    project.put("src/a", {"n": "é"})
    drain(project)
    [request] = server.received
    headers = request.headers
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    digests = [hmac.new(key, signed, hashlib.sha256).digest() for key in (b"k" * 32, b"n" * 24)]
    assert headers["webhook-signature"].split() == [f"v1,{base64.b64encode(it).decode()}" for it in digests]
    assert headers["webhook-id"] == headers["Idempotency-Key"]


def test_the_signature_of_the_specifications_test_message():
    secret, message = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek"
    headers = dict(signature_headers(secret, message, 1614265330.9, b'{"test": 2432232314}'))
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize(
    ("secret", "cause"), [("hunter2", "24 to 64"), (" ", "24 to 64"), ("*****", "lacks")]
)
def test_a_signing_secret_that_cannot_sign_is_refused(project, endpoint, secret, cause):
    with pytest.raises(ClientError, match=cause):
        deploy(project, endpoint(), binding={"signing_secret": secret})


def test_retry_after_as_seconds_or_a_date():
    now = int(time.time())
    headers = [" 7 ", "1.5", formatdate(now + 60, usegmt=True), formatdate(now - 60), "-1", "nan", ""]
    assert [retry_after(header, now) for header in headers] == [7, 1.5, 60, 0, 0, 0, 0]


def test_a_request_that_is_not_valid_fails_its_own_invocation(project, endpoint):
    server = endpoint()
    project.load(
        "src",
        {
            "method": {"method": "FETCH"},
            "header": {"request": {"headers": {"X": "a\r\nB: c"}}},
            "path": {"request": {"path": 5}},
            "fine": {"request": {"path": "../a b", "params": {"q": "&"}, "body": "\x1e"}},
        },
    )
    code = (
        'function OnUpdate(d, meta) { dst[meta.id] = 1; tidemill.send(d.method ?? "PUT", hook, d.request); }'
    )
    deploy(project, server, code)
    drain(project)
    errors = {key: letter["error"] for key, letter in project.letters().items()}
    assert "must be one of" in errors["method"] and "control character" in errors["header"]
    assert "$.path" in errors["path"] and project.count("dst") == 1
    assert [(it.path, it.body) for it in server.received] == [("/a%20b?q=%26", b"\x1e")]


def test_a_dry_run_shows_sends_and_makes_none(project, endpoint):
    server = endpoint()
    function = project.definition(NOTIFY, curl=[{"value": "hook", "hostname": server.url}])
    results = [
        project.client.call("POST", f"{API}/try", json={"function": function, "doc": doc})["sends"]
        for doc in ({"n": 1}, {"bad": True})
    ]
    assert [[(it["url"], it["body"]) for it in sends] for sends in results] == [
        [(f"{server.url}/orders", '{"id":"example","n":1}')],
        [],
    ]
    assert not server.received
