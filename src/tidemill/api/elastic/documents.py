"""Routes for single documents, `_mget` and `_bulk`."""

import asyncio
import time
from collections.abc import AsyncIterator
from copy import copy
from itertools import groupby, islice
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import msgspec
from aiohttp import web

from tidemill.api.elastic.bulk import ITEM_OF, parse_bulk, requirement
from tidemill.api.elastic.protocol import (
    ID,
    INDEX,
    LARGE_BODY_BYTES,
    SOURCE_PARAMETERS,
    Call,
    Listing,
    Reply,
    routes,
)
from tidemill.auth.access import Forbidden
from tidemill.documents.errors import DocumentError
from tidemill.painless.errors import ElasticError, IllegalArgumentError, ResourceNotFoundError
from tidemill.search import refusals
from tidemill.search.indices.field_types import read_text
from tidemill.search.reading import first_documents
from tidemill.search.service import Ingest
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.search.writes.batch import runs
from tidemill.search.writes.model import PRIMARY_TERM, Action, Condition, Requirement, Result, Write, Written
from tidemill.search.writes.update_request import UpdateRequest
from tidemill.search.writes.versions import seq_no_of, version_of
from tidemill.store import JSON, Document
from tidemill.values.json import Json

_CONDITIONS = "if_seq_no if_primary_term version version_type"
_WRITE = f"refresh routing {_CONDITIONS}"
_READ = f"refresh routing realtime preference {SOURCE_PARAMETERS}"
_PIPED = "pipeline include_source_on_error require_alias require_data_stream"
_LISTED_TOGETHER = 1000


class _Wanted(NamedTuple):
    index_name: str
    key: str
    cut: SourceFilter | None


class _Echoes:
    """The documents that a bulk request's updates asked to have back, kept in a file until they are sent."""

    def __init__(self, wanted: dict[int, SourceFilter]) -> None:
        self.wanted = wanted
        self._file = SpooledTemporaryFile(LARGE_BODY_BYTES)  # noqa: SIM115
        self._spans: dict[int, tuple[int, int]] = {}

    def keep(self, position: int, body: bytes) -> None:
        if position in self.wanted:
            self._spans[position] = (
                self._file.tell(),
                self._file.write(self.wanted[position].apply_to_text(body)),
            )

    def take(self, position: int) -> bytes:
        start, length = self._spans.get(position, (0, 0))
        self._file.seek(start)
        return self._file.read(length)

    def close(self) -> None:
        self._file.close()


