"""Whole files in and out: preview, import and export. The command line and the console both use these.

An upload is kept in a temporary file, since it is read twice and since HTTP clients read no reply until
they have sent their whole request. The file readers load on first use.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from aiohttp import web

from tidemill.api.couchbase.management import COLLECTION, keyspace_of
from tidemill.api.stopping import Stoppable
from tidemill.api.web import boolean, integer, json_reply, principal, read_json, upload
from tidemill.auth.access import Principal
from tidemill.documents.catalog import Collection, Keyspace
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError, Invalid, TooLarge
from tidemill.documents.rules import BINARY_FLAGS, JSON_FLAGS
from tidemill.store import BINARY, Document, Reader, StoreError
from tidemill.store.interface import PAGE_ROWS
from tidemill.values.json import JsonError, dumps, loads

if TYPE_CHECKING:
    from tidemill.importing import Source
    from tidemill.importing.importer import Existing, Pipeline

MAX_IMPORT_BYTES = 256 << 30
MAX_PREVIEW_BYTES = 32 << 20
MAX_PREVIEW_DOCUMENTS = 1000
MAX_EXPORTED_KEYS = 10_000
SPOOL_CHUNK_BYTES = 1 << 20
JSON_LINES = {"Content-Type": "application/x-ndjson"}

T = TypeVar("T")


class ImportApi:
    """`find_pipeline` gives a stored pipeline by name, for a keyspace and a caller, or raises."""

    def __init__(
        self, database: Database, find_pipeline: "Callable[[str, Keyspace, Principal], Pipeline]"
    ) -> None:
        self._database = database
        self._find_pipeline = find_pipeline
        self._imports = Stoppable()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(COLLECTION + "/import/preview", self.preview),
            web.post(COLLECTION + "/import", self.import_file),
            web.delete(COLLECTION + "/import/{id}", self.stop_import),
            web.get(COLLECTION + "/export", self.export),
            web.post(COLLECTION + "/export", self.export_listed),
        ]

    async def preview(self, request: web.Request) -> web.Response:
        """What an import of the body would store. The keyspace need not exist."""
        from tidemill.importing import describe, first_rows
        from tidemill.importing.importer import new_key_prefix, prepared, run_pipeline

        principal(request).require("write", *keyspace_of(request))
        limit = integer(request.query, "limit", 20, 0, MAX_PREVIEW_DOCUMENTS)
        pipeline = self._pipeline(request)
        async with _uploaded(request, MAX_PREVIEW_BYTES, may_cut=True) as (source, is_cut):
            batches = prepared(source, new_key_prefix(self._database.clock.now()))
            sample = await asyncio.to_thread(first_rows, batches)
        description = await asyncio.to_thread(describe, source, sample)
        del sample.records[limit:]
        if pipeline:
            await run_pipeline(pipeline, sample)
        documents = [
            {"line": record.line, "key": record.key, "json": None if record.binary else record.body.decode()}
            for record in sample.records
        ]
        rejected = sorted(sample.rejected, key=lambda row: row.line)[:limit]
        return json_reply(description | {"partial": is_cut, "documents": documents, "rejected": rejected})

    @upload
    async def import_file(self, request: web.Request) -> web.StreamResponse:
        """Replies with JSON Lines: `start`, then `rejected` and `progress` events, then `done` or `error`."""
        stop = asyncio.Event()
        with self._imports.running(request, request.query.get("id"), stop.set):
            return await self._import(request, stop)

    async def _import(self, request: web.Request, stop: asyncio.Event) -> web.StreamResponse:
        from tidemill.importing.importer import Importer, Stopped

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

        async with _uploaded(request, MAX_IMPORT_BYTES) as (source, _):
            if stop.is_set():
                raise Stopped
            collection = await catalog.ensure(keyspace) if create else catalog.collection(keyspace)
            importer = Importer(self._database, collection, cast("Existing", existing), pipeline, stop)
            reply = web.StreamResponse(headers=JSON_LINES)
            await reply.prepare(request)
            facts = {"rows": source.rows, "notes": source.notes, "key_prefix": importer.key_prefix}
            await reply.write(_event("start", created=create, **facts))
            try:
                async for rejected in importer.run(source):
                    events = [_event("rejected", **msgspec.structs.asdict(row)) for row in rejected]
                    await reply.write(b"".join([*events, _event("progress", counts=importer.counts)]))
            except (DocumentError, StoreError) as error:
                await reply.write(_event("error", reason=str(error), counts=importer.counts))
            else:
                await reply.write(_event("done", counts=importer.counts))
        return reply

    async def stop_import(self, request: web.Request) -> web.Response:
        principal(request).require("write", *keyspace_of(request))
        return await self._imports.stop(request)

    async def export(self, request: web.Request) -> web.StreamResponse:
        """Every document in key order, as JSON Lines. No snapshot is held, so a slow reader costs nothing."""
        principal(request).require("read", *keyspace_of(request))
        collection = self._database.catalog.collection(keyspace_of(request))
        await self._database.catch_up(collection)
        store, now = self._database.store, self._database.clock.now()
        count = await store.read(lambda reader: reader.count(collection.id, now))
        reply = web.StreamResponse(headers=JSON_LINES | {"X-Document-Count": str(count)})
        await reply.prepare(request)
        start: str | None = ""
        while start is not None:
            lines, start = await store.read(partial(_export_page, collection, now, start))
            await reply.write(lines)
        return reply

    async def export_listed(self, request: web.Request) -> web.StreamResponse:
        """The documents whose keys the body lists, as far as they exist."""
        principal(request).require("read", *keyspace_of(request))
        collection, keys = self._database.catalog.collection(keyspace_of(request)), await read_json(request)
        if not (isinstance(keys, list) and all(isinstance(key, str) and "\0" not in key for key in keys)):
            raise Invalid("The body must be a JSON array of keys")
        if len(keys) > MAX_EXPORTED_KEYS:
            raise TooLarge(f"One request may list {MAX_EXPORTED_KEYS:,} keys at most")
        left, now = list(dict.fromkeys(keys)), self._database.clock.now()
        reply = web.StreamResponse(headers=JSON_LINES)
        await reply.prepare(request)
        while left:
            lines, left = await self._database.store.read(partial(_export_first, collection, now, left))
            await reply.write(lines)
        return reply

    def _pipeline(self, request: web.Request) -> "Pipeline | None":
        name = request.query.get("pipeline")
        return self._find_pipeline(name, keyspace_of(request), principal(request)) if name else None


@asynccontextmanager
async def _uploaded(
    request: web.Request, max_bytes: int, *, may_cut: bool = False
) -> "AsyncIterator[tuple[Source, bool]]":
    """The file, and whether that is only its head."""
    from tidemill.importing import Options, open_source
    from tidemill.importing.unpacking import gunzip, is_gzip

    try:
        options = msgspec.json.decode(request.query.get("options", "{}"), type=Options)
    except JsonError as error:
        raise Invalid(f"The import's options are not valid: {error}") from None
    too_large = TooLarge(f"This request may have {max_bytes:,} bytes at most")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile() as unpacked:
        size = 0
        async for chunk in request.content.iter_chunked(SPOOL_CHUNK_BYTES):
            if (size := size + len(chunk)) > max_bytes:
                raise too_large
            await _to_disk(partial(spool.write, chunk))
        if is_packed := await _to_disk(partial(is_gzip, spool)):
            options = await _to_disk(partial(gunzip, spool, unpacked, options, max_bytes, may_cut=may_cut))
        yield await asyncio.to_thread(open_source, unpacked if is_packed else spool, options), options.partial


async def _to_disk(work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except OSError as error:
        raise web.HTTPInsufficientStorage(text=f"The server cannot keep the upload: {error}") from None


def _event(name: str, **fields: Any) -> bytes:
    return dumps({"event": name, **fields}) + b"\n"


def _export_page(collection: Collection, now: float, start: str, reader: Reader) -> tuple[bytes, str | None]:
    """The lines of one page of documents, and where the next page starts."""
    page = reader.key_range(collection.id, now, start, None, PAGE_ROWS)
    return _export_lines(page.documents), page.keys[-1] + "\x01" if page else None


def _export_first(
    collection: Collection, now: float, keys: list[str], reader: Reader
) -> tuple[bytes, list[str]]:
    """The lines of as many of the documents as make a page, and the keys that are left."""
    page = next(filter(None, reader.fetch(collection.id, keys)), None)
    if not page:
        return b"", []
    found = set(page.keys)
    live = sorted((document for document in page.documents if document.is_live(now)), key=attrgetter("key"))
    return _export_lines(live), [key for key in keys if key not in found]


def _export_lines(documents: Iterable[Document]) -> bytes:
    from tidemill.importing import Record, exported

    lines = []
    for document in documents:
        binary = document.kind == BINARY
        flags = None if document.flags == (BINARY_FLAGS if binary else JSON_FLAGS) else document.flags
        xattrs = loads(document.xattrs) if document.xattrs else None
        record = Record(0, document.key, document.body, document.expiry, flags, xattrs, binary)
        lines.append(exported.to_json_line(record))
    return b"\n".join([*lines, b""])
