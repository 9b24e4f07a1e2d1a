"""From the query tree to Tantivy's queries, with the scores that Lucene would give.

Both use BM25. But Tantivy measures a word's rarity and a field's length against all documents, and Lucene
against those that have the field, so each term gets a boost that makes up the difference.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import tantivy
from tantivy import FieldType, Occur, Query

from tidemill.text import layout as names
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.text.layout import Layout, owner_field
from tidemill.values.json import Json

K1, B = 1.2, 0.75

_FIELD_TYPES = {"integer": FieldType.Integer, "unsigned": FieldType.Unsigned, "float": FieldType.Float}
_SCORE_MODES: dict[str, Callable[[list[float]], float]] = {
    "avg": fmean,
    "sum": sum,
    "min": min,
    "max": max,
    "none": lambda _: 0.0,
}


@dataclass
class Part:
    """One Tantivy index, in the terms of columns."""

    searcher: tantivy.Searcher
    schema: tantivy.Schema
    layout: Layout

    @cached_property
    def size(self) -> int:
        """As in every statistic, deleted rows count until their segments are merged."""
        return self.searcher.doc_freq(names.PRESENT, names.ALWAYS)

    def locate(self, column: t.Column) -> tuple[str, str]:
        """The field that has the column's terms, and what each of them starts with."""
        slot = self.layout.slots[column.id]
        return (names.KEYWORDS, f"{slot} ") if column.type == "keyword" else (slot, "")

    def has(self, column: t.Column) -> bool:
        return bool(self.layout.slots.get(column.id))

    def having(self, column: t.Column) -> int:
        return self.searcher.doc_freq(names.PRESENT, self.layout.slots[column.id]) if self.has(column) else 0

    def frequency(self, column: t.Column, value: Json) -> int:
        if not self.has(column):
            return 0
        field, start = self.locate(column)
        return self.searcher.doc_freq(field, start + value if start else value)

    def terms(self, column: t.Column, prefix: str) -> list[str]:
        if not self.has(column):
            return []
        field, start = self.locate(column)
        return [term[len(start) :] for term, _ in self.searcher.terms_with_prefix(field, start + prefix)]

    def numbers(self, field: str, kind: str, low: Any, high: Any, *includes: bool) -> Query:
        return Query.range_query(self.schema, field, _FIELD_TYPES[kind], low, high, *includes)

    def count(self, query: Query) -> int:
        unscored = Query.const_score_query(query, 0)
        count: int = self.searcher.search(unscored, 1).count  # type: ignore[attr-defined]
        return count

    def values(self, field: str, addresses: list[tantivy.DocAddress]) -> list[Any]:
        return self.searcher.fast_field_values(field, addresses)


def _rarity(frequency: int, among: int) -> float:
    return math.log(1 + (among - frequency + 0.5) / (frequency + 0.5))


def _saturation(relative_length: float) -> float:
    """BM25's factor for one occurrence, in a field of so many times the average length."""
    return (K1 + 1) / (1 + K1 * (1 - B + B * relative_length))


def _boosted(query: Query, factor: float) -> Query:
    # A boost hides a query from the pruning of matches that cannot make the top.
    return query if math.isclose(factor, 1) else Query.boost_query(query, factor)


def _constant(query: Query, score: float = 1.0) -> Query:
    return Query.const_score_query(query, score)


def _any(queries: Sequence[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries])


