"""Dates in queries: date math, and the rounding by which "up to 2024-03-15" takes in all of that day."""

import re
from collections.abc import Callable
from functools import lru_cache

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_patterns import ISO_NAMES, NAMED_PATTERNS, tokenize
from tidemill.painless.java.date_printer import date_printer
from tidemill.search.indices.field_types import (
    DATE_UNIT_NANOS,
    DEFAULT_DATE_FORMAT,
    Definition,
    in_units,
    read_text,
)
from tidemill.values.calendar import date_math
from tidemill.values.json import Json
from tidemill.values.time import NANOS, UTC, Moment, Zone, zone_named

REMEMBERED_TEXTS = 4096

_ISO_TIME = re.compile(r"T\d\d(:\d\d)?(:\d\d)?([.,]\d)?")


def date_bound(definition: Definition, options: dict[str, Json], now: Moment) -> Callable[[Json, bool], int]:
    """From a value, and whether to round it up, to a date in the field's unit. Raises ValueError."""
    formats = read_text(options.get("format", definition.get("format", DEFAULT_DATE_FORMAT))).split("||")
    zone = zone_named(read_text(options.get("time_zone", "UTC")))

    def bound(value: Json, round_up: bool) -> int:
        text = read_text(value)
        if text.startswith("now"):
            moment, operations = now, text.removeprefix("now")
        else:
            text, has_math, operations = text.partition("||")
            # A bare number such as 2024 is milliseconds, and not a year.
            tried = ["epoch_millis"] if type(value) is int and "format" not in options else formats
            moment = _parse(text, tried, zone, round_up and not has_math)
        moment = date_math((moment[0], moment[1], zone), operations, round_up=round_up)
        return in_units(moment, DATE_UNIT_NANOS[definition["type"]])

    return bound


@lru_cache(REMEMBERED_TEXTS)  # a chart asks for nearly the same buckets each time
def date_text(nanos: int, format: str, zone: Zone = UTC) -> str:
    try:
        return date_printer(format)(*divmod(nanos, NANOS), zone)
    except ValueError as error:
        raise IllegalArgumentError(f"[{format}] is not a date format: {error}") from None


def _parse(text: str, formats: list[str], zone: Zone, round_up: bool) -> Moment:
    for format in formats:
        if moment := date_parser(format, zone, this_year=False)(text):
            return date_math(moment, _rounding(text, format), round_up=True) if round_up else moment
    raise ValueError(f"it is not a date in the format [{'||'.join(formats)}]")


def _rounding(text: str, format: str) -> str:
    """To the smallest unit that the text gives. As in Elasticsearch, that is never larger than a day."""
    name = format.removeprefix("strict_")
    if name in ISO_NAMES:
        time = _ISO_TIME.search(text)
        return ("/h", "/m", "/s", "")[time.lastindex or 0] if time else "/d"
    if name.startswith("epoch_"):
        return "/s" if name == "epoch_second" and "." not in text else ""
    letters = {token.letter for token in tokenize(NAMED_PATTERNS.get(name, format))}
    units = (("Sn", ""), ("s", "/s"), ("m", "/m"), ("HhKk", "/h"))
    return next((rounding for given, rounding in units if letters & set(given)), "/d")
