"""The syntax of Java date patterns, Elasticsearch's named formats, and the words of each locale."""

import re
from functools import lru_cache
from typing import NamedTuple

from tidemill.values.time import MONTHS, WEEKDAYS

MAX_PATTERN_LENGTH = 500
REMEMBERED_HOURS = 16_384

_TOKEN = re.compile(r"([A-Za-z])\1*|'((?:[^']|'')*)'|.", re.DOTALL)
_MAX_WIDTHS = {
    **dict.fromkeys("dHhKkmsw", 2),
    **dict.fromkeys("MLEecXxZG", 5),
    **dict.fromkeys("yuY", 10),
    "D": 3,
    "S": 9,
    "n": 9,
    "a": 1,
    "z": 4,
    "V": 2,
    "O": 4,
    "p": 10,
}
_TIMES = {"": "HH:mm:ss.SSSXXX", "_no_millis": "HH:mm:ssXXX"}
_CLOCKS = {
    "hour": "HH",
    "hour_minute": "HH:mm",
    "hour_minute_second": "HH:mm:ss",
    "hour_minute_second_millis": "HH:mm:ss.SSS",
    "hour_minute_second_fraction": "HH:mm:ss.SSS",
}
_DATES = {"date": "yyyy-MM-dd", "ordinal_date": "yyyy-DDD", "week_date": "YYYY-'W'ww-e"}
_EXTENDED = {
    **_DATES,
    **{
        f"{name}_time{end}": f"{day}'T'{time}" for name, day in _DATES.items() for end, time in _TIMES.items()
    },
    **{f"time{end}": time for end, time in _TIMES.items()},
    **{f"t_time{end}": f"'T'{time}" for end, time in _TIMES.items()},
}
NAMED_PATTERNS = {
    **_EXTENDED,
    **{f"basic_{name}": re.sub("[-:]", "", text) for name, text in _EXTENDED.items()},
    **_CLOCKS,
    **{f"date_{name}": f"yyyy-MM-dd'T'{clock}" for name, clock in _CLOCKS.items()},
    "year": "yyyy",
    "year_month": "yyyy-MM",
    "year_month_day": "yyyy-MM-dd",
    "weekyear": "YYYY",
    "weekyear_week": "YYYY-'W'ww",
    "weekyear_week_day": "YYYY-'W'ww-e",
}
"""Each may also be spelt with `strict_` in front."""

# These read more than they print.
_READ_AS = {
    **dict.fromkeys(("date", "strict_year_month_day"), "yyyy[-MM[-dd]]"),
    **dict.fromkeys(("date_time", "strict_date_time"), "yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX"),
    "date_time_no_millis": "yyyy-MM-dd'T'HH:mm:ss[XXX]",
}

ISO_NAMES = ("ISO8601", "iso8601", "date_optional_time", "date_optional_time_nanos")


class Token(NamedTuple):
    """A run of one pattern letter, a bracket, or (with no letter) literal text."""

    letter: str
    width: int = 0
    text: str = ""


def tokenize(pattern: str) -> list[Token]:
    """Raises ValueError. Brackets come back balanced."""
    if not 0 < len(pattern) <= MAX_PATTERN_LENGTH:
        raise ValueError(f"a date pattern must have 1 to {MAX_PATTERN_LENGTH} characters")
    tokens = []
    depth = 0
    for match in _TOKEN.finditer(pattern.removeprefix("8")):  # a leading 8 once selected java.time
        text = match[0]
        if match[1]:
            if len(text) > _MAX_WIDTHS.get(match[1], 0):
                raise ValueError(f"unsupported letters [{text}] in the date pattern [{pattern}]")
            tokens.append(Token(match[1], len(text)))
        elif match[2] is not None:
            tokens.append(Token("", text=match[2].replace("''", "'") or "'"))
        elif text in "'{}#" or (text == "]" and not depth):
            raise ValueError(f"unexpected [{text}] in the date pattern [{pattern}]")
        elif text in "[]":
            depth += 1 if text == "[" else -1
            tokens.append(Token(text))
        else:
            tokens.append(Token("", text=text))
    return tokens + [Token("]")] * depth


def tokens_to_read(named_format: str) -> list[Token]:
    """Unless it is strict, or has no separators, its numbers need no leading zeros."""
    tokens = tokenize(_READ_AS.get(named_format) or NAMED_PATTERNS[named_format.removeprefix("strict_")])
    if named_format.startswith(("strict_", "basic_")):
        return tokens
    return [token._replace(width=1) if token.letter in tuple("MdDwHms") else token for token in tokens]


def is_worded(token: Token) -> bool:
    return token.letter in ("E", "a", "G") or (token.letter in ("M", "L", "e", "c") and token.width > 2)


@lru_cache(maxsize=256)
def words(token: Token, locale: str) -> list[str]:
    """What a worded field prints, from January, Monday, the morning or the earlier era."""
    if token.letter == "G":
        return ["BC", "AD"]
    language = re.split("[-_]", locale)[0].lower()
    if language in ("", "en", "english", "root", "us"):
        if token.letter == "a":
            return ["AM", "PM"]
        names = MONTHS if token.letter in "ML" else WEEKDAYS
        return [name[: {4: None, 5: 1}.get(token.width, 3)] for name in names]

    import icu

    if language not in icu.Locale.getISOLanguages():
        raise ValueError(f"unknown locale [{locale}]")
    symbols = icu.DateFormatSymbols(icu.Locale(locale.replace("-", "_")))
    if token.letter == "a":
        return list(symbols.getAmPmStrings())
    context = symbols.STANDALONE if token.letter in "Lc" else symbols.FORMAT
    width = {4: symbols.WIDE, 5: symbols.NARROW}.get(token.width, symbols.ABBREVIATED)
    if token.letter in "ML":
        return list(symbols.getMonths(context, width))
    _, sunday, *others = symbols.getWeekdays(context, width)
    return [*others, sunday]
