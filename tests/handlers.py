"""Deploying functions and loading documents through the public APIs, for tests and benchmarks."""

import json

from servers import eventually

from tidemill.client import collection_path

API = "/_p/event/api/v1"


class Project:
    """A bucket with the collections src, dst and aux in the scope `s`, and one function that follows src."""

    def __init__(self, client, bucket):
        self.client, self.bucket, self.name = client, bucket, bucket
        self.path = f"{API}/functions/{self.name}"
        for collection in ("src", "dst", "aux"):
            client.ensure(self.keyspace(collection))

    def keyspace(self, collection):
        return f"{self.bucket}.s.{collection}"

    def definition(self, code, bind=None, source="src", curl=(), constants=None, name=None, **settings):
        """`bind` maps a collection, which is also its alias, to its access."""
        buckets = [
            {
                "alias": to,
                "bucket_name": self.bucket,
                "scope_name": "s",
                "collection_name": to,
                "access": access,
            }
            for to, access in ({"dst": "rw"} if bind is None else bind).items()
        ]
        wiring = {
            "source_bucket": self.bucket,
            "source_scope": "s",
            "source_collection": source,
            "buckets": buckets,
            "curl": list(curl),
            "constants": [{"value": alias, "literal": text} for alias, text in (constants or {}).items()],
        }
        return {"appname": name or self.name, "appcode": code, "depcfg": wiring, "settings": settings}

    def deploy(self, code, **options):
        definition = self.definition(code, **options)
        self.client.call("PUT", f"{API}/functions/{definition['appname']}", json=definition)

    def call(self, method, path="", **options):
        return self.client.call(method, self.path + path, **options)

    def put(self, ref, value, **options):
        collection, key = ref.split("/", 1)
        self.client.put(self.keyspace(collection), key, value, **options)

    def get(self, ref):
        collection, key = ref.split("/", 1)
        return self.client.get(self.keyspace(collection), key)

    def delete(self, ref):
        collection, key = ref.split("/", 1)
        self.client.delete(self.keyspace(collection), key)

    def expect(self, ref, value):
        eventually(lambda: self.get(ref), value)

    def query(self, statement, **parameters):
        request = {"statement": statement, "query_context": f"{self.bucket}.s"}
        request |= {f"${name}": value for name, value in parameters.items()}
        reply = self.client.call(
            "POST", "/_p/query/query/service", content=json.dumps(request), headers=_JSON
        )
        assert reply["status"] == "success", reply
        return reply["results"]

    def load(self, collection, documents):
        self.query(
            f"UPSERT INTO {collection} (KEY pair[0], VALUE pair[1]) SELECT pair FROM $pairs AS pair",
            pairs=list(documents.items()),
        )

    def count(self, collection):
        return self.client.call("GET", collection_path(self.keyspace(collection)))["itemCount"]

    def status(self):
        return self.client.call("GET", f"{API}/status/{self.name}")["app"]

    def stats(self):
        """All the figures, in one dictionary."""
        groups = self.client.call("GET", f"{API}/stats/{self.name}").values()
        return {name: value for group in groups if isinstance(group, dict) for name, value in group.items()}

    def settle(self, seconds=60):
        eventually(lambda: self.stats()["dcp_backlog"], 0, seconds)

    def finish(self, seconds=60):
        """Until no change or retry is left."""

        def left():
            stats = self.stats()
            return stats["dcp_backlog"] + stats["retries"]

        eventually(left, 0, seconds)

    def letters(self):
        """The dead letters, whole, by key."""
        listed = self.call("GET", "/dead-letters")["dead_letters"]
        return {letter["key"]: self.call("GET", f"/dead-letters/{letter['id']}") for letter in listed}

    def log(self):
        return "\n".join(self.call("GET", "/log")["lines"])


_JSON = {"Content-Type": "application/json"}
