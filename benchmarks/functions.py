"""Functions and timers, beside the same work in PL/pgSQL. Both sides use default, fully durable commits."""

import argparse
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from harness import (
    Link,
    PeakMemory,
    another,
    copy,
    cpu_seconds,
    latencies,
    load,
    postgresql,
    real_ranges,
    show,
    tidemill,
    timed,
)

# isort: split
from datasets import IP_RANGES
from handlers import Project

ENRICH = """
function OnUpdate(doc, meta) {
  doc.first = toNumber(doc.from);
  doc.last = toNumber(doc.to);
  dst[meta.id] = doc;
}
function toNumber(address) {
  const parts = address.split(".");
  return parts[0] * 16777216 + parts[1] * 65536 + parts[2] * 256 + Number(parts[3]);
}"""
ENRICH_SQL = """
CREATE FUNCTION to_number(address text) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE parts text[] := string_to_array(address, '.');
BEGIN
  RETURN parts[1]::bigint * 16777216 + parts[2]::bigint * 65536 + parts[3]::bigint * 256 + parts[4]::bigint;
END $$;
CREATE FUNCTION enriched(body jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN RETURN body || jsonb_build_object('first', to_number(body->>'from'), 'last', to_number(body->>'to'));
END $$;
CREATE TABLE dst (key text PRIMARY KEY, body jsonb);
CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO dst VALUES (NEW.key, enriched(NEW.body)) ON CONFLICT (key) DO UPDATE SET body = EXCLUDED.body;
  RETURN NULL;
END $$"""
BACKFILL_SQL = (
    "INSERT INTO dst SELECT key, enriched(body) FROM src ON CONFLICT (key) DO UPDATE SET body = EXCLUDED.body"
)
AUDIT = """
function OnUpdate(doc, meta) {
  if (meta.previous) dst[meta.id] = { was: meta.previous.country, now: doc.country };
}"""
AUDIT_SQL = """
CREATE TABLE dst (key text PRIMARY KEY, body jsonb);
CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO dst VALUES (NEW.key, jsonb_build_object('was', OLD.body->'country', 'now', NEW.body->'country'))
    ON CONFLICT (key) DO UPDATE SET body = EXCLUDED.body;
  RETURN NULL;
END $$;
CREATE TRIGGER t AFTER UPDATE ON src FOR EACH ROW EXECUTE FUNCTION on_update()"""
OVERWRITE_SQL = (
    "INSERT INTO src SELECT * FROM jsonb_each(%s::jsonb) ON CONFLICT (key) DO UPDATE SET body = EXCLUDED.body"
)
LONG_QUERY = (
    "SELECT RAW COUNT(*) FROM (SELECT src.`to`, COUNT(*) FROM src GROUP BY src.`to` ORDER BY src.`to`) g"
)
POINT = "/pools/default/buckets/b/scopes/s/collections/aux/docs/k"
BATCH = 1000
STEADY_WRITERS = 8


def ranges(options):
    return list(real_ranges() if options.real else made_up_ranges(options))


def made_up_ranges(options):
    rng = random.Random(7)
    for number in range(options.documents):
        network = "{}.{}.{}".format(*rng.randbytes(3))
        document = {"country": f"C{number % 200}", "from": f"{network}.1", "to": f"{network}.254"}
        if options.large:
            document["notes"] = [{"line": line, "text": rng.randbytes(50).hex()} for line in range(40)]
        yield f"{rng.getrandbits(64):016x}" if options.random_keys else f"k{number:09}", document


def wait_for(project, figure):
    """Until one of the function's figures is 0. Asking seldom leaves the cores to the work."""
    while project.stats()[figure]:
        time.sleep(0.03)


def backfill(project, code, count, **options):
    """Seconds from the deploy call to the last commit."""
    seconds = timed(lambda: (project.deploy(code, **options), wait_for(project, "dcp_backlog")))
    stats = project.stats()
    assert (stats["on_update_success"], stats["on_update_failure"]) == (count, 0), stats
    return seconds


def restart(project):
    project.call("POST", "/undeploy")
    project.query("DROP COLLECTION dst")
    project.query("CREATE COLLECTION dst")


