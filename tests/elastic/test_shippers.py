"""The requests that shippers and tools make with their default settings.

Those of rsyslog, syslog-ng, Curator, elasticdump and eland were recorded from the programs.
Those of Filebeat, Logstash, Fluent Bit and Vector imitate them, as these programs are not run here.
"""

import gzip
import json
from base64 import b64encode
from urllib.parse import quote

import pytest
from elastic_transport import NodeConfig
from elasticsearch import Elasticsearch, dsl, helpers
from servers import PASSWORD, USER

EVENT = {"@timestamp": "2024-03-01T00:00:00.000Z", "message": "disk full", "host": {"name": "web-1"}}
SHORT_REPLY = "?filter_path=errors,items.*.error,items.*.status"
THIRTY_DAYS = {
    "phases": {"hot": {"actions": {"rollover": {"max_primary_shard_size": "50gb", "max_age": "30d"}}}}
}


def bulk(http, *lines, query=""):
    body = gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode())
    return http.post("/_bulk" + query, content=body, headers={"Content-Encoding": "gzip"}).json()


def field_types(es, index):
    [found] = es.indices.get_mapping(index=index).values()
    return {name: field.get("type") for name, field in found["mappings"]["properties"].items()}


def test_filebeat(es, http, name):
    stream = f"{name}-9.1.0"
    assert http.get("/").json()["version"]["build_flavor"] == "default"
    license = http.get("/_license?human=false").json()["license"]
    assert (license["status"], license["type"], license["issuer"]) == ("active", "basic", "Tidemill")
    assert http.get(f"/_ilm/policy/{name}").status_code == 404
    assert http.put(f"/_ilm/policy/{name}", json={"policy": THIRTY_DAYS}).is_success
    assert http.head(f"/_index_template/{stream}").status_code == 404
    keyword = {"type": "keyword", "ignore_above": 1024}
    settings = {
        "lifecycle": {"name": name},
        "mapping": {"total_fields": {"limit": 12500}},
        "max_docvalue_fields_search": 200,
        "query": {"default_field": ["message", "host.name", "fields.*"]},
        "refresh_interval": "5s",
    }
    mappings = {
        "_meta": {"beat": "filebeat", "version": "9.1.0"},
        "date_detection": False,
        "dynamic_templates": [
            {
                "labels": {
                    "mapping": {"type": "keyword"},
                    "match_mapping_type": "string",
                    "path_match": "labels.*",
                }
            },
            {"strings_as_keyword": {"mapping": keyword, "match_mapping_type": "string"}},
        ],
        "properties": {
            "@timestamp": {"type": "date"},
            "message": {"type": "match_only_text"},
            "labels": {"type": "object"},
            "agent": {"properties": {"name": keyword, "hostname": {"type": "alias", "path": "agent.name"}}},
            "data_stream": {"properties": {"type": {"type": "constant_keyword"}}},
            "url": {
                "properties": {"full": {"type": "wildcard", "fields": {"text": {"type": "match_only_text"}}}}
            },
            "event": {"properties": {"original": keyword | {"index": False, "doc_values": False}}},
            "cpu": {"type": "scaled_float", "scaling_factor": 1000},
            "many": {"properties": {f"field{n}": keyword for n in range(1500)}},
        },
    }
    template = {"index_patterns": [stream], "data_stream": {}, "priority": 150}
    template["template"] = {"settings": {"index": settings}, "mappings": mappings}
    assert http.put(f"/_index_template/{stream}", json=template).is_success
    assert http.get(f"/_data_stream/{stream}").status_code == 404
    assert http.put(f"/_data_stream/{stream}").is_success
    create = {"create": {"_index": stream}}
    reply = bulk(http, create, EVENT, create, EVENT | {"cpu": "high"}, query=SHORT_REPLY)
    assert (reply["errors"], reply["items"][0]) == (True, {"create": {"status": 201}})
    assert reply["items"][1]["create"]["error"]["type"] == "document_parsing_exception"
    assert es.count(index=f"{name}-*", query={"term": {"host.name": "web-1"}})["count"] == 1
    assert http.head(f"/_index_template/{stream}").is_success
    assert http.get(f"/_data_stream/{stream}").json()["data_streams"][0]["ilm_policy"] == name


def test_logstash_with_a_data_stream(es, http, name):
    assert http.head("/").headers["X-Elastic-Product"] == "Elasticsearch"
    assert http.get("/_license").json()["license"]["status"] == "active"
    create = {"create": {"_id": None, "_index": f"logs-{name}-default", "routing": None}}
    assert bulk(http, create, EVENT | {"level": "WARN"}, query=SHORT_REPLY)["errors"] is False
    assert len(es.indices.get_data_stream(name=f"logs-{name}-*")["data_streams"]) == 1
    types = field_types(es, f"logs-{name}-default")
    assert (types["@timestamp"], types["message"], types["level"]) == ("date", "text", "keyword")


