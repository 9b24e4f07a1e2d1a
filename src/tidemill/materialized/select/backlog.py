"""Joins that find more rows than one step should take, as a country finds its orders.

The rows that have reached such a join wait there, and each step pairs them with the next stretch of the
reference. All passes take the same stretch, so a row's old and new forms meet in one step and can cancel.
While any rows wait, the view takes no further changes, and so its references stand still.
"""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec

from tidemill import tuning
from tidemill.indexes import Range
from tidemill.materialized.entries import under
from tidemill.materialized.select.filings import ByValue
from tidemill.materialized.select.results import Collector
from tidemill.materialized.select.stages import (
    NO_PROBE,
    Candidates,
    Chain,
    Finder,
    LookUp,
    Pass,
    in_columns,
    probes_of,
)
from tidemill.materialized.select.values import pack, unpack
from tidemill.materialized.step import Step
from tidemill.query.compiler.layout import Batch, Row
from tidemill.query.operators.base import batched

# Progress is in the rows to be found. Of more values than this, it is in values, which takes no counting.
MOST_COUNTED_VALUES = 256
FIRST_TRIED_MATCHES = 16

Found = dict[bytes, list[Row]]
"""A reference's rows, by the sortable key of their value."""


class Waiting(msgspec.Struct):
    """One pass's rows at a join."""

    rows: list[Row]
    probes: list[bytes]
    unmatched: set[int]


class OpenJoin(msgspec.Struct):
    stage: int
    passes: list[Waiting]
    start: bytes = b""  # the reference's first entry that they have not been paired with
    done: int = 0  # entries
    total: int = 0  # 0 until they are counted


class Backlog(msgspec.Struct):
    reached: list[int] | None = None  # where the base's checkpoint then goes, unless the rows are a sweep's
    joins: list[OpenJoin] = []  # the rows of each came from the one before

    def encode(self) -> bytes:
        joins = []
        for join in self.joins:
            passes = [[each.rows, each.probes, list(each.unmatched)] for each in join.passes]
            joins.append([join.stage, passes, join.start, join.done, join.total])
        return pack([self.reached, joins])

    @classmethod
    def decode(cls, stored: bytes) -> "Backlog":
        reached, joins = unpack(stored)
        backlog = cls(reached)
        for stage, passes, *place in joins:
            waiting = [Waiting(list(map(tuple, rows)), probes, set(left)) for rows, probes, left in passes]
            backlog.joins.append(OpenJoin(stage, waiting, *place))
        return backlog


