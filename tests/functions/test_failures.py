"""A failed invocation is rolled back and kept, and harms no other."""

import pytest
from servers import eventually

FRAGILE = """function OnUpdate(doc, meta) {
  dst[meta.id] = "written";
  createTimer(Later, new Date(Date.now() + 1e7), meta.id, {});
  log("working on", meta.id);
  if (doc.bad) { %s }
}
function Later() {}"""


@pytest.mark.parametrize(
    ("misdeed", "cause"),
    [
        ("null.x;", "TypeError"),
        ("throw {why: 1};", '{"why":1}'),
        ("for (;;);", "Timeout"),
        ("for (let n = 0; ; n++) dst['never' + n];", "Timeout"),
        ("const kept = []; for (;;) kept.push(new Uint8Array(1e8).fill(1));", "memory"),
        ("let deep = 1; for (let n = 0; n < 300; n++) deep = [deep]; dst.deep = deep;", "nested"),
        ("dst['x'.repeat(251)] = 1;", "250 bytes"),
        ("for (let n = 0; ; n++) dst['k' + n] = n;", "100000 writes"),
        ("Promise.resolve().then(() => { throw new Error('uncaught'); });", "uncaught"),
        ("return (async () => { await 1; throw new Error('late'); })();", "late"),
    ],
)
def test_a_failure_leaves_a_letter_and_spares_the_documents_around_it(project, misdeed, cause):
    project.load("src", {"a": {}, "b": {"bad": True}, "c": {}})
    project.deploy(FRAGILE % misdeed, execution_timeout=1 if cause == "Timeout" else 60)
    project.settle()
    assert [project.get(f"dst/{key}") for key in "abc"] == ["written", None, "written"]
    letter = project.letters()["b"]
    assert cause in letter["error"] and letter["doc"] == {"bad": True}
    stats = project.stats()
    assert (stats["on_update_success"], stats["on_update_failure"], stats["timers"]) == (2, 1, 2)
    assert '"working on" "b"' in project.log() or cause == "memory"


def test_a_stack_has_the_users_own_lines_only(project):
    project.deploy(FRAGILE % "dst.x = undefined;")
    project.put("src/k", {"bad": True})
    eventually(lambda: "k" in project.letters())
    assert project.letters()["k"]["stack"].splitlines()[1:] == [f"    at OnUpdate ({project.name}.js:5:24)"]


def test_letters_are_replayed_after_a_fix_unless_overtaken(project):
    project.deploy("function OnUpdate(doc) { throw new Error('broken'); }")
    project.load("src", {key: {"v": 1} for key in ("one", "rest", "changed", "unwanted")})
    project.settle()
    letters = project.letters()
    project.deploy("function OnUpdate(doc, meta) { dst[meta.id] = [...dst[meta.id] ?? [], doc.v]; }")
    project.put("src/changed", {"v": 2})
    assert project.call("POST", f"/dead-letters/{letters['one']['id']}/replay")["count"] == 1
    project.expect("dst/one", [1])
    assert project.call("DELETE", f"/dead-letters/{letters['unwanted']['id']}")["count"] == 1
    project.settle()
    assert project.call("POST", "/dead-letters/replay")["count"] == 1
    eventually(lambda: project.stats()["retries"], 0)
    project.settle()
    assert [project.get(f"dst/{key}") for key in ("rest", "changed", "unwanted")] == [[1], [2], None]
    [overtaken] = project.letters().values()
    assert (overtaken["key"], overtaken["doc"], overtaken["overtaken"]) == ("changed", {"v": 1}, True)
    project.call("POST", f"/dead-letters/{overtaken['id']}/replay")
    project.expect("dst/changed", [2, 1])


def test_a_retry_policy_tries_again_and_then_gives_up(project):
    code = "function OnUpdate(doc, meta) { dst[meta.id] = aux[meta.id].value; }"
    project.deploy(code, bind={"aux": "r", "dst": "rw"}, retry_attempts=2, retry_backoff=0.01)
    project.put("src/hopeless", {})
    eventually(lambda: project.letters().get("hopeless", {}).get("attempts"), 3)
    project.deploy(code, bind={"aux": "r", "dst": "rw"}, retry_attempts=20, retry_backoff=0.05)
    project.put("src/early", {})
    eventually(lambda: project.stats()["retries"], 1)
    project.put("aux/early", {"value": 7})
    project.expect("dst/early", 7)
    assert list(project.letters()) == ["hopeless"]


def test_undeploying_keeps_waiting_retries_as_letters(project):
    project.deploy("function OnUpdate() { throw 1; }", retry_attempts=1, retry_backoff=3000)
    project.put("src/k", {})
    eventually(lambda: project.stats()["retries"], 1)
    project.call("POST", "/undeploy")
    assert list(project.letters()) == ["k"]


