"""Resolves the names in queries, clause by clause in the order in which they take effect."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile

from msgspec import structs

from tidemill.query.errors import Code, ParseError, QueryError
from tidemill.query.resolver.expressions import ExpressionResolver, complete_window, invalid, object_of
from tidemill.query.resolver.grouping import check_grouping, with_grouping
from tidemill.query.resolver.scope import Names, Scope
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse_keyspace
from tidemill.query.syntax.printer import show

MAX_QUERIES = 5000
"""How many SELECTs one statement may hold."""


class QueryResolver(ExpressionResolver):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._named_after_keyspace: set[t.Expr] = set()
        self._queries = count(1)

    def select(self, select: t.Select, scope: Scope) -> t.Select:
        if next(self._queries) > MAX_QUERIES:
            raise invalid(f"A statement may hold {MAX_QUERIES:,} queries.")
        withs = []
        _refuse_duplicates([term.variable.name for term in select.withs], "WITH alias")
        for term in select.withs:
            withs.append(self._with(term, scope))
            scope = scope.with_variable(term.variable.name, withs[-1].variable)
        body: t.Block | t.SetOperation | t.Select
        match select.body:
            case t.Block() as block:
                body, order = self._block(block, select.order, scope)
            case t.SetOperation(operator, distinct, left, right):
                body = t.SetOperation(operator, distinct, self.select(left, scope), self.select(right, scope))
                order = self._order_of_results(select.order, left, body.left, scope)
            case t.Select() as inner:
                body = self.select(inner, scope)
                order = self._order_of_results(select.order, inner, body, scope)
        limit, offset = self.optional(select.limit, scope), self.optional(select.offset, scope)
        return t.Select(body, order, limit, offset, tuple(withs))

    def _order_of_results(
        self, order: tuple[t.SortTerm, ...], written: t.Select, resolved: t.Select, scope: Scope
    ) -> tuple[t.SortTerm, ...]:
        projection = t.first_block(resolved).projection
        fields = [t.Field(t.RESULT, term.alias or "") for term in takewhile(_is_named, projection.terms)]
        columns = [t.RESULT] if projection.raw else fields
        return self._order(order, result_scope(written, scope), columns)

    def _order(
        self, order: tuple[t.SortTerm, ...], scope: Scope, columns: Sequence[t.Expr | None]
    ) -> tuple[t.SortTerm, ...]:
        """`ORDER BY 2` sorts by the second result. Any other number, or an alias of one, is a constant."""
        numbered: dict[t.Expr, t.Expr | None] = {t.Literal(n): column for n, column in enumerate(columns, 1)}
        return tuple(
            structs.replace(term, expression=numbered.get(written.expression, term.expression))
            for written, term in zip(order, self.parts(order, scope), strict=True)
        )

    def _with(self, term: t.With, scope: Scope) -> t.With:
        variable = self.fresh(term.variable.name)
        whole = term.expression.select if isinstance(term.expression, t.Subquery) else None
        if term.recursive and whole and isinstance(union := whole.body, t.SetOperation):
            inside = scope.with_variable(variable.name, variable)
            step = self.subquery(structs.replace(whole, body=union.right), inside)
            if variable in t.variables(step):
                if union.operator != "UNION" or whole.order or whole.limit or whole.offset:
                    raise invalid("A recursive WITH must be a UNION, with no ORDER BY, LIMIT or OFFSET.")
                anchor = self.subquery(structs.replace(whole, body=union.left), scope)
                cycle = self.parts(term.cycle, Scope(default=t.RESULT))
                options = self.optional(term.options, scope)
                return t.With(variable, anchor, True, step, union.distinct, cycle, options)
        return t.With(variable, self.resolve(term.expression, scope))

    def _block(
        self, block: t.Block, order: tuple[t.SortTerm, ...], scope: Scope
    ) -> tuple[t.Block, tuple[t.SortTerm, ...]]:
        source, joins, scope = self.from_clause(block.source, block.joins, scope)
        let, scope = self.bindings(block.let, scope, scope.row)
        where = self.optional(block.where, scope)
        row = [*scope.row, *(binding.variable for binding in let)]
        grouping, scope = self._grouping(block.grouping, scope, row)
        _refuse_duplicates([name for name, _ in block.windows], "window")
        windows: dict[str, t.Window] = {}
        for name, window in block.windows:
            windows[name] = complete_window(window, windows)
        scope = replace(scope, windows=windows, window_scope=scope)
        projection = self.projection(block.projection, scope)
        resolved = t.Block(projection, source, joins, let, where, grouping)
        columns = [term.expression for term in takewhile(_is_named, projection.terms)]
        order = self._order(order, scope.with_aliases(_result_names(block, resolved, scope)), columns)
        resolved = with_grouping(resolved, order)
        if resolved.grouping:
            order = order if resolved.grouping.keys else ()  # There is only one row.
            check_grouping(resolved, resolved.grouping, order, set(row))
        return resolved, order

    def from_clause(
        self, first: t.Source | None, joins: tuple[t.Join, ...], scope: Scope
    ) -> tuple[t.Source | None, tuple[t.Join, ...], Scope]:
        if first is None:
            return None, (), scope
        _refuse_duplicates([first.variable.name, *(join.source.variable.name for join in joins)], "alias")
        first = self.source(first, scope)
        scope = scope.with_term(first.variable)
        resolved = []
        for join in joins:
            if join.kind == "UNNEST":
                array = self.resolve(join.source.expression, scope)
                source = t.Source(array, self.fresh(join.source.variable.name))
                self.unnested.add(source.variable)
                self._note_copy(source)
            else:
                source = self.source(join.source, scope)
            scope = scope.with_term(source.variable)
            resolved.append(t.Join(join.kind, source, join.outer, self.optional(join.on, scope)))
            if join.kind == "NEST" and source.variable in self.documents:
                self.documents.remove(source.variable)
                self.nests.add(source.variable)
        return first, tuple(resolved), scope

    def source(self, source: t.Source, scope: Scope) -> t.Source:
        variable = self.fresh(source.variable.name)
        keyspace = self._keyspace_named_by(source, scope)
        expression: t.Expr
        if keyspace and keyspace.namespace != "system" and "*" in "".join(keyspace.path):
            source = structs.replace(source, expression=t.Keyspaces(tuple(self.names.matching(keyspace))))
        if isinstance(source.expression, t.Keyspaces):
            members = [each for each in source.expression.members if isinstance(each, t.Keyspace)]
            expression = t.Keyspaces(tuple(map(self.names.keyspace, members)))
            self.documents.add(variable)
        elif keyspace is None:
            expression = self.resolve(source.expression, scope)
        elif keyspace.namespace == "system":
            expression = keyspace
        else:
            expression = self.searches.keyspaces[variable] = self.stored(source, keyspace)
            self.documents.add(variable)
            if not source.explicit_alias:
                self._named_after_keyspace.add(variable)
        if source.keys and not isinstance(expression, t.Stored):
            raise invalid(f"USE KEYS and ON KEYS need one keyspace, and {variable.name} is not one.")
        keys = self.optional(source.keys, scope)
        resolved = structs.replace(source, expression=expression, variable=variable, keys=keys)
        self._note_copy(resolved)
        return resolved

    def stored(self, source: t.Source, keyspace: t.Keyspace) -> t.Stored:
        return self.names.keyspace(keyspace)

    def _note_copy(self, source: t.Source) -> None:
        match origin := source.expression:
            case t.Subquery(select) if (projection := t.first_block(select).projection).raw:
                origin = projection.terms[0].expression or origin
        if origin in self.documents or origin in self.nests or origin in self.copies:
            self.copies.add(source.variable)

    def keyspace_in(self, parameter: t.Parameter) -> t.Keyspace:
        text = self.names.parameter(parameter.name)
        problem = f"${parameter.name} must be the name of a keyspace, with backticks if it needs them."
        try:
            return parse_keyspace(text if isinstance(text, str) else "")
        except ParseError:
            raise QueryError(Code.INVALID_VALUE, problem) from None

    def _keyspace_named_by(self, source: t.Source, scope: Scope) -> t.Keyspace | None:
        match source.expression:
            case t.Keyspace() as keyspace:
                return keyspace
            case t.Parameter() as parameter if source.keys:
                return self.keyspace_in(parameter)
            case t.Identifier(name):
                path: tuple[str, ...] = (name,)
            case t.Field(t.Field(t.Identifier(name), scope_name), collection):
                path = (name, scope_name, collection)
            case t.Field(t.Identifier(name), collection) if name not in scope.meanings:
                return t.Keyspace((name, collection))
            case _:
                return None
        if name not in scope.meanings:
            return t.Keyspace(path)
        # `FROM orders` inside `FROM orders` names the keyspace again, and not the outer document.
        if scope.meanings[name] in self._named_after_keyspace and (len(path) == 1 or self._exists(path)):
            return t.Keyspace(path)
        return None

    def _exists(self, path: tuple[str, ...]) -> bool:
        try:
            self.names.keyspace(t.Keyspace(path))
        except QueryError:
            return False
        return True

    def bindings(
        self, bindings: tuple[t.Binding, ...], scope: Scope, taken: Sequence[t.Var]
    ) -> tuple[tuple[t.Binding, ...], Scope]:
        _refuse_duplicates([each.name for each in (*taken, *(b.variable for b in bindings))], "variable")
        resolved = []
        for binding in bindings:
            variable = self.fresh(binding.variable.name)
            resolved.append(t.Binding(variable, self.resolve(binding.expression, scope)))
            self.synonyms[variable] = self.synonyms.get(value := resolved[-1].expression, value)
            scope = scope.with_variable(variable.name, variable)
        return tuple(resolved), scope

    def _grouping(
        self, grouping: t.Grouping | None, scope: Scope, row: list[t.Var]
    ) -> tuple[t.Grouping | None, Scope]:
        grouped = replace(scope, aggregate_scope=scope)
        if grouping is None:
            return None, grouped
        keys = self.parts(grouping.keys, scope)
        aliases = {key.alias: key.expression for key in keys if key.alias and key.expression}
        grouped = grouped.with_aliases(aliases)
        members: tuple[t.Binding, ...] = ()
        if grouping.group_as:
            variable = self.fresh(grouping.group_as.name)
            members = (t.Binding(variable, t.Aggregate("array_agg", (object_of(row),))),)
            grouped = grouped.with_variable(variable.name, variable)
        letting, grouped = self.bindings(grouping.letting, grouped, [])
        having = self.optional(grouping.having, grouped)
        return t.Grouping(keys, None, members + letting, having), grouped

    def projection(self, projection: t.Projection, scope: Scope) -> t.Projection:
        unnamed = (f"${number}" for number in count(1))
        terms = []
        for term in projection.terms:
            if term.expression is None:
                terms.append(t.ResultTerm(object_of(scope.row), star=True))
            else:
                name = None if term.star else term.alias or t.implied_name(term.expression) or next(unnamed)
                terms.append(t.ResultTerm(self.resolve(term.expression, scope), name, term.star))
        _refuse_duplicates([term.alias for term in terms if term.alias], "result alias", Code.SYNTAX)
        exclude = (
            t.Literal(show(each)) if _is_path(each) else self.resolve(each, scope)
            for each in projection.exclude
        )
        return t.Projection(tuple(terms), projection.raw, projection.distinct, tuple(exclude))


def _is_named(term: t.ResultTerm) -> bool:
    return not term.star


def _result_names(written: t.Block, resolved: t.Block, scope: Scope) -> dict[str, t.Expr]:
    """The result names that ORDER BY can use: those given with AS, and any that can mean nothing else."""
    keys = {key.expression for key in resolved.grouping.keys} if resolved.grouping else None

    def is_field(name: str) -> bool:
        return scope.default is not None and (keys is None or t.Field(scope.default, name) in keys)

    return {
        term.alias: term.expression
        for given, term in zip(written.projection.terms, resolved.projection.terms, strict=True)
        if term.alias and term.expression
        if given.alias or not (term.alias in scope.meanings or is_field(term.alias))
    }


def _is_path(expression: t.Expr) -> bool:
    steps = ("[]", "[*]", "[:]", ".[]i")
    is_step = isinstance(expression, t.Operation) and expression.operator in steps
    return is_step or isinstance(expression, t.Identifier | t.Field)


def result_scope(select: t.Select, scope: Scope) -> Scope:
    """The scope of an ORDER BY that sees finished rows. A RAW row goes by the name of its term."""
    body = t.first_block(select)
    first = body.projection.terms[0]
    name = None
    if body.projection.raw and first.expression:
        name = first.alias or t.implied_name(first.expression)
    return scope.with_variable(name or "", t.RESULT).with_default(t.RESULT)


def _refuse_duplicates(names: list[str], what: str, code: Code = Code.DUPLICATE_ALIAS) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise QueryError(code, f"Duplicate {what} '{name}': give one of them another name with AS.")
        seen.add(name)
