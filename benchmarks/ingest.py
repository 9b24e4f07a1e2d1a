"""Durable bulk ingest through pipelines, beside OpenSearch, and what enrichment costs.

Both servers answer a bulk request only once it is on disk. The mapping switches indexing off, so OpenSearch
does no more for a document than Tidemill does. Start OpenSearch yourself, and pass its address.
"""

import argparse
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import httpx
from elasticsearch import Elasticsearch, helpers
from harness import PeakMemory, cpu_seconds, latencies, show, tidemill, timed

# isort: split
from datasets import FLIGHTS
from servers import PASSWORD, USER

INDEX = "benchmark-ingest"
TLS = httpx.create_ssl_context()  # or each client would load the certificates again
NDJSON = {"Content-Type": "application/x-ndjson"}

EDITS = [
    {"set": {"field": "source", "value": "benchmark"}},
    {"rename": {"field": "user", "target_field": "user_name"}},
    {"lowercase": {"field": "level"}},
    {"convert": {"field": "amount", "type": "long"}},
    {"remove": {"field": "scratch"}},
]
LOG_LINES = [
    {"grok": {"field": "message", "patterns": ["%{COMBINEDAPACHELOG}"]}},
    {"date": {"field": "timestamp", "formats": ["dd/MMM/yyyy:HH:mm:ss Z"]}},
    {"convert": {"field": "response", "type": "integer"}},
    {"convert": {"field": "bytes", "type": "integer"}},
    {"remove": {"field": ["message", "timestamp"]}},
]
FLIGHT_STEPS = [
    {"date": {"field": "date", "formats": ["yyyy/MM/dd HH:mm"], "timezone": "America/Chicago"}},
    {"set": {"field": "route", "value": "{{origin}}-{{destination}}"}},
    {"script": {"source": "ctx.km = Math.round(ctx.distance * 1.609344)"}},
    {"set": {"if": "ctx.delay >= 15", "field": "late", "value": True}},
    {"remove": {"field": ["date", "distance"]}},
]
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:{version}.0) Gecko/20100101 Firefox/{version}.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/{version}.0.0.0 Safari/537.36",
    "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 Chrome/{version}.0.0.0 Mobile Safari/537.36",
    "curl/8.{version}.0",
]


def look_ups(*fields):
    return [{"enrich": {"policy_name": "places", "field": f, "target_field": f"{f}_place"}} for f in fields]


def event(chance, places):
    return {
        "user": f"user{chance.randrange(10**6)}",
        "level": chance.choice(["INFO", "WARN", "ERROR"]),
        "amount": str(chance.randrange(10**5)),
        "scratch": "x",
        "origin": f"P{chance.randrange(places)}",
        "destination": f"P{chance.randrange(places)}",
    }


def log_line(chance, places):
    address = ".".join(str(chance.randrange(1, 255)) for _ in range(4))
    when = f"15/Mar/2024:{chance.randrange(24):02}:{chance.randrange(60):02}:{chance.randrange(60):02} +0000"
    request = f"GET /products/{chance.randrange(10**5)}?ref=home HTTP/1.1"
    agent = "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0"
    answer = f"{chance.choice([200, 200, 304, 404])} {chance.randrange(50_000)}"
    who = f"P{chance.randrange(places)} P{chance.randrange(places)}"
    return {"message": f'{address} {who} [{when}] "{request}" {answer} "https://example.com/" "{agent}"'}


def access_line(chance, _):
    """Agents repeat as they do in real traffic: a few are very common, and there is a long tail."""
    address = ".".join(str(chance.randrange(1, 224)) for _ in range(4))
    when = f"15/Mar/2024:{chance.randrange(24):02}:{chance.randrange(60):02}:{chance.randrange(60):02} +0000"
    request = f"{chance.choice(['GET', 'GET', 'POST'])} /item/{chance.randrange(10**5)}?ref=home&p=2 HTTP/1.1"
    agent = chance.choice(AGENTS).format(version=int(chance.paretovariate(0.8)) + 100)
    answer = f"{chance.choice([200, 200, 304, 404])} {chance.randrange(50_000)}"
    user = chance.choice(["-", "-", "-", f"user{chance.randrange(1000)}"])
    line = f'{address} - {user} [{when}] "{request}" {answer} "https://example.com/" "{agent}"'
    return {"@timestamp": "2024-03-16T00:00:00.000Z", "message": line}


