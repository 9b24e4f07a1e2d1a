"""Lists, sets and iterators. An array is a list here."""

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cmp_to_key
from typing import Any

from tidemill.painless.errors import LimitError
from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.values import JavaObject, contains, same_element, to_text
from tidemill.painless.library.registry import (
    ABSENT,
    Function,
    define_methods,
    define_type,
    dispatch,
    find_method,
)
from tidemill.painless.operators import INT, number, rank, truth

MAX_COLLECTION_SIZE = 5_000_000


class Collection(JavaObject):
    """A collection whose items are found through the keys of a dict: a set, or a view of a map."""

    def __init__(self, members: dict[Any, Any]) -> None:
        self.members = members

    def item(self, key: Any) -> Any:
        return self.members[key]

    def keys(self) -> Iterator[Any]:
        return iter(self.members)

    def pairs(self) -> Iterable[tuple[Any, Any]]:
        """Each key with its item."""
        return self.members.items() if type(self) is Collection else zip(self.keys(), self, strict=True)

    def __contains__(self, value: Any) -> bool:
        return contains(list(self), value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members.values()) if type(self) is Collection else map(self.item, self.keys())

    def __len__(self) -> int:
        return len(self.members)

    def __str__(self) -> str:
        return to_text(list(self))

    def to_json(self) -> list[Any]:
        return list(self)


class HashSet(Collection):
    def __contains__(self, value: Any) -> bool:
        return _identity(value) in self.members

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Collection) and len(self) == len(other) and all(item in self for item in other)
        )

    def add(self, value: Any) -> bool:
        size = len(self.members)
        self.members.setdefault(_identity(value), value)
        return len(self.members) > size


class TreeSet(HashSet):
    comparator: Function | None = None

    def keys(self) -> Iterator[Any]:
        order = order_key(self.comparator)
        return iter(sorted(self.members, key=lambda key: order(self.members[key])))


class Cursor(JavaObject):
    """An `Iterator`."""

    def __init__(self, items: Any) -> None:
        self._items = items
        self._places = list(items.keys()) if isinstance(items, Collection) else range(len(items))
        self._next = self._removed = 0
        self._may_remove = False

    def __str__(self) -> str:
        return "Iterator"

    def remaining(self) -> int:
        return len(self._places) - self._next

    def has_next(self) -> bool:
        return self.remaining() > 0

    def advance(self) -> Any:
        if not self.has_next():
            raise Thrown("NoSuchElementException")
        if len(self._items) != len(self._places) - self._removed:
            raise Thrown("ConcurrentModificationException")
        place, self._may_remove = self._places[self._next], True
        self._next += 1
        return (
            self._items.item(place)
            if isinstance(self._items, Collection)
            else self._items[place - self._removed]
        )

    def next_index(self) -> int:
        return self._next - self._removed

    def set(self, value: Any) -> None:
        if not self._may_remove:
            raise Thrown("IllegalStateException")
        self._items[self.next_index() - 1] = value

    def add(self, value: Any) -> None:
        self._items.insert(self.next_index(), value)
        self._removed, self._may_remove = self._removed - 1, False

    def remove(self) -> None:
        if not self._may_remove:
            raise Thrown("IllegalStateException")
        place, self._may_remove = self._places[self._next - 1], False
        if isinstance(self._items, Collection):
            del self._items.members[place]
        else:
            del self._items[place - self._removed]
        self._removed += 1


def _identity(value: Any) -> Any:
    """A key that two values share exactly when a set takes them as one."""
    if isinstance(value, list):
        return tuple([_identity(item) for item in value])
    if isinstance(value, dict):
        return frozenset([(key, _identity(item)) for key, item in value.items()])
    if isinstance(value, Collection):
        return frozenset([_identity(item) for item in value])
    return (type(value), value) if isinstance(value, bool | float) else value


def check_size(size: int) -> None:
    if size > MAX_COLLECTION_SIZE:
        raise LimitError(f"a collection would have more than [{MAX_COLLECTION_SIZE}] items")


def position(index: Any, size: int) -> int:
    if type(index) is int and 0 <= index < size:
        return index
    if rank(index) != INT:
        raise cannot("use {} as an index", index)
    checked: int = number(index)
    if not 0 <= checked < size:
        raise Thrown("ArrayIndexOutOfBoundsException", f"Index {checked} out of bounds for length {size}")
    return checked


