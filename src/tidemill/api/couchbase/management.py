"""Buckets, scopes and collections over REST."""

from typing import Any

from aiohttp import web

from tidemill.api.web import boolean, integer, json_reply, message_of, principal, read_form
from tidemill.documents.catalog import DEFAULT, MAX_TTL_SECONDS, Bucket, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import Invalid, KeyspaceExists
from tidemill.ports import Ports

BUCKETS = "/pools/default/buckets"
BUCKET = BUCKETS + "/{bucket}"
COLLECTION = BUCKET + "/scopes/{scope}/collections/{collection}"

COMPATIBLE_VERSION = "7.6.0-0000-enterprise"


def error_reply(error: Exception, status: int) -> web.Response:
    reason = message_of(error)
    if isinstance(error, KeyspaceExists) and error.level == "Bucket":
        return json_reply({"errors": {"name": "Bucket with given name already exists"}}, status)
    name = {401: "unauthorized", 403: "forbidden", 404: "not_found", 409: "conflict"}.get(
        status, "bad_request"
    )
    return json_reply({"error": "server_error" if status >= 500 else name, "reason": reason}, status)


def keyspace_of(request: web.Request) -> Keyspace:
    names = request.match_info
    return Keyspace(names["bucket"], names.get("scope", DEFAULT), names.get("collection", DEFAULT))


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
                        "uid": "0" if name == DEFAULT else f"{record.uid:x}",
                        "maxTTL": record.max_ttl,
                        "history": record.history,
                    }
                    for name, record in scope.collections.items()
                ],
            }
            for scope_name, scope in bucket.scopes.items()
        ],
    }


class ManagementApi:
    def __init__(self, database: Database, ports: Ports) -> None:
        self._database, self._catalog, self._ports = database, database.catalog, ports

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/pools", self.pools),
            web.get("/pools/default", self.cluster),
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
        return json_reply({"name": "default", "clusterName": "Tidemill", "nodes": [self._node(request)]})

    async def list_buckets(self, request: web.Request) -> web.Response:
        visible = [b for b in self._catalog.buckets.values() if principal(request).may("read", b.name)]
        return json_reply([self._describe(request, bucket) for bucket in visible])

    async def get_bucket(self, request: web.Request) -> web.Response:
        return json_reply(self._describe(request, self._readable(request)))

    async def create_bucket(self, request: web.Request) -> web.Response:
        principal(request).require("manage")
        form = await read_form(request)
        await self._catalog.create_bucket(form.get("name", b"").decode(), **_bucket_options(form))
        return web.Response(status=202)

    async def update_bucket(self, request: web.Request) -> web.Response:
        await self._catalog.update_bucket(
            _managed(request).bucket, **_bucket_options(await read_form(request))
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
        self._readable(request)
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
        principal(request).require("read", request.match_info["bucket"])
        return self._catalog.bucket(request.match_info["bucket"])

    def _manifest_uid(self, request: web.Request) -> web.Response:
        return json_reply({"uid": f"{self._catalog.bucket(request.match_info['bucket']).manifest_uid:x}"})

    def _node(self, request: web.Request) -> dict[str, Any]:
        return {
            "hostname": request.host,
            "version": COMPATIBLE_VERSION,
            "status": "healthy",
            "services": ["eventing", "index", "kv", "n1ql"],
            "ports": {"direct": self._ports.kv},
        }

    def _describe(self, request: web.Request, bucket: Bucket) -> dict[str, Any]:
        flush = {"flush": f"{BUCKETS}/{bucket.name}/controller/doFlush"} if bucket.flush_enabled else {}
        return {
            "name": bucket.name,
            "uuid": bucket.uuid,
            "bucketType": "membase",
            "maxTTL": bucket.max_ttl,
            "controllers": flush,
            "nodes": [self._node(request)],
        }


def _managed(request: web.Request) -> Keyspace:
    principal(request).require("manage", request.match_info["bucket"])
    return keyspace_of(request)


def _bucket_options(form: dict[str, bytes]) -> dict[str, Any]:
    if form.get("bucketType") == b"memcached":
        raise Invalid("Buckets of type memcached are not supported")
    options: dict[str, Any] = {}
    if "maxTTL" in form:
        options["max_ttl"] = integer(form, "maxTTL", 0, 0, MAX_TTL_SECONDS)
    if "flushEnabled" in form:
        options["flush_enabled"] = boolean(form, "flushEnabled")
    return options


def _collection_options(form: dict[str, bytes]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "maxTTL" in form:
        options["max_ttl"] = integer(form, "maxTTL", 0, -1, MAX_TTL_SECONDS)
    if "history" in form:
        options["history"] = boolean(form, "history")
    return options
