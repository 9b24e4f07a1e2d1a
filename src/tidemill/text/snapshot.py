"""One unchanging state of a text index, and the matches of a query in it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tantivy
from tantivy import Occur, Order

from tidemill.store import Document
from tidemill.text import layout as names
from tidemill.text import tree
from tidemill.text.compiler import Compiler
from tidemill.text.layout import Layout
from tidemill.text.part import Part

WINDOW_MATCHES = 100_000

Match: TypeAlias = tuple[Any, tantivy.DocAddress]
"""A score or the value that was sorted by, and what `Matches` needs to find the document."""


class TextSnapshot:
    """It keeps its files for as long as it is held, whatever happens to the index."""

    def __init__(self, index: tantivy.Index, layout: Layout, checkpoint: bytes | None) -> None:
        self.layout, self.checkpoint = layout, checkpoint
        self.part = Part(index.searcher(), index.schema, layout)

    def search(
        self, query: tree.Query, now: float, check: Callable[[], None], beside: Sequence["TextSnapshot"] = ()
    ) -> "Matches":
        """Words are as common as in this index and those `beside` it together. Raises ValueError."""
        compiler = Compiler(self.part, [each.part for each in (self, *beside)], check)
        return Matches(self.part, compiler, query, compiler.documents(query, now), check)


class Matches:
    def __init__(
        self,
        part: Part,
        compiler: Compiler,
        source: tree.Query,
        query: tantivy.Query,
        check: Callable[[], None],
    ) -> None:
        self._part, self._searcher, self._compiler = part, part.searcher, compiler
        self._source, self._query, self._check = source, query, check
        self._count: int | None = None

    def count(self) -> int:
        if self._count is None:
            self._count = self._part.count(self._query)
        return self._count

    def surely_more_than(self, number: int) -> bool:
        """By the frequency of words alone, which costs next to nothing."""
        return self._compiler.fewest_matches(self._source) > number

    def best(self, limit: int, *, counting: bool) -> list[Match]:
        """Without `counting`, documents that cannot be among the best are skipped."""
        return self._first(self._query, limit, counting)

    def can_order_by(self, column: tree.Column) -> bool:
        slot = self._part.layout.slots.get(column.id)
        is_number = column.type in ("integer", "unsigned", "float")
        return is_number and bool(slot) and not self._part.layout.repeats.get(slot or "")

    def ordered(
        self, column: tree.Column | None, descending: bool, limit: int, start: Any = None
    ) -> list[Match]:
        """By a column, or else by position, from `start` on. Documents without a value come last."""
        slot = self._part.layout.slots[column.id] if column else names.POSITION
        query = self._query
        if start is not None:
            bounds = (start, None, False, True) if descending else (None, start, True, False)
            passed = self._part.numbers(slot, column.type if column else "integer", *bounds)
            query = tantivy.Query.boolean_query([(Occur.Must, query), (Occur.MustNot, passed)])
        order = Order.Desc if descending else Order.Asc
        return self._first(query, limit, start is None, order_by_field=slot, order=order)

    def _first(self, query: tantivy.Query, limit: int, counting: bool, **order: Any) -> list[Match]:
        self._check()
        # Tantivy sets aside room for the limit.
        result = self._searcher.search(query, max(min(limit, self._searcher.num_docs), 1), counting, **order)
        if counting:
            self._count = result.count  # type: ignore[attr-defined]
        return result.hits[:limit]

    def windows(self, *, scored: bool) -> Iterator[list[Match]]:
        """All of them in bounded lists, each in the order of positions. Unless `scored`, with positions."""
        start = 0
        while ordered := self.ordered(None, False, WINDOW_MATCHES, start or None):
            end = ordered[-1][0]
            yield self._scored(start, end, len(ordered)) if scored else ordered
            if len(ordered) < WINDOW_MATCHES:
                return
            start = end + 1

    def _scored(self, start: int, end: int, count: int) -> list[Match]:
        window = tantivy.Query.const_score_query(self._part.numbers(names.POSITION, "integer", start, end), 0)
        query = tantivy.Query.boolean_query([(Occur.Must, self._query), (Occur.Must, window)])
        matches = self._first(query, count, False)
        return [match for _, match in sorted(zip(self.positions(matches), matches, strict=True))]

    def positions(self, matches: Sequence[Match]) -> list[int]:
        return self._part.values(names.POSITION, [address for _, address in matches])

    def document(self, match: Match) -> Document:
        return self._part.document(match[1])
