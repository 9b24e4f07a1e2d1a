"""Numbers as Elasticsearch takes them: written as numbers, or as text."""

from tidemill.painless.java.values import parse_double
from tidemill.values.json import Json


def read_number(value: Json) -> int | float:
    if type(value) is str:
        value = int(value) if value.isascii() and value.lstrip("+-").isdigit() else parse_double(value)
    if type(value) not in (int, float) or not abs(value) < 2**1024 - 2**970:
        raise ValueError("expected a finite number")
    number: int | float = value
    return number
