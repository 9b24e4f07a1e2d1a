"""Reindex, update by query and delete by query: a snapshot of the hits, written back in batches."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import msgspec
from aiohttp import web

from tidemill.api.elastic.documents import forces_refresh, has_source, milliseconds_since
from tidemill.api.elastic.indices import chosen_indices
from tidemill.api.elastic.protocol import INDEX, INDEX_PARAMETERS, Call, Reply, routes
from tidemill.api.elastic.search_request import QUERY_STRING_PARAMETERS, query_in
from tidemill.api.elastic.tasks import Tasks
from tidemill.auth.access import Principal
from tidemill.documents.write_queue import partly_stored
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search import refusals
from tidemill.search.indices.dated_names import resolve_index_name
from tidemill.search.indices.field_types import read_text
from tidemill.search.ingest.protocol import RunScript
from tidemill.search.queries.scrolls import Spool
from tidemill.search.queries.selection import Hit, Selection, Selector
from tidemill.search.queries.target import Search
from tidemill.search.refusals import invalid_request, members, texts, unsupported, whole_number
from tidemill.search.service import Ingest
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.search.writes.model import Condition, Result, Write
from tidemill.search.writes.update_request import ScriptCall
from tidemill.search.writes.versions import unchanged_since, version_of
from tidemill.store import StoreUnavailable
from tidemill.values.json import Json

BATCH_DOCUMENTS = 1000
MAX_BATCH_DOCUMENTS = 10_000
BATCH_BYTES = 32 << 20

_PARAMETERS = "refresh wait_for_completion slices scroll requests_per_second max_docs"
_IN_PLACE_PARAMETERS = (
    f"{_PARAMETERS} {INDEX_PARAMETERS} {QUERY_STRING_PARAMETERS} conflicts scroll_size routing preference"
)
_COMMON_MEMBERS = ("conflicts", "max_docs")
_COUNTS = ("total", "created", "updated", "deleted", "batches", "version_conflicts", "noops")
_COUNT_OF = {"created": "created", "updated": "updated", "deleted": "deleted", "not_found": "deleted"}


@dataclass
class _Plan:
    """Without a destination, each document is written back where it was, unless it has changed since."""

    search: Search
    action: Literal["index", "create", "delete"] = "index"
    script: ScriptCall | None = None
    pipeline: str | None = None
    destination: str | None = None
    version_type: str | None = None
    cut: SourceFilter | None = None
    batch_size: int = BATCH_DOCUMENTS


class ByQueryRoutes:
    def __init__(self, ingest: Ingest, selector: Selector, tasks: Tasks) -> None:
        self._ingest, self._selector, self._tasks = ingest, selector, tasks

    def routes(self) -> list[web.RouteDef]:
        return [
            *routes("POST", "/_reindex", self.reindex, _PARAMETERS),
            *routes("POST", f"{INDEX}/_update_by_query", self.update, f"{_IN_PLACE_PARAMETERS} pipeline"),
            *routes("POST", f"{INDEX}/_delete_by_query", self.delete, _IN_PLACE_PARAMETERS),
        ]

    async def reindex(self, call: Call) -> Reply:
        body = members(await call.json(), "reindex", (*_COMMON_MEMBERS, "source", "dest", "script"))
        source = members(body.get("source", {}), "source", ("index", "query", "_source", "size"))
        dest = members(body.get("dest", {}), "dest", ("index", "pipeline", "op_type", "version_type"))
        patterns = [part for text in texts(source.get("index", []), "index") for part in text.split(",")]
        if not patterns or "index" not in dest or not all(isinstance(value, str) for value in dest.values()):
            raise invalid_request("[source.index] and [dest.index] are needed, and [dest] takes only strings")
        if dest.get("op_type", "index") not in ("index", "create"):
            raise IllegalArgumentError(f"opType must be 'create' or 'index', found: [{dest['op_type']}]")
        plan = _Plan(Search(self._ingest.directory.expand(patterns, call.principal), source.get("query")))
        plan.action, plan.pipeline = dest.get("op_type", "index"), dest.get("pipeline")
        plan.destination, plan.cut = (
            resolve_index_name(dest["index"]),
            source_filter(source.get("_source", True)),
        )
        plan.batch_size = whole_number(source.get("size", BATCH_DOCUMENTS), "size", 1, MAX_BATCH_DOCUMENTS)
        if dest.get("version_type", "internal") != "internal":
            plan.version_type = dest["version_type"]
            Write(
                plan.action, "", "id", condition=Condition(version=1, version_type=plan.version_type)
            ).validate()
        if plan.cut is None:
            raise invalid_request("_source:false is not supported in this context")
        written = self._ingest.directory.write_name(plan.destination)
        if any(index.name == written for index in plan.search.indices):
            raise invalid_request(f"reindex cannot write into an index its reading from [{plan.destination}]")
        self._ingest.directory.require(call.principal, "write", written)
        return await self._start(call, "reindex", plan, body)

    async def update(self, call: Call) -> Reply:
        body = members(
            await call.json(required=False), "update_by_query", (*_COMMON_MEMBERS, "query", "script")
        )
        return await self._start(call, "update/byquery", self._in_place(call, body), body)

    async def delete(self, call: Call) -> Reply:
        body = members(await call.json(required=False), "delete_by_query", (*_COMMON_MEMBERS, "query"))
        if query_in(call.query, body) is None:
            raise invalid_request("query is missing")
        plan = self._in_place(call, body)
        plan.action = "delete"
        return await self._start(call, "delete/byquery", plan, body)

    def _in_place(self, call: Call, body: dict[str, Json]) -> _Plan:
        plan = _Plan(Search(chosen_indices(self._ingest.directory, call), query_in(call.query, body)))
        for index in plan.search.indices:
            call.principal.require("write", *index.collection.keyspace)
        plan.pipeline = call.query.get("pipeline")
        size = call.query.get("scroll_size", BATCH_DOCUMENTS)
        plan.batch_size = whole_number(size, "scroll_size", 1, MAX_BATCH_DOCUMENTS)
        return plan

    async def _start(self, call: Call, name: str, plan: _Plan, body: dict[str, Json]) -> Reply:
        options = {**body, **call.query}
        forces_refresh(call)
        plan.search.check(self._selector.sources.schemas)
        if options.get("requests_per_second", "-1") not in ("-1", "-1.0"):
            raise unsupported("throttling with [requests_per_second]")
        if options.get("conflicts", "abort") not in ("abort", "proceed"):
            raise IllegalArgumentError(
                f'conflicts may only be "proceed" or "abort", not [{options["conflicts"]}]'
            )
        most = whole_number(options["max_docs"], "max_docs", 1) if "max_docs" in options else None
        if body.get("script") is not None:
            plan.script = ScriptCall.parse(body["script"])
            await self._ingest.pool.run(RunScript(plan.script, []))
        run = _Run(self._ingest, plan, call.principal, proceeds=options.get("conflicts") == "proceed")
        indices = ",".join(index.name for index in plan.search.indices)
        work = run.all(self._selector, most)
        return await self._tasks.run(call, f"indices:data/write/{name}", indices, work, run.counts)


class _Run:
    def __init__(self, ingest: Ingest, plan: _Plan, principal: Principal, *, proceeds: bool) -> None:
        self._ingest, self._plan, self._principal, self._proceeds = ingest, plan, principal, proceeds
        self.counts: dict[str, Json] = dict.fromkeys(_COUNTS, 0)
        if plan.destination is None:
            del self.counts["created"]
        self._failures: list[dict[str, Json]] = []

    async def all(self, selector: Selector, most: int | None) -> Reply:
        started, plan = time.monotonic(), self._plan
        charge = partial(selector.contexts.space.charge, self._principal.name)
        spool = await selector.run(
            plan.search, lambda found: Spool(self._hits(found, most), Hit, charge=charge)
        )
        next_batch = partial(spool.take, plan.batch_size, BATCH_BYTES)
        self.counts["total"] = spool.total
        try:
            while not self._failures and (hits := await asyncio.to_thread(next_batch)):
                self.counts["batches"] += 1
                await self._batch(hits)
        except StoreUnavailable as outage:
            raise (partly_stored(outage) if self.counts["batches"] > 1 else outage) from None
        finally:
            spool.close()
        unthrottled = {"throttled_millis": 0, "requests_per_second": -1.0, "throttled_until_millis": 0}
        body = {"took": milliseconds_since(started), "timed_out": False, **self.counts, **unthrottled}
        status = max((failure["status"] for failure in self._failures), default=200)
        if status == 503:  # clients would run it again, also over the documents that it has changed
            status = 500
        return Reply(status, body | {"retries": {"bulk": 0, "search": 0}, "failures": self._failures})

    def _hits(self, found: Selection, most: int | None) -> Iterator[Hit]:
        for hit in found.hits().read(0, most):
            if self._plan.action == "delete":
                hit.document = msgspec.structs.replace(hit.document, body=b"")
            yield hit

    async def _batch(self, hits: list[Hit]) -> None:
        pairs = []
        for hit in hits:
            write = self._write_for(hit)
            if write.action == "delete" or has_source(hit.document):
                pairs.append((hit, write))
            else:
                self._note(write, refusals.bad_document("the stored document is not a JSON object"))
        writes = (
            await self._scripted(self._plan.script, pairs) if self._plan.script else [w for _, w in pairs]
        )
        for write, result in zip(
            writes, await self._ingest.writer.write(writes, self._principal), strict=True
        ):
            self._note(write, result)

    def _write_for(self, hit: Hit) -> Write:
        plan, document = self._plan, hit.document
        write = Write(plan.action, plan.destination or hit.index, document.key, document.body, plan.pipeline)
        if plan.destination is None:
            write.condition, write.amends = unchanged_since(document), True
        elif plan.version_type:
            write.condition = Condition(version=version_of(document), version_type=plan.version_type)
        if plan.cut and has_source(document):
            write.body = plan.cut.apply_to_text(document.body)
        return write

    async def _scripted(self, script: ScriptCall, pairs: list[tuple[Hit, Write]]) -> list[Write]:
        contexts = [
            {"op": "index", "_index": hit.index, "_id": write.id, "_version": version_of(hit.document)}
            | {"_routing": None, "_source": write.body}
            for hit, write in pairs
        ]
        results = await self._ingest.pool.run(RunScript(script, contexts))
        writes = []
        for (hit, write), context in zip(pairs, results, strict=True):
            if context["op"] == "noop":
                self.counts["noops"] += 1
            else:
                self._follow_script(hit, write, context)
                writes.append(write)
        return writes

    def _follow_script(self, hit: Hit, write: Write, context: dict[str, Json]) -> None:
        index, key = context.get("_index"), context.get("_id")
        if (index, key) != (hit.index, write.id):
            if self._plan.destination is None:
                raise IllegalArgumentError("Modifying [_index] or [_id] is not allowed in an update by query")
            if not isinstance(index, str) or isinstance(key, dict | list):
                raise IllegalArgumentError("[_index] and [_id] must be strings")
            write.index = write.index if index == hit.index else index
            write.id = None if key is None else read_text(key)
        if write.condition and write.condition.version is not None:
            write.condition = Condition(
                None, None, whole_number(context.get("_version"), "_version"), write.condition.version_type
            )
        write.action = "delete" if context["op"] == "delete" else write.action
        write.body = context["_source"]
        write.validate()

    def _note(self, write: Write, result: Result) -> None:
        if not isinstance(result, ElasticError):
            name = _COUNT_OF.get(result.result, "noops")
            self.counts[name] = self.counts.get(name, 0) + 1
            return
        self.counts["version_conflicts"] += result.type == refusals.CONFLICT
        if not (self._proceeds and result.type == refusals.CONFLICT):
            self._failures.append(
                {"index": write.index, "id": write.id, "cause": result.as_cause(), "status": result.status}
            )
