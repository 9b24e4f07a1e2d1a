"""The pipeline form. `ran` is a new random number each time that a document goes through the pipeline."""

import pytest
from servers import eventually

from tidemill.client import ClientError


def define(shop, *more, live):
    policy = {
        "indices": shop.name("customers"),
        "match_field": "name",
        "enrich_fields": ["country"],
        "live": live,
    }
    shop("UPDATE customers c SET name = META(c).id")
    shop.elastic("PUT", f"/_enrich/policy/{shop.bucket}", {"match": policy})
    if not live:
        execute(shop)
    put_pipeline(shop, *more)
    shop(f"CREATE MATERIALIZED VIEW enriched FROM orders USING PIPELINE {shop.bucket}")


def execute(shop):
    shop.elastic("POST", f"/_enrich/policy/{shop.bucket}/_execute")


def put_pipeline(shop, *more):
    enrich = {"enrich": {"policy_name": shop.bucket, "field": "customer", "target_field": "buyer"}}
    shop.elastic("PUT", f"/_ingest/pipeline/{shop.bucket}", {"processors": [enrich, *more]})


def countries(shop):
    return {key: row.get("buyer", {}).get("country") for key, row in shop.rows("enriched").items()}


@pytest.mark.parametrize("live", [True, False])
def test_only_the_documents_that_a_change_affects_run_again(shop, live):
    shop.put("orders", o4={"customer": "cat"})
    define(shop, {"script": {"source": "ctx.ran = Math.random()"}}, live=live)
    for change, affected, expected in [
        ("UPDATE customers USE KEYS 'bob' SET country = 'SE'", {"o3"}, "SE"),
        ("UPDATE customers USE KEYS 'ann' SET note = 'not an enrich field'", set(), None),
        ("INSERT INTO customers VALUES ('cat', {'name': 'cat', 'country': 'DK'})", {"o4"}, "DK"),
        ("DELETE FROM customers USE KEYS 'ann'", {"o1", "o2"}, None),
    ]:
        before = shop.rows("enriched")
        shop(change)
        if not live:
            assert shop.rows("enriched") == before
            execute(shop)
        assert {key for key, row in shop.rows("enriched").items() if row != before[key]} == affected
        assert all(countries(shop)[key] == expected for key in affected)


def test_a_failure_is_listed_and_a_change_of_what_it_looked_up_mends_it(shop):
    define(
        shop, {"fail": {"if": "ctx.buyer.country == 'FR'", "message": "not to {{buyer.country}}"}}, live=True
    )
    assert countries(shop) == {"o1": "NO", "o2": "NO"}
    assert shop.status("enriched")["failed"] == [
        {"keyspace": shop.name("orders"), "key": "o3", "reason": "not to FR"}
    ]
    shop("UPDATE customers USE KEYS 'bob' SET country = 'SE'")
    assert countries(shop)["o3"] == "SE"
    assert shop.status("enriched")["failed"] == []


def test_a_new_pipeline_builds_beside_the_old_result(shop):
    define(shop, live=True)
    before = shop.versions("enriched")
    put_pipeline(
        shop,
        {"drop": {"if": "ctx.cents < 10"}},
        {"set": {"if": "ctx.cents > 50", "field": "big", "value": True}},
    )
    eventually(
        lambda: {key: row.get("big") for key, row in shop.rows("enriched").items()}, {"o1": True, "o2": None}
    )
    assert shop.versions("enriched")["o2"] == before["o2"]


def test_what_it_needs_stays_and_it_cannot_enrich_from_itself(shop):
    define(shop, live=True)
    own = {"indices": shop.name("enriched"), "match_field": "customer", "enrich_fields": [], "live": True}
    shop.elastic("PUT", f"/_enrich/policy/{shop.bucket}-own", {"match": own})
    for refused, reason in [
        (lambda: shop.elastic("DELETE", f"/_ingest/pipeline/{shop.bucket}"), shop.name("enriched")),
        (lambda: shop("DROP COLLECTION customers"), shop.name("enriched")),
        (
            lambda: shop("CREATE MATERIALIZED VIEW other FROM orders USING PIPELINE absent"),
            "no pipeline named",
        ),
        (
            lambda: put_pipeline(
                shop, {"enrich": {"policy_name": f"{shop.bucket}-own", "field": "a", "target_field": "b"}}
            ),
            "cannot depend on themselves",
        ),
    ]:
        with pytest.raises(ClientError, match=reason):
            refused()
