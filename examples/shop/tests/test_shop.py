"""Run with `pytest examples/shop`. The `tidemill` fixture comes with the package."""

import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
ORDERS, TOTALS, STOCK = "shop.sales.orders", "shop.sales.totals", "shop.store.stock"


def order(kettles, customer="ada", status="placed", sku="kettle"):
    return {
        "customer": customer,
        "status": status,
        "lines": [{"sku": sku, "quantity": kettles, "cents": 2500}],
    }


@pytest.fixture(autouse=True)
def shop(tidemill):
    tidemill.apply(PROJECT)
    tidemill.put(STOCK, "kettle", {"available": 10})


def test_totals_stock_and_audit_trail_follow_an_order_through_its_life(tidemill):
    tidemill.put(ORDERS, "o1", order(2))
    tidemill.put(ORDERS, "o2", order(1))
    tidemill.put(ORDERS, "o1", order(5))
    assert tidemill.get(TOTALS, "ada") == {"orders": 2, "cents": 15000}
    assert tidemill.get(STOCK, "kettle") == {"available": 4, "low": True}

    tidemill.put(ORDERS, "o2", order(1, customer="bob"))
    tidemill.put(ORDERS, "o1", order(5, status="cancelled"))
    tidemill.delete(ORDERS, "o1")
    assert tidemill.query(f"SELECT META().id, euros(cents) AS euros FROM {TOTALS}") == [
        {"id": "bob", "euros": 25}
    ]
    assert tidemill.get(STOCK, "kettle") == {"available": 9, "low": False}

    trail = tidemill.query("SELECT RAW a FROM shop.sales.audit a WHERE order_id = 'o1' ORDER BY step")
    assert [step["action"] for step in trail] == ["created", "amended", "amended", "deleted"]
    assert (trail[1]["before"], trail[1]["after"]) == (order(2), order(5))


def test_a_bad_amendment_is_kept_aside_and_the_next_one_counts(tidemill):
    tidemill.put(ORDERS, "o1", order(2))
    tidemill.put(ORDERS, "o1", order(-3))
    assert tidemill.get(STOCK, "kettle")["available"] == 8
    [letter] = tidemill.dead_letters("stock")
    assert "greater than 0" in letter["error"]

    tidemill.put(ORDERS, "o1", order(3))
    assert tidemill.get(STOCK, "kettle")["available"] == 7
    assert tidemill.get(TOTALS, "ada") == {"orders": 1, "cents": 7500}


def test_the_project_is_changed_and_applied_again(tidemill, tmp_path):
    tidemill.put(ORDERS, "o1", order(2))
    assert tidemill.get(TOTALS, "ada")["orders"] == 1
    copy = shutil.copytree(PROJECT, tmp_path / "shop")
    assert tidemill.apply(copy) == []

    def edit(file, old, new):
        (copy / file).write_text((copy / file).read_text().replace(old, new))

    edit("lib/orders.ts", '"shipped", ', '"packed", "shipped", ')
    edit("tidemill.toml", '["customer"]', '["customer", "status"]')
    edit("tidemill.toml", "[functions.audit]", "[functions.history]\ndeployed = false")
    assert tidemill.apply(copy, "production") == [
        "remove function audit",
        "update index shop.sales.orders/by_customer",
        "update function totals",
        "update function stock",
        "create function history",
    ]
    tidemill.put(ORDERS, "o1", order(3, status="packed"))
    assert tidemill.get(TOTALS, "ada") == {"orders": 1, "cents": 7500}
    assert tidemill.get(STOCK, "kettle") == {"available": 7, "low": True}
    assert tidemill.apply(copy, "production") == []
