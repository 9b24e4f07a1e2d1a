"""Small sets of named definitions, kept in the store and mirrored in memory.

The space `registry/NAME` holds one JSON entry for each definition, and a change counter under the empty key.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Self, TypeVar

import msgspec

from tidemill.store.interface import DEFINITIONS_PREFIX, Claims, Reader, Transaction
from tidemill.store.store import Store

T = TypeVar("T")
R = TypeVar("R")

_VERSION = b""


def stored_definitions(reader: Reader, name: str, kind: type[T]) -> list[T]:
    """A registry's definitions as a reader sees them, which may differ from those in memory."""
    entries = reader.entries(DEFINITIONS_PREFIX + name, start=_VERSION + b"\0")
    return [msgspec.json.decode(value, type=kind) for _, value in entries]


class Registry(Mapping[str, T]):
    """Whoever runs something for a definition listens here, and makes what runs match what is defined."""

    def __init__(self, store: Store, name: str, kind: type[T]) -> None:
        self._store = store
        self.space = DEFINITIONS_PREFIX + name
        self._decode = msgspec.json.Decoder(kind).decode
        self._items: dict[str, T] = {}
        self._listeners: list[Callable[[], None]] = []
        self._guards: list[Callable[[Mapping[str, T], Transaction], None]] = []
        self.version = 0

    @classmethod
    async def open(cls, store: Store, name: str, kind: type[T]) -> Self:
        registry = cls(store, name, kind)
        store.mirrors.append(registry._mirror)
        await registry.refresh()
        return registry

    def __getitem__(self, name: str) -> T:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def on_change(self, listener: Callable[[], None]) -> None:
        """Call the listener, on the event loop, whenever the definitions have changed."""
        self._listeners.append(listener)

    def guard(self, check: Callable[[Mapping[str, T], Transaction], None]) -> None:
        """Show `check` the definitions as each update would leave them. It raises to refuse the update."""
        self._guards.append(check)

    def stored(self, reader: Reader) -> dict[str, T]:
        return self._parse(self._load(reader)[1])

    async def refresh(self) -> None:
        (await self._store.read(self._mirror))()

    async def update(self, change: Callable[[dict[str, T], Transaction], R]) -> R:
        """Let `change` edit the current definitions in a transaction. If it raises, nothing changes.

        No other transaction runs beside it, and every node has the new definitions when this returns.
        """

        def work(transaction: Transaction) -> tuple[R, int, dict[bytes, bytes]]:
            version, before = self._load(transaction)
            items = self._parse(before)
            result = change(items, transaction)
            after = {name.encode(): msgspec.json.encode(item) for name, item in items.items()}
            if after != before:
                for check in self._guards:
                    check(items, transaction)
                version += 1
                transaction.delete_entries(self.space, list(before.keys() - after.keys()))
                changed = after.items() - before.items()
                transaction.put_entries(self.space, [(_VERSION, b"%d" % version), *changed])
            return result, version, after

        result, version, entries = await self._store.transact(Claims(exclusive=True), work)
        self._install(version, entries)
        return result

    async def put(self, name: str, item: T) -> None:
        await self.update(lambda items, _: items.update({name: item}))

    async def remove(self, name: str) -> T | None:
        return await self.update(lambda items, _: items.pop(name, None))

    def _mirror(self, reader: Reader) -> Callable[[], None]:
        if int(reader.get_entry(self.space, _VERSION) or 0) <= self.version:
            return lambda: None
        return partial(self._install, *self._load(reader))

    def _load(self, reader: Reader) -> tuple[int, dict[bytes, bytes]]:
        entries = dict(reader.entries(self.space))
        return int(entries.pop(_VERSION, 0)), entries

    def _parse(self, entries: dict[bytes, bytes]) -> dict[str, T]:
        return {name.decode(): self._decode(entries[name]) for name in sorted(entries)}

    def _install(self, version: int, entries: dict[bytes, bytes]) -> None:
        if version > self.version:
            self.version, self._items = version, self._parse(entries)
            for listener in self._listeners:
                listener()
