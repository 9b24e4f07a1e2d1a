"""Just enough of JavaScript's lexical grammar to tell code from strings, comments and regular expressions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

JAVASCRIPT_WORDS = frozenset(
    re.findall(
        r"\w+",
        """arguments await break case catch class const continue debugger default delete do else enum eval
        export extends false finally for function globalThis if implements import in instanceof interface let
        new null package private protected public return static super switch this throw true try typeof
        undefined var void while with yield Infinity NaN""",
    )
)
QUERY_WORDS = frozenset(
    re.findall(
        r"\w+",
        """alter build create delete drop execute explain grant infer insert merge prepare rename revoke
        select update upsert""",
    )
)

_GAP = re.compile(r"(?:[\s\ufeff]+|//[^\n\r\u2028\u2029]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<word>[\w$#\\]+)
      | (?P<literal>"(?:[^"\\\n]|\\\r?.)*+"?|'(?:[^'\\\n]|\\\r?.)*+'?)
      | (?P<mark>\+\+|--|\.\.\.|.)""",
    re.DOTALL | re.VERBOSE,
)
_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\]?)*+/?\w*")
# The text of a template literal, up to its end or its next substitution.
_TEMPLATE = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*+(?:`|\$\{)?", re.DOTALL)
_BEFORE_OPERAND = JAVASCRIPT_WORDS - {"this", "super", "true", "false", "null", "undefined", "arguments"} | {
    "of"
}
_BEFORE_CONDITION = ("if", "while", "for", "with")


class Token(NamedTuple):
    kind: str  # word, literal or mark
    text: str
    start: int
    depth: int  # how many brackets are open around it

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Lexer:
    """Iterates over tokens. A caller that recognises something else can `skip_to` its end."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._position = 0
        self._open: list[str] = []  # "(", "[", "{", "${", or "if(" around a statement's condition
        self.operand_next = True
        self.previous = Token("mark", ";", 0, 0)

    def skip_to(self, position: int, unopened: int = 0) -> None:
        """Go on from there, as if after an operand, and as if the last few brackets had not been opened."""
        self._position, self.operand_next = position, False
        del self._open[len(self._open) - unopened :]

    def __iter__(self) -> Iterator[Token]:
        while (start := self._end_of(_GAP, self._position)) < len(self._source):
            token = self._read(start)
            self._position = token.end
            yield token
            self.previous = token

    def _read(self, start: int) -> Token:
        source, first = self._source, self._source[start]
        if first == "`" or (first == "}" and self._open[-1:] == ["${"]):
            if first == "}":
                self._open.pop()
            token = Token(
                "literal", source[start : self._end_of(_TEMPLATE, start + 1)], start, len(self._open)
            )
            self.operand_next = token.text.endswith("${")
            if self.operand_next:
                self._open.append("${")
            return token
        if first == "/" and self.operand_next:
            self.operand_next = False
            return Token("literal", source[start : self._end_of(_REGEX, start)], start, len(self._open))
        match = _TOKEN.match(source, start)
        assert match is not None and match.lastgroup is not None
        text, kind = match[0], match.lastgroup
        closed = self._open.pop() if kind == "mark" and text in ")]}" and self._open else None
        token = Token(kind, text, start, len(self._open))
        if kind == "mark":
            if text in "([{":
                self._open.append("if(" if text == "(" and self.previous.text in _BEFORE_CONDITION else text)
            self.operand_next = closed in (None, "{", "if(") and text not in ("++", "--")
        else:
            self.operand_next = text in _BEFORE_OPERAND and self.previous.text != "."
        return token

    def _end_of(self, pattern: re.Pattern[str], start: int) -> int:
        match = pattern.match(self._source, start)
        assert match is not None
        return match.end()


def line_and_column(source: str, offset: int) -> tuple[int, int]:
    """The line and column of an offset, from 1."""
    return source.count("\n", 0, offset) + 1, offset - source.rfind("\n", 0, offset)
