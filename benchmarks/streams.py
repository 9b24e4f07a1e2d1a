"""The change stream and Python handlers: their rates, and what idle streams cost."""

import argparse
import resource
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack

from harness import cpu_seconds, latencies, load, show, tidemill, timed

from tidemill.client import collection_path
from tidemill.client.subscriptions import Subscription

HANDLER = """
import tidemill

db = tidemill.connect()

def score(change, tx):
    tx.put("{name}", change.id, {{"risk": change.document["total"] % 7}})

def score_all(changes, tx):
    for change in changes:
        score(change, tx)

db.on_change("orders", name="{name}", batch={batch})(score_all if {batch} else score)
"""


def orders(count):
    return (
        (f"o{n:08}", {"customer": f"c{n % 5000}", "total": n % 997, "status": "paid"}) for n in range(count)
    )


def stream_rates(client, count):
    def over_http(expected, **params):
        params |= {"since": "start", "follow": False}
        with client.stream("GET", f"{collection_path('orders')}/changes", params=params) as reply:
            assert sum(chunk.count(b"\n") for chunk in reply.iter_bytes()) > expected

    def in_python():
        assert sum(1 for _ in client.changes("orders", since="start", follow=False)) == count

    yield "Stream, JSON Lines", timed(lambda: over_http(count))
    yield (
        "Stream, a filter that passes 1 in 997",
        timed(lambda: over_http(count // 997, filter="document.total = 0")),
    )
    yield "Stream, the Python iterator", timed(in_python)


def handler_seconds(server, name, batch, count):
    """From when its process has started until all is committed: the time, and each side's CPU time."""
    server.client.ensure(name)
    (file := server.folder / f"{name}.py").write_text(HANDLER.format(name=name, batch=batch))
    subscription = Subscription(server.client, "orders", name)
    command = [sys.executable, "-m", "tidemill", "run", file]
    with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "is handling" in process.stderr.readline()
            pids = server.process.pid, process.pid
            started, before = time.perf_counter(), list(map(cpu_seconds, pids))
            while subscription.call("GET")["backlog"]:
                assert process.poll() is None
                time.sleep(0.05)
            seconds = time.perf_counter() - started
            used = [cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True)]
        finally:
            process.terminate()
    assert server.client.query(f"SELECT RAW COUNT(*) FROM {name}") == [count]
    subscription.call("DELETE")
    return seconds, *used


def delays(client):
    client.ensure("live")
    with client.changes("live") as changes:
        return [timed(lambda n=n: (client.put("live", "k", n), next(changes))) for n in range(200)]


def cpu_share(server, streams, seconds):
    login = b64encode(f"{server.client.user}:{server.client.password}".encode()).decode()
    request = (
        f"GET {collection_path('orders')}/changes HTTP/1.1\r\nHost: t\r\nAuthorization: Basic {login}\r\n\r\n"
    )
    with ExitStack() as connections:
        for _ in range(streams):
            connection = connections.enter_context(
                socket.create_connection(("127.0.0.1", server.ports.management))
            )
            connection.sendall(request.encode())
            assert b" 200 " in connection.recv(4096)
        time.sleep(2)
        before = cpu_seconds(server.process.pid)
        time.sleep(seconds)
        return (cpu_seconds(server.process.pid) - before) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--idle-seconds", type=float, default=10)
    options = parser.parse_args()
    count, (_, most_files) = options.documents, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (options.streams + 1000, most_files))
    with tidemill() as server:
        load(server, "orders", orders(count))
        rows = [
            [name, f"{count / seconds:,.0f} changes/s"]
            for name, seconds in stream_rates(server.client, count)
        ]
        for form, batch in ("batches", True), ("singles", False):
            seconds, *used = handler_seconds(server, form, batch, count)
            cpu = " + ".join(f"{each / count * 1e6:.1f}" for each in used)
            rows.append(
                [
                    f"Python handler, {form}",
                    f"{count / seconds:,.0f} changes/s; {cpu} µs of CPU each (server + handler)",
                ]
            )
        rows.append(["From a put until the Python iterator has it", latencies(delays(server.client))])
        for streams in (0, options.streams):
            share = cpu_share(server, streams, options.idle_seconds)
            rows.append([f"The server with {streams} idle streams", f"{share:.2%} of a core"])
    show(f"{count:,} documents; each handler writes one for each change", ["Work", "Result"], rows)


if __name__ == "__main__":
    main()
