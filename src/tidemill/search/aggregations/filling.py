"""Fills the buckets, from the outermost aggregation inwards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, product
from operator import itemgetter
from typing import TypeAlias

from tidemill.painless.errors import ElasticError
from tidemill.query.syntax import tree as s
from tidemill.search.aggregations.histograms import DateHistogram, Histogram
from tidemill.search.aggregations.metrics import Cardinality, Distribution, Metric, Statistic
from tidemill.search.aggregations.model import (
    MAX_BUCKETS,
    Aggregation,
    Bucket,
    Bucketing,
    Grouping,
    Key,
    Row,
    too_many_buckets,
)
from tidemill.search.aggregations.parsing import parse
from tidemill.search.aggregations.terms import Terms
from tidemill.search.aggregations.top_hits import TopHits
from tidemill.search.queries import lens
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_CANDIDATE_BUCKETS = 1_000_000
THINNED_FROM_BUCKETS = 100_000
# The engine is asked for at least this many terms, as having all of them saves counting the others.
FEWEST_LEADING_TERMS = 1000
MAX_TOP_HITS_BYTES = 100 << 20

Address: TypeAlias = tuple[Key, ...]
"""Of a bucket: its key, after those of the buckets around it."""
Found: TypeAlias = dict[Address, dict[Key, Bucket]]
"""An aggregation's buckets within each of its parent's."""
Columns: TypeAlias = Sequence[tuple[Sequence[s.Expr], Sequence[s.Expr]]]
"""For each metric: what it groups by, and what it aggregates."""
Group: TypeAlias = tuple[int, list[Iterable[Key]], list[Row]]
"""Its size, its keys at each level, and the values of both parts of each of the `Columns`."""

_COUNT = s.Aggregate("count")


class Aggregations:
    """Raises whatever is wrong with them when it is made. `run` blocks."""

    def __init__(self, written: Json, targets: Sequence[Target], *, typed_keys: bool) -> None:
        self.total: int | None = None
        """The number of matching documents, if it came out along the way."""
        self._root, self._typed_keys = parse(written, targets), typed_keys
        self._targets, self._statements = targets, [Statements(target, target.query) for target in targets]
        self._bucket_count = self._hit_bytes = 0
        self._counted_early: dict[Bucketing, Found] = {}
        everything = list(_walk(self._root))
        for statements in self._statements:
            statements.declare(field for each in everything for field in each.fields(statements.target))
            statements.prepare(query for each in everything for query in each.queries(statements.target))

    def run(self) -> dict[str, Json]:
        [result] = self._results([self._root], [()], [[] for _ in self._targets]).values()
        del result["doc_count"]
        return result

    def _results(
        self, path: list[Bucketing], parents: Sequence[Address], within: list[list[t.Query]]
    ) -> dict[Address, dict[str, Json]]:
        """Of the path's last aggregation. `within` has queries that narrow each target to the parents."""
        own = path[-1]
        found: Found = {address: {} for address in parents}
        metrics = [child for child in own.children if isinstance(child, Metric)]
        totals = self._gather(path, found, within) if parents and (metrics or own is not self._root) else {}
        chosen = {address: own.chosen(buckets) for address, buckets in found.items()}
        shown = {(*address, key): bucket for address, pairs in chosen.items() for key, bucket in pairs}
        self._bucket_count += len(shown)
        if self._bucket_count > MAX_BUCKETS + 1:
            raise too_many_buckets()
        keys = {address[-1] for address in shown}
        narrower = [
            [*outer, own.restriction(keys, t)] for outer, t in zip(within, self._targets, strict=True)
        ]
        for child in own.children:
            if isinstance(child, Bucketing):
                for address, result in self._results([*path, child], list(shown), narrower).items():
                    shown[address].results[child.name] = result
            elif isinstance(child, TopHits):
                for address, bucket in shown.items():
                    bucket.results[child.name] = self._top_hits(child, path, address)
        return {
            address: own.result(
                [(key, self._shown(own, bucket)) for key, bucket in pairs],
                totals.get(address, 0) - sum(bucket.count for _, bucket in pairs),
            )
            for address, pairs in chosen.items()
        }

    def _shown(self, own: Bucketing, bucket: Bucket) -> dict[str, Json]:
        shown: dict[str, Json] = {"doc_count": bucket.count}
        for child in own.children:
            if isinstance(child, Metric):
                result = child.shown(bucket.states.get(child.name) or child.start())
            else:
                result = bucket.results[child.name]
            name = f"{child.type_name}#{child.name}" if self._typed_keys else child.name
            shown[name] = result if child.meta is None else {"meta": child.meta, **result}
        return shown

    def _top_hits(self, top: TopHits, path: list[Bucketing], address: Address) -> dict[str, Json]:
        queries = [
            t.narrowed(
                target.query, *(each.query(key, target) for each, key in zip(path, address, strict=True))
            )
            for target in self._targets
        ]
        result, size = top.result(queries)
        self._hit_bytes += size
        if self._hit_bytes > MAX_TOP_HITS_BYTES:
            reason = f"[top_hits] may give {MAX_TOP_HITS_BYTES >> 20} MiB in all: ask for less of [_source]"
            raise ElasticError(reason, type="circuit_breaking_exception", status=400)
        return result

    def _gather(self, path: list[Bucketing], found: Found, within: list[list[t.Query]]) -> dict[Address, int]:
        """Counts and metrics. Gives the sum of the counts within each parent."""
        own = path[-1]
        passes = [
            _Pass(path, statements, outer) for statements, outer in zip(self._statements, within, strict=True)
        ]
        statistics = _statistics(own)
        is_outermost = len(path) <= 2
        others = None
        if isinstance(own, Terms):
            if not own.least:
                own.everywhere = self._all_terms(own)
            if is_outermost and len(passes) == 1:
                others = passes[0].leading_terms(own, found, statistics)
        inner = next((child for child in own.children if isinstance(child, Bucketing)), None)
        if (early := self._counted_early.pop(own, None)) is not None:
            found.update((address, early[address]) for address in found.keys() & early.keys())
        elif inner and is_outermost and isinstance(own, Histogram | DateHistogram) and not statistics:
            # A histogram shows nearly all its buckets, so nothing is saved by choosing them first.
            inner_found = self._counted_early[inner] = {}
            for each, statements, outer in zip(passes, self._statements, within, strict=True):
                each.count_with(_Pass([*path, inner], statements, outer), found, inner_found)
        elif others is None:
            for each in passes:
                each.count(found, statistics)
        if is_outermost and self.total is None:
            self.total = sum(each.documents for each in passes)
        for child in own.children:
            if isinstance(child, Distribution) and not (
                isinstance(child, Cardinality) and len(passes) == 1 and passes[0].count_distinct(found, child)
            ):
                for each in passes:
                    each.measure(found, child)
        return {
            address: (others or 0) + sum(b.count for b in buckets.values() if own.qualifies(b))
            for address, buckets in found.items()
        }

    def _all_terms(self, terms: Terms) -> set[Key]:
        found: Found = {(): {}}
        for target in self._targets:
            _Pass([terms], Statements(target, target.translate(target.index.filter)), []).count(found, [])
        return set(found[()])


