"""Finds the words of a text that a query looks for, and cuts passages around them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tidemill.text import tree as t
from tidemill.text.analysis import GAP, Analyzer
from tidemill.text.phrases import occurrences

MAX_ANALYSED_CHARACTERS = 1_000_000

Span = tuple[int, int]

_SENTENCE_END = re.compile(r"(?:[!?]+[\"')\]]*\s+|\.+[\"')\]]*\s+(?![a-z\s])|[。！？]+)|\Z")
_SPACE_OR_END = re.compile(r"\W|\Z")


def sought(query: t.Query) -> Iterator[t.Leaf]:
    """The leaves whose terms a matching document may have."""
    if isinstance(query, t.Leaf) and not isinstance(query, t.Exists):
        yield query
    for child in (
        (query.must + query.filter + query.should) if isinstance(query, t.Bool) else t.children(query)
    ):
        yield from sought(child)


class Marker:
    def __init__(self, leaves: Sequence[t.Leaf], analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._phrases = [leaf for leaf in leaves if isinstance(leaf, t.Phrase)]
        self._tests = [t.term_test(leaf) for leaf in leaves if not isinstance(leaf, t.Phrase)]

    def spans(self, text: str) -> list[Span]:
        words = list(self._analyzer.spans(text[:MAX_ANALYSED_CHARACTERS]))
        terms = [term for _, _, term in words]
        wanted = {term for term in set(terms) - {GAP} if any(test(term) for test in self._tests)}
        marked = {position for position, term in enumerate(terms) if term in wanted}
        for phrase in self._phrases:
            marked.update(position for _, found in occurrences(phrase, terms) for position in found)
        return [words[position][:2] for position in sorted(marked)]


@dataclass
class Passage:
    text: str  # the whole value that it is from
    start: int
    end: int
    marks: list[Span] = field(default_factory=list)

    @property
    def merit(self) -> tuple[int, int]:
        return len({self.text[start:end].lower() for start, end in self.marks}), len(self.marks)

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """Its text, and whether each piece is marked."""
        done = self.start
        for start, end in self.marks:
            yield self.text[done:start], False
            yield self.text[start:end], True
            done = end
        yield self.text[done : self.end], False


def passages(text: str, marks: list[Span], size: int | None) -> list[Passage]:
    """Whole sentences up to about `size` characters, or parts of a longer one. None takes the whole text."""
    if size is None:
        return [Passage(text, 0, len(text), marks)] if marks else []
    ends = [match.end() for match in _SENTENCE_END.finditer(text)] if marks else []
    found: list[Passage] = []
    sentence = 0
    for start, end in marks:
        if not found or start >= found[-1].end:
            while ends[sentence] <= start:
                sentence += 1
            first = max(ends[sentence - 1] if sentence else 0, found[-1].end if found else 0)
            last = sentence
            while last + 1 < len(ends) and ends[last + 1] - first <= size:
                last += 1
            found.append(_bounded(text, first, ends[last], start, size))
        found[-1].end = max(found[-1].end, end)
        found[-1].marks.append((start, end))
    return found


def _bounded(text: str, start: int, end: int, mark: int, size: int) -> Passage:
    if size and end - start > size:
        if mark - size > start:
            start = max(text.rfind(" ", start, mark - size) + 1, start, mark - 2 * size)
        end = min(end, word_end(text, max(start + size, mark)))
    return Passage(text, start, end)


def word_end(text: str, position: int) -> int:
    match = _SPACE_OR_END.search(text, min(position, len(text)))
    return match.start() if match else len(text)
