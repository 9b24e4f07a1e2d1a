"""From a module with no imports, such as a bundle, to a script that runtime/modules.js takes over.

The module becomes the body of a function, and its `export` keywords are blanked, so every position stays.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from tidemill.functions.source_map import Origin, SourceMap
from tidemill.functions.structure import SyntaxTree, body_start, declarations

PREFIX = "__tidemill_module(async function () { 'use strict';"

_PROMISE_TOKENS = r"\b(?:async|Promise|then|fromAsync|subtle)\b"
_NAME = re.compile(r"[\w$]+")
_BUNDLED_IMPORT = "__toESM("  # how the bundler starts the value of what a file imports from CommonJS


class Module(NamedTuple):
    source: str  # to follow PREFIX
    bodies: dict[str, int]  # where the body of each entry point and callback starts
    exports: list[str]
    uses_promises: bool


def as_script(tree: SyntaxTree, source_map: SourceMap | None) -> Module:
    if imports := tree.imports():
        raise tree.error(
            imports[0],
            f"The server cannot import {tree.text(imports[0])}. Deploy the handler's file with "
            "`tidemill function deploy` or `tidemill apply`, which bundle it with what it imports",
        )
    files = _OwnFiles(tree, source_map)
    declared = [pair for statement in tree.statements for pair in declarations(statement)]
    values = {tree.text(name): value for name, value in declared}
    exports = {name: local for name, local in _exports(tree) if local in values}
    own = {
        tree.text(name): files.original_name(name)
        for name, value in declared
        if files.hold(name) and not (value and tree.source.startswith(_BUNDLED_IMPORT, value.start_byte))
    }
    callbacks = {name: local for local, name in own.items()} | exports
    constants = {
        tree.text(name)
        for statement in tree.statements
        if tree.text(statement.child_by_field_name("declaration") or statement).startswith("const")
        for name, _ in declarations(statement)
    }
    assigned = tree.assigned_names(it for it in tree.statements if not files.in_package(it))
    variables = ", ".join(sorted((own.keys() - constants) & assigned))
    ending = f"""
;return {{
  exports: {_pairs(exports)},
  callbacks: {_pairs(callbacks)},
  values: [{", ".join(own)}],
  restore: {f"((...__saved) => () => {{ [{variables}] = __saved; }})({variables})" if variables else "null"},
}}; }});"""
    return Module(
        _without_exports(tree) + ending,
        {name: start for name, local in callbacks.items() if (start := body_start(values[local]))},
        list(exports),
        any(map(files.hold, tree.tokens(_PROMISE_TOKENS))),
    )


def _pairs(names: dict[str, str]) -> str:
    return f"[{', '.join(f'[{json.dumps(name)}, {local}]' for name, local in names.items())}]"


def _exports(tree: SyntaxTree) -> Iterator[tuple[str, str]]:
    """Each exported name, with the name that it has inside the module."""
    for statement in tree.statements:
        if statement.type != "export_statement":
            continue
        if any(child.type == "default" for child in statement.children):
            raise tree.error(statement, "Export handlers by name, as in `export function OnUpdate`")
        for name, _ in declarations(statement):
            yield tree.text(name), tree.text(name)
        for clause in statement.named_children:
            for specifier in clause.named_children if clause.type == "export_clause" else ():
                if local := specifier.child_by_field_name("name"):
                    exported = specifier.child_by_field_name("alias") or local
                    yield tree.text(exported).strip("\"'"), tree.text(local)


def _without_exports(tree: SyntaxTree) -> str:
    pieces, copied = [], 0
    for statement in tree.statements:
        if statement.type == "export_statement":
            kept = statement.child_by_field_name("declaration")
            start, end = statement.start_byte, kept.start_byte if kept else statement.end_byte
            pieces += [tree.source[copied:start], ";", re.sub(".", " ", tree.source[start + 1 : end])]
            copied = end
    text = "".join([*pieces, tree.source[copied:]])
    return f"//{text[2:]}" if text.startswith("#!") else text


class _OwnFiles:
    """Tells the user's own code from that of packages. Without a source map, all is the user's."""

    def __init__(self, tree: SyntaxTree, source_map: SourceMap | None) -> None:
        self._tree, self._map = tree, source_map
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", tree.source))]
        files = source_map.own_files if source_map else {}
        self._lines = {source: text.split("\n") for source, text in files.items()}

    def hold(self, node: Node) -> bool:
        origin = self._origin(node)
        return self._map is None or (origin is not None and origin.source in self._lines)

    def in_package(self, node: Node) -> bool:
        return self._origin(node) is not None and not self.hold(node)

    def original_name(self, name: Node) -> str:
        """The bundler adds digits to a name that another file has too."""
        bundled = self._tree.text(name)
        if origin := self._origin(name):
            line = "".join(self._lines[origin.source][origin.line : origin.line + 1])
            if (match := _NAME.match(line, origin.column)) and bundled.startswith(match[0]):
                return match[0]
        return bundled

    def _origin(self, node: Node) -> Origin | None:
        line = bisect_right(self._line_starts, node.start_byte) - 1
        return self._map.origin(line, node.start_byte - self._line_starts[line]) if self._map else None
