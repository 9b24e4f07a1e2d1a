"""Roles on a part of a bucket, the narrow roles, and what belongs to one caller."""

import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.options import ClusterOptions
from handlers import API, Project
from kv.wire import Wire, packet, upsert

from tidemill.api.kv.codes import Op, Status
from tidemill.client import collection_path

QUERY, ES = "/_p/query/query/service", "/_p/elastic"
PLACES = ["_default._default", "s.mine", "s.other", "t.mine"]


@pytest.fixture
def shop(client, bucket):
    for place in PLACES:
        client.ensure(f"{bucket}.{place}")
        client.put(f"{bucket}.{place}", "k", {"place": place})
    return bucket


@pytest.fixture
def run(http):
    """A statement's rows, or the code of its error."""

    def run(statement, login=None, **options):
        reply = http.post(QUERY, json={"statement": statement}, auth=login, **options).json()
        return reply["errors"][0]["code"] if "errors" in reply else reply["results"]

    return run


def key_of(http, login, **body):
    made = http.post(f"{ES}/_security/api_key", json={"name": "key", **body}, auth=login).json()
    return {"Authorization": f"ApiKey {made['encoded']}"}


@pytest.mark.parametrize(("part", "open_to"), [("s:mine", {"s.mine"}), ("s", {"s.mine", "s.other"})])
def test_a_role_on_a_part_of_a_bucket_holds_on_every_http_api(shop, http, run, new_user, part, open_to):
    login = new_user(f"data_writer[{shop}:{part}]")
    for place in PLACES:
        keyspace, (scope, collection) = f"{shop}.{place}", place.split(".")
        index = shop if scope == "_default" else keyspace
        for method, path, body in [
            ("GET", collection_path(keyspace), None),
            ("GET", collection_path(keyspace) + "/docs/k", None),
            ("GET", collection_path(keyspace) + "/docs", None),
            ("GET", collection_path(keyspace) + "/export", None),
            ("GET", collection_path(keyspace) + "/ddocs", None),
            ("POST", collection_path(keyspace) + "/docs/new", {}),
            ("POST", collection_path(keyspace) + "/import/preview", [{"a": 1}]),
            ("GET", f"/_p/views/{shop}/scopes/{scope}/collections/{collection}/_design/d/_view/v", None),
            ("POST", QUERY, {"statement": f"SELECT * FROM {keyspace}"}),
            ("POST", QUERY, {"statement": f"DELETE FROM {keyspace} USE KEYS 'new'"}),
            ("GET", f"{ES}/{index}/_doc/k", None),
            ("GET", f"{ES}/{index}/_search", None),
            ("POST", f"{ES}/{index}/_update/k", {"doc": {}}),
            ("POST", f"{ES}/{index}/_update_by_query", {}),
        ]:
            status = http.request(method, path, json=body, auth=login).status_code
            assert (status not in (401, 403)) == (place in open_to), (method, path, body, status)
    hits = http.get(f"{ES}/{shop}*/_search", auth=login).json()["hits"]["hits"]
    assert {hit["_source"]["place"] for hit in hits} == open_to
    scopes = http.get(f"/pools/default/buckets/{shop}/scopes", auth=login).json()["scopes"]
    assert {f"{s['name']}.{c['name']}" for s in scopes for c in s["collections"]} == open_to
    assert set(run("SELECT RAW k.`scope` || '.' || k.name FROM system:keyspaces k", login)) == open_to
    assert run("SELECT RAW name FROM system:all_scopes", login) == ["s"]


def test_a_role_on_a_collection_holds_for_key_value_clients(server, shop, new_user):
    login = new_user(f"data_writer[{shop}:s:mine]")
    cluster = Cluster(
        f"couchbase://127.0.0.1:{server.ports.kv}", ClusterOptions(PasswordAuthenticator(*login))
    )
    mine = cluster.bucket(shop).scope("s").collection("mine")
    mine.upsert("new", {})
    assert mine.get("k").value == {"place": "s.mine"}
    cluster.close()
    with Wire(server.ports.kv) as wire:
        others = packet(Op.GET, b"k"), upsert(b"k", b"{}"), packet(Op.GET_COLLECTION_ID, value=b"s.other")
        assert wire.log_in(shop, *login).statuses(*others) == [Status.NO_ACCESS] * 3


def test_an_api_key_can_be_narrowed_to_a_collection(shop, http, new_user):
    grant = {"indices": [{"names": [f"{shop}.s.mine", f"{shop}.t.mine"], "privileges": ["read"]}]}
    key = key_of(http, new_user(f"data_writer[{shop}:s]"), role_descriptors={"r": grant})
    readable = [place for place in PLACES if http.get(f"{ES}/{shop}.{place}/_doc/k", headers=key).is_success]
    assert readable == ["s.mine"]


