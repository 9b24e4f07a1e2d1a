"""Every route, opcode and kind of statement, tried by callers with too few rights and with just enough.

A route that the table does not name must be for administrators alone, so a new one cannot be left open.
"""

import json
import re
from fnmatch import fnmatchcase

import httpx
import pytest
from kv.wire import Wire, packet

from tidemill.api.kv.codes import Op, Status
from tidemill.query.syntax import statements
from tidemill.query.syntax.parser import parse
from tidemill.testing.throwaway import ThrowawayServer

# Each may do all that the one before may. The stranger is a writer of another bucket.
CALLERS = ["nobody", "stranger", "reader", "writer", "admin"]
ROLES = {"stranger": "data_writer[other]", "reader": "data_reader[shop]", "writer": "data_writer[shop]"}
SECRET = "only-for-readers"

BUCKET, ES = "/pools/default/buckets/{bucket}", "/_p/elastic"
# The weakest caller who is let in, by the first pattern that matches.
RULES = [
    ("nobody", "GET", "/ /ui /ui/* /tidemill/health /tidemill/ready"),
    ("nobody", "POST DELETE", "/ui/session"),
    (
        "stranger",
        "GET",
        "/pools /pools/default /pools/nodes /pools/default/buckets /whoami /_p/views/_designs",
    ),
    ("stranger", "POST", f"/controller/changePassword {ES}/_text_structure/find_structure"),
    ("stranger", "GET", "/_p/views/ /tidemill/subscriptions /tidemill/materialized-views"),
    ("reader", "GET", "/tidemill/materialized-views/*"),
    ("stranger", "POST", "/tidemill/transactions/*"),
    ("reader", "PUT POST DELETE", f"{BUCKET}*/subscriptions/*"),
    ("stranger", "GET POST DELETE", "/_p/query/*"),
    ("reader", "POST", f"{BUCKET}*/export"),
    (
        "stranger",
        "GET",
        f"{ES}/ {ES}/_cluster/health {ES}/_settings {ES}/_mapping {ES}/_ingest/processor/grok",
    ),
    ("stranger", "GET POST PUT DELETE", f"{ES}/_security/* {ES}/_tasks/* {ES}/_search* {ES}/_count"),
    ("stranger", "GET POST", f"{ES}/_refresh {ES}/_flush"),
    (
        "stranger",
        "GET",
        f"{ES}/_license {ES}/_xpack {ES}/_nodes {ES}/_nodes/{{node}} {ES}/_nodes/*/{{metrics}}",
    ),
    ("stranger", "GET", f"{ES}/_alias* {ES}/_data_stream {ES}/_ilm/status {ES}/_stats* {ES}/_cat/aliases*"),
    ("stranger", "GET", f"{ES}/_cat/indices {ES}/_cat/count {ES}/_cat/health"),
    ("reader", "GET", f"{ES}/_data_stream/* {ES}/_resolve/* {ES}/_cat/indices/* {ES}/_cat/count/*"),
    ("reader", "GET", f"{BUCKET}* /pools/default/b/* /_p/views/{{bucket}}/*/_view/* /_p/views/*/_design/*"),
    ("reader", "POST", "/_p/views/*/_view/*"),
    ("reader", "GET", f"{ES}/{{index}}* {ES}/_cluster/health/* {ES}/_mget"),
    ("reader", "POST", f"{ES}/*/_search {ES}/*/_count {ES}*/_mget {ES}/*/_refresh {ES}/*/_flush"),
    ("reader", "POST", f"{ES}/_resolve/* {ES}/*/_msearch {ES}/*/_pit {ES}/*/_field_caps {ES}/*/_analyze"),
    ("stranger", "GET POST DELETE", f"{ES}/_msearch {ES}/_pit {ES}/_field_caps {ES}/_analyze"),
    ("writer", "POST DELETE", f"{BUCKET}*/docs/* {BUCKET}*/import*"),
    ("writer", "POST PUT DELETE", f"{ES}/*/_doc* {ES}/*/_create/* {ES}/*/_update* {ES}/*/_delete_by_query"),
    ("writer", "POST PUT", f"{ES}*/_bulk {ES}/_reindex {ES}/*/events"),
]
NAMES = {"bucket": "shop", "index": "shop", "scope": "_default", "collection": "_default", "domain": "local"}
NAMES |= {"step": "pause", "node": "_local", "id": "abc", "key": "abc", "screen": "users"}
BODIES = {
    "*/_msearch": "{}\n{}\n",
    "*/_bulk": '{"index": {"_index": "shop", "_id": "new"}}\n{}\n',
    "*/_mget": '{"docs": [{"_index": "shop", "_id": "kept"}]}',
    "*/_reindex": '{"source": {"index": "shop"}, "dest": {"index": "shop.s.copy"}}',
    "*/_update/*": '{"doc": {}}',
    "*/_delete_by_query": '{"query": {"term": {"n": 5}}}',
}


