"""One unchanging state of a text index, and the matches of a query in it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import tantivy
from tantivy import Occur

from tidemill import tuning
from tidemill.store import Document
from tidemill.text import layout as names
from tidemill.text import tree
from tidemill.text.compiler import Compiler
from tidemill.text.halves import search_in_halves
from tidemill.text.layout import Layout
from tidemill.text.part import Found, Match, Part, Sorting

if TYPE_CHECKING:
    from tidemill.text.points import Points

WINDOW_MATCHES = 100_000
# A column of fewer rows is scanned as quickly as its points are looked up.
POINTS_FROM_ROWS = 20_000
MAX_INHERITED_CHANGES = 100_000
MAX_POINTS = 40  # each holds a file open, and adds to the work of a commit
MAX_STEPS = 65_000  # Tantivy's limit


class TextSnapshot:
    """It keeps its files for as long as it is held, whatever happens to the index."""

    def __init__(
        self,
        index: tantivy.Index,
        layout: Layout,
        checkpoint: bytes | None,
        check_files: Callable[[], None] = lambda: None,
    ) -> None:
        self.check_files = check_files
        """For the start of each use. Raises Damaged."""
        self.layout, self.checkpoint = layout, checkpoint
        self.part = Part(index.searcher(), index.schema, layout)
        # Of the columns that have been counted in: by slot, and by the keyword that their rows have, if any.
        self._points: dict[tuple[str, str | None], Points] = {}
        self._sorting = threading.Lock()

    def search(
        self, query: tree.Query, now: float, check: Callable[[], None], beside: Sequence["TextSnapshot"] = ()
    ) -> "Matches":
        """Words are as common as in this index and those `beside` it together. Raises ValueError."""
        compiler = Compiler(self.part, [each.part for each in (self, *beside)], check)
        return Matches(self, compiler, query, compiler.documents(query, now), check)

    def points(self, slot: str, keyword: str | None, check: Callable[[], None]) -> "Points | None":
        """Of an integer column without arrays. None where it is better scanned, or has to be."""
        from tidemill.text.points import Points

        part = self.part
        with self._sorting, suppress(OSError):  # for lack of a temporary file
            if (slot, keyword) not in self._points and len(self._points) < MAX_POINTS:
                rows = part.searcher.doc_freq(names.KEYWORDS, keyword) if keyword else part.size
                if rows >= POINTS_FROM_ROWS:
                    compiler = Compiler(part, [part], check)
                    query = part.with_keyword(compiler.documents(tree.EVERYTHING, 0), keyword)
                    windows = Matches(self, compiler, tree.NOTHING, query, check).windows(scored=False)
                    self._points[slot, keyword] = Points.of(map(partial(part.present_values, slot), windows))
        return self._points.get((slot, keyword))

    def inherit_points(self, earlier: "TextSnapshot", changed_keys: list[str]) -> None:
        if earlier._points and len(changed_keys) <= MAX_INHERITED_CHANGES:
            changes = [(part, part.rows_of(changed_keys)) for part in (self.part, earlier.part)]
            for (slot, keyword), points in earlier._points.copy().items():
                added, removed = (
                    part.present_values(slot, part.all_matches(part.with_keyword(rows, keyword)))
                    for part, rows in changes
                )
                if later := points.changed(added, removed):
                    self._points[slot, keyword] = later


class Matches:
    def __init__(
        self,
        snapshot: TextSnapshot,
        compiler: Compiler,
        source: tree.Query,
        query: tantivy.Query,
        check: Callable[[], None],
    ) -> None:
        self._snapshot, self._compiler = snapshot, compiler
        self._part = snapshot.part
        self._source, self._query, self._check = source, query, check
        self._count: int | None = None

    def count(self) -> int:
        if self._count is None:
            self._count = self._search(tantivy.Query.const_score_query(self._query, 0), 0).total
        return self._count

    def surely_more_than(self, number: int) -> bool:
        """By the frequency of words alone, which costs next to nothing."""
        return self._compiler.fewest_matches(self._source) > number

    def best(self, limit: int) -> list[Match]:
        return self._first(self._query, limit)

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
        return self._first(query, limit, Sorting(slot, descending))

    def _first(self, query: tantivy.Query, limit: int, sorting: Sorting | None = None) -> list[Match]:
        found = self._search(query, limit, sorting)
        if query is self._query:
            self._count = found.total
        return found.matches

    def _search(self, query: tantivy.Query, limit: int, sorting: Sorting | None = None) -> Found:
        self._check()
        if self._compiler.phrase_candidates >= tuning.SHARED_PHRASE_ROWS:
            return search_in_halves(self._part, query, limit, sorting)
        return self._part.search(query, limit, sorting)

    def windows(self, *, scored: bool) -> Iterator[list[Match]]:
        """All of them in bounded lists, each in the order of positions. Unless `scored`, with positions."""
        left, start = self.count(), 0
        # Where there are many, each search is kept to a stretch of positions, and so does not visit them all.
        stretch = WINDOW_MATCHES if left > WINDOW_MATCHES else None
        while left:
            query = self._between(start, start + stretch - 1) if stretch else self._query
            most = min(left, WINDOW_MATCHES)
            if ordered := self._first(query, most, Sorting(names.POSITION)):
                yield self._scored(start, ordered[-1][0], len(ordered)) if scored else ordered
            left -= len(ordered)
            if stretch and len(ordered) < most:
                start, stretch = start + stretch, stretch * 2
            else:
                start = ordered[-1][0] + 1

    def _between(self, start: int, end: int) -> tantivy.Query:
        window = tantivy.Query.const_score_query(self._part.numbers(names.POSITION, "integer", start, end), 0)
        return tantivy.Query.boolean_query([(Occur.Must, self._query), (Occur.Must, window)])

    def _scored(self, start: int, end: int, count: int) -> list[Match]:
        matches = self._first(self._between(start, end), count)
        return [match for _, match in sorted(zip(self.positions(matches), matches, strict=True))]

    def steps(self, column: tree.Column, step: int, among: tree.Term | None) -> dict[int, int] | None:
        """How many have a value in each step of an integer column, by the multiple that starts it, in order.

        `among` leaves out those that lack a keyword. None if the column has arrays, or too many steps.
        """
        part, layout = self._part, self._part.layout
        if not part.has(column):
            return {}
        if (slot := layout.slots[column.id]) in layout.repeats:
            return None
        keyword = names.keyword_term(part.locate(among.column)[1], among.value) if among else None
        span = None if layout.has_expiry else tree.span_of(self._source, column)
        if span and (points := self._snapshot.points(slot, keyword, self._check)):
            counts, has_all = points.steps(*span, step, MAX_STEPS), span != tree.WHOLE_SPAN
        else:
            counts, has_all = part.steps(part.with_keyword(self._query, keyword), slot, step), False
        if counts is not None and not among and (has_all or part.having(column) == part.size):
            self._count = sum(counts.values())
        return counts

    def positions(self, matches: Sequence[Match]) -> list[int]:
        return self._part.values(names.POSITION, [address for _, address in matches])

    def document(self, match: Match) -> Document:
        return self._part.document(match[1])
