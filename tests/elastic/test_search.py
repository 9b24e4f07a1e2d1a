"""Queries, sorting, paging, and the operations that write what a query finds."""

import random

import pytest
from elasticsearch import ApiError, helpers

MAPPING = {"n": {"type": "long"}, "k": {"type": "keyword"}, "ip": {"type": "ip"}, "at": {"type": "date"}}
DOCUMENTS = {
    "a": {
        "n": 1,
        "k": "red",
        "t": "The quick fox",
        "at": "2024-03-15T23:30:00Z",
        "ip": "10.0.0.9",
        "b": True,
    },
    "b": {"n": "2", "k": ["red", "blue"], "t": "Don't be quick", "at": 1710547200000, "ip": "10.0.1.1"},
    "c": {"n": [3, 30], "k": 7, "t": "fox, quick!", "o": [{"x": 1}, {"x": 2}], "b": "false"},
    "d": {"n": None, "k": "Red_1", "o.x": 2, "at": "2024-03-16T01:00:00+02:00", "boost": 5},
}


@pytest.fixture(scope="module")
def samples(es):
    es.indices.create(index="search-samples", mappings={"properties": MAPPING})
    helpers.bulk(es, [{"_id": key, **source} for key, source in DOCUMENTS.items()], index="search-samples")
    return "search-samples"