def items_of(collection: Any) -> list[Any]:
    if isinstance(collection, list):
        return collection.copy()
    if not isinstance(collection, Collection):
        raise cannot("iterate over {}", collection)
    return [*collection.__iter__()]  # `list` would first ask for the length, in Python


def iterate(collection: Any) -> Iterator[Any]:
    items = [*collection.members.values()] if type(collection) is Collection else items_of(collection)
    size, current = len(items), collection if isinstance(collection, list) else collection.members
    for item in items:
        if len(current) != size:
            raise Thrown("ConcurrentModificationException", "the collection changed size during the loop")
        yield item


def new_array(filler: Any, size: Any, *sizes: Any) -> list[Any]:
    check_size(math.prod(max(position(n, 2**31), 1) for n in (size, *sizes)))
    return [new_array(filler, *sizes) for _ in range(size)] if sizes else [filler] * size


def new_set(items: Any = 0, kind: type[HashSet] = HashSet) -> HashSet:
    return kind({} if type(items) is int else {_identity(item): item for item in items_of(items)})


def natural_order(left: Any, right: Any) -> Any:
    compare = find_method(type(left), "compareTo", 1)
    if compare is None or right is None:
        raise cannot("compare {} with {}", left, right)
    return compare(left, right)


def reverse_order(left: Any, right: Any) -> Any:
    return natural_order(right, left)


def order_key(comparator: Function | None = None) -> Callable[[Any], Any]:
    return cmp_to_key(comparator or natural_order)


def _remove_if(collection: Any, test: Function) -> bool:
    if isinstance(collection, list):
        size = len(collection)
        kept = [item for item in collection[:] if (verdict := test(item)) is False or not truth(verdict)]
        if len(collection) != size:
            raise Thrown("ConcurrentModificationException", "the list changed size during removeIf")
        collection[:] = kept
        return len(kept) < size
    return remove_values_if(collection.members, test, collection.pairs())


def remove_values_if(members: Any, test: Function, pairs: Iterable[tuple[Any, Any]] | None = None) -> bool:
    """`members.values().removeIf(test)`. With `pairs`, each key goes by that item and not by its value."""
    if pairs is None and type(members) is not dict:
        return _remove_if(dispatch("values", 0)[type(members)](members), test)
    doomed = []
    for key, item in members.items() if pairs is None else pairs:
        if (verdict := test(item)) is not False and truth(verdict):
            doomed.append(key)
    if not doomed:
        return False
    for key in doomed:
        del members[key]
    return True


def _remove_value(collection: Collection, value: Any) -> bool:
    if isinstance(collection, HashSet):
        return collection.members.pop(_identity(value), ABSENT) is not ABSENT
    for key, item in collection.pairs():
        if same_element(item, value):
            del collection.members[key]
            return True
    return False


def _has(collection: Any, value: Any) -> bool:
    return contains(collection, value) if isinstance(collection, list) else value in collection


def _add(items: list[Any], first: Any, value: Any = ABSENT) -> bool:
    if value is ABSENT:
        items.append(first)
    else:
        items.insert(position(first, len(items) + 1), value)
    return True


def _add_all(items: list[Any], first: Any, more: Any = ABSENT) -> bool:
    at, added = (
        (len(items), items_of(first)) if more is ABSENT else (position(first, len(items) + 1), items_of(more))
    )
    check_size(len(items) + len(added))
    items[at:at] = added
    return bool(added)


def _set(items: list[Any], index: Any, value: Any) -> Any:
    old, items[index] = items[position(index, len(items))], value
    return old


def _index_of(items: list[Any], value: Any, order: range) -> int:
    return next((index for index in order if same_element(items[index], value)), -1)


def for_each(collection: Any, action: Function) -> None:
    for item in iterate(collection):
        action(item)


def _span(items: list[Any], start: Any, end: Any) -> slice:
    return slice(position(start, position(end, len(items) + 1) + 1), end)


def _slice(items: list[Any], start: Any, end: Any) -> list[Any]:
    return items[_span(items, start, end)]


def _remove_range(items: list[Any], start: Any, end: Any) -> None:
    del items[_span(items, start, end)]


def _sort(items: list[Any], comparator: Function | None = None) -> None:
    items.sort(key=order_key(comparator))


def _replace_all(items: list[Any], change: Function) -> None:
    items[:] = [change(item) for item in items_of(items)]


def _rotate(items: list[Any], distance: int) -> None:
    cut = -distance % (len(items) or 1)
    items[:] = items[cut:] + items[:cut]


