"""The requests that handlers make with `curl()`.

They leave the database, so they happen at least once. To keep repeats harmless, each carries an
Idempotency-Key that is the same whenever its event makes that very request, and replies are kept until the
event commits. An event that stands in for a dropped one goes by that one's id.
"""

import asyncio
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from aiohttp.helpers import parse_mimetype

from tidemill.functions.endpoints import Endpoints, NoReply, Reply
from tidemill.functions.lifecycle import Function
from tidemill.functions.requests import FORM, CurlError, Request, build_request
from tidemill.values.json import dumps
from tidemill.workers import Message

MAX_RESPONSE_BYTES = 200 << 20  # what a worker can take, whatever the setting
REMEMBERED_BYTES = 256 << 20
REMEMBERED_EVENTS = 20_000


@dataclass
class _Memory:
    """The replies that one event has had, by what was asked."""

    replies: dict[bytes, asyncio.Task[Message]] = field(default_factory=dict)
    size: int = 0


class Curl:
    def __init__(self, function: Function, endpoints: Endpoints) -> None:
        self._function, self._endpoints = function, endpoints
        self._memories: dict[str, _Memory] = {}
        self._remembered = 0

    async def call(self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes) -> Message:
        memory = self._memories.setdefault(event_id, _Memory())
        digest = hashlib.sha256(b"%d %b %b" % (repeat, question, body)).digest()
        if digest not in memory.replies:
            memory.replies[digest] = asyncio.create_task(
                self._call(event_id, repeat, seconds, question, body)
            )
        reply = await asyncio.shield(memory.replies[digest])
        if event_id in self._memories:
            memory.size += (size := sum(map(len, reply.parts)))
            self._remembered += size
        while self._remembered > REMEMBERED_BYTES or len(self._memories) > REMEMBERED_EVENTS:
            self.forget([next(iter(self._memories))])
        return reply

    def forget(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            self._remembered -= self._memories.pop(event_id, _Memory()).size

    def close(self) -> None:
        for memory in self._memories.values():
            for task in memory.replies.values():
                task.cancel()

    async def _call(
        self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes
    ) -> Message:
        megabytes = self._function.definition.settings.curl_max_allowed_resp_size
        limit = min(megabytes << 20 or MAX_RESPONSE_BYTES, MAX_RESPONSE_BYTES)
        try:
            if not self._endpoints.is_enabled:
                raise CurlError("curl() is turned off on this server")
            request = build_request(question, body)
            key = self._idempotency_key(request, f"{self._function.uid} {event_id} {repeat}")
            request.set_default_header("Idempotency-Key", key)
            reply = await self._endpoints.exchange(request, min(seconds, request.timeout or seconds), limit)
            if len(reply.content) > limit:
                raise NoReply(f"the response exceeds {limit >> 20} MB")
        except (CurlError, ValueError) as error:
            return Message({"error": str(error)})
        return _message(reply)

    def _idempotency_key(self, request: Request, occasion: str) -> str:
        """The same only for the same request on the same occasion."""
        url = request.url_below(self._endpoints.binding(request.alias).url)
        headers = sorted(f"{name}: {value}" for name, value in request.headers)
        about = dumps([occasion, request.method, str(url), headers])
        return hashlib.sha256(about + (request.body or b"")).hexdigest()[:32]


def _message(reply: Reply) -> Message:
    content, content_type = reply.content, reply.header(b"content-type")
    media = content_type.partition(";")[0].strip().lower()
    if not content:
        body_type, text = "none", ""
    elif media == FORM:
        body_type, text = "object", dumps(dict(parse_qsl(content.decode(errors="replace"), True))).decode()
    elif media == "text/plain" or media == "application/json" or media.endswith("+json"):
        body_type = "text" if media == "text/plain" else "object"
        text = _decoded(content, parse_mimetype(content_type).parameters.get("charset"))
    else:
        body_type, text = "binary", content.hex()
    # Handlers written for Couchbase expect the white space that it leaves around a value.
    headers = {name.decode("latin-1"): f" {value.decode('latin-1')}\r\n" for name, value in reply.headers}
    return Message(
        {"status": reply.status, "headers": headers, "body_type": body_type}, [text.encode(errors="replace")]
    )


def _decoded(content: bytes, charset: str | None) -> str:
    """A label that names no known character set is taken for UTF-8."""
    try:
        text = content.decode(charset or "utf-8", errors="replace")
    except (LookupError, ValueError):
        text = content.decode(errors="replace")
    return text.removeprefix("\ufeff")
