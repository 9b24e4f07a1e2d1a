"""The rows of an index. This is a stored format, and runtime/map.js writes it.

A row is one byte string, so that sorting and searching need no Python code for each. Zero bytes part its
fields. All but the last two are its *head*, which is unique in a tree:

    emitted row      sort key, id, version + ordinal     key as JSON, value as JSON
    back-reference   id                                  version, JSON array of the emitted keys, or "!"
    failure          id                                  version, the error as a JSON string

A back-reference tells which rows to remove when its document changes; "!" stands for a failure. A version
numbers the batch that mapped the document, with later ones sorting first. An ordinal counts the document's
emits: its digits, after as many "~" as it has digits beyond the first. In ids, a character below U+0020 is
U+0001 and then that character plus 0x20.

Of rows with one head, the first in order wins. A row whose last field is empty is a *removal*: having won,
it vanishes too.
"""

import re
from collections.abc import Iterator
from itertools import compress
from operator import ne, not_
from typing import TypeVar

from tidemill.views import keys

FAILED = b"!"

BLOCK_ROWS = 256
BLOCK_BYTES = 32 << 10

_VERSION_DIGITS = 7
_CONTROL = re.compile(rb"[\x00-\x1f]")
_ESCAPED = re.compile(rb"\x01(.)")

T = TypeVar("T")


def version(batch: int) -> str:
    return "".join(chr(ord("o") - (batch >> 6 * digit & 63)) for digit in reversed(range(_VERSION_DIGITS)))


def head(row: bytes) -> bytes:
    return row.rsplit(b"\0", 2)[0]


def escape_id(identifier: str) -> bytes:
    return _CONTROL.sub(lambda match: bytes([1, match[0][0] + 0x20]), identifier.encode())


def unescape_id(field: bytes) -> str:
    return (_ESCAPED.sub(lambda match: bytes([match[1][0] - 0x20]), field) if 1 in field else field).decode()


def values_of(rows: list[bytes]) -> bytes:
    """The rows' values, separated by commas."""
    return b",".join([row.rpartition(b"\0")[2] for row in rows])


def keys_of(rows: list[bytes]) -> bytes:
    return b",".join([row.rsplit(b"\0", 2)[1] for row in rows])


def settle(rows: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Of sorted rows: those that stay, and those that lost to another. Removals are in neither."""
    heads = [row.rsplit(b"\0", 2)[0] for row in rows]
    wins = [True, *map(ne, heads, heads[1:])]
    return (
        [row for row in compress(rows, wins) if row[-1]],
        [row for row in compress(rows, map(not_, wins)) if row[-1]],
    )


def removals(back_reference: bytes) -> list[bytes]:
    """What removes the emitted rows that a back-reference stands for."""
    identifier, stamp, emitted = back_reference.split(b"\0")
    return [
        b"%b\0%b\0%b%b%d\0\0" % (sort_key, identifier, stamp, b"~" * (len(str(ordinal)) - 1), ordinal)
        for ordinal, sort_key in enumerate(keys.sort_keys(keys.parse(emitted)))
    ]


def even_parts(items: list[T], most: int) -> list[list[T]]:
    count = -(-len(items) // most)
    return [
        items[len(items) * number // count : len(items) * (number + 1) // count] for number in range(count)
    ]


def blocks(rows: list[bytes]) -> Iterator[list[bytes]]:
    """Cut rows into even blocks that are within both limits, or of one row."""
    for block in even_parts(rows, BLOCK_ROWS):
        if len(block) > 1 and sum(map(len, block)) > BLOCK_BYTES:
            yield from blocks(block[: len(block) // 2])
            yield from blocks(block[len(block) // 2 :])
        else:
            yield block
