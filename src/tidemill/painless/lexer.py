"""Splits a script into tokens."""

import math
import re
from typing import Any, NamedTuple

from tidemill.painless.java.regex import Regex
from tidemill.painless.java.values import INT_MAX, LONG_MAX, Long, to_float32
from tidemill.painless.operators import wrap
from tidemill.painless.tree import CompileError

KEYWORDS = frozenset(
    {"if", "else", "while", "do", "for", "in", "continue", "break", "return", "new", "try", "catch", "throw"}
    | {"this", "instanceof", "true", "false", "null"}
)

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/)
      | (?P<number>0[xX][0-9a-fA-F]+[lL]?|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?[lLfFdD]?)
      | (?P<name>[A-Za-z_$][A-Za-z0-9_]*)
      | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<symbol>>>>=?|<<=?|>>=?|===|!==|==~|=~|\?\.|\?:|::|->|\+\+|--|&&|\|\|
                  |(?!/\*)[-+*/%&|^<>=!]=?|[~?:.,;(){}\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_REGEX = re.compile(r"/(?![/*])((?:[^/\\\n]|\\.)++)/([a-zA-Z]*)")
_LIST_INDEX = re.compile(r"(?P<name>[0-9]+)")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPES = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "t": "\t", "r": "\r"}
_MAX_NUMBER_LENGTH = 400


class Token(NamedTuple):
    kind: str
    """`name`, `literal`, `end`, or the text of a keyword or symbol."""
    text: str
    at: int
    value: Any = None


def tokenize(source: str) -> list[Token]:
    tokens: list[Token] = []
    at = 0
    while at < len(source):
        previous = tokens[-1].kind if tokens else ""
        follows_operand = previous in ("name", "literal", ")", "]", "++", "--")
        follows_dot = previous in (".", "?.", "::")
        try:
            if not follows_operand and (match := _REGEX.match(source, at)):
                tokens.append(Token("literal", match[0], at, _regex(match[1], match[2])))
            elif match := (follows_dot and _LIST_INDEX.match(source, at)) or _TOKEN.match(source, at):
                if match.lastgroup != "space":
                    tokens.append(_token(match, follows_dot, negated=previous == "-"))
            elif source.startswith("/*", at):
                raise ValueError("this comment is not closed")
            else:
                raise ValueError(f"unexpected character [{source[at]}]")
        except ValueError as error:
            raise CompileError(at, str(error)) from None
        at = match.end()
    return [*tokens, Token("end", "end of script", at)]


def _token(match: re.Match[str], follows_dot: bool, negated: bool) -> Token:
    kind, text, at = match.lastgroup, match[0], match.start()
    if kind == "number":
        return Token("literal", text, at, _number(text.lower(), negated))
    if kind == "string":
        return Token("literal", text, at, _ESCAPE.sub(_unescape, text[1:-1]))
    if kind == "name" and (follows_dot or text not in KEYWORDS):
        return Token("name", text, at)
    if text in ("true", "false", "null"):
        return Token("literal", text, at, None if text == "null" else text == "true")
    return Token(text, text, at)


def _unescape(escape: re.Match[str]) -> str:
    if escape[1] not in _ESCAPES:
        raise ValueError(f"invalid escape [{escape[0]}] in a string")
    return _ESCAPES[escape[1]]


def _regex(pattern: str, flags: str) -> Regex:
    if unknown := set(flags) - set("ilmsUux"):
        raise ValueError(f"unsupported regular expression flag [{min(unknown)}]")
    return Regex(re.escape(pattern) if "l" in flags else pattern, flags)


def _number(text: str, negated: bool) -> int | float:
    is_hex = text.startswith("0x")
    if len(text) > _MAX_NUMBER_LENGTH:
        raise ValueError("a number is too long")
    if not is_hex and not text.rstrip("l").isdigit():
        real = to_float32(float(text[:-1])) if text.endswith("f") else float(text.rstrip("d"))
        if math.isinf(real):
            raise ValueError(f"invalid floating-point constant [{text}]")
        return real
    is_long, digits = text.endswith("l"), text.rstrip("l")
    number = int(digits, 16 if is_hex else 8 if digits.startswith("0") else 10)
    if number > (LONG_MAX if is_long else INT_MAX) + negated:
        raise ValueError(f"invalid {'long' if is_long else 'int'} constant [{text}]")
    return Long(wrap(number, 64)) if is_long else wrap(number, 32)
