"""Views as a client meets them, on a real server."""

import json
import random

import httpx
import pytest
from servers import PASSWORD, USER, eventually

from tidemill.client import ClientError

BY_KEY = "function (doc) { emit(doc.k, doc.v); }"
ORDERS = """function
  (customer, meta) {
  for (var n = 0; n < customer.orders.length; n++) emit(customer.name, customer.orders[n]);
}"""
TAX_IGNORING_REREDUCE = """function (key, values, rereduce) {
  var gross = 0.0;
  for (n = 0; n < values.length; n++) gross = gross + values[n] + values[n] * 0.0825;
  return gross;
}"""


class Bucket:
    def __init__(self, client, name):
        self.client, self.name, self.path = client, name, f"/_p/views/{name}"

    def fill(self, documents):
        for key, value in documents.items():
            self.client.put(self.name, key, value)

    def define(self, map_code, reduce_code=None, design="d"):
        view = {"map": map_code} | ({"reduce": reduce_code} if reduce_code else {})
        self.client.call("PUT", f"{self.path}/_design/{design}", json={"views": {"v": view}})

    def query(self, design="d", **parameters):
        return self.client.call("GET", f"{self.path}/_design/{design}/_view/v", params=parameters)

    def column(self, name, **parameters):
        return [row[name] for row in self.query(**parameters)["rows"]]

    def status(self, design="d"):
        return self.client.call("GET", f"{self.path}/_design/{design}/_info")["views"]["v"]


@pytest.fixture
def views(client, bucket):
    return Bucket(client, bucket)


def test_a_reducer_that_ignores_rereduce_is_right_at_any_size(views):
    views.fill({"ada": {"name": "Ada", "orders": [500, 221.25]}})
    views.define(ORDERS, TAX_IGNORING_REREDUCE)
    assert views.query(group=True) == {"rows": [{"key": "Ada", "value": 780.753125}]}
    assert views.query() == {"rows": [{"key": None, "value": 780.753125}]}

    views.fill({"bo": {"name": "Bo the Big Spender", "orders": [200] * 100_000}})
    assert views.column("value", group=True) == [780.753125, 21_650_000]
    assert "in one pass" in views.status()["one_pass"]


def test_a_fault_that_shows_only_across_blocks_is_found(views):
    views.fill({f"d{value}": {"name": value, "orders": [value] * 256} for value in (0, 10, 50)})
    views.define(ORDERS, "function (keys, values) { return sum(values) / values.length; }")
    assert views.column("value") == [20]
    assert views.status()["one_pass"]


def test_a_sound_reducer_keeps_its_partial_reductions(views):
    numbers = random.Random(1)
    orders = [numbers.uniform(-100, 100) for _ in range(5000)]
    views.fill({"a": {"name": "a", "orders": orders}})
    views.define(
        ORDERS,
        """function (keys, values, rereduce) {
          if (!rereduce) return {total: sum(values), count: keys.length};
          return values.reduce((a, b) => ({count: a.count + b.count, total: a.total + b.total}));
        }""",
    )
    assert views.column("value") == [{"total": pytest.approx(sum(orders)), "count": 5000}]
    assert views.status()["one_pass"] is None


def test_keys_are_in_icu_order(views):
    ordered = [None, False, True, -1.5, 0, 2, 1e21, "", " ", "_", "0", "a", "A", "á", "aa", "b", "я", "中"]
    ordered += [[], [1], [1, "a"], [1, "B"], [1, {}], [2], {}, {"b": 1}, {"b": 1, "a": 2}, {"c": 0}]
    views.fill({"a": {"keys": ordered[::-1]}})
    views.define("function (doc) { doc.keys.forEach(key => emit(key)); }; // a comment may follow")
    assert views.column("key") == ordered
    assert views.column("key", key='"a\\u0301"') == ["á"]
    assert views.column("key", key=str(10**21)) == [1e21]