def test_a_failing_timer_blocks_no_other_and_can_be_replayed(project):
    code = """
        function OnUpdate() { for (const n of [1, 2, 3]) createTimer(Fire, new Date(0), "t" + n, {n}); }
        function Fire({n}) { if (n === BAD) throw new Error("no"); dst[n] = true; }"""
    project.deploy(code, constants={"BAD": "2"})
    project.put("src/k", {})
    eventually(lambda: project.stats()["timer_msg_counter"], 3)
    assert [project.get(f"dst/{n}") for n in (1, 2, 3)] == [True, None, True]
    assert project.letters()["Fire t2"]["context"] == {"n": 2}
    project.deploy(code, constants={"BAD": "0"})
    project.call("POST", "/dead-letters/replay")
    project.expect("dst/2", True)


@pytest.mark.parametrize(
    ("code", "constants", "cause"),
    [
        ("function OnDeploy() { dst.x = 1; throw new Error('not today'); }", {}, "not today"),
        ("", {"A": "nowhere"}, "nowhere is not defined"),
    ],
)
def test_a_function_that_cannot_start_ends_undeployed_and_says_why(project, code, constants, cause):
    project.deploy(code + "function OnUpdate() {}", constants=constants)
    eventually(lambda: project.status()["composite_status"], "undeployed")
    assert cause in project.status()["error"] and cause in project.log()
    assert project.get("dst/x") is None


def test_the_log_keeps_within_its_size(project):
    project.deploy("function OnUpdate(doc, meta) { log(meta.id, 'x'.repeat(100)); }", app_log_max_size=32_000)
    for batch in range(20):
        project.load("src", {f"{batch}-{n}": {} for n in range(50)})
        project.settle()
    lines = project.call("GET", "/log", params={"size": 10**6})["lines"]
    assert '"19-' in lines[-1] and 0 < sum(map(len, lines)) <= 32_000


SUMMING = "function OnUpdate(d, m) { if (d.bad) throw 1; dst.total = (dst.total ?? 0) + d.n; src[m.id] = d; }"


def test_among_latest_versions_a_newer_change_replaces_a_waiting_retry(project):
    bind = {"src": "rw", "dst": "rw"}
    project.deploy(SUMMING, bind=bind, retry_attempts=1, retry_backoff=3000, delivery="latest")
    project.put("src/k", {"bad": True})
    eventually(lambda: project.stats()["retries"], 1)
    project.put("src/k", {"n": 10})
    project.settle()
    assert (project.get("dst/total"), project.stats()["retries"]) == (10, 0)


def test_a_replay_does_not_repeat_what_a_new_deployment_handles(project):
    project.deploy(SUMMING, bind={"src": "rw", "dst": "rw"})
    project.put("src/k", {"bad": True, "n": 10})
    project.settle()
    project.call("POST", "/undeploy")
    project.deploy(SUMMING.replace("d.bad", "false"), bind={"src": "rw", "dst": "rw"})
    project.call("POST", "/dead-letters/replay")
    eventually(lambda: project.stats()["retries"], 0)
    project.settle()
    assert project.get("dst/total") == 10


def test_caught_errors_are_counted(project):
    project.deploy("""
        function attempt(action) { try { action(); } catch {} }
        function OnUpdate() {
          attempt(() => dst[""] = 1);
          attempt(() => N1QL("nonsense"));
          attempt(() => createTimer(attempt, new Date(), null, "x".repeat(200_000)));
          couchbase.upsert(dst, {id: "k"}, 1);
          couchbase.delete(dst, {id: "k", cas: "1"});
        }""")
    project.put("src/k", {})
    project.settle()
    names = (
        "bucket_op_exception_count n1ql_op_exception_count timer_create_failure bkt_ops_cas_mismatch_count"
    )
    assert [project.stats()[name] for name in names.split()] == [1, 1, 1, 1]


@pytest.mark.parametrize("constant", ["0", "Promise.reject(2)"])
def test_a_rejection_that_is_left_over_fails_no_later_invocation(project, constant):
    misdeed = "Promise.reject(1); Promise.resolve().then(() => dst.late = 1); for (;;);"
    project.deploy(FRAGILE % misdeed, constants={"UNUSED": constant}, execution_timeout=1, worker_count=1)
    for key in "abc":
        project.put(f"src/{key}", {"bad": key == "b"})
        project.settle()
    assert list(project.letters()) == ["b"]
    assert [project.get(f"dst/{key}") for key in ("a", "c", "b", "late")] == ["written"] * 2 + [None] * 2


def test_one_refused_write_in_a_large_batch_spares_the_rest(project):
    project.load("src", {f"k{n:04}": {"depth": 300 * (n == 6000)} for n in range(8000)})
    project.deploy("""function OnUpdate(doc, meta) {
        let value = 1;
        for (let n = 0; n < doc.depth; n++) value = [value];
        dst[meta.id] = value;
        dst.total = (dst.total ?? 0) + 1;
    }""")
    project.settle()
    assert (project.get("dst/total"), project.count("dst"), list(project.letters())) == (
        7999,
        8000,
        ["k6000"],
    )
