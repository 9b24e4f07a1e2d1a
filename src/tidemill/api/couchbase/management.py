"""The cluster, its buckets, scopes and collections over REST."""

import sys
from typing import Any

from aiohttp import web

from tidemill.api.couchbase.bucket_settings import bucket_options, describe
from tidemill.api.ports import Ports
from tidemill.api.topology import COMPATIBLE_VERSION, bucket_config, manifest, services, visible_part
from tidemill.api.web import boolean, integer, json_reply, message_of, principal, read_form
from tidemill.documents.catalog import DEFAULT, MAX_TTL_SECONDS, Bucket, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import KeyspaceExists, KeyspaceNotFound

BUCKETS = "/pools/default/buckets"
BUCKET = BUCKETS + "/{bucket}"
COLLECTION = BUCKET + "/scopes/{scope}/collections/{collection}"

_ERROR_NAMES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    410: "gone",
    412: "conflict",
}


def error_reply(error: Exception, status: int) -> web.Response:
    reason = message_of(error)
    reply: dict[str, Any] = {
        "error": "server_error" if status >= 500 else _ERROR_NAMES.get(status, "bad_request"),
        "reason": reason,
    }
    # The SDKs look in `errors`, and choose an exception by its words.
    if isinstance(error, KeyspaceExists) and error.level == "Bucket":
        reply["errors"] = {"name": "Bucket with given name already exists"}
    elif isinstance(error, KeyspaceNotFound) and error.level == "Bucket":
        reply["errors"] = {"name": "Requested resource not found"}
    elif status == 400:
        reply["errors"] = {"_": reason}
    return json_reply(reply, status)


def keyspace_of(request: web.Request) -> Keyspace:
    names = request.match_info
    return Keyspace(names["bucket"], names.get("scope", DEFAULT), names.get("collection", DEFAULT))


