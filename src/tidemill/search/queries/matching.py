"""Full-text clauses: a user's words are analysed, and looked for in one field or several.

A clause is None when the analyzer leaves no word of the text, as happens with punctuation and stop words.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tidemill.painless.errors import IllegalArgumentError
from tidemill.search.indices.field_types import KEYWORDS, TEXTS, read_text
from tidemill.search.queries.clauses import (
    MAX_CLAUSES,
    Clauses,
    Fuzziness,
    bad_query,
    minimum,
    too_many_clauses,
)
from tidemill.search.queries.fields import Field
from tidemill.search.refusals import flag, texts, whole_number
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.text.analysis import Analyzer
from tidemill.values.json import Json

DEFAULT_FIELD_SETTING = "index.query.default_field"
MAX_SLOP = 10_000

TYPES = ("best_fields", "most_fields", "cross_fields", "phrase", "phrase_prefix", "bool_prefix")


def non_negative(written: Json, name: str) -> float:
    try:
        if type(written) in (int, float, str) and 0 <= float(written) < 1e30:
            return float(written)
    except (ValueError, OverflowError):
        pass
    raise bad_query(f"[{name}] must be a number that is not negative, not [{written}]")


def fuzziness_in(options: dict[str, Json], prefix: str = "") -> Fuzziness:
    """The names of the options start with the prefix."""
    transpositions = options.get("fuzzy_transpositions", options.get("transpositions", True))
    return Fuzziness(
        options.get("fuzziness", "AUTO"),
        whole_number(options.get(f"{prefix}prefix_length", 0), "prefix_length"),
        whole_number(options.get(f"{prefix}max_expansions", 50), "max_expansions", 1, MAX_CLAUSES),
        flag(transpositions, "transpositions"),
    )


@dataclass(frozen=True)
class Manner:
    """How words are matched."""

    type: str = "best_fields"
    needs_all: bool = False
    minimum: Json = None
    slop: int = 0
    expansions: int = 50
    fuzziness: Fuzziness | None = None
    analyzer: str | None = None
    tie_breaker: float | None = None
    lenient: bool | None = None

    @classmethod
    def parse(cls, options: dict[str, Json], kind: str = "best_fields") -> "Manner":
        kind = options.get("type", kind)
        operator = str(options.get("operator", options.get("default_operator", "or"))).lower()
        if operator not in ("and", "or") or kind not in TYPES:
            raise bad_query(f"the operator must be [and] or [or], and the [type] one of {list(TYPES)}")
        return cls(
            kind,
            operator == "and",
            options.get("minimum_should_match"),
            whole_number(options.get("slop", options.get("phrase_slop", 0)), "slop", 0, MAX_SLOP),
            whole_number(options.get("max_expansions", 50), "max_expansions", 1, MAX_CLAUSES),
            fuzziness_in(options) if "fuzziness" in options else None,
            read_text(options["analyzer"]) if "analyzer" in options else None,
            non_negative(options["tie_breaker"], "tie_breaker") if "tie_breaker" in options else None,
            flag(options["lenient"], "lenient") if "lenient" in options else None,
        )


class Matcher:
    """The fields are names or patterns, each perhaps with `^boost`. Without any, the index's default ones."""

    def __init__(self, clauses: Clauses, fields: Json, manner: Manner) -> None:
        self.clauses, self._schema = clauses, clauses.schema
        written = texts(fields or self._schema.shape.settings.get(DEFAULT_FIELD_SETTING, "*"), "fields")
        self.boosts: dict[str, float] = {}
        self.is_everywhere = False
        for name, has_boost, boost in (each.partition("^") for each in written):
            self.is_everywhere |= name == "*"
            for found in self._searchable(name) if "*" in name else [name]:
                factor = non_negative(boost, "boost") if has_boost else 1.0
                self.boosts[found] = self.boosts.get(found, 1.0) * factor
        self.manner = replace(manner, lenient=self.is_everywhere) if manner.lenient is None else manner

    def _searchable(self, pattern: str) -> list[str]:
        names = self._schema.names(pattern, self.clauses.paths())
        return [name for name in names if self._schema.find(name).type != "presence"]

    def each(self, make: Callable[[str], t.Query | None], manner: Manner | None = None) -> t.Query | None:
        """The best of a clause in each field."""
        found = []
        for name, boost in self.boosts.items():
            if (query := self._attempt(make, name)) is not None:
                found.append(t.boosted(query, boost))
        return _best(found, manner or self.manner) if found or not self.boosts else None

    def _attempt(self, make: Callable[[str], t.Query | None], name: str) -> t.Query | None:
        try:
            return make(name)
        except (ValueError, IllegalArgumentError):
            if not self.manner.lenient:
                raise
            self._schema.find(name)  # a field that cannot be searched at all is not passed over
            return t.NOTHING

    def match(self, value: Json, manner: Manner | None = None) -> t.Query | None:
        manner = manner or self.manner
        if manner.type == "cross_fields":
            return self._across(value, manner)
        return self.each(lambda name: self._in_field(name, value, manner), manner)

    def _in_field(self, name: str, value: Json, manner: Manner) -> t.Query | None:
        if name == "_id":
            return self.clauses.term(name, value)
        found = [
            self._in_column(field, value, manner) for field in self.clauses.fields(name, value, "matching")
        ]
        return None if found == [None] else t.best(query for query in found if query is not None)

    def _in_column(self, field: Field, value: Json, manner: Manner) -> t.Query | None:
        if field.kind not in TEXTS and field.kind not in KEYWORDS:
            if manner.fuzziness or manner.type in ("phrase_prefix", "bool_prefix"):
                if not field.is_mapped:
                    return t.NOTHING
                raise ValueError(f"it works on text fields, and [{field.name}] is of type [{field.kind}]")
            return self.clauses.term_in(field, value)
        terms = self._terms(self._schema.search_analyzer(field, manner.analyzer), value)
        if not terms:
            return None
        is_phrase = manner.type == "phrase_prefix" or (manner.type == "phrase" and len(terms) > 1)
        if is_phrase and field.type != "text":
            raise ValueError(f"a phrase needs a text field, and [{field.name}] is of type [{field.kind}]")
        if is_phrase:
            expansions = manner.expansions if manner.type == "phrase_prefix" else 0
            return self.clauses.leaf(t.Phrase(field, tuple(terms), manner.slop, expansions))
        words = [
            manner.fuzziness.query(field, word) if manner.fuzziness else t.Term(field, word)
            for _, word in terms
        ]
        if manner.type == "bool_prefix":
            words[-1] = t.Pattern(field, patterns.prefix(terms[-1][1]))
        return _joined(list(map(self.clauses.leaf, words)), manner)

    def _terms(self, analyzer: Analyzer, value: Json) -> list[tuple[int, str]]:
        terms = analyzer.terms(read_text(value))
        if len(terms) > MAX_CLAUSES:
            raise too_many_clauses(MAX_CLAUSES)
        return terms

    def _across(self, value: Json, manner: Manner) -> t.Query | None:
        """Fields that share an analyzer count as one, in which each word is looked for."""
        groups: defaultdict[Analyzer, list[tuple[Field, float]]] = defaultdict(list)
        found: list[t.Query] = []
        for name, boost in self.boosts.items():
            if name != "_id" and (field := self._schema.find(name, "text")).type == "text":
                groups[self._schema.search_analyzer(field, manner.analyzer)].append((field, boost))
            elif query := self._attempt(lambda name: self._in_field(name, value, manner), name):
                found.append(t.boosted(query, boost))
        for analyzer, fields in groups.items():
            blends = [
                t.Blend(
                    tuple((t.Term(field, word), boost) for field, boost in fields), manner.tie_breaker or 0.0
                )
                for _, word in self._terms(analyzer, value)
            ]
            if blends:
                found.append(_joined(list(map(self.clauses.leaf, blends)), manner))
        return _best(found, manner) if found else None


def _best(queries: Iterable[t.Query], manner: Manner) -> t.Query:
    usual = 1.0 if manner.type in ("most_fields", "bool_prefix") else 0.0
    return t.best(queries, usual if manner.tie_breaker is None else manner.tie_breaker)


def _joined(words: list[t.Query], manner: Manner) -> t.Query:
    if len(words) == 1:
        return words[0]
    if manner.needs_all:
        return t.Bool(must=tuple(words))
    return with_minimum(t.Bool(should=tuple(words), least=1), manner.minimum)


def with_minimum(query: t.Query, written: Json) -> t.Query:
    if written is None or not isinstance(query, t.Bool):
        return query
    least = max(minimum(written, len(query.should)), query.least)
    return t.Bool(query.must, query.filter, query.should, query.must_not, least)
