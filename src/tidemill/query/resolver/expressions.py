"""Resolves the names in expressions, and checks calls against the tables of functions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count, islice
from typing import TypeVar, cast

from msgspec import structs

from tidemill.query import text_search
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.functions import lookup
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.resolver.scope import LOOP_SERIAL, OUT_OF_REACH, Names, Scope
from tidemill.query.syntax import tree as t
from tidemill.values.collation import MISSING

WINDOW_FUNCTIONS = {
    **dict.fromkeys(("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"), (0, 0)),
    **dict.fromkeys(("ntile", "ratio_to_report", "first_value", "last_value"), (1, 1)),
    **dict.fromkeys(("lag", "lead"), (1, 3)),
    "nth_value": (2, 2),
}
"""The least and most arguments of the functions that exist only with OVER."""

LANGUAGE_FUNCTIONS = ("meta", "unnest_position", "evaluate", *text_search.FUNCTIONS)
"""Functions that need more than the values of their arguments."""

MAX_REPEATED_PARTS = 200_000
"""How much aliases and named windows may add to a statement, since each use stands for a copy."""

META_OF_LOOP = "META() of a loop variable, unless the loop is an expression over a NEST of a keyspace,"

T = TypeVar("T")


def invalid(message: str) -> QueryError:
    return QueryError(Code.SYNTAX, message)


def is_volatile_builtin(name: str) -> bool:
    """The NOW functions are not deterministic, but keep one value for a whole statement."""
    name = name.lower()
    function = lookup(name)
    return name == "evaluate" or bool(function and not function.deterministic and not name.startswith("now_"))


class ExpressionResolver(ABC):
    def __init__(self, names: Names) -> None:
        self.names = names
        self.documents: set[t.Var] = set()
        self.unnested: set[t.Var] = set()
        self.nests: set[t.Var] = set()
        self.copies: set[t.Var] = set()
        """Variables that hold documents without their metadata."""
        self.synonyms: dict[t.Expr, t.Expr] = {}
        """What each LET variable stands for."""
        self.searches = text_search.Searches()
        self._serials = count(1)
        self._spare_parts = MAX_REPEATED_PARTS

    @abstractmethod
    def select(self, select: t.Select, scope: Scope) -> t.Select: ...

    def fresh(self, name: str) -> t.Var:
        return t.Var(name, next(self._serials))

    def parts(self, node: T, scope: Scope) -> T:
        """Resolve the expressions below a node, or in a tuple."""

        def part(child: t.Node) -> t.Node:
            if isinstance(child, t.Expr):
                return self.resolve(child, scope)
            return self.parts(self._settled(child) if isinstance(child, t.OpenSortTerm) else child, scope)

        return t.map_children(node, part)

    def _settled(self, term: t.OpenSortTerm) -> t.SortTerm:
        def says(parameter: t.Parameter | t.Identifier, yes: str, no: str) -> bool:
            word = self.names.sort_word(parameter, default=no)
            if word not in (yes, no):
                raise QueryError(Code.INVALID_VALUE, f'${parameter.name} must be "{yes}" or "{no}".')
            return word == yes

        descending = says(term.direction, "desc", "asc") if term.direction else term.descending
        nulls_first = says(term.nulls, "first", "last") if term.nulls else term.nulls_first
        return t.SortTerm(term.expression, descending, nulls_first)

    def optional(self, expression: t.Expr | None, scope: Scope) -> t.Expr | None:
        return expression and self.resolve(expression, scope)

    def resolve(self, expression: t.Expr, scope: Scope) -> t.Expr:
        match expression:
            case t.Literal() | t.Parameter():
                return expression
            case t.Identifier(name) if name in scope.meanings:
                if scope.meanings[name] is OUT_OF_REACH:
                    raise invalid(
                        f"Cannot use {name} here: an aggregate cannot see the variable of a loop around it, "
                        "nor a subquery the alias of an aggregate."
                    )
                meaning = scope.meanings[name]
                return meaning if isinstance(meaning, t.Var) else self._repeated(meaning)
            case t.Identifier(name, ignore_case):
                owner = _default(scope, f"field '{name}'")
                return t.operation(".[]i", owner, t.Literal(name)) if ignore_case else t.Field(owner, name)
            case t.Field(base, name):
                return t.Field(self.resolve(base, scope), name)
            case t.Self():
                return object_of(scope.row) if scope.row else _default(scope, "SELF")
            case t.Call():
                return self._call(expression, scope)
            case t.UserCall(path, arguments):
                if (called := self.names.called(path)) is None:
                    raise invalid(
                        f"Invalid function {'.'.join(filter(None, path))}: there is none by that name."
                    )
                full_name, is_volatile = called
                return t.UserCall(full_name, self.parts(arguments, scope), self._occurrence(is_volatile))
            case t.Aggregate():
                return self._aggregate(expression, scope)
            case t.Quantified() | t.Comprehension():
                loops, inner = self.loops(expression.loops, scope)
                body = self.parts(structs.replace(expression, loops=()), inner)
                return self._with_nested_meta(structs.replace(body, loops=loops))
            case t.Operation("EXISTS", (t.Subquery(select),)) if select.limit is None:
                return t.operation(
                    "EXISTS", self.subquery(structs.replace(select, limit=t.Literal(1)), scope)
                )
            case t.Subquery(select):
                return self.subquery(select, scope)
        return self.parts(expression, scope)

    def _repeated(self, node: T) -> T:
        self._spare_parts -= sum(1 for _ in islice(t.walk(node, subqueries=True), self._spare_parts + 1))
        if self._spare_parts < 0:
            raise invalid(f"Aliases and named windows may stand for {MAX_REPEATED_PARTS:,} parts in all.")
        return node

    def subquery(self, select: t.Select, scope: Scope) -> t.Subquery:
        resolved = self.select(select, scope.nested())
        used = (reference for reference, variable in t.references(resolved) if variable in scope.variables)
        return t.Subquery(resolved, tuple(dict.fromkeys(used)))

    def loops(self, loops: tuple[t.Loop, ...], scope: Scope) -> tuple[tuple[t.Loop, ...], Scope]:
        inner = scope

        def declare(written: t.Var) -> t.Var:
            nonlocal inner
            inner = inner.with_loop_variable(written.name)
            return cast(t.Var, inner.meanings[written.name])

        resolved = tuple(
            t.Loop(
                declare(loop.variable),
                self.resolve(loop.collection, scope),
                loop.position and declare(loop.position),
                loop.within,
            )
            for loop in loops
        )
        return resolved, inner

    def _call(self, call: t.Call, scope: Scope) -> t.Expr:
        name = call.name.lower()
        if name in AGGREGATES or name in WINDOW_FUNCTIONS:
            return self._aggregate(t.Aggregate(name, call.arguments), scope)
        if name in ("meta", "unnest_position"):
            _check_count(name, call.arguments, 0 if name == "meta" else 1, 1)
            return self._about_row(name, self.parts(call.arguments, scope) or (_default(scope, "META()"),))
        if name in text_search.FUNCTIONS:
            _check_count(name, call.arguments, *text_search.FUNCTIONS[name])
            if name == "search":
                return self.searches.search(*self.parts(call.arguments, scope))
            return self.searches.about_hit(name, call.arguments, scope.variables)
        if name == "evaluate":
            _check_count(name, call.arguments, 1, 2)
            return t.Evaluate(self.parts(call.arguments, scope))
        if (function := lookup(name)) is None:
            return self.resolve(t.UserCall((call.name,), call.arguments), scope)
        _check_count(name, call.arguments, function.min_args, function.max_args)
        occurrence = self._occurrence(is_volatile_builtin(name))
        return t.Call(function.name, self.parts(call.arguments, scope), occurrence)

    def _occurrence(self, is_volatile: bool) -> int:
        return next(self._serials) if is_volatile else 0

    def _about_row(self, name: str, arguments: tuple[t.Expr, ...]) -> t.Expr:
        match self.synonyms.get(arguments[0], arguments[0]):
            case t.Var() as variable if name == "meta" and variable in self.documents:
                return t.Meta(variable)
            case t.Var() as variable if name != "meta" and variable in self.unnested:
                return t.Field(t.Meta(variable), "position")
            case t.Var(serial=serial) as variable if name == "meta" and serial == LOOP_SERIAL:
                return t.Meta(variable)  # `_with_nested_meta` settles it.
            case t.Var(serial=serial) if serial == LOOP_SERIAL:
                raise unsupported("UNNEST_POSITION() of a loop variable")
            case t.Var() as variable if name == "meta" and variable in self.copies:
                raise unsupported(f"META() of {variable.name}, which holds only a document's value,")
        return t.Literal(MISSING)

    def _with_nested_meta(self, loop: t.Quantified | t.Comprehension) -> t.Expr:
        """For META() of a variable that loops over a NEST, a twin loops over the array of their metadata."""
        wanted = {node.variable for node in t.walk(loop) if isinstance(node, t.Meta)}
        for each in loop.loops:
            if each.variable in wanted:
                if not isinstance(each.collection, t.Var) or each.collection not in self.nests or each.within:
                    raise unsupported(META_OF_LOOP)
                twin = t.Var(f"meta_{each.variable.name}", LOOP_SERIAL)
                loop = t.substitute(loop, {t.Meta(each.variable): twin})
                loop = structs.replace(loop, loops=(*loop.loops, t.Loop(twin, t.Meta(each.collection))))
        return loop

    def _aggregate(self, call: t.Aggregate, scope: Scope) -> t.Expr:
        name = call.name.upper()
        if call.name in AGGREGATES:
            _check_count(name, call.arguments, 0 if call.name == "count" else 1, 1)
        elif call.name not in WINDOW_FUNCTIONS:
            raise invalid(f"{name} is neither an aggregate nor a window function.")
        elif call.over is None or call.distinct or call.filter:
            raise invalid(f"{name} needs an OVER clause, and takes neither DISTINCT nor FILTER.")
        else:
            _check_count(name, call.arguments, *WINDOW_FUNCTIONS[call.name])
        if call.over is None:
            if scope.aggregate_scope is None:
                raise invalid(f"The aggregate {name} is not allowed here.")
            return self.parts(call, scope.aggregate_scope)
        if scope.window_scope is None:
            raise invalid(f"The window function {name} is not allowed here.")
        self._repeated(scope.windows.get(call.over.base or ""))
        call = structs.replace(call, over=complete_window(call.over, scope.windows))
        resolved = self.parts(call, scope.window_scope)
        if resolved.over and not t.variables(resolved.over.frame).isdisjoint(scope.row):
            raise invalid("A window frame's distance cannot depend on the row.")
        return resolved


def object_of(variables: Sequence[t.Var]) -> t.Expr:
    return t.ObjectOf(tuple((t.Literal(variable.name), variable) for variable in variables))


def complete_window(window: t.Window, named: dict[str, t.Window]) -> t.Window:
    """Fill in what a window takes from the named window that it builds on."""
    if window.base is not None:
        if (base := named.get(window.base)) is None:
            raise invalid(f"There is no window named {window.base}.")
        if window.partition or (window.order and base.order) or (window.frame and base.frame):
            raise invalid(f"A window that builds on {window.base} cannot replace its clauses.")
        window = t.Window(None, base.partition, window.order or base.order, window.frame or base.frame)
    frame = window.frame
    if (
        frame
        and frame.unit == "RANGE"
        and (frame.start.distance or frame.end.distance)
        and len(window.order) != 1
    ):
        raise invalid("A RANGE frame with a distance needs exactly one ORDER BY term.")
    return window


def _default(scope: Scope, what: str) -> t.Var:
    if scope.default is None:
        raise invalid(f"Ambiguous reference to {what}: put the alias of its FROM term before it.")
    return scope.default


def _check_count(name: str, arguments: tuple[t.Expr, ...], least: int, most: int | None) -> None:
    if len(arguments) < least or (most is not None and len(arguments) > most):
        allowed = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise invalid(f"Number of arguments to function {name.upper()} must be {allowed}.")
