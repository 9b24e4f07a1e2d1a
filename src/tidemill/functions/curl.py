"""The requests that handlers make with `curl()`.

They leave the database, so they happen at least once. To keep repeats harmless, each carries an
Idempotency-Key that is the same whenever its event makes that very request, and replies are kept until the
event commits. An event that stands in for a dropped one goes by that one's id.
"""

import asyncio
import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlencode

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from tidemill.functions.definition import HIDDEN_SECRET, UrlBinding
from tidemill.functions.lifecycle import Function
from tidemill.values.json import dumps, loads
from tidemill.workers import Message

MAX_REDIRECTS = 10
MAX_RESPONSE_BYTES = 200 << 20  # what a worker can take, whatever the setting
# libcurl allows 100 KB for one header, and 300 KB for all.
MAX_HEADER_BYTES = 100 << 10
MAX_HEADERS = 1000
REMEMBERED_BYTES = 256 << 20
REMEMBERED_EVENTS = 20_000

_FORM = "application/x-www-form-urlencoded"
_CONTENT_TYPES = {
    "JSON": "application/json",
    "FORM": _FORM,
    "TEXT": "text/plain",
    "BINARY": "application/octet-stream",
}
# For each type of body: the encodings that it can take, the default first.
_ENCODINGS = {"text": ("TEXT", "JSON", "FORM", "BINARY"), "object": ("JSON", "FORM"), "binary": ("BINARY",)}
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding")
# Any other header could be a credential, and is left behind when a redirect leaves the bound origin.
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


class CurlError(Exception):
    pass


class Question(msgspec.Struct):
    alias: str
    method: Literal["GET", "POST", "PUT", "PATCH", "HEAD", "DELETE"]
    body_type: Literal["none", "text", "object", "binary"]
    path: str = ""
    params: dict[str, Any] | str = {}
    headers: dict[str, str | int | float | bool] = {}
    encoding: Literal["JSON", "FORM", "TEXT", "BINARY"] | None = None
    redirect: bool = True
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None


@dataclass
class Request:
    """What goes out, apart from the binding's credentials."""

    binding: UrlBinding
    question: Question
    url: URL
    headers: CIMultiDict[str]
    body: bytes | None

    def idempotency_key(self, occasion: str) -> str:
        """The same only for the same request on the same occasion."""
        headers = sorted(f"{name}: {value}" for name, value in self.headers.items())
        about = dumps([occasion, self.question.method, str(self.url), headers])
        return hashlib.sha256(about + (self.body or b"")).hexdigest()[:32]


def build_request(function: Function, text: bytes, body: bytes) -> Request:
    try:
        question = msgspec.json.decode(text, type=Question)
    except msgspec.ValidationError as error:
        raise CurlError(f"The request is not valid: {error}") from None
    binding = {binding.alias: binding for binding in function.definition.wiring.curl}[question.alias]
    headers = CIMultiDict((name, _text(value).strip()) for name, value in question.headers.items())
    for name, value in headers.items():
        if name.lower() in _RESERVED_HEADERS or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise CurlError(f"The header {name!r} cannot be set")
        if re.search(r"[\0-\x08\n-\x1f\x7f]", value):
            raise CurlError(f"The value of the header {name} has a control character in it")
    content = None
    if question.body_type != "none":
        encoding = question.encoding or _ENCODINGS[question.body_type][0]
        if encoding not in _ENCODINGS[question.body_type]:
            raise CurlError(f"A body of type {question.body_type} cannot be encoded as {encoding}")
        headers.setdefault("Content-Type", _CONTENT_TYPES[encoding])
        content = bytes.fromhex(body.decode()) if question.body_type == "binary" else body
        if question.body_type == "object" and encoding == "FORM":
            content = _query(loads(body)).encode()
    return Request(binding, question, _address(URL(binding.url), question), headers, content)


def _address(base: URL, question: Question) -> URL:
    path, _, own_query = question.path.partition("?")
    segments: list[str] = []
    for segment in path.removeprefix("/").split("/") if path else []:
        # Servers differ in what they take for a step up, so whatever might be one is treated as one.
        steps = [step.partition(";")[0] for step in re.split(r"[/\\]", unquote(segment))]
        if ".." in steps:
            del segments[-1:]
        elif segment != ".":
            segments.append(quote(segment, safe="%:@!$&'()*+,;="))
    queries = (base.raw_query_string, quote(own_query, safe="%:@!$&'()*+,;=/?"), _query(question.params))
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path="/".join([base.raw_path.rstrip("/"), *segments]) if path else base.raw_path,
        query_string="&".join(filter(None, queries)),
        encoded=True,
    )


def _query(fields: object) -> str:
    if isinstance(fields, str):
        return quote(fields, safe="%&=+")
    if not isinstance(fields, dict):
        raise CurlError("A form must be an object")
    return urlencode({name: _text(value) for name, value in fields.items()}, quote_via=quote)


def _decoded(content: bytearray, charset: str | None) -> str:
    """A label that names no known character set is taken for UTF-8."""
    try:
        text = content.decode(charset or "utf-8", errors="replace")
    except (LookupError, ValueError):
        text = content.decode(errors="replace")
    return text.removeprefix("\ufeff")


def _text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