class DocumentRoutes:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest

    def routes(self) -> list[web.RouteDef]:
        # `events` is the mapping type that rsyslog names unless it is told otherwise.
        appending = [f"{INDEX}/_doc", f"{INDEX}/_doc/", f"{INDEX}/events"]
        updating = (
            f"{_WRITE} retry_on_conflict require_alias lang include_source_on_error {SOURCE_PARAMETERS}"
        )
        return [
            *routes("PUT POST", f"{INDEX}/_doc{ID}", self.index, f"{_WRITE} {_PIPED} op_type"),
            *routes("POST", appending, self.index, f"{_WRITE} {_PIPED} op_type"),
            *routes("PUT POST", f"{INDEX}/_create{ID}", self.create, f"{_WRITE} {_PIPED}"),
            *routes("POST", f"{INDEX}/_update{ID}", self.update, updating),
            *routes("DELETE", f"{INDEX}/_doc{ID}", self.delete, _WRITE),
            *routes("GET HEAD", f"{INDEX}/_doc{ID}", self.get, f"{_READ} version"),
            *routes("GET HEAD", f"{INDEX}/_source{ID}", self.get_source, _READ),
            *routes("GET POST", ["/_mget", f"{INDEX}/_mget"], self.get_many, _READ),
            *routes("PUT POST", ["/_bulk", f"{INDEX}/_bulk"], self.bulk, f"refresh routing {_PIPED}"),
        ]

    async def index(self, call: Call) -> Reply:
        action = call.query.get("op_type", "index")
        if action not in ("index", "create"):
            raise IllegalArgumentError(f"opType must be 'create' or 'index', found: [{action}]")
        return await self._write(call, "index" if action == "index" else "create", await call.body())

    async def create(self, call: Call) -> Reply:
        return await self._write(call, "create", await call.body())

    async def delete(self, call: Call) -> Reply:
        return await self._write(call, "delete", b"")

    async def update(self, call: Call) -> Reply:
        body = await call.body()
        call.number("retry_on_conflict")  # an update that is overtaken is always made again
        return await self._write(
            call, "update", body, call.source_filter(UpdateRequest.parse(body).source_option)
        )

    async def _write(
        self, call: Call, action: Action, body: bytes, echo: SourceFilter | None = None
    ) -> Reply:
        query = call.query
        numbers = map(call.number, ("if_seq_no", "if_primary_term", "version"))
        condition = Condition(next(numbers), next(numbers), next(numbers), query.get("version_type"))
        write = Write(
            action, call.path["index"], call.path.get("id"), body, query.get("pipeline"), query.get("routing")
        )
        write.condition = None if condition == Condition() else condition
        write.requires = _requirement(call)
        write.validate()
        refreshed = forces_refresh(call)
        bodies: dict[int, bytes] = {}
        [result] = await self._ingest.writer.write([write], call.principal, "single", bodies.__setitem__)
        if isinstance(result, ElasticError):
            raise result
        result.forced_refresh = refreshed and result.result != "noop"
        if echo and bodies:
            _echo(result, echo.apply_to_text(bodies[0]))
        return Reply(result.status, _without_status(result))

    async def bulk(self, call: Call) -> Json:
        started, refreshed = time.monotonic(), forces_refresh(call)
        defaults = Write(
            "index",
            call.path.get("index", ""),
            None,
            b"",
            call.query.get("pipeline"),
            call.query.get("routing"),
        )
        defaults.requires = _requirement(call)
        body = await call.body()
        large = len(body) > LARGE_BODY_BYTES
        batch, echoes = (
            await asyncio.to_thread(parse_bulk, body, defaults) if large else parse_bulk(body, defaults)
        )
        asked = batch.headers.copy()
        sources = _Echoes(echoes)
        results = await self._ingest.writer.write_batch(batch, call.principal, "bulk", sources.keep)

        def item(n: int, result: Result) -> Json:
            if isinstance(result, ElasticError):
                where = {"_index": batch.headers[n].index, "_id": batch.ids[n]}
                return where | {"status": result.status, "error": result.as_cause()}
            result.forced_refresh = refreshed
            if n in echoes and (source := sources.take(n)):
                _echo(result := copy(result), source)
            return result

        async def items() -> AsyncIterator[list[Json]]:
            step, are_plain = 1 if echoes else _LISTED_TOGETHER, not (failed or refreshed or echoes)
            for start in range(0, len(results), step):
                part = results[start : start + step]
                outcomes = iter(part) if are_plain else map(item, range(start, len(results)), part)
                listed: list[Json] = []
                for header, length in runs(asked[start : start + step]):
                    listed += map(ITEM_OF[header.action], islice(outcomes, length))
                yield listed

        failed = set(map(type, results)) != {Written}
        # Fluent Bit cuts a long reply short, and sends all again unless it finds `"errors":false,"items":[`.
        return Listing(
            {"took": milliseconds_since(started), "errors": failed}, "items", items(), sources.close
        )

    async def get(self, call: Call) -> Reply:
        index, key = self._ingest.directory.get(call.path["index"], call.principal), call.path["id"]
        document = (await self._ingest.database.get_many(index.collection, [key])).get(key)
        if document and call.number("version") not in (None, version_of(document)):
            raise refusals.conflict(key, f"current version [{version_of(document)}] is not the one provided")
        return Reply(200 if document else 404, _found(index.name, key, document, call.source_filter()))

    async def get_source(self, call: Call) -> Json:
        if call.source_filter() is None:
            raise refusals.invalid_request("fetching source can not be disabled")
        reply = (await self.get(call)).body
        if "_source" not in reply:
            raise ResourceNotFoundError(f"Document not found [{reply['_index']}]/[{reply['_id']}]")
        return reply["_source"]

    async def get_many(self, call: Call) -> Json:
        body = refusals.members(await call.json(), "mget", ("docs", "ids"))
        if not all(isinstance(part, list) for part in body.values()):
            raise refusals.malformed("[docs] and [ids] must be lists")
        entries = [*body.get("docs", []), *({"_id": key} for key in body.get("ids", []))]
        if not entries:
            raise refusals.invalid_request("no documents to get")
        wanted, usual = [], call.source_filter()
        for n, entry in enumerate(entries):
            refusals.members(entry, "docs", ("_index", "_id", "_source", "routing"))
            name, key = entry.get("_index", call.path.get("index")), entry.get("_id")
            if not isinstance(name, str) or not isinstance(key, str | int):
                raise refusals.invalid_request(f"index or id is missing for doc {n}")
            cut = source_filter(entry["_source"]) if "_source" in entry else usual
            wanted.append(_Wanted(name, read_text(key), cut))
        return Listing({}, "docs", self._documents(wanted, call))

    async def _documents(self, wanted: list[_Wanted], call: Call) -> AsyncIterator[list[Json]]:
        for name, same_index in groupby(wanted, lambda each: each.index_name):
            run, start, count = list(same_index), 0, _LISTED_TOGETHER
            while part := run[start : start + min(count * 2, _LISTED_TOGETHER)]:
                try:
                    index = self._ingest.directory.get(name, call.principal)
                    keys = [each.key for each in part]
                    count, found = await first_documents(self._ingest.database, index.collection, keys)
                except (ElasticError, DocumentError, Forbidden) as error:
                    count, failure = len(part), refusals.translated(error, name).to_json()
                    yield [{"_index": name, "_id": each.key, "error": failure} for each in part]
                else:
                    # One document may be asked for many times, so large ones are sent one by one.
                    largest = max((len(document.body) for document in found.values()), default=0)
                    step = max(LARGE_BODY_BYTES // (largest + 1), 1)
                    for first in range(0, count, step):
                        some = part[first : min(first + step, count)]
                        yield [_found(index.name, key, found.get(key), cut) for _, key, cut in some]
                start += count


def _requirement(call: Call) -> Requirement | None:
    return requirement(call.flag("require_alias"), call.flag("require_data_stream"))


def forces_refresh(call: Call) -> bool:
    """Every write is visible once it is acknowledged, so this only decides what the reply says."""
    return call.query.get("refresh") != "wait_for" and call.flag("refresh")


def milliseconds_since(started: float) -> int:
    return int((time.monotonic() - started) * 1000)


def has_source(document: Document) -> bool:
    """Other APIs may store what is not a JSON object."""
    return document.kind == JSON and document.body.lstrip().startswith(b"{")


def source_member(document: Document, cut: SourceFilter | None) -> dict[str, Json]:
    return {"_source": msgspec.Raw(cut.apply_to_text(document.body))} if cut and has_source(document) else {}


def _found(index: str, key: str, document: Document | None, cut: SourceFilter | None) -> dict[str, Json]:
    if document is None:
        return {"_index": index, "_id": key, "found": False}
    versions = {
        "_version": version_of(document),
        "_seq_no": seq_no_of(document),
        "_primary_term": PRIMARY_TERM,
    }
    return {"_index": index, "_id": key, **versions, "found": True, **source_member(document, cut)}


def _echo(result: Written, source: bytes) -> None:
    if result.seq_no is not None:
        versions = {"_seq_no": result.seq_no, "_primary_term": PRIMARY_TERM}
        result.get = {**versions, "found": True, "_source": msgspec.Raw(source)}


def _without_status(result: Written) -> dict[str, Json]:
    members = zip(Written.__struct_encode_fields__, msgspec.structs.astuple(result), strict=True)
    return {
        name: value
        for name, value in members
        if name != "status" and value is not None and value is not False
    }
