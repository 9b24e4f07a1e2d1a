"""A large reply is streamed: the server's memory does not grow with it."""

import json
import threading
from contextlib import contextmanager

import psutil
import pytest
from handlers import API, Project
from kv.wire import Wire, packet, upsert
from servers import ServerProcess

from tidemill.api.kv.codes import Op, Status

MB = 1 << 20
COUNT = 300
MOST_GROWTH = 150 * MB
QUERY = "/_p/query/query/service"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("replies")) as server:
        server.client.ensure("big")
        with Wire(server.ports.kv) as wire:
            body = json.dumps({"text": "x" * MB}).encode()
            wire.log_in("big").exchange(*(upsert(b"k%03d" % number, body) for number in range(COUNT)))
        yield server


@contextmanager
def flat_memory(server):
    process, over = psutil.Process(server.process.pid), threading.Event()
    sizes = [process.memory_info()]

    def watch():
        while not over.wait(0.005):
            sizes.append(process.memory_info())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
    own = [size.rss - getattr(size, "shared", 0) for size in sizes]  # without the mapped database file
    assert max(own) - own[0] < MOST_GROWTH


def megabytes(server, method, path, **options):
    with flat_memory(server), server.client.http.stream(method, path, **options) as reply:
        assert reply.status_code == 200
        return sum(map(len, reply.iter_raw())) // MB


def test_lists_and_exports(site):
    assert megabytes(site, "GET", "/pools/default/buckets/big/docs?include_docs=true&skip=20") == COUNT - 20
    export = "/pools/default/buckets/big/scopes/_default/collections/_default/export"
    assert megabytes(site, "GET", export) == COUNT


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM big",
        f"SELECT * FROM big USE KEYS ARRAY_REPEAT('k000', {COUNT})",
        f"SELECT b FROM big b USE KEYS 'k000' UNNEST ARRAY_RANGE(0, {COUNT}) n",
        f"SELECT * FROM big b USE KEYS 'k000' UNNEST ARRAY_RANGE(0, {COUNT}) n",
        f"SELECT RAW REPEAT('x', {MB} + n) FROM ARRAY_RANGE(0, {COUNT}) n",
    ],
)
def test_queries(site, statement):
    assert megabytes(site, "POST", QUERY, json={"statement": statement, "pretty": True}) == COUNT


def test_a_view_key_that_is_asked_for_many_times(site):
    code = "function (doc, meta) { if (meta.id == 'k000') emit(1, doc.text.slice(0, 1 << 19)); }"
    site.client.call("PUT", "/_p/views/big/_design/d", json={"views": {"v": {"map": code}}})
    view = "/_p/views/big/_design/d/_view/v?stale=false"
    site.client.call("GET", view)
    assert megabytes(site, "POST", view, json={"keys": [1] * 2 * COUNT}) == COUNT


def test_one_document_that_is_asked_for_many_times_by_key(site):
    with Wire(site.ports.kv) as wire, flat_memory(site):
        wire.log_in("big").socket.sendall(packet(Op.GET, b"k000") * COUNT)
        assert sum(len(wire.read().value) for _ in range(COUNT)) // MB == COUNT


def test_timers_with_large_contexts(site):
    project = Project(site.client, "timers")
    project.deploy(
        f"""function OnUpdate(doc) {{
              createTimer(Fire, new Date(4e12 + doc.n * 1000), `t${{doc.n}}`, "x".repeat({MB}));
            }}
            function Fire() {{}}""",
        timer_context_size=2 * MB,
    )
    for number in range(COUNT):
        project.put(f"src/{number}", {"n": number})
    project.settle()
    assert megabytes(site, "GET", f"{project.path}/timers?limit=1000") == COUNT
    soonest = project.call("GET", "/timers?limit=11")["timers"]
    assert [timer["reference"] for timer in soonest] == [f"t{number}" for number in range(11)]


def test_a_long_log_comes_whole_and_in_order(client, bucket):
    project = Project(client, bucket)
    project.deploy("function OnUpdate(doc) { for (let i = 0; i < 100; i++) log(doc.n * 100 + i, doc.pad); }")
    for number in range(30):
        project.put(f"src/{number}", {"n": number, "pad": "x" * 1000})
        project.settle()

    def numbers(lines):
        return [json.loads(line.split("] ")[1].split()[0]) for line in lines]

    whole = project.call("GET", "/log?after=0")
    assert numbers(whole["lines"]) == list(range(3000))
    assert project.call("GET", f"/log?after={whole['cursor']}") == {"lines": [], "cursor": whole["cursor"]}
    for count in (0, 1, 100, 2550):
        last = whole["lines"][3000 - count :]
        size = sum(len(line) + 1 for line in last)
        assert project.call("GET", f"/log?size={size + 7}") == {"lines": last, "cursor": whole["cursor"]}
        text = client.http.get(f"{API.removesuffix('/api/v1')}/getAppLog?name={bucket}&size={size}").text
        assert text.splitlines() == last[::-1]


def test_open_sampling_scans_hold_a_page_each_and_miss_nothing(site):
    create = packet(Op.SCAN_CREATE, value=b'{"sampling":{"samples":20}}')
    with Wire(site.ports.kv) as wire, flat_memory(site):
        scans = wire.log_in("big").exchange(*[create] * 12)
        resume, size, status = (
            packet(Op.SCAN_CONTINUE, extras=scans[0].value + bytes(12)),
            0,
            Status.SCAN_MORE,
        )
        while status == Status.SCAN_MORE:
            [reply] = wire.exchange(resume)
            size, status = size + len(reply.value), reply.status
    assert size // MB == 20


def test_a_handler_s_read_is_refused_before_it_is_all_in_memory(site):
    [begun] = site.client.rows({"statement": "BEGIN WORK"})
    keys = [f"absent{number}" for number in range(340)] + [f"k{number:03}" for number in range(COUNT)]
    path = f"/tidemill/transactions/{begun['txid']}/documents"
    with flat_memory(site):
        reply = site.client.http.post(path, json={"read": {"keyspace": "big", "ids": keys}})
    assert (reply.status_code, "64 MiB" in reply.text) == (413, True)
