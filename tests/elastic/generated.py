"""Seeded documents and searches, and the comparison of Tidemill's answers with OpenSearch's.

    python tests/elastic/generated.py OPENSEARCH_URL [--seed N] [--count N] [--record]

starts a Tidemill server, sends both the same searches and prints where they differ. With `--record` it keeps
OpenSearch's answers in recorded_searches.jsonl, which test_recorded_searches.py replays.
"""

import argparse
import json
import math
import random
import re
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import httpx

RECORDED = Path(__file__).with_name("recorded_searches.jsonl")

WORDS = re.split(
    " ",
    "the a of quick brown fox foxes lazy dog dogs jump jumps jumping over river bank banks error errors "
    "timeout time connection reset refused disk full Café café naïve don't 3.14 user_id e-mail 10.0.0.1",
)
PLAIN = [word for word in WORDS if word.isascii() and word.isalpha()]
TAGS = ["red", "green", "blue", "Dark Red", "grey", "gray", "r-1"]
LEVELS = ["INFO", "Info", "WARN", "ERROR", "débug"]
ZONES = [
    "UTC",
    "America/New_York",
    "Europe/Berlin",
    "Asia/Kolkata",
    "+05:45",
    "-03:00",
    "Australia/Lord_Howe",
]
START = int(datetime(2024, 2, 20, tzinfo=UTC).timestamp() * 1000)
SPAN = 55 * 86_400_000  # over the changes of the clocks in March and April

IGNORED = ("doc_count_error_upper_bound", "meta")  # OpenSearch sometimes adds an empty `meta`

