"""Plans SELECT: from its sources through groups, windows and order to the finished rows."""

from collections.abc import Callable, Sequence
from operator import is_

from tidemill.indexes.index import SecondaryIndex
from tidemill.query.columnar.rule import Handover, hand_over
from tidemill.query.compiler.expressions import Input
from tidemill.query.compiler.kernels import Compiler, Scalar
from tidemill.query.compiler.layout import Layout
from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.operators import results as finished
from tidemill.query.operators.access import Scan
from tidemill.query.operators.base import Results, Rows, collect
from tidemill.query.operators.group import Aggregator, Group
from tidemill.query.operators.read import CountDocuments, Read
from tidemill.query.operators.rows import Alias, Filter, Let, Limit, Slice
from tidemill.query.operators.sort import Sort
from tidemill.query.operators.window import Window
from tidemill.query.planner.sources import SourcePlanner
from tidemill.query.resolver.grouping import aggregates_in
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.values.collation import MISSING
from tidemill.values.json import Json


class QueryPlanner:
    def __init__(self, indexes_of: Callable[[t.Stored], Sequence[SecondaryIndex]]) -> None:
        self.indexes_of = indexes_of
        self.compiler = Compiler(self._subquery)
        self.subqueries: dict[t.Subquery, Results] = {}
        self.handovers: list[Handover] = []

    def select(self, select: t.Select) -> Results:
        wanted = self.slice(select.offset, select.limit)
        if isinstance(select.body, t.Block):
            results = self._block(select.body, select.order, wanted)
        else:
            results = (
                self.select(select.body) if isinstance(select.body, t.Select) else self._set(select.body)
            )
            if select.order or wanted:
                results = self._refined(results, select.order, wanted)
        for term in reversed(select.withs):
            results = finished.With(term.variable, self._with(term), results)
        return results

    def _refined(
        self,
        results: Results,
        order: tuple[t.SortTerm, ...] = (),
        wanted: Slice | None = None,
        *,
        distinct: bool = False,
    ) -> Results:
        """Finished values become rows again, for the operators that work on those."""
        rows: Rows = Alias((t.RESULT,), results)
        rows = self.sorted(rows, order, wanted) if order else rows
        return self._finished(
            rows, t.Projection((t.ResultTerm(t.RESULT),), raw=True, distinct=distinct), wanted
        )

    def slice(self, offset: t.Expr | None, limit: t.Expr | None) -> Slice | None:
        return Slice(self._scalar(offset), self._scalar(limit)) if offset or limit else None

    def _scalar(self, expression: t.Expr | None) -> Scalar | None:
        return self.compiler.scalar(expression) if expression else None

    def filtered(self, rows: Rows, conditions: list[t.Expr]) -> Rows:
        condition = t.conjunction(conditions)
        return (
            Filter(rows.layout, self.compiler.rows_where(rows.layout, condition), rows) if condition else rows
        )

    def extended(self, rows: Rows, column: t.Expr, expression: t.Expr) -> Rows:
        return Let((*rows.layout, column), self.compiler.values(rows.layout, expression), rows)

    def sorted(self, rows: Rows, order: tuple[t.SortTerm, ...], keeping: Slice | None) -> Rows:
        by = [self.compiler.values(rows.layout, term.expression) for term in order]
        return Sort(rows.layout, order, by, keeping, rows)

    def projector(self, layout: Layout, projection: t.Projection) -> finished.Projector:
        exclude = self.compiler.values(layout, t.ArrayOf(projection.exclude)) if projection.exclude else None
        first, *others = projection.terms
        star_only = first.star and isinstance(first.expression, t.ObjectOf) and not others
        return finished.Projector(self.compiler.results(layout, projection), exclude, star_only)

    def _block(self, block: t.Block, order: tuple[t.SortTerm, ...], wanted: Slice | None) -> Results:
        projection, grouping = block.projection, block.grouping
        calls = aggregates_in(projection, order, grouping)
        sources = SourcePlanner(self, block, (projection, order, grouping))
        streams = not calls and not grouping and wanted is not None and wanted.limit is not None
        rows = sources.plan(order, wanted) if streams and not t.is_volatile(order) else sources.plan()
        if grouping:
            rows = self._grouped(rows, grouping, [call for call in calls if not call.over])
        for call in calls:
            rows = self._windowed(rows, call, call.over) if call.over else rows
        if order and not sources.is_sorted:
            for term in projection.terms:
                # What is sorted by must be what is shown.
                if term.expression and t.is_volatile(term) and term.expression in t.walk(order):
                    rows = self.extended(rows, term.expression, term.expression)
            rows = self.sorted(rows, order, None if projection.distinct else wanted)
        return self._finished(rows, projection, wanted)

    def _finished(self, rows: Rows, projection: t.Projection, wanted: Slice | None) -> Results:
        terms = projection.terms
        if projection.distinct and (
            projection.exclude or t.is_volatile(terms) or any(term.star for term in terms)
        ):
            return self._refined(self._projected(rows, projection), wanted=wanted, distinct=True)
        if projection.distinct:
            # Comparing the terms costs far less than comparing the objects that are made of them.
            keys = [term.expression for term in terms if term.expression]
            distinct = finished.DistinctRows(rows.layout, self.compiler.keys(rows.layout, keys), rows)
            rows = self._with_computed(distinct, keys)
        rows = Limit(rows.layout, wanted, rows) if wanted else rows
        return self._projected(rows, projection)

    def _projected(self, rows: Rows, projection: t.Projection) -> Results:
        projector = self.projector(rows.layout, projection)
        return finished.Project(
            projector, self.handed_over(rows, (*projector.terms.source, *projection.exclude))
        )

    def handed_over(self, rows: Rows, users: tuple[t.Node, ...]) -> Rows:
        return hand_over(rows, users, self.compiler, self.handovers)

    def _with_computed(self, rows: Rows, keys: list[t.Expr]) -> Rows:
        """Keys become columns of their own, since DuckDB cannot give what they were computed from."""
        for key in keys:
            if key not in rows.layout and not isinstance(key, t.Field | t.Var) and t.variables(key):
                rows = self.extended(rows, key, key)
        return rows

    def _grouped(self, rows: Rows, grouping: t.Grouping, calls: list[t.Aggregate]) -> Rows:
        keys = [key.expression for key in grouping.keys if key.expression]
        for key in filter(t.is_volatile, keys):
            rows = self.extended(rows, key, key)
        inputs = list(dict.fromkeys(map(input_of, calls)))
        arguments = [self.compiler.values(rows.layout, each) for each in inputs]
        aggregators = [Aggregator(call, inputs.index(input_of(call))) for call in calls]
        by = self.compiler.keys(rows.layout, keys) if keys else None
        grouped: Rows = Group((*rows.layout, *calls), by, arguments, aggregators, rows)
        match rows, calls:
            case Read((), _, Scan(keyspace), None), [
                t.Aggregate("count", () | (t.Literal(1),), False, None)
            ] if not keys:
                grouped = CountDocuments(grouped.layout, keyspace, grouped)
        grouped = self._with_computed(grouped, keys)
        for binding in grouping.letting:
            grouped = self.extended(grouped, binding.variable, binding.expression)
        return self.filtered(grouped, t.conjuncts(grouping.having))

    def _windowed(self, rows: Rows, call: t.Aggregate, window: t.Window) -> Rows:
        layout, values = rows.layout, self.compiler.values
        arguments = (input_of(call),) if call.name in AGGREGATES else call.arguments
        distances = (window.frame.start.distance, window.frame.end.distance) if window.frame else (None, None)
        return Window(
            (*layout, call),
            call,
            self.compiler.keys(layout, window.partition),
            [values(layout, term.expression) for term in window.order],
            [values(layout, argument) for argument in arguments],
            values(layout, t.ArrayOf(tuple(distance or t.Literal(0) for distance in distances))),
            rows,
        )

    def _set(self, operation: t.SetOperation) -> Results:
        left, right = self.select(operation.left), self.select(operation.right)
        if operation.operator == "UNION":
            both = finished.UnionAll([left, right])
            return self._refined(both, distinct=True) if operation.distinct else both
        combine = finished.IntersectAll if operation.operator == "INTERSECT" else finished.ExceptAll
        return combine(self._refined(left, distinct=True) if operation.distinct else left, right)

    def _with(self, term: t.With) -> Scalar:
        scalar = self.compiler.scalar
        if term.step is None:
            return scalar(term.expression)
        cycle = self.compiler.keys((t.RESULT,), term.cycle) if term.cycle else None
        options = self._scalar(term.options)
        recursion = finished.Recursion(
            term.variable, scalar(term.expression), scalar(term.step), term.distinct, cycle, options
        )
        return Scalar(
            term.expression, lambda frame: [row for rows in recursion.results(frame) for row in rows]
        )

    def _subquery(self, subquery: t.Subquery) -> Input:
        if subquery not in self.subqueries:
            self.subqueries[subquery] = self.select(subquery.select)
        plan, is_volatile = self.subqueries[subquery], t.is_volatile(subquery)

        def bind(frame: Frame) -> Callable[..., Json]:
            run = frame.run

            def evaluate(*captured: Json) -> Json:
                """Runs again only if its answer may differ from the last."""
                last = run.memo.get(plan)
                if last is None or is_volatile or not all(map(is_, last[0], captured)):
                    run.check()
                    inner = Frame(run, dict(zip(subquery.captures, captured, strict=True)))
                    last = run.memo[plan] = captured, collect(plan.results(inner), inner)
                return last[1]

            return evaluate

        return bind


def input_of(call: t.Aggregate) -> t.Expr:
    value = call.arguments[0] if call.arguments else t.Literal(1)
    return t.Case(((call.filter, value),), t.Literal(MISSING)) if call.filter else value