def _statistics(aggregation: Aggregation) -> list[Statistic]:
    return [child for child in aggregation.children if isinstance(child, Statistic)]


def _walk(aggregation: Aggregation) -> Iterator[Aggregation]:
    yield aggregation
    for child in aggregation.children:
        yield from _walk(child)


class _Pass:
    """The statements of one aggregation in one index."""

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
        if statistics or not self._count_ranges(found):
            self._take(found, statistics, self._groups([each.columns(self._target) for each in statistics]))

    def _count_ranges(self, found: Found) -> bool:
        """An outermost date histogram may need no statement."""
        is_outermost = len(self._path) == 2
        if not (is_outermost and isinstance(self._own, DateHistogram)):
            return False
        is_alone = len(self._path[0].children) == 1 and not self._own.children
        if (counted := self._own.counted(self._statements, is_alone=is_alone)) is None:
            return False
        [buckets], (counts, self.documents) = found.values(), counted
        for key, count in counts.items():
            buckets.setdefault(key, Bucket()).count += count
        return True

    def count_with(self, inner: "_Pass", found: Found, inner_found: Found) -> None:
        """Counts this aggregation's buckets from the statement of one within it, and that one's too."""
        statistics = _statistics(inner._own)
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
        # Rows with arrays come first, so that one is seen if there are any.
        with_arrays = s.SortTerm(s.Call("ifmissing", (*arrays, s.Literal(None))), descending=True)
        selected, group = self._statement([*columns, (arrays, [])], order=[with_arrays, *order], limit=limit)
        rows = list(selected)
        if rows and any(rows[0][-len(arrays) :]):
            if len(rows) == limit:
                return None
            self._take(found, statistics, map(group, rows))
            return 0
        with_term = [row for row in rows if row[1] is not None]
        self._take(found, statistics, map(group, with_term[: terms.size]))
        self.documents, valued = (sum(row[0] for row in each) for each in (rows, with_term))
        if len(rows) == limit:
            [[self.documents, valued]] = self._statements.rows([_COUNT, s.Aggregate("count", (value,))])
        return valued - sum(bucket.count for buckets in found.values() for bucket in buckets.values())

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
