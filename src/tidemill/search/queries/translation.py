"""From the query language to a condition in the SQL++ tree.

A query on a field tests the values that Elasticsearch would have indexed, which a function works out from
the document. Beside that test may stand a prefilter, for which the planner can use an index.
"""

import operator
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from tidemill.painless.errors import ElasticError
from tidemill.query.functions.patterns import like_matcher
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.tree import Expr, Literal, operation
from tidemill.search.indices import field_types
from tidemill.search.indices.directory import Index
from tidemill.search.indices.field_types import DATE_UNIT_NANOS, FRACTIONS, INTEGERS, KEYWORDS, TEXTS
from tidemill.search.indices.numbers import read_number
from tidemill.search.queries import prefilters
from tidemill.search.queries.dates import date_bound
from tidemill.search.queries.fields import DOCUMENT, Field, words
from tidemill.search.refusals import flag, members, unsupported
from tidemill.search.wildcards import matches
from tidemill.values.json import Json
from tidemill.values.time import now

MAX_NESTING = 30
MAX_CLAUSES = 1024
MAX_TERMS = 65_536
MAX_WILDCARD_LENGTH = 1000
# Later clauses get no prefilter, which keeps the largest query within the engine's limit on expressions.
PREFILTERED_CLAUSES = 48

KEY = t.Field(t.Call("meta", (DOCUMENT,)), "id")
TRUE, FALSE = Literal(True), Literal(False)

# Each compares the limit with a term, in that order.
_BOUNDS = {"gt": operator.lt, "gte": operator.le, "lt": operator.gt, "lte": operator.ge}
_OCCURRENCES = ("must", "filter", "should", "must_not")
# Their one member is a field, which may itself be called "boost".
_KEYED_BY_FIELD = ("term", "match", "match_phrase", "prefix", "wildcard")
_MINIMUM = re.compile(r"(-?)([0-9]{1,9})(%?)")
_WILDCARDS_IN_LIKE = {"*": "%", "?": "_", "%": r"\%", "_": r"\_"}


def bad_query(reason: str) -> ElasticError:
    return ElasticError(reason, type="parsing_exception", status=400)


