"""The order of view keys: by type, with strings as ICU's root collator has them.

Sort keys are those of values/sortable.py, except that a key which is itself a string keeps ICU's bytes
unescaped: they already end at their only zero byte.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache

from tidemill.values import sortable
from tidemill.values.json import Json

_STRING = sortable.string_prefix("")
_SAMPLED_TEXTS = 256


class Rounded(Exception):
    """An integer that JavaScript takes for another."""


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_int=float, parse_constant=_refuse).decode


def _exact_integer(text: str) -> float:
    number = float(text)
    if abs(number) >= 2**53 and Decimal(repr(number)) != Decimal(text):
        raise Rounded(text[:100])
    return number


_decode_exactly = json.JSONDecoder(parse_int=_exact_integer, parse_constant=_refuse).decode


def parse_exactly(text: bytes) -> Json:
    """As `parse`, for keys to look up, where rounding would find another's rows."""
    return _decode_exactly(text.decode())


def parse(text: bytes) -> Json:
    """JSON as JavaScript reads it, with every number a double."""
    return _decode(text.decode())


def collation_version() -> str:
    import icu

    return str(icu.ICU_VERSION)


@cache
def _encoders() -> tuple[Callable[[str], bytes], Callable[[Json], bytes]]:
    import icu

    collate = icu.Collator.createInstance(icu.Locale.getRoot()).getSortKey
    return collate, sortable.encoder(lambda text: collate(text)[:-1], written_order=True)


def sort_keys(keys: list[Json]) -> list[bytes]:
    collate, encode = _encoders()
    kinds = set(map(type, keys))
    if kinds == {str}:
        return _once_each(keys, lambda texts: [_STRING + key for key in map(collate, texts)])
    if kinds == {list} and len(keys) > 1 and len(set(map(len, keys))) == 1 and keys[0]:
        return sortable.arrays(map(_element_keys, zip(*keys, strict=True)))
    return [_STRING + collate(key) if type(key) is str else encode(key) for key in keys]


def _element_keys(values: Sequence[Json]) -> list[bytes]:
    collate, encode = _encoders()
    if set(map(type, values)) == {str}:
        return _once_each(values, lambda texts: sortable.terminated_strings(map(collate, texts)))
    return list(map(encode, values))


def _once_each(texts: Sequence[str], encode_all: Callable[[Iterable[str]], list[bytes]]) -> list[bytes]:
    """Collating takes most of a build's time, and many views emit the same few strings over and over."""
    sample = texts[:_SAMPLED_TEXTS]
    if len(set(sample)) == len(sample):
        return encode_all(texts)
    distinct = set(texts)
    return list(map(dict(zip(distinct, encode_all(distinct), strict=True)).__getitem__, texts))


def sort_key(key: Json) -> bytes:
    return sort_keys([key])[0]


def array_prefix(elements: list[Json]) -> bytes:
    """What the sort key of every array that starts with these elements starts with."""
    return sort_key(elements)[:-1]
