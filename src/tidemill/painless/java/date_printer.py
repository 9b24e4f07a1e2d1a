"""Writes dates. The text of each hour is laid out once, with gaps for the minute, second and fraction."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias

from tidemill.painless.java.date_patterns import (
    ISO_NAMES,
    NAMED_PATTERNS,
    REMEMBERED_HOURS,
    Token,
    is_worded,
    tokenize,
    words,
)
from tidemill.values.time import NANOS, Civil, Zone, civil, offset_text

DEFAULT_PATTERN = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"

DatePrinter: TypeAlias = Callable[[int, int, Zone], str]
"""Takes the three parts of a `Moment`."""

_ISO_PATTERNS = {n: f"uuuu-MM-dd'T'HH:mm:ss{'.' if n else ''}{'S' * n}XXX" for n in (0, 3, 6, 9)}
_FINE_LETTERS = ("m", "s", "S", "n")
_NUMBERS: dict[str, Callable[[Civil, int], int]] = {
    **dict.fromkeys("ML", lambda day, hour: day.month),
    **dict.fromkeys("Eec", lambda day, hour: day.weekday),
    "d": lambda day, hour: day.day,
    "D": lambda day, hour: day.day_of_year,
    "w": lambda day, hour: day.week,
    "G": lambda day, hour: 2 if day.year > 0 else 1,
    "a": lambda day, hour: 1 + hour // 12,
    "H": lambda day, hour: hour,
    "k": lambda day, hour: hour or 24,
    "K": lambda day, hour: hour % 12,
    "h": lambda day, hour: hour % 12 or 12,
}


@lru_cache(maxsize=512)
def date_printer(format: str, locale: str = "") -> DatePrinter:
    """Compile a Java pattern or a named format. Raises ValueError."""
    format = format.split("||")[0]
    name = format.removeprefix("strict_")
    if name in ("epoch_second", "epoch_millis"):
        digits = 9 if name == "epoch_second" else 6
        return lambda seconds, nanos, _: _decimal(seconds * NANOS + nanos, digits)
    if name == "date_optional_time_nanos":
        return lambda seconds, nanos, zone: iso_text(seconds, nanos, zone, least_digits=3)
    tokens = tokenize(DEFAULT_PATTERN if name in ISO_NAMES else NAMED_PATTERNS.get(name, format))
    for token in filter(is_worded, tokens):
        words(token, locale)  # an unknown locale fails now
    # `%` is far quicker than `format`, but takes its values in the order of the gaps.
    gaps = [_FINE_LETTERS.index(token.letter) for token in tokens if token.letter in _FINE_LETTERS]
    in_gap_order = itemgetter(*gaps) if gaps else lambda _: ()
    names_zone = any(token.letter in ("z", "V") for token in tokens)

    @lru_cache(REMEMBERED_HOURS)
    def layout(local_hour: int, offset: int, zone_names: tuple[str, str] | None) -> str:
        day, hour = civil(local_hour // 24), local_hour % 24
        text, pad = "", 0
        for token in tokens:
            if zone_names and token.letter in ("z", "V"):
                text += zone_names[0] if token.letter == "V" else zone_names[1]
            elif token.letter in _FINE_LETTERS:
                text += _gap(token, pad)
            elif token.letter != "p":
                text += _piece(token, day, hour, offset, locale).rjust(pad)
            pad = token.width if token.letter == "p" else 0
        return text

    def print_date(seconds: int, nanos: int, zone: Zone) -> str:
        offset = zone.fixed if zone.rules is None else zone.offset_at(seconds)
        hour, rest = divmod(seconds + offset, 3600)
        text = layout(hour, offset, (zone.id, zone.abbreviation_at(seconds)) if names_zone else None)
        fraction = str(nanos).zfill(9) if nanos else "000000000"
        return text % in_gap_order((rest // 60, rest % 60, fraction, nanos))

    return print_date


def iso_text(seconds: int, nanos: int, zone: Zone, least_digits: int = 0) -> str:
    """ISO 8601 with as many groups of three fraction digits as it takes."""
    digits = 9 if nanos % 1000 else 6 if nanos % 1_000_000 else 3 if nanos else least_digits
    return date_printer(_ISO_PATTERNS[digits])(seconds, nanos, zone)


def _decimal(nanos: int, digits: int) -> str:
    whole, fraction = divmod(abs(nanos), 10**digits)
    return f"{'-' if nanos < 0 else ''}{whole}" + f".{fraction:0{digits}}".rstrip("0").rstrip(".")


def _gap(token: Token, pad: int) -> str:
    return f"%{pad or ''}.{token.width}{'s' if token.letter == 'S' else 'd'}"


def _piece(token: Token, day: Civil, hour: int, offset: int, locale: str) -> str:
    letter, width, text = token
    if letter in ("", "[", "]"):
        return text.replace("%", "%%")
    if letter in "XxZO":
        return _offset(letter, width, offset)
    if letter in "yuY":
        year = day.week_year if letter == "Y" else day.year
        sign = "-" if year < 0 else "+" if width >= 4 and year >= 10**width else ""
        return f"{year % 100:02}" if width == 2 else f"{sign}{abs(year):0{width}}"
    number = _NUMBERS[letter](day, hour)
    return words(token, locale)[number - 1] if is_worded(token) else f"{number:0{width}}"


def _offset(letter: str, width: int, offset: int) -> str:
    if letter == "O" or (letter, width) == ("Z", 4):
        text = offset_text(offset) if offset else ""
        return "GMT" + (text if width == 4 else text[:1] + text[1:].removeprefix("0").removesuffix(":00"))
    if letter == "Z":
        letter, width = ("X", 5) if width == 5 else ("x", 2)
    if letter == "X" and not offset:
        return "Z"
    text = offset_text(offset, ":" if width in (3, 5) else "")
    return text[:5].removesuffix("00") if width == 1 else text[: {2: 5, 3: 6}.get(width)]
