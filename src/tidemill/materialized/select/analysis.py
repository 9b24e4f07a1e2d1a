"""Whether a query can be kept current, and how its conditions find the rows of a joined keyspace."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from msgspec.structs import replace

from tidemill.materialized.select.groups import MAINTAINED
from tidemill.query.compiler.layout import key_of
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import lookup
from tidemill.query.planner.terms import equalities
from tidemill.query.resolver.expressions import LANGUAGE_FUNCTIONS
from tidemill.query.resolver.queries import QueryResolver
from tidemill.query.resolver.scope import Scope
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.parser import parse

NEAREST_FORM = "(SELECT ... FROM ranges r WHERE r.low <= value ORDER BY r.low DESC LIMIT 1)"


def refuse(what: str, why: str) -> NoReturn:
    raise _refusal(what, why)


def _refusal(what: str, why: str) -> QueryError:
    return QueryError(Code.SEMANTICS, f"A materialized view cannot use {what}: {why}.")


@dataclass
class _Names:
    find: Callable[[t.Keyspace], t.Stored]

    def keyspace(self, keyspace: t.Keyspace, actions: object = ()) -> t.Stored:
        return self.find(keyspace)

    def matching(self, pattern: t.Keyspace) -> NoReturn:
        refuse("a keyspace with * in its name", "its sources must be known when it is created")

    def called(self, path: tuple[str, ...]) -> NoReturn:
        refuse(f"the function {path[-1]}, which is not built in", "it could be redefined under the view")

    def parameter(self, name: str) -> NoReturn:
        refuse("a parameter", "it outlasts the request")

    def sort_word(self, parameter: t.Expr, default: str) -> NoReturn:
        self.parameter("")


def resolve(text: str, find: Callable[[t.Keyspace], t.Stored]) -> t.Block:
    """The query with its names resolved. Raises `QueryError` for what a view cannot use."""
    written, names = parse(text), _Names(find)
    assert isinstance(written, t.Select)
    for node in t.walk(written, subqueries=True):
        if isinstance(node, t.Parameter):
            names.parameter(node.name)
        if isinstance(node, t.Call) and not _is_deterministic(node.name.lower()):
            refuse(f"{node.name.upper()}()", "its value can change while the documents stay the same")
    select = QueryResolver(names).select(written, Scope())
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
        if isinstance(node, t.Source) and node.keys:
            refuse("USE KEYS or ON KEYS", "write JOIN ... ON META(alias).id = ...")
    for node in t.walk(block):
        if isinstance(node, t.Aggregate) and node.over:
            refuse("a window function", "one change could alter every row")
        if isinstance(node, t.Aggregate) and node.name not in MAINTAINED:
            refuse(node.name.upper(), "it keeps COUNT, COUNTN, SUM, AVG, MIN, MAX and ARRAY_AGG")


@dataclass
class Match:
    """How a value from the rows so far finds a keyspace's documents."""

    value: t.Expr
    bounds: list[t.Expr]  # of a document: what equals the value, or its near and far bounds
    is_by_key: bool = False
    is_range: bool = False
    is_mirrored: bool = False
    excludes: list[bool] = field(default_factory=list)  # whether each bound is strict
    used: list[t.Expr] = field(default_factory=list)  # the conditions that this vouches for


def conditions_of(condition: t.Expr | None) -> list[t.Expr]:
    """Its conjuncts, with BETWEEN as two."""
    found = []
    for each in t.conjuncts(condition):
        if isinstance(each, t.Operation) and each.operator == "BETWEEN":
            found += t.conjuncts(t.between(*each.operands))
        else:
            found.append(each)
    return found


def match_for_join(
    conditions: list[t.Expr], variable: t.Var, earlier: set[t.Var], origin: Callable[[t.Expr], object]
) -> Match | None:
    """`origin` tells which documents an expression comes from. One value must come from one, to be traced."""
    equal = equalities(conditions, variable, earlier)
    for condition, (own, value) in equal.items():
        if own == key_of(variable):
            return Match(value, [own], is_by_key=True, used=[condition])
    if equal:
        first = origin(next(iter(equal.values()))[1])
        used = [condition for condition, (_, value) in equal.items() if origin(value) == first]
        owns, values = zip(*map(equal.__getitem__, used), strict=True)
        if len(used) == 1:
            return Match(values[0], [owns[0]], used=used)
        return Match(t.ArrayOf(values), [t.ArrayOf(owns)], used=used)
    for low in _bounds(conditions, variable, earlier):
        if not low.is_mirrored and (both := _with_far_bound(low, conditions, variable, earlier)):
            return both
    return None


def match_for_nearest(subquery: t.Subquery, earlier: set[t.Var]) -> tuple[t.Block, Match]:
    select, block = subquery.select, t.first_block(subquery.select)
    assert block.source is not None
    variable, conditions = block.source.variable, conditions_of(block.where)
    is_plain = select.body == t.Block(block.projection, block.source, where=block.where) and not select.withs
    if is_plain and len(select.order) == 1 and select.limit == t.Literal(1) and not select.offset:
        [order] = select.order
        for near in _bounds(conditions, variable, earlier):
            if near.bounds == [order.expression] and near.is_mirrored != order.descending:
                match = _with_far_bound(near, conditions, variable, earlier) or near
                others = [each for each in conditions if each not in match.used]
                if t.variables(*subquery.captures) <= earlier and not t.variables(*others) & earlier:
                    return block, match
    raise unsupported_subquery()


def unsupported_subquery() -> QueryError:
    return _refusal("this subquery of a keyspace", f"write a JOIN, or the look-up {NEAREST_FORM}")


def _bounds(conditions: list[t.Expr], variable: t.Var, earlier: set[t.Var]) -> Iterator[Match]:
    """Each `<` and `<=` between the document and the rows so far."""
    for condition in conditions:
        if isinstance(condition, t.Operation) and condition.operator in ("<", "<="):
            for own, value in equalities([replace(condition, operator="=")], variable, earlier).values():
                is_mirrored, excludes = own is condition.operands[1], [condition.operator == "<"]
                yield Match(value, [own], False, True, is_mirrored, excludes, [condition])


def _with_far_bound(
    near: Match, conditions: list[t.Expr], variable: t.Var, earlier: set[t.Var]
) -> Match | None:
    for far in _bounds(conditions, variable, earlier):
        if far.value == near.value and far.is_mirrored != near.is_mirrored:
            bounds, excludes = near.bounds + far.bounds, near.excludes + far.excludes
            return Match(near.value, bounds, False, True, near.is_mirrored, excludes, near.used + far.used)
    return None
