"""Resolves a view's query, and refuses what could not be kept current.

A call of a user function becomes the function's body, so the rest of the view knows only built-in ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

from tidemill.materialized.select.analysis import refuse
from tidemill.materialized.select.groups import MAINTAINED
from tidemill.query.environment import UserFunction, locate
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import lookup
from tidemill.query.host import MAX_CALL_DEPTH
from tidemill.query.request import QueryContext
from tidemill.query.resolver.expressions import LANGUAGE_FUNCTIONS
from tidemill.query.resolver.queries import QueryResolver
from tidemill.query.resolver.scope import Scope
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse, parse_expression
from tidemill.values.collation import MISSING


@dataclass
class Names:
    """What the names in a view's query stand for."""

    context: QueryContext | None
    find_keyspace: Callable[[t.Keyspace], t.Stored]  # by its full name
    find_function: Callable[[tuple[str, ...]], UserFunction | None]  # the same

    def keyspace(self, keyspace: t.Keyspace, actions: object = ()) -> t.Stored:
        return self.find_keyspace(t.Keyspace(tuple(locate(keyspace, self.context)), "default"))

    def function(self, path: tuple[str, ...]) -> UserFunction | None:
        scoped = self.find_function((*self.context, *path)) if self.context and len(path) == 1 else None
        return scoped or self.find_function(tuple(filter(None, path)))

    def called(self, path: tuple[str, ...]) -> None:
        """The resolver asks this only of a function that does not exist."""

    def matching(self, pattern: t.Keyspace) -> NoReturn:
        refuse("a keyspace with * in its name", "its sources must be known when it is created")

    def parameter(self, name: str) -> NoReturn:
        refuse("a parameter", "it outlasts the request")

    def sort_word(self, parameter: t.Expr, default: str) -> NoReturn:
        self.parameter("")


class _Resolver(QueryResolver):
    names: Names

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._calls: list[tuple[UserFunction, list[t.Expr]]] = []  # under way, with their arguments
        # Equal calls must give equal trees, or a GROUP BY key would not be recognised among the results.
        self._bodies: dict[tuple[UserFunction, tuple[t.Expr, ...], int], t.Expr] = {}

    def resolve(self, expression: t.Expr, scope: Scope) -> t.Expr:
        if not isinstance(expression, t.UserCall) or not (function := self.names.function(expression.path)):
            return super().resolve(expression, scope)
        arguments = self.parts(expression.arguments, scope)
        if (call := (function, arguments, scope.loop_depth)) in self._bodies:
            return self._repeated(self._bodies[call])
        self._bodies[call] = self._body(function, arguments, scope)
        return self._bodies[call]

    def _body(self, function: UserFunction, arguments: tuple[t.Expr, ...], scope: Scope) -> t.Expr:
        name, parameters, callers = function.path[-1], function.parameters, self.names
        if any(function == caller for caller, _ in self._calls):
            refuse(f"the function {name}", "it calls itself")
        if len(self._calls) == MAX_CALL_DEPTH:
            refuse(f"the function {name}", f"it is nested more than {MAX_CALL_DEPTH} calls deep")
        if parameters is None:
            parameters, arguments = ("args",), (t.ArrayOf(arguments),)
        if len(arguments) != len(parameters):
            problem = f"{name} takes {len(parameters)} arguments, not {len(arguments)}."
            raise QueryError(Code.ARGUMENT_COUNT, problem)
        written = parse_expression(function.body)
        _check_deterministic(written, f", as the function {name} does")
        inside = Scope(
            dict(zip(parameters, arguments, strict=True)), scope.variables, loop_depth=scope.loop_depth
        )
        self.names = replace(callers, context=function.context)
        self._calls.append((function, list(arguments)))
        try:
            return self.resolve(written, inside)
        finally:
            self.names = callers
            self._calls.pop()

    def _about_row(self, name: str, arguments: tuple[t.Expr, ...]) -> t.Expr:
        """A function is given a document's value, without its metadata."""
        if self._calls and arguments[0] in self._calls[-1][1]:
            return t.Literal(MISSING)
        return super()._about_row(name, arguments)


def resolve(text: str, names: Names) -> t.Block:
    """Raises `QueryError` for what a view cannot use."""
    written = parse(text)
    assert isinstance(written, t.Select)
    _check_deterministic(written)
    select = _Resolver(names).select(written, Scope())
    while isinstance(select.body, t.Select) and select == t.Select(select.body):
        select = select.body
    if select.order or select.limit or select.offset:
        refuse("ORDER BY, LIMIT or OFFSET", "it is a collection, so put them in the query that reads it")
    if select.withs:
        refuse("WITH", "use LET, or make that query a view of its own")
    if not isinstance(block := select.body, t.Block):
        refuse("UNION, INTERSECT or EXCEPT", "make each side a view of its own")
    _check_block(block)
    return block


def _check_deterministic(written: t.Node, where: str = "") -> None:
    for node in t.walk(written, subqueries=True):
        if isinstance(node, t.Parameter):
            refuse(f"a parameter{where}", "it outlasts the request")
        if isinstance(node, t.Call) and not _is_deterministic(node.name.lower()):
            refuse(f"{node.name.upper()}(){where}", "its value can change while the documents stay the same")


def _is_deterministic(name: str) -> bool:
    if name in LANGUAGE_FUNCTIONS:
        return name in ("meta", "unnest_position")
    function = lookup(name)
    return function is None or function.deterministic


def _check_block(block: t.Block) -> None:
    if block.source is None or not isinstance(block.source.expression, t.Stored):
        refuse("a FROM clause that does not start with a collection", "make a subquery a view of its own")
    if any(join.kind == "NEST" for join in block.joins):
        refuse("NEST", "use JOIN with GROUP BY and ARRAY_AGG")
    for node in t.walk(block, subqueries=True):
        if isinstance(node, t.Keyspace):
            refuse("a system keyspace", "it has no feed of changes")
        if isinstance(node, t.Block) and node.source and node.source.keys:
            instead = "WHERE META().id IN ..." if node is block else "LEFT JOIN ... ON KEYS ..."
            refuse("USE KEYS on the first term of a FROM clause", f"write {instead}")
    for node in t.walk(block):
        if isinstance(node, t.Aggregate) and node.over:
            refuse("a window function", "one change could alter every row")
        if isinstance(node, t.Aggregate) and node.name not in MAINTAINED:
            refuse(node.name.upper(), "it keeps COUNT, COUNTN, SUM, AVG, MIN, MAX and ARRAY_AGG")
