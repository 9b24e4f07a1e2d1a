"""A steady mixed load for a long time, to show whether memory, file handles and disk use stay flat.

The keys are a fixed set, so whatever keeps growing is a leak. Afterwards the server is left idle and timed.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import aiohttp
import psutil
from harness import latencies, show, tidemill

# isort: split
from handlers import Project
from kv.wire import packet, upsert
from servers import PASSWORD, USER, eventually

from tidemill.api.kv.codes import Op, Status
from tidemill.api.kv.packets import HEADER, leb128
from tidemill.client import document_path

BUCKET = "soak"
SOURCES = 10
KEYS = 100  # in each source
SAMPLES = 10
HANDLER = """
function OnUpdate(doc, meta) {
  if (doc.n % 5 !== TURN) return;
  dst[NAME + meta.id] = { n: doc.n, before: dst[NAME + meta.id]?.n };
  if (doc.n % 4 === 0) createTimer(Ring, new Date(Date.now() + 2000), meta.id, meta.id);
  if (doc.n % 3 === 0) log("saw", meta.id);
  if (doc.n % 97 === 0) throw new Error("a dead letter");
}
function OnDelete(meta) { delete dst[NAME + meta.id]; }
function Ring(id) { couchbase.increment(dst, { id: NAME + " rings" }); }
"""
DESIGN = f"/_p/views/{BUCKET}/scopes/s/collections/c0/_design/d"


def prepare(server, functions):
    project = Project(server.client, BUCKET)
    for source in range(SOURCES):
        server.client.ensure(project.keyspace(f"c{source}"))
        project.load(f"c{source}", {f"k{key}": document() for key in range(KEYS)})
    for number in range(functions):
        constants = {"NAME": f'"f{number} "', "TURN": str(number // SOURCES % 5)}
        project.deploy(HANDLER, source=f"c{number % SOURCES}", name=f"f{number}", constants=constants)
    view = {"map": "function (doc) { emit(doc.n, 1); }", "reduce": "_count"}
    server.client.call("PUT", DESIGN, json={"views": {"v": view}})
    project.query("CREATE INDEX by_n ON c0(n)")
    steps = [{"grok": {"field": "text", "patterns": ["%{WORD:word}"]}}]
    server.client.call("PUT", "/_p/elastic/_ingest/pipeline/p", json={"processors": steps})


def document():
    return {"n": random.randrange(10_000), "text": "tide " * 60}


def some_key():
    return f"k{random.randrange(KEYS)}"


async def binary_client(server, repeat):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.ports.kv)

    async def call(request):
        writer.write(request)
        *_, status, length, _, _ = HEADER.unpack(await reader.readexactly(HEADER.size))
        return status, await reader.readexactly(length)

    await call(packet(Op.HELLO, b"soak", b"\x00\x12"))
    await call(packet(Op.AUTHENTICATE, b"PLAIN", f"\0{USER}\0{PASSWORD}".encode()))
    await call(packet(Op.SELECT_BUCKET, BUCKET.encode()))
    _, found = await call(packet(Op.GET_COLLECTION_ID, value=b"s.c%d" % random.randrange(SOURCES)))

    async def step():
        key, luck = leb128(int.from_bytes(found[8:])) + some_key().encode(), random.random()
        write = upsert(key, json.dumps(document()).encode()) if luck < 0.45 else packet(Op.REMOVE, key)
        status, _ = await call(write if luck < 0.5 else packet(Op.GET, key))
        return status in (Status.SUCCESS, Status.NOT_FOUND)

    await repeat(step)
    writer.close()


async def http_client(server, repeat):
    async def step():
        keyspace, n = f"{BUCKET}.s.c{random.randrange(SOURCES)}", random.randrange(10_000)
        search = {"statement": f"SELECT COUNT(*) FROM {BUCKET}.s.c0 WHERE n > {n}"}
        method, path, body = random.choice(
            [
                ("POST", document_path(keyspace, some_key()) + "?expiry=20", document()),
                ("PUT", f"/_p/elastic/{keyspace}/_doc/{some_key()}?pipeline=p", document()),
                ("POST", "/_p/query/query/service", search),
                ("GET", f"{DESIGN}/_view/v?startkey={n}", None),
            ]
        )
        async with session.request(method, path, json=body) as reply:
            await reply.read()
            return reply.ok

    connector = aiohttp.TCPConnector(keepalive_timeout=3600)
    login = {"Authorization": aiohttp.encode_basic_auth(USER, PASSWORD)}
    async with aiohttp.ClientSession(server.url, connector=connector, headers=login) as session:
        await repeat(step)


def family(server):
    process = psutil.Process(server.process.pid)
    return [process, *process.children(recursive=True)]


def footprint(server):
    process, *workers = family(server)
    private = 0
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            memory = worker.memory_info()
            private += memory.rss - getattr(memory, "shared", 0)
    disk = sum(path.stat().st_size for path in server.data.rglob("*"))
    memory = process.memory_info().rss >> 20
    return (
        memory,
        private >> 20,
        len(workers),
        process.num_fds(),
        process.num_threads(),
        f"{disk / 2**20:.1f}",
    )


async def soak(server, options):
    started, outcomes, waits = time.monotonic(), Counter(), []
    seconds, interval = options.minutes * 60, options.connections / options.rate

    async def repeat(step):
        due = time.monotonic() + random.uniform(0, interval)
        while due < started + seconds:
            await asyncio.sleep(due - time.monotonic())
            sent = time.monotonic()
            outcomes[await step()] += 1
            waits.append(time.monotonic() - sent)
            due += interval

    rows = []
    async with asyncio.TaskGroup() as clients:
        for number in range(options.connections):
            clients.create_task((binary_client if number % 5 < 3 else http_client)(server, repeat))
        for sample in range(1, SAMPLES + 1):
            # Each sample is a little early, so that the last still sees every connection.
            await asyncio.sleep(started + (seconds - interval) * sample / SAMPLES - time.monotonic())
            minute = f"{(time.monotonic() - started) / 60:.1f}"
            rows.append(
                (minute, *footprint(server), outcomes[True], outcomes[False], latencies(waits or [0]))
            )
            waits.clear()
    return rows


def backlog(server):
    stats = server.client.call("GET", "/_p/event/api/v1/stats")
    return sum(sum(function["events_remaining"].values()) for function in stats)


def idle_share(server, seconds):
    def used(processes):
        return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())

    time.sleep(25)  # for the last documents to expire
    eventually(partial(backlog, server), 0, seconds=120)
    before = {process: used([process]) for process in family(server)}
    time.sleep(seconds)
    return sum(used([process]) - before.get(process, 0) for process in family(server)) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--connections", type=int, default=500)
    parser.add_argument("--functions", type=int, default=50)
    parser.add_argument("--rate", type=float, default=50, help="requests a second, over all connections")
    parser.add_argument("--idle-seconds", type=float, default=60)
    options = parser.parse_args()
    with tidemill() as server:
        prepare(server, options.functions)
        columns = ["Minute", "Server MB", "Workers' own MB", "Workers", "Handles", "Threads", "Disk MB"]
        title = f"{options.connections} connections, {options.functions} functions"
        show(title, [*columns, "Answered", "Failed", "Latency"], asyncio.run(soak(server, options)))
        print(f"Idle, with its workers: {idle_share(server, options.idle_seconds):.2%} of a core")
        print(f"The server logged {len(server.log.read_text().splitlines())} lines")


if __name__ == "__main__":
    main()
