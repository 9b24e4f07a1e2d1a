"""The stages that rows pass through. Each treats a row alone, so the rows of a change can pass by themselves.

A row on which an expression fails is left out and counted as a failure. It fails in the same way when it is
taken away, which takes the failure away too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from operator import add
from typing import Any, Protocol, TypeVar

import msgspec

from tidemill import tuning
from tidemill.documents.errors import DocumentError
from tidemill.materialized.entries import Entries
from tidemill.materialized.records import Failure
from tidemill.query.compiler.kernels import Bound
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.errors import QueryError
from tidemill.query.failures import as_query_error
from tidemill.query.functions import FunctionError
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, batched
from tidemill.query.operators.decoding import Decoder
from tidemill.query.operators.rows import elements_of
from tidemill.query.run import Frame, typical_size
from tidemill.store import DELETED, Page
from tidemill.values import sortable
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

T = TypeVar("T")

Compute = Callable[[Frame], Bound]
"""Gives a value for each row, as `Kernel.bind` does."""

Candidates = tuple[Sequence[int], Sequence[Row]]
"""Two columns: the numbers of some rows, and for each a row that it may be paired with."""

_FAULTS = (
    QueryError,
    FunctionError,
    DocumentError,
    ArithmeticError,
    RecursionError,
    UnicodeError,
    msgspec.ValidationError,
)


class Finder(Protocol):
    def can_match(self, value: Json) -> bool: ...

    def find(self, probes: dict[bytes, Json], entries: Entries) -> Iterator[tuple[bytes, Row]]:
        """The rows that match values, which are given by their sortable keys."""


class RowCache:
    """The rows that keys have found in one state of a reference, or None for those that found none."""

    def __init__(self) -> None:
        self._rows: dict[str | None, Row | None] = {None: None}
        self._bytes = 0

    def rows_of(self, keys: list[str | None], finder: Finder, entries: Entries) -> list[Row | None]:
        with suppress(KeyError):
            return list(map(self._rows.__getitem__, keys))
        if self._bytes > tuning.VIEW_CACHE_BYTES:
            self._rows, self._bytes = {None: None}, 0
        wanted = list(set(keys).difference(self._rows))
        probes = dict(zip(sortable.encode_all(wanted), wanted, strict=True))
        found: dict[str | None, Row | None] = dict.fromkeys(wanted)
        found.update({probes[probe]: row for probe, row in finder.find(probes, entries)})
        self._rows.update(found)
        self._bytes += (typical_size(list(found.items())) + TABLE_ENTRY_BYTES) * len(found)
        return list(map(self._rows.__getitem__, keys))


@dataclass
class Pass:
    """Rows on their way, to be added or taken away."""

    entries: Entries  # the references as these rows are to see them
    sign: int = 1
    failures: Counter[Failure] = field(default_factory=Counter)
    frame: Frame = field(default_factory=Frame.detached)
    narrowed: dict[Finder, Entries] = field(default_factory=dict)  # what some joins see instead
    caches: dict[Finder, RowCache] = field(default_factory=dict)

    def attempt(
        self, compute: Callable[[list[T]], list[Any]], items: list[T], blame: Callable[[T, str], Failure]
    ) -> tuple[list[T], list[Any]]:
        """The items that it does not fail on, and their values."""
        try:
            return items, compute(items)
        except _FAULTS as error:
            if len(items) == 1:
                self.failures[blame(items[0], str(as_query_error(error)))] += self.sign
                return [], []
        middle = len(items) // 2
        first, second = (self.attempt(compute, half, blame) for half in (items[:middle], items[middle:]))
        return first[0] + second[0], first[1] + second[1]


class Evaluate(Protocol):
    def __call__(self, compute: Compute, rows: Batch) -> tuple[Batch, list[Json]]: ...


class Stage(Protocol):
    def apply(self, rows: Batch, evaluate: Evaluate, on: Pass) -> Iterable[Batch]: ...


@dataclass
class Chain:
    """Stages in a row. A failure is blamed on the document whose key stands at `key_column`."""

    keyspace: str
    layout: Layout  # of the rows that leave it
    key_column: int
    stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.first_layout, self._decoder = self.layout, Decoder(self.layout)
        self.parts = self._decoder.parts

    def add(self, stage: Stage, columns: Layout = ()) -> None:
        self.stages.append(stage)
        self.layout += columns

    def read(self, page: Page, on: Pass, wanted: Sequence[int] | None = None) -> Iterator[Batch]:
        """What a page's documents come to, or those at some positions. Tombstones come to nothing."""
        return self.run(self.decode(page, on, wanted), on)

    def decode(self, page: Page, on: Pass, wanted: Sequence[int] | None) -> Batch:
        meant = range(len(page)) if wanted is None else wanted
        live = list(meant) if page.all_json else [number for number in meant if page.kinds[number] < DELETED]
        _, rows = on.attempt(
            lambda numbers: self._decoder.rows(page, None if len(numbers) == len(page) else numbers),
            live,
            lambda number, reason: Failure(self.keyspace, page.keys[number], reason),
        )
        return rows

    def run(self, rows: Batch, on: Pass, first: int = 0, stop: int | None = None) -> Iterator[Batch]:
        if rows and first in (stop, len(self.stages)):
            yield rows
        elif rows:
            for batch in self.stages[first].apply(rows, self.evaluator(on), on):
                yield from self.run(batch, on, first + 1, stop)

    def evaluator(self, on: Pass) -> Evaluate:
        def blame(row: Row, reason: str) -> Failure:
            return Failure(self.keyspace, row[self.key_column], reason)

        return lambda compute, rows: on.attempt(compute(on.frame), rows, blame)


