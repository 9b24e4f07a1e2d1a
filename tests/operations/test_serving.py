"""TLS, connections, private files, metrics, probes and logs."""

import asyncio
import json
import random
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress

import apsw
import httpx
import pytest
import trustme
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from elasticsearch import Elasticsearch
from handlers import Project
from kv.wire import Wire, packet
from prometheus_client.parser import text_string_to_metric_families
from servers import PASSWORD, USER, ServerProcess, eventually

from tidemill.api import listening
from tidemill.api.kv.codes import Op, Status
from tidemill.api.ports import free_port_offset
from tidemill.client import Client
from tidemill.documents.mutations import Put
from tidemill.server import KV_TLS_PORT, Options, serve
from tidemill.store import StoreUnavailable


def certify(folder, name):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return str(folder / "ca.pem"), str(folder / "server.pem")


def tls_server(folder, certificate):
    """One whose key-value port for TLS is free too."""
    while True:
        server = ServerProcess(folder, "--tls-cert", certificate)
        with suppress(OSError), socket.create_server(("127.0.0.1", KV_TLS_PORT + server.offset)):
            return server


def test_real_clients_over_tls(tmp_path):
    authority, certificate = certify(tmp_path, "127.0.0.1")
    with tls_server(tmp_path, certificate) as server:
        url, trust = server.url.replace("http", "https"), ssl.create_default_context(cafile=authority)
        client = Client(url, USER, PASSWORD, trust)
        client.ensure("b")
        client.call(
            "PUT", "/_p/views/b/_design/d", json={"views": {"v": {"map": "function (d) { emit(d.n) }"}}}
        )
        client.close()

        login = ClusterOptions(PasswordAuthenticator(USER, PASSWORD, cert_path=authority))
        cluster = Cluster(f"couchbases://127.0.0.1:{KV_TLS_PORT + server.offset}", login)
        big = {"n": 1, "text": "x" * 3_000_000}
        cluster.bucket("b").default_collection().upsert("k", big)
        assert cluster.bucket("b").default_collection().get("k").value == big
        assert list(cluster.query("SELECT RAW n FROM b")) == [1]
        assert [row.id for row in cluster.bucket("b").view_query("d", "v")] == ["k"]
        assert [it["name"] for it in cluster.buckets().get_all_buckets()] == ["b"]
        assert cluster.eventing_functions().get_all_functions() == []
        cluster.close()

        elastic = f"https://127.0.0.1:{server.ports.elastic}"
        with Elasticsearch(elastic, basic_auth=(USER, PASSWORD), ca_certs=authority) as es:
            assert es.get(index="b", id="k")["_source"] == big

        server.env["XDG_STATE_HOME"] = str(tmp_path / "another machine")
        assert USER in server.run("--url", url, "--ca-cert", authority, "user", "list").stdout
        assert "--ca-cert" in server.run("--url", url, "user", "list").stderr
        for port in server.ports[:-1]:
            with pytest.raises(httpx.TransportError):
                httpx.get(f"http://127.0.0.1:{port}", trust_env=False, verify=False)
    assert "Traceback" not in server.log.read_text()


def test_local_commands_trust_their_server_whatever_its_name(tmp_path):
    authority, certificate = certify(tmp_path, "db.example")
    with tls_server(tmp_path, certificate) as server:
        assert USER in server.run("user", "list").stdout
        [login] = (tmp_path / "state").rglob("*.json")
        assert "PRIVATE" not in login.read_text()
    with pytest.raises(listening.CannotListen, match="belong together"):
        listening.tls_context(authority, certificate)


