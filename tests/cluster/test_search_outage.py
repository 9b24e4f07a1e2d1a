"""A search that loses the database halfway."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
from servers import PASSWORD, USER, eventually

END_WAITING = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


def test_it_gets_an_error_that_clients_retry(start_node, postgres_url):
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
