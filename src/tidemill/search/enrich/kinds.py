"""Which matcher serves each kind of policy."""

from tidemill.search.enrich.matchers import ExactMatcher, Matcher, RangeMatcher
from tidemill.search.enrich.policy import EnrichTable


def matcher_for(table: EnrichTable) -> Matcher:
    if table.policy.kind == "geo_match":
        from tidemill.search.enrich.shape_matcher import ShapeMatcher  # Shapely is slow to load

        return ShapeMatcher(table)
    return ExactMatcher(table) if table.policy.kind == "match" else RangeMatcher(table)
