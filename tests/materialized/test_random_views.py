"""Random views, random writes to every side, and kills: each view always equals its query or pipeline.

Steps are made tiny, so that sweeps and reviews take many and the sources change in the middle of them.
TIDEMILL_TEST_SEEDS=50 runs more seeds.
"""

import os
import random
import time

import pytest
from servers import ServerProcess

TINY_STEPS = {
    "TIDEMILL_VIEW_WAIT_SECONDS": "120",
    "TIDEMILL_LEASE_SECONDS": "3",
    "TIDEMILL_LARGEST_BATCH_ITEMS": "16",
    "TIDEMILL_SMALLEST_VIEW_STEP": "8",
    "TIDEMILL_VIEW_STEP_EXTRA_ROWS": "5",
    "TIDEMILL_BATCH_SECONDS": "0.0001",
}
KEYS = {"orders": 60, "customers": 8, "regions": 5, "ranges": 8}
ODD = [None, "text", True, [1], {"a": 1}]

NEAREST = "SELECT RAW x.label FROM ranges x WHERE"
# What may follow `FROM orders o`: its text, what it needs before it, and the values that it brings.
CLAUSES = [
    ("{kind} JOIN customers c ON META(c).id = o.customer", "", ["c.region", "c.tier"]),
    ("{kind} JOIN regions r ON r.code = c.region AND r.size IS VALUED", "customers c", ["r.size", "r.code"]),
    ("{kind} JOIN regions big ON big.code = IFMISSING(c.region, 'g1')", "customers c", ["big.size"]),
    ("{kind} JOIN customers peer ON peer.tier = o.tier AND peer.region = o.region", "", ["META(peer).id"]),
    ("{kind} JOIN customers rich ON rich.tier = o.tier AND rich.credit > o.cents", "", ["rich.credit"]),
    ("{kind} JOIN regions mixed ON mixed.size = o.tier + c.tier", "customers c", ["mixed.code"]),
    ("{kind} JOIN orders parent ON META(parent).id = o.parent", "", ["parent.cents"]),
    ("{kind} UNNEST o.items i", "", ["i.n", "UNNEST_POSITION(i)"]),
    ("{kind} JOIN regions place ON place.code = i.region", "o.items i", ["place.size"]),
    ("{kind} JOIN customers one ON KEYS o.customer", "", ["one.tier"]),
    ("{kind} JOIN customers seen ON KEYS o.seen_by", "", ["seen.credit"]),
    ("{kind} JOIN regions home ON KEYS seen.homes", "customers seen", ["home.size"]),
    ("{kind} JOIN customers told ON META(told).id IN o.seen_by", "", ["told.credit"]),
    ("{kind} JOIN regions small ON small.size = 1", "", ["small.code"]),
    ("{kind} JOIN ranges span ON o.cents BETWEEN span.low AND span.high", "", ["span.label"]),
]
LOOK_UPS = [
    f"({NEAREST} x.low <= o.cents ORDER BY x.low DESC LIMIT 1)[0]",
    f"({NEAREST} x.low < o.cents AND x.high >= o.cents ORDER BY x.low DESC LIMIT 1)",
    f"({NEAREST} x.high > o.cents AND x.label != 'l0' ORDER BY x.high LIMIT 1)[0]",
    f"({NEAREST} o.cents BETWEEN x.low AND x.high ORDER BY x.high LIMIT 1)[0]",
    "(SELECT RAW n.label FROM (SELECT label, high FROM ranges WHERE low <= o.cents ORDER BY low DESC"
    " LIMIT 1) n WHERE n.high >= o.cents)",
    "label_of(o.cents)",
    "(SELECT RAW SUM(part.n) FROM o.items part)[0]",
]
AGGREGATES = ["COUNT(*)", "COUNT({})", "SUM({})", "AVG({})", "MIN({})", "MAX({})", "ARRAY_AGG({})"]
AGGREGATES += [
    "COUNT(DISTINCT {})",
    "SUM(DISTINCT {})",
    "ARRAY_AGG(DISTINCT {})",
    "SUM({}) FILTER (WHERE o.tier = 1)",
]
WRITTEN_BACKWARDS = [
    "SELECT c.region, SUM(o.cents) AS cents"
    " FROM customers c JOIN orders o ON o.customer = META(c).id GROUP BY c.region",
    "SELECT META(c).id, COUNT(o.cents) AS n"
    " FROM customers c LEFT JOIN orders o ON o.customer = META(c).id GROUP BY META(c).id",
    "SELECT c.tier, o.* FROM customers c LEFT JOIN orders o ON o.customer = META(c).id",
    "SELECT r.size, c.credit, o.cents FROM regions r LEFT JOIN customers c ON c.region = r.code"
    " LEFT JOIN orders o ON o.tier = c.tier AND o.cents > c.credit",
    "SELECT c.credit, o.cents, r.size FROM customers c LEFT JOIN orders o ON o.tier = c.tier"
    " LEFT JOIN orders p ON META(p).id = o.parent LEFT JOIN regions r ON r.code = p.region",
    "SELECT DISTINCT o.* FROM regions r, customers c, orders o"
    " WHERE r.code = c.region AND META(c).id = o.customer",
]