def test_logstash_with_a_rollover_alias(es, http, name):
    assert http.get("/_xpack").json()["features"]["ilm"] == {"available": True, "enabled": True}
    settings = {"index.lifecycle.name": name, "index.lifecycle.rollover_alias": name, "number_of_shards": 1}
    template = {
        "index_patterns": f"{name}-*",
        "template": {"settings": settings},
        "priority": 200,
        "version": 80001,
    }
    assert http.put(f"/_index_template/{name}", json=template).is_success
    assert http.put(f"/_ilm/policy/{name}", json={"policy": THIRTY_DAYS}).is_success
    assert http.head(f"/{name}").status_code == 404
    first = quote(f"<{name}-{{now/d}}-000001>", safe="")
    created = http.put(f"/{first}", json={"aliases": {name: {"is_write_index": True}}}).json()["index"]
    assert http.head(f"/{name}").is_success
    assert (
        bulk(http, {"index": {"_id": None, "_index": name}}, EVENT)["items"][0]["index"]["_index"] == created
    )
    assert es.indices.rollover(alias=name)["new_index"].endswith("-000002")


@pytest.mark.parametrize(
    ("health", "query", "action", "more"),
    [
        pytest.param("/", "", "create", {"_type": "_doc"}, id="fluent-bit"),
        pytest.param("/_cluster/health", "?timeout=60s", "index", {}, id="vector"),
        pytest.param("/_cat/health", "", "index", {"_type": "events"}, id="rsyslog"),
        pytest.param("/", "", "index", {}, id="syslog-ng"),
    ],
)
def test_shippers_that_only_send_batches(es, http, name, health, query, action, more):
    assert http.get(health).is_success
    reply = bulk(http, *[{action: {"_index": name, **more}}, EVENT] * 2, query=query)
    assert reply["errors"] is False
    assert es.count(index=name)["count"] == 2


def test_rsyslog_without_batches(es, http, name):
    assert http.post(f"/{name}/events", json={"message": "first line"}).status_code == 201
    assert es.count(index=name)["count"] == 1


def test_curator(http, name):
    http.put(f"/{name}-2020.01.01")
    listing = (
        f"/_cat/indices/{name}*,-.kibana*,-.tasks*?expand_wildcards=open,closed&format=json&h=index,status"
    )
    assert http.get(listing).json() == [{"index": f"{name}-2020.01.01", "status": "open"}]
    assert http.head(f"/_alias/{name}-2020.01.01").status_code == 404
    [found] = http.get(f"/{name}-2020.01.01/_settings").json().values()
    assert int(found["settings"]["index"]["creation_date"]) > 1_700_000_000_000
    assert http.delete(f"/{name}-2020.01.01?master_timeout=30s").is_success
    assert http.get(listing).json() == []


def test_elasticdump(es, http, name):
    es.index(index=name, id="0", document=EVENT)
    copy, settings = f"{name}-copy", {"index": {"number_of_replicas": "0", "number_of_shards": "1"}}
    assert http.put(f"/{copy}", json={"settings": settings}).is_success
    assert http.put(f"/{copy}").json()["error"]["type"] == "resource_already_exists_exception"
    assert http.put(
        f"/{copy}/_mapping", json=http.get(f"/{name}/_mapping").json()[name]["mappings"]
    ).is_success
    search = {"query": {"match_all": {}}, "stored_fields": ["*"], "_source": True, "size": 100}
    [hit] = http.request("GET", f"/{name}/_search?scroll=10m&from=0", json=search).json()["hits"]["hits"]
    lines = [{"index": {"_index": copy, "_id": hit["_id"]}}, hit["_source"]]
    http.put(f"/{copy}/_bulk", content="".join(json.dumps(line) + "\n" for line in lines))
    assert es.get_source(index=copy, id="0") == EVENT


def test_eland(es, http, name):
    es.indices.create(index=name, mappings={"properties": {"b": {"type": "keyword"}}})
    helpers.bulk(es, [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}, {"a": 3, "b": "x"}], index=name)
    page = {"size": 5000, "sort": [{"_doc": "asc"}], "track_total_hits": False}
    pit = {"id": es.open_point_in_time(index=name, keep_alive="3m")["id"], "keep_alive": "3m"}
    assert len(http.post("/_search", json=page | {"pit": pit}).json()["hits"]["hits"]) == 3
    es.close_point_in_time(id=pit["id"])
    groups = {"composite": {"size": 5000, "sources": [{"groupby_b": {"terms": {"field": "b"}}}]}}
    groups["aggregations"] = {"avg_a": {"avg": {"field": "a"}}}
    found = es.search(index=name, size=0, aggs={"groupby_buckets": groups})["aggregations"]["groupby_buckets"]
    assert [(b["key"]["groupby_b"], b["avg_a"]["value"]) for b in found["buckets"]] == [("x", 2), ("y", 2)]
    assert http.get(f"/{name}/_stats/store").json()["_all"]["total"]["store"]["size_in_bytes"] > 0


