"""Scrolls, points in time, several searches in one, large replies, and what tools ask about fields."""

import json
import random

import psutil
import pytest
from elasticsearch import Elasticsearch, dsl, helpers

FORBIDDEN, GONE = (403, "security_exception"), (404, "search_context_missing_exception")


def walk(es, **options):
    seen, after = [], None
    while hits := es.search(**options, size=70, search_after=after)["hits"]["hits"]:
        seen, after = seen + [hit["_id"] for hit in hits], hits[-1]["sort"]
    return seen


@pytest.fixture(scope="module")
def many(es):
    chance = random.Random(4)
    sources = {
        f"{n:03}": {
            "t": "word " + "pad " * chance.randrange(4),
            "k": chance.choice("xyz"),
            "n": chance.choice([None, 1, 2, n]),
        }
        for n in range(400)
    }
    helpers.bulk(
        es, [{"_index": f"routes-many-{int(key) % 2}", "_id": key, **s} for key, s in sources.items()]
    )
    return sources


@pytest.mark.parametrize("query", [None, {"match": {"t": "word"}}], ids=["plain", "text"])
def test_paging_and_scrolling_give_the_same_order(es, many, query):
    by_number = sorted(many, key=lambda key: (many[key]["n"] is None, -(many[key]["n"] or 0), key))
    by_keyword = sorted(many, key=lambda key: (many[key]["k"], key))
    for sort, expected in (([{"n": "desc"}, "_id"], by_number), (["k.keyword", "_id"], by_keyword)):
        assert walk(es, index="routes-many-*", query=query, sort=sort) == expected
        body = {"query": query or {"match_all": {}}, "sort": sort}
        assert [
            hit["_id"] for hit in helpers.scan(es, body, index="routes-many-*", preserve_order=True)
        ] == expected


def test_paging_by_score_misses_no_tie(es, many):
    found = walk(es, index="routes-many-0", q="word", sort=["_score", "_id"])
    assert found == sorted(list(many)[::2], key=lambda key: (len(many[key]["t"]), key))
    pages = [
        es.search(index="routes-many-0", q="word", from_=n, size=50)["hits"]["hits"]
        for n in range(0, 200, 50)
    ]
    assert sorted(hit["_id"] for page in pages for hit in page) == sorted(found)


def test_min_score_and_post_filter(es, many):
    options = {"index": "routes-many-0", "q": "word", "aggs": {"n": {"value_count": {"field": "k.keyword"}}}}
    shortest = [source for source in list(many.values())[::2] if source["t"] == "word "]
    reply = es.search(
        **options, min_score=es.search(**options)["hits"]["max_score"], post_filter={"term": {"k": "x"}}
    )
    assert reply["aggregations"]["n"]["value"] == len(shortest)
    assert reply["hits"]["total"]["value"] == sum(source["k"] == "x" for source in shortest)


def test_a_point_in_time_stays_as_it_was(es, name, refusal):
    helpers.bulk(es, [{"_index": f"{name}-{n % 2}", "_id": n, "n": n % 3, "t": "old"} for n in range(200)])
    moment = {"id": es.open_point_in_time(index=f"{name}-*", keep_alive="1m")["id"]}
    es.update_by_query(index=f"{name}-0", script="ctx._source.t = 'new'; ctx._source.n = 9")
    es.delete_by_query(index=f"{name}-1", q="t:old")
    for sort in (["n"], ["_shard_doc"], [{"_doc": "desc"}], ["t.keyword"]):
        assert sorted(map(int, walk(es, pit=moment, sort=sort))) == list(range(200))
    reply = es.search(pit=moment, q="t:old", size=0, aggs={"n": {"max": {"field": "n"}}})
    assert (reply["hits"]["total"]["value"], reply["aggregations"]["n"]["value"]) == (200, 2)
    assert reply["pit_id"] == moment["id"]
    assert es.close_point_in_time(**moment)["num_freed"] == 1
    assert refusal(es.search, pit=moment) == GONE


@pytest.fixture
def account(es, client, name):
    helpers.bulk(es, [{"_index": index, "n": n} for index in (name, f"{name}-other") for n in range(5)])

    def save(roles):
        client.call(
            "PUT", f"/settings/rbac/users/local/{name}", data={"password": "a long password", "roles": roles}
        )

    save(f"data_reader[{name}],data_reader[{name}-other]")
    return save


@pytest.fixture
def reader(server, connect, name, account):
    with connect(server, (name, "a long password")) as client:
        yield client


def test_an_open_search_goes_on_only_for_who_may_still_read_it(
    server, client, reader, account, name, refusal
):
    scroll = reader.search(index=name, scroll="1m", size=1)["_scroll_id"]
    moment = {"id": reader.open_point_in_time(index=name, keep_alive="1m")["id"]}

    def attempts(es):
        return {refusal(es.scroll, scroll_id=scroll), refusal(es.search, pit=moment)}

    narrow = {"r": {"indices": [{"names": [f"{name}-other"], "privileges": ["read"]}]}}
    key = reader.security.create_api_key(name="narrow", role_descriptors=narrow)["encoded"]
    with Elasticsearch(f"http://127.0.0.1:{server.ports.elastic}", api_key=key) as narrowed:
        assert attempts(narrowed) == {GONE}
    assert reader.scroll(scroll_id=scroll)["hits"]["hits"]
    account(f"data_reader[{name}-other]")
    assert attempts(reader) == {FORBIDDEN}
    client.call("DELETE", f"/settings/rbac/users/local/{name}")
    account(f"data_reader[{name}]")
    assert attempts(reader) == {GONE}


