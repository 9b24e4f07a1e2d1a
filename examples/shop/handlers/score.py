"""Flags orders far above what their customer usually spends. Start it with `tidemill run`."""

from statistics import median
from typing import Any

import tidemill

SCORES, SPENDING = "shop.sales.scores", "shop.sales.spending"
REMEMBERED_ORDERS = 20
SUSPICIOUS_RATIO = 5

db = tidemill.connect()


def cents(order: dict[str, Any]) -> int:
    return sum(line["quantity"] * line["cents"] for line in order["lines"])


@db.on_change("shop.sales.orders")
def score(change: tidemill.Change, tx: tidemill.HandlerTransaction) -> None:
    if change.previous is not None:
        customer = change.previous["customer"]
        recent = tx.get(SPENDING, customer) or {}
        recent.pop(change.id, None)
        tx.put(SPENDING, customer, recent)
    if change.document is None:
        tx.delete(SCORES, change.id)
        return

    customer, amount = change.document["customer"], cents(change.document)
    recent = tx.get(SPENDING, customer) or {}
    usual = median(recent.values()) if recent else amount
    ratio = round(amount / max(usual, 1), 2)
    tx.put(SCORES, change.id, {"ratio": ratio, "review": ratio >= SUSPICIOUS_RATIO})
    tx.put(SPENDING, customer, dict([*recent.items(), (change.id, amount)][-REMEMBERED_ORDERS:]))