@cache
def real_flights():
    print(FLIGHTS.credit)
    return json.loads(FLIGHTS.fetch().read_bytes())


def flight(chance, _):
    return chance.choice(real_flights())


def requests_of(make, options, seed):
    chance = random.Random(seed)
    padding = {"padding": "p" * options.padding} if options.padding else {}
    actions = {
        "generated": lambda n: '{"index":{}}',
        "ascending": lambda n: f'{{"index":{{"_id":"{seed}-{n:012}"}}}}',
        "random": lambda n: f'{{"index":{{"_id":"{chance.getrandbits(64):016x}"}}}}',
    }
    action = actions[options.keys]
    size = options.size // 4 if make is access_line else options.size  # its pipeline is that much slower
    lines = [
        f"{action(n)}\n{json.dumps(make(chance, options.reference or 1000) | padding)}\n" for n in range(size)
    ]
    return ["".join(lines[n : n + options.batch]).encode() for n in range(0, len(lines), options.batch)]


def send_all(http, path, requests, clients):
    """The seconds that all took, and that each took.

    Each thread has its own client: with one pool for all, httpx spends more time than either server.
    """
    waiting = iter(requests)

    def send_some(own):
        each = []
        with own:
            for body in waiting:
                started = time.perf_counter()
                reply = own.post(path, content=body, headers=NDJSON).raise_for_status()
                assert b'"errors":false' in reply.content[:100], reply.text[:1000]
                each.append(time.perf_counter() - started)
        return each

    settings = {"base_url": http.base_url, "auth": http.auth, "timeout": http.timeout, "verify": TLS}
    connections = [httpx.Client(**settings) for _ in range(clients)]
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        each = [seconds for part in threads.map(send_some, connections) for seconds in part]
    return time.perf_counter() - started, each


def measure(http, server, pipeline, rounds, options):
    """The median rate of the last three of six rounds. The first three warm up caches and compilers."""
    http.put(f"/_ingest/pipeline/{INDEX}", json=pipeline).raise_for_status()
    shape = {"mappings": {} if options.mapped else {"enabled": False}, "settings": {"number_of_replicas": 0}}
    rates, size = [], sum(body.count(b"\n") for body in rounds[0]) // 2
    for requests in rounds * 3:
        http.delete(f"/{INDEX}")
        http.put(f"/{INDEX}", json=shape).raise_for_status()
        before = cpu_seconds(server.process.pid) if server else 0
        with PeakMemory(server) if server else nullcontext() as memory:
            seconds, each = send_all(http, f"/{INDEX}/_bulk?pipeline={INDEX}", requests, options.clients)
        cpu = cpu_seconds(server.process.pid) - before if server else 0
        rates.append(size / seconds)
    http.post(f"/{INDEX}/_refresh").raise_for_status()
    assert http.get(f"/{INDEX}/_count").json()["count"] == size
    [sample] = http.get(f"/{INDEX}/_search?size=1").json()["hits"]["hits"]
    assert "error" not in sample["_source"], sample
    http.delete(f"/{INDEX}")
    http.delete(f"/_ingest/pipeline/{INDEX}")
    costs = [f"{cpu / size * 1e6:.1f} µs", f"{memory.megabytes} MB"] if server else ["", ""]
    warm = statistics.median(rates[-3:])
    return warm, [f"{rates[0]:,.0f}", f"{warm:,.0f}", latencies(each), *costs]


def through_the_client(server, size):
    """Elastic's client, which talks to no OpenSearch, and whose own work takes most of the time."""
    chance = random.Random(1)
    actions = [{"_index": "by-client", "_source": event(chance, 1000)} for _ in range(size)]
    with Elasticsearch(f"http://127.0.0.1:{server.ports.elastic}", basic_auth=(USER, PASSWORD)) as client:
        client.ingest.put_pipeline(id="edits", processors=EDITS)
        seconds = timed(lambda: helpers.bulk(client, actions, pipeline="edits"))
    return ["Field edits, by helpers.bulk", "Tidemill", f"{size / seconds:,.0f}"]


