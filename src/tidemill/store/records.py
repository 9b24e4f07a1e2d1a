"""Documents one at a time, and in the column form in which batches of them travel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

import msgspec
from propcache.api import cached_property

# What a document's row holds. The last two are tombstones.
JSON: Final = 0
BINARY: Final = 1
DELETED: Final = 2
EXPIRED: Final = 3

# JSON text cannot contain this byte, so it can separate bodies.
SEPARATOR: Final = b"\x1e"
PIECE_BYTES = 32 << 10

_decode_texts = msgspec.json.Decoder(list[str]).decode
_decode_integers = msgspec.json.Decoder(list[int]).decode
_decode_xattrs = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Document(msgspec.Struct, gc=False):
    """The latest version of a key. `seq` is its position in its partition's feed, and is never reused."""

    key: str
    seq: int
    cas: int
    revision: int
    expiry: int  # Unix seconds, 0 for never
    flags: int
    kind: int
    origin: int  # who wrote it, in a code that only documents/ reads; 0 for an application
    xattrs: bytes  # a JSON object, or empty for none
    body: bytes

    def is_live(self, now: float) -> bool:
        return self.kind < DELETED and not 0 < self.expiry <= now


# Stands for the version before a key's first.
NO_VERSION: Final = Document("", 0, 0, 0, 0, 0, DELETED, 0, b"", b"")


class Parts(NamedTuple):
    """What a reader needs of a page besides its count and kinds. The other columns may come back empty."""

    keys: bool = True
    seqs: bool = True
    metadata: bool = True
    bodies: bool = True


WHOLE: Final = Parts()
WITHOUT_BODIES: Final = Parts(bodies=False)


class Page(msgspec.Struct, frozen=True, dict=True):
    """Documents as the database joined them, so that a batch reaches V8 with no work per row in Python.

    `key_column` is a JSON array and the number columns are comma-separated. Bodies and xattrs are joined
    by SEPARATOR; a binary body is in hex, and a tombstone's is empty.
    """

    count: int = 0
    key_column: bytes = b"[]"
    seq_column: bytes = b""
    cas_column: bytes = b""
    revision_column: bytes = b""
    expiry_column: bytes = b""
    flags_column: bytes = b""
    kind_column: bytes = b""
    origin_column: bytes = b""
    xattrs_column: bytes = b""
    body_column: bytes = b""

    @classmethod
    def of(cls, documents: Sequence[Document]) -> Self:
        if not documents:
            return cls()
        return cls.of_columns(*zip(*map(msgspec.structs.astuple, documents), strict=True))

    @classmethod
    def of_columns(cls, *columns: Sequence[Any]) -> Self:
        """From the values of each of a Document's fields."""
        keys, *numbers, kinds, origins, xattrs, bodies = columns
        if BINARY in kinds:
            bodies = [
                it.hex().encode() if kind == BINARY else it for kind, it in zip(kinds, bodies, strict=True)
            ]
        joined = [
            msgspec.json.encode(keys),
            *(msgspec.json.encode(column)[1:-1] for column in (*numbers, kinds, origins)),
            SEPARATOR.join(xattrs),
            SEPARATOR.join(bodies),
        ]
        return cls(len(keys), *joined)

    def __len__(self) -> int:
        return self.count

    @cached_property
    def keys(self) -> list[str]:
        return _decode_texts(self.key_column)

    @cached_property
    def seqs(self) -> list[int]:
        return _numbers(self.seq_column)

    @property
    def last_seq(self) -> int:
        return int(self.seq_column[self.seq_column.rfind(b",") + 1 :])

    @cached_property
    def revisions(self) -> list[int]:
        return _numbers(self.revision_column)

    @cached_property
    def expiries(self) -> list[int]:
        return _numbers(self.expiry_column)

    @cached_property
    def xattrs(self) -> list[bytes]:
        return self.xattrs_column.split(SEPARATOR)

    @cached_property
    def kinds(self) -> list[int]:
        return _numbers(self.kind_column)

    @cached_property
    def origins(self) -> list[int]:
        return _numbers(self.origin_column)

    @cached_property
    def all_json(self) -> bool:
        return not self.kind_column.translate(None, b"0,")

    @cached_property
    def bodies(self) -> list[bytes]:
        bodies = self.body_column.split(SEPARATOR) if self.count else []
        if self.all_json:
            return bodies
        return [
            bytes.fromhex(body.decode()) if kind == BINARY else body
            for kind, body in zip(self.kinds, bodies, strict=True)
        ]

    @cached_property
    def documents(self) -> list[Document]:
        return list(
            map(
                Document,
                self.keys,
                self.seqs,
                _numbers(self.cas_column),
                self.revisions,
                self.expiries,
                _numbers(self.flags_column),
                self.kinds,
                self.origins,
                self.xattrs,
                self.bodies,
            )
        )

    def tombstone_seqs(self) -> list[int]:
        if self.all_json:
            return []
        return [seq for seq, kind in zip(self.seqs, self.kinds, strict=True) if kind >= DELETED]

    def without_bodies(self) -> Self:
        return msgspec.structs.replace(self, body_column=b"")

    def columns(self) -> list[bytes]:
        """The columns in the order of a Document's fields."""
        return [
            self.key_column,
            self.seq_column,
            self.cas_column,
            self.revision_column,
            self.expiry_column,
            self.flags_column,
            self.kind_column,
            self.origin_column,
            self.xattrs_column,
            self.body_column,
        ]


def body_pieces(column: bytes) -> Iterator[bytes]:
    """A page's bodies between commas, a few at a time, so that other threads get the GIL in between."""
    start = 0
    while (stop := column.find(SEPARATOR, start + PIECE_BYTES)) >= 0:
        yield column[start:stop].replace(SEPARATOR, b",")
        start = stop + 1
    yield column[start:].replace(SEPARATOR, b",")


def _numbers(column: bytes) -> list[int]:
    return _decode_integers(b"[%b]" % column)


def system_xattrs(xattrs: bytes) -> bytes:
    """Those that outlive a replacement of the body."""
    if not xattrs:
        return b""
    kept = {name: value for name, value in _decode_xattrs(xattrs).items() if name.startswith("_")}
    return msgspec.json.encode(kept) if kept else b""


@dataclass
class Writes:
    """New versions of documents, by column. A key may come several times."""

    keys: Sequence[str]
    cas: Sequence[int]
    revisions: Sequence[int]  # 0 for one more than the stored one, and -n for n more than that
    expiries: Sequence[int]
    flags: Sequence[int]
    kinds: Sequence[int]
    origins: Sequence[int]
    xattrs: Sequence[bytes | None]  # None keeps the stored system xattrs, whose names start with "_"
    bodies: Sequence[bytes]

    @classmethod
    def of(cls, documents: Sequence[Document]) -> Self:
        keys, _, *rest = zip(*map(msgspec.structs.astuple, documents), strict=True)
        return cls(keys, *rest)

    def __len__(self) -> int:
        return len(self.keys)

    def only(self, positions: Sequence[int]) -> Self:
        return type(self)(*([column[position] for position in positions] for column in vars(self).values()))

    def documents(self) -> list[Document]:
        """As uncommitted versions, which have no seq yet."""
        xattrs = [text or b"" for text in self.xattrs]
        numbers = self.cas, self.revisions, self.expiries, self.flags, self.kinds, self.origins
        return list(map(Document, self.keys, [0] * len(self), *numbers, xattrs, self.bodies))
