"""How a query's conditions find the rows of a joined keyspace."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from msgspec.structs import replace

from tidemill.query.compiler.layout import key_of
from tidemill.query.errors import Code, QueryError
from tidemill.query.planner.terms import equalities
from tidemill.query.syntax import tree as t

NEAREST_FORM = "(SELECT ... FROM ranges r WHERE r.low <= value ORDER BY r.low DESC LIMIT 1)"


def refuse(what: str, why: str) -> NoReturn:
    raise _refusal(what, why)


def _refusal(what: str, why: str) -> QueryError:
    return QueryError(Code.SEMANTICS, f"A materialized view cannot use {what}: {why}.")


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
    is_list: bool = False  # the value may be an array of keys

    @property
    def is_constant(self) -> bool:
        return not t.variables(self.value)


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
    return _match_in_list(conditions, variable, earlier) or _match_of_constant(conditions, variable)


def _match_in_list(conditions: list[t.Expr], variable: t.Var, earlier: set[t.Var]) -> Match | None:
    for condition in conditions:
        match condition:
            case t.Operation("IN", (own, keys)) if own == key_of(variable):
                if (used := t.variables(keys)) & earlier and variable not in used:
                    value = t.Call("array_distinct", (keys,))
                    return Match(value, [own], is_by_key=True, used=[condition], is_list=True)
    return None


def _match_of_constant(conditions: list[t.Expr], variable: t.Var) -> Match | None:
    """As a row of settings is joined: every row so far finds the same documents."""
    found = [
        Match(value, [own], is_by_key=own == key_of(variable), used=[condition])
        for condition in conditions
        if isinstance(condition, t.Operation) and condition.operator == "="
        for own, value in (condition.operands, condition.operands[::-1])
        if t.variables(own) == {variable} and not t.variables(value)
    ]
    return max(found, key=lambda match: match.is_by_key, default=None)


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
