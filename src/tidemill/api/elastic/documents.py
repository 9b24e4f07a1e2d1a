"""Routes for single documents, `_mget` and `_bulk`."""

import asyncio
import time
from collections import defaultdict

import msgspec
from aiohttp import web

from tidemill.api.elastic.bulk import parse_bulk
from tidemill.api.elastic.protocol import (
    ID,
    INDEX,
    LARGE_BODY_BYTES,
    SOURCE_PARAMETERS,
    Call,
    Reply,
    routes,
)
from tidemill.auth.access import Forbidden
from tidemill.documents.errors import DocumentError
from tidemill.painless.errors import ElasticError, IllegalArgumentError, ResourceNotFoundError
from tidemill.search import refusals
from tidemill.search.indices.field_types import read_text
from tidemill.search.service import Ingest
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.search.writes.model import PRIMARY_TERM, Action, Condition, Write, Written
from tidemill.search.writes.update_request import UpdateRequest
from tidemill.search.writes.versions import seq_no_of, version_of
from tidemill.store import JSON, Document
from tidemill.values.json import Json, loads

_CONDITIONS = "if_seq_no if_primary_term version version_type"
_WRITE = f"refresh routing {_CONDITIONS}"
_READ = f"refresh routing realtime preference {SOURCE_PARAMETERS}"
_PIPED = "pipeline include_source_on_error"


class DocumentRoutes:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest

    def routes(self) -> list[web.RouteDef]:
        updating = f"{_WRITE} retry_on_conflict lang include_source_on_error {SOURCE_PARAMETERS}"
        return [
            *routes("PUT POST", f"{INDEX}/_doc{ID}", self.index, f"{_WRITE} {_PIPED} op_type"),
            *routes("POST", [f"{INDEX}/_doc", f"{INDEX}/_doc/"], self.index, f"{_WRITE} {_PIPED} op_type"),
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
        write.validate()
        refreshed = forces_refresh(call)
        [result] = await self._ingest.writer.write([write], call.principal, "single")
        if isinstance(result, ElasticError):
            raise result
        result.forced_refresh = refreshed and result.result != "noop"
        if echo:
            _echo(result, write, echo)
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
        body = await call.body()
        large = len(body) > LARGE_BODY_BYTES
        writes, echoes = (
            await asyncio.to_thread(parse_bulk, body, defaults) if large else parse_bulk(body, defaults)
        )
        actions = [write.action for write in writes]
        results = await self._ingest.writer.write(writes, call.principal)
        items: list[dict[str, object]] = [
            {action: result} for action, result in zip(actions, results, strict=True)
        ]
        failed = False
        for n, result in enumerate(results):
            if isinstance(result, Written):
                result.forced_refresh = refreshed
                if echoes and n in echoes:
                    _echo(result, writes[n], echoes[n])
            else:
                failed, where = True, {"_index": writes[n].index, "_id": writes[n].id}
                items[n] = {actions[n]: where | {"status": result.status, "error": result.as_cause()}}
        return {"errors": failed, "took": milliseconds_since(started), "items": items}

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
        by_index = defaultdict(list)
        usual = call.source_filter()
        for n, entry in enumerate(entries):
            refusals.members(entry, "docs", ("_index", "_id", "_source", "routing"))
            name, key = entry.get("_index", call.path.get("index")), entry.get("_id")
            if not isinstance(name, str) or not isinstance(key, str | int):
                raise refusals.invalid_request(f"index or id is missing for doc {n}")
            by_index[name].append(
                (n, read_text(key), source_filter(entry["_source"]) if "_source" in entry else usual)
            )
        for name, wanted in by_index.items():
            try:
                index = self._ingest.directory.get(name, call.principal)
                found = await self._ingest.database.get_many(
                    index.collection, list({key for _, key, _ in wanted})
                )
            except (ElasticError, DocumentError, Forbidden) as error:
                failure = refusals.translated(error, name)
                for n, key, _ in wanted:
                    entries[n] = {"_index": name, "_id": key, "error": failure.to_json()}
            else:
                for n, key, cut in wanted:
                    entries[n] = _found(index.name, key, found.get(key), cut)
        return {"docs": entries}


def forces_refresh(call: Call) -> bool:
    """Every write is visible once it is acknowledged, so this only decides what the reply says."""
    return call.query.get("refresh") != "wait_for" and call.flag("refresh")


def milliseconds_since(started: float) -> int:
    return int((time.monotonic() - started) * 1000)


def has_source(document: Document) -> bool:
    """Other APIs may store what is not a JSON object."""
    return document.kind == JSON and document.body.lstrip().startswith(b"{")


def source_member(document: Document, cut: SourceFilter | None) -> dict[str, Json]:
    return {"_source": _cut(document.body, cut)} if cut and has_source(document) else {}


def _cut(body: bytes, cut: SourceFilter) -> Json:
    return msgspec.Raw(body) if cut.keeps_all else cut.apply(loads(body))


def _found(index: str, key: str, document: Document | None, cut: SourceFilter | None) -> dict[str, Json]:
    if document is None:
        return {"_index": index, "_id": key, "found": False}
    versions = {
        "_version": version_of(document),
        "_seq_no": seq_no_of(document),
        "_primary_term": PRIMARY_TERM,
    }
    return {"_index": index, "_id": key, **versions, "found": True, **source_member(document, cut)}


def _echo(result: Written, write: Write, cut: SourceFilter) -> None:
    if result.seq_no is not None and write.body:
        versions = {"_seq_no": result.seq_no, "_primary_term": PRIMARY_TERM}
        result.get = {**versions, "found": True, "_source": _cut(write.body, cut)}


def _without_status(result: Written) -> dict[str, Json]:
    members = zip(Written.__struct_encode_fields__, msgspec.structs.astuple(result), strict=True)
    return {
        name: value
        for name, value in members
        if name != "status" and value is not None and value is not False
    }
