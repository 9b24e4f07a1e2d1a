"""Strings, characters and regular expressions. Lengths and positions count code points."""

import hashlib
import math
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import count
from operator import not_
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.regex import Regex
from tidemill.painless.java.values import (
    MAX_TEXT_LENGTH,
    Char,
    JavaObject,
    check_text_length,
    code_units,
    to_text,
    trim,
)
from tidemill.painless.library.characters import character
from tidemill.painless.library.collections import Cursor, check_size, items_of, position
from tidemill.painless.library.registry import ABSENT, TYPES, Function, define_methods, define_type, dispatch
from tidemill.painless.library.streams import Stream, joined
from tidemill.painless.operators import INT, LONG, add, number, rank, to_char

_CONVERSION = re.compile(r"%(?:([1-9][0-9]?)\$)?([-+0, ]*)([0-9]{0,4})(?:\.([0-9]{1,3}))?(.?)", re.DOTALL)
_LOCALES = {
    "ROOT": "",
    "ENGLISH": "en",
    "US": "en-US",
    "UK": "en-GB",
    "CANADA": "en-CA",
    "CANADA_FRENCH": "fr-CA",
    "FRENCH": "fr",
    "FRANCE": "fr-FR",
    "GERMAN": "de",
    "GERMANY": "de-DE",
    "ITALIAN": "it",
    "ITALY": "it-IT",
    "JAPANESE": "ja",
    "JAPAN": "ja-JP",
    "KOREAN": "ko",
    "KOREA": "ko-KR",
    "CHINESE": "zh",
    "CHINA": "zh-CN",
}
_EXACT = Context(prec=2000, rounding=ROUND_HALF_UP)


class StringBuilder(JavaObject):
    def __init__(self, start: Any = 0) -> None:
        self._parts = ["" if type(start) is int else _text(start)]
        self.length = len(self._parts[0])

    def __str__(self) -> str:
        self._parts = [str("".join(self._parts))]
        return self._parts[0]

    def append(self, value: Any) -> "StringBuilder":
        text = value if isinstance(value, str) else to_text(value)
        if (length := self.length + len(text)) > MAX_TEXT_LENGTH:
            check_text_length(length)
        self._parts.append(text)
        self.length = length
        return self

    def splice(self, start: Any, end: Any, value: Any = "") -> "StringBuilder":
        text = str(self)
        head, tail = _substring(text, 0, start), _substring(text, max(start, min(end, len(text))))
        self._parts, self.length = [], 0
        return self.append(head).append(value).append(tail)


class Matcher(JavaObject):
    def __init__(self, regex: Regex, text: Any) -> None:
        self.regex, self.text = regex, _text(text)
        self._match: re.Match[str] | None = None
        self._resume = 0

    def __str__(self) -> str:
        return f"Matcher[{self.regex}]"

    def record(self, match: re.Match[str] | None) -> bool:
        self._match = match
        if match:
            self._resume = match.end() if match[0] else match.end() + 1
        return match is not None

    def reset(self) -> "Matcher":
        self._match, self._resume = None, 0
        return self

    def find(self, start: Any = None) -> bool:
        at = self._resume if start is None else position(start, len(self.text) + 1)
        return self.record(self.regex.search(self.text, at) if at <= len(self.text) else None)

    def span(self, group: Any = 0) -> tuple[int, int]:
        if self._match is None:
            raise Thrown("IllegalStateException", "No match found")
        is_name = isinstance(group, str)
        return self._match.span(self.regex.group_number(group) if is_name else number(group))

    def group(self, group: Any = 0) -> str | None:
        start, end = self.span(group)
        return None if start < 0 else self.text[start:end]


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, str | StringBuilder):
        raise cannot("use {} as a string", value)
    return str(value)


def _substring(text: str, start: Any, end: Any = ABSENT) -> str:
    end = len(text) if end is ABSENT else end
    if type(start) is int and type(end) is int and 0 <= start <= end <= len(text):
        return text[start:end]
    if rank(start) != INT or rank(end) != INT:
        raise cannot("use {} and {} as positions", start, end)
    if Char in (type(start), type(end)):
        return _substring(text, number(start), number(end))
    raise Thrown("StringIndexOutOfBoundsException", f"begin {start}, end {end}, length {len(text)}")


def _char_at(text: str, index: Any) -> Char:
    is_within = type(index) is int and 0 <= index < len(text)
    return Char(text[index] if is_within else _substring(text, index, add(index, 1)))


def _replace(text: str, old: Any, new: Any) -> str:
    old, new = _text(old), _text(new)
    check_text_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _repeat(text: str, times: Any) -> str:
    check_text_length(len(text) * position(times, 2**31))
    repeated: str = text * times
    return repeated


