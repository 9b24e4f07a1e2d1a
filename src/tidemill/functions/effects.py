"""What a batch of invocations did, as read from a worker's reply (see runtime/transaction.js)."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tidemill.documents.errors import Invalid
from tidemill.documents.rules import (
    BINARY_FLAGS,
    JSON_FLAGS,
    MAX_EXPIRY,
    PLAIN_BODY_BYTES,
    are_plain_keys,
    check_body,
    check_key,
    kind_of,
)
from tidemill.functions.agenda import Item
from tidemill.store import BINARY, DELETED, JSON, Writes
from tidemill.store.records import SEPARATOR

TIMERS = 0  # the table that holds timers; the others are collections
CAS_RANGE = 1 << 18  # a batch numbers its writes, and never makes this many

Incident = Literal[
    "bucket_op_exception_count",
    "bkt_ops_cas_mismatch_count",
    "n1ql_op_exception_count",
    "timer_create_failure",
    "timer_context_size_exceeded_counter",
    "timer_callback_missing_counter",
]

_Index = Annotated[int, Meta(ge=0)]
_Flags = Annotated[int, Meta(ge=-1, lt=2**32)]
_Time = Annotated[int, Meta(ge=-(10**16), le=10**16)]
_USUAL_FLAGS = {JSON: JSON_FLAGS, BINARY: BINARY_FLAGS, DELETED: 0}
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class Failure(msgspec.Struct):
    index: _Index
    error: str
    stack: str = ""
    timed_out: bool = False


class WrittenTable(msgspec.Struct):
    id: int
    keys: list[str]
    cas: list[Annotated[int, Meta(ge=0, lt=CAS_RANGE)]]
    # For each write that is not plain JSON: its position, kind, expiry, flags, xattrs, and self_recursion.
    unusual: list[tuple[_Index, Literal[0, 1, 2], _Time, _Flags, str | None, bool]]


class Reply(msgspec.Struct):
    handled: Annotated[int, Meta(ge=1)]
    counters: dict[Literal["on_update", "on_delete", "timer_callback"], tuple[_Index, _Index]]
    incidents: dict[Incident, _Index]
    failures: list[Failure]
    tables: list[WrittenTable]


@dataclass
class Effects:
    handled: int
    failures: list[Failure] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    log: bytes = b""
    writes: dict[int, Writes] = field(default_factory=dict)
    timers: list[Item] = field(default_factory=list)
    # By table: the seq of each key that was read, or 0 where there was none. The heads are from before that.
    reads: dict[int, dict[str, int]] = field(default_factory=dict)
    heads: dict[int, list[int]] = field(default_factory=dict)
    seconds: float = 0


def writes_of(table: WrittenTable, joined: bytes, first_cas: int, origin: int) -> Writes:
    """Raises Invalid, or ValueError or IndexError if the runtime was tampered with."""
    count, bodies = len(table.keys), joined.split(SEPARATOR)
    if not count == len(table.cas) == len(bodies):
        raise ValueError("the columns differ in length")
    kinds, expiries, flags, origins = [JSON] * count, [0] * count, [JSON_FLAGS] * count, [origin] * count
    xattrs: list[bytes | None] = [None] * count
    for position, kind, expiry, its_flags, its_xattrs, recursive in table.unusual:
        kinds[position], expiries[position] = kind, min(max(expiry, 0), MAX_EXPIRY)
        flags[position] = _USUAL_FLAGS[kind] if its_flags < 0 else its_flags
        origins[position] = 0 if recursive else origin
        if kind == DELETED:
            bodies[position], xattrs[position] = b"", b""
        elif its_xattrs is not None:
            xattrs[position] = text = its_xattrs.encode()
            if text and not (text.startswith(b"{") and kind_of(text) == JSON):
                raise ValueError("xattrs are not a JSON object")
        if kind == BINARY:
            bodies[position] = bytes.fromhex(bodies[position].decode())
    if not are_plain_keys(table.keys):
        deque(map(check_key, table.keys), 0)
    _check_bodies(bodies, kinds)
    cas = list(map(first_cas.__add__, table.cas))
    return Writes(table.keys, cas, [0] * count, expiries, flags, kinds, origins, xattrs, bodies)


def timers_of(table: WrittenTable, joined: bytes) -> list[Item]:
    contexts = joined.split(SEPARATOR)
    dues: list[int | None] = [0] * len(contexts)
    for position, kind, due, *_ in table.unusual:
        dues[position] = None if kind == DELETED else due
    if max(map(len, table.keys)) > 2048:
        raise Invalid("A timer's callback and reference are too long")
    return [Item(*fields) for fields in zip(table.keys, dues, contexts, strict=True)]


def _check_bodies(bodies: Sequence[bytes], kinds: Sequence[int]) -> None:
    if max(map(len, bodies)) > PLAIN_BODY_BYTES:
        deque(map(check_body, bodies, kinds), 0)
    deque(map(_check_json, compress(bodies, map(JSON.__eq__, kinds))), 0)