@dataclass
class Filter:
    condition: Compute

    def apply(self, rows: Batch, evaluate: Evaluate, on: Pass) -> Iterable[Batch]:
        return [list(compress(*evaluate(self.condition, rows)))]


@dataclass
class Let:
    value: Compute

    def apply(self, rows: Batch, evaluate: Evaluate, on: Pass) -> Iterable[Batch]:
        return [[(*row, value) for row, value in zip(*evaluate(self.value, rows), strict=True)]]


@dataclass
class Join:
    """Pairs each row with the candidates that its `value` leads to, and keeps the pairs that pass."""

    value: Compute
    condition: Compute | None
    blank: Row | None  # for an outer join: what a row with no match is paired with

    def apply(self, rows: Batch, evaluate: Evaluate, on: Pass) -> Iterator[Batch]:
        rows, values = evaluate(self.value, rows)
        unmatched = self.unmatched(rows)
        yield from self.pairs(rows, self._candidates(values, on), unmatched, evaluate, on)
        yield self.with_blanks(rows, unmatched)

    def unmatched(self, rows: Batch) -> set[int]:
        """The numbers of the rows that are owed a blank unless they find a match."""
        return set(range(len(rows))) if self.blank is not None else set()

    def pairs(
        self, rows: Batch, found: Iterable[Candidates], unmatched: set[int], evaluate: Evaluate, on: Pass
    ) -> Iterator[Batch]:
        """Those that pass. Their rows are taken out of `unmatched`."""
        for numbers, others in found:
            pairs: Batch = list(map(add, map(rows.__getitem__, numbers), others))
            passed = list(compress(*evaluate(self.condition, pairs))) if self.condition else pairs
            if unmatched:
                kept = set(map(id, passed))
                unmatched -= {number for number, pair in zip(numbers, pairs, strict=True) if id(pair) in kept}
            yield passed

    def with_blanks(self, rows: Batch, unmatched: set[int]) -> Batch:
        return [rows[number] + (self.blank or ()) for number in unmatched]

    def _candidates(self, values: list[Json], on: Pass) -> Iterable[Candidates]:
        raise NotImplementedError


def in_columns(found: Iterable[tuple[int, Row]], on: Pass) -> Iterator[Candidates]:
    for batch in batched(found, on.frame):
        numbers, others = zip(*batch, strict=True)
        yield numbers, others


@dataclass
class Unnest(Join):
    """The candidates are the value's elements, with their positions."""

    arrays_only: bool

    def _candidates(self, values: list[Json], on: Pass) -> Iterable[Candidates]:
        return in_columns(self._elements(values), on)

    def _elements(self, values: list[Json]) -> Iterator[tuple[int, Row]]:
        for number, value in enumerate(values):
            if type(value) is list or not self.arrays_only:
                for position, element in enumerate(elements_of(value)):
                    yield number, (element, position)


@dataclass
class LookUp(Join):
    """The candidates are a reference's rows."""

    finder: Finder

    def _candidates(self, values: list[Json], on: Pass) -> Iterable[Candidates]:
        return in_columns(self._matches(values, on), on)

    def _matches(self, values: list[Json], on: Pass) -> Iterator[tuple[int, Row]]:
        asking: defaultdict[bytes, list[int]] = defaultdict(list)
        for number, key in enumerate(probes_of(values, self.finder)):
            asking[key].append(number)
        asking.pop(NO_PROBE, None)
        probes = {key: values[numbers[0]] for key, numbers in asking.items()}
        for key, row in self.finder.find(probes, on.narrowed.get(self.finder, on.entries)):
            for number in asking[key]:
                yield number, row


@dataclass
class KeyLookUp(Join):
    """The candidate is the reference's row whose key is the value.

    If it `takes_lists`, an array gives one for each element, and a candidate ends with its position there.
    """

    finder: Finder
    takes_lists: bool

    def _candidates(self, values: list[Json], on: Pass) -> Iterable[Candidates]:
        if not self.takes_lists:
            rows = self._rows(values, on)
            return [(list(compress(range(len(rows)), rows)), list(filter(None, rows)))]
        listed = [
            (number, position if type(value) is list else MISSING, key)
            for number, value in enumerate(values)
            for position, key in enumerate(elements_of(value))
        ]
        found = zip(listed, self._rows([key for _, _, key in listed], on), strict=True)
        return in_columns(((number, (*row, position)) for (number, position, _), row in found if row), on)

    def _rows(self, values: list[Json], on: Pass) -> list[Row | None]:
        cache = on.caches.get(self.finder) or RowCache()
        return cache.rows_of(
            [value if type(value) is str else None for value in values], self.finder, on.entries
        )


NO_PROBE = b""


def probes_of(values: list[Json], finder: Finder) -> list[bytes]:
    """Sortable keys. A value that can match nothing has none."""
    if set(map(type, values)) == {str}:
        return sortable.encode_all(values)
    encode, can_match = sortable.encode, finder.can_match
    return [encode(v) if type(v) is str or can_match(v) else NO_PROBE for v in values]
