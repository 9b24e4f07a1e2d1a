import json

import pytest


class Shop:
    """Statements in which a bare name is a collection of one new scope."""

    def __init__(self, client, bucket, *collections):
        self.client, self.bucket = client, bucket
        for name in collections:
            client.ensure(self.name(name))

    def name(self, collection):
        return f"{self.bucket}.s.{collection}"

    def __call__(self, statement, **fields):
        return self.client.rows({"statement": statement, "query_context": f"{self.bucket}.s", **fields})

    def put(self, collection, **documents):
        self(
            f"UPSERT INTO {collection} (KEY k, VALUE v) SELECT p.name k, p.val v FROM OBJECT_PAIRS($1) p",
            args=[documents],
        )

    def rows(self, view, **fields):
        return dict(self(f"SELECT RAW [META(v).id, v] FROM {view} v", **fields))

    def versions(self, view):
        return dict(self(f"SELECT RAW [META(v).id, META(v).cas] FROM {view} v"))

    def status(self, view):
        return self.client.call("GET", f"/tidemill/materialized-views/{self.bucket}/s/{view}?failures=100")

    def elastic(self, method, path, body=None):
        return self.client.call(method, f"/_p/elastic{path}", json=body)

    def assert_equals_query(self, view, select):
        def spelt(rows):
            return sorted(json.dumps(row, sort_keys=True) for row in rows)

        assert spelt(self.rows(view).values()) == spelt(self(select)), select


@pytest.fixture
def shop_on():
    return Shop


@pytest.fixture
def shop(client, bucket):
    shop = Shop(client, bucket, "orders", "customers")
    shop.put("customers", ann={"country": "NO"}, bob={"country": "FR"})
    shop.put(
        "orders",
        o1={"customer": "ann", "cents": 100},
        o2={"customer": "ann", "cents": 20},
        o3={"customer": "bob", "cents": 3},
    )
    return shop