def random_select(rng):
    text, values = "FROM orders o", ["o.cents", "o.tier", "o.price", "o.region"]
    for clause, needed, brought in CLAUSES:
        if needed in text and rng.random() < (0.7 if "customers c " in clause else 0.16):
            text += " " + clause.format(kind=rng.choice(["INNER", "LEFT", "LEFT"]))
            values += brought * 2
    if rng.random() < 0.4:
        text += f" LET found = {rng.choice(LOOK_UPS)}"
        values += ["found"] * 4
    if rng.random() < 0.3:
        text += f" WHERE {rng.choice(values)} IS VALUED OR o.cents % 2 = 0"
    distinct = rng.choice(["", "", "", "DISTINCT"])
    if rng.random() < 0.4:
        terms = list(dict.fromkeys(rng.choices(values, k=6)))
    else:
        keys = list(dict.fromkeys(rng.choices(values, k=rng.randrange(3))))
        terms = keys[rng.randrange(2) :] + [
            each.format(rng.choice(values)) for each in rng.sample(AGGREGATES, 3)
        ]
        text += f" GROUP BY {', '.join(keys)}{rng.choice(['', ' HAVING COUNT(*) > 2'])}" if keys else ""
    return f"SELECT {distinct} {', '.join(f'{term} AS v{n}' for n, term in enumerate(terms))} {text}"


def random_document(rng, collection, number):
    def region():
        return f"g{rng.randrange(4)}"

    if collection == "ranges":  # No two have the same bound, since the query could then give either.
        low, high = (rng.randrange(12) * 8 + number for _ in range(2))
        point = {"type": "envelope", "coordinates": [[min(low, high), 5], [max(low, high) + 1, 0]]}
        return {"low": low, "high": high, "label": f"l{rng.randrange(5)}", "area": point} | {
            "span": {"gte": min(low, high), "lte": max(low, high)}
        }
    document = {
        "orders": {
            "customer": f"customers{rng.randrange(9)}",
            "parent": f"orders{rng.randrange(20)}",
            "seen_by": [f"customers{rng.randrange(9)}" for _ in range(rng.randrange(3))],
            "cents": rng.randrange(100),
            "price": rng.choice([0.1, 2.5, 1e12, -1e12, 3.0, 7, 1e-3]),
            "items": [{"n": rng.randrange(4), "region": region()} for _ in range(rng.randrange(3))],
            "at": [rng.randrange(100) + 0.5, 2],
        },
        "customers": {"credit": rng.randrange(100), "homes": [f"regions{rng.randrange(6)}", "regions0"]},
        "regions": {"code": region(), "size": rng.randrange(5)},
    }[collection] | {"tier": rng.randrange(3), "region": region()}
    if rng.random() < 0.2:
        document[rng.choice(list(document))] = rng.choice(ODD)
    if rng.random() < 0.2:
        del document[rng.choice(list(document))]
    return document


def write_at_random(rng, shop, share):
    for collection, count in rng.sample(list(KEYS.items()), len(KEYS)):
        numbers = [number for number in range(count) if rng.random() < share]
        shop.put(collection, **{f"{collection}{n}": random_document(rng, collection, n) for n in numbers})
        if rng.random() < 0.4:
            shop(f"DELETE FROM {collection} USE KEYS '{collection}{rng.randrange(count)}'")


