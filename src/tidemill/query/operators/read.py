"""Makes rows of the documents that an `Access` finds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from tidemill.indexes.manifest import positions_of
from tidemill.query.compiler.kernels import Kernel
from tidemill.query.compiler.layout import Batch, Layout, Row
from tidemill.query.operators.access import Access, KeyFetch, Scan
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, Rows, append_each
from tidemill.query.operators.covering import Covering
from tidemill.query.operators.decoding import Decoder
from tidemill.query.operators.index_scan import IndexScan
from tidemill.query.operators.recording import ScanFilter, noting_found, record_scan
from tidemill.query.run import Frame, Holding
from tidemill.query.syntax.tree import Expr, Stored, Var
from tidemill.store import WHOLE, Page
from tidemill.values.json import Json


@dataclass(eq=False)
class Read(Rows):
    """Decodes the documents that meet a condition.

    With a `screen`, the condition is tried on those few columns, and only the documents that pass are
    decoded in full.
    """

    layout: Layout
    variable: Var
    access: Access
    condition: Kernel | None
    screen: Layout | None
    scan_filter: ScanFilter | None = None
    covering: Covering | None = None

    def __post_init__(self) -> None:
        self._decoder, self._screener = Decoder(self.layout), Decoder(self.screen or ())
        self.parts = WHOLE if self.access.keyspace.lens.name else self._decoder.parts
        self.conditions = self.scan_filter.conditions if self.scan_filter else []

    def rows(self, frame: Frame) -> Iterator[Batch]:
        access = self.access if self.access.is_ready(frame) else Scan(self.access.keyspace)
        if frame.run.snapshot.records_reads and not isinstance(access, KeyFetch):
            scan = record_scan(frame, access.keyspace.collection_id, self.scan_filter)
            return self.rows_of(noting_found(scan, access.pages(frame, WHOLE)), frame)
        if self.covering and isinstance(access, IndexScan) and not frame.run.digits:
            return self._filtered(self._covered(self.covering, access, frame), frame)
        return self.rows_of(access.pages(frame, self.parts), frame)

    def _covered(self, covering: Covering, scan: IndexScan, frame: Frame) -> Iterator[Batch]:
        snapshot, collection = frame.run.snapshot, scan.keyspace.collection_id
        for entries, keys in scan.entries(frame, with_keys=covering.key is not None):
            if entries and (rows := covering.rows(entries, keys)):
                yield rows
            else:
                pages = snapshot.reader.versions(collection, snapshot.now, positions_of(entries), self.parts)
                yield from map(self._decoder.rows, map(frame.run.admit, pages))

    def explain(self) -> Json:
        return super().explain() | ({"covering": True} if self.covering else {})

    def rows_of(self, pages: Iterable[Page], frame: Frame) -> Iterator[Batch]:
        decoder = Decoder(self.layout, frame.run.digits) if frame.run.digits else self._decoder
        pages = map(frame.run.admit, pages)
        if (lens := self.access.keyspace.lens).name:
            pages = map(lens.apply, pages)
        if self.screen is None or self.condition is None:
            return self._filtered(decoder.batches(pages, frame.run.check), frame)
        passing, screened = self.condition.bind(frame), self._screener.rows
        return filter(None, (decoder.rows(page, passing(screened(page))) for page in pages))

    def _filtered(self, batches: Iterable[Iterable[Row]], frame: Frame) -> Iterator[Batch]:
        return filter(None, map(self.condition.bind(frame) if self.condition else list, batches))


@dataclass(eq=False)
class Concatenation(Rows):
    """The documents of several keyspaces. If the layout has room, each row ends with its keyspace's name."""

    layout: Layout
    variable: Var
    conditions: list[Expr]
    reads: list[Read]
    names: list[str]

    def rows(self, frame: Frame) -> Iterator[Batch]:
        for read, name in zip(self.reads, self.names, strict=True):
            for batch in read.rows(frame):
                yield batch if read.layout == self.layout else [(*row, name) for row in batch]


@dataclass(eq=False)
class InOrder(Rows):
    """Rows in the order of their access path, or sorted when that path cannot be used just now."""

    layout: Layout
    ordered: Read
    otherwise: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        access = self.ordered.access
        is_usable = not frame.run.snapshot.pending(access.keyspace.collection_id) and access.is_ready(frame)
        return (self.ordered if is_usable else self.otherwise).rows(frame)

    def explain(self) -> Json:
        return self.ordered.explain() | {"ordered": True}


@dataclass(eq=False)
class Remembered(Rows):
    """A scan in a subquery that is run for row after row. From the second time, a hash table answers."""

    layout: Layout
    scan: Rows
    whole: Read
    """The same scan, without the conditions that depend on the outer row."""
    own_keys: Kernel
    outer_keys: Kernel
    condition: Kernel

    def rows(self, frame: Frame) -> Iterator[Batch]:
        memo = frame.run.memo
        if self not in memo:
            memo[self] = None
            return self.scan.rows(frame)
        if memo[self] is None:
            memo[self] = self._table(frame)
        (key,) = self.outer_keys.bind(frame)([()])
        return filter(None, [self.condition.bind(frame)(memo[self].get(key, ()))])

    def _table(self, frame: Frame) -> dict[Hashable, Batch]:
        table: defaultdict[Hashable, Batch] = defaultdict(list)
        keys, until_the_end = self.own_keys.bind(frame), Holding(frame.run)
        for batch in self.whole.rows(frame):
            until_the_end.add(batch, TABLE_ENTRY_BYTES)
            append_each(table, keys(batch), batch)
        return table

    def explain(self) -> Json:
        return self.scan.explain() | {"hashed_by": self.own_keys.explain()}


@dataclass(eq=False)
class CountDocuments(Rows):
    """COUNT(*) of a whole keyspace, which the store knows without reading it."""

    layout: Layout
    keyspace: Stored
    otherwise: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        snapshot, collection = frame.run.snapshot, self.keyspace.collection_id
        if snapshot.pending(collection):
            yield from self.otherwise.rows(frame)
        else:
            if snapshot.records_reads:
                record_scan(frame, collection)
            frame.run.take(snapshot.size_estimate(collection))  # The store still steps through the keys.
            yield [(snapshot.reader.count(collection, snapshot.now),)]

    def explain(self) -> Json:
        return Scan(self.keyspace).explain() | {"#operator": "CountDocuments"}
