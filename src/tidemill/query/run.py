"""The state of one execution of a statement, and the limits that it runs under."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, Protocol, cast

import msgspec

from tidemill.columns.tables import Columns
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.query import yielding
from tidemill.query.digits import Digits
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import Context
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax.tree import Expr, Field, Stored, TextSearch
from tidemill.store import Document, Page
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

MEMORY_QUOTA_BYTES = 1 << 30
"""What one statement may keep for sorts, groups, joins and subquery results."""

SHARED_MEMORY_BYTES = 2 << 30
"""What all statements together may keep. Past it, those that keep more than a little are refused."""
LITTLE_MEMORY_BYTES = 8 << 20
LONG_SECONDS = 0.02
"""After this long, a statement gives way to other requests."""
SIZE_CHECK_LEVELS = 4
"""Each nested loop or call may double a value. Measuring is slow, so one level in this many does it."""
_DOCUMENT_BYTES = 16  # so that even an empty one counts
_SIZE_SAMPLE = 4
_LARGE_BYTES = 2048
_FIRST_ELEMENTS = 16
_ELEMENTS_PER_CHECK = 128


class Host(Protocol):
    """What a running statement asks of the engine."""

    @property
    def columns(self) -> Columns: ...

    def system_rows(self, path: tuple[str, ...], run: "Run") -> list[Json]: ...

    def function(self, path: tuple[str, ...], run: "Run") -> Callable[..., Json]: ...

    def evaluate(self, run: "Run", text: Json, parameters: Json = None) -> Json: ...

    def text_search(self, run: "Run", search: TextSearch, request: Json) -> Json: ...

    def write(self, target: Stored, mutations: Sequence[Mutation], run: "Run") -> Sequence[Outcome]: ...

    def latest(self, target: Stored, keys: Sequence[str]) -> Mapping[str, Document]: ...


class NeedsThread(BaseException):
    """The statement is too long for the event loop. It has had no effect, and starts again."""


@dataclass(slots=True)
class Stop:
    """How another thread, or the clock, ends a statement."""

    started: float
    deadline: float
    requested: bool = False
    on_loop_until: float = math.inf
    """Finite while the statement runs on the event loop."""
    on_loop_bytes_left: float = 0
    """How much more input it may take there."""

    def need_thread(self) -> None:
        if self.on_loop_until < math.inf:
            raise NeedsThread

    def take(self, size: float) -> None:
        self.on_loop_bytes_left -= size
        if self.on_loop_bytes_left < 0:
            self.need_thread()

    def check(self) -> None:
        if self.requested:
            raise QueryError(Code.STOPPED, "The request was stopped.")
        if (now := time.monotonic()) > self.deadline:
            raise QueryError(Code.TIMEOUT, "Timeout exceeded.")
        if now > self.on_loop_until:
            raise NeedsThread
        if now > self.started + LONG_SECONDS:
            yielding.give_way()


class Run(msgspec.Struct, eq=False):
    host: Host
    snapshot: Snapshot
    parameters: Mapping[str, Json]
    context: Context
    check: Callable[[], None]
    """Raises if the statement should stop. Whatever can take long calls it now and then."""
    take: Callable[[float], None]
    """Told how many bytes are about to be worked on. Raises if they are too many for the event loop."""
    memory_quota: int = MEMORY_QUOTA_BYTES
    preserve_expiry: bool = False
    may_swell: bool = True
    """Whether it could make a huge value out of little, as `LET b = [a, a], c = [b, b]` starts to."""
    digits: Digits | None = None
    """For a statement that may copy numbers from one document to another."""
    memory_used: int = 0
    mutation_count: int = 0
    call_depth: int = 0
    memo: dict[object, Any] = msgspec.field(default_factory=dict)
    """What parts of the plan worked out once, keyed by that part."""

    peers: set["Run"] = msgspec.field(default_factory=set)
    """The statements under way, which share memory."""

    def admit(self, page: Page) -> Page:
        """Every page passes here before it is decoded."""
        self.check()
        self.take(len(page.body_column) + len(page.xattrs_column) + _DOCUMENT_BYTES * page.count)
        return page

    def parameter(self, name: str) -> Json:
        return parameter_value(self.parameters, name)

    def checked(self, elements: list[Json]) -> Iterator[Json]:
        """The elements, with a `check` before every few."""

        def piece(start: int) -> list[Json]:
            self.check()
            return elements[start : start + _ELEMENTS_PER_CHECK]

        return chain.from_iterable(map(piece, range(0, len(elements), _ELEMENTS_PER_CHECK)))

    def array_of(self, elements: Iterator[Json]) -> list[Json]:
        """The elements, unless they outgrow the quota."""
        array = list(islice(elements, _FIRST_ELEMENTS))
        if len(array) == _FIRST_ELEMENTS:
            with self.holding() as holding:
                while more := list(islice(elements, len(array) // 2)):
                    holding.add(more)
                    array += more
        return array

    def size_checked(self, value: Json) -> Json:
        """The value, unless it alone is more than the quota has room for."""
        if type(value) in (list, dict):
            with self.holding() as holding:
                holding.add([value])
        return value

    @contextmanager
    def holding(self) -> Iterator["Holding"]:
        """Charge to the quota what an operator keeps, until the block ends."""
        holding = Holding(self)
        try:
            yield holding
        finally:
            holding.release()


def parameter_value(parameters: Mapping[str, Json], name: str) -> Json:
    if name not in parameters:
        kind = "positional" if name.isdigit() else "named"
        raise QueryError(Code.EVALUATION, f"No value for {kind} parameter ${name}.")
    return parameters[name]


@dataclass(slots=True)
class Holding:
    run: Run
    size: int = 0
    _shared: Set[int] = frozenset()
    """The identities of the values in the last large rows."""

    def add(self, items: Sequence[Any], overhead: int = 0, *, is_column: bool = False) -> None:
        """The items are rows, a column of some rows, or results. `overhead` is what each costs besides."""
        if not items:
            return
        size = typical_size(items) * len(items)
        if size > _LARGE_BYTES * len(items) and (is_column or type(items[0]) is tuple):
            size = self._size_of_rows(list(zip(items)) if is_column else items)
        self.grow(size + overhead * len(items))

    def _size_of_rows(self, rows: Sequence[tuple[Any, ...]]) -> int:
        """Neighbouring rows share values, as those of an UNNEST share their parent. Each counts once."""
        size, earlier, self._shared = sys.getsizeof(rows[0]) * len(rows), self._shared, set()
        for column in zip(*rows, strict=False):
            values = dict(zip(map(id, column), column, strict=True))
            self._shared |= values.keys()
            if new := [value for identity, value in values.items() if identity not in earlier]:
                size += typical_size(new) * len(new)
        return size

    def grow(self, size: int) -> None:
        self.size += size
        self.run.memory_used += size
        if self.run.memory_used > self.run.memory_quota:
            raise QueryError(
                Code.MEMORY_QUOTA,
                f"Request has exceeded memory quota ({self.run.memory_quota >> 20} MiB). Select fewer "
                "fields, add a LIMIT, or create an index for the ORDER BY or join.",
            )
        is_large = self.run.memory_used > LITTLE_MEMORY_BYTES
        if is_large and sum(run.memory_used for run in self.run.peers.copy()) > SHARED_MEMORY_BYTES:
            raise QueryError(
                Code.MEMORY_QUOTA,
                f"The statements under way have together exceeded memory quota ({SHARED_MEMORY_BYTES >> 20} "
                "MiB). Try again when fewer large ones are running.",
            )

    def release(self) -> None:
        self.run.memory_used -= self.size
        self.size, self._shared = 0, frozenset()


def typical_size(items: Sequence[Any]) -> int:
    """The bytes that one of the items takes, judging by a few."""
    sample = items[:: len(items) // _SIZE_SAMPLE + 1]
    return sum(map(_size_of, sample, repeat({}))) // len(sample) + 8


def _size_of(value: Any, known: dict[int, int]) -> int:
    """A part that stands many times counts each time, as it will when written out, but is measured once."""
    if isinstance(value, dict):
        parts: Sequence[Any] = list(value.values())
    elif isinstance(value, list | tuple):
        parts = value
    else:
        parts = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else ()
    if not parts:
        return sys.getsizeof(value)
    if id(value) not in known:
        sample = parts[:: len(parts) // 32 + 1]
        inside = sum(map(_size_of, sample, repeat(known))) * len(parts) // len(sample)
        known[id(value)] = sys.getsizeof(value) + inside
    return known[id(value)]


class Frame(msgspec.Struct, frozen=True):
    """A run, and the values that a query takes from the scopes around it."""

    run: Run
    outer: Mapping[Expr, Json]

    @classmethod
    def detached(cls, check: Callable[[], None] = lambda: None) -> "Frame":
        """For expressions that depend on their row alone, and so ask nothing of a host or snapshot."""
        run = Run(cast(Host, None), cast(Snapshot, None), {}, Context(), check, lambda _: None)
        return cls(run, {})

    def extended(self, references: Sequence[Expr], values: Sequence[Json]) -> "Frame":
        return Frame(self.run, {**self.outer, **dict(zip(references, values, strict=True))})

    def value(self, reference: Expr) -> Json:
        if reference in self.outer:
            return self.outer[reference]
        assert isinstance(reference, Field), reference
        owner = self.outer[reference.base]
        return owner.get(reference.name, MISSING) if type(owner) is dict else MISSING
