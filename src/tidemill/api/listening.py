"""The door of every port: TLS, a limit on connections, and an end to those that fall silent or stall."""

import asyncio
import ipaddress
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from tidemill.api.kv.codes import Refusal, Status
from tidemill.api.kv.packets import HEADER, JSON_DATATYPE, REQUEST, Request, refusal
from tidemill.query import yielding
from tidemill.values.json import dumps

MAX_CONNECTIONS = 4096  # on each port, so that a flood on one leaves the others usable
BACKLOG = 1024
SILENT_SECONDS = 30  # for a new connection to finish its TLS handshake, and again to say something
REFUSED_SECONDS = 2  # for one over the limit to read why
# A client that takes nothing of a reply for this long is cut off, as the reply may be holding a snapshot.
STALLED_SECONDS = 60.0

Factory = Callable[[], asyncio.BaseProtocol]


class CannotListen(Exception):
    """For the reason in the message."""


class Service(NamedTuple):
    port: int
    http: Factory | None = None
    kv: Factory | None = None  # with both, a connection's first byte decides


def require_loopback(host: str) -> None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise CannotListen(
        f"Listening on {host!r} without TLS would send passwords and data over the network in the clear. "
        "Give --tls-cert and --tls-key, or accept that with --allow-plaintext."
    )


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """Without a key file, the key is in the certificate's file."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CannotListen(
            f"Cannot use the certificate {certificate} with the key {key or certificate}: {error}. "
            "Both must be PEM files that belong together, and the key must have no passphrase."
        ) from None
    return context


class Listener:
    def __init__(self, service: Service, limit: int) -> None:
        self.service, self.limit = service, limit
        self.connections: set[_Connection] = set()
        self.refused = 0

    async def bind(self, host: str, tls: ssl.SSLContext | None) -> asyncio.Server:
        """The socket, which does not accept connections yet."""
        try:
            return await asyncio.get_running_loop().create_server(
                lambda: _Connection(self),
                host,
                self.service.port,
                ssl=tls,
                ssl_handshake_timeout=SILENT_SECONDS if tls else None,
                backlog=BACKLOG,
                start_serving=False,
            )
        except (OSError, OverflowError) as error:
            raise CannotListen(
                f"Cannot listen on {host} port {self.service.port}: {error}. "
                "Free the port, or move all with --port-offset."
            ) from None


class _Connection(asyncio.Protocol):
    """Stands between a transport and the protocol that the client turns out to speak."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._inner: asyncio.Protocol | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, listener = cast(asyncio.Transport, transport), self._listener
        self._admitted, self._told = len(listener.connections) < listener.limit, False
        if self._admitted:
            listener.connections.add(self)
        else:
            listener.refused += 1
        wait = SILENT_SECONDS if self._admitted else REFUSED_SECONDS
        self._deadline = asyncio.get_running_loop().call_later(wait, self._transport.abort)

    def data_received(self, data: bytes) -> None:
        if self._inner is None:
            service = self._listener.service
            # No HTTP request starts as a packet does.
            is_kv = service.http is None or (service.kv is not None and data[0] == REQUEST)
            if not self._admitted:
                return self._refuse(data, is_kv)
            self._deadline.cancel()
            self._inner = cast(Callable[[], asyncio.Protocol], service.kv if is_kv else service.http)()
            self._inner.connection_made(self._transport)
        yielding.note_request()
        return self._inner.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._listener.connections.discard(self)
        if self._inner:
            self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        if self._inner:
            self._inner.pause_writing()
            self._expect_progress(None)

    def resume_writing(self) -> None:
        if self._inner:
            self._deadline.cancel()
            self._inner.resume_writing()

    def _expect_progress(self, unsent_before: int | None) -> None:
        unsent = self._transport.get_write_buffer_size()
        if unsent == unsent_before:
            self._transport.abort()
        else:
            self._deadline = asyncio.get_running_loop().call_later(
                STALLED_SECONDS, self._expect_progress, unsent
            )

    def _refuse(self, data: bytes, is_kv: bool) -> None:
        """The client or the deadline closes it: closing with a request unread could lose the answer."""
        if not self._told:
            self._told = True
            reason = f"This port is at its limit of {self._listener.limit} connections (--max-connections)"
            self._transport.write(_kv_refusal(data, reason) if is_kv else _http_refusal(reason))


def _kv_refusal(data: bytes, reason: str) -> bytes:
    _, opcode, *_, opaque, _ = HEADER.unpack(data[: HEADER.size].ljust(HEADER.size, b"\0"))
    request = Request(opcode, opaque, 0, 0, b"", b"", b"", b"")
    return refusal(request, Refusal(Status.BUSY, reason), JSON_DATATYPE)


def _http_refusal(reason: str) -> bytes:
    body = dumps({"error": {"type": "too_many_connections", "reason": reason}, "status": 503})
    return (
        b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
        b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