MERGE = "MERGE INTO {0} USING [] s ON KEY s WHEN "
NEEDS = {
    "SELECT * FROM {0}": {"select"},
    "INFER {0}": {"select"},
    "INSERT INTO {0} VALUES (UUID(), 1)": {"insert"},
    "INSERT INTO {0} (KEY UUID(), VALUE 1) SELECT 1 FROM {0}": {"insert", "select"},
    "UPSERT INTO {0} VALUES ('u', 1)": {"insert", "update"},
    "UPDATE {0} SET a = 1 WHERE false": {"update"},
    "UPDATE {0} SET a = 1 RETURNING *": {"update", "select"},
    "UPDATE {0} AS d SET a = (SELECT 1 FROM {0} AS e)": {"update", "select"},
    "DELETE FROM {0} WHERE false": {"delete"},
    MERGE + "MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT 1": {"delete", "insert"},
    "CREATE INDEX IF NOT EXISTS i ON {0}(a)": {"manage_index"},
}


@pytest.mark.parametrize("lacking", ["select", "insert", "update", "delete", "manage_index"])
def test_each_query_role_allows_its_own_statements(shop, http, run, new_user, lacking):
    held = set().union(*NEEDS.values()) - {lacking}
    login = new_user(",".join(f"query_{name}[{shop}:s:mine]" for name in held))
    for statement, needs in NEEDS.items():
        outcome = run(statement.format(f"{shop}.s.mine"), login)
        assert outcome == 13014 if lacking in needs else isinstance(outcome, list), (statement, outcome)
        assert run(statement.format(f"{shop}.s.other"), login) == 13014
    assert http.get(collection_path(f"{shop}.s.mine") + "/docs/k", auth=login).status_code == 403


def test_roles_for_sqlpp_functions_and_the_catalog(shop, run, new_user):
    author, caller = (new_user(f"query_{verb}_functions[{shop}:s]") for verb in ("manage", "execute"))
    create, call = f"CREATE FUNCTION {shop}.s.one() {{ 1 }}", f"SELECT RAW {shop}.s.one()"
    assert [run(create, caller), run(create, author)] == [13014, []]
    assert [run(call, caller), run(call, author)] == [[1], 13014]
    for login, outcome in ((author, 13014), (new_user("query_manage_global_functions"), [])):
        assert run(f"CREATE FUNCTION {shop}() {{ 1 }}", login) == outcome
    lister = new_user("query_system_catalog")
    assert shop in run("SELECT RAW name FROM system:buckets", lister)
    assert run(f"SELECT * FROM {shop}", lister) == 13014


def test_an_eventing_monitor_sees_status_and_log_and_nothing_else(client, bucket, http, new_user):
    project = Project(client, bucket)
    project.deploy('function OnUpdate() { log("seen"); }')
    project.deploy("function OnUpdate() {}", source="aux", name=f"{bucket}-other")
    project.put("src/k", {})
    project.settle()
    http.auth = new_user(f"eventing_monitor[{bucket}:s:src]")
    assert [app["name"] for app in http.get(f"{API}/status").json()["apps"]] == [bucket]
    assert [stats["function_name"] for stats in http.get(f"{API}/stats").json()] == [bucket]
    assert http.get(f"{API}/list/functions").json() == {"functions": [bucket]}
    assert "seen" in http.get(f"{project.path}/log").text
    for path in ("", "/appcode", "/config", "/timers", "/dead-letters", "-other/log"):
        assert http.get(project.path + path).status_code == 403, path
    for path in (
        f"{API}/functions",
        f"{API}/status/{bucket}-other",
        collection_path(project.keyspace("src")),
    ):
        assert http.get(path).status_code == 403, path
    assert http.post(f"{project.path}/pause").status_code == 403


def test_prepared_statements_belong_to_one_user_or_key(client, http, run, new_user):
    login = new_user()
    key, listing = key_of(http, login), "SELECT RAW name FROM system:prepareds"
    run("PREPARE p AS SELECT RAW 'user'", login)
    assert (run(listing, headers=key), run("EXECUTE p", headers=key)) == ([], 4040)
    run("PREPARE FORCE p AS SELECT RAW 'key'", headers=key)
    assert (run("EXECUTE p", login), run("EXECUTE p", headers=key)) == (["user"], ["key"])
    client.call("DELETE", f"/settings/rbac/users/local/{login[0]}")
    client.call("PUT", f"/settings/rbac/users/local/{login[0]}", data={"password": login[1]})
    assert (run(listing, login), run("EXECUTE p", login)) == ([], 4040)


def test_a_session_changes_its_own_password_only_with_the_present_one(http, new_user):
    name, password = new_user("admin")
    form, account = {"user": name, "password": password}, f"/settings/rbac/users/local/{name}"
    token = http.post("/ui/session", data=form, headers={"X-Tidemill-Token": ""}).json()["token"]
    http.headers["X-Tidemill-Token"] = token
    for method, path in (("POST", "/controller/changePassword"), ("PATCH", account), ("PUT", account)):
        for proof in ({}, {"current_password": "a-guess"}):
            assert http.request(method, path, data={"password": "taken-over", **proof}).status_code == 403
    assert http.patch(account, data={"password": "chosen", "current_password": password}).is_success


