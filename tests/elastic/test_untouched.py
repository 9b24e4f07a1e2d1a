"""A write changes only what it names, and replies that may be large are streamed."""

import json
import random

import psutil
import pytest
from servers import PASSWORD, USER

from tidemill.values.digits import DigitReader, dumps_as_read

ODD = '"id":9007199254740993,"dec":1234567890.123456789012345678,"z":-0,"in":[{"p":1.50,"z":-0},1E3,-0.0,-0]'
JSON = {"Content-Type": "application/json"}
SCRIPT = '{"script":"ctx._source.x = 1"}'


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("_update/k", '{"doc":{"x":1}}'),
        ("_update/k", SCRIPT),
        ("_bulk", '{"update":{"_id":"k"}}\n{"doc":{"x":1}}\n'),
        ("_update_by_query", SCRIPT),
        ("_update_by_query?pipeline=set-x", "{}"),
    ],
)
def test_an_update_keeps_digits_flags_and_expiry(es, http, server, name, path, body):
    es.ingest.put_pipeline(id="set-x", processors=[{"set": {"field": "x", "value": 1}}])
    es.indices.create(index=name, mappings={"dynamic": False})
    address = f"/pools/default/buckets/{name}/docs/k"
    server.client.call("POST", address, data={"value": f"{{{ODD}}}", "flags": 33554439, "expiry": 2**31 - 9})
    assert http.post(f"/{name}/{path}", content=body, headers=JSON).is_success
    assert http.get(f"/{name}/_source/k").text == f'{{{ODD},"x":1}}'
    assert http.get(f"/{name}/_source/k?_source_excludes=x").text == f"{{{ODD}}}"
    meta = http.get(server.url + address, auth=(USER, PASSWORD)).json()["meta"]
    assert (meta["flags"], meta["expiration"]) == (33554439, 2**31 - 9)


def test_a_number_keeps_its_digits_when_moved_and_not_when_computed(es, http, name):
    moving = {"rename": {"field": "a", "target_field": "moved"}}
    es.ingest.put_pipeline(id=name, processors=[moving, {"script": {"source": "ctx.b += 1; ctx.c = 0.1"}}])
    http.put(f"/{name}/_doc/k?pipeline={name}", content='{"a":1.10,"b":1.10,"c":0.1000000000000000055}')
    assert http.get(f"/{name}/_source/k").text == '{"b":2.1,"c":0.1,"moved":1.10}'
    assert (
        http.post(f"/{name}/_update/k", content='{"doc":{"c":0.10000000000000000555}}').json()["result"]
        == "updated"
    )
    assert '"c":0.10000000000000000555' in http.get(f"/{name}/_source/k").text


def test_a_negative_zero_is_the_integer_zero_and_stays_until_it_is_changed(es, http, name):
    es.ingest.put_pipeline(id=name, processors=[{"script": {"source": "ctx.b += 1; ctx.c = '' + ctx.a"}}])
    http.put(f"/{name}/_doc/k?pipeline={name}", content='{"a": -0, "b": -0, "s": "[-0]"}')
    assert http.get(f"/{name}/_source/k").text == '{"a":-0,"b":1,"s":"[-0]","c":"0"}'


def test_a_pipeline_changes_only_one_of_two_fields_that_an_update_made_equal(es, name):
    es.ingest.put_pipeline(id=name, processors=[{"remove": {"field": "copy.a", "ignore_missing": True}}])
    es.indices.create(index=name, settings={"final_pipeline": name})
    es.index(index=name, id="k", document={"first": {"a": 1}})
    es.update(index=name, id="k", script={"source": "ctx._source.copy = ctx._source.first"})
    assert es.get(index=name, id="k")["_source"] == {"first": {"a": 1}, "copy": {}}


def test_any_number_comes_back_as_it_was_written():
    choose, reader = random.Random(1), DigitReader()
    for _ in range(500):
        fraction = "".join(choose.choices("0019", k=choose.randint(1, 25)))
        exponent = choose.choice(["", "e5", "E-7", "e+20"])
        text = f'{{"n":[{choose.randint(-99, 99)}.{fraction}{exponent}]}}'.encode()
        spellings = {}
        assert dumps_as_read(reader.loads(text, spellings), spellings) == text


def test_a_bulk_update_runs_the_final_pipeline_and_not_the_default_one(es, name):
    es.ingest.put_pipeline(id=name, processors=[{"remove": {"field": "secret", "ignore_missing": True}}])
    es.ingest.put_pipeline(id=f"{name}-first", processors=[{"script": {"source": "ctx.n *= 100"}}])
    es.indices.create(index=name, settings={"final_pipeline": name, "default_pipeline": f"{name}-first"})
    es.index(index=name, id="k", document={"n": 5})
    reply = es.bulk(
        index=name, operations=[{"update": {"_id": "k", "_source": True}}, {"doc": {"secret": 1, "m": 2}}]
    )
    assert (
        reply["items"][0]["update"]["get"]["_source"]
        == es.get_source(index=name, id="k").body
        == {"n": 500, "m": 2}
    )


def test_a_live_policy_sees_every_acknowledged_write(es, name):
    es.index(index=f"{name}-rates", id="r", document={"code": "a", "rate": -1})
    policy = {"indices": f"{name}-rates*", "match_field": "code", "enrich_fields": ["rate"], "live": True}
    es.enrich.put_policy(name=name, match=policy)
    es.ingest.put_pipeline(
        id=name, processors=[{"enrich": {"policy_name": name, "field": "code", "target_field": "r"}}]
    )
    for rate in range(40):
        es.index(index=f"{name}-rates", id="r", document={"code": "a", "rate": rate})
        es.index(index=name, id="k", document={"code": "a"}, pipeline=name)
        assert es.get_source(index=name, id="k")["r"]["rate"] == rate
    es.index(index=f"{name}-rates2", document={"code": "b", "rate": 7})
    es.index(index=name, id="k", document={"code": "b"}, pipeline=name)
    assert es.get_source(index=name, id="k")["r"]["rate"] == 7


def test_mget_of_a_large_document_many_times_takes_little_memory(es, http, server, name):
    es.index(index=name, id="big", document={"text": "x" * (1 << 20)})
    process, received, peak = psutil.Process(server.process.pid), 0, 0
    before = process.memory_info().rss
    with http.stream("POST", f"/{name}/_mget", json={"ids": ["big"] * 300}) as reply:
        for chunk in reply.iter_raw(4 << 20):
            received, peak = received + len(chunk), max(peak, process.memory_info().rss)
    assert received > 300 << 20
    assert peak - before < 100 << 20


def test_more_than_can_be_read_at_once_is_still_answered_in_order(es, http, name):
    keys = [str(n) for n in range(20)]
    es.indices.create(index=name, mappings={"dynamic": False})
    es.bulk(
        index=name,
        operations=[line for k in keys for line in ({"index": {"_id": k}}, {"pad": "x" * (1 << 20)})],
    )
    updates = [line for k in keys * 2 for line in ({"update": {"_id": k, "_source": "k"}}, {"doc": {"k": k}})]
    items = [item["update"] for item in es.bulk(index=name, operations=updates)["items"]]
    assert [(i["result"], i["get"]["_source"]["k"]) for i in items] == [
        (r, k) for r in ("updated", "noop") for k in keys
    ]
    reply = http.post(
        f"/{name}/_mget?pretty&filter_path=docs._source.k", json={"ids": [*reversed(keys), "none"]}
    )
    assert json.loads(reply.text) == {"docs": [{"_source": {"k": k}} for k in reversed(keys)]}
