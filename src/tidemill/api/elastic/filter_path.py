"""The `filter_path` parameter, which cuts a reply down to the members that a client names."""

from functools import cache
from typing import TypeAlias

from tidemill.search.wildcards import matches
from tidemill.values.json import Json
from tidemill.values.missing import MISSING

# What is left of each path that has fitted so far. An empty one has been followed to its end.
_Paths: TypeAlias = frozenset[tuple[str, ...]]


def _paths(expression: str, *, keep: bool) -> _Paths:
    """Those that keep what they name, or those that remove it."""
    written = filter(None, map(str.strip, expression.split(",")))
    return frozenset(tuple(it.removeprefix("-").split(".")) for it in written if it.startswith("-") != keep)


def may_keep(name: str, expression: str) -> bool:
    """If not, nothing is left of this member of a reply, whatever it holds."""
    firsts = [path[0] for path in _paths(expression, keep=True)]
    return not firsts or matches(name, firsts)


def filtered(reply: Json, expression: str) -> Json:
    """A part of a path may hold `*`, `**` stands for any number of parts, and `-path` removes."""

    @cache
    def below(paths: _Paths, name: str) -> _Paths:
        deeper = {path for path in paths if path[0] == "**"}
        direct = {path[1:] if path[0] == "**" else path for path in paths}
        return frozenset(deeper | {path[1:] for path in direct if not path or matches(name, path[:1])})

    def cut(value: Json, paths: _Paths, keep: bool) -> Json:
        if () in paths:
            return value if keep else MISSING
        if paths and isinstance(value, dict):
            value = {
                k: part for k, v in value.items() if (part := cut(v, below(paths, k), keep)) is not MISSING
            }
        elif paths and isinstance(value, list):
            value = [part for item in value if (part := cut(item, paths, keep)) is not MISSING]
        elif keep:
            return MISSING
        return MISSING if keep and not value else value

    for keep in (False, True):
        if paths := _paths(expression, keep=keep):
            reply = cut(reply, paths, keep) or {}
    return reply
