"""Single documents and bulk requests, through the official client."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
from elasticsearch import helpers

from tidemill.client import document_path

CONFLICT = (409, "version_conflict_engine_exception")
INVALID = (400, "action_request_validation_exception")


def test_a_source_comes_back_byte_for_byte(http, name):
    body = b'{"big": 9007199254740993, "one": 1.0,\n "none": null, "a.b": "\xc3\xa9"}'
    assert http.put(f"/{name}/_doc/a%2Fb%7Bc%7D", content=body).json()["_id"] == "a/b{c}"
    assert http.get(f"/{name}/_source/a%2Fb%7Bc%7D").content == body


def test_versions_count_through_a_delete(es, name, refusal):
    first = es.index(index=name, id="k", document={"n": 1})
    guard = {"if_seq_no": first["_seq_no"], "if_primary_term": first["_primary_term"]}
    assert es.index(index=name, id="k", document={"n": 2}, **guard)["result"] == "updated"
    assert refusal(es.index, index=name, id="k", document={}, **guard) == CONFLICT
    assert refusal(es.update, index=name, id="k", doc={"n": 3}, **guard) == CONFLICT
    assert refusal(es.create, index=name, id="k", document={}) == CONFLICT
    assert es.delete(index=name, id="k")["_version"] == 3
    assert not es.exists(index=name, id="k")
    assert es.create(index=name, id="k", document={})["_version"] == 4


def test_external_versions_start_at_zero_and_outlive_a_delete(es, name, refusal):
    def at(version, kind="external"):
        return {"index": name, "id": "k", "version": version, "version_type": kind}

    assert es.index(document={}, **at(0))["_version"] == 0
    assert es.get(index=name, id="k")["_version"] == 0
    assert refusal(es.index, document={}, **at(0)) == CONFLICT
    assert es.index(document={}, **at(1))["_version"] == 1
    assert es.index(document={}, **at(1, "external_gte"))["_version"] == 1
    es.delete(**at(7))
    assert refusal(es.index, document={}, **at(6)) == CONFLICT
    assert refusal(es.index, document={}, **at(9, "internal")) == INVALID


def test_concurrent_updates_lose_nothing(es, name):
    def add(_):
        es.update(index=name, id="k", script="ctx._source.n += 1", upsert={"n": 1})

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, range(48)))
    assert es.get(index=name, id="k")["_source"] == {"n": 48}


def test_update_scripts_choose_the_operation(es, name, refusal):
    script = {"source": "ctx._source.n = params.n; ctx.op = params.op ?: ctx.op", "params": {"n": 5}}
    made = es.update(index=name, id="k", script=script, upsert={}, scripted_upsert=True, source=True)
    assert (made["result"], made["get"]["_source"]) == ("created", {"n": 5})
    assert es.update(index=name, id="k", doc={"n": 5})["result"] == "noop"
    assert es.update(index=name, id="k", doc={"n": 5.0})["result"] == "updated"
    assert es.update(index=name, id="k", script="ctx.op = 'noop'")["result"] == "noop"
    assert refusal(es.update, index=name, id="k", script="ctx.op = 'x'")[0] == 400
    assert refusal(es.update, index=name, id="k", doc={"n": "five"}) == (400, "document_parsing_exception")
    assert es.update(index=name, id="k", script="ctx.op = 'delete'")["result"] == "deleted"


def test_an_update_keeps_the_expiry_that_another_api_set(es, client, bucket):
    client.put(bucket, "k", {"n": 1}, expiry=1000)
    before = client.call("GET", document_path(bucket, "k"))["meta"]["expiration"]
    es.update(index=bucket, id="k", doc={"n": 2})
    assert client.call("GET", document_path(bucket, "k"))["meta"]["expiration"] == before > 0


def test_the_items_of_one_id_apply_in_order(es, name):
    add = [{"update": {"_id": 1}}, {"script": "ctx._source.n += 1"}]
    put = [{"index": {"_id": 1}}, {"n": 10}]
    reply = es.bulk(index=name, operations=[*add, *put, *add, *add, {"delete": {"_id": 1}}, *add, *put, *add])
    assert [item["status"] for entry in reply["items"] for item in entry.values()] == [
        *(404, 201, 200, 200, 200, 404, 201, 200)
    ]
    assert es.get(index=name, id="1")["_source"] == {"n": 11}


def test_the_helpers_write_and_read_everything_under_ascending_ids(es, name):
    assert helpers.bulk(es, ({"_index": name, "n": n} for n in range(6000)), chunk_size=5500) == (6000, [])
    hits = sorted((hit["_id"], hit["_source"]["n"]) for hit in helpers.scan(es, index=name))
    assert [n for _, n in hits] == list(range(6000))


@pytest.mark.parametrize(
    "bad",
    [b"[1]", b"{", b"", b'{"a":"\xff"}', b'{"a":"\\ud800"}', b'{"a":1}\x1e', b'{"_id":1}', b'{"":1}']
    + [b'{"deep":%b1%b}' % (b"[" * depth, b"]" * depth) for depth in (250, 50_000)],
    ids=lambda bad: repr(bad[:12]),
)
def test_a_bad_document_fails_alone(http, name, bad):
    lines = [line for body in (b'{"ok":1}', bad, b'{"ok":2}') for line in (b'{"index":{}}', body)]
    items = http.post(f"/{name}/_bulk", content=b"\r\n".join([*lines, b""])).json()["items"]
    assert [item["index"]["status"] for item in items] == [201, 400, 201]
    assert items[1]["index"]["error"]["type"] == "document_parsing_exception"


@pytest.mark.parametrize(
    "tail",
    [
        b'{"index":{}}\n',
        b"{}\n{}\n",
        b'{"upsert":{}}\n{}\n',
        b'{"delete":{}}\n',
        b'{"update":{"_id":1}}\n{}\n',
    ],
)
def test_a_malformed_bulk_writes_nothing(http, name, tail):
    assert http.post(f"/{name}/_bulk", content=b'{"index":{}}\n{}\n' + tail).status_code == 400
    assert http.head(f"/{name}").status_code == 404


def test_transport(http, client, name):
    headers = {"Content-Encoding": "gzip"}
    body = gzip.compress(b'{"index":{"_id":"k"}}\n{"a":{"b":1,"c":2}}\n')
    reply = http.post(f"/{name}/_bulk?filter_path=errors,**.sta*", content=body, headers=headers)
    assert reply.json() == {"errors": False, "items": [{"index": {"status": 201}}]}
    for paths, kept in {"errors": ["errors"], "-took": ["errors", "items"], "it*": ["items"]}.items():
        assert (
            list(http.post(f"/{name}/_bulk?filter_path={paths}", content=body, headers=headers).json())
            == kept
        )
    assert http.get(f"/{name}/_source/k?filter_path=-a.b&pretty").text == '{\n  "a": {\n    "c": 2\n  }\n}\n'
    assert client.call("GET", f"/_p/elastic/{name}/_doc/k")["found"]

    unknown, wrong, anonymous = (
        http.get("/_no/such/route"),
        http.get(f"/{name}/_update/k"),
        http.get("/", auth=None),
    )
    assert (unknown.status_code, type(unknown.json()["error"])) == (400, str)
    assert (wrong.status_code, wrong.headers["Allow"]) == (405, "POST")
    assert (anonymous.status_code, anonymous.json()["error"]["type"]) == (401, "security_exception")
    assert {reply.headers["X-Elastic-Product"] for reply in (unknown, wrong, anonymous)} == {"Elasticsearch"}


def test_ids_may_be_longer_than_in_other_apis(es, name, refusal):
    assert es.index(index=name, id="é" * 256, document={})["result"] == "created"
    assert refusal(es.index, index=name, id="é" * 257, document={}) == INVALID


def test_what_is_not_an_object_has_no_source(es, client, bucket, refusal):
    client.put(bucket, "counter", 7)
    assert "_source" not in es.get(index=bucket, id="counter")
    assert es.search(index=bucket)["hits"]["hits"][0]["_id"] == "counter"
    assert es.count(index=bucket, query={"exists": {"field": "a"}})["count"] == 0
    assert refusal(es.update, index=bucket, id="counter", doc={"a": 1})[0] == 400


def test_a_name_whose_dots_separate_nothing_is_one_field(es, name):
    es.index(index=name, id="k", document={"No.": 1, "Approx. size.": "big", "a": {".x": 2}})
    assert es.update_by_query(index=name, script={"source": "ctx._source['No.'] += 1"})["updated"] == 1
    assert es.get_source(index=name, id="k")["No."] == 2
    for query in ({"term": {"No.": 2}}, {"term": {"a..x": 2}}, {"match": {"Approx. size.": "BIG"}}):
        assert es.search(index=name, query=query, sort="No.")["hits"]["hits"][0]["sort"] == [2]
