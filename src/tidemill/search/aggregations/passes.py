"""Counts and measures the buckets of one aggregation in one index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise, product
from operator import itemgetter
from typing import TypeAlias

from tidemill.query.syntax import tree as s
from tidemill.search.aggregations import timelines
from tidemill.search.aggregations.metrics import Cardinality, Distribution, Statistic
from tidemill.search.aggregations.model import (
    Address,
    Aggregation,
    Bucket,
    Bucketing,
    Grouping,
    Key,
    Row,
    too_many_buckets,
)
from tidemill.search.aggregations.terms import Terms
from tidemill.search.queries import lens
from tidemill.search.queries.statements import Statements
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_CANDIDATE_BUCKETS = 1_000_000
THINNED_FROM_BUCKETS = 100_000
# The engine is asked for at least this many terms, as having all of them saves counting the others.
FEWEST_LEADING_TERMS = 1000

Found: TypeAlias = dict[Address, dict[Key, Bucket]]
"""An aggregation's buckets within each of its parent's."""
Columns: TypeAlias = Sequence[tuple[Sequence[s.Expr], Sequence[s.Expr]]]
"""For each metric: what it groups by, and what it aggregates."""
Group: TypeAlias = tuple[int, list[Iterable[Key]], list[Row]]
"""Its size, its keys at each level, and the values of both parts of each of the `Columns`."""

_COUNT = s.Aggregate("count")


def statistics_of(aggregation: Aggregation) -> list[Statistic]:
    return [child for child in aggregation.children if isinstance(child, Statistic)]


def _is_chain(path: list[Bucketing]) -> bool:
    """Whether the search has no aggregations but these."""
    return sum(len(each.children) for each in path) == len(path) - 1


class Pass:
    def __init__(self, path: list[Bucketing], statements: Statements, within: list[t.Query]) -> None:
        self.documents = self._created = 0
        self._own, self._statements, self._target = path[-1], statements, statements.target
        self._statements.declare(self._own.fields(self._target))
        self._path, self._within = path, within

    @cached_property
    def _groupings(self) -> list[Grouping]:
        return [each.grouping(self._statements) for each in self._path]

    def _statement(self, columns: Columns, **cut: Json) -> tuple[Iterator[Row], Callable[[Row], Group]]:
        """Its rows, which start with the size of their group and its keys, and the way to read one."""
        parts = [
            *(each.expressions for each in self._groupings),
            *(part for pair in columns for part in pair),
        ]
        slices = [slice(*ends) for ends in pairwise(accumulate(map(len, parts), initial=1))]
        keys = [key for each in self._groupings for key in each.expressions]
        keys += [key for more, _ in columns for key in more]
        results = [_COUNT, *(expression for part in parts for expression in part)]
        levels = list(zip((each.keys for each in self._groupings), slices, strict=False))
        rest = slices[len(levels) :]
        where = [self._statements.condition(query) for query in self._within]

        def group(row: Row) -> Group:
            return row[0], [read(row[part]) for read, part in levels], [row[part] for part in rest]

        return filter(itemgetter(0), self._statements.rows(results, where=where, grouping=keys, **cut)), group

    def _groups(self, columns: Columns) -> Iterator[Group]:
        rows, group = self._statement(columns)
        return map(group, rows)

    def _buckets(self, found: Found, keys: list[Iterable[Key]], *, creating: bool) -> Iterator[Bucket]:
        *outer, own = keys
        own = list(own)
        for address in product(*outer):
            if (buckets := found.get(address)) is not None:
                for key in own:
                    if creating and key not in buckets:
                        self._make_room(buckets)
                        buckets[key] = Bucket()
                    if key in buckets:
                        yield buckets[key]

    def _make_room(self, buckets: dict[Key, Bucket]) -> None:
        self._created += 1
        if self._created % THINNED_FROM_BUCKETS == 0:
            self._target.reading.check()
            before = len(buckets)
            self._own.thin_out(buckets)
            self._created -= before - len(buckets)
        if self._created > MAX_CANDIDATE_BUCKETS:
            raise too_many_buckets(
                f"[{self._own.name}] has more than {MAX_CANDIDATE_BUCKETS} buckets to choose from: "
                "narrow the query, or page through them with [composite]"
            )

    def _add(
        self, bucket: Bucket, metrics: Sequence[Statistic | Distribution], size: int, values: list[Row]
    ) -> None:
        for number, metric in enumerate(metrics):
            if metric.name not in bucket.states:
                bucket.states[metric.name] = metric.start()
            metric.add(bucket.states[metric.name], self._target, size, *values[2 * number : 2 * number + 2])

    def count(self, found: Found, statistics: Sequence[Statistic]) -> None:
        is_alone = len(self._path) == 2 and _is_chain(self._path)
        if not statistics and (counted := timelines.counted(self._path, self._statements, is_alone=is_alone)):
            self._take_counted(found, counted)
        else:
            self._take(found, statistics, self._groups([each.columns(self._target) for each in statistics]))

    def _take_counted(self, found: Found, counted: timelines.Counted) -> None:
        self.documents = counted.documents
        for address in found.keys() & counted.buckets.keys():
            buckets = found[address]
            for key, count in counted.buckets[address].items():
                if key in buckets:
                    buckets[key].count += count
                else:
                    self._make_room(buckets)
                    buckets[key] = Bucket(count)

    def count_with(self, inner: "Pass", found: Found, inner_found: Found) -> None:
        """Counts this aggregation's buckets from the statement of one within it, and that one's too."""
        statistics = statistics_of(inner._own)
        counted = partial(timelines.counted, statements=self._statements, is_alone=_is_chain(inner._path))
        if not statistics and (within := counted(inner._path)) and (own := counted(self._path)):
            self._take_counted(found, own)
            inner_found.update((address, {}) for address in within.buckets.keys() - inner_found.keys())
            inner._take_counted(inner_found, within)
            return
        for size, keys, values in inner._groups([each.columns(self._target) for each in statistics]):
            self._take(found, [], [(size, keys[:-1], [])])
            for address in product(*keys[:-1]):
                inner_found.setdefault(address, {})
            inner._take(inner_found, statistics, [(size, keys, values)])

    def _take(self, found: Found, statistics: Sequence[Statistic], groups: Iterable[Group]) -> None:
        for size, keys, values in groups:
            self.documents += size
            for bucket in self._buckets(found, keys, creating=True):
                bucket.count += size
                if statistics:
                    self._add(bucket, statistics, size, values)

    def measure(self, found: Found, metric: Distribution) -> None:
        for size, keys, values in self._groups([metric.columns(self._target)]):
            for bucket in self._buckets(found, keys, creating=False):
                self._add(bucket, [metric], size, values)

    def leading_terms(self, terms: Terms, found: Found, statistics: Sequence[Statistic]) -> int | None:
        """Has the engine pick the first terms, and gives how many documents have another.

        Gives None, and does nothing, unless each bucket is one row. Arrays spread a bucket over several.
        """
        value, several = self._groupings[-1].expressions
        if (order := terms.leading_order(value)) is None or not self._statements.is_in_one_part:
            return None
        columns = [each.columns(self._target) for each in statistics]
        arrays = list(dict.fromkeys([several, *(key for keys, _ in columns for key in keys)]))
        limit = max(terms.size + 2, FEWEST_LEADING_TERMS)
        selected, group = self._statement([*columns, (arrays, [])], order=order, limit=limit)
        rows = list(selected)
        with_term = [row for row in rows if row[1] is not None]
        if len(rows) == limit:
            counts = [s.Aggregate("count", (each,)) for each in (value, *arrays)]
            [[documents, valued, *with_arrays]] = self._statements.rows([_COUNT, *counts])
            if any(with_arrays):
                return None
        elif any(any(map(itemgetter(place), rows)) for place in range(-len(arrays), 0)):
            self._take(found, statistics, map(group, rows))
            return 0
        else:
            documents, valued = (sum(map(itemgetter(0), each)) for each in (rows, with_term))
        self._take(found, statistics, map(group, with_term[: terms.size]))
        self.documents = documents
        return int(valued) - sum(bucket.count for buckets in found.values() for bucket in buckets.values())

    def count_distinct(self, found: Found, metric: Cardinality) -> bool:
        """Has the engine count the values, which says nothing of a bucket that is made of several rows."""
        field = metric.values.field(self._target)
        if metric.values.missing is not None or field.kind == "date_nanos":
            return False
        columns = (
            [lens.several_as_text(field)],
            [s.Aggregate("count", (lens.single(field),), distinct=True)],
        )
        counts: dict[int, tuple[Bucket, int]] = {}
        for _, keys, ([several], [count]) in self._groups([columns]):
            for bucket in self._buckets(found, keys, creating=False):
                if several is not None or id(bucket) in counts:
                    return False
                counts[id(bucket)] = bucket, count
        for bucket, count in counts.values():
            bucket.states[metric.name] = metric.start()
            bucket.states[metric.name].counted = count
        return True