def _set_length(builder: StringBuilder, length: Any) -> None:
    builder.append(_repeat("\0", max(position(length, 2**31) - builder.length, 0)))
    builder.splice(length, builder.length)


def _replacing(limit: int) -> Function:
    def replace(text: str, regex: Regex, replacement: Function) -> str:
        def expand(match: re.Match[str]) -> str:
            matcher = Matcher(regex, text)
            matcher.record(match)
            return _text(replacement(matcher))

        return regex.replacer(expand, limit)(text)

    return replace


def _compare(left: str, right: Any) -> int:
    right = _text(right)
    for ours, theirs in zip(left, right, strict=False):
        if ours != theirs:
            by_first_unit = int.from_bytes(code_units(ours)[:2]) - int.from_bytes(code_units(theirs)[:2])
            return by_first_unit or ord(ours) - ord(theirs)
    return len(left) - len(right)


def _characters(text: str) -> list[Char]:
    check_size(len(text))
    return [Char(char) for char in text]


def _format(template: Any, values: Any) -> str:
    arguments, unnumbered = items_of(values), count()
    return _CONVERSION.sub(lambda conversion: _convert(conversion, arguments, unnumbered), _text(template))


def _convert(conversion: re.Match[str], arguments: list[Any], unnumbered: Iterator[int]) -> str:
    place, flags, width, precision, letter = conversion.groups("")
    if letter in ("%", "n"):
        return "%" if letter == "%" else "\n"
    value = arguments[position(int(place) - 1 if place else next(unnumbered), len(arguments))]
    sign = "+" if "+" in flags else " " if " " in flags else ""
    layout = f"{sign}{f'0{width}' if '0' in flags else ''}{',' if ',' in flags else ''}"
    if letter in ("s", "S", "c") or (letter and value is None):
        text = to_text(to_char(value) if letter == "c" else value)[: int(precision) if precision else None]
    elif letter == "b":
        text = to_text(value is not None and value is not False)
    elif letter in ("d", "x", "X", "o") and rank(value) in (INT, LONG):
        bits = 32 if rank(value) == INT else 64
        text = format(value if letter == "d" else value % (1 << bits), layout + letter)
    elif letter == "f" and isinstance(value, float) and not math.isfinite(value):
        text = (sign if value > 0 else "") + to_text(value)
    elif letter == "f" and isinstance(value, float):
        rounded = _EXACT.quantize(Decimal(repr(float(value))), Decimal(1).scaleb(-int(precision or 6)))
        text = format(rounded, layout + "f")
    else:
        raise Thrown("IllegalArgumentException", f"cannot format [{to_text(value)}] with [{conversion[0]}]")
    text = text.ljust(int(width or 0)) if "-" in flags else text.rjust(int(width or 0))
    return text.upper() if letter == "S" else text


def _tokenizer(text: Any, delimiters: str = " \t\n\r\f", with_delimiters: bool = False) -> Cursor:
    token = f"[^{re.escape(delimiters)}]+"
    return Cursor(re.findall(f"(?s){token}|." if with_delimiters else token, _text(text)))


def _digest(name: str) -> Function:
    return lambda text: hashlib.new(name, text.encode(), usedforsecurity=False).hexdigest()


