"""Grok: regular expressions built from named patterns, as in `%{IP:client} %{INT:status:int}`.

The built-in patterns are in `patterns/`, one a line: a name, a space and the expression. A capture there is
written `%{NAME:legacy|ecs}` to give the field (and type) of each naming scheme; either side may be empty.
Where the schemes differ by more than that, each has a line of its own that starts with `legacy` or `ecs`.
"""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tidemill.painless.java.regex import Regex

MAX_EXPANDED_LENGTH = 1_000_000

_REFERENCE = re.compile(r"%\{(\w+)(?::([\w@\[\]:.-]+))?(?:=([^{}]+))?\}")
_TWO_NAMES = re.compile(r"%\{(\w+):([\w.:-]*)\|([\w.:-]*)\}")
_ALTERNATIVE = "_grok_match_index"


@cache
def builtin_patterns(ecs: bool) -> dict[str, str]:
    def one_name(capture: re.Match[str]) -> str:
        field = capture[3 if ecs else 2]
        return f"%{{{capture[1]}:{field}}}" if field else f"%{{{capture[1]}}}"

    ours, theirs = ("ecs ", "legacy ") if ecs else ("legacy ", "ecs ")
    patterns = {}
    for file in sorted(files(__name__).joinpath("patterns").iterdir(), key=str):
        for line in () if ecs and file.name == "legacy.grok" else file.read_text("utf-8").splitlines():
            if line and not line.startswith(("#", theirs)):
                name, _, expression = line.removeprefix(ours).partition(" ")
                patterns[name] = _TWO_NAMES.sub(one_name, expression)
    return patterns


class Capture(NamedTuple):
    name: str
    type: str
    group: int
    pattern: str


class Grok:
    """Several patterns are alternatives. Raises ValueError for one that cannot be used."""

    def __init__(self, patterns: list[str], definitions: dict[str, str], ecs: bool, traced: bool) -> None:
        self._definitions = builtin_patterns(ecs) | definitions
        self._expanded: dict[str, str] = {}
        opening = f"(?<{_ALTERNATIVE}>" if traced else "(?:"
        self.regex = Regex("|".join(f"{opening}{self._expand(p, ())})" for p in patterns), ruby=True)
        self._alternatives = [group for name, group in self.regex.names if name == _ALTERNATIVE]
        self.captures = [
            Capture(*name.partition(" ")[0].partition(":")[::2], group, name.partition(" ")[2])
            for name, group in self.regex.names
            if name != _ALTERNATIVE
        ]

    def pattern_index(self, match: re.Match[str]) -> int:
        """Which pattern matched. Needs `traced`."""
        return next(index for index, group in enumerate(self._alternatives) if match[group] is not None)

    def _expand(self, pattern: str, within: tuple[str, ...]) -> str:
        length = len(pattern)

        def replace(reference: re.Match[str]) -> str:
            nonlocal length
            name, field, inline = reference.groups()
            body = inline or self._expand_named(name, within)
            length += len(body)
            if length > MAX_EXPANDED_LENGTH:
                raise ValueError(f"a pattern expands to more than [{MAX_EXPANDED_LENGTH}] characters")
            return f"(?<{field} {name}>{body})" if field else f"(?:{body})"

        return _REFERENCE.sub(replace, pattern)

    def _expand_named(self, name: str, within: tuple[str, ...]) -> str:
        if name in within:
            raise ValueError(f"circular reference in pattern [{' => '.join((*within, name))}]")
        if name not in self._definitions:
            raise ValueError(f"Unable to find pattern [{name}] in Grok's pattern dictionary")
        if name not in self._expanded:
            self._expanded[name] = self._expand(self._definitions[name], (*within, name))
        return self._expanded[name]
