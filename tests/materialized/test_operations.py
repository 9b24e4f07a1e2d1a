"""Views through SDKs, a backup, a migration and a failover, and reads that do not wait."""

import asyncio

import pytest
from couchbase.auth import PasswordAuthenticator
from couchbase.cluster import Cluster
from couchbase.exceptions import CouchbaseException
from couchbase.options import ClusterOptions
from servers import PASSWORD, USER, ServerProcess

from tidemill import tuning
from tidemill.client import ClientError, collection_path
from tidemill.materialized import runner
from tidemill.materialized.select import sweeps
from tidemill.materialized.select.backlog import Joiner
from tidemill.materialized.select.form import SelectForm
from tidemill.materialized.select.stages import Join
from tidemill.testing.throwaway import ThrowawayServer

TOTALS = (
    "SELECT c.country, SUM(o.cents) AS cents FROM orders o JOIN customers c ON META(c).id = o.customer"
    " GROUP BY c.country"
)


def test_an_sdk_reads_it_current_and_cannot_write_it(server, shop):
    shop(f"CREATE MATERIALIZED VIEW totals AS {TOTALS}")
    login = ClusterOptions(PasswordAuthenticator(USER, PASSWORD))
    cluster = Cluster(f"couchbase://127.0.0.1:{server.ports.kv}", login)
    scope = cluster.bucket(shop.bucket).scope("s")
    for cents in range(10):
        scope.collection("orders").upsert("o3", {"customer": "bob", "cents": cents})
        assert scope.collection("totals").get("FR").value["cents"] == cents
    with pytest.raises(CouchbaseException):
        scope.collection("totals").upsert("FR", {})
    cluster.close()
    assert shop.rows("totals")["FR"]["cents"] == 9


def test_a_view_that_is_held_up_refuses_current_reads_and_serves_stale_ones(shop_on, monkeypatch):
    async def stuck(*_):
        await asyncio.Future()

    with ThrowawayServer() as server:
        shop = shop_on(server.client, "shop", "orders")
        shop("CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n FROM orders")
        monkeypatch.setattr(tuning, "VIEW_WAIT_SECONDS", 0.1)
        monkeypatch.setattr(SelectForm, "step", stuck)
        shop.put("orders", o1={})
        with pytest.raises(ClientError, match=r"shop\.s\.total is out of date"):
            shop.rows("total")
        assert shop.rows("total", scan_consistency="not_bounded") == {"[]": {"n": 0}}
        path = collection_path("shop.s.total") + "/docs/[]"
        assert server.client.http.get(path).status_code == 503
        assert server.client.call("GET", path + "?stale=true")["json"] == '{"n":0}'
        assert shop("SELECT state, `lag` FROM system:materialized_views") == [{"state": "updating", "lag": 1}]


def test_one_document_with_many_matches_takes_bounded_steps_and_only_when_they_change(shop_on, monkeypatch):
    steps, pairs = [], Join.pairs

    def counted(join, rows, found, *others):
        found = list(found)
        steps.append(sum(len(numbers) for numbers, _ in found))
        return pairs(join, rows, found, *others)

    monkeypatch.setattr(tuning, "VIEW_STEP_EXTRA_ROWS", 20)
    monkeypatch.setattr(Join, "pairs", counted)
    select = (
        "SELECT c.country, o.cents, p.name FROM customers c LEFT JOIN orders o ON o.customer = META(c).id"
        " AND o.cents >= c.least LEFT JOIN products p ON META(p).id = o.product"
    )
    with ThrowawayServer() as server:
        shop = shop_on(server.client, "shop", "customers", "orders", "products")
        shop.put("customers", ann={"country": "NO", "least": 0}, bob={"least": 0})
        orders = {f"o{n}": {"customer": "ann", "cents": n, "product": f"p{n}"} for n in range(200)}
        shop.put("orders", **orders)
        shop(f"CREATE MATERIALIZED VIEW flat AS {select}")

        def rows_joined(collection, **documents):
            steps.clear()
            shop.put(collection, **documents)
            shop.assert_equals_query("flat", select)
            return sum(steps)

        assert max(steps) <= 22
        assert rows_joined("customers", ann={"country": "SE", "least": 0}) == 400
        assert max(steps) <= 22
        assert rows_joined("customers", ann={"country": "SE", "least": 0, "unused": True}) == 0
        assert rows_joined("orders", o1={"customer": "bob", "cents": 1}) < 50
        assert rows_joined("products", p7={"name": "tea"}) < 10


def test_it_goes_on_after_a_restore_a_migration_and_a_failover(tmp_path, postgres_url, shop_on):
    def change_both_sides(server, turn):
        shop = shop_on(server.client, "shop")
        shop.put(
            "orders", **{f"o{n}": {"customer": f"c{n % 3}", "cents": n + turn} for n in range(turn, 200, 2)}
        )
        shop.put("customers", **{f"c{n}": {"country": f"country{(n + turn) % 2}"} for n in range(3)})
        return shop

    embedded = {"TIDEMILL_STORE": ""}
    with ServerProcess(tmp_path / "first", env=embedded) as first:
        shop = shop_on(first.client, "shop", "orders", "customers")
        shop(f"CREATE MATERIALIZED VIEW totals AS {TOTALS}")
        change_both_sides(first, 0)
        first.run("backup", tmp_path / "backup", check=True)
    restored = ServerProcess(tmp_path / "restored", env=embedded)
    restored.run("restore", tmp_path / "backup", "--data", restored.data, check=True)
    with restored:
        change_both_sides(restored, 1).assert_equals_query("totals", TOTALS)
    restored.run("migrate", "--data", restored.data, "--store", postgres_url, check=True)
    cluster = {"TIDEMILL_STORE": postgres_url, "TIDEMILL_LEASE_SECONDS": "2"}
    with ServerProcess(tmp_path / "a", env=cluster) as a, ServerProcess(tmp_path / "b", env=cluster) as b:
        change_both_sides(a, 2)
        shop_on(b.client, "shop").assert_equals_query("totals", TOTALS)
        # Whichever of the two keeps the view, one of these kills takes it away.
        for turn, (killed, left) in enumerate([(a, b), (b, a)], 3):
            change_both_sides(killed, turn)
            killed.kill()
            shop_on(left.client, "shop").assert_equals_query("totals", TOTALS)
            if killed is a:
                a.start()


def test_a_step_takes_only_some_of_many_large_documents(shop_on, monkeypatch):
    monkeypatch.setattr(runner, "SMALLEST_VIEW_STEP", 10_000)
    monkeypatch.setattr(sweeps, "TAKEN_BYTES", 1)
    run, sizes = Joiner.run, []

    def counting(joiner, batches):
        passes = [list(each) for each in batches]
        sizes.append(max(sum(map(len, each)) for each in passes))
        run(joiner, passes)

    monkeypatch.setattr(Joiner, "run", counting)
    with ThrowawayServer() as server:
        shop = shop_on(server.client, "shop", "orders", "customers")
        shop.put("customers", ann={"country": "NO"})
        shop(
            'INSERT INTO orders (KEY TO_STRING(n), VALUE {"customer": "ann", "note": REPEAT("x", 10000)}) '
            "SELECT n FROM ARRAY_RANGE(0, 900) n"
        )
        select = "SELECT META(o).id, c.country FROM orders o JOIN customers c ON META(c).id = o.customer"
        shop(f"CREATE MATERIALIZED VIEW joined AS {select}")
        for country in ("FR", "DE", "IT"):  # The first may come before the join's index is ready.
            shop.put("customers", ann={"country": country})
            shop.assert_equals_query("joined", select)
    assert 0 < max(sizes) < 900
