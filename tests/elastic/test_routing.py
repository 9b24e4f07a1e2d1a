"""Which pipelines a document meets, whichever API it comes through, and the workers that run them."""

import threading

import psutil
import pytest
from handlers import Project
from servers import eventually

from tidemill.client import ClientError

ILLEGAL = (400, "illegal_argument_exception")


def marking(es, name, *more):
    es.ingest.put_pipeline(id=name, processors=[{"append": {"field": "trail", "value": name[-2:]}}, *more])
    return name


def test_a_moved_document_meets_the_pipelines_of_its_new_index(es, name, refusal):
    pipelines = {"default_pipeline": marking(es, f"{name}-bd"), "final_pipeline": marking(es, f"{name}-bf")}
    es.indices.create(index=f"{name}-b", settings=pipelines)
    es.indices.create(index=name, settings={"final_pipeline": marking(es, f"{name}-af")})
    moves = {
        "se": ({"set": {"field": "_index", "value": f"{name}-b"}}, ["se", "bf"]),
        "re": ({"reroute": {"destination": f"{name}-b"}}, ["re", "bd", "bf"]),
    }
    for suffix, (move, trail) in moves.items():
        es.index(index=name, id=suffix, document={}, pipeline=marking(es, f"{name}-{suffix}", move))
        assert es.get(index=f"{name}-b", id=suffix)["_source"] == {"trail": trail}

    es.indices.put_settings(index=name, settings={"final_pipeline": f"{name}-se"})
    assert refusal(es.index, index=name, document={}) == (500, "illegal_state_exception")
    assert refusal(es.ingest.delete_pipeline, id=f"{name}-se") == ILLEGAL


def test_rerouting_in_a_circle_fails(es, name, refusal):
    for here, there in (("a", "b"), ("b", "a")):
        pipeline = marking(es, name + here, {"reroute": {"destination": name + there}})
        es.indices.create(index=name + here, settings={"default_pipeline": pipeline})
    assert refusal(es.index, index=name + "a", document={}) == (500, "illegal_state_exception")


def test_metadata_steers_the_write(es, name):
    by_month = {
        "field": "at",
        "index_name_prefix": f"{name}-",
        "date_rounding": "M",
        "date_formats": ["ISO8601"],
    }
    es.ingest.put_pipeline(
        id=name, processors=[{"set": {"field": "_id", "value": "{{k}}"}}, {"date_index_name": by_month}]
    )
    reply = es.index(index=name, document={"k": "x", "at": "2024-03-15T10:00:00Z"}, pipeline=name)
    assert (reply["_index"], reply["_id"]) == (f"{name}-2024-03-01", "x")
    assert not es.indices.exists(index=name)


def test_a_replaced_pipeline_or_script_applies_to_the_next_document(es, name):
    es.put_script(id=name, script={"lang": "painless", "source": "ctx.s = 0"})
    for n in range(3):
        es.ingest.put_pipeline(
            id=name, processors=[{"set": {"field": "p", "value": n}}, {"script": {"id": name}}]
        )
        es.index(index=name, document={}, pipeline=name)
        es.put_script(id=name, script={"lang": "painless", "source": f"ctx.s = {n}"})
        es.index(index=name, id="k", document={}, pipeline=name)
        assert es.get(index=name, id="k")["_source"] == {"p": n, "s": n}


def test_pipelines_apply_to_the_other_apis(es, client, bucket, name):
    project = Project(client, bucket)
    rules = [{"drop": {"if": "ctx.v == 'drop'"}}, {"uppercase": {"field": "v"}}]
    es.ingest.put_pipeline(id=name, processors=rules)
    es.indices.put_settings(index=project.keyspace("dst"), settings={"default_pipeline": name})

    project.put("dst/rest", {"v": "rest"})
    project.put("dst/dropped", {"v": "drop"})
    project.put("dst/number", 7)
    with pytest.raises(ClientError, match=r"field \[v\] not present"):
        project.put("dst/refused", {})
    project.query("INSERT INTO dst VALUES ('sql', {'v': 'sql'})")
    project.deploy("function OnUpdate(doc, meta) { dst[meta.id] = doc; }")
    es.index(index=project.keyspace("src"), id="function", document={"v": "function"})

    stored = [{"v": "FUNCTION"}, 7, {"v": "REST"}, {"v": "SQL"}]
    eventually(lambda: project.query("SELECT RAW dst FROM dst ORDER BY META().id"), stored)


def test_a_catastrophic_regular_expression_costs_only_its_own_document(es, name):
    es.ingest.put_pipeline(
        id=name, processors=[{"gsub": {"field": "s", "pattern": "^(a+)+$", "replacement": "."}}]
    )
    lines = [line for s in ("aa", "a" * 60 + "!", "aaa") for line in ({"index": {}}, {"s": s})]
    items = [entry["index"] for entry in es.bulk(index=name, operations=lines, pipeline=name)["items"]]
    assert [item["status"] for item in items] == [201, 400, 201]
    assert "interrupted" in items[1]["error"]["reason"]


def workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "tidemill.search.ingest.main" in child.cmdline()]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_start_late_are_replaced_and_die_with_the_server(own_server, connect, name):
    es = connect(own_server)
    assert workers(own_server) == []
    slow = {"gsub": {"field": "s", "pattern": "^(a+)+$", "replacement": ".", "ignore_failure": True}}
    es.ingest.put_pipeline(id=name, processors=[slow])
    es.indices.create(index=name, settings={"default_pipeline": name})

    [first] = workers(own_server)
    threading.Timer(0.3, first.kill).start()
    lines = [line for s in ("a", "a" * 60 + "!") for line in ({"index": {}}, {"s": s})]
    assert not es.bulk(index=name, operations=lines)["errors"]
    assert es.count(index=name)["count"] == 2

    eventually(lambda: has_ended(first))
    orphans = workers(own_server)
    own_server.kill()
    eventually(lambda: [has_ended(worker) for worker in orphans], [True] * max(len(orphans), 1))
    own_server.start()
    es = connect(own_server)
    es.index(index=name, id="k", document={"s": "aa"})
    assert es.get(index=name, id="k")["_source"] == {"s": "."}
