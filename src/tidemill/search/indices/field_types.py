"""What each mapped type accepts, and the value that it is compared by.

A *reader* turns one JSON value, never null, into that form. It raises ValueError for one that does not fit,
and gives None for one that counts as absent.
"""

import ipaddress
import math
import socket
import struct
from collections.abc import Callable
from typing import TypeAlias

from tidemill.painless.java.date_parser import date_parser
from tidemill.painless.java.values import to_text
from tidemill.search.indices.geometry import read_point, read_shape
from tidemill.search.indices.numbers import read_number
from tidemill.values.json import Json
from tidemill.values.time import NANOS, Moment

Reader: TypeAlias = Callable[[Json], Json]
Definition: TypeAlias = dict[str, Json]

DEFAULT_DATE_FORMAT = "strict_date_optional_time||epoch_millis"

KEYWORDS = frozenset({"keyword", "constant_keyword", "wildcard", "version"})
TEXTS = frozenset({"text", "match_only_text", "search_as_you_type"})
FRACTIONS = frozenset({"double", "float", "half_float", "scaled_float"})
INTEGERS = {
    "byte": range(-(2**7), 2**7),
    "short": range(-(2**15), 2**15),
    "integer": range(-(2**31), 2**31),
    "long": range(-(2**63), 2**63),
    "unsigned_long": range(2**64),
}
DATE_UNIT_NANOS = {"date": 1_000_000, "date_nanos": 1}
RANGES = frozenset(f"{kind}_range" for kind in ("integer", "long", "float", "double", "date", "ip"))
SHAPES = frozenset({"geo_point", "geo_shape"})
CONTAINERS = frozenset({"object", "nested"})
# Stored as they come. Of these, queries can look only into a flattened field.
OPAQUE = frozenset(
    {"flattened", "binary", "alias", "completion", "dense_vector", "sparse_vector", "histogram", "point"}
    | {"shape", "rank_feature", "rank_features", "aggregate_metric_double", "token_count"}
)
ALL = KEYWORDS.union(TEXTS, FRACTIONS, INTEGERS, DATE_UNIT_NANOS, RANGES, SHAPES, CONTAINERS, OPAQUE) | {
    "boolean",
    "ip",
}

# Every point of a range, of whatever type, is an integer from 0 up to this.
LAST_POINT = 2**128 - 1
_MIDDLE_POINT = 2**64
_IPV4_IN_IPV6 = 0xFFFF << 32


def type_of(definition: Definition) -> str:
    kind: str = definition.get("type", "object")
    return kind


def reader(definition: Definition) -> Reader:
    """Raises ValueError for a date format that is not valid."""
    kind = type_of(definition)
    if kind in KEYWORDS or kind in TEXTS:
        return read_text
    if kind in INTEGERS or kind in FRACTIONS:
        return _number_reader(kind, definition.get("coerce") not in (False, "false"))
    if kind in DATE_UNIT_NANOS:
        return _date_reader(definition.get("format", DEFAULT_DATE_FORMAT), DATE_UNIT_NANOS[kind])
    if kind in RANGES:
        return _range_reader(definition)
    if kind in SHAPES:
        return read_point if kind == "geo_point" else read_shape
    return {"boolean": _read_boolean, "ip": read_address}.get(kind, lambda value: value)


def read_text(value: Json) -> str:
    if isinstance(value, dict | list):
        raise ValueError("expected a single value")
    return to_text(value)


def _number_reader(kind: str, coerce: bool) -> Reader:
    span = INTEGERS.get(kind)
    low, high = (span.start, span.stop) if span else (0, 0)

    def read(value: Json) -> Json:
        if type(value) is int and low <= value < high:
            return value
        if type(value) is str and not coerce:
            raise ValueError("a number was passed as a string")
        if value == "":
            return None
        number = value if type(value) is float else read_number(value)
        if span is None:
            return float(number)
        if not low - 1 < number < high:
            raise ValueError(f"it is out of range for a [{kind}]")
        if not coerce and number % 1:
            raise ValueError("it has a decimal part")
        return int(number)

    return read


def _read_boolean(value: Json) -> bool:
    if type(value) is bool:
        return value
    if value in ("true", "false", ""):
        return bool(value == "true")
    raise ValueError("only [true] or [false] are allowed")


def in_units(moment: Moment, unit_nanos: int) -> int:
    return (moment[0] * NANOS + moment[1]) // unit_nanos


def _date_reader(format: str, unit_nanos: int) -> Reader:
    parse = date_parser(format, this_year=False)

    def read(value: Json) -> int:
        moment = parse(value if type(value) is str else read_text(value))
        if moment is None:
            raise ValueError(f"it is not a date in the format [{format}]")
        if (units := in_units(moment, unit_nanos)) not in INTEGERS["long"]:
            raise ValueError("it is out of range, which for nanoseconds is from 1677 to 2262")
        return units

    return read


def read_address(value: Json) -> int:
    """An address as a number. IPv4 takes its place inside IPv6."""
    try:
        if ":" in value:
            return int.from_bytes(socket.inet_pton(socket.AF_INET6, value))
        return _IPV4_IN_IPV6 | int.from_bytes(socket.inet_pton(socket.AF_INET, value))
    except (OSError, TypeError):
        raise ValueError("it is not an IP address") from None


def address_text(number: int) -> str:
    address = ipaddress.IPv6Address(number)
    return str(address.ipv4_mapped or address)


def read_network(text: str) -> tuple[int, int]:
    """The first and last address of a CIDR block."""
    network = ipaddress.ip_network(text, strict=False)
    return read_address(str(network[0])), read_address(str(network[-1]))


def point_reader(definition: Definition) -> Callable[[Json], int]:
    """For a range type: from a single value to its point. Neighbouring values have neighbouring points."""
    kind = type_of(definition).removesuffix("_range")
    if kind == "ip":
        return read_address
    read = reader({**definition, "type": kind})

    def point(value: Json) -> int:
        number = read(value)
        if number is None:
            raise ValueError("it is empty")
        if type(number) is float:
            steps = int.from_bytes(struct.pack(">d", abs(number)))
            number = steps if math.copysign(1, number) > 0 else -steps
        if abs(number) >= _MIDDLE_POINT:
            raise ValueError("it is out of range")
        return _MIDDLE_POINT + int(number)

    return point


def _range_reader(definition: Definition) -> Reader:
    point = point_reader(definition)

    def read(value: Json) -> tuple[int, int]:
        if isinstance(value, str) and definition["type"] == "ip_range":
            return read_network(value)
        if not isinstance(value, dict) or value.keys() - {"gt", "gte", "lt", "lte"}:
            raise ValueError("expected an object of [gt], [gte], [lt] and [lte]")
        low, high = 0, LAST_POINT
        for name, bound in value.items():
            if bound is not None and name.startswith("g"):
                low = point(bound) + 1 if name == "gt" else point(bound)
            elif bound is not None:
                high = point(bound) - 1 if name == "lt" else point(bound)
        if low > high:
            raise ValueError("its lower bound is above its upper bound")
        return low, high

    return read
