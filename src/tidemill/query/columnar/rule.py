"""The rule: each operator above a scan gets the chance to be answered by DuckDB, with all that is below it.

What can be translated depends on what the columns hold and on the parameters, so it is decided as the plan
runs. The highest operator tries first. If it cannot, it runs as usual and the next one down tries.
"""

import dataclasses
import logging
import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from tidemill import tuning
from tidemill.columns.duck import Failed
from tidemill.columns.schema import Unsupported
from tidemill.query.columnar.answer import Answer
from tidemill.query.compiler.kernels import Compiler, Kernel
from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.operators.access import Scan
from tidemill.query.operators.base import Rows, Step, batched, collect
from tidemill.query.operators.index_scan import FETCH_COST, IndexScan
from tidemill.query.operators.join import Adaptive, HashTable, Join, KeyLookup
from tidemill.query.operators.read import Concatenation, Read, Remembered
from tidemill.query.operators.rows import Limit
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.query.syntax.printer import show
from tidemill.store import Parts
from tidemill.values.json import Json

log = logging.getLogger(__name__)

TRIED_BYTES = 512 << 10
"""Under a LIMIT, this much is scanned as usual first, since that may well be enough."""
ROWS_PER_FETCH = 100
"""How many rows DuckDB reads in the time that it takes to fetch one document."""
PROBED_DOCUMENTS = 1000

_NO_PARTS = Parts(keys=False, seqs=False, metadata=False, bodies=False)


class _TooMuchRead(Exception):
    pass


def hand_over(rows: Rows, users: tuple[t.Node, ...], compiler: Compiler, made: list["Handover"]) -> Rows:
    """`users` are all the expressions that will read the rows."""
    first = rows
    while (name := _input_name(first)) is not None:
        first = getattr(first, name)
    access = first.access if isinstance(first, Read) else None
    if not isinstance(first, Concatenation) and not isinstance(access, Scan | IndexScan):
        return rows
    is_limited = isinstance(access, Scan | IndexScan) and access.limited
    if (is_limited and not isinstance(rows, Limit)) or (
        isinstance(access, IndexScan) and (is_limited or rows is first)
    ):
        return rows
    otherwise = rows
    if not is_limited and (name := _input_name(rows)):
        below = hand_over(getattr(rows, name), (*users, *_expressions_in(rows)), compiler, made)
        otherwise = dataclasses.replace(rows, **{name: below})  # type: ignore[type-var]
    assert isinstance(first, Read | Concatenation)
    made.append(Handover(rows.layout, rows, otherwise, first, users, compiler, is_limited))
    return made[-1]


def _input_name(rows: Rows) -> str | None:
    if isinstance(rows, Join):
        return "left"
    if isinstance(rows, Remembered):
        return "scan"
    return "child" if isinstance(getattr(rows, "child", None), Rows) else None


def _expressions_in(step: Step) -> Iterator[t.Node]:
    for attribute in vars(step).values():
        for part in attribute if isinstance(attribute, list) else [attribute]:
            if isinstance(part, Kernel):
                yield from part.source
            elif isinstance(part, Step) and not isinstance(part, Rows):
                yield from _expressions_in(part)


