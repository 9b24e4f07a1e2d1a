"""From a handler's source to the script that workers run: SQL++ rewritten, types removed, form checked.

Every step keeps each line where it is, so errors and the debugger show the user's own line numbers.
"""

import asyncio
import re
from collections import deque

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.functions import modules
from tidemill.functions.definition import Definition
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.inline import Rewritten, rewrite
from tidemill.functions.lexer import QUERY_WORDS, Lexer, line_and_column
from tidemill.functions.source_map import SourceMap, without_source_map
from tidemill.functions.structure import FUNCTIONS, SyntaxTree, body_start, declarations
from tidemill.workers import ScriptError, check_syntax

ENTRY_POINTS = ("OnUpdate", "OnDelete", "OnDeploy")

_STRICT = "'use strict';"
_COLON = re.compile(r"\s*:")


class Script(msgspec.Struct, frozen=True):
    source: str
    bodies: dict[str, int]  # where each top-level function's body starts
    query_targets: tuple[Keyspace, ...]  # what inline statements write to
    is_module: bool = False
    is_bundle: bool = False  # the definition's code ends in a source map
    module_uses_promises: bool = False  # in the user's own files

    @property
    def uses_promises(self) -> bool:
        if self.is_module:
            return self.module_uses_promises
        return re.search(r"\b(?:async|Promise|fromAsync|queueMicrotask|subtle)\b", self.source) is not None


def strict_prefix(definition: Definition) -> str:
    """Headers run as a script of their own, so the directive in them has to be repeated."""
    headers = "\n".join(definition.settings.handler_headers or ())
    return _STRICT if re.match(r"""\s*(["'])use strict\1""", headers) else ""


def preamble(definition: Definition) -> str:
    constants = [
        f"const {c.alias} = ({c.literal.rstrip().removesuffix(';')}\n);" for c in definition.wiring.constants
    ]
    return "\n".join([*(definition.settings.handler_headers or ()), *constants])


def postamble(definition: Definition) -> str:
    return "\n".join(definition.settings.handler_footers or ())


# Compiling takes a process. A project's functions are checked and then deployed, and by tests over and over.
_recent = deque[tuple[Definition, Script]](maxlen=16)


async def compile_script(definition: Definition) -> Script:
    for known, script in _recent.copy():
        if known == definition:
            return script
    area = "handlerCode"
    try:
        script = await _compile(definition)
        if (extra := f"{preamble(definition)}\n{postamble(definition)}".strip()) not in ("", _STRICT):
            area = "constants, headers or footers"
            await check_syntax(extra)
    except ScriptError as error:
        details = {
            "compile_success": False,
            "description": error.message,
            "line_number": error.line,
            "column_number": error.column,
            "index": sum(map(len, definition.code.splitlines(True)[: error.line - 1])) + error.column - 1,
            "language": "JavaScript",
            "area": area,
        }
        raise FunctionError(Refusal.ERR_HANDLER_COMPILATION, str(error), details) from None
    _recent.append((definition, script))
    return script


async def _compile(definition: Definition) -> Script:
    code, typescript = definition.code, definition.settings.language == "typescript"
    if source_map := await asyncio.to_thread(SourceMap.of, code):
        tree = await asyncio.to_thread(SyntaxTree, without_source_map(code), typescript=typescript)
        if tree.is_module:
            # Its SQL++ was rewritten before it was bundled, and packages have none.
            files = await asyncio.to_thread(list[Rewritten], map(rewrite, source_map.own_files.values()))
            bundle = Rewritten(tree.source, tree.source, [t for file in files for t in file.targets])
            return await _compile_module(bundle, tree, typescript, source_map)
    rewritten = await asyncio.to_thread(rewrite, code)
    if re.search(r"\b(?:import|export)\b", code):
        tree = await asyncio.to_thread(SyntaxTree, rewritten.source, typescript=typescript)
        if tree.is_module:
            return await _compile_module(rewritten, tree, typescript, None)
    source = await _checked(rewritten.source, rewritten, strict_prefix(definition), typescript)
    if definition.settings.language_compatibility == "6.0.0":
        _refuse_reserved_names(source)
    return Script(source, await asyncio.to_thread(_function_bodies, source), tuple(rewritten.targets))


async def _compile_module(
    rewritten: Rewritten, tree: SyntaxTree, typescript: bool, source_map: SourceMap | None
) -> Script:
    module = await asyncio.to_thread(modules.as_script, tree, source_map)
    source = await _checked(module.source, rewritten, modules.PREFIX, typescript)
    if "OnUpdate" not in module.exports and "OnDelete" not in module.exports:
        raise ScriptError("A module must export OnUpdate or OnDelete: write `export function OnUpdate`", 1, 1)
    return Script(
        source,
        module.bodies,
        tuple(rewritten.targets),
        is_module=True,
        is_bundle=source_map is not None,
        module_uses_promises=module.uses_promises,
    )


async def _checked(source: str, rewritten: Rewritten, prefix: str, typescript: bool) -> str:
    try:
        return await check_syntax(source, prefix=prefix, typescript=typescript)
    except ScriptError as error:
        end = line_and_column(rewritten.original, len(rewritten.original))
        if error.line > end[0]:  # in what was added to a module
            raise ScriptError("SyntaxError: Unexpected end of input", *end) from None
        # Where the text was meant as SQL++, that parser's complaint is the useful one.
        raise rewritten.query_error_at(error.line) or error from None


def _function_bodies(source: str) -> dict[str, int]:
    tree, bodies = SyntaxTree(source), dict[str, int]()
    for statement in tree.statements:
        if statement.type not in (*FUNCTIONS, "empty_statement"):
            found = tree.text(statement).partition("\n")[0].strip()[:80]
            raise tree.error(statement, f"Only functions allowed in global space, but found: {found}")
        for name, function in declarations(statement):
            if tree.text(name) in ENTRY_POINTS and tree.text(name) in bodies:
                raise tree.error(name, f"{tree.text(name)} is declared more than once")
            if start := body_start(function):
                bodies[tree.text(name)] = start
    if "OnUpdate" not in bodies and "OnDelete" not in bodies:
        raise ScriptError("handler must have at least OnUpdate() or OnDelete() function", 1, 1)
    return bodies


def _refuse_reserved_names(source: str) -> None:
    lexer = Lexer(source)
    for token in lexer:
        is_property = lexer.previous.text == "." or _COLON.match(source, token.end)
        if token.text.lower() in QUERY_WORDS and token.text != "delete" and not is_property:
            line, column = line_and_column(source, token.start)
            message = f"Syntax error ({line}, {column}) - {token.text} is a reserved name in N1QLJs"
            raise ScriptError(message, line, column)
