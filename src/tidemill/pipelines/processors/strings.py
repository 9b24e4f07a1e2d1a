"""Processors that turn a string, or each string of an array, into something else."""

import html
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_plus

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import code_units, join_text, to_text, trim, type_name
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.values.missing import MISSING

BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")

_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)
      | <(?P<hidden>script|style)\b[^<>]*+>.*?(?:</(?P=hidden)\s*>|\Z)
      | </?(?P<tag>[a-z][\w:.-]*+)(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+>
      | <[!?][^<>]*+>
      | (?P<entity>&\#?\w{1,32};)""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_INLINE_TAGS = re.compile(
    "a|abbr|acronym|b|basefont|bdo|big|cite|code|dfn|em|font|i|img|input|kbd|label|q|s|samp|select|small"
    "|span|strike|strong|sub|sup|textarea|tt|u|var",
    re.IGNORECASE,
)


def map_strings(options: Options, change: Callable[[str], Any]) -> Step:
    source, target = options.source_and_target()
    get, put, ignore_missing = source.get, target.set, options.flag("ignore_missing")

    @inline
    def step(document: Document) -> None:
        value = get(document)
        if isinstance(value, str):
            put(document, change(value))
        elif isinstance(value, list):
            for item in value:
                if not isinstance(item, str):
                    raise source.reject(document, item, "String")
            put(document, [change(item) for item in value])
        elif not (ignore_missing and (value is MISSING or value is None)):
            raise source.reject(document, value, "String")

    return step


def build_lowercase(options: Options) -> Step:
    return map_strings(options, str.lower)


def build_uppercase(options: Options) -> Step:
    return map_strings(options, str.upper)


def build_trim(options: Options) -> Step:
    return map_strings(options, trim)


def build_gsub(options: Options) -> Step:
    regex, replacement = options.regex("pattern"), options.text("replacement")
    return map_strings(options, options.checked("replacement", regex.replacer, replacement))


def build_urldecode(options: Options) -> Step:
    def decode(text: str) -> str:
        if "%" in text and BAD_ESCAPE.search(text):
            raise IllegalArgumentError(f"[{text}] holds a % that two hexadecimal digits do not follow")
        return unquote_plus(text)

    return map_strings(options, decode)


def _without_markup(match: re.Match[str]) -> str:
    if match["entity"]:
        return html.unescape(match["entity"]).replace("\xa0", " ")
    if match["hidden"] or (match["tag"] and not _INLINE_TAGS.fullmatch(match["tag"])):
        return "\n"
    return match["data"] or ""


def build_html_strip(options: Options) -> Step:
    def strip(text: str) -> str:
        return _MARKUP.sub(_without_markup, text) if "<" in text and ">" in text else text

    return map_strings(options, strip)


def build_split(options: Options) -> Step:
    source, target = options.source_and_target()
    split, limit = options.regex("separator").split, -1 if options.flag("preserve_trailing") else 0

    @inline
    def store(document: Document, text: str) -> None:
        target.set(document, split(text, limit))

    return options.reading(str, store, source)


def _map_array(options: Options, change: Callable[[list[Any]], Any]) -> Step:
    source, target = options.source_and_target()

    def step(document: Document) -> None:
        items = source.get(document)
        if not isinstance(items, list):
            raise source.reject(document, items, "List")
        target.set(document, change(items))

    return step


def build_join(options: Options) -> Step:
    separator = options.text("separator")
    return _map_array(options, lambda items: join_text(separator, [to_text(item) for item in items]))


def build_sort(options: Options) -> Step:
    descending = options.choice("order", ("asc", "desc"), "asc") == "desc"

    def sort(items: list[Any]) -> list[Any]:
        kinds = {"Integer" if kind == "Long" else kind for kind in map(type_name, items)}
        if len(items) > 1 and (len(kinds) > 1 or kinds & {"null", "Map", "List"}):
            raise IllegalArgumentError(f"cannot sort an array of [{', '.join(sorted(kinds))}]")
        return sorted(items, key=code_units if kinds == {"String"} else None, reverse=descending)

    return _map_array(options, sort)
