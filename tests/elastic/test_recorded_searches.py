"""Generated searches, with the answers that OpenSearch 2.19 gave. generated.py records them."""

import json
import random

import httpx
import pytest
from elastic import generated
from servers import PASSWORD, USER, ServerProcess

DOCUMENTS, *CASES = map(json.loads, generated.RECORDED.read_text().splitlines())


def failures(http, prefix, cases):
    return [
        (request, difference)
        for indices, request, expected in cases
        if (
            difference := next(
                generated.differences(generated.answer(http, prefix, indices, request), expected), None
            )
        )
    ]


def test_hits_scores_and_buckets_are_the_same(http, name):
    generated.load(http, name, DOCUMENTS)
    assert failures(http, name, CASES) == []


def test_buckets_from_columns_are_the_same(tmp_path):
    with (
        ServerProcess(tmp_path, env={"TIDEMILL_COLUMNS_FROM_DOCUMENTS": "0"}) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{server.ports.elastic}", auth=(USER, PASSWORD), timeout=60
        ) as http,
    ):
        generated.load(http, "c", DOCUMENTS)
        assert failures(http, "c", [case for case in CASES if "aggs" in case[1]][:40]) == []
    assert list((server.data / "columns").glob("*/*-search"))


@pytest.mark.parametrize("change", [lambda hits: hits[::-1], lambda hits: [["x", hits[0][1]], *hits[1:]]])
def test_the_comparison_notices_another_order_or_hit(change):
    hits = [["a", 3.0], ["b", 2.0], ["c", 1.0]]
    assert list(generated.differences({"hits": {"list": change(hits)}}, {"hits": {"list": hits}}))


ODD = [
    None,
    True,
    "",
    "x",
    "*",
    "a^b",
    -1,
    0,
    1e308,
    -1e-320,
    2**64,
    -(10**400),
    0.5,
    [],
    [[]],
    [None],
    {},
    {"": {}},
]
MORE = [
    {
        "sort": [{"at": {"format": "yyyy", "missing": "2024"}}, "_doc", "_score"],
        "search_after": ["2020", 5, 1.0],
    },
    {"query": {"match": {"body": "fox"}}, "sort": ["n", "_id"], "search_after": [3, "7"], "min_score": 0.01},
    {"query": {"term": {"body": "fox"}}, "sort": [{"price": "desc"}], "search_after": [50], "from": 0},
    {"fields": [{"field": "a*", "format": "yyyy"}, "ip"], "stored_fields": "*", "track_total_hits": 5},
    {
        "query": {"prefix": {"body": "f"}},
        "highlight": {"fields": [{"b*": {"fragment_size": 9, "pre_tags": ["["]}}]},
    },
    {"aggs": {"a": {"percentiles": {"field": "price", "percents": [5], "missing": 1}, "meta": {"a": 1}}}},
    {"aggs": {"a": {"extended_stats": {"field": "at", "sigma": 1, "format": "yyyy", "missing": 1}}}},
    {"aggs": {"a": {"histogram": {"field": "n", "interval": 5, "offset": 1, "extended_bounds": {"min": 0}}}}},
    {"aggs": {"a": {"terms": {"field": "unmapped", "missing": 1}, "aggs": {"b": {"top_hits": {"size": 1}}}}}},
]


def spoilt(part, chance):
    """With one value somewhere in it replaced by an odd one."""
    if not part or not isinstance(part, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD)
    place = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
    copy = part.copy()
    copy[place] = spoilt(part[place], chance)
    return copy


def test_a_spoilt_request_is_answered_or_refused(http, name):
    generated.load(http, name, DOCUMENTS[:30])
    chance, broken = random.Random(7), []
    for _ in range(250):
        request = spoilt(chance.choice([chance.choice(CASES)[1], chance.choice(MORE)]), chance)
        if (reply := http.post(f"/{name}a/_search", json=request)).status_code not in (200, 400):
            broken.append((request, reply.text))
    assert broken == []
