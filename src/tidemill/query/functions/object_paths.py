"""Functions that name the nested parts of an object by paths such as `a.b[2].c`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from tidemill.query.functions.objects import pair
from tidemill.query.functions.operators import array_slice, element, field
from tidemill.query.functions.patterns import literal_pattern, regex
from tidemill.query.functions.table import (
    MAX_CHARACTERS,
    Anything,
    Array,
    FunctionError,
    Object,
    check_size,
    option,
    scalar,
)
from tidemill.query.syntax.tokens import QUOTED_NAME, unquote
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

_NEEDS_QUOTES = re.compile(r"[ \t.`]")
_SEGMENT = re.compile(r"(?:`[^`]*+`|[^.])++")
_INDEX = r"-?\d{1,18}"
_STEP = re.compile(
    rf"""(?:^|\.) \s*+ (?: (?P<name>[^\W\d][\w$]*+) | (?P<quoted>{QUOTED_NAME})(?P<any_case>i)? ) \s*+
      | \[ (?: (?P<index>{_INDEX}) | (?P<start>{_INDEX})?:(?P<end>{_INDEX})? | \* ) \]""",
    re.VERBOSE | re.DOTALL,
)


class _Member(NamedTuple):
    path: str
    name: str
    value: Json
    is_field: bool
    separator: str = "."
    """What comes between this path and the name of a field below it."""


def _is_composite(value: Json) -> bool:
    return type(value) in (dict, list)


def _quoted(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", r"\u0060") + "`"


def _children(member: _Member, subscript: str, quote_all: bool = False) -> Iterator[_Member]:
    """The members one step down. An element is written `[n]`, `[]` or, before a name, `[*]`."""
    if type(member.value) is dict:
        for name, value in member.value.items():
            step = _quoted(name) if quote_all or _NEEDS_QUOTES.search(name) else name
            path = member.path + member.separator + step if member.path else step
            yield _Member(path, name, value, True, member.separator)
    elif type(member.value) is list:
        for index, value in enumerate(member.value):
            step = {"number": f"[{index}]", "empty": "[]"}.get(subscript, "")
            separator = "." if step else "[]." if quote_all else "[*]."
            yield _Member(member.path + step, member.name + step, value, False, separator)


def _members(source: Json, subscript: str, quote_all: bool, function: str) -> Iterator[_Member]:
    """Every member, parents first. Each path repeats its parent's, so together they can dwarf the source."""
    characters = 0
    levels = [_children(_Member("", "", source, False), subscript, quote_all)]
    while levels:
        if (member := next(levels[-1], None)) is None:
            levels.pop()
            continue
        characters += len(member.path)
        check_size(characters, MAX_CHARACTERS, function)
        yield member
        if _is_composite(member.value):
            levels.append(_children(member, subscript, quote_all))


def _path_test(options: Object | None) -> Callable[[str], bool]:
    pattern = option(options, "pattern", "")
    if not pattern:
        return lambda path: True
    pattern = pattern if option(options, "regex", True) else literal_pattern(pattern)
    compiled = regex("(?i)" + pattern if option(options, "ignorecase", False) else pattern)
    matches = compiled.fullmatch if option(options, "exact", False) else compiled.search
    if option(options, "patternspace", "path") == "field":
        return lambda path: any(map(matches, _SEGMENT.findall(path)))
    return lambda path: matches(path) is not None


@scalar("object_paths")
def paths(source: Object | Array, options: Object | None = None) -> Array:
    for_index = option(options, "index", False)
    composites = option(options, "composites", True) and not for_index
    subscript = "number" if option(options, "arraysubscript", True) and not for_index else "star"
    matches = _path_test(options)
    found = [
        member.path
        for member in _members(source, subscript, for_index, "OBJECT_PATHS")
        if (member.is_field if composites else not _is_composite(member.value)) and matches(member.path)
    ]
    return sorted(set(found) if option(options, "unique", True) else found)


@scalar("object_pairs_nested")
def nested_pairs(source: Object | Array, options: Object | None = None) -> Array:
    for_index = option(options, "index", False)
    composites = option(options, "composites", False) and not for_index
    by_name = option(options, "report", "path") == "field"
    matches = _path_test(options)
    found = [
        pair(member.name if by_name else member.path, member.value, None if for_index else options)
        for member in _members(source, "empty" if for_index else "number", for_index, "OBJECT_PAIRS_NESTED")
        if (composites or not _is_composite(member.value)) and matches(member.path)
    ]
    return sorted(found, key=lambda entry: entry["name"])


@scalar("object_filter")
def filtered(source: Object | Array, options: Object | None = None) -> Anything:
    composites = option(options, "composites", True)
    subscript = "number" if option(options, "arraysubscript", True) else "star"
    matches = _path_test(options)

    def kept(member: _Member) -> Json:
        if (member.is_field if composites else not _is_composite(member.value)) and matches(member.path):
            return member.value
        found = [
            (child.name, v) for child in _children(member, subscript) if (v := kept(child)) is not MISSING
        ]
        return (dict(found) if type(member.value) is dict else [value for _, value in found]) or MISSING

    return kept(_Member("", "", source, False)) or None


class _AnyCase(str):
    """A field name that matches in any letter case."""


_Step: TypeAlias = str | int | slice


def _steps(path: str) -> list[_Step] | None:
    steps: list[_Step] = []
    position = 0
    while position < len(path):
        if (found := _STEP.match(path, position)) is None:
            return None
        position = found.end()
        if found["name"] or found["quoted"]:
            name = found["name"] or unquote(found["quoted"])
            steps.append(_AnyCase(name) if found["any_case"] else name)
        elif found["index"]:
            steps.append(int(found["index"]))
        else:
            steps.append(slice(int(found["start"] or 0), int(found["end"]) if found["end"] else None))
    return steps


def _spelt(source: Json, name: str) -> str:
    if type(name) is _AnyCase and type(source) is dict:
        return next((found for found in sorted(source) if found.lower() == name.lower()), str(name))
    return str(name)


def _follow(value: Json, steps: list[_Step]) -> Json:
    for position, step in enumerate(steps):
        if isinstance(step, str):
            value = field(value, _spelt(value, step))
        elif isinstance(step, int):
            value = element(value, step)
        elif type(value) is not list:
            return MISSING
        elif step == slice(0, None):
            return [_follow(each, steps[position + 1 :]) for each in value]
        else:
            value = array_slice(value, step.start, step.stop)
    return value


@scalar("object_field")
def field_at(source: Object, path: str) -> Anything:
    steps = _steps(path)
    return _follow(source, steps) if steps else None


def _without(value: Json, steps: list[_Step]) -> Json:
    step, *rest = steps
    if isinstance(step, str):
        name = _spelt(value, step)
        if type(value) is not dict or name not in value:
            return value
        return (
            value | {name: _without(value[name], rest)}
            if rest
            else {n: v for n, v in value.items() if n != name}
        )
    if type(value) is not list:
        return value
    chosen = range(len(value))[step if isinstance(step, slice) else slice(step, step + 1 or None)]
    if rest:
        return [_without(each, rest) if index in chosen else each for index, each in enumerate(value)]
    return [each for index, each in enumerate(value) if index not in chosen]


@scalar("object_remove_fields")
def remove_fields(source: Object, path: str | Array, *more: str | Array) -> Object | None:
    for each in (p for given in (path, *more) for p in (given if isinstance(given, list) else [given])):
        if type(each) is not str:
            return None
        if (steps := _steps(each)) is None:
            raise FunctionError(f"Invalid field path {each!r} in OBJECT_REMOVE_FIELDS().")
        source = _without(source, steps) if steps else source
    return source