def define_policies(shop):
    mapping = {"span": {"type": "long_range"}, "area": {"type": "geo_shape"}}
    shop.elastic("PUT", f"/{shop.name('ranges')}/_mapping", {"properties": mapping})
    for name, kind, source, field, live in [
        ("region", "match", "regions", "code", True),
        ("peer", "match", "customers", ["tier", "region"], True),
        ("span", "range", "ranges", "span", True),
        ("area", "geo_match", "ranges", "area", True),
        ("frozen", "match", "customers", "region", False),
    ]:
        policy = {"indices": shop.name(source), "match_field": field, "live": live}
        shop.elastic(
            "PUT", f"/_enrich/policy/{name}", {kind: policy | {"enrich_fields": ["size", "credit", "label"]}}
        )
    shop.elastic("POST", "/_enrich/policy/frozen/_execute")


def put_random_pipeline(rng, shop):
    fields = {
        "region": "region",
        "peer": ["tier", "region"],
        "span": "cents",
        "area": "at",
        "frozen": "region",
    }
    processors = [
        {"enrich": {"policy_name": name, "field": field, "target_field": f"by_{name}"} | options}
        for name, field in fields.items()
        for options in [{"max_matches": rng.choice([1, 3]), "ignore_missing": rng.random() < 0.8}]
    ]
    processors.append({"drop": {"if": f"ctx.by_region?.size == {rng.randrange(5)}", "ignore_failure": True}})
    shop.elastic("PUT", "/_ingest/pipeline/random", {"processors": processors})
    shop("CREATE OR REPLACE MATERIALIZED VIEW piped FROM orders USING PIPELINE random")


def assert_equals_pipeline(shop):
    orders = shop.rows("orders")
    request = {"docs": [{"_id": key, "_source": source} for key, source in orders.items()]}
    results = dict(
        zip(orders, shop.elastic("POST", "/_ingest/pipeline/random/_simulate", request)["docs"], strict=True)
    )
    assert shop.rows("piped") == {
        key: it["doc"]["_source"] for key, it in results.items() if it and "doc" in it
    }
    failed = {key for key, it in results.items() if it and "error" in it}
    assert {failure["key"] for failure in shop.status("piped")["failed"]} == failed


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIDEMILL_TEST_SEEDS", "1"))))
def test_every_view_equals_its_definition(seed, tmp_path, shop_on):
    rng, selects = random.Random(seed), {}
    by_duckdb = {"TIDEMILL_COLUMNS_FROM_DOCUMENTS": "1"} if seed % 2 else {}
    with ServerProcess(tmp_path, env=TINY_STEPS | by_duckdb) as server:
        shop = shop_on(server.client, "random", *KEYS)

        def define(name, select):
            selects[name] = select
            shop(f"CREATE OR REPLACE MATERIALIZED VIEW {name} WITH {{'wait': false}} AS {select}")

        write_at_random(rng, shop, 0.8)
        shop(f"CREATE FUNCTION label_of(n) {{ ({NEAREST} x.low <= n ORDER BY x.low DESC LIMIT 1)[0] }}")
        define_policies(shop)
        put_random_pipeline(rng, shop)
        for number, select in enumerate(
            [*(random_select(rng) for _ in range(9)), *rng.sample(WRITTEN_BACKWARDS, 4)]
        ):
            define(f"view{number}", select)
        define(
            "chained",
            "SELECT p.by_span, COUNT(*) AS n, MAX(v.v0) AS top"
            " FROM piped p LEFT JOIN view0 v ON v.v1 = p.tier GROUP BY p.by_span",
        )
        for turn in range(4):
            for _ in range(2):
                write_at_random(rng, shop, rng.choice([0.05, 0.2, 0.5]))
            if turn % 2:
                shop.elastic("POST", "/_enrich/policy/frozen/_execute")
                define(replaced := f"view{rng.randrange(9)}", random_select(rng))
            if turn in (1, 2):
                time.sleep(rng.random() * 0.1)
                server.kill()
                server.start()
                write_at_random(rng, shop, 0.2)
            if turn % 2:
                shop(f"CREATE OR REPLACE MATERIALIZED VIEW {replaced} AS {selects[replaced]}")
            if turn == 3:
                put_random_pipeline(rng, shop)
            for name, select in selects.items():
                shop.assert_equals_query(name, select)
            assert_equals_pipeline(shop)
        assert [view for view in shop("SELECT RAW v FROM system:materialized_views v") if view["error"]] == []
    assert "Traceback" not in server.log.read_text(), server.log.read_text()
