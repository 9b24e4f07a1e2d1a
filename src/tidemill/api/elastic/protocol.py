"""What all routes share: the checking of query parameters, the shapes of replies, and errors."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import closing
from typing import NamedTuple, TypeAlias

import msgspec
from aiohttp import web

from tidemill.api.elastic.filter_path import filtered, may_keep
from tidemill.api.streaming import Stream
from tidemill.api.web import message_of, principal
from tidemill.auth.access import Forbidden
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.rules import check_body
from tidemill.painless.errors import ElasticError, IllegalArgumentError, ParseError
from tidemill.search import refusals
from tidemill.search.wildcards import SourceFilter, source_filter
from tidemill.store import JSON, CollectionGone
from tidemill.values.json import Json, JsonError, dumps, loads

INDEX, ID, NAME = "/{index:[^/]+}", "/{id:[^/]+}", "/{name:[^/]+}"
ACKNOWLEDGED = {"acknowledged": True}
SOURCE_PARAMETERS = "_source _source_includes _source_excludes"
INDEX_PARAMETERS = "ignore_unavailable allow_no_indices expand_wildcards"
# Work on a body larger than this leaves the event loop.
LARGE_BODY_BYTES = 2 << 20

_EVERYWHERE = {
    "pretty",
    "human",
    "error_trace",
    "filter_path",
    "timeout",
    "master_timeout",
    "wait_for_active_shards",
}
_ERROR_TYPES = {
    401: "security_exception",
    403: "security_exception",
    412: "version_conflict_engine_exception",
    503: "unavailable_shards_exception",
}


class Reply(NamedTuple):
    status: int
    body: Json


class Listing(NamedTuple):
    """A reply whose last member is a list that may be large. It is made only as fast as it is sent."""

    head: dict[str, Json]
    name: str
    parts: AsyncIterator[list[Json]]
    close: Callable[[], None] = lambda: None  # called at the end, even if no part was wanted


class Call:
    """One request."""

    def __init__(self, request: web.Request) -> None:
        self.request, self.query, self.path = request, request.query, request.match_info
        self.principal = principal(request)
        self.warning: str | None = None

    def check_parameters(self, known: Iterable[str]) -> None:
        if unknown := sorted(set(self.query).difference(_EVERYWHERE, known)):
            raise IllegalArgumentError(
                f"request [{self.request.path}] contains unrecognized or unsupported parameters: {unknown}"
            )

    def flag(self, name: str, default: bool = False) -> bool:
        return refusals.flag(self.query[name] or True, name) if name in self.query else default

    def number(self, name: str) -> int | None:
        return refusals.whole_number(self.query[name], name) if name in self.query else None

    def index_patterns(self) -> list[str]:
        return self.path.get("index", "*").split(",")

    async def body(self) -> bytes:
        body = await self.request.read()
        if not body:
            raise ParseError("request body is required")
        return body

    async def json(self, *, required: bool = True) -> Json:
        if not required and not (await self.request.read()).strip():
            return {}
        try:
            check_body(body := await self.body(), JSON)  # what is stored must not nest without limit
            return loads(body)
        except (JsonError, UnicodeError) as error:
            raise refusals.malformed(f"the request body is not valid JSON: {error}") from None

    def source_filter(self, default: Json = True) -> SourceFilter | None:
        """What of each source is wanted, if any: by the query parameters, or else by the default."""
        wanted = self.query.get("_source")
        includes, excludes = (self.query.get(f"_source_{name}") for name in ("includes", "excludes"))
        if wanted == "false":
            return None
        if wanted is None and not includes and not excludes:
            return source_filter(default)
        includes = includes or (wanted if wanted != "true" else None)
        return SourceFilter(includes.split(",") if includes else [], excludes.split(",") if excludes else [])


Handler: TypeAlias = Callable[[Call], Awaitable[Json]]
"""Gives a Reply, just the body of one with status 200, a Listing, or a finished response."""


def routes(
    methods: str,
    paths: str | Iterable[str],
    handler: Handler,
    parameters: str | None = "",
    *,
    manage: bool = False,
) -> list[web.RouteDef]:
    """Unless it needs the right to `manage`, the handler checks the rights to the indices that it uses.

    With None for the `parameters`, it checks those too.
    """
    known = None if parameters is None else frozenset(parameters.split())

    async def serve(request: web.Request) -> web.StreamResponse:
        call = Call(request)
        try:
            if manage:
                call.principal.require("manage")
            if known is not None:
                call.check_parameters(known)
            result = await handler(call)
        except ElasticError as error:
            return _response(Reply(error.status, envelope(detached(error))))
        except RecursionError:
            return _response(Reply(400, envelope(refusals.malformed("the request nests too deeply"))))
        if isinstance(result, web.StreamResponse):
            return result
        if isinstance(result, Listing):
            with closing(result):
                return await _stream(call, result)
        reply = result if isinstance(result, Reply) else Reply(200, result)
        if request.query.get("filter_path"):
            body = await asyncio.to_thread(filtered, loads(dumps(reply.body)), request.query["filter_path"])
            reply = Reply(reply.status, body)
        response = _response(reply, pretty=call.flag("pretty"))
        if call.warning:
            response.headers["Warning"] = f'299 Tidemill "{call.warning}"'
        return response

    listed = [paths] if isinstance(paths, str) else paths
    return [
        web.RouteDef(method, path, serve, {"allow_head": False} if method == "GET" else {})
        for path in listed
        for method in methods.split()
    ]


def _response(reply: Reply, *, pretty: bool = False) -> web.Response:
    body = dumps(reply.body)
    body = msgspec.json.format(body) + b"\n" if pretty else body
    return web.Response(body=body, status=reply.status, content_type="application/json")


async def _stream(call: Call, listing: Listing) -> web.StreamResponse:
    wanted, pretty, stream = call.query.get("filter_path"), call.flag("pretty"), Stream(call.request)

    def render(value: Json) -> bytes:
        return msgspec.json.format(dumps(value)) if pretty else dumps(value)

    def cut(part: list[Json]) -> Json:
        return filtered({listing.name: loads(dumps(part))}, wanted or "").get(listing.name)

    head = filtered(listing.head, wanted) if wanted else listing.head
    await stream.write(render(head)[:-1])
    before, ending = b"%b%b:[" % (b"," if head else b"", dumps(listing.name)), b"}"
    if may_keep(listing.name, wanted or ""):
        async for part in listing.parts:
            if kept := await asyncio.to_thread(cut, part) if wanted else part:
                await stream.write(before + render(kept)[1:-1])
                before, ending = b",", b"]}"
    return await stream.finish(ending + b"\n" if pretty else ending)


def envelope(error: ElasticError) -> dict[str, Json]:
    return {"error": error.to_json(), "status": error.status}


def error_reply(error: Exception, status: int) -> web.Response:
    """For what `routes` does not catch: logins, and the errors of the floors below."""
    if isinstance(error, DocumentError | Forbidden):
        failure = refusals.translated(error)
    elif isinstance(error, CollectionGone):
        failure = ElasticError(str(error), type="index_not_found_exception", status=404)
    else:
        usual = IllegalArgumentError.type if status < 500 else None
        failure = ElasticError(message_of(error), type=_ERROR_TYPES.get(status, usual), status=status)
    return _response(Reply(failure.status, envelope(failure)))
