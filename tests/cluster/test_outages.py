"""Requests that lose the database halfway. `start_node` checks that no node logs that as a bug."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import postgres
import psutil
import psycopg
import pytest
from kv.wire import Wire, upsert
from servers import PASSWORD, USER, eventually

from tidemill.api.kv.codes import Status
from tidemill.store.postgres.membership import LEASE_SECONDS

pytestmark = pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)

END_WAITING = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'
"""
STALL_COMMITS = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON tidemill.documents INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION stall()
"""
STALLED = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def test_a_search_gets_an_error_that_clients_retry(start_node, postgres_url):
    url = f"http://127.0.0.1:{start_node(postgres_url).ports.elastic}"
    with (
        httpx.Client(base_url=url, auth=(USER, PASSWORD), timeout=60) as http,
        psycopg.connect(postgres_url, autocommit=True) as blocker,
        psycopg.connect(postgres_url, autocommit=True) as ender,
        ThreadPoolExecutor(1) as thread,
    ):
        http.put("/logs/_doc/1", json={"n": 1}).raise_for_status()
        with blocker.transaction():
            blocker.execute("LOCK tidemill.documents")
            search = thread.submit(http.get, "/logs/_search")
            eventually(lambda: ender.execute(END_WAITING) and search.done())
        assert search.result().status_code == 503
        assert http.get("/logs/_count").json()["count"] == 1


def write_by_rest(node):
    path = "/pools/default/buckets/rest/scopes/_default/collections/_default/docs/k"
    reply = node.client.http.post(path, data={"value": "{}"})
    return reply.status_code == 500, reply.text


def write_by_query(node):
    reply = node.client.http.post(
        "/_p/query/query/service", data={"statement": 'UPSERT INTO q VALUES ("k", {})'}
    )
    return reply.status_code == 500, reply.text


def write_by_elastic(node):
    reply = node.client.http.put("/_p/elastic/elastic/_doc/k", json={})
    return reply.status_code == 500, reply.text


def write_by_kv(node):
    with Wire(node.ports.kv) as wire:
        [reply] = wire.log_in("kv").exchange(upsert(b"k", b"{}"))
    return reply.status == Status.INTERNAL, reply.value.decode()


def test_a_write_of_unknown_outcome_gets_an_error_that_clients_do_not_retry(start_node):
    writes = {"rest": write_by_rest, "q": write_by_query, "elastic": write_by_elastic, "kv": write_by_kv}
    with postgres.Postgres(durable=False) as database, ThreadPoolExecutor(len(writes)) as threads:
        nodes = [start_node(database.url) for _ in writes]  # a node's writes would wait for each other
        for bucket in writes:
            nodes[0].client.ensure(bucket)
        with psycopg.connect(database.url, autocommit=True) as direct:
            direct.execute(STALL_COMMITS)
            replies = list(map(threads.submit, writes.values(), nodes))
            eventually(lambda: direct.execute(STALLED).fetchone(), (len(writes),))
        database.stop("immediate")
        for reply in replies:
            is_final, text = reply.result()
            assert is_final and "may or may not have been stored" in text, text
        for node in nodes:
            node.kill()


def test_an_export_that_breaks_off_cannot_pass_for_a_whole_one(start_node):
    with postgres.Postgres(durable=False) as database:
        node = start_node(database.url)
        node.client.ensure("b")
        fill = (
            'INSERT INTO b (KEY TO_STRING(n), VALUE REPEAT("x", 100000)) SELECT n FROM ARRAY_RANGE(0, 400) n'
        )
        node.client.call("POST", "/_p/query/query/service", json={"statement": fill})
        path = "/pools/default/buckets/b/scopes/_default/collections/_default/export"
        with node.client.http.stream("GET", path) as export:
            assert export.status_code == 200
            database.stop("immediate")
            with pytest.raises(httpx.TransportError):
                export.read()
        eventually(lambda: "export failed: PostgreSQL" in node.log.read_text())
        node.kill()


def test_with_the_database_frozen_a_node_refuses_queries_and_still_stops(start_node):
    with postgres.Postgres(durable=False) as database:
        node = start_node(database.url)
        node.client.ensure("b")
        postmaster = psutil.Process(database.pid)
        postmaster.suspend()
        frozen = [postmaster, *postmaster.children()]
        try:
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            time.sleep(LEASE_SECONDS + 1)
            assert node.client.http.get("/_p/elastic/b/_count").status_code == 503
            assert node.stop() == 1
            assert "did not stop within 25 seconds" in node.log.read_text()
        finally:
            for process in frozen:
                with suppress(psutil.NoSuchProcess):
                    process.resume()
