"""Single documents, and lists of them, over REST."""

import base64
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Raw

from tidemill.api.couchbase.management import BUCKET, COLLECTION, keyspace_of
from tidemill.api.streaming import Stream
from tidemill.api.web import boolean, integer, json_reply, parse_json, principal, read_form
from tidemill.auth.access import Action
from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import Invalid
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.rules import (
    BINARY_FLAGS,
    JSON_FLAGS,
    MAX_EXPIRY,
    absolute_expiry,
    check_body,
    kind_of,
)
from tidemill.store import BINARY, JSON, Document, Parts, Reader

MAX_LISTED = 1000


class DocumentApi:
    def __init__(self, database: Database) -> None:
        self._database = database

    def routes(self) -> list[web.RouteDef]:
        return [
            route
            for docs in (BUCKET + "/docs", COLLECTION + "/docs")
            for route in (
                web.get(docs, self.list_documents),
                web.get(docs + "/{key:(?s:.+)}", self.get),
                web.post(docs + "/{key:(?s:.+)}", self.put),
                web.delete(docs + "/{key:(?s:.+)}", self.delete),
            )
        ]

    async def get(self, request: web.Request) -> web.Response:
        collection, stale = self._collection(request, "read"), boolean(request.query, "stale")
        document = await self._database.get(collection, request.match_info["key"], stale=stale)
        return json_reply(_describe(document))

    async def put(self, request: web.Request) -> web.Response:
        """The body is a form with `value`, or else JSON itself with the other fields in the query string."""
        collection = self._collection(request, "write")
        fields = {name: value.encode() for name, value in request.query.items()}
        sent_as_json = request.content_type == "application/json"
        fields |= {"value": await request.read()} if sent_as_json else await read_form(request)
        if "value" not in fields:
            raise Invalid(
                "The form has no `value`; to send JSON as the body, use Content-Type: application/json"
            )
        body = fields["value"]
        check_body(body, BINARY)
        kind = kind_of(body)
        if sent_as_json and kind != JSON:
            parse_json(body, "The document")
        put = Put(
            request.match_info["key"],
            body,
            kind,
            flags=integer(fields, "flags", JSON_FLAGS if kind == JSON else BINARY_FLAGS, 0, 2**32 - 1),
            expiry=absolute_expiry(integer(fields, "expiry", 0, 0, MAX_EXPIRY), self._database.clock.now()),
            cas=integer(fields, "cas", 0, 0, 2**64 - 1),
            mode="insert" if boolean(fields, "insert") else "upsert",
            preserve_expiry=boolean(fields, "preserveTTL"),
            preserve_xattrs=boolean(fields, "preserveXattrs"),
        )
        document = await self._database.mutate_one(collection, put)
        return json_reply({"cas": str(document.cas)} if document else {"dropped": True})

    async def delete(self, request: web.Request) -> web.Response:
        remove = Remove(request.match_info["key"], cas=integer(request.query, "cas", 0, 0, 2**64 - 1))
        await self._database.mutate_one(self._collection(request, "write"), remove)
        return json_reply({})

    async def list_documents(self, request: web.Request) -> web.StreamResponse:
        collection, query = self._collection(request, "read"), request.query
        skip = integer(query, "skip", 0, 0, MAX_LISTED)
        limit = integer(query, "limit", MAX_LISTED, 0, MAX_LISTED)
        bodies = boolean(query, "include_docs")
        first, stop = _key(request, "startkey") or "", _key(request, "endkey")
        if stop is not None and boolean(query, "inclusive_end", True):
            stop += "\x01"
        if not boolean(query, "stale"):
            await self._database.catch_up(collection)
        now = self._database.clock.now()

        def read(start: str, count: int, reader: Reader) -> list[Document]:
            return reader.key_range(collection.id, now, start, stop, count, Parts(bodies=bodies)).documents

        stream, left = Stream(request), skip + limit
        await stream.write(b'{"rows":[')
        while left and (page := await self._database.store.read(partial(read, first, left))):
            rows = ({"id": d.key} | ({"doc": _describe(d)} if bodies else {}) for d in page[skip:])
            await stream.write_elements(rows)
            first, left, skip = page[-1].key + "\x01", left - len(page), max(skip - len(page), 0)
        return await stream.finish(b"]}")

    def _collection(self, request: web.Request, action: Action) -> Collection:
        principal(request).require(action, *keyspace_of(request))
        return self._database.catalog.collection(keyspace_of(request))


def _describe(document: Document) -> dict[str, Any]:
    meta = {
        "id": document.key,
        "rev": f"{document.revision}-{document.cas:016x}{document.expiry:08x}{document.flags:08x}",
        "expiration": document.expiry,
        "flags": document.flags,
        "cas": str(document.cas),
    }
    if document.kind == JSON:
        body = {"json": document.body.decode()}
    else:
        body = {"base64": base64.b64encode(document.body).decode()}
    return {"meta": meta, **body, "xattrs": Raw(document.xattrs or b"{}")}


def _key(request: web.Request, name: str) -> str | None:
    key = parse_json(request.query.get(name, "null").encode(), name)
    if key is not None and not isinstance(key, str):
        raise Invalid(f"{name} must be a JSON string")
    return key
