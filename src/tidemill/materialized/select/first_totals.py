"""The quick way to build a grouped view: have the query engine, and so DuckDB, add the rows up.

It groups by the view's keys, and also by each argument whose single values matter. Those are the kept ones,
and sums of doubles, since a rounded sum could not be taken from again without drift.
"""

from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

from msgspec.structs import replace

from tidemill.columns.scanned import ScannedColumns, Wanted
from tidemill.materialized.select.filings import ByRange
from tidemill.materialized.select.groups import Groups
from tidemill.materialized.select.planning import Plan
from tidemill.query.compiler.layout import field_names
from tidemill.query.engine import Engine
from tidemill.query.errors import Code, QueryError
from tidemill.query.failures import as_query_error
from tidemill.query.functions import Context
from tidemill.query.operators.base import collect
from tidemill.query.planner.queries import QueryPlanner
from tidemill.query.run import Frame, Host, Run
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax import tree as t
from tidemill.values.json import Json

# With more, they would not fit one step.
MOST_PARTIAL_GROUPS = 50_000


def add_first_totals(
    plan: Plan, groups: Groups, engine: Engine, snapshot: Snapshot, check: Callable[[], None]
) -> bool:
    """Add all the snapshot's rows to the groups, or say that this is not the way and add none."""
    grouping = groups.grouping
    # The engine would scan for each range look-up, and cannot group by a finished row.
    if t.RESULT in grouping.keys or any(isinstance(each.filing, ByRange) for each in plan.references):
        return False
    with ScannedColumns(engine.columns, _wanted(plan)) as columns:
        host = cast(Host, SimpleNamespace(columns=columns))  # A view's query asks nothing else of it.
        return _add(plan, groups, Frame(Run(host, snapshot, {}, Context(), check, lambda _: None), {}))


def _add(plan: Plan, groups: Groups, frame: Frame) -> bool:
    grouping = groups.grouping
    summed = {n for call, n in grouping.aggregates if call.name not in ("count", "countn")}
    by_value = [n for n, argument in enumerate(grouping.arguments) if argument.keeps_values]
    while True:
        totalled = [n for n in range(len(grouping.arguments)) if n not in by_value]
        keys = [*grouping.keys, *(grouping.arguments[n].expression for n in by_value)]
        totals = [_totals_of(grouping.arguments[n].expression, is_summed=n in summed) for n in totalled]
        rows = _partial_groups(plan.block, keys, totals, frame)
        if rows is None:
            return False
        inexact = [n for place, n in enumerate(totalled) if any(type(r[2][place][2]) is float for r in rows)]
        if not inexact:
            break
        by_value += inexact
    width = len(grouping.keys)
    for values, count, figures in rows:
        difference = groups.difference(values[:width])
        difference.rows += count
        difference.values += [(n, [value], count) for n, value in zip(by_value, values[width:], strict=True)]
        for n, (valued, numbers, total) in zip(totalled, figures, strict=True):
            # Values with the same counts and sum stand in for the real ones.
            difference.values += [(n, [total or 0], 1), (n, [0], numbers - 1), (n, [""], valued - numbers)]
    return True


def _wanted(plan: Plan) -> dict[int, Wanted]:
    """What the query uses of each collection."""
    fields = defaultdict[int, set[str]](set)
    joined = [(each.collection, each.chain) for each in plan.references]
    for collection, chain in [(plan.base, plan.rows), *joined]:
        fields[collection].update(field_names(chain.first_layout))
    base_key = plan.rows.first_layout[plan.rows.key_column]
    keyed = {collection for collection, _ in joined}
    if base_key in t.walk(plan.block, subqueries=True):
        keyed.add(plan.base)
    return {collection: Wanted(sorted(names), collection in keyed) for collection, names in fields.items()}


def _totals_of(argument: t.Expr, *, is_summed: bool) -> list[t.Expr]:
    total = t.Aggregate("sum", (argument,)) if is_summed else t.Literal(0)
    return [t.Aggregate("count", (argument,)), t.Aggregate("countn", (argument,)), total]


def _partial_groups(
    block: t.Block, keys: list[t.Expr], totals: list[list[t.Expr]], frame: Frame
) -> list[Json] | None:
    figures = t.ArrayOf(tuple(t.ArrayOf(tuple(each)) for each in totals))
    result = t.ArrayOf((t.ArrayOf(tuple(keys)), t.Aggregate("count"), figures))
    block = replace(
        block,
        projection=t.Projection((t.ResultTerm(result),), raw=True),
        grouping=t.Grouping(tuple(map(t.ResultTerm, dict.fromkeys(keys)))),
    )
    try:
        root = QueryPlanner(lambda _: []).select(t.Select(block, limit=t.Literal(MOST_PARTIAL_GROUPS)))
        rows = collect(root.results(frame), frame)
    except Exception as error:
        failure = as_query_error(error)
        if not isinstance(failure, QueryError) or failure.code == Code.STOPPED:
            raise
        return None  # The sweep lists the rows that fail, and needs no more memory than a step's.
    return rows if len(rows) < MOST_PARTIAL_GROUPS else None
