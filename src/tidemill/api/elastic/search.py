"""Routes for `_search`, `_msearch`, `_count`, scrolls and points in time."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web

from tidemill.api.elastic.documents import milliseconds_since
from tidemill.api.elastic.indices import chosen_indices, shards
from tidemill.api.elastic.protocol import (
    ID,
    INDEX,
    INDEX_PARAMETERS,
    SOURCE_PARAMETERS,
    Call,
    Reply,
    envelope,
    routes,
)
from tidemill.api.elastic.search_replies import Page, ReplyWriter
from tidemill.api.elastic.search_request import (
    IN_BODY_OR_QUERY,
    LISTS_IN_QUERY,
    QUERY_STRING_PARAMETERS,
    Outcome,
    SearchRequest,
    page_of,
    query_in,
    timeout_in,
    with_parameters,
)
from tidemill.api.web import if_client_leaves
from tidemill.auth.access import Forbidden
from tidemill.documents.errors import DocumentError
from tidemill.documents.rules import check_body
from tidemill.painless.errors import ElasticError, IllegalArgumentError
from tidemill.search import refusals
from tidemill.search.indices.directory import Directory, Index
from tidemill.search.queries.matching import non_negative
from tidemill.search.queries.scrolls import Contexts, PointInTime, Scroll
from tidemill.search.queries.selection import Selection, Selector
from tidemill.search.queries.target import Search, TimedOut
from tidemill.search.refusals import flag, invalid_request, members, no_index, texts
from tidemill.search.units import seconds_in
from tidemill.store import JSON, CollectionGone
from tidemill.values.json import Json, JsonError, loads

T = TypeVar("T")

LONGEST_KEEP_ALIVE_SECONDS = 24 * 3600
MAX_SEARCHES_IN_ONE = 10_000

# These say how to spread a search over shards and caches.
_WITHOUT_EFFECT = (
    "routing preference request_cache search_type batched_reduce_size pre_filter_shard_size ignore_throttled "
    "max_concurrent_shard_requests max_concurrent_searches ccs_minimize_roundtrips"
)
_CHOOSING = f"{INDEX_PARAMETERS} {_WITHOUT_EFFECT}"
_SHOWING = "typed_keys rest_total_hits_as_int allow_partial_search_results"


class SearchRoutes:
    def __init__(self, directory: Directory, selector: Selector) -> None:
        self._directory, self._selector = directory, selector
        self._contexts: Contexts = selector.contexts

    def routes(self) -> list[web.RouteDef]:
        searching = " ".join([SOURCE_PARAMETERS, *IN_BODY_OR_QUERY, *LISTS_IN_QUERY, "sort scroll", _SHOWING])
        querying = f"{_CHOOSING} {QUERY_STRING_PARAMETERS}"
        scroll_paths = ["/_search/scroll", f"/_search/scroll{ID}"]
        return [
            *routes("GET POST", ["/_search", f"{INDEX}/_search"], self.search, f"{querying} {searching}"),
            *routes(
                "GET POST", ["/_msearch", f"{INDEX}/_msearch"], self.search_many, f"{_CHOOSING} {_SHOWING}"
            ),
            *routes("GET POST", ["/_count", f"{INDEX}/_count"], self.count, f"{querying} min_score"),
            *routes("GET POST", scroll_paths, self.scroll, "scroll scroll_id rest_total_hits_as_int"),
            *routes("DELETE", scroll_paths, self.clear_scrolls),
            *routes(
                "POST",
                f"{INDEX}/_pit",
                self.open_moment,
                f"{_CHOOSING} keep_alive allow_partial_search_results",
            ),
            *routes("DELETE", "/_pit", self.close_moment),
        ]

    async def _select(self, call: Call, search: Search, read: Callable[[Selection], T]) -> T:
        handler = asyncio.current_task()
        assert handler
        with if_client_leaves(call.request, handler.cancel):
            return await self._selector.run(search, read)

    async def count(self, call: Call) -> Json:
        query = query_in(call.query, members(await call.json(required=False), "count", ["query"]))
        least = non_negative(call.query["min_score"], "min_score") if "min_score" in call.query else None
        indices = chosen_indices(self._directory, call)
        search = Search(indices, query, min_score=least, timeout_seconds=timeout_in(call.query))
        count = await self._select(call, search, lambda found: found.hits().count())
        return {"count": count, "_shards": shards(len(indices))}

    async def search(self, call: Call) -> web.StreamResponse:
        options = with_parameters(await call.json(required=False), call)
        if "scroll" in call.query:
            page = await self._start_scroll(call, options)
        elif "pit" in options and "index" in call.path:
            raise invalid_request("[indices] cannot be used with point in time")
        else:
            page = await self._page(call, options, lambda: chosen_indices(self._directory, call))
        return await _send(call, page)

    async def _page(self, call: Call, options: dict[str, Json], choose: Callable[[], list[Index]]) -> Page:
        moment, named = None, {}
        if "pit" in options:
            pit = members(options["pit"], "pit", ("id", "keep_alive"))
            keep_seconds = _keep_seconds(pit["keep_alive"]) if "keep_alive" in pit else None
            moment = self._contexts.renew(PointInTime, str(pit.get("id")), call.principal, keep_seconds)
            named = {"pit_id": pit["id"]}
        request = SearchRequest(options, call, moment.indices if moment else choose(), moment)
        try:
            outcome = await self._select(call, request.search, request.run)
        except TimedOut:
            if not call.flag("allow_partial_search_results", True):
                raise
            outcome = None
        page = request.page(outcome)
        return Page(named | page.head, page.hits, page.size)

    async def search_many(self, call: Call) -> web.StreamResponse:
        started, lines = time.monotonic(), (await call.body()).rstrip().split(b"\n", 2 * MAX_SEARCHES_IN_ONE)
        if len(lines) % 2:
            raise invalid_request(
                f"each search needs a header line and a body line, {MAX_SEARCHES_IN_ONE} at most"
            )
        parsed = [_json_line(number, line) for number, line in enumerate(lines, 1)]
        headers = [
            members(header, "header", ("index", *f"{_CHOOSING} {_SHOWING}".split())) for header in parsed[::2]
        ]
        writer = ReplyWriter(call, "responses")
        for header, body in zip(headers, parsed[1::2], strict=True):
            await writer.write(await self._one_of_many(call, header, body))
        return await writer.finish({"took": milliseconds_since(started)})

    async def _one_of_many(self, call: Call, header: dict[str, Json], body: Json) -> Page | dict[str, Json]:
        def choose() -> list[Index]:
            given = {**call.query, **header}
            named = texts(header.get("index") or call.index_patterns(), "index")
            patterns = [part for text in named for part in text.split(",")]
            lenient = flag(given.get("ignore_unavailable", False), "ignore_unavailable")
            hidden = bool(re.search("hidden|all", str(given.get("expand_wildcards"))))
            found = self._directory.expand(patterns, call.principal, ignore_missing=lenient, hidden=hidden)
            if not found and not flag(given.get("allow_no_indices", True), "allow_no_indices"):
                raise no_index(",".join(patterns))
            return found

        try:
            page = await self._page(call, with_parameters(body, call), choose)
        except (ElasticError, DocumentError, Forbidden) as error:
            return envelope(refusals.translated(error))
        except CollectionGone as error:
            return envelope(ElasticError(str(error), type="index_not_found_exception", status=404))
        return Page(page.head | {"status": 200}, page.hits, page.size)

    async def _start_scroll(self, call: Call, options: dict[str, Json]) -> Page:
        if "pit" in options:
            raise invalid_request("using [point in time] is not allowed in a scroll context")
        indices = chosen_indices(self._directory, call)
        request = SearchRequest(options, call, indices, scroll_space=self._contexts.space)
        keep_seconds = _keep_seconds(call.query["scroll"])
        with self._contexts.room_for(call.principal):
            outcome = await self._select(call, request.search, request.run)
        scroll = Scroll(
            indices=request.search.indices,
            keep_seconds=keep_seconds,
            hits=outcome.hits,
            page_size=request.size,
            max_score=outcome.max_score,
        )
        page = request.page(outcome)
        return Page(
            {"_scroll_id": self._contexts.add(scroll, call.principal)} | page.head, page.hits, page.size
        )

    async def scroll(self, call: Call) -> web.StreamResponse:
        started = time.monotonic()
        body = {**call.query, **members(await call.json(required=False), "scroll", ("scroll_id", "scroll"))}
        name = body.get("scroll_id", call.path.get("id"))
        if not isinstance(name, str):
            raise invalid_request("scrollId is missing")
        keep_seconds = _keep_seconds(body["scroll"]) if "scroll" in body else None
        scroll = self._contexts.renew(Scroll, name, call.principal, keep_seconds)
        outcome = Outcome(scroll.hits, scroll.max_score, {"value": scroll.hits.total, "relation": "eq"}, None)
        page = page_of(
            outcome, scroll.page_size, len(scroll.indices), started, call.flag("rest_total_hits_as_int")
        )
        return await _send(call, Page({"_scroll_id": name} | page.head, page.hits, page.size))

    async def clear_scrolls(self, call: Call) -> Reply:
        body = members(await call.json(required=False), "clear scroll", ["scroll_id"])
        names = (
            call.path["id"].split(",") if "id" in call.path else texts(body.get("scroll_id", []), "scroll_id")
        )
        if not names:
            raise invalid_request("no scroll ids specified")
        return _freed(self._contexts.free(Scroll, names, call.principal), names)

    async def open_moment(self, call: Call) -> Json:
        indices = chosen_indices(self._directory, call)
        members(await call.json(required=False), "point in time", ())
        if "keep_alive" not in call.query:
            raise invalid_request("[keep_alive] is not specified")
        keep_seconds = _keep_seconds(call.query["keep_alive"])
        with self._contexts.room_for(call.principal):
            snapshots = await self._select(call, Search(indices), Selection.freeze)
        moment = PointInTime(indices=indices, keep_seconds=keep_seconds, snapshots=snapshots)
        return {"id": self._contexts.add(moment, call.principal), "_shards": shards(len(indices))}

    async def close_moment(self, call: Call) -> Reply:
        names = texts(members(await call.json(), "close point in time", ["id"]).get("id"), "id")
        return _freed(self._contexts.free(PointInTime, names, call.principal), names)


async def _send(call: Call, page: Page) -> web.StreamResponse:
    writer = ReplyWriter(call)
    async with page.hits.turn:
        await writer.write(page)
    return await writer.finish()


def _json_line(number: int, line: bytes) -> Json:
    try:
        check_body(line := line.strip() or b"{}", JSON)
        return loads(line)
    except (JsonError, UnicodeError, DocumentError) as error:
        raise refusals.malformed(f"line [{number}] is not valid JSON: {error}") from None


def _freed(count: int, names: list[str]) -> Reply:
    return Reply(200 if count or "_all" in names else 404, {"succeeded": True, "num_freed": count})


def _keep_seconds(written: Json) -> float:
    if not (seconds := seconds_in(written)) or seconds > LONGEST_KEEP_ALIVE_SECONDS:
        raise IllegalArgumentError(
            f"a keep-alive must be a time such as 30s or 5m, and at most 1d, not [{written}]"
        )
    return seconds
