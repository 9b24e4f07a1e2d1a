"""Rewriting the SQL++ statements written among a handler's JavaScript into calls of N1QL()."""

import json
import re
from dataclasses import dataclass, field

from tidemill.documents.catalog import Keyspace
from tidemill.functions.lexer import QUERY_WORDS, Lexer, Token, place_of
from tidemill.query.embedding import Summary, summarize
from tidemill.query.errors import ParseError, QueryError
from tidemill.sandbox import ScriptError

_OPENING = re.compile(
    rf"""(?: {"|".join(sorted(QUERY_WORDS - {"delete"}))} | advise | from | delete \s+ from
           | with \s+ (?: recursive \s+ )? (?: \w+ | `[^`]+` ) \s+ as ) (?= \s )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT = r"/\*.*?\*/|//[^\n]*|--[^\n]*"
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`"""
_TO_SEMICOLON = re.compile(rf"(?:{_QUOTED}|{_COMMENT}|[^;])*+(?=;)", re.DOTALL)
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|{_COMMENT}", re.DOTALL)
_DECLARING = ("function", "var", "let", "const")


@dataclass
class Rewritten:
    source: str = ""
    targets: tuple[Keyspace, ...] = ()
    # Text that starts like a statement but does not parse as one: its first and last line, and why.
    misses: list[tuple[int, int, ScriptError]] = field(default_factory=list)

    def query_error_at(self, line: int) -> ScriptError | None:
        return next((error for first, last, error in self.misses if first <= line <= last), None)


def rewrite(source: str) -> Rewritten:
    result, pieces, copied = Rewritten(), [], 0
    lexer = Lexer(source)
    # A handler may have a variable or function called `select`, and `select (x);` then means that.
    declared = {token.text for token in lexer if lexer.previous.text in _DECLARING}
    lexer, brackets = Lexer(source), list[Token]()
    for token in lexer:
        is_candidate = token.kind == "word" and lexer.previous.text != "." and token.text not in declared
        if (
            is_candidate
            and _OPENING.match(source, token.start)
            and (rest := _TO_SEMICOLON.match(source, token.start))
        ):
            # `(SELECT ...) UNION (SELECT ...);` starts at a bracket.
            for unopened, start in reversed(list(enumerate([token, *reversed(brackets)]))):
                if call := _as_call(source, start.start, rest.end(), result):
                    pieces += [source[copied : start.start], call]
                    lexer.skip_to(copied := rest.end(), unopened)
                    break
        brackets = [*brackets, token] if token.text == "(" else []
    result.source = "".join([*pieces, source[copied:]])
    return result


def _as_call(source: str, start: int, end: int, result: Rewritten) -> str | None:
    text = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), source[start:end])
    line, column = place_of(source, start)
    try:
        summary = summarize(text)
    except ParseError as error:
        place = line + error.line - 1, error.column + (column - 1) * (error.line == 1)
        message = f"SQL++ syntax error: {error.message.partition(': ')[2]}"
        result.misses.insert(0, (line, line + text.count("\n"), ScriptError(message, *place)))
        return None
    except QueryError as error:
        result.misses.insert(0, (line, line + text.count("\n"), ScriptError(error.message, line, column)))
        return None
    _refuse_meta_fields(summary, source, start)
    result.targets += (summary.written,) if summary.written else ()
    parameters = ", ".join(f"${name}: {name}" for name in summary.parameters)
    return f"couchbase.n1qlQuery({json.dumps(text)}, {{{parameters}}})" + "\n" * text.count("\n")


def _refuse_meta_fields(summary: Summary, source: str, start: int) -> None:
    for name, part in summary.fields_of_parameters:
        if name == "meta":
            message = f"$meta.{part} cannot be used here: write `var {part} = meta.{part};` and use ${part}"
            raise ScriptError(message, *place_of(source, max(source.find("$meta", start), start)))
