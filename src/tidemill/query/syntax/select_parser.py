"""Parses queries: WITH, SELECT and its clauses, FROM terms and set operators."""

from msgspec.structs import replace

from tidemill.query.errors import unsupported
from tidemill.query.syntax.expression_parser import SET_OPERATORS, ExpressionParser
from tidemill.query.syntax.tree import (
    Binding,
    Block,
    Call,
    Expr,
    Field,
    Grouping,
    Identifier,
    Join,
    Keyspace,
    Projection,
    ResultTerm,
    Select,
    Self,
    SetOperation,
    Source,
    Var,
    Window,
    With,
    implied_name,
    operation,
)

_JOIN_STARTS = (",", "CROSS", "FULL", "INNER", "LEFT", "RIGHT", "JOIN", "NEST", "UNNEST", "FLATTEN")


class SelectParser(ExpressionParser):
    def select(self, first: Select | None = None) -> Select:
        depth = self.depth
        self.descend()
        withs = self._withs() if first is None and self.accept("WITH") else ()
        body = first or self._operand()
        while operator := self.accept(*SET_OPERATORS):
            self.descend()
            body = self._set_operation(operator, _as_select(body))
        order = self.order_by()
        limit, offset = self.limit_and_offset()
        self.depth = depth
        if isinstance(body, Select) and not (withs or order or limit or offset):
            return body
        return Select(body, order, limit, offset, withs)

    def _set_operation(self, operator: str, left: Select) -> SetOperation:
        """A run of like UNIONs takes one level, however long it is."""
        distinct = self.accept("ALL", "DISTINCT") != "ALL"
        operands = [left, _as_select(self._operand())]
        while operator == "UNION" and self.at("UNION") and (self.peek().key != "ALL") == distinct:
            self.advance()
            self.accept("ALL", "DISTINCT")
            operands.append(_as_select(self._operand()))
        # The last stays alone on the right, where WITH RECURSIVE looks for its step.
        return SetOperation(operator, distinct, _union_all(operands[:-1]), operands[-1])

    def limit_and_offset(self) -> tuple[Expr | None, Expr | None]:
        limit, offset = self.clause("LIMIT"), self.clause("OFFSET")
        return limit or self.clause("LIMIT"), offset

    def _operand(self) -> Block | SetOperation | Select:
        if self.accept("WITH"):
            withs = self._withs()
            return Select(self._block(), withs=withs)
        if not self.accept("("):
            return self._block()
        select = self.select()
        self.expect(")")
        return select

    def _withs(self) -> tuple[With, ...]:
        recursive = self.peek().key != "AS" and bool(self.accept("RECURSIVE"))
        return self.separated(lambda: self._with(recursive))

    def _with(self, recursive: bool) -> With:
        variable = Var(self.name())
        self.expect("AS")
        if not self.at("("):
            raise self.expected("'('")
        expression = self.path()
        cycle: tuple[Expr, ...] = ()
        if recursive and self.accept("CYCLE"):
            cycle = self.separated(self.expression)
            self.expect("RESTRICT")
        options = self.path() if recursive and self.accept("OPTIONS") else None
        return With(variable, expression, recursive, cycle=cycle, options=options)

    def _block(self) -> Block:
        depth = self.depth
        if not self.at("SELECT", "FROM"):
            raise self.expected("SELECT")
        projection = self.projection() if self.accept("SELECT") else None
        source, joins = self._from() if self.accept("FROM") else (None, ())
        let, where, grouping = self.bindings("LET"), self.clause("WHERE"), self._grouping()
        windows = self.separated(self._named_window) if self.accept("WINDOW") else ()
        if projection is None:
            self.expect("SELECT")
            projection = self.projection()
        self.depth = depth
        return Block(projection, source, joins, let, where, grouping, windows)

    def projection(self) -> Projection:
        distinct = self.accept("DISTINCT", "ALL") == "DISTINCT"
        is_function = self.at("ELEMENT") and self.text.startswith("(", self.token.end)
        if not is_function and self.accept("RAW", "ELEMENT", "VALUE"):
            return Projection((self._aliased(),), True, distinct)
        terms = self.separated(self._result_term)
        return Projection(
            terms, False, distinct, self.separated(self.expression) if self.accept("EXCLUDE") else ()
        )

    def _result_term(self) -> ResultTerm:
        if self.accept("*"):
            return ResultTerm(None, star=True)
        expression = self.expression()
        if self.accept_phrase(".", "*"):
            return ResultTerm(None if expression == Self() else expression, star=True)
        return ResultTerm(expression, self.alias())

    def _aliased(self) -> ResultTerm:
        return ResultTerm(self.expression(), self.alias())

    def bindings(self, keyword: str) -> tuple[Binding, ...]:
        return self.separated(self._binding) if self.accept(keyword) else ()

    def _binding(self) -> Binding:
        variable = Var(self.name("a variable"))
        self.expect("=")
        return Binding(variable, self.expression())

    def _grouping(self) -> Grouping | None:
        keys: tuple[ResultTerm, ...] = ()
        group_as = None
        if self.accept("GROUP"):
            self.expect("BY")
            keys = self.separated(self._aliased)
            group_as = Var(self.name()) if self.accept_phrase("GROUP", "AS") else None
        grouping = Grouping(keys, group_as, self.bindings("LETTING"), self.clause("HAVING"))
        return None if grouping == Grouping() else grouping

    def _named_window(self) -> tuple[str, Window]:
        name = self.name("a window name")
        self.expect("AS")
        return name, self.window()

    def _from(self) -> tuple[Source, tuple[Join, ...]]:
        source = self.source()
        joins: list[Join] = []
        while self.at(*_JOIN_STARTS):
            self.descend()
            if not self.at("RIGHT"):
                joins.append(self._join())
                continue
            if joins:
                raise self.error("RIGHT JOIN must be the first join of its FROM clause")
            join = self._join()
            if join.kind != "JOIN" or join.on is None:
                raise self.error("RIGHT is allowed only in JOIN ... ON")
            source, join = join.source, replace(join, source=source)
            joins.append(join)
        return source, tuple(joins)

    def _join(self) -> Join:
        if self.at("FULL"):
            raise unsupported("FULL JOIN")
        if self.accept(",") or self.accept_phrase("CROSS", "JOIN"):
            self.accept("LATERAL")
            return Join("JOIN", self.source())
        outer = self.accept("INNER", "LEFT", "RIGHT") in ("LEFT", "RIGHT")
        if outer:
            self.accept("OUTER")
        kind = self.expect("JOIN", "NEST", "UNNEST", "FLATTEN")
        if kind in ("UNNEST", "FLATTEN"):
            return Join("UNNEST", self.named(self.expression()), outer)
        self.accept("LATERAL")
        source = self.source()
        self.expect("ON")
        if not self.accept_key_words():
            return Join(kind, source, outer, self.expression())
        validate = bool(self.accept("VALIDATE"))
        keys = self.expression()
        if self.accept("FOR"):
            return Join(
                kind,
                source,
                outer,
                operation("=", keys, Field(Call("meta", (Identifier(self.name()),)), "id")),
            )
        return Join(kind, self.with_keys(source, keys, validate), outer)

    def with_keys(self, source: Source, keys: Expr, validate: bool = False) -> Source:
        if source.keys is not None:
            raise self.error(f"{source.variable.name} already has its keys from USE KEYS")
        return replace(source, keys=keys, validate_keys=validate)

    def accept_key_words(self) -> bool:
        """`[PRIMARY] KEY[S]`, unless the word is a field that starts a condition."""
        if self.at("PRIMARY") and self.peek().key in ("KEY", "KEYS"):
            self.advance()
        return self.peek().key not in (".", "=", "==", "IN") and bool(self.accept("KEY", "KEYS"))

    def keyspace(self) -> Keyspace:
        namespace = None
        if self.peek().key == ":":
            namespace = self.name("a namespace").lower().removeprefix("#")
            self.advance()
        path = [self.name("a keyspace", reserved_too=namespace is not None)]
        while self.accept("."):
            path.append(self.name(reserved_too=True))
        return Keyspace(tuple(path), namespace)

    def source(self) -> Source:
        qualified = self.at_name() and self.peek().key == ":" and not self._at_qualified_call()
        return self.with_hints(self.named(self.keyspace() if qualified else self.expression()))

    def named(self, expression: Expr) -> Source:
        at_join = self.at("CROSS", "FULL") and self.peek().key in ("JOIN", "OUTER")
        alias = None if at_join else self.alias()
        if (name := alias or implied_name(expression)) is None:
            raise self.expected("an alias for this FROM term")
        return Source(expression, Var(name), alias is not None)

    def with_hints(self, source: Source) -> Source:
        """USE KEYS, USE INDEX, and the join hints, which are accepted and leave the choice to the planner."""
        if not self.accept("USE"):
            return source
        hint: str | None = self.expect("KEYS", "PRIMARY", "INDEX", "HASH", "NL")
        while hint:
            if hint == "PRIMARY":
                hint = self.expect("KEYS")
            if hint == "KEYS":
                validate = bool(self.accept("VALIDATE"))
                source = self.with_keys(source, self.expression(), validate)
            elif hint == "INDEX":
                source = replace(source, index_hints=self.enclosed(self._index_hint))
            elif hint == "HASH":
                self.enclosed(lambda: self.expect("BUILD", "PROBE"))
            hint = self.accept("KEYS", "PRIMARY", "INDEX", "HASH", "NL")
        return source

    def _index_hint(self) -> str:
        name = "" if self.at("USING") else self.name("an index")
        if self.accept("USING"):
            self.expect("GSI", "VIEW", "FTS")
        return name


def _as_select(body: Block | SetOperation | Select) -> Select:
    return body if isinstance(body, Select) else Select(body)


def _union_all(operands: list[Select]) -> Select:
    if (middle := len(operands) // 2) == 0:
        return operands[0]
    return Select(SetOperation("UNION", False, _union_all(operands[:middle]), _union_all(operands[middle:])))
