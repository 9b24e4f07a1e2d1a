"""A large bulk request is stored in columns. It must answer as its items would, one after another."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tidemill.painless.errors import ElasticError
from tidemill.search.indices.mapping_check import WALKS_AFTER_A_MISFIT, MappingCheck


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


KINDS = [
    "keyword",
    "byte",
    "unsigned_long",
    "float",
    "boolean",
    "date",
    "ip",
    "flattened",
    "object",
    "nested",
]
VALUES = [None, "a", "1", "2024-01-02", "::1", 1, -129, 2**63, 10**400, 1.5, True, [], [1, None], ["a"], {}]
VALUES += [{"x": 1}, {"x": "a"}, [{"x": 2}], {"y": 1}]
VALUES += [f"2024-02-{day}T{time}Z" for day in (29, 30) for time in ("23:59:59.5", "24:00:00", "23:59:60")]


def passes(check, source):
    try:
        check.check(source)
    except ElasticError:
        return False
    return True


def test_known_fields_are_judged_as_when_they_are_first_met():
    vouched = 0
    for kind, name in product(KINDS, ("f", 'a"b')):
        inner = {"properties": {"x": {"type": "long"}}} if kind in ("object", "nested") else {}
        mapping = {"dynamic": "strict", "properties": {name: {"type": kind, **inner}}}
        used = MappingCheck(mapping, {})
        for source in [{name: value} for value in VALUES] * 2:
            expected = passes(MappingCheck(mapping, {}), source)
            for _ in range(WALKS_AFTER_A_MISFIT):
                used.check({})
            count = used.count_fitting([json.dumps(source).encode()])
            assert count <= expected == passes(used, source), (kind, source)
            vouched += count
    assert vouched > 100


@pytest.mark.parametrize("odd", [b'{"n":"x"}', b'{"n":1', b"[]", b'{"s":"\xff"}', b'{"n":1}{}', b""])
def test_a_bad_document_among_many_with_known_fields_fails_alone(http, name, odd):
    good = b'{"index":{}}\n{"n":1,"s":"a"}\n' * 30
    for _ in range(3):
        items = http.post(f"/{name}/_bulk", content=good + b'{"index":{}}\n' + odd + b"\n" + good).json()[
            "items"
        ]
        assert [item["index"]["status"] for item in items] == [201] * 30 + [400] + [201] * 30


def test_requests_that_go_to_a_worker_together_each_get_their_own_results(es, http, name):
    steps = [
        {"fail": {"if": "ctx.n % 7 == 0", "message": "{{n}}"}},
        {"drop": {"if": "ctx.n % 5 == 0"}},
        {"script": {"source": "for (int i = 0; i < 3000; i++) {} ctx._id = 'k' + ctx.n"}},
    ]
    es.ingest.put_pipeline(id=name, processors=steps)
    es.indices.create(index=name, settings={"default_pipeline": name})

    def send(first):
        items = bulk(http, name, [({"index": {}}, {"n": n}) for n in range(first, first + 3)])
        return [it["error"]["reason"] if "error" in it else it["_id"] for it in items]

    with ThreadPoolExecutor(16) as clients:
        answers = [answer for part in clients.map(send, range(0, 150, 3)) for answer in part]
    assert answers == [str(n) if n % 7 == 0 else f"k{n}" if n % 5 else "auto-generated" for n in range(150)]
    kept = [n for n in range(150) if n % 7 and n % 5]
    stored = es.mget(index=name, ids=[f"k{n}" for n in kept])["docs"]
    assert [it["_source"]["n"] for it in stored] == kept
