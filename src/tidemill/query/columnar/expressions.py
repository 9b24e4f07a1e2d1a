"""Translates expressions for DuckDB.

Only operators and a few functions have a form in SQL. Any other is evaluated here, by its one definition, for
each distinct value of its arguments, and DuckDB looks the results up.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from tidemill.columns import arithmetic, values
from tidemill.columns.relations import Relation, Source, Statement, Stored
from tidemill.columns.schema import Unsupported
from tidemill.columns.values import Value, boolean, propagated, truth, when
from tidemill.query.compiler.kernels import Compiler
from tidemill.query.errors import QueryError
from tidemill.query.functions import FunctionError
from tidemill.query.functions.patterns import like_regex
from tidemill.query.operators.base import collect, paced
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json

MOST_LOOKED_UP = 20_000
SHORT_ARRAY = 16

_FAILURES = (QueryError, FunctionError, ArithmeticError, UnicodeError)


class Translator:
    def __init__(
        self, compiler: Compiler, frame: Frame, statement: Statement, fetch: Callable[[str], list[Any]]
    ) -> None:
        self.known: dict[t.Expr, Value] = {}
        self.sources: dict[t.Var, Source] = {}
        """The variables that hold documents. Only their fields and keys have columns."""
        self.variables: set[t.Var] = set()
        """Those that vary from row to row."""
        self.relation: Relation | None = None
        """The rows that are looked at, unless a value may depend on more than those."""
        self._compiler, self._frame, self._statement, self._fetch = compiler, frame, statement, fetch

    def test(self, condition: t.Expr) -> str:
        """Null, MISSING and false are alike here, so AND and OR stay plain enough to skip row groups by."""
        match condition:
            case t.Operation("AND", operands) if condition not in self.known:
                return values.all_of(map(self.test, operands))
            case t.Operation("OR", operands) if condition not in self.known:
                return values.any_of(sql for sql in map(self.test, operands) if sql != truth(Value()))
        return truth(self.value(condition))

    def value(self, expression: t.Expr) -> Value:
        if expression in self.known:
            return self.known[expression]
        if self._is_constant(expression):
            return self._literal(self._evaluated(expression))
        match expression:
            case t.Field(t.Var() as variable, name) if variable in self.sources:
                return self.sources[variable].value((name,))
            case t.Field(t.Meta(variable), "id") if variable in self.sources:
                return self.sources[variable].key()
            case t.Field(base, name):
                return self.stored(base).field(name)
            case t.Case(branches, otherwise, subject):
                tests = (t.operation("=", subject, test) if subject else test for test, _ in branches)
                thens = (self.value(then) for _, then in branches)
                return values.choice(
                    list(zip(map(self.test, tests), thens, strict=True)), self.value(otherwise)
                )
            case t.Quantified(quantifier, (t.Loop(variable, array, None, False),), condition):
                return self._quantified(quantifier, variable, self.stored(array), condition)
            case t.Operation(name, operands) | t.Call(name, operands, 0):
                return self._applied(expression, name, operands)
            case t.UserCall(_, operands, 0):
                return self._applied(expression, "", operands)
        raise Unsupported(type(expression).__name__)

    def stored(self, expression: t.Expr) -> Stored:
        if not isinstance(value := self.value(expression), Stored):
            raise Unsupported("a part of a computed value")
        return value

    @contextmanager
    def beyond_relation(self) -> Iterator[None]:
        relation, self.relation = self.relation, None
        try:
            yield
        finally:
            self.relation = relation

    def _is_constant(self, expression: t.Expr) -> bool:
        return (
            self.variables.isdisjoint(variable for _, variable in t.references(expression))
            and not t.is_volatile(expression)
            and not any(isinstance(node, t.Aggregate) for node in t.walk(expression))
        )

    def _evaluated(self, constant: t.Expr) -> Json:
        try:
            return self._compiler.scalar(constant).evaluate(self._frame)
        except _FAILURES as error:  # The operators may never get to it.
            raise Unsupported(str(error)) from error

    def _literal(self, value: Json) -> Value:
        return values.constant(value, self._statement.parameters)

    def _applied(self, call: t.Expr, name: str, operands: Sequence[t.Expr]) -> Value:
        varying = {each: self.value(each) for each in operands if not self._is_constant(each)}
        given = [varying[each] if each in varying else self._evaluated(each) for each in operands]
        with suppress(Unsupported, FunctionError):
            return self._specialized(name, given) or _general(
                name, [each if isinstance(each, Value) else self._literal(each) for each in given]
            )
        return self._looked_up(call, varying)

    def _specialized(self, name: str, operands: list[Any]) -> Value | None:
        """Forms that need to know a constant, which comes as a Python value, or where a value is stored."""
        bind = self._statement.parameters.bind
        match name, operands:
            case "IN", [Value() as value, list(elements)] if len(elements) > SHORT_ARRAY:
                return values.member(value, elements, self._statement.parameters)
            case "IN", [Value() as value, []]:
                return boolean(when(value.is_present, "FALSE"))
            case "IN", [Value() as value, list(elements)] if all(
                type(e) in (bool, int, float, str) for e in elements
            ):
                return values.disjunction([values.compared("=", value, self._literal(e)) for e in elements])
            case "IN", [str() | int() | float() as sought, Stored() as array]:
                if "null" not in array.element("1").parts:
                    return self._contains(array, self._literal(sought))
            case "array_contains", [Stored() as array, str() | int() | float() as sought]:
                return self._contains(array, self._literal(sought))
            case "array_length", [Stored() as array]:
                return propagated(Value({"integer": array.length}, 2**31), array, takes=["array"])
            case "[]", [Stored() as array, index] if type(index) is int and abs(index) < 2**31:
                return array.element(str(index + 1 if index >= 0 else index))
            case "LIKE", [Value() as text, str(pattern), *escape] if all(type(e) is str for e in escape):
                regex = self._literal(like_regex(pattern, *escape)).sql("string")
                return _of_string(text, "boolean", f"regexp_full_match({{}}, {regex})")
            case "substr", [Value(is_ascii=True) as text, start, size] if _are_counts(start, size):
                piece = f"substr({{0}}, {bind(start + 1)}, {bind(size)})"
                cut = _of_string(text, "string", when(f"strlen({{0}}) > {bind(start)}", piece))
                return values.or_null(cut, text.is_present)
            case "/", [Value() as dividend, int() | float() as divisor] if divisor:
                return arithmetic.quotient(dividend, self._literal(divisor), abs(divisor))
            case "/", [Value() as dividend, Value() as divisor] if self.relation:
                [(least,)] = self._fetch(self.relation.least(f"abs({divisor.double})"))
                if least != 0:  # A division by zero warns.
                    return arithmetic.quotient(dividend, divisor, least or 1)
            case "idiv", [Value() as dividend, divisor] if type(divisor) is int and 0 < divisor < 2**63:
                return arithmetic.whole_quotient(dividend, self._literal(divisor))
            case "%", [Value() as dividend, divisor] if _are_counts(divisor) and divisor:
                return arithmetic.remainder(dividend, self._literal(divisor))
        return None

    def _contains(self, array: Stored, sought: Value) -> Value:
        return propagated(boolean(array.contains(sought)), array, takes=["array"])

    def _quantified(self, quantifier: str, variable: t.Var, array: Stored, condition: t.Expr) -> Value:
        if not array.parts:  # no document has it
            return Value({})
        match quantifier, condition:
            case "ANY", t.Operation("=", (left, right)) if variable in (left, right):
                if self._is_constant(sought := right if left == variable else left) and (
                    variable not in t.variables(sought)
                ):
                    return self._contains(array, self.value(sought))
        index, outer = self._statement.fresh_name(), (self.known, self.variables)
        self.known = {key: value for key, value in self.known.items() if variable not in t.variables(key)}
        self.known[variable], self.variables = array.element(index), self.variables | {variable}
        try:
            with self.beyond_relation():
                passing = array.count_where(index, self.test(condition))
        finally:
            self.known, self.variables = outer
        some, every = f"({passing} > 0)", f"({passing} = {array.length})"
        found = {"ANY": some, "EVERY": every}.get(quantifier, f"({array.length} > 0 AND {every})")
        return propagated(boolean(found), array, takes=["array"])

    def _looked_up(self, call: t.Expr, varying: dict[t.Expr, Value]) -> Value:
        if (relation := self.relation) is None:
            raise Unsupported("a function in a loop or a join's condition")
        if relation.has_rounded_sums:
            raise Unsupported("a function's arguments may not be the same when they are looked up")
        arguments = [value.legible() for value in varying.values()]
        parts = [part for value in arguments for part in value.parts.items()]
        for sample in (3 * MOST_LOOKED_UP, None):
            rows = self._fetch(
                relation.distinct_values([sql for _, sql in parts], MOST_LOOKED_UP + 1, sample)
            )
            if len(rows) > MOST_LOOKED_UP:
                raise Unsupported("a function has too many distinct arguments")
        columns = values.by_column(rows)
        inputs = list(zip(*[value.read(columns, len(rows)) for value in arguments], strict=True))
        # A row that the operators would never get to must cause neither an error nor a warning.
        run = self._frame.run
        frame = Frame(replace(run, context=dataclasses.replace(run.context, warnings={})), self._frame.outer)
        try:
            kernel = self._compiler.values(tuple(varying), call).bind(frame)
            results = collect((found for _, [found] in paced([kernel], [inputs], frame)), frame)
        except _FAILURES as error:
            raise Unsupported(str(error)) from error
        if frame.run.context.warnings:
            raise Unsupported("a function warns")
        return relation.look_up(parts, rows, results)


def _general(name: str, operands: list[Value]) -> Value:
    match name, operands:
        case "=" | "<" | "<=", [left, right]:
            return values.compared(name, left, right)
        case "BETWEEN", [value, low, high]:
            within = values.conjunction(
                [values.compared("<=", low, value), values.compared("<=", value, high)]
            )
            return propagated(
                boolean(when(f"{low.is_valued} AND {high.is_valued}", truth(within))), *operands
            )
        case "AND", _:
            return values.conjunction(operands)
        case "OR", _:
            return values.disjunction(operands)
        case "NOT", [value]:
            return propagated(boolean(f"(NOT {truth(value)})"), value)
        case "IS MISSING", [value]:
            return boolean(f"(NOT {value.is_present})")
        case "IS VALUED", [value]:
            return boolean(value.is_valued)
        case "IS NULL", [value]:
            return boolean(when(value.is_present, f"NOT {value.is_valued}"))
        case "is_number" | "is_string" | "is_boolean" | "is_array" | "is_object", [value]:
            fits = value.only(*values.TYPES[name.removeprefix("is_")]).is_present
            return propagated(boolean(when(value.is_valued, fits)), value)
        case "ifmissing" | "ifmissingornull", _:
            tests = (each.is_present if name == "ifmissing" else each.is_valued for each in operands)
            return values.choice(list(zip(tests, operands, strict=True)), Value({"null": "TRUE"}))
        case "+" | "-" | "*", [left, right]:
            return arithmetic.combined(name, left, right)
        case "NEGATE", [value] if "huge" not in value.parts:
            return arithmetic.combined("-", Value({"integer": "0::BIGINT"}), value)
        case "floor" | "ceil", [value]:
            return arithmetic.rounded(name, value)
        case "length", [text]:
            return dataclasses.replace(_of_string(text, "integer", "strlen({})"), largest=2**31)
        case "lower" | "upper", [text] if text.is_ascii:
            return _of_string(text, "string", f"{name}({{}})")
    raise Unsupported(name)


def _of_string(text: Value, kind: str, template: str) -> Value:
    return propagated(Value({kind: template.format(text.sql("string"))}), text, takes=["string"])


def _are_counts(*numbers: Json) -> bool:
    return all(type(number) is int and 0 <= number < 2**31 for number in numbers)
