"""Durable items that fall due at a time, as a follower's source. Timers and retries are such items.

Each partition has a space with three kinds of entry. A *slot* is the due time in milliseconds and a number
that is never reused, eight bytes each, so an item that was replaced is never taken for its successor.

    "k" key    → slot
    "t" slot   → the key's length in two bytes, the key, the payload
    "n"        → the number of items

An item's partition is that of its key, up to any zero byte.
"""

import heapq
import math
import struct
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from tidemill.feed import Batch, Conflict
from tidemill.store import Reader, Store, Transaction

_SLOT = struct.Struct(">QQ")
_SIZE = b"n"
_NOTICE_SECONDS = 0.5


class Item(NamedTuple):
    key: str
    due: int | None  # Unix milliseconds; None cancels the item with this key
    payload: bytes = b""


class Due(Batch):
    def __init__(self, space: str, partition: int, entries: list[tuple[bytes, bytes]]) -> None:
        super().__init__(len(entries), space, partition)
        self.slots = [slot for slot, _ in entries]
        self.keys = [value[2 : 2 + int.from_bytes(value[:2])] for _, value in entries]
        self.payloads = [value[2 + len(key) :] for key, (_, value) in zip(self.keys, entries, strict=True)]

    def due(self, index: int) -> int:
        return int.from_bytes(self.slots[index][1:9])

    def finish(self, transaction: Transaction, handled: int) -> None:
        if transaction.delete_entries(self.claim, self.slots[:handled]) != handled:
            raise Conflict
        transaction.delete_entries(self.claim, [b"k" + key for key in self.keys[:handled]])
        _resize(transaction, self.claim, -handled)


class Agenda:
    shared = True  # each node hands out the items of its own partitions

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.before_due: Callable[[], None] = lambda: None
        """Called shortly before an item falls due, to get ready for it."""
        self._store = store
        self._spaces = [f"{name}/{partition}" for partition in range(store.partitions)]
        self._turn = 0

    def claims(self, keys: Iterable[str]) -> list[str]:
        return list(self._by_space(keys))

    @property
    def all_claims(self) -> list[str]:
        return self._spaces

    def schedule(self, transaction: Transaction, items: Sequence[Item]) -> None:
        """Add, replace and cancel items, whose keys must differ."""
        if not items:
            return
        now = int(self._store.clock.now() * 1000)
        numbers = count(self._store.clock.reserve_cas(len(items)))
        by_key = {item.key: item for item in items}
        for space, keys in self._by_space(by_key).items():
            replaced = transaction.get_entries(space, [b"k" + key.encode() for key in keys])
            transaction.delete_entries(space, [*replaced, *(b"t" + slot for slot in replaced.values())])
            by_name, by_time = [], []
            for key, due, payload in map(by_key.__getitem__, keys):
                if due is not None:
                    name, slot = key.encode(), _SLOT.pack(max(due, now), next(numbers))
                    by_name.append((b"k" + name, slot))
                    by_time.append((b"t" + slot, len(name).to_bytes(2) + name + payload))
            transaction.put_entries(space, by_name + by_time)
            _resize(transaction, space, len(by_name) - len(replaced))

    def versions(self, reader: Reader, keys: Iterable[str]) -> dict[str, int]:
        """For each of the keys that is pending, a number that changes when its item is replaced."""
        return {
            key[1:].decode(): _SLOT.unpack(slot)[1]
            for space, its_keys in self._by_space(keys).items()
            for key, slot in reader.get_entries(space, [b"k" + key.encode() for key in its_keys]).items()
        }

    def due_by(self, reader: Reader, partition: int, moment: float, limit: int) -> Due:
        """The first items of a partition that are due at the moment."""
        space, later = self._spaces[partition], b"t" + (int(moment * 1000) + 1).to_bytes(8)
        return Due(space, partition, reader.entry_page(space, b"t", later, limit))

    def next_after(self, reader: Reader, partition: int, moment: float) -> float:
        """When the first of its other items will be due."""
        later = b"t" + (int(moment * 1000) + 1).to_bytes(8)
        entries = reader.entry_page(self._spaces[partition], later, b"u", 1)
        return int.from_bytes(entries[0][0][1:9]) / 1000 if entries else math.inf

    def size(self, reader: Reader, partition: int | None = None) -> int:
        spaces = self._spaces if partition is None else [self._spaces[partition]]
        return sum(int(reader.get_entry(space, _SIZE) or 0) for space in spaces)

    def items(self, reader: Reader) -> Iterator[Item]:
        """All of them, soonest first."""
        return (item for _, item in self.items_after(reader, b""))

    def items_after(self, reader: Reader, slot: bytes) -> Iterator[tuple[bytes, Item]]:
        """Each with its slot, from which a later read can go on."""
        start = max(slot + b"\0", b"t")
        for entry in heapq.merge(*(reader.entries(space, start, b"u") for space in self._spaces)):
            one = Due("", 0, [entry])
            yield entry[0], Item(one.keys[0].decode(), one.due(0), one.payloads[0])

    def drop(self, transaction: Transaction) -> None:
        for space in self._spaces:
            transaction.drop_space(space)

    async def batches(self, size: Callable[[], int]) -> AsyncGenerator[Due, None]:
        cursors: dict[int, bytes] = {}
        last: Due | None = None
        held = list(self._store.leases.held)
        with self._store.watch(self._spaces[partition] for partition in held) as changed:
            while True:
                changed.clear()
                if last is not None and last.settled.is_set():
                    # Nothing is under way, so look from the start: an item may have come in behind a cursor.
                    cursors, last = {}, None
                batch, soonest = await self._store.read(partial(self._next, held, cursors, size()))
                if batch is not None:
                    cursors[batch.partition], last = batch.slots[-1] + b"\0", batch
                    yield batch
                    continue
                if soonest is not None and soonest - self._store.clock.now() > _NOTICE_SECONDS:
                    soonest -= _NOTICE_SECONDS
                elif soonest is not None and last is None:
                    self.before_due()
                await self._store.clock.wait(changed if last is None else last.settled, soonest)

    def due_in(self, reader: Reader, partition: int, size: int) -> tuple[Due | None, float | None]:
        """A partition's first items that are due, or else when its soonest will be."""
        return self._next([partition], {}, size, reader)

    def _next(
        self, held: list[int], cursors: dict[int, bytes], size: int, reader: Reader
    ) -> tuple[Due | None, float | None]:
        """The next items that are due, or else when the soonest will be."""
        later = b"t" + (int(self._store.clock.now() * 1000) + 1).to_bytes(8)
        upcoming = []
        for _ in held:
            self._turn += 1
            partition = held[self._turn % len(held)]
            space = self._spaces[partition]
            for slot, _ in reader.entry_page(space, cursors.get(partition, b"t"), b"u", 1):
                if slot >= later:
                    upcoming.append(int.from_bytes(slot[1:9]) / 1000)
                elif entries := reader.entry_page(space, slot, later, size):
                    return Due(space, partition, entries), None
        return None, min(upcoming, default=None)

    def _by_space(self, keys: Iterable[str]) -> dict[str, list[str]]:
        grouped: dict[str, list[str]] = {}
        for key in keys:
            grouped.setdefault(self._spaces[self._store.partition_of(key.partition("\0")[0])], []).append(key)
        return grouped


def _resize(transaction: Transaction, space: str, change: int) -> None:
    if change:
        transaction.put_entries(
            space, [(_SIZE, b"%d" % (int(transaction.get_entry(space, _SIZE) or 0) + change))]
        )
