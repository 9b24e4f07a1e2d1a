"""Data streams, and lifecycles that roll over and delete. The server's clock is moved, not waited for."""

from datetime import timedelta

import httpx
import pytest
from elasticsearch import helpers
from servers import ServerProcess, eventually

from tidemill import tuning
from tidemill.testing.throwaway import ThrowawayServer

DAY = timedelta(days=1)
EVENT = {"@timestamp": "2024-03-01T00:00:00Z", "level": "warn"}


@pytest.fixture(scope="module")
def site():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "LIFECYCLE_POLL_SECONDS", 0.02)
        with ThrowawayServer() as server:
            yield server


@pytest.fixture(scope="module")
def es(site, connect):
    with connect(site, (site.user, site.password)) as client:
        yield client


def stream(es, name, **template):
    es.indices.put_index_template(name=name, index_patterns=[name], data_stream={}, template=template)


def append(es, name, *keys):
    helpers.bulk(es, [{"_op_type": "create", "_id": key, **EVENT} for key in keys], index=name)


def held(es, name):
    return sorted(hit["_id"] for hit in es.search(index=name, size=100)["hits"]["hits"])


def policy(es, name, min_age, **rollover):
    phases = {"warm": {"actions": {"forcemerge": {"max_num_segments": 1}}}}
    phases["delete"] = {"min_age": min_age, "actions": {"delete": {}}}
    if rollover:
        phases["hot"] = {"actions": {"rollover": rollover}}
    es.ilm.put_lifecycle(name=name, policy={"phases": phases})


def test_a_data_stream_takes_only_new_documents_with_a_time(es, name, refusal):
    assert refusal(es.indices.create_data_stream, name=name)[0] == 400
    assert refusal(es.indices.get_data_stream, name=name) == (404, "index_not_found_exception")
    stream(es, name)
    assert refusal(es.indices.create, index=name)[0] == 400
    assert es.index(index=name, document=EVENT, require_data_stream=True)["result"] == "created"
    assert refusal(es.index, index=name, document={"level": "warn"})[1] == "document_parsing_exception"
    assert refusal(es.index, index=name, id="a", document=EVENT)[1] == "illegal_argument_exception"
    assert refusal(es.index, index=f"{name}2", document=EVENT, require_data_stream=True)[0] == 404
    assert es.update_by_query(index=name, script={"source": "ctx._source.n = 1"})["updated"] == 1
    stream(es, name, mappings={"properties": {"ip": {"type": "ip"}}})
    es.indices.rollover(alias=name)
    assert refusal(es.index, index=name, document=EVENT | {"ip": "x"})[1] == "document_parsing_exception"
    [described] = es.indices.get_data_stream(name=name)["data_streams"]
    assert (described["generation"], described["template"]) == (2, name)
    assert refusal(es.indices.delete, index=name)[0] == 400
    es.indices.delete_data_stream(name=name)
    assert not es.indices.exists(index=name)


def test_retention_deletes_what_was_written_long_enough_ago(site, es, name):
    stream(es, name, lifecycle={"data_retention": "7d"})
    append(es, name, *(f"old{n}" for n in range(30)))
    site.advance(4 * DAY)
    append(es, name, "new")
    site.advance(4 * DAY)
    eventually(lambda: held(es, name), ["new"])
    es.indices.put_data_lifecycle(name=name, data_retention="1d")
    eventually(lambda: held(es, name), [])


def test_a_streams_policy_counts_from_the_rollover(site, es, name):
    def generation():
        return es.indices.get_data_stream(name=name)["data_streams"][0]["generation"]

    policy(es, name, "1d", max_age="30d", max_docs=3)
    stream(es, name, settings={"index.lifecycle.name": name})
    append(es, name, "a", "b")
    site.advance(10 * DAY)
    append(es, name, "c")
    eventually(generation, 2)
    append(es, name, "d")
    assert held(es, name) == ["a", "b", "c", "d"]
    site.advance(2 * DAY)
    eventually(lambda: held(es, name), ["d"])
    assert generation() == 2
    site.advance(29 * DAY)
    eventually(generation, 3)
    site.advance(2 * DAY)
    eventually(lambda: held(es, name), [])


