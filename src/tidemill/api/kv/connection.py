"""Connections: reading requests, answering them in order, and slowing a client that does not keep up."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Self, cast

from tidemill.api.kv.attempts import Clients
from tidemill.api.kv.batches import MAX_REQUESTS, Batch, TooMuchToRead
from tidemill.api.kv.commands import Commands
from tidemill.api.kv.packets import MAX_PACKET_BYTES, Decoder, Malformed, Request
from tidemill.api.kv.session import KvSession
from tidemill.auth.users import Users
from tidemill.documents.open_transactions import OpenTransactions

log = logging.getLogger(__name__)

LOGIN_SECONDS = 30
MAX_HANDSHAKE_BYTES = 1 << 15  # the largest packet before login
READ_AHEAD_BYTES = 1 << 20
SEND_BYTES = 1 << 18


class KvService:
    """Called, it gives the protocol for one more connection. Leaving its context closes them all."""

    def __init__(self, users: Users, transactions: OpenTransactions, services: Mapping[str, int]) -> None:
        self._new_session = partial(KvSession, users, Clients(transactions), services)
        self.tasks: set[asyncio.Task[None]] = set()
        self.requests = 0

    def __call__(self) -> asyncio.Protocol:
        return _Connection(self._new_session(), self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


class _Connection(asyncio.Protocol):
    def __init__(self, session: KvSession, service: KvService) -> None:
        self._session, self._service = session, service
        self._commands = Commands(session)
        self._decoder = Decoder()
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._session.client_address = (transport.get_extra_info("peername") or [""])[0]
        self._task = asyncio.create_task(self._serve())
        self._service.tasks.add(self._task)
        self._task.add_done_callback(self._service.tasks.discard)

    def connection_lost(self, exc: Exception | None) -> None:
        self._task.cancel()
        del self._task  # a cancelled task keeps its frames, and so this connection's buffers, in a cycle

    def data_received(self, data: bytes) -> None:
        self._decoder.feed(data)
        if self._decoder.ready:
            self._arrived.set()
            if self._decoder.buffered > READ_AHEAD_BYTES:
                self._transport.pause_reading()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def _serve(self) -> None:
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                while self._session.user is None:
                    await self._answer(await self._receive())
            while True:
                await self._answer(await self._receive())
        except (Malformed, TimeoutError, ConnectionError):
            pass
        except Exception:
            log.exception("A key-value connection failed")
        finally:
            self._transport.close()
            self._commands.close()

    async def _receive(self) -> list[Request]:
        while not self._decoder.ready:
            self._arrived.clear()
            self._transport.resume_reading()
            await self._arrived.wait()
        return self._decoder.take(MAX_HANDSHAKE_BYTES if self._session.user is None else MAX_PACKET_BYTES)

    async def _answer(self, requests: list[Request]) -> None:
        self._service.requests += len(requests)
        done, limit = 0, MAX_REQUESTS
        while done < len(requests):
            if batch := Batch(self._session, requests, done, limit):
                try:
                    await batch.run()
                except TooMuchToRead as overrun:
                    limit = min(overrun.fitting, len(batch) // 2) or 1
                    continue
                await self._send(batch.responses())
                done += len(batch)
            else:
                await self._send([await self._commands.run(requests[done])])
                done += 1
            if done < len(requests):
                await asyncio.sleep(0)  # some requests never wait, and must not hold up other clients

    async def _send(self, responses: Iterable[bytes]) -> None:
        """Responses are made only as fast as the client takes them."""
        pending, size = [], 0
        for packet in responses:
            pending.append(packet)
            size += len(packet)
            if size > SEND_BYTES:
                await self._write(pending)
                pending, size = [], 0
        await self._write(pending)

    async def _write(self, packets: list[bytes]) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(b"".join(packets))
        await self._writable.wait()
