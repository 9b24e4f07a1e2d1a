"""The SELECT form, and what all views share."""

import re

import pytest
from servers import eventually

from tidemill.client import Client, ClientError, collection_path

JOINED = "FROM orders o JOIN customers c ON META(c).id = o.customer"
BY_COUNTRY = f"SELECT c.country, COUNT(*) AS orders, SUM(o.cents) AS cents {JOINED} GROUP BY c.country"


def test_totals_follow_both_sides_and_unchanged_rows_are_not_written(shop):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    assert shop.rows("totals") == {
        "NO": {"country": "NO", "orders": 2, "cents": 120},
        "FR": {"country": "FR", "orders": 1, "cents": 3},
    }
    before = shop.versions("totals")
    shop.put("orders", o1={"customer": "ann", "cents": 100, "note": "no part of the view"})
    shop.put("customers", bob={"country": "SE"})
    assert shop.rows("totals").keys() == {"NO", "SE"}
    assert shop.versions("totals")["NO"] == before["NO"]
    shop("DELETE FROM customers USE KEYS 'ann'")
    assert shop.rows("totals") == {"SE": {"country": "SE", "orders": 1, "cents": 3}}


@pytest.mark.parametrize(
    ("select", "keys"),
    [
        (f"SELECT c.country {JOINED}", ["o1", "o2", "o3"]),
        ("SELECT c.country FROM customers c JOIN orders o ON o.customer = META(c).id", ["o1", "o2", "o3"]),
        (
            "SELECT o.cents FROM customers c LEFT JOIN orders o ON o.customer = META(c).id AND o.cents > 50",
            ['["ann","o1"]', '["bob",missing]'],
        ),
        ("SELECT n FROM customers c UNNEST [7, 7] n WHERE c.country = 'NO'", ['["ann",0]', '["ann",1]']),
        ("SELECT c.country FROM orders o JOIN customers c ON KEYS o.customer", ["o1", "o2", "o3"]),
        (
            "SELECT c.country FROM orders o LEFT JOIN customers c"
            " ON KEYS CASE WHEN o.cents = 3 THEN ['bob', 'nobody', 'bob'] ELSE [] END",
            ['["o3",0]', '["o3",2]', "o1", "o2"],
        ),
        (
            "SELECT o.cents FROM customers c JOIN orders o ON KEY o.customer FOR c",
            ["o1", "o2", "o3"],
        ),
        ("SELECT c.country FROM orders o JOIN customers c ON META(c).id = 'bob'", ["o1", "o2", "o3"]),
        (
            "SELECT o.cents FROM orders o JOIN customers c ON c.country = 'FR' WHERE o.cents = 3",
            ['["o3","bob"]'],
        ),
        ("SELECT COUNT(*) AS n FROM orders WHERE false", ["[]"]),
        (
            "SELECT COUNT(*) AS n FROM orders GROUP BY customer, cents > 50",
            ['["ann",false]', '["ann",true]', '["bob",false]'],
        ),
        (
            "SELECT DISTINCT RAW v FROM customers UNNEST [1, 1.0, '1', '[1]', ''] v",
            ["1", '[""]', '["[1]"]', "[1]"],
        ),
    ],
)
def test_keys(shop, select, keys):
    shop(f"CREATE MATERIALIZED VIEW result AS {select}")
    assert sorted(shop.rows("result")) == keys


def test_sums_do_not_drift(shop):
    shop.put("orders", huge={"price": 1e300}, small={"price": 0.1})
    shop("CREATE MATERIALIZED VIEW result AS SELECT SUM(price) AS total, AVG(price) AS mean FROM orders")
    shop("DELETE FROM orders USE KEYS 'huge'")
    assert shop.rows("result") == {"[]": {"total": 0.1, "mean": 0.1}}


def test_an_expiry_on_either_side_counts_as_soon_as_it_is_due(shop, client):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    client.put(shop.name("customers"), "bob", {"country": "FR"}, expiry=1)
    client.put(shop.name("orders"), "o2", {"customer": "ann", "cents": 20}, expiry=1)
    eventually(lambda: client.get(shop.name("orders"), "o2"), None)
    assert shop.rows("totals") == {"NO": {"country": "NO", "orders": 1, "cents": 100}}


def test_a_row_that_fails_is_listed_until_it_is_mended(shop):
    shop("CREATE MATERIALIZED VIEW result AS SELECT REPEAT('x', cents) AS bar FROM orders")
    shop.put("orders", o3={"cents": 10**12})
    assert shop.rows("result").keys() == {"o1", "o2"}
    [failure] = shop.status("result")["failed"]
    assert (failure["keyspace"], failure["key"]) == (shop.name("orders"), "o3")
    assert "REPEAT" in failure["reason"].upper()
    shop.put("orders", o3={"cents": 1})
    assert shop.rows("result")["o3"] == {"bar": "x"}
    assert shop.status("result")["failures"] == 0


