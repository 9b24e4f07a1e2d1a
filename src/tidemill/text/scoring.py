"""BM25 as Lucene reckons it, from Tantivy's.

Tantivy measures a word's rarity and a field's length against all rows, and Lucene against those that have
the field. A boost corrects the rarity. The length cannot be corrected from outside, so in a field that many
rows lack, matches are scored again one by one. When they are too many for that, a boost gives Lucene's score
to a field of average length, and length counts for somewhat more than it would there.
"""

import math
from collections.abc import Sequence
from functools import cache

from tantivy import Occur, Query

from tidemill.text import layout as names
from tidemill.text.part import Part
from tidemill.text.tree import Column
from tidemill.values.json import Json

K1, B = 1.2, 0.75
MAX_RESCORED_MATCHES = 2000
# A field that this share of the rows have is scored within a percent of Lucene's by a boost alone.
NEARLY_ALL = 0.98


def boosted(query: Query, factor: float) -> Query:
    # A boost hides a term from Tantivy's quicker ways to combine terms.
    return query if math.isclose(factor, 1) else Query.boost_query(query, factor)


def _rarity(frequency: int, among: int) -> float:
    return math.log(1 + (among - frequency + 0.5) / (frequency + 0.5))


def _saturation(relative_length: float, occurrences: float = 1) -> float:
    """For a field of so many times the average length."""
    return (K1 + 1) * occurrences / (occurrences + K1 * (1 - B + B * relative_length))


class Scoring:
    """For the rows of one part of a corpus, in one search."""

    def __init__(self, part: Part, corpus: Sequence[Part]) -> None:
        self._part, self._corpus = part, corpus
        self._frequency_in = cache(Part.frequency)  # each look-up visits every segment

    def own_frequency(self, column: Column, value: Json) -> int:
        return self._frequency_in(self._part, column, value)

    def frequency(self, column: Column, value: Json) -> int:
        return sum(self._frequency_in(part, column, value) for part in self._corpus)

    def rarity(self, column: Column, frequency: int) -> float:
        among = sum(part.having(column) for part in self._corpus)
        return _rarity(min(frequency, among), among)

    def of_single_term(self, column: Column, rarity: float) -> float:
        """A keyword or a boolean counts as one term long, against an average that arrays raise."""
        part, layout = self._part, self._part.layout
        repeats = layout.repeats.get(layout.slots[column.id], 0) * part.size / layout.added
        return rarity * _saturation(1 / (1 + repeats / part.having(column)))

    def of_text(
        self,
        query: Query,
        column: Column,
        terms: Sequence[str],
        word: str,
        rarity: float,
        matches: int | None,
    ) -> Query:
        """Tantivy weighs the query by the `terms`, and all of its matches have the `word`."""
        part = self._part
        own_rarity = sum(_rarity(self.own_frequency(column, term), part.size) for term in terms)
        share = max(part.having(column), 1) / part.size
        if share >= NEARLY_ALL or (matches or part.count(query)) > MAX_RESCORED_MATCHES:
            return boosted(query, rarity / own_rarity / _saturation(1 / share))
        dampings = self._dampings(query, column, word)
        # With the damping known, a score tells how often the query occurs.
        occurrences: dict[int, float] = {
            row: max(round(score * dampings[row] / max((K1 + 1) * own_rarity - score, 1e-9)), 1)
            for row, score in part.scores(query, names.POSITION)
        }
        return self._of_rows(column, rarity, occurrences, dampings)

    def of_occurrences(
        self, among: Query, column: Column, word: str, rarity: float, occurrences: dict[int, float]
    ) -> Query:
        """The query for just these rows, which match `among` and so have the `word`."""
        return self._of_rows(column, rarity, occurrences, self._dampings(among, column, word))

    def _dampings(self, query: Query, column: Column, word: str) -> dict[int, float]:
        """BM25's term for each match's length, from the score of a word that is read without frequencies."""
        part = self._part
        once = Query.term_query(part.schema, part.locate(column)[0], word, "basic")
        both = Query.boolean_query([(Occur.Must, once), (Occur.Must, Query.const_score_query(query, 0))])
        ceiling = (K1 + 1) * _rarity(self.own_frequency(column, word), part.size)
        return {row: ceiling / score - 1 for row, score in part.scores(both, names.POSITION)}

    def _of_rows(
        self, column: Column, rarity: float, occurrences: dict[int, float], dampings: dict[int, float]
    ) -> Query:
        share = self._part.having(column) / self._part.size
        lengths = {row: (damping / K1 - (1 - B)) / B * share for row, damping in dampings.items()}
        scores = {row: rarity * _saturation(lengths[row], count) for row, count in occurrences.items()}
        return self._part.scoring(scores, names.POSITION)