def test_the_command_line_gives_and_takes_any_role(server, shop, new_user):
    name, _ = new_user()
    given = server.run(
        "user", "grant", name, "--read", f"{shop}:s:*", "--role", f"query_delete[{shop}:t:mine]"
    )
    assert given.stdout.strip() == f"{name} has data_reader[{shop}:s], query_delete[{shop}:t:mine]"
    taken = server.run("user", "revoke", name, "--read", f"{shop}:s")
    assert taken.stdout.strip() == f"{name} has query_delete[{shop}:t:mine]"


def test_a_narrowed_key_cannot_move_the_subscriptions_of_its_user_or_another_key(shop, http, new_user):
    login, grant = new_user(f"data_writer[{shop}]"), {"indices": [{"names": [shop], "privileges": ["read"]}]}
    key, other = (key_of(http, login, role_descriptors={"r": grant}) for _ in range(2))
    users, keys = (f"{collection_path(shop)}/subscriptions/{name}" for name in ("users", "keys"))
    assert http.put(users, auth=login).is_success
    assert http.put(keys, headers=key).is_success
    assert [http.delete(users, headers=key).status_code, http.delete(keys, headers=other).status_code] == [
        403
    ] * 2
    assert http.get(keys, headers=key).is_success
    assert http.delete(keys, auth=login).is_success


def test_nothing_that_a_user_holds_passes_to_a_namesake_or_a_narrowed_key(shop, client, http, new_user):
    role, index = f"data_reader[{shop}:s]", f"{shop}.s.mine"
    login, subscription = new_user(role), collection_path(index) + "/subscriptions/held"
    point = http.post(f"{ES}/{index}/_pit?keep_alive=1m", auth=login).json()["id"]
    scroll = http.post(f"{ES}/{index}/_search?scroll=1m", auth=login).json()["_scroll_id"]
    txid = http.post(QUERY, json={"statement": "BEGIN WORK"}, auth=login).json()["results"][0]["txid"]
    http.put(subscription, auth=login)

    def usable(**caller):
        replies = [
            http.post(f"{ES}/_search", json={"pit": {"id": point}}, **caller),
            http.post(f"{ES}/_search/scroll", json={"scroll_id": scroll, "scroll": "1m"}, **caller),
            http.post(QUERY, json={"statement": f"SELECT * FROM {index}", "txid": txid}, **caller),
            http.get(subscription, **caller),
        ]
        return [reply.is_success and "errors" not in reply.json() for reply in replies]

    def give(roles):
        client.call("PUT", account, data={"password": login[1], "roles": roles})

    account = f"/settings/rbac/users/local/{login[0]}"
    grant = {"indices": [{"names": [index], "privileges": ["read"]}]}
    assert usable(headers=key_of(http, login, role_descriptors={"r": grant})) == [False] * 4
    assert usable(auth=login) == [True] * 4
    give(f"data_reader[{shop}:s:other]")
    assert usable(auth=login) == [False] * 4
    client.call("DELETE", account)
    give(role)
    assert usable(auth=login) == [False] * 4


def test_aliases_patterns_views_and_streams_reach_no_further_than_the_role(shop, http, run, new_user):
    mine, other, view = (f"{shop}.s.{name}" for name in ("mine", "other", "copy"))
    login = new_user(f"data_writer[{mine.replace('.', ':')}]")
    admin = new_user("admin")
    actions = [{"add": {"index": index, "alias": f"{shop}-both"}} for index in (mine, other)]
    assert http.post(f"{ES}/_aliases", json={"actions": actions}, auth=admin).is_success
    assert http.get(f"{ES}/{shop}-both/_search", auth=login).status_code == 403
    hits = http.get(f"{ES}/{shop}-b*/_search", auth=login).json()["hits"]["hits"]
    assert [hit["_source"]["place"] for hit in hits] == ["s.mine"]
    everywhere = f"SELECT RAW d.place FROM {shop}.`*`.`*` d"
    assert sorted(run(everywhere, admin)) == PLACES
    assert run(everywhere, login) == ["s.mine"]
    assert run(f"SELECT 1 FROM {other} d WHERE SEARCH(d, 'other')", login) == 13014
    assert run(f"CREATE MATERIALIZED VIEW {view} AS SELECT d.place FROM {other} d", admin) == []
    viewer = new_user(f"data_reader[{view.replace('.', ':')}]")
    for keyspace, reader in ((mine, login), (other, None), (view, viewer)):
        for caller in (login, viewer):
            for path in (f"{collection_path(keyspace)}/changes?follow=false", f"{ES}/{keyspace}/_search"):
                assert http.get(path, auth=caller).status_code == (200 if caller == reader else 403)
    assert http.get(f"/tidemill/materialized-views/{shop}/s/copy?failures=1", auth=viewer).status_code == 403
