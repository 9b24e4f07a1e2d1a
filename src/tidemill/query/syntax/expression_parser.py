"""Parses expressions, by precedence climbing."""

import math
from abc import ABC, abstractmethod

from tidemill.query.errors import unsupported
from tidemill.query.syntax.tokens import Tokens, unquote
from tidemill.query.syntax.tree import (
    Aggregate,
    ArrayOf,
    Call,
    Case,
    Comprehension,
    Expr,
    Field,
    FrameBound,
    Identifier,
    Literal,
    Loop,
    ObjectOf,
    OpenSortTerm,
    Operation,
    Parameter,
    Quantified,
    Select,
    Self,
    SortTerm,
    Subquery,
    UserCall,
    Var,
    Window,
    WindowFrame,
    implied_name,
    operation,
)
from tidemill.values.collation import MISSING

MAX_DEPTH = 64
"""How deep expressions, subqueries, joins and chains of operators may nest."""

_LEVELS = (
    "OR",
    "AND",
    "NOT",
    "= == != <>",
    "< <= > >=",
    "LIKE",
    "BETWEEN",
    "IN WITHIN",
    "EXISTS",
    "IS",
    "||",
    "+ -",
    "* / % ^",
    "NEGATE",
)
_PRECEDENCE = {operator: level for level, names in enumerate(_LEVELS, 1) for operator in names.split()}
_PREFIXES = {"NOT": "NOT", "EXISTS": "EXISTS", "-": "NEGATE"}
_NEGATABLE = ("LIKE", "BETWEEN", "IN", "WITHIN")
_CONSTANTS = {"NULL": None, "MISSING": MISSING, "TRUE": True, "FALSE": False}
_FRAME_UNITS = ("ROWS", "RANGE", "GROUPS")
_MAY_IGNORE_NULLS = ("lag", "lead", "first_value", "last_value", "nth_value")
_INT64_DIGITS = 19
SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT")


