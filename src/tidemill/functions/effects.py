"""What a batch of invocations did, as read from a worker's reply (see runtime/transaction.js)."""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import compress
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
from msgspec import Meta
from propcache.api import cached_property

from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import Invalid
from tidemill.documents.reads import ReadSet
from tidemill.documents.rules import BINARY_FLAGS, JSON_FLAGS, MAX_EXPIRY, check_writes, kind_of
from tidemill.functions.agenda import Item
from tidemill.functions.outbox import Send
from tidemill.store import BINARY, DELETED, JSON, Writes
from tidemill.store.records import SEPARATOR
from tidemill.workers import Message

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
_WriteNumber = Annotated[int, Meta(ge=0, lt=CAS_RANGE)]
_Flags = Annotated[int, Meta(ge=-1, lt=2**32)]
_Time = Annotated[int, Meta(ge=-(10**16), le=10**16)]
_USUAL_FLAGS = {JSON: JSON_FLAGS, BINARY: BINARY_FLAGS, DELETED: 0}
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class EventOutcome(StrEnum):
    """What became of an event. A batch's outcomes are one string."""

    SUCCEEDED = "s"
    WROTE_BACK = "b"  # succeeded, and wrote to the document that triggered it
    FAILED = "f"
    DROPPED = "d"  # undone, because its write-back would have overwritten a newer version
    IGNORED = "i"  # the function has no entry point for it, or a setting hides it
    OWN = "o"  # the function's own write
    WAITS = "w"  # behind a retry of its key


class Failure(msgspec.Struct):
    index: _Index
    error: str
    stack: str = ""
    timed_out: bool = False
    transient: bool = False  # so that it is retried by default


class _Columns(msgspec.Struct):
    keys: list[str]
    numbers: list[_WriteNumber] | _WriteNumber  # within the batch; only the first if they are consecutive
    collapsed: list[tuple[_Index, Annotated[int, Meta(gt=0, lt=CAS_RANGE)]]]  # position, writes left out
    # For each write that is not plain JSON: its position, kind, expiry, flags, xattrs, self_recursion, and
    # whether it keeps the stored body.
    unusual: list[tuple[_Index, Literal[0, 1, 2, 3], _Time, _Flags, str | None, bool, bool]]


_decode_columns = msgspec.json.Decoder(_Columns).decode


@dataclass
class WrittenTable:
    """The writes to one collection as they arrive, so that a thread can do all the decoding."""

    id: int
    column_text: bytes
    joined_bodies: bytes

    @classmethod
    def each(cls, ids: Sequence[int], parts: Sequence[bytes]) -> list[Self]:
        return [cls(*fields) for fields in zip(ids, parts[::2], parts[1::2], strict=True)]

    @cached_property
    def columns(self) -> _Columns:
        return _decode_columns(self.column_text)

    @property
    def kept_bodies(self) -> set[int]:
        return {position for position, *_, keeps_body in self.columns.unusual if keeps_body}


class Reply(msgspec.Struct):
    outcomes: Annotated[str, Meta(pattern=f"^[{''.join(EventOutcome)}]+$")]
    first_writes: list[_Index]
    counters: dict[Literal["on_update", "on_delete", "timer_callback"], tuple[_Index, _Index]]
    incidents: dict[Incident, _Index]
    failures: list[Failure]
    tables: list[int]
    sends: list[tuple[_Index, str, str]]  # each one's invocation, and what `build_request` takes


@dataclass
class Effects:
    """Each kind of effect is a table in the worker, which can undo it, and a step of the commit."""

    outcomes: str = ""  # of the first events
    failures: list[Failure] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    log: bytes = b""
    writes: dict[Collection, Writes] = field(default_factory=dict)
    timers: list[Item] = field(default_factory=list)
    sends: list[Send] = field(default_factory=list)
    reads: ReadSet = field(default_factory=ReadSet)
    timer_reads: dict[str, int] = field(
        default_factory=dict
    )  # each one's version, or 0 if it was not pending
    requests: set[tuple[int, str]] = field(default_factory=set)  # who called curl(): index and event id
    replies: dict[int, dict[bytes, Message]] = field(default_factory=dict)  # to store if it is dropped
    seconds: float = 0

    @property
    def handled(self) -> int:
        return len(self.outcomes)


