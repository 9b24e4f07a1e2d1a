"""Making requests to the servers behind a function's URL bindings. Only this module uses their logins."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
from yarl import URL

from tidemill.functions.definition import HIDDEN_SECRET, Definition, UrlBinding
from tidemill.functions.requests import CurlError, Request

MAX_REDIRECTS = 10
# libcurl allows 100 KB for one header, and 300 KB for all.
MAX_HEADER_BYTES = 100 << 10
MAX_HEADERS = 1000

_REDIRECTS = (301, 302, 303, 307, 308)
# Any other header could be a credential, and is left behind when a redirect leaves the bound origin.
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


class NoReply(CurlError):
    """Another attempt may well get one."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Unable to perform the request: {cause}")


class Reply(NamedTuple):
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    content: bytes

    def header(self, name: bytes) -> str:
        """By its name in lower case. Empty if there is none."""
        return next((value.decode("latin-1") for it, value in self.headers if it.lower() == name), "")


@dataclass
class Network:
    """What holds for the requests of all functions."""

    is_enabled: Callable[[], bool]
    # For tests of functions: sees each request first, and may answer it or raise NoReply. The last argument
    # says whether it is a send.
    stand_in: Callable[[Definition, Request, URL, bool], Reply | None] | None = None


class Endpoints:
    def __init__(self, definition: Definition, network: Network) -> None:
        self._definition, self._network = definition, network
        self._bindings = {binding.alias: binding for binding in definition.wiring.curl}
        self._connections: aiohttp.TCPConnector | None = None
        self._sessions: dict[tuple[str, bool], aiohttp.ClientSession] = {}

    @property
    def is_enabled(self) -> bool:
        return self._network.is_enabled()

    def binding(self, alias: str) -> UrlBinding:
        if alias not in self._bindings:
            raise CurlError(f"The function has no URL binding {alias}")
        return self._bindings[alias]

    async def exchange(self, request: Request, seconds: float, limit: int, *, is_send: bool = False) -> Reply:
        """The reply's content is cut off somewhere past `limit` bytes. Raises CurlError.

        A send follows only those redirects that leave it whole, and its reply counts once the status is in.
        """
        binding = self.binding(request.alias)
        url = request.url_below(binding.url)
        if (stand_in := self._network.stand_in) and (
            reply := stand_in(self._definition, request, url, is_send)
        ):
            return reply
        response, content = None, b""
        try:
            async with asyncio.timeout(seconds):
                async with (response := await self._follow(binding, url, request, is_send)):
                    content = await _content(response, limit)
        except (aiohttp.ClientError, OSError, ValueError, LookupError) as error:
            if response is None or not is_send:
                cause = "Timeout was reached" if isinstance(error, TimeoutError) else str(error)
                raise NoReply(self.without_secrets(cause)) from None
        return Reply(response.status, response.raw_headers, content)

    def without_secrets(self, text: str) -> str:
        for binding in self._bindings.values():
            for secret in filter(None, (binding.password, binding.bearer_key)):
                text = text.replace(secret, HIDDEN_SECRET)
        return text

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
        if self._connections is not None:
            await self._connections.close()

    async def _follow(
        self, binding: UrlBinding, first: URL, request: Request, is_send: bool
    ) -> aiohttp.ClientResponse:
        url, method, headers, body, trusted = first, request.method, request.headers, request.body, True
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._session(binding, trusted).request(
                method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=binding.validate_ssl_certificate,
            )
            if not (response.status in _REDIRECTS and "Location" in response.headers and request.redirect):
                return response
            url = url.join(URL(response.headers["Location"])).with_user(None)
            trusted = trusted and (url.scheme, url.host, url.port) == (first.scheme, first.host, first.port)
            becomes_get = response.status == 303 or (response.status < 303 and method == "POST")
            if is_send and (becomes_get or not trusted):
                return response
            response.release()
            if not trusted:
                headers = [(name, value) for name, value in headers if name.lower() in _HARMLESS_HEADERS]
            if becomes_get:
                method, body = "HEAD" if method == "HEAD" else "GET", None
                headers = [(name, value) for name, value in headers if name.lower() != "content-type"]
        raise NoReply(f"more than {MAX_REDIRECTS} redirects")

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


async def _content(response: aiohttp.ClientResponse, limit: int) -> bytes:
    chunks, size = [], 0
    while size <= limit and (chunk := await response.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)