@dataclass
class _Memory:
    """The replies that one event has had, by what was asked."""

    replies: dict[bytes, asyncio.Task[Message]] = field(default_factory=dict)
    size: int = 0


class Curl:
    def __init__(self, function: Function, enabled: Callable[[], bool]) -> None:
        self._function, self._enabled = function, enabled
        self._connections: aiohttp.TCPConnector | None = None
        self._sessions: dict[tuple[str, bool], aiohttp.ClientSession] = {}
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

    async def close(self) -> None:
        for memory in self._memories.values():
            for task in memory.replies.values():
                task.cancel()
        for session in self._sessions.values():
            await session.close()
        if self._connections is not None:
            await self._connections.close()

    async def _call(
        self, event_id: str, repeat: int, seconds: float, question: bytes, body: bytes
    ) -> Message:
        try:
            if not self._enabled():
                raise CurlError("curl() is turned off on this server")
            request = build_request(self._function, question, body)
            key = request.idempotency_key(f"{self._function.uid} {event_id} {repeat}")
            request.headers.setdefault("Idempotency-Key", key)
            async with asyncio.timeout(min(seconds, request.question.timeout or seconds)):
                return await self._send(request)
        except TimeoutError:
            return Message({"error": "Unable to perform the request: Timeout was reached"})
        except CurlError as error:
            return Message({"error": str(error)})
        except (aiohttp.ClientError, OSError, ValueError, LookupError) as error:
            return Message({"error": f"Unable to perform the request: {self._without_secrets(str(error))}"})

    async def _send(self, request: Request) -> Message:
        binding, url, headers, body = request.binding, request.url, request.headers, request.body
        method: str = request.question.method
        trusted = True
        for _ in range(MAX_REDIRECTS + 1):
            trusted = trusted and (url.scheme, url.host, url.port) == (
                request.url.scheme,
                request.url.host,
                request.url.port,
            )
            if not trusted:
                headers = CIMultiDict((n, v) for n, v in headers.items() if n.lower() in _HARMLESS_HEADERS)
            async with self._session(binding, trusted).request(
                method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=binding.validate_ssl_certificate,
            ) as response:
                moved = response.status in (301, 302, 303, 307, 308) and "Location" in response.headers
                if not (moved and request.question.redirect):
                    return await self._reply(response)
                url = url.join(URL(response.headers["Location"])).with_user(None)
                if response.status == 303 or (response.status < 303 and method == "POST"):
                    method, body = "HEAD" if method == "HEAD" else "GET", None
                    headers.popall("Content-Type", None)
        raise CurlError(f"Unable to perform the request: more than {MAX_REDIRECTS} redirects")

    def _session(self, binding: UrlBinding, trusted: bool) -> aiohttp.ClientSession:
        """Only a binding's trusted session has its credentials and cookies."""
        if (binding.alias, trusted) not in self._sessions:
            self._connections = self._connections or aiohttp.TCPConnector(limit=0)
            auth = binding.auth_type if trusted else "no-auth"
            headers = {
                "basic": {"Authorization": aiohttp.encode_basic_auth(binding.username, binding.password)},
                "bearer": {"Authorization": f"Bearer {binding.bearer_key}"},
            }
            self._sessions[binding.alias, trusted] = aiohttp.ClientSession(
                connector=self._connections,
                connector_owner=False,
                headers={"User-Agent": "Tidemill", **headers.get(auth, {})},
                middlewares=[aiohttp.DigestAuthMiddleware(binding.username, binding.password)]
                if auth == "digest"
                else [],
                cookie_jar=aiohttp.CookieJar(unsafe=True)
                if trusted and binding.allow_cookies
                else aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                max_headers=MAX_HEADERS,
            )
        return self._sessions[binding.alias, trusted]

    async def _reply(self, response: aiohttp.ClientResponse) -> Message:
        megabytes = self._function.definition.settings.curl_max_allowed_resp_size
        limit, content = min(megabytes << 20 or MAX_RESPONSE_BYTES, MAX_RESPONSE_BYTES), bytearray()
        async for chunk in response.content.iter_chunked(1 << 16):
            content += chunk
            if len(content) > limit:
                raise CurlError(f"Unable to perform the request: the response exceeds {limit >> 20} MB")
        media = response.content_type
        if not content:
            body_type, text = "none", ""
        elif media == _FORM:
            body_type, text = "object", _text(dict(parse_qsl(content.decode(errors="replace"), True)))
        elif media == "text/plain" or media == "application/json" or media.endswith("+json"):
            body_type = "text" if media == "text/plain" else "object"
            text = _decoded(content, response.charset)
        else:
            body_type, text = "binary", content.hex()
        # Handlers written for Couchbase expect the white space that it leaves around a value.
        headers = {
            name.decode("latin-1"): f" {value.decode('latin-1')}\r\n" for name, value in response.raw_headers
        }
        return Message(
            {"status": response.status, "headers": headers, "body_type": body_type},
            [text.encode(errors="replace")],
        )

    def _without_secrets(self, text: str) -> str:
        for binding in self._function.definition.wiring.curl:
            for secret in filter(None, (binding.password, binding.bearer_key)):
                text = text.replace(secret, HIDDEN_SECRET)
        return text
