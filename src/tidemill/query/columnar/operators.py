"""Translates operators for DuckDB, from the scans upwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import starmap

from tidemill.columns import values
from tidemill.columns.aggregates import MOST_ROWS, aggregate
from tidemill.columns.relations import Relation, Source, Statement
from tidemill.columns.schema import Unsupported
from tidemill.columns.tables import Table
from tidemill.columns.values import Value
from tidemill.query.columnar.expressions import Translator
from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Layout, keyspace_of
from tidemill.query.operators.access import KeyFetch
from tidemill.query.operators.base import Rows
from tidemill.query.operators.group import Group
from tidemill.query.operators.join import Adaptive, Derived, HashTable, Join, KeyLookup, Nest
from tidemill.query.operators.read import Concatenation, Read
from tidemill.query.operators.results import DistinctRows
from tidemill.query.operators.rows import Filter, Let, Limit
from tidemill.query.operators.sort import Sort
from tidemill.query.operators.window import Window
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t


@dataclass(eq=False)
class Documents:
    """A FROM term whose documents can still be fetched by position, since no GROUP BY has merged its rows."""

    source: Source
    keyspaces: Sequence[t.Stored]
    layout: Layout


@dataclass
class PlanTranslator:
    _frame: Frame
    _statement: Statement
    _translator: Translator
    _table_of: Callable[[t.Stored], Table]
    documents: list[Documents] = field(default_factory=list)

    def relation(self, rows: Rows) -> Relation:
        match rows:
            case Read() | Concatenation():
                relation = self.scan(rows)
                for condition in rows.conditions:
                    relation.where(self._translator.test(condition))
                return relation
            case Join() if not isinstance(rows, Nest):
                return self._join(rows, self.relation(rows.left))
            case DistinctRows(_, keys, Sort(terms=terms, child=child)):
                relation = self.relation(child)
                self._group(relation, _expressions(keys), [], [])
                relation.sort(*self._order(relation, terms))
                return relation
            case Filter() | Let() | Limit() | Sort() | Group() | DistinctRows() | Window():
                self._apply(rows, relation := self.relation(rows.child))
                return relation
        raise Unsupported(type(rows).__name__)

    def scan(self, rows: Read | Concatenation) -> Relation:
        """Without its conditions."""
        reads = rows.reads if isinstance(rows, Concatenation) else [rows]
        if not reads or any(isinstance(read.access, KeyFetch) for read in reads):
            raise Unsupported("documents are named by their keys")
        relation = self._scan([read.access.keyspace for read in reads], reads[0].layout, rows.variable)
        if isinstance(rows, Concatenation):
            self._translator.known[keyspace_of(rows.variable)] = self.documents[-1].source.label(rows.names)
        return relation

    def _scan(self, keyspaces: Sequence[t.Stored], layout: Layout, variable: t.Var) -> Relation:
        source, translator = Source(self._statement, list(map(self._table_of, keyspaces))), self._translator
        self.documents.append(Documents(source, keyspaces, layout))
        translator.variables.add(variable)
        translator.sources[variable] = source
        translator.relation = Relation(self._statement, source)
        return translator.relation

    def _apply(self, rows: Rows, relation: Relation) -> None:
        translator = self._translator
        match rows:
            case Filter(_, condition):
                relation.where(translator.test(*_expressions(condition)))
            case Let((*_, column), value):
                translator.known[column] = relation.named(translator.value(*_expressions(value)))
                if isinstance(column, t.Var):
                    translator.variables.add(column)
            case Limit(_, wanted):
                relation.limit(*wanted.bounds(self._frame))
            case Sort(_, terms):
                relation.sort(*self._order(relation, terms))
            case DistinctRows(_, keys):
                self._group(relation, _expressions(keys), [], [])
            case Group(_, by, arguments, aggregators):
                inputs = [relation.named(translator.value(*_expressions(each))) for each in arguments]
                results = [_aggregate(relation, each.call, inputs[each.argument]) for each in aggregators]
                self._group(relation, _expressions(by), [each.call for each in aggregators], results)
            case Window(call=call):
                translator.known[call] = relation.named(self._window(rows, relation))

    def _order(self, relation: Relation, terms: Sequence[t.SortTerm]) -> tuple[list[str], list[Value]]:
        """The terms in SQL, and the values that they sort."""
        named = [relation.named(self._translator.value(term.expression)) for term in terms]
        return [
            sql
            for value, term in zip(named, terms, strict=True)
            for sql in values.order_terms(value, term.descending, term.nulls_first)
        ], named

    def _group(
        self, relation: Relation, keys: Sequence[t.Expr], calls: Sequence[t.Expr], aggregates: Sequence[Value]
    ) -> None:
        results = relation.group(list(map(self._translator.value, keys)), aggregates)
        self._translator.known = dict(zip([*keys, *calls], results, strict=True))
        self._translator.sources.clear()
        self.documents.clear()

    def _window(self, window: Window, relation: Relation) -> Value:
        call, value = window.call, self._translator.value
        if call.over is None or call.over.frame or call.distinct:
            raise Unsupported("a window's frame")
        arguments = [relation.named(value(*_expressions(each))) for each in window.arguments]
        partition, (terms, _) = list(map(value, call.over.partition)), self._order(relation, call.over.order)
        over = relation.window(partition, terms, by_row=call.name == "row_number")
        if call.name in ("row_number", "rank", "dense_rank"):
            return Value({"integer": f"{call.name}(){over}"}, MOST_ROWS)
        if len(arguments) != 1:
            raise Unsupported(call.name)
        return _aggregate(relation, call, arguments[0], over)

    def _join(self, join: Join, left: Relation) -> Relation:
        translator, conditions = self._translator, _expressions(join.condition)
        match join.matcher:
            case Derived(array, True) if not (join.outer and conditions):
                variable, *position = join.layout[len(join.left.layout) :]
                assert isinstance(variable, t.Var)
                elements = translator.stored(*_expressions(array))
                index = left.unnest(elements, join.outer)
                translator.variables.add(variable)
                translator.known[variable] = elements.element(index)
                translator.known |= dict.fromkeys(position, Value({"integer": f"({index} - 1)"}, MOST_ROWS))
                for condition in conditions:
                    left.where(translator.test(condition))
                return left
            case (HashTable() as table) | Adaptive(then=HashTable() as table):
                ours = list(map(translator.value, _expressions(table.left_keys)))
                right = self.relation(table.right)
                theirs = list(map(translator.value, _expressions(table.right_keys)))
            case KeyLookup(layout, keys, access, False) if variables := t.variables(layout):
                ours = list(map(translator.value, _expressions(keys)))
                if "array" in ours[0].parts:
                    raise Unsupported("an array of keys")
                right = self._scan([access.keyspace], layout, variables.pop())
                theirs = [self.documents[-1].source.key()]
            case _:
                raise Unsupported("this kind of join")
        equal = list(starmap(values.joinable_equality, zip(ours, theirs, strict=True)))
        with translator.beyond_relation():
            left.join(right, values.all_of([*equal, *map(translator.test, conditions)]), join.outer)
        translator.relation = left
        return left


def _aggregate(relation: Relation, call: t.Aggregate, argument: Value, over: str = "") -> Value:
    if not call.arguments and not call.filter:
        argument = Value({"integer": "*"})
    if call.name in ("sum", "avg", "mean") and "float" in argument.parts:
        relation.has_rounded_sums = True
    return aggregate(call.name, argument, call.distinct, over)


def _expressions(kernel: Kernel | None) -> list[t.Expr]:
    return [each for each in kernel.source if isinstance(each, t.Expr)] if kernel else []