KEYWORD = {"type": "keyword"}
SHAPE = {
    "settings": {
        "analysis": {
            "analyzer": {"folding": {"tokenizer": "standard", "filter": ["lowercase", "asciifolding"]}},
            "normalizer": {"plain": {"type": "custom", "filter": ["lowercase", "asciifolding"]}},
        }
    },
    "mappings": {
        "properties": {
            "serial": {"type": "long"},
            "title": {"type": "text", "copy_to": "both", "fields": {"raw": KEYWORD}},
            "body": {
                "type": "text",
                "copy_to": "both",
                "fields": {
                    name: {"type": "text", "analyzer": name} for name in ("english", "simple", "folding")
                },
            },
            "both": {"type": "text"},
            "note": {"type": "text"},
            "tag": KEYWORD,
            "level": {"type": "keyword", "normalizer": "plain"},
            "n": {"type": "long"},
            "price": {"type": "double"},
            "at": {"type": "date"},
            "ok": {"type": "boolean"},
            "ip": {"type": "ip"},
            "host": {"properties": {"name": KEYWORD}},
            "items": {"type": "nested", "properties": {"name": KEYWORD, "count": {"type": "integer"}}},
        }
    },
}


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice

    def some(self, make, most=3):
        return [make() for _ in range(self.chance.randint(1, most))]

    def maybe(self, **options):
        return {name: self.pick(values) for name, values in options.items() if self.chance.random() < 0.35}

    def words(self, most, vocabulary=WORDS):
        return " ".join(self.some(lambda: self.pick(vocabulary), most))

    def instant(self):
        return START + self.chance.randrange(SPAN)

    def date(self):
        return datetime.fromtimestamp(self.instant() // 1000, UTC).isoformat()

    def number(self):
        return self.chance.randint(-5, 20)

    def document(self, serial):
        def item():
            return {"name": self.pick(TAGS), "count": self.chance.randrange(5)}

        optional = {
            "tag": self.pick([self.pick(TAGS), self.some(lambda: self.pick(TAGS))]),
            "level": self.pick(LEVELS),
            "n": self.pick([self.number(), self.number(), str(self.number()), self.some(self.number)]),
            "price": round(self.chance.uniform(-10, 100), 2),
            "at": self.pick([self.instant(), self.date(), self.date()[:10]]),
            "ok": self.pick([True, False, "true"]),
            "ip": self.pick([f"10.0.{self.chance.randrange(3)}.{self.chance.randrange(9)}", "::1"]),
            "items": self.some(item),
        }
        optional |= self.pick([{"host": {"name": self.pick(TAGS)}}, {"host.name": self.pick(TAGS)}])
        optional |= self.maybe(note=[self.words(8), [self.words(3), self.words(3)]])
        body = self.words(25) + self.pick(["", ".", "! Over the river"])
        kept = {name: value for name, value in optional.items() if self.chance.random() < 0.8}
        return {"serial": serial, "title": self.words(5), "body": f"fox {body}"} | kept

    def misspelt(self):
        word, at = self.pick([word for word in PLAIN if len(word) > 3]), self.chance.randrange(3)
        return self.pick(
            [word[:at] + "x" + word[at:], word[:at] + word[at + 1] + word[at] + word[at + 2 :], word]
        )

    def bounds(self, make):
        low, high = sorted([make(), make()])
        sides = [{self.pick(["gt", "gte"]): low}, {self.pick(["lt", "lte"]): high}]
        return self.pick([*sides, sides[0] | sides[1]])

    def filter(self):
        pick = self.pick
        return pick(
            [
                {"term": {pick(["tag", "host.name"]): pick(TAGS)}},
                {"term": {"level": pick(LEVELS)}},
                {"term": {"ok": pick([True, False])}},
                {"term": {"n": self.number()}},
                {"term": {"ip": pick(["10.0.1.0/24", "10.0.0.3", "::1"])}},
                {"terms": pick([{"tag": self.some(lambda: pick(TAGS))}, {"n": self.some(self.number)}])},
                {"range": {"n": self.bounds(self.number)}},
                {"range": {"price": self.bounds(lambda: self.number() * 4.5)}},
                {"range": {"tag": self.bounds(lambda: pick([*TAGS, "g", "gre", "z"]))}},
                {
                    "range": {
                        "at": self.bounds(lambda: self.date()[: pick([10, 19])]) | self.maybe(time_zone=ZONES)
                    }
                },
                {"exists": {"field": pick(["tag", "n", "at", "host", "title", "absent"])}},
                {"ids": {"values": self.some(lambda: str(self.chance.randrange(100)), 9)}},
            ]
        )

    def text_query(self):
        pick, maybe = self.pick, self.maybe
        field = pick(["title", "body", "both", "note", "body.english", "body.simple", "body.folding"])
        joining = maybe(operator=["and", "or"]) or maybe(minimum_should_match=[2, "-1", "60%", "2<75%"])
        kind = pick(["best_fields", "most_fields", "cross_fields", "phrase", "phrase_prefix", "bool_prefix"])
        fields = pick([["title", "body"], ["title^2.5", "body"], ["title", "body.s*"]])
        nested = {
            "bool": {"must": [{"term": {"items.name": pick(TAGS)}}, {"range": {"items.count": {"gt": 1}}}]}
        }
        return pick(
            [
                {"match": {field: {"query": self.words(4)} | joining | maybe(boost=[0.5, 3])}},
                {"match": {"body": {"query": self.misspelt(), "fuzziness": pick([1, 2, "AUTO"])}}},
                {"match_phrase": {field: self.words(2)}},
                {"match_phrase": {field: {"query": self.words(3), "slop": 2}}},
                {"match_phrase_prefix": {"body": f"{self.words(1)} {pick(PLAIN)[:2]}"}},
                {"match_bool_prefix": {"title": f"{self.words(2)} {pick(PLAIN)[:2]}"}},
                {
                    "multi_match": {"query": self.words(3), "fields": fields, "type": kind}
                    | maybe(tie_breaker=[0.3])
                },
                {
                    "fuzzy": {
                        "title": {"value": self.misspelt()} | maybe(prefix_length=[1], transpositions=[False])
                    }
                },
                {"prefix": {pick(["title", "tag", "level"]): pick(["gr", "fo", "In", "e", "jump"])}},
                {
                    "wildcard": {
                        pick(["body", "tag"]): {"value": pick(["gr?y", "*e*", "J*s", "r-*"])}
                        | maybe(case_insensitive=[True])
                    }
                },
                {
                    "regexp": {
                        pick(["body", "tag"]): pick(["gr[ae]y", "(fox|dog)e?s", "[^a-e].{2,3}", "e.+s?"])
                    }
                },
                {
                    "nested": {"path": "items", "query": nested}
                    | maybe(score_mode=["max", "sum", "min", "none"])
                },
                {
                    "query_string": {"query": self.query_string(2)}
                    | pick([{"default_field": "body"}, {"fields": fields}])
                    | maybe(default_operator=["AND"])
                },
                {"query_string": {"query": self.query_string(1)}},
                {
                    "simple_query_string": {"query": self.simple_string(), "fields": fields}
                    | maybe(default_operator=["AND"])
                },
            ]
        )

    def query_string(self, depth):
        def clause():
            word = self.pick(PLAIN)
            simple = [
                word,
                word,
                word,
                f'"{self.words(2, PLAIN)}"',
                f"{word[:2]}*",
                f"title:{word}^2",
                "tag:red",
            ]
            simple += [
                f"n:[{self.number()} TO 12}}",
                "price:>=20",
                "_exists_:ip",
                f"title:{self.misspelt()}~1",
            ]
            simple += ['tag:"Dark Red"', "title:/ba.k/", "at:[2024-03-01 TO *]"]
            chosen = (
                f"({self.query_string(depth - 1)})"
                if depth and self.chance.random() < 0.2
                else self.pick(simple)
            )
            return self.pick(["", "", "", "", "+", "-", "NOT "]) + chosen

        first, *others = self.some(clause, 4)
        return first + "".join(self.pick([" ", " ", " AND ", " OR "]) + each for each in others)

    def simple_string(self):
        def piece():
            word = self.pick(PLAIN)
            signs = [
                f'"{self.words(2, PLAIN)}"',
                f"{word[:3]}*",
                f"-{word}",
                f"({word} | dog)",
                f"{self.misspelt()}~1",
            ]
            return self.pick([word, word, word, "+", "|", '"', ")", *signs])

        return " ".join(self.some(piece, 5))

    def query(self, depth=2):
        def inner():
            return self.query(depth - 1)

        if not depth or self.chance.random() < 0.55:
            return self.pick([self.filter, self.text_query, self.text_query])()
        kinds = self.chance.sample(["must", "filter", "should", "must_not"], self.chance.randint(1, 2))
        clauses = {kind: self.some(inner, 3 if kind == "should" else 2) for kind in kinds}
        return self.pick(
            [
                *[{"bool": clauses | (self.maybe(minimum_should_match=[1, 2]) if "should" in kinds else {})}]
                * 4,
                {"dis_max": {"queries": self.some(inner)} | self.maybe(tie_breaker=[0.4])},
                {"constant_score": {"filter": inner(), "boost": 1.5}},
                {"boosting": {"positive": inner(), "negative": self.filter(), "negative_boost": 0.25}},
            ]
        )

    def metric(self):
        kind = self.pick(["min", "max", "sum", "avg", "stats", "value_count", "cardinality", "top_hits"])
        if kind == "top_hits":
            return {kind: {"size": 2, "sort": [{"serial": "desc"}], "_source": ["serial"]}}
        if kind in ("value_count", "cardinality"):
            return {kind: {"field": self.pick(["tag", "n", "level"])}}
        if kind in ("min", "max") and self.chance.random() < 0.3:
            return {kind: {"field": "at"}}
        return {kind: {"field": self.pick(["n", "price"])} | self.maybe(missing=[7])}

    def bucketing(self, is_outermost):
        pick, maybe = self.pick, self.maybe
        orders = [{"_key": "desc"}, {"_count": "asc"}, {"top": "desc"}]
        terms = {"field": pick(["tag", "n", "level", "ok", "ip", "host.name"]), "shard_size": 100}
        terms |= maybe(size=[1, 3], order=orders, min_doc_count=[0, 3] if is_outermost else [3])
        terms |= maybe(missing=["none"], include=["gr.*", ["red"]]) if terms["field"] == "tag" else {}
        calendar = {"calendar_interval": pick(["week", "month", "1q", "day" if is_outermost else "1y"])}
        interval = pick([calendar, calendar, {"fixed_interval": pick(["10d", "100h"])}])
        dates = {"field": "at"} | interval | {"time_zone": pick(ZONES)}
        padding = [{"min": START - SPAN // 5, "max": START + SPAN}]
        date_ranges = [
            {"to": "2024-03-10"},
            {"from": "2024-03-01T12:00:00", "to": "2024-04-01||/M", "key": "k"},
        ]
        sources = [{"a": {"terms": {"field": "tag"} | maybe(missing_bucket=[True], order=["desc"])}}]
        sources += [
            pick([{"b": {"date_histogram": dates}}, {"b": {"histogram": {"field": "price", "interval": 25}}}])
        ]
        after = maybe(after=[{"a": "green", "b": 0}])
        return pick(
            [
                *[{"terms": terms}] * 3,
                {
                    "date_histogram": dates
                    | maybe(
                        min_doc_count=[1], extended_bounds=padding, offset=["+6h"], format=["yyyy-MM-dd HH"]
                    )
                },
                {
                    "histogram": {"field": pick(["n", "price"]), "interval": pick([7.5, 25])}
                    | maybe(offset=[2], min_doc_count=[2], missing=[0], keyed=[True])
                },
                {
                    "range": {
                        "field": pick(["n", "price"]),
                        "ranges": [{"from": 5}, {"to": 3}, {"from": 1, "to": 9.5}],
                    }
                    | maybe(keyed=[True], missing=[2])
                },
                {"date_range": {"field": "at", "ranges": date_ranges} | maybe(time_zone=ZONES)},
                {"filter": self.query(0)},
                {
                    "filters": {"filters": {"x": self.query(0), "b": self.filter()}}
                    | maybe(other_bucket=[True])
                },
                {"missing": {"field": pick(["tag", "price"])}},
                *([{"composite": {"sources": sources, "size": 6} | after}] if is_outermost else []),
            ]
        )

    def aggregation(self, depth, is_outermost=True):
        if not depth or self.chance.random() < 0.2:
            return self.metric()
        below = {"top": {"max": {"field": "serial"}}, "inner": self.aggregation(depth - 1, False)}
        outer = self.bucketing(is_outermost)
        if "terms" not in outer:  # Which may be ordered by `top`. Bare counts are found in other ways.
            below = self.pick([below, {"inner": below["inner"]}, {}])
        return outer | {"aggs": below}

    def search(self):
        """The indices to search, and the request."""
        kind, indices = (
            self.pick(["ranked", "ranked", "sorted", "aggregated", "aggregated"]),
            self.pick(["a", "*"]),
        )
        if kind == "aggregated":
            query = self.pick([{"match_all": {}}, self.filter(), self.query(1)])
            return indices, {"size": 0, "query": query, "aggs": {"outer": self.aggregation(2)}}
        request = {"query": self.query(), "_source": False}
        if kind == "ranked":
            return indices, request | {"size": 12}
        options = {"order": self.pick(["asc", "desc"])} | self.maybe(missing=["_first"])
        sort = [{self.pick(["n", "price", "at", "tag", "ok", "ip"]): options}, "serial"]
        request |= {"sort": sort, "size": 6, "from": self.pick([0, 4])}
        if self.chance.random() < 0.2:
            request["query"] = {
                "match_phrase": {"both": {"query": self.words(3), "slop": self.pick([1, 2, 4])}}
            }
        elif self.chance.random() < 0.4:
            query = {self.pick(["match", "match_phrase"]): {"body": self.words(2)}}
            request |= {"query": query, "highlight": {"fields": {"body": {"number_of_fragments": 0}}}}
        return indices, request


def load(http, prefix, documents):
    for index in "ab":
        http.put(f"/{prefix}{index}", json=SHAPE).raise_for_status()
    lines = []
    for number, document in enumerate(documents):
        lines += [{"index": {"_index": prefix + ("a" if number % 3 else "b"), "_id": str(number)}}, document]
    body = "".join(json.dumps(line) + "\n" for line in lines)
    reply = http.post("/_bulk?refresh=true", content=body, headers={"Content-Type": "application/x-ndjson"})
    assert not reply.json()["errors"], reply.text


def answer(http, prefix, indices, request):
    """What matters of a reply."""
    reply = http.post(f"/{prefix}{indices}/_search", json=request)
    if reply.is_error:
        return {"status": reply.status_code, "error": str(reply.json()["error"])[:300]}
    found = _summary(reply.json())
    return {name: found[name] for name in ("hits", "aggregations") if name in found}


def _summary(part):
    if isinstance(part, list):
        return list(map(_summary, part))
    if not isinstance(part, dict):
        return part
    if "total" in part and "hits" in part:
        hits = [[hit["_id"], hit["_score"], *hit.get("highlight", {}).values()] for hit in part["hits"]]
        return {"total": part["total"]["value"], "list": hits}
    return {name: _summary(member) for name, member in part.items() if name not in IGNORED}


def differences(ours, theirs, path=""):
    if isinstance(theirs, dict) and "status" in theirs:
        ours, theirs = ours.get("status"), theirs["status"]
    if path == ".hits.list" and len(ours) == len(theirs) and theirs and theirs[0][1] is not None:
        # Hits that score the same may come in any order, and those that tie with the last may be others.
        yield from differences([score for _, score in ours], [score for _, score in theirs], f"{path}.score")
        scores, last = dict(ours), theirs[-1][1]
        above = {key: score for key, score in theirs if not math.isclose(score, last, rel_tol=1e-4)}
        yield from differences({key: scores.get(key) for key in above}, above, f"{path}.id")
    elif isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for name in theirs:
            yield from differences(ours[name], theirs[name], f"{path}.{name}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}[{number}]")
    elif type(ours) is type(theirs) is float:
        if not math.isclose(ours, theirs, rel_tol=1e-5 if "hits" in path else 1e-12, abs_tol=1e-9):
            yield f"{path}: {ours} is not {theirs}"
    elif ours != theirs or type(ours) is not type(theirs):
        yield f"{path}: {str(ours)[:400]} is not {str(theirs)[:400]}"


def main():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from servers import PASSWORD, USER, ServerProcess

    parser = argparse.ArgumentParser()
    parser.add_argument("opensearch")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--documents", type=int, default=240)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    generator, prefix = Generator(options.seed), "generated-"
    documents = [generator.document(number) for number in range(options.documents)]
    lines, failures = [documents], 0
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        ours = httpx.Client(
            base_url=f"http://127.0.0.1:{server.ports.elastic}", auth=(USER, PASSWORD), timeout=60
        )
        theirs = httpx.Client(base_url=options.opensearch, timeout=60)
        theirs.delete(f"/{prefix}a,{prefix}b?ignore_unavailable=true")
        for http in (ours, theirs):
            load(http, prefix, documents)
        for indices, request in (generator.search() for _ in range(options.count)):
            expected, found = (answer(http, prefix, indices, request) for http in (theirs, ours))
            lines.append([indices, request, expected])
            if first := next(differences(found, expected), None):
                failures += 1
                print(
                    indices,
                    json.dumps(request, ensure_ascii=False),
                    "\n   ",
                    first,
                    expected.get("error", ""),
                )
        theirs.delete(f"/{prefix}a,{prefix}b")
        print(server.log.read_text()[-3000:] if "Traceback" in server.log.read_text() else "", end="")
    if options.record:
        RECORDED.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    print(f"{failures} of {options.count} differ")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
