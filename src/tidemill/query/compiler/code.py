"""Assembles Python functions from small templates, as `ast` nodes.

A `Code` is a name, or a template and the pieces that fill its holes `_0`, `_1` and so on. Templates and names
come from this package alone. Whatever a user wrote, be it a literal or a field name, reaches the function as
an argument, so statements that differ only in those share one compiled function.
"""

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from tidemill.query.compiler.support import GLOBALS

CACHED_FUNCTIONS = 2048

Code: TypeAlias = "str | tuple[Any, ...]"


def joined(separator: str, pieces: Sequence[Code], around: str = "{}") -> Code:
    """Any number of pieces with a separator between them, as in `joined(", ", pieces, "[{}]")`."""
    return (around.format(separator.join(f"_{hole}" for hole in range(len(pieces)))), *pieces)


def call(function: Code, *arguments: Code) -> Code:
    return (f"_0({', '.join(f'_{hole + 1}' for hole in range(len(arguments)))})", function, *arguments)


@lru_cache(CACHED_FUNCTIONS)
def function(parameters: tuple[str, ...], body: Code) -> Callable[..., Any]:
    tree = ast.Expression(_build((f"lambda {', '.join(parameters)}: _0", body)))
    made: Callable[..., Any] = eval(compile(tree, "<sql++>", "eval"), GLOBALS)
    return made


def _build(code: Code) -> ast.expr:
    template, *pieces = (code,) if isinstance(code, str) else code
    filled: ast.expr = _Filler(pieces).visit(ast.parse(template, mode="eval").body)
    return filled


class _Filler(ast.NodeTransformer):
    def __init__(self, pieces: list[Code]) -> None:
        self.pieces = pieces

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _build(self.pieces[int(node.id[1:])]) if node.id.startswith("_") else node
