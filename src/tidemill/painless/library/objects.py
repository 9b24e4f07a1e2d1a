"""What every object has: `toString`, `equals` and `hashCode`, and the helpers in `Objects` and `Arrays`."""

import struct
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.values import Float, JavaObject, code_units, same_element, to_text
from tidemill.painless.library.collections import Collection, items_of
from tidemill.painless.library.maps import Entry
from tidemill.painless.library.registry import TYPES, define_methods, define_type, find_method
from tidemill.painless.operators import INT, rank, wrap


def _combined(codes: Any, code: int) -> int:
    for each in codes:
        code = wrap(code * 31 + each, 32)
    return code


def _hash_code(value: Any) -> int:
    """Java's, since scripts use it to sample and to spread documents."""
    if isinstance(value, str):
        return _combined((unit for (unit,) in struct.iter_unpack(">H", code_units(value))), 0)
    if isinstance(value, list):
        return _combined(map(_hash_code, value), 1)
    if isinstance(value, dict):
        return wrap(sum(_hash_code(key) ^ _hash_code(item) for key, item in value.items()), 32)
    if isinstance(value, Entry):
        return _hash_code({value.key: value.value})
    if isinstance(value, Collection):
        return wrap(sum(map(_hash_code, value)), 32)
    if isinstance(value, JavaObject) or callable(value):
        raise cannot("take the hash code of {}", value)
    if value is None or isinstance(value, bool):
        return {None: 0, True: 1231, False: 1237}[value]
    if isinstance(value, Float):
        return int.from_bytes(struct.pack(">f", value), signed=True)
    if rank(value) == INT:
        return int(value)
    bits = int.from_bytes(struct.pack(">d", value)) if isinstance(value, float) else value % 2**64
    return wrap(bits ^ bits >> 32, 32)


def _required(value: Any, message: str | None = None) -> Any:
    if value is None:
        raise Thrown("NullPointerException", message)
    return value


TYPES["Comparable"] = lambda value: find_method(type(value), "compareTo", 1) is not None
define_methods(
    object, toString=lambda value: to_text(value), equals=lambda a, b: same_element(a, b), hashCode=_hash_code
)
define_type("Integer Long Short Byte Double Float Boolean", hashCode=_hash_code)
define_type(
    "Objects",
    **dict.fromkeys(("equals", "deepEquals"), same_element),
    isNull=lambda value: value is None,
    nonNull=lambda value: value is not None,
    toString=lambda value, fallback="null": fallback if value is None else to_text(value),
    hashCode=_hash_code,
    hash=lambda values: _hash_code(items_of(values)),
    requireNonNull=_required,
    compare=lambda left, right, comparator: 0 if left is right else comparator(left, right),
)
define_type("Arrays", deepEquals=same_element, deepHashCode=_hash_code, deepToString=to_text)
