import json
import lzma
import socket
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import postgres
import psycopg
import pytest
from faults.receiver import Receiver
from faults.rigged import RiggedServer
from formats.make_fixture import (
    CLERK,
    DESIGN,
    ES,
    FEED,
    LONG,
    ODD_JSON,
    ORDERS,
    READER,
    SCORER,
    YEAR_2100,
    deploy_sender,
)
from handlers import API, Project
from servers import ServerProcess, eventually

from tidemill.client import collection_path, document_path
from tidemill.store import StoreError
from tidemill.store.interface import FORMAT_VERSION
from tidemill.store.opening import open_store
from tidemill.store.sqlite.store import DATABASE_NAME

pytestmark = pytest.mark.skipif(postgres.EVERYWHERE, reason="These are about the data folder")


def unpacked(folder, version=FORMAT_VERSION):
    server = ServerProcess(folder)
    server.data.mkdir(mode=0o700)
    fixture = Path(__file__).with_name(f"store-{version}.db.xz")
    (server.data / DATABASE_NAME).write_bytes(lzma.decompress(fixture.read_bytes()))
    return server


def restored(folder):
    server = ServerProcess(folder)
    run = server.run("restore", Path(__file__).with_name("backup-1"), "--data", server.data)
    assert run.returncode == 0, run.stderr
    return server


def on_postgres(folder):
    if not postgres.programs():
        pytest.skip(postgres.MISSING)
    return ServerProcess(folder, env={"TIDEMILL_STORE": database_of_format_1()})


def database_of_format_1():
    url = postgres.shared().new_database()
    dump = lzma.decompress(Path(__file__).with_name("postgres-1.sql.xz").read_bytes())
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(dump)
    return url


OLD_STORES = {
    **{f"folder {version}": partial(unpacked, version=version) for version in range(1, FORMAT_VERSION + 1)},
    "backup 1": restored,
    "PostgreSQL 1": on_postgres,
}


@pytest.fixture(scope="module", params=OLD_STORES)
def old(request, tmp_path_factory):
    """A server on the store that an earlier run left, for every format that there has been."""
    with OLD_STORES[request.param](tmp_path_factory.mktemp("old")) as server:
        yield Project(server.client, "kept")
    assert "Traceback" not in server.log.read_text(), server.log.read_text()


def test_documents(old):
    odd = old.client.call("GET", document_path("kept", "odd"))
    assert (odd["json"].encode(), odd["xattrs"]) == (ODD_JSON, {"tag": "blue"})
    assert old.client.get("kept", "binary") == b"\0\xff\x1e"
    assert old.client.call("GET", document_path("kept", "expiring"))["meta"]["expiration"] == YEAR_2100
    assert int(old.client.call("POST", document_path("kept", "new"), json=1)["cas"]) > int(odd["meta"]["cas"])


def test_users(old):
    assert old.client.http.get(document_path("kept", "odd"), auth=READER).status_code == 200
    assert old.client.http.delete(document_path("kept", "odd"), auth=READER).status_code == 403


def test_a_function_goes_on_with_its_timers_letters_and_log(old):
    assert "the first order" in old.log()
    assert "cannot invoice bad" in old.letters()["bad"]["error"]
    timers = old.call("GET", "/timers")["timers"]
    assert sorted(timer["context"]["id"] for timer in timers) == ["later", "never"]
    old.put("aux/mended", True)
    old.call("POST", "/dead-letters/replay")
    old.load("src", {"later": {"remind": 1}, "undo": {"cancel": "never"}})
    old.expect("dst/reminded later", True)
    old.expect("dst/invoiced", {"count": ORDERS + 5})
    assert (old.get("dst/cancelled"), old.stats()["timers"], old.letters()) == (True, 0, {})


