"""Aliases, rollover, and the routes that list what there is."""

import pytest
from servers import PASSWORD


def ids(reply):
    return sorted(hit["_id"] for hit in reply["hits"]["hits"])


@pytest.fixture
def pair(es, name):
    for index in (f"{name}-1", f"{name}-2"):
        for n in (1, 2):
            es.index(index=index, id=f"{index[-1]}.{n}", document={"n": n})
    return f"{name}-1", f"{name}-2"


def test_an_alias_reads_its_indices_through_their_filters(es, name, pair):
    es.indices.put_alias(index=pair[0], name=name, filter={"term": {"n": 1}})
    es.indices.put_alias(index=pair[1], name=name)
    es.indices.put_alias(index=pair[0], name=f"{name}.two", filter={"term": {"n": 2}})
    assert ids(es.search(index=name)) == ["1.1", "2.1", "2.2"]
    assert ids(es.search(index=f"{name},{name}.two")) == ["1.1", "1.2", "2.1", "2.2"]
    assert es.count(index=f"{name}.t*")["count"] == 1
    assert es.count(index=f"{name}.two,{pair[0]}")["count"] == 2
    assert es.delete_by_query(index=f"{name}.two", query={"match_all": {}})["deleted"] == 1
    assert es.indices.get_alias(name=name).body == {
        pair[0]: {"aliases": {name: {"filter": {"term": {"n": 1}}}}},
        pair[1]: {"aliases": {name: {}}},
    }


def test_writes_go_to_the_write_index(es, name, pair, refusal):
    es.indices.put_alias(index=list(pair), name=name)
    assert refusal(es.index, index=name, document={}) == (400, "illegal_argument_exception")
    assert refusal(es.get, index=name, id="1.1") == (400, "illegal_argument_exception")
    es.indices.put_alias(index=pair[1], name=name, is_write_index=True)
    assert es.index(index=name, document={"new": 1}, require_alias=True)["_index"] == pair[1]
    assert es.update(index=name, id="2.1", doc={"n": 5})["result"] == "updated"
    es.ingest.put_pipeline(id=name, processors=[{"set": {"field": "_index", "value": name}}])
    assert es.index(index=pair[0], document={"moved": 1}, pipeline=name)["_index"] == pair[1]
    assert "moved" in es.indices.get_mapping(index=pair[1])[pair[1]]["mappings"]["properties"]
    for index in (pair[0], f"{name}-3"):
        assert refusal(es.index, index=index, document={"a": 1}, require_alias=True)[0] == 404
    assert not es.indices.exists(index=f"{name}-3")


def test_actions_take_effect_together_or_not_at_all(es, name, pair, refusal):
    es.indices.put_alias(index=pair[0], name=name, is_write_index=True)
    second = {"add": {"index": pair[1], "alias": name, "is_write_index": True}}
    other = {"add": {"index": pair[1], "alias": f"{name}.other"}}
    assert refusal(es.indices.update_aliases, actions=[other, second])[0] == 400
    assert not es.indices.exists_alias(name=f"{name}.other")
    assert refusal(es.indices.put_alias, index=pair[0], name=pair[1])[1] == "invalid_alias_name_exception"
    assert refusal(es.indices.put_alias, index=pair[0], name="x", filter={"nonsense": {}})[0] == 400
    assert refusal(es.indices.create, index=name)[1] == "invalid_index_name_exception"
    assert refusal(es.indices.delete, index=name)[0] == 400
    assert refusal(es.indices.delete_alias, index=pair[1], name=name)[1] == "aliases_not_found_exception"
    es.indices.update_aliases(actions=[{"remove": {"index": pair[0], "alias": name}}, second])
    assert es.get(index=name, id="2.1")["_index"] == pair[1]
    swap = [{"add": {"index": pair[1], "alias": pair[0]}}, {"remove_index": {"index": pair[0]}}]
    es.indices.update_aliases(actions=swap)
    assert ids(es.search(index=pair[0])) == ["2.1", "2.2"]
    es.indices.delete(index=pair[1])
    assert not es.indices.exists(index=name)


def test_an_alias_gives_no_right(es, server, connect, name, pair, refusal):
    es.indices.put_alias(index=pair[1], name=name)
    roles = f"data_writer[{pair[0]}]"
    server.client.call(
        "PUT", f"/settings/rbac/users/local/{name}", data={"password": PASSWORD, "roles": roles}
    )
    with connect(server, (name, PASSWORD)) as user:
        for method, more in ((user.search, {}), (user.get, {"id": "2.1"}), (user.index, {"document": {}})):
            assert refusal(method, index=name, **more)[0] == 403
        assert ids(user.search(index=f"{name}*")) == ["1.1", "1.2"]
        assert user.cat.aliases(format="json").body == []
        assert user.indices.resolve_index(name=f"{name}*")["aliases"] == []