def test_the_python_dsl(es, name):
    class Post(dsl.Document):
        title = dsl.Text(analyzer="snowball", fields={"raw": dsl.Keyword()})
        tags = dsl.Keyword()

    Post.init(index=name, using=es)
    Post(meta={"id": 1}, title="Hello running world", tags=["a"]).save(index=name, using=es)
    Post.get(1, index=name, using=es).update(using=es, tags=["b"])
    search = Post.search(index=name, using=es).query("match", title="runs").filter("term", tags="b")
    assert [post.title for post in search] == ["Hello running world"]


def test_a_bulk_item_names_dynamic_templates_and_requirements(es, http, name):
    es.indices.create(
        index=name, mappings={"dynamic_templates": [{"place": {"mapping": {"type": "geo_point"}}}]}
    )
    reply = bulk(
        http,
        *({"index": {"_index": name, "dynamic_templates": {"at": "place"}}}, {"at": "41.1,-71.3"}),
        *({"index": {"_index": name, "dynamic_templates": {"to": "nowhere"}}}, {"to": "41.1,-71.3"}),
        *({"index": {"_index": name, "require_alias": True}}, {}),
        *({"create": {"_index": name, "require_data_stream": True}}, {}),
    )
    assert [next(iter(item.values()))["status"] for item in reply["items"]] == [201, 400, 404, 404]
    assert field_types(es, name) == {"at": "geo_point"}


def test_the_python_client_sniffs_and_reindexes(es, server, name):
    es.index(index=name, id="k", document=EVENT)
    # The client sniffs with a node's own headers only.
    login = {"Authorization": "Basic " + b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
    with Elasticsearch(
        [NodeConfig("http", "127.0.0.1", server.ports.elastic, headers=login)], sniff_on_start=True
    ) as client:
        assert helpers.reindex(client, name, f"{name}-copy") == (1, 0)
    assert es.get_source(index=f"{name}-copy", id="k") == EVENT


def test_simulating_a_whole_ingest_stores_nothing(es, name):
    es.ingest.put_pipeline(id=name, processors=[{"set": {"field": "n", "value": 1}}])
    es.ingest.put_pipeline(id=f"{name}-last", processors=[{"set": {"field": "last", "value": True}}])
    es.indices.create(index=name, settings={"default_pipeline": name, "final_pipeline": f"{name}-last"})
    docs = [{"_id": "k", "_source": {}}]
    [result] = es.simulate.ingest(index=name, docs=docs)["docs"]
    assert result["doc"]["_source"] == {"n": 1, "last": True}
    assert result["doc"]["executed_pipelines"] == [name, f"{name}-last"]
    [result] = es.simulate.ingest(
        index=name,
        docs=docs,
        pipeline_substitutions={name: {"processors": [{"set": {"field": "n", "value": "one"}}]}},
        mapping_addition={"properties": {"n": {"type": "long"}}},
    )["docs"]
    assert result["doc"]["error"]["type"] == "document_parsing_exception"
    assert es.indices.get_mapping(index=name)[name]["mappings"] == {}


def test_a_simulation_that_makes_much_of_little_comes_in_parts(es, http):
    grow = {"script": {"source": "ctx.t = 'x'; for (int i = 0; i < 19; i++) { ctx.t += ctx.t }"}}
    request = {"pipeline": {"processors": [grow]}, "docs": [{"_source": {"n": n}} for n in range(30)]}
    reply = http.post("/_ingest/pipeline/_simulate", json=request)
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert [each["doc"]["_source"]["n"] for each in reply.json()["docs"]] == list(range(30))
    cut = es.ingest.simulate(**request, filter_path="docs.doc._source.n")
    assert cut["docs"][29] == {"doc": {"_source": {"n": 29}}}
    request["docs"].append({"_source": 1})
    assert http.post("/_ingest/pipeline/_simulate", json=request).status_code == 400


def test_fluent_bit_finds_success_in_the_start_of_a_long_reply(http, name):
    """Its buffer cuts a long reply short, and it then looks for exactly this text."""
    reply = http.post(f"/{name}/_bulk", content='{"create":{}}\n{"a":1}\n' * 100)
    assert b'"errors":false,"items":[' in reply.content[:100]


def test_vector_reads_the_major_version(http):
    """Below 7 it would send a `_type`."""
    assert int(http.get("/").json()["version"]["number"].split(".")[0]) >= 8
