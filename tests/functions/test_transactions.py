"""An invocation is a transaction: it takes effect once, whole, and on current data."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from handlers import Project
from servers import eventually

from tidemill.client import ClientError, document_path

COUNTING = """
function OnUpdate(doc, meta) {
  dst.total = (dst.total ?? 0) + 1;
  dst[meta.id] = (dst[meta.id] ?? 0) + 1;
}"""


def numbered(count):
    return {f"k{n:06}": {"n": n} for n in range(count)}


def test_killing_the_server_during_a_backfill_loses_and_repeats_nothing(own_server):
    project, count, rng = Project(own_server.client, "b"), 40_000, random.Random(1)
    project.load("src", numbered(count))
    project.deploy(COUNTING.replace("{\n", "{\n  for (let n = 0; n < 60; n++) crc64(n);\n", 1))
    progress = [0]
    for _ in range(3):
        eventually(lambda: (project.get("dst/total") or 0) > progress[-1])
        time.sleep(rng.random() / 20)
        progress.append(project.get("dst/total"))
        own_server.kill()
        own_server.start()
    project.settle()
    assert progress[1] < count, "the first kill came too late to test anything"
    assert project.get("dst/total") == project.stats()["on_update_success"] == count
    assert project.query('SELECT RAW COUNT(*) FROM dst WHERE dst = 1 AND META().id != "total"') == [count]


def test_killing_the_server_while_timers_are_set_and_fire_repeats_none(own_server):
    project, count, rng = Project(own_server.client, "b"), 6000, random.Random(2)
    project.load("src", numbered(count))
    project.deploy("""
        function OnUpdate(doc, meta) {
          for (let n = 0; n < 300; n++) crc64(n);
          createTimer(Fire, new Date(Date.now() + doc.n % 2000), null, meta.id);
        }
        function Fire(key) { dst.total = (dst.total ?? 0) + 1; dst[key] = (dst[key] ?? 0) + 1; }""")
    fired = [0]
    for _ in range(3):
        eventually(lambda: (project.get("dst/total") or 0) > fired[-1] or fired[-1] == count)
        time.sleep(rng.random() / 20)
        fired.append(project.get("dst/total"))
        own_server.kill()
        own_server.start()
    project.settle()
    eventually(lambda: project.stats()["timers"], 0)
    assert fired[1] < count, "the first kill came too late to test anything"
    assert project.get("dst/total") == count
    assert project.query('SELECT RAW COUNT(*) FROM dst WHERE dst = 1 AND META().id != "total"') == [count]


def test_a_slow_write_back_never_overwrites_a_newer_write(project, endpoint):
    overtaken = threading.Event()
    gate = endpoint(lambda request: (200, {}, overtaken.wait(30)))
    code = "function OnUpdate(doc, meta) { curl('GET', gate); src[meta.id] = {...doc, twice: doc.n * 2}; }"
    project.deploy(code, bind={"src": "rw"}, curl=[{"value": "gate", "hostname": gate.url}])
    project.put("src/k", {"n": 1})
    eventually(lambda: len(gate.received), 1)
    project.put("src/k", {"n": 5})
    overtaken.set()
    project.expect("src/k", {"n": 5, "twice": 10})
    project.settle()
    assert project.stats()["on_update_success"] == 1


@pytest.mark.parametrize("workers", [1, 4])
def test_a_counter_is_right_while_an_application_hammers_it_too(project, workers):
    project.put("dst/total", 0)
    project.load("src", numbered(5000))
    slow = "function OnUpdate() { for (let i = 0; i < 50; i++) crc64(i); dst.total += 1; }"
    project.deploy(slow, worker_count=workers)
    path, ours = document_path(project.keyspace("dst"), "total"), 0
    while project.stats()["dcp_backlog"] or ours < 20:
        found = project.client.call("GET", path)
        try:
            project.client.call(
                "POST", path, data={"value": int(found["json"]) + 1, "cas": found["meta"]["cas"]}
            )
            ours += 1
        except ClientError as error:
            assert error.status == 409
    assert project.get("dst/total") == 5000 + ours


def test_a_slow_handler_gets_its_turn_at_a_key_that_never_rests(project):
    project.put("aux/hot", 0)
    project.deploy(
        "function OnUpdate() { dst.done = aux.hot >= 0; for (const t = Date.now(); Date.now() < t + 100;); }",
        bind={"aux": "r", "dst": "rw"},
    )
    project.put("src/k", {})

    def write_and_look():
        project.put("aux/hot", 1)
        return project.get("dst/done")

    eventually(write_and_look)


def test_chained_reads_give_what_running_one_by_one_would(project):
    project.load(
        "aux", {f"a{n}": {"next": f"b{n % 7}"} for n in range(0, 900, 2)} | {f"b{n}": n for n in range(7)}
    )
    project.load("src", numbered(900))
    project.deploy(
        """function OnUpdate(doc, meta) {
             log("once", meta.id);
             let found;
             try { found = aux[aux["a" + doc.n].next]; } catch { found = "none"; }
             dst[meta.id] = found;
           }""",
        bind={"aux": "r", "dst": "rw"},
    )
    project.settle()
    found = dict(project.query("SELECT RAW [META().id, dst] FROM dst"))
    assert found == {f"k{n:06}": "none" if n % 2 else n % 7 for n in range(900)}
    assert len(project.call("GET", "/log", params={"size": 10**6})["lines"]) == 900


def test_reading_the_key_of_each_event_finds_stored_missing_and_just_written_ones(project):
    project.load("dst", {f"k{n:06}": "stored" for n in range(0, 300, 3)})
    project.load("src", numbered(300))
    project.deploy(
        """function OnUpdate(doc, meta) {
             dst[meta.id] = [dst[meta.id] ?? "missing"];
             if (doc.n % 5 === 0) dst["k" + String(doc.n + 4).padStart(6, "0")] = "written";
           }"""
    )
    project.settle()
    found = dict(project.query("SELECT RAW [META().id, dst] FROM dst"))
    assert found.keys() == numbered(300).keys()
    for n in range(300):
        unwritten = "missing" if n % 3 else "stored"
        # With several partitions, the event that writes a key may come after that key's own.
        allowed = [["written"], "written"] if n % 5 == 4 else [[unwritten]]
        assert found[f"k{n:06}"] in allowed


@pytest.mark.parametrize(("delivery", "seen"), [("every", {}), ("latest", {"poked": True})])
def test_writing_over_a_change_that_is_still_to_come_does_not_hide_it(project, delivery, seen):
    project.load("src", {"a": {"poke": "y"}, "b": {"poke": "c"}})
    project.load("src", {"c": {}} | numbered(3000))
    project.load("src", {"y": {}})
    project.deploy(
        """function OnUpdate(doc, meta) {
             if (doc.poke) src[doc.poke] = {poked: true};
             if (!("n" in doc)) dst[meta.id] = [...dst[meta.id] ?? [], doc];
           }""",
        bind={"src": "rw", "dst": "rw"},
        delivery=delivery,
    )
    project.settle()
    assert project.get("dst/y") == [seen]
    assert len(project.get("dst/c")) == 1


@pytest.mark.parametrize("recursing", [-1, 700])
def test_what_follows_or_lies_among_many_write_backs_is_delivered(project, recursing):
    project.load("src", numbered(1400))
    project.deploy(
        f"""function OnUpdate(doc, meta) {{
          if (doc.again) dst[meta.id] = meta.previous;
          else couchbase.upsert(src, meta, {{again: true}}, {{self_recursion: doc.n === {recursing}}});
        }}""",
        bind={"src": "rw", "dst": "rw"},
    )
    project.settle()
    project.put("src/k000001", {"again": "by an application"})
    project.settle()
    expected = {"k000001": {"again": True}} | ({"k000700": {"n": 700}} if recursing > 0 else {})
    assert dict(project.query("SELECT RAW [META().id, dst] FROM dst")) == expected


def test_deleting_what_is_not_there_is_no_change(project):
    project.deploy(
        "function OnDelete(meta) { aux[meta.id] = 1; }",
        source="dst",
        bind={"aux": "rw"},
        name=project.name + "2",
    )
    project.put("dst/real", {})
    project.deploy("function OnUpdate() { delete dst.imagined; delete dst.real; }")
    project.put("src/k", {})
    project.expect("aux/real", 1)
    assert project.get("aux/imagined") is None


def test_redeploying_in_place_misses_no_change(project):
    for round_number in range(4):
        project.deploy(f"// {round_number}\n{COUNTING}")
        project.load("src", {f"{round_number}-{n}": {} for n in range(1000)})
    project.settle()
    assert project.get("dst/total") == 4000


def test_a_document_that_never_rests_holds_up_no_other(project):
    slow = "function OnUpdate(d, m) { for (const t = Date.now(); Date.now() < t + 10;); src[m.id] = 'seen'; }"
    project.deploy(slow, bind={"src": "rw"})
    project.call("POST", "/pause")
    project.load("src", {"calm": 0, "hot": 0})
    over = threading.Event()

    def hammer():
        while not over.is_set():
            project.put("src/hot", 1)

    with ThreadPoolExecutor() as pool:
        pool.submit(hammer)
        try:
            project.call("POST", "/resume")
            project.expect("src/calm", "seen")
        finally:
            over.set()
