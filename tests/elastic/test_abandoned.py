"""Work that nobody waits for any more comes to an end."""

import httpx
import psutil
import pytest
from servers import ServerProcess, eventually

# Each of its clauses goes through every word of the index.
SLOW = {"query": {"bool": {"should": [{"fuzzy": {"o.t": f"word{n}"}} for n in range(1000)]}}}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("abandoned")) as running:
        running.client.call("PUT", "/_p/elastic/b/_doc/first", json={"o": {"t": "text"}})
        fill = """INSERT INTO b (KEY k, VALUE {"o": {"t": words}})
                  SELECT TO_STRING(n) k,
                    ARRAY "word" || TO_STRING(m * 500 + n) FOR m IN ARRAY_RANGE(0, 50) END words
                  FROM ARRAY_RANGE(0, 500) n"""
        running.client.call("POST", "/_p/query/query/service", json={"statement": fill})
        yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()


def wait_until(server, *, idle):
    eventually(lambda: psutil.Process(server.process.pid).cpu_percent(0.3) < 5, idle, seconds=20)


@pytest.mark.parametrize("path", ["_search", "_search?scroll=1m", "_count"])
def test_a_search_stops_when_its_client_leaves(busy, path):
    with pytest.raises(httpx.ReadTimeout):
        busy.client.http.post(f"/_p/elastic/b/{path}", json=SLOW, timeout=0.5)
    wait_until(busy, idle=True)


def test_a_cancelled_task_stops_its_search(busy):
    task = busy.client.call("POST", "/_p/elastic/b/_delete_by_query?wait_for_completion=false", json=SLOW)
    path = f"/_p/elastic/_tasks/{task['task']}"
    wait_until(busy, idle=False)
    busy.client.call("POST", f"{path}/_cancel")
    wait_until(busy, idle=True)
    ended = busy.client.call("GET", path)
    assert (ended["completed"], ended["task"]["cancelled"]) == (True, True)
    assert ended["error"]["type"] == "task_cancelled_exception"


def test_a_search_stops_at_its_timeout(busy):
    reply = busy.client.call("POST", "/_p/elastic/b/_search", json=SLOW | {"timeout": "50ms"})
    assert (reply["timed_out"], reply["hits"]["hits"]) == (True, [])
    wait_until(busy, idle=True)
    for path in ("_search?allow_partial_search_results=false&", "_search?scroll=1m&", "_count?"):
        late = busy.client.http.post(f"/_p/elastic/b/{path}timeout=50ms", json=SLOW)
        assert (late.status_code, late.json()["error"]["type"]) == (504, "search_timeout_exception")
