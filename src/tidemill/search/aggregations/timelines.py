"""The counts of a date histogram are those of ranges, which a text index gives without a statement.

It also gives them for each value of a keyword that has few, as in a chart of a log's lines by level.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tidemill.search.aggregations.histograms import DateHistogram
from tidemill.search.aggregations.model import Address, Bucketing, Key
from tidemill.search.aggregations.terms import Terms
from tidemill.search.queries.statements import Statements
from tidemill.text import tree as t


class Counted(NamedTuple):
    buckets: dict[Address, dict[Key, int]]  # within each parent
    documents: int  # all that match, if the aggregation is outermost


def counted(path: Sequence[Bucketing], statements: Statements, *, is_alone: bool) -> Counted | None:
    """The buckets of the path's last aggregation, or None if they take a statement."""
    histogram = next((each for each in path if isinstance(each, DateHistogram)), None)
    terms = next((each for each in path if isinstance(each, Terms)), None)
    if histogram is None or len(path) != (3 if terms else 2):
        return None
    target = statements.target
    read = [each.values for each in (histogram, terms) if each]
    date, *keywords = fields = [values.field(target) for values in read]
    if date.kind != "date" or any(values.missing is not None for values in read):
        return None
    if any(field.type != "keyword" or field.constant is not None for field in keywords):
        return None
    if (matches := statements.indexed(fields, is_alone=is_alone)) is None:
        return None
    if terms is None:
        counts = histogram.counted(matches, target, None)
        return None if counts is None else Counted({(0,): counts}, matches.count())
    if (values := target.snapshot().layout.keywords_of(keywords[0])) is None:
        return None
    buckets = defaultdict[Address, dict[Key, int]](dict)
    for value in values:
        if terms.key_of(value) is None:
            continue
        if (counts := histogram.counted(matches, target, t.Term(keywords[0], value))) is None:
            return None
        if path[-1] is histogram:
            buckets[0, value] = counts
        else:
            for start, count in counts.items():
                buckets[0, start][value] = count
    return Counted(buckets, 0)
