"""The ways that aggregations take on large indices, with their thresholds lowered in this process."""

import random
from collections import Counter

import pytest
from elasticsearch import helpers

from tidemill.search.aggregations import passes
from tidemill.search.queries import statements
from tidemill.testing.throwaway import ThrowawayServer
from tidemill.text import points, snapshot


@pytest.fixture(scope="module")
def es(connect):
    with ThrowawayServer() as server, connect(server, (server.user, server.password)) as client:
        yield client


def test_date_histograms_from_the_text_index_follow_every_write(es, name, monkeypatch):
    monkeypatch.setattr(snapshot, "POINTS_FROM_ROWS", 0)
    monkeypatch.setattr(snapshot, "WINDOW_MATCHES", 7)
    monkeypatch.setattr(points, "MAX_CHANGES", 70)
    es.indices.create(index=name, mappings={"properties": {"at": {"type": "date", "format": "epoch_millis"}}})
    chance, stored = random.Random(4), {}
    histogram = {"date_histogram": {"field": "at", "fixed_interval": "10ms", "min_doc_count": 1}}
    for turn in range(12):
        written = {
            str(chance.randrange(60)): [chance.randrange(-50, 50) for _ in range(chance.choice([0, 1, 1, 1]))]
            for _ in range(15)
        } | ({"several": [1, 2, 30]} if turn == 10 else {})
        helpers.bulk(es, [{"_id": key, "at": at, "t": "word"} for key, at in written.items()], index=name)
        stored |= written
        es.delete(index=name, id=(key := chance.choice(sorted(stored.keys() - {"several"}))))
        del stored[key]
        low, high = chance.randrange(-60, 0), chance.randrange(60)
        within = [at for at in stored.values() if any(low <= each < high for each in at)]
        for query, matching in [
            ({"match": {"t": "word"}}, stored.values()),
            (None, stored.values()),
            (
                {"bool": {"filter": [{"range": {"at": {"gte": low}}}, {"range": {"at": {"lt": high}}}]}},
                within,
            ),
        ]:
            reply = es.search(index=name, size=0, query=query, aggs={"a": histogram})
            counts = Counter(start for at in matching for start in {each - each % 10 for each in at})
            assert {
                each["key"]: each["doc_count"] for each in reply["aggregations"]["a"]["buckets"]
            } == counts
            assert reply["hits"]["total"]["value"] == len(matching)


@pytest.mark.parametrize("points_from", [0, 10, 1000])
def test_histograms_by_a_keyword_with_few_values_follow_every_write(es, name, monkeypatch, points_from):
    monkeypatch.setattr(snapshot, "POINTS_FROM_ROWS", points_from)
    properties = {"at": {"type": "date"}, "level": {"type": "keyword", "normalizer": "lowercase"}}
    es.indices.create(index=name, mappings={"properties": properties})
    chance, start = random.Random(5), 1_711_666_800_000  # two days before Berlin's clocks change
    days = {"field": "at", "calendar_interval": "day", "time_zone": "Europe/Berlin"}
    levels = {"field": "level", "size": 2, "exclude": ["debug"]}

    def search(query, first, **more):
        pair = [{"date_histogram": days}, {"terms": levels}]
        outer, inner = pair if first == "days" else reversed(pair)
        aggs = {"outer": outer | {"aggs": {"inner": inner | more}}}
        reply = es.search(index=name, size=0, query=query, aggs=aggs)
        for bucket in reply["aggregations"]["outer"]["buckets"]:
            for each in bucket["inner"]["buckets"]:
                each.pop("metric", None)
        return reply["hits"]["total"], reply["aggregations"]

    for turn in range(5):
        values = ["info", "INFO", "warn", "debug", None, ["warn", "error"]]
        if turn == 4:
            values += [f"one of many {n}" for n in range(100)]
        documents = [
            {
                "_id": str(chance.randrange(60) if turn % 2 else 30 * turn + n),
                "at": chance.choice([None, *(start + chance.randrange(96) * 3_600_000 for _ in range(5))]),
                "level": chance.choice(values),
                "t": chance.choice(["word", "other"]),
            }
            for n in range(30)
        ]
        helpers.bulk(es, documents, index=name)
        es.delete(index=name, id=documents[0]["_id"])
        for query in ({"match": {"t": "word"}}, None, {"range": {"at": {"gt": start + 3_600_000 * turn}}}):
            for first in ("days", "levels"):
                by_statement = search(query, first, aggs={"metric": {"max": {"field": "at"}}})
                assert search(query, first) == by_statement
                assert any(each["inner"]["buckets"] for each in by_statement[1]["outer"]["buckets"])


def test_the_matches_of_a_text_query_are_grouped_in_parts(es, name, monkeypatch):
    monkeypatch.setattr(statements, "FEW_MATCHES", 0)
    monkeypatch.setattr(statements, "POSITIONS_TOGETHER", 7)
    helpers.bulk(
        es, [{"t": "odd" if n % 2 else "even", "k": n % 3, "n": n % 10} for n in range(62)], index=name
    )
    aggs = {
        "first": {"terms": {"field": "k", "size": 1}, "aggs": {"distinct": {"cardinality": {"field": "n"}}}}
    }
    reply = es.search(index=name, size=0, q="t:odd", aggs=aggs)
    assert reply["hits"]["total"]["value"] == 31
    assert reply["aggregations"]["first"]["sum_other_doc_count"] == 20
    assert reply["aggregations"]["first"]["buckets"] == [
        {"key": 1, "doc_count": 11, "distinct": {"value": 5}}
    ]


@pytest.mark.parametrize(
    ("extra", "first", "others"),
    [
        ({"n": 1}, {"key": "a", "doc_count": 3, "sum": {"value": 3}}, 11),
        ({"k": ["y", "z", "zz"], "n": 1}, {"key": "a", "doc_count": 3, "sum": {"value": 3}}, 14),
        ({"k": "a", "n": [5, 6]}, {"key": "a", "doc_count": 4, "sum": {"value": 14}}, 11),
    ],
)
def test_an_array_is_counted_beyond_the_leading_terms(es, name, monkeypatch, extra, first, others):
    monkeypatch.setattr(passes, "FEWEST_LEADING_TERMS", 0)
    helpers.bulk(es, [*({"k": k, "n": 1} for k in "aaabbccddeeffg"), extra], index=name)
    aggs = {"a": {"terms": {"field": "k.keyword", "size": 1}, "aggs": {"sum": {"sum": {"field": "n"}}}}}
    reply = es.search(index=name, size=0, aggs=aggs)
    assert reply["hits"]["total"]["value"] == 15
    assert reply["aggregations"]["a"]["buckets"] == [first]
    assert reply["aggregations"]["a"]["sum_other_doc_count"] == others
