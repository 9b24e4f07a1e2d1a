"""JSON text to Python values and back. Integers of any size stay exact."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or str-keyed dict of those."""

JsonError = msgspec.DecodeError

loads = msgspec.json.Decoder().decode
dumps = msgspec.json.Encoder().encode


def fault_in(error: Exception) -> str:
    """Why text did not parse. Python's own words for too deep a nesting vary, and speak of its stack."""
    return "it nests too deeply" if isinstance(error, RecursionError) else str(error)
