"""What every HTTP API shares: the login, error replies, and reading of bodies."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.typedefs import Handler

from tidemill.api.logins import Logins
from tidemill.api.revisions import add_etag
from tidemill.auth.access import (
    Forbidden,
    InvalidAccount,
    Principal,
    TooManyAttempts,
    Unauthenticated,
)
from tidemill.auth.users import Users
from tidemill.documents import errors
from tidemill.documents.errors import detached
from tidemill.store import CollectionGone, HistoryGone, OutcomeUnknown, StoreUnavailable
from tidemill.store.revisions import Outdated
from tidemill.streams.errors import BatchConflict, NoSuchLetter, NoSuchSubscription
from tidemill.values.json import JsonError, dumps, fault_in, loads

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 100 << 20
MAX_FORM_FIELDS = 1000

_CLIENT_LEFT = 499
_DEPARTURE_POLL_SECONDS = 0.2
_UPLOADS: set[object] = set()
_PUBLIC: set[object] = set()

F = TypeVar("F")

PRINCIPAL = web.RequestKey("principal", Principal)

# Turns a failure into the API's own error reply, given the HTTP status that usually fits it.
ErrorReply = Callable[[Exception, int], web.StreamResponse]

_STATUSES: Mapping[type[Exception], int] = {
    TooManyAttempts: 429,
    Unauthenticated: 401,
    Forbidden: 403,
    InvalidAccount: 400,
    errors.NotFound: 404,
    errors.KeyspaceNotFound: 404,
    CollectionGone: 404,
    NoSuchSubscription: 404,
    NoSuchLetter: 404,
    HistoryGone: 410,
    BatchConflict: 409,
    errors.CasMismatch: 409,
    errors.Exists: 409,
    Outdated: 412,
    errors.Locked: 423,
    errors.TooLarge: 413,
    errors.DocumentError: 400,
    UnicodeError: 400,
    OutcomeUnknown: 500,  # clients repeat a request after a 503
    StoreUnavailable: 503,
}


def status_of(error: Exception) -> int:
    """An exception of an API's own names its status in an `http_status` attribute."""
    if isinstance(error, web.HTTPException):
        return error.status
    usual = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    return getattr(error, "http_status", usual)


def message_of(error: Exception) -> str:
    return (error.text or error.reason) if isinstance(error, web.HTTPException) else str(error)


def public(handler: F) -> F:
    """Mark a handler as needing no login."""
    _PUBLIC.add(handler)
    return handler


def application(users: Users, error_reply: ErrorReply) -> web.Application:
    """An application in which every route needs a login. Handlers check rights with `principal(request)`."""

    logins = Logins(users)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.get(PRINCIPAL) is None and not is_public(request.match_info.handler):
                request[PRINCIPAL] = logins.repeated(request) or await logins.check(request)
            _check_announced_size(request)
            return await handler(request)
        except ConnectionError as error:
            if _has_left(request):
                detached(error)
                return web.Response(status=_CLIENT_LEFT)
            raise
        except Exception as error:
            status, has_begun = status_of(error), request.writer.output_size > 0
            if status == 500 or has_begun:
                log.error("%s %s failed: %s", request.method, request.path, error, exc_info=_is_a_bug(error))
            if has_begun and request.transport:
                request.transport.abort()  # so that what was sent cannot pass for the whole reply
            reply = error_reply(detached(error), status)
            if isinstance(error, web.HTTPMethodNotAllowed):
                reply.headers["Allow"] = error.headers["Allow"]
            if status == 401:
                reply.headers["WWW-Authenticate"] = 'Basic realm="Tidemill"'
            return reply

    app = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST_BYTES)
    app.on_response_prepare.append(_close_if_unfit_for_reuse)
    app.on_response_prepare.append(add_etag)
    return app


def _is_a_bug(error: Exception) -> bool:
    return not (isinstance(error, (web.HTTPException, *_STATUSES)) or hasattr(error, "http_status"))


def _has_left(request: web.Request) -> bool:
    return request.transport is None or request.transport.is_closing()


@contextmanager
def if_client_leaves(request: web.Request, stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` if the connection ends during the block. Otherwise a handler runs on, as a write must."""

    async def watch() -> None:
        while not _has_left(request):  # noqa: ASYNC110
            await asyncio.sleep(_DEPARTURE_POLL_SECONDS)
        stop()

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()


def upload(handler: F) -> F:
    """Mark a handler as streaming its request's body, under a limit of its own."""
    _UPLOADS.add(handler)
    return handler


def _check_announced_size(request: web.Request) -> None:
    size, handler = request.content_length or 0, request.match_info.handler
    if size > MAX_REQUEST_BYTES and getattr(handler, "__func__", handler) not in _UPLOADS:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, size)


async def _close_if_unfit_for_reuse(request: web.Request, reply: web.StreamResponse) -> None:
    # To keep the connection, aiohttp would go on unpacking a body that nobody wants, even a stranger's.
    if not request.content.is_eof() and (reply.status == 413 or "Content-Encoding" in request.headers):
        reply.headers["Connection"] = "close"
        request.protocol.close()
    # A handler streams its body even for HEAD, and the client would take that for the next reply.
    if request.method == "HEAD" and not isinstance(reply, web.Response):
        reply.headers["Connection"] = "close"
        reply.force_close()


def is_public(handler: Handler) -> bool:
    return getattr(handler, "__func__", handler) in _PUBLIC


def principal(request: web.Request) -> Principal:
    return request[PRINCIPAL]


def json_reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


async def read_json(request: web.Request) -> Any:
    """The body as JSON, whatever its Content-Type."""
    return parse_json(await request.read())


def parse_json(body: bytes, what: str = "The request's body") -> Any:
    try:
        return loads(body)
    except (JsonError, RecursionError) as error:
        raise errors.Invalid(f"{what} is not valid JSON: {fault_in(error)}") from None


async def read_form(request: web.Request) -> dict[str, bytes]:
    """The fields of a URL-encoded body. Values stay bytes, as a document's body may be binary."""
    try:
        text = (await request.read()).decode("latin-1")
        fields = parse_qsl(text, keep_blank_values=True, encoding="latin-1", max_num_fields=MAX_FORM_FIELDS)
    except ValueError as error:
        raise errors.Invalid(f"The request's form is not valid: {error}") from None
    return {name: value.encode("latin-1") for name, value in fields}


def integer(
    fields: Mapping[str, str] | Mapping[str, bytes], name: str, default: int, low: int, high: int
) -> int:
    try:
        number = int(fields.get(name, default))
        if low <= number <= high:
            return number
    except ValueError:
        pass
    raise errors.Invalid(f"{name} must be a whole number from {low} to {high}")


def boolean(fields: Mapping[str, str] | Mapping[str, bytes], name: str, default: bool = False) -> bool:
    value = fields.get(name, str(default))
    text = (value.decode() if isinstance(value, bytes) else value).lower()
    if text not in ("true", "false", "1", "0"):
        raise errors.Invalid(f"{name} must be true or false")
    return text in ("true", "1")
