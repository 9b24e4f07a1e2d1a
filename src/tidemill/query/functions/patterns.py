"""LIKE patterns and regular expressions. Both match in linear time, whatever a user writes."""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any, TypeAlias

import re2  # type: ignore[import-untyped]

from tidemill.query.functions.table import MAX_CHARACTERS, Array, FunctionError, check_size, scalar

CACHED_PATTERNS = 256

Regex: TypeAlias = Any

_ANY_RUN, _ANY_ONE = ".*", "."
_REGEX_SYNTAX = frozenset(r"\.+*?()|[]{}^$")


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


def literal_pattern(text: str) -> str:
    """The regular expression that matches just this text."""
    return str(re2.escape(text))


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


def like_regex(pattern: str, escape: str = "\\") -> str:
    literals, wildcards = _like_parts(pattern, escape)
    pieces = (re2.escape(run) + wildcard for run, wildcard in zip(literals, [*wildcards, ""], strict=True))
    return "(?s)" + "".join(pieces)


@lru_cache(CACHED_PATTERNS)
def like_matcher(pattern: str, escape: str = "\\") -> Callable[[str], bool]:
    """The test of a string against a LIKE pattern."""
    literals, wildcards = _like_parts(pattern, escape)
    if not wildcards:
        return literals[0].__eq__
    if _ANY_ONE in wildcards:
        matches = regex(like_regex(pattern, escape)).fullmatch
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


def _stop(prefix: str, is_whole_pattern: bool) -> str | Array:
    """The least value above every match. The empty array is the least value above every string."""
    if is_whole_pattern:
        return prefix + "\x00"
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return []
    return stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))  # Skip surrogates.


@scalar("like_stop")
def like_stop(pattern: str, escape: str = "\\") -> str | Array:
    literals, wildcards = _like_parts(pattern, escape)
    return _stop(literals[0], not wildcards)


@scalar("like_suffix")
def like_suffix(pattern: str, escape: str = "\\") -> str:
    return pattern.lstrip("%_".replace(escape, ""))


@scalar("regexp_prefix")
def regexp_prefix(pattern: str) -> str:
    regex(pattern)
    if "|" in pattern:
        return ""
    pattern = pattern.removeprefix("^")
    literal = "".join(takewhile(lambda character: character not in _REGEX_SYNTAX, pattern))
    return literal[:-1] if pattern.startswith(("*", "?", "{"), len(literal)) else literal


@scalar("regexp_stop")
def regexp_stop(pattern: str) -> str | Array:
    prefix = regexp_prefix(pattern)
    return _stop(prefix, prefix == pattern)


@scalar("regexp_suffix")
def regexp_suffix(pattern: str) -> str:
    return pattern if regexp_prefix(pattern) else pattern.lstrip(".*+?")


@scalar("regexp_like", "regex_like")
def regexp_like(text: str, pattern: str) -> bool:
    return regex(pattern).fullmatch(text) is not None


@scalar("regexp_contains", "regex_contains", "contains_regexp", "contains_regex")
def regexp_contains(text: str, pattern: str) -> bool:
    return regex(pattern).search(text) is not None


def _position_names(*suffixes: str) -> list[str]:
    stems = ("regexp_position", "regexp_pos", "regex_position", "regex_pos")
    return [stem + suffix for suffix in suffixes for stem in stems]


@scalar(*_position_names("", "0"))
def regexp_position(text: str, pattern: str) -> int:
    found = regex(pattern).search(text)
    return len(text[: found.start()].encode()) if found else -1


@scalar(*_position_names("1"))
def regexp_position_from_one(text: str, pattern: str) -> int:
    position = regexp_position(text, pattern)
    return position + 1 if position >= 0 else position


def _spans(text: str, pattern: str) -> Iterator[tuple[int, int]]:
    """Where the pattern matches. An empty match right after another match does not count."""
    previous_end = -1
    for found in regex(pattern).finditer(text):
        start, end = found.span()
        if end != previous_end:
            yield start, end
        previous_end = end


def _between(text: str, spans: list[tuple[int, int]]) -> list[str]:
    starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


@scalar("regexp_matches")
def regexp_matches(text: str, pattern: str) -> Array:
    return [text[start:end] for start, end in _spans(text, pattern)]


@scalar("regexp_replace", "regex_replace")
def regexp_replace(text: str, pattern: str, new: str, limit: int | None = None) -> str:
    spans = list(islice(_spans(text, pattern), None if limit is None else min(max(limit, 0), len(text) + 1)))
    check_size(len(spans) * len(new), MAX_CHARACTERS, "REGEXP_REPLACE")
    return new.join(_between(text, spans))


@scalar("regexp_split")
def regexp_split(text: str, pattern: str) -> Array:
    spans = [span for span in _spans(text, pattern) if span != (0, 0)]
    *pieces, last = _between(text, spans)
    return [*pieces, last] if pieces and last else pieces
