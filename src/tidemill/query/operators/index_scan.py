"""Reading a keyspace through secondary indexes. An index's view of a snapshot is never stale."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tidemill.indexes.index import SecondaryIndex
from tidemill.indexes.reading import IndexReader
from tidemill.indexes.runs import Range, disjoint
from tidemill.query.compiler.kernels import Scalar
from tidemill.query.operators.access import Access, Scan
from tidemill.query.operators.base import BATCH_ROWS, Step
from tidemill.query.ranges import Bounds, spans
from tidemill.query.run import Frame, Run
from tidemill.query.snapshot import without_keys
from tidemill.query.syntax.printer import show
from tidemill.store import WHOLE, Page, Parts
from tidemill.values.json import Json

FETCH_COST = 5
"""How many documents a scan reads in the time that it takes to fetch one."""


@dataclass(eq=False)
class Search(Step):
    """The parts of one index that some conditions admit. There are bounds for its leading columns."""

    index: SecondaryIndex
    has_array: bool
    bounds: list[Bounds]
    values: list[Scalar]

    def view(self, run: Run) -> IndexReader | None:
        if self.index not in run.memo:
            run.memo[self.index] = self.index.view(run.snapshot.reader, run.admit)
        view: IndexReader | None = run.memo[self.index]
        return view

    def spans(self, frame: Frame) -> list[Range]:
        return spans(self.bounds, {each.source: each.evaluate(frame) for each in self.values})

    def explain(self) -> Json:
        return {
            "index": self.index.name,
            "spans": [" AND ".join(map(show, b.conditions)) for b in self.bounds],
        }


@dataclass(eq=False)
class IndexScan(Access):
    """The documents that any of the searches finds, each once. With one search they come in its order."""

    searches: list[Search]
    reverse: bool = False
    limited: bool = False
    """Whether a LIMIT will stop it early. If not, a wide search gives way to a scan."""

    def is_ready(self, frame: Frame) -> bool:
        return all(search.view(frame.run) for search in self.searches)

    def estimate(self, frame: Frame) -> int:
        """About how many entries it will read."""
        views = ((search.view(frame.run), disjoint(search.spans(frame))) for search in self.searches)
        return sum(view.estimate(ranges) for view, ranges in views if view)

    def entries(self, frame: Frame, with_keys: bool) -> Iterator[tuple[list[bytes], list[str]]]:
        """For one search that is ready."""
        [search], run = self.searches, frame.run
        view, ranges = search.view(run), disjoint(search.spans(frame))
        assert view
        now, eager = run.snapshot.now, not self.limited
        for found in view.live_entries(ranges, now, with_keys=with_keys, reverse=self.reverse, eager=eager):
            run.check()
            run.take(sum(map(len, found[0])))
            yield found

    def pages(self, frame: Frame, parts: Parts) -> Iterator[Page]:
        return self.pages_for([frame], parts)

    def pages_for(self, frames: Sequence[Frame], parts: Parts) -> Iterator[Page]:
        """What the searches find for any of the frames."""
        run, collection = frames[0].run, self.keyspace.collection_id
        wanted = [
            (search, view, disjoint([span for frame in frames for span in search.spans(frame)]))
            for search in self.searches
            if (view := search.view(run))
        ]
        if (
            not self.limited
            and (found := sum([view.estimate(ranges) for _, view, ranges in wanted])) > BATCH_ROWS
        ):
            run.take(math.inf)  # So wide a search needs a thread.
            # Counting documents takes time, so an index that has at most one entry for each vouches first.
            known = max((view.size for search, view, _ in wanted if not search.has_array), default=0)
            cost, snapshot = found * FETCH_COST, run.snapshot
            if cost > known and cost > snapshot.reader.count(collection, snapshot.now):
                return Scan(self.keyspace).pages(frames[0], parts)
        if len(wanted) > 1 or run.snapshot.pending(collection):
            parts = WHOLE
        each = [
            view.pages(
                ranges,
                run.snapshot.now,
                parts,
                reverse=self.reverse,
                distinct=search.has_array,
                eager=not self.limited,
            )
            for search, view, ranges in wanted
        ]
        return run.snapshot.under_pending(collection, each[0] if len(each) == 1 else _once_each(chain(*each)))

    def explain(self) -> Json:
        return super().explain() | ({"reverse": True} if self.reverse else {})


def _once_each(pages: Iterable[Page]) -> Iterator[Page]:
    seen: set[str] = set()
    for page in pages:
        yield without_keys(page, seen)
        seen.update(page.keys)
