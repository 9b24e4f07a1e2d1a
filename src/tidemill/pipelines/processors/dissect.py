"""The dissect processor: cuts a string at literal delimiters, with no regular expression."""

import re
from typing import NamedTuple

from tidemill.painless.errors import ElasticError
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import path_of

_KEY = re.compile(r"%\{([+?*&]?)([^}]*?)(?:/([0-9]{1,9}))?(->)?\}")


class _Key(NamedTuple):
    modifier: str
    name: str
    order: int
    skips_repeats: bool
    delimiter: str


def _cut(text: str, prefix: str, keys: list[tuple[str, bool]], ending: str) -> list[str] | None:
    """One value for each key. `keys` gives the delimiters of all but the last, and `ending` the last's."""
    if not text.startswith(prefix):
        return None
    values = []
    rest = text[len(prefix) :]
    previous = None
    for delimiter, skips_repeats in keys:
        if previous and rest.startswith(previous):  # a repeated delimiter leaves this key empty
            value, rest = "", rest[len(previous) :]
        else:
            value, found, rest = rest.partition(delimiter)
            if not found:
                return None
            previous = delimiter
        values.append(value)
        if skips_repeats:
            at = 0
            while rest.startswith(previous, at):
                at += len(previous)
            rest = rest[at:]
    if previous and rest.startswith(previous):  # even the last key, and what follows is dropped
        rest = ""
    elif ending:
        rest, found, _ = rest.partition(ending)
        if not found:
            return None
    values.append(rest)
    return values


def _parse(options: Options, pattern: str) -> list[_Key]:
    # No key starts after the last closing brace, and a search there would reread the text at each opening.
    tags = list(_KEY.finditer(pattern, 0, pattern.rfind("}") + 1))
    ends = [tag.start() for tag in tags[1:]] + [len(pattern)]
    keys = [
        _Key(tag[1] if tag[2] else "?", tag[2], int(tag[3] or 0), bool(tag[4]), pattern[tag.end() : end])
        for tag, end in zip(tags, ends, strict=False)
    ]
    if not keys:
        raise options.error("pattern", "has no keys")
    if not all(key.delimiter for key in keys[:-1]):
        raise options.error("pattern", "needs a delimiter between each two keys")
    names, values = (sorted(key.name for key in keys if key.modifier == modifier) for modifier in "*&")
    if names != values or len(set(names)) != len(names):
        raise options.error("pattern", "needs exactly one %{&key} for each %{*key}")
    return keys


def build_dissect(options: Options) -> Step:
    pattern, separator = options.text("pattern"), options.text("append_separator", "")
    keys = _parse(options, pattern)
    prefix, ending = pattern[: pattern.index("%{")], keys[-1].delimiter
    delimiters = [(key.delimiter, key.skips_repeats) for key in keys[:-1]]
    flexible = options.compilation.flexible_paths

    by_name: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        by_name.setdefault(key.name, []).append(index)

    def places(name: str, *modifiers: str) -> list[int]:
        found = [i for i in by_name[name] if keys[i].modifier in modifiers]
        return sorted(found, key=lambda i: keys[i].order)

    appended = dict.fromkeys(key.name for key in keys if key.modifier == "+")
    plain = [
        (options.field_at(key.name).set, index)
        for index, key in enumerate(keys)
        if not key.modifier and key.name not in appended
    ]
    joined = [(options.field_at(name).set, places(name, "", "+")) for name in appended]
    named = [(index, places(key.name, "&")[0]) for index, key in enumerate(keys) if key.modifier == "*"]

    @inline
    def dissect(document: Document, text: str) -> None:
        values = _cut(text, prefix, delimiters, ending)
        if values is None:
            reason = f"Unable to find match for dissect pattern: {pattern} against source: {text}"
            raise ElasticError(reason, type="find_match", status=400)
        for put, index in plain:
            put(document, values[index])
        for put, indexes in joined:
            put(document, separator.join([values[index] for index in indexes]))
        for name_index, value_index in named:
            path_of(values[name_index], flexible).set(document, values[value_index])

    return options.reading(str, dissect, options.field())
