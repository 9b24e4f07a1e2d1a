"""Makes plans for queries, writes and user functions, and keeps them while what they name stays the same."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from cachetools import FIFOCache

from tidemill.auth.access import Action
from tidemill.documents.catalog import Collection
from tidemill.query.columnar.rule import Handover
from tidemill.query.compiler.expressions import OPERATOR_FUNCTIONS
from tidemill.query.environment import Environment, StatementNames, UserFunction
from tidemill.query.functions import functions
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.on_loop import on_loop_bytes
from tidemill.query.operators.base import Results
from tidemill.query.operators.rows import Elements
from tidemill.query.planner.writes import Planner
from tidemill.query.request import Request
from tidemill.query.resolver.scope import Scope
from tidemill.query.resolver.writes import Resolver
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse_expression
from tidemill.query.syntax.statements import Change, Write
from tidemill.values.collation import type_name
from tidemill.values.json import Json

CACHED_PLANS = 1000
MAX_CACHED_CHARACTERS = 8000


@dataclass(slots=True)
class Plan:
    root: Results
    subqueries: list[Results]
    signature: Json
    needs: set[tuple[Action, tuple[str, ...]]]
    is_write: bool = False
    copies_values: bool = False
    """Whether what it writes may come from other documents."""
    parameters: tuple[t.Var, ...] = ()
    """For a user function: the variables that its arguments go in."""
    sorts_by: tuple[str, ...] = ()
    """The parameters that shape its ORDER BY, so that each of their values needs a plan of its own."""
    on_loop_bytes: int = 0
    """How much input it may take on the event loop."""
    fits_on_loop: bool = False
    """Whether its last run was quick, and took less than that."""
    handovers: Sequence[Handover] = ()
    views: Sequence[Collection] = ()
    """The materialized views that it may read."""

    def explain(self) -> Json:
        subqueries = [each.explain() for each in self.subqueries]
        return {"plan": self.root.explain()} | ({"~subqueries": subqueries} if subqueries else {})


def plan_statement(statement: t.Select | Write, names: StatementNames) -> Plan:
    resolver, planner = Resolver(names), Planner(names.environment.indexes_of)
    resolved: Write | t.Select
    if isinstance(statement, Write):
        resolved = resolver.write(statement)
        root, projection = planner.write(resolved), resolved.returning
    else:
        resolved = resolver.select(statement, Scope())
        root, projection = planner.select(resolved), t.first_block(resolved).projection
    subqueries, is_write = list(planner.subqueries.values()), isinstance(statement, Write)
    return Plan(
        root,
        subqueries,
        projection and _signature(projection),
        names.needs,
        is_write,
        copies_values=is_write and (bool(subqueries) or not isinstance(statement, Change)),
        on_loop_bytes=on_loop_bytes(resolved),
        handovers=planner.handovers,
        views=names.environment.views_read_by(resolved),
    )


def plan_function(function: UserFunction, names: StatementNames) -> Plan:
    """A plan whose one result is the function's value."""
    resolver, planner, scope = Resolver(names), Planner(names.environment.indexes_of), Scope()
    parameters = tuple(map(resolver.fresh, ("args",) if function.parameters is None else function.parameters))
    for variable in parameters:
        scope = scope.with_variable(variable.name, variable)
    names.arguments = dict.fromkeys(function.parameters or ()) | names.arguments
    body = resolver.resolve(parse_expression(function.body), scope)
    root = Elements(planner.compiler.scalar(t.ArrayOf((body,))))
    return Plan(
        root,
        list(planner.subqueries.values()),
        "json",
        names.needs,
        parameters=parameters,
        sorts_by=tuple(sorted(names.sorts_by)),
    )


def _signature(projection: t.Projection) -> Json:
    if projection.raw:
        return _type_of(projection.terms[0].expression)
    return {term.alias or "*": "*" if term.star else _type_of(term.expression) for term in projection.terms}


def _type_of(expression: t.Expr | None) -> str:
    match expression:
        case t.Literal(value):
            return type_name(value)
        case t.Call(name):
            return functions()[name].result_type
        case t.Operation(operator) if operator in OPERATOR_FUNCTIONS:
            return functions()[OPERATOR_FUNCTIONS[operator]].result_type
        case t.Operation(operator) if operator != ".[]i":
            return "boolean"
        case t.Quantified():
            return "boolean"
        case t.Aggregate(name) if name in AGGREGATES:
            return AGGREGATES[name].result_type
        case t.ArrayOf() | t.Subquery() | t.Comprehension("ARRAY"):
            return "array"
        case t.ObjectOf() | t.Meta() | t.Comprehension("OBJECT"):
            return "object"
    return "json"


class Plans:
    def __init__(self, environment: Environment) -> None:
        self._indexes, self._functions = environment.indexes, environment.functions
        self._plans = FIFOCache[Hashable, Plan](CACHED_PLANS)
        self._version = (0, 0)
        self._lock = threading.Lock()

    def _current(self) -> FIFOCache[Hashable, Plan]:
        # The version of the indexes also rises with each change of the catalog.
        with self._lock:
            if self._version != (version := (self._indexes.version, self._functions.version)):
                self._version, self._plans = version, FIFOCache(CACHED_PLANS)
            return self._plans

    def find(self, key: Hashable, request: Request) -> Plan | None:
        """A kept plan, once the request is found to have the rights that it needs."""
        plans = self._current()
        with self._lock:
            plan = plans.get(key)
        if plan:
            for action, path in plan.needs:
                request.require(action, *path)
        return plan

    def make(
        self, key: Hashable | None, names: StatementNames, make: Callable[[StatementNames], Plan]
    ) -> Plan:
        # Taken first, so that a plan made from definitions that change meanwhile is forgotten with them.
        plans = self._current()
        plan = make(names)
        if key is not None and not (names.depends_on_parameters or names.depends_on_caller):
            with self._lock:
                plans[key] = plan
        return plan
