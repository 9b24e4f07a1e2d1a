"""From text to terms: a tokenizer cuts it into words, and filters change or drop each word.

Terms travel as one string with spaces between them, which is all that the index has to split. `GAP` stands
for a position that holds no term.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import tantivy

Tokenizer: TypeAlias = Callable[[str], str]
"""Gives the words, unchanged, with spaces between them. ASCII text keeps its length."""
Filter: TypeAlias = Callable[[str], str]
"""Gives an empty string for a word that it drops."""

GAP = "\x01"
REMEMBERED_WORDS = 50_000

LANGUAGES = frozenset(
    {"arabic", "danish", "dutch", "english", "finnish", "french", "german", "greek", "hungarian", "italian"}
    | {"norwegian", "portuguese", "romanian", "russian", "spanish", "swedish", "tamil", "turkish"}
)
LANGUAGES_WITH_STOP_WORDS = LANGUAGES - {"arabic", "greek", "romanian", "tamil", "turkish"}

# So many positions lie between the values of an array, lest a phrase run from one into the next.
BETWEEN_VALUES = f" {GAP}" * 100 + " "
_JOINERS = ".:'’·,;"
_LETTER = rf"[^ \d_{_JOINERS}]"
_JOINED = rf"(?<={_LETTER}[.:'’·]){_LETTER}|(?<=\d[.,;'’])\d"
# One for each, as a search for one character is many times quicker than one for a set.
_LONE_JOINERS = {joiner: re.compile(rf"{re.escape(joiner)}(?!{_JOINED})") for joiner in _JOINERS}
_LONE_UNDERSCORES = re.compile(r"_(?<![^ ]_)_*+(?![^ ])")
# Each ideograph, hiragana and emoji is a word by itself.
_ALONE = re.compile("[\u3040-\u309f\u3400-\u4dbf\u4e00-\u9fff\u2600-\u27bf\U0001f300-\U0001faff]")
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


class _Translation(dict[int, str]):
    """A table for `str.translate` that is filled as characters turn up."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = self._rule(chr(code))
        return self[code]


def _in_words(character: str) -> str:
    category = unicodedata.category(character)
    if _ALONE.match(character):
        return f" {character} "
    is_part = category[0] in "LM" or category in ("Nd", "Nl", "Pc") or character in _JOINERS
    return character if is_part and ord(character) not in _VARIATION_SELECTORS else " "


_WORD_PARTS = _Translation(_in_words)
_LETTERS = _Translation(lambda character: character if character.isalpha() else " ")
_NOT_WHITESPACE = _Translation(lambda character: " " if character.isspace() else character)


def standard_words(text: str) -> str:
    """By Unicode's word boundaries, so that "don't", "3.14" and "a_b" are one word each."""
    words = text.translate(_WORD_PARTS)
    for joiner, lone in _LONE_JOINERS.items():
        if joiner in words:
            words = lone.sub(" ", words)
    return _LONE_UNDERSCORES.sub(lambda run: " " * len(run[0]), words) if "_" in words else words


def letter_runs(text: str) -> str:
    return text.translate(_LETTERS)


def between_whitespace(text: str) -> str:
    return text.translate(_NOT_WHITESPACE)


def lowercase(text: str) -> str:
    # Lucene lowers each letter alone, and these two are the ones that Python treats otherwise.
    return text.replace("İ", "i").replace("Σ", "\N{GREEK SMALL LETTER SIGMA}").lower()


def without_possessive(word: str) -> str:
    return word[:-2] if word.endswith(("'s", "’s", "'S", "’S")) else word


def without_articles(articles: Iterable[str]) -> Filter:
    """For elided ones, as in "l'avion"."""
    known = frozenset(articles)

    def strip(word: str) -> str:
        article, apostrophe, _ = word.replace("’", "'").partition("'")
        return word[len(article) + 1 :] if apostrophe and article.lower() in known else word

    return strip


def without(words: Iterable[str]) -> Filter:
    dropped = frozenset(words)
    return lambda word: "" if word in dropped else word


def _borrowed(choose: Callable[[type["tantivy.Filter"]], "tantivy.Filter"]) -> Filter:
    import tantivy

    analyzer = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.raw()).filter(choose(tantivy.Filter)).build()
    return lambda word: "".join(analyzer.analyze(word))


@cache
def ascii_folding() -> Filter:
    return _borrowed(lambda filters: filters.ascii_fold())


@cache
def stemmer(language: str) -> Filter:
    return _borrowed(lambda filters: filters.stemmer(language))


@cache
def without_stop_words(language: str) -> Filter:
    return _borrowed(lambda filters: filters.stopword(language))


class Analyzer:
    """Without a tokenizer, the whole text is one term."""

    def __init__(self, tokenizer: Tokenizer | None, filters: Sequence[Filter] = ()) -> None:
        self.tokenizer, self._filters = tokenizer, filters
        self._lowers_first = bool(filters) and filters[0] is lowercase
        self._works_by_word = len(filters) > self._lowers_first
        self._term = lru_cache(REMEMBERED_WORDS)(lambda word: self._filtered(word) or GAP)

    def _filtered(self, word: str) -> str:
        for step in self._filters:
            word = word and step(word)
        return word

    def spaced(self, text: str) -> str:
        assert self.tokenizer
        words = self.tokenizer(text)
        if self._works_by_word:
            return " ".join(map(self._term, words.split()))
        return lowercase(words) if self._lowers_first else words

    def all_spaced(self, texts: list[str]) -> list[str]:
        """Each distinct one once. Those in ASCII go as one text, which is quicker, and are then cut apart."""
        distinct = set(texts)
        plain = [] if self._works_by_word else list(filter(str.isascii, distinct))
        spaced = {text: self.spaced(text) for text in distinct.difference(plain)}
        whole, end = self.spaced(" ".join(plain)), -1
        for text in plain:
            start = end + 1
            end = start + len(text)
            spaced[text] = whole[start:end]
        return list(map(spaced.__getitem__, texts))

    def joined(self, values: Iterable[str]) -> str:
        return BETWEEN_VALUES.join(map(self.spaced, values))

    def terms(self, text: str) -> list[tuple[int, str]]:
        """Each with its position."""
        if self.tokenizer is None:
            return [(0, self._filtered(text))]
        return [(position, term) for position, term in enumerate(self.spaced(text).split()) if term != GAP]

    def spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        """For each position: where its word starts and ends in the text, and its term or `GAP`."""
        if self.tokenizer is None:
            yield 0, len(text), self._filtered(text)
            return
        end = 0
        for word in self.tokenizer(text).split():
            start = text.index(word, end)
            end = start + len(word)
            yield start, end, self._term(word)

    def normalized(self, fragment: str) -> str:
        """A piece of a pattern, which is folded like a word but neither stemmed nor dropped."""
        for step in self._filters:
            if step in (lowercase, str.upper) or step is ascii_folding():
                fragment = step(fragment)
        return fragment


WHOLE = Analyzer(None)
STANDARD = Analyzer(standard_words, [lowercase])