def _encode_base64(text: str) -> str:
    check_text_length(len(text) * 4 // 3)
    return b64encode(text.encode()).decode()


def _region_matches(text: str, *arguments: Any) -> bool:
    *ignores_case, start, other, other_start, length = arguments
    ours, theirs = text[start : start + length], _text(other)[other_start : other_start + length]
    same = ours.lower() == theirs.lower() if any(ignores_case) else ours == theirs
    return bool(same and min(start, other_start) >= 0 and len(ours) >= length)


def _on_text(name: str) -> Function:
    return lambda builder, *arguments: dispatch(name, len(arguments))[str](str(builder), *arguments)


TYPES["String"] = lambda value: type(value) is str
define_type("CharSequence", (str, StringBuilder))
define_type(
    "String",
    new=lambda text="": _text(text),
    valueOf=lambda value: to_text(value),
    copyValueOf=lambda chars, start=0, count=None: joined(chars[start:][:count], ""),
    join=lambda separator, items: joined(items, _text(separator)),
    format=lambda first, second, third=ABSENT: (
        _format(first, second) if third is ABSENT else _format(second, third)
    ),
)
define_type("Appendable", StringBuilder)
define_type("StringBuilder StringBuffer", StringBuilder, new=lambda start=0: StringBuilder(start))
define_type("StringTokenizer", Cursor, new=_tokenizer)
define_type("Pattern", Regex, quote=lambda text: f"\\Q{_text(text)}\\E")
define_type("Matcher", Matcher, quoteReplacement=lambda text: re.sub(r"([\\$])", r"\\\1", text))
define_type(
    "Locale",
    str,
    **_LOCALES,
    forLanguageTag=_text,
    new=lambda language, country="": f"{language}-{country}" if country else _text(language),
    getDefault=lambda: "",
)
define_methods(
    str,
    length=len,
    isEmpty=not_,
    isBlank=lambda s: not s.strip(),
    charAt=_char_at,
    codePointAt=lambda s, index: ord(s[position(index, len(s))]),
    substring=_substring,
    contains=lambda s, part: _text(part) in s,
    startsWith=lambda s, prefix, at=0: at >= 0 and s.startswith(_text(prefix), at),
    endsWith=lambda s, suffix: s.endswith(_text(suffix)),
    indexOf=lambda s, part, at=0: s.find(_text(part), max(at, 0)),
    lastIndexOf=lambda s, part, at=2**31: s.rfind(_text(part), 0, at + len(part)) if at >= 0 else -1,
    equalsIgnoreCase=lambda s, other: other is not None and s.lower() == _text(other).lower(),
    compareTo=_compare,
    compareToIgnoreCase=lambda s, other: _compare(s.lower(), _text(other).lower()),
    toLowerCase=lambda s, locale=None: s.lower(),
    toUpperCase=lambda s, locale=None: s.upper(),
    trim=trim,
    strip=lambda s: s.strip(),
    concat=lambda s, other: add(str(s), _text(other)),
    repeat=_repeat,
    replace=_replace,
    replaceAll=_replacing(0),
    replaceFirst=_replacing(1),
    splitOnToken=lambda s, token, limit=0: s.split(_text(token), max(limit, 0) - 1) if token != "" else [s],
    toCharArray=_characters,
    chars=lambda s: Stream(map(ord, _characters(s))),
    codePoints=lambda s: Stream(map(ord, _characters(s))),
    codePointBefore=lambda s, index: ord(s[position(index - 1, len(s))]),
    codePointCount=lambda s, start, end: len(_substring(s, start, end)),
    offsetByCodePoints=lambda s, index, offset: position(add(index, offset), len(s) + 1),
    subSequence=_substring,
    contentEquals=lambda s, other: s == _text(other),
    regionMatches=_region_matches,
    encodeBase64=_encode_base64,
    decodeBase64=lambda s: b64decode(s + "=" * (-len(s) % 4), validate=True).decode(errors="replace"),
    **{name: _digest(name) for name in ("sha1", "sha256", "sha512")},
)
define_methods(
    StringBuilder,
    append=StringBuilder.append,
    insert=lambda b, at, value: b.splice(at, at, value),
    replace=lambda b, start, end, text: b.splice(start, end, text),
    delete=lambda b, start, end: b.splice(start, end),
    deleteCharAt=lambda b, at: b.splice(position(at, b.length), at + 1),
    setLength=_set_length,
    reverse=lambda b: b.splice(0, b.length, str(b)[::-1]),
    length=lambda b: b.length,
    appendCodePoint=lambda b, code: b.append(character(code)),
    setCharAt=lambda b, at, char: b.splice(position(at, b.length), at + 1, to_char(char)),
    **{
        name: _on_text(name)
        for name in ("charAt", "substring", "subSequence", "indexOf", "lastIndexOf", "codePointAt", "chars")
    },
)
define_methods(Cursor, hasMoreTokens=Cursor.has_next, nextToken=Cursor.advance, countTokens=Cursor.remaining)
define_methods(
    Regex,
    matcher=lambda regex, text: Matcher(regex, text),
    split=lambda regex, text, limit=0: regex.split(_text(text), limit),
    splitAsStream=lambda regex, text: Stream(regex.split(_text(text))),
    pattern=lambda regex: regex.pattern,
    asPredicate=lambda regex: lambda text: regex.search(_text(text)) is not None,
)
define_methods(
    Matcher,
    find=Matcher.find,
    reset=Matcher.reset,
    pattern=lambda m: m.regex,
    matches=lambda m: m.record(m.regex.match(m.text, whole=True)),
    lookingAt=lambda m: m.record(m.regex.match(m.text, whole=False)),
    group=Matcher.group,
    namedGroup=Matcher.group,
    groupCount=lambda m: m.regex.compiled.groups,
    start=lambda m, group=0: m.span(group)[0],
    end=lambda m, group=0: m.span(group)[1],
    replaceAll=lambda m, replacement: m.regex.replacer(_text(replacement))(m.text),
    replaceFirst=lambda m, replacement: m.regex.replacer(_text(replacement), 1)(m.text),
)