def found(es, index, query=None, sort="_id", **options):
    return "".join(
        hit["_id"] for hit in es.search(index=index, query=query, sort=sort, **options)["hits"]["hits"]
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"term": {"n": "2"}}, "b"),
        ({"term": {"n": 2.5}}, ""),
        ({"terms": {"n": [1, 30]}}, "ac"),
        ({"terms": {"k": []}}, ""),
        ({"term": {"k": "red"}}, "ab"),
        ({"term": {"k": "7"}}, "c"),
        ({"term": {"k": {"value": "RED", "case_insensitive": True}}}, "ab"),
        ({"term": {"b": False}}, "c"),
        ({"term": {"o.x": 2}}, "cd"),
        ({"term": {"t": "The"}}, ""),
        ({"term": {"t": "the"}}, "a"),
        ({"term": {"t.keyword": "The quick fox"}}, "a"),
        ({"term": {"ip": "10.0.0.0/24"}}, "a"),
        ({"term": {"at": "2024-03-15"}}, "ad"),
        ({"term": {"unknown": 1}}, ""),
        ({"term": {"boost": 5}}, "d"),
        ({"match": {"boost": 1}}, ""),
        ({"range": {"n": {"gt": 3, "lt": 30}}}, ""),
        ({"range": {"n": {"gte": 1.5, "lte": None}}}, "bc"),
        ({"range": {"k": {"gte": "a", "lt": "c"}}}, "b"),
        ({"range": {"ip": {"gt": "10.0.0.10"}}}, "b"),
        ({"range": {"at": {"lte": "2024-03-15"}}}, "ad"),
        ({"range": {"at": {"gt": "2024-03-15"}}}, "b"),
        ({"range": {"at": {"gte": "2024-03-15||+1d/d", "time_zone": "+01:00"}}}, "abd"),
        ({"range": {"at": {"lte": "15/03/2024", "format": "dd/MM/yyyy"}}}, "ad"),
        ({"range": {"at": {"gte": "now-1d"}}}, ""),
        ({"exists": {"field": "n"}}, "abc"),
        ({"exists": {"field": "o"}}, "cd"),
        ({"ids": {"values": ["d", "a", "z", "a"]}}, "ad"),
        ({"match": {"t": "FOX don't"}}, "abc"),
        ({"match": {"t": {"query": "quick fox", "operator": "and"}}}, "ac"),
        ({"match": {"t": "don"}}, ""),
        ({"match": {"n": 1}}, "a"),
        ({"match_phrase": {"t": "quick fox"}}, "a"),
        ({"prefix": {"k": "Red_"}}, "d"),
        ({"prefix": {"t": "fo"}}, "ac"),
        ({"wildcard": {"k": "?e*"}}, "abd"),
        ({"bool": {"must_not": {"term": {"n": 1}}}}, "bcd"),
        ({"bool": {"filter": {"term": {"k": "red"}}, "should": {"term": {"n": 99}}}}, "ab"),
        ({"bool": {"should": [{"term": {"k": "red"}}, {"term": {"n": 2}}], "minimum_should_match": 2}}, "b"),
        ({"constant_score": {"filter": {"match_none": {}}}}, ""),
    ],
    ids=str,
)
def test_queries(es, samples, query, expected):
    assert found(es, samples, query) == expected
    assert es.count(index=samples, query=query)["count"] == len(expected)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"query": {"span_term": {"t": "fax"}}}, "span_term"),
        ({"query": {"term": {"n": "two"}}}, "two"),
        ({"query": {"match": {"t": {"query": "fox", "boost": -2}}}}, "boost"),
        ({"query": {"match": {"t": {"query": "fox", "fuzziness": "some"}}}}, "fuzziness"),
        ({"query": {"match": {"t": {"query": "fox", "analyzer": "klingon"}}}}, "klingon"),
        ({"query": {"match": {"t": "fox " * 2000}}}, "1024 clauses"),
        ({"query": {"query_string": {"query": "fox AND (dog"}}}, "ends too soon"),
        ({"query": {"query_string": {"query": "(" * 40 + "fox" + ")" * 40}}}, "deep"),
        (
            {
                "query": {
                    "query_string": {"query": "two", "default_field": "n"},
                }
            },
            "two",
        ),
        ({"query": {"regexp": {"k": "a&b"}}}, "operator [&]"),
        ({"query": {"regexp": {"k": ".*a.{30}"}}}, "too complex"),
        ({"query": {"nested": {"path": "o", "query": {"match_all": {}}}}}, "not of nested type"),
        ({"query": {"match_none": {"t": "fox"}}}, "match_none"),
        ({"collapse": {"field": "k"}}, "collapse"),
        ({"sort": ["t"]}, "keyword"),
        ({"sort": ["_seq_no"]}, "_seq_no"),
        ({"query": {"exists": {"field": "_routing"}}}, "_routing"),
        ({"aggs": {"a": {"geo_bounds": {"field": "k"}}}}, "geo_bounds"),
        ({"aggs": {"a": {"terms": {"field": "t"}}}}, "keyword"),
        ({"aggs": {"a": {"avg": {"field": "k"}}}}, "keyword"),
        ({"aggs": {"a": {"terms": {"field": "k", "script": "x"}}}}, "script"),
        ({"aggs": {"a": {"terms": {"field": "k", "order": {"b": "asc"}}}}}, "[b]"),
        ({"aggs": {"a": {"date_histogram": {"field": "at", "fixed_interval": "1ms"}}}}, "too many buckets"),
        (
            {"aggs": {"a": {"date_histogram": {"field": "at", "calendar_interval": "2d"}}}},
            "calendar_interval",
        ),
        ({"timeout": "soon"}, "timeout"),
        ({"from": 9999, "size": 2}, "window"),
        ({"search_after": [1]}, "sort"),
    ],
    ids=lambda part: str(part)[:60],
)
def test_what_is_missing_or_wrong_is_named(es, samples, body, named):
    with pytest.raises(ApiError) as raised:
        es.search(index=samples, body=body)
    assert raised.value.status_code == 400
    assert named in raised.value.body["error"]["reason"]


