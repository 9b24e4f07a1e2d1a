"""Revisions of definitions over HTTP: ETag in replies, If-Match and If-None-Match in requests."""

from aiohttp import web

from tidemill.store.revisions import Precondition, revision_of

_ETAG = web.RequestKey("etag", str)


def precondition(request: web.Request) -> Precondition:
    one_of, none_of = (_listed(request, header) for header in ("If-Match", "If-None-Match"))
    return Precondition(one_of, none_of or frozenset())


def _listed(request: web.Request, header: str) -> frozenset[str] | None:
    """A proxy that compresses a reply marks its tag as weak, and people leave out the quotes."""
    if header not in request.headers:
        return None
    tags = ",".join(request.headers.getall(header)).split(",")
    return frozenset(tag.strip().removeprefix("W/").strip('"') for tag in tags)


def tell_revision(request: web.Request, definition: object) -> None:
    """Have the reply to this request carry the definition's revision."""
    request[_ETAG] = f'"{revision_of(definition)}"'


async def add_etag(request: web.Request, reply: web.StreamResponse) -> None:
    if reply.status < 300 and _ETAG in request:
        reply.headers["ETag"] = request[_ETAG]
