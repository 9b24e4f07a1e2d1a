"""Containers that notice a write, for values that a script is lent rather than given."""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.regex import Regex
from tidemill.painless.java.values import deep_copy
from tidemill.painless.library.text import Matcher
from tidemill.values.json import Json, dumps, loads

COPIED_BYTES = 1500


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


class MightWrite(BaseException):
    """A guarded script is about to call a method that could change its receiver."""


class GuardedMethod(dict[type, Callable[..., Any]]):
    """A method by the type of its receiver, for only the types whose methods change no document."""

    def __init__(self, by_type: dict[type, Callable[..., Any]]) -> None:
        self._by_type = by_type

    def __missing__(self, kind: type) -> Callable[..., Any]:
        if not issubclass(kind, str | int | float | Regex | Matcher | NoneType):
            raise MightWrite
        self[kind] = method = self._by_type[kind]
        return method


def _detach(container: dict[Any, Any] | list[Any]) -> None:
    """Replace what is lent inside `container` by copies."""
    for slot, item in container.items() if isinstance(container, dict) else enumerate(container):
        if (kind := type(item)) is str:
            continue
        if kind is dict or kind is list:
            _detach(item)
        elif kind is _WatchedMap or kind is _WatchedList:
            container[slot] = deep_copy(item)


class Parameters:
    """A script's `params`. Each document gets a copy, unless they are large and nested.

    Those are shared until they are written to, which costs a walk through each document.
    """

    def __init__(self, values: dict[str, Json]) -> None:
        self.values = values
        self._shared: dict[str, Json] | None = None
        self._copy: Callable[[], dict[str, Json]] | None = None
        if not any(isinstance(value, dict | list) for value in values.values()):
            self._copy = values.copy
        elif len(text := dumps(values)) <= COPIED_BYTES:
            self._copy = partial(loads, text)

    def lend(self, run: Callable[[dict[str, Any], dict[str, Any]], object], ctx: dict[str, Any]) -> None:
        """Run a script, and leave `ctx` holding nothing that another document can reach."""
        if self._copy:
            run(ctx, self._copy())
            return
        if self._shared is None:
            self._shared = _watched(self.values, self._discard)
        try:
            run(ctx, self._shared)
        finally:
            _detach(ctx)

    def _discard(self) -> None:
        self._shared = None
