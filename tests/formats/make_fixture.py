"""Write a small store that holds one of everything, as the fixture for this release's format version.

    cd tests && uv run python -m formats.make_fixture

Once a version is released, its fixture is never made again: later releases must open it as it is.
"""

import lzma
import sqlite3
import struct
import tempfile
import time
from contextlib import closing
from pathlib import Path

from faults.receiver import Receiver
from faults.rigged import RiggedServer
from handlers import API, Project
from kv.wire import Wire, packet
from servers import eventually

from tidemill.api.kv.codes import Op
from tidemill.client import collection_path
from tidemill.store.interface import FORMAT_VERSION
from tidemill.store.sqlite.store import DATABASE_NAME

ES, DESIGN = "/_p/elastic", "/_p/views/kept/scopes/s/collections/src/_design/d"
ORDERS = 1500  # enough for an index to seal runs, and for a view's tree to have two levels
YEAR_2025, YEAR_2100 = 1_735_689_600, 4_102_444_800
READER = ("ada", "ada's password")
ODD_JSON = b'{ "big": 12345678901234567890123, "text": "\\u00e9" }'

INVOICES = """
function OnUpdate(order, meta) {
  if (order.broken && !aux.mended) throw new Error("cannot invoice " + meta.id);
  couchbase.increment(dst, { id: "invoiced" });
  if (order.remind) createTimer(Remind, new Date(order.remind * 1000), meta.id, { id: meta.id });
  if (order.cancel) dst.cancelled = cancelTimer(Remind, order.cancel);
  if (order.n === 0) log("the first order");
}
function Remind({ id }) { dst["reminded " + id] = true; }
"""
WATCHER = "function OnDelete(meta) { aux['deleted ' + meta.id] = true; }"

CLERK = ("bob", "bob's password")
LONG = {"text": "long enough to be compressed " * 200}
FEED, SCORER = (f"{collection_path('more.s.src')}/subscriptions/{name}" for name in ("feed", "scorer"))
TRAIL = """
function OnUpdate(doc, meta) {
  dst[`trail ${meta.id}`] = [...(dst[`trail ${meta.id}`] ?? []), [meta.previous?.n ?? null, doc.n]];
}
"""
RETRIED = """
function OnUpdate(doc, meta) {
  if (meta.id !== "a") return;
  if (!aux.mended) throw new Error("not mended");
  dst.retried = [...(dst.retried ?? []), doc.n];
}
"""
SENDER = "function OnUpdate(doc, meta) { tidemill.send('POST', hook, { body: { id: meta.id, n: doc.n } }); }"
PROJECT = {
    "twice.js": "export const twice = (n) => 2 * n;",
    "doubler.js": """
import { twice } from "./twice.js";
export function OnUpdate(doc, meta) { dst[`twice ${meta.id}`] = twice(doc.n); }
""",
    "tidemill.toml": """
name = "more"

[materialized_views."more.s.by_city"]
select = '''SELECT c.name, SUM(o.n) AS total, MAX(o.n) AS most
FROM more.s.src o JOIN more.s.aux c ON META(c).id = o.city GROUP BY c.name'''

[materialized_views."more.s.located"]
source = "more.s.src"
pipeline = "locate"

[functions.doubler]
file = "doubler.js"
source = "more.s.src"
buckets = { dst = "more.s.dst" }
""",
}


def pause(client, name):
    def status():
        return client.call("GET", f"{API}/status/{name}")["app"]["composite_status"]

    eventually(status, "deployed")
    client.call("POST", f"{API}/functions/{name}/pause")
    eventually(status, "paused")


def figure(client, name, group, field):
    return client.call("GET", f"{API}/stats/{name}")[group][field]


def deploy_sender(project, receiver):
    hook = {"value": "hook", "hostname": receiver.url}
    project.deploy(SENDER, name="sender", curl=[hook], dcp_stream_boundary="from_now", retry_backoff=600)


