"""Changes with the version before each: reading them, and the JSON that they are sent as."""

from itertools import repeat
from typing import Literal

import msgspec
from msgspec import Raw

from tidemill.functions.letters import Letter
from tidemill.store import BINARY, DELETED, EXPIRED, JSON, NO_VERSION, Document, Reader, Start
from tidemill.streams.cursors import Position

Operation = Literal["create", "update", "delete", "expire"]

# JSON has line breaks only between its tokens.
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


class Change(msgspec.Struct, gc=False):
    version: Document
    previous: Document  # a tombstone or NO_VERSION if there was none
    superseded: bool = False  # the key has a newer version
    letter: Letter | None = None  # if it comes from its key's queue, and not from the feed

    @property
    def operation(self) -> Operation:
        if self.version.kind >= DELETED:
            return "expire" if self.version.kind == EXPIRED else "delete"
        return "create" if self.previous.kind >= DELETED else "update"


class Line(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    operation: Operation
    document: Raw | None
    previous: Raw | None
    cursor: str = ""
    document_base64: bytes | None = None
    previous_base64: bytes | None = None
    # For handlers:
    superseded: bool = False
    attempts: int = 0


class Heartbeat(msgspec.Struct):
    cursor: str


def line_of(change: Change, cursor: str = "") -> Line:
    version, previous = change.version, change.previous
    return Line(
        version.key,
        change.operation,
        Raw(version.body.translate(_ON_ONE_LINE)) if version.kind == JSON else None,
        Raw(previous.body.translate(_ON_ONE_LINE)) if previous.kind == JSON else None,
        cursor,
        version.body if version.kind == BINARY else None,
        previous.body if previous.kind == BINARY else None,
    )


def read_changes(
    reader: Reader, collection: int, partition: int, position: Position, limit: int
) -> tuple[list[Change], int]:
    """The next changes, and the seq to go on after. That moves even if there are none."""
    read = reader.every_change(
        collection, partition, position.seq, limit, Start(position.start), finds_superseded=True
    )
    if not read.page:
        return [], read.end
    superseded = map(set(read.superseded).__contains__, read.page.seqs)
    if read.is_backfill:
        return list(map(Change, read.page.documents, repeat(NO_VERSION), superseded)), read.end
    # Small versions may have replaced large ones, so it is their first page that sets the size.
    previous = next(reader.previous(collection, partition, read.page.seqs))
    changes = list(map(Change, read.page.documents, previous.documents, superseded))
    return changes, read.end if len(changes) == len(read.page) else changes[-1].version.seq
