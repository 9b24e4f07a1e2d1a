"""Compiles the expressions of a script to Python `ast` nodes."""

import ast
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from tidemill.painless import access, library, operators, tree
from tidemill.painless.emit import Namespace, bind, compare, invoke, is_null, load, located, negate
from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import INT_MAX, INT_MIN, Char, Long, equals
from tidemill.painless.library import casts
from tidemill.painless.library.collections import new_array, remove_values_if
from tidemill.painless.library.fields import Metadata, WriteField, field_or
from tidemill.painless.sharing import GuardedMethod
from tidemill.painless.tree import CompileError, Node

_TESTS = ("&&", "||", "==", "!=", *operators.COMPARISONS)
# The commonest cases are compiled in line, with the general rule beside them for all other values.
_PLAIN_TYPES = {"String": str, "double": float, "long": Long}
_ON_INTEGERS = {"==": ast.Eq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE}
_EQUAL_AS_IN_PYTHON = frozenset({int, str, Char, Long, float, bool})
_BY_INTEGER = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult}
_WIDTH_BLIND_METHODS = frozenset(
    {"contains", "containsKey", "equals", "equalsIgnoreCase", "startsWith", "endsWith", "indexOf", "get"}
    | {"isEmpty", "length", "size", "toLowerCase", "toUpperCase", "toString", "trim", "substring"}
    | {
        "splitOnToken",
        "lastIndexOf",
        "charAt",
        "matcher",
        "matches",
        "keySet",
        "values",
        "stream",
        "anyMatch",
        "allMatch",
        "noneMatch",
        "containsValue",
        "containsAll",
        "getOrDefault",
        "isBlank",
        "entrySet",
        "getKey",
        "getValue",
    }
)
"""These neither write nor tell number types apart. A script that calls any other is assumed to do both."""


@dataclass
class Local:
    python_name: str
    type: str
    writable: bool = True


def _equal(left: Any, right: Any) -> bool:
    if (kind := type(left)) is type(right) and kind in _EQUAL_AS_IN_PYTHON:
        same: bool = left == right
        return same
    if Char in (type(left), type(right)) and operators.rank(left) is not None is not operators.rank(right):
        return bool(operators.number(left) == operators.number(right))
    return equals(left, right)


def gives_boolean(node: Node) -> bool:
    match node:
        case tree.Binary(operator=operator):
            return operator in _TESTS
        case tree.Unary(operator="!") | tree.InstanceOf() | tree.Literal(value=bool()):
            return True
    return False


