"""Lengths of time and sizes as requests write them: `30d`, `50gb`."""

import re

from tidemill.painless.errors import IllegalArgumentError
from tidemill.values.json import Json

BYTE_UNITS = {unit: 1 << 10 * power for power, unit in enumerate(("b", "kb", "mb", "gb", "tb", "pb"))}

_SECOND_UNITS = {"nanos": 1e-9, "micros": 1e-6, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds_in(written: Json) -> float | None:
    """Of a time such as `30s` or `5m`. None if it is not one."""
    match = re.fullmatch(r"([0-9]{1,10})(nanos|micros|ms|[smhd])", str(written))
    return int(match[1]) * _SECOND_UNITS[match[2]] if match else None


def duration(written: Json, what: str) -> float:
    seconds = 0 if written == "0" else seconds_in(written)
    if seconds is None:
        raise IllegalArgumentError(f"[{what}] must be a time such as 30d, 12h or 90s, not [{written}]")
    return seconds


def byte_size(written: Json, what: str) -> float:
    match = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?) *([kmgtp]?)b?", str(written).lower())
    if match is None:
        raise IllegalArgumentError(f"[{what}] must be a size such as 50gb, not [{written}]")
    return float(match[1]) * BYTE_UNITS[match[2] + "b"]


def size_text(size: int) -> str:
    unit = next((unit for unit in reversed(BYTE_UNITS) if BYTE_UNITS[unit] <= size), "b")
    return f"{size / BYTE_UNITS[unit]:.1f}".removesuffix(".0") + unit
