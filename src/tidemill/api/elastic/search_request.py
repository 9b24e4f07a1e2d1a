"""Reads a search's request, and runs it to a page of its reply."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from tidemill.api.elastic.documents import milliseconds_since
from tidemill.api.elastic.indices import shards
from tidemill.api.elastic.protocol import Call
from tidemill.api.elastic.search_replies import Page
from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.aggregations.filling import Aggregations
from tidemill.search.indices import settings
from tidemill.search.indices.directory import Index
from tidemill.search.queries import showing
from tidemill.search.queries.matching import non_negative
from tidemill.search.queries.scrolls import SPOOL_MEMORY_BYTES, PointInTime, ScrollSpace, Spool
from tidemill.search.queries.selection import Hit, Selection
from tidemill.search.queries.sorting import BY_SCORE, DOC, SHARD_DOC, SortKey, parse_sort
from tidemill.search.queries.target import Search
from tidemill.search.refusals import flag, invalid_request, members, unsupported, whole_number
from tidemill.search.units import seconds_in
from tidemill.values.json import Json

DEFAULT_SIZE = 10
COUNTED_HITS = 10_000

QUERY_STRING_PARAMETERS = "q df default_operator analyzer analyze_wildcard lenient"
IN_BODY_OR_QUERY = (
    *("from", "size", "track_total_hits", "track_scores", "version", "seq_no_primary_term", "timeout"),
)
LISTS_IN_QUERY = ("stored_fields", "docvalue_fields")

_MEMBERS = (
    *("query", "post_filter", "min_score", "sort", "search_after", "pit", "aggs", "aggregations", "stats"),
    *IN_BODY_OR_QUERY,
    *showing.MEMBERS,
)
# Clients send these switched off, or empty.
_UNSUPPORTED = (
    *("rescore", "knn", "rank", "retriever", "explain", "profile", "indices_boost", "collapse", "suggest"),
    *("slice", "terminate_after", "runtime_mappings"),
)


def query_in(parameters: Mapping[str, str], body: dict[str, Json]) -> Json:
    """The parameter `q` takes the place of the body's query."""
    if "q" not in parameters:
        return body.get("query")
    names = {name: name for name in QUERY_STRING_PARAMETERS.split()} | {"q": "query", "df": "default_field"}
    return {
        "query_string": {option: parameters[name] for name, option in names.items() if name in parameters}
    }


def timeout_in(options: Mapping[str, Json]) -> float | None:
    if str(written := options.get("timeout", "-1")) in ("-1", "-1ms"):
        return None
    if (seconds := seconds_in(written)) is None:
        raise IllegalArgumentError(f"[timeout] must be a time such as 500ms or 30s, not [{written}]")
    return seconds


def with_parameters(body: Json, call: Call) -> dict[str, Json]:
    """The body, with the query parameters that mean the same folded in."""
    options, given = dict(members(body, "search")), call.query
    for name in _UNSUPPORTED:
        if options.pop(name, None):
            raise unsupported(f"[{name}] in a search")
    members(options, "search", _MEMBERS)
    if "sort" in given:
        pairs = (text.partition(":") for text in given["sort"].split(","))
        options["sort"] = [{name: order} if order else name for name, _, order in pairs]
    options |= {name: given[name] for name in IN_BODY_OR_QUERY if name in given}
    options |= {name: given[name].split(",") for name in LISTS_IN_QUERY if name in given}
    return options | {"query": query_in(given, options)}


@dataclass
class Outcome:
    hits: Spool[bytes]
    max_score: float | None
    total: Json
    aggregations: Json


