"""Parsing documents into the shape that their collection has had so far.

The parser then vouches for names and types, which would otherwise be looked at value by value. It refuses
a batch with anything new in it, and that is parsed with no assumptions.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, reduce
from operator import iadd
from typing import Any

import msgspec

from tidemill.columns.schema import Summary
from tidemill.values.json import Json
from tidemill.values.missing import MISSING

# Not `float`, for which the parser would convert integers.
_SCALARS: dict[str, type] = {"boolean": bool, "integer": int, "string": str}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such name for a field


def sole_type(summary: Summary) -> type | None:
    """What all values at the path are expected to be. Where a shape has one, None stands for MISSING."""
    if len(summary.kinds) != 1:
        return None
    [kind] = summary.kinds
    if kind == "array" and summary.is_opaque:
        return list
    if kind == "object" and summary.is_opaque and not summary.refused:
        return None if any(map(_NEEDS_ESCAPE.search, summary.fields)) else dict
    return _SCALARS.get(kind)


def parse_in_shape(arrays: Iterable[bytes], root: Summary) -> list[Json] | None:
    """The documents of some JSON arrays. Objects come as structs, with their summary's fields in order."""
    if any(map(_NEEDS_ESCAPE.search, root.fields)):
        return None
    decode = _decoder(_object(root))
    try:
        return concatenated(map(decode, arrays))
    except msgspec.ValidationError:
        return None


@cache
def field_of_each(number: int) -> Callable[[list[Json]], list[Json]]:
    """For structs. Python reads an attribute that the code names in less than half of `attrgetter`'s time."""
    return eval(f"lambda structs: [each.f{number:d} for each in structs]")  # type: ignore[no-any-return]


def concatenated(sequences: Iterable[Iterable[Json]]) -> list[Json]:
    """Quicker than `chain`, which makes an iterator for each."""
    return reduce(iadd, sequences, [])


@lru_cache(256)
def _decoder(shape: Any) -> Callable[[bytes], list[Json]]:
    """A binary document comes as null."""
    return msgspec.json.Decoder(_list_of(shape | None)).decode


def _annotation(summary: Summary) -> Any:
    sole = sole_type(summary)
    if sole is dict:
        return _object(summary)
    if sole is list:
        return _list_of(_annotation(summary.elements or Summary()))
    return sole or Any


def _list_of(element: Any) -> Any:
    return list[element]


def _object(summary: Summary) -> type:
    members = tuple((name, _annotation(below)) for name, below in summary.fields.items())
    return _struct(members, skips_others=summary.refuses_all_others)


@lru_cache(256)
def _struct(members: tuple[tuple[str, Any], ...], *, skips_others: bool) -> type:
    fields = [
        (f"f{number}", annotation, msgspec.field(name=name, default=MISSING if annotation is Any else None))
        for number, (name, annotation) in enumerate(members)
    ]
    return msgspec.defstruct("Shape", fields, forbid_unknown_fields=not skips_others, gc=False)