def rate(count, seconds, peer=None):
    ours = f"{count / seconds:,.0f}/s"
    return [ours, f"{count / peer:,.0f}/s", f"{peer / seconds:.2f}"] if peer else [ours, "", ""]


def on_peer(options, measure):
    if options.no_peer:
        return None
    with postgresql() as peer:
        return measure(peer)


def backfills(options):
    count, documents = options.documents, ranges(options)

    def in_postgresql(peer):
        copy(peer, "src", documents)
        peer.execute(ENRICH_SQL)
        return timed(lambda: peer.execute(BACKFILL_SQL))

    peer_seconds = on_peer(options, in_postgresql)
    with tidemill() as server:
        project = Project(server.client, "b")
        imported = load(server, project.keyspace("src"), documents)
        yield "Import with the command line", *rate(count, imported), ""
        with PeakMemory(server) as memory:
            seconds = backfill(project, ENRICH, count)
        yield "Backfill", *rate(count, seconds, peer_seconds), memory.megabytes
        if options.only == "backfill":
            return
        load(server, project.keyspace("aux"), ((f"k{n:09}", {"n": n}) for n in range(count)))
        handlers = {
            "a log line": ENRICH.replace("doc.first", "log('document', doc); doc.first"),
            "a write-back": ENRICH.replace("dst[", "src["),
            "a read of another document": "function OnUpdate(doc, {id}) { dst[id] = [doc, aux[id]]; }",
            "one shared counter": "function OnUpdate() { couchbase.increment(dst, {id: 'total'}); }",
        }
        for name, code in handlers.items():
            restart(project)
            with PeakMemory(server) as memory:
                seconds = backfill(project, code, count, bind={"src": "rw", "dst": "rw", "aux": "r"})
            yield f"Backfill with {name}", *rate(count, seconds), memory.megabytes

        restart(project)
        link = Link(server, server.ports.management)
        project.deploy(ENRICH)
        reads, writes = [], []
        while len(reads) % 50 or project.stats()["dcp_backlog"]:
            writes.append(timed(lambda: link.send(POINT, b"{}")))
            reads.append(timed(lambda: link.send(POINT)))
        yield "REST read during a backfill", latencies(reads), "", "", ""
        yield "REST write during a backfill", latencies(writes), "", "", ""


def reads_during(server, work):
    link, samples = Link(server, server.ports.management), []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not wait([working], 0.002).done:
            samples.append(timed(lambda: link.send(POINT)))
        working.result()
    return samples


def as_objects_and_bulks(documents):
    """The same batches for PostgreSQL and for Tidemill."""
    texts = [(key, json.dumps(body)) for key, body in documents]
    batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
    objects = ["{" + ",".join(f'"{key}":{body}' for key, body in batch) + "}" for batch in batches]
    bulks = ["".join(f'{{"index":{{"_id":"{k}"}}}}\n{body}\n' for k, body in batch) for batch in batches]
    return objects, [bulk.encode() for bulk in bulks]


def in_parallel(send, prepared):
    with ThreadPoolExecutor(3) as clients:
        list(clients.map(send, (prepared[start::3] for start in range(3))))


def execute_each(peer, statement, objects):
    with another(peer) as connection:
        for batch in objects:
            connection.execute(statement, [batch])


def index_each(server, bulks):
    link = Link(server, server.ports.elastic)
    for batch in bulks:
        assert b'"errors":false' in link.send("/b.s.src/_bulk", batch)[:100]


