"""Regular expressions with Java's rules for splitting and replacing."""

import re
from collections.abc import Callable

from tidemill.painless.java.regex_syntax import Translation
from tidemill.painless.java.values import MAX_TEXT_LENGTH, JavaObject, check_text_length
from tidemill.painless.watchdog import runs_regex

_REPLACEMENT_PART = re.compile(r"\\(.)|\$\{(\w+)\}|\$([0-9]+)|([^\\$]+)|.", re.DOTALL)
_LITERAL = re.compile(r"[^\\.^$*+?{}\[\]()|]+|\\[^0-9A-Za-z]")

Expansion = Callable[[re.Match[str]], str]


class Regex(JavaObject):
    """Raises ValueError for a pattern that cannot be used."""

    def __init__(self, pattern: str, flags: str = "", *, ruby: bool = False) -> None:
        try:
            translation = Translation(pattern, flags, ruby=ruby)
            self.compiled = re.compile(translation.source, re.ASCII)
        except (re.error, ValueError, OverflowError) as error:
            cause = error.msg if isinstance(error, re.error) else error
            raise ValueError(f"invalid regular expression [{pattern[:200]}]: {cause}") from None
        self.pattern = pattern
        self.names = translation.names
        self._literal = pattern.removeprefix("\\") if not flags and _LITERAL.fullmatch(pattern) else None

    def __str__(self) -> str:
        return self.pattern

    @runs_regex
    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        return self.compiled.search(text, start)

    @runs_regex
    def match(self, text: str, *, whole: bool) -> re.Match[str] | None:
        return self.compiled.fullmatch(text) if whole else self.compiled.match(text)

    def split(self, text: str, limit: int = 0) -> list[str]:
        """At most `limit` parts if it is positive. Zero drops empty parts from the end."""
        parts = text.split(self._literal, max(limit, 0) - 1) if self._literal else self._split(text, limit)
        if limit == 0 and text:
            while parts and not parts[-1]:
                parts.pop()
        return parts

    @runs_regex
    def _split(self, text: str, limit: int) -> list[str]:
        parts: list[str] = []
        start = 0
        for match in self.compiled.finditer(text):
            if len(parts) == limit - 1:
                break
            if match.end() > 0:
                parts.append(text[start : match.start()])
                start = match.end()
        return [*parts, text[start:]]

    def group_number(self, name: str) -> int:
        for candidate, number in self.names:
            if candidate == name:
                return number
        raise ValueError(f"No group with name <{name}>")

    def replacer(self, replacement: str | Expansion, count: int = 0) -> Callable[[str], str]:
        """A function that replaces the first `count` matches in a text, or all of them."""
        substitute = self.compiled.sub
        expand = self._expansion(replacement) if isinstance(replacement, str) else replacement
        verbatim = replacement if isinstance(replacement, str) and not {"$", "\\"} & {*replacement} else None

        @runs_regex
        def replace(text: str) -> str:
            if verbatim is not None and len(verbatim) * len(text) < MAX_TEXT_LENGTH:
                return substitute(verbatim, text, count)
            length = len(text)

            def expand_within_limit(match: re.Match[str]) -> str:
                nonlocal length
                piece = expand(match)
                length += len(piece) - len(match[0])
                check_text_length(length)
                return piece

            return substitute(expand_within_limit, text, count)

        return replace

    def _expansion(self, replacement: str) -> Expansion:
        parts: list[str | int] = []
        for part in _REPLACEMENT_PART.finditer(replacement):
            escaped, name, digits, text = part.groups()
            if name:
                parts.append(self.group_number(name))
            elif digits:
                used = 1  # further digits belong to the number only while such a group exists
                while used < len(digits) and int(digits[: used + 1]) <= self.compiled.groups:
                    used += 1
                if int(digits[:used]) > self.compiled.groups:
                    raise ValueError(f"No group {digits[:used]}")
                parts += [int(digits[:used]), digits[used:]]
            elif escaped or text:
                parts.append(escaped or text)
            else:
                raise ValueError(f"a lone [{part[0]}] in the replacement [{replacement}] needs a backslash")
        return lambda match: "".join([p if isinstance(p, str) else match[p] or "" for p in parts])
