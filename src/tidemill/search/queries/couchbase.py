"""From the query language of Couchbase's Search service to the query tree."""

from dataclasses import dataclass, replace
from typing import Self

from tidemill.search.indices.field_types import read_text
from tidemill.search.queries.clauses import MAX_CLAUSES, Clauses, Fuzziness, bad_query, too_many_clauses
from tidemill.search.queries.matching import Manner, Matcher, non_negative
from tidemill.search.queries.query_string import MAX_NESTING, parse_query_string
from tidemill.search.queries.sorting import BY_SCORE, SortKey
from tidemill.search.refusals import flag, members, texts, unsupported, whole_number
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.values.json import Json

# A query's kind is that of the first of these members that it has. Each may come with the others named.
_KINDS = {
    "match": ("operator", "analyzer", "fuzziness", "prefix_length"),
    "match_phrase": ("analyzer",),
    "terms": (),
    "term": ("fuzziness", "prefix_length"),
    **dict.fromkeys(("prefix", "regexp", "wildcard", "bool", "cidr", "query", "ids", "conjuncts"), ()),
    **dict.fromkeys(("match_all", "match_none"), ()),
    "disjuncts": ("min",),
    **dict.fromkeys(("must", "should", "must_not"), ("must", "should", "must_not")),
    **dict.fromkeys(("min", "max"), ("min", "max", "inclusive_min", "inclusive_max")),
    **dict.fromkeys(("start", "end"), ("start", "end", "inclusive_start", "inclusive_end")),
}
_ANALYZERS = {
    "en": "english",
    "fr": "french",
    "de": "german",
    "es": "spanish",
    "it": "italian",
    "pt": "portuguese",
    "nl": "dutch",
    "da": "danish",
    "fi": "finnish",
    "hu": "hungarian",
    "no": "norwegian",
    "ru": "russian",
    "sv": "swedish",
}
# `ctl` and `timeout` ask for consistency and a deadline, which the statement has.
_REQUEST_MEMBERS = (
    "query",
    "size",
    "limit",
    "from",
    "offset",
    "skip",
    "sort",
    "fields",
    "score",
    "ctl",
    "timeout",
)
_UNSUPPORTED = ("highlight", "facets", "explain", "includeLocations", "knn", "search_after", "search_before")


@dataclass(frozen=True)
class Request:
    """A query string, a query, or an object with a `query` and what to do with its hits."""

    query: Json
    field: str | None  # for the queries that name none
    offset: int = 0
    size: int | None = None
    sort: tuple[SortKey, ...] = ()
    fields: tuple[str, ...] = ()

    @classmethod
    def parse(cls, written: Json, field: str | None) -> Self:
        if isinstance(written, str):
            return cls({"query": written}, field)
        if not isinstance(members(written, "search").get("query"), dict):
            return cls(written, field)
        for name in _UNSUPPORTED:
            if written.get(name):
                raise unsupported(f"[{name}] in a search request")
        members(written, "search", _REQUEST_MEMBERS + _UNSUPPORTED)
        size = written.get("size", written.get("limit"))
        offset = whole_number(written.get("from", written.get("offset", written.get("skip", 0))), "from")
        listed = written.get("sort") or []
        sort = tuple(map(_sort_key, listed if isinstance(listed, list) else [listed]))
        return cls(
            written["query"],
            field,
            offset,
            None if size is None else whole_number(size, "size"),
            sort or ((BY_SCORE,) if size is not None or offset else ()),
            tuple(texts(written.get("fields") or [], "fields")),
        )

    def translate(self, clauses: Clauses) -> t.Query:
        try:
            return _Translation(clauses, self.field).query(self.query, 0)
        except ValueError as error:
            raise bad_query(str(error)) from None


def _sort_key(written: Json) -> SortKey:
    if isinstance(written, str):
        return SortKey.parse(written.removeprefix("-"), "desc" if written.startswith("-") else "asc")
    members(written, "sort", ("by", "field", "desc", "mode", "missing", "type"))
    name = {"id": "_id", "score": "_score", "field": written.get("field")}.get(str(written.get("by")))
    if not isinstance(name, str):
        raise bad_query("a sort must be [by] id, score, or a field that it names")
    options = {
        "order": "desc" if written.get("desc") else "asc",
        "missing": f"_{written.get('missing', 'last')}",
    }
    return SortKey.parse(
        name, options | ({"mode": written["mode"]} if written.get("mode") in ("min", "max") else {})
    )