def test_odd_ids_and_text_come_through(views):
    ids = ["a", "a\x01", "a\n", "a\x1f", 'a"', "a\\ud800", "aé"]
    views.fill({key: {"k": "😀x"} for key in ids})
    views.define("function (doc, meta) { emit(doc.k.slice(0, 1), meta.id); }")
    assert views.query()["rows"] == [{"id": key, "key": "\ufffd", "value": key} for key in ids]
    assert views.column("id", startkey='"\ufffd"', startkey_docid="a\n") == ids[2:]
    for key in ids:
        views.client.delete(views.name, key)
    assert views.query() == {"total_rows": 0, "rows": []}


def test_documents_that_fail_are_skipped_and_shown_until_mended(views):
    views.fill(
        {
            "deep": {"depth": 100},
            "good": {},
            "long": {"size": 5000},
            "throws": {"fails": True},
            "vast": {"vast": 1},
        }
    )
    views.define("""function (doc) {
      emit("first");
      if (doc.fails) doc.no.such;
      let key = "k".repeat(doc.size ?? 1);
      for (let n = 0; n < doc.depth; n++) key = [key];
      emit(key, doc.vast ? "v".repeat(2 ** 20) : null);
    }""")
    assert views.column("id") == ["good", "good"]
    failures = views.status()["failures"]
    errors = {failure["id"]: failure["error"] for failure in failures["sample"]}
    assert failures["count"] == 4
    assert errors["throws"].startswith("TypeError") and errors["throws"].endswith("(line 3)")
    assert "nested" in errors["deep"] and "4095 bytes" in errors["long"] and "A value" in errors["vast"]

    views.fill({"throws": {}, "long": {"size": 6000}})
    views.client.delete(views.name, "deep")
    assert views.query()["total_rows"] == 4
    assert [failure["id"] for failure in views.status()["failures"]["sample"]] == ["long", "vast"]


@pytest.mark.parametrize(
    ("reduce_code", "reason"),
    [
        ("_sum", "Builtin _sum function requires map values to be numbers"),
        ("function (k, v) { return v.includes('bad') ? 'x'.repeat(70000) : sum(v); }", "Reduction too large"),
        (
            "function (k, v) { if (v.includes('bad')) throw new Error('no'); return sum(v); }",
            "Error: no (line 1)",
        ),
    ],
)
def test_a_failed_reduction_spoils_only_what_covers_it(views, reduce_code, reason):
    views.fill(
        {"a": {"name": "a", "orders": [1] * 1000}, "b": {"name": "b", "orders": [*[1] * 500, "bad"] * 2}}
    )
    views.define(ORDERS, reduce_code)
    answer = views.query(group=True)
    assert answer["rows"] == [{"key": "a", "value": 1000}]
    assert reason in answer["errors"][0]["reason"]
    views.fill({"b": {"name": "b", "orders": [2]}})
    assert views.query() == {"rows": [{"key": None, "value": 1002}]}


@pytest.mark.parametrize(
    ("design", "reason"),
    [
        ({"views": {"v": {"map": "function (doc) {\n\n  emit(doc.a, ;\n}"}}}, "line 3, column 15"),
        ({"views": {"v": {"map": BY_KEY, "reduce": "function ( {"}}}, "The reduce function of view 'v'"),
        ({"views": {"v": {"map": "42"}}}, "not a function"),
        ({"views": {"v": {"map": "async function () {}"}}}, "cannot be async"),
        ({"views": {"v": {"map": BY_KEY, "reduce": "_avg"}}}, "not one of _count"),
        ({"views": {"v": {"reduce": "_sum"}}}, "needs a `map`"),
        ({"views": {" v": {"map": BY_KEY}}}, "white space"),
        ({"spatial": {"v": BY_KEY}}, "Spatial"),
        ([], "JSON object"),
    ],
)
def test_bad_designs_are_refused(views, design, reason):
    with pytest.raises(ClientError, match=reason) as refusal:
        views.client.call("PUT", f"{views.path}/_design/d", json=design)
    assert (refusal.value.status, refusal.value.body["error"]) == (400, "invalid_design_document")
    assert views.client.call("GET", f"/pools/default/buckets/{views.name}/ddocs") == {"rows": []}


