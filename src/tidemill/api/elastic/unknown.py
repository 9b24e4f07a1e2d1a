"""Requests for which there is no route. Shippers seldom show a reply, so the log names each kind once."""

import logging
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler

from tidemill.api.web import json_reply

log = logging.getLogger(__name__)

REMEMBERED_ROUTES = 1000
LONGEST_LOGGED_ROUTE = 200


@web.middleware
async def name_unknown_routes(request: web.Request, handler: Handler) -> web.StreamResponse:
    refusal = request.match_info.http_exception
    if refusal is None:
        return await handler(request)
    parts = request.rel_url.raw_path.removeprefix("/_p/elastic").split("/")[1:]
    # After `/_license` or `/_cat` comes a part of the route; elsewhere it is the name of something.
    is_api = parts[0].startswith("_")
    route = "/".join(p if p.startswith("_") or (is_api and n == 1) else "*" for n, p in enumerate(parts))
    _log_once(request.method, route[:LONGEST_LOGGED_ROUTE])
    asked = f"uri [{request.path}] and method [{request.method}]"
    # `PUT /{index}` fits every API's name, only to say that an index cannot be called so.
    if not isinstance(refusal, web.HTTPMethodNotAllowed) or (
        is_api and len(parts) == 1 and refusal.allowed_methods == {"PUT"}
    ):
        return json_reply({"error": f"no handler found for {asked}", "status": 400}, 400)
    reason = f"Incorrect HTTP method for {asked}, allowed: [{', '.join(sorted(refusal.allowed_methods))}]"
    reply = json_reply({"error": reason, "status": 405}, 405)
    reply.headers["Allow"] = refusal.headers["Allow"]
    return reply


@lru_cache(REMEMBERED_ROUTES)
def _log_once(method: str, route: str) -> None:
    log.warning("A client asked for %s /%s, which the Elasticsearch API does not have", method, route)
