"""Whole files in and out: preview, import and export. The command line and the console both use these.

An upload is kept in a temporary file, since it is read twice and since HTTP clients read no reply until
they have sent their whole request. The file readers load on first use.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import msgspec
from aiohttp import web

from tidemill.api.couchbase.management import COLLECTION, keyspace_of
from tidemill.api.web import boolean, integer, json_reply, principal, upload
from tidemill.auth.access import Principal
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError, Invalid, TooLarge
from tidemill.documents.rules import BINARY_FLAGS, JSON_FLAGS
from tidemill.store import BINARY, Reader, StoreError
from tidemill.store.interface import PAGE_ROWS
from tidemill.values.json import JsonError, dumps, loads

if TYPE_CHECKING:
    from tidemill.importing import Source
    from tidemill.importing.importer import Existing, Pipeline

MAX_IMPORT_BYTES = 256 << 30
MAX_PREVIEW_BYTES = 32 << 20
MAX_PREVIEW_DOCUMENTS = 1000
SPOOL_CHUNK_BYTES = 1 << 20
JSON_LINES = {"Content-Type": "application/x-ndjson"}


class ImportApi:
    """`find_pipeline` gives a stored pipeline by name, for a keyspace and a caller, or raises."""

    def __init__(
        self, database: Database, find_pipeline: "Callable[[str, Keyspace, Principal], Pipeline]"
    ) -> None:
        self._database = database
        self._find_pipeline = find_pipeline

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(COLLECTION + "/import/preview", self.preview),
            web.post(COLLECTION + "/import", self.import_file),
            web.get(COLLECTION + "/export", self.export),
        ]

    async def preview(self, request: web.Request) -> web.Response:
        """What an import of the body would store. The keyspace need not exist."""
        from tidemill.importing import describe, first_rows
        from tidemill.importing.importer import prepared, run_pipeline

        principal(request).require("write", *keyspace_of(request))
        limit = integer(request.query, "limit", 20, 0, MAX_PREVIEW_DOCUMENTS)
        pipeline = self._pipeline(request)
        async with _uploaded(request, MAX_PREVIEW_BYTES) as source:
            sample = await asyncio.to_thread(first_rows, prepared(source, self._database.clock.now()))
        description = await asyncio.to_thread(describe, source, sample)
        del sample.records[limit:]
        if pipeline:
            await run_pipeline(pipeline, sample)
        documents = [
            {"line": record.line, "key": record.key, "json": None if record.binary else record.body.decode()}
            for record in sample.records
        ]
        rejected = sorted(sample.rejected, key=lambda row: row.line)[:limit]
        return json_reply(description | {"documents": documents, "rejected": rejected})

    @upload
    async def import_file(self, request: web.Request) -> web.StreamResponse:
        """Replies with JSON Lines: `start`, then `rejected` and `progress` events, then `done` or `error`."""
        from tidemill.importing.importer import Importer

        principal(request).require("write", *keyspace_of(request))
        keyspace, catalog = keyspace_of(request), self._database.catalog
        existing = request.query.get("existing", "replace")
        if existing not in ("replace", "keep", "reject"):
            raise Invalid("existing must be replace, keep or reject")
        create = boolean(request.query, "create") and keyspace not in catalog.collections
        if create:
            principal(request).require("manage", keyspace.bucket)
        else:
            catalog.collection(keyspace)
        pipeline = self._pipeline(request)

        async with _uploaded(request, MAX_IMPORT_BYTES) as source:
            collection = await catalog.ensure(keyspace) if create else catalog.collection(keyspace)
            importer = Importer(self._database, collection, cast("Existing", existing), pipeline)
            reply = web.StreamResponse(headers=JSON_LINES)
            await reply.prepare(request)
            await reply.write(_event("start", rows=source.rows, notes=source.notes, created=create))
            try:
                async for rejected in importer.run(source):
                    events = [_event("rejected", **msgspec.structs.asdict(row)) for row in rejected]
                    await reply.write(b"".join([*events, _event("progress", counts=importer.counts)]))
            except (DocumentError, StoreError) as error:
                await reply.write(_event("error", reason=str(error), counts=importer.counts))
            else:
                await reply.write(_event("done", counts=importer.counts))
        return reply

    async def export(self, request: web.Request) -> web.StreamResponse:
        """Every document in key order, as JSON Lines. No snapshot is held, so a slow reader costs nothing."""
        principal(request).require("read", *keyspace_of(request))
        collection = self._database.catalog.collection(keyspace_of(request))
        store, now = self._database.store, self._database.clock.now()
        count = await store.read(lambda reader: reader.count(collection.id, now))
        reply = web.StreamResponse(headers=JSON_LINES | {"X-Document-Count": str(count)})
        await reply.prepare(request)
        start: str | None = ""
        while start is not None:
            lines, start = await store.read(partial(_export_page, collection, now, start))
            await reply.write(lines)
        return reply

    def _pipeline(self, request: web.Request) -> "Pipeline | None":
        name = request.query.get("pipeline")
        return self._find_pipeline(name, keyspace_of(request), principal(request)) if name else None


@asynccontextmanager
async def _uploaded(request: web.Request, max_bytes: int) -> "AsyncIterator[Source]":
    from tidemill.importing import Options, open_source

    try:
        options = msgspec.json.decode(request.query.get("options", "{}"), type=Options)
    except JsonError as error:
        raise Invalid(f"The import's options are not valid: {error}") from None
    too_large = TooLarge(f"This request may have {max_bytes:,} bytes at most")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    with tempfile.TemporaryFile() as spool:
        size = 0
        async for chunk in request.content.iter_chunked(SPOOL_CHUNK_BYTES):
            if (size := size + len(chunk)) > max_bytes:
                raise too_large
            try:
                await asyncio.to_thread(spool.write, chunk)
            except OSError as error:
                raise web.HTTPInsufficientStorage(
                    text=f"The server cannot keep the upload: {error}"
                ) from None
        yield await asyncio.to_thread(open_source, spool, options)


def _event(name: str, **fields: Any) -> bytes:
    return dumps({"event": name, **fields}) + b"\n"


def _export_page(collection: Collection, now: float, start: str, reader: Reader) -> tuple[bytes, str | None]:
    """The lines of one page of documents, and where the next page starts."""
    from tidemill.importing import Record, exported

    page = reader.key_range(collection.id, now, start, None, PAGE_ROWS)
    lines = []
    for document in page.documents:
        binary = document.kind == BINARY
        flags = None if document.flags == (BINARY_FLAGS if binary else JSON_FLAGS) else document.flags
        xattrs = loads(document.xattrs) if document.xattrs else None
        record = Record(0, document.key, document.body, document.expiry, flags, xattrs, binary)
        lines.append(exported.to_json_line(record))
    return b"\n".join([*lines, b""]), page.keys[-1] + "\x01" if page else None
