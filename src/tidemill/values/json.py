"""JSON text to Python values and back. Integers of any size stay exact."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or str-keyed dict of those."""

JsonError = msgspec.DecodeError

loads = msgspec.json.Decoder().decode
dumps = msgspec.json.Encoder().encode