class Authorship(NamedTuple):
    """What a batch's writes are marked with."""

    first_cas: int
    writer: int = origins.NOBODY
    depths: Sequence[int] = (0,)  # of the events; one stands for all
    first_writes: Sequence[
        int
    ] = ()  # if there are several depths: the number of each invocation's first write

    def cas_of(self, numbers: Sequence[int]) -> Sequence[int]:
        if isinstance(numbers, range):
            return range(self.first_cas + numbers.start, self.first_cas + numbers.stop)
        return list(map(self.first_cas.__add__, numbers))

    def origins_of(self, numbers: Sequence[int]) -> list[int]:
        each = [origins.pack(self.writer, depth + 1) for depth in self.depths]
        if len(each) == 1:
            return each * len(numbers)
        return [each[bisect_right(self.first_writes, number) - 1] for number in numbers]


def writes_of(written: WrittenTable, by: Authorship) -> Writes:
    """Raises Invalid, or ValueError or LookupError if the runtime was tampered with."""
    table, bodies = written.columns, written.joined_bodies.split(SEPARATOR)
    count, numbers = len(table.keys), _numbers_of(table)
    if not count == len(numbers) == len(bodies):
        raise ValueError("the columns differ in length")
    kinds, expiries, flags = [JSON] * count, [0] * count, [JSON_FLAGS] * count
    its_origins = by.origins_of(numbers)
    xattrs: list[bytes | None] = [None] * count
    for position, kind, expiry, its_flags, its_xattrs, recursive, _ in table.unusual:
        usual_flags = _USUAL_FLAGS[kind]
        kinds[position], expiries[position] = kind, min(max(expiry, 0), MAX_EXPIRY)
        flags[position] = usual_flags if its_flags < 0 else its_flags
        if recursive:
            its_origins[position] = origins.pack(origins.NOBODY, origins.depth_of(its_origins[position]))
        if kind == DELETED:
            bodies[position], xattrs[position] = b"", b""
        elif its_xattrs is not None:
            xattrs[position] = text = its_xattrs.encode()
            if text and not (text.startswith(b"{") and kind_of(text) == JSON):
                raise ValueError("xattrs are not a JSON object")
        if kind == BINARY:
            bodies[position] = bytes.fromhex(bodies[position].decode())
    cas = by.cas_of(numbers)
    revisions = [0] * count
    for position, skipped in table.collapsed:
        revisions[position] = -skipped
    writes = Writes(table.keys, cas, revisions, expiries, flags, kinds, its_origins, xattrs, bodies)
    check_writes(writes)
    deque(map(_check_json, compress(bodies, map(JSON.__eq__, kinds)) if table.unusual else bodies), 0)
    return writes


def _numbers_of(table: _Columns) -> Sequence[int]:
    if isinstance(table.numbers, list):
        return table.numbers
    return range(table.numbers, min(table.numbers + len(table.keys), CAS_RANGE))


def timers_of(written: WrittenTable) -> tuple[list[Item], Counter[str]]:
    """Those set and cancelled, and how many of each. Cancelling one that is not pending is not counted."""
    table, contexts = written.columns, written.joined_bodies.split(SEPARATOR)
    dues: list[int | None] = [0] * len(contexts)
    for position, kind, due, *_ in table.unusual:
        dues[position] = None if kind >= DELETED else due
    if max(map(len, table.keys)) > 2048:
        raise Invalid("A timer's callback and reference are too long")
    counts = Counter(
        timer_create_counter=len(dues) - dues.count(None),
        timer_cancel_counter=sum(kind == DELETED for _, kind, *_ in table.unusual),
    )
    return [Item(*fields) for fields in zip(table.keys, dues, contexts, strict=True)], counts
