"""Processors that read a number, a boolean or a size from a value's text."""

import ipaddress
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import repeat
from typing import Any

from tidemill.painless.errors import IllegalArgumentError, ParseError
from tidemill.painless.java.values import (
    LONG_MAX,
    Long,
    parse_double,
    parse_integer,
    settle,
    to_float32,
    to_text,
    trim,
)
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.processors.strings import map_strings
from tidemill.values.missing import MISSING

_SIZE = re.compile(r"([+-]?[0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)\s*(b|[kmgtp]b?)|0", re.ASCII)
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(r"\.".join([_OCTET] * 4))
_ALWAYS_FITS_DIGITS = 9

Converter = Callable[[Any, bool], Any]
"""Takes a value and whether the result must keep its Java type. Raises ValueError."""


def _whole_number(bits: int) -> Converter:
    is_long = bits == 64

    @inline
    def convert(value: Any, typed: bool) -> int:
        text = value if type(value) is str else to_text(value)
        if text.isdecimal() and len(text) <= _ALWAYS_FITS_DIGITS:
            number = int(text)
        elif text.startswith(("0x", "-0x")) and text.partition("x")[2].isalnum():
            number = parse_integer(text.replace("0x", "", 1), bits, 16)
        else:
            number = parse_integer(text, bits)
        return Long(number) if is_long and typed else number

    return convert


def _double(value: Any, typed: bool) -> Any:
    number = parse_double(to_text(value))
    return number if typed or math.isfinite(number) else settle(number)


def _float(value: Any, typed: bool) -> Any:
    number = to_float32(parse_double(to_text(value)))
    return number if typed else settle(number)


def _boolean(value: Any, typed: bool) -> bool:
    text = to_text(value).lower()
    if text not in ("true", "false"):
        raise ValueError("it is neither true nor false")
    return text == "true"


def parse_ip(value: Any) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """An IPv4 address written as IPv6 comes back as IPv4."""
    text = to_text(value)
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise IllegalArgumentError(f"'{text}' is not an IP string literal.") from None
    return getattr(address, "ipv4_mapped", None) or address


def _ip(value: Any, typed: bool) -> Any:
    if not (type(value) is str and _IPV4.fullmatch(value)):  # the library is ten times slower
        parse_ip(value)
    return value


def _auto(value: Any, typed: bool) -> Any:
    if isinstance(value, str):
        for kind in ("boolean", "integer", "long", "float"):
            with suppress(ValueError):
                return CONVERTERS[kind](value, typed)
    return value


CONVERTERS: dict[str, Converter] = {
    "integer": _whole_number(32),
    "long": _whole_number(64),
    "float": _float,
    "double": _double,
    "boolean": _boolean,
    "string": lambda value, typed: to_text(value),
    "ip": _ip,
    "auto": _auto,
}


def build_convert(options: Options) -> Step:
    source, target = options.source_and_target()
    kind = options.choice("type", CONVERTERS)
    get, put, convert, ignore_missing = (
        source.get,
        target.set,
        CONVERTERS[kind],
        options.flag("ignore_missing"),
    )

    @inline
    def step(document: Document) -> None:
        value = get(document)
        try:
            if value is MISSING or value is None:
                if not ignore_missing:
                    raise source.reject(document, value, kind)
                return
            if type(value) is str or not isinstance(value, list):
                converted = convert(value, document.typed)
            else:
                converted = list(map(convert, value, repeat(document.typed)))
            put(document, converted)
        except ValueError:
            raise IllegalArgumentError(f"unable to convert [{to_text(value)}] to {kind}") from None

    return step


def _byte_count(text: str) -> int:
    match = _SIZE.fullmatch(trim(text).lower())
    if match is None:
        raise ParseError(f"failed to parse [{text}] as a size in bytes: unit is missing or unrecognized")
    count = Decimal(match[1]) * 1024 ** "bkmgtp".index(match[2][0]) if match[1] else 0
    if not 0 <= count <= LONG_MAX:
        raise ParseError(f"failed to parse [{text}] as a size in bytes: it is negative or too large")
    return int(count)


def build_bytes(options: Options) -> Step:
    options.compilation.typed = True
    return map_strings(options, lambda text: Long(_byte_count(text)))
