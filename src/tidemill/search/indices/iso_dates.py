"""Dates written in full with their offsets, as logs have them. Python reads those just as Java does."""

import re
from datetime import datetime, timedelta

from tidemill.painless.java.date_patterns import ISO_NAMES
from tidemill.search.indices.field_types import DEFAULT_DATE_FORMAT, Definition, type_of
from tidemill.values.json import Json

_FULL = re.compile(
    r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-](?:0\d|1[0-7]):[0-5]\d)", re.ASCII
)
_EPOCH, _MILLISECOND = datetime.fromisoformat("1970-01-01T00:00Z"), timedelta(milliseconds=1)


def suit(definition: Definition) -> bool:
    """Whether the field takes them, and keeps milliseconds."""
    first_format = definition.get("format", DEFAULT_DATE_FORMAT).partition("||")[0]
    return type_of(definition) == "date" and first_format.removeprefix("strict_") in ISO_NAMES


def moment(value: Json) -> datetime | None:
    """None for anything else, which may yet be a date."""
    try:
        return datetime.fromisoformat(value) if type(value) is str and _FULL.fullmatch(value) else None
    except ValueError:
        return None


def all_millis(texts: list[str]) -> list[int] | None:
    """None unless each is such a date."""
    moments = list(filter(None, map(moment, texts)))
    return [(each - _EPOCH) // _MILLISECOND for each in moments] if len(moments) == len(texts) else None
