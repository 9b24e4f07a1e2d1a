"""Collections in which order is the point: sorted maps and sets, queues and stacks."""

from collections.abc import Iterator
from operator import ge, gt, le, lt
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import same_element
from tidemill.painless.library.collections import TreeSet, items_of, natural_order, new_set, order_key
from tidemill.painless.library.maps import Entry, copy_of
from tidemill.painless.library.registry import ABSENT, Function, define_methods, define_type


class TreeMap(dict[Any, Any]):
    """It is put in order when it is next gone through."""

    comparator: Function | None = None
    _is_sorted = False

    def __setitem__(self, key: Any, value: Any) -> None:
        self._is_sorted = self._is_sorted and key in self
        super().__setitem__(key, value)

    def update(self, other: Any) -> None:  # type: ignore[override]
        self._is_sorted = False
        super().update(other)

    def _sorted(self) -> "TreeMap":
        if not self._is_sorted:
            key = order_key(self.comparator)
            pairs = sorted(super().items(), key=lambda pair: key(pair[0]))
            self.clear()
            super().update(pairs)
            self._is_sorted = True
        return self

    def __iter__(self) -> Iterator[Any]:
        return dict.__iter__(self._sorted())

    def keys(self) -> Any:
        return dict.keys(self._sorted())

    def values(self) -> Any:
        return dict.values(self._sorted())

    def items(self) -> Any:
        return dict.items(self._sorted())


class Queue(list[Any]):
    """`ArrayDeque` and `LinkedList`."""


class Stack(list[Any]):
    pass


def _tree_map(start: Any = ABSENT, comparator: Function | None = None) -> TreeMap:
    members = TreeMap({} if start is ABSENT or callable(start) else copy_of(start))
    members.comparator = start if callable(start) else comparator
    return members


def _tree_set(start: Any = 0, comparator: Function | None = None) -> Any:
    members = new_set(0 if callable(start) else start, TreeSet)
    assert isinstance(members, TreeSet)
    members.comparator = start if callable(start) else comparator
    return members


def _beside(members: Any, relation: Function, key: Any) -> list[Any]:
    """The keys that stand in that relation to `key`, in order."""
    compare = members.comparator or natural_order
    return [each for each in members if relation(compare(each, key), 0)]


def _part(members: Any, keys: list[Any], comparator: Function | None = None) -> Any:
    if isinstance(members, TreeMap):
        return _tree_map({key: members[key] for key in keys}, comparator or members.comparator)
    return _tree_set(keys, comparator or members.comparator)


def _head(members: Any, key: Any, inclusive: bool = False) -> Any:
    return _part(members, _beside(members, le if inclusive else lt, key))


def _tail(members: Any, key: Any, inclusive: bool = True) -> Any:
    return _part(members, _beside(members, ge if inclusive else gt, key))


def _between(members: Any, low: Any, second: Any, high: Any = ABSENT, inclusive: bool = False) -> Any:
    if high is ABSENT:
        return _head(_tail(members, low), second)
    return _head(_tail(members, low, second), high, inclusive)


def _descending(members: Any) -> Any:
    compare = members.comparator or natural_order
    return _part(members, list(members), lambda left, right: compare(right, left))


def _define_neighbour(name: str, relation: Function, end: int) -> None:
    def find(members: Any, key: Any) -> Any:
        return keys[end] if (keys := _beside(members, relation, key)) else None

    def entry(members: TreeMap, key: Any) -> Entry | None:
        return None if (found := find(members, key)) is None else Entry(members, found)

    define_methods(TreeSet, **{name: find})
    define_methods(TreeMap, **{f"{name}Key": find, f"{name}Entry": entry})


def _present(items: Any) -> Any:
    if not len(items):
        raise Thrown("NoSuchElementException")
    return items


def _define_end(name: str, end: int) -> None:
    def key(members: Any) -> Any:
        return list(_present(members))[end]

    def poll_entry(members: TreeMap) -> Entry | None:
        return Entry({(last := key(members)): members.pop(last)}, last) if members else None

    def poll(members: TreeSet) -> Any:
        return members.members.pop(list(members.keys())[end]) if len(members) else None

    def insert(items: list[Any], item: Any) -> bool:
        items.insert(len(items) if end else 0, item)
        return True

    title = name.title()
    define_methods(TreeSet, **{name: key, f"poll{title}": poll})
    define_methods(TreeMap, **{f"{name}Key": key, f"poll{title}Entry": poll_entry})
    define_methods(TreeMap, **{f"{name}Entry": lambda m: Entry(m, key(m)) if m else None})
    methods: dict[str, Function] = {
        "add": insert,
        "offer": insert,
        "get": lambda items: _present(items)[end],
        "peek": lambda items: items[end] if items else None,
        "remove": lambda items: _present(items).pop(end),
        "poll": lambda items: items.pop(end) if items else None,
    }
    define_methods(list, **{verb + title: method for verb, method in methods.items()})
    if end:
        define_methods(Queue, offer=insert)
    else:
        define_methods(Queue, push=insert, element=methods["get"], pop=methods["remove"])
        define_methods(Queue, **{verb: methods[verb] for verb in ("peek", "poll", "remove")})


def _push(stack: Stack, item: Any) -> Any:
    stack.append(item)
    return item


def _top(stack: Stack) -> Stack:
    if not stack:
        raise Thrown("EmptyStackException")
    return stack


define_type("TreeMap", TreeMap, new=_tree_map)
define_type("SortedMap NavigableMap", TreeMap)
define_type("TreeSet", TreeSet, new=_tree_set)
define_type("SortedSet NavigableSet", TreeSet)
define_type(
    "ArrayDeque LinkedList", Queue, new=lambda items=0: Queue([] if type(items) is int else items_of(items))
)
define_type("Queue Deque AbstractSequentialList", Queue)
define_type("Stack", Stack, new=lambda: Stack())
for _neighbour in (("floor", le, -1), ("lower", lt, -1), ("ceiling", ge, 0), ("higher", gt, 0)):
    _define_neighbour(*_neighbour)
_define_end("first", 0)
_define_end("last", -1)
define_methods(TreeMap, TreeSet, clone=lambda members: _part(members, list(members)))
define_methods(
    TreeMap,
    headMap=_head,
    tailMap=_tail,
    subMap=_between,
    descendingMap=_descending,
    navigableKeySet=lambda members: _tree_set(list(members), members.comparator),
    descendingKeySet=lambda members: _descending(_tree_set(list(members), members.comparator)),
)
define_methods(TreeSet, headSet=_head, tailSet=_tail, subSet=_between, descendingSet=_descending)
define_methods(
    Stack,
    push=_push,
    pop=lambda stack: _top(stack).pop(),
    peek=lambda stack: _top(stack)[-1],
    empty=lambda stack: not stack,
    search=lambda stack, item: next(
        (n for n, each in enumerate(stack[::-1], 1) if same_element(each, item)), -1
    ),
)
