"""The fixture answers for the warehouse, so no request leaves the test."""

from datetime import timedelta
from pathlib import Path

import pytest

ORDERS, LINES = "shop.sales.orders", [{"sku": "kettle", "quantity": 1, "cents": 2500}]


@pytest.fixture
def set_status(tidemill):
    tidemill.apply(Path(__file__).parents[1])
    return lambda key, status: tidemill.put(
        ORDERS, key, {"customer": "ada", "status": status, "lines": LINES}
    )


def test_the_warehouse_hears_of_an_order_in_order_even_after_an_outage(tidemill, set_status):
    tidemill.answer("warehouse", 503)
    for status in ("placed", "paid", "paid", "cancelled"):
        set_status("o1", status)
    assert [send.json for send in tidemill.sends("webhook")] == [
        {"type": "order.paid", "data": {"id": "o1", "lines": LINES}},
        {"type": "order.cancelled", "data": {"id": "o1"}},
    ]

    tidemill.advance(timedelta(minutes=5))
    assert {request.json["type"] for request in tidemill.requests("warehouse")} == {"order.paid"}

    tidemill.answer("warehouse", 200)
    tidemill.advance(timedelta(minutes=10))
    *paid, cancelled = tidemill.requests("warehouse")
    assert cancelled.json["type"] == "order.cancelled"
    assert len({request.headers["Idempotency-Key"] for request in paid}) == 1


def test_what_the_warehouse_refuses_is_kept(tidemill, set_status):
    tidemill.answer("warehouse", 422)
    set_status("o1", "paid")
    [letter] = tidemill.dead_letters("webhook")
    assert (letter["event"], letter["key"], letter["error"]) == ("send", "o1", "The endpoint answered 422")