class ManagementApi:
    def __init__(self, database: Database, ports: Ports) -> None:
        self._database, self._catalog, self._ports = database, database.catalog, ports

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/pools", self.pools),
            web.get("/pools/default", self.cluster),
            web.get("/pools/nodes", self.cluster),
            web.get("/pools/default/b/{bucket}", self.get_config),
            web.get(BUCKETS, self.list_buckets),
            web.post(BUCKETS, self.create_bucket),
            web.get(BUCKET, self.get_bucket),
            web.post(BUCKET, self.update_bucket),
            web.delete(BUCKET, self.drop_bucket),
            web.post(BUCKET + "/controller/doFlush", self.flush_bucket),
            web.get(BUCKET + "/scopes", self.get_manifest),
            web.post(BUCKET + "/scopes", self.create_scope),
            web.delete(BUCKET + "/scopes/{scope}", self.drop_scope),
            web.post(BUCKET + "/scopes/{scope}/collections", self.create_collection),
            web.get(COLLECTION, self.get_collection),
            web.patch(COLLECTION, self.update_collection),
            web.delete(COLLECTION, self.drop_collection),
        ]

    async def pools(self, request: web.Request) -> web.Response:
        pools = [{"name": "default", "uri": "/pools/default"}]
        return json_reply({"isEnterprise": True, "implementationVersion": COMPATIBLE_VERSION, "pools": pools})

    async def cluster(self, request: web.Request) -> web.Response:
        names = [{"bucketName": bucket.name, "uuid": bucket.uuid} for bucket in self._visible(request)]
        return json_reply(
            {
                "name": "default",
                "clusterName": "Tidemill",
                "nodes": [self._node(request)],
                "bucketNames": names,
            }
        )

    async def get_config(self, request: web.Request) -> web.Response:
        return json_reply(bucket_config(self._catalog, services(self._ports), self._readable(request)))

    async def list_buckets(self, request: web.Request) -> web.Response:
        return json_reply([self._describe(request, bucket) for bucket in self._visible(request)])

    async def get_bucket(self, request: web.Request) -> web.Response:
        return json_reply(self._describe(request, self._readable(request)))

    async def create_bucket(self, request: web.Request) -> web.Response:
        principal(request).require("manage")
        form = await read_form(request)
        await self._catalog.create_bucket(form.get("name", b"").decode(), **bucket_options(form, {}))
        return web.Response(status=202)

    async def update_bucket(self, request: web.Request) -> web.Response:
        bucket = self._catalog.bucket(_managed(request).bucket)
        await self._catalog.update_bucket(
            bucket.name, **bucket_options(await read_form(request), bucket.settings)
        )
        return web.Response()

    async def drop_bucket(self, request: web.Request) -> web.Response:
        await self._catalog.drop_bucket(_managed(request).bucket)
        return web.Response()

    async def flush_bucket(self, request: web.Request) -> web.Response:
        await self._catalog.flush_bucket(_managed(request).bucket)
        return web.Response()

    async def get_manifest(self, request: web.Request) -> web.Response:
        return json_reply(manifest(self._readable(request)))

    async def create_scope(self, request: web.Request) -> web.Response:
        bucket = _managed(request).bucket
        await self._catalog.create_scope(bucket, (await read_form(request)).get("name", b"").decode())
        return self._manifest_uid(request)

    async def drop_scope(self, request: web.Request) -> web.Response:
        await self._catalog.drop_scope(*_managed(request)[:2])
        return self._manifest_uid(request)

    async def create_collection(self, request: web.Request) -> web.Response:
        scope = _managed(request)
        form = await read_form(request)
        keyspace = scope._replace(collection=form.get("name", b"").decode())
        await self._catalog.create_collection(keyspace, **_collection_options(form))
        return self._manifest_uid(request)

    async def get_collection(self, request: web.Request) -> web.Response:
        principal(request).require_sight(*keyspace_of(request))
        collection = self._catalog.collection(keyspace_of(request))
        now = self._database.clock.now()
        count, heads = await self._database.store.read(
            lambda reader: (reader.count(collection.id, now), reader.heads(collection.id))
        )
        return json_reply({"name": collection.keyspace.collection, "itemCount": count, "changes": sum(heads)})

    async def update_collection(self, request: web.Request) -> web.Response:
        await self._catalog.update_collection(
            _managed(request), **_collection_options(await read_form(request))
        )
        return self._manifest_uid(request)

    async def drop_collection(self, request: web.Request) -> web.Response:
        await self._catalog.drop_collection(_managed(request))
        return self._manifest_uid(request)

    def _readable(self, request: web.Request) -> Bucket:
        caller, name = principal(request), request.match_info["bucket"]
        caller.require_sight(name)
        return visible_part(self._catalog.bucket(name), caller)

    def _manifest_uid(self, request: web.Request) -> web.Response:
        return json_reply({"uid": f"{self._catalog.bucket(request.match_info['bucket']).manifest_uid:x}"})

    def _node(self, request: web.Request) -> dict[str, Any]:
        return {
            "hostname": request.host,
            "configuredHostname": request.host,
            "otpNode": f"tidemill@{request.url.host}",
            "thisNode": True,
            "version": COMPATIBLE_VERSION,
            "os": sys.platform,
            "status": "healthy",
            "clusterMembership": "active",
            "services": ["eventing", "index", "kv", "n1ql"],
            "ports": {"direct": self._ports.kv},
        }

    def _visible(self, request: web.Request) -> list[Bucket]:
        return [b for b in self._catalog.buckets.values() if principal(request).sees(b.name)]

    def _describe(self, request: web.Request, bucket: Bucket) -> dict[str, Any]:
        flush = {"flush": f"{BUCKETS}/{bucket.name}/controller/doFlush"} if bucket.flush_enabled else {}
        return describe(bucket) | {"controllers": flush, "nodes": [self._node(request)]}


def _managed(request: web.Request) -> Keyspace:
    principal(request).require("manage", request.match_info["bucket"])
    return keyspace_of(request)


def _collection_options(form: dict[str, bytes]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "maxTTL" in form:
        options["max_ttl"] = integer(form, "maxTTL", 0, -1, MAX_TTL_SECONDS)
    if "history" in form:
        options["history"] = boolean(form, "history")
    return options
