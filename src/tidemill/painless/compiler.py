"""Compiles the statements and functions of a script to a Python function."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tidemill.painless import tree
from tidemill.painless.emit import assign, bind, compare, define, load, located, negate
from tidemill.painless.errors import LimitError
from tidemill.painless.exceptions import EXCEPTION_TYPES, Thrown, as_thrown, throwable
from tidemill.painless.expressions import ExpressionCompiler, Local
from tidemill.painless.library import TYPES, casts
from tidemill.painless.library.collections import iterate
from tidemill.painless.tree import CompileError, Node

MAX_LOOP_ITERATIONS = 1_000_000
"""For all the loops of one call of a function together."""
FILE_NAME = "<painless>"

_WITH_EFFECT = (tree.Assign, tree.MethodCall, tree.FunctionCall, tree.Static)


@dataclass
class _Frame:
    """The function being compiled."""

    result: str
    lambdas: list[ast.stmt] = field(default_factory=list)
    open_loops: int = 0
    has_loops: bool = False


def _too_many_iterations() -> None:
    raise LimitError(f"loops may run at most [{MAX_LOOP_ITERATIONS}] times")


class Compiler(ExpressionCompiler):
    def __init__(self, guarded: bool) -> None:
        super().__init__(guarded)
        self._frame = _Frame("def")

    def script(self, functions: list[tree.Function], body: tree.Block) -> Callable[[Any, Any], Any]:
        for function in functions:
            signature = function.name, len(function.parameters)
            if signature in self.functions:
                raise CompileError(function.at, f"function [{function.name}] is already defined")
            self.functions[signature] = self.names.new_name()
        definitions = [self._function(self.functions[f.name, len(f.parameters)], f, {}) for f in functions]
        self.scope = {name: Local(name, "def", writable=False) for name in ("ctx", "params")}
        definitions.append(define("main", ["ctx", "params"], self._function_body(body, "def")))
        module = ast.fix_missing_locations(ast.Module(definitions, []))
        exec(compile(module, FILE_NAME, "exec"), self.names.globals)
        main: Callable[[Any, Any], Any] = self.names.globals["main"]
        return main

    def closure(self, function: tree.Function) -> ast.expr:
        name = self.names.new_name()
        captured = {variable: replace(local, writable=False) for variable, local in self.scope.items()}
        definition = self._function(name, function, captured)
        self._frame.lambdas.append(definition)
        return load(name)

    def _function(self, name: str, function: tree.Function, visible: dict[str, Local]) -> ast.stmt:
        with self._scoped(visible):
            locals_ = [self._declare(function.at, kind, variable) for kind, variable in function.parameters]
            checks = [assign(p.python_name, self.convert(load(p.python_name), p.type)) for p in locals_]
            body = checks + self._function_body(function.body, function.result)
        return located(define(name, [local.python_name for local in locals_], body), function.at)

    def _function_body(self, body: tree.Block, result: str) -> list[ast.stmt]:
        outer, self._frame = self._frame, _Frame(result)
        statements = self._block(body, last=result != "void")
        frame, self._frame = self._frame, outer
        counter = [assign("iterations", ast.Constant(0))] if frame.has_loops else []
        return counter + frame.lambdas + statements

    @contextmanager
    def _scoped(self, visible: dict[str, Local] | None = None) -> Iterator[None]:
        outer, self.scope = self.scope, dict(self.scope if visible is None else visible)
        yield
        self.scope = outer

    def _declare(self, at: int, kind: str, name: str) -> Local:
        if name in self.scope or name in TYPES:
            raise CompileError(at, f"variable [{name}] is already defined")
        self.scope[name] = Local(self.names.new_name(), kind)
        return self.scope[name]

    def _block(self, node: Node, *, last: bool = False) -> list[ast.stmt]:
        """With `last`, an expression that ends the block is the function's result."""
        nodes = node.statements if isinstance(node, tree.Block) else [node]
        with self._scoped():
            compiled = [located(s, n.at) for n in nodes for s in self._statement(n, last and n is nodes[-1])]
        return compiled or [ast.Pass()]

    def _statement(self, node: Node, last: bool) -> list[ast.stmt]:
        match node:
            case tree.Block():
                return self._block(node, last=last)
            case tree.Evaluate(_, expression):
                if last:
                    return [ast.Return(self.converted(expression, self._frame.result))]
                if not isinstance(expression, _WITH_EFFECT):
                    raise CompileError(node.at, "not a statement: the result is not used")
                return [ast.Expr(self.expression(expression))]
            case tree.Declare(at, kind, variables):
                statements = []
                for name, start in variables:
                    value = self.converted(start or tree.Literal(at, casts.default_value(kind)), kind)
                    statements.append(assign(self._declare(at, kind, name).python_name, value))
                return statements
            case tree.If(_, test, then, otherwise):
                condition, body = self.test(test), self._block(then, last=last)
                return [ast.If(condition, body, self._block(otherwise, last=last) if otherwise else [])]
            case tree.Loop():
                return self._loop(node)
            case tree.ForEach():
                return self._for_each(node)
            case tree.Jump():
                return [self._jump(node)]
            case tree.Try():
                return [self._try(node, last)]
        raise AssertionError(node)

    def _loop_body(self, body: Node) -> list[ast.stmt]:
        self._frame.has_loops = True
        self._frame.open_loops += 1
        statements = self._block(body)
        self._frame.open_loops -= 1
        counted = bind("iterations", ast.BinOp(load("iterations"), ast.Add(), ast.Constant(1)))
        is_over = compare(counted, ast.Gt(), ast.Constant(MAX_LOOP_ITERATIONS))
        return [ast.If(is_over, [ast.Expr(self.names.call(_too_many_iterations))], []), *statements]

    def _loop(self, node: tree.Loop) -> list[ast.stmt]:
        """What follows an iteration is put before the next one, where `continue` reaches it too."""
        with self._scoped():
            start = self._statement(node.start, last=False) if node.start else []
            check: list[ast.stmt] = (
                [ast.If(negate(self.test(node.test)), [ast.Break()], [])] if node.test else []
            )
            between: list[ast.stmt] = [ast.Expr(self.expression(node.advance))] if node.advance else []
            if not node.tests_first:
                between, check = check, []
            body = check + self._loop_body(node.body)
        if between:
            begun = self.names.new_name()
            start.append(assign(begun, ast.Constant(False)))
            body.insert(0, ast.If(load(begun), between, [assign(begun, ast.Constant(True))]))
        return [*start, ast.While(ast.Constant(True), body, [])]

    def _for_each(self, node: tree.ForEach) -> list[ast.stmt]:
        items = self.names.call(iterate, self.expression(node.items))
        with self._scoped():
            name = self._declare(node.at, node.type, node.name).python_name
            body = [
                assign(name, self.convert(load(name), node.type, explicit=True)),
                *self._loop_body(node.body),
            ]
        return [ast.For(ast.Name(name, ast.Store()), items, body, [])]

    def _jump(self, node: tree.Jump) -> ast.stmt:
        if node.keyword == "return":
            return ast.Return(self.converted(node.value, self._frame.result) if node.value else None)
        if node.value:
            return ast.Raise(self.names.call(throwable, self.expression(node.value)), None)
        if not self._frame.open_loops:
            raise CompileError(node.at, f"[{node.keyword}] is outside a loop")
        return ast.Break() if node.keyword == "break" else ast.Continue()

    def _try(self, node: tree.Try, last: bool) -> ast.stmt:
        body, raw, thrown = self._block(node.body, last=last), self.names.new_name(), self.names.new_name()
        choice: list[ast.stmt] = [ast.Raise(None, None)]
        for kind, variable, block in reversed(node.handlers):
            if kind not in EXCEPTION_TYPES:
                raise CompileError(block.at, f"[{kind}] is not an exception")
            with self._scoped():
                name = self._declare(block.at, kind, variable).python_name
                handler = [assign(name, load(thrown)), *self._block(block, last=last)]
            choice = [ast.If(self.names.call(Thrown.is_a, load(thrown), ast.Constant(kind)), handler, choice)]
        choice.insert(0, assign(thrown, self.names.call(as_thrown, load(raw))))
        return ast.Try(body, [ast.ExceptHandler(self.names.constant(Exception), raw, choice)], [], [])
