"""A request's bodies are freed when it ends, also if it fails.

The garbage collector counts objects and not bytes, so what a cycle holds can pile up. Here it is turned off.
"""

import asyncio
import gc
import json
import socket
import struct
import tracemalloc
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import psutil
import pytest
import pytest_asyncio
from kv.wire import Wire, packet, upsert
from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op, Status
from tidemill.api.ports import free_port_offset
from tidemill.server import Options, serve

pytestmark = pytest.mark.asyncio(loop_scope="module")

SIZE = 1 << 20
ROUNDS = 8
HEADERS = {
    "Authorization": "Basic " + b64encode(f"{USER}:{PASSWORD}".encode()).decode(),
    "Content-Type": "application/json",
}
LARGE = {"n": 1, "text": "x" * SIZE}
THROW = "throw new IllegalStateException('no')"
ES = "/_p/elastic"
IMPORT = "/pools/default/buckets/b/scopes/_default/collections/_default/import"


def lines(*values):
    return b"".join((v if isinstance(v, bytes) else json.dumps(v).encode()) + b"\n" for v in values)


BY_ID = urlencode({"options": json.dumps({"format": "jsonl", "key": "id"})})
ROWS = lines(LARGE | {"id": "a"}, {"id": "a"}, {"id": "k" * 300}, {}, b"{")


def bulk(*beside):
    return "POST", f"{ES}/b/_bulk", lines({"index": {"_id": "large"}}, LARGE, *beside), 200


def ask(port, method, path, body, status):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), HEADERS)
        reply = connection.getresponse()
        text = reply.read()
        assert reply.status == status, text[:500]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def ports(tmp_path_factory):
    options = Options(tmp_path_factory.mktemp("memory"), port_offset=free_port_offset(), password=PASSWORD)
    async with serve(options) as server:
        for path, body, status in [
            ("/b/_doc/large", LARGE, 201),
            ("/b/_doc/small", {"n": 2}, 201),
            ("/source/_doc/large", LARGE, 201),
            ("/_ingest/pipeline/failing", {"processors": [{"fail": {"message": "no"}}]}, 200),
            ("/_ingest/pipeline/throwing", {"processors": [{"script": {"source": THROW}}]}, 200),
            (
                "/_ingest/pipeline/forgiving",
                {"processors": [{"script": {"source": THROW}}], "on_failure": [{"drop": {}}]},
                200,
            ),
            ("/piped", {"settings": {"default_pipeline": "failing"}}, 200),
        ]:
            await asyncio.to_thread(ask, server.ports.management, "PUT", ES + path, body, status)
        yield server.ports


async def assert_nothing_piles_up(request):
    await asyncio.to_thread(request)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            await asyncio.to_thread(request)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < ROUNDS * SIZE * 0.75  # the last request may still be winding up


REQUESTS = {
    "bulk": bulk(),
    "bulk, a bad document": bulk({"index": {}}, b"{"),
    "bulk, a wrong type": bulk({"index": {}}, {"n": "one"}),
    "bulk, a bad index": bulk({"index": {"_index": "BAD"}}, {}),
    "bulk, a missing index": bulk({"delete": {"_index": "absent", "_id": "k"}}),
    "bulk, a conflict": bulk({"create": {"_id": "small"}}, {}),
    "bulk, a bad key": bulk({"index": {"_id": ""}}, {}),
    "bulk, a failing pipeline": bulk({"index": {"pipeline": "failing"}}, {}),
    "bulk, a failing script": bulk({"index": {"pipeline": "throwing"}}, {}),
    "bulk, a handled failure": bulk({"index": {"pipeline": "forgiving"}}, {}),
    "bulk, a failing update": bulk({"update": {"_id": "small"}}, {"script": THROW}),
    "bulk, a stale update": bulk(
        {"update": {"_id": "small", "if_seq_no": 9999, "if_primary_term": 1}}, {"doc": {}}
    ),
    "bulk, malformed": ("POST", f"{ES}/b/_bulk", lines({"index": {}}, LARGE, b"?"), 400),
    "bulk, long and malformed": ("POST", f"{ES}/b/_bulk", lines(*[{"index": {}}, LARGE] * 2, b"?"), 400),
    "create, a conflict": ("PUT", f"{ES}/b/_create/small", LARGE, 409),
    "index, a failing pipeline": ("PUT", f"{ES}/piped/_doc/k", LARGE, 500),
    "index, a bad index": ("PUT", f"{ES}/BAD/_doc/k", LARGE, 400),
    "update": ("POST", f"{ES}/b/_update/large", {"doc": LARGE, "detect_noop": False}, 200),
    "update, failing": ("POST", f"{ES}/b/_update/large", {"script": THROW}, 400),
    "mget": ("POST", f"{ES}/b/_mget", {"docs": [{"_id": "large"}, {"_index": "absent", "_id": "k"}]}, 200),
    "search": ("POST", f"{ES}/source/_search", {"sort": "n", "query": {"term": {"n": 1}}}, 200),
    "search, malformed": ("POST", f"{ES}/source/_search", {"query": {"unknown": LARGE}}, 400),
    "scroll": ("POST", f"{ES}/source/_search?scroll=1m", {}, 200),
    "update by query": ("POST", f"{ES}/source/_update_by_query", {"script": "ctx._source.n = 1"}, 200),
    "update by query, failing": ("POST", f"{ES}/source/_update_by_query", {"script": THROW}, 400),
    "reindex, refused": (
        "POST",
        f"{ES}/_reindex",
        {"source": {"index": "source"}, "dest": {"index": "piped"}},
        500,
    ),
    "simulate": ("POST", f"{ES}/_ingest/pipeline/throwing/_simulate", {"docs": [{"_source": LARGE}]}, 200),
    "simulate, refused": ("POST", f"{ES}/_ingest/pipeline/_simulate", {"docs": [{"_source": LARGE}]}, 400),
    "import": ("POST", f"{IMPORT}?{BY_ID}", ROWS, 200),
    "import, malformed": ("POST", IMPORT, lines(LARGE, b"{"), 400),
    "import, a table": ("POST", IMPORT, lines(b"a,b", *[b"1," + b"x" * 1024] * 1024, b"1,2,3"), 200),
    "import, a failing pipeline": ("POST", f"{IMPORT}?pipeline=failing", lines(LARGE, {"n": 1}), 200),
    "import, a preview": ("POST", f"{IMPORT}/preview?{BY_ID}", ROWS, 200),
    "document, a stale CAS": ("POST", "/pools/default/buckets/b/docs/small?cas=1", LARGE, 409),
    "document, a failing pipeline": ("POST", "/pools/default/buckets/piped/docs/k", LARGE, 400),
}


