"""The keys that were written lately, in memory, with their seqs. The writer adds to them as readers read."""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, repeat

# What Python takes for an entry besides its key's text, and for a collection's empty tables.
ENTRY_BYTES = 130
COLLECTION_BYTES = 1000


class RecentKeys:
    """Those of one collection. A reader gives its snapshot's head, and is shown nothing newer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, int] = {}
        self._replaced: dict[int, int] = {}  # by seq: its key's seq before, or 0
        self.last_seq = 0  # up to here, every key is either among these or in the key table
        self._sorted: list[str] = []
        self._overwrites = 0
        self.may_have_purged = False

    def add(self, keys: Sequence[str], seqs: Sequence[int], replaces: Sequence[int]) -> None:
        with self._lock:
            if self.may_have_purged:
                # A purged tombstone is replaced by nothing, yet older snapshots still see it.
                replaces = list(map(max, replaces, map(self._latest.get, keys, repeat(0))))
            self._latest.update(zip(keys, seqs, strict=True))
            if overwrites := len(replaces) - replaces.count(0):
                self._overwrites += overwrites
                self._replaced.update(zip(seqs, replaces, strict=True))
            self.last_seq = seqs[-1]

    def take_back(self, keys: Sequence[str], seqs: Sequence[int], last_seq: int) -> None:
        """Undo the last `add`, whose seqs will be given out again."""
        with self._lock:
            for key, seq in zip(reversed(keys), reversed(seqs), strict=True):
                if before := self._replaced.pop(seq, 0):
                    self._latest[key] = before
                else:
                    del self._latest[key]
            self._sorted, self.last_seq = [], last_seq

    @property
    def are_mostly_overwrites(self) -> bool:
        return 2 * self._overwrites > len(self._latest)

    def has_any(self, keys: Sequence[str | int]) -> bool:
        return bool(self._latest) and not self._latest.keys().isdisjoint(keys)

    def resolve(self, items: Sequence[str | int], head: int) -> list[str | int]:
        """The items, with its seq in place of each key that is here."""
        with self._lock:
            found: list[str | int] = list(map(self._latest.get, items, items))  # type: ignore[arg-type]
            if self.last_seq <= head:
                return found
            return [
                (self._as_of(seq, head) or item) if isinstance(seq, int) else item
                for item, seq in zip(items, found, strict=True)
            ]

    def between(self, start: str, stop: str | None, limit: int, head: int) -> dict[str, int]:
        """The first keys of a range, in order. The seq is 0 for one that came after the head."""
        with self._lock:
            keys = self._in_order()
            first = bisect_left(keys, start)
            end = len(keys) if stop is None else bisect_left(keys, stop)
            return {
                key: self._as_of(self._latest[key], head) for key in keys[first : min(end, first + limit)]
            }

    def sorted_keys(self) -> list[str]:
        with self._lock:
            return self._in_order()

    def __len__(self) -> int:
        return len(self._latest)

    def entries(self, keys: Sequence[str]) -> dict[str, int]:
        return dict(zip(keys, map(self._latest.__getitem__, keys), strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._latest)

    def _as_of(self, seq: int, head: int) -> int:
        while seq > head:
            seq = self._replaced.get(seq, 0)
        return seq

    def _in_order(self) -> list[str]:
        # Code points sort as their UTF-8 does, and a dict has its newest keys last.
        if added := len(self._latest) - len(self._sorted):
            self._sorted += islice(reversed(self._latest), added)
            self._sorted.sort()
        return self._sorted


class Memtable:
    """The recent keys of all collections, so that one budget bounds them however many there are."""

    def __init__(self) -> None:
        self.collections: dict[int, RecentKeys] = {}
        self.memory_bytes = 0
        self.body_bytes = 0  # of the documents, which a start has to read past to find their keys
        self.first_added = float("inf")

    def make_room(self, collection: int, keys: Sequence[str], body_bytes: int) -> RecentKeys:
        """Count the keys against the budget. Even those that go straight to the table are read by a start."""
        if collection not in self.collections:
            self.collections[collection] = RecentKeys()
            self.memory_bytes += COLLECTION_BYTES
            self.first_added = min(self.first_added, time.monotonic())
        self.memory_bytes += len("".join(keys)) + ENTRY_BYTES * len(keys)
        self.body_bytes += body_bytes
        return self.collections[collection]
