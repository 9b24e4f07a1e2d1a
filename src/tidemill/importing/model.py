"""What a user may say about a file, and what reading it yields."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal, TypeAlias

import msgspec

from tidemill.documents.errors import Invalid
from tidemill.values.json import Json

Format: TypeAlias = Literal["csv", "json", "jsonl"]
TypeName: TypeAlias = Literal["text", "integer", "number", "boolean", "date", "ip", "json"]
Character: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=1)]

QUOTED_VALUE_CHARS = 60


class FileError(Invalid):
    """The file as a whole cannot be read as asked. The message names the cause."""


class Options(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Overrides for what would otherwise be worked out from the file."""

    name: str = ""
    """The file's name, whose extension hints at the format."""
    format: Format | None = None
    encoding: str = "utf-8"
    partial: bool = False
    """The bytes are only the head of the file, so the last record may be cut."""
    key: str | None = None
    """A field name, or a template such as `user::{id}`."""
    types: dict[str, TypeName] = {}
    records: str | None = None
    """The field of a top-level JSON object that holds the array of documents."""
    delimiter: Character | None = None
    quote: Annotated[str, msgspec.Meta(max_length=1)] | None = None
    """Empty if quotes have no special meaning."""
    header: bool | None = None
    skip: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """How many lines stand above the table."""
    columns: list[str] | None = None
    trim: bool = True
    missing: list[str] | None = None
    """Cells that mean "no value" in every column, in place of the usual markers in typed columns."""
    decimal_mark: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


class Record(msgspec.Struct, gc=False):
    """One document, ready to store. Its key is None if one is to be generated."""

    line: int
    key: str | None
    body: bytes
    expiry: int = 0
    flags: int | None = None
    xattrs: Json = None
    binary: bool = False


class Rejected(msgspec.Struct, gc=False):
    """A row that was not imported, with its text so that it can be mended."""

    line: int
    reason: str
    text: str


class Batch(msgspec.Struct):
    records: list[Record]
    rejected: list[Rejected]


def quoted(value: str) -> str:
    """A value as a message shows it: short, with control characters escaped."""
    short = value if len(value) <= QUOTED_VALUE_CHARS else value[:QUOTED_VALUE_CHARS] + "…"
    return json.dumps(short, ensure_ascii=False).encode(errors="backslashreplace").decode()


def find_column(wanted: str, names: Iterable[str]) -> str:
    """The column that a user means by `wanted`: the exact name, or the only one in another letter case."""
    known = list(names)
    if wanted in known:
        return wanted
    alike = [name for name in known if name.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    raise FileError(f"There is no column {quoted(wanted)}. The columns are: {', '.join(map(quoted, known))}")
