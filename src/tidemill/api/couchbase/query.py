"""The query service: `/query/service`, compatible with Couchbase's. Long results are streamed."""

import asyncio
import itertools
import time
import uuid

import msgspec
from aiohttp import web

from tidemill.api.couchbase.query_request import Fields, read_fields, request_from
from tidemill.api.stopping import Stoppable
from tidemill.api.web import application, json_reply, message_of
from tidemill.auth.users import Users
from tidemill.query.engine import Cursor
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions.encoding import encode
from tidemill.query.transactions import Transactions
from tidemill.values.json import Json, dumps

STALLED_CLIENT_SECONDS = 60
"""A client that takes no rows for this long is cut off, since its query holds a snapshot."""

_HTTP_STATUSES: dict[int, int] = {
    **dict.fromkeys((Code.TIMEOUT, Code.STOPPED, Code.DML_FAILED), 200),
    Code.ACCESS_DENIED: 401,
    Code.READ_ONLY: 403,
    Code.COMMIT_FAILED: 409,
    Code.DUPLICATE_KEY: 409,
    Code.TOO_MANY_TRANSACTIONS: 429,
    **dict.fromkeys((Code.NO_SUCH_PREPARED, Code.NO_SUCH_KEYSPACE, Code.NO_SUCH_SCOPE), 404),
    **dict.fromkeys((Code.NO_SUCH_INDEX, Code.NO_PRIMARY_INDEX, Code.NO_SUCH_FUNCTION), 404),
    **dict.fromkeys(
        (Code.INDEX_EXISTS, Code.SCOPE_EXISTS, Code.COLLECTION_EXISTS, Code.FUNCTION_EXISTS), 409
    ),
    **dict.fromkeys((Code.INTERNAL, Code.MEMORY_QUOTA), 500),
}
_STATUS_WORDS: dict[int, str] = {Code.TIMEOUT: "timeout", Code.STOPPED: "stopped", Code.DML_FAILED: "errors"}

# UUIDs that count up from a random start, which is several times quicker than drawing each.
_request_ids = map(f"{str(uuid.uuid4())[:24]}{{:012x}}".format, itertools.count())


def query_service(users: Users, transactions: Transactions) -> web.Application:
    active = Stoppable()

    async def serve(http: web.Request) -> web.StreamResponse:
        reply = Reply(http, active)
        try:
            fields = reply.fields = await read_fields(http)
            await transactions.run(request_from(fields, http), fields, reply)
        except QueryError as error:
            return await reply.finish(error)
        return await reply.finish(None)

    async def ping(_: web.Request) -> web.Response:
        return json_reply({"status": "OK"})

    app = application(users, _error_reply)
    for path in ("/query/service", "/query"):
        app.add_routes([web.post(path, serve), web.get(path, serve, allow_head=False)])
    app.add_routes([web.get("/admin/ping", ping), web.delete("/admin/active_requests/{id}", active.stop)])
    return app


def _error_reply(error: Exception, status: int) -> web.Response:
    code = Code.ACCESS_DENIED if status in (401, 403) else Code.INTERNAL if status >= 500 else Code.BAD_VALUE
    errors = [QueryError(code, message_of(error)).describe()]
    return json_reply({"requestID": next(_request_ids), "errors": errors, "status": "fatal"}, status)


class Reply:
    """One response. It goes out whole if its rows come in one chunk, and otherwise as they come."""

    def __init__(self, http: web.Request, active: Stoppable) -> None:
        self.fields = Fields()
        self._http, self._active = http, active
        self._started = time.perf_counter()
        self._cursor: Cursor | None = None
        self._stream: web.StreamResponse | None = None
        self._unsent = b""
        self._count = self._size = 0

    async def take_first(self, cursor: Cursor) -> None:
        self._cursor, http = cursor, self._http
        chunk = cursor.first_on_loop(_counted_text, http.content.total_bytes + len(http.raw_path))
        if chunk is None:
            with self._active.running(http, self.fields.client_context_id, cursor.stop):
                chunk = await cursor.next_as(_counted_text)
        self._take(*chunk)

    async def take_rest(self, cursor: Cursor) -> None:
        if cursor.done:
            return
        with self._active.running(self._http, self.fields.client_context_id, cursor.stop):
            while not cursor.done:
                await self._send(b"")
                self._take(*await cursor.next_as(_counted_text))

    def take(self, rows: list[Json]) -> None:
        self._take(*_counted_text(rows))

    def discard(self) -> None:
        self._cursor, self._unsent = None, b""
        self._count = self._size = 0

    def _take(self, count: int, text: bytes) -> None:
        self._unsent = b"," + text if count and self._count else text
        self._count += count
        self._size += len(text)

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
        pretty = msgspec.json.format(body, indent=4) if self.fields.pretty else body
        return web.Response(body=pretty, status=status, content_type="application/json")

    def _head(self) -> bytes:
        head = _Head(next(_request_ids), self.fields.client_context_id or None)
        if self._cursor:
            head.prepared = self._cursor.outcome.prepared_name
            if self.fields.signature:
                head.signature = self._cursor.outcome.signature
        return dumps(head)[:-1] + b',"results":['

    def _tail(self, error: QueryError | None) -> bytes:
        fields, outcome = self.fields, self._cursor and self._cursor.outcome
        tail = _Tail(status=_STATUS_WORDS.get(error.code, "fatal") if error else "success")
        if error:
            tail.errors = [each.describe() for each in (error, *error.others)]
        if outcome and outcome.warnings:
            tail.warnings = [{"code": int(code), "msg": text} for code, text in outcome.warnings.items()]
        elapsed = f"{(time.perf_counter() - self._started) * 1000:.3f}ms"
        if fields.metrics:
            counts = outcome.mutation_count if outcome else 0, len(tail.errors), len(tail.warnings)
            tail.metrics = _Metrics(elapsed, elapsed, self._count, self._size, *counts)
        if fields.controls:
            named = {f"${name}": value for name, value in fields.named.items()}
            tail.controls = {"namedArgs": named, "positionalArgs": fields.args}
        if fields.profile != "off":
            tail.profile = {"phaseTimes": {"run": elapsed}}
        return b"]," + dumps(tail)[1:]


class _Head(msgspec.Struct, omit_defaults=True):
    request_id: str = msgspec.field(name="requestID")
    client_context_id: str | None = msgspec.field(default=None, name="clientContextID")
    prepared: str | None = None
    signature: Json = msgspec.UNSET


class _Metrics(msgspec.Struct, omit_defaults=True, rename="camel"):
    elapsed_time: str
    execution_time: str
    result_count: int
    result_size: int
    mutation_count: int = 0
    error_count: int = 0
    warning_count: int = 0


class _Tail(msgspec.Struct, omit_defaults=True, kw_only=True):
    errors: list[Json] = []
    warnings: list[Json] = []
    status: str
    metrics: _Metrics | None = None
    controls: Json = None
    profile: Json = None


def _counted_text(rows: list[Json]) -> tuple[int, bytes]:
    return len(rows), encode(rows)[1:-1]