def test_a_paused_function_still_gets_its_tombstone(old):
    assert old.get("src/o1") is old.get("aux/deleted o1") is None
    old.client.call("POST", f"{API}/functions/watcher/resume")
    old.expect("aux/deleted o1", True)
    old.put("src/brief", {})
    old.delete("src/brief")
    old.put("src/brief", {})
    old.expect("aux/deleted brief", True)
    assert old.client.call("GET", f"{API}/stats/watcher")["execution_stats"]["on_delete_success"] == 2


def test_an_index_and_a_view_take_new_writes(old):
    def sums():
        rows = old.client.call("GET", f"{DESIGN}/_view/v?group=true")["rows"]
        return {row["key"]: row["value"] for row in rows}

    expected = {f"c{city}": sum(range(city, ORDERS, 3)) - (city == 1) for city in range(3)}
    assert (
        old.client.call("GET", f"{DESIGN}/_view/v?stale=ok&reduce=false&limit=0")["total_rows"] == ORDERS - 1
    )
    assert sums() == expected
    search = "SELECT RAW twice(n) FROM src WHERE n < 4 ORDER BY n"
    assert "by_n" in json.dumps(old.query(f"EXPLAIN {search}"))
    assert old.query(search) == [0, 4, 6]
    old.delete("src/o3")
    assert old.query(search) == [0, 4]
    assert sums() == expected | {"c0": expected["c0"] - 3}


def test_templates_pipelines_scripts_and_enrich_tables(old):
    enriched = {"from": "PDX", "origin": {"code": "PDX", "name": "Portland"}, "seen": 1}
    assert old.client.get("trips", "old") == enriched
    for index in ("trips", "trips-new"):
        old.client.call("PUT", f"{ES}/{index}/_doc/new", json={"from": "PDX"})
        assert old.client.get(index, "new") == enriched
        assert (
            old.client.http.put(f"{ES}/{index}/_doc/bad", json={"from": "PDX", "km": "far"}).status_code
            == 400
        )


@pytest.fixture(scope="module", params=range(2, FORMAT_VERSION + 1))
def newer(request, tmp_path_factory):
    """A server on each store that also holds what format 2 added."""
    with unpacked(tmp_path_factory.mktemp("newer"), request.param) as server:
        yield server
    assert "Traceback" not in server.log.read_text(), server.log.read_text()


@pytest.fixture
def more(newer):
    return Project(newer.client, "more")


def test_a_compressed_body_a_scoped_role_and_an_api_key(more):
    def read(collection, key, **login):
        return more.client.http.get(document_path(more.keyspace(collection), key), **login)

    assert json.loads(read("aux", "long", auth=CLERK).json()["json"]) == LONG
    assert read("src", "a", auth=CLERK).status_code == 403
    key = {"Authorization": f"ApiKey {more.get('aux/api key')}"}
    assert read("src", "a", auth=None, headers=key).status_code == 200


def test_a_paused_function_gets_the_history_that_it_held(more):
    assert more.get("dst/trail a") == [[None, 1]]
    more.client.call("POST", f"{API}/functions/trail/resume")
    more.expect("dst/trail a", [[None, 1], [1, 2], [2, 3]])


def test_a_retry_runs_before_the_changes_that_waited_for_it(more):
    more.expect("dst/retried", [1, 2, 3])


def test_waiting_sends_leave_in_order_and_one_that_was_given_up_is_replayed(more):
    def received():
        return receiver.messages().get("a")

    receiver = Receiver(0)
    more.client.call("POST", f"{API}/config", json={"enable_curl": True})
    deploy_sender(more, receiver)
    eventually(received, [2, 3])
    more.client.call("POST", f"{API}/functions/sender/dead-letters/replay")
    eventually(received, [2, 3, 1])
    more.client.call("POST", f"{API}/functions/sender/pause")


