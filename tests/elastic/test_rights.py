"""An index is guarded as its bucket is."""

import pytest

FORBIDDEN = (403, "security_exception")


@pytest.fixture
def writer(es, server, connect, name):
    """May read and write the index `name`, and not the one beside it."""
    for index in (name, f"{name}-secret"):
        es.index(index=index, id="k", document={"in": index})
    login = {"password": "a long password", "roles": f"data_writer[{name}]"}
    server.client.call("PUT", f"/settings/rbac/users/local/{name}", data=login)
    with connect(server, (name, login["password"])) as client:
        yield client


def test_reading_stops_at_the_bucket(es, writer, name, refusal):
    secret = f"{name}-secret"
    assert [hit["_index"] for hit in writer.search()["hits"]["hits"]] == [name]
    assert list(writer.indices.get_mapping(index=f"{name}*")) == [name]
    assert refusal(writer.get, index=secret, id="k") == refusal(writer.count, index=secret) == FORBIDDEN
    assert refusal(writer.reindex, source={"index": secret}, dest={"index": name}) == FORBIDDEN
    assert writer.mget(index=secret, ids=["k"])["docs"][0]["error"]["type"] == "security_exception"
    theirs = es.search(index=secret, scroll="1m")["_scroll_id"]
    assert refusal(writer.scroll, scroll_id=theirs)[0] == 404


def test_no_pipeline_or_script_carries_a_write_past_it(es, writer, name, refusal):
    secret = f"{name}-secret"
    es.ingest.put_pipeline(id=name, processors=[{"set": {"field": "_index", "value": "{{to}}"}}])
    assert writer.index(index=name, document={"to": name}, pipeline=name)["result"] == "created"
    for target in (secret, f"{name}-new"):
        assert refusal(writer.index, index=name, document={"to": target}, pipeline=name) == FORBIDDEN
    assert refusal(writer.update_by_query, index=name, script=f"ctx._index = '{secret}'")[0] == 400
    assert refusal(writer.delete_by_query, index=secret, query={"match_all": {}}) == FORBIDDEN
    assert list(es.indices.get_mapping(index=f"{name}-*")[secret]["mappings"]["properties"]) == ["in"]
    assert (es.count(index=secret)["count"], bool(es.indices.exists(index=f"{name}-new"))) == (1, False)


def test_definitions_are_for_administrators(writer, name, refusal):
    assert refusal(writer.ingest.put_pipeline, id=name, processors=[]) == FORBIDDEN
    assert refusal(writer.ingest.simulate, pipeline={"processors": []}, docs=[{"_source": {}}]) == FORBIDDEN
    assert refusal(writer.indices.put_settings, index=name, settings={"final_pipeline": None}) == FORBIDDEN
    assert refusal(writer.indices.delete, index=name) == FORBIDDEN
