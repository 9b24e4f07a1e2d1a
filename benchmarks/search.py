"""Loading log lines until they can be searched, then searching and aggregating them, beside OpenSearch.

Both servers index every field as they do by default, and answer a bulk request only once it is on disk. No
two requests are the same, and OpenSearch's cache of whole replies is switched off. Tidemill has none.
The rows "after a write" time storing one line, making it visible and searching. Both servers must give the
same totals and buckets. Start OpenSearch yourself, and pass its address.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from operator import eq
from urllib.parse import urlsplit

import numpy as np
from harness import Link, PeakMemory, cpu_seconds, show, tidemill, timed

INDEX = "/benchmark-search"
BATCH_LINES = 5000
START = datetime(2024, 3, 1, tzinfo=UTC).timestamp()
SPAN_SECONDS = 30 * 86_400
WARM_UP_REQUESTS = 30
SECONDS_FOR_A_KIND = 3  # after so long, a server that is warm gets only the fewest requests
FEWEST_REQUESTS = 10
AFTER_A_WRITE = ("two words, ranked", "terms with an average", "a date histogram")

VOCABULARY = random.Random(1)
WORDS = [
    "".join(VOCABULARY.choices("abcdefghijklmnopqrstuvwxyz", k=VOCABULARY.randint(3, 9)))
    for _ in range(20_000)
]
WEIGHTS = 1 / np.arange(1, len(WORDS) + 1)  # as in natural language
LEVELS = ["info"] * 7 + ["warn", "warn", "error"]


def moment(share):
    return datetime.fromtimestamp(START + share * SPAN_SECONDS, UTC).isoformat(timespec="milliseconds")


def write_batches(file, count):
    """Gives where each bulk request is in the file: its length and its start."""
    chance, places = np.random.default_rng(2), []
    words = np.array(WORDS, object)[chance.choice(len(WORDS), 1 << 22, p=WEIGHTS / WEIGHTS.sum())]
    for start in range(0, count, BATCH_LINES):
        numbers = np.arange(start, min(start + BATCH_LINES, count))
        millis = (1000 * (START + numbers / count * SPAN_SECONDS)).astype("datetime64[ms]")
        columns = (
            np.datetime_as_string(millis),
            chance.choice(LEVELS, len(numbers)),
            chance.integers(200, size=len(numbers)),
            chance.integers(100_000, size=len(numbers)),
            words[chance.integers(len(words), size=(len(numbers), 20))],
        )
        text = "".join(
            f'{{"index":{{}}}}\n{{"@timestamp": "{at}+00:00", "level": "{level}", "host": "web{host}", '
            f'"bytes": {size}, "message": "{" ".join(message)}"}}\n'
            for at, level, host, size, message in zip(*(each.tolist() for each in columns), strict=True)
        )
        places.append((len(text), file.tell()))
        file.write(text.encode())
    file.flush()
    return places


def searches(chance):
    def word(low=20, high=2000):
        return WORDS[chance.randrange(low, high)]

    def aggregating(aggregation, query=None):
        recent = {"range": {"@timestamp": {"gte": moment(chance.random() / 10)}}}
        return {"size": 0, "query": query or recent, "aggs": {"a": aggregation}}

    by_host = {"terms": {"field": "host.keyword"}, "aggs": {"mean": {"avg": {"field": "bytes"}}}}
    by_hour = {"date_histogram": {"field": "@timestamp", "fixed_interval": "6h"}}
    by_day = {
        "date_histogram": {"field": "@timestamp", "calendar_interval": "day", "time_zone": "Europe/Berlin"}
    }
    string = f"message:({word()} OR {word()}) AND level:error AND bytes:>{chance.randrange(50_000)}"
    return {
        "two words, ranked": {"query": {"match": {"message": f"{word()} {word()}"}}},
        "a phrase of common words": {"query": {"match_phrase": {"message": f"{word(0, 30)} {word(0, 30)}"}}},
        "a query string": {"query": {"query_string": {"query": string}}},
        "the latest lines with a word": {
            "query": {"match": {"message": word()}},
            "sort": [{"@timestamp": "desc"}],
        },
        "terms with an average": aggregating(by_host),
        "a date histogram": aggregating(by_hour),
        "days in a zone, by level": aggregating(
            by_day | {"aggs": {"level": {"terms": {"field": "level.keyword"}}}}
        ),
        "a date histogram of a word": aggregating(by_hour, {"match": {"message": word(20, 200)}}),
    }


def load(connect, file, places, count, settings):
    """Seconds until every line is stored, and until every line is found by its words."""
    link = connect()
    link.send(INDEX, json.dumps({"settings": settings}), method="PUT")
    waiting = iter(places)

    def send_batches(own):
        for place in waiting:
            body = os.pread(file.fileno(), *place)
            assert b'"errors":false' in own.send(f"{INDEX}/_bulk?filter_path=errors", body)

    def store():
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(send_batches, [connect(), connect()]))

    def find_all():
        link.send(f"{INDEX}/_refresh", "")
        everything = {"query": {"bool": {"must_not": {"match": {"message": "0"}}}}}
        assert json.loads(link.send(f"{INDEX}/_count", json.dumps(everything)))["count"] == count

    stored = timed(store)
    return stored, stored + timed(find_all)


def measure(link, requests):
    """By search: the first one's time, the median time once it is warm, and the answers."""
    chance = random.Random(3)
    rounds = [searches(chance) for _ in range(WARM_UP_REQUESTS + requests)]
    results = {name: series(link, [each[name] for each in rounds]) for name in rounds[0]}
    for name in AFTER_A_WRITE:
        bodies = [searches(chance)[name] for _ in range(WARM_UP_REQUESTS + FEWEST_REQUESTS)]
        results[f"{name}, after a write"] = series(link, bodies, writes=True)
    return results


