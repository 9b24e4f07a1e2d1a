"""Durations: nanoseconds to text such as `1h30m` and back."""

import re
from decimal import Decimal

from tidemill.query.functions.arithmetic import INT64_MAX
from tidemill.query.functions.table import Number, scalar
from tidemill.query.functions.zoned_time import HOUR, MILLISECOND, MINUTE, SECOND

_UNITS = {"ns": 1, "us": 1000, "µs": 1000, "μs": 1000, "ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR}
_AMOUNT = r"(?:[0-9]{1,20}+(?:\.[0-9]*+)?+|\.[0-9]++)"
_TERM = re.compile(rf"({_AMOUNT})({'|'.join(_UNITS)})")
_INTERVAL = re.compile(rf"(?:(?:([0-9]{{1,20}}):)?([0-9]{{1,20}}):)?({_AMOUNT})")


def _in_units(nanos: int, unit: int) -> str:
    return format((Decimal(nanos) / unit).normalize(), "f")


def _with_units(nanos: int) -> str:
    if 0 < nanos < SECOND:
        name = "ns" if nanos < 1000 else "µs" if nanos < MILLISECOND else "ms"
        return _in_units(nanos, _UNITS[name]) + name
    hours = f"{nanos // HOUR}h" if nanos >= HOUR else ""
    minutes = f"{nanos % HOUR // MINUTE}m" if nanos >= MINUTE else ""
    return f"{hours}{minutes}{_in_units(nanos % MINUTE, SECOND)}s"


@scalar("duration_to_str")
def duration_to_text(nanos: Number, style: str = "") -> str | None:
    if not abs(nanos) <= INT64_MAX:
        return None
    sign, size = "-" if nanos <= -1 else "", int(abs(nanos))
    fraction = f".{size % SECOND:09}".removesuffix("000").removesuffix("000")
    match style.lower():
        case "" | "default" | "legacy":
            return sign + _with_units(size)
        case "interval":
            return f"{sign}{size // HOUR}:{size % HOUR // MINUTE:02}:{size % MINUTE // SECOND:02}{fraction}"
        case "compatible":
            return f"{sign}{size // SECOND}{fraction}s"
        case "seconds":
            return f"{sign}{size // SECOND}{fraction}"
    return None


@scalar("str_to_duration")
def text_to_duration(text: str, style: str = "") -> int | None:
    style = style.lower() or "default"
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    interval = _INTERVAL.fullmatch(unsigned)
    if interval and (style in ("default", "interval") or (style == "seconds" and ":" not in text)):
        terms = list(zip(interval.groups("0"), "hms", strict=True))
    elif style in ("default", "legacy", "compatible") and unsigned and not _TERM.sub("", unsigned):
        terms = _TERM.findall(unsigned)
    else:
        return None
    nanos = int(sum(Decimal(amount) * _UNITS[unit] for amount, unit in terms))
    return None if nanos > INT64_MAX else -nanos if text.startswith("-") else nanos
