"""The tree that every query syntax is translated into. Names are resolved, and values are typed and analysed.

A node scores 1 wherever it matches, unless it says otherwise.
"""

import builtins
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Literal, TypeAlias

import msgspec

from tidemill.text.analysis import Analyzer
from tidemill.values.json import Json

ColumnType: TypeAlias = Literal["text", "keyword", "integer", "unsigned", "float", "presence"]
"""Of a `presence` column, only whether there is any value at or below its paths is known."""

ScoreMode: TypeAlias = Literal["avg", "sum", "min", "max", "none"]


class Column:
    """The values of a field, read in one way. Columns with one `id` hold the same for every document."""

    id: str
    name: str
    type: ColumnType
    paths: tuple[str, ...]  # where in a document its values are: its own, and any that are copied to it
    scope: str = ""  # the nested path that it is in
    is_mapped: bool = True
    is_multi_field: bool = False  # a second reading of another field's values, such as `message.keyword`
    analyzer: Analyzer | None = None  # of a text column
    null_value: Json = None
    takes: tuple[builtins.type, ...] = (str, int, float, bool)

    def convert(self, value: Json) -> Json:
        """One JSON scalar as a value of the column, or None if it does not fit."""
        raise NotImplementedError

    def convert_all(self, values: list[Json]) -> list[Json]:
        """Of scalars that have one type."""
        return list(map(self.convert, values))

    def values(self, source: Json) -> list[Json]:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return self.name


class Query(msgspec.Struct, frozen=True):
    pass


class Everything(Query, frozen=True):
    pass


class Nothing(Query, frozen=True):
    pass


class Keys(Query, frozen=True):
    keys: tuple[str, ...]


class Leaf(Query, frozen=True):
    column: Column


class Exists(Leaf, frozen=True):
    pass


class Term(Leaf, frozen=True):
    """Scored by BM25."""

    value: Json


class AnyOf(Leaf, frozen=True):
    values: tuple[Json, ...]


class Range(Leaf, frozen=True):
    """None leaves a side unbounded. Whole numbers come with both ends included."""

    low: Json = None
    high: Json = None
    includes_low: bool = True
    includes_high: bool = True


class Pattern(Leaf, frozen=True):
    """Whole terms that fit a regular expression, as `patterns` writes them."""

    regex: str


class Fuzzy(Leaf, frozen=True):
    """The nearest few terms, each scored by BM25 and by how near it is."""

    text: str
    edits: int
    prefix_length: int = 0
    expansions: int = 50
    transpositions: bool = True


class Phrase(Leaf, frozen=True):
    """Terms with their positions, scored by BM25. With `expansions`, the last is a prefix of that many."""

    terms: tuple[tuple[int, str], ...]
    slop: int = 0
    expansions: int = 0


class Bool(Query, frozen=True):
    """The score is the sum of `must` and `should`. At least `least` of `should` have to match."""

    must: tuple[Query, ...] = ()
    filter: tuple[Query, ...] = ()
    should: tuple[Query, ...] = ()
    must_not: tuple[Query, ...] = ()
    least: int = 0


class Best(Query, frozen=True):
    """Any of the queries. The score is the highest, plus a share of the others."""

    queries: tuple[Query, ...]
    tie_breaker: float = 0.0


class Blend(Query, frozen=True):
    """As `Best`, for one word in several fields with their boosts: it counts as equally common in all."""

    terms: tuple[tuple[Term, float], ...]
    tie_breaker: float = 0.0


class Boost(Query, frozen=True):
    query: Query
    factor: float


class Constant(Query, frozen=True):
    query: Query


class Nested(Query, frozen=True):
    """Matches where one object at the path meets the whole query."""

    path: str
    query: Query
    score_mode: ScoreMode = "avg"


EVERYTHING, NOTHING = Everything(), Nothing()
WHOLE_SPAN = (-(2**63), 2**63 - 1)


def either(queries: Iterable[Query], least: int = 1) -> Query:
    listed = tuple(query for query in queries if query != NOTHING)
    if len(listed) < least:
        return NOTHING
    return listed[0] if len(listed) == 1 else Bool(should=listed, least=least)


