"""`top_hits`: a small search in each bucket that is shown."""

from collections.abc import Sequence

import msgspec

from tidemill.search.aggregations.model import Aggregation
from tidemill.search.queries import showing
from tidemill.search.queries.selection import Hits
from tidemill.search.queries.sorting import BY_SCORE, parse_sort
from tidemill.search.queries.target import Target
from tidemill.search.refusals import whole_number
from tidemill.search.wildcards import source_filter
from tidemill.text import tree as t
from tidemill.values.json import Json

MAX_HITS = 100


class TopHits(Aggregation):
    OPTIONS = ("from", "size", "sort", *showing.MEMBERS)

    def __init__(self, name: str, kind: str, options: dict[str, Json], targets: Sequence[Target]) -> None:
        super().__init__(name, kind, options, targets)
        self._offset = whole_number(options.get("from", 0), "from", 0, MAX_HITS - 1)
        self._size = whole_number(options.get("size", 3), "size", 1, MAX_HITS - self._offset)
        sort = parse_sort(options.get("sort", []))
        self._sort = sort or [BY_SCORE]
        cut = source_filter(showing.source_option(options, [target.index for target in targets]))
        self._show = showing.Shower(options, cut, targets, is_sorted=bool(sort))

    def result(self, queries: list[t.Query]) -> tuple[dict[str, Json], int]:
        """For one query in each target. Also gives its size in bytes."""
        found = Hits(self.targets, queries, self._sort, prefers_index=True)
        shown, scores = [], []
        for hit in found.read(self._offset, self._size):
            shown.append(msgspec.Raw(self._show(hit)))
            scores.append(hit.score)
        total = {"value": found.count(), "relation": "eq"}
        best = max((score for score in scores if score is not None), default=None)
        return {"hits": {"total": total, "max_score": best, "hits": shown}}, sum(map(len, shown))