def _binary_search(items: list[Any], value: Any, comparator: Function | None = None) -> int:
    order = order_key(comparator)
    at = bisect_left(items, order(value), key=order)
    return at if at < len(items) and order(items[at]) == order(value) else -at - 1


def _copy_range(source: list[Any], start: int, target: list[Any], at: int, count: int) -> None:
    target[_span(target, at, at + count)] = _slice(source, start, start + count)


def _drain(cursor: Cursor, action: Function) -> None:
    while cursor.has_next():
        action(cursor.advance())


define_type("List", list, of=lambda *items: list(items), copyOf=items_of)
define_type("ArrayList Vector", list, new=lambda items=0: [] if type(items) is int else items_of(items))
define_type("AbstractList RandomAccess", list)
define_type("AbstractSet", Collection)
define_type("Collection Iterable AbstractCollection", (list, Collection))
define_type("Set", Collection, of=lambda *items: new_set(list(items)))
define_type("HashSet LinkedHashSet", HashSet, new=lambda items=0: new_set(items))
define_type("Iterator ListIterator Enumeration", Cursor)
define_type("System", arraycopy=_copy_range)
define_type(
    "Arrays",
    asList=lambda *items: items[0] if len(items) == 1 and isinstance(items[0], list) else list(items),
    toString=lambda items: to_text(items),
    copyOfRange=_slice,
)
define_type(
    "Collections",
    sort=_sort,
    reverse=lambda items: items.reverse(),
    emptyList=lambda: items_of([]),
    emptySet=lambda: new_set(),
    singleton=lambda item: new_set([item]),
    singletonList=lambda item: [item],
    **dict.fromkeys(("unmodifiableList", "unmodifiableCollection"), items_of),
    unmodifiableSet=lambda items: new_set(items),
    emptyIterator=lambda: Cursor([]),
    nCopies=lambda count, item: new_array(item, count),
    addAll=lambda items, more: dispatch("addAll", 1)[type(items)](items, more),
    fill=lambda items, value: _replace_all(items, lambda _: value),
    swap=lambda items, one, other: _set(items, one, _set(items, other, items[position(one, len(items))])),
    rotate=_rotate,
    shuffle=lambda items: random.shuffle(items),
    binarySearch=_binary_search,
    max=lambda items, comparator=None: max(items_of(items), key=order_key(comparator)),
    min=lambda items, comparator=None: min(items_of(items), key=order_key(comparator)),
    frequency=lambda items, value: sum(same_element(item, value) for item in items_of(items)),
    disjoint=lambda left, right: not any(_has(right, item) for item in items_of(left)),
    reverseOrder=lambda comparator=natural_order: lambda left, right: comparator(right, left),
)
define_methods(
    list,
    Collection,
    size=len,
    getLength=len,
    isEmpty=lambda items: len(items) == 0,
    contains=_has,
    containsAll=lambda items, others: all(_has(items, other) for other in items_of(others)),
    removeIf=_remove_if,
    removeAll=lambda items, others: _remove_if(items, new_set(others).__contains__),
    retainAll=lambda items, others: _remove_if(items, lambda item: not _has(others, item)),
    clear=lambda items: (items if isinstance(items, list) else items.members).clear(),
    iterator=lambda items: Cursor(items),
    toArray=lambda items, like=None: items_of(items),
    forEach=for_each,
)
define_methods(
    list,
    add=_add,
    addAll=_add_all,
    get=lambda items, index: items[position(index, len(items))],
    set=_set,
    remove=lambda items, index: items.pop(position(index, len(items))),
    indexOf=lambda items, value: _index_of(items, value, range(len(items))),
    lastIndexOf=lambda items, value: _index_of(items, value, range(len(items))[::-1]),
    subList=_slice,
    removeRange=_remove_range,
    sort=_sort,
    replaceAll=_replace_all,
    clone=items_of,
    listIterator=lambda items: Cursor(items),
    trimToSize=lambda items: None,
)
define_methods(Collection, remove=_remove_value)
define_methods(
    HashSet,
    add=HashSet.add,
    addAll=lambda items, more: sum([items.add(item) for item in items_of(more)]) > 0,
    clone=lambda items: new_set(items, type(items)),
)
define_methods(
    Cursor,
    **dict.fromkeys(("hasNext", "hasMoreElements"), Cursor.has_next),
    **dict.fromkeys(("next", "nextElement"), Cursor.advance),
    remove=Cursor.remove,
    set=Cursor.set,
    add=Cursor.add,
    nextIndex=Cursor.next_index,
    forEachRemaining=_drain,
)
