"""Loading log lines until they can be searched, then searching and aggregating them, beside OpenSearch.

Both servers index every field as they do by default, and answer a bulk request only once it is on disk. No
two requests are the same, and OpenSearch's cache of whole replies is switched off. Start OpenSearch
yourself, and pass its address.
"""

import argparse
import json
import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from urllib.parse import urlsplit

from harness import Link, PeakMemory, cpu_seconds, show, tidemill, timed

INDEX = "/benchmark-search"
BATCH_LINES = 5000
START = datetime(2024, 3, 1, tzinfo=UTC).timestamp()
SPAN_SECONDS = 30 * 86_400
WARM_UP_REQUESTS = 30

VOCABULARY = random.Random(1)
WORDS = [
    "".join(VOCABULARY.choices("abcdefghijklmnopqrstuvwxyz", k=VOCABULARY.randint(3, 9)))
    for _ in range(20_000)
]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # as in natural language
LEVELS = ["info"] * 7 + ["warn", "warn", "error"]


def moment(share):
    return datetime.fromtimestamp(START + share * SPAN_SECONDS, UTC).isoformat(timespec="milliseconds")


def write_batches(file, count):
    """One bulk request on each line, as a JSON string."""
    chance = random.Random(2)
    for start in range(0, count, BATCH_LINES):
        documents = (
            {
                "@timestamp": moment(number / count),
                "level": chance.choice(LEVELS),
                "host": f"web{chance.randrange(200)}",
                "bytes": chance.randrange(100_000),
                "message": " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=20)),
            }
            for number in range(start, min(start + BATCH_LINES, count))
        )
        print(json.dumps("".join(f'{{"index":{{}}}}\n{json.dumps(each)}\n' for each in documents)), file=file)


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


def load(connect, file, count, settings):
    """Seconds until every line is stored, and until every line is found by its words."""
    link = connect()
    link.send(INDEX, json.dumps({"settings": settings}), method="PUT")
    file.seek(0)

    def send_batches(own):
        while line := file.readline():
            assert b'"errors":false' in own.send(f"{INDEX}/_bulk?filter_path=errors", json.loads(line))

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
    """By search: the first one's time, the median time once it is warm, and the totals of hits."""
    chance = random.Random(3)
    rounds = [searches(chance) for _ in range(WARM_UP_REQUESTS + requests)]
    results = {}
    for name in rounds[0]:
        replies = []

        def send(body, replies=replies):
            replies.append(link.send(f"{INDEX}/_search?request_cache=false", body))

        times = [timed(partial(send, json.dumps(each[name]))) for each in rounds]
        totals = [json.loads(reply)["hits"]["total"]["value"] for reply in replies]
        results[name] = times[0], statistics.median(times[WARM_UP_REQUESTS:]), totals
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000, help="the number of log lines")
    parser.add_argument("--requests", type=int, default=100, help="of each kind")
    parser.add_argument("--opensearch", metavar="URL", help="on this machine")
    options = parser.parse_args()
    with tempfile.TemporaryFile("w+b") as file:
        with open(file.fileno(), "w", closefd=False) as text:
            write_batches(text, options.size)
        with tidemill() as server:
            connect = partial(Link, server, server.ports.elastic)
            unsearched, lazily = load(connect, file, options.size, {})
        with tidemill() as server, PeakMemory(server) as memory:
            connect = partial(Link, server, server.ports.elastic)
            _, eagerly = load(connect, file, options.size, {"index.search.eager": True})
            busy = cpu_seconds(server.process.pid)
            ours = measure(connect(), options.requests)
        their_load = theirs = None
        if options.opensearch:
            connect = partial(Link, server, urlsplit(options.opensearch).port)
            connect().send(INDEX, method="DELETE", also_accepting=404)
            their_load = load(connect, file, options.size, {"number_of_replicas": 0})[1]
            theirs = measure(connect(), options.requests)
            connect().send(INDEX, method="DELETE")
    loads = {"stored, with nobody searching": unsearched, "searchable, indexed at the first search": lazily}
    loads["searchable, indexed eagerly"] = eagerly
    rows = [[name, "", *beside(seconds, their_load, 1, "s")] for name, seconds in loads.items()]
    for name, (first, usual, totals) in ours.items():
        assert not theirs or totals == theirs[name][2], f"{name}: the servers found different numbers of hits"
        rows.append([name, f"{first * 1000:.0f} ms", *beside(usual, theirs and theirs[name][1], 1000, "ms")])
    title = f"{options.size:,} log lines; {busy:.1f} s of CPU to load; {memory.megabytes} MB at most"
    show(title, ["", "The first", "Tidemill", "OpenSearch", "Times as fast"], rows)


def beside(ours, theirs, scale, unit):
    compared = [f"{theirs * scale:.2f} {unit}", f"{theirs / ours:.2f}"] if theirs else ["", ""]
    return [f"{ours * scale:.2f} {unit}", *compared]


if __name__ == "__main__":
    main()
