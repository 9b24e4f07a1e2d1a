"""Reads the `aggs` of a search."""

import re
from collections.abc import Iterator, Sequence

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.aggregations import metrics
from tidemill.search.aggregations.composite import Composite
from tidemill.search.aggregations.filters import Filter, Filters, Ranges
from tidemill.search.aggregations.histograms import DateHistogram, Histogram
from tidemill.search.aggregations.model import Aggregation, Bucketing
from tidemill.search.aggregations.terms import Terms
from tidemill.search.aggregations.top_hits import TopHits
from tidemill.search.queries.clauses import bad_query
from tidemill.search.queries.target import Target
from tidemill.search.refusals import members
from tidemill.values.json import Json

MAX_DEPTH = 10
MAX_AGGREGATIONS = 1000

KINDS: dict[str, type[Aggregation]] = {
    "terms": Terms,
    "histogram": Histogram,
    "date_histogram": DateHistogram,
    "composite": Composite,
    "filters": Filters,
    **dict.fromkeys(("filter", "missing"), Filter),
    **dict.fromkeys(("range", "date_range"), Ranges),
    **dict.fromkeys(("min", "max", "sum", "avg", "stats", "value_count"), metrics.Statistic),
    "extended_stats": metrics.ExtendedStatistic,
    "cardinality": metrics.Cardinality,
    "percentiles": metrics.Percentiles,
    "median_absolute_deviation": metrics.MedianDeviation,
    "top_hits": TopHits,
}


def parse(written: Json, targets: Sequence[Target]) -> Bucketing:
    """All of them, as the children of one bucket."""
    root, budget = Filter("", "filter", {}, targets), iter(range(MAX_AGGREGATIONS))
    root.children = [_one(name, each, targets, 1, budget) for name, each in members(written, "aggs").items()]
    return root


def _one(
    name: str, written: Json, targets: Sequence[Target], depth: int, budget: Iterator[int]
) -> Aggregation:
    if depth > MAX_DEPTH or next(budget, None) is None:
        raise bad_query(
            f"a search may have {MAX_AGGREGATIONS} aggregations, nested {MAX_DEPTH} deep, at most"
        )
    if re.search(r"[\[\]>]", name):
        raise bad_query(f"Invalid aggregation name [{name}]: it may not contain '[', ']' or '>'")
    rest = dict(members(written, name))
    meta, below = (
        rest.pop("meta", None),
        members(rest.pop("aggs", None) or rest.pop("aggregations", {}), "aggs"),
    )
    if len(rest) != 1:
        raise bad_query(f"the aggregation [{name}] needs exactly one type, and has {list(rest)}")
    [(kind, options)] = rest.items()
    if kind not in KINDS:
        raise bad_query(f"unknown or unsupported aggregation [{kind}]; Tidemill has {sorted(KINDS)}")
    make = KINDS[kind]
    try:
        aggregation = make(name, kind, members(options, kind, make.OPTIONS or None), targets)
    except ValueError as error:
        raise IllegalArgumentError(f"the [{kind}] aggregation [{name}] is not valid: {error}") from None
    if below and not isinstance(aggregation, Bucketing):
        raise bad_query(f"Aggregator [{name}] of type [{kind}] cannot accept sub-aggregations")
    aggregation.meta = meta
    aggregation.children = [_one(child, each, targets, depth + 1, budget) for child, each in below.items()]
    return aggregation
