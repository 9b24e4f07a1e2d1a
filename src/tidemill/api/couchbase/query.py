"""The query service: `/query/service`, compatible with Couchbase's. Long results are streamed."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from aiohttp import web

from tidemill.api.couchbase.query_request import Envelope, envelope_from, read_fields, request_from
from tidemill.api.web import application, json_reply, message_of
from tidemill.auth.users import Users
from tidemill.query.engine import Cursor, Engine
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.encoding import encode
from tidemill.values.json import Json, dumps

STALLED_CLIENT_SECONDS = 60
"""A client that takes no rows for this long is cut off, since its query holds a snapshot."""
_DEPARTURE_POLL_SECONDS = 0.2

_HTTP_STATUSES: dict[int, int] = {
    **dict.fromkeys((Code.TIMEOUT, Code.STOPPED, Code.DML_FAILED), 200),
    Code.ACCESS_DENIED: 401,
    Code.READ_ONLY: 403,
    **dict.fromkeys((Code.NO_SUCH_PREPARED, Code.NO_SUCH_KEYSPACE, Code.NO_SUCH_SCOPE), 404),
    **dict.fromkeys((Code.NO_SUCH_INDEX, Code.NO_PRIMARY_INDEX, Code.NO_SUCH_FUNCTION), 404),
    **dict.fromkeys(
        (Code.INDEX_EXISTS, Code.SCOPE_EXISTS, Code.COLLECTION_EXISTS, Code.FUNCTION_EXISTS), 409
    ),
    **dict.fromkeys((Code.INTERNAL, Code.MEMORY_QUOTA), 500),
}
_STATUS_WORDS: dict[int, str] = {Code.TIMEOUT: "timeout", Code.STOPPED: "stopped", Code.DML_FAILED: "errors"}


def query_service(users: Users, engine: Engine) -> web.Application:
    async def serve(http: web.Request) -> web.StreamResponse:
        reply = Reply(http)
        try:
            fields = await read_fields(http)
            reply.envelope = envelope_from(fields)
            with engine.start(request_from(fields, http)) as cursor, _stopped_if_client_leaves(cursor, http):
                await reply.take_rows(cursor)
        except QueryError as error:
            return await reply.finish(error)
        return await reply.finish(None)

    async def ping(_: web.Request) -> web.Response:
        return json_reply({"status": "OK"})

    app = application(users, _error_reply)
    for path in ("/query/service", "/query"):
        app.add_routes([web.post(path, serve), web.get(path, serve, allow_head=False)])
    app.add_routes([web.get("/admin/ping", ping)])
    return app


def _error_reply(error: Exception, status: int) -> web.Response:
    code = Code.ACCESS_DENIED if status in (401, 403) else Code.INTERNAL if status >= 500 else Code.BAD_VALUE
    errors = [QueryError(code, message_of(error)).describe()]
    return json_reply({"requestID": str(uuid.uuid4()), "errors": errors, "status": "fatal"}, status)


@contextmanager
def _stopped_if_client_leaves(cursor: Cursor, http: web.Request) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if http.transport is None or http.transport.is_closing():
            cursor.stop()
        else:
            timer = loop.call_later(_DEPARTURE_POLL_SECONDS, look)

    timer = loop.call_later(_DEPARTURE_POLL_SECONDS, look)
    try:
        yield
    finally:
        timer.cancel()


class Reply:
    """One response. It goes out whole if its rows come in one chunk, and otherwise as they come."""

    def __init__(self, http: web.Request) -> None:
        self.envelope = Envelope()
        self._http = http
        self._started = time.perf_counter()
        self._cursor: Cursor | None = None
        self._stream: web.StreamResponse | None = None
        self._unsent = b""
        self._count = self._size = 0

    async def take_rows(self, cursor: Cursor) -> None:
        self._cursor = cursor
        while not cursor.done:
            count, text = await cursor.next_as(lambda rows: (len(rows), encode(rows)[1:-1]))
            self._unsent = b"," + text if count and self._count else text
            self._count += count
            self._size += len(text)
            if not cursor.done:
                await self._send(b"")

    async def _send(self, ending: bytes) -> web.StreamResponse:
        text, self._unsent = self._unsent + ending, b""
        if self._stream is None:
            self._stream = web.StreamResponse(headers={"Content-Type": "application/json"})
            await self._stream.prepare(self._http)
            text = self._head() + text
        try:
            async with asyncio.timeout(STALLED_CLIENT_SECONDS):
                await self._stream.write(text)
        except TimeoutError:
            if self._http.transport:
                self._http.transport.abort()
            raise ConnectionResetError("The client stopped reading") from None
        return self._stream

    async def finish(self, error: QueryError | None) -> web.StreamResponse:
        if self._stream is not None:
            return await self._send(self._tail(error))
        body = self._head() + self._unsent + self._tail(error)
        status = _HTTP_STATUSES.get(error.code, 400) if error else 200
        pretty = msgspec.json.format(body, indent=4) if self.envelope.pretty else body
        return web.Response(body=pretty, status=status, content_type="application/json")

    def _head(self) -> bytes:
        outcome = self._cursor and self._cursor.outcome
        head: dict[str, Json] = {"requestID": str(uuid.uuid4())}
        if self.envelope.client_context_id:
            head["clientContextID"] = self.envelope.client_context_id
        if outcome and outcome.prepared_name:
            head["prepared"] = outcome.prepared_name
        if outcome and self.envelope.signature:
            head["signature"] = outcome.signature
        return dumps(head)[:-1] + b',"results":['

    def _tail(self, error: QueryError | None) -> bytes:
        outcome = self._cursor and self._cursor.outcome
        errors = [each.describe() for each in (error, *error.others)] if error else []
        warnings = (
            [{"code": int(code), "msg": text} for code, text in outcome.warnings.items()] if outcome else []
        )
        tail: dict[str, Json] = {
            name: each for name, each in (("errors", errors), ("warnings", warnings)) if each
        }
        tail["status"] = _STATUS_WORDS.get(error.code, "fatal") if error else "success"
        elapsed = f"{(time.perf_counter() - self._started) * 1000:.3f}ms"
        if self.envelope.metrics:
            counts = {
                "mutationCount": outcome and outcome.mutation_count,
                "errorCount": len(errors),
                "warningCount": len(warnings),
            }
            tail["metrics"] = {
                "elapsedTime": elapsed,
                "executionTime": elapsed,
                "resultCount": self._count,
                "resultSize": self._size,
                **{name: count for name, count in counts.items() if count},
            }
        if self.envelope.controls:
            tail["controls"] = self.envelope.controls
        if self.envelope.profile:
            tail["profile"] = {"phaseTimes": {"run": elapsed}}
        return b"]," + dumps(tail)[1:]