@pytest.fixture(scope="module")
def site():
    with ThrowawayServer() as server:
        for keyspace in ("shop", "shop.s.copy", "other"):
            server.client.ensure(keyspace)
        server.put("shop", "kept", {"code": "a", "secret": SECRET})
        for name, role in ROLES.items():
            form = {"password": f"{name}-password", "roles": role}
            server.client.call("PUT", f"/settings/rbac/users/local/{name}", data=form)
        yield server


@pytest.fixture(scope="module")
def ask(site):
    with httpx.Client(trust_env=False, timeout=60, verify=False) as http:

        def ask(caller, method, path, port=site.ports.management, **options):
            login = None if caller == "nobody" else (caller, f"{caller}-password")
            return http.request(method, f"http://127.0.0.1:{port}{path}", auth=login, **options)

        yield ask


def all_routes(router):
    for resource in router.resources():
        if app := resource.get_info().get("app"):
            yield from all_routes(app.router)
        else:
            methods = {"POST" if route.method == "*" else route.method for route in resource}
            yield from ((method, resource.canonical) for method in sorted(methods))


def weakest_allowed(method, template):
    for caller, methods, patterns in RULES:
        if method.replace("HEAD", "GET") in methods.split() and any(
            fnmatchcase(template, pattern) for pattern in patterns.split()
        ):
            return caller
    return "admin"


def is_refused(reply):
    """A request with several parts is answered with a 200, and a refusal in each."""
    return reply.status_code in (401, 403) or "security_exception" in reply.text


def test_every_route_lets_in_just_whom_it_should(site, ask):
    router, ports = site._server.routes, site.ports
    own_ports = {
        "views": ports.views,
        "query": ports.query,
        "event": ports.eventing,
        "elastic": ports.elastic,
    }
    routes, wrong = set(all_routes(router)), []
    assert len(routes) > 250
    for method, template in sorted(routes):
        path = re.sub(r"\{(\w+)\}", lambda name: NAMES.get(name[1], "x"), template)
        body = next((body for pattern, body in BODIES.items() if fnmatchcase(template, pattern)), "{}")
        if template.endswith("/changes"):
            path += "?follow=false"
        addresses = [(path, ports.management)]
        if service := re.fullmatch(r"/_p/(\w+)(/.*)", path):
            addresses.append((service[2], own_ports[service[1]]))
        weakest = CALLERS.index(weakest_allowed(method, template))
        for rank, caller in enumerate(CALLERS[: min(weakest + 1, len(CALLERS) - 1)]):
            for address in addresses:
                reply = ask(caller, method, *address, content=body)
                # Sessions have a proof of their own, which the console's tests cover.
                if is_refused(reply) != (rank < weakest) and template != "/ui/session":
                    wrong.append((caller, method, *address, reply.status_code))
                if SECRET in reply.text and caller in ("nobody", "stranger"):
                    wrong.append((caller, method, *address, "leak"))
    assert wrong == []
    assert site.get("shop", "kept")


BEFORE_LOGIN = {
    Op.HELLO,
    Op.NOOP,
    Op.GET_ERROR_MAP,
    Op.LIST_MECHANISMS,
    Op.AUTHENTICATE,
    Op.AUTHENTICATE_STEP,
}
# These two name a scan, which exists only on the connection that was allowed to create it.
OWN_SCANS = {Op.SCAN_CONTINUE, Op.SCAN_CANCEL}
READING = {Op.GET, Op.GET_REPLICA, Op.GET_META, Op.LOOKUP_IN, Op.SCAN_CREATE, Op.OBSERVE_SEQNO}
READING |= {Op.SELECT_BUCKET, Op.GET_CONFIG, Op.GET_MANIFEST, Op.GET_COLLECTION_ID}


@pytest.mark.parametrize("caller", CALLERS[:-1])
def test_every_opcode_checks_rights(site, caller):
    scan = json.dumps({"collection": "0", "range": {"start": "AA==", "end": "eg=="}}).encode()
    tried = sorted(set(Op) - BEFORE_LOGIN - OWN_SCANS)
    with Wire(site.ports.kv) as wire:
        if caller != "nobody":
            wire.statuses(packet(Op.AUTHENTICATE, b"PLAIN", f"\0{caller}\0{caller}-password".encode()))
        wire.statuses(packet(Op.SELECT_BUCKET, b"shop"))
        statuses = wire.statuses(*(packet(op, b"shop", scan * (op == Op.SCAN_CREATE)) for op in tried))
    refusals = (Status.NO_ACCESS, Status.NO_BUCKET)
    allowed = {op for op, status in zip(tried, statuses, strict=True) if status not in refusals}
    assert (
        allowed
        == {"nobody": set(), "stranger": {Op.GET_CONFIG}, "reader": READING, "writer": {*tried}}[caller]
    )


