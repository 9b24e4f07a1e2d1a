"""What the benchmarks share: servers with default settings, loading, timing, and the table of results."""

import csv
import json
import sys
import tempfile
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pycurl
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "tests"), str(ROOT / "examples")]

from datasets import IP_RANGES  # noqa: E402
from postgres import Postgres  # noqa: E402
from servers import ServerProcess  # noqa: E402


@contextmanager
def tidemill(*arguments):
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder), *arguments) as server:
        yield server


@contextmanager
def postgresql():
    """A connection to a fully durable server, given the memory that a careful administrator would."""
    with (
        Postgres(shared_buffers="1GB", work_mem="64MB", max_wal_size="8GB") as server,
        psycopg.connect(server.url, autocommit=True) as connection,
    ):
        yield connection


def another(connection):
    return psycopg.connect(connection.info.dsn, password=connection.info.password, autocommit=True)


class Link:
    """One kept-alive connection through libcurl, which is to HTTP what libpq is to PostgreSQL."""

    def __init__(self, server, port):
        self._address, self._curl, self._target = f"http://127.0.0.1:{port}", pycurl.Curl(), None
        self._method = None
        login = b64encode(f"{server.client.user}:{server.client.password}".encode()).decode()
        headers = [f"Authorization: Basic {login}", "Content-Type: application/json", "Expect:"]
        self._curl.setopt(pycurl.HTTPHEADER, headers)
        self._curl.setopt(pycurl.PROXY, "")

    def send(self, path, body=None, also_accepting=None, method=None):
        """With a body it is a POST, and otherwise a GET, unless a method is given."""
        curl = self._curl
        if method != self._method:
            curl.setopt(pycurl.CUSTOMREQUEST, method)
            self._method = method
        if path != self._target:
            curl.setopt(pycurl.URL, self._address + path)
            self._target = path
        curl.setopt(*((pycurl.HTTPGET, 1) if body is None else (pycurl.POSTFIELDS, body)))
        content = curl.perform_rb()
        status = curl.getinfo(pycurl.RESPONSE_CODE)
        assert status < 300 or status == also_accepting, content
        return content


def real_ranges():
    """All public IPv4 ranges, as (key, document) pairs."""
    with IP_RANGES.fetch().open() as file:
        for n, (first, last, country) in enumerate(csv.reader(file)):
            yield f"r{n:07}", {"country": country, "from": first, "to": last}


def load(server, keyspace, documents):
    """Import (key, document) pairs with the command line, and return how long that took."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps({"id": key, **document}) + "\n" for key, document in documents)
        file.flush()
        return timed(lambda: server.run("import", file.name, keyspace, "--key", "id", check=True))


def copy(connection, table, documents):
    """The same pairs, in a new table (key text, body jsonb)."""
    connection.execute(f"CREATE TABLE {table} (key text PRIMARY KEY, body jsonb)")
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as rows:
        for key, document in documents:
            rows.write_row((key, json.dumps({"id": key, **document})))
    connection.execute(f"VACUUM ANALYZE {table}")
    connection.execute("CHECKPOINT")


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def cpu_seconds(pid):
    """Of a process and all that it started."""
    total, process = 0, psutil.Process(pid)
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def latencies(seconds):
    return f"p50 {percentile(seconds, 0.5) * 1000:.2f} ms, p99 {percentile(seconds, 0.99) * 1000:.2f} ms"


class PeakMemory:
    """The most that a server and its workers held together while the block ran."""

    def __init__(self, server):
        self.megabytes = 0
        self._process, self._over = psutil.Process(server.process.pid), threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def _watch(self):
        while True:
            with suppress(psutil.NoSuchProcess):
                family = [self._process, *self._process.children(recursive=True)]
                self.megabytes = max(self.megabytes, sum(p.memory_info().rss for p in family) >> 20)
            if self._over.wait(0.2):
                return

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()


def show(title, columns, rows):
    table = Table(*columns, title=title, title_justify="left")
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=150).print(table)
