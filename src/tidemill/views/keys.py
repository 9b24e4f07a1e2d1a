"""The order of view keys: by type, with strings as ICU's root collator has them.

Sort keys are those of values/sortable.py, except that a key which is itself a string keeps ICU's bytes
unescaped: they already end at their only zero byte.
"""

import json
from collections.abc import Callable, Iterable
from functools import cache

from tidemill.values import sortable
from tidemill.values.json import Json

_STRING = sortable.string_prefix("")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_int=float, parse_constant=_refuse).decode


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


def sort_keys(keys: Iterable[Json]) -> list[bytes]:
    collate, encode = _encoders()
    return [_STRING + collate(key) if type(key) is str else encode(key) for key in keys]


def sort_key(key: Json) -> bytes:
    return sort_keys([key])[0]


def array_prefix(elements: list[Json]) -> bytes:
    """What the sort key of every array that starts with these elements starts with."""
    return sort_key(elements)[:-1]
