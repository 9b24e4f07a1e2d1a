"""A request that is stored in part must not end in an error after which clients send all of it again."""

import json
import random
import sys

import httpx
import postgres
import pytest
from faults.rigged import RiggedServer
from kv.wire import Wire, increment, packet, upsert
from servers import PASSWORD, USER

from tidemill.api.kv.codes import Op, Status

INCOMPRESSIBLE = random.Random(0).randbytes(1 << 19).hex()

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or postgres.EVERYWHERE, reason="It limits the files of a running server"
)


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A server that has room for small writes only."""
    with RiggedServer(tmp_path_factory.mktemp("cramped")) as server:
        server.limit_files(6 << 20)
        yield server


@pytest.fixture
def http(cramped):
    url = f"http://127.0.0.1:{cramped.ports.elastic}"
    with httpx.Client(base_url=url, auth=(USER, PASSWORD), timeout=60) as client:
        yield client


def bulk(http, index, sources):
    lines = "".join(f'{{"index":{{}}}}\n{json.dumps(source)}\n' for source in sources)
    return http.post(f"/{index}/_bulk", content=lines, headers={"Content-Type": "application/x-ndjson"})


def test_a_bulk_request_tells_which_items_were_stored(http):
    large = [{"text": INCOMPRESSIBLE}] * 8
    reply = bulk(http, "logs", [{"n": 1}] * 5000 + large)
    assert http.get("/logs/_count").json()["count"] == 5000
    assert reply.status_code == 200
    assert [item["index"]["status"] for item in reply.json()["items"]] == [201] * 5000 + [503] * 8
    assert bulk(http, "logs", large).status_code == 503


def test_an_update_by_query_that_has_begun_is_not_to_be_repeated(http):
    bulk(http, "counts", [{"n": 0, "large": False}] * 1000 + [{"n": 0, "large": True}] * 8)
    source = "ctx._source.n++; if (ctx._source.large) { ctx._source.text = params.text }"
    script = {"source": source, "params": {"text": INCOMPRESSIBLE}}
    reply = http.post("/counts/_update_by_query", json={"script": script})
    assert http.post("/counts/_count", json={"query": {"term": {"n": 1}}}).json()["count"] == 1000
    assert reply.status_code == 500


def test_a_counter_that_was_stored_is_not_to_be_repeated(http, cramped):
    grow = {"script": {"source": "def s = 'x'; for (int i = 0; i < 23; i++) { s = s + s } ctx.text = s"}}
    http.put("/_ingest/pipeline/grow", json={"processors": [grow]}).raise_for_status()
    http.put("/piped", json={"settings": {"default_pipeline": "grow"}}).raise_for_status()
    with Wire(cramped.ports.kv).log_in("piped") as wire:
        statuses = wire.statuses(increment(b"hits"), upsert(b"large", b"{}"))
        assert wire.exchange(packet(Op.GET, b"hits"))[0].value == b"1"
    assert statuses[0] != Status.TEMPORARY_FAILURE
    assert statuses[1] != Status.SUCCESS
