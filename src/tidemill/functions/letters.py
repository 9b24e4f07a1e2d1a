"""An event that has not been handled yet, or a send that has not been accepted."""

import hashlib
from typing import Literal

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.functions.requests import Request
from tidemill.store import DELETED, JSON, Document

TIMERS = 0  # the table that holds timers; the others are collections


class Letter(msgspec.Struct, omit_defaults=True):
    table: int
    version: Document  # for a timer: its callback and reference as the key, and its context as the body
    keyspace: Keyspace | None = None
    number: int = 0  # rises from one event of a key to the next
    episode: str = ""  # names its requests once it has run, the same at every attempt
    error: str = ""
    stack: str = ""
    failed_at: float = 0
    attempts: int = 0
    request: Request | None = None  # of a send, whose `version` has only the key of its invocation

    @property
    def key(self) -> str:
        return self.version.key

    @property
    def event(self) -> Literal["update", "delete", "timer", "send"]:
        if self.request is not None:
            return "send"
        if self.table == TIMERS:
            return "timer"
        return "delete" if self.version.kind >= DELETED else "update"

    @property
    def id(self) -> str:
        """Sorts by number. Two nodes could draw the same one, so a digest of the key follows."""
        return f"{self.number:016x}{digest(self.table, self.key)[:2].hex()}"


def digest(table: int, key: str) -> bytes:
    return hashlib.blake2b(f"{table} {key}".encode(), digest_size=16).digest()


def timer_version(key: str, context: bytes) -> Document:
    return Document(key, 0, 0, 0, 0, 0, JSON, 0, b"", context)


encode_letter = msgspec.msgpack.Encoder().encode
decode_letter = msgspec.msgpack.Decoder(Letter).decode