class ExpressionParser(Tokens, ABC):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0
        self._question_marks = 0

    @abstractmethod
    def select(self, first: Select | None = None) -> Select:
        """A query. `first` is its first operand, when that has been read already."""

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(f"the statement is nested more than {MAX_DEPTH} levels deep")

    def clause(self, keyword: str) -> Expr | None:
        return self.expression() if self.accept(keyword) else None

    def expression(self, above: int = 0) -> Expr:
        """An expression whose operators all bind tighter than the level `above`."""
        depth = self.depth
        self.descend()
        left = self._prefixed()
        while True:
            negated = self.at("NOT") and self.peek().key in _NEGATABLE
            operator = self.peek().key if negated else self.token.key
            if _PRECEDENCE.get(operator, 0) <= above or operator in _PREFIXES.values():
                self.depth = depth
                return left
            self.accept("NOT")
            self.advance()
            left = self._infix(left, operator)
            left = operation("NOT", left) if negated else left
            self.descend()

    def _infix(self, left: Expr, operator: str) -> Expr:
        level = _PRECEDENCE[operator]
        if operator == "IS":
            return self._is(left)
        if operator == "IN" and self.at("("):
            return operation("IN", left, self._list_or_expression())
        right = self.expression(level)
        match operator:
            case "AND" | "OR" | "||":
                operands = [left, right]
                while self.accept(operator):
                    operands.append(self.expression(level))
                return Operation(operator, tuple(operands))
            case "==":
                return operation("=", left, right)
            case "!=" | "<>":
                return operation("NOT", operation("=", left, right))
            case ">" | ">=":
                return operation(operator.replace(">", "<"), right, left)
            case "BETWEEN":
                self.expect("AND")
                return operation("BETWEEN", left, right, self.expression(level))
            case "LIKE" if self.accept("ESCAPE"):
                return operation("LIKE", left, right, self.expression(level))
        return operation(operator, left, right)

    def _list_or_expression(self) -> Expr:
        """After IN, `(a, b)` and `(1)` are lists as in SQL."""
        match items := self._parenthesized():
            case [Literal(str() | int() | float())] | [_, _, *_]:
                return _array(items)
        return self._steps(items[0])

    def _is(self, operand: Expr) -> Expr:
        negated = bool(self.accept("NOT"))
        word = self.expect("NULL", "MISSING", "VALUED", "KNOWN", "UNKNOWN", "DISTINCT")
        if word == "DISTINCT":
            self.expect("FROM")
            test = operation("IS DISTINCT FROM", operand, self.expression(_PRECEDENCE["IS"]))
        else:
            test = operation("IS VALUED" if word.endswith("KNOWN") else f"IS {word}", operand)
        return operation("NOT", test) if negated != (word == "UNKNOWN") else test

    def _prefixed(self) -> Expr:
        if self.accept("+"):
            return self.expression(_PRECEDENCE["NEGATE"])
        if not (operator := _PREFIXES.get(self.token.key)):
            return self.path()
        self.advance()
        operand = self.expression(_PRECEDENCE[operator])
        if operator == "NEGATE" and isinstance(operand, Literal) and type(operand.value) in (int, float):
            return Literal(-operand.value)
        return operation(operator, operand)

    def path(self) -> Expr:
        """A primary expression and the fields and elements taken from it."""
        return self._steps(self._primary())

    def _steps(self, base: Expr) -> Expr:
        depth = self.depth
        while self.at(".", "[") and (self.at("[") or self.peek().key != "*"):
            self.descend()
            base = self._field(base) if self.advance().key == "." else self._subscript(base)
        self.depth = depth
        return base

    def _field(self, base: Expr) -> Expr:
        if opening := self.accept("[", "("):
            name = self.expression()
            self.expect("]" if opening == "[" else ")")
            ignore_case = self.token.start == self.previous_end and self.accept("I")
            return operation(".[]i" if ignore_case else ".[]", base, name)
        if self.token.kind == "name" and self.token.text.endswith("i"):
            return operation(".[]i", base, Literal(self.name()))
        field = self.name("a field name", reserved_too=True)
        match base:
            case Field(Identifier(bucket), scope) if self.at("("):
                return UserCall((bucket, scope, field), self.enclosed(self.expression))
        return Field(base, field)

    def _subscript(self, base: Expr) -> Expr:
        if self.accept_phrase("*", "]"):
            return operation("[*]", base)
        if self.accept("]") or self.accept_phrase(":", "]"):
            return operation("[:]", base)
        start = Literal(0) if self.at(":") else self.expression()
        if not self.accept(":"):
            step = operation("[]", base, start)
        elif self.at("]"):
            step = operation("[:]", base, start)
        else:
            step = operation("[:]", base, start, self.expression())
        self.expect("]")
        return step

    def _primary(self) -> Expr:
        token = self.token
        match token.kind:
            case "string":
                return Literal(unquote(self.advance().text))
            case "number":
                return self._number()
            case "parameter":
                return self._parameter()
        match token.key:
            case "NULL" | "MISSING" | "TRUE" | "FALSE":
                return Literal(_CONSTANTS[self.advance().key])
            case "(":
                first, *others = self._parenthesized()
                if others:
                    raise self.error("a list is written in square brackets")
                return first
            case "[":
                return self.accept_json() or _array(self.enclosed(self.expression, "[", "]"))
            case "{":
                return self.accept_json() or _object(self.enclosed(self._member, "{", "}"))
            case "SELF":
                self.advance()
                self.accept_phrase("(", ")")
                return Self()
            case "CURRENT" if self.accept_phrase("CURRENT", "USER"):
                return Call("current_user")
            case "NEXT" | "PREV" | "PREVIOUS" if self.peek().key == "VALUE":
                raise unsupported("A sequence")
            case "NEXTVAL" | "PREVVAL" if self.peek().key == "FOR" and self.peek(3).key not in (
                "IN",
                "WITHIN",
                ":",
            ):
                raise unsupported("A sequence")
            case "CASE":
                return self._case()
            case "ANY" | "SOME" | "EVERY":
                return self._quantified()
            case "ARRAY" | "FIRST" | "OBJECT":
                return self._comprehension()
            case "DEFAULT" if self._at_qualified_call():
                return self._qualified_call()
        name = self.name("an expression", reserved_too=token.key in ("ELEMENT", "LIKE"))
        if self.at("("):
            return self._call(name)
        return Identifier(name, ignore_case=token.kind == "name" and token.text.endswith("i"))

    def _parameter(self) -> Parameter:
        text = self.advance().text
        self._question_marks += text == "?"
        return Parameter(text[1:] or str(self._question_marks))

    def _number(self) -> Literal:
        text = self.token.text
        value = int(text) if text.isdigit() and len(text) <= _INT64_DIGITS else float(text)
        if math.isinf(value):
            raise self.error("this number is too large")
        self.advance()
        return Literal(value)

    def _parenthesized(self) -> tuple[Expr, ...]:
        self.expect("(")
        items: tuple[Expr, ...]
        if self.at("SELECT", "WITH", "FROM"):
            items = (Subquery(self.select()),)
        else:
            items = self.separated(self.expression)
            if isinstance(items[0], Subquery) and self.at(*SET_OPERATORS, "ORDER", "LIMIT", "OFFSET"):
                items = (Subquery(self.select(items[0].select)),)
        self.expect(")")
        return items

    def alias(self) -> str | None:
        if not (self.accept("AS") or self.at_name()):
            return None
        if self.token.kind == "word" and self.text[self.token.start - 1].isdigit():  # as in 0x10 or 1_000
            raise self.error("a number is written in decimal digits, with a space before any alias")
        return self.name("an alias")

    def _member(self) -> tuple[Expr, Expr]:
        first = self.expression()
        if self.accept(":"):
            return first, self.expression()
        if (name := self.alias() or implied_name(first)) is None:
            raise self.expected("':'")
        return Literal(name), first

    def _case(self) -> Expr:
        self.advance()
        subject = None if self.at("WHEN") else self.expression()
        branches: list[tuple[Expr, Expr]] = []
        while not branches or self.at("WHEN"):
            self.expect("WHEN")
            test = self.expression()
            self.expect("THEN")
            branches.append((test, self.expression()))
        otherwise = self.clause("ELSE") or Literal(None)
        self.expect("END")
        return Case(tuple(branches), otherwise, subject)

    def loop(self) -> Loop:
        first = Var(self.name("a variable"))
        position, variable = (first, Var(self.name("a variable"))) if self.accept(":") else (None, first)
        within = self.expect("IN", "WITHIN") == "WITHIN"
        return Loop(variable, self.expression(), position, within)

    def _quantified(self) -> Expr:
        quantifier = "EVERY" if self.advance().key == "EVERY" else "ANY"
        if quantifier == "ANY" and self.accept_phrase("AND", "EVERY"):
            quantifier = "ANY AND EVERY"
        loops = self.separated(self.loop)
        self.expect("SATISFIES")
        condition = self.expression()
        self.expect("END")
        return Quantified(quantifier, loops, condition)

    def _comprehension(self) -> Expr:
        kind = self.advance().key
        name = None
        if kind == "OBJECT":
            name = self.expression()
            self.expect(":")
        return self.comprehension_of(kind, self.expression(), name)

    def comprehension_of(self, kind: str, value: Expr, name: Expr | None = None) -> Expr:
        self.expect("FOR")
        comprehension = Comprehension(kind, value, self.separated(self.loop), self.clause("WHEN"), name)
        self.expect("END")
        return comprehension

    def _at_qualified_call(self) -> bool:
        return self.peek().key == ":" and self.peek(7 if self.peek(3).key == "." else 3).key == "("

    def _qualified_call(self) -> Expr:
        self.accept_phrase("DEFAULT", ":")
        path = [self.name()]
        while self.accept("."):
            path.append(self.name())
        return UserCall(("", *path) if len(path) == 1 else tuple(path), self.enclosed(self.expression))

    def _call(self, written: str) -> Expr:
        name = written.lower()
        self.expect("(")
        quantifier = self.accept("DISTINCT", "ALL")
        star = name == "count" and quantifier != "DISTINCT" and self.accept("*")
        arguments = () if star or self.at(")") else self.separated(self.expression)
        if name == "count" and not arguments and not star:
            raise self.expected("an expression or '*'")
        if name == "count":
            self.accept_phrase(".", "*")
        self.expect(")")
        end = self.previous_end
        condition = None
        if self.accept_phrase("FILTER", "(", "WHERE"):
            condition = self.expression()
            self.expect(")")
        from_last = name == "nth_value" and self.accept("FROM") and self.expect("FIRST", "LAST") == "LAST"
        ignore_nulls = self._ignores_nulls(name)
        over = None
        if self.accept("OVER"):
            over = self.window() if self.at("(") else Window(self.name("a window"))
        if not (quantifier or star or self.previous_end != end):
            return Call(written, arguments)
        return Aggregate(
            name, arguments, quantifier == "DISTINCT", condition, over, ignore_nulls, bool(from_last)
        )

    def _ignores_nulls(self, function: str) -> bool:
        if not (self.at("IGNORE", "RESPECT") and self.peek().key == "NULLS"):
            return False
        if function not in _MAY_IGNORE_NULLS:
            raise self.error(f"{function.upper()} does not take {self.token.key} NULLS")
        ignores = self.advance().key == "IGNORE"
        self.advance()
        return ignores

    def order_by(self) -> tuple[SortTerm, ...]:
        if not self.accept("ORDER"):
            return ()
        self.expect("BY")
        return self.separated(self._sort_term)

    def _sort_term(self) -> SortTerm:
        expression = self.expression()
        direction = self._sort_parameter()
        descending = not direction and self.accept("ASC", "DESC") == "DESC"
        nulls, nulls_first = None, None
        if self.accept("NULLS"):
            nulls = self._sort_parameter()
            nulls_first = None if nulls else self.expect("FIRST", "LAST") == "FIRST"
        if direction or nulls:
            return OpenSortTerm(expression, descending, nulls_first, direction, nulls)
        return SortTerm(expression, descending, nulls_first)

    def _sort_parameter(self) -> Parameter | Identifier | None:
        if self.token.kind == "parameter":
            return self._parameter()
        if self.at_name() and not self.at("ASC", "DESC", "NULLS", "FIRST", "LAST", *_FRAME_UNITS):
            return Identifier(self.name())
        return None

    def window(self) -> Window:
        self.expect("(")
        base = self.name() if self.at_name() and not self.at("PARTITION", *_FRAME_UNITS) else None
        partition = self.separated(self.expression) if self.accept_phrase("PARTITION", "BY") else ()
        window = Window(base, partition, self.order_by(), self._frame() if self.at(*_FRAME_UNITS) else None)
        self.expect(")")
        return window

    def _frame(self) -> WindowFrame:
        unit = self.advance().key
        between = self.accept("BETWEEN")
        start, end = self._frame_bound(), FrameBound(0)
        if between:
            self.expect("AND")
            end = self._frame_bound()
        if start.direction > end.direction or start == FrameBound(1) or end == FrameBound(-1):
            raise self.error("this window frame starts after it ends")
        if not self.accept("EXCLUDE") or self.accept_phrase("NO", "OTHERS"):
            return WindowFrame(unit, start, end)
        exclude = "CURRENT ROW" if self.accept_phrase("CURRENT", "ROW") else self.expect("GROUP", "TIES")
        return WindowFrame(unit, start, end, exclude)

    def _frame_bound(self) -> FrameBound:
        if self.accept_phrase("CURRENT", "ROW"):
            return FrameBound(0)
        distance = None if self.accept("UNBOUNDED") else self.expression()
        return FrameBound(-1 if self.expect("PRECEDING", "FOLLOWING") == "PRECEDING" else 1, distance)


def _array(elements: tuple[Expr, ...]) -> Expr:
    values = [each.value for each in elements if isinstance(each, Literal) and each.value is not MISSING]
    return Literal(values) if len(values) == len(elements) else ArrayOf(elements)


def _object(members: tuple[tuple[Expr, Expr], ...]) -> Expr:
    constant = {}
    for member in members:
        match member:
            case Literal(str(name)), Literal(value) if value is not MISSING:
                constant[name] = value
            case _:
                return ObjectOf(members)
    return Literal(constant)
