"""`tidemill run`: real processes that are killed, frozen and replaced, on both stores."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from servers import ServerProcess, eventually

from tidemill.client import Client
from tidemill.client.handlers import running
from tidemill.client.subscriptions import Subscription

COUNTING = """
import os, time
import tidemill
from tidemill.client.handlers import running

running.LEASE_SECONDS, running.RENEWAL_SECONDS = 1, 0.3
db = tidemill.connect()

@db.on_change("src", name="count", batch=7)
def count(changes, tx):
    seen = tx.get_many("dst", [change.id for change in changes])
    for change in changes:
        seen.setdefault(change.id, []).append(change.document)
        tx.put("dst", change.id, seen[change.id])
    tx.put("by", str(os.getpid()), True)
    time.sleep(0.01)
"""
FAILING = """
import os
import tidemill

db = tidemill.connect()

@db.on_change("{}", retries=int(os.environ.get("RETRIES", 0)), retry_seconds=2)
def flaky(change, tx):
    tx.put("{}", "out", 1 / change.document if change.attempts == 0 else change.attempts)
"""
KEYS, ROUNDS = 40, 12


@pytest.fixture
def start(tmp_path):
    """Starts `tidemill run` on some code."""
    with ExitStack() as started:

        def start(server, code, **env):
            (tmp_path / "module.py").write_text(code)
            command = [sys.executable, "-m", "tidemill", "run", str(tmp_path / "module.py")]
            process = started.enter_context(
                subprocess.Popen(command, env=server.env | env, stderr=subprocess.PIPE, text=True)
            )
            started.callback(process.kill)
            assert "is handling" in (line := process.stderr.readline()), line + process.stderr.read()
            return process

        yield start


@pytest.mark.parametrize("store", ["embedded", "postgres"])
def test_nothing_is_lost_or_repeated_when_processes_die_or_freeze(tmp_path, request, start, store):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else ""
    with ServerProcess(tmp_path, env={"TIDEMILL_STORE": url, "TIDEMILL_LEASE_SECONDS": "2"}) as server:
        client, rounds = server.client, iter(range(ROUNDS))
        for keyspace in ("src", "dst", "by"):
            client.ensure(keyspace)
        subscription = Subscription(client, "src", "count")

        def write():
            for _ in range(3):
                fill = "UPSERT INTO src (KEY TO_STRING(n), VALUE $1) SELECT n FROM ARRAY_RANGE(0, $2) n"
                client.query(fill, next(rounds), KEYS)

        def at_work():
            return standing_by.keys() & client.query("SELECT RAW TO_NUMBER(META().id) FROM `by`")

        def write_until_another_works():
            write()
            eventually(lambda: bool(at_work()))
            return standing_by.pop(min(at_work()))

        standing_by = {process.pid: process for process in (start(server, COUNTING) for _ in range(3))}
        write_until_another_works().kill()
        second = write_until_another_works()
        second.send_signal(signal.SIGSTOP)
        third = write_until_another_works()
        eventually(lambda: subscription.call("GET")["backlog"], 0)
        second.send_signal(signal.SIGCONT)
        handled = subscription.call("GET")["handled"]
        write()
        eventually(lambda: subscription.call("GET")["handled"] > handled)
        server.kill()
        server.start()
        eventually(lambda: subscription.call("GET")["backlog"], 0)

        assert client.query("SELECT RAW d FROM dst d") == [list(range(ROUNDS))] * KEYS
        for process in (second, third):
            process.terminate()
            assert process.wait(30) == 0
        status = subscription.call("GET")
        assert (status["handled"], status["failed"], status["state"]) == (KEYS * ROUNDS, 0, "stopped")
    assert "Traceback" not in server.log.read_text()


def test_a_handler_that_hangs_is_replaced_and_then_fenced(server, client, bucket, monkeypatch):
    monkeypatch.setattr(running, "LEASE_SECONDS", 1)
    monkeypatch.setattr(running, "RENEWAL_SECONDS", 0.1)
    hanging, released, stop = threading.Event(), threading.Event(), threading.Event()

    def handle(change, tx):
        is_first = not hanging.is_set()
        hanging.set()
        if is_first:
            released.wait(60)
        tx.put(bucket, "out", "late" if is_first else "in time")

    client.put(bucket, "k", 1)
    with ExitStack() as cleanup:
        threads = cleanup.enter_context(ThreadPoolExecutor(2))
        cleanup.callback(stop.set)
        cleanup.callback(released.set)
        for _ in range(2):
            db = Client(server.url, client.user, client.password)
            db.on_change(bucket, timeout=0.2)(handle)
            threads.submit(db.run, stop).add_done_callback(lambda _, db=db: db.close())
            assert hanging.wait(30)
        eventually(lambda: client.get(bucket, "out"), "in time")
    assert (client.get(bucket, "out"), Subscription(client, bucket, "handle").call("GET")["handled"]) == (
        "in time",
        1,
    )


def test_a_handler_is_managed_as_a_function(server, client, bucket, start):
    def function(*arguments):
        return server.run("function", *arguments, check=True).stdout

    process, name = start(server, FAILING.format(bucket, bucket)), f"{bucket}._default._default/flaky"
    subscription = Subscription(client, bucket, "flaky")
    client.put(bucket, "k", 0)
    assert "flaky failed on 'k'" in process.stderr.readline()
    [row] = [it for it in json.loads(function("list", "--json")) if it["source"].startswith(bucket)]
    assert (row["name"], row["language"], row["state"], row["dead_letters"]) == (
        "flaky",
        "python",
        "running",
        1,
    )
    [letter], _ = subscription.dead_letters()
    assert "1 / change.document" in function("dead-letters", "show", name, letter["id"])

    function("pause", name)
    function("dead-letters", "replay", name, "--all")
    assert (subscription.call("GET")["retries"], client.get(bucket, "out")) == (1, None)
    subscription.step("resume")
    eventually(lambda: client.get(bucket, "out"), 1)
    assert "is running" in server.run("function", "delete", name).stderr
    function("delete", name, "--force")
    assert process.wait(30) == 1
    assert "Subscription 'flaky' is not found" in process.stderr.read()


def test_a_handler_s_place_and_retries_move_to_postgres(tmp_path, postgres_url, start):
    code = FAILING.format("src", "dst")
    with ServerProcess(tmp_path, env={"TIDEMILL_STORE": ""}) as old:
        old.client.ensure("src")
        old.client.ensure("dst")
        old.client.put("src", "k", 0)
        process = start(old, code, RETRIES="1")
        assert "tried again in 2 s" in process.stderr.readline()
        process.terminate()
        process.wait()
    old.run("migrate", "--data", old.data, "--store", postgres_url, check=True)
    with ServerProcess(tmp_path / "new", "--store", postgres_url) as new:
        start(new, code, RETRIES="1")
        eventually(lambda: new.client.get("dst", "out"), 1)
        status = Subscription(new.client, "src", "flaky").call("GET")
        assert [status[name] for name in ("handled", "failed", "retries", "backlog")] == [1, 1, 0, 0]
