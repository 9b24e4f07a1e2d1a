"""String functions. Lengths and positions count UTF-8 bytes; the MB_ forms count characters."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import AnyStr
from urllib.parse import quote_plus, unquote_plus

from tidemill.query.functions.patterns import regex
from tidemill.query.functions.table import MAX_CHARACTERS, Array, Object, check_size, option, scalar
from tidemill.values.collation import MISSING, Missing
from tidemill.values.json import Json

_WHITESPACE = " \t\n\f\r"
_WORD_START = re.compile(r"\b\w")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")


def _text(piece: bytes | None) -> str | None:
    """A cut through the middle of a character leaves U+FFFD."""
    return None if piece is None else piece.decode(errors="replace")


def _each_character(convert: Callable[[str], str], text: str) -> str:
    """Change case one character for one, so that ß stays ß and a final sigma is like any other."""
    if text.isascii():
        return convert(text)
    return "".join(new if len(new := convert(old)) == 1 else old for old in text)


@scalar("lower")
def lower(text: str) -> str:
    return _each_character(str.lower, text)


@scalar("upper")
def upper(text: str) -> str:
    return _each_character(str.upper, text)


@scalar("title", "initcap")
def title(text: str) -> str:
    return _WORD_START.sub(lambda start: upper(start[0]), lower(text))


@scalar("length")
def length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


@scalar("mb_length")
def character_length(text: str) -> int:
    return len(text)


@scalar("contains")
def contains(text: str, part: str) -> bool:
    return part in text


@scalar("position", "position0", "pos", "pos0")
def position(text: str, part: str) -> int:
    return text.encode().find(part.encode())


@scalar("position1", "pos1")
def position_from_one(text: str, part: str) -> int:
    return position(text, part) + 1


@scalar("mb_position", "mb_position0", "mb_pos", "mb_pos0")
def character_position(text: str, part: str) -> int:
    return text.find(part)


@scalar("mb_position1", "mb_pos1")
def character_position_from_one(text: str, part: str) -> int:
    return text.find(part) + 1


def _cut(text: AnyStr, start: int, size: int | None) -> AnyStr | None:
    if not -len(text) <= start < len(text) or (size is not None and size < 0):
        return None
    return text[start:][:size]


@scalar("substr", "substr0")
def substring(text: str, start: int, length: int | None = None) -> str | None:
    return _text(_cut(text.encode(), start, length))


@scalar("substr1")
def substring_from_one(text: str, start: int, length: int | None = None) -> str | None:
    return substring(text, start - 1 if start > 0 else start, length)


@scalar("mb_substr", "mb_substr0")
def character_substring(text: str, start: int, length: int | None = None) -> str | None:
    return _cut(text, start, length)


@scalar("mb_substr1")
def character_substring_from_one(text: str, start: int, length: int | None = None) -> str | None:
    return _cut(text, start - 1 if start > 0 else start, length)


def _padded(text: AnyStr, size: int, pad: AnyStr, *, left: bool) -> AnyStr | None:
    if size < 0 or not pad:
        return None
    check_size(size, MAX_CHARACTERS, "LPAD" if left else "RPAD")
    room = max(size - len(text), 0)
    padding = (pad * (room // len(pad) + 1))[:room]
    return padding + text[:size] if left else text[:size] + padding


@scalar("lpad")
def pad_left(text: str, size: int, pad: str = " ") -> str | None:
    return _text(_padded(text.encode(), size, pad.encode(), left=True))


@scalar("rpad")
def pad_right(text: str, size: int, pad: str = " ") -> str | None:
    return _text(_padded(text.encode(), size, pad.encode(), left=False))


@scalar("mb_lpad")
def pad_characters_left(text: str, size: int, pad: str = " ") -> str | None:
    return _padded(text, size, pad, left=True)


@scalar("mb_rpad")
def pad_characters_right(text: str, size: int, pad: str = " ") -> str | None:
    return _padded(text, size, pad, left=False)


# `str.strip` searches the whole list for each character that it takes off.
_SHORT_LIST = 100


@scalar("trim")
def trim(text: str, characters: str = _WHITESPACE) -> str:
    return trim_right(trim_left(text, characters), characters)


@scalar("ltrim")
def trim_left(text: str, characters: str = _WHITESPACE) -> str:
    if len(characters) <= _SHORT_LIST:
        return text.lstrip(characters)
    return text[_leading(text, characters) :]


@scalar("rtrim")
def trim_right(text: str, characters: str = _WHITESPACE) -> str:
    if len(characters) <= _SHORT_LIST:
        return text.rstrip(characters)
    return text[: len(text) - _leading(reversed(text), characters)]


def _leading(text: Iterable[str], characters: str) -> int:
    return sum(1 for _ in takewhile(set(characters).__contains__, text))


@scalar("concat2", "array_to_string")
def join(separator: str, first: str | Array, *more: str | Array) -> str | Missing | None:
    parts = [part for given in (first, *more) for part in (given if type(given) is list else [given])]
    texts = [part for part in parts if type(part) is str]
    if len(texts) < len(parts):
        return MISSING if MISSING in parts else None
    check_size(sum(map(len, texts)) + len(separator) * len(texts), MAX_CHARACTERS, "CONCAT2")
    return separator.join(texts)


@scalar("repeat")
def repeat(text: str, times: int) -> str | None:
    check_size(max(len(text), 1) * times, MAX_CHARACTERS, "REPEAT")
    return text * times if times >= 0 else None


@scalar("replace")
def replace(text: str, old: str, new: str, limit: int = -1) -> str:
    times = text.count(old) if limit < 0 else min(limit, text.count(old))
    check_size(times * (len(new) - len(old)), MAX_CHARACTERS, "REPLACE")
    return text.replace(old, new, times)


@scalar("reverse")
def reverse(text: str) -> str:
    if text.isascii():
        return text[::-1]
    starts = [n for n, mark in enumerate(text) if n == 0 or not unicodedata.category(mark).startswith("M")]
    letters = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    return "".join(reversed(letters))  # An accent stays after its letter.


@scalar("split")
def split(text: str, separator: str | None = None) -> Array:
    return list(text) if separator == "" else text.split(separator)


@scalar("suffixes")
def suffixes(text: str) -> Array:
    check_size(len(text) ** 2 // 2, MAX_CHARACTERS, "SUFFIXES")
    return [text[start:] for start in range(len(text))]


@scalar("urlencode")
def url_encode(text: str) -> str:
    return quote_plus(text)


@scalar("urldecode")
def url_decode(text: str) -> str | None:
    return None if _BAD_ESCAPE.search(text) else unquote_plus(text)


@scalar("mask")
def mask(text: str, options: Object | None = None) -> str:
    stencil = option(options, "mask", "") or "********"
    anchor: Json = (options or {}).get("anchor")
    offset, from_end = 0, False
    if type(anchor) is int or type(anchor) is float:
        if not abs(anchor) <= len(text):
            return text
        offset, from_end = int(abs(anchor)), anchor < 0
    elif type(anchor) is str and anchor.lower() in ("start", "end"):
        from_end = anchor.lower() == "end"
    elif type(anchor) is str:
        if (found := regex(anchor).search(text)) is None:
            return text
        offset = found.start()
    if from_end:
        return reverse(_masked(reverse(text), reverse(stencil), offset, options))
    return _masked(text, stencil, offset, options)


def _masked(text: str, stencil: str, offset: int, options: Object | None) -> str:
    holes, injected = set(option(options, "hole", " ")), set(option(options, "inject", ""))
    source = iter(text[offset:])
    shown = [text[:offset]]
    for mark in stencil:
        covered = mark if mark in injected and mark not in holes else next(source, mark)
        shown.append(covered if mark in holes else mark)
    if option(options, "length", "").lower() != "source":
        return "".join(shown)
    return "".join([*shown, *source])[: len(text) + sum(mark in injected for mark in stencil)]
