"""Sorting and freeing long lists without holding the GIL, and with it every other request, for long."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tidemill.query import yielding

ITEMS_PER_SORT = 3000
_SAMPLES_PER_PART = 8

T = TypeVar("T")


def ordered_parts(items: list[T], key: Callable[[T], Any], reverse: bool) -> list[list[T]]:
    """Short lists, in the order of their keys but not yet sorted within. Equal keys stay together."""
    if len(items) <= ITEMS_PER_SORT:
        return [items]
    sample = sorted(map(key, items[:: ITEMS_PER_SORT // (2 * _SAMPLES_PER_PART) + 1]))
    fences = sample[::_SAMPLES_PER_PART]
    parts: list[list[T]] = [[] for _ in range(len(fences) + 1)]
    for start in range(0, len(items), ITEMS_PER_SORT):
        yielding.give_way()
        some = items[start : start + ITEMS_PER_SORT]
        numbers = map(partial(bisect_left, fences), map(key, some))
        deque(map(list.append, map(parts.__getitem__, numbers), some), maxlen=0)
    return parts[::-1] if reverse else parts


def sorted_in_parts(items: list[T], key: Callable[[T], Any], reverse: bool = False) -> list[T]:
    """The same as `sorted`."""
    if len(items) <= ITEMS_PER_SORT:
        return sorted(items, key=key, reverse=reverse)
    ordered: list[T] = []
    for part in ordered_parts(items, key, reverse):
        yielding.give_way()
        ordered += sorted(part, key=key, reverse=reverse)
    return ordered


def let_go(*lists: list[Any]) -> None:
    """Empty the lists, a part at a time."""
    for items in lists:
        while len(items) > ITEMS_PER_SORT:
            del items[-ITEMS_PER_SORT:]
            yielding.give_way()
        items.clear()
