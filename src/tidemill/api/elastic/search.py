"""Routes for `_search`, scrolling and `_count`."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from tidemill.api.elastic.documents import milliseconds_since, source_member
from tidemill.api.elastic.indices import chosen_indices, shards
from tidemill.api.elastic.protocol import (
    ID,
    INDEX,
    INDEX_PARAMETERS,
    SOURCE_PARAMETERS,
    Call,
    Reply,
    routes,
)
from tidemill.api.web import if_client_leaves
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Directory
from tidemill.search.queries.scrolls import Scroll, Scrolls, Spool
from tidemill.search.queries.selection import Hit, Search, Selection, Selector
from tidemill.search.queries.sorting import SortKey, parse_sort
from tidemill.search.refusals import flag, invalid_request, members, texts, unsupported, whole_number
from tidemill.search.units import seconds_in
from tidemill.search.writes.model import PRIMARY_TERM
from tidemill.search.writes.versions import seq_no_of, version_of
from tidemill.values.json import Json, dumps

T = TypeVar("T")

DEFAULT_SIZE = 10
COUNTED_HITS = 10_000
LONGEST_SCROLL_SECONDS = 24 * 3600

_UNRANKED = "Tidemill has no relevance scoring, so these hits are not ranked. Add a sort, or use a filter."
_IN_BODY_OR_QUERY = ("from", "size", "track_total_hits", "version", "seq_no_primary_term")
_MEMBERS = (*_IN_BODY_OR_QUERY, "query", "sort", "search_after", "_source", "timeout")
_SCORING_MEMBERS = (
    "min_score",
    "rescore",
    "knn",
    "rank",
    "retriever",
    "track_scores",
    "explain",
    "indices_boost",
)
_CHOOSING = f"{INDEX_PARAMETERS} routing preference"


class SearchRoutes:
    def __init__(self, directory: Directory, selector: Selector, scrolls: Scrolls) -> None:
        self._directory, self._selector, self._scrolls = directory, selector, scrolls

    def routes(self) -> list[web.RouteDef]:
        searching = f"{_CHOOSING} {SOURCE_PARAMETERS} {' '.join(_IN_BODY_OR_QUERY)} sort scroll"
        harmless = "request_cache typed_keys allow_partial_search_results"
        scroll_paths = ["/_search/scroll", f"/_search/scroll{ID}"]
        return [
            *routes("GET POST", ["/_search", f"{INDEX}/_search"], self.search, f"{searching} {harmless}"),
            *routes("GET POST", scroll_paths, self.scroll, "scroll scroll_id"),
            *routes("DELETE", scroll_paths, self.clear_scrolls),
            *routes("GET POST", ["/_count", f"{INDEX}/_count"], self.count, _CHOOSING),
        ]

    async def _select(self, call: Call, search: Search, read: Callable[[Selection], T]) -> T:
        handler = asyncio.current_task()
        assert handler
        with if_client_leaves(call.request, handler.cancel):
            return await self._selector.run(search, read)

    async def count(self, call: Call) -> Json:
        query = members(await call.json(required=False), "count", ["query"]).get("query")
        search = Search(chosen_indices(self._directory, call), query)
        return {
            "count": await self._select(call, search, Selection.count),
            "_shards": shards(len(search.indices)),
        }

    async def search(self, call: Call) -> Json:
        started, body = time.monotonic(), await _search_body(call)
        sort, scrolling = parse_sort(body.get("sort", [])), "scroll" in call.query
        # A scroll visits each document once anyway, which is all that is asked of this order.
        order = (
            [] if scrolling and [key.name for key in sort] == ["_doc"] and not sort[0].descending else sort
        )
        search = Search(
            chosen_indices(self._directory, call), body.get("query"), order, body.get("search_after")
        )
        offset, size = (
            whole_number(body.get("from", 0), "from"),
            whole_number(body.get("size", DEFAULT_SIZE), "size"),
        )
        for index in search.indices:
            if offset + size > (window := settings.number(index.shape.settings, settings.RESULT_WINDOW)):
                raise IllegalArgumentError(
                    f"Result window is too large, from + size must be at most [{window}] but was "
                    f"[{offset + size}]. Use scroll or search_after, or raise [{settings.RESULT_WINDOW}]."
                )
        if "search_after" in body and (offset or scrolling):
            raise invalid_request("[search_after] cannot be used with [from] or [scroll]")
        if search.ranks and size and not sort:
            call.warning = _UNRANKED
        show = _shower(call, body, search, order)
        if not scrolling:
            return await self._page(
                call, search, offset, size, body.get("track_total_hits", COUNTED_HITS), show, started
            )
        if offset or not size:
            raise invalid_request("a scroll must have a [size] above 0, and no [from]")
        keep_seconds = _keep_seconds(call.query["scroll"])
        self._scrolls.check_room()
        spool = await self._select(call, search, lambda found: Spool(map(show, found.hits()), bytes, size))
        name = self._scrolls.add(Scroll(spool, call.principal.name, len(search.indices), keep_seconds))
        return await self._next_page(call, name, None, started)

    async def _page(
        self,
        call: Call,
        search: Search,
        offset: int,
        size: int,
        tracked: Json,
        show: Callable[[Hit], bytes],
        started: float,
    ) -> Json:
        is_flag = isinstance(tracked, bool) or tracked in ("true", "false")
        most = None if is_flag else whole_number(tracked, "track_total_hits")

        def read(found: Selection) -> tuple[list[bytes], Json]:
            hits = list(map(show, found.hits(offset, size)))
            if is_flag and not flag(tracked, "track_total_hits"):
                return hits, None
            at_end = len(hits) < size and (hits or not offset) and not search.after
            total = offset + len(hits) if at_end else found.count(None if most is None else most + 1)
            if most is not None and total > most:
                return hits, {"value": most, "relation": "gte"}
            return hits, {"value": total, "relation": "eq"}

        return _reply(*await self._select(call, search, read), len(search.indices), started)

    async def scroll(self, call: Call) -> Json:
        body = {**call.query, **members(await call.json(required=False), "scroll", ("scroll_id", "scroll"))}
        name = body.get("scroll_id", call.path.get("id"))
        if not isinstance(name, str):
            raise invalid_request("scrollId is missing")
        keep_seconds = _keep_seconds(body["scroll"]) if "scroll" in body else None
        return await self._next_page(call, name, keep_seconds, time.monotonic())

    async def _next_page(self, call: Call, name: str, keep_seconds: float | None, started: float) -> Json:
        scroll = self._scrolls.renew(name, call.principal.name, keep_seconds)
        async with scroll.turn:
            hits = await asyncio.to_thread(scroll.hits.next_page)
        total = {"value": scroll.hits.total, "relation": "eq"}
        return {"_scroll_id": name, **_reply(hits, total, scroll.shard_count, started)}

    async def clear_scrolls(self, call: Call) -> Reply:
        body = members(await call.json(required=False), "clear scroll", ["scroll_id"])
        names = (
            call.path["id"].split(",") if "id" in call.path else texts(body.get("scroll_id", []), "scroll_id")
        )
        if not names:
            raise invalid_request("no scroll ids specified")
        freed = self._scrolls.free(names, call.principal.name)
        return Reply(200 if freed or "_all" in names else 404, {"succeeded": True, "num_freed": freed})


async def _search_body(call: Call) -> dict[str, Json]:
    """With the query parameters that mean the same folded in."""
    body = members(await call.json(required=False), "search")
    for name in _SCORING_MEMBERS:
        if body.pop(name, False) is not False:
            raise unsupported(f"relevance scoring, and with it [{name}],")
    if body.keys() & {"aggs", "aggregations"}:
        raise IllegalArgumentError("aggregations are not supported by Tidemill: use GROUP BY in SQL++")
    members(body, "search", _MEMBERS)
    if "sort" in call.query:
        pairs = (text.partition(":") for text in call.query["sort"].split(","))
        body["sort"] = [{name: order or "asc"} for name, _, order in pairs]
    return body | {name: call.query[name] for name in _IN_BODY_OR_QUERY if name in call.query}


def _shower(call: Call, body: dict[str, Json], search: Search, sort: list[SortKey]) -> Callable[[Hit], bytes]:
    cut = call.source_filter(body.get("_source", True))
    with_version, with_seq_no = (
        flag(body.get(name, False), name) for name in ("version", "seq_no_primary_term")
    )
    showers = {index.name: [key.shower(index) for key in sort] for index in search.indices}
    score = None if sort or search.ranks else 1.0

    def show(hit: Hit) -> bytes:
        document = hit.document
        shown = {"_index": hit.index, "_id": document.key, "_score": score, **source_member(document, cut)}
        if with_version:
            shown["_version"] = version_of(document)
        if with_seq_no:
            shown |= {"_seq_no": seq_no_of(document), "_primary_term": PRIMARY_TERM}
        if sort:
            shown["sort"] = [
                shower(value) for shower, value in zip(showers[hit.index], hit.sort, strict=True)
            ]
        return dumps(shown)

    return show


def _reply(hits: list[bytes], total: Json, shard_count: int, started: float) -> dict[str, Json]:
    found = ({"total": total} if total else {}) | {"max_score": None, "hits": list(map(msgspec.Raw, hits))}
    return {
        "took": milliseconds_since(started),
        "timed_out": False,
        "_shards": shards(shard_count),
        "hits": found,
    }


def _keep_seconds(written: Json) -> float:
    if not (seconds := seconds_in(written)) or seconds > LONGEST_SCROLL_SECONDS:
        raise IllegalArgumentError(
            f"[scroll] must be a time such as 30s or 5m, and at most 1d, not [{written}]"
        )
    return seconds
