"""LIKE patterns and regular expressions. Both match in linear time, whatever a user writes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import re2  # type: ignore[import-untyped]

from tidemill.query.functions.table import FunctionError, scalar

CACHED_PATTERNS = 256

Regex: TypeAlias = Any

_ANY_RUN, _ANY_ONE = ".*", "."


@lru_cache(CACHED_PATTERNS)
def regex(pattern: str) -> Regex:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise FunctionError(
            f"Invalid regular expression: {error.args[0].decode(errors='replace')}."
        ) from None


def _like_parts(pattern: str, escape: str) -> tuple[list[str], list[str]]:
    """A pattern's literal runs, and the wildcard that follows each but the last."""
    if len(escape) != 1:
        raise FunctionError("ESCAPE clause must resolve to a single character.")
    literals: list[list[str]] = [[]]
    wildcards = []
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            literals[-1].append(next(characters, escape))
        elif character in "%_":
            wildcards.append(_ANY_RUN if character == "%" else _ANY_ONE)
            literals.append([])
        else:
            literals[-1].append(character)
    return ["".join(run) for run in literals], wildcards


@lru_cache(CACHED_PATTERNS)
def like_matcher(pattern: str, escape: str = "\\") -> Callable[[str], bool]:
    """The test of a string against a LIKE pattern."""
    literals, wildcards = _like_parts(pattern, escape)
    if not wildcards:
        return literals[0].__eq__
    if _ANY_ONE in wildcards:
        pieces = (
            re2.escape(run) + wildcard for run, wildcard in zip(literals, [*wildcards, ""], strict=True)
        )
        matches = regex("(?s)" + "".join(pieces)).fullmatch
        return lambda text: matches(text) is not None
    first, *middle, last = literals

    def holds_in_order(text: str) -> bool:
        position, end = len(first), len(text) - len(last)
        for run in middle:
            position = text.find(run, position, end)
            if position < 0:
                return False
            position += len(run)
        return position <= end and text.startswith(first) and text.endswith(last)

    return holds_in_order


@scalar("like")
def like(text: str, pattern: str, escape: str = "\\") -> bool:
    return like_matcher(pattern, escape)(text)


@scalar("like_prefix")
def like_prefix(pattern: str, escape: str = "\\") -> str:
    """What every match starts with."""
    return _like_parts(pattern, escape)[0][0]
