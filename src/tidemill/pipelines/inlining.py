"""Makes one function of the many small closures that a pipeline compiles to.

A call costs Python more than most of those closures do. `flattened` replaces each call of a function that is
marked `@inline` with its body, writes out loops over what it has captured, and drops the branches that its
options rule out. Only Tidemill's own source is read: all that users wrote is captured, and stays an object.

A marked function works the same when it is just called, provided that it keeps to these rules:

- What it captures does not change later: no `nonlocal`, and no captured list that grows.
- It defines no function. A loop over a captured list has no `break`, `continue` or `else`, and any other
  loop has no `return`.

A call is replaced if it is a statement, is assigned to a name or returned, or is an argument of one such.
"""

import ast
import builtins
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from tidemill.painless.emit import assign, define, load

# Past the first limit calls stay calls, and past the second nothing is flattened. Both bound its time.
MAX_INLINED_CALLS = 4000
MAX_STATEMENTS = 50_000

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inline(function: _Function) -> _Function:
    vars(function)["inlines"] = True
    return function


def flattened(function: Callable[[Any], object]) -> Callable[[Any], object]:
    """A function that does the same. Its result means nothing."""
    program = _Program()
    try:
        body = program.call(ast.Call(program.known(function), [load("argument")], []), None, 0)
        module = ast.fix_missing_locations(ast.Module([define("main", ["argument"], body)], []))
        exec(compile(module, "<pipeline>", "exec"), program.globals)
    except (_TooLarge, RecursionError):  # a pipeline may be called from deep inside others
        return function
    main: Callable[[Any], object] = program.globals["main"]
    return main


class _TooLarge(Exception):
    pass


class _Definition(NamedTuple):
    parameters: list[str]
    body: list[ast.stmt]
    assigned: set[str]


@cache
def _functions_in(file: str) -> dict[int, ast.FunctionDef]:
    """By the line of their first decorator."""
    nodes = ast.walk(ast.parse(Path(file).read_bytes()))
    return {
        it.decorator_list[0].lineno: it
        for it in nodes
        if isinstance(it, ast.FunctionDef) and it.decorator_list
    }


@cache
def _definition(file: str, line: int) -> _Definition:
    function = _functions_in(file)[line]
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    assert not any(isinstance(node, ast.Nonlocal | ast.Lambda | ast.FunctionDef) for node in nodes)
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assigned |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name}
    return _Definition([argument.arg for argument in function.args.args], function.body, assigned)


class _Known(ast.Name):
    """A global name for a value that is the same for every document."""

    value: Any


class _Program:
    def __init__(self) -> None:
        self.globals: dict[str, Any] = {}
        self._inlined = self.statements = 0

    def known(self, value: Any) -> _Known:
        name = _Known(f"c{id(value)}", ast.Load())
        name.value = self.globals[name.id] = value
        return name

    def call(self, value: ast.expr, target: str | None, depth: int) -> list[ast.stmt]:
        """Statements that evaluate `value`, and leave it in `target` if there is one."""
        function = _callee(value)
        if (
            not (isinstance(value, ast.Call) and hasattr(function, "inlines"))
            or self._inlined > MAX_INLINED_CALLS
        ):
            return [assign(target, value) if target else ast.Expr(value)]
        self._inlined += 1
        arguments = value.args
        if isinstance(function, MethodType):
            arguments = [self.known(function.__self__), *arguments]
            function = function.__func__
        return _Expansion(self, function, target, depth + 1).of(arguments)


def _callee(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=_Known(value=function), keywords=[]):
            return function
        case ast.Call(func=ast.Attribute(_Known(value=owner), name), keywords=[]):
            return getattr(owner, name)
    return None


