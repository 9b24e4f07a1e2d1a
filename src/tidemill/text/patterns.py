"""Prefixes, wildcards, Lucene's regular expressions and ranges of strings, as regular expressions.

What is written here means the same to Tantivy and to RE2, and both take time linear in a term's length.
"""

import re
from collections.abc import Callable
from itertools import takewhile

MAX_PATTERN_LENGTH = 1000
CHOICES_TOGETHER = 16  # Tantivy allows an expression 1,000 states, and a range needs several a character

ANY_CHARACTER = "(?s:.)"
ANY_TEXT = "(?s:.*)"

_LAST_CODE = 0x10FFFF
_SURROGATES = range(0xD800, 0xE000)
_CLASSES = {"d": "0-9", "s": r" \t\n\r", "w": "0-9A-Za-z_"}
_WILDCARD_PIECE = re.compile(r"\\(.)|(\*+|\?)|(.)", re.DOTALL)
_LUCENE_PIECE = re.compile(
    r'\\(?P<escaped>.)|"(?P<quoted>[^"]*)"|\[(?P<set>\^?(?:\\.|[^\]\\])+)\]'
    r"|(?P<repeat>(?:[?*+]|\{[0-9]+(?:,[0-9]*)?\})+)|(?P<other>.)",
    re.DOTALL,
)
_UNESCAPED = re.compile(r"(\\.)|[^\\]+", re.DOTALL)
_REPEAT = re.compile(r"[?*+]|\{[^}]*\}")
_SET_MEMBER = re.compile(r"\\([dsw])|\\?(.)(?:-\\?(.))?", re.DOTALL)
_OPTIONAL_OPERATORS = {
    "&": "INTERSECTION",
    "~": "COMPLEMENT",
    "<": "INTERVAL",
    "@": "ANYSTRING",
    "#": "EMPTY",
}


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def ignoring_case(regex: str) -> str:
    return f"(?i:{regex})"


def check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"its pattern is longer than {MAX_PATTERN_LENGTH} characters")


def prefix(text: str) -> str:
    check_length(text)
    return literal(text) + ANY_TEXT


def wildcard(pattern: str, normalize: Callable[[str], str] = str) -> str:
    check_length(pattern)
    return "".join(
        (ANY_CHARACTER if wild == "?" else ANY_TEXT) if wild else literal(normalize(escaped or plain))
        for escaped, wild, plain in _WILDCARD_PIECE.findall(pattern)
    )


def lucene(pattern: str, flags: str = "ALL", normalize: Callable[[str], str] = str) -> str:
    """`flags` names the optional operators that are on. Raises ValueError."""
    check_length(pattern)
    enabled = set(flags.upper().split("|"))
    groups: list[list[str]] = [[]]
    for piece in _LUCENE_PIECE.finditer(_UNESCAPED.sub(lambda m: m[1] or normalize(m[0]), pattern)):
        atoms, kind, text = groups[-1], piece.lastgroup, piece[piece.lastgroup or 0]
        if kind == "repeat":
            if not atoms or atoms[-1] == "|":
                raise ValueError(f"[{text}] has nothing to repeat in [{pattern}]")
            for repeat in _REPEAT.findall(text):
                atoms[-1] = f"(?:{atoms[-1]}){repeat}"
        elif kind == "set":
            atoms.append(_character_set(text))
        elif kind == "escaped" and text.lower() in _CLASSES:
            atoms.append(f"[{'^' if text.isupper() else ''}{_CLASSES[text.lower()]}]")
        elif kind != "other":
            atoms.append(f"(?:{literal(text)})")
        elif text == "(":
            groups.append([])
        elif text == ")" and len(groups) > 1:
            groups[-2].append(f"(?:{''.join(atoms)})")
            groups.pop()
        else:
            atoms.append(_lone_character(text, enabled))
    if len(groups) > 1:
        raise ValueError(f"a group is not closed in [{pattern}]")
    return "".join(groups[0])


def _lone_character(character: str, enabled: set[str]) -> str:
    if character in '[)"\\':
        raise ValueError(f"[{character}] has no partner in the regular expression")
    if character in _OPTIONAL_OPERATORS and enabled & {"ALL", _OPTIONAL_OPERATORS[character]}:
        if character == "@":
            return ANY_TEXT
        raise ValueError(f"Tidemill does not support the operator [{character}]; escape it to find that sign")
    return {".": ANY_CHARACTER, "|": "|"}.get(character) or literal(character)


def _character_set(text: str) -> str:
    members = []
    for named, first, last in _SET_MEMBER.findall(text.removeprefix("^")):
        if last and last < first:
            raise ValueError(f"the range [{first}-{last}] runs backwards")
        members.append(_CLASSES[named] if named else f"{literal(first)}-{literal(last or first)}")
    return f"[{'^' if text.startswith('^') else ''}{''.join(members)}]"


def between(low: str | None, high: str | None, includes_low: bool, includes_high: bool) -> list[str]:
    """Expressions that together match the strings in a range, by code point."""
    if low is None:
        low, includes_low = "", True
    check_length(low + (high or ""))
    if high is not None and (low > high or (low == high and not (includes_low and includes_high))):
        return []
    stems, exact = [], [literal(low)] if includes_low else []
    if low != high:
        # A string leaves the bounds' spelling at some character, and from there on anything may follow.
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(low, high or "", strict=False))))
        lowest = [ord(character) + 1 for character in low] + [0]
        leaving = [(low[:shared], lowest[shared], _LAST_CODE if high is None else ord(high[shared]) - 1)]
        leaving += [(low[:end], lowest[end], _LAST_CODE) for end in range(shared + 1, len(low) + 1)]
        if high is not None:
            leaving += [(high[:end], 0, ord(high[end]) - 1) for end in range(shared + 1, len(high))]
            exact += [literal(high[:end]) for end in range(shared + 1, len(high) + includes_high)]
        stems = [literal(start) + codes for start, *ends in leaving if (codes := _codes(*ends))]
    return [f"(?:{group}){ANY_TEXT}" for group in _in_groups(stems)] + _in_groups(exact)


def _in_groups(choices: list[str]) -> list[str]:
    return ["|".join(choices[n : n + CHOICES_TOGETHER]) for n in range(0, len(choices), CHOICES_TOGETHER)]


def _codes(first: int, last: int) -> str:
    first = _SURROGATES.stop if first in _SURROGATES else first
    last = _SURROGATES.start - 1 if last in _SURROGATES else last
    return rf"[\x{{{first:x}}}-\x{{{last:x}}}]" if first <= last else ""
