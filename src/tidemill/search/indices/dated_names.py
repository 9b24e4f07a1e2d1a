"""Date math in index names: `<logs-{now/d}>`, or `<logs-{2024-03-15||/M{yyyy-MM|UTC}}>`."""

import re

from tidemill.painless.errors import ParseError
from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.date_printer import date_printer
from tidemill.values.calendar import date_math
from tidemill.values.time import now, zone_named

_PART = re.compile(r"\\(.)|\{([^{}]*)(?:\{([^{}|]*)(?:\|([^{}]*))?\})?\}|[{}]")


def resolve_index_name(name: str) -> str:
    """A name that is not in angle brackets comes back unchanged."""
    if not (name.startswith("<") and name.endswith(">")):
        return name
    try:
        return _PART.sub(_resolve_part, name[1:-1])
    except ValueError as error:
        raise ParseError(f"invalid dynamic name expression [{name}]: {error}") from None


def _resolve_part(part: re.Match[str]) -> str:
    escaped, expression, format, zone_name = part.groups()
    if escaped:
        return escaped
    if expression is None:
        raise ValueError("its braces are not balanced")
    format, zone = format or "uuuu.MM.dd", zone_named(zone_name or "UTC")
    if expression.startswith("now"):
        anchor, operations = now(), expression.removeprefix("now")
    else:
        text, _, operations = expression.partition("||")
        parsed = date_parser(format, zone, this_year=False)(text)
        if parsed is None:
            raise ValueError(f"[{text}] is not a date in the format [{format}]")
        anchor = parsed
    return date_printer(format)(*date_math((anchor[0], anchor[1], zone), operations))
