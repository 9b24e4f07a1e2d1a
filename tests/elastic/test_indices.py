"""Indices, their mappings and their templates."""

from concurrent.futures import ThreadPoolExecutor

import pytest

UNFIT = (400, "document_parsing_exception")
ILLEGAL = (400, "illegal_argument_exception")
TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}


def properties(es, name):
    return es.indices.get_mapping(index=name)[name]["mappings"]["properties"]


def test_fields_are_mapped_on_first_sight(es, name):
    document = {"s": "2024", "d": "2024-03-15", "l": [None, 1], "o.f": 1.5, "o": {"b": True}, "later": None}
    es.index(index=name, document=document)
    assert properties(es, name) == {
        "s": TEXT,
        "d": {"type": "date"},
        "l": {"type": "long"},
        "o": {"properties": {"f": {"type": "float"}, "b": {"type": "boolean"}}},
    }


@pytest.mark.parametrize(
    ("kind", "fitting", "unfit"),
    [
        ("byte", [127, "12", 1.9, "", [1, [2]]], [128, "x", True, {}, "NaN"]),
        ("double", [1, "1e3"], ["Infinity", False, 10**400]),
        ("keyword", [1, True, "a"], [{"a": 1}]),
        ("boolean", ["true", False], [1, "yes"]),
        ("date", ["2024-02-29T10:00:00+01:00", 1710460800000], ["2023-02-29", "soon"]),
        ("date_nanos", ["2262-04-11T23:47:16.854775807Z"], ["2262-04-11T23:47:16.854775808Z", "1600-01-01"]),
        ("ip", ["10.0.0.1", "::1"], ["10.0.0", 5]),
        ("integer_range", [{"gt": 1}, {}], [{"gte": 2, "lt": 2}, 5]),
        ("geo_point", [[5, 45], "45,5", "u0", [[1, 2], [3, 4]], "POINT (1 2)"], [[5, 95], "there!"]),
        ("geo_shape", ["BBOX (170, -170, 10, 0)"], [{"type": "circle"}, "POLYGON ((0 0))", 5]),
        ("object", [{"a": 1}, []], ["text"]),
    ],
)
def test_values_must_fit_their_type(es, name, kind, fitting, unfit):
    es.indices.create(index=name, mappings={"properties": {"f": {"type": kind}}})
    lines = [line for value in fitting + unfit for line in ({"index": {}}, {"f": value})]
    statuses = [item["index"]["status"] for item in es.bulk(index=name, operations=lines)["items"]]
    assert statuses == [201] * len(fitting) + [400] * len(unfit)


def test_values_must_fit_their_sub_fields(es, name):
    fields = {"n": {"type": "byte"}, "address": {"type": "ip", "ignore_malformed": True}}
    es.indices.create(index=name, mappings={"properties": {"f": {"type": "keyword", "fields": fields}}})
    lines = [line for value in ["5"] * 100 + ["x", ["1", "300"]] for line in ({"index": {}}, {"f": value})]
    *stored, word, large = (item["index"] for item in es.bulk(index=name, operations=lines)["items"])
    assert {item["status"] for item in stored} == {201}
    assert all("[f.n] of type [byte]" in item["error"]["reason"] for item in (word, large))


@pytest.mark.parametrize(
    ("format", "text", "read"),
    [
        ("date", "2024-3-5", "2024-03-05T00:00:00.000Z"),
        ("date", "2024-03", "2024-03-01T00:00:00.000Z"),
        ("strict_date", "2024-3-5", None),
        ("basic_date", "202435", None),
        ("date_hour_minute", "2024-3-5T3:4", "2024-03-05T03:04:00.000Z"),
        ("strict_date_time", "2024-03-05T03:04:05+01:00", "2024-03-05T02:04:05.000Z"),
        ("date_time_no_millis", "2024-03-05T03:04:05", "2024-03-05T03:04:05.000Z"),
        ("strict_date_time_no_millis", "2024-03-05T03:04:05", None),
    ],
)
def test_a_named_date_format_is_as_lenient_as_in_opensearch(es, name, format, text, read):
    es.indices.create(index=name, mappings={"properties": {"f": {"type": "date", "format": format}}})
    es.bulk(index=name, operations=[{"index": {}}, {"f": text}])
    hits = es.search(index=name, fields=[{"field": "f", "format": "strict_date_optional_time"}])["hits"][
        "hits"
    ]
    assert [hit["fields"]["f"] for hit in hits] == ([[read]] if read else [])


