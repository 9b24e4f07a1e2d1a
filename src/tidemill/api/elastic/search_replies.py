"""Sends the reply to a search. Hits wait in a spool, and are read only as fast as the client takes them."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec
from aiohttp import web

from tidemill.api.elastic.filter_path import filtered
from tidemill.api.elastic.protocol import Call
from tidemill.api.streaming import Stream
from tidemill.search.queries.scrolls import SPOOL_MEMORY_BYTES, Spool
from tidemill.values.json import Json, dumps, loads


@dataclass
class Page:
    head: dict[str, Json]
    """All of the reply but the list of hits."""
    hits: Spool[bytes]
    size: int

    async def parts(self) -> AsyncIterator[list[Json]]:
        spool = self.hits
        end = min(spool.taken + self.size, spool.total)
        while left := end - spool.taken:
            if spool.is_in_memory:
                part = spool.take(left, SPOOL_MEMORY_BYTES)
            else:
                part = await asyncio.to_thread(spool.take, left, SPOOL_MEMORY_BYTES)
            yield list(map(msgspec.Raw, part))


class ReplyWriter:
    """Writes one page, or with a `member` a list of pages or other values under that name."""

    def __init__(self, call: Call, member: str | None = None) -> None:
        self._stream, self._member = Stream(call.request), member
        self._paths, self._is_pretty = call.query.get("filter_path"), call.flag("pretty")
        self._count = 0

    async def write(self, reply: Page | Json) -> None:
        if self._member:
            await self._stream.write(b"," if self._count else b"{%b:[" % dumps(self._member))
        self._count += 1
        if not isinstance(reply, Page):
            return await self._stream.write(self._text(await self._cut(reply)))
        parts = reply.parts()
        first, second = await anext(parts, list[Json]()), await anext(parts, None)
        if second is None:
            whole = reply.head | {"hits": reply.head["hits"] | {"hits": first}}
            return await self._stream.write(self._text(await self._cut(whole)))
        head = dict(await self._cut(reply.head))
        inner = head.pop("hits", {})
        await self._stream.write(b'%b"hits":%b"hits":[' % (self._left_open(head), self._left_open(inner)))
        is_started = await self._write_hits(second, await self._write_hits(first, False))
        async for part in parts:
            is_started = await self._write_hits(part, is_started)
        return await self._stream.write(b"]}}")

    async def _write_hits(self, hits: list[Json], is_started: bool) -> bool:
        kept = (await self._cut({"hits": {"hits": hits}})).get("hits", {}).get("hits")
        if kept:
            await self._stream.write((b"," if is_started else b"") + self._text(kept)[1:-1])
        return is_started or bool(kept)

    async def finish(self, ending: dict[str, Json] | None = None) -> web.StreamResponse:
        """`ending` has more members, to follow the list."""
        text = b""
        if self._member:
            rest = filtered(ending, self._paths) if self._paths and ending else ending
            text = b"]," + dumps(rest)[1:] if rest else b"]}"
        return await self._stream.finish(text + b"\n" if self._is_pretty else text)

    async def _cut(self, reply: Json) -> Json:
        if not (paths := self._paths):
            return reply
        whole = {self._member: reply} if self._member else reply
        kept = await asyncio.to_thread(lambda: filtered(loads(dumps(whole)), paths))
        return kept.get(self._member, {}) if self._member else kept

    def _text(self, value: Json) -> bytes:
        return msgspec.json.format(dumps(value)) if self._is_pretty else dumps(value)

    def _left_open(self, members: dict[str, Json]) -> bytes:
        return self._text(members)[:-1] + b"," if members else b"{"
