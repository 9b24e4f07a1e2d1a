"""Splits SQL++ text into tokens, one at a time, and gives the parser its vocabulary for taking them."""

import json
import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tidemill.query.errors import ParseError
from tidemill.query.syntax.tree import Literal

MAX_TOKENS = 1_000_000
"""An array or object of plain JSON counts as one."""
MAX_JSON_MISSES = 16

# Only words that the grammar cannot tell from a name are reserved.
RESERVED = frozenset(
    """ALL AND ANY ARRAY AS ASC BETWEEN BY CASE DELETE DESC DISTINCT ELEMENT ELSE END EVERY EXCEPT EXCLUDE
    EXISTS FALSE FIRST FLATTEN FOR FROM GROUP HAVING IN INNER INSERT INTERSECT INTO IS JOIN LATERAL LEFT LET
    LETTING LIKE LIMIT MERGE MISSING NEST NOT NULL OBJECT OFFSET ON OR ORDER OUTER RAW RETURNING RIGHT
    SATISFIES SELECT SELF SET SOME THEN TRUE UNION UNNEST UNSET UPDATE UPSERT USE USING VALUE VALUES WHEN
    WHERE WINDOW WITH WITHIN""".split()  # noqa: SIM905
)

QUOTED_NAME = r"`(?:[^`\\]++|\\.|``)*+`"

_TOKEN = re.compile(
    rf"""(?:\s++|--[^\n]*+|/\*.*?\*/)*+
    (?:(?P<word>[^\W\d][\w$]*+|\#\w++)
      |(?P<number>(?:\d++(?:\.\d++)?|(?<![\w`\])}}])\.\d++)(?:[eE][-+]?\d++)?)
      |(?P<string>"(?:[^"\\]++|\\.|"")*+"|'(?:[^'\\]++|\\.|'')*+')
      |(?P<name>{QUOTED_NAME}(?:i\b)?)
      |(?P<parameter>[$@]\w++|\?)
      |(?P<symbol>\.\.\.|[=!<>]=|<>|\|\||/(?!\*)|[-+*%^=<>()\[\]{{}},.:;])
      |(?P<end>\Z)
      |(?P<stray>/\*|.))""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = r"""(?:\\u[0-9a-fA-F]{4})+|\\[bfnrt/\\"'`]|"""
_UNCLOSED = {'"': "string", "'": "string", "`": "name", "/*": "comment"}

T = TypeVar("T")


class Token(NamedTuple):
    kind: str
    text: str
    key: str
    """What the grammar matches: a word in capitals, or a symbol. Empty for other kinds."""
    start: int
    end: int


def unquote(quoted: str) -> str:
    quote, body = quoted[0], quoted[1:-1]
    if "\\" not in body and quote not in body:
        return body
    return re.sub(_ESCAPE + quote * 2, lambda match: _unescape(match[0]), body)


def _unescape(escape: str) -> str:
    return escape[1] if escape[1] in "\"'`" else str(json.loads(f'"{escape}"'))


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


def _finite(text: str) -> float:
    """A number that is too large is left to the parser, which says where it is."""
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return number


_read_json = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite).raw_decode


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.previous_end = 0
        self.token = self._read(0)
        self._taken = self._json_misses = 0

    def _read(self, offset: int) -> Token:
        match = _TOKEN.match(self.text, offset)
        assert match and match.lastgroup
        kind = match.lastgroup
        text = match[kind]
        if kind == "stray":
            problem = (
                f"this {_UNCLOSED[text]} is never closed" if text in _UNCLOSED else f"unexpected {text!r}"
            )
            raise ParseError(problem, self.text, match.start(kind))
        key = text.upper() if kind == "word" else text if kind == "symbol" else ""
        return Token(kind, text, key, match.start(kind), match.end())

    def advance(self) -> Token:
        self._taken += 1
        if self._taken > MAX_TOKENS:
            raise self.error(
                f"a statement may have {MAX_TOKENS:,} tokens; pass data as JSON or as parameters"
            )
        token = self.token
        self.previous_end = token.end
        self.token = self._read(token.end)
        return token

    def peek(self, distance: int = 1) -> Token:
        token = self.token
        for _ in range(distance):
            token = self._read(token.end)
        return token

    def at(self, *keys: str) -> bool:
        return self.token.key in keys

    def accept(self, *keys: str) -> str | None:
        """Take the next token if it is one of these."""
        return self.advance().key if self.token.key in keys else None

    def expect(self, *keys: str) -> str:
        if self.token.key not in keys:
            raise self.expected(" or ".join(key if key.isalpha() else f"'{key}'" for key in keys))
        return self.advance().key

    def accept_phrase(self, first: str, *rest: str) -> bool:
        """Take these words, if the first two are next."""
        if self.token.key != first or self.peek().key != rest[0]:
            return False
        for key in (first, *rest):
            self.expect(key)
        return True

    def at_name(self) -> bool:
        return self.token.kind == "name" or (self.token.kind == "word" and self.token.key not in RESERVED)

    def name(self, what: str = "a name", *, reserved_too: bool = False) -> str:
        if not (self.at_name() or (reserved_too and self.token.kind == "word")):
            raise self.expected(what)
        token = self.advance()
        return token.text if token.kind == "word" else unquote(token.text.removesuffix("i"))

    def separated(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    def enclosed(self, item: Callable[[], T], opening: str = "(", closing: str = ")") -> tuple[T, ...]:
        self.expect(opening)
        items = () if self.at(closing) else self.separated(item)
        if not self.accept(closing):
            raise self.expected(f"',' or '{closing}'")
        return items

    def accept_json(self) -> Literal | None:
        """Take an array or object in one step if it is plain JSON, as inserted documents usually are."""
        if self._json_misses == MAX_JSON_MISSES:  # A miss costs time in proportion to the text before it.
            return None
        try:
            value, end = _read_json(self.text, self.token.start)
        except (ValueError, RecursionError):
            self._json_misses += 1
            return None
        self.previous_end = end
        self.token = self._read(end)
        return Literal(value)

    def error(self, problem: str) -> ParseError:
        return ParseError(problem, self.text, self.token.start)

    def expected(self, what: str) -> ParseError:
        token = self.token
        found = "the end of the statement" if token.kind == "end" else f"'{token.text[:40]}'"
        hint = " (a reserved word; put it in backticks to use it as a name)" if token.key in RESERVED else ""
        return self.error(f"expected {what}, found {found}{hint}")