class Compiler:
    def __init__(self, part: Part, corpus: Sequence[Part], check: Callable[[], None]) -> None:
        self._part, self._corpus, self._check = part, corpus, check
        self._schema = part.schema

    def documents(self, query: t.Query, now: float) -> Query:
        """The query among the live documents."""
        layout, excluded = self._part.layout, []
        if layout.has_expiry and now:
            excluded.append(self._part.numbers(names.EXPIRY, "integer", 1, int(now)))
        if layout.owners:
            excluded.append(Query.exists_query(owner_field(1)))
        compiled = self._compile(query, ())
        if not excluded:
            return compiled
        return Query.boolean_query([(Occur.Must, compiled), *((Occur.MustNot, each) for each in excluded)])

    def fewest_matches(self, query: t.Query) -> int:
        part = self._part
        match query:
            case t.Term(column, value) if not (part.layout.has_expiry or part.layout.owners):
                return part.frequency(column, value) - (part.size - part.searcher.num_docs)
            case t.Boost() | t.Constant() | t.Best() | t.Bool((), (), _, (), 1) | t.Bool((_,), (), (), ()):
                return max(map(self.fewest_matches, t.children(query)), default=0)
        return 0

    def _compile(self, query: t.Query, scopes: tuple[str, ...]) -> Query:
        """`scopes` are the paths of the nested queries around it."""
        self._check()
        match query:
            case t.Everything():
                return _constant(Query.all_query())
            case t.Keys(keys):
                return _constant(Query.term_set_query(self._schema, names.KEY, keys))
            case t.Exists(column) if column.type == "presence":
                return self._present(self._part.layout.slots_below(column))
            case t.Leaf(column) if self._part.has(column):
                return self._leaf(query)
            case t.Bool():
                return self._bool(query, scopes)
            case t.Best(queries, tie_breaker):
                return Query.disjunction_max_query([self._compile(q, scopes) for q in queries], tie_breaker)
            case t.Blend():
                return self._blend(query)
            case t.Boost(inner, factor):
                return _boosted(self._compile(inner, scopes), factor)
            case t.Constant(inner):
                return _constant(self._compile(inner, scopes))
            case t.Nested():
                return self._nested(query, scopes)
        return Query.empty_query()

    def _bool(self, query: t.Bool, scopes: tuple[str, ...]) -> Query:
        clauses = [(Occur.Must, self._compile(each, scopes)) for each in query.must]
        clauses += [(Occur.Must, _constant(self._compile(each, scopes), 0)) for each in query.filter]
        if not clauses and not query.least:
            clauses.append((Occur.Must, _constant(Query.all_query(), 0)))
        clauses += [(Occur.Should, self._compile(each, scopes)) for each in query.should]
        clauses += [(Occur.MustNot, self._compile(each, scopes)) for each in query.must_not]
        return Query.boolean_query(clauses, query.least)

    def _present(self, slots: list[str]) -> Query:
        return _constant(Query.term_set_query(self._schema, names.PRESENT, slots))

    def _leaf(self, leaf: t.Leaf) -> Query:
        column = leaf.column
        field, start = self._part.locate(column)
        match leaf:
            case t.Term(_, value):
                return self._term(column, value, self._frequency(column, value))
            case t.AnyOf(_, values):
                terms = [start + value for value in values] if start else values
                return _constant(Query.term_set_query(self._schema, field, terms))
            case t.Range(_, low, high, includes_low, includes_high) if (low, high) != (None, None):
                if column.type in _FIELD_TYPES:
                    includes = (includes_low or low is None, includes_high or high is None)
                    return _constant(self._part.numbers(field, column.type, low, high, *includes))
                regex = patterns.between(low, high, includes_low, includes_high)
                return Query.empty_query() if regex is None else self._leaf(t.Pattern(column, regex))
            case t.Pattern(_, regex):
                try:
                    return _constant(Query.regex_query(self._schema, field, f"{start}(?:{regex})"))
                except ValueError:
                    raise ValueError(f"the pattern or range for [{column.name}] is too complex") from None
            case t.Fuzzy():
                return self._fuzzy(leaf)
            case t.Phrase():
                return self._phrase(leaf)
        return self._present([self._part.layout.slots[column.id]])

    def _frequency(self, column: t.Column, value: Json) -> int:
        return sum(part.frequency(column, value) for part in self._corpus)

    def _lucene_rarity(self, column: t.Column, frequency: int) -> float:
        among = sum(part.having(column) for part in self._corpus)
        return _rarity(min(frequency, among), among)

    def _calibrated(self, query: Query, column: t.Column, terms: Sequence[str], rarity: float) -> Query:
        """A field of average length gets Lucene's very score, as do all where every document has it."""
        part = self._part
        own_rarity = sum(_rarity(part.frequency(column, term), part.size) for term in terms)
        return _boosted(query, rarity / own_rarity / _saturation(part.size / max(part.having(column), 1)))

    def _term(self, column: t.Column, value: Json, frequency: int, boost: float = 1.0) -> Query:
        part = self._part
        if not part.frequency(column, value):
            return Query.empty_query()
        field, start = part.locate(column)
        rarity = boost * self._lucene_rarity(column, frequency)
        if column.type == "text":
            return self._calibrated(
                Query.term_query(self._schema, field, value, "freq"), column, [value], rarity
            )
        # Such a field counts as one term long, against an average that arrays raise.
        repeats = part.layout.repeats.get(part.layout.slots[column.id], 0) / part.layout.added
        average = 1 + repeats * part.size / part.having(column)
        query = Query.term_query(self._schema, field, start + value if start else value, "basic")
        return _constant(query, rarity * _saturation(1 / average))

    def _blend(self, blend: t.Blend) -> Query:
        frequencies = [self._frequency(term.column, term.value) for term, _ in blend.terms]
        # Fields that have the word less often get a slightly lower score, and not a higher one.
        ranks = sorted(set(frequencies), reverse=True)
        queries = [
            self._term(term.column, term.value, ranks[0] + ranks.index(frequency), boost)
            for (term, boost), frequency in zip(blend.terms, frequencies, strict=True)
        ]
        return Query.disjunction_max_query(queries, blend.tie_breaker)

    def _vocabulary(self, column: t.Column, prefix: str) -> set[str]:
        return {term for part in self._corpus for term in part.terms(column, prefix)}

    def _fuzzy(self, fuzzy: t.Fuzzy) -> Query:
        column, text = fuzzy.column, fuzzy.text
        field, start = self._part.locate(column)
        near = Query.fuzzy_term_query(self._schema, field, start + text, fuzzy.edits, fuzzy.transpositions)
        if not self._part.count(near):  # far quicker than a pass over the vocabulary
            return Query.empty_query()
        lengths = range(len(text) - fuzzy.edits, len(text) + fuzzy.edits + 1)
        candidates = (
            term for term in self._vocabulary(column, text[: fuzzy.prefix_length]) if len(term) in lengths
        )
        rated = [(-rating, term) for term in candidates if (rating := t.similarity(fuzzy, term)) is not None]
        nearest = heapq.nsmallest(fuzzy.expansions, rated)
        # A misspelling is rare, and must not win for that.
        frequency = max((self._frequency(column, term) for _, term in nearest), default=0)
        return _any([self._term(column, term, frequency, -rating) for rating, term in nearest])

    def _phrase(self, phrase: t.Phrase) -> Query:
        column, (*leading, (position, last)) = phrase.column, phrase.terms
        endings = (
            heapq.nsmallest(phrase.expansions, self._vocabulary(column, last))
            if phrase.expansions
            else [last]
        )
        if not leading:
            return _any([self._term(column, ending, self._frequency(column, ending)) for ending in endings])
        words = [word for _, word in leading]
        rarity = sum(self._lucene_rarity(column, self._frequency(column, word)) for word in words + endings)
        field, _ = self._part.locate(column)
        queries = [
            self._calibrated(
                Query.phrase_query(self._schema, field, [*leading, (position, ending)], phrase.slop),
                column,
                [*words, ending],
                rarity,
            )
            for ending in endings
        ]
        return queries[0] if len(queries) == 1 else Query.disjunction_max_query(queries)

    def _nested(self, nested: t.Nested, scopes: tuple[str, ...]) -> Query:
        """Runs the inner query now, and gives the owners of its matches with their scores."""
        part = self._part
        in_scope = _constant(Query.term_query(self._schema, names.SCOPE, nested.path, "basic"), 0)
        inner = self._compile(nested.query, (*scopes, nested.path))
        query = Query.boolean_query([(Occur.Must, inner), (Occur.Must, in_scope)])
        hits = part.searcher.search(query, part.count(query) or 1, False).hits
        owner = owner_field(part.layout.depths.get(scopes[-1], 0) if scopes else 0)
        scores: defaultdict[int, list[float]] = defaultdict(list)
        for number, (score, _) in zip(
            part.values(owner, [address for _, address in hits]), hits, strict=True
        ):
            scores[number].append(score)
        by_score: defaultdict[float, list[int]] = defaultdict(list)
        for number, found in scores.items():
            by_score[_SCORE_MODES[nested.score_mode](found)].append(number)
        # This also finds the owners' other nested objects, which the enclosing scope leaves out.
        return _any([_constant(Query.term_set_query(self._schema, owner, n), s) for s, n in by_score.items()])
