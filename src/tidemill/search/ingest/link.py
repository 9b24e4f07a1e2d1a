"""A worker's connection to the server. When that closes, the worker ends."""

import pickle
import socket
import time
from typing import Any

from tidemill.painless.watchdog import watchdog
from tidemill.search.ingest.protocol import LENGTH_BYTES, Outdated, Saying, frame

HEARTBEAT_SECONDS = 1.0


class Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._heartbeat_due = 0.0

    def say(self, saying: Saying, *values: object) -> None:
        try:
            self._connection.sendall(frame(saying, *values))
        except ConnectionError:
            raise SystemExit from None

    def receive(self) -> Any:
        try:
            length = int.from_bytes(self._incoming.read(LENGTH_BYTES))
            payload = self._incoming.read(length)
        except ConnectionError:
            raise SystemExit from None
        if not payload or len(payload) < length:
            raise SystemExit
        self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
        return pickle.loads(payload)

    def ask(self, subject: str, *arguments: object) -> Any:
        with watchdog.watching(None):  # an interruption half way would leave the two sides out of step
            self.say("question", subject, *arguments)
            [answer] = self.receive()
        if isinstance(answer, Outdated):
            raise answer
        return answer

    def beat(self) -> None:
        """Call between documents."""
        if time.monotonic() > self._heartbeat_due:
            self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
            self.say("alive")