def test_one_readers_scrolls_hold_up_nobody_else(es, reader, name, refusal):
    for _ in range(500):
        reader.search(index=name, scroll="1m", size=1)
    assert refusal(reader.search, index=name, scroll="1m")[0] == 429
    assert es.search(index=name, scroll="1m")["_scroll_id"]
    assert es.clear_scroll(scroll_id="_all")["num_freed"] >= 501
    assert reader.search(index=name, scroll="1m")["_scroll_id"]


def test_several_searches_fail_one_by_one(reader, name):
    searches = [{"index": name}, {"size": 1}, {"index": "not-theirs"}, {}, {}, {"query": {"what": {}}}]
    searches += [
        {"index": [f"{name}*"], "ignore_unavailable": True},
        {"aggs": {"n": {"sum": {"field": "n"}}}},
    ]
    replies = reader.msearch(index=name, searches=searches, typed_keys=True)["responses"]
    assert [reply["status"] for reply in replies] == [200, 403, 400, 200]
    assert (len(replies[0]["hits"]["hits"]), replies[3]["aggregations"]) == (1, {"sum#n": {"value": 20}})
    cut = reader.msearch(searches=searches[:2] * 2, filter_path="responses.hits.total.value").body
    assert cut == {"responses": [{"hits": {"total": {"value": 5}}}] * 2}


def test_a_large_reply_is_streamed(own_server):
    client, server = own_server.client, psutil.Process(own_server.process.pid)
    client.ensure("large")
    for start in range(0, 300, 20):
        client.query(
            f'INSERT INTO large (KEY k, VALUE {{"n": 1, "t": REPEAT("x", 500000)}}) '
            f"SELECT TO_STRING(n) k FROM ARRAY_RANGE({start}, {start + 20}) n"
        )
    own_server.stop()
    server = psutil.Process(own_server.start().process.pid)

    def private_bytes():
        return server.memory_info().rss - getattr(server.memory_info(), "shared", 0)

    before, peak, size = private_bytes(), 0, 0
    with client.http.stream("GET", "/_p/elastic/large/_search?size=1000") as reply:
        for chunk in reply.iter_bytes(1 << 20):
            peak, size = max(peak, private_bytes()), size + len(chunk)
    assert peak - before < size / 2 and size > 150_000_000
    for paths, expected in (
        ("hits.hits._source.n", {"_source": {"n": 1}}),
        ("hits.hits._index,took", {"_index": "large"}),
    ):
        text = client.http.get(f"/_p/elastic/large/_search?size=8&pretty&filter_path={paths}").text
        assert json.loads(text)["hits"] == {"hits": [expected] * 8}


def test_field_capabilities(es, name):
    es.index(index=f"{name}-a", document={"o": {"t": "text"}, "x": 1})
    es.index(index=f"{name}-b", document={"x": "2024-01-01"})
    fields = es.field_caps(index=f"{name}-*", fields="o.*,x")["fields"]
    summary = {
        (field, kind): (about["searchable"], about["aggregatable"], about.get("indices"))
        for field, kinds in fields.items()
        for kind, about in kinds.items()
    }
    assert summary == {
        ("o", "object"): (False, False, None),
        ("o.t", "text"): (True, False, None),
        ("o.t.keyword", "keyword"): (True, True, None),
        ("x", "long"): (True, True, [f"{name}-a"]),
        ("x", "date"): (True, True, [f"{name}-b"]),
    }


def test_which_parts_of_a_document_are_shown(es, name):
    properties = {
        "kept": {"type": "keyword", "store": True},
        "v": {"type": "dense_vector"},
        "at": {"type": "date"},
    }
    es.indices.create(index=name, mappings={"properties": properties})
    source = {"kept": "yes", "v": [1, 2], "at": "2024-03-15"}
    es.index(index=name, id="a", document=source)

    def shown(**body):
        [hit] = es.search(index=name, body=body)["hits"]["hits"]
        return hit.get("_source"), hit.get("fields")

    assert shown(stored_fields=["*"]) == (None, {"kept": ["yes"]})
    assert shown(stored_fields=["*"], _source=True) == (source, {"kept": ["yes"]})
    assert shown(_source={"exclude_vectors": False}) == (source, None)
    assert shown(_source={"exclude_vectors": True})[0] == {"kept": "yes", "at": "2024-03-15"}
    assert shown(_source=False, fields=[{"field": "a*", "format": "epoch_second"}]) == (
        None,
        {"at": ["1710460800"]},
    )


def test_the_python_dsl(es, name):
    class Article(dsl.Document):
        title = dsl.Text(analyzer="english")
        tags = dsl.Keyword(multi=True)

        class Index:
            using = es

    Article.init(index=name, using=es)
    for title, tags in (("Running foxes", ["a", "b"]), ("A fox that runs and runs", ["a"]), ("Dogs", ["b"])):
        Article(title=title, tags=tags).save(index=name, using=es)
    search = Article.search(index=name, using=es).query("match", title="run").highlight("title")
    search.aggs.bucket("tags", "terms", field="tags")
    reply = search.execute()
    assert [hit.meta.highlight.title[0] for hit in reply] == [
        "A fox that <em>runs</em> and <em>runs</em>",
        "<em>Running</em> foxes",
    ]
    assert [(bucket.key, bucket.doc_count) for bucket in reply.aggregations.tags.buckets] == [
        ("a", 2),
        ("b", 1),
    ]
