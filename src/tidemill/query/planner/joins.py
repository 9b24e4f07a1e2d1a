"""Chooses how a join finds the rows of its right side."""

from dataclasses import dataclass
from typing import NamedTuple

from tidemill.query.compiler.layout import Layout, uses_of
from tidemill.query.operators.access import Scan
from tidemill.query.operators.index_scan import FETCH_COST
from tidemill.query.operators.join import Adaptive, Derived, HashTable, IndexLookup, KeyLookup, Matcher
from tidemill.query.operators.read import Read
from tidemill.query.planner.terms import Term, equalities
from tidemill.query.syntax import tree as t

SEARCH_COST = 40
"""How many documents a scan reads in the time of one index search."""


class Matching(NamedTuple):
    matcher: Matcher
    layout: Layout
    conditions: list[t.Expr]
    """Those that the matcher leaves to the join."""


@dataclass
class JoinPlanner:
    left: Layout
    earlier: set[t.Var]
    """The variables of the left side."""
    right: Term
    conditions: list[t.Expr]
    in_any_order: bool
    """Whether the matches of a left row may come apart, and out of the left side's order."""
    keeps_order: bool
    later: tuple[object, ...]
    """The clauses that will read the joined rows."""

    def __post_init__(self) -> None:
        self._source, self._compiler = self.right.source, self.right.queries.compiler

    def plan(self, is_unnest: bool) -> Matching:
        source = self._source
        if is_unnest or self._uses_left(source.expression):
            return self._derived(is_unnest)
        if source.keys and self._uses_left(source.keys):
            lookup = self._key_lookup(source.keys, repeats=True)
            return Matching(lookup, self.right.layout, self.conditions)
        steady = [each for each in self.conditions if not t.is_volatile(each)]
        rows = self.right.rows([each for each in steady if not self._uses_left(each)])
        equal = equalities(steady, source.variable, self.earlier)
        own, others = ([sides[number] for sides in equal.values()] for number in (0, 1))
        unproven = (each for each in self.conditions if each not in equal)
        remaining = [each for each in unproven if self._uses_left(each) or t.is_volatile(each)]
        left_keys = self._compiler.keys(self.left, others, probing=True)
        table = HashTable(
            left_keys, self._compiler.keys(rows.layout, own), rows, self.in_any_order, self.keeps_order
        )
        if not self.right.is_stored or source.keys:
            return Matching(table, rows.layout, remaining)
        assert isinstance(rows, Read)
        paths = self.right.paths(steady)
        if (keys := paths.named_keys()) and self._uses_left(*keys):
            flat = t.Call("array_flatten", (t.ArrayOf(tuple(keys)), t.Literal(1)))
            lookup = self._key_lookup(keys[0] if len(keys) == 1 else flat, repeats=False)
            adaptive = Adaptive(lookup.access, FETCH_COST if own else 0, lookup, table)
            return Matching(adaptive, rows.layout, self.conditions)
        if scan := paths.driven_by(self.earlier):
            used = tuple({reference for reference, owner in t.references(*steady) if owner in self.earlier})
            search = IndexLookup(used, self._compiler.values(self.left, t.ArrayOf(used)), scan, rows, table)
            return Matching(Adaptive(scan, SEARCH_COST if own else 0, search, table), rows.layout, remaining)
        return Matching(table, rows.layout, remaining)

    def _uses_left(self, *expressions: t.Expr) -> bool:
        return not self.earlier.isdisjoint(t.variables(*expressions))

    def _derived(self, is_unnest: bool) -> Matching:
        variable = self._source.variable
        position = t.Field(t.Meta(variable), "position")
        numbered = position in (reference for reference, _ in t.references(*self.right.users))
        array, read_later = self._source.expression, uses_of(self.left, *t.children(self.later))
        spent = {self.left.index(column) for column in uses_of(self.left, array) if column not in read_later}
        derived = Derived(self._compiler.values(self.left, array), is_unnest, numbered, spent)
        return Matching(derived, (variable, position) if numbered else (variable,), self.conditions)

    def _key_lookup(self, keys: t.Expr, repeats: bool) -> KeyLookup:
        keyspace, validate = self._source.expression, self._source.validate_keys
        assert isinstance(keyspace, t.Stored)
        given = self._compiler.values(self.left, keys)
        return KeyLookup(self.right.layout, given, Scan(keyspace), validate, repeats)
