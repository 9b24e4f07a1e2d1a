"""Plans FROM, LET and WHERE. Joins mostly run as written, and each condition as early as it can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from tidemill.indexes.index import Index
from tidemill.query.compiler.kernels import Compiler
from tidemill.query.compiler.layout import Layout, Version, document_layout
from tidemill.query.operators import join as joins
from tidemill.query.operators.base import Results, Rows
from tidemill.query.operators.index_scan import FETCH_COST
from tidemill.query.operators.read import Access, InOrder, Read, Remembered, Scan
from tidemill.query.operators.rows import Alias, Elements, OneRow, Slice
from tidemill.query.planner.access import AccessPlanner, is_volatile
from tidemill.query.syntax import tree as t

SEARCH_COST = 40
"""How many documents a scan reads in the time of one index search."""


class Queries(Protocol):
    compiler: Compiler
    indexes_of: Callable[[t.Stored], Sequence[Index]]

    def select(self, select: t.Select) -> Results: ...

    def sorted(self, rows: Rows, order: tuple[t.SortTerm, ...], keeping: Slice | None) -> Rows: ...

    def filtered(self, rows: Rows, conditions: list[t.Expr]) -> Rows: ...

    def extended(self, rows: Rows, column: t.Expr, expression: t.Expr) -> Rows: ...


@dataclass
class SourcePlanner:
    """`users` are the clauses that will read the rows. The documents in `changed` will be written."""

    queries: Queries
    block: t.Block
    users: tuple[object, ...]
    changed: t.Var | None = None
    is_sorted: bool = False
    _waiting: list[t.Expr] = field(default_factory=list)
    _unbound: set[t.Var] = field(default_factory=set)
    _bound: set[t.Var] = field(default_factory=set)

    def plan(self, order: tuple[t.SortTerm, ...] = (), wanted: Slice | None = None) -> Rows:
        """The order and the slice are only what would help. `is_sorted` tells whether the order was met."""
        block = self.block = self._better_way_round(self.block)
        sources = [each for each in (block.source, *(join.source for join in block.joins)) if each]
        self.users += (
            block.where,
            *(binding.expression for binding in block.let),
            *((source.expression, source.keys) for source in sources),
            *((join.on, join.source.variable if join.kind == "NEST" else None) for join in block.joins),
        )
        self._waiting = t.conjuncts(block.where)
        self._unbound = {each.variable for each in sources} | {each.variable for each in block.let}
        rows = self._first(block.source, order, wanted) if block.source else OneRow()
        for join in block.joins:
            rows = self._join(rows, join)
        for binding in block.let:
            rows = self.queries.extended(rows, binding.variable, binding.expression)
            rows = self.queries.filtered(rows, self._bind(binding.variable))
        return self.queries.filtered(rows, self._waiting)

    def _better_way_round(self, block: t.Block) -> t.Block:
        """Start from the second term, if the first would be scanned and can be looked up from there."""
        first, join = block.source, next(iter(block.joins), None)
        if not (
            first
            and join
            and join.kind == "JOIN"
            and not join.outer
            and isinstance(first.expression, t.Stored)
        ):
            return block
        second = join.source
        if first.keys or first.variable in t.variables(second.expression, second.keys):
            return block
        later = {each.source.variable for each in block.joins[1:]} | {each.variable for each in block.let}
        both = [
            each for each in t.conjuncts(join.on) + t.conjuncts(block.where) if not t.variables(each) & later
        ]

        def is_scanned(source: t.Source, other: t.Source) -> bool:
            alone = [each for each in both if other.variable not in t.variables(each)]
            return isinstance(source.expression, t.Stored) and isinstance(
                self._paths(source, alone).best(), Scan
            )

        paths = self._paths(first, both)
        if (
            is_scanned(first, second)
            and not is_scanned(second, first)
            and (paths.named_keys() or paths.driven_by({second.variable}))
        ):
            return replace(block, source=second, joins=(replace(join, source=first), *block.joins[1:]))
        return block

    def _bind(self, variable: t.Var) -> list[t.Expr]:
        """Takes the conditions that can be tried once this variable has its value."""
        self._unbound.discard(variable)
        self._bound.add(variable)
        ready = [
            each for each in self._waiting if not t.variables(each) & self._unbound and not is_volatile(each)
        ]
        self._waiting = [each for each in self._waiting if each not in ready]
        return ready

    def _first(self, source: t.Source, order: tuple[t.SortTerm, ...], wanted: Slice | None) -> Rows:
        conditions = self._bind(source.variable)
        if not isinstance(source.expression, t.Stored):
            return self._values(source, conditions)
        paths = self._paths(source, conditions + self._unnested_from(source.variable))
        if order and wanted and not t.variables(order) & self._unbound and (access := paths.in_order(order)):
            self.is_sorted = True
            is_last_step = not (self.block.joins or self._waiting or self.block.projection.distinct)
            unsorted = self._read(source, paths.best(), conditions)
            fallback = self.queries.sorted(unsorted, order, wanted if is_last_step else None)
            return InOrder(unsorted.layout, self._read(source, access, conditions), fallback)
        read = self._read(source, paths.best(limited=bool(wanted) and not order), conditions)
        return self._remembered(read, source, conditions) if isinstance(read.access, Scan) else read

    def _unnested_from(self, variable: t.Var) -> list[t.Expr]:
        """What UNNEST and WHERE say of a variable's arrays, in the form that array indexes answer."""
        facts: list[t.Expr] = []
        for join in self.block.joins:
            element = join.source.variable
            if join.kind == "UNNEST" and not join.outer and t.variables(join.source.expression) == {variable}:
                said = [each for each in self._waiting if t.variables(each) & self._unbound == {element}]
                if condition := t.conjunction(said + self._unnested_from(element)):
                    facts.append(t.Quantified("ANY", (t.Loop(element, join.source.expression),), condition))
        return facts

    def _remembered(self, read: Read, source: t.Source, conditions: list[t.Expr]) -> Rows:
        """A subquery that would scan again for each outer row hashes the keyspace instead."""
        outer = {each for each in t.variables(*conditions) if each != source.variable}
        own, others = _equalities(conditions, source.variable, outer)
        if not own:
            return read
        compiler, everything = (
            self.queries.compiler,
            [each for each in conditions if not t.variables(each) & outer],
        )
        recheck = compiler.rows_where(read.layout, t.Operation("AND", tuple(conditions)))
        whole = self._read(source, read.access, everything)
        return Remembered(
            read.layout,
            read,
            whole,
            compiler.keys(read.layout, own),
            compiler.keys((), others, True),
            recheck,
        )

    def _paths(self, source: t.Source, conditions: list[t.Expr]) -> AccessPlanner:
        keyspace = source.expression
        assert isinstance(keyspace, t.Stored)
        return AccessPlanner(
            self.queries.compiler,
            source,
            keyspace,
            self.queries.indexes_of(keyspace),
            conditions,
            source.variable == self.changed,
        )

    def _layout(self, source: t.Source) -> Layout:
        variable = source.variable
        return document_layout(variable, *self.users) + (
            (Version(variable),) if variable == self.changed else ()
        )

    def _read(self, source: t.Source, access: Access, conditions: list[t.Expr]) -> Read:
        layout, condition, compiler = self._layout(source), t.conjunction(conditions), self.queries.compiler
        if condition is None:
            return Read(layout, access, None, None)
        if isinstance(access, Scan) and (source.variable in layout or source.variable == self.changed):
            screen = document_layout(source.variable, condition)
            if source.variable not in screen:
                return Read(layout, access, compiler.positions_where(screen, condition), screen)
        return Read(layout, access, compiler.rows_where(layout, condition), None)

    def _values(self, source: t.Source, conditions: list[t.Expr]) -> Rows:
        if isinstance(source.expression, t.Subquery):
            values = self.queries.select(source.expression.select)
        else:
            values = Elements(self.queries.compiler.scalar(source.expression))
        return self.queries.filtered(Alias((source.variable,), values), conditions)

    def _join(self, left: Rows, join: t.Join) -> Rows:
        variable, earlier = join.source.variable, set(self._bound)
        after, conditions = self._bind(variable), t.conjuncts(join.on)
        if not join.outer and join.kind != "NEST":
            after, conditions = [], conditions + after
        matcher, right, remaining = self._matcher(left.layout, join, conditions, earlier)
        condition = t.conjunction(remaining)
        kernel = self.queries.compiler.rows_where(left.layout + right, condition) if condition else None
        if join.kind == "NEST":
            return self.queries.filtered(
                joins.Nest((*left.layout, variable), join.outer, kernel, left, matcher), after
            )
        return self.queries.filtered(
            joins.Join(left.layout + right, join.outer, kernel, left, matcher), after
        )

    def _matcher(
        self, left: Layout, join: t.Join, conditions: list[t.Expr], earlier: set[t.Var]
    ) -> tuple[joins.Matcher, Layout, list[t.Expr]]:
        """The matcher, the layout of its rows, and the conditions that it leaves to the join."""
        source, compiler = join.source, self.queries.compiler
        variable, keyspace = source.variable, source.expression
        if join.kind == "UNNEST" or t.variables(source.expression) & earlier:
            position = t.Field(t.Meta(variable), "position")
            numbered = any(reference == position for reference, _ in t.references(*self.users))
            derived = joins.Derived(compiler.values(left, source.expression), join.kind == "UNNEST", numbered)
            return derived, (variable, position) if numbered else (variable,), conditions
        if isinstance(keyspace, t.Stored) and source.keys and t.variables(source.keys) & earlier:
            layout, given = self._layout(source), compiler.values(left, source.keys)
            return (
                joins.KeyLookup(layout, given, Scan(keyspace), source.validate_keys, True),
                layout,
                conditions,
            )
        steady = [each for each in conditions if not is_volatile(each)]
        local = [each for each in steady if not t.variables(each) & earlier]
        is_stored = isinstance(keyspace, t.Stored)
        right = (
            self._read(source, self._paths(source, local).best(), local)
            if is_stored
            else self._values(source, local)
        )
        own, others = _equalities(steady, variable, earlier)
        table = joins.HashTable(
            compiler.keys(left, others, probing=True), compiler.keys(right.layout, own), right
        )
        remaining = [each for each in conditions if each not in local]
        if not isinstance(right, Read) or not is_stored or source.keys:
            return table, right.layout, remaining
        paths = self._paths(source, steady)
        if (keys := paths.named_keys()) and t.variables(*keys) & earlier:
            flat = (
                keys[0] if len(keys) == 1 else t.Call("array_flatten", (t.ArrayOf(tuple(keys)), t.Literal(1)))
            )
            fetch = joins.KeyLookup(
                right.layout, compiler.values(left, flat), Scan(paths.keyspace), False, False
            )
            return (
                joins.Adaptive(fetch.access, FETCH_COST if own else 0, fetch, table),
                right.layout,
                conditions,
            )
        if access := paths.driven_by(earlier):
            captures = tuple({reference: 1 for reference, owner in t.references(*steady) if owner in earlier})
            values = compiler.values(left, t.ArrayOf(captures))
            search = joins.IndexLookup(captures, values, access, right, table)
            return joins.Adaptive(access, SEARCH_COST if own else 0, search, table), right.layout, remaining
        return table, right.layout, remaining


def _equalities(
    conditions: list[t.Expr], variable: t.Var, others: set[t.Var]
) -> tuple[list[t.Expr], list[t.Expr]]:
    """The two sides of each `=` that has this variable on one side only, and the others on the other only."""
    own, theirs = [], []
    for condition in conditions:
        if isinstance(condition, t.Operation) and condition.operator == "=":
            for near, far in (condition.operands, condition.operands[::-1]):
                near_uses, far_uses = t.variables(near), t.variables(far)
                if variable in near_uses - far_uses and far_uses & others and not near_uses & others:
                    own.append(near)
                    theirs.append(far)
    return own, theirs
