"""A worker's connection to the server. When that closes, the worker ends."""

import socket
import time
from typing import Any

from tidemill.painless.watchdog import watchdog
from tidemill.search.ingest.pickling import Pickler
from tidemill.search.ingest.protocol import MessageKind, Outdated
from tidemill.workers.framing import frame, read_frame_blocking

HEARTBEAT_SECONDS = 1.0


class Link:
    def __init__(self, connection: socket.socket, pickler: Pickler) -> None:
        connection.setblocking(True)
        self._connection, self._pickler = connection, pickler
        self._incoming = connection.makefile("rb")
        self.heartbeat_due = 0.0

    def send(self, kind: MessageKind, *values: object) -> None:
        try:
            self._connection.sendall(frame([self._pickler.dumps(kind, *values)]))
        except ConnectionError:
            raise SystemExit from None

    def receive(self) -> Any:
        try:
            [payload] = read_frame_blocking(self._incoming)
        except (ConnectionError, EOFError):
            raise SystemExit from None
        self.heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
        return self._pickler.loads(payload)

    def ask(self, subject: str, *arguments: object) -> Any:
        with watchdog.watching(None):  # an interruption half way would leave the two sides out of step
            self.send("question", subject, *arguments)
            [answer] = self.receive()
        if isinstance(answer, Outdated):
            raise answer
        return answer

    def heartbeat(self) -> None:
        """Call between documents."""
        if time.monotonic() > self.heartbeat_due:
            self.heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
            self.send("alive")