def series(link, bodies, writes=False):
    line = {"@timestamp": moment(1), "level": "info", "host": "web0", "bytes": 1, "message": "one more"}
    times, replies = [], []

    def send(body):
        if writes:
            link.send(f"{INDEX}/_doc?refresh=true", json.dumps(line))
        replies.append(link.send(f"{INDEX}/_search?request_cache=false", body))

    for body in bodies:
        times.append(timed(partial(send, json.dumps(body))))
        if len(times) >= WARM_UP_REQUESTS + FEWEST_REQUESTS and sum(times[1:]) > SECONDS_FOR_A_KIND:
            break
    return times[0], statistics.median(times[WARM_UP_REQUESTS:]), list(map(answer, replies))


def answer(text):
    reply = json.loads(text)
    buckets = reply["aggregations"]["a"]["buckets"] if "aggregations" in reply else []
    return reply["hits"]["total"]["value"], [(bucket["key"], bucket["doc_count"]) for bucket in buckets]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="the number of log lines")
    parser.add_argument("--requests", type=int, default=100, help="of each kind, at most")
    parser.add_argument("--opensearch", metavar="URL", help="on this machine")
    parser.add_argument("--only-eager", action="store_true", help="skip the load with nobody searching")
    options = parser.parse_args()
    loads, their_load, theirs = {}, None, None
    with tempfile.TemporaryFile() as file:
        lines = (file, write_batches(file, options.size), options.size)
        if not options.only_eager:
            with tidemill() as server:
                stored, found = load(partial(Link, server, server.ports.elastic), *lines, {})
            loads = {
                "stored, with nobody searching": stored,
                "searchable, indexed at the first search": found,
            }
        with tidemill() as server, PeakMemory(server) as memory:
            connect = partial(Link, server, server.ports.elastic)
            _, loads["searchable, indexed eagerly"] = load(connect, *lines, {"index.search.eager": True})
            busy = cpu_seconds(server.process.pid)
            ours = measure(connect(), options.requests)
        if options.opensearch:
            connect = partial(Link, server, urlsplit(options.opensearch).port)
            connect().send(INDEX, method="DELETE", also_accepting=404)
            try:
                _, their_load = load(connect, *lines, {"number_of_replicas": 0})
                theirs = measure(connect(), options.requests)
            finally:
                connect().send(INDEX, method="DELETE", also_accepting=404)
    rows = [[name, "", *beside(seconds, their_load, 1, "s")] for name, seconds in loads.items()]
    for name, (first, usual, answers) in ours.items():
        assert not theirs or all(map(eq, answers, theirs[name][2])), f"{name}: the servers' answers differ"
        rows.append([name, f"{first * 1000:.0f} ms", *beside(usual, theirs and theirs[name][1], 1000, "ms")])
    title = f"{options.size:,} log lines; {busy:.1f} s of CPU to load; {memory.megabytes} MB at most"
    show(title, ["", "The first", "Tidemill", "OpenSearch", "Times as fast"], rows)


def beside(ours, theirs, scale, unit):
    compared = [f"{theirs * scale:.2f} {unit}", f"{theirs / ours:.2f}"] if theirs else ["", ""]
    return [f"{ours * scale:.2f} {unit}", *compared]


if __name__ == "__main__":
    main()
