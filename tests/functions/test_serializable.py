"""Invocations take effect as if one after the other, scans included, however they are batched."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from servers import eventually

from tidemill.client import ClientError, document_path

ES = "/_p/elastic"


@contextmanager
def meanwhile(step):
    """Repeat the step on another thread."""
    over = threading.Event()

    def repeat():
        number = 0
        while not over.is_set():
            step(number := number + 1)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        running.result()


def test_a_write_that_follows_a_scan_overwrites_no_acknowledged_write(project):
    project.put("dst/item", {"sku": "x", "stock": 1000})
    project.deploy(f"""function OnUpdate(order) {{
        const sku = order.sku;
        const found = SELECT META().id, stock FROM {project.bucket}.s.dst WHERE sku = $sku;
        for (const {{id, stock}} of found) dst[id] = {{sku, stock: stock - 1}};
    }}""")
    path = document_path(project.keyspace("dst"), "item")

    def add_one():
        while True:
            found = project.client.call("GET", path)
            stock = int(found["json"].split(":")[-1].strip("} ")) + 1
            value = f'{{"sku":"x","stock":{stock}}}'
            try:
                return project.client.call("POST", path, data={"value": value, "cas": found["meta"]["cas"]})
            except ClientError as error:
                assert error.status == 409

    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [add_one() for _ in range(100)])
        for number in range(100):
            project.put(f"src/{number}", {"sku": "x"})
        adding.result()
    project.finish()
    assert project.get("dst/item")["stock"] == 1000


def insert_unless_there(project):
    return f"""function Claim({{u, id}}) {{
        const counted = SELECT RAW COUNT(*) FROM {project.bucket}.s.dst WHERE u = $u;
        if ([...counted][0] === 0) dst[id] = {{u}};
    }}"""


@pytest.mark.parametrize("rival", ["function", "timer"])
def test_two_that_insert_unless_a_scan_finds_one_insert_once(project, rival):
    def claiming(name):
        return f'Claim({{u: doc.u, id: "{name}" + meta.id}});'

    code = insert_unless_there(project) + "function OnUpdate(doc, meta) { %s }"
    if rival == "timer":
        later = 'createTimer(Claim, new Date(), null, {u: doc.u + 8, id: "t" + meta.id});'
        project.deploy(code % (later + claiming("a")), worker_count=2)
    else:
        project.deploy(code % claiming("a"))
        project.deploy(code % claiming("b"), name=project.name + "2")
    for start in range(0, 120, 4):
        project.load("src", {str(u): {"u": u} for u in range(start, start + 4)})
    project.finish()
    eventually(lambda: project.stats()["timers"], 0)
    if rival == "function":
        stats = f"/_p/event/api/v1/stats/{project.name}2"
        eventually(lambda: project.client.call("GET", stats)["events_remaining"]["dcp_backlog"], 0)
    assert sorted(project.query("SELECT RAW u FROM dst")) == list(range(128 if rival == "timer" else 120))


def pipe(project, *processors):
    project.client.call("PUT", f"{ES}/_ingest/pipeline/{project.name}", json={"processors": processors})
    settings = {"index.default_pipeline": project.name}
    project.client.call("PUT", f"{ES}/{project.keyspace('dst')}/_settings", json=settings)


def test_a_pipeline_refuses_a_write_that_a_later_one_of_its_batch_replaces(project):
    pipe(project, {"fail": {"if": "ctx.stock < 0", "message": "negative stock"}})
    project.put("dst/item", {"stock": 0})
    project.deploy("function OnUpdate(doc) { dst.item = {stock: doc.stock}; }")
    project.call("POST", "/pause")
    project.put("src/k", {"stock": -5})
    project.put("src/k", {"stock": 5})
    project.call("POST", "/resume")
    project.finish()
    assert project.get("dst/item") == {"stock": 5}
    assert "negative stock" in project.letters()["k"]["error"]


def test_a_write_that_a_pipeline_drops_leaves_the_one_before_it(project):
    pipe(project, {"drop": {"if": "ctx.level == 'debug'"}})
    project.deploy("function OnUpdate(doc) { dst.last = doc; }")
    project.call("POST", "/pause")
    project.put("src/k", {"level": "error"})
    project.put("src/k", {"level": "debug"})
    project.call("POST", "/resume")
    project.finish()
    assert project.get("dst/last") == {"level": "error"}


@pytest.mark.parametrize("reading", ["dst.total", "[...N1QL('SELECT RAW dst FROM BUCKET.s.dst')][0]"])
def test_an_invocation_reads_what_the_pipeline_made_of_an_earlier_ones_write(project, reading):
    pipe(project, {"script": {"source": "ctx.n = ctx.n + 100"}})
    project.load("src", dict.fromkeys("abcdef", 1))
    reading = reading.replace("BUCKET", project.bucket)
    project.deploy(f"""function OnUpdate() {{
        log("once");
        let total;
        try {{ total = {reading}; }} catch {{}}
        dst.total = {{n: (total?.n ?? 0) + 1}};
    }}""")
    project.finish()
    assert (project.get("dst/total"), project.log().count("once")) == ({"n": 606}, 6)


def test_unrelated_writes_cause_no_rerun(project):
    project.put("aux/wanted", {"kind": "rare"})
    project.deploy(
        f"""function OnUpdate(doc, meta) {{
          const rare = [...N1QL("SELECT RAW 1 FROM {project.bucket}.s.aux WHERE kind = 'rare'")];
          for (const t = Date.now(); Date.now() < t + 100;);
          dst[meta.id] = [rare.length, globalThis.runs = (globalThis.runs ?? 0) + 1];
        }}"""
    )
    with meanwhile(lambda number: project.put(f"aux/{number % 5}", {"kind": "common"})):
        project.put("src/k", {})
        project.finish()
    assert project.get("dst/k") == [1, 1]


@pytest.mark.parametrize(
    ("busy_with", "milliseconds"), [("an application", 20), ("an application", 220), ("a function", 60)]
)
def test_a_handler_that_scans_a_busy_collection_makes_progress(project, busy_with, milliseconds):
    project.client.ensure(project.keyspace("feeder"))
    relay = "function OnUpdate(doc, meta) { aux[meta.id] = doc; }"
    project.deploy(relay, source="feeder", bind={"aux": "rw"}, name=project.name + "2")
    project.deploy(f"""function OnUpdate(doc, meta) {{
        dst[meta.id] = [...N1QL("SELECT RAW COUNT(*) FROM {project.bucket}.s.aux WHERE n > 0")];
        for (const t = Date.now(); Date.now() < t + {milliseconds};);
    }}""")
    target = "aux" if busy_with == "an application" else "feeder"
    with meanwhile(lambda number: project.put(f"{target}/{number}", {"n": number})):
        project.load("src", dict.fromkeys("abc", 1))
        eventually(lambda: project.count("dst"), 3)


def test_applications_write_a_key_while_a_handler_that_read_it_waits_for_an_endpoint(project, endpoint):
    written, answers = threading.Semaphore(0), []

    def answer_after_ten_writes(_):
        while written.acquire(blocking=False):
            pass
        if len(answers) < 5:
            answers.append(all(written.acquire(timeout=10) for _ in range(10)))
        return 200, {}, {}

    slow = endpoint(answer_after_ten_writes)
    project.put("aux/hot", 0)
    project.deploy(
        "function OnUpdate(doc, meta) { dst[meta.id] = curl('POST', slow, {body: [aux.hot]}).body; }",
        bind={"aux": "r", "dst": "rw"},
        curl=[{"value": "slow", "hostname": slow.url}],
    )
    with meanwhile(lambda number: (project.put("aux/hot", number), written.release(), time.sleep(0.005))):
        project.put("src/k", {})
        eventually(lambda: len(answers), 5)
    project.finish()
    assert all(answers)


def test_a_slow_invocation_never_commits_on_a_key_that_a_plain_write_has_changed(project, endpoint):
    def overtake(_):
        if len(slow.received) <= 6:
            project.put("aux/hot", len(slow.received))
            time.sleep(0.06)
        return 200, {}, {}

    slow = endpoint(overtake)
    project.put("aux/hot", 0)
    project.deploy(
        "function OnUpdate() { const hot = aux.hot; curl('POST', slow, {body: [hot]}); dst.saw = hot; }",
        bind={"aux": "r", "dst": "rw"},
        curl=[{"value": "slow", "hostname": slow.url}],
    )
    project.put("src/k", {})
    project.finish()
    assert project.get("dst/saw") == 6


def test_an_invocation_that_can_never_win_gives_way_and_is_retried(project, endpoint):
    rival = threading.Event()

    def overtake(_):
        if not rival.is_set():
            project.put("dst/hot", len(slow.received))
            time.sleep(0.06)
        return 200, {}, {}

    slow = endpoint(overtake)
    project.deploy(
        "function OnUpdate() { curl('POST', slow, {body: [dst.hot]}); dst.hot = 'ours'; }",
        curl=[{"value": "slow", "hostname": slow.url}],
        retry_backoff=0.05,
    )
    project.put("src/k", {})
    eventually(lambda: project.stats()["retries_scheduled"] > 0)
    rival.set()
    project.finish()
    assert (project.get("dst/hot"), project.letters()) == ("ours", {})


def test_a_plain_write_does_not_hide_a_transaction_from_a_slow_invocation(project, endpoint):
    """Each side acts only if the other has not. The transaction comes when plain writes are excused."""

    def act_unless_done(transaction):
        if not transaction.query("SELECT 1 FROM dst USE KEYS 'acted'"):
            transaction.query("UPDATE aux USE KEYS 'flag' SET taken = true")

    def overtake(_):
        if len(slow.received) == 5:
            project.client.transaction(act_unless_done, scope=f"{project.bucket}.s")
        project.query("UPDATE aux USE KEYS 'flag' SET n = n + 1")
        time.sleep(0.06)
        return 200, {}, {}

    slow = endpoint(overtake)
    project.put("aux/flag", {"n": 0})
    project.deploy(
        f"""function OnUpdate() {{
            const flag = [...N1QL("SELECT RAW aux FROM {project.bucket}.s.aux")][0];
            curl("POST", slow, {{body: flag}});
            dst[flag.taken ? "declined" : "acted"] = true;
        }}""",
        bind={"aux": "r", "dst": "rw"},
        curl=[{"value": "slow", "hostname": slow.url}],
    )
    project.put("src/k", {})
    project.finish()
    assert project.get("aux/flag")["taken"]
    assert project.query("SELECT RAW META().id FROM dst") == ["declined"]


def test_a_write_that_is_read_passes_through_its_pipeline_once_and_may_be_dropped(project):
    pipe(
        project,
        {"drop": {"if": "ctx.skip"}},
        {"script": {"source": "ctx.stamp = System.nanoTime().toString()"}},
    )
    project.load("src", {f"k{n}": n for n in range(20)})
    project.deploy(
        """function OnUpdate(n, meta) {
          const before = dst.last?.key;
          if (before) aux[before] = dst[before]?.stamp ?? null;
          dst[meta.id] = {skip: n % 5 === 4};
          dst.last = {key: meta.id, skip: false};
        }""",
        bind={"dst": "rw", "aux": "rw"},
    )
    project.finish()
    stored = dict(project.query("SELECT RAW [META().id, stamp] FROM dst"))
    read = dict(project.query("SELECT RAW [META().id, aux] FROM aux WHERE aux IS NOT NULL"))
    assert read.items() <= stored.items() and len(read) >= 15 and len(stored) == 17


@pytest.mark.parametrize("is_followed", [False, True])
def test_a_shared_counter_has_every_revision_and_a_follower_sees_each(project, is_followed):
    count = 600
    project.load("src", {f"k{n}": n for n in range(count)})
    if is_followed:
        noting = "function OnUpdate(doc) { aux[doc.count] = 1; }"
        project.deploy(noting, name="watcher", source="dst", bind={"aux": "rw"})
    project.deploy("function OnUpdate() { couchbase.increment(dst, {id: 'total'}); }")
    project.finish()
    total = project.client.call("GET", document_path(project.keyspace("dst"), "total"))
    assert (total["json"], total["meta"]["rev"].split("-")[0]) == (f'{{"count":{count}}}', str(count))
    assert project.stats()["documents_written"] == count
    if is_followed:
        eventually(lambda: project.count("aux"), count)