def test_only_loopback_goes_without_tls():
    for host in ("127.0.0.1", "127.0.0.2", "::1", "localhost"):
        listening.require_loopback(host)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "db.example"):
        with pytest.raises(listening.CannotListen, match="--allow-plaintext"):
            listening.require_loopback(host)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A server with few connections and JSON logs, in a data folder that anybody may enter."""
    server = ServerProcess(tmp_path_factory.mktemp("small"), "--max-connections", "2", "--log-format", "json")
    server.data.mkdir(mode=0o755)
    with server:
        yield server


def test_every_port_refuses_connections_over_the_limit(small):
    def answer(port):
        if port == small.ports.kv:
            with Wire(port) as wire:
                [reply] = wire.exchange(packet(Op.NOOP))
                return reply.status == Status.BUSY, reply.value.decode()
        reply = httpx.get(f"http://127.0.0.1:{port}", trust_env=False, verify=False)
        return reply.status_code == 503, reply.text

    for port in small.ports:
        with ExitStack() as held:
            for _ in range(2):
                held.enter_context(socket.create_connection(("127.0.0.1", port)))
            refused, reason = answer(port)
            assert refused
            assert "limit of 2 connections" in reason
        eventually(lambda: answer(port)[0], False)  # noqa: B023


def test_files_are_private_and_logs_are_structured(small):
    small.client.call("PUT", "/settings/rbac/users/local/ann", data={"password": "ann's secret"})
    files = [*small.data.rglob("*"), *(small.folder / "state").rglob("*.json")]
    assert [path for path in files if path.stat().st_mode & 0o077] == []
    assert not any(b"ann's secret" in path.read_bytes() for path in [*files, small.log] if path.is_file())
    event = [json.loads(line) for line in small.log.read_text().splitlines()][-1]
    assert event.items() >= {"level": "info", "message": "Saved a user", "account": "ann", "by": USER}.items()


def test_metrics(client, bucket, new_user, http):
    project = Project(client, bucket)
    project.deploy(
        "function OnUpdate(doc) { if (doc.bad) throw 'no'; createTimer(f, new Date(4e12), null, 1) }"
        "function f() {}"
    )
    project.load("src", {"good": {}, "bad": {"bad": True}})
    project.settle()
    project.call("POST", "/pause")
    eventually(lambda: project.status()["composite_status"], "paused")
    project.put("src/later", {})
    watcher = new_user("external_stats_reader")
    text = http.get("/metrics", auth=watcher).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == "tidemill_" + name and s.labels.items() >= labels.items()
        )

    assert [total(f"function_{name}", function=bucket) for name in ("backlog", "timers", "dead_letters")] == [
        1
    ] * 3
    assert total("function_invocations_total", function=bucket, outcome="failure") == 1
    assert total("changes_total", keyspace=project.keyspace("src")) == 3
    assert total("backlog", keyspace=project.keyspace("src")) == 1
    assert total("commit_seconds_bucket", le="+Inf") == total("commit_seconds_count") > 0
    assert total("http_requests_total", port="management", status="200") > 0
    assert http.get(f"/pools/default/buckets/{bucket}", auth=watcher).status_code == 403
    project.call("POST", "/undeploy")


@pytest.fixture
async def embedded(tmp_path):
    async with serve(Options(tmp_path, port_offset=free_port_offset(), password=PASSWORD)) as server:
        url = f"http://127.0.0.1:{server.ports.management}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60) as http:
            yield server, http


async def test_a_server_without_its_store_is_alive_but_not_ready(embedded, monkeypatch):
    server, http = embedded

    async def statuses():
        return [(await http.get(f"/tidemill/{probe}")).status_code for probe in ("health", "ready")]

    def unavailable():
        raise StoreUnavailable("gone")

    assert await statuses() == [200, 200]
    monkeypatch.setattr(server.database.store, "_short_snapshot", unavailable)
    assert await statuses() == [200, 503]
    assert "tidemill_connections" in (await http.get("/metrics", auth=(USER, PASSWORD))).text


@pytest.mark.parametrize("path", ["/tidemill/backup", "/_p/query/query/service?statement=SELECT+*+FROM+b"])
async def test_a_client_that_stops_reading_does_not_hold_the_log(embedded, monkeypatch, path):
    server, http = embedded
    database, chance = server.database, random.Random(1)
    monkeypatch.setattr(listening, "STALLED_SECONDS", 1)
    await database.catalog.create_bucket("b")
    [collection] = database.catalog.collections.values()
    await database.mutate(
        collection, [Put(str(n), b'"%b"' % chance.randbytes(10_000).hex().encode()) for n in range(2000)]
    )
    watcher = apsw.Connection(str(database.store.path))

    def log_is_held():
        return watcher.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]

    async with http.stream("GET", path, auth=(USER, PASSWORD)) as reply:
        await database.mutate(collection, [Put("later", b"1")])
        assert log_is_held()
        await asyncio.to_thread(eventually, log_is_held, 0)
        with pytest.raises(httpx.TransportError):
            await reply.aread()
    watcher.close()


def test_serving_does_not_load_the_client_or_the_metrics_library():
    script = "import sys, tidemill.cli.main, tidemill.cli.serve, tidemill.server; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"httpx", "prometheus_client", "psycopg"} & set(loaded)
