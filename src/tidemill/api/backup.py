"""Streaming a backup to an administrator while the server goes on working."""

import asyncio
import logging
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from tidemill.api.web import principal
from tidemill.backup import archive
from tidemill.store import Store
from tidemill.store.interface import FORMAT_VERSION

log = logging.getLogger(__name__)


class BackupApi:
    def __init__(self, store: Store) -> None:
        self._store = store

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/tidemill/backup", self.download, allow_head=False)]

    async def download(self, request: web.Request) -> web.StreamResponse:
        principal(request).require("manage")
        log.info("Taking a backup", extra={"by": principal(request).name})
        frames, thread = self._frames(), ThreadPoolExecutor(1, "tidemill-backup")
        reply = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        try:
            while frame := await asyncio.wrap_future(thread.submit(next, frames, b"")):
                await reply.prepare(request)
                await reply.write(frame)
        finally:
            thread.submit(frames.close)
            thread.shutdown(wait=False)
        return reply

    def _frames(self) -> Generator[bytes, None, None]:
        store = self._store
        with store.backup_snapshot() as reader:
            header = archive.Header(FORMAT_VERSION, store.clock.now(), store.partitions, store.clock.last_cas)
            yield from archive.encode(archive.records_of(reader, header))