class ExpressionCompiler(ABC):
    def __init__(self, guarded: bool) -> None:
        self._guarded = guarded
        self.names = Namespace()
        self.scope: dict[str, Local] = {}
        self.functions: dict[tuple[str, int], str] = {}
        self.may_write = self.sees_number_types = False

    @abstractmethod
    def closure(self, function: tree.Function) -> ast.expr: ...

    def expression(self, node: Node) -> ast.expr:
        return located(self._translate(node), node.at)

    def test(self, node: Node) -> ast.expr:
        value = self.expression(node)
        if gives_boolean(node):
            return value
        held = self.names.new_name()
        checked = self.names.call(operators.truth, load(held))
        return located(ast.IfExp(self._is_a(bind(held, value), bool), load(held), checked), node.at)

    def _is_a(self, value: ast.expr, kind: type) -> ast.expr:
        return compare(self.names.call(type, value), ast.Is(), self.names.constant(kind))

    def _is_int(self, value: ast.expr, held: str) -> ast.expr:
        """Whether it is a 32-bit `int`. It is left in `held`."""
        bounds: list[ast.expr] = [load(held), ast.Constant(INT_MAX)]
        fits = ast.Compare(ast.Constant(INT_MIN), [ast.LtE(), ast.LtE()], bounds)
        return ast.BoolOp(ast.And(), [self._is_a(bind(held, value), int), fits])

    def converted(self, node: Node, kind: str, *, explicit: bool = False) -> ast.expr:
        """The value of `node` as a `kind`. A literal is converted now, so a mismatch does not compile."""
        if kind == "boolean" and gives_boolean(node):
            return self.expression(node)
        if not isinstance(node, tree.Literal) or kind == "def":
            return located(self.convert(self.expression(node), kind, explicit=explicit), node.at)
        try:
            return self.names.constant(casts.converter(kind, explicit)(node.value))
        except Thrown as error:
            raise CompileError(node.at, str(error.message)) from None

    def convert(self, value: ast.expr, kind: str, *, explicit: bool = False) -> ast.expr:
        if kind in ("def", "Object", "void"):
            return value
        self.sees_number_types = True
        converter = casts.converter(kind, explicit)
        held = self.names.new_name()
        if kind == "int":
            fits = self._is_int(value, held)
        elif kind in _PLAIN_TYPES:
            fits = self._is_a(bind(held, value), _PLAIN_TYPES[kind])
        elif kind in library.CLASSES:
            fits = self.names.call(isinstance, bind(held, value), self.names.constant(library.CLASSES[kind]))
        else:
            return self.names.call(converter, value)
        return ast.IfExp(fits, load(held), self.names.call(converter, load(held)))

    def _all(self, nodes: list[Node]) -> list[ast.expr]:
        return [self.expression(node) for node in nodes]

    def _translate(self, node: Node) -> ast.expr:
        call, constant = self.names.call, self.names.constant
        match node:
            case tree.Literal(_, value):
                return constant(value)
            case tree.Variable(at, name):
                return load(self._local(at, name).python_name)
            case tree.ListLiteral(_, items):
                return ast.List(self._all(items), ast.Load())
            case tree.MapLiteral(_, keys, values):
                return ast.Dict([*self._all(keys)], self._all(values))
            case tree.NewArray(_, kind, sizes):
                return call(new_array, constant(casts.default_value(kind)), *self._all(sizes))
            case tree.Member():
                return self._member(node)
            case tree.Subscript(_, target, key):
                return call(access.get_index, self.expression(target), self.expression(key))
            case tree.MethodCall():
                return self._method_call(node)
            case tree.Static():
                return self._static(node)
            case tree.FunctionCall(at, "$", [path, fallback]):
                return call(field_or, *self._all([tree.Variable(at, "ctx"), path, fallback]))
            case tree.FunctionCall(at, "field", [path]) if ("field", 1) not in self.functions:
                return call(WriteField, *self._all([tree.Variable(at, "ctx"), path]))
            case tree.FunctionCall(at, "metadata", []) if ("metadata", 0) not in self.functions:
                return call(Metadata, self.expression(tree.Variable(at, "ctx")))
            case tree.FunctionCall(at, name, arguments):
                if (name, len(arguments)) not in self.functions:
                    raise CompileError(at, f"unknown function [{name}] with [{len(arguments)}] arguments")
                return invoke(load(self.functions[name, len(arguments)]), *self._all(arguments))
            case tree.MethodReference():
                return self._method_reference(node)
            case tree.Function():
                return self._forwarded_to(node) or self.closure(node)
            case tree.Unary(_, "!", operand):
                return negate(self.test(operand))
            case tree.Unary(_, operator, tree.Literal(_, value)) if operators.rank(value) is not None:
                return self._folded(node.at, operator, value)
            case tree.Unary(_, operator, operand):
                self.sees_number_types = True
                return call(operators.UNARY[operator], self.expression(operand))
            case tree.Binary():
                return self._binary(node)
            case tree.Conditional(_, test, then, otherwise):
                return ast.IfExp(self.test(test), self.expression(then), self.expression(otherwise))
            case tree.Cast(_, kind, operand):
                return self.converted(operand, kind, explicit=True)
            case tree.InstanceOf(_, operand, kind):
                self.sees_number_types |= kind not in ("String", "List", "Map", "Number", "Boolean")
                if kind in library.CLASSES:
                    return call(isinstance, self.expression(operand), constant(library.CLASSES[kind]))
                return call(casts.instance_test(kind), self.expression(operand))
            case tree.Assign():
                return self._assign(node)
        raise AssertionError(node)

    def _forwarded_to(self, function: tree.Function) -> ast.expr | None:
        """`x -> f(x)` is `f`."""
        match function.parameters, function.body.statements:
            case [("def", name)], [
                tree.Evaluate(_, tree.FunctionCall(_, called, [tree.Variable(_, argument)]))
            ]:
                if argument == name and name not in self.scope and (called, 1) in self.functions:
                    return load(self.functions[called, 1])
        return None

    def _folded(self, at: int, operator: str, value: Any) -> ast.expr:
        try:
            return self.names.constant(operators.UNARY[operator](value))
        except Thrown as error:
            raise CompileError(at, str(error.message)) from None

    def _local(self, at: int, name: str) -> Local:
        if name not in self.scope:
            raise CompileError(at, f"cannot resolve symbol [{name}]")
        return self.scope[name]

    def _member(self, node: tree.Member) -> ast.expr:
        def from_map(target: ast.expr) -> ast.expr:
            return invoke(ast.Attribute(target, "get", ast.Load()), ast.Constant(node.name))

        target, held = self.expression(node.target), self.names.new_name()
        if isinstance(target, ast.Name) and target.id in ("ctx", "params"):
            return from_map(target)
        otherwise = self.names.call(access.get_member, load(held), ast.Constant(node.name))
        if node.null_safe:
            otherwise = ast.IfExp(is_null(load(held)), ast.Constant(None), otherwise)
        return ast.IfExp(self._is_a(bind(held, target), dict), from_map(load(held)), otherwise)

    def _method_call(self, node: tree.MethodCall) -> ast.expr:
        match node:
            # A sublist is a copy here, and this is Java's way to remove a range.
            case tree.MethodCall(target=tree.MethodCall(name="subList") as part, name="clear", arguments=[]):
                node = replace(part, name="removeRange")
            # Most stock pipelines end by pruning empty values this way, which needs no view of the map.
            case tree.MethodCall(
                target=tree.MethodCall(target=holder, name="values", arguments=[], null_safe=False),
                name="removeIf",
                arguments=[test],
            ):
                self.may_write = self.sees_number_types = True
                return self.names.call(remove_values_if, self.expression(holder), self.expression(test))
            case tree.MethodCall(target=tree.ListLiteral(_, items), name="contains", arguments=[wanted]) if (
                all(isinstance(item, tree.Literal) and type(item.value) is str for item in items)
            ):
                return compare(self.expression(wanted), ast.In(), ast.Tuple(self._all(items), ast.Load()))
        by_type: dict[type, Any] = library.dispatch(node.name, len(node.arguments))
        if self._has_static_type(node.target) and not library.is_method(node.name, len(node.arguments)):
            raise CompileError(
                node.at, f"unknown method [{node.name}] with [{len(node.arguments)}] arguments"
            )
        if node.name not in _WIDTH_BLIND_METHODS:
            self.sees_number_types = True
            if self._guarded and node.name != "getChars":  # which writes to its argument
                by_type = GuardedMethod(by_type)
            else:
                self.may_write = True
        held = self.names.new_name()
        target = bind(held, self.expression(node.target))
        kind = self.names.call(type, load(held) if node.null_safe else target)
        method = ast.Subscript(self.names.constant(by_type), kind, ast.Load())
        result = invoke(method, load(held), *self._all(node.arguments))
        return ast.IfExp(is_null(target), ast.Constant(None), result) if node.null_safe else result

    def _has_static_type(self, node: Node) -> bool:
        """The methods of any other value are looked up only when a call is reached."""
        if isinstance(node, tree.Variable):
            return node.name in ("ctx", "params") or self._local(node.at, node.name).type != "def"
        if isinstance(node, tree.Cast):
            return node.type != "def"
        return isinstance(node, tree.Literal | tree.ListLiteral | tree.MapLiteral | tree.Static)

    def _static(self, node: tree.Static) -> ast.expr:
        if node.arguments is None:
            if (node.type, node.name) not in library.CONSTANTS:
                raise CompileError(node.at, f"unknown field [{node.type}.{node.name}]")
            return self.names.constant(library.CONSTANTS[node.type, node.name])
        function = library.find_static(node.type, node.name, len(node.arguments))
        if function is None:
            count = len(node.arguments)
            raise CompileError(node.at, f"unknown method [{node.type}.{node.name}] with [{count}] arguments")
        self.may_write |= node.type in ("Collections", "Processors", "System")
        return self.names.call(function, *self._all(node.arguments))

    def _method_reference(self, node: tree.MethodReference) -> ast.expr:
        self.may_write = self.sees_number_types = True
        if node.owner == "this":
            for (name, _), python_name in self.functions.items():
                if name == node.name:
                    return load(python_name)
        elif node.owner in library.TYPES:
            if function := library.reference(node.owner, node.name):
                return self.names.constant(function)
        elif function := library.reference("def", node.name):
            receiver = load(self._local(node.at, node.owner).python_name)
            return self.names.call(lambda first: lambda *rest: function(first, *rest), receiver)
        raise CompileError(node.at, f"unknown method [{node.owner}::{node.name}]")

    def _binary(self, node: tree.Binary) -> ast.expr:
        operator = node.operator
        if operator in ("&&", "||"):
            operands, first = [], node.left
            while isinstance(first, tree.Binary) and first.operator == operator:  # long chains stay flat
                operands.append(first.right)
                first = first.left
            tests = [self.test(operand) for operand in (first, *reversed(operands), node.right)]
            return ast.BoolOp(ast.And() if operator == "&&" else ast.Or(), tests)
        left, right = self.expression(node.left), self.expression(node.right)
        if operator == "?:":
            held = self.names.new_name()
            return ast.IfExp(is_null(bind(held, left)), right, load(held))
        if operator in ("==", "!="):
            literals = [side.value for side in (left, right) if isinstance(side, ast.Constant)]
            if len(literals) == 1 and (literals[0] is None or isinstance(literals[0], bool | str)):
                same = compare(left, ast.Eq() if isinstance(literals[0], str) else ast.Is(), right)
            else:
                same = self._compared("==", _equal, left, right)
            return same if operator == "==" else negate(same)
        if operator in operators.COMPARISONS:
            return self._compared(operator, operators.COMPARISONS[operator], left, right)
        self.sees_number_types = True
        return self._computed(operator, operators.ARITHMETIC[operator], left, right)

    def _computed(
        self, operator: str, general: operators.Operator, left: ast.expr, right: ast.expr
    ) -> ast.expr:
        if operator not in _BY_INTEGER or not (isinstance(right, ast.Constant) and type(right.value) is int):
            return self.names.call(general, left, right)
        held, result = self.names.new_name(), self.names.new_name()
        direct = ast.BinOp(load(held), _BY_INTEGER[operator](), right)
        fits = ast.BoolOp(ast.And(), [self._is_int(left, held), self._is_int(direct, result)])
        return ast.IfExp(fits, load(result), self.names.call(general, load(held), right))

    def _compared(
        self, operator: str, general: operators.Operator, left: ast.expr, right: ast.expr
    ) -> ast.expr:
        if operator not in _ON_INTEGERS or not (isinstance(right, ast.Constant) and type(right.value) is int):
            return self.names.call(general, left, right)
        held = self.names.new_name()
        direct = compare(load(held), _ON_INTEGERS[operator](), right)
        return ast.IfExp(
            self._is_a(bind(held, left), int), direct, self.names.call(general, load(held), right)
        )

    def _assign(self, node: tree.Assign) -> ast.expr:
        call, target = self.names.call, node.target
        old = self.names.new_name()

        def combined(current: ast.expr) -> ast.expr:
            self.sees_number_types = True
            general = operators.compound(node.operator)
            return self._computed(node.operator, general, bind(old, current), self.expression(node.value))

        if isinstance(target, tree.Variable):
            local = self._local(target.at, target.name)
            if not local.writable:
                raise CompileError(node.at, f"variable [{target.name}] is read-only here")
            if node.operator:
                value = self.convert(combined(load(local.python_name)), local.type, explicit=True)
            else:
                value = self.converted(node.value, local.type)
            result = bind(local.python_name, value)
        elif isinstance(target, tree.Subscript) or (isinstance(target, tree.Member) and not target.null_safe):
            self.may_write = True
            if isinstance(target, tree.Subscript):
                read, write, key = access.get_index, access.set_index, self.expression(target.key)
            else:
                read, write, key = access.get_member, access.set_member, ast.Constant(target.name)
            holder, slot = self.names.new_name(), self.names.new_name()
            place = bind(holder, self.expression(target.target)), bind(slot, key)
            value = (
                combined(call(read, load(holder), load(slot)))
                if node.operator
                else self.expression(node.value)
            )
            result = call(write, *place, value)
        else:
            raise CompileError(node.at, "cannot assign to this expression")
        if node.gives_old:
            return ast.Subscript(ast.Tuple([result, load(old)], ast.Load()), ast.Constant(1), ast.Load())
        return result
