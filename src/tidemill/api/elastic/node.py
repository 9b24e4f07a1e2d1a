"""Routes by which clients recognise the server, and its ingest figures."""

from importlib import metadata

from aiohttp import web

from tidemill.api.elastic.protocol import Call, routes
from tidemill.pipelines.stats import PipelineStats
from tidemill.search.service import Ingest
from tidemill.values.json import Json

CLUSTER_NAME = "tidemill"
_SOME_NODES = "/_nodes/{node:(?!stats|usage|hot_threads)[^/]+}"
# The release whose API this is compatible with. Clients insist on every one of these members.
_VERSION = {
    "number": "9.1.0",
    "build_flavor": "default",
    "build_type": "tidemill",
    "build_date": "1970-01-01T00:00:00Z",
    "build_snapshot": False,
    "lucene_version": "10.2.2",
    "minimum_wire_compatibility_version": "8.19.0",
    "minimum_index_compatibility_version": "8.0.0",
}
# Beats and Logstash stop unless this is active and of a type that they know. It licenses nothing.
_LICENSE = {"uid": "tidemill", "type": "basic", "status": "active"}
_PRESENT = ("ilm", "data_streams", "enrich", "security")
_ABSENT = ("ml", "monitoring", "graph", "logstash", "rollup", "slm", "sql", "transform", "watcher", "ccr")


class NodeRoutes:
    def __init__(self, ingest: Ingest, node: str) -> None:
        self._ingest, self._node = ingest, node

    def routes(self) -> list[web.RouteDef]:
        waits = "wait_for_status wait_for_no_relocating_shards wait_for_no_initializing_shards local"
        stats = ["/_nodes/stats", "/_nodes/stats/ingest", "/_nodes/{node:_local|_all}/stats/ingest"]
        return [
            *routes("GET HEAD", "/", self.info),
            *routes("GET", ["/_cluster/health", "/_cluster/health/{index}"], self.health, waits),
            *routes("GET", stats, self.stats, manage=True),
            *routes("GET", "/_license", self.license, "local accept_enterprise"),
            *routes("GET", "/_xpack", self.features, "categories accept_enterprise"),
            *routes(
                "GET",
                ["/_nodes", _SOME_NODES, _SOME_NODES + "/{metrics:(?!stats)[^/]+}"],
                self.nodes,
                "flat_settings",
            ),
        ]

    async def info(self, call: Call) -> Json:
        return {
            "name": self._node,
            "cluster_name": CLUSTER_NAME,
            "cluster_uuid": "_na_",
            "version": _VERSION | {"build_hash": metadata.version("tidemill")},
            "tagline": "You Know, for Search",
        }

    async def license(self, call: Call) -> Json:
        return {"license": _LICENSE | {"issuer": "Tidemill", "issued_to": CLUSTER_NAME}}

    async def features(self, call: Call) -> Json:
        features = {
            name: dict.fromkeys(("available", "enabled"), name in _PRESENT) for name in (*_PRESENT, *_ABSENT)
        }
        return {"license": _LICENSE | {"mode": "basic"}, "features": features}

    async def nodes(self, call: Call) -> Json:
        """Only this node, at the address that the client reached it by, since no other is known to work."""
        address = f"{call.request.url.host_subcomponent}:{call.request.url.port}"
        node = {
            "name": self._node,
            "host": call.request.url.host,
            "ip": call.request.url.host,
            "version": _VERSION["number"],
            "build_flavor": _VERSION["build_flavor"],
            "build_type": _VERSION["build_type"],
            "roles": ["data", "ingest", "master"],
            "attributes": {},
            "http": {"bound_address": [address], "publish_address": address},
        }
        return self._of_nodes(node)

    def _of_nodes(self, node: Json) -> Json:
        counts = {"total": 1, "successful": 1, "failed": 0}
        return {"_nodes": counts, "cluster_name": CLUSTER_NAME, "nodes": {self._node: node}}

    async def health(self, call: Call) -> Json:
        count = len(self._ingest.directory.expand(call.index_patterns(), call.principal))
        shards = ("relocating", "initializing", "unassigned", "unassigned_primary", "delayed_unassigned")
        waiting = ("number_of_pending_tasks", "number_of_in_flight_fetch", "task_max_waiting_in_queue_millis")
        return {
            "cluster_name": CLUSTER_NAME,
            "status": "green",
            "timed_out": False,
            "number_of_nodes": 1,
            "number_of_data_nodes": 1,
            "active_primary_shards": count,
            "active_shards": count,
            "active_shards_percent_as_number": 100.0,
            **dict.fromkeys([*(f"{state}_shards" for state in shards), *waiting], 0),
        }

    async def stats(self, call: Call) -> Json:
        tally = self._ingest.tally
        pipelines = {
            name: tally.pipelines.get(name, PipelineStats()).to_json()
            for name in self._ingest.definitions.pipelines
        }
        node = {"name": self._node, "ingest": {"total": tally.total.to_json(), "pipelines": pipelines}}
        return self._of_nodes(node)