@pytest.mark.parametrize("name", REQUESTS)
async def test_an_http_request(ports, name):
    await assert_nothing_piles_up(lambda: ask(ports.management, *REQUESTS[name]))


@pytest.mark.parametrize("path", [f"{ES}/b/_bulk", IMPORT])
async def test_an_upload_that_breaks_off(ports, path):
    def leave():
        with closing(HTTPConnection("127.0.0.1", ports.management)) as connection:
            connection.request("POST", path, bytes(2 * SIZE), HEADERS | {"Content-Length": 3 * SIZE})
            connection.sock.shutdown(socket.SHUT_WR)
            assert connection.sock.recv(1) == b""

    await assert_nothing_piles_up(leave)


def spec(operation, path, value):
    return struct.pack(">BBHI", operation, 0, len(path), len(value)) + path + value


@pytest.mark.parametrize(
    ("beside", "status"),
    [
        (packet(Op.GET, b"large"), Status.SUCCESS),
        (packet(Op.GET, b"absent"), Status.NOT_FOUND),
        (packet(Op.GET, b"\xff"), Status.INVALID),
        (packet(Op.TOUCH, b"small"), Status.INVALID),
        (packet(Op.LOOKUP_IN, b"large", b"?"), Status.INVALID),
        (packet(Op.LOOKUP_IN, b"large", struct.pack(">BBH", 0xC5, 0, 1) + b"z"), Status.SPEC_FAILED),
        (packet(Op.MUTATE_IN, b"large", spec(0xC8, b"z", b"{")), Status.SPEC_FAILED),
        (packet(Op.MUTATE_IN, b"large", spec(0xCA, b"z", b"1")), Status.SPEC_FAILED),
        (upsert(b"small", b"1", cas=1), Status.EXISTS),
    ],
    ids=lambda value: value.name if isinstance(value, Status) else "",
)
async def test_a_batch_of_key_value_requests(ports, beside, status):
    def exchange():
        with Wire(ports.kv).log_in("b") as wire:
            assert wire.statuses(packet(Op.GET, b"large"), beside) == [Status.SUCCESS, status]

    await assert_nothing_piles_up(exchange)


async def test_a_key_value_connection_that_leaves_a_scan_and_a_request_unfinished(ports):
    def leave():
        with Wire(ports.kv).log_in("source") as wire:
            assert wire.statuses(packet(Op.SCAN_CREATE, value=b"{}")) == [Status.SUCCESS]
            wire.socket.sendall(upsert(b"k", bytes(SIZE))[:-1])

    await assert_nothing_piles_up(leave)


@pytest.mark.parametrize(
    "name",
    [
        "bulk, a bad document",
        "bulk, a wrong type",
        "bulk, a failing script",
        "bulk, a handled failure",
        "bulk, a failing update",
        "update by query, failing",
        "simulate",
    ],
)
async def test_an_ingest_worker(ports, name):
    async def resident_after(rounds):
        for _ in range(rounds):
            await asyncio.to_thread(ask, ports.management, *REQUESTS[name])
        children = [child.as_dict(["cmdline", "memory_info"], []) for child in psutil.Process().children()]
        return sum(c["memory_info"].rss for c in children if "tidemill.search.ingest.main" in c["cmdline"])

    before = await resident_after(3)
    assert 0 < await resident_after(40) < before + 25 * SIZE
