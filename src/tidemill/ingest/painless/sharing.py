"""Containers that notice a write, for values that a script is lent rather than given."""

from collections.abc import Callable
from typing import Any

from tidemill.ingest.painless.exceptions import Thrown
from tidemill.values.json import Json


class _WatchedMap(dict[Any, Any]):
    on_write: Callable[[], None]


class _WatchedList(list[Any]):
    on_write: Callable[[], None]


def _report_writes(kind: type, names: str) -> None:
    def reporting(write: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            self.on_write()
            return write(self, *arguments, **keywords)

        return method

    for name in names.split():
        setattr(kind, name, reporting(getattr(kind, name)))


_report_writes(_WatchedMap, "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update")
_report_writes(
    _WatchedList, "__setitem__ __delitem__ __iadd__ append clear extend insert pop remove reverse sort"
)


def _watched(value: Any, on_write: Callable[[], None]) -> Any:
    copy: _WatchedMap | _WatchedList
    if isinstance(value, dict):
        copy = _WatchedMap({key: _watched(item, on_write) for key, item in value.items()})
    elif isinstance(value, list):
        copy = _WatchedList([_watched(item, on_write) for item in value])
    else:
        return value
    copy.on_write = on_write
    return copy


def _refuse() -> None:
    raise Thrown("UnsupportedOperationException", "a condition cannot change the document")


def read_only(value: Any) -> Any:
    """A copy that throws when written to."""
    return _watched(value, _refuse)


class Parameters:
    """A script's `params`. Documents share one copy, however large, until something writes to it."""

    def __init__(self, values: dict[str, Json]) -> None:
        self._original = values
        self._copy: dict[str, Json] | None = None

    def fresh(self) -> dict[str, Json]:
        if self._copy is None:
            self._copy = _watched(self._original, self._discard)
        return self._copy

    def _discard(self) -> None:
        self._copy = None
