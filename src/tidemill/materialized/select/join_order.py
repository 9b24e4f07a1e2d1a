"""Which term is the base, and in what order the others are joined to it."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from tidemill.materialized.select.analysis import conditions_of, match_for_join
from tidemill.query.syntax import tree as t


class Order(NamedTuple):
    joins: list[t.Join]  # the first is the base
    is_complete: bool  # whether each can be looked up from the earlier ones
    loose: int  # how many are found by a constant or a list of keys
    by_key: int  # how many are found by their key


def terms_of(block: t.Block) -> list[t.Join]:
    assert block.source is not None
    return [t.Join("JOIN", block.source), *block.joins]


def inner_conditions(block: t.Block) -> list[t.Expr]:
    """These may be tried in any order."""
    clauses = [*(join.on for join in block.joins if not join.outer), block.where]
    return [condition for clause in clauses for condition in conditions_of(clause)]


def choose_base(block: t.Block, size_of: Callable[[t.Stored], int]) -> str:
    """The "many" side, of which the view keeps no copy: it names the others' keys, or is the largest."""

    def merit(term: t.Join) -> tuple[bool, int, int, int]:
        order = order_from(block, term.source.variable.name)
        assert isinstance(term.source.expression, t.Stored)
        return order.is_complete, -order.loose, order.by_key, size_of(term.source.expression)

    return max(_movable(block), key=merit).source.variable.name


def order_from(block: t.Block, base: str) -> Order:
    movable, conditions = _movable(block), inner_conditions(block)
    variables = {term.source.variable for term in terms_of(block)} | {each.variable for each in block.let}
    joins = [term for term in movable if term.source.variable.name == base]
    loose = by_key = 0
    while waiting := [term for term in movable if term not in joins]:
        earlier, found = {join.source.variable for join in joins}, []
        for term in waiting:
            later = variables - earlier - {term.source.variable}
            usable = [each for each in conditions if not t.variables(each) & later]
            if match := match_for_join(usable, term.source.variable, earlier, t.variables):
                found.append((not (match.is_constant or match.is_list), match.is_by_key, term))
        if not found:
            break
        is_tied, is_by_key, term = max(found, key=lambda each: each[:2])
        joins.append(term)
        if not is_tied:
            loose += 1
        elif is_by_key:
            by_key += 1
    return Order(joins + waiting + terms_of(block)[len(movable) :], not waiting, loose, by_key)


def _movable(block: t.Block) -> list[t.Join]:
    def is_inner_keyspace(term: t.Join) -> bool:
        return not term.outer and isinstance(term.source.expression, t.Stored) and not term.source.keys

    return list(takewhile(is_inner_keyspace, terms_of(block)))
