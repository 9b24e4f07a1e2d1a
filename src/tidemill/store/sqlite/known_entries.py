"""The writer's memory of small entries that commit after commit reads and rewrites, such as checkpoints."""

from collections.abc import Sequence

MOST_ENTRIES = 2048
LARGEST_BYTES = 1000


class KnownEntries:
    def __init__(self) -> None:
        self._spaces: dict[str, dict[bytes, bytes]] = {}
        self._added = 0

    def get(self, space: str, key: bytes) -> bytes | None:
        """None if it is not known."""
        return self._spaces[space].get(key) if space in self._spaces else None

    def note_read(self, space: str, key: bytes, value: bytes | None) -> None:
        if value is not None and len(key) + len(value) <= LARGEST_BYTES:
            if self._added >= MOST_ENTRIES:
                self.clear()
            self._spaces.setdefault(space, {})[key] = value
            self._added += 1

    def note_written(self, space: str, keys_and_values: Sequence[bytes]) -> None:
        match keys_and_values:
            case [key, value] if len(key) + len(value) <= LARGEST_BYTES:
                if key in self._spaces.get(space, ()):
                    self._spaces[space][key] = value
            case _:
                self.forget(space)

    def forget(self, space: str) -> None:
        self._spaces.pop(space, None)

    def clear(self) -> None:
        self._spaces.clear()
        self._added = 0