def test_special_types_are_not_searched_as_plain_ones(es, name, refusal):
    types = {"labels": {"type": "flattened"}, "v": {"type": "version"}, "off": {"enabled": False}}
    es.indices.create(index=name, mappings={"properties": types})
    es.index(index=name, id="a", document={"labels": {"p": "urgent"}, "v": "1.10.0", "off": {"x": 1}})
    for query in (
        {"term": {"labels.p": "urgent"}},
        {"exists": {"field": "labels"}},
        {"term": {"v": "1.10.0"}},
    ):
        assert found(es, name, query) == "a"
    assert found(es, name, {"exists": {"field": "off"}}) == ""
    for body in (
        {"query": {"term": {"labels": "urgent"}}},
        {"query": {"range": {"v": {"gt": "1.9.0"}}}},
        {"sort": ["v"]},
    ):
        assert refusal(es.search, index=name, body=body) == (400, "illegal_argument_exception")


def test_words_of_other_scripts(es, name):
    texts = {"a": "İstanbul 😀", "b": "ΟΔΟΣ", "c": "كَتَبَ"}
    helpers.bulk(es, [{"_id": key, "t": text} for key, text in texts.items()], index=name)
    for word, expected in {"istanbul": "a", "😀": "a", "οδοσ": "b", "كَتَبَ": "c", "ك": ""}.items():
        assert found(es, name, {"match": {"t": word}}) == expected


def test_booleans_sort_as_numbers(es, samples):
    first, second = es.search(index=samples, sort=["b"], size=2)["hits"]["hits"]
    assert repr(first["sort"] + second["sort"]) == "[0, 1]"
    assert found(es, samples, sort=["b"], search_after=first["sort"], size=1) == "a"


def test_the_largest_query_runs(es, samples):
    clauses = [{"terms": {"n": list(range(n, n + 8))}} for n in range(30, 1053)]
    assert found(es, samples, {"bool": {"should": clauses}}) == "c"
    assert found(es, samples, {"terms": {"at": [*range(20_000), "2024-03-16"]}}) == "b"


def test_sorting_paging_and_totals(es, samples):
    assert found(es, samples, sort=[{"n": "desc"}]) == "cbad"
    assert found(es, samples, sort=[{"n": {"missing": "_first"}}], from_=0, size=2) == "da"
    assert found(es, samples, sort=["at"], from_=1, size=2) == "ab"
    hits = es.search(index=samples, sort=["ip"], size=1, source=["k"], track_total_hits=3)["hits"]
    assert hits["total"] == {"value": 3, "relation": "gte"}
    assert [(hit["_source"], hit["sort"]) for hit in hits["hits"]] == [({"k": "red"}, ["10.0.0.9"])]


def test_search_after_walks_several_indices_in_order(es, name):
    chance = random.Random(1)
    sources = {f"{n:03}": {"g": chance.choice([None, "a", "b"]), "n": chance.randrange(5)} for n in range(60)}
    helpers.bulk(es, [{"_index": f"{name}-{int(key) % 3}", "_id": key, **s} for key, s in sources.items()])
    seen, after, sort = [], None, ["g.keyword", {"n": "desc"}, "_id"]
    while hits := es.search(index=f"{name}-*", sort=sort, size=7, search_after=after)["hits"]["hits"]:
        seen, after = seen + [hit["_id"] for hit in hits], hits[-1]["sort"]
    assert seen == sorted(sources, key=lambda key: (sources[key]["g"] or "z", -sources[key]["n"], key))


def test_a_scroll_sees_one_moment(es, name, refusal):
    helpers.bulk(es, [{"_id": n, "n": n} for n in range(5)], index=name)
    first = es.search(index=name, scroll="1m", size=3, sort=["n"])
    es.delete_by_query(index=name, query={"match_all": {}})
    second = es.scroll(scroll_id=first["_scroll_id"])
    assert [hit["_source"]["n"] for page in (first, second) for hit in page["hits"]["hits"]] == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert es.clear_scroll(scroll_id=first["_scroll_id"])["num_freed"] == 1
    assert refusal(es.scroll, scroll_id=first["_scroll_id"]) == (404, "search_context_missing_exception")


