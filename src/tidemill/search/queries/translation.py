"""From Elasticsearch's query language to the query tree."""

from collections.abc import Callable, Iterable
from typing import get_args

from tidemill.painless.errors import ElasticError
from tidemill.search.indices.field_types import read_text
from tidemill.search.queries import query_string, simple_query_string
from tidemill.search.queries.clauses import BOUNDS, MAX_CLAUSES, Clauses, bad_query, minimum
from tidemill.search.queries.matching import Manner, Matcher, fuzziness_in, non_negative
from tidemill.search.queries.query_string import MAX_NESTING
from tidemill.search.queries.schema import Schema
from tidemill.search.refusals import flag, members, unsupported
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.values.json import Json

_OCCURRENCES = ("must", "filter", "should", "must_not")
_FUZZY_OPTIONS = ("fuzziness", "prefix_length", "max_expansions", "fuzzy_transpositions")
_ANALYSIS_OPTIONS = ("analyzer", "zero_terms_query")
_MATCH_OPTIONS = (
    *_ANALYSIS_OPTIONS,
    *_FUZZY_OPTIONS,
    *("operator", "minimum_should_match", "lenient", "auto_generate_synonyms_phrase_query"),
)
# The one member of these is a field, which may itself be called "boost". Each has its main option first.
_ON_FIELD = {
    "term": ("value", "case_insensitive"),
    "prefix": ("value", "case_insensitive"),
    "wildcard": ("value", "case_insensitive"),
    "regexp": ("value", "case_insensitive", "flags", "max_determinized_states"),
    "fuzzy": ("value", "transpositions", *_FUZZY_OPTIONS),
    "match": ("query", *_MATCH_OPTIONS),
    "match_bool_prefix": ("query", *_MATCH_OPTIONS),
    "match_phrase": ("query", "slop", *_ANALYSIS_OPTIONS),
    "match_phrase_prefix": ("query", "slop", "max_expansions", *_ANALYSIS_OPTIONS),
}


def failed(kind: str, error: ValueError) -> ElasticError:
    return ElasticError(
        f"failed to create the [{kind}] query: {error}", type="query_shard_exception", status=400
    )


def translate(query: Json, schema: Schema, paths: Callable[[], Iterable[str]] = tuple) -> t.Query:
    """`paths` gives those that documents have, and is called only for a pattern of names.

    A query in another syntax comes as the function that translates it.
    """
    if query is None:
        return t.EVERYTHING
    clauses = Clauses(schema, paths)
    tree: t.Query = query(clauses) if callable(query) else _Translation(clauses).query(query)
    return tree


