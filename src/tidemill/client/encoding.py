"""The JSON of the values that users store."""

from typing import Any

import msgspec


def _plain(value: Any) -> Any:
    """The numbers and arrays of NumPy and its like, which is what models give."""
    if isinstance(value, int):  # of a subclass, as a handler's `-0` is
        return int(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"A value of the type {type(value).__name__} cannot be written as JSON")
    return value.tolist()


encode = msgspec.json.Encoder(enc_hook=_plain).encode