STATEMENTS = {
    "reader": [
        "SELECT * FROM shop",
        "SELECT * FROM [1] n JOIN shop ON true",
        "SELECT (SELECT * FROM shop USE KEYS 'kept')",
        "WITH rows AS (SELECT * FROM shop) SELECT rows",
        "SELECT 1 UNION ALL SELECT * FROM shop",
        "SELECT all_of_shop()",
        "EXECUTE FUNCTION all_of_shop()",
        "EXPLAIN SELECT * FROM shop",
        "PREPARE p FROM SELECT * FROM shop",
        "INFER shop",
    ],
    "writer": [
        "INSERT INTO shop VALUES (uuid(), {})",
        "UPSERT INTO shop VALUES ('up', {})",
        "UPDATE shop SET n = 1 WHERE false",
        "DELETE FROM shop WHERE false",
        "MERGE INTO shop USING [] AS s ON KEY s WHEN MATCHED THEN DELETE",
        "PREPARE q FROM DELETE FROM shop",
    ],
    "admin": [
        "INSERT INTO other (KEY meta(s).id, VALUE s) SELECT s FROM shop s",
        "CREATE INDEX i ON shop(n)",
        "CREATE PRIMARY INDEX ON shop",
        "DROP INDEX i ON shop",
        "BUILD INDEX ON shop(i)",
        "ALTER INDEX i ON shop WITH {'action': 'replica_count', 'num_replica': 0}",
        "ALTER COLLECTION shop.s.copy WITH {'maxTTL': 5}",
        "CREATE SCOPE shop.t",
        "DROP SCOPE shop.s",
        "CREATE COLLECTION shop.s.c",
        "DROP COLLECTION shop.s.copy",
        "CREATE MATERIALIZED VIEW shop.s.totals AS SELECT COUNT(*) AS n FROM shop",
        "DROP MATERIALIZED VIEW shop.s.totals",
        "CREATE FUNCTION f() { 1 }",
        "DROP FUNCTION all_of_shop",
        "UPDATE STATISTICS FOR shop(n)",
    ],
}


def test_every_kind_of_statement_checks_rights(site, ask):
    kinds = {*statements.Write.__subclasses__(), *statements.Definition.__subclasses__()}
    assert kinds <= {type(parse(text)) for texts in STATEMENTS.values() for text in texts}
    site.query("CREATE FUNCTION all_of_shop() { (SELECT * FROM shop) }")
    for weakest, texts in STATEMENTS.items():
        for text in texts:
            # The strongest goes first, so that the others meet its cached plan.
            for caller in reversed(CALLERS[:-1]):
                reply = ask(caller, "POST", "/_p/query/query/service", json={"statement": text})
                allowed = CALLERS.index(caller) >= CALLERS.index(weakest)
                assert reply.status_code in ((200,) if allowed else (401, 403)), (caller, text, reply.text)
    for text in ("EXECUTE p", "SELECT * FROM system:keyspaces", "SELECT * FROM system:prepareds"):
        assert "shop" not in ask("stranger", "POST", "/_p/query/query/service", json={"statement": text}).text


def test_pipelines_do_not_carry_documents_past_a_users_rights(site, ask):
    def define(path, body=None):
        site.client.call("PUT", ES + path, json=body)

    def send(path, body):
        return ask("stranger", "POST", ES + path, json=body)

    policy = {"indices": "shop", "match_field": "code", "enrich_fields": ["secret"]}
    define("/_enrich/policy/codes", {"match": policy})
    define("/_enrich/policy/codes/_execute")
    pipelines = {
        "peek": {"enrich": {"policy_name": "codes", "field": "code", "target_field": "found"}},
        "nested": {"pipeline": {"name": "peek"}},
        "templated": {"pipeline": {"name": "{{which}}"}},
        "move": {"reroute": {"destination": "shop"}},
        "rename": {"set": {"field": "_index", "value": "brand-new"}},
        "harmless": {"set": {"field": "seen", "value": True}},
    }
    for name, processor in pipelines.items():
        define(f"/_ingest/pipeline/{name}", {"processors": [processor]})
        reply = send(f"/other/_doc/1?pipeline={name}", {"code": "a", "which": "peek"})
        assert is_refused(reply) == (name != "harmless"), name
    importing = "/pools/default/buckets/other/scopes/_default/collections/_default/import"
    for path in (importing, importing + "/preview"):
        assert is_refused(ask("stranger", "POST", path + "?pipeline=peek", content="code\na\n"))
    for source, destination in (("shop", "other"), ("other", "shop")):
        assert is_refused(send("/_reindex", {"source": {"index": source}, "dest": {"index": destination}}))
    script = {"source": "ctx._index = 'shop'"}
    assert is_refused(
        send("/_reindex", {"source": {"index": "other"}, "dest": {"index": "other.s.c"}, "script": script})
    )
    assert is_refused(send("/other/_update_by_query?pipeline=peek", {}))
    assert SECRET not in send("/*/_search", {}).text
    assert (site.get("shop", "1"), site.get("other", "1")["seen"]) == (None, True)

    assert not is_refused(ask("writer", "POST", ES + "/shop/_doc/2?pipeline=nested", json={"code": "b"}))
    define("/other/_settings", {"index.default_pipeline": "peek"})
    send("/other/_doc/3", {"code": "a"})
    assert site.get("other", "3")["found"]["secret"] == SECRET