@pytest.mark.parametrize(
    ("select", "reason"),
    [
        ("SELECT NOW_STR() AS t FROM orders", r"NOW_STR\(\): its value can change"),
        ("SELECT 1 FROM orders WHERE RANDOM() < 0.5", "RANDOM"),
        ("SELECT 1 FROM orders o WHERE SEARCH(o, 'a')", "SEARCH"),
        ("SELECT $1 FROM orders", "a parameter"),
        ("SELECT cents FROM orders ORDER BY cents LIMIT 3", "ORDER BY, LIMIT"),
        ("SELECT RANK() OVER (ORDER BY cents) FROM orders", "a window function"),
        ("SELECT MEDIAN(cents) FROM orders", "MEDIAN"),
        ("SELECT 1 FROM orders UNION SELECT 2 FROM customers", "UNION"),
        ("SELECT 1 FROM orders o, customers c", "needs an equality"),
        (
            "SELECT 1 FROM orders o JOIN customers c ON c.a = o.a OR c.b = 1",
            "c.field = value.*outside any OR",
        ),
        ("SELECT 1 FROM orders USE KEYS 'o1'", r"write WHERE META\(\).id IN"),
        ("SELECT unheard_of(cents) FROM orders", "there is none by that name"),
        ("SELECT 1 FROM orders o WHERE o.customer IN (SELECT RAW META().id FROM customers)", "this subquery"),
        ("SELECT 1 FROM system:indexes", "does not start with a collection"),
        ("SELECT 1 FROM nowhere", "Keyspace not found"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_reason(shop, client, select, reason):
    with pytest.raises(ClientError, match=reason):
        shop(f"CREATE MATERIALIZED VIEW result AS {select}")
    assert "result" not in client.scopes(shop.bucket)["s"]


def test_user_functions_give_what_they_give_in_a_query_and_cannot_change_under_a_view(shop):
    for function in [
        "band(n) { CASE WHEN n > 50 THEN 'large' ELSE 'small' END }",
        "scaled(ns, factor) { ARRAY v * factor FOR v IN ns END }",
        "total(...) { (SELECT RAW SUM(n) FROM args n)[0] }",
        "about(doc) { [band(doc.cents), META(doc).id, ARRAY scaled([1, 2], v) FOR v IN [doc.cents, 7] END] }",
        "stamped(n) { [n, NOW_STR()] }",
        "endless(n) { endless(n + 1) }",
    ]:
        shop(f"CREATE FUNCTION {function}")
    selects = {
        "flat": "SELECT about(o) AS about, total(o.cents, 1) AS total FROM orders o",
        "grouped": "SELECT total(cents % 2) AS odd, band(SUM(cents)) AS band"
        " FROM orders GROUP BY total(cents % 2)",
    }
    for name, select in selects.items():
        shop(f"CREATE MATERIALIZED VIEW {name} AS {select}")
    shop.put("orders", o3={"cents": 77})
    for name, select in selects.items():
        shop.assert_equals_query(name, select)
    for statement, reason in [
        ("DROP FUNCTION scaled", rf"view {shop.name('flat')} uses the function .*scaled"),
        ("CREATE OR REPLACE FUNCTION band(n) { 1 }", "uses the function .*band"),
        (
            "CREATE MATERIALIZED VIEW no AS SELECT stamped(1) FROM orders",
            r"NOW_STR\(\), as the function stamped",
        ),
        ("CREATE MATERIALIZED VIEW no AS SELECT endless(1) FROM orders", "calls itself"),
        ("CREATE MATERIALIZED VIEW no AS SELECT band(1, 2) FROM orders", "takes 1 arguments, not 2"),
    ]:
        with pytest.raises(ClientError, match=reason):
            shop(statement)
    shop("DROP MATERIALIZED VIEW flat")
    shop("DROP FUNCTION scaled")


def test_only_the_view_writes_it(shop, client):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    name, before = shop.name("totals"), shop.rows("totals")
    for write in [
        lambda: client.put(name, "NO", {}),
        lambda: client.delete(name, "NO"),
        lambda: shop("UPDATE totals SET cents = 0"),
        lambda: shop("INSERT INTO totals VALUES ('x', {})", tximplicit=True),
        lambda: shop("ALTER COLLECTION totals WITH {'maxTTL': 5}"),
        lambda: shop.elastic("PUT", f"/{name}/_doc/NO", {}),
    ]:
        with pytest.raises(ClientError, match="is a materialized view"):
            write()
    bulk = '{"index": {}}\n{}\n' * 200
    headers = {"Content-Type": "application/x-ndjson"}
    reply = client.call("POST", f"/_p/elastic/{name}/_bulk", content=bulk, headers=headers)
    assert {item["index"]["status"] for item in reply["items"]} == {400}
    assert shop.rows("totals") == before


def test_a_function_follows_and_reads_a_view_but_cannot_write_it(shop, client):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    client.ensure(shop.name("seen"))
    place = {"bucket_name": shop.bucket, "scope_name": "s", "access": "rw"}
    function = {
        "appname": shop.bucket,
        "appcode": """function OnUpdate(row, meta) {
            try { totals[meta.id] = {}; } catch (e) { seen[meta.id] = [totals[meta.id].cents, e.message]; }
        }""",
        "depcfg": {
            "source_bucket": shop.bucket,
            "source_scope": "s",
            "source_collection": "totals",
            "buckets": [place | {"alias": name, "collection_name": name} for name in ("totals", "seen")],
        },
        "settings": {"deployment_status": True, "processing_status": True},
    }
    client.call("POST", f"/_p/event/api/v1/functions/{shop.bucket}", json=function)
    shop.put("orders", o3={"customer": "bob", "cents": 4})
    eventually(lambda: (client.get(shop.name("seen"), "FR") or [0])[0], 4)
    assert "materialized view" in client.get(shop.name("seen"), "FR")[1]


def test_a_loop_through_views_and_a_function_is_refused_or_ends_at_max_depth(shop, client):
    shop("CREATE MATERIALIZED VIEW flat AS SELECT turn FROM orders")
    shop("CREATE MATERIALIZED VIEW latest AS SELECT MAX(turn) AS turn FROM flat")
    path = f"/_p/event/api/v1/functions/{shop.bucket}"
    binding = {"bucket_name": shop.bucket, "scope_name": "s", "collection_name": "orders", "access": "rw"}
    function = {
        "appname": shop.bucket,
        "appcode": "function OnUpdate(row) { orders.loop = {turn: row.turn + 1}; }",
        "depcfg": {
            "source_bucket": shop.bucket,
            "source_scope": "s",
            "source_collection": "latest",
            "buckets": [binding | {"alias": "orders"}],
        },
        "settings": {"deployment_status": True, "processing_status": True},
    }
    with pytest.raises(ClientError, match=r"close a cycle: .*orders → .*flat → .*latest"):
        client.call("POST", path, json=function)
    shop("CREATE OR REPLACE MATERIALIZED VIEW flat AS SELECT turn FROM customers WHERE false")
    client.call("POST", path, json=function | {"appcode": "function OnUpdate() {}"})
    with pytest.raises(ClientError, match=r"view would close a cycle: .*orders → .*flat → .*latest"):
        shop("CREATE OR REPLACE MATERIALIZED VIEW flat AS SELECT turn FROM orders")
    client.call("POST", f"{path}/undeploy")
    shop("CREATE OR REPLACE MATERIALIZED VIEW flat AS SELECT turn FROM orders")
    function["settings"] |= {"allow_recursion": True, "max_depth": 4}
    client.call("POST", path, json=function)
    eventually(lambda: client.call("GET", f"{path}/dead-letters")["total"], 1)
    assert shop.rows("latest") == {"[]": {"turn": 4}}


def test_arrays_that_hold_null_fall_in_ranges_but_equal_nothing(shop):
    shop.put("orders", o1={"version": [1, None]}, o2={"version": [2, 0]})
    shop.put("customers", ann={"low": [1], "high": [2, None]})
    selects = {
        "spanned": "SELECT o.version, c.low FROM orders o JOIN customers c"
        " ON o.version BETWEEN c.low AND c.high",
        "nearest": "SELECT o.version, (SELECT RAW c.low FROM customers c WHERE c.low <= o.version"
        " ORDER BY c.low DESC LIMIT 1) AS low FROM orders o",
        "same": "SELECT o.version FROM orders o JOIN customers c ON o.version = c.low",
    }
    for name, select in selects.items():
        shop(f"CREATE MATERIALIZED VIEW {name} AS {select}")
    assert list(shop.rows("spanned").values()) == [{"version": [1, None], "low": [1]}]
    shop.put("customers", bob={"low": [1, None], "high": [3]})
    for name, select in selects.items():
        shop.assert_equals_query(name, select)


def test_every_api_reads_what_a_change_with_many_dependants_came_to(shop, client):
    shop(
        "INSERT INTO orders (KEY k, VALUE v)"
        " SELECT 'n' || TO_STRING(n) k, {'customer': 'bob'} v FROM ARRAY_RANGE(0, 3000) n"
    )
    shop(f"CREATE MATERIALIZED VIEW flat AS SELECT c.country {JOINED}")
    shop("CREATE MATERIALIZED VIEW chained AS SELECT country, COUNT(*) AS n FROM flat GROUP BY country")
    shop("CREATE INDEX by_country ON flat(country)")
    shop("CREATE FUNCTION counted(c) { (SELECT RAW COUNT(*) FROM flat WHERE country = c)[0] }")
    flat, path = shop.name("flat"), collection_path(shop.name("flat"))
    reads = [
        lambda new: client.get(flat, "n2999") == {"country": new},
        lambda new: client.get(shop.name("chained"), new)["n"] == 3001,
        lambda new: shop("SELECT RAW counted($1)", args=[new]) == [3001],
        lambda new: shop("SELECT RAW COUNT(*) FROM flat WHERE country = $1", args=[new]) == [3001],
        lambda new: shop.elastic("GET", f"/{flat}/_doc/n2999")["_source"] == {"country": new},
        lambda new: shop.elastic("GET", f"/{flat}/_count?q=country:{new}")["count"] == 3001,
        lambda new: client.http.get(f"{path}/changes?since=start&follow=false").text.count(new) == 3001,
        lambda new: client.http.get(f"{path}/export").text.count(new) == 3001,
    ]
    for number, read in enumerate(reads):
        shop.put("customers", bob={"country": f"country{number}"})
        assert read(f"country{number}"), number


def test_a_transaction_on_both_sides_is_seen_whole(shop):
    shop(
        "CREATE MATERIALIZED VIEW result AS SELECT SUM(o.cents + IFMISSING(c.owed, 0)) AS total"
        " FROM orders o JOIN customers c ON META(c).id = o.customer WHERE o.customer = 'bob'"
    )

    def move(transaction):
        transaction.query("UPDATE orders USE KEYS 'o3' SET cents = cents - 1")
        transaction.query("UPDATE customers USE KEYS 'bob' SET owed = IFMISSING(owed, 0) + 1")

    before = shop.versions("result")
    for _ in range(5):
        shop.client.transaction(move, scope=f"{shop.bucket}.s")
    assert shop.versions("result") == before


def test_replacing_writes_only_the_rows_that_differ(shop):
    shop("CREATE MATERIALIZED VIEW result AS SELECT cents FROM orders")
    before = shop.versions("result")
    with pytest.raises(ClientError, match="already exists"):
        shop("CREATE MATERIALIZED VIEW result AS SELECT 1 FROM orders")
    shop("CREATE MATERIALIZED VIEW IF NOT EXISTS result AS SELECT 1 FROM orders")
    shop(
        "CREATE OR REPLACE MATERIALIZED VIEW result AS"
        " SELECT LEAST(cents, 50) AS cents FROM orders WHERE cents > 5"
    )
    assert shop.rows("result") == {"o1": {"cents": 50}, "o2": {"cents": 20}}
    assert shop.versions("result")["o2"] == before["o2"]
    with pytest.raises(ClientError, match="already exists"):
        shop("CREATE OR REPLACE MATERIALIZED VIEW customers AS SELECT 1 FROM orders")


def test_needed_sources_and_cycles(shop, client):
    shop("CREATE MATERIALIZED VIEW one AS SELECT cents FROM orders")
    shop("CREATE MATERIALIZED VIEW two AS SELECT cents FROM one")
    for statement, reason in [
        ("DROP COLLECTION orders", rf"view {shop.name('one')} needs {shop.name('orders')}"),
        ("DROP MATERIALIZED VIEW one", f"view {shop.name('two')} needs"),
        ("DROP MATERIALIZED VIEW customers", "not a materialized view"),
        ("CREATE OR REPLACE MATERIALIZED VIEW one AS SELECT cents FROM two", "cannot depend on themselves"),
        ("CREATE OR REPLACE MATERIALIZED VIEW one AS SELECT cents FROM one", "cannot depend on themselves"),
    ]:
        with pytest.raises(ClientError, match=reason):
            shop(statement)
    with pytest.raises(ClientError, match="needs"):
        shop.elastic("DELETE", f"/{shop.name('orders')}")
    for statement in ["MATERIALIZED VIEW two", "MATERIALIZED VIEW one", "MATERIALIZED VIEW IF EXISTS one"]:
        shop(f"DROP {statement}")
    held = 'tidemill_history_held{follower="materialized'
    eventually(
        lambda: [
            it for it in client.http.get("/metrics").text.split("\n") if held in it and shop.bucket in it
        ],
        [],
    )
    shop("DROP COLLECTION orders")


def test_a_flush_builds_it_again(shop, client):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    client.call("POST", f"/pools/default/buckets/{shop.bucket}", data={"flushEnabled": 1})
    client.call("POST", f"/pools/default/buckets/{shop.bucket}/controller/doFlush")
    shop.put("customers", ann={"country": "DK"})
    shop.put("orders", o1={"customer": "ann", "cents": 1})
    assert shop.rows("totals") == {"DK": {"country": "DK", "orders": 1, "cents": 1}}


def test_roles(shop, client):
    shop(f"CREATE MATERIALIZED VIEW totals AS {BY_COUNTRY}")
    shop("CREATE MATERIALIZED VIEW hidden AS SELECT 1 FROM orders")
    form = {"password": "a-password", "roles": f"data_writer[{shop.bucket}:s:totals]"}
    client.call("PUT", f"/settings/rbac/users/local/{shop.bucket}", data=form)
    with Client(client.url, shop.bucket, "a-password") as reader:
        theirs = type(shop)(reader, shop.bucket)
        assert theirs.rows("totals") == shop.rows("totals")
        assert theirs("SELECT RAW name FROM system:materialized_views") == [shop.name("totals")]
        for refused in [
            lambda: theirs("DROP MATERIALIZED VIEW totals"),
            lambda: theirs("CREATE MATERIALIZED VIEW mine AS SELECT 1 FROM totals"),
            lambda: theirs.status("totals"),  # Its failures would tell of the sources.
        ]:
            with pytest.raises(ClientError) as refusal:
                refused()
            assert refusal.value.status in (401, 403)


def test_the_commands_and_metrics(server, shop):
    name = shop.name("result")
    created = server.run(
        "materialized", "create", name, f"SELECT REPEAT('x', cents * 1000000) x FROM {shop.name('orders')}"
    )
    assert f"{name} is current, with 2 rows.\nIt has 1 failure." in created.stderr
    assert "o1" in server.run("materialized", "failures", name).stdout
    [listed] = [line for line in server.run("materialized", "list").stdout.splitlines() if name in line]
    assert listed.split() == [name, "current", "0", "1", shop.name("orders")]
    assert (
        f'tidemill_materialized_view_failures{{keyspace="{name}"}} 1.0'
        in server.client.http.get("/metrics").text
    )
    assert server.run("materialized", "drop", name).returncode == 0


def test_a_large_view_is_built_from_one_scan_or_columns_and_replaced_in_several_steps(shop, client):
    shop(
        "INSERT INTO orders (KEY k, VALUE v) SELECT 'n' || TO_STRING(n) k,"
        " {'customer': 'bob', 'cents': n, 'price': n % 7 / 10} v FROM ARRAY_RANGE(0, 22000) n"
    )
    totals = f"SELECT c.country, SUM(o.price) p, AVG(o.cents) a, MAX(o.price) m {JOINED} GROUP BY c.country"
    shop("DELETE FROM orders USE KEYS ['n1', 'n7000']")
    shop.put("orders", n2=[], n3={"customer": "ann", "cents": None}, n4={"customer": "ann", "cents": "4"})
    shop.put("orders", late_null=None, late_fraction={"customer": "ann", "cents": 0.5})  # in the last page

    def answered_by_duckdb():
        metrics = client.http.get("/metrics").text
        return float(re.search(r'column_statements_total{outcome="answered"} (.*)', metrics)[1])

    before = answered_by_duckdb()
    shop(f"CREATE MATERIALIZED VIEW totals AS {totals}")
    assert answered_by_duckdb() > before
    shop("CREATE MATERIALIZED VIEW flat AS SELECT RAW cents FROM orders WHERE cents != 5")
    shop("CREATE OR REPLACE MATERIALIZED VIEW flat AS SELECT RAW cents FROM orders WHERE cents != 9999")
    assert shop("SELECT RAW META().id FROM flat USE KEYS ['n5', 'n9999']") == ["n5"]
    assert shop("SELECT RAW COUNT(*) FROM flat") == [21999]
    shop("DELETE FROM orders WHERE price > 0.55")
    shop.assert_equals_query("totals", totals)
    shop(f"CREATE MATERIALIZED VIEW again AS {totals}")  # The queries have had columns made.
    assert shop.rows("again") == shop.rows("totals")
