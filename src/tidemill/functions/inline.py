"""Rewriting the SQL++ statements written among a handler's JavaScript into calls of N1QL()."""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

from tidemill.documents.catalog import Keyspace
from tidemill.functions.lexer import JAVASCRIPT_WORDS, QUERY_WORDS, Lexer, Token, line_and_column
from tidemill.query.embedding import Summary, summarize
from tidemill.query.errors import ParseError, QueryError
from tidemill.workers import ScriptError

# What follows the `from` of an import.
_IMPORTED = r""" \s+ ["'] [^\n"']* ["'] [ \t]* (?: [;\r\n] | // | with \s* \{ )"""
_OPENING = re.compile(
    rf"""(?: {"|".join(sorted(QUERY_WORDS - {"delete"}))} | advise | from (?! {_IMPORTED} ) | delete \s+ from
           | with \s+ (?: recursive \s+ )? (?: \w+ | `[^`]+` ) \s+ as ) (?= \s )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT = r"/\*.*?(?:\*/|\Z)|//[^\n]*|--[^\n]*"
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`"""
_TO_SEMICOLON = re.compile(rf"""(?:{_QUOTED}|{_COMMENT}|[^;"'`])*+(?=;)""", re.DOTALL)
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|{_COMMENT}", re.DOTALL)
_DECLARING = ("function", "var", "let", "const", "class")
_AFTER_DECLARED = (",", "=", ")", "]", "}", ";", ":", "?")
_JOINING = JAVASCRIPT_WORDS | {"of", "as", "satisfies", "async"}

# Each false start is read up to the next semicolon, which may be far. This bounds the characters so wasted.
_WASTED_READINGS, _WASTED_CHARACTERS = 8, 2_000_000


@dataclass
class Rewritten:
    original: str
    source: str = ""
    targets: list[Keyspace] = field(default_factory=list)
    # Text that starts like a statement but does not parse as one: its start and end, and why.
    misses: list[tuple[int, int, QueryError]] = field(default_factory=list)

    def query_error_at(self, line: int) -> ScriptError | None:
        lines = self.original.split("\n")
        first = sum(map(len, lines[: line - 1])) + line - 1
        last = first + len("".join(lines[line - 1 : line]))
        for start, end, error in self.misses[::-1]:
            if start <= last and first <= end:
                return _script_error(error, *line_and_column(self.original, start))
        return None


def rewrite(source: str) -> Rewritten:
    result, pieces, copied = Rewritten(source), [], 0
    budget, last_semicolon = _WASTED_READINGS * len(source) + _WASTED_CHARACTERS, source.rfind(";")
    variables = _variables(source)
    lexer, brackets, operand_expected = Lexer(source), list[Token](), True
    for token in lexer:
        is_candidate = token.kind == "word" and lexer.previous.text != "."
        if is_candidate and token.start < last_semicolon and _OPENING.match(source, token.start):
            rest = _TO_SEMICOLON.match(source, token.start)
            # A handler may have a variable called `select`, and `select - 1;` then means that.
            is_query = rest and (token.text not in variables or _cannot_be_javascript(rest[0]))
            # `(SELECT ...) UNION (SELECT ...);` starts at a bracket.
            for unopened, start in reversed(list(enumerate([token, *reversed(brackets)]))):
                if rest and is_query and (call := _as_call(source, start.start, rest.end(), result)):
                    before = source[copied : start.start]
                    pieces += [before, f" {call}" if before[-1:].isalpha() else call]
                    lexer.skip_to(copied := rest.end(), unopened)
                    break
                budget -= (rest.end() if rest else len(source)) - start.start
                if budget < 0:
                    message = "Too much code starts like SQL++ and is not: end statements with semicolons"
                    raise ScriptError(message, *line_and_column(source, token.start))
        if token.text == "(" and operand_expected:  # any other belongs to a call
            brackets.append(token)
        else:
            brackets.clear()
        operand_expected = lexer.operand_next
    result.source = "".join([*pieces, source[copied:]])
    return result


def _variables(source: str) -> set[str]:
    """The words that are declared or passed anywhere, with some that merely look so."""
    names, lexer, before = set(), Lexer(source), ""
    for token in lexer:
        if lexer.previous.text in _DECLARING:
            names.add(token.text)
        elif token.text in _AFTER_DECLARED and before != ".":
            names.add(lexer.previous.text)
        before = lexer.previous.text
    return names


def _cannot_be_javascript(text: str) -> bool:
    """Whether, on one line, a name is directly followed by another or by a string."""
    return any(
        first.kind == "word"
        and (second.kind == "word" or second.text[0] in "\"'")
        and _JOINING.isdisjoint((first.text, second.text))
        and "\n" not in text[first.end : second.start]
        for first, second in pairwise(Lexer(text))
    )


def _as_call(source: str, start: int, end: int, result: Rewritten) -> str | None:
    text = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), source[start:end])
    try:
        summary = summarize(text)
    except QueryError as error:
        result.misses.append((start, end, error.with_traceback(None)))
        return None
    _refuse_meta_fields(summary, source, start)
    result.targets += [summary.written] if summary.written else []
    parameters = ", ".join(f"${name}: {name}" for name in summary.parameters)
    return f"couchbase.n1qlQuery({json.dumps(text)}, {{{parameters}}})" + "\n" * text.count("\n")


def _script_error(error: QueryError, line: int, column: int) -> ScriptError:
    """The error of a statement that starts at that line and column."""
    if not isinstance(error, ParseError):
        return ScriptError(error.message, line, column)
    message = f"SQL++ syntax error: {error.message.partition(': ')[2]}"
    if error.line == 1:
        return ScriptError(message, line, column + error.column - 1)
    return ScriptError(message, line + error.line - 1, error.column)


def _refuse_meta_fields(summary: Summary, source: str, start: int) -> None:
    for name, part in summary.fields_of_parameters:
        if name == "meta":
            message = f"$meta.{part} cannot be used here: write `var {part} = meta.{part};` and use ${part}"
            raise ScriptError(message, *line_and_column(source, max(source.find("$meta", start), start)))
