"""Shorthand for building Python `ast` nodes, and the names that compiled code may use."""

import ast
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

_Located = TypeVar("_Located", ast.expr, ast.stmt)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def bind(name: str, value: ast.expr) -> ast.expr:
    return ast.NamedExpr(ast.Name(name, ast.Store()), value)


def invoke(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.Call(function, list(arguments), [])


def compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right])


def is_null(value: ast.expr) -> ast.expr:
    return compare(value, ast.Is(), ast.Constant(None))


def negate(value: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), value)


def define(name: str, parameters: list[str], body: list[ast.stmt]) -> ast.stmt:
    arguments = ast.arguments([], [ast.arg(parameter) for parameter in parameters], None, [], [], None, [])
    return ast.FunctionDef(name=name, args=arguments, body=body, decorator_list=[])


def located(node: _Located, at: int) -> _Located:
    """The line number holds the offset in the script, so a traceback tells where it failed."""
    node.lineno = node.end_lineno = at + 1
    node.col_offset = node.end_col_offset = 0
    return node


class Namespace:
    """The globals of one script: no built-ins, only what the compiler puts there."""

    def __init__(self) -> None:
        self.globals: dict[str, Any] = {"__builtins__": {}}
        self._numbers = count()

    def new_name(self) -> str:
        return f"n{next(self._numbers)}"

    def constant(self, value: Any) -> ast.expr:
        if value is None or type(value) in (bool, int, float, str):
            return ast.Constant(value)
        name = f"c{id(value)}"
        self.globals[name] = value
        return load(name)

    def call(self, function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
        return invoke(self.constant(function), *arguments)
