"""Bloom filters of all the keys of a collection, which spare a bulk load the look-up of each new key.

A collection gets one when its look-ups in vain have cost about as much as making one does. It is made from
the feed between commits, and lives in memory only. Without one, every key is looked up.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import apsw
import msgspec
from cachetools import LRUCache
from rbloom import Bloom

from tidemill.tuning import KEY_FILTER_BYTES

FALSE_POSITIVES = 0.01
BYTES_PER_KEY = 1.2  # at that rate
FEWEST_MISSES = 2048
KEYS_READ_PER_MISS = 4  # at the same cost
SMALLEST_CAPACITY = 1 << 20
GROWTH = 8
STEP_ROWS = 2048
STEP_SECONDS = 0.004
_SAMPLED_KEYS = 8

_decode_keys = msgspec.json.Decoder(list[str]).decode


@dataclass
class _Filter:
    keys: Bloom
    capacity: int  # with more keys it errs too often
    size: int
    unread: int  # the keys of the rows up to this seq are still to be added


class KeyFilters:
    """Only the writer's thread calls it. Keys are never taken out, as one too many costs only a look-up."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._filters = LRUCache[int, _Filter](KEY_FILTER_BYTES, lambda it: it.keys.size_in_bits // 8)
        self._misses: Counter[int] = Counter()
        self._wanted: set[int] = set()

    def possibly_stored(self, collection: int, keys: Sequence[str]) -> Sequence[str]:
        found = self._filters.get(collection)
        if found is None or found.unread:
            return keys
        may_have = found.keys.__contains__
        if all(map(may_have, keys[:: len(keys) // _SAMPLED_KEYS + 1])):
            return keys  # they look like overwrites
        return list(filter(may_have, keys))

    def add(self, collection: int, keys: Sequence[str], new: int) -> None:
        if (found := self._filters.get(collection)) is None:
            return
        if new or found.unread:
            found.keys.update(keys)
        found.size += new
        if found.size > found.capacity:
            del self._filters[collection]
            self.note_misses(collection, found.capacity)  # it has earned a larger one

    def note_misses(self, collection: int, count: int) -> None:
        if collection not in self._filters:
            self._misses[collection] += count
            if self._misses[collection] >= FEWEST_MISSES:
                self._wanted.add(collection)

    def forget(self, collection: int) -> None:
        self._filters.pop(collection, None)
        self._misses.pop(collection, None)
        self._wanted.discard(collection)

    @property
    def due_at(self) -> float:
        return 0 if self._wanted else math.inf

    def step(self) -> None:
        collection = next(iter(self._wanted))
        found = self._filters.get(collection) or self._start(collection)
        deadline = time.monotonic() + STEP_SECONDS
        while found and found.unread:
            rows = f"SELECT seq, key FROM documents_{collection:d} WHERE seq <= ? ORDER BY seq DESC"
            sql = f"SELECT json_group_array(key), min(seq) - 1 FROM ({rows} LIMIT {STEP_ROWS})"
            [(keys, unread)] = self._connection.execute(sql, (found.unread,))
            found.keys.update(_decode_keys(keys))
            found.unread = unread or 0
            if time.monotonic() >= deadline:
                break
        if found is None or not found.unread:
            self._wanted.remove(collection)

    def _start(self, collection: int) -> _Filter | None:
        """An empty filter, if one pays by now and has room to grow within the budget."""
        sql = "SELECT seq, versions FROM heads WHERE collection = ?"
        if (row := self._connection.execute(sql, (collection,)).get) is None:
            return None
        head, versions = row
        capacity = int(min(max(GROWTH * versions, SMALLEST_CAPACITY), KEY_FILTER_BYTES / BYTES_PER_KEY))
        if versions > KEYS_READ_PER_MISS * self._misses[collection] or 1.25 * versions >= capacity:
            return None
        del self._misses[collection]
        found = self._filters[collection] = _Filter(
            Bloom(capacity, FALSE_POSITIVES), capacity, versions, head
        )
        return found
