"""How Tidemill describes itself to Couchbase's SDKs: as one node, whose buckets have one vbucket each.

Any node serves any key, so a client has nothing to route, and a range scan is one ordered pass.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tidemill.api.ports import Ports
from tidemill.auth.access import Principal
from tidemill.documents.catalog import DEFAULT, Bucket, Catalog

COMPATIBLE_VERSION = "7.6.2-0000-enterprise"
VBUCKETS = 1

_HOST = "$HOST"  # the SDK puts the address that it dialled in its place
_BUCKET_CAPABILITIES = (
    "cbhello",
    "cccp",
    "collections",
    "couchapi",
    "durableWrite",
    "nodesExt",
    "preserve_expiry",
    "rangeScan",
    "subdoc.ReplicaRead",
    "tombstonedUserXAttrs",
    "touch",
    "xattr",
)


def services(ports: Ports, *, tls: bool = False) -> dict[str, int]:
    plain = {
        "kv": ports.kv,
        "mgmt": ports.management,
        "capi": ports.views,
        "n1ql": ports.query,
        "eventingAdminPort": ports.eventing,
    }
    secure = {name.removesuffix("AdminPort") + "SSL": port for name, port in plain.items()}
    return plain | secure if tls else plain


def cluster_config(catalog: Catalog, ports: Mapping[str, int]) -> dict[str, Any]:
    return {
        "rev": catalog.buckets.version + 1,
        "revEpoch": 1,
        "clusterCapabilitiesVer": [1, 0],
        "clusterCapabilities": {"n1ql": ["enhancedPreparedStatements", "readFromReplica"]},
        "nodesExt": [{"hostname": _HOST, "thisNode": True, "services": ports}],
    }


def bucket_config(catalog: Catalog, ports: Mapping[str, int], bucket: Bucket) -> dict[str, Any]:
    # No replica is ever online, but an SDK refuses `PersistTo.ONE` unless the map has a place for one.
    replicas = bucket.settings.get("replicaNumber", 1)
    return cluster_config(catalog, ports) | {
        "name": bucket.name,
        "uuid": bucket.uuid,
        "nodeLocator": "vbucket",
        "nodes": [{"hostname": f"{_HOST}:{ports['mgmt']}", "ports": {"direct": ports["kv"]}}],
        "collectionsManifestUid": f"{bucket.manifest_uid:x}",
        "bucketCapabilities": capabilities(bucket),
        "vBucketServerMap": {
            "hashAlgorithm": "CRC",
            "numReplicas": replicas,
            "serverList": [f"{_HOST}:{ports['kv']}"],
            "vBucketMap": [[0] + [-1] * replicas] * VBUCKETS,
        },
    }


def capabilities(bucket: Bucket) -> list[str]:
    history = ["nonDedupedHistory"] if bucket.settings.get("storageBackend") == "magma" else []
    return [*_BUCKET_CAPABILITIES, *history]


def collection_number(name: str, uid: int) -> int:
    """The number by which clients name a collection."""
    return 0 if name == DEFAULT else uid


def visible_part(bucket: Bucket, caller: Principal) -> Bucket:
    """The bucket without the scopes and collections that the caller has no role on."""
    if caller.may("list", bucket.name):
        return bucket
    scopes = {}
    for name, scope in bucket.scopes.items():
        if caller.sees(bucket.name, name):
            seen = {key: it for key, it in scope.collections.items() if caller.sees(bucket.name, name, key)}
            scopes[name] = replace(scope, collections=seen)
    return replace(bucket, scopes=scopes)


def manifest(bucket: Bucket) -> dict[str, Any]:
    return {
        "uid": f"{bucket.manifest_uid:x}",
        "scopes": [
            {
                "name": scope_name,
                "uid": f"{scope.uid:x}",
                "collections": [
                    {
                        "name": name,
                        "uid": f"{collection_number(name, record.uid):x}",
                        "maxTTL": record.max_ttl,
                        "history": record.history,
                    }
                    for name, record in scope.collections.items()
                ],
            }
            for scope_name, scope in bucket.scopes.items()
        ],
    }
