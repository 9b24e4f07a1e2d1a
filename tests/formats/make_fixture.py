"""Write a small store that holds one of everything, as the fixture for this release's format version.

    cd tests && uv run python -m formats.make_fixture

Once a version is released, its fixture is never made again: later releases must open it as it is.
"""

import lzma
import sqlite3
import struct
import tempfile
from contextlib import closing
from pathlib import Path

from handlers import API, Project
from kv.wire import Wire, packet
from servers import ServerProcess, eventually

from tidemill.api.kv.codes import Op
from tidemill.store.interface import FORMAT_VERSION
from tidemill.store.sqlite.store import DATABASE_NAME

ES, DESIGN = "/_p/elastic", "/_p/views/kept/scopes/s/collections/src/_design/d"
ORDERS = 1500  # enough for an index to seal runs, and for a view's tree to have two levels
YEAR_2100 = 4_102_444_800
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


def fill(server):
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
    eventually(lambda: client.call("GET", f"{API}/status/watcher")["app"]["composite_status"], "deployed")
    client.call("POST", f"{API}/functions/watcher/pause")
    eventually(lambda: client.call("GET", f"{API}/status/watcher")["app"]["composite_status"], "paused")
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with ServerProcess(Path(folder)) as server:
            fill(server)
        with closing(sqlite3.connect(server.data / DATABASE_NAME)) as connection:
            connection.execute("VACUUM")
        fixture = Path(__file__).with_name(f"store-{FORMAT_VERSION}.db.xz")
        fixture.write_bytes(lzma.compress((server.data / DATABASE_NAME).read_bytes()))
        print(f"Wrote {fixture}: {fixture.stat().st_size:,} bytes")
