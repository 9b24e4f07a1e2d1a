"""From joined rows through any groupings to the view's documents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from tidemill.documents.rules import check_body
from tidemill.materialized.records import Failure
from tidemill.materialized.select.analysis import refuse, unsupported_subquery
from tidemill.materialized.select.groups import Argument, Grouping, Groups
from tidemill.materialized.select.stages import Chain, Compute, Filter, Let, Pass
from tidemill.materialized.select.totals import TOTALLED
from tidemill.materialized.select.values import row_key
from tidemill.materialized.step import Step
from tidemill.query.compiler.kernels import Bound
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.functions.encoding import encode
from tidemill.query.planner.queries import QueryPlanner, input_of
from tidemill.query.resolver.grouping import aggregates_in
from tidemill.query.resolver.scope import LOOP_SERIAL
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.store import JSON

# Past this many rows, a grouping condenses what it has gathered.
MOST_GATHERED_ROWS = 50_000

_GROUP = t.Var("group", -8)


@dataclass
class Results:
    groupings: list[Grouping]
    documents: Compute  # a key and a body for each row of the last chain


def projection_of(planner: QueryPlanner, layout: Layout, projection: t.Projection) -> Compute:
    projector = planner.projector(layout, projection)
    return lambda frame: lambda rows: [each for part in projector.apply([list(rows)], frame) for each in part]


def plan_results(planner: QueryPlanner, rows: Chain, block: t.Block, key: t.Expr) -> Results:
    groupings: list[Grouping] = []
    projection, chain = block.projection, rows
    if any(isinstance(node, t.Stored) for node in t.walk(block, subqueries=True)):
        raise unsupported_subquery()

    def group_by(keys: list[t.Expr], calls: list[t.Aggregate]) -> Chain:
        arguments = list(dict.fromkeys(map(_argument_of, calls)))
        aggregates = [(call, arguments.index(_argument_of(call))) for call in calls]
        inputs = planner.compiler.values(chain.layout, t.ArrayOf((*keys, *(a.expression for a in arguments))))
        then = Chain("", (_GROUP, *keys, *calls), 0)
        groupings.append(Grouping(len(groupings), keys, arguments, aggregates, inputs.bind, then))
        return then

    if block.grouping:
        keys = [term.expression for term in block.grouping.keys if term.expression]
        chain = group_by(keys, aggregates_in(projection, block.grouping))
        _plan_after_grouping(planner, chain, block, block.grouping)
    if projection.distinct:
        if projection.exclude or any(term.star for term in projection.terms):
            chain.add(Let(projection_of(planner, chain.layout, projection)), (t.RESULT,))
            projection = t.Projection((t.ResultTerm(t.RESULT),), raw=True)
        chain = group_by([term.expression for term in projection.terms if term.expression], [])
    keys_of = planner.compiler.values(chain.layout, t.ArrayOf((_GROUP,)) if groupings else key).bind
    return Results(groupings, partial(_documents, keys_of, projection_of(planner, chain.layout, projection)))


def _argument_of(call: t.Aggregate) -> Argument:
    return Argument(input_of(call), keeps_values=call.distinct or call.name not in TOTALLED)


def _plan_after_grouping(planner: QueryPlanner, chain: Chain, block: t.Block, grouping: t.Grouping) -> None:
    """A LET that depends only on the keys may be used here too, and is worked out again from them."""
    bindings: list[t.Binding] = []
    needed = set(_free(chain.layout, block.projection, grouping.having))
    for binding in reversed((*block.let, *grouping.letting)):
        if binding.variable in needed:
            needed = needed - {binding.variable} | set(_free(chain.layout, binding.expression))
            bindings.insert(0, binding)
    if needed:
        refuse(
            "a look-up, or a subquery of ungrouped fields, after grouping",
            "compute it with LET, and group by it",
        )
    for binding in bindings:
        chain.add(Let(planner.compiler.values(chain.layout, binding.expression).bind), (binding.variable,))
    if grouping.having:
        test = t.Case(((grouping.having, t.Literal(True)),), t.Literal(False))
        chain.add(Filter(planner.compiler.values(chain.layout, test).bind))


def _free(layout: Layout, *roots: object) -> Iterator[t.Var]:
    """The variables that the nodes use other than through the layout's columns."""
    for node in t.children(roots):
        if isinstance(node, t.Var) and node not in layout and node.serial != LOOP_SERIAL:
            yield node
        elif node not in layout:
            yield from _free(layout, *(node.captures if isinstance(node, t.Subquery) else t.children(node)))


def _documents(keys: Compute, values: Compute, frame: Frame) -> Bound:
    keys_of, values_of = keys(frame), values(frame)

    def documents(rows: Iterable[Row]) -> list[tuple[str, bytes]]:
        bodies = list(map(encode, values_of(rows)))
        for body in bodies:
            check_body(body, JSON)
        texts = [parts[0] if len(parts) == 1 else row_key(parts) for parts in keys_of(rows)]
        return list(zip(texts, bodies, strict=True))

    return documents


class Collector:
    """Takes one step's signed rows. What is added and taken away alike cancels, and is not written."""

    def __init__(self, rows: Chain, results: Results, step: Step) -> None:
        self.failures = Counter[Failure]()
        self.groups = [Groups(grouping, step.entries) for grouping in results.groupings]
        self._chains = [rows, *(grouping.then for grouping in results.groupings)]
        self._results, self._step = results, step
        self._documents: dict[int, Counter[tuple[str, bytes]]] = {1: Counter(), -1: Counter()}

    def add(self, batches: Iterable[Batch], on: Pass, level: int = 0) -> None:
        """The level is the number of groupings that the rows have passed."""
        evaluate = self._chains[level].evaluator(on)
        for rows in batches:
            if level == len(self.groups):
                self._documents[on.sign].update(evaluate(self._results.documents, rows)[1])
            else:
                self.groups[level].add(rows, on.sign, evaluate)
                if self.groups[level].waiting > MOST_GATHERED_ROWS:
                    self.groups[level].condense()

    def finish(self) -> None:
        for level in range(len(self.groups)):
            self._settle(level)
        added, removed = self._documents[1], self._documents[-1]
        self._step.rows.update({key: None for key, _ in removed - added})
        self._step.rows.update(dict((added - removed).keys()))
        self._step.count_failures(self.failures)

    def _settle(self, level: int) -> None:
        for sign, rows in zip((-1, 1), self.groups[level].settle(), strict=True):
            on = Pass(self._step.entries, sign, self.failures)
            self.add(self._chains[level + 1].run(rows, on), on, level + 1)
