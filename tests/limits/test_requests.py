"""Requests that are too large or too deep, on every HTTP API."""

import gzip
import http.client

import psutil
import pytest
from handlers import API, Project
from servers import ServerProcess

from tidemill.api.web import MAX_REQUEST_BYTES

JSON = {"Content-Type": "application/json"}
ROUTES = [
    ("POST", "/pools/default/buckets/b/docs/k"),
    ("POST", "/pools/default/buckets"),
    ("POST", "/_p/query/query/service"),
    ("PUT", "/_p/views/b/_design/d"),
    ("POST", "/_p/views/b/_preview"),
    ("PUT", f"{API}/functions/f"),
    ("POST", f"{API}/import"),
    ("POST", f"{API}/try"),
    ("POST", "/_p/elastic/b/_bulk"),
    ("POST", "/_p/elastic/b/_doc"),
    ("POST", "/_p/elastic/b/_update/k"),
    ("POST", "/_p/elastic/b/_search"),
    ("PUT", "/_p/elastic/b/_mapping"),
    ("PUT", "/_p/elastic/_ingest/pipeline/p"),
    ("POST", "/_p/elastic/_ingest/pipeline/_simulate"),
]
# Gzip members may follow each other, so this unpacks to 4 GiB.
BOMB = gzip.compress(b" " * (16 << 20)) * 256


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("limits")) as running:
        running.client.ensure("b")
        yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()[:5000]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_request_that_announces_too_much_is_refused_before_it_is_sent(server, method, path):
    login = server.client.http.get("/pools").request.headers["Authorization"]
    connection = http.client.HTTPConnection("127.0.0.1", server.ports.management, timeout=3)
    connection.request(method, path, headers=JSON | {"Authorization": login, "Content-Length": 1 << 40})
    reply = connection.getresponse()
    assert (reply.status, str(MAX_REQUEST_BYTES) in reply.read().decode()) == (413, True)
    connection.close()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_request_is_refused_once_it_has_unpacked_to_too_much(server, method, path):
    reply = server.client.http.request(
        method, path, content=BOMB, headers=JSON | {"Content-Encoding": "gzip"}
    )
    assert (reply.status_code, reply.headers["Connection"]) == (413, "close")
    assert psutil.Process(server.process.pid).memory_info().rss < 6 * MAX_REQUEST_BYTES


def test_a_strangers_request_is_not_unpacked(server):
    headers = JSON | {"Content-Encoding": "gzip"}
    reply = server.client.http.post("/pools/default/buckets", content=BOMB, headers=headers, auth=None)
    assert (reply.status_code, reply.headers["Connection"]) == (401, "close")


@pytest.mark.parametrize("levels", [400, 900, 20_000])
def test_deep_json_is_the_senders_fault_wherever_it_stands(server, levels):
    fields = ["args", "views", "query", "doc", "properties", "processors", "depcfg", "settings", "_meta", "x"]
    deep = '{"a":[' * (levels // 2) + "]}" * (levels // 2)
    for method, path in ROUTES:
        for field in fields:
            body = f'{{"{field}": {deep}}}\n'
            reply = server.client.http.request(method, path, content=body, headers=JSON)
            assert reply.status_code < 500, (path, field, reply.text)


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ("for (let n = 0; n <= 100_000; n++) dst[n] = n;", "100000 writes"),
        ("const text = 'x'.repeat(1 << 24); for (let n = 0; n < 9; n++) dst[n] = text;", "128 MiB"),
        ("createTimer(OnUpdate, new Date(), 'r', 'x'.repeat(102_400));", "102400"),
        ("dst.k = 1; for (;;);", "more than 1 s"),
        ("dst.k = 1; for (const kept = []; ; ) kept.push(new Uint8Array(1e8).fill(1));", "more memory"),
    ],
)
def test_an_invocation_past_a_limit_fails_and_writes_nothing(server, body, refusal):
    settings = {"execution_timeout": 1} if " s" in refusal else {}
    function = Project(server.client, "b").definition(f"function OnUpdate() {{ {body} }}", **settings)
    answer = server.client.call("POST", f"{API}/try", json={"function": function, "id": "k", "doc": 1})
    assert refusal in answer["failure"]["error"]
    assert answer["writes"] == answer["timers"] == []