def overwrites(options):
    """Every document is replaced once, and a function, or a trigger, notes what it was and is."""
    documents = ranges(options)
    objects, bulks = as_objects_and_bulks((key, body | {"country": "moved"}) for key, body in documents)

    def in_postgresql(peer):
        copy(peer, "src", documents)
        peer.execute(AUDIT_SQL)
        seconds = timed(lambda: in_parallel(partial(execute_each, peer, OVERWRITE_SQL), objects))
        assert peer.execute("SELECT count(*) FROM dst").fetchone()[0] == len(documents)
        return seconds

    peer_seconds = on_peer(options, in_postgresql)
    with tidemill() as server:
        project = Project(server.client, "b")
        load(server, project.keyspace("src"), documents)
        project.deploy(AUDIT, dcp_stream_boundary="from_now")
        with PeakMemory(server) as memory:
            index = partial(index_each, server)
            seconds = timed(lambda: (in_parallel(index, bulks), wait_for(project, "dcp_backlog")))
        key, body = documents[-1]
        assert project.count("dst") == len(documents)
        assert project.get(f"dst/{key}") == {"was": body["country"], "now": "moved"}
    yield (
        "Overwrites with the previous version",
        *rate(len(documents), seconds, peer_seconds),
        memory.megabytes,
    )


