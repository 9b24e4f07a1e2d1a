"""Runs the translated part of a plan, and makes the rows that its top operator would have made.

Only what the operators above will read is filled in. What the columns lack is fetched from the documents.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from tidemill.columns import values
from tidemill.columns.duck import Failed, Instance
from tidemill.columns.files import Damaged
from tidemill.columns.relations import Relation, Statement
from tidemill.columns.schema import Unsupported
from tidemill.columns.tables import Columns, Table
from tidemill.query import run as limits
from tidemill.query.columnar.expressions import Translator
from tidemill.query.columnar.operators import Documents, PlanTranslator
from tidemill.query.compiler.kernels import Compiler
from tidemill.query.compiler.layout import Batch, Layout, Row, Uses, blank_row, uses_of
from tidemill.query.operators.base import BATCH_ROWS, PIECE_BYTES, Rows
from tidemill.query.operators.decoding import Decoder
from tidemill.query.operators.read import Concatenation, Read
from tidemill.query.operators.spill import QUOTAS_ON_DISK
from tidemill.query.run import Frame, typical_size
from tidemill.query.syntax import tree as t
from tidemill.store import WHOLE
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

FIRST_ROWS = 16
LEAST_SHARE_BYTES = 128 << 20

Reading = Callable[[Iterator[Sequence[Any]], int], Sequence[Json]]
"""Takes the columns that it selected from those that DuckDB gave, and makes values for so many rows."""


class Answer(ExitStack):
    def __init__(self, columns: Columns, compiler: Compiler, frame: Frame) -> None:
        super().__init__()
        self.left_to_check: list[t.Expr] = []
        self._columns, self._compiler, self._frame, self._run = columns, compiler, frame, frame.run
        self._statement = Statement(frame.run.snapshot.now)
        self._translator = Translator(compiler, frame, self._statement, self._fetch_all)
        self._plan = PlanTranslator(frame, self._statement, self._translator, self._table)
        self._tables: list[Table] = []
        self._size = 0  # of the tables so far
        self._selected: list[str] = []
        self._readings: dict[t.Expr, Reading] = {}
        self._fetched: list[Documents] = []

    def translate(self, rows: Rows, users: Sequence[t.Node]) -> str:
        """The SQL. Of a scan's conditions, those that have none are `left_to_check`."""
        is_scan = isinstance(rows, Read | Concatenation)
        relation = self._scan(rows) if isinstance(rows, Read | Concatenation) else self._plan.relation(rows)
        self._select(uses_of(rows.layout, *users, *self.left_to_check))
        if is_scan and self._fetched and not relation.is_filtered:
            raise Unsupported("every document is needed")
        return relation.select(self._selected)

    def batches(self, sql: str, layout: Layout) -> Iterator[Batch]:
        condition = t.conjunction(self.left_to_check)
        passing = self._compiler.rows_where(layout, condition).bind(self._frame) if condition else list
        result, size = self._duck.run(sql, self._statement.parameters), FIRST_ROWS
        self._verify_files()
        while found := result.fetchmany(size):
            self._run.check()
            rows = self._rows(found, layout)
            size = max(min(size * 16, BATCH_ROWS, PIECE_BYTES // typical_size(rows)), 1)
            if rows := passing(rows):
                yield rows

    def _verify_files(self) -> None:
        """A file that was changed while DuckDB read it may have given wrong values, and no error."""
        try:
            for table in self._tables:
                table.files.verify()
        except Damaged as error:
            raise Failed(str(error)) from error

    @cached_property
    def _duck(self) -> Instance:
        """It gets half of the memory that is left, since the operators above it need some too."""
        run = self._run
        share = max(limits.SHARED_MEMORY_BYTES // (len(run.peers) + 1), LEAST_SHARE_BYTES)
        memory = max(min((run.memory_quota - run.memory_used) // 2, share), 0)
        return self.enter_context(
            self._columns.instances.one(memory, run.memory_quota * QUOTAS_ON_DISK, run.check)
        )

    def _fetch_all(self, sql: str) -> list[Any]:
        return self._duck.run(sql, self._statement.parameters).fetchall()

    def _table(self, keyspace: t.Stored) -> Table:
        run, key = self._run, (Table, keyspace)
        if key not in run.memo:
            run.memo[key] = None
            run.memo[key] = self._columns.table(
                run.snapshot.reader, keyspace.collection_id, keyspace.lens, self._size, run.check
            )
        if not isinstance(table := run.memo[key], Table):
            raise Unsupported("a collection has no columns yet")
        self._tables.append(table)
        self._size += run.snapshot.size_estimate(keyspace.collection_id)
        return table

    def _scan(self, rows: Read | Concatenation) -> Relation:
        relation = self._plan.scan(rows)
        for condition in rows.conditions:
            try:
                relation.where(self._translator.test(condition))
            except Unsupported:
                self.left_to_check.append(condition)
        return relation

    def _select(self, uses: Uses) -> None:
        chosen: dict[t.Expr, tuple[list[str], Reading]] = {}
        for column, paths in uses.items():
            with suppress(Unsupported):
                chosen[column] = self._reading(column, paths)
        lacking = uses.keys() - chosen.keys()
        self._fetched = [each for each in self._plan.documents if not lacking.isdisjoint(each.layout)]
        in_documents = {column for each in self._fetched for column in each.layout}
        if not lacking <= in_documents:
            raise Unsupported("a value is neither in the columns nor in a document")
        for column, (selected, reading) in chosen.items():
            if column not in in_documents:
                self._selected += selected
                self._readings[column] = reading
        self._selected += [
            sql for each in self._fetched for sql in (each.source.member, each.source.position)
        ]

    def _reading(self, expression: t.Expr, paths: set[tuple[str, ...]]) -> tuple[list[str], Reading]:
        """Of a value whose fields alone are read, an object is made with only those."""
        if () in paths:
            value = self._translator.value(expression).legible()
            if (
                self._run.digits
                and self._plan.documents
                and value.parts.keys() & {"float", *values.COMPOSITES}
            ):
                raise Unsupported("the columns lack the text of fractions")
            return list(value.parts.values()), value.read
        fields = {
            name: self._reading(t.Field(expression, name), {path[1:] for path in paths if path[0] == name})
            for name in {path[0] for path in paths}
        }

        def objects(columns: Iterator[Sequence[Any]], count: int) -> list[Json]:
            members = zip(*[reading(columns, count) for _, reading in fields.values()], strict=True)
            return [dict(zip(fields, each, strict=True)) for each in members]

        return [sql for selected, _ in fields.values() for sql in selected], objects

    def _rows(self, found: list[Any], layout: Layout) -> Batch:
        given, count = values.by_column(found), len(found)
        filled = {column: reading(given, count) for column, reading in self._readings.items()}
        for documents in self._fetched:
            fetched = self._fetch(documents, next(given), next(given))
            filled.update(zip(documents.layout, zip(*fetched, strict=True), strict=True))
        if not layout:
            return [()] * count
        return list(zip(*[filled.get(column) or [MISSING] * count for column in layout], strict=True))

    def _fetch(self, documents: Documents, members: Sequence[int], positions: Sequence[int]) -> Batch:
        """An outer join's row with no match has no position."""
        run, decoder = self._run, Decoder(documents.layout, self._run.digits)
        wanted = defaultdict[int, set[int]](set)
        for member, position in zip(members, positions, strict=True):
            if position is not None:
                wanted[member].add(position)
        rows: dict[tuple[int, int], Row] = {}
        with run.holding() as holding:
            for member, unordered in wanted.items():
                keyspace, own = documents.keyspaces[member], sorted(unordered)
                parts = WHOLE if keyspace.lens.name else decoder.parts
                decoded: Batch = []
                for page in run.snapshot.reader.versions(
                    keyspace.collection_id, run.snapshot.now, own, parts
                ):
                    holding.add(more := decoder.rows(keyspace.lens.apply(run.admit(page))))
                    decoded += more
                rows.update(((member, position), row) for position, row in zip(own, decoded, strict=True))
        blank = blank_row(documents.layout)
        return [rows.get(key, blank) for key in zip(members, positions, strict=True)]
