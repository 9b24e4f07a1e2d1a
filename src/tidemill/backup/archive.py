"""The backup file, which is the same for every store.

After `MAGIC` come frames: a 4-byte big-endian length, then one record as a zlib-compressed MessagePack array
that starts with the record's tag. A `Header` comes first and an `End` last. Each `Feed` is followed by its
`Versions`. Seqs are kept, so checkpoints, indexes and views mean the same in a restored store. Replaced
versions stand among the others, so writing them all in order makes the history again.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec

from tidemill.documents.catalog import Bucket
from tidemill.store import FeedState, Page, Reader, Span, StoreError
from tidemill.store.interface import FORMAT_VERSION, PAGE_ROWS, Entry
from tidemill.store.registry import stored_definitions

MAGIC = b"Tidemill backup\n"
MAX_FRAME_BYTES = 1 << 30

# A Document's fields, in their order.
Version = tuple[str, int, int, int, int, int, int, int, bytes, bytes]


class Header(msgspec.Struct, array_like=True, tag="header"):
    format: int
    taken_at: float
    partitions: int
    last_cas: int


class Feed(msgspec.Struct, array_like=True, tag="feed"):
    collection: int
    heads: list[int]
    history_from: list[int] | None = None


class Versions(msgspec.Struct, array_like=True, tag="versions"):
    collection: int
    partition: int
    versions: list[Version]
    replaced: int = 0  # how many of them are documents that have a later version


class Entries(msgspec.Struct, array_like=True, tag="entries"):
    space: str
    entries: list[Entry]


class End(msgspec.Struct, array_like=True, tag="end"):
    digest: bytes  # the SHA-256 of the frames before it


Record = Header | Feed | Versions | Entries

_decode = msgspec.msgpack.Decoder(Record | End).decode


class Damaged(StoreError):
    """A backup or a store is not whole."""


def records_of(reader: Reader, header: Header) -> Iterator[Record]:
    """All that a store holds."""
    yield header
    for collection in _collections(reader):
        feeds = reader.feeds(collection)
        history_from = [feed.history_from for feed in feeds if feed.history_from is not None]
        yield Feed(collection, [feed.head for feed in feeds], history_from or None)
        for partition, feed in enumerate(feeds):
            for page in kept_pages(reader, collection, partition, feed, 0, feed.head):
                versions = list(map(msgspec.structs.astuple, page.documents))
                yield Versions(
                    collection, partition, versions, count_replaced(reader, collection, partition, feed, page)
                )
    for space in reader.spaces():
        start = b""
        while entries := reader.entry_page(space, start, None, PAGE_ROWS):
            yield Entries(space, entries)
            start = entries[-1][0] + b"\0"


def kept_pages(
    reader: Reader, collection: int, partition: int, feed: FeedState, after: int, until: int
) -> Iterator[Page]:
    """The current versions between two seqs, and the replaced ones that are still held."""
    while page := reader.kept_versions(
        collection, partition, Span(after, until, feed.history_from), PAGE_ROWS
    ):
        yield page
        after = page.last_seq


def count_replaced(reader: Reader, collection: int, partition: int, feed: FeedState, page: Page) -> int:
    """How many of the page's versions are neither current nor tombstones."""
    if not feed.old_versions:
        return 0
    return len(set(reader.superseded(collection, partition, page)).difference(page.tombstone_seqs()))


def _collections(reader: Reader) -> list[int]:
    """By the reader's own catalog, since the one in memory may be newer."""
    buckets = stored_definitions(reader, "buckets", Bucket)
    return [
        it.id for bucket in buckets for scope in bucket.scopes.values() for it in scope.collections.values()
    ]


def encode(records: Iterable[Record]) -> Iterator[bytes]:
    yield MAGIC
    digest = hashlib.sha256()
    for frame in map(_frame, records):
        digest.update(frame)
        yield frame
    yield _frame(End(digest.digest()))


def _frame(record: Record | End) -> bytes:
    packed = zlib.compress(msgspec.msgpack.encode(record), level=1)
    return len(packed).to_bytes(4) + packed


def decode(file: BinaryIO) -> Iterator[Record]:
    """The records. Only by reaching their end without an error does one know that they are whole."""
    if file.read(len(MAGIC)) != MAGIC:
        raise Damaged("The file is not a Tidemill backup")
    digest, first = hashlib.sha256(), True
    while True:
        length = file.read(4)
        packed = file.read(min(int.from_bytes(length), MAX_FRAME_BYTES))
        if len(length) < 4 or len(packed) < int.from_bytes(length):
            raise Damaged("The backup is cut short")
        try:
            record = _decode(zlib.decompressobj().decompress(packed, MAX_FRAME_BYTES))
        except (zlib.error, msgspec.DecodeError, UnicodeError) as error:
            raise Damaged(f"The backup is damaged: {error}") from None
        if first != isinstance(record, Header):
            raise Damaged("The backup is damaged: its header is out of place")
        if isinstance(record, Header) and record.format > FORMAT_VERSION:
            raise StoreError(f"The backup has format version {record.format}. Upgrade Tidemill to read it.")
        if isinstance(record, End):
            if record.digest != digest.digest() or file.read(1):
                raise Damaged("The backup is damaged: its checksum does not match")
            return
        digest.update(length + packed)
        first = False
        yield record
