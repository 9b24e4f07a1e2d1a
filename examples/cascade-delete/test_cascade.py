from pathlib import Path

CUSTOMERS, ORDERS = "shop.sales.customers", "shop.sales.orders"


def test_deleting_a_customer_deletes_their_orders(tidemill):
    for key, customer in {"o1": "c1", "o2": "c2", "o3": "c1"}.items():
        tidemill.put(CUSTOMERS, customer, {})
        tidemill.put(ORDERS, key, {"customer": customer})
    tidemill.query(f"CREATE INDEX by_customer ON {ORDERS}(customer)")
    tidemill.deploy(Path(__file__).with_name("cascade.js"))

    tidemill.delete(CUSTOMERS, "c1")

    assert tidemill.query(f"SELECT RAW META().id FROM {ORDERS}") == ["o2"]
    assert '"removed the orders of" "c1"' in tidemill.log("cascade")[0]