def test_bad_queries_are_refused(views):
    views.define(BY_KEY, "_count")
    refused = {
        "query_parse_error": [
            {"limit": -1},
            {"descending": "maybe"},
            {"stale": "soon"},
            {"startkey": 2, "endkey": 1},
            {"startkey": 1, "endkey": 2, "descending": True},
            {"group": True, "group_level": 1},
            {"group": True, "reduce": False},
            {"keys": "[1]"},
            {"keys": "[1]", "key": 1, "group": True},
        ],
        "bad_request": [{"key": "bare"}, {"key": "NaN"}, {"keys": 1}, {"key": "[" * 1200 + "]" * 1200}],
    }
    for error, queries in refused.items():
        for parameters in queries:
            with pytest.raises(ClientError) as refusal:
                views.query(**parameters)
            assert (refusal.value.status, refusal.value.body["error"]) == (400, error), parameters


def test_design_documents_on_their_own_port(server, bucket):
    design = {"views": {"v": {"map": BY_KEY}}, "options": {"updateInterval": 1}}
    server.client.put(bucket, "a", {"k": 1})
    with httpx.Client(base_url=f"http://127.0.0.1:{server.ports.views}/{bucket}", trust_env=False) as http:
        assert http.put("/_design/d", json=design).status_code == 401
        http.auth = (USER, PASSWORD)
        assert http.put("/_design/d", json=design).status_code == 201
        reply = http.get("/_design/d")
        meta = json.loads(reply.headers["X-Couchbase-Meta"])
        assert (reply.json(), meta["id"]) == (design, "_design/d")
        listed = server.client.call("GET", f"/pools/default/buckets/{bucket}/ddocs")
        assert listed == {"rows": [{"doc": {"meta": meta, "json": design}}]}
        rows = http.post("/_design/d/_view/v", json={"keys": [1, 2, 1]}).json()["rows"]
        assert rows == [{"id": "a", "key": 1, "value": None}] * 2
        assert [http.delete("/_design/d").status_code for _ in range(2)] == [200, 404]
        assert http.get("/_design/d/_view/v").json()["error"] == "not_found"


def test_publishing_shares_the_built_index(views):
    views.fill({"a": {}})
    views.define("function () { emit(Math.random()); }", design="dev_d")
    built = views.query("dev_d")
    views.define("function () { emit(Math.random()); }")
    views.client.call("DELETE", f"{views.path}/_design/dev_d")
    assert views.status()["state"] == "ready"
    assert views.query(stale="ok") == built


def test_a_long_answer_is_streamed(views):
    views.fill({"a": {}})
    views.define("function () { for (let n = 0; n < 30000; n++) emit(0, n); }")
    with views.client.stream("GET", f"{views.path}/_design/d/_view/v") as reply:
        assert reply.headers["Transfer-Encoding"] == "chunked"
        assert [row["value"] for row in json.loads(reply.read())["rows"]] == list(range(30000))


def test_a_client_may_leave_halfway(server, views):
    views.fill({"a": {}})
    views.define("function () { for (let n = 0; n < 30; n++) emit(n, 'v'.repeat(1e6)); }")
    with views.client.stream("GET", f"{views.path}/_design/d/_view/v") as reply:
        next(reply.iter_bytes())
    assert views.column("key", skip=29) == [29]
    assert "Traceback" not in server.log.read_text()


def test_views_follow_their_collection(views):
    client, keyspace = views.client, f"{views.name}.s.c"
    client.ensure(keyspace)
    client.put(keyspace, "in", {"k": 1})
    client.put(views.name, "out", {"k": 2})
    views.path += "/scopes/s/collections/c"
    views.define(BY_KEY)
    assert views.column("id") == ["in"]

    management = f"/pools/default/buckets/{views.name}"
    client.call("POST", management, data={"flushEnabled": 1})
    client.call("POST", f"{management}/controller/doFlush")
    client.put(keyspace, "later", {"k": 3})
    assert views.column("id") == ["later"]

    client.call("DELETE", f"{management}/scopes/s")
    client.ensure(keyspace)
    with pytest.raises(ClientError, match="not found"):
        views.query()


