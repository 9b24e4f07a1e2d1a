"""Processors that take a structured string apart: JSON, key-value pairs and CSV."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.regex import Regex
from tidemill.painless.java.values import deep_copy, merge_into, to_text, type_name
from tidemill.pipelines.document import METADATA_FIELDS, Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import path_of
from tidemill.pipelines.processors.fields import append_to
from tidemill.values.json import JsonError, dumps, loads
from tidemill.values.missing import MISSING

_LINE_ENDS = tuple("\n\r\x85\u2028\u2029")
_without_brackets = Regex(r"""^[(\[<"']|[\])>"']$""").replacer("")


def _refuse_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"Duplicate field '{key}'")
        members[key] = value
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"[{name}] is not a JSON value")


# The standard library's parser can see repeated keys, and can stop after the first value.
_CAREFUL_DECODER = json.JSONDecoder(object_pairs_hook=_refuse_duplicates, parse_constant=_refuse_constant)
_LENIENT_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _parse_json(text: str, *, allow_duplicates: bool, strict: bool) -> Any:
    if not text.strip(" \t\r\n"):
        return None
    if not strict:
        text = text.lstrip()
        text = text[: _LENIENT_DECODER.raw_decode(text)[1]]
    value = loads(text)
    # A repeated key loses a colon on the way through, unless an escaped colon makes up for it.
    if not allow_duplicates and (dumps(value).count(b":") != text.count(":") or "\\u003" in text):
        _CAREFUL_DECODER.decode(text)
    return value


def build_json(options: Options) -> Step:
    to_root = options.flag("add_to_root")
    if to_root and "target_field" in options:
        raise options.error("target_field", "cannot be set together with [add_to_root]")
    if not to_root and "add_to_root_conflict_strategy" in options:
        raise options.error("add_to_root_conflict_strategy", "needs [add_to_root]")
    merges = options.choice("add_to_root_conflict_strategy", ("replace", "merge"), "replace") == "merge"
    duplicates, strict = options.flag("allow_duplicate_keys"), options.flag("strict_json_parsing", True)
    source, target = options.source_and_target()

    def step(document: Document) -> None:
        try:
            value = _parse_json(to_text(source.require(document)), allow_duplicates=duplicates, strict=strict)
        except (JsonError, ValueError) as error:
            raise IllegalArgumentError(f"field [{source.path(document).text}] is not JSON: {error}") from None
        if not to_root:
            return target.set(document, value)
        if not isinstance(value, dict):
            raise IllegalArgumentError(f"cannot add a [{type_name(value)}] to the root of a document")
        for name in METADATA_FIELDS & value.keys():
            document.set_metadata(name, value.pop(name))
        return merge_into(document.source, value) if merges else document.source.update(value)

    return step


def build_kv(options: Options) -> Step:
    source = options.field(templated=True)
    pairs_of, halves_of = options.regex("field_split").split, options.regex("value_split").split
    included = set(options.texts("include_keys")) if "include_keys" in options else None
    excluded = set(options.texts("exclude_keys", []))
    target, prefix = options.template("target_field", ""), options.text("prefix", "")
    trim_key, trim_value = (
        _trimmer(options, "trim_key"),
        _trimmer(options, "trim_value"),
    )
    strip_brackets, flexible = options.flag("strip_brackets"), options.compilation.flexible_paths

    @inline
    def split(document: Document, text: str) -> None:
        parent = target(document)
        key_prefix = f"{parent}.{prefix}" if parent else prefix
        for pair in pairs_of(text):
            halves = halves_of(pair, 2)
            if len(halves) != 2:
                name = source.path(document).text
                raise IllegalArgumentError(f"field [{name}] does not contain value_split in [{pair}]")
            key, value = halves
            if trim_key:
                key = trim_key(key)
            if (excluded and key in excluded) or (included is not None and key not in included):
                continue
            if strip_brackets:
                value = _without_brackets(value)
            if trim_value:
                value = trim_value(value)
            field = path_of(key_prefix + key, flexible)
            if field.get(document) is MISSING:
                field.set(document, value)
            else:
                append_to(field, document, [value])

    return options.reading(str, split, source)


def _trimmer(options: Options, name: str) -> Callable[[str], str] | None:
    """The option is the inside of a character class, so `\\s` and `a-c` mean what they do there."""
    members = options.text(name, "")
    if not members:
        return None
    regex = options.checked(name, Regex, f"^[{members}]+|(?<![{members}])[{members}]+$")
    by_regex = regex.replacer("")
    in_ascii = "".join(Regex(f"[{members}]").compiled.findall("".join(map(chr, range(128)))))
    # Java's `$` also matches before a last line end.
    return lambda text: (
        text.strip(in_ascii) if text.isascii() and not text.endswith(_LINE_ENDS) else by_regex(text)
    )


def build_csv(options: Options) -> Step:
    source = options.field()
    setters = [options.field_at(text).set for text in options.texts("target_fields")]
    separator, quote = options.text("separator", ","), options.text("quote", '"')
    for name, text in (("separator", separator), ("quote", quote)):
        if len(text) != 1:
            raise options.error(name, "has to be a single character")
    spaces = " \t".replace(separator, "")
    blanks = spaces if options.flag("trim") else ""
    empty_value = options.value("empty_value", None)
    padding, q, s = f"[{spaces}]*+", re.escape(quote), re.escape(separator)
    quoted = rf"{padding}{q}((?:[^{q}]++|{q}{q})*+){q}{padding}"
    match_cell = re.compile(rf"(?:{quoted}|([^{q}{s}\r\n]*+))(?:{s}|\Z)").match

    @inline
    def split(document: Document, line: str) -> None:
        at = 0
        for put in setters:
            if at == len(line):
                return
            cell = match_cell(line, at)
            if cell is None:
                raise IllegalArgumentError(
                    f"unmatched quote or illegal character in the cell at offset [{at}]"
                )
            inside, bare = cell.groups()
            if value := bare.strip(blanks) if inside is None else inside.replace(quote * 2, quote):
                put(document, value)
            elif empty_value is not None:
                put(document, deep_copy(empty_value))
            at = cell.end()

    return options.reading(str, split, source)