class Translation:
    """One query, for one index. `ranks` says whether Elasticsearch would order its hits by relevance."""

    def __init__(self, query: Json, index: Index) -> None:
        self.ranks = False
        self._index, self._now = index, now()
        self._clauses = self._depth = 0
        self._scoring = True
        self.condition = TRUE if query is None else self._translate(query)

    def _translate(self, query: Json) -> Expr:
        if not isinstance(query, dict) or len(query) != 1:
            raise bad_query("a query must be an object with exactly one member")
        [(kind, body)] = query.items()
        if kind not in _QUERIES:
            raise bad_query(f"unknown or unsupported query [{kind}]; Tidemill has {sorted(_QUERIES)}")
        self._clauses += 1
        self._depth += 1
        if self._depth > MAX_NESTING or self._clauses > MAX_CLAUSES:
            raise bad_query(f"a query may have {MAX_CLAUSES} clauses, nested {MAX_NESTING} deep, at most")
        try:
            body = members(body, kind)
            return _QUERIES[kind](self, body if kind in _KEYED_BY_FIELD else _without_boost(body))
        except ValueError as error:
            reason = f"failed to create the [{kind}] query: {error}"
            raise ElasticError(reason, type="query_shard_exception", status=400) from None
        finally:
            self._depth -= 1

    def _bool(self, body: dict[str, Json]) -> Expr:
        members(body, "bool", (*_OCCURRENCES, "minimum_should_match", "adjust_pure_negative"))
        if body.get("adjust_pure_negative", True) is not True:  # Java clients send the default
            raise unsupported("[adjust_pure_negative: false]")
        must, should = self._each(body.get("must"), True), self._each(body.get("should"), True)
        required = must + self._each(body.get("filter"), False)
        least = _minimum(body.get("minimum_should_match", 0), len(should))
        if should and (least or not required):
            required.append(_at_least(max(least, 1), should))
        elif least:
            return FALSE
        self.ranks |= self._scoring and len(should) > 1
        excluded = [operation("NOT", condition) for condition in self._each(body.get("must_not"), False)]
        return t.conjunction(required + excluded) or TRUE

    def _each(self, queries: Json, scoring: bool) -> list[Expr]:
        outer, self._scoring = self._scoring, self._scoring and scoring
        listed = queries if isinstance(queries, list) else [] if queries is None else [queries]
        conditions = [self._translate(query) for query in listed]
        self._scoring = outer
        return conditions

    def _constant_score(self, body: dict[str, Json]) -> Expr:
        return self._bool({"filter": [members(body, "constant_score", ["filter"]).get("filter")]})

    def _ids(self, body: dict[str, Json]) -> Expr:
        keys = members(body, "ids", ["values"]).get("values", [])
        return self._any_of("_id", keys if isinstance(keys, list) else [keys])

    def _exists(self, body: dict[str, Json]) -> Expr:
        name = members(body, "exists", ["field"]).get("field")
        if not isinstance(name, str) or "*" in name:
            raise bad_query("[exists] needs the name of one [field]")
        return (
            TRUE if name in ("_id", "_index") else t.Native(Field.find(self._index, name).exists, (DOCUMENT,))
        )

    def _term(self, body: dict[str, Json]) -> Expr:
        name, value, options = _on_field(body, "term", "value", ["case_insensitive"])
        if flag(options.get("case_insensitive", False), "case_insensitive"):
            return self._text_test(name, options, lambda wanted: wanted.__eq__, value)
        condition = self._any_of(name, [value])
        if self._scoring and name not in ("_id", "_index"):
            self.ranks |= Field.find(self._index, name, value).kind in TEXTS
        return condition

    def _terms(self, body: dict[str, Json]) -> Expr:
        if len(body) != 1 or not isinstance(values := next(iter(body.values())), list):
            raise bad_query("[terms] needs one field, with a list of values")
        return self._any_of(next(iter(body)), values)

    def _any_of(self, name: str, values: list[Json]) -> Expr:
        if len(values) > MAX_TERMS:
            raise ValueError(f"it has more than {MAX_TERMS} terms")
        if any(value is None or isinstance(value, dict | list) for value in values):
            raise bad_query(f"the values for [{name}] must be strings, numbers or booleans")
        if name == "_id":
            return operation("IN", KEY, Literal(list(dict.fromkeys(map(field_types.read_text, values)))))
        if name == "_index":
            return Literal(matches(self._index.name, map(field_types.read_text, values)))
        field = self._field(name, next(iter(values), ""), "term queries")
        if field.kind in DATE_UNIT_NANOS:
            bound = date_bound(field.definition, {}, self._now)
            return field.having(_in_spans([(bound(value, False), bound(value, True)) for value in values]))
        if field.kind == "ip":
            return field.having(_in_spans([field_types.read_network(str(value)) for value in values]))
        wanted = list(map(_comparand(field), values))
        return self._indexable(field.having(set(wanted).__contains__), prefilters.for_terms(field, wanted))

    def _indexable(self, exact: Expr, prefilter: Expr | None) -> Expr:
        if prefilter is None or self._clauses > PREFILTERED_CLAUSES:
            return exact
        return operation("AND", prefilter, exact)

    def _range(self, body: dict[str, Json]) -> Expr:
        if len(body) != 1:
            raise bad_query("[range] needs exactly one field")
        [(name, options)] = body.items()
        options = dict(_without_boost(members(options, name)))
        for old, inclusive, bound in (("from", "include_lower", "gt"), ("to", "include_upper", "lt")):
            bound += "e" if flag(options.pop(inclusive, True), inclusive) else ""
            if old in options:
                options[bound] = options.pop(old)
        members(options, "range", (*_BOUNDS, "format", "time_zone"))
        bounds = {bound: value for bound, value in options.items() if value is not None}
        # It tells the type of a field that is not mapped.
        example = next((bounds[bound] for bound in _BOUNDS if bound in bounds), None)
        if isinstance(example, str) and (
            "||" in example or re.match(r"now\b", example) or "format" in bounds
        ):
            example = "1970-01-01"
        elif isinstance(example, str) and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", example):
            example = 0
        return self._between(self._field(name, example, "range queries"), bounds)

    def _between(self, field: Field, options: dict[str, Json]) -> Expr:
        field.require_ordered("a range query")
        given = {name: options[name] for name in _BOUNDS if name in options}
        if field.kind in DATE_UNIT_NANOS:
            bound = date_bound(field.definition, options, self._now)
            limits = {name: bound(value, name in ("gt", "lte")) for name, value in given.items()}
        else:
            limits = dict(zip(given, map(_comparand(field), given.values()), strict=True))
        tests = [partial(_BOUNDS[name], limit) for name, limit in limits.items()]
        exact = field.having(lambda term: all(test(term) for test in tests))
        return self._indexable(exact, prefilters.for_range(field, limits))

    def _match(self, body: dict[str, Json]) -> Expr:
        name, value, options = _on_field(body, "match", "query", ["operator", "minimum_should_match"])
        joiner = str(options.get("operator", "or")).lower()
        if joiner not in ("and", "or"):
            raise bad_query(f"[match] has no operator [{joiner}]")
        if (
            name in ("_id", "_index")
            or (field := self._field(name, value, "match queries")).kind not in TEXTS
        ):
            return self._any_of(name, [value])
        self.ranks |= self._scoring
        wanted = words(field_types.read_text(value))
        least = (
            len(wanted) if joiner == "and" else _minimum(options.get("minimum_should_match", 1), len(wanted))
        )
        least = max(least, 1) if len(wanted) > 1 else 1
        return field.applying(lambda d: sum(map(set(field.terms(d)).__contains__, wanted)) >= least)

    def _match_phrase(self, body: dict[str, Json]) -> Expr:
        name, value, _ = _on_field(body, "match_phrase", "query", [])
        field = self._field(name, value, "phrase queries")
        if field.kind not in TEXTS:
            return self._any_of(name, [value])
        self.ranks |= self._scoring
        phrase = _spaced(field_types.read_text(value))
        test = field.applying(lambda d: any(phrase in _spaced(text) for text in field.values(d)))
        return test if phrase.strip() else FALSE

    def _prefix(self, body: dict[str, Json]) -> Expr:
        name, value, options = _on_field(body, "prefix", "value", ["case_insensitive"])
        exact = self._text_test(name, options, lambda prefix: lambda term: term.startswith(prefix), value)
        if options.get("case_insensitive"):
            return exact
        field = self._field(name, "", "prefix queries")
        return self._indexable(exact, prefilters.for_prefix(field, field_types.read_text(value)))

    def _wildcard(self, body: dict[str, Json]) -> Expr:
        def tester(pattern: str) -> Callable[[str], bool]:
            if len(pattern) > MAX_WILDCARD_LENGTH:
                raise ValueError(f"its pattern is longer than {MAX_WILDCARD_LENGTH} characters")
            return like_matcher(re.sub(r"\\.|[*?%_]", lambda m: _WILDCARDS_IN_LIKE.get(m[0], m[0]), pattern))

        name, value, options = _on_field(body, "wildcard", "value", ["case_insensitive"])
        return self._text_test(name, options, tester, value)

    def _text_test(
        self, name: str, options: dict[str, Json], tester: Callable[[str], Callable[[str], bool]], value: Json
    ) -> Expr:
        field = self._field(name, "", "this query")
        if field.kind not in KEYWORDS | TEXTS:
            raise ValueError(f"it works on keyword and text fields, and [{name}] is of type [{field.kind}]")
        fold = str.lower if flag(options.get("case_insensitive", False), "case_insensitive") else str
        test = tester(fold(field_types.read_text(value)))
        return field.having(lambda term: test(fold(term)))

    def _field(self, name: str, example: Json, use: str) -> Field:
        field = Field.find(self._index, name, example)
        if field.kind == "object":  # it has no terms of its own
            return Field(name, None, {"type": "keyword"})
        field.require_comparable(use)
        return field