def test_the_text_index_changes_no_answer(es, client, name):
    chance = random.Random(2)
    values = [1, 2, 2.5, -1.5, "2", "2.0", "x", "", True, "true", None, [], [2, "x"], [[1]], {"a": 1}]
    mapping = {"properties": {"n": {"type": "long"}, "f": {"type": "double"}, "k": {"type": "keyword"}}}
    es.indices.create(index=name, mappings=mapping)
    rows = [[f"{n:03}", {field: chance.choice(values) for field in "nfk"}] for n in range(120)]

    def sql(statement):
        return client.call("POST", "/_p/query/query/service", json={"statement": statement, "$rows": rows})

    sql(f"INSERT INTO {name} (KEY k, VALUE v) SELECT r[0] AS k, r[1] AS v FROM $rows AS r")
    queries = [{"term": {"k": value}} for value in ("x", "2", 2.5, "true")] + [{"prefix": {"k": "2"}}]
    queries += [{"term": {field: value}} for field in "nf" for value in (2, -1, 2.5)]
    queries += [{"range": {field: {bound: 2}}} for field in "nfk" for bound in ("gt", "gte", "lt", "lte")]
    scanned = [found(es, name, query, size=200) for query in queries]
    es.search(index=name, q="x")  # starts the text index
    indexed = [
        sorted(hit["_id"] for hit in es.search(index=name, query=q, size=200)["hits"]["hits"])
        for q in queries
    ]
    assert list(map("".join, indexed)) == scanned
    assert scanned[0] == "".join(key for key, row in rows if row["k"] in ("x", [2, "x"]))
    assert scanned[5] == "".join(key for key, row in rows if row["n"] in (2, 2.5, "2", "2.0", [2, "x"]))


def test_what_other_apis_wrote_is_searchable_without_a_mapping(es, client, bucket):
    client.put(bucket, "a", {"city": "New York", "n": 10, "at": "2024-03-15T10:00:00Z"})
    client.put(bucket, "b", {"city": "York", "n": 9})
    assert found(es, bucket, {"match": {"city": "york"}}, sort="n") == "ba"
    assert found(es, bucket, {"term": {"city.keyword": "York"}}) == "b"
    assert found(es, bucket, {"range": {"n": {"gt": "9"}}}) == "a"
    assert found(es, bucket, {"range": {"at": {"lt": "now"}}}) == "a"


def test_reindex_runs_a_script_as_a_task(es, name):
    helpers.bulk(es, [{"_id": n, "n": n} for n in range(6)], index=name)
    script = "if (ctx._source.n % 2 == 1) { ctx.op = 'noop' } else { ctx._id = 'k' + ctx._id }"
    request = {"source": {"index": name, "size": 2}, "dest": {"index": f"{name}-2"}, "script": script}
    task = es.reindex(**request, max_docs=5, wait_for_completion=False)["task"]
    with pytest.warns(Warning, match="technical preview"):
        reply = es.tasks.get(task_id=task, wait_for_completion=True)["response"]
    assert (reply["total"], reply["created"] + reply["noops"], reply["batches"]) == (5, 5, 3)
    assert found(es, f"{name}-2") in ("k0k2k4", "k0k2", "k0k4", "k2k4")  # partitions choose the five


def test_a_failure_ends_the_run_after_its_batch(es, name):
    helpers.bulk(es, [{"_id": n, "n": n} for n in range(6)], index=name)
    helpers.bulk(es, [{"_id": n} for n in range(6)], index=f"{name}-2")
    request = {"source": {"index": name, "size": 4}, "dest": {"index": f"{name}-2", "op_type": "create"}}
    with pytest.raises(ApiError) as raised:
        es.reindex(**request)
    assert (raised.value.status_code, len(raised.value.body["failures"])) == (409, 4)
    assert es.reindex(**request, conflicts="proceed")["version_conflicts"] == 6

    reply = es.update_by_query(
        index=name, script="if (ctx._source.n < 2) { ctx.op = 'delete' } ctx._source.n++"
    )
    assert (reply["deleted"], reply["updated"]) == (2, 4)
    assert found(es, name, {"term": {"n": 6}}) == "5"