def load_places(http, count):
    """Returns how long the policy took to execute."""
    line = '{{"index":{{}}}}\n{{"code":"P{0}","name":"Place {0}","zone":{1}}}\n'.format
    parts = (range(start, min(start + 5000, count)) for start in range(0, count, 5000))
    send_all(http, "/places/_bulk", ["".join(line(n, n % 24) for n in part).encode() for part in parts], 3)
    policy = {"indices": "places", "match_field": "code", "enrich_fields": ["name", "zone"]}
    http.put("/_enrich/policy/places", json={"match": policy}).raise_for_status()
    return http.post("/_enrich/policy/places/_execute").raise_for_status().elapsed.total_seconds()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200_000, help="documents in each round")
    parser.add_argument(
        "--reference", type=int, default=1_000_000, help="rows to enrich from; 0 for no look-ups"
    )
    parser.add_argument("--opensearch", metavar="URL", help="the peer, such as http://127.0.0.1:9200")
    parser.add_argument("--clients", type=int, default=3)
    parser.add_argument("--batch", type=int, default=2000, help="documents in each request")
    parser.add_argument("--keys", choices=["generated", "ascending", "random"], default="generated")
    parser.add_argument("--padding", type=int, default=0, help="bytes added to each document, such as 5000")
    parser.add_argument(
        "--mapped", action="store_true", help="map every field, as both servers do by default"
    )
    parser.add_argument(
        "--access-log",
        type=Path,
        default=Path(__file__).with_name("access_log.json"),
        help="a pipeline for access logs in the combined format, as JSON",
    )
    parser.add_argument("--only", choices=["edits", "grok", "access", "flights"], help="and with no look-ups")
    options = parser.parse_args()

    rows = []
    with (
        tidemill() as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{server.ports.elastic}",
            auth=(USER, PASSWORD),
            timeout=600,
        ) as ours,
        httpx.Client(base_url=options.opensearch or "", timeout=600) as peer,
    ):
        work = {
            "edits": ("Field edits", {"processors": EDITS}, event, look_ups("origin", "destination")),
            "grok": ("Grok log lines", {"processors": LOG_LINES}, log_line, look_ups("ident", "auth")),
            "access": (options.access_log.name, json.loads(options.access_log.read_text()), access_line, []),
            "flights": ("Real flights", {"processors": FLIGHT_STEPS}, flight, []),
        }
        enriched = []
        for name, pipeline, make, enriching in [work[options.only]] if options.only else work.values():
            rounds = [requests_of(make, options, seed) for seed in (1, 2)]
            rate, details = measure(ours, server, pipeline, rounds, options)
            rows.append([name, "Tidemill", *details, ""])
            if options.opensearch:
                peer_rate, details = measure(peer, None, pipeline, rounds, options)
                rows[-1][-1] = f"{rate / peer_rate:.2f} times OpenSearch"
                rows.append([name, "OpenSearch", *details, ""])
            if enriching and options.reference and not options.only:
                enriched.append((name, {"processors": pipeline["processors"] + enriching}, rounds, rate))
        if enriched:
            rows.append(through_the_client(server, options.size))
            executed = load_places(ours, options.reference)
            print(f"The policy over {options.reference:,} reference rows executed in {executed:.1f} s.")
        for name, pipeline, rounds, plain_rate in enriched:
            rate, details = measure(ours, server, pipeline, rounds, options)
            rows.append([f"{name}, 2 look-ups", "Tidemill", *details, f"{1 - rate / plain_rate:.0%} slower"])
    title = f"{options.size:,} documents, {options.keys} ids, {options.clients} connections"
    columns = ["Pipeline", "Server", "Cold /s", "Warm /s", "Request", "CPU each", "Memory", ""]
    show(title, columns, rows)


if __name__ == "__main__":
    main()
