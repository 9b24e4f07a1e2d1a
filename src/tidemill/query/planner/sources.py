"""Plans FROM, LET and WHERE. Joins mostly run as written, and each condition as early as it can."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from tidemill.query.operators.access import Scan
from tidemill.query.operators.base import Rows
from tidemill.query.operators.join import Join, Nest
from tidemill.query.operators.read import InOrder
from tidemill.query.operators.rows import OneRow, Slice
from tidemill.query.planner.joins import JoinPlanner
from tidemill.query.planner.terms import Term
from tidemill.query.syntax import tree as t

if TYPE_CHECKING:
    from tidemill.query.planner.queries import QueryPlanner


class SourcePlanner:
    """`users` are the clauses that will read the rows. The documents in `changed` will be written."""

    def __init__(
        self, queries: "QueryPlanner", block: t.Block, users: tuple[object, ...], changed: t.Var | None = None
    ) -> None:
        sources = [each for each in (block.source, *(join.source for join in block.joins)) if each]
        self.is_sorted = False
        self._queries, self._changed, self._final_users = queries, changed, users
        self._users = (
            *users,
            block.where,
            *(binding.expression for binding in block.let),
            *((source.expression, source.keys) for source in sources),
            *((join.on, join.source.variable if join.kind == "NEST" else None) for join in block.joins),
        )
        self._waiting = t.conjuncts(block.where)
        self._unbound = {each.variable for each in sources} | {each.variable for each in block.let}
        self._bound: set[t.Var] = set()
        self._block = self._better_way_round(block)

    def plan(self, order: tuple[t.SortTerm, ...] = (), wanted: Slice | None = None) -> Rows:
        """The order and the slice are only what would help. `is_sorted` tells whether the order was met."""
        block, queries = self._block, self._queries
        rows = self._first(self._term(block.source), order, wanted) if block.source else OneRow()
        for number, join in enumerate(block.joins):
            rows = self._join(rows, join, block.joins[number + 1 :])
        for binding in block.let:
            rows = queries.extended(rows, binding.variable, binding.expression)
            rows = queries.filtered(rows, self._bind(binding.variable))
        return queries.filtered(rows, self._waiting)

    def _term(self, source: t.Source) -> Term:
        return Term(self._queries, source, self._users, source.variable == self._changed)

    def _better_way_round(self, block: t.Block) -> t.Block:
        """Start from the second term, if the first would be scanned and can be looked up from there."""
        if not block.source or not block.joins or block.joins[0].kind != "JOIN" or block.joins[0].outer:
            return block
        join, first, second = block.joins[0], block.source, block.joins[0].source
        if first.variable in t.variables(second.expression, second.keys):
            return block
        conditions = t.conjuncts(join.on) + self._waiting

        def about(*sources: t.Source) -> list[t.Expr]:
            others = self._unbound - {source.variable for source in sources}
            return [each for each in conditions if not t.variables(each) & others]

        if not self._term(first).is_scanned(about(first)) or self._term(second).is_scanned(about(second)):
            return block
        paths = self._term(first).paths(about(first, second))
        if not paths.named_keys() and not paths.driven_by({second.variable}):
            return block
        return replace(block, source=second, joins=(replace(join, source=first), *block.joins[1:]))

    def _bind(self, variable: t.Var) -> list[t.Expr]:
        """Takes the conditions that can be tried once this variable has its value."""
        self._unbound.discard(variable)
        self._bound.add(variable)
        conditions, ready, self._waiting = self._waiting, list[t.Expr](), []
        for each in conditions:
            (self._waiting if t.variables(each) & self._unbound or t.is_volatile(each) else ready).append(
                each
            )
        return ready

    def _first(self, term: Term, order: tuple[t.SortTerm, ...], wanted: Slice | None) -> Rows:
        conditions = self._bind(term.source.variable)
        if not term.is_stored:
            return term.rows(conditions)
        paths = term.paths(conditions + self._unnested_from(term.source.variable))
        if order and not t.variables(order) & self._unbound and (access := paths.in_order(order)):
            self.is_sorted = True
            drops_no_rows = not (self._block.joins or self._waiting or self._block.projection.distinct)
            unsorted = term.read(paths.best(), conditions)
            fallback = self._queries.sorted(unsorted, order, wanted if drops_no_rows else None)
            return InOrder(term.layout, term.read(access, conditions), fallback)
        read = term.read(paths.best(limited=bool(wanted) and not order), conditions)
        return term.remembered(read, conditions) if isinstance(read.access, Scan) else read

    def _unnested_from(self, variable: t.Var) -> list[t.Expr]:
        """What UNNEST and WHERE say of a variable's arrays, in the form that array indexes answer."""
        facts: list[t.Expr] = []
        for join in self._block.joins:
            element, array = join.source.variable, join.source.expression
            if join.kind == "UNNEST" and not join.outer and t.variables(array) == {variable}:
                said = [each for each in self._waiting if t.variables(each) & self._unbound == {element}]
                if condition := t.conjunction(said + self._unnested_from(element)):
                    facts.append(t.Quantified("ANY", (t.Loop(element, array),), condition))
        return facts

    def _join(self, left: Rows, join: t.Join, following: tuple[t.Join, ...]) -> Rows:
        variable, earlier = join.source.variable, set(self._bound)
        after, conditions = self._bind(variable), t.conjuncts(join.on)
        if is_inner := not join.outer and join.kind != "NEST":
            after, conditions = [], conditions + after
        in_any_order = is_inner and not self.is_sorted
        later = (self._final_users, self._block.let, following, *conditions, *after, *self._waiting)
        planner = JoinPlanner(
            left.layout, earlier, self._term(join.source), conditions, in_any_order, self.is_sorted, later
        )
        matcher, right, remaining = planner.plan(is_unnest=join.kind == "UNNEST")
        condition, pair = t.conjunction(remaining), left.layout + right
        kernel = self._queries.compiler.rows_where(pair, condition) if condition else None
        nested = tuple(column for column in right if column in (variable, t.Meta(variable)))
        kind, layout = (Nest, left.layout + nested) if join.kind == "NEST" else (Join, pair)
        return self._queries.filtered(kind(layout, join.outer, kernel, left, matcher), after)