class _Translation:
    def __init__(self, clauses: Clauses, field: str | None) -> None:
        self._clauses, self._field, self._count = clauses, field, 0

    def query(self, written: Json, depth: int) -> t.Query:
        self._count += 1
        if depth > MAX_NESTING or self._count > MAX_CLAUSES:
            raise too_many_clauses(MAX_CLAUSES)
        given = {
            name: value
            for name, value in members(written, "query").items()
            if value is not None or name in ("match_all", "match_none")
        }
        if (kind := next((name for name in _KINDS if name in given), None)) is None:
            raise bad_query(f"unknown or unsupported query {sorted(given)}; Tidemill has {list(_KINDS)}")
        members(given, kind, (kind, "field", "boost", *_KINDS[kind]))
        query = self._compound(kind, given, depth + 1) or self._simple(kind, given) or t.NOTHING
        return t.boosted(query, non_negative(given.get("boost", 1), "boost"))

    def _each(self, listed: Json, depth: int) -> tuple[t.Query, ...]:
        if not isinstance(listed, list):
            raise bad_query("[conjuncts] and [disjuncts] must be lists")
        return tuple(self.query(each, depth) for each in listed)

    def _compound(self, kind: str, given: dict[str, Json], depth: int) -> t.Query | None:
        match kind:
            case "conjuncts":
                return t.Bool(must=parts) if (parts := self._each(given[kind], depth)) else t.NOTHING
            case "disjuncts":
                return t.either(
                    self._each(given[kind], depth), max(whole_number(given.get("min", 0), "min"), 1)
                )
            case "must" | "should" | "must_not":
                must, should, must_not = (
                    (self.query(given[name], depth),) if name in given else () for name in _KINDS[kind]
                )
                is_needed = should and (not must or given["should"].get("min"))
                return t.Bool(must, (), should, must_not, 1 if is_needed else 0)
            case "match_all" | "match_none":
                return t.EVERYTHING if kind == "match_all" else t.NOTHING
            case "ids":
                return self._clauses.terms("_id", texts(given[kind], kind))
        return None

    def _simple(self, kind: str, given: dict[str, Json]) -> t.Query | None:
        clauses, value = self._clauses, given[kind]
        field = read_text(given.get("field") or self._field or "_all")
        field = "*" if field == "_all" else field
        if kind == "query":
            return parse_query_string(clauses, read_text(value), {"default_field": field})
        analyzer = read_text(given["analyzer"]) if given.get("analyzer") else None
        fuzziness = Fuzziness(
            given.get("fuzziness", 0), whole_number(given.get("prefix_length", 0), "prefix_length")
        )
        manner = Manner(
            needs_all=str(given.get("operator")).lower() in ("and", "1"),
            fuzziness=fuzziness if fuzziness.edits else None,
            analyzer=_ANALYZERS.get(analyzer or "", analyzer),
        )
        matcher = Matcher(clauses, [field], manner)
        match kind:
            case "match":
                across = replace(matcher.manner, type="cross_fields")
                return matcher.match(value, across if field == "*" and not manner.fuzziness else None)
            case "match_phrase":
                return matcher.match(value, replace(matcher.manner, type="phrase"))
            case "terms":
                return matcher.match(
                    " ".join(texts(value, kind)),
                    replace(matcher.manner, type="phrase", analyzer="whitespace"),
                )
            case "term":
                return matcher.each(lambda name: clauses.fuzzy(name, read_text(value), fuzziness))
            case "prefix":
                return matcher.each(lambda name: clauses.prefix(name, read_text(value)))
            case "wildcard":
                return matcher.each(lambda name: clauses.wildcard(name, read_text(value)))
            case "regexp":
                regex = patterns.lucene(read_text(value), "NONE")
                return matcher.each(
                    lambda name: clauses.pattern(clauses.textual(name, "regular expressions"), regex)
                )
            case "bool":
                return matcher.each(lambda name: clauses.terms(name, [flag(value, kind)]))
            case "cidr":
                if clauses.schema.find(field).kind != "ip":
                    raise ValueError(f"[cidr] needs a field that is mapped as an ip, which [{field}] is not")
                return clauses.term(field, value)
        low, high = _KINDS[kind][:2]
        bounds = {
            "gte" if given.get(f"inclusive_{low}", True) else "gt": given.get(low),
            "lte" if given.get(f"inclusive_{high}", False) else "lt": given.get(high),
        }
        return matcher.each(lambda name: clauses.range(name, bounds))
