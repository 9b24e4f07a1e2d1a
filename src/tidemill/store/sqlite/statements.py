"""Pieces of SQL that move a whole batch in one step.

SQLite gives up the GIL at each step, and winning it back from a busy thread for every row would cost far
more than the row. So reads join their rows into one, and writes take many rows in one statement.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from tidemill.store.interface import Entry
from tidemill.store.records import BINARY, Page, Parts
from tidemill.store.sqlite.compression import PLACEHOLDER, unpack_into

ENTRY_COLUMNS = """json_group_array(length(key)), CAST(group_concat(key, '') AS BLOB),
    json_group_array(length(value)), CAST(group_concat(value, '') AS BLOB)"""
_BODY = f"iif(full_size, x'{PLACEHOLDER.hex()}', kind = {BINARY}, hex(body), body)"
_PACKED = (
    "sum(full_size) FILTER (WHERE full_size), CAST(group_concat(body, '') FILTER (WHERE full_size) AS BLOB)"
)
# Statements take rows in these numbers only, so that few of them need preparing.
_ROWS_PER_STATEMENT = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 768, 1024)

_encode = msgspec.json.Encoder().encode


def as_json(value: object) -> str:
    """A list or a dict as one parameter, for `json_each`."""
    return _encode(value).decode()


@cache
def page_columns(parts: Parts) -> str:
    numbers = ["cas", "revision", "expiry", "flags", "kind", "origin"]
    columns = [
        "json_group_array(key)" if parts.keys else "''",
        "group_concat(seq)" if parts.seqs else "''",
        *(f"group_concat({name})" if parts.metadata or name == "kind" else "''" for name in numbers),
        "group_concat(coalesce(xattrs, ''), char(30))" if parts.metadata else "''",
        f"group_concat({_BODY if parts.bodies else repr('')}, char(30))",
    ]
    joined = (f"CAST(coalesce({column}, '') AS BLOB)" for column in columns)
    return ", ".join(["count(*)", *joined, _PACKED if parts.bodies else "NULL, NULL"])


def page_of(row: Sequence[Any]) -> Page:
    """From a row of `page_columns`."""
    *columns, _, packed = row
    if packed:
        columns[-1] = unpack_into(columns[-1], packed)
    return Page(*columns)


def body_bytes(row: Sequence[Any]) -> int:
    """About what the bodies of that page will take."""
    *_, bodies, packed_size, _ = row
    return int(len(bodies) + (packed_size or 0))


def row_size(parts: Parts) -> str:
    size = "max(full_size, length(body))" if parts.bodies else "length(key)"
    return f"{size} + ifnull(length(xattrs), 0)" if parts.metadata else size


def between(stop: object) -> str:
    return "key >= :start" if stop is None else "key >= :start AND key < :stop"


@lru_cache
def marks(count: int, row: str) -> str:
    return ",".join([row] * count)


def chunks(values: Sequence[Any], width: int) -> Iterator[tuple[int, Sequence[Any]]]:
    """Cut rows that lie end to end, `width` values each, into sizes that statements take. NULLs fill up."""
    most = _ROWS_PER_STATEMENT[-1] * width
    for start in range(0, len(values), most):
        chunk = values[start : start + most]
        count = _ROWS_PER_STATEMENT[bisect_left(_ROWS_PER_STATEMENT, len(chunk) // width)]
        yield count, [*chunk, *[None] * (count * width - len(chunk))]


def split_entries(
    key_sizes: str, keys: bytes | None, value_sizes: str, values: bytes | None
) -> Iterable[Entry]:
    def split(sizes: str, joined: bytes) -> list[bytes]:
        return [
            joined[start:end] for start, end in pairwise(accumulate(msgspec.json.decode(sizes), initial=0))
        ]

    return zip(split(key_sizes, keys or b""), split(value_sizes, values or b""), strict=True)