class _Translation:
    def __init__(self, clauses: Clauses) -> None:
        self._clauses = clauses
        self._count = self._depth = 0

    def query(self, query: Json) -> t.Query:
        if not isinstance(query, dict) or len(query) != 1:
            raise bad_query("a query must be an object with exactly one member")
        [(kind, body)] = query.items()
        if kind not in _QUERIES and kind not in _ON_FIELD:
            known = sorted([*_QUERIES, *_ON_FIELD])
            raise bad_query(f"unknown or unsupported query [{kind}]; Tidemill has {known}")
        self._count += 1
        self._depth += 1
        if self._depth > MAX_NESTING or self._count > MAX_CLAUSES:
            raise bad_query(f"a query may have {MAX_CLAUSES} clauses, nested {MAX_NESTING} deep, at most")
        try:
            body = dict(members(body, kind))
            if kind in _ON_FIELD:
                return self._on_field(kind, body)
            boost = 1 if isinstance(body.get("boost"), dict | list) else body.pop("boost", 1)
            return t.boosted(_QUERIES[kind](self, body), non_negative(boost, "boost"))
        except ValueError as error:
            raise failed(kind, error) from None
        finally:
            self._depth -= 1

    def _each(self, queries: Json) -> tuple[t.Query, ...]:
        listed = queries if isinstance(queries, list) else [] if queries is None else [queries]
        return tuple(map(self.query, listed))

    def _bool(self, body: dict[str, Json]) -> t.Query:
        members(body, "bool", (*_OCCURRENCES, "minimum_should_match", "adjust_pure_negative"))
        if body.get("adjust_pure_negative", True) is not True:  # Java clients send the default
            raise unsupported("[adjust_pure_negative: false]")
        must, filters, should, must_not = (self._each(body.get(name)) for name in _OCCURRENCES)
        if not (must or filters or should or must_not):
            return t.EVERYTHING
        least = minimum(body.get("minimum_should_match", 0), len(should))
        if should and not (must or filters):
            least = max(least, 1)
        return t.NOTHING if least > len(should) else t.Bool(must, filters, should, must_not, least)

    def _constant_score(self, body: dict[str, Json]) -> t.Query:
        return t.Constant(self.query(members(body, "constant_score", ["filter"]).get("filter")))

    def _dis_max(self, body: dict[str, Json]) -> t.Query:
        members(body, "dis_max", ("queries", "tie_breaker"))
        return t.best(
            self._each(body.get("queries")), non_negative(body.get("tie_breaker", 0), "tie_breaker")
        )

    def _boosting(self, body: dict[str, Json]) -> t.Query:
        members(body, "boosting", ("positive", "negative", "negative_boost"))
        positive, negative = self.query(body.get("positive")), self.query(body.get("negative"))
        lowered = t.Boost(
            t.Bool((positive,), (negative,)), non_negative(body.get("negative_boost"), "negative_boost")
        )
        return t.either([t.Bool((positive,), must_not=(negative,)), lowered])

    def _nested(self, body: dict[str, Json]) -> t.Query:
        members(body, "nested", ("path", "query", "score_mode", "ignore_unmapped"))
        path, mode = body.get("path"), body.get("score_mode", "avg")
        if not isinstance(path, str) or mode not in get_args(t.ScoreMode):
            raise bad_query(f"[nested] needs a [path], and a [score_mode] of {list(get_args(t.ScoreMode))}")
        if self._clauses.nested(path):
            return t.Nested(path, self.query(body.get("query")), mode)
        if flag(body.get("ignore_unmapped", False), "ignore_unmapped"):
            return t.NOTHING
        raise ValueError(f"failed to find nested object under path [{path}]")

    def _ids(self, body: dict[str, Json]) -> t.Query:
        keys = members(body, "ids", ["values"]).get("values", [])
        return self._clauses.terms("_id", keys if isinstance(keys, list) else [keys])

    def _exists(self, body: dict[str, Json]) -> t.Query:
        if not isinstance(name := members(body, "exists", ["field"]).get("field"), str):
            raise bad_query("[exists] needs the name of one [field]")
        return self._clauses.exists(name)

    def _terms(self, body: dict[str, Json]) -> t.Query:
        if len(body) != 1 or not isinstance(values := next(iter(body.values())), list):
            raise bad_query("[terms] needs one field, with a list of values")
        return self._clauses.terms(next(iter(body)), values)

    def _range(self, body: dict[str, Json]) -> t.Query:
        if len(body) != 1:
            raise bad_query("[range] needs exactly one field")
        [(name, options)] = body.items()
        options = dict(members(options, name))
        for old, inclusive, bound in (("from", "include_lower", "gt"), ("to", "include_upper", "lt")):
            bound += "e" if flag(options.pop(inclusive, True), inclusive) else ""
            if old in options:
                options[bound] = options.pop(old)
        members(options, "range", (*BOUNDS, "format", "time_zone", "boost"))
        return t.boosted(self._clauses.range(name, options), non_negative(options.get("boost", 1), "boost"))

    def _on_field(self, kind: str, body: dict[str, Json]) -> t.Query:
        """`{field: value}` or `{field: {main: value, ...}}`."""
        if len(body) != 1:
            raise bad_query(f"[{kind}] needs exactly one field")
        [(name, options)], main = body.items(), _ON_FIELD[kind][0]
        options = dict(options) if isinstance(options, dict) else {main: options}
        if kind == "wildcard" and kind in options:
            options[main] = options.pop(kind)
        if members(options, kind, ("boost", *_ON_FIELD[kind])).get(main) is None:
            raise bad_query(f"[{kind}] needs a [{main}] for [{name}]")
        if main == "query":
            manner = Manner.parse(options, "best_fields" if kind == "match" else kind.removeprefix("match_"))
            query = _or_default(Matcher(self._clauses, [name], manner).match(options[main]), options)
        else:
            query = self._term_level(kind, name, options[main], options)
        return t.boosted(query, non_negative(options.get("boost", 1), "boost"))

    def _term_level(self, kind: str, name: str, value: Json, options: dict[str, Json]) -> t.Query:
        clauses, text = self._clauses, read_text(value)
        ignore_case = flag(options.get("case_insensitive", False), "case_insensitive")
        match kind:
            case "prefix":
                return clauses.prefix(name, text, ignore_case=ignore_case)
            case "wildcard":
                return clauses.wildcard(name, text, ignore_case=ignore_case)
            case "fuzzy":
                return clauses.fuzzy(name, text, fuzziness_in(options))
            case "regexp":
                regex = patterns.lucene(text, read_text(options.get("flags", "ALL")))
                return clauses.pattern(clauses.textual(name, "regular expressions"), regex, ignore_case)
        if ignore_case:
            patterns.check_length(text)
            return clauses.pattern(clauses.textual(name, "term queries"), patterns.literal(text), ignore_case)
        return clauses.wildcard(name, text) if name == "_index" else clauses.term(name, value)

    def _multi_match(self, body: dict[str, Json]) -> t.Query:
        members(body, "multi_match", ("query", "fields", "type", "tie_breaker", "slop", *_MATCH_OPTIONS))
        manner = Manner.parse(body)
        if manner.fuzziness and manner.type in ("cross_fields", "phrase", "phrase_prefix"):
            raise bad_query(f"Fuzziness not allowed for type [{manner.type}]")
        return _or_default(Matcher(self._clauses, body.get("fields"), manner).match(_text(body)), body)

    def _query_string(self, body: dict[str, Json]) -> t.Query:
        members(body, "query_string", query_string.OPTIONS)
        return query_string.parse_query_string(self._clauses, read_text(_text(body)), body)

    def _simple_query_string(self, body: dict[str, Json]) -> t.Query:
        members(body, "simple_query_string", simple_query_string.OPTIONS)
        return simple_query_string.parse_simple_query_string(self._clauses, read_text(_text(body)), body)

    def _match_all(self, body: dict[str, Json]) -> t.Query:
        members(body, "match_all", ())
        return t.EVERYTHING

    def _match_none(self, body: dict[str, Json]) -> t.Query:
        members(body, "match_none", ())
        return t.NOTHING


_QUERIES: dict[str, Callable[[_Translation, dict[str, Json]], t.Query]] = {
    "match_all": _Translation._match_all,
    "match_none": _Translation._match_none,
    "bool": _Translation._bool,
    "constant_score": _Translation._constant_score,
    "dis_max": _Translation._dis_max,
    "boosting": _Translation._boosting,
    "nested": _Translation._nested,
    "ids": _Translation._ids,
    "exists": _Translation._exists,
    "terms": _Translation._terms,
    "range": _Translation._range,
    "multi_match": _Translation._multi_match,
    "query_string": _Translation._query_string,
    "simple_query_string": _Translation._simple_query_string,
}


def _text(body: dict[str, Json]) -> Json:
    if body.get("query") is None:
        raise bad_query("a full-text query needs a [query]")
    return body["query"]


def _or_default(query: t.Query | None, options: dict[str, Json]) -> t.Query:
    default = str(options.get("zero_terms_query", "none")).lower()
    if default not in ("none", "all"):
        raise bad_query("[zero_terms_query] must be [none] or [all]")
    if query is not None:
        return query
    return t.EVERYTHING if default == "all" else t.NOTHING
