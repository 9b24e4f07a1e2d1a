"""One state of one Tantivy index, in the terms of columns."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import msgspec
import tantivy
from tantivy import FieldType, Order, Query

from tidemill.store import Document
from tidemill.text import layout as names
from tidemill.text import tree as t
from tidemill.text.layout import Layout
from tidemill.values.json import Json

# A set of terms makes an automaton each time it is run, which takes as long as looking up this many.
FEW_KEYS = 8

NUMBER_TYPES = {"integer": FieldType.Integer, "unsigned": FieldType.Unsigned, "float": FieldType.Float}

_decode = msgspec.msgpack.Decoder(tuple[str, int, int, int, int, int, int, int, bytes, bytes]).decode

Match: TypeAlias = tuple[Any, tantivy.DocAddress]
"""A score or the value that was sorted by, and where the document is."""


class Found(NamedTuple):
    matches: list[Match]  # the first
    total: int


class Sorting(NamedTuple):
    field: str
    descending: bool = False


class Part:
    def __init__(self, searcher: tantivy.Searcher, schema: tantivy.Schema, layout: Layout) -> None:
        self.searcher, self.schema, self.layout = searcher, schema, layout
        self._having: dict[str, int] = {}  # by slot

    @cached_property
    def size(self) -> int:
        """As in every statistic, deleted rows count until their segments are merged."""
        return sum(self.searcher.doc_freq(names.KEYWORDS, half) for half in names.HALVES)

    def locate(self, column: t.Column) -> tuple[str, str]:
        """The field that has the column's terms, and what each of them starts with."""
        slot = self.layout.slots[column.id]
        return (names.KEYWORDS, f"{slot} ") if column.type == "keyword" else (slot, "")

    def has(self, column: t.Column) -> bool:
        return bool(self.layout.slots.get(column.id))

    def having(self, column: t.Column) -> int:
        if not self.has(column):
            return 0
        if (slot := self.layout.slots[column.id]) not in self._having:
            count = partial(self.searcher.doc_freq, names.PRESENT)
            implied = self.size - count(names.UNUSUAL) if slot in self.layout.usual_slots else 0
            self._having[slot] = count(slot) + implied
        return self._having[slot]

    def present(self, slots: list[str]) -> Query:
        """The rows with a value in any of them."""
        named = Query.term_set_query(self.schema, names.PRESENT, slots)
        if self.layout.usual_slots.isdisjoint(slots):
            return named
        unusual = Query.term_query(self.schema, names.PRESENT, names.UNUSUAL, "basic")
        return named.or_should_match(Query.all_query().and_must_not_match(unusual))

    def frequency(self, column: t.Column, value: Json) -> int:
        if not self.has(column):
            return 0
        field, start = self.locate(column)
        return self.searcher.doc_freq(field, names.keyword_term(start, value) if start else value)

    def terms(self, column: t.Column, prefix: str) -> list[str]:
        if not self.has(column):
            return []
        field, start = self.locate(column)
        return [term[len(start) :] for term, _ in self.searcher.terms_with_prefix(field, start + prefix)]

    def numbers(self, field: str, kind: str, low: Any, high: Any, *includes: bool) -> Query:
        return Query.range_query(self.schema, field, NUMBER_TYPES[kind], low, high, *includes)

    def keyed(self, keys: Sequence[str]) -> Query:
        if len(keys) > FEW_KEYS:
            return Query.term_set_query(self.schema, names.KEY, keys)
        terms = (Query.term_query(self.schema, names.KEY, key, "basic") for key in keys)
        return Query.boolean_query([(tantivy.Occur.Should, term) for term in terms])

    def rows_of(self, keys: list[str]) -> Query:
        """The documents with these keys, as a query that is quicker to run many times."""
        found = self.all_matches(self.keyed(keys))
        positions = [each for each in self.present_values(names.POSITION, found) if each >= 0]
        if not positions:
            return Query.empty_query()
        if max(positions) - min(positions) < len(positions):
            return self.numbers(names.POSITION, "integer", min(positions), max(positions))
        return Query.term_set_query(self.schema, names.POSITION, positions)

    def search(self, query: Query, limit: int, sorting: Sorting | None = None) -> Found:
        """By score, unless sorted. The binding visits every match in any case, so counting is free."""
        room = max(min(limit, self.searcher.num_docs), 1)  # Tantivy sets it aside
        if sorting is None:
            result = self.searcher.search(query, room)
        else:
            order = Order.Desc if sorting.descending else Order.Asc
            result = self.searcher.search(query, room, order_by_field=sorting.field, order=order)
        return Found(result.hits[:limit], result.count)  # type: ignore[attr-defined]

    def count(self, query: Query) -> int:
        return self.search(Query.const_score_query(query, 0), 0).total

    def values(self, field: str, addresses: list[tantivy.DocAddress]) -> list[Any]:
        return self.searcher.fast_field_values(field, addresses)

    def with_keyword(self, query: Query, keyword: str | None) -> Query:
        """`keyword` is a term of `KEYWORDS`. It adds nothing to the score."""
        if keyword is None:
            return query
        term = Query.term_query(self.schema, names.KEYWORDS, keyword, "basic")
        return Query.const_score_query(term, 0).and_must_match(query)

    def present_values(self, field: str, matches: list[Match]) -> list[Any]:
        found = self.values(field, [address for _, address in matches])
        return [value for value in found if value is not None]

    def steps(self, query: Query, field: str, step: int) -> dict[int, int] | None:
        """As `Matches.steps`."""
        request = {"steps": {"histogram": {"field": field, "interval": step, "min_doc_count": 1}}}
        try:
            buckets = self.searcher.aggregate(query, request)["steps"]["buckets"]
        except ValueError:  # past its limit on buckets or memory
            return None
        return {int(bucket["key"]): bucket["doc_count"] for bucket in buckets}

    def document(self, address: tantivy.DocAddress) -> Document:
        return Document(*_decode(self.searcher.doc(address)[names.STORED][0]))

    def all_matches(self, query: Query) -> list[Match]:
        return self.search(query, count).matches if (count := self.count(query)) else []

    def scores(self, query: Query, field: str) -> list[tuple[int, float]]:
        """Of every match, after its value of a numeric field."""
        hits = self.all_matches(query)
        numbers = self.values(field, [address for _, address in hits])
        return [(number, score) for number, (score, _) in zip(numbers, hits, strict=True)]

    def scoring(self, scores: dict[int, float], field: str) -> Query:
        """The query that gives rows these scores, by their value of a numeric field."""
        by_score: dict[float, list[int]] = {}
        for number, score in scores.items():
            by_score.setdefault(score, []).append(number)
        sets = ((score, Query.term_set_query(self.schema, field, rows)) for score, rows in by_score.items())
        return Query.boolean_query([(tantivy.Occur.Should, Query.const_score_query(q, s)) for s, q in sets])
