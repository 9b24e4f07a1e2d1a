"""Following a collection's changes from Python."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from tidemill.client.errors import ClientError

if TYPE_CHECKING:
    from tidemill.client.http import Client

log = logging.getLogger("tidemill")

# The server sends a heartbeat every 30 seconds, so after this long it is taken to be gone.
SILENCE_SECONDS = 75
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0


class Change(msgspec.Struct):
    """`document` is None after a deletion or expiry, and `previous` for a creation. Binary is bytes."""

    id: str
    operation: Literal["create", "update", "delete", "expire"]
    document: Any
    previous: Any
    cursor: str = ""
    """In a stream: give it as `since` to go on after this change."""
    attempts: int = 0
    """In a handler: how often it has failed before."""
    superseded: bool = False
    """In a handler: the document has changed again since."""
    _document_base64: bytes | None = msgspec.field(default=None, name="document_base64")
    _previous_base64: bytes | None = msgspec.field(default=None, name="previous_base64")

    def __post_init__(self) -> None:
        if self._document_base64 is not None:
            self.document = self._document_base64
        if self._previous_base64 is not None:
            self.previous = self._previous_base64

    def __repr__(self) -> str:
        return (
            f"Change({self.id!r}, {self.operation!r}, document={self.document!r}, previous={self.previous!r})"
        )


class _Heading(msgspec.Struct):
    """Enough of a line to tell a change, a heartbeat and an error apart."""

    id: str | None = None
    cursor: str = ""
    reason: str = ""
    status: int = 0


decode_change = msgspec.json.Decoder(Change).decode
_decode_heading = msgspec.json.Decoder(_Heading).decode


def is_passing(error: ClientError) -> bool:
    """Whether the server was only out of reach or unable just then."""
    return error.status in (0, 429) or error.status >= 500


class ChangeStream(Iterator[Change]):
    """Make one with `Client.changes`. After a lost connection it goes on where it was.

    A change counts as dealt with once the next is asked for, or a `with` block ends without an exception.
    """

    def __init__(
        self,
        client: "Client",
        path: str,
        since: str,
        options: dict[str, Any],
        subscription: str,
        patience: float,
    ) -> None:
        self.cursor = since
        """The place after the last change that was given out."""
        self._client, self._path, self._options, self._subscription = client, path, options, subscription
        self._patience = patience
        self._dealt_with = self._acknowledged = since
        self._chunks = self._read()
        # Connecting at once gives "now" its meaning, and raises a refusal here.
        self._lines = deque(next(self._chunks, []))

    def __next__(self) -> Change:
        return decode_change(self.next_line())

    def next_line(self) -> bytes:
        """The next change, as the JSON that the server sent."""
        while True:
            self._dealt_with = self.cursor
            if not self._lines and not self._refill():
                raise StopIteration
            line = self._lines.popleft()
            heading = _decode_heading(line)
            self.cursor = heading.cursor
            if heading.id is not None:
                return line

    def close(self) -> None:
        self._chunks.close()
        self._lines.clear()
        self._acknowledge()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self._dealt_with = self.cursor
            self.close()
        else:
            with suppress(ClientError):  # It would hide the first error.
                self.close()

    def _refill(self) -> bool:
        pause, give_up_at = FIRST_PAUSE_SECONDS, None
        while True:
            try:
                self._acknowledge()
                self._lines.extend(next(self._chunks, []))
                return bool(self._lines)
            except ClientError as error:
                if give_up_at is None and is_passing(error):
                    give_up_at = time.monotonic() + self._patience
                    log.warning("The change stream is reconnecting after: %s", error)
                if not is_passing(error) or time.monotonic() >= (give_up_at or 0):
                    self._subscription = ""  # Nothing more can be acknowledged.
                    raise
            self._chunks.close()
            time.sleep(pause)
            self._chunks, pause = self._read(), min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _acknowledge(self) -> None:
        if self._subscription and self._dealt_with != self._acknowledged:
            self._client.call("POST", f"{self._subscription}/acknowledge", json={"cursor": self._dealt_with})
            self._acknowledged = self._dealt_with

    def _read(self) -> Generator[list[bytes], None, None]:
        """One connection's lines, as many at a time as have come."""
        params, unfinished = self._options | {"since": self.cursor}, bytearray()
        with self._client.stream("GET", self._path, params=params, timeout=SILENCE_SECONDS) as reply:
            for chunk in reply.iter_bytes():
                unfinished += chunk
                if b"\n" not in chunk:
                    continue
                *lines, rest = bytes(unfinished).split(b"\n")
                unfinished, last = bytearray(rest), _decode_heading(lines[-1])
                if whole := lines[:-1] if last.status else lines:
                    yield whole
                if last.status:
                    raise ClientError(last.reason, last.status, msgspec.json.decode(lines[-1]))
        if self._options["follow"]:
            raise ClientError("The server ended the stream")
