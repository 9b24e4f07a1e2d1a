"""A build's entries as a step sees them: a snapshot's, under the changes that the step has made."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from tidemill.indexes import Range
from tidemill.store import Reader, Transaction, after_prefix
from tidemill.store.interface import Entry

Changes = Mapping[bytes, bytes | None]
"""None deletes."""

# Between two ranges, reading past this many entries costs less than a new search.
SKIPPED_ENTRIES = 8


def under(prefix: bytes) -> Range:
    return prefix, after_prefix(prefix)


class Entries:
    def __init__(self, reader: Reader | None, space: str, changes: Changes | None = None) -> None:
        """With no reader, the changes are all there is."""
        self.changes = dict(changes or {})
        self._reader, self._space = reader, space
        self._sorted: list[bytes] | None = None

    def update(self, changes: Changes) -> None:
        if changes:
            self.changes.update(changes)
            self._sorted = None

    def but_with(self, changes: Changes) -> "Entries":
        return Entries(self._reader, self._space, {**self.changes, **changes})

    def only(self, keys: Sequence[bytes]) -> "Entries":
        return Entries(None, self._space, self.get(keys))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        changes = self.changes
        unchanged = [key for key in keys if key not in changes]
        found = self._reader.get_entries(self._space, unchanged) if self._reader and unchanged else {}
        if len(unchanged) < len(keys):
            found.update({key: value for key in keys if (value := changes.get(key)) is not None})
        return found

    def between(self, start: bytes, stop: bytes, *, reverse: bool = False) -> Iterator[Entry]:
        changes = self.changes
        if self._sorted is None:
            self._sorted = sorted(changes)
        keys = self._sorted
        numbers = range(bisect_left(keys, start), bisect_left(keys, stop))
        stored = self._reader.entries(self._space, start, stop, reverse=reverse) if self._reader else iter(())
        if not numbers:
            return stored
        changed = map(keys.__getitem__, reversed(numbers) if reverse else numbers)
        return heapq.merge(
            ((key, value) for key in changed if (value := changes[key]) is not None),
            (entry for entry in stored if entry[0] not in changes),
            reverse=reverse,
        )

    def within(self, ranges: Sequence[Range]) -> Iterator[tuple[int, bytes, bytes]]:
        """The entries in ascending, disjoint ranges, each after the number of its range."""
        stream: Iterator[Entry] = iter(())
        entry: Entry | None = None
        for number, (start, stop) in enumerate(ranges):
            if entry is None or entry[0] < start:
                entry = next((each for each in islice(stream, SKIPPED_ENTRIES) if each[0] >= start), None)
            if entry is None:
                stream = self.between(start, ranges[-1][1])
                entry = next(stream, None)
            while entry is not None and entry[0] < stop:
                yield number, *entry
                entry = next(stream, None)
            if entry is None:
                return

    def remove(self, keys: Iterable[bytes]) -> None:
        self.update(dict.fromkeys(keys))

    def save(self, transaction: Transaction, *, bulky: bool = False) -> None:
        changes = sorted(self.changes.items())
        transaction.delete_entries(self._space, [key for key, value in changes if value is None])
        kept = [(key, value) for key, value in changes if value is not None]
        transaction.put_entries(self._space, kept, bulky=bulky)