def test_a_preview_saves_nothing(views):
    views.fill({"a": {"k": 1, "v": 2}, "b": {"k": 1, "v": 3}, "c": None})
    code = {"map": "function (doc) { log(doc.v); emit(doc.k, doc.v); }", "reduce": "_sum"}
    shown = views.client.call("POST", f"{views.path}/_preview?group=true", json=code)
    assert shown["result"] == {"rows": [{"key": 1, "value": 5}]}
    assert (shown["documents"], shown["log"], shown["failures"]["sample"][0]["id"]) == (3, ["2", "3"], "c")
    shown = views.client.call("POST", f"{views.path}/_preview?reduce=false", json=code | {"ids": ["b", "x"]})
    assert shown["result"] == {"total_rows": 1, "rows": [{"id": "b", "key": 1, "value": 3}]}
    assert views.client.call("GET", f"/pools/default/buckets/{views.name}/ddocs") == {"rows": []}


def test_a_build_that_is_killed_ends_right(own_server):
    views = Bucket(own_server.client, "shop")
    views.client.ensure("shop")
    views.fill({f"d{n}": {} for n in range(30)})
    views.define(
        """function () {
          for (const end = Date.now() + 40; Date.now() < end;);
          for (let n = 0; n < 2000; n++) emit(n, 1);
        }""",
        "_sum",
    )
    eventually(lambda: views.status()["progress"] > 0)
    own_server.kill()
    own_server.start()
    assert views.column("value") == [60_000]


def test_the_command_line(server, bucket, tmp_path):
    def view(*arguments):
        done = server.run("view", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    Bucket(server.client, bucket).fill({"a": {"k": "x", "v": 2}, "b": {"k": "y", "v": "text"}, "c": None})
    (tmp_path / "map.js").write_text(BY_KEY)
    view("create", bucket, "dev_d/v", "--map", f"@{tmp_path / 'map.js'}", "--reduce", "_sum")
    view("publish", bucket, "d")
    assert json.loads(view("query", bucket, "d/v", "--key", "x", "--group"))["rows"] == [
        {"key": "x", "value": 2}
    ]
    assert server.run("view", "query", bucket, "d/v").returncode == 1
    assert "failed on 1 document" in view("status", bucket, "d")
    assert json.loads(view("preview", bucket, "--map", BY_KEY, "--id", "a"))["result"]["total_rows"] == 1
    view("delete", bucket, "dev_d/v")
    assert [line.split()[-1] for line in view("list").splitlines() if bucket in line] == ["d/v"]


def test_the_port_answers_the_sdks_ping(server):
    reply = server.client.http.get(f"http://127.0.0.1:{server.ports.views}/")
    assert (reply.status_code, reply.json()["couchdb"]) == (200, "Welcome")


def test_integers_that_javascript_rounds_never_merge_keys(client, bucket):
    view = Bucket(client, bucket)
    view.fill({"even": {"k": 2**53, "v": 2**64 + 1}, "odd": {"k": 2**53 + 1, "v": 1}})
    view.define(BY_KEY)
    assert view.query()["rows"] == [{"id": "even", "key": 2**53, "value": 2**64 + 1}]
    assert "tidemill.exact" in json.dumps(view.status()["failures"])
    assert view.column("id", key=2**53, endkey=2**63 - 1) == ["even"]
    for parameters in ({"key": 2**53 + 1}, {"keys": f"[[{2**53 + 1}]]"}):
        with pytest.raises(ClientError, match="cannot hold exactly"):
            view.query(**parameters)
    view.define("function (doc) { emit(tidemill.exact(doc, 'k'), doc.v); }", "_sum")
    assert view.column("key", group="true") == [str(2**53), str(2**53 + 1)]
