"""What the columns of a collection hold.

A field has one column for each kind of value that has been seen in it, and each is NULL where the value is of
another kind. So MISSING is NULL in them all. Inside an array, a column holds a list for each document.
"""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

FieldPath = tuple[str | None, ...]
"""Names from the document down. None steps into the elements of an array."""

SQL_TYPES = {
    "null": "BOOLEAN",  # always TRUE
    "boolean": "BOOLEAN",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "huge": "VARCHAR",  # the digits of an integer beyond 64 bits
    "string": "VARCHAR",
    # For these two: the sort key in hex, a colon and the JSON; or nothing, where they are too many or large.
    "array": "VARCHAR",
    "object": "VARCHAR",
    "length": "BIGINT",  # of an array
}
_REFUSAL_SLOTS = 16_384


class Unsupported(Exception):
    """DuckDB cannot be trusted to answer this as SQL++ does, or the columns lack what it needs."""


class Column(NamedTuple):
    name: str
    type: str


POSITION, KEY, EXPIRY = Column("position", "BIGINT"), Column("key", "VARCHAR"), Column("expiry", "BIGINT")


@lru_cache(8192)
def column_of(path: FieldPath, kind: str) -> Column:
    digest = blake2b(msgspec.json.encode(path), digest_size=12).hexdigest()
    return Column(f"{kind}_{digest}", f"{SQL_TYPES[kind]}[]" if None in path else SQL_TYPES[kind])


class Summary(msgspec.Struct, omit_defaults=True):
    """All that has ever been seen at one path, and below it."""

    kinds: set[str] = set()
    largest: float = 0
    """The magnitude of its numbers."""
    is_ascii: bool = True
    is_opaque: bool = False
    """Whether some array or object was stored without its text."""
    fields: dict[str, "Summary"] = {}
    refused: set[int] = set()
    """Hashes of the names that were left without columns. They stay so, or their columns would have gaps."""
    elements: "Summary | None" = None

    @staticmethod
    def of_only(names: Iterable[str]) -> "Summary":
        """For documents of which no other field is to have columns."""
        return Summary(fields={name: Summary() for name in names}, refused=set(range(_REFUSAL_SLOTS)))

    @property
    def refuses_all_others(self) -> bool:
        return len(self.refused) == _REFUSAL_SLOTS

    def find(self, path: FieldPath) -> "Summary":
        summary = self
        for step in path:
            if step is None:
                below, is_known = summary.elements, "array" not in summary.kinds
            else:
                below, is_known = summary.fields.get(step), refusal_slot(step) not in summary.refused
            if below is None and not is_known:
                raise Unsupported("a field has no columns")
            summary = below or Summary()
        return summary

    def outline(self) -> "Summary":
        """The same names, with nothing seen in them."""
        fields = {name: below.outline() for name, below in self.fields.items()}
        return Summary(fields=fields, elements=self.elements and self.elements.outline())

    def size(self) -> int:
        """The number of paths."""
        return 1 + sum(each.size() for each in (*self.fields.values(), self.elements) if each)


def refusal_slot(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % _REFUSAL_SLOTS