@dataclass(eq=False)
class Handover(Rows):
    layout: Layout
    whole: Rows
    otherwise: Rows
    """The same operator, above the next chance."""
    first: Read | Concatenation
    users: tuple[t.Node, ...]
    compiler: Compiler
    is_limited: bool
    previewed: Json = None

    def rows(self, frame: Frame) -> Iterator[Batch]:
        if self not in frame.run.memo:  # A subquery that runs for row after row is turned down only once.
            if keyspaces := self._large_keyspaces(frame):
                return self._answered(keyspaces, frame)
            frame.run.memo[self] = None
        return self.otherwise.rows(frame)

    def preview(self, frame: Frame) -> None:
        """Find out what `explain` should tell. Only for a plan that nothing else uses."""
        if self._large_keyspaces(frame):
            with (
                suppress(Unsupported, QueryError),
                Answer(frame.run.host.columns, self.compiler, frame) as answer,
            ):
                sql = answer.translate(self.whole, self.users)
                self.previewed = {"#operator": "Columnar", "handed_over": self.whole.explain(), "sql": sql}
                if condition := t.conjunction(answer.left_to_check):
                    self.previewed["checked_above"] = show(condition)

    def explain(self) -> Json:
        return self.previewed or self.otherwise.explain()

    def _answered(self, keyspaces: list[t.Stored], frame: Frame) -> Iterator[Batch]:
        if self.is_limited and (rows := self._from_first_pages(frame)) is not None:
            yield from batched(rows, frame)
            return
        frame.run.take(math.inf)
        is_highest = frame.run.memo.setdefault((Answer, self.first), self) is self
        try:
            if not (yield from self._from_columns(frame)):
                frame.run.memo[self] = None
                yield from self.otherwise.rows(frame)
        finally:
            # Not sooner, so that making the columns does not slow the operators that asked for them.
            with suppress(OSError):
                for keyspace in keyspaces if is_highest else ():
                    frame.run.host.columns.follow(keyspace.collection_id, keyspace.lens)

    def _from_columns(self, frame: Frame) -> Generator[Batch, None, bool]:
        columns, has_rows = frame.run.host.columns, False
        try:
            with Answer(columns, self.compiler, frame) as answer:
                for batch in answer.batches(answer.translate(self.whole, self.users), self.layout):
                    has_rows = True
                    yield batch
        except Unsupported as error:
            if isinstance(error, Failed):
                columns.statements["failed"] += 1
                log.debug("DuckDB gave up: %s", error)
            if has_rows:
                raise QueryError(Code.INTERNAL, f"The columns could not be read: {error}") from error
            return False
        columns.statements["answered"] += 1
        return True

    def _from_first_pages(self, frame: Frame) -> Batch | None:
        taken = 0.0

        def take(size: float) -> None:
            nonlocal taken
            frame.run.take(size)
            if (taken := taken + size) > TRIED_BYTES:
                raise _TooMuchRead

        with suppress(_TooMuchRead):
            return collect(self.otherwise.rows(Frame(replace(frame.run, take=take), frame.outer)), frame)
        return None

    def _large_keyspaces(self, frame: Frame) -> list[t.Stored]:
        """Those that DuckDB would scan, unless the operators are as quick or must record their reads."""
        run, first = frame.run, self.first
        if run.snapshot.records_reads or (Handover, first) in run.memo:
            return []
        reads = first.reads if isinstance(first, Concatenation) else [first]
        if not any(_reads_much(read, frame) for read in reads):
            run.memo[Handover, first] = False
            return []
        keyspaces = [read.access.keyspace for read in reads]
        size = sum(run.snapshot.size_estimate(each.collection_id) for each in keyspaces)
        for keyspace, lookup_cost in _right_sides(self.whole):
            if lookup_cost and size * lookup_cost < run.snapshot.size_estimate(keyspace.collection_id):
                return []
            keyspaces.append(keyspace)
        return keyspaces if _are_large(keyspaces, frame) else []


def _reads_much(read: Read, frame: Frame) -> bool:
    access = read.access
    if isinstance(access, IndexScan) and access.is_ready(frame):
        found = access.estimate(frame)
        return found > PROBED_DOCUMENTS and found * ROWS_PER_FETCH > frame.run.snapshot.size_estimate(
            access.keyspace.collection_id
        )
    return isinstance(access, Scan | IndexScan)


def _right_sides(rows: Rows) -> Iterator[tuple[t.Stored, int]]:
    """The keyspaces that are joined, each with the cost of a look-up in it, or 0 if it allows none."""
    while (name := _input_name(rows)) is not None:
        match rows.matcher if isinstance(rows, Join) else None:
            case HashTable(right=Read(access=access)):
                yield access.keyspace, 0
            case HashTable(right=Concatenation(reads=reads)):
                yield from ((read.access.keyspace, 0) for read in reads)
            case Adaptive(access) | KeyLookup(access=access):
                yield access.keyspace, FETCH_COST
        rows = getattr(rows, name)


def _are_large(keyspaces: list[t.Stored], frame: Frame) -> bool:
    snapshot, followers = frame.run.snapshot, frame.run.host.columns.followers
    if sum(snapshot.size_estimate(each.collection_id) for each in keyspaces) < tuning.COLUMNS_FROM_DOCUMENTS:
        return False
    if any(followers.has(each.collection_id, each.lens.name) for each in keyspaces):
        return True
    # The estimate counts every write, so a few documents that often change would pass for many.
    lacking = min(PROBED_DOCUMENTS, tuning.COLUMNS_FROM_DOCUMENTS)
    for each in keyspaces:
        if lacking > 0:
            lacking -= len(
                snapshot.reader.key_range(each.collection_id, snapshot.now, "", None, lacking, _NO_PARTS)
            )
    return lacking <= 0