def test_subscriptions_keep_their_place_filter_and_letters(more):
    def numbers(changes):
        return [change["document"]["n"] for change in changes if change.get("id") == "a"]

    assert more.client.call("GET", FEED)["filter"] == "document.n != 2"
    stream = more.client.http.get(f"{collection_path('more.s.src')}/changes?subscription=feed&follow=false")
    assert numbers(map(json.loads, stream.text.splitlines())) == [1, 3]
    assert numbers(more.client.call("POST", f"{SCORER}/batch", json={})["changes"]) == [2, 3]
    [letter] = more.client.call("GET", f"{SCORER}/dead-letters")["dead_letters"]
    assert letter["error"] == "no model"


def test_materialized_views_and_a_module_take_new_writes(more):
    assert more.get("by_city/Portland") == {"name": "Portland", "total": 3, "most": 3}
    more.put("src/b", {"n": 2, "city": "pdx"})
    more.put("aux/pdx", {"code": "pdx", "name": "Stumptown"})
    assert more.query("SELECT RAW v FROM by_city v") == [{"name": "Stumptown", "total": 5, "most": 3}]
    assert more.query("SELECT RAW place.name FROM located") == ["Stumptown"] * 2
    more.expect("dst/twice b", 4)


def test_an_alias_and_a_data_stream(more):
    call = more.client.call
    assert call("PUT", f"{ES}/journal/_doc/1", json={})["_index"] == "journal-1"
    assert more.client.http.post(f"{ES}/app-web/_doc", json={"undated": True}).status_code == 400
    call("POST", f"{ES}/app-web/_doc", json={"@timestamp": "2024-03-02T12:00:00Z"})
    assert call("GET", f"{ES}/app-web/_count")["count"] == 2


def test_a_project_still_knows_what_is_its_own(newer, tmp_path):
    (tmp_path / "tidemill.toml").write_text('name = "more"')
    plan = newer.run("plan", tmp_path, "--json", "--drop-collections")
    assert plan.returncode == 0, plan.stderr
    removed = {change["name"] for change in json.loads(plan.stdout) if change["action"] == "remove"}
    assert removed == {"doubler", "more.s.by_city", "more.s.located"}


def refusal(server, *arguments):
    run = server.run("serve", "--data", server.data, *arguments, timeout=60)
    assert run.returncode == 1
    assert "Traceback" not in run.stderr
    return run.stderr


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    server = unpacked(tmp_path)
    path = server.data / DATABASE_NAME
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    assert f"format version {FORMAT_VERSION + 1}" in refusal(server)
    assert path.read_bytes() == before


def test_an_upgrade_that_is_killed_is_done_again(tmp_path):
    before = (unpacked(tmp_path, 1).data / DATABASE_NAME).read_bytes()
    server = RiggedServer(tmp_path)
    server.die_in_starting("store copied, not renamed")
    assert (server.data / DATABASE_NAME).read_bytes() == before
    assert "is sound" in server.run("check", server.data).stdout
    server.die_in_starting("contents upgraded, not committed")
    with server:
        assert Project(server.client, "kept").query("SELECT RAW COUNT(*) FROM src") == [ORDERS + 2]
    server.assert_unharmed()
    assert not list(server.data.glob("*.upgrading"))


async def test_a_database_is_not_upgraded_under_a_node_of_the_earlier_release(
    tmp_path, postgres_url, monkeypatch
):
    monkeypatch.setattr("tidemill.store.postgres.schema.LEASE_SECONDS", 0.1)
    url = database_of_format_1()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("INSERT INTO tidemill.nodes VALUES ('old', 'db7', 8091, now() + '1 hour', 0)")
        with pytest.raises(StoreError, match="One runs on db7 port 8091"):
            await open_store(tmp_path, url)
        assert connection.execute("SELECT format FROM tidemill.store").fetchone() == (1,)


def test_a_folder_takes_one_server(server):
    assert f"Another Tidemill server is using the data folder {server.data}" in refusal(server)
    assert server.client.http.get("/pools").is_success


def test_a_busy_port_is_named(tmp_path):
    server = ServerProcess(tmp_path)
    with socket.create_server(("127.0.0.1", server.ports.query)):
        assert f"port {server.ports.query}" in refusal(server)
