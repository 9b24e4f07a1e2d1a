"""A bounded memory of results, for look-ups so hot that `lru_cache` would show."""

from collections.abc import Callable
from typing import TypeVar

MAX_ENTRIES = 16_384

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Memo(dict[_Key, _Value]):
    """`memo[key]` is `compute(key)`. When full, it starts again."""

    def __init__(self, compute: Callable[[_Key], _Value]) -> None:
        self._compute = compute

    def __missing__(self, key: _Key) -> _Value:
        if len(self) >= MAX_ENTRIES:
            self.clear()
        value = self[key] = self._compute(key)
        return value
