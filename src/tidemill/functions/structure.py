"""The structure of JavaScript and TypeScript, from tree-sitter. Whether code is valid is for V8 to say."""

import re
import time
from collections.abc import Iterable, Iterator

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from tidemill.functions.lexer import line_and_column
from tidemill.workers import ScriptError

FUNCTIONS = ("function_declaration", "generator_function_declaration")
COMMENTS = ("comment", "html_comment", "hash_bang_line")
PARSE_SECONDS = 10  # recovering from errors can take time out of all proportion

_CHUNK = 4096  # between two of them, other threads get the GIL
_NAMED_DECLARATIONS = (*FUNCTIONS, "class_declaration", "abstract_class_declaration")
_VARIABLES = ("lexical_declaration", "variable_declaration")
_ASSIGNMENTS = ("assignment_expression", "augmented_assignment_expression", "for_in_statement")
_PATTERN_PARTS = {"pair_pattern": "value", "assignment_pattern": "left", "object_assignment_pattern": "left"}
_PATTERNS = ("object_pattern", "array_pattern", "rest_pattern", "parenthesized_expression")


class SyntaxTree:
    """A node's `start_byte` and `end_byte` are offsets into `source`."""

    def __init__(self, source: str, *, typescript: bool = False) -> None:
        self.source = source
        # One byte for each character. Beyond ASCII, the grammar has only spaces and letters.
        text = re.sub(r"[^\0-\x7f]", "_", re.sub(r"[^\S\n]|\ufeff", " ", re.sub(r"\r(?!\n)", "\n", source)))
        encoded, deadline = text.encode(), time.thread_time() + PARSE_SECONDS

        def read(offset: int, _: object) -> bytes:
            return encoded[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

        grammar = (
            tree_sitter_typescript.language_typescript if typescript else tree_sitter_javascript.language
        )
        self._root = Parser(Language(grammar())).parse(read).root_node
        if time.thread_time() > deadline:
            raise ScriptError("The code takes too long to parse", 1, 1)
        self.statements = [node for node in self._root.children if node.type not in COMMENTS]

    def text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte]

    def error(self, node: Node, message: str) -> ScriptError:
        return ScriptError(message, *line_and_column(self.source, node.start_byte))

    def tokens(self, pattern: str) -> Iterator[Node]:
        """The tokens that are just what the pattern matches. Strings and comments have none."""
        for match in re.finditer(pattern, self.source):
            node = self._root.descendant_for_byte_range(*match.span())
            if node and node.byte_range == match.span() and node.type != "string_fragment":
                yield node

    @property
    def is_module(self) -> bool:
        return any(node.type in ("import_statement", "export_statement") for node in self.statements)

    def imports(self) -> list[Node]:
        """The strings that name what the top level imports, or exports from elsewhere."""
        return [source for node in self.statements if (source := node.child_by_field_name("source"))]

    def assigned_names(self, statements: Iterable[Node]) -> set[str]:
        """The names that something in the statements assigns to, in whatever scope."""
        names: set[str] = set()
        pending = list(statements)
        while pending:
            node = pending.pop()
            pending += node.named_children
            if node.type in _ASSIGNMENTS or node.type == "update_expression":
                target = node.child_by_field_name("left") or node.child_by_field_name("argument")
                names.update(map(self.text, _bound_names(target)))
        return names


def declarations(statement: Node) -> Iterator[tuple[Node, Node | None]]:
    """Each name that a statement declares, with its value: a function, a class or an initializer."""
    statement = statement.child_by_field_name("declaration") or statement
    if statement.type in _NAMED_DECLARATIONS and (name := statement.child_by_field_name("name")):
        yield name, statement
    elif statement.type in _VARIABLES:
        for declarator in statement.named_children:
            for name in _bound_names(declarator.child_by_field_name("name")):
                yield name, declarator.child_by_field_name("value")


def body_start(function: Node | None) -> int | None:
    """Where a statement could go to be the function's first, if it is one with statements."""
    body = function and function.child_by_field_name("body")
    return body.start_byte + 1 if body and body.type == "statement_block" else None


def _bound_names(pattern: Node | None) -> Iterator[Node]:
    pending = [pattern]
    while pending:
        if (node := pending.pop()) is None:
            continue
        if node.type in ("identifier", "shorthand_property_identifier_pattern"):
            yield node
        elif node.type in _PATTERN_PARTS:
            pending.append(node.child_by_field_name(_PATTERN_PARTS[node.type]))
        elif node.type in _PATTERNS:
            pending += node.named_children
