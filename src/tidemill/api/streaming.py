"""Replies that may be large. They are made only as fast as the client takes them."""

import asyncio
from collections.abc import Iterable

from aiohttp import web

from tidemill.values.json import dumps

CHUNK_BYTES = 256 << 10
# A reply may hold a snapshot of the store, so a client that takes nothing for this long is cut off.
STALL_SECONDS = 30


class Stream:
    """A small reply goes out whole. Until the first chunk has gone, an error can still take its place."""

    def __init__(
        self,
        request: web.Request,
        content_type: str = "application/json",
        headers: dict[str, str] | None = None,
    ) -> None:
        self._request, self._headers = request, {"Content-Type": content_type, **(headers or {})}
        self._reply: web.StreamResponse | None = None
        self._waiting = bytearray()
        self._separator = b""

    @property
    def has_begun(self) -> bool:
        return self._reply is not None

    async def write(self, text: bytes) -> None:
        self._waiting += text
        if len(self._waiting) >= CHUNK_BYTES:
            await self.flush()

    async def write_elements(self, values: Iterable[object]) -> None:
        """More of the reply's one JSON array."""
        for value in values:
            await self.write(self._separator + dumps(value))
            self._separator = b","

    async def finish(self, ending: bytes = b"") -> web.StreamResponse:
        self._waiting += ending
        if self._reply is None:
            return web.Response(body=self._waiting, headers=self._headers)
        return await self.flush()

    async def flush(self) -> web.StreamResponse:
        """Send what has been written, without waiting for a whole chunk."""
        if self._reply is None:
            self._reply = web.StreamResponse(headers=self._headers)
            await self._reply.prepare(self._request)
        chunk, self._waiting = self._waiting, bytearray()
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._reply.write(chunk)
        except TimeoutError:
            if self._request.transport:
                self._request.transport.abort()  # so that what was sent cannot pass for the whole reply
            raise ConnectionResetError("The client stopped reading") from None
        return self._reply


async def array_reply(
    request: web.Request, values: Iterable[object], field: str | None = None
) -> web.StreamResponse:
    """A JSON array, by itself or as the only field of an object."""
    stream = Stream(request)
    await stream.write(b"{%b:[" % dumps(field) if field else b"[")
    await stream.write_elements(values)
    return await stream.finish(b"]}" if field else b"]")