def test_a_policy_rolls_an_alias_over_and_deletes_the_old_index(site, es, name, refusal):
    policy(es, name, "2d", max_primary_shard_size="100b")
    chosen = {"index.lifecycle.name": name, "index.lifecycle.rollover_alias": name}
    es.indices.put_index_template(name=name, index_patterns=[f"{name}-*"], template={"settings": chosen})
    es.indices.create(index=f"{name}-1", aliases={name: {"is_write_index": True}})
    es.indices.create(index=f"{name}-stray")
    append(es, name, "a", "b", "c")
    eventually(lambda: list(es.indices.get(index=name)), [f"{name}-000002", f"{name}-1"])
    append(es, name, "d")
    site.advance(3 * DAY)
    eventually(lambda: list(es.indices.get(index=name)), [f"{name}-000002"])
    assert held(es, name) == ["d"]
    failing = es.ilm.explain_lifecycle(index=f"{name}-*", only_errors=True)["indices"]
    assert "rollover_alias" in failing[f"{name}-stray"]["step_info"]["reason"]
    metrics = httpx.get(f"http://127.0.0.1:{site.ports.management}/metrics", auth=(site.user, site.password))
    assert "tidemill_lifecycles_failing 1.0" in metrics.text
    assert refusal(es.ilm.delete_lifecycle, name=name)[0] == 400


def test_without_rollover_an_index_ages_from_its_creation(site, es, name):
    policy(es, name, "5d")
    for suffix in ("old", "young"):
        es.indices.create(index=f"{name}-{suffix}", settings={"index.lifecycle.name": name})
        site.advance(3 * DAY)
    eventually(lambda: list(es.indices.get(index=f"{name}-*")), [f"{name}-young"])


@pytest.mark.parametrize(
    "phases",
    [
        {"delete": {"actions": {"wait_for_snapshot": {"policy": "x"}, "delete": {}}}},
        {"delete": {"min_age": "30", "actions": {"delete": {}}}},
        {"warm": {"actions": {"delete": {}}}},
        {"hot": {"actions": {"rollover": {}}}},
    ],
)
def test_a_policy_that_would_not_be_kept_to_is_refused(es, name, refusal, phases):
    assert refusal(es.ilm.put_lifecycle, name=name, policy={"phases": phases})[0] == 400


def test_retention_goes_on_after_a_kill_and_spares_what_is_young(tmp_path, connect):
    def found(es):
        return es.count(index="app", q="level:warn")["count"]

    with ServerProcess(tmp_path, env={"TIDEMILL_LIFECYCLE_POLL_SECONDS": "0.02"}) as server:
        with connect(server) as es:
            stream(es, "app", settings={"index.lifecycle.name": "app"})
            append(es, "app", *map(str, range(6000)))
            assert found(es) == 6000
            es.indices.rollover(alias="app")
            append(es, "app", "young")
            policy(es, "app", "0s", max_age="1d")
            while es.count(index="app")["count"] == 6001:
                pass
        server.kill()
        server.start()
        with connect(server) as es:
            eventually(lambda: found(es), 1)
            assert held(es, "app") == ["young"]


def test_scrolls_hold_a_limited_number_of_bytes(es, name, refusal, monkeypatch):
    monkeypatch.setattr(tuning, "SCROLL_DISK_BYTES", 300_000)
    helpers.bulk(es, [{"t": "x" * 10_000}] * 10, index=name)
    scroll = {"index": name, "scroll": "1m", "size": 6}
    first = es.search(**scroll)["_scroll_id"]
    assert refusal(es.search, **scroll) == (429, "circuit_breaking_exception")
    assert [len(es.scroll(scroll_id=first)["hits"]["hits"]) for _ in range(2)] == [4, 0]
    es.clear_scroll(scroll_id=es.search(**scroll)["_scroll_id"])
    assert len(list(helpers.scan(es, index=name))) == 10


def test_calls_by_query_share_the_limit_of_scrolls(es, name, refusal, monkeypatch):
    monkeypatch.setattr(tuning, "SCROLL_DISK_BYTES", 100_000)
    helpers.bulk(es, [{"t": "x" * 10_000}] * 10, index=name)
    copying = {"source": {"index": name}, "dest": {"index": f"{name}-copy"}}
    assert refusal(es.reindex, **copying) == (429, "circuit_breaking_exception")
    assert refusal(es.update_by_query, index=name) == (429, "circuit_breaking_exception")
    assert [es.reindex(**copying, max_docs=4)["total"] for _ in range(2)] == [4, 4]
    assert es.delete_by_query(index=name, query={"match_all": {}})["deleted"] == 10
