"""A view's copy of a joined keyspace, and the way from a changed row back to the base documents it reaches.

A reference's entries start with "r" and its number, and then:

    d KEY               the columns of a document that can match
    f ...               the same, as its Filing has it
    t N VALUE KEY       the span of a document that looks this value up in reference N
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from tidemill import tuning
from tidemill.indexes import Range
from tidemill.materialized.entries import Entries, under
from tidemill.materialized.select.filings import ByRange, ByValue, Filing, Span
from tidemill.materialized.select.stages import NO_PROBE, Chain, Let, Pass, probes_of
from tidemill.materialized.select.values import pack, unpack
from tidemill.materialized.step import Step
from tidemill.query.compiler.layout import Batch
from tidemill.store import Page
from tidemill.values import sortable

# A change that reaches more rows of another reference than this is swept through the whole base.
MOST_TRACED_ROWS = 200_000
DOCUMENT, FILED, _TRACE = b"d", b"f", b"t"


def prefix_of(number: int, kind: bytes) -> bytes:
    return b"r" + number.to_bytes(2) + kind


class Tracer:
    """Gives the values that documents look up in a reference. For the base, these are an index's keys."""

    revision = 0

    def __init__(self, chain: Chain, filing: Filing) -> None:
        """The chain's last column is the value."""
        self._chain, self._filing = chain, filing
        self._is_one_to_one = all(isinstance(stage, Let) for stage in chain.stages)
        self.parts = chain.parts

    def of_rows(self, rows: Batch) -> list[tuple[str, bytes]]:
        return self._probes(self._chain.run(rows, Pass(Entries(None, ""))))

    def __call__(self, page: Page) -> tuple[Iterable[int], list[bytes]]:
        rows = [row for batch in self._chain.read(page, Pass(Entries(None, ""))) for row in batch]
        if self._is_one_to_one and len(rows) == len(page):
            probes = probes_of([row[-1] for row in rows], self._filing)
            if NO_PROBE not in probes:
                return range(len(page)), probes
        numbers = {key: number for number, key in enumerate(page.keys)}
        found = self._probes([rows])
        return [numbers[key] for key, _ in found], [probe for _, probe in found]

    def _probes(self, batches: Iterable[Batch]) -> list[tuple[str, bytes]]:
        rows, column = [row for batch in batches for row in batch], self._chain.key_column
        probes = probes_of([row[-1] for row in rows], self._filing)
        pairs = zip([row[column] for row in rows], probes, strict=True)
        return [pair for pair in dict.fromkeys(pairs) if pair[1] != NO_PROBE]


@dataclass
class Refiled:
    """What some changes did to a reference."""

    undo: dict[bytes, bytes | None] = field(default_factory=dict)
    spans: set[Span] = field(default_factory=set)


@dataclass(eq=False)
class Reference:
    number: int
    collection: int
    chain: Chain  # it keeps the documents that can match, and adds a column with the array of their bounds
    filing: Filing
    is_outer: bool
    has_condition: bool  # besides what the filing vouches for
    tracer: Tracer | None = None  # None if what is looked up here does not come from any one document
    parent: "Reference | None" = None  # whose documents those are, unless they are the base's
    children: list["Reference"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._documents = prefix_of(self.number, DOCUMENT)

    @property
    def name(self) -> str:
        return str(self.number)

    def refile(self, step: Step, page: Page, refiled: Refiled | None, *, is_backfill: bool = False) -> None:
        """A backfill has only documents that are not here yet."""
        entries, on = step.entries, Pass(step.entries)
        last = {key: number for number, key in enumerate(page.keys)}
        known = [] if is_backfill else list(last)
        new = self._matching(self.chain.read(page, on, sorted(last.values())))
        step.list_failures(self.name, self.chain.keyspace, known, {f.key: f.reason for f in on.failures})
        stored = entries.get(self._keys(known)).values()
        old = self._matching(self.chain.run([tuple(unpack(row)) for row in stored], on))
        before, after = self._entries_of(old), self._entries_of(new)
        changes: dict[bytes, bytes | None] = dict.fromkeys(before) | after
        for key, _ in before.items() & after.items():
            del changes[key]
        entries.update(changes)
        if refiled is not None:
            refiled.undo = {key: before.get(key) for key in changes} | refiled.undo
            rows = old + new
            keyed = zip(self._keys([row[self.chain.key_column] for row in rows]), rows, strict=True)
            refiled.spans |= {self.filing.span(row[-1]) for key, row in keyed if key in changes}

    def reach(
        self, spans: Iterable[Span], entries: Entries, changed: Collection[bytes] = ()
    ) -> tuple["Reference", list[Range]] | None:
        """The reference whose index on the base finds all that these rows reach, and where to look in it."""
        if self.tracer is None:
            return None
        ranges = self.filing.reach(spans, entries, changed)
        if self.parent is None:
            return self, ranges
        prefix = self.parent._trace_prefix(self)
        traces = entries.within([(prefix + start, prefix + stop) for start, stop in ranges])
        found = [tuple(unpack(span)) for _, _, span in islice(traces, MOST_TRACED_ROWS)]
        return self.parent.reach(set(found), entries) if len(found) < MOST_TRACED_ROWS else None

    def leading_to(self, spans: Iterable[Span], entries: Entries) -> Iterator[tuple[Filing, list[bytes]]]:
        """For the earlier joins that may find many: just the entries that lead to these rows, if few do."""
        parent, most = self.parent, tuning.VIEW_STEP_EXTRA_ROWS
        if parent is None or isinstance(self.filing, ByRange) or not parent._follows_join_by_value():
            return
        prefix = parent._trace_prefix(self)
        ranges = [under(prefix + near) for near in sorted({near for near, _ in spans})]
        traces = [
            (key[len(ranges[number][0]) :], tuple(unpack(span)))
            for number, key, span in islice(entries.within(ranges), most)
        ]
        if len(traces) < most:
            if isinstance(parent.filing, ByValue):
                yield parent.filing, [parent.filing.prefix + near + key for key, (near, _) in traces]
            yield from parent.leading_to([span for _, span in traces], entries)

    def _follows_join_by_value(self) -> bool:
        return isinstance(self.filing, ByValue) or bool(self.parent and self.parent._follows_join_by_value())

    def _keys(self, keys: list[str]) -> list[bytes]:
        prefix = self._documents
        return [prefix + key for key in sortable.encode_all(keys)]

    def _trace_prefix(self, child: "Reference") -> bytes:
        return prefix_of(self.number, _TRACE) + child.number.to_bytes(2)

    def _matching(self, batches: Iterator[Batch]) -> Batch:
        rows = list(chain.from_iterable(batches))
        if {type(bound) for row in rows for bound in row[-1]} <= {str, int}:
            return rows
        return [row for row in rows if all(map(self.filing.can_match, row[-1]))]

    def _entries_of(self, rows: Batch) -> dict[bytes, bytes]:
        column = self.chain.key_column
        keys, bounds, own = (
            [row[column] for row in rows],
            [row[-1] for row in rows],
            [row[:-1] for row in rows],
        )
        entries = dict(zip(self._keys(keys), map(pack, own), strict=True))
        entries.update(self.filing.entries(keys, bounds, own))
        spans = {row[column]: pack(self.filing.span(row[-1])) for row in rows} if self.children else {}
        for child in self.children:
            assert child.tracer is not None
            for key, probe in child.tracer.of_rows(own):
                entries[self._trace_prefix(child) + probe + key.encode()] = spans[key]
        return entries
