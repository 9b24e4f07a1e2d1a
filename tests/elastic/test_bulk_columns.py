"""A large bulk request is stored in columns. It must answer as its items would, one after another."""

import json
import random

import pytest


def bulk(http, index, items):
    lines = [line for action, body in items for line in (action, body) if line is not None]
    reply = http.post(f"/{index}/_bulk", content="".join(json.dumps(line) + "\n" for line in lines))
    return [outcome for item in reply.json()["items"] for outcome in item.values()]


def indexing(keys):
    return [({"index": {"_id": key}}, {"n": n}) for n, key in enumerate(keys)]


def test_results_and_versions_are_those_of_small_requests(http, name):
    rng, other = random.Random(1), name + "small"
    keys = [f"é{n}" for n in range(120)]
    for _ in range(4):
        deletions = [({"delete": {"_id": key}}, None) for key in rng.sample(keys, 30)]
        for items in (indexing(rng.choices(keys, k=100)), deletions):
            together = bulk(http, name, items)
            apart = [it for at in range(0, len(items), 20) for it in bulk(http, other, items[at : at + 20])]
            assert [it | {"_index": other} for it in together] == apart
    stored = [http.post(f"/{index}/_mget", json={"ids": keys}).json()["docs"] for index in (name, other)]
    assert [it | {"_index": other} for it in stored[0]] == stored[1]


@pytest.mark.parametrize(
    ("odd", "status"),
    [
        (({"index": {"_id": "a\0b"}}, {}), 400),
        (({"index": {"_id": 7}}, {}), 201),
        (({"index": {"_id": "k1", "if_seq_no": 999, "if_primary_term": 1}}, {}), 409),
        (({"create": {"_id": "k1"}}, {}), 409),
        (({"index": {"_id": "z"}}, {"n": "no number"}), 400),
    ],
)
def test_an_odd_item_succeeds_or_fails_alone(http, name, odd, status):
    items = indexing(f"k{n}" for n in range(100))
    assert [it["status"] for it in bulk(http, name, [*items, odd])] == [201] * 100 + [status]