@dataclass
class Joiner:
    """Takes the rows of some passes through the chain together, and leaves the excess in open joins."""

    _chain: Chain
    _passes: list[Pass]
    _collector: Collector
    _step: Step
    _joins: list[OpenJoin]
    _changed: Collection[bytes]  # the only entries in which the passes differ
    _swept: Finder | None  # the join of those, if the passes are the same rows before and after they changed

    def run(self, batches: Sequence[Iterable[Batch]], first: int = 0) -> None:
        """There are batches for each pass."""
        stages = range(first, len(self._chain.stages))
        stop = next((number for number in stages if self._may_find_many(number)), None)
        arriving = [
            self._through(each, on, first, stop) for each, on in zip(batches, self._passes, strict=True)
        ]
        if stop is None:
            for each, on in zip(arriving, self._passes, strict=True):
                self._collector.add(each, on)
            return
        rows = self._without_unchanged([list(chain.from_iterable(each)) for each in arriving])
        stage, waiting = self._look_up(stop)[0], []
        for own, on in zip(rows, self._passes, strict=True):
            kept, values = self._chain.evaluator(on)(stage.value, own)
            waiting.append(Waiting(kept, probes_of(values, stage.finder), stage.unmatched(kept)))
        if any(each.rows for each in waiting):
            self._joins.append(OpenJoin(stop, waiting))
            self.go_on()

    def go_on(self) -> None:
        """Pair the rows that came last with their next stretch."""
        join = self._joins[-1]
        stage, filing = self._look_up(join.stage)
        batches = self._pairs(join, [self._changed_rows(join, n) for n in range(len(self._passes))])
        if filing is self._swept:
            batches = [iter(list(each)) for each in batches]
            is_last = self._try_unchanged(join)
        else:
            found, is_last = self._next_stretch(join, tuning.VIEW_STEP_EXTRA_ROWS)
            batches = list(map(chain, batches, self._pairs(join, [found] * len(batches))))
        if is_last:
            self._joins.pop()
            batches = [_then_blanks(*each, stage) for each in zip(batches, join.passes, strict=True)]
        self.run(batches, join.stage + 1)

    def progress(self) -> tuple[int, int]:
        join, step = self._joins[0], self._step
        probes, ranges = self._remaining(join, values := self._weights(join))
        if len(values) > MOST_COUNTED_VALUES:
            return len(values) - len(probes), len(values)
        if not join.total:
            join.total = join.done + sum(step.reader.count_entries(step.build.space, *r) for r in ranges)
        return min(join.done, join.total), join.total

    def _through(self, batches: Iterable[Batch], on: Pass, first: int, stop: int | None) -> Iterator[Batch]:
        """Small batches, such as each partition's, go together and so share their look-ups."""
        for rows in batched(chain.from_iterable(batches), on.frame):
            yield from self._chain.run(rows, on, first, stop)

    def _may_find_many(self, number: int) -> bool:
        stage = self._chain.stages[number]
        return (
            isinstance(stage, LookUp)
            and isinstance(stage.finder, ByValue)
            and stage.finder not in self._passes[0].narrowed
        )

    def _look_up(self, number: int) -> tuple[LookUp, ByValue]:
        stage = self._chain.stages[number]
        assert isinstance(stage, LookUp) and isinstance(stage.finder, ByValue)
        return stage, stage.finder

    def _without_unchanged(self, rows: list[Batch]) -> list[Batch]:
        """A change to a field that the view does not use takes away just the row that it adds."""
        if len(rows) < 2 or not all(rows[:2]) or self._passes[0].entries is not self._passes[1].entries:
            return rows
        packed = [list(map(pack, each)) for each in rows[:2]]
        counts = list(map(Counter, packed))
        if counts[0].keys().isdisjoint(counts[1]):
            return rows
        for number, left in enumerate((counts[0] - counts[1], counts[1] - counts[0])):
            row_of = dict(zip(packed[number], rows[number], strict=True))
            rows[number] = [row_of[each] for each in left.elements()]
        return rows

    def _changed_rows(self, join: OpenJoin, number: int) -> Found:
        """They all come with the first stretch, since one may have moved from one value to another."""
        found, filing = defaultdict[bytes, list[Row]](list), self._look_up(join.stage)[1]
        if not join.start and (keys := [key for key in self._changed if key.startswith(filing.prefix)]):
            probes = dict.fromkeys(filter(None, join.passes[number].probes))
            for probe, row in filing.find(probes, self._passes[number].entries.only(keys)):
                found[probe].append(row)
        return found

    def _try_unchanged(self, join: OpenJoin) -> bool:
        """Whether each row that gained or lost a match is now known to have another, or none.

        That is all an outer join needs of the matches that did not change, since their rows would cancel.
        """
        before, after = join.passes
        size = FIRST_TRIED_MATCHES
        while True:
            in_doubt = before.unmatched ^ after.unmatched
            probes = [probe if place in in_doubt else NO_PROBE for place, probe in enumerate(after.probes)]
            before.probes = after.probes = probes
            found, is_last = self._next_stretch(join, min(size, tuning.VIEW_STEP_EXTRA_ROWS))
            deque(chain(*self._pairs(join, [found, found])), maxlen=0)
            if is_last or size >= tuning.VIEW_STEP_EXTRA_ROWS:
                return is_last
            size *= 8

    def _next_stretch(self, join: OpenJoin, extra_rows: int) -> tuple[Found, bool]:
        """Its rows, and whether it is the last."""
        found, weights = defaultdict[bytes, list[Row]](list), self._weights(join)
        probes, ranges = self._remaining(join, weights)
        room = extra_rows + weights.total()
        for number, key, row in self._step.entries.within(ranges):
            if room <= 0:
                join.start = key
                return found, False
            if key not in self._changed:
                found[probes[number]].append(tuple(unpack(row)))
                room -= weights[probes[number]]
            join.done += 1
        return found, True

    def _weights(self, join: OpenJoin) -> Counter[bytes]:
        """How many rows look each value up."""
        weights = Counter(chain.from_iterable(each.probes for each in join.passes))
        del weights[NO_PROBE]
        return weights

    def _remaining(self, join: OpenJoin, values: Iterable[bytes]) -> tuple[list[bytes], list[Range]]:
        prefix, probes = self._look_up(join.stage)[1].prefix, sorted(values)
        ranges = [under(prefix + probe) for probe in probes]
        first = bisect_right(ranges, join.start, key=lambda each: each[1])
        return probes[first:], [(max(start, join.start), stop) for start, stop in ranges[first:]]

    def _pairs(self, join: OpenJoin, found: list[Found]) -> list[Iterator[Batch]]:
        """For each pass. Its `unmatched` shrinks as they are read."""
        stage, evaluator = self._look_up(join.stage)[0], self._chain.evaluator
        return [
            stage.pairs(each.rows, _candidates(each.probes, rows, on), each.unmatched, evaluator(on), on)
            for each, rows, on in zip(join.passes, found, self._passes, strict=True)
        ]


def _candidates(probes: list[bytes], found: Found, on: Pass) -> Iterator[Candidates]:
    asking = enumerate(probes if found else ())
    return in_columns(((place, row) for place, probe in asking for row in found.get(probe, ())), on)


def _then_blanks(pairs: Iterator[Batch], waiting: Waiting, stage: LookUp) -> Iterator[Batch]:
    yield from pairs
    yield stage.with_blanks(waiting.rows, waiting.unmatched)