_QUERIES: dict[str, Callable[[Translation, dict[str, Json]], Expr]] = {
    "match_all": lambda _, body: Literal(not members(body, "match_all", ())),
    "match_none": lambda _, body: Literal(bool(members(body, "match_none", ()))),
    "bool": Translation._bool,
    "constant_score": Translation._constant_score,
    "ids": Translation._ids,
    "exists": Translation._exists,
    "term": Translation._term,
    "terms": Translation._terms,
    "range": Translation._range,
    "match": Translation._match,
    "match_phrase": Translation._match_phrase,
    "prefix": Translation._prefix,
    "wildcard": Translation._wildcard,
}


def _without_boost(options: dict[str, Json]) -> dict[str, Json]:
    if type(options.get("boost")) not in (int, float):
        return options
    if options["boost"] != 1:
        raise unsupported("relevance scoring, and with it [boost],")
    return {name: value for name, value in options.items() if name != "boost"}


def _on_field(
    body: dict[str, Json], kind: str, main: str, more: list[str]
) -> tuple[str, Json, dict[str, Json]]:
    """The field, value and options of `{field: value}` or `{field: {main: value, ...}}`."""
    if len(body) != 1:
        raise bad_query(f"[{kind}] needs exactly one field")
    [(name, options)] = body.items()
    options = _without_boost(options) if isinstance(options, dict) else {main: options}
    if members(options, kind, [main, *more]).get(main) is None:
        raise bad_query(f"[{kind}] needs a [{main}] for [{name}]")
    return name, options[main], options


def _comparand(field: Field) -> Callable[[Json], Json]:
    """A value in a query keeps its fraction, where a stored one would lose it."""
    return read_number if field.kind in INTEGERS or field.kind in FRACTIONS else field.read


def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "


def _minimum(written: Json, count: int) -> int:
    match = _MINIMUM.fullmatch(str(written))
    if match is None:
        raise unsupported(f"a [minimum_should_match] of [{written}]")
    number = int(match[2]) * count // 100 if match[3] else int(match[2])
    return max(count - number, 0) if match[1] else number


def _either(conditions: list[Expr]) -> Expr:
    return operation("OR", *conditions) if len(conditions) > 1 else next(iter(conditions), FALSE)


def _at_least(least: int, conditions: list[Expr]) -> Expr:
    if least == 1:
        return _either(conditions)
    return t.Native(lambda *results: results.count(True) >= least, tuple(conditions))


def _in_spans(spans: list[tuple[int, int]]) -> Callable[[int], bool]:
    """The test of whether a number lies in any of the spans, their ends included."""
    spans.sort()
    starts, reach = [start for start, _ in spans], list(accumulate((end for _, end in spans), max))
    return lambda number: (count := bisect_right(starts, number)) > 0 and number <= reach[count - 1]
