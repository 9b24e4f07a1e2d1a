"""Finds a phrase among the terms of a text, and counts its occurrences as Lucene does."""

from collections.abc import Iterator, Sequence

from tidemill.text.tree import Phrase


def occurrences(phrase: Phrase, terms: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """Of each: its distance from the exact phrase, which is within the slop, and its words' positions.

    Each word has a cursor, whose position implies a start for the phrase. The distance is that between the
    earliest and the latest start, and the cursor with the earliest moves on.
    """
    places = [[n for n, term in enumerate(terms) if term == word] for _, word in phrase.terms]
    if phrase.expansions:
        places[-1] = [n for n, term in enumerate(terms) if term.startswith(phrase.terms[-1][1])]
    cursors, positions = list(map(iter, places)), [-1] * len(places)

    def advance(word: int) -> bool:
        """Where two equal words meet, the later one gives way."""
        while (position := next(cursors[word], None)) is not None:
            other = positions.index(position) if position in positions else None
            positions[word] = position
            if other is None:
                return True
            word = max(word, other)
        return False

    has_more = all(map(advance, range(len(places))))
    moving, nearest = None, None
    while has_more:
        starts = [position - offset for position, (offset, _) in zip(positions, phrase.terms, strict=True)]
        if moving is None or starts[moving] > min(starts):
            if nearest:
                yield nearest
            moving, nearest = starts.index(min(starts)), None
        if (distance := max(starts) - min(starts)) <= (nearest[0] if nearest else phrase.slop):
            nearest = distance, list(positions)
        has_more = advance(moving)
    if nearest:
        yield nearest