def held_changes(options):
    """Ten changes of each document pile up for a paused function, which then works them off."""
    documents, rounds = ranges(options)[: options.documents // 4], 10
    count, (_, bulks) = len(documents), as_objects_and_bulks(documents)
    with tidemill() as server:
        project = Project(server.client, "b")
        project.deploy(AUDIT)
        project.call("POST", "/pause")
        for done in range(1, rounds + 1):
            with PeakMemory(server) as memory:
                seconds = timed(lambda: in_parallel(partial(index_each, server), bulks))
            if done in (2, rounds // 2, rounds):
                yield f"Writes up to {done * count:,} held changes", *rate(count, seconds), memory.megabytes
        with PeakMemory(server) as memory:
            seconds = timed(lambda: (project.call("POST", "/resume"), wait_for(project, "dcp_backlog")))
        assert project.stats()["on_update_success"] == rounds * count
    yield "Held changes worked off", *rate(rounds * count, seconds), memory.megabytes


def live_writes(options):
    """Batches from three clients, until the last effect has committed."""
    documents = ranges(options)
    objects, bulks = as_objects_and_bulks(documents)

    def in_postgresql(peer):
        peer.execute(f"CREATE TABLE src (key text PRIMARY KEY, body jsonb); {ENRICH_SQL}")
        peer.execute("CREATE TRIGGER t AFTER INSERT ON src FOR EACH ROW EXECUTE FUNCTION on_update()")
        insert = partial(execute_each, peer, "INSERT INTO src SELECT * FROM jsonb_each(%s::jsonb)")
        return timed(lambda: in_parallel(insert, objects))

    peer_seconds = on_peer(options, in_postgresql)
    with tidemill() as server:
        project = Project(server.client, "b")
        project.deploy(ENRICH)
        index, cpu = partial(index_each, server), cpu_seconds(server.process.pid)
        with PeakMemory(server) as memory:
            seconds = timed(lambda: (in_parallel(index, bulks), wait_for(project, "dcp_backlog")))
        cpu = cpu_seconds(server.process.pid) - cpu
        assert project.count("dst") == len(documents)
        count = len(documents)
        yield "Live bulk writes, function keeping up", *rate(count, seconds, peer_seconds), memory.megabytes
        yield "CPU for each, workers included", f"{cpu / count * 1e6:.1f} µs", "", "", ""
        if options.only == "live":
            return

        project.call("POST", "/undeploy")
        project.put("aux/k", {})
        beside = {
            "a bulk load": partial(in_parallel, index, bulks),
            "a long query": partial(project.query, LONG_QUERY),
        }
        reads = {name: reads_during(server, work) for name, work in beside.items()}
    for name, samples in reads.items():
        yield f"REST read during {name}", latencies(samples), "", "", ""


def write_to_effect(options):
    """From sending a write until a second function, which follows the effects, is invoked for its effect."""
    docs = "/pools/default/buckets/b/scopes/s/collections/src/docs/"
    with tidemill() as server:
        project = Project(server.client, "b")
        project.client.ensure(project.keyspace("seen"))
        project.deploy(
            "function OnUpdate(d, {id}) { (d.sent ? aux : dst)[id] = d; }", bind={"aux": "rw", "dst": "rw"}
        )
        watcher = (
            "function OnUpdate(d, {id}) { seen[id] = Date.now() + 0.5 - d.sent; }"  # the clock rounds down
        )
        project.deploy(watcher, name="watcher", source="aux", bind={"seen": "rw"})
        link, over = Link(server, server.ports.management), threading.Event()

        def sample():
            for number in range(500):
                time.sleep(0.01)
                link.send(f"{docs}probe{number}", b'{"sent": %f}' % (time.time() * 1000))
            time.sleep(0.5)
            return [milliseconds / 1000 for milliseconds in project.query("SELECT RAW seen FROM seen")]

        def write_steadily(client):
            own, due, sent = Link(server, server.ports.management), time.perf_counter() + client / 1000, 0
            while not over.wait(max(0, due - time.perf_counter())):
                own.send(f"{docs}{client}-{sent}", b'{"n": 1}')
                due, sent = due + STEADY_WRITERS / 1000, sent + 1
            return sent

        yield "Write to effect, idle", latencies(sample()), "", "", ""
        with ThreadPoolExecutor(STEADY_WRITERS) as clients:
            started = time.perf_counter()
            writers = [clients.submit(write_steadily, n) for n in range(STEADY_WRITERS)]
            samples = sample()
            over.set()
            achieved = sum(writer.result() for writer in writers) / (time.perf_counter() - started)
        yield f"Write to effect, at {achieved:,.0f} writes/s", latencies(samples), "", "", ""


def timers(options):
    count = 2 * options.documents
    code = """
        function OnUpdate(doc, meta) {
          const due = Date.now() + doc.wait;
          if (doc.wait) createTimer(Measure, new Date(due), meta.id, [meta.id, due]);
          else if (doc.at) for (let n = 0; n < 1000; n++) createTimer(Fire, new Date(doc.at), meta.id + n, n);
        }
        function Measure([key, due]) { aux[key] = Date.now() - due; }
        function Fire() {}"""
    with tidemill() as server:
        project = Project(server.client, "b")
        project.deploy(code, bind={"aux": "rw"})
        due = time.time() + 6 + count / 100_000
        with PeakMemory(server) as memory:
            project.load("src", {f"k{n:06}-": {"at": due * 1000} for n in range(count // 1000)})
            seconds = timed(lambda: wait_for(project, "dcp_backlog"))
        yield "Timers created", *rate(count, seconds), memory.megabytes
        with PeakMemory(server) as memory:
            project.load("src", {f"probe{n}": {"wait": 200 + 10 * n} for n in range(300)})
            time.sleep(4)
        late = [milliseconds / 1000 for milliseconds in project.query("SELECT RAW aux FROM aux")]
        assert len(late) == 300 and min(late) >= 0 and project.stats()["timers"] == count
        yield f"Timer lateness, {count:,} pending", latencies(late), "", "", memory.megabytes
        time.sleep(due - time.time())
        with PeakMemory(server) as memory:
            wait_for(project, "timers")
        yield "Timers drained", *rate(count, time.time() - due), memory.megabytes


def start_up(options):
    with tidemill() as server:
        seconds = sorted((server.stop(), timed(server.start))[1] for _ in range(5))
    yield "Start-up, median of 5", f"{seconds[2]:.2f} s", "", "", ""


def main():
    parts = {
        "backfills": backfills,
        "live": live_writes,
        "overwrites": overwrites,
        "held": held_changes,
        "latency": write_to_effect,
        "timers": timers,
        "start": start_up,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000)
    parser.add_argument("--large", action="store_true", help="documents of 5 KB, not 90 bytes")
    parser.add_argument("--random-keys", action="store_true")
    parser.add_argument("--real", action="store_true", help="all public IP ranges, not generated ones")
    parser.add_argument("--only", choices=["backfill", *parts])
    parser.add_argument("--no-peer", action="store_true", help="leave PostgreSQL out")
    options = parser.parse_args()
    if options.real:
        options.documents = sum(1 for _ in real_ranges())
        print(IP_RANGES.credit)
    chosen = [parts.get(options.only, backfills)] if options.only else parts.values()
    rows = [row for part in chosen for row in part(options)]
    columns = ["Work", "Tidemill", "PostgreSQL", "Times as fast", "Peak MB"]
    show(f"Functions, {options.documents:,} documents", columns, rows)


if __name__ == "__main__":
    main()
