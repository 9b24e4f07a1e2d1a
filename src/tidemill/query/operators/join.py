"""JOIN, NEST and UNNEST.

A `Matcher` finds candidates on the right for each row on the left. `Join` then tries the whole condition on
each pair, so the choice of matcher never changes a result.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat

from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row, blank_row
from tidemill.query.operators.base import BATCH_ROWS, TABLE_ENTRY_BYTES, Rows, Step, batched
from tidemill.query.operators.decoding import decode
from tidemill.query.operators.index_scan import IndexScan
from tidemill.query.operators.read import Access, Read, keys_in, warn_of_absent
from tidemill.query.operators.rows import elements_of
from tidemill.query.run import Frame
from tidemill.query.syntax.tree import Expr
from tidemill.values.json import Json

Matches = Iterator[tuple[Batch, Iterable[Batch]]]
"""Batches from the left, each with the candidates for each of its rows."""

SMALL_LEFT_ROWS = 20_000
"""How many left rows a hash join reads ahead, in the hope that they are all."""
_DERIVED_AT_ONCE = 64
_ALWAYS_AFFORDABLE = 2000


class Matcher(Step, ABC):
    @abstractmethod
    def match(self, left: Iterator[Batch], frame: Frame) -> Matches: ...


@dataclass(eq=False)
class Derived(Matcher):
    """The right side is an expression of the left row. For UNNEST, only an array counts."""

    expression: Kernel
    arrays_only: bool
    numbered: bool = False

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        expression = self.expression.bind(frame)
        for batch in batched(chain.from_iterable(left), frame, _DERIVED_AT_ONCE):
            arrays = (
                value if type(value) is list else [] if self.arrays_only else elements_of(value)
                for value in expression(batch)
            )
            yield (
                batch,
                (list(zip(a, range(len(a)), strict=True) if self.numbered else zip(a)) for a in arrays),
            )


@dataclass(eq=False)
class HashTable(Matcher):
    """Reads the right side once. With no keys, every row of it is a candidate."""

    left_keys: Kernel
    right_keys: Kernel
    right: Rows

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        head: Batch = []
        while len(head) <= SMALL_LEFT_ROWS and (batch := next(left, None)) is not None:
            head += batch
        if head:
            yield from self.match_in(
                self.right.rows(frame), head, left if len(head) > SMALL_LEFT_ROWS else None, frame
            )

    def match_in(
        self, right: Iterable[Batch], head: Batch, rest: Iterator[Batch] | None, frame: Frame
    ) -> Matches:
        """When no left rows follow the `head`, the table takes only the keys that it asks for."""
        left_keys, right_keys = self.left_keys.bind(frame), self.right_keys.bind(frame)
        wanted = set(left_keys(head)) if rest is None else None
        table: defaultdict[Hashable, Batch] = defaultdict(list)
        with frame.run.holding() as holding:
            for batch in right:
                keyed = zip(right_keys(batch), batch, strict=True)
                kept = list(keyed) if wanted is None else [pair for pair in keyed if pair[0] in wanted]
                holding.add(kept, TABLE_ENTRY_BYTES)
                for key, row in kept:
                    table[key].append(row)
            for batch in chain([head], rest or ()):
                yield batch, map(table.get, left_keys(batch), repeat([]))


@dataclass(eq=False)
class KeyLookup(Matcher):
    """Fetches the documents whose keys the left rows give."""

    layout: Layout
    keys: Kernel
    access: Access
    validate: bool
    repeats: bool
    """Whether a key that a row gives twice matches twice."""

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        keys_of = self.keys.bind(frame)
        for batch in left:
            keys = [keys_in(value) for value in keys_of(batch)]
            wanted = dict.fromkeys(chain.from_iterable(keys))
            found: dict[str, Row] = {}
            with frame.run.holding() as holding:
                for page in self.access.fetch(wanted, frame, named=True):
                    frame.run.check()
                    holding.add(rows := decode(page, self.layout))
                    found.update(zip(page.keys, rows, strict=True))
                if self.validate:
                    warn_of_absent((key for key in wanted if key not in found), frame)
                asked = keys if self.repeats else map(dict.fromkeys, keys)
                yield batch, [[found[key] for key in each if key in found] for each in asked]


@dataclass(eq=False)
class IndexLookup(Matcher):
    """Searches an index for some left rows at once, and has the hash table sort out what it finds.

    `captures` are the values of a left row which the search uses.
    """

    captures: tuple[Expr, ...]
    values: Kernel
    scan: IndexScan
    right: Read
    table: HashTable

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        values = self.values.bind(frame)
        for batch in batched(
            chain.from_iterable(left), frame, BATCH_ROWS if self.table.left_keys.source else 1
        ):
            frames = [frame.extended(self.captures, each) for each in values(batch)]
            found = self.right.rows_of(self.scan.pages_for(frames, self.right.needs_metadata), frame)
            yield from self.table.match_in(found, batch, None, frame)

    def explain(self) -> Json:
        return {"#operator": "IndexLookup", "access": self.scan.explain()}


@dataclass(eq=False)
class Adaptive(Matcher):
    """Looks rows up until reading the whole right side would have cost less, and then does that."""

    access: Access
    lookup_cost: int
    """How many documents a scan reads in the time of one look-up; 0 if a hash table is no help."""
    first: Matcher
    then: Matcher

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        budget = frame.run.snapshot.size_estimate(self.access.keyspace.collection_id) + _ALWAYS_AFFORDABLE
        if self.access.is_ready(frame):
            for batch in left:
                budget -= len(batch) * self.lookup_cost
                if budget < 0:
                    left = chain([batch], left)
                    break
                yield from self.first.match(iter([batch]), frame)
        yield from self.then.match(left, frame)

    def explain(self) -> Json:
        return {"#operator": "Adaptive", "first": self.first.explain(), "then": self.then.explain()}


@dataclass(eq=False)
class Join(Rows):
    layout: Layout
    outer: bool
    condition: Kernel | None
    left: Rows
    matcher: Matcher

    def rows(self, frame: Frame) -> Iterator[Batch]:
        passing = self.condition.bind(frame) if self.condition else list
        for batch, candidates in self.matcher.match(self.left.rows(frame), frame):
            lefts = zip(batch, candidates, strict=True)
            if self.outer or isinstance(self, Nest):
                matched = ((row, passing([row + other for other in others])) for row, others in lefts)
                yield from batched(self._complete(matched, frame), frame)
            else:
                pairs = (row + other for row, others in lefts for other in others)
                yield from filter(None, map(passing, batched(pairs, frame)))

    def _complete(self, matched: Iterable[tuple[Row, Batch]], frame: Frame) -> Iterator[Row]:
        blank = blank_row(self.layout[len(self.left.layout) :])
        for row, pairs in matched:
            frame.run.check()
            yield from pairs or [row + blank]


class Nest(Join):
    """Each left row gets one array of its matches, which are in the first column of the right side."""

    def _complete(self, matched: Iterable[tuple[Row, Batch]], frame: Frame) -> Iterator[Row]:
        for row, pairs in matched:
            frame.run.check()
            if pairs or self.outer:
                yield (*row, [pair[len(row)] for pair in pairs])
