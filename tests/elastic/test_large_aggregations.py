"""The ways that aggregations take on large indices, with their thresholds lowered in this process."""

import random
from collections import Counter

import pytest
from elasticsearch import helpers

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
