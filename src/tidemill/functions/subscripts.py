"""Turning `alias[key]` into a call, where the alias can only be a bucket binding.

A binding is a Proxy, and V8 interns every key that goes through one, which takes longer than parsing a small
document. The calls lead to the Proxy's own code (runtime/buckets.js), so a subscript that is left as it is
does the same. They are as long as the text that they replace, so all other code keeps its line and column:

    const old = dst[id];    dst[id] = doc;
    const old = R  (id);    W  (id).$=doc;
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tree_sitter import Node

from tidemill.functions.structure import SyntaxTree

_LETTERS = [chr(code) for code in range(0x1401, 0x166D)]  # each is a name that code is unlikely to have
_ESCAPED_NAME = r"(?<![\w$])[\w$]*+(?:\\u(?:\{\w+\})?[\w$]*+)+"
_RARE_LINE_ENDS = "\u2028\u2029"  # they end a comment for V8, and not in the tree
_ASSIGNING = "] = "
# Where a value is only passed on, so that no error message of V8's quotes the expression.
_PASSED_ON = ("arguments", "array", "pair", "return_statement")
_NEVER_DECLARING = (*_PASSED_ON, "subscript_expression", "member_expression", "binary_expression")


class Accessors(NamedTuple):
    """The global names of a binding's two functions."""

    reader: str
    writer: str


class DirectSource(NamedTuple):
    text: str
    accessors: dict[str, Accessors]  # by alias


def with_direct_access(source: str, aliases: Iterable[str]) -> DirectSource:
    if not (subscripted := [alias for alias in aliases if f"{alias}[" in source]):
        return DirectSource(source, {})
    tree = SyntaxTree(source)
    if _may_hide_declarations(tree):
        return DirectSource(source, {})
    unused = (letter for letter in _LETTERS if letter not in source)
    accessors = dict(zip(subscripted, map(Accessors, unused, unused), strict=False))
    characters = list(source)
    for alias, names in accessors.items():
        uses = list(tree.tokens(re.escape(alias)))
        if not any(map(_may_declare, uses)):
            for use in uses:
                for start, text in _edits(tree, use, names):
                    characters[start : start + len(text)] = text
    return DirectSource("".join(characters), accessors)


def _may_hide_declarations(tree: SyntaxTree) -> bool:
    """Whether a name could get another meaning in a way that a search for its tokens does not show."""
    return (
        any(token.type != "property_identifier" for token in tree.tokens("eval|with"))
        or any("identifier" in token.type for token in tree.tokens(_ESCAPED_NAME))
        or any(statement.has_error for statement in tree.statements)  # syntax that is new to the grammar
        or any(end in tree.source for end in _RARE_LINE_ENDS)
    )


def _may_declare(name: Node) -> bool:
    if name.type == "identifier":
        return not (name.parent and name.parent.type in _NEVER_DECLARING)
    return name.type == "shorthand_property_identifier_pattern"


def _edits(tree: SyntaxTree, name: Node, accessors: Accessors) -> Iterator[tuple[int, str]]:
    subscript = name.parent
    if not (subscript and subscript.type == "subscript_expression" and tree.source[name.end_byte] == "["):
        return
    key, around = subscript.child_by_field_name("index"), subscript.parent
    if key is None or key.type == "sequence_expression" or around is None:
        return
    width, closing = name.end_byte - name.start_byte, subscript.end_byte - 1
    if around.type == "assignment_expression" and tree.source.startswith(_ASSIGNING, closing):
        yield name.start_byte, f"{accessors.writer:{width}}("
        yield closing, ").$="
    elif around.type in _PASSED_ON or _initializes_name(around):
        yield name.start_byte, f"{accessors.reader:{width}}("
        yield closing, ")"


def _initializes_name(node: Node) -> bool:
    return node.type == "variable_declarator" and node.children[0].type == "identifier"
