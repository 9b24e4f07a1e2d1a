"""Translates one expression to `Code`.

Operators test for the common case in line, such as two numbers, and leave every other to the function that
defines them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from tidemill.query import errors
from tidemill.query.compiler import support
from tidemill.query.compiler.code import Code, call, joined
from tidemill.query.compiler.layout import Layout
from tidemill.query.functions import functions
from tidemill.query.run import SIZE_CHECK_LEVELS, Frame
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json

MAX_EXPRESSION_PARTS = 10_000

Input = Callable[[Frame], object]

OPERATOR_FUNCTIONS = {
    "=": "eq",
    "<": "lt",
    "<=": "le",
    "BETWEEN": "between",
    "LIKE": "like",
    "IN": "in",
    "WITHIN": "within",
    "+": "add",
    "-": "sub",
    "*": "mult",
    "/": "div",
    "%": "mod",
    "^": "power",
    "NEGATE": "neg",
    "[]": "element",
    "[:]": "slice",
    "[*]": "array_star",
    ".[]": "field",
    "NOT": "not",
    "EXISTS": "exists",
    "||": "concat",
    "IS NULL": "is_null",
    "IS DISTINCT FROM": "is_distinct_from",
}
_MAY_BE_LARGE = (t.Call, t.UserCall, t.Evaluate, t.Comprehension, t.Subquery)
_LOOPS = (t.Quantified, *_MAY_BE_LARGE)
_SHORT_LOOP = 16
_SUBJECT_SERIAL = -5
_LOGICAL = {"=", "<", "<=", "LIKE", "IN", "NOT", "EXISTS", "IS NULL", "IS MISSING", "IS VALUED"}
# NaN is the least number, and these spellings keep it so when it stands on the left.
_COMPARISONS = {"=": "{} == {}", "<": "not {} >= {}", "<=": "not {} > {}"}
_QUANTIFIERS = {"ANY": "any({})", "EVERY": "all({})", "ANY AND EVERY": "bool({items}) and all({})"}


def has_literal_names(members: tuple[tuple[t.Expr, t.Expr], ...]) -> bool:
    return all(isinstance(name, t.Literal) and isinstance(name.value, str) for name, _ in members)


class Translator:
    """Rows are unpacked to c0, c1...; constants arrive as k0, k1... and a run's own values as p0, p1..."""

    def __init__(self, layout: Layout, subquery: Callable[[t.Subquery], Input]) -> None:
        self.constants: list[object] = []
        self.inputs: list[Input] = []
        self._subquery = subquery
        self._serials = count()
        self._size = self._levels = 0
        self._known: dict[t.Expr, Code] = {column: f"c{position}" for position, column in enumerate(layout)}

    def temporary(self) -> str:
        return f"t{next(self._serials)}"

    def _constant(self, value: object) -> str:
        self.constants.append(value)
        return f"k{len(self.constants) - 1}"

    def _input(self, source: Input) -> str:
        self.inputs.append(source)
        return f"p{len(self.inputs) - 1}"

    def fixed(self, expression: t.Expr) -> Callable[[Frame], Json] | None:
        """Where to find a value that is the same for every row, if this is one."""
        match expression:
            case _ if expression in self._known:
                return None
            case t.Literal(value):
                return lambda frame: value
            case t.Parameter(name):
                return lambda frame: frame.run.parameter(name)
            case t.Keyspace(path):
                return lambda frame: frame.run.host.system_rows(path, frame.run)
            case t.Var() | t.Meta():
                return lambda frame: frame.value(expression)
            case t.Field(t.Var() | t.Meta() as base) if base not in self._known:
                return lambda frame: frame.value(expression)
        return None

    def test(self, condition: t.Expr) -> Code:
        """Code that is true to Python exactly when the condition is true to SQL++."""
        match condition:
            case _ if condition in self._known:
                pass
            case t.Operation("AND" | "OR" as operator, operands):
                return joined(f" {operator.lower()} ", [self.test(operand) for operand in operands])
            case t.Operation("BETWEEN", (t.Field(t.Var()) as value, low, high)):
                return self.test(t.between(value, low, high))
            case t.Operation(operator) if operator in _LOGICAL:
                return self.value(condition)
        return call("truth", self.value(condition))

    def value(self, expression: t.Expr) -> Code:
        self._size += 1
        if self._size > MAX_EXPRESSION_PARTS:
            problem = (
                f"An expression may have {MAX_EXPRESSION_PARTS:,} parts. Pass long lists as one parameter."
            )
            raise errors.QueryError(errors.Code.PLAN, problem)
        if expression in self._known:
            return self._known[expression]
        if isinstance(expression, t.Literal):
            return self._constant(expression.value)
        if source := self.fixed(expression):
            return self._input(source)
        match expression:
            case t.Field(t.Operation("[:]", (_,)) as array, name):
                return call("field_of_each", self.value(array), self._constant(name))
            case t.Field(base, name):
                a = self.temporary()
                template = f"{a}.get(_1, MISSING) if type({a} := _0) is dict else MISSING"
                return (template, self.value(base), self._constant(name))
            case t.Operation():
                return self._operation(expression)
            case t.Call(name, arguments):
                return self._call(name, *map(self.value, arguments))
            case t.TextSearch(request=request):
                search = self._input(lambda frame: partial(frame.run.host.text_search, frame.run, expression))
                return call(search, self.value(request))
            case t.Evaluate(arguments):
                evaluate = self._input(lambda frame: partial(frame.run.host.evaluate, frame.run))
                return call(evaluate, *map(self.value, arguments))
            case t.UserCall(path, arguments):
                function_of_run = self._input(lambda frame: frame.run.host.function(path, frame.run))
                with self._nested() as size_checked:
                    return size_checked(call(function_of_run, *map(self.value, arguments)))
            case t.ArrayOf(elements):
                return joined(", ", [self.value(element) for element in elements], "[{}]")
            case t.ObjectOf(members):
                return self._object(members)
            case t.Case():
                return self._case(expression)
            case t.Quantified() | t.Comprehension():
                with self._nested() as size_checked:
                    return self._loop(expression, size_checked)
            case t.Subquery(_, captures):
                return call(self._input(self._subquery(expression)), *map(self.value, captures))
        raise AssertionError(f"unresolved expression {expression!r}")

    def _call(self, name: str, *arguments: Code) -> Code:
        function = functions()[name]
        context = [self._input(lambda frame: frame.run.context)] if function.needs_context else []
        return call(self._constant(function.call), *context, *arguments)

    def _operation(self, operation: t.Operation) -> Code:
        operator, a = operation.operator, self.temporary()
        match operator, operation.operands:
            case "=" | "<" | "<=", (left, right):
                return self._comparison(operator, left, right)
            case "+" | "-" | "*", (left, right):
                b, result = self.temporary(), self.temporary()
                numbers = f"(type({a} := _0) in NUMBERS) & (type({b} := _1) in NUMBERS)"
                template = (
                    f"{result} if {numbers} and -9e18 < ({result} := {a} {operator} {b}) < 9e18 else _2"
                )
                return (
                    template,
                    self.value(left),
                    self.value(right),
                    self._call(OPERATOR_FUNCTIONS[operator], a, b),
                )
            case "AND" | "OR", operands:
                names = [self.temporary() for _ in operands]
                decisive, decided, rest = (
                    ("is_false", False, "all_of") if operator == "AND" else ("truth", True, "any_of")
                )
                steps = [
                    (f"{decisive}({name} := _0)", self.value(each))
                    for name, each in zip(names, operands, strict=True)
                ]
                return (f"{decided} if _0 else _1", joined(" or ", steps), call(rest, *names))
            case "IS MISSING", (operand,):
                return ("_0 is MISSING", self.value(operand))
            case "IS VALUED", (operand,):
                return (f"({a} := _0) is not None and {a} is not MISSING", self.value(operand))
            case ".[]i", operands:
                return call("field_ignoring_case", *map(self.value, operands))
            case "[:]", (t.Operation("[:]", (_,)) as inner,):
                return call("only_arrays", self.value(inner))
            case "IN", (element, array) if self._is_steady(array):
                return call(
                    self._input(lambda frame: support.membership()), self.value(element), self.value(array)
                )
        return self._call(OPERATOR_FUNCTIONS[operator], *map(self.value, operation.operands))

    def _case(self, case: t.Case) -> Code:
        """Each branch is a one-element tuple, so that any number of them stay on one level."""
        name = self.temporary()
        subject = t.Var(name, _SUBJECT_SERIAL)
        self._known[subject] = name
        options = [
            (
                "_0 and (_1,)",
                self.test(t.operation("=", subject, when) if case.subject else when),
                self.value(then),
            )
            for when, then in case.branches
        ]
        choice = joined(" or ", [*options, ("(_0,)", self.value(case.otherwise))], "({})[0]")
        return (f"({name} := _0, _1)[1]", self.value(case.subject), choice) if case.subject else choice

    def _is_steady(self, array: t.Expr) -> bool:
        if isinstance(array, t.TextSearch):
            return True
        return all(map(self.fixed, array.captures if isinstance(array, t.Subquery) else [array]))

    def _comparison(self, operator: str, left: t.Expr, right: t.Expr) -> Code:
        name, a, b = OPERATOR_FUNCTIONS[operator], self.temporary(), self.temporary()
        source = self.fixed(right) or self.fixed(left)
        if source is None:
            native = _COMPARISONS[operator].format(a, b)
            template = f"{native} if type({a} := _0) is type({b} := _1) in PLAIN else _2"
            return (template, self.value(left), self.value(right), self._call(name, a, b))
        steady = self._input(source)
        kinds = self._input(lambda frame: support.natively_comparable(source(frame)))
        if self.fixed(right):
            varying, native, general = (
                left,
                _COMPARISONS[operator].format(a, steady),
                self._call(name, a, steady),
            )
        else:
            varying, general = right, self._call(name, steady, a)
            native = f"{steady} {'==' if operator == '=' else operator} {a}"
        template = f"{native} if type({a} := _0) in {kinds} else MISSING if {a} is MISSING else _1"
        return (template, self.value(varying), general)

    def _object(self, members: tuple[tuple[t.Expr, t.Expr], ...]) -> Code:
        if has_literal_names(members):
            return self.merged(list(members))
        pairs = [("(_0, _1)", self.value(name), self.value(value)) for name, value in members]
        return call("object_from", joined(", ", pairs, "[{}]"), "True")

    def merged(self, members: list[tuple[t.Expr | None, t.Expr]]) -> Code:
        """An object without its MISSING members. A member with no name brings all its own fields."""
        entries: list[str] = []
        pieces: list[Code] = []
        for name, value in members:
            if name is None:
                a = self.temporary()
                entries.append(f"**({a} if type({a} := _{len(pieces)}) is dict else {{}})")
                pieces.append(self.value(value))
            else:
                entries.append(f"_{len(pieces)}: _{len(pieces) + 1}")
                pieces += self.value(name), self.value(value)
        a = self.temporary()
        return (f"present({a}) if MISSING in ({a} := {{{', '.join(entries)}}}).values() else {a}", *pieces)

    def _loop(self, expression: t.Quantified | t.Comprehension, size_checked: Callable[[Code], Code]) -> Code:
        loops = expression.loops
        collections = [size_checked(self.value(loop.collection)) for loop in loops]
        variables = [variable for loop in loops for variable in (loop.variable, loop.position) if variable]
        names = [self.temporary() for _ in variables]
        hidden = {variable: self._known[variable] for variable in variables if variable in self._known}
        self._known.update(zip(variables, names, strict=True))
        items = self.temporary()
        checked = self._input(lambda frame: frame.run.checked)
        each = f"({items} if len({items}) <= {_SHORT_LOOP} else {checked}({items}))"
        if len(variables) == 1 and not loops[0].within:
            source, turns = collections[0], f"for {names[0]} in {each}"
        else:
            shapes = self._constant(tuple((loop.position is not None, loop.within) for loop in loops))
            source, turns = call("loop_values", shapes, *collections), f"for {', '.join(names)}, in {each}"
        body = self._loop_body(expression, turns, items)
        for variable in set(variables):
            del self._known[variable]
        self._known.update(hidden.items())
        # Even short loops run for a very long time if they nest, so an outer one looks whether to stop.
        is_outer = sum(isinstance(node, _LOOPS) for node in t.walk(expression)) > 1
        look = f"{self._input(lambda frame: frame.run.check)}() or " if is_outer else ""
        return (f"({look}_1) if type({items} := _0) is list else unknown({items})", source, body)

    @contextmanager
    def _nested(self) -> Iterator[Callable[[Code], Code]]:
        """One more level of loops and calls. Gives what to put around the value that it takes or makes."""
        self._levels += 1
        if self._levels % SIZE_CHECK_LEVELS:
            yield lambda value: value
        else:
            yield partial(call, self._input(lambda frame: frame.run.size_checked))
        self._levels -= 1

    def _loop_body(self, expression: t.Quantified | t.Comprehension, turns: str, items: str) -> Code:
        if isinstance(expression, t.Quantified):
            template = _QUANTIFIERS[expression.quantifier].format(f"_0 {turns}", items=items)
            return (template, self.test(expression.condition))
        pieces = (
            self.value(expression.value),
            self.test(expression.condition) if expression.condition else "True",
        )
        if expression.name:
            return (f"object_from(((_2, _0) {turns} if _1), False)", *pieces, self.value(expression.name))
        if expression.kind == "FIRST":
            return (f"next((_0 {turns} if _1), MISSING)", *pieces)
        a = self.temporary()
        elements = f"{a} {turns} if _1 if ({a} := _0) is not MISSING"
        if not any(isinstance(node, _MAY_BE_LARGE) for node in t.walk(expression.value)):
            return (f"[{elements}]", *pieces)
        return (f"_2({elements})", *pieces, self._input(lambda frame: frame.run.array_of))
