"""One pass: from the changes since the last to the next state of an index.

The same steps serve one changed document and a first build. Only the amount that spills to temporary files,
and that is written ahead of the commit, differs.
"""

import logging
import time
from collections.abc import Iterator

from tidemill.store.bridge import Bridge
from tidemill.values.sorter import Sorter
from tidemill.views import rows
from tidemill.views.changes import Backlog
from tidemill.views.definition import Code
from tidemill.views.mapping import map_pages
from tidemill.views.reducers import Custom
from tidemill.views.scripts import Needs
from tidemill.views.storage import Draft
from tidemill.views.tree import Tree, TreeWriter

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
# Roughly how a long pass's time divides among mapping, back-references and emitted rows.
_STAGES = (0.0, 0.6, 0.75, 1.0)
# Rows from this many leaves are reduced together, as a reducer's fault may show only on unlike rows.
SAMPLED_LEAVES = 8
SAMPLED_ROWS = 16


class Update:
    """Runs on the bridge's thread."""

    def __init__(self, bridge: Bridge, code: Code, draft: Draft) -> None:
        self._bridge, self._code, self._draft, self._state = bridge, code, draft, draft.state
        self._emitted, self._back_references, self._failures = (Sorter(rows.head) for _ in range(3))
        self._references = TreeWriter(self._state.back_references, draft)
        self._has_removals = False
        self._reported = time.monotonic()

    def run(self, backlog: Backlog) -> None:
        with self._emitted, self._back_references, self._failures:
            self._map(backlog)
            self._merge_back_references(backlog)
            self._merge_failures()
            self._merge_emitted()

    def _map(self, backlog: Backlog) -> None:
        documents = 0
        needs = self._bridge.wait(self._code.map.needs()) if backlog.is_long else Needs()
        for mapped in map_pages(self._bridge, self._code.map, backlog.pages(needs), self._state.next_batch):
            self._emitted.add(mapped.emitted)
            self._add_back_references(mapped.back_references)
            self._failures.add(mapped.failures)
            for line in mapped.log:
                log.info("A map function logged %r", line)
            documents += mapped.documents
            self._report(0, backlog.fraction(documents))
        self._state.next_batch += backlog.pages_read

    def _add_back_references(self, added: list[bytes]) -> None:
        """While ids ascend, their rows extend the tree as the workers map the next, and need no sorting."""
        root = self._references.root
        if len(added) >= rows.BLOCK_ROWS and (root is None or min(added) > root.bound):
            # A removal waits, as it must meet any older row of its document that is yet to come.
            if live := sorted(_without_removals(added)):
                self._references.merge(live)
            added = [row for row in added if not row[-1]]
        self._back_references.add(added)

    def _settle_back_references(self, merged: list[bytes]) -> list[bytes]:
        kept, outdated = rows.settle(merged)
        for row in outdated:
            if row.endswith(rows.FAILED):
                self._failures.add([row.removesuffix(rows.FAILED)])
            else:
                self._emitted.add(rows.removals(row))
                self._has_removals = True
        return kept

    def _merge_back_references(self, backlog: Backlog) -> None:
        may_replace = self._state.back_references is not None or backlog.may_repeat
        for batch in self._batches(1, self._back_references):
            self._references.merge(batch, self._settle_back_references if may_replace else _without_removals)
        self._state.back_references = self._references.root

    def _merge_failures(self) -> None:
        writer = TreeWriter(self._state.failures, self._draft)
        for batch in self._failures.batches():
            writer.merge(batch, _survivors)
        self._state.failures = writer.root

    def _merge_emitted(self) -> None:
        reducer = self._code.reducer(self._bridge, self._state.one_pass)
        writer = TreeWriter(self._state.emitted, self._draft, reducer)
        for batch in self._batches(2, self._emitted):
            writer.merge(batch, _survivors if self._has_removals else None)
        self._state.emitted = writer.root
        if isinstance(reducer, Custom):
            if self._emitted.count and writer.root and writer.root.height and not reducer.one_pass:
                tree = Tree(writer.root, lambda node: self._draft.read([node])[0])
                reducer.summarise([[_sample(tree)]])
            self._state.one_pass = reducer.one_pass

    def _batches(self, stage: int, sorter: Sorter) -> Iterator[list[bytes]]:
        done = 0
        for batch in sorter.batches():
            yield batch
            done += len(batch)
            self._report(stage, done / sorter.count)

    def _report(self, stage: int, fraction: float) -> None:
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            start, end = _STAGES[stage : stage + 2]
            self._draft.report(start + (end - start) * fraction)


def _survivors(merged: list[bytes]) -> list[bytes]:
    return rows.settle(merged)[0]


def _without_removals(merged: list[bytes]) -> list[bytes]:
    return [row for row in merged if row[-1]]


def _sample(tree: Tree) -> list[bytes]:
    offsets = {(tree.count - 1) * n // (SAMPLED_LEAVES - 1) for n in range(SAMPLED_LEAVES)}
    leaves = dict(map(tree.leaf_at, offsets))
    return [row for start in sorted(leaves) for row in leaves[start][:SAMPLED_ROWS]]
