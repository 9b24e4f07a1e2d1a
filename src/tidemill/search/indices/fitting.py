"""The fields that a mapping check has met, as a `msgspec` type, which tells in C that a document fits.

A document that it refuses may yet be fine, or have a new field, and goes to the check itself.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from tidemill.painless.errors import ElasticError
from tidemill.values.json import Json, JsonError

# A field of a struct is found by a linear search.
MAX_FIELDS = 100

_MISFITS = (JsonError, ElasticError, UnicodeError, RecursionError)
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')


class _Checked:
    check: Callable[[Json], object]


def checked_by(check: Callable[[Json], object]) -> type:
    """For values that only Python can judge."""
    return type("Checked", (_Checked,), {"check": staticmethod(check)})


def one_or_many(kind: Any) -> Any:
    return kind | list[kind] | None


def integers(span: range) -> Any:
    return one_or_many(Annotated[int, msgspec.Meta(ge=span.start, le=min(span.stop, 2**63) - 1)])


def only_fields(types: dict[str, Any]) -> type:
    names = [name for name in types if not _NEEDS_ESCAPE.search(name)][:MAX_FIELDS]
    fields = [(f"f{n}", types[name], msgspec.field(default=None, name=name)) for n, name in enumerate(names)]
    return msgspec.defstruct("Fields", fields, forbid_unknown_fields=True, gc=False)


class Fitting:
    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._decode: Callable[[bytes], object] = msgspec.json.Decoder(kind, dec_hook=_run_check).decode

    def fits(self, source: dict[str, Json]) -> bool:
        try:
            msgspec.convert(source, self._kind, dec_hook=_run_check)
        except _MISFITS:
            return False
        return True

    def count(self, bodies: list[bytes]) -> int:
        """How many of the first ones fit."""
        passed: list[object] = []
        with suppress(*_MISFITS):
            passed.extend(map(bool, map(self._decode, bodies)))
        return len(passed)


def _run_check(kind: type[_Checked], value: Json) -> _Checked:
    (checked := kind()).check(value)
    return checked
