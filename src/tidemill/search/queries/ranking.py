"""Hits from the text index, in order."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from tidemill.search.queries.sorting import DOC, ID, SCORE, SHARD_DOC, BoundKey, position
from tidemill.search.queries.target import Candidate, Order, Target, rounded
from tidemill.store import JSON, Document
from tidemill.text import tree as t
from tidemill.values.json import Json, loads
from tidemill.values.sorter import Sorter

if TYPE_CHECKING:
    from tidemill.text.part import Match

# With fewer matches than this, equal ones come in the order of writing. Otherwise the index chooses.
FEW_MATCHES = 128
MAX_LEADING_MATCHES = 100_000
SORTED_TOGETHER = 2000

_LENGTH_BYTES = 4


def leads(key: BoundKey) -> bool:
    """Whether the index can give matches in this key's order, unless its field has arrays."""
    if key.field is None:
        return key.name in (DOC, SHARD_DOC) or (key.name == SCORE and key.key.descending)
    return key.field.is_mapped and key.field.type != "keyword" and key.key.missing == "_last"


class Ranking:
    def __init__(self, target: Target, query: t.Query, order: Order) -> None:
        self._target, self._order = target, order
        self._uniform = t.uniform_score(query)
        self._needs_scoring = order.needs_scores and self._uniform is None
        self._matches = target.matches(query, scored=self._needs_scoring)
        # A score that is the same for all decides nothing.
        self._deciding = [key for key in order.keys if key.name != SCORE or self._uniform is None]
        self._last = order.after and position(order.sort, order.after)
        self._reads_positions = any(key.name in (DOC, SHARD_DOC) for key in order.keys)
        self._reads_documents = any(key.field or key.name == ID for key in order.keys)

    def count(self, most: int | None) -> int:
        return most if most is not None and self._matches.surely_more_than(most) else self._matches.count()

    def documents(self, candidates: Sequence[Candidate]) -> Iterator[Document]:
        return (self._matches.document(candidate.handle) for candidate in candidates)

    def candidates(self, limit: int | None) -> Iterable[Candidate]:
        if not self._deciding and not self._last:
            windows = (
                [self._matches.ordered(None, False, limit)] if limit and not self._needs_scoring else None
            )
            return islice(self._all(windows), limit)
        if limit is None:
            return self._sorted()
        found = self._leading(limit)
        return heapq.nsmallest(limit, self._all(), key=self._position) if found is None else found

    def _position(self, candidate: Candidate) -> bytes:
        return position(self._order.sort, candidate.values)

    def _all(self, windows: Iterable[list["Match"]] | None = None) -> Iterator[Candidate]:
        for window in windows or self._matches.windows(scored=self._needs_scoring):
            yield from self._described(window)

    def _leading(self, limit: int) -> list[Candidate] | None:
        """Asks the index for the first by one key, and for more until those settle the whole order."""
        if not self._can_lead():
            return None
        needs_ties = len(self._deciding) > 1 or bool(self._last)
        wanted = max(limit + 1, FEW_MATCHES)
        while wanted <= max(MAX_LEADING_MATCHES, limit + 1):
            found = self._first(wanted)
            is_all = len(found) < wanted
            if len(found) < FEW_MATCHES:
                found = [
                    match for _, match in sorted(zip(self._matches.positions(found), found, strict=True))
                ]
            elif not needs_ties:
                return list(self._described(found[:limit]))
            elif not is_all:
                found = [match for match in found if match[0] != found[-1][0]]
            candidates = sorted(self._described(found), key=self._position)
            if is_all or len(candidates) >= limit:
                return candidates[:limit]
            wanted *= 4
        return None

    def _can_lead(self) -> bool:
        if not self._deciding or not leads(lead := self._deciding[0]):
            return False
        if lead.name == SCORE:
            return True
        return not self._needs_scoring and (lead.field is None or self._matches.can_order_by(lead.field))

    def _first(self, limit: int) -> list["Match"]:
        lead, after = self._deciding[0], self._order.after
        if lead.name == SCORE:
            return self._matches.best(limit)
        start = after[0] if after and lead is self._order.keys[0] else None
        if start is not None and lead.field is None:
            start = int(start) // (len(self._target.search.indices) if lead.name == SHARD_DOC else 1)
        if (
            type(start) is int
            and not (0 if lead.field and lead.field.type == "unsigned" else -(2**63)) <= start < 2**63
        ):
            start = None
        return self._matches.ordered(lead.field, lead.key.descending, limit, start)

    def _described(self, matches: list["Match"]) -> Iterator[Candidate]:
        """Those after `search_after`, with their sort values."""
        target, order = self._target, self._order
        places = self._matches.positions(matches) if self._reads_positions else [0] * len(matches)
        for match, place in zip(matches, places, strict=True):
            score = rounded(match[0]) if self._needs_scoring else self._uniform
            known: dict[str, Json] = {SCORE: score, DOC: place}
            known[SHARD_DOC] = place * len(target.search.indices) + target.number
            source = None
            if self._reads_documents:
                target.reading.check()
                document = self._matches.document(match)
                known[ID], source = document.key, loads(document.body) if document.kind == JSON else None
            values = [key.value_in(source) if key.field else known[key.name] for key in order.keys]
            if not self._last or position(order.sort, values) > self._last:
                yield Candidate(values, score if order.needs_scores else None, match)

    def _sorted(self) -> Iterator[Candidate]:
        from tantivy import DocAddress

        def row(candidate: Candidate) -> bytes:
            address = candidate.handle[1]
            rest = msgspec.json.encode([candidate.values, candidate.score, address.segment_ord, address.doc])
            return self._position(candidate) + rest + len(rest).to_bytes(_LENGTH_BYTES)

        def key_end(row: bytes) -> int:
            return len(row) - _LENGTH_BYTES - int.from_bytes(row[-_LENGTH_BYTES:])

        with Sorter(lambda row: row) as sorter:
            rows = map(row, self._all())
            while batch := list(islice(rows, SORTED_TOGETHER)):
                sorter.add(batch)
            for batch in sorter.batches():
                for each in batch:
                    values, score, *address = loads(each[key_end(each) : -_LENGTH_BYTES])
                    yield Candidate(values, score, (score, DocAddress(*address)))