def test_a_refused_document_maps_nothing(es, name, refusal):
    es.indices.create(index=name, settings={"mapping.total_fields.limit": 3})
    lines = [{"index": {}}, {"n": 1}, {"index": {}}, {"new": {"a": 1}, "n": "x"}, {"index": {}}, {"m": 1}]
    es.bulk(index=name, operations=lines)
    assert list(properties(es, name)) == ["m", "n"]
    assert refusal(es.index, index=name, document={"a": 1, "b": 2}) == UNFIT


def test_the_first_document_decides_even_when_workers_share_a_request(es, name):
    lines = [line for n in range(1200) for line in ({"index": {}}, {"v": 1 if n < 600 else "word"})]
    statuses = [item["index"]["status"] for item in es.bulk(index=name, operations=lines)["items"]]
    assert statuses == [201] * 600 + [400] * 600


def test_concurrent_first_writes_share_one_index(es, name):
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: es.index(index=name, document={f"f{n}": n}), range(12)))
    assert len(properties(es, name)) == es.count(index=name)["count"] == 12


def test_mappings_grow_but_do_not_change(es, name, refusal):
    es.indices.create(index=name, mappings={"dynamic": "strict", "properties": {"a.b": {"type": "long"}}})
    assert refusal(es.index, index=name, document={"a": {"c": 1}}) == (
        400,
        "strict_dynamic_mapping_exception",
    )
    es.indices.put_mapping(index=name, properties={"a": {"properties": {"c": {"type": "long"}}}})
    es.index(index=name, document={"a": {"b": 1, "c": 1}})
    assert refusal(es.indices.put_mapping, index=name, properties={"a.b": {"type": "text"}}) == ILLEGAL
    assert refusal(es.indices.put_mapping, index=name, properties={"x": {"type": "percolator"}})[0] == 400


def test_the_highest_template_shapes_a_new_index(es, name, refusal):
    strings = {"strings": {"match_mapping_type": "string", "unmatch": "raw", "mapping": {"type": "keyword"}}}
    es.cluster.put_component_template(name=name, template={"mappings": {"dynamic_templates": [strings]}})
    es.indices.put_index_template(
        name=f"{name}-low", index_patterns=f"{name}*", template={"mappings": {"enabled": False}}
    )
    rival = {"name": name, "index_patterns": [f"{name}-*"], "composed_of": [name]}
    assert refusal(es.indices.put_index_template, **rival) == ILLEGAL
    es.indices.put_index_template(**rival, priority=1, template={"settings": {"number_of_shards": 3}})
    es.index(index=f"{name}-1", document={"s": "x", "raw": "x"})
    assert properties(es, f"{name}-1") == {"s": {"type": "keyword"}, "raw": TEXT}
    assert es.indices.get(index=f"{name}-*")[f"{name}-1"]["settings"]["index"]["number_of_shards"] == "3"
    assert refusal(es.cluster.delete_component_template, name=name) == ILLEGAL
    es.indices.delete_index_template(name=f"{name}*")
    assert not es.indices.exists_index_template(name=name)


def test_what_would_be_ignored_is_refused(es, name, refusal):
    assert refusal(es.indices.create, index=name, settings={"blocks.write": True}) == ILLEGAL
    assert refusal(es.indices.create, index=name, mappings={"_source": {"enabled": False}}) == ILLEGAL
    assert refusal(es.indices.delete, index="*") == ILLEGAL
    assert not es.indices.exists(index=name)


def test_every_collection_is_an_index(es, client, bucket, refusal):
    client.ensure(f"{bucket}.Shop.Orders")
    es.index(index=f"{bucket}.Shop.Orders", id="k", document={"n": 1})
    assert client.get(f"{bucket}.Shop.Orders", "k") == {"n": 1}
    assert refusal(es.indices.delete, index=bucket) == ILLEGAL  # that would take the orders with it
    es.indices.delete(index=f"{bucket}.Shop.Orders")
    assert es.indices.exists(index=bucket)


def test_a_bucket_that_is_made_again_starts_afresh(es, client, bucket):
    es.index(index=bucket, document={"v": 1})
    client.call("DELETE", f"/pools/default/buckets/{bucket}")
    client.ensure(bucket)
    assert es.index(index=bucket, document={"v": "word"})["result"] == "created"
