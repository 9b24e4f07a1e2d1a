"""Token functions: the words and atoms of a value, for simple text search through an array index."""

import re
from collections.abc import Iterator

from tidemill.query.functions.arrays import distinct
from tidemill.query.functions.patterns import like_matcher, regex
from tidemill.query.functions.strings import lower, upper
from tidemill.query.functions.table import Array, Object, Present, Valued, option, scalar
from tidemill.values.collation import MISSING, equal
from tidemill.values.json import Json

_WORD = re.compile(r"[^\W_]+")
_CHUNK = re.compile(r"[^\s()\[\]{}]+")
_TO_LAST_LETTER = re.compile(r".*[^\W_]")
_CASES = {"lower": lower, "upper": upper}


def _words(text: str, options: Object | None) -> Iterator[str]:
    if not option(options, "split", True):
        words = [text.strip() if option(options, "trim", True) else text]
    elif option(options, "specials", False):  # Addresses and phone numbers stay whole too.
        whole = [found[0] for chunk in _CHUNK.findall(text) if (found := _TO_LAST_LETTER.match(chunk))]
        words = _WORD.findall(text) + whole
    else:
        words = _WORD.findall(text)
    return map(_CASES.get(option(options, "case", "").lower(), str), words)


def _tokens(value: Json, options: Object | None) -> Iterator[Json]:
    if type(value) is dict:
        value = [*value, *value.values()] if option(options, "names", True) else list(value.values())
    if type(value) is list:
        for child in value:
            yield from _tokens(child, options)
    elif type(value) is str:
        yield from _words(value, options)
    elif value is not MISSING:
        yield value


@scalar("tokens")
def tokens(value: Present, options: Object | None = None) -> Array:
    return distinct(list(_tokens(value, options)))


@scalar("contains_token", "has_token")
def contains_token(value: Valued, token: Valued, options: Object | None = None) -> bool:
    return any(equal(token, found) for found in _tokens(value, options))


@scalar("contains_token_like")
def contains_token_like(value: Valued, pattern: str, options: Object | None = None) -> bool:
    matches = like_matcher(pattern)
    return any(type(token) is str and matches(token) for token in _tokens(value, options))


@scalar("contains_token_regexp", "contains_token_regex")
def contains_token_regexp(value: Valued, pattern: str, options: Object | None = None) -> bool:
    matches = regex(pattern).fullmatch
    return any(type(token) is str and matches(token) for token in _tokens(value, options))