class _Expansion:
    """The body of one call. Its variables end in its depth, so calls that follow each other share them."""

    def __init__(self, program: _Program, function: Any, target: str | None, depth: int) -> None:
        self._program, self._function, self._target, self._depth = program, function, target, depth
        code = function.__code__
        self._definition = _definition(code.co_filename, code.co_firstlineno)
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        # Parameters, and the variables of loops that are written out.
        self._replaced: dict[str, ast.expr] = {}
        self._loops: list[bool] = []  # whether each open one is written out
        self._returns_early = False

    def of(self, arguments: list[ast.expr]) -> list[ast.stmt]:
        parameters, body, assigned = self._definition
        if missing := len(parameters) - len(arguments):
            arguments = [*arguments, *map(self._program.known, self._function.__defaults__[-missing:])]
        statements = []
        for parameter, argument in zip(parameters, arguments, strict=True):
            if isinstance(argument, ast.Name) and parameter not in assigned:
                self._replaced[parameter] = argument
            else:
                self._replaced[parameter] = load(self._local(parameter))
                statements += self._program.call(argument, self._local(parameter), self._depth)
        last = body[-1] if isinstance(body[-1], ast.Return) else None
        inner = self._block(body[:-1] if last else body) + self._result(last.value if last else None)
        if self._returns_early:  # a loop that runs once, which `break` can leave
            inner = [ast.While(ast.Constant(True), [*inner, ast.Break()], [])]
        return statements + inner

    def _local(self, name: str) -> str:
        return f"{name}_{self._depth}"

    def _result(self, value: ast.expr | None) -> list[ast.stmt]:
        result = self._copy(value) if value else ast.Constant(None)
        return self._program.call(result, self._target, self._depth)

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        self._program.statements += len(statements)
        if self._program.statements > MAX_STATEMENTS:
            raise _TooLarge
        return [new for statement in statements for new in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(value):
                return self._program.call(self._copy(value), None, self._depth)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                return self._program.call(self._copy(value), self._local(name), self._depth)
            case ast.Return(result):
                assert all(self._loops)
                self._returns_early = True
                return [*self._result(result), ast.Break()]
            case ast.Break() | ast.Continue():
                assert not self._loops[-1]
            case ast.If(test, body, otherwise):
                if isinstance(test := self._test(test), _Known):
                    return self._block(body if test.value else otherwise)
                return [ast.If(test, self._block(body) or [ast.Pass()], self._block(otherwise))]
            case ast.For() | ast.While():
                return self._loop(node)
        return [self._copy(node)]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        if not (isinstance(node, ast.For) and isinstance(items := self._copy(node.iter), _Known)):
            self._loops.append(False)
            statements = [self._copy(node)]
        else:
            self._loops.append(True)
            statements, outer = [], self._replaced
            names = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
            for item in items.value:
                values = map(self._program.known, item if isinstance(node.target, ast.Tuple) else [item])
                self._replaced = outer | dict(zip(map(ast.unparse, names), values, strict=True))
                statements += self._block(node.body)
            self._replaced = outer
        self._loops.pop()
        return statements

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression with the same truth, which is known if what it depends on is."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                test = self._test(operand)
                if isinstance(test, _Known):
                    return self._program.known(not test.value)
                return ast.UnaryOp(node.op, test)
            case ast.BoolOp(operator, operands):
                deciding, tests = isinstance(operator, ast.Or), []
                for test in map(self._test, operands):
                    if not isinstance(test, _Known):
                        tests.append(test)
                    elif bool(test.value) == deciding:
                        tests.append(test)
                        break
                if len(tests) > 1:
                    return ast.BoolOp(operator, tests)
                return tests[0] if tests else self._program.known(not deciding)
        copy: ast.expr = self._copy(node)
        return copy

    def _name(self, name: str) -> ast.expr:
        if name in self._replaced:
            return self._replaced[name]
        if name in self._definition.assigned:
            return load(self._local(name))
        if name in self._cells:
            return self._program.known(self._cells[name].cell_contents)
        scope = self._function.__globals__
        return self._program.known(scope[name] if name in scope else getattr(builtins, name))

    def _copy(self, node: Any) -> Any:
        if isinstance(node, list):
            if node and isinstance(node[0], ast.stmt):
                return self._block(node) or [ast.Pass()]
            return [self._copy(item) for item in node]
        if not isinstance(node, ast.AST) or not node._fields:
            return node
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load):
                return self._name(node.id)
            return ast.Name(self._local(node.id), node.ctx)
        if isinstance(node, ast.IfExp) and isinstance(test := self._test(node.test), _Known):
            return self._copy(node.body if test.value else node.orelse)
        fields = {name: self._copy(value) for name, value in ast.iter_fields(node)}
        if isinstance(node, ast.ExceptHandler) and node.name:
            fields["name"] = self._local(node.name)
        return type(node)(**fields)
