"""Builds a statement in layers. Column names are unique in it, and each layer passes on those below.

Sources are written last, when it is known which of their columns the layers use.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from tidemill.columns import values
from tidemill.columns.duck import Parameters
from tidemill.columns.schema import KEY, POSITION, SQL_TYPES, Column, FieldPath, Unsupported, column_of
from tidemill.columns.tables import Table
from tidemill.columns.values import Value, when
from tidemill.values.json import Json


class Statement:
    def __init__(self, now: float) -> None:
        self.now, self.parameters = now, Parameters()
        self.sources: list[Source] = []
        self._serials = count()

    def fresh_name(self) -> str:
        return f"n{next(self._serials)}"

    def whole(self, query: str) -> str:
        return f"WITH {', '.join(source.definition() for source in self.sources)} {query}"


class Source:
    """The documents of some tables. `member` numbers the tables."""

    def __init__(self, statement: Statement, tables: Sequence[Table]) -> None:
        self.name = statement.fresh_name()
        self.member = f"{self.name}_member"
        self._statement, self._tables = statement, tables
        self._used: dict[Column, None] = {}
        self.position = self.column(POSITION)
        statement.sources.append(self)

    def column(self, column: Column) -> str:
        self._used[column] = None
        return f"{self.name}_{column.name}"

    def key(self) -> Value:
        return Value({"string": self.column(KEY)}, is_ascii=False)

    def label(self, labels: Sequence[str]) -> Value:
        """There is one for each table."""
        listed = ", ".join(map(self._statement.parameters.bind, labels))
        return Value({"string": f"[{listed}][{self.member} + 1]"}, is_ascii=False)

    def value(self, path: FieldPath, index: str | None = None) -> "Stored":
        """`index` says which element, from 1, if the path leads through an array."""
        summaries = [summary for table in self._tables for summary in table.summaries(path)]
        kinds = sorted({kind for summary in summaries for kind in summary.kinds})
        value = values.described({kind: self.part(path, kind, index) for kind in kinds}, summaries)
        return Stored(**vars(value), source=self, path=path, index=index)

    def part(self, path: FieldPath, kind: str, index: str | None) -> str:
        name = self.column(column_of(path, kind))
        return name if index is None else f"{name}[{index}]"

    def definition(self) -> str:
        statement, columns = self._statement, list(self._used)
        renamed = ", ".join(f"{column.name} AS {self.name}_{column.name}" for column in columns)
        members = (
            f"SELECT {number} AS {self.member}, {renamed} "
            f"FROM ({table.select(columns, statement.now, statement.parameters)})"
            for number, table in enumerate(self._tables)
        )
        return f"{self.name} AS NOT MATERIALIZED ({' UNION ALL '.join(members)})"

    @property
    def order(self) -> list[str]:
        return [self.member, self.position] if len(self._tables) > 1 else [self.position]


@dataclass(frozen=True, kw_only=True)
class Stored(Value):
    """A value as it is in a document, so that its fields and elements have columns too."""

    source: Source
    path: FieldPath
    index: str | None

    def field(self, name: str) -> "Stored":
        return self.source.value((*self.path, name), self.index)

    def element(self, index: str) -> "Stored":
        if self.index is not None:
            raise Unsupported("an array in an array")
        return self.source.value((*self.path, None), index)

    @property
    def length(self) -> str:
        return self.source.part(self.path, "length", self.index)

    def count_where(self, index: str, condition: str) -> str:
        """How many elements meet a condition on `element(index)`. NULL if it is not an array."""
        passing = f"list_filter(range(1, {self.length} + 1), lambda {index}: {condition})"
        return f"len({passing})"

    def contains(self, sought: Value) -> str:
        index = f"{self.source.name}_index"
        element = self.element(index)
        kinds = list(element.only(*(kind for name in sought.types for kind in values.TYPES[name])).parts)
        if len(kinds) != 1 or kinds != list(sought.parts):
            return f"({self.count_where(index, values.truth(values.compared('=', element, sought)))} > 0)"
        found = f"list_contains({self.source.part(element.path, kinds[0], None)}, {sought.parts[kinds[0]]})"
        return when(f"{self.length} IS NOT NULL", f"coalesce({found}, FALSE)")


class Relation:
    """Rows, and the terms that put them in order. Ties are broken by position, so that answers repeat."""

    def __init__(self, statement: Statement, source: Source) -> None:
        self._statement, self._rows = statement, source.name
        self._order = self._arrival = source.order
        self._group_keys: list[Value] = []
        self._limited: dict[str, str] = {}
        """The clauses of each layer with a LIMIT. If it is the last, it needs no second sort."""
        self.is_filtered = False
        self.has_rounded_sums = False
        """If so, its values may differ from one run to the next, as threads add in another order."""

    def select(self, columns: Sequence[str]) -> str:
        listed = ", ".join(columns) or "NULL"
        clauses = self._limited.get(self._rows) or f"{self._rows} {_order_by(self._order)}"
        return self._statement.whole(f"SELECT {listed} FROM {clauses}")

    def distinct_values(self, columns: Sequence[str], most: int, sample: int | None) -> str:
        rows = self._rows if sample is None else f"(SELECT * FROM {self._rows} LIMIT {sample:d})"
        return self._statement.whole(
            f"SELECT DISTINCT {', '.join(columns) or 'NULL'} FROM {rows} LIMIT {most:d}"
        )

    def least(self, sql: str) -> str:
        return self._statement.whole(f"SELECT min({sql}) FROM {self._rows}")

    def where(self, condition: str) -> None:
        self.is_filtered = True
        self._rows = f"(SELECT * FROM {self._rows} WHERE {condition})"

    def named(self, value: Value) -> Value:
        """The value as columns, so that using it again does not repeat its SQL."""
        if isinstance(value, Stored) or all(map(str.isalnum, value.parts.values())):
            return value
        return value.with_parts(dict(zip(value.parts, self._added(list(value.parts.values())), strict=True)))

    def _added(self, expressions: Sequence[str]) -> list[str]:
        names = [self._statement.fresh_name() for _ in expressions]
        listed = "".join(f", {sql} AS {name}" for sql, name in zip(expressions, names, strict=True))
        self._rows = f"(SELECT *{listed} FROM {self._rows})"
        return names

    def join(self, other: "Relation", condition: str, outer: bool) -> None:
        kind = "LEFT JOIN" if outer else "JOIN"
        self._rows = f"(SELECT * FROM {self._rows} {kind} {other._rows} ON {condition})"
        self._order = self._order + other._order

    def unnest(self, array: Stored, outer: bool) -> str:
        """One row for each element. Gives its index, which is NULL for an outer row that has none."""
        indexes = f"range(1, {array.length} + 1)"
        if outer:
            indexes = f"CASE WHEN {array.length} > 0 THEN {indexes} ELSE [NULL] END"
        [index] = self._added([f"unnest({indexes})"])
        self._order = [*self._order, index]
        return index

    def look_up(
        self, parts: Sequence[tuple[str, str]], rows: list[tuple[Any, ...]], results: list[Json]
    ) -> Value:
        """The result that goes with each row's parts, given by kind and SQL."""
        name, parameters = self._statement.fresh_name(), self._statement.parameters
        columns, summary = values.scalar_columns(results)
        listed = [
            f"{parameters.rows([row[n] for row in rows], SQL_TYPES[kind])} AS {name}_{n}"
            for n, (kind, _) in enumerate(parts)
        ]
        listed += [
            f"{parameters.rows(own, SQL_TYPES[kind])} AS {name}_{kind}" for kind, own in columns.items()
        ]
        if columns:
            same = values.all_of(f"{sql} IS NOT DISTINCT FROM {name}_{n}" for n, (_, sql) in enumerate(parts))
            self._rows = f"(SELECT * FROM {self._rows} LEFT JOIN (SELECT {', '.join(listed)}) ON {same})"
        return values.described({kind: f"{name}_{kind}" for kind in columns}, [summary])

    def group(self, keys: Sequence[Value], aggregates: Sequence[Value]) -> list[Value]:
        """Gives the keys and then the aggregates. Groups are in the order of their first rows."""
        keys = [self.named(key) for key in keys]
        by = list(dict.fromkeys(sql for key in keys for sql in values.keys(key)))
        names: dict[str, str] = {}

        def selected(sql: str) -> str:
            return names.setdefault(sql, self._statement.fresh_name())

        results = [
            value.with_parts({kind: selected(sql) for kind, sql in value.parts.items()})
            for value in (*(_representative(key, by, self._order) for key in keys), *aggregates)
        ]
        self._arrival = [selected(f"min({term})") for term in self._arrival] if keys else []
        self._order = [*self._arrival, *map(selected, by)]
        listed = ", ".join(f"{sql} AS {name}" for sql, name in names.items()) or "count(*)"
        clause = f"GROUP BY {', '.join(by)}" if by else "HAVING count(*) > 0" if keys else ""
        self._rows = f"(SELECT {listed} FROM {self._rows} {clause})"
        self._group_keys = results[: len(keys)]
        return results

    def window(self, partition: Sequence[Value], terms: list[str], by_row: bool) -> str:
        """Gives an OVER clause, and orders the rows by partition. `by_row` leaves no peers in its order."""
        keys = [sql for value in partition for sql in values.keys(self.named(value))]
        within = f"PARTITION BY {', '.join(keys)}" if keys else ""
        over = f" OVER ({within} {_order_by(terms + self._order if by_row else terms)})"
        first_rows = self._added([f"min({term}) OVER ({within})" for term in self._arrival]) if keys else []
        self._order = [*first_rows, *keys, *terms, *self._order]
        return over

    def sort(self, terms: list[str], by: Sequence[Value]) -> None:
        # Sorting by all their keys leaves groups no ties, and then no position needs to be read.
        has_ties = not self._group_keys or any(key.parts and key not in by for key in self._group_keys)
        self._order = terms + self._order if has_ties else terms

    def limit(self, start: int, stop: int | None) -> None:
        size = "" if stop is None else f"LIMIT {min(stop - start, 2**61):d}"
        clauses = f"{self._rows} {_order_by(self._order)} {size} OFFSET {min(start, 2**61):d}"
        self._rows = f"(SELECT * FROM {clauses})"
        self._limited[self._rows] = clauses


def _order_by(terms: Sequence[str]) -> str:
    return f"ORDER BY {', '.join(terms)}" if terms else ""


def _representative(key: Value, by: list[str], order: list[str]) -> Value:
    """One of the spellings that a group's key has. Where they show, as 1 and 1.0 do not, the first row's."""
    has_large_doubles = "float" in key.parts and key.largest >= values.EXACT_IN_DOUBLE
    if key.parts.keys() & values.COMPOSITES or (has_large_doubles and len(key.parts) > 1):
        return key.with_parts({kind: f"first({sql} {_order_by(order)})" for kind, sql in key.parts.items()})
    parts = {kind: sql if sql in by else f"min({sql})" for kind, sql in key.parts.items()}
    whole = key.with_parts(parts).only("integer", "huge")
    if "float" in parts and whole.parts:
        parts["float"] = when(f"NOT {whole.is_present}", parts["float"])
    return key.with_parts(parts)