def test_rollover_moves_the_alias_once_a_condition_is_met(es, name):
    es.indices.put_template(name=name, index_patterns=[f"{name}-*"], aliases={"{index}.own": {}})
    es.indices.create(index=f"{name}-000009", aliases={name: {"is_write_index": True}})
    es.index(index=name, document={})
    reply = es.indices.rollover(alias=name, conditions={"max_docs": 2, "max_age": "1d"})
    assert reply["conditions"] == {"[max_docs: 2]": False, "[max_age: 1d]": False}
    assert not reply["rolled_over"]
    assert not es.indices.rollover(alias=name, dry_run=True)["rolled_over"]
    assert es.indices.rollover(alias=name, conditions={"max_docs": 1})["new_index"] == f"{name}-000010"
    assert es.index(index=name, document={})["_index"] == f"{name}-000010"
    assert (es.count(index=name)["count"], es.count(index=f"{name}-000010.own")["count"]) == (2, 1)


def test_listings(es, http, name, pair):
    es.indices.put_alias(index=pair[0], name=name)
    es.indices.create(index=f"{name}-hidden", settings={"hidden": True})
    es.indices.put_index_template(name=name, index_patterns=[f"{name}.*"], priority=7)
    rows = es.cat.indices(index=f"{name}-*", format="json", h="i,docs.count,ss", s="index:desc", bytes="b")
    assert rows.body == [{"i": index, "docs.count": "2", "ss": "14"} for index in reversed(pair)]
    assert len(es.cat.indices(index=f"{name}-*", format="json", expand_wildcards="all").body) == 3
    assert http.get(f"/_cat/aliases/{name}?v&h=alias,index").text == f"alias       index\n{name} {pair[0]}\n"
    assert http.get(f"/_cat/templates/{name}").text.split() == [name, f"[{name}.*]", "7", "[]"]
    assert es.indices.resolve_index(name=f"{name}*").body == {
        "indices": [
            {"name": pair[0], "aliases": [name], "attributes": ["open"]},
            {"name": pair[1], "attributes": ["open"]},
        ],
        "aliases": [{"name": name, "indices": [pair[0]]}],
        "data_streams": [],
    }
    assert es.indices.stats(index=f"{name}-*")["_all"]["primaries"]["docs"]["count"] == 4


def test_an_unknown_route_is_named_and_logged_once(http, server):
    for path in ("/_watcher", "/_watcher", "/a/_no_such/1", "/b/_no_such/2"):
        reply = http.post(path)
        assert reply.status_code == 400
        assert reply.json()["error"] == f"no handler found for uri [{path}] and method [POST]"
    log = server.log.read_text()
    assert (log.count("POST /_watcher"), log.count("POST /*/_no_such/*")) == (1, 1)
    assert "[/_bulk] and method [DELETE]" in http.delete("/_bulk").json()["error"]


def variants(value):
    """The value with each of its parts in turn replaced by one of another kind."""
    yield from (None, 5, "x", True, [], [5], {}, {"x": []})
    for key, part in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        for variant in variants(part):
            changed = value.copy()
            changed[key] = variant
            yield changed


def test_a_malformed_definition_is_never_a_server_error(http, name, pair):
    hot = {"min_age": "1d", "actions": {"rollover": {"max_age": "1d", "max_size": "1gb"}}}
    add = {"index": pair[0], "alias": name, "filter": {"match_all": {}}, "routing": "1"}
    shape = {"lifecycle": {"data_retention": "1d"}, "settings": {"index.lifecycle.name": "x", "hidden": True}}
    template = {"index_patterns": [f"{name}.*"], "data_stream": {"hidden": False}, "template": shape}
    swaps = {
        "pipeline_substitutions": {"p": {"processors": []}},
        "index_template_substitutions": {"t": {"index_patterns": "x"}},
    }
    for method, path, body in (
        ("PUT", f"/_ilm/policy/{name}", {"policy": {"phases": {"hot": hot}}}),
        ("POST", "/_aliases", {"actions": [{"add": add}]}),
        ("POST", f"/{name}/_rollover?dry_run", {"conditions": {"max_docs": 1}}),
        ("PUT", f"/_index_template/{name}", template),
        ("POST", "/_ingest/_simulate", {"docs": [{"_index": "x", "_source": {}}], **swaps}),
    ):
        assert http.request(method, path, json=body).is_success
        for variant in variants(body):
            assert http.request(method, path, json=variant).status_code < 500, variant
    http.delete(f"/_index_template/{name}")
