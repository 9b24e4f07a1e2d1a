"""Noting a transaction's scans, with filters that can be tried on later changes (see documents/reads.py)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec.structs import replace

from tidemill.documents.reads import Scan
from tidemill.query.compiler.kernels import Compiler, Kernel
from tidemill.query.compiler.layout import document_layout
from tidemill.query.errors import QueryError
from tidemill.query.operators.decoding import Decoder
from tidemill.query.run import Frame
from tidemill.query.syntax import tree as t
from tidemill.store import Page


@dataclass(eq=False)
class ScanFilter:
    """Those of a term's conditions that need nothing but the document. It may admit more than they all do."""

    compiler: Compiler
    variable: t.Var
    conditions: list[t.Expr]

    def bind(self, frame: Frame) -> Callable[[Page], list[str]] | None:
        """What gives the keys of a page's documents that pass. It outlives the statement and its snapshot."""
        if self._compiled is None:
            return None
        decoder, kernel = self._compiled
        run = replace(Frame.detached().run, parameters=frame.run.parameters, context=frame.run.context)
        return partial(_passing, decoder, kernel.bind(Frame(run, frame.outer)))

    @cached_property
    def _compiled(self) -> tuple[Decoder, Kernel] | None:
        if (condition := t.conjunction(list(filter(_stands_alone, self.conditions)))) is None:
            return None
        layout = document_layout(self.variable, condition)
        return Decoder(layout), self.compiler.positions_where(layout, condition)


def record_scan(frame: Frame, collection: int, by: ScanFilter | None = None) -> Scan:
    """Pass the pages that a filtered scan then reads through `noting_found`."""
    snapshot = frame.run.snapshot
    scan = Scan(collection, snapshot.reader.heads(collection), by.bind(frame) if by else None)
    snapshot.reads.note_scan(scan)
    return scan


def noting_found(scan: Scan, pages: Iterable[Page]) -> Iterator[Page]:
    for page in pages:
        if scan.matching is not None and page:
            scan.note_found(scan.matching(page))
        yield page


def _stands_alone(condition: t.Expr) -> bool:
    reads_more = t.Subquery | t.UserCall | t.Keyspace
    return not t.is_volatile(condition) and not any(isinstance(n, reads_more) for n in t.walk(condition))


def _passing(decoder: Decoder, positions_of: Callable[..., list[int]], page: Page) -> list[str]:
    try:
        return [page.keys[position] for position in positions_of(decoder.rows(page))]
    except QueryError:
        return page.keys  # The statement would fail on one of these, which is a different result too.