class SearchRequest:
    def __init__(
        self,
        options: dict[str, Json],
        call: Call,
        indices: list[Index],
        moment: PointInTime | None = None,
        *,
        scroll_space: ScrollSpace | None = None,
    ) -> None:
        self.started, self._options = time.monotonic(), options
        self._scrolls, self._space, self._user = scroll_space is not None, scroll_space, call.principal.name
        self.offset = whole_number(options.get("from", 0), "from")
        self.size = whole_number(options.get("size", DEFAULT_SIZE), "size")
        self._check_paging(indices)
        self._typed_keys, self._total_as_number = call.flag("typed_keys"), call.flag("rest_total_hits_as_int")
        self._cut = call.source_filter(showing.source_option(options, indices))
        tracked = options.get("track_total_hits", True if self._total_as_number else COUNTED_HITS)
        self._most_counted: int | None = 0 if tracked in (False, "false", -1, "-1") else None
        self._is_counted = self._most_counted is None
        if self._is_counted and tracked is not True and tracked != "true":
            self._most_counted = whole_number(tracked, "track_total_hits")
        written = parse_sort(options.get("sort") or [])
        self._is_sorted = bool(written) and (
            written != [BY_SCORE] or bool(moment) or "search_after" in options
        )
        sort, after = self._order(written, options.get("search_after"), is_frozen=bool(moment))
        self.search = Search(
            indices,
            options["query"],
            sort,
            after,
            options.get("post_filter"),
            non_negative(options["min_score"], "min_score") if "min_score" in options else None,
            flag(options.get("track_scores", False), "track_scores"),
            timeout_in(options),
            moment.snapshots if moment else {},
        )

    def _check_paging(self, indices: list[Index]) -> None:
        end = self.offset + self.size
        for index in indices:
            if end > (window := settings.number(index.shape.settings, settings.RESULT_WINDOW)):
                raise IllegalArgumentError(
                    f"Result window is too large, from + size must be at most [{window}] but was "
                    f"[{end}]. Use scroll or search_after, or raise [{settings.RESULT_WINDOW}]."
                )
        if self._options.get("search_after") is not None and (self.offset or self._scrolls):
            raise invalid_request("[search_after] cannot be used with [from] or [scroll]")
        if self._scrolls and (self.offset or not self.size):
            raise invalid_request("a scroll must have a [size] above 0, and no [from]")

    def _order(self, written: list[SortKey], after: Json, *, is_frozen: bool) -> tuple[list[SortKey], Json]:
        if after is not None and not written:
            raise IllegalArgumentError("[search_after] needs a [sort]")
        if self._scrolls and written == [SortKey(DOC, descending=False)]:
            self._is_sorted = False  # a scroll visits each document once anyway, which is all that this asks
            return [], None
        lacks_tie_breaker = written and all(key.name != SHARD_DOC for key in written)
        if is_frozen and lacks_tie_breaker and not (isinstance(after, list) and len(after) == len(written)):
            return [*written, SortKey(SHARD_DOC, descending=False)], after
        return written or ([BY_SCORE] if self.size else []), after

    def run(self, selection: Selection) -> Outcome:
        """It blocks."""
        options, targets = self._options, selection.targets
        written = options.get("aggs") or options.get("aggregations")
        aggregations = Aggregations(written, targets, typed_keys=self._typed_keys) if written else None
        show = showing.Shower(options, self._cut, targets, is_sorted=self._is_sorted)
        found, max_score = selection.hits(), None

        def shown(hits: Iterator[Hit]) -> Iterator[bytes]:
            nonlocal max_score
            for hit in hits:
                if hit.score is not None and (not self._is_sorted or self.search.track_scores):
                    max_score = max(hit.score, max_score or 0.0)
                yield show(hit)

        most = self._most_counted
        if self._space:
            charge = partial(self._space.charge, self._user)
            spool = Spool(shown(found.read()), bytes, SPOOL_MEMORY_BYTES // 16, charge)
        else:
            spool = Spool(shown(found.read(self.offset, self.size)), bytes)
        results = aggregations.run() if aggregations else None
        is_at_end = spool.total < self.size and (spool.total or not self.offset) and not self.search.after
        if self._scrolls:
            return Outcome(spool, max_score, {"value": spool.total, "relation": "eq"}, results)
        if not self._is_counted:
            return Outcome(spool, max_score, None, results)
        if is_at_end:
            count = self.offset + spool.total
        elif aggregations and aggregations.total is not None and self.search.post_filter is None:
            count = aggregations.total
        else:
            count = found.count(None if most is None else most + 1)
        total = (
            {"value": most, "relation": "gte"}
            if most is not None and count > most
            else {"value": count, "relation": "eq"}
        )
        return Outcome(spool, max_score, total, results)

    def page(self, outcome: Outcome | None) -> Page:
        """Without an outcome, the search ran out of time."""
        is_late = outcome is None
        outcome = outcome or Outcome(Spool((), bytes), None, {"value": 0, "relation": "gte"}, None)
        page = page_of(outcome, self.size, len(self.search.indices), self.started, self._total_as_number)
        return replace(page, head=page.head | {"timed_out": is_late})


def page_of(outcome: Outcome, size: int, shard_count: int, started: float, total_as_number: bool) -> Page:
    total = (outcome.total or {"value": -1})["value"] if total_as_number else outcome.total
    head = {
        "took": milliseconds_since(started),
        "timed_out": False,
        "_shards": shards(shard_count),
        "hits": ({} if total is None else {"total": total}) | {"max_score": outcome.max_score},
    }
    more = {} if outcome.aggregations is None else {"aggregations": outcome.aggregations}
    return Page(head | more, outcome.hits, size)
