"""JOIN, NEST and UNNEST.

A `Matcher` finds candidates on the right for each row on the left. `Join` then tries on each pair whatever
part of the condition the matcher does not vouch for.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress, count, groupby, repeat
from operator import itemgetter

from tidemill.query.compiler.kernels import Bound, Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row, blank_row
from tidemill.query.operators.access import Access, keys_in, warn_of_absent
from tidemill.query.operators.base import (
    BATCH_ROWS,
    TABLE_ENTRY_BYTES,
    Rows,
    Step,
    append_each,
    batched,
    collect,
    paced,
)
from tidemill.query.operators.decoding import Decoder
from tidemill.query.operators.index_scan import IndexScan
from tidemill.query.operators.read import Read
from tidemill.query.operators.recording import noting_found, record_scan
from tidemill.query.operators.rows import elements_of
from tidemill.query.operators.spill import Spill, is_too_much
from tidemill.query.run import Frame
from tidemill.query.syntax.tree import Expr
from tidemill.store import WHOLE
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

Matches = Iterator[tuple[Batch, Iterable[Batch]]]
"""Batches from the left, each with the candidates for each of its rows."""

SMALL_SIDE_ROWS = 20_000
"""The size that a join assumes for a right side that is not a keyspace."""
MOST_ROWS_AHEAD = 100_000
_ALWAYS_AFFORDABLE = 2000
_QUICKLY_TRIED = 50


class Matcher(Step, ABC):
    @abstractmethod
    def match(self, left: Iterator[Batch], frame: Frame) -> Matches: ...


@dataclass(eq=False)
class Derived(Matcher):
    """The right side is an expression of the left row. For UNNEST, only an array counts."""

    expression: Kernel
    arrays_only: bool
    numbered: bool
    spent: set[int]
    """The left columns that nothing else reads. They are dropped, or each element would carry its array."""

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        for batch, [values] in paced([self.expression.bind(frame)], left, frame):
            if self.spent:
                columns = enumerate(zip(*batch, strict=True))
                kept = ([MISSING] * len(values) if n in self.spent else column for n, column in columns)
                batch = list(zip(*kept, strict=True))
            arrays = (v if type(v) is list else [] if self.arrays_only else elements_of(v) for v in values)
            yield batch, (list(zip(each, count()) if self.numbered else zip(each)) for each in arrays)


@dataclass(eq=False)
class HashTable(Matcher):
    """Reads the right side once, and matches exactly the rows whose keys are equal.

    It reads ahead on the left first. If that side ends early, the table takes only the keys that it asks for,
    and an inner join that may come `in_any_order` holds only a part of the right side at a time.
    """

    left_keys: Kernel
    right_keys: Kernel
    right: Rows
    in_any_order: bool
    keeps_order: bool
    """Whether the left side's order is needed. If not, both sides go to disk if the table grows large."""

    def match(self, left: Iterator[Batch], frame: Frame) -> Matches:
        run, head = frame.run, list[Row]()
        ahead = SMALL_SIDE_ROWS
        if isinstance(self.right, Read):
            ahead = run.snapshot.size_estimate(self.right.access.keyspace.collection_id)
        with run.holding() as holding:
            for batch in left:
                head += batch
                holding.add(batch)
                if len(head) > min(ahead, MOST_ROWS_AHEAD) or holding.size > run.memory_quota // 16:
                    yield from self.match_in(self.right.rows(frame), head, left, frame)
                    return
            if head:
                yield from self.match_in(self.right.rows(frame), head, None, frame)

    def match_in(
        self, right: Iterable[Batch], head: Batch, rest: Iterator[Batch] | None, frame: Frame
    ) -> Matches:
        left_keys, right_keys = self.left_keys.bind(frame), self.right_keys.bind(frame)
        head_keys = left_keys(head)
        wanted = set(head_keys) if rest is None else None
        table: defaultdict[Hashable, Batch] = defaultdict(list)
        held, right = 0, iter(right)
        may_spill = rest is not None and not self.keeps_order and self.right_keys.source
        with frame.run.holding() as holding:
            for batch in right:
                keys = right_keys(batch)
                if wanted is not None:
                    is_wanted = list(map(wanted.__contains__, keys))
                    keys, batch = list(compress(keys, is_wanted)), list(compress(batch, is_wanted))
                append_each(table, keys, batch)
                holding.add(batch, TABLE_ENTRY_BYTES)
                held += len(batch)
                if rest is None and self.in_any_order and held > max(2 * len(head), BATCH_ROWS):
                    yield head, map(table.get, head_keys, repeat([]))
                    table, held = defaultdict(list), 0
                    holding.release()
                if may_spill and is_too_much(holding.size, frame.run):
                    holding.release()
                    moved = batched(chain.from_iterable(table.pop(key) for key in list(table)), frame)
                    yield from self._by_partition(chain(moved, right), chain([head], rest or ()), frame)
                    return
            yield head, map(table.get, head_keys, repeat([]))
            for batch in rest or ():
                yield batch, map(table.get, left_keys(batch), repeat([]))

    def _by_partition(self, right: Iterable[Batch], left: Iterable[Batch], frame: Frame) -> Matches:
        """A grace hash join. In each partition the right side's rows come first."""
        in_memory = replace(self, keeps_order=True)
        with Spill(frame.run) as spill:
            for is_left, batches, kernel in ((False, right, self.right_keys), (True, left, self.left_keys)):
                keys_of = kernel.bind(frame)
                for batch in batches:
                    spill.keep_by_hash(keys_of(batch), zip(repeat(is_left), batch))
            for rows in spill.partitions():
                candidates: Batch = []
                for is_left, side in groupby(rows, itemgetter(0)):
                    batches = batched(map(itemgetter(1), side), frame)
                    if is_left:
                        yield from in_memory.match_in([candidates], [], batches, frame)
                    else:
                        candidates = collect(batches, frame)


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
        keys_of, decode = self.keys.bind(frame), Decoder(self.layout, frame.run.digits).rows
        for batch in left:
            keys = [keys_in(value) for value in keys_of(batch)]
            wanted = dict.fromkeys(chain.from_iterable(keys))
            found: dict[str, Row] = {}
            with frame.run.holding() as holding:
                for page in self.access.fetch(wanted, frame, named=True):
                    holding.add(rows := decode(frame.run.admit(page)))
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
        values, scan = self.values.bind(frame), None
        if frame.run.snapshot.records_reads:
            scan = record_scan(frame, self.scan.keyspace.collection_id, self.right.scan_filter)
        for batch in batched(
            chain.from_iterable(left), frame, BATCH_ROWS if self.table.left_keys.source else 1
        ):
            frames = [frame.extended(self.captures, each) for each in values(batch)]
            if scan is None:
                pages = self.scan.pages_for(frames, self.right.parts)
            else:
                pages = noting_found(scan, self.scan.pages_for(frames, WHOLE))
            found = self.right.rows_of(pages, frame)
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
            yield from filter(None, self._joined(zip(batch, candidates, strict=True), passing, frame))

    def _joined(self, lefts: Iterable[tuple[Row, Batch]], passing: Bound, frame: Frame) -> Iterator[Batch]:
        if not self.outer:
            return map(passing, batched((row + other for row, others in lefts for other in others), frame))
        blank = blank_row(self.layout[len(self.left.layout) :])
        rows = (pair for row, pairs in _pairs(lefts, passing, frame) for pair in pairs or [row + blank])
        return batched(rows, frame)


class Nest(Join):
    """Each left row gets an array of its matches, and one of their metadata if the layout has room for it."""

    def _joined(self, lefts: Iterable[tuple[Row, Batch]], passing: Bound, frame: Frame) -> Iterator[Batch]:
        matched = ((row, pairs) for row, pairs in _pairs(lefts, passing, frame) if pairs or self.outer)
        nested = range(len(self.left.layout), len(self.layout))
        rows = ((*row, *[[pair[column] for pair in pairs] for column in nested]) for row, pairs in matched)
        return batched(rows, frame)


def _pairs(lefts: Iterable[tuple[Row, Batch]], passing: Bound, frame: Frame) -> Iterator[tuple[Row, Batch]]:
    for row, others in lefts:
        if len(others) > _QUICKLY_TRIED:
            frame.run.check()
        yield row, passing(map(row.__add__, others)) if others else others
