"""The Python handler. The fixture runs it whenever a test reads."""

from pathlib import Path

ORDERS, SCORES = "shop.sales.orders", "shop.sales.scores"


def order(kettles):
    return {
        "customer": "ada",
        "status": "placed",
        "lines": [{"sku": "kettle", "quantity": kettles, "cents": 2500}],
    }


def test_an_unusual_order_is_flagged_until_it_is_amended(tidemill):
    tidemill.apply(Path(__file__).parents[1])
    tidemill.put(ORDERS, "o1", order(2))
    assert tidemill.get(SCORES, "o1") == {"ratio": 1, "review": False}
    tidemill.put(ORDERS, "o2", order(30))
    assert tidemill.get(SCORES, "o2") == {"ratio": 15, "review": True}

    tidemill.put(ORDERS, "o2", order(3))
    assert tidemill.get(SCORES, "o2") == {"ratio": 1.5, "review": False}
    tidemill.delete(ORDERS, "o2")
    assert tidemill.get(SCORES, "o2") is None
    assert tidemill.get("shop.sales.spending", "ada") == {"o1": 5000}


def test_an_order_without_lines_becomes_a_dead_letter(tidemill):
    tidemill.apply(Path(__file__).parents[1])
    tidemill.put(ORDERS, "o1", {"customer": "ada"})
    [letter] = tidemill.dead_letters("score")
    assert letter["error"] == "KeyError: 'lines'"
