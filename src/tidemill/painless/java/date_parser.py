"""Reads dates. A format compiles to one regular expression with a group for each field.

Everything down to the hour is resolved once and remembered, so a further date in the same hour costs
a match and three additions.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, TypeAlias

from tidemill.painless.java.date_patterns import (
    ISO_NAMES,
    NAMED_PATTERNS,
    REMEMBERED_HOURS,
    Token,
    is_worded,
    tokenize,
    tokens_to_read,
    words,
)
from tidemill.painless.java.values import trim
from tidemill.values.time import DAY, NANOS, UTC, Moment, Zone, civil, epoch_day, zone_in_text

DateParser: TypeAlias = Callable[[str], Moment | None]
"""Gives None for a text that is not a date in its format."""

_Field: TypeAlias = tuple[str, Callable[[str], int | Zone]]

_SIXTY: dict[str | None, int] = {None: 0} | {text: n for n in range(60) for text in (str(n), f"{n:02}")}
_EPOCH_NUMBER = re.compile(r"([+-]?)([0-9]{1,19})(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]{1,2}))?")
_TAI64N = re.compile(r"@?[0-9a-fA-F]([0-9a-fA-F]{15})([0-9a-fA-F]{8})")
_TAI_LEAD_SECONDS = 10
_ANY_OFFSET = r"[+-]\d\d(?::?\d\d(?::?\d\d)?)?"
_ZONE_NAME = rf"(?:UTC|GMT|UT)?{_ANY_OFFSET}|[A-Za-z]+(?:/[\w+-]+)+|[A-Z][A-Za-z]*"
_OFFSETS = {1: r"(?:\d\d)?", 2: r"\d\d", 3: r":\d\d", 4: r"\d\d(?:\d\d)?", 5: r":\d\d(?::\d\d)?"}
_ISO = (
    r"(\d{4}|[+-]\d{4,9})(?:-(\d\d)(?:-(\d\d))?)?"
    rf"(?:T(?:(\d\d)(?::(\d\d)(?::(\d\d)(?:[.,](\d{{1,9}}))?)?)?({_ZONE_NAME})?)?)?"
)
_ISO_FIELDS: list[_Field] = [*((letter, int) for letter in "yMdHmsS"), ("z", zone_in_text)]
_SYNONYMS = {"u": "y", "L": "M", "e": "E", "c": "E"}


@lru_cache(maxsize=512)
def date_parser(
    format: str,
    zone: Zone = UTC,
    locale: str = "",
    *,
    this_year: bool = True,
    ignores_case: bool = False,
    any_fraction: bool = False,
    defaults: tuple[tuple[str, int], ...] = (),
) -> DateParser:
    """Compile a Java pattern, a named format, or several joined by `||`. Raises ValueError.

    A text without an offset is local to `zone`. One without a year is in the current year, or else 1970.
    `defaults` are for the year, month, day and hour, by their pattern letters.
    """
    if "||" in format:
        return first_of([date_parser(f, zone, locale, this_year=this_year) for f in format.split("||")])
    name = format.removeprefix("strict_")
    if name in ISO_NAMES:
        source = _ISO.replace(r"(\d\d)", r"(\d\d?)") if format == "date_optional_time" else _ISO
        return _field_parser(source, _ISO_FIELDS, zone, this_year=False)
    if name == "UNIX":  # read as a Java double, which may have space around it
        return lambda text: _parse_epoch(trim(text), 9, zone)
    if name == "epoch_second":
        return lambda text: _parse_epoch(text, 9, zone)
    if name == "epoch_millis":
        return lambda text: _parse_epoch(text, 6, zone)
    if name == "UNIX_MS":
        return lambda text: _parse_epoch(text, 6, zone) if text.lstrip("+-").isdecimal() else None
    if name == "TAI64N":
        return lambda text: _parse_tai64n(text, zone)
    is_named = name in NAMED_PATTERNS
    tokens = tokens_to_read(format) if is_named else tokenize(format)
    source, fields = _translate(tokens, locale, any_zone=is_named, any_fraction=is_named or any_fraction)
    this_year = this_year and not any(letter in "yY" for letter, _ in fields)
    return _field_parser(f"(?i:{source})" if ignores_case else source, fields, zone, this_year, defaults)


def first_of(parsers: Sequence[DateParser]) -> DateParser:
    def parse(text: str) -> Moment | None:
        for parser in parsers:
            if moment := parser(text):
                return moment
        return None

    return parsers[0] if len(parsers) == 1 else parse


def _parse_epoch(text: str, unit_digits: int, zone: Zone) -> Moment | None:
    match = _EPOCH_NUMBER.fullmatch(text)
    if match is None:
        return None
    sign, whole, fraction, exponent = match.groups("")
    digits = len(whole) + unit_digits + int(exponent or 0)
    nanos = int(sign + ((whole + fraction).ljust(digits, "0")[: max(digits, 0)] or "0"))
    return (*divmod(nanos, NANOS), zone) if abs(nanos) < 2**63 * 10**6 else None


def _parse_tai64n(text: str, zone: Zone) -> Moment | None:
    match = _TAI64N.fullmatch(text)
    if match is None or int(match[2], 16) >= NANOS:
        return None
    return int(match[1], 16) - _TAI_LEAD_SECONDS, int(match[2], 16), zone


def _translate(
    tokens: list[Token], locale: str, *, any_zone: bool, any_fraction: bool
) -> tuple[str, list[_Field]]:
    source = ""
    fields: list[_Field] = []
    for token in tokens:
        letter = _SYNONYMS.get(token.letter, token.letter)
        if not letter:
            source += re.escape(token.text)
        elif letter in "[]p":
            source += {"[": "(?:", "]": ")?", "p": f" {{0,{token.width - 1}}}"}[letter]
        elif is_worded(token):
            numbers = {word: number for number, word in enumerate(words(token, locale), 1)}
            source += f"({'|'.join(map(re.escape, numbers))})"
            fields.append((letter, partial(_word_number, {word.lower(): n for word, n in numbers.items()})))
        elif letter in "XxZOzV":
            source += f"({_ZONE_NAME if any_zone else _zone_source(token)})"
            fields.append(("z", zone_in_text))
        elif letter in "yY" and token.width == 2:
            source += r"(\d\d)"
            fields.append((letter, lambda text: 2000 + int(text)))
        else:
            source += (
                r"(\d{1,9})"
                if any_fraction and letter == "S"
                else rf"(\d{{{_digit_count(letter, token.width)}}})"
            )
            fields.append((letter, int))
    return source, fields


def _word_number(numbers: dict[str, int], word: str) -> int:
    return numbers[word.lower()]


def _digit_count(letter: str, width: int) -> str:
    if letter == "S" or (letter in "yY" and width >= 4):
        return str(width)
    return f"{width},{9 if letter in 'yYn' else 3 if letter == 'D' else 2}"


def _zone_source(token: Token) -> str:
    letter, width, _ = token
    if letter in "zV":
        return _ZONE_NAME
    if letter == "O" or (letter, width) == ("Z", 4):
        return r"GMT(?:[+-]\d\d?(?::\d\d)?)?"
    if letter == "Z":
        letter, width = ("X", 5) if width == 5 else ("x", 2)
    return ("Z|" if letter == "X" else "") + rf"[+-]\d\d{_OFFSETS[width]}"


def _field_parser(
    source: str, fields: list[_Field], zone: Zone, this_year: bool, defaults: tuple[tuple[str, int], ...] = ()
) -> DateParser:
    # The last group never matches. It stands in for the fields that a format lacks.
    fullmatch = re.compile(f"(?:{source})|((?!))", re.ASCII).fullmatch
    absent = len(fields)
    minutes, seconds, fractions, nano_counts = (
        [index for index, field in enumerate(fields) if field[0] == letter] for letter in "msSn"
    )
    fine = [indexes or [absent] for indexes in (minutes, seconds, fractions or nano_counts)]
    coarse = {index: field for index, field in enumerate(fields) if field[0] not in "msSn"}
    coarse_texts = itemgetter(*coarse, absent, absent) if len(coarse) < 2 else itemgetter(*coarse)

    def first_present(texts: tuple[str | None, ...]) -> Iterable[str | None]:
        return [next(filter(None, [texts[index] for index in indexes]), None) for indexes in fine]

    is_repeated = any(len(indexes) > 1 for indexes in fine)
    fine_texts = first_present if is_repeated else itemgetter(*(indexes[0] for indexes in fine))

    @lru_cache(REMEMBERED_HOURS)
    def resolve(key: tuple[Any, ...]) -> tuple[int, Zone] | None:
        """The local seconds at which the hour starts. A key ends with the year if the text has none."""
        try:
            pairs = zip(coarse.values(), key, strict=False)
            found = {letter: read(text) for (letter, read), text in pairs if text}
            given = found.get("z")
            numbers = dict(defaults) | {
                letter: value for letter, value in found.items() if isinstance(value, int)
            }
            day = _resolve_day(numbers, key[-1] if this_year else 1970)
            return day * DAY + _resolve_hour(numbers) * 3600, given if isinstance(given, Zone) else zone
        except ValueError:
            return None

    def parse(text: str) -> Moment | None:
        match = fullmatch(text)
        if match is None:
            return None
        texts = match.groups()
        hour = resolve((*coarse_texts(texts), time.gmtime().tm_year) if this_year else coarse_texts(texts))
        if hour is None:
            return None
        local, given = hour
        minute, second, fraction = fine_texts(texts)
        try:
            local += _SIXTY[minute] * 60 + _SIXTY[second]
        except KeyError:
            return None
        nanos = int(fraction.ljust(9, "0") if fractions else fraction) if fraction else 0
        return local - given.fixed if given.rules is None else given.to_epoch(local), nanos, given

    return parse


def _resolve_day(found: dict[str, int], default_year: int) -> int:
    year = found.get("y", found.get("Y", default_year))
    if found.get("G") == 1:
        year = 1 - year
    if "w" in found and "M" not in found:
        fourth = epoch_day(year, 1, 4)  # always in the first week
        day = fourth - civil(fourth).weekday + (found["w"] - 1) * 7 + found.get("E", 1)
        valid = civil(day).week == found["w"]
    elif "D" in found:
        day = epoch_day(year, 1, 1) + found["D"] - 1
        valid = civil(day).year == year
    else:
        return epoch_day(year, found.get("M", 1), found.get("d", 1))
    if not valid:
        raise ValueError("the year has no such day")
    return day


def _resolve_hour(found: dict[str, int]) -> int:
    for letter, lowest, count in (("H", 0, 24), ("k", 1, 24), ("K", 0, 12), ("h", 1, 12)):
        if letter in found:
            if not lowest <= found[letter] < lowest + count:
                raise ValueError("no such hour")
            return found[letter] % count + (12 if count == 12 and found.get("a") == 2 else 0)
    return 0