def best(queries: Iterable[Query], tie_breaker: float = 0.0) -> Query:
    listed = tuple(query for query in queries if query != NOTHING)
    return Best(listed, tie_breaker) if len(listed) > 1 else next(iter(listed), NOTHING)


def boosted(query: Query, factor: float) -> Query:
    return query if factor == 1 or query == NOTHING else Boost(query, factor)


def negated(query: Query) -> Query:
    return Bool(must_not=(query,))


def narrowed(query: Query, *filters: Query) -> Query:
    """With the same scores, among the documents that also pass the filters."""
    needed = tuple(each for each in filters if each != EVERYTHING)
    return Bool(must=(query,), filter=needed) if needed else query


def children(query: Query) -> tuple[Query, ...]:
    match query:
        case Bool():
            return query.must + query.filter + query.should + query.must_not
        case Best(queries):
            return queries
        case Blend(terms):
            return tuple(term for term, _ in terms)
        case Boost(inner) | Constant(inner) | Nested(_, inner):
            return (inner,)
    return ()


def walk(query: Query) -> Iterator[Query]:
    yield query
    for child in children(query):
        yield from walk(child)


def columns_of(query: Query) -> set[Column]:
    return {node.column for node in walk(query) if isinstance(node, Leaf)}


def span_of(query: Query, column: Column) -> tuple[int, int] | None:
    """If the query asks for no more than a range of an integer column that has no arrays: both its ends."""
    match query:
        case Everything():
            return WHOLE_SPAN
        case Range(own, low, high) if own == column:
            return WHOLE_SPAN[0] if low is None else low, WHOLE_SPAN[1] if high is None else high
        case Boost() | Constant() | Bool(should=(), must_not=(), least=0):
            spans = [span_of(each, column) for each in children(query)]
            if None not in spans:
                lows, highs = zip(WHOLE_SPAN, *filter(None, spans), strict=True)
                return max(lows), min(highs)
    return None


def uniform_score(query: Query) -> float | None:
    """The score of every match, or None if matches may differ or it depends on the index."""
    match query:
        case Term() | Fuzzy() | Phrase() | Best() | Blend() | Nested():
            return None
        case Boost(inner, factor):
            score = uniform_score(inner)
            return None if score is None else score * factor
        case Bool(must, _, should, _, least):
            scores = [uniform_score(each) for each in must + should]
            return None if len(should) > least or None in scores else sum(filter(None, scores), 0.0)
    return 1.0


def term_test(leaf: Leaf) -> Callable[[Json], bool]:
    """Whether one term is of those that the leaf looks for."""
    match leaf:
        case Term(_, value):
            return lambda term: bool(term == value)
        case AnyOf(_, values):
            return frozenset(values).__contains__
        case Range(_, low, high, includes_low, includes_high):
            return lambda term: bool(
                (low is None or low < term or (includes_low and low == term))
                and (high is None or term < high or (includes_high and term == high))
            )
        case Pattern(_, regex):
            return regex_test(regex)
        case Fuzzy():
            return lambda term: similarity(leaf, term) is not None
        case Phrase(_, terms):
            return frozenset(term for _, term in terms).__contains__
    return lambda term: True


@lru_cache(256)
def regex_test(regex: str) -> Callable[[Json], bool]:
    """Takes any value, and passes only strings. Raises ValueError for an expression that is too large."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        fullmatch = re2.compile(regex, options).fullmatch
    except re2.error:
        raise ValueError("its pattern is too complex") from None
    return lambda term: type(term) is str and fullmatch(term) is not None


def similarity(fuzzy: Fuzzy, term: str) -> float | None:
    """From 1 for the very word down to 0, or None for a term that is too far from it."""
    from rapidfuzz.distance import OSA, Levenshtein

    start = fuzzy.prefix_length
    if not term.startswith(fuzzy.text[:start]):
        return None
    measure = OSA if fuzzy.transpositions else Levenshtein
    edits = measure.distance(term[start:], fuzzy.text[start:], score_cutoff=fuzzy.edits)
    if edits > fuzzy.edits:
        return None
    return max(1 - edits / max(min(len(term), len(fuzzy.text)), 1), 0.0)
