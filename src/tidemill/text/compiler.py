"""From the query tree to Tantivy's queries."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from statistics import fmean

from tantivy import Occur, Query

from tidemill.text import layout as names
from tidemill.text import patterns
from tidemill.text import tree as t
from tidemill.text.layout import owner_field
from tidemill.text.part import NUMBER_TYPES, Part
from tidemill.text.phrases import occurrences
from tidemill.text.scoring import MAX_RESCORED_MATCHES, Scoring, boosted
from tidemill.values.json import Json, loads

# Tantivy limits the size of a regular expression.
ENDING_BYTES_TOGETHER = 500

_SCORE_MODES: dict[str, Callable[[list[float]], float]] = {
    "avg": fmean,
    "sum": sum,
    "min": min,
    "max": max,
    "none": lambda _: 0.0,
}


def _constant(query: Query, score: float = 1.0) -> Query:
    return Query.const_score_query(query, score)


def _any(queries: Sequence[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries])


class Compiler:
    def __init__(self, part: Part, corpus: Sequence[Part], check: Callable[[], None]) -> None:
        self._part, self._corpus, self._check = part, corpus, check
        self._schema, self._scoring = part.schema, Scoring(part, corpus)
        self._is_scored = True
        self.phrase_candidates = 0
        """At most so many rows have their words' positions read, by the queries compiled so far."""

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
                return self._scoring.own_frequency(column, value) - (part.size - part.searcher.num_docs)
            case t.Everything() if not (part.layout.has_expiry or part.layout.owners):
                return part.searcher.num_docs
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
                return _constant(self._part.keyed(keys))
            case t.Exists(column) if column.type == "presence":
                return _constant(self._part.present(self._part.layout.slots_below(column)))
            case t.Leaf(column) if self._part.has(column):
                return self._leaf(query)
            case t.Bool():
                return self._bool(query, scopes)
            case t.Best(queries, tie_breaker):
                return Query.disjunction_max_query([self._compile(q, scopes) for q in queries], tie_breaker)
            case t.Blend():
                return self._blend(query)
            case t.Boost(inner, factor):
                return boosted(self._compile(inner, scopes), factor)
            case t.Constant(inner):
                return _constant(self._unscored(inner, scopes))
            case t.Nested():
                return self._nested(query, scopes)
        return Query.empty_query()

    def _unscored(self, query: t.Query, scopes: tuple[str, ...]) -> Query:
        outer, self._is_scored = self._is_scored, False
        compiled = self._compile(query, scopes)
        self._is_scored = outer
        return compiled

    def _bool(self, query: t.Bool, scopes: tuple[str, ...]) -> Query:
        clauses = [(Occur.Must, self._compile(each, scopes)) for each in query.must]
        clauses += [(Occur.Must, _constant(self._unscored(each, scopes), 0)) for each in query.filter]
        if not clauses and not query.least:
            clauses.append((Occur.Must, _constant(Query.all_query(), 0)))
        clauses += [(Occur.Should, self._compile(each, scopes)) for each in query.should]
        clauses += [(Occur.MustNot, self._unscored(each, scopes)) for each in query.must_not]
        return Query.boolean_query(clauses, query.least)

    def _leaf(self, leaf: t.Leaf) -> Query:
        column = leaf.column
        field, start = self._part.locate(column)
        match leaf:
            case t.Term(_, value):
                return self._term(column, value, self._scoring.frequency(column, value))
            case t.AnyOf(_, values):
                terms = [names.keyword_term(start, value) for value in values] if start else values
                return _constant(Query.term_set_query(self._schema, field, terms))
            case t.Range(_, low, high, includes_low, includes_high) if (low, high) != (None, None):
                if column.type in NUMBER_TYPES:
                    includes = (includes_low or low is None, includes_high or high is None)
                    return _constant(self._part.numbers(field, column.type, low, high, *includes))
                regexes = patterns.between(low, high, includes_low, includes_high)
                return _constant(_any([self._leaf(t.Pattern(column, regex)) for regex in regexes]))
            case t.Pattern(_, regex):
                try:
                    return _constant(Query.regex_query(self._schema, field, f"{start}(?:{regex})"))
                except ValueError:
                    raise ValueError(f"the pattern or range for [{column.name}] is too complex") from None
            case t.Fuzzy():
                return self._fuzzy(leaf)
            case t.Phrase():
                return self._phrase(leaf)
        return _constant(self._part.present([self._part.layout.slots[column.id]]))

    def _term(self, column: t.Column, value: Json, frequency: int, boost: float = 1.0) -> Query:
        if not (matches := self._scoring.own_frequency(column, value)):
            return Query.empty_query()
        field, start = self._part.locate(column)
        term = names.keyword_term(start, value) if start else value
        query = Query.term_query(self._schema, field, term, "freq")
        if not self._is_scored:
            return query
        rarity = boost * self._scoring.rarity(column, frequency)
        if column.type == "text":
            return self._scoring.of_text(query, column, [value], value, rarity, matches)
        return _constant(query, self._scoring.of_single_term(column, rarity))

    def _blend(self, blend: t.Blend) -> Query:
        frequencies = [self._scoring.frequency(term.column, term.value) for term, _ in blend.terms]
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
        frequency = max((self._scoring.frequency(column, term) for _, term in nearest), default=0)
        return _any([self._term(column, term, frequency, -rating) for rating, term in nearest])

    def _phrase(self, phrase: t.Phrase) -> Query:
        column, (*leading, (_, last)) = phrase.column, phrase.terms
        endings = (
            heapq.nsmallest(phrase.expansions, self._vocabulary(column, last))
            if phrase.expansions
            else [last]
        )
        if not leading:
            return _any(
                [self._term(column, ending, self._scoring.frequency(column, ending)) for ending in endings]
            )
        words = [word for _, word in leading]
        required = words if phrase.expansions else [*words, last]
        if not (candidates := min(self._scoring.own_frequency(column, word) for word in required)):
            return Query.empty_query()  # The index may have no rows left to reckon scores by.
        rarity = sum(
            self._scoring.rarity(column, self._scoring.frequency(column, word)) for word in words + endings
        )
        (field, _), positions = self._part.locate(column), [position for position, _ in phrase.terms]
        if phrase.slop and (near := self._near(phrase, rarity)):
            return near
        self.phrase_candidates += candidates
        make = Query.regex_phrase_query if phrase.expansions else Query.phrase_query
        spellings = [[*words, last]]
        if phrase.expansions:
            spellings = [[*map(patterns.literal, words), each] for each in _alternatives(endings)]
        queries = []
        for terms in spellings:
            query = make(self._schema, field, list(zip(positions, terms, strict=True)), phrase.slop)
            if self._is_scored:
                query = self._scoring.of_text(query, column, terms, words[0], rarity, None)
            queries.append(query)
        return queries[0] if len(queries) == 1 else Query.disjunction_max_query(queries)

    def _near(self, phrase: t.Phrase, rarity: float) -> Query | None:
        """A phrase with slop, checked in the documents themselves. None if it is left to Tantivy.

        Tantivy counts near and far occurrences alike, and with over two words it finds too many.
        """
        part, column = self._part, phrase.column
        (field, _), whole = part.locate(column), phrase.terms[:-1] if phrase.expansions else phrase.terms
        pairs = [Query.phrase_query(self._schema, field, list(pair), phrase.slop) for pair in pairwise(whole)]
        first = Query.term_query(self._schema, field, whole[0][1], "basic")
        candidates = _constant(Query.boolean_query([(Occur.Must, each) for each in (first, *pairs)]))
        if len(phrase.terms) == 2 and part.count(candidates) > MAX_RESCORED_MATCHES:
            return None
        assert column.analyzer
        addresses = [address for _, address in part.all_matches(candidates)]
        counts = {}
        for row, address in zip(part.values(names.POSITION, addresses), addresses, strict=True):
            self._check()
            terms = column.analyzer.joined(column.values(loads(part.document(address).body))).split()
            if found := list(occurrences(phrase, terms)):
                counts[row] = sum(1 / (1 + distance) for distance, _ in found)
        # Lengths are worked out from a word's score, which has few digits left if all rows have the word.
        rarest = min((word for _, word in whole), key=lambda word: self._scoring.own_frequency(column, word))
        return self._scoring.of_occurrences(candidates, column, rarest, rarity, counts)

    def _nested(self, nested: t.Nested, scopes: tuple[str, ...]) -> Query:
        """Runs the inner query now, and gives the owners of its matches with their scores."""
        part = self._part
        in_scope = _constant(Query.term_query(self._schema, names.SCOPE, nested.path, "basic"), 0)
        inner = self._compile(nested.query, (*scopes, nested.path))
        query = Query.boolean_query([(Occur.Must, inner), (Occur.Must, in_scope)])
        owner = owner_field(part.layout.depths.get(scopes[-1], 0) if scopes else 0)
        scores: defaultdict[int, list[float]] = defaultdict(list)
        for number, score in part.scores(query, owner):
            scores[number].append(score)
        combine = _SCORE_MODES[nested.score_mode if self._is_scored else "none"]
        # This also finds the owners' other nested objects, which the enclosing scope leaves out.
        return part.scoring({number: combine(found) for number, found in scores.items()}, owner)


def _alternatives(words: list[str]) -> list[str]:
    """Regular expressions that together match the words."""
    groups: defaultdict[int, list[str]] = defaultdict(list)
    for word, size in zip(words, accumulate(len(word.encode()) for word in words), strict=True):
        groups[size // ENDING_BYTES_TOGETHER].append(patterns.literal(word))
    return [f"(?:{'|'.join(group)})" for group in groups.values()]
