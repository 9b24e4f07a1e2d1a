"""Reading a keyspace through secondary indexes, without ever being stale.

An index is behind the snapshot by the changes after its checkpoint, and knows nothing of uncommitted writes.
Those few documents are its *tail*: their stored entries are passed over, and their true entries are worked
out here and merged in. An index whose tail is long is not used at all.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from tidemill.indexes.service import Index
from tidemill.query.compiler.kernels import Scalar
from tidemill.query.index_keys import IndexKeys
from tidemill.query.operators.base import BATCH_ROWS, Step
from tidemill.query.operators.read import FIRST_FETCH, Access, Scan
from tidemill.query.operators.rows import Slice
from tidemill.query.ranges import Bounds, Range, spans
from tidemill.query.run import Frame
from tidemill.query.snapshot import Snapshot
from tidemill.query.syntax.printer import show
from tidemill.store import Page
from tidemill.values.json import Json

MAX_TAIL = 2000
FETCH_COST = 6
"""How many documents a scan reads in the time that it takes to fetch one by key."""

Entry = tuple[bytes, str]


@dataclass(frozen=True)
class Tail:
    keys: frozenset[str]
    entries: list[Entry]


def read_tail(index: Index, keys: IndexKeys, collection: int, snapshot: Snapshot) -> Tail | None:
    reader, pending = snapshot.reader, snapshot.pending(collection)
    positions, heads = index.positions(reader), reader.heads(collection)
    if positions is None or sum(heads) - sum(positions) > MAX_TAIL:
        return None
    latest: dict[str, list[bytes]] = {}
    for partition, (position, head) in enumerate(zip(positions, heads, strict=True)):
        while position < head and (page := reader.changes(collection, partition, position, MAX_TAIL)):
            latest.update(zip(page.keys, keys(page), strict=True))
            position = page.seqs[-1]
    if pending:
        latest.update(zip(pending, keys(Page.of(list(pending.values()))), strict=True))
    entries = [(each + key.encode(), key) for key, encoded in latest.items() for each in encoded]
    return Tail(frozenset(latest), sorted(entries))


@dataclass(eq=False)
class Search(Step):
    """The parts of one index that some conditions admit. There are bounds for its leading columns."""

    index: Index
    keys: IndexKeys
    bounds: list[Bounds]
    values: list[Scalar]

    def tail(self, collection: int, frame: Frame) -> Tail | None:
        run, name = frame.run, (Tail, collection, self.index.definition.name)
        if name not in run.memo:
            run.memo[name] = read_tail(self.index, self.keys, collection, run.snapshot)
        tail: Tail | None = run.memo[name]
        return tail

    def spans(self, frame: Frame) -> list[Range]:
        return spans(self.bounds, {each.source: each.evaluate(frame) for each in self.values})

    def entries(self, span: Range, tail: Tail, reverse: bool, first: int, frame: Frame) -> Iterator[Entry]:
        stored = chain.from_iterable(self._pages(span, reverse, first, frame))
        if not tail.keys:
            return stored
        recent = tail.entries[bisect_left(tail.entries, span[:1]) : bisect_left(tail.entries, span[1:])]
        lasting = (entry for entry in stored if entry[1] not in tail.keys)
        return heapq.merge(lasting, recent[::-1] if reverse else recent, reverse=reverse)

    def _pages(self, span: Range, reverse: bool, limit: int, frame: Frame) -> Iterator[list[Entry]]:
        start, stop = span
        while page := self.index.page(frame.run.snapshot.reader, start, stop, limit, reverse):
            frame.run.check()
            yield page
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)
            limit = min(limit * 8, BATCH_ROWS)

    def explain(self) -> Json:
        spans = [" AND ".join(map(show, each.conditions)) for each in self.bounds]
        return {"index": self.index.definition.name, "spans": spans}


@dataclass(eq=False)
class IndexScan(Access):
    """The documents that any of the searches finds, each once. With one search they come in its order."""

    searches: list[Search]
    reverse: bool = False
    wanted: Slice | None = None
    """The LIMIT above, if any. Without one, a search that finds much of the keyspace gives way to a scan."""

    def is_ready(self, frame: Frame) -> bool:
        return all(search.tail(self.keyspace.collection_id, frame) for search in self.searches)

    def pages(self, frame: Frame, metadata: bool) -> Iterator[Page]:
        spans = [(search, span) for search in self.searches for span in search.spans(frame)]
        if self.wanted:
            first = min(self.wanted.bounds(frame)[1] or 1, BATCH_ROWS)
            return self.fetch(self._keys(spans, first, frame), frame, named=False, first=min(first, FIRST_FETCH))
        keys = self._keys(spans, BATCH_ROWS, frame)
        head = list(islice(keys, BATCH_ROWS))
        if len(head) == BATCH_ROWS and self._is_wide(spans, frame.run.snapshot):
            return Scan(self.keyspace).pages(frame, metadata)
        return self.fetch(chain(head, keys), frame, named=False)

    def _keys(self, spans: list[tuple[Search, Range]], first: int, frame: Frame) -> Iterator[str]:
        seen: set[str] = set()
        may_repeat = len(self.searches) > 1 or self.searches[0].keys.has_array
        for search, span in reversed(spans) if self.reverse else spans:
            tail = search.tail(self.keyspace.collection_id, frame)
            assert tail
            for _, key in search.entries(span, tail, self.reverse, first, frame):
                if key not in seen:
                    yield key
                    if may_repeat:
                        seen.add(key)

    def _is_wide(self, spans: list[tuple[Search, Range]], snapshot: Snapshot) -> bool:
        found = sum(search.index.count(snapshot.reader, *span) for search, span in spans)
        return found * FETCH_COST > snapshot.reader.count(self.keyspace.collection_id, snapshot.now)

    def explain(self) -> Json:
        plain = {name: part for name, part in super().explain().items() if name != "wanted"}
        return plain | {"reverse": True} if self.reverse else plain
