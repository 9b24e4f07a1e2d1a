"""From a handler's source to the script that workers run: SQL++ rewritten, types removed, form checked.

Every step keeps each line where it is, so errors and the debugger show the user's own line numbers.
"""

import asyncio
import re
from collections.abc import Iterator

import msgspec

from tidemill.documents.catalog import Keyspace
from tidemill.functions.definition import Definition
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.inline import Rewritten, rewrite
from tidemill.functions.lexer import QUERY_WORDS, Lexer, Token, line_and_column
from tidemill.workers import ScriptError, check_syntax

ENTRY_POINTS = ("OnUpdate", "OnDelete", "OnDeploy")

_STRICT = "'use strict';"
_COLON = re.compile(r"\s*:")


class Script(msgspec.Struct, frozen=True):
    source: str
    bodies: dict[str, int]  # where each top-level function's body starts
    query_targets: tuple[Keyspace, ...]  # what inline statements write to

    @property
    def uses_promises(self) -> bool:
        return re.search(r"\b(?:async|Promise|fromAsync|queueMicrotask)\b", self.source) is not None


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


async def compile_script(definition: Definition) -> Script:
    area = "handlerCode"
    try:
        rewritten = await asyncio.to_thread(rewrite, definition.code)
        source = await _checked(rewritten, definition)
        if definition.settings.language_compatibility == "6.0.0":
            _refuse_reserved_names(source)
        script = Script(source, await asyncio.to_thread(_function_bodies, source), tuple(rewritten.targets))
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
    return script


async def _checked(rewritten: Rewritten, definition: Definition) -> str:
    typescript = definition.settings.language == "typescript"
    try:
        return await check_syntax(rewritten.source, prefix=strict_prefix(definition), typescript=typescript)
    except ScriptError as error:
        # Where the text was meant as SQL++, that parser's complaint is the useful one.
        raise rewritten.query_error_at(error.line) or error from None


def _function_bodies(source: str) -> dict[str, int]:
    bodies: dict[str, int] = {}
    tokens = (token for token in Lexer(source) if token.depth == 0)
    for token in tokens:
        if token.text == ";":
            continue
        if token.text != "function":
            found = source[token.start :].partition("\n")[0].strip()[:80]
            raise _error(source, token, f"Only functions allowed in global space, but found: {found}")
        name = next(token for token in tokens if token.kind == "word")
        if name.text in ENTRY_POINTS and name.text in bodies:
            raise _error(source, name, f"{name.text} is declared more than once")
        bodies[name.text] = _next(tokens, "{").end
        _next(tokens, "}")
    if "OnUpdate" not in bodies and "OnDelete" not in bodies:
        raise ScriptError("handler must have at least OnUpdate() or OnDelete() function", 1, 1)
    return bodies


def _next(tokens: Iterator[Token], text: str) -> Token:
    for token in tokens:
        if token.text == text:
            return token
    raise ScriptError(
        "The end of a function cannot be found; try putting regular expressions in brackets", 1, 1
    )


def _refuse_reserved_names(source: str) -> None:
    lexer = Lexer(source)
    for token in lexer:
        is_property = lexer.previous.text == "." or _COLON.match(source, token.end)
        if token.text.lower() in QUERY_WORDS and token.text != "delete" and not is_property:
            line, column = line_and_column(source, token.start)
            message = f"Syntax error ({line}, {column}) - {token.text} is a reserved name in N1QLJs"
            raise ScriptError(message, line, column)


def _error(source: str, token: Token, message: str) -> ScriptError:
    return ScriptError(message, *line_and_column(source, token.start))
