"""Mustache templates over a document. `{{x}}` is escaped for JSON and `{{{x}}}` is not."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias
from urllib.parse import quote_plus

from tidemill.painless.errors import ScriptError
from tidemill.painless.java.values import (
    MAX_TEXT_LENGTH,
    check_text_length,
    join_text,
    settle,
    to_text,
)
from tidemill.pipelines.document import METADATA_FIELDS, Document
from tidemill.pipelines.inlining import inline
from tidemill.values.json import Json, dumps, loads

MAX_SECTION_NESTING = 30

_TAG = re.compile(r"\{\{\{(.*?)\}\}\}|\{\{(?!\{)\s*+([#^/!&>=<$]?)(.*?)\}\}|\{\{", re.DOTALL)
_JOIN = re.compile(r"join(?:\s+delimiter='(.*)')?", re.IGNORECASE)
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]').search

_Scopes: TypeAlias = tuple[Any, ...]
"""The values of the enclosing sections, innermost first."""


class _Render(Protocol):
    def __call__(self, document: Document, scopes: _Scopes = ()) -> str: ...


_Part: TypeAlias = str | _Render


def is_template(text: str) -> bool:
    return "{{" in text


def compile_template(text: str, *, escape: bool = True) -> Callable[[Document], str]:
    return _sequence(_parse(_tokens(text, escape), None, 0))


def constant(value: Json) -> Callable[[Document], Any]:
    @inline
    def give(document: Document) -> Any:
        return value

    return give


def compile_value(value: Json, *, escape: bool = True) -> Callable[[Document], Any]:
    """A function that gives a fresh copy of `value`, with the templates in its strings and keys filled in."""
    if isinstance(value, str) and is_template(value):
        return compile_template(value, escape=escape)
    if not isinstance(value, dict | list):
        return constant(value)
    if b"{{" not in (text := dumps(value)):
        return lambda _: loads(text)
    if isinstance(value, list):
        items = [compile_value(item, escape=escape) for item in value]
        return lambda document: [item(document) for item in items]
    pairs = [(compile_value(k, escape=escape), compile_value(v, escape=escape)) for k, v in value.items()]
    return lambda document: {key(document): item(document) for key, item in pairs}


def _tokens(text: str, escape: bool) -> Iterator[tuple[str, str]]:
    """Pairs of a kind (`text`, or a tag's sigil) and its content."""
    at = 0
    for tag in _TAG.finditer(text):
        if tag[0] == "{{":
            raise ScriptError(f"a tag is not closed in the template [{text}]")
        if tag.start() > at:
            yield "text", text[at : tag.start()]
        if tag[1] is not None:
            yield "&", tag[1].strip()
        else:
            yield tag[2] or ("" if escape else "&"), tag[3].strip()
        at = tag.end()
    if at < len(text):
        yield "text", text[at:]


def _parse(tokens: Iterator[tuple[str, str]], section: str | None, depth: int) -> list[_Part]:
    if depth > MAX_SECTION_NESTING:
        raise ScriptError(f"template sections nest deeper than [{MAX_SECTION_NESTING}]")
    parts: list[_Part] = []
    for kind, content in tokens:
        if kind == "text":
            parts.append(content)
        elif kind in ("", "&"):
            parts.append(_variable(content, escape=not kind))
        elif kind in "#^":
            body = _parse(tokens, content, depth + 1)
            parts.append(_function(content, body) or _section(content, body, inverted=kind == "^"))
        elif kind == "/" and content == section:
            return parts
        elif kind != "!":
            raise ScriptError(f"unexpected tag [{{{{{kind}{content}}}}}] in a template")
    if section is not None:
        raise ScriptError(f"the template section [{section}] is not closed")
    return parts


def _sequence(parts: list[_Part]) -> _Render:
    renders = [_literal(part) if isinstance(part, str) else part for part in parts or [""]]
    first, *rest = renders
    if not rest:
        return first

    @inline
    def render(document: Document, scopes: _Scopes = ()) -> str:
        text = first(document, scopes)
        for part in rest:
            more = part(document, scopes)
            text += more
        if len(text) > MAX_TEXT_LENGTH:
            check_text_length(len(text))
        return text

    return render


def _literal(text: str) -> _Render:
    @inline
    def render(document: Document, scopes: _Scopes = ()) -> str:
        return text

    return render


def _child(node: Any, key: str) -> Any:
    if isinstance(node, dict):
        return node.get(key)
    if isinstance(node, list):
        if key == "size":
            return len(node)
        if key.isdecimal() and len(key) < 10 and int(key) < len(node):
            return node[int(key)]
    return None


def _lookup(name: str) -> Callable[[Document, _Scopes], Any]:
    if name == ".":
        return lambda document, scopes: scopes[0] if scopes else document.source
    first, *rest = name.split(".")
    is_metadata, is_scratch, is_source = first in METADATA_FIELDS, first == "_ingest", first == "_source"

    @inline
    def find(document: Document, scopes: _Scopes) -> Any:
        if scopes and (holder := _innermost_with(first, scopes)):
            node = holder[first]
        elif is_metadata:
            node = document.meta.get(first)
        elif is_scratch:
            node = document.ingest
        else:
            node = document.source if is_source else document.source.get(first)
        for key in rest:
            node = node.get(key) if type(node) is dict else _child(node, key)
        return document.source.get(name) if rest and node is None else node

    return find


def _innermost_with(name: str, scopes: _Scopes) -> dict[str, Any] | None:
    for scope in scopes:
        if isinstance(scope, dict) and name in scope:
            return scope
    return None


def _variable(name: str, *, escape: bool) -> _Part:
    find = _lookup(name)

    @inline
    def render(document: Document, scopes: _Scopes = ()) -> str:
        value = find(document, scopes)
        text = value if type(value) is str else _shown(value)
        return dumps(text).decode()[1:-1] if escape and _NEEDS_ESCAPE(text) else text

    return render


def _shown(value: Any) -> str:
    if type(value) is int:
        return str(value)
    return "" if value is None else to_text(dict(enumerate(value)) if isinstance(value, list) else value)


def _section(name: str, body: list[_Part], *, inverted: bool) -> _Part:
    find, render_body = _lookup(name), _sequence(body)

    def render(document: Document, scopes: _Scopes = ()) -> str:
        value = find(document, scopes)
        is_false = value is None or value is False or value in ("", "false")
        items = value if isinstance(value, list) else [] if is_false else [value]
        if inverted:
            return "" if items else render_body(document, scopes)
        return join_text("", [render_body(document, (item, *scopes)) for item in items])

    return render


def _function(name: str, body: list[_Part]) -> _Part | None:
    """The built-in sections `url`, `toJson` and `join`."""
    if name.lower() == "url":
        render_body = _sequence(body)
        return lambda document, scopes=(): quote_plus(render_body(document, scopes), "*").replace("~", "%7E")
    join = _JOIN.fullmatch(name)
    if not join and name.lower() != "tojson":
        return None
    if len(body) != 1 or not isinstance(body[0], str):
        raise ScriptError(f"the template function [{name}] takes exactly one field name")
    find = _lookup(body[0].strip())

    def render(document: Document, scopes: _Scopes = ()) -> str:
        value = find(document, scopes)
        if join and isinstance(value, list):
            return join_text("," if join[1] is None else join[1], [to_text(item) for item in value])
        if not join and isinstance(value, dict | list):
            return dumps(settle(value)).decode()
        return "" if value is None else to_text(value)

    return render
