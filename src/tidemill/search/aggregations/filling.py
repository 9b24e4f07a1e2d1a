"""Fills the buckets, from the outermost aggregation inwards."""

from collections.abc import Iterator, Sequence

from tidemill.painless.errors import ElasticError
from tidemill.search.aggregations.histograms import DateHistogram, Histogram
from tidemill.search.aggregations.metrics import Cardinality, Distribution, Metric
from tidemill.search.aggregations.model import (
    MAX_BUCKETS,
    Address,
    Aggregation,
    Bucket,
    Bucketing,
    Key,
    too_many_buckets,
)
from tidemill.search.aggregations.parsing import parse
from tidemill.search.aggregations.passes import Found, Pass, statistics_of
from tidemill.search.aggregations.terms import Terms
from tidemill.search.aggregations.top_hits import TopHits
from tidemill.search.queries.statements import Statements
from tidemill.search.queries.target import Target
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_TOP_HITS_BYTES = 100 << 20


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
            Pass(path, statements, outer) for statements, outer in zip(self._statements, within, strict=True)
        ]
        statistics = statistics_of(own)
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
                each.count_with(Pass([*path, inner], statements, outer), found, inner_found)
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
            Pass([terms], Statements(target, target.translate(target.index.filter)), []).count(found, [])
        return set(found[()])


def _walk(aggregation: Aggregation) -> Iterator[Aggregation]:
    yield aggregation
    for child in aggregation.children:
        yield from _walk(child)
