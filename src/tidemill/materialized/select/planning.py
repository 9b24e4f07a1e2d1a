"""Plans a view's FROM, LET and WHERE: the chain that makes rows of base documents, and its references."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

from msgspec.structs import replace

from tidemill.documents.catalog import Keyspace
from tidemill.materialized.select import analysis, references
from tidemill.materialized.select.analysis import Match, conditions_of, refuse
from tidemill.materialized.select.filings import ByKey, ByRange, ByValue, Filing
from tidemill.materialized.select.join_order import inner_conditions, order_from, terms_of
from tidemill.materialized.select.references import Reference, Tracer
from tidemill.materialized.select.results import Results, plan_results, projection_of
from tidemill.materialized.select.stages import Chain, Compute, Filter, KeyLookUp, Let, LookUp, Unnest
from tidemill.query.compiler.layout import Layout, blank_row, document_layout, key_of
from tidemill.query.planner.queries import QueryPlanner
from tidemill.query.syntax import tree as t

T = TypeVar("T")

_LOOK_UP_SERIAL = -7
_LISTED_KEY = t.Var("key", _LOOK_UP_SERIAL)


@dataclass
class Plan:
    block: t.Block
    base: int  # the collection
    rows: Chain
    references: list[Reference]
    results: Results


@dataclass
class _Derivation:
    """A variable that is made of others: by LET, or by a `join` of their elements."""

    variable: t.Var
    expression: t.Expr
    join: t.Join | None = None
    projection: t.Projection | None = None  # it is this, and the expression only says what that uses


def plan(block: t.Block, base: str) -> Plan:
    return _Planner(block, base).plan()


class _Planner:
    def __init__(self, block: t.Block, base: str) -> None:
        self._block, self._planner = block, QueryPlanner(lambda _: [])
        first, *self._joins = order_from(block, base).joins
        self._base = first.source
        self._rows = self._chain_from(self._base)
        self._waiting = inner_conditions(block)
        self._unbound = {join.source.variable for join in self._joins} | {each.variable for each in block.let}
        self._origins = {self._base.variable: {self._base.variable}}  # the documents that each is made of
        self._derivations: list[_Derivation] = []
        self._references: dict[t.Var, tuple[t.Source, Reference]] = {}
        self._found_by_key: set[t.Var] = set()  # one document at most, for each row
        self._looked_up: dict[t.Subquery, t.Var] = {}

    def plan(self) -> Plan:
        block = self._block
        self._filter()
        for join in self._joins:
            if isinstance(join.source.expression, t.Stored):
                self._join(join)
            else:
                expression = self._with_look_ups(join.source.expression)
                on = join.on if join.outer else None
                self._derive(_Derivation(join.source.variable, expression, replace(join, on=on)))
            self._filter()
        for binding in block.let:
            self._derive(_Derivation(binding.variable, self._with_look_ups(binding.expression)))
            self._filter()
        finishing = self._with_look_ups(t.Block(block.projection, let=block.let, grouping=block.grouping))
        results = plan_results(self._planner, self._rows, finishing, self._row_key())
        found = [reference for _, reference in self._references.values()]
        return Plan(block, _stored(self._base).collection_id, self._rows, found, results)

    def _row_key(self) -> t.Expr:
        """An array: the base's key if it gives at most one row, else what tells each term's rows apart."""
        parts, in_lists, is_one_to_one = [], [], True
        for term in terms_of(self._block):
            variable = term.source.variable
            is_stored = isinstance(term.source.expression, t.Stored)
            parts.append(key_of(variable) if is_stored else _position_of(variable))
            if term.source.keys:  # An array may give a key twice, so its positions tell the rows apart.
                in_lists.append(_position_of(variable))
                parts[-1] = t.Call("ifmissing", (_position_of(variable), key_of(variable)))
            elif term.source != self._base:
                is_one_to_one &= variable in self._found_by_key
        own = key_of(self._base.variable)
        if not is_one_to_one:
            return t.ArrayOf(tuple(parts))
        if not in_lists:
            return t.ArrayOf((own,))
        # Only a document tells whether ON KEYS gives it one row. Its key must not look like a made one.
        looks_made = t.operation("LIKE", own, t.Literal("[%"))
        needs_parts = t.Operation("OR", (looks_made, *(t.operation("IS VALUED", each) for each in in_lists)))
        return t.Case(((needs_parts, t.ArrayOf(tuple(parts))),), t.ArrayOf((own,)))

    def _chain_from(self, source: t.Source) -> Chain:
        stored, key = _stored(source), key_of(source.variable)
        layout = document_layout(source.variable, *_uses(self._block))
        layout = layout if key in layout else (*layout, key)
        return Chain(str(Keyspace(stored.bucket, stored.scope, stored.collection)), layout, layout.index(key))

    def _values(self, layout: Layout, expression: t.Expr) -> Compute:
        if _reads_keyspace(expression):
            raise analysis.unsupported_subquery()
        return self._planner.compiler.values(layout, expression).bind

    def _test(self, layout: Layout, conditions: list[t.Expr]) -> Compute | None:
        if (condition := t.conjunction(conditions)) is None:
            return None
        return self._values(layout, t.Case(((condition, t.Literal(True)),), t.Literal(False)))

    def _take_conditions(self, *, looking_up: bool) -> list[t.Expr]:
        """Those whose variables are all bound."""
        ready = [each for each in self._waiting if not t.variables(each) & self._unbound]
        ready = [each for each in ready if looking_up or not _reads_keyspace(each)]
        self._waiting = [each for each in self._waiting if each not in ready]
        return ready

    def _filter(self) -> None:
        for looking_up in (False, True):
            conditions = list(map(self._with_look_ups, self._take_conditions(looking_up=looking_up)))
            if test := self._test(self._rows.layout, conditions):
                self._rows.add(Filter(test))

    def _origin(self, *nodes: t.Node | None) -> set[t.Var]:
        return {document for each in t.variables(*nodes) for document in self._origins.get(each, ())}

    def _derive(self, derivation: _Derivation) -> None:
        on = derivation.join and derivation.join.on
        self._origins[derivation.variable] = self._origin(derivation.expression, on)
        self._unbound.discard(derivation.variable)
        self._derivations.append(derivation)
        self._add_derivation(self._rows, derivation)

    def _add_derivation(self, chain: Chain, derivation: _Derivation) -> None:
        variable, join = derivation.variable, derivation.join
        value = self._values(chain.layout, derivation.expression)
        if derivation.projection:
            chain.add(Let(projection_of(self._planner, chain.layout, derivation.projection)), (variable,))
        elif join is None:
            chain.add(Let(value), (variable,))
        else:
            columns = (variable, _position_of(variable))
            condition = self._test(chain.layout + columns, t.conjuncts(join.on))
            blank = blank_row(columns) if join.outer else None
            chain.add(Unnest(value, condition, blank, arrays_only=join.kind == "UNNEST"), columns)

    def _join(self, join: t.Join) -> None:
        variable = join.source.variable
        self._unbound.discard(variable)
        conditions = conditions_of(join.on) if join.outer else self._take_conditions(looking_up=False)
        if keys := join.source.keys:
            match: Match | None = Match(keys, [key_of(variable)], is_by_key=True, is_list=True)
        else:
            match = analysis.match_for_join(conditions, variable, set(self._origins), self._origin)
        if match is None:
            refuse(
                f"the join of {variable.name}",
                f"each row would have to be tried with every document. It needs an equality like "
                f"{variable.name}.field = value, or value BETWEEN two of its fields, outside any OR, "
                "where the value comes from the terms before it",
            )
        if match.is_by_key and not match.is_list:
            self._found_by_key.add(variable)
        self._look_up(join.source, match, conditions, is_outer=join.outer, nearest_only=False)

    def _look_up(
        self, source: t.Source, match: Match, conditions: list[t.Expr], *, is_outer: bool, nearest_only: bool
    ) -> None:
        others = [each for each in conditions if each not in match.used]
        own = [each for each in others if not t.variables(each) & self._origins.keys()]
        remaining = [each for each in others if each not in own]
        chain, number = self._chain_from(source), len(self._references)
        columns = chain.layout
        if test := self._test(columns, own):
            chain.add(Filter(test))
        chain.add(Let(self._values(columns, t.ArrayOf(tuple(match.bounds)))))
        filing = _filing(number, match, nearest_only)
        reference = Reference(number, _stored(source).collection_id, chain, filing, is_outer, bool(remaining))
        if not match.is_constant:
            self._trace(reference, match)
        if match.is_list:
            columns += (_position_of(source.variable),)
        layout, blank = self._rows.layout, blank_row(columns) if is_outer else None
        value, condition = self._values(layout, match.value), self._test(layout + columns, remaining)
        if isinstance(filing, ByKey):
            self._rows.add(KeyLookUp(value, condition, blank, filing, match.is_list), columns)
        else:
            self._rows.add(LookUp(value, condition, blank, filing), columns)
        self._references[source.variable] = source, reference
        self._origins[source.variable] = {source.variable}

    def _trace(self, reference: Reference, match: Match) -> None:
        """Find the way back from the value to the document that it comes from, if it comes from one."""
        value = match.value
        document, *more = self._origin(value) or {self._base.variable}
        if more:
            return
        source, parent = self._references.get(document, (self._base, None))
        chain, needed, derivations = self._chain_from(source), t.variables(value), list[_Derivation]()
        for each in reversed(self._derivations):
            if each.variable in needed:
                needed |= t.variables(each.expression, each.join and each.join.on)
                derivations.insert(0, each)
        for each in derivations:
            self._add_derivation(chain, each)
        if match.is_list:
            each_key = t.Join("JOIN", t.Source(value, _LISTED_KEY))
            self._add_derivation(chain, _Derivation(_LISTED_KEY, value, each_key))
            value = _LISTED_KEY
        chain.add(Let(self._values(chain.layout, value)))
        tracer = Tracer(chain, reference.filing)
        if parent is None:
            reference.tracer = tracer
        elif not (parent.is_outer and tracer.of_rows([blank_row(chain.first_layout)])):  # as IFMISSING can
            reference.tracer, reference.parent = tracer, parent
            parent.children.append(reference)

    def _with_look_ups(self, node: T) -> T:
        """The node with a variable for each nearest-range subquery, which becomes a join of its own."""
        if not isinstance(node, t.Subquery):
            return t.map_children(node, self._with_look_ups)
        source = t.first_block(node.select).source
        if source is not None and isinstance(source.expression, t.Stored):
            if node not in self._looked_up:
                self._looked_up[node] = self._nearest(node, source)
            return cast(T, self._looked_up[node])
        select = self._with_look_ups(node.select)
        found = [each for each in self._looked_up.values() if each in t.variables(select)]
        return cast(T, t.Subquery(select, (*node.captures, *found)))

    def _nearest(self, subquery: t.Subquery, source: t.Source) -> t.Var:
        block, match = analysis.match_for_nearest(subquery, set(self._origins))
        self._look_up(source, match, conditions_of(block.where), is_outer=True, nearest_only=True)
        result, array = (
            t.Var(f"{name}{len(self._references)}", _LOOK_UP_SERIAL) for name in ("result", "array")
        )
        terms = t.ArrayOf(tuple(term.expression for term in block.projection.terms if term.expression))
        self._derive(_Derivation(result, terms, projection=block.projection))
        is_absent = t.operation("IS MISSING", key_of(source.variable))
        self._derive(_Derivation(array, t.Case(((is_absent, t.ArrayOf(())),), t.ArrayOf((result,)))))
        return array


def _filing(number: int, match: Match, nearest_only: bool) -> Filing:
    if match.is_by_key:
        return ByKey(references.prefix_of(number, references.DOCUMENT))
    prefix = references.prefix_of(number, references.FILED)
    if not match.is_range:
        return ByValue(prefix)
    return ByRange(prefix, match.is_mirrored, match.excludes[0], match.excludes[-1], nearest_only)


def _uses(block: t.Block) -> Iterator[object]:
    """Every expression of the query and its subqueries, but not the places where variables are declared."""
    for node in t.walk(block, subqueries=True):
        if isinstance(node, t.Block):
            yield node.projection, node.where, node.grouping, *(each.expression for each in node.let)
        elif isinstance(node, t.Source | t.SortTerm):
            yield node.expression
        elif isinstance(node, t.Join):
            yield node.on, node.source.keys


def _reads_keyspace(node: t.Node) -> bool:
    return any(isinstance(each, t.Stored) for each in t.walk(node, subqueries=True))


def _stored(source: t.Source) -> t.Stored:
    assert isinstance(source.expression, t.Stored)
    return source.expression


def _position_of(variable: t.Var) -> t.Expr:
    return t.Field(t.Meta(variable), "position")