def fill(server):
    """What every format can hold."""
    client, project = server.client, Project(server.client, "kept")
    client.put("kept", "odd", ODD_JSON)
    client.put("kept", "binary", b"\0\xff\x1e")
    client.put("kept", "expiring", 1, expiry=YEAR_2100)
    with Wire(server.ports.kv) as wire:
        spec = struct.pack(">BBHI", 0xC8, 0x04, 3, 6) + b'tag"blue"'
        assert wire.log_in("kept").statuses(packet(Op.MUTATE_IN, b"odd", spec)) == [0]
    account = {"password": READER[1], "roles": "data_reader[kept]"}
    client.call("PUT", f"/settings/rbac/users/local/{READER[0]}", data=account)

    project.load("src", {f"o{n}": {"n": n, "city": f"c{n % 3}"} for n in range(ORDERS)})
    project.load(
        "src", {"later": {"remind": YEAR_2100}, "never": {"remind": YEAR_2100}, "bad": {"broken": 1}}
    )
    project.deploy(INVOICES, bind={"dst": "rw", "aux": "r"})
    project.deploy(WATCHER, bind={"aux": "rw"}, name="watcher")
    project.settle()
    pause(client, "watcher")
    project.delete("src/o1")  # its tombstone waits for the paused function

    project.query("CREATE INDEX by_n ON src(n)")
    project.query("CREATE FUNCTION twice(x) { 2 * x }")
    code = "function (doc) { if (doc.city) emit(doc.city, doc.n); }"
    client.call("PUT", DESIGN, json={"views": {"v": {"map": code, "reduce": "_sum"}}})
    client.call("GET", f"{DESIGN}/_view/v")

    client.call("PUT", f"{ES}/cities/_doc/1", json={"code": "PDX", "name": "Portland"})
    policy = {"indices": "cities", "match_field": "code", "enrich_fields": ["name"]}
    client.call("PUT", f"{ES}/_enrich/policy/cities", json={"match": policy})
    client.call("POST", f"{ES}/_enrich/policy/cities/_execute")
    client.call("PUT", f"{ES}/_scripts/mark", json={"script": {"lang": "painless", "source": "ctx.seen = 1"}})
    enrich = {"policy_name": "cities", "field": "from", "target_field": "origin"}
    steps = [{"enrich": enrich}, {"script": {"id": "mark"}}]
    client.call("PUT", f"{ES}/_ingest/pipeline/trips", json={"processors": steps})
    template = {
        "settings": {"default_pipeline": "trips"},
        "mappings": {"properties": {"km": {"type": "long"}}},
    }
    client.call(
        "PUT", f"{ES}/_index_template/trips", json={"index_patterns": ["trips*"], "template": template}
    )
    client.call("PUT", f"{ES}/trips/_doc/old", json={"from": "PDX"})
    project.settle()
    eventually(lambda: project.query("SELECT RAW state FROM system:indexes WHERE name = 'by_n'"), ["online"])


def fill_since_format_2(server):
    client, more = server.client, Project(server.client, "more")
    more.put("aux/pdx", {"code": "pdx", "name": "Portland"})
    more.put("aux/long", LONG)
    account = {"password": CLERK[1], "roles": "data_reader[more:s:aux]"}
    client.call("PUT", f"/settings/rbac/users/local/{CLERK[0]}", data=account)
    key = client.call("POST", f"{ES}/_security/api_key", json={"name": "kept"})
    more.put("aux/api key", key["encoded"])

    client.call("PUT", f"{ES}/journal-1", json={"aliases": {"journal": {"is_write_index": True}}})
    client.call("PUT", f"{ES}/_index_template/app", json={"index_patterns": ["app-*"], "data_stream": {}})
    client.call("POST", f"{ES}/app-web/_doc", json={"@timestamp": "2024-03-01T12:00:00Z"})

    policy = {"indices": "more.s.aux", "match_field": "code", "enrich_fields": ["name"], "live": True}
    client.call("PUT", f"{ES}/_enrich/policy/places", json={"match": policy})
    enrich = {"policy_name": "places", "field": "city", "target_field": "place"}
    client.call("PUT", f"{ES}/_ingest/pipeline/locate", json={"processors": [{"enrich": enrich}]})
    for name, text in PROJECT.items():
        (server.folder / name).write_text(text)
    applied = server.run("apply", server.folder)
    assert applied.returncode == 0, applied.stderr
    leave_work_waiting(more)
    assert more.get("by_city/Portland")["total"] == more.get("located/a")["n"] == 3


def leave_work_waiting(more):
    """Three versions of one document, which each kind of follower has got a different way through."""
    client = more.client

    def write(n):
        more.put("src/a", {"n": n, "city": "pdx"} | LONG)

    def expect_sends(count):
        eventually(lambda: figure(client, "sender", "events_remaining", "sends"), count)

    client.call("POST", f"{API}/config", json={"enable_curl": False})
    client.call("PUT", FEED, json={"since": "now", "filter": "document.n != 2"})
    client.call("PUT", SCORER, json={"handler": True})
    more.deploy(RETRIED, bind={"dst": "rw", "aux": "r"}, retry_attempts=1, retry_backoff=3600)
    more.deploy(TRAIL, name="trail")
    deploy_sender(more, Receiver(0))
    write(1)

    more.expect("dst/trail a", [[None, 1]])
    pause(client, "trail")
    batch = client.call("POST", f"{SCORER}/batch", json={"wait": 5})
    failed = [{"index": 0, "error": "no model"}]
    client.call("POST", f"{SCORER}/commit", json={"cursor": batch["cursor"], "failed": failed})
    expect_sends(1)
    client.call("POST", f"{API}/functions/sender/undeploy")  # which makes that send a dead letter
    eventually(lambda: client.call("GET", f"{API}/status/sender")["app"]["composite_status"], "undeployed")
    deploy_sender(more, Receiver(0))
    write(2)
    write(3)

    expect_sends(2)
    pause(client, "sender")
    eventually(lambda: more.stats()["retries"], 3)
    more.put("aux/mended", True)
    more.expect("dst/twice a", 6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with RiggedServer(Path(folder)) as server:
            server.shift_clock(YEAR_2025 - time.time())  # so that what waits is due whenever it is opened
            fill(server)
            fill_since_format_2(server)
        with closing(sqlite3.connect(server.data / DATABASE_NAME)) as connection:
            connection.execute("VACUUM")
        fixture = Path(__file__).with_name(f"store-{FORMAT_VERSION}.db.xz")
        fixture.write_bytes(lzma.compress((server.data / DATABASE_NAME).read_bytes()))
        print(f"Wrote {fixture}: {fixture.stat().st_size:,} bytes")
