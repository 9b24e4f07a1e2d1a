"""One state of one Tantivy index, in the terms of columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import tantivy
from tantivy import FieldType, Query

from tidemill.store import Document
from tidemill.text import layout as names
from tidemill.text import tree as t
from tidemill.text.layout import Layout
from tidemill.values.json import Json

# A set of terms makes an automaton each time it is run, which takes as long as looking up this many.
FEW_KEYS = 8

NUMBER_TYPES = {"integer": FieldType.Integer, "unsigned": FieldType.Unsigned, "float": FieldType.Float}

_decode = msgspec.msgpack.Decoder(tuple[str, int, int, int, int, int, int, int, bytes, bytes]).decode


class Part:
    def __init__(self, searcher: tantivy.Searcher, schema: tantivy.Schema, layout: Layout) -> None:
        self.searcher, self.schema, self.layout = searcher, schema, layout
        self._having: dict[str, int] = {}  # by slot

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
        if not self.has(column):
            return 0
        if (slot := self.layout.slots[column.id]) not in self._having:
            terms = self.layout.presence_terms(slot)
            self._having[slot] = sum(self.searcher.doc_freq(names.PRESENT, term) for term in terms)
        return self._having[slot]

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

    def count(self, query: Query) -> int:
        unscored = Query.const_score_query(query, 0)
        count: int = self.searcher.search(unscored, 1).count  # type: ignore[attr-defined]
        return count

    def values(self, field: str, addresses: list[tantivy.DocAddress]) -> list[Any]:
        return self.searcher.fast_field_values(field, addresses)

    def with_keyword(self, query: Query, keyword: str | None) -> Query:
        """`keyword` is a term of `KEYWORDS`."""
        if keyword is None:
            return query
        term = Query.term_query(self.schema, names.KEYWORDS, keyword, "basic")
        return Query.boolean_query([(tantivy.Occur.Must, term), (tantivy.Occur.Must, query)])

    def present_values(self, field: str, matches: list[tuple[Any, tantivy.DocAddress]]) -> list[Any]:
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

    def all_matches(self, query: Query) -> list[tuple[float, tantivy.DocAddress]]:
        return self.searcher.search(query, count, False).hits if (count := self.count(query)) else []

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
