"""Streams, collectors, optionals and comparators. A stream is evaluated at once, stage by stage."""

from collections.abc import Iterable
from functools import reduce
from types import FunctionType
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import JavaObject, Long, join_text, to_text
from tidemill.painless.library.collections import (
    Collection,
    check_size,
    for_each,
    items_of,
    natural_order,
    new_set,
    order_key,
    reverse_order,
)
from tidemill.painless.library.registry import ABSENT, Function, define_methods, define_type
from tidemill.painless.operators import DOUBLE, INT, LONG, TO_RANK, add, truth


class Stream(JavaObject):
    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)
        check_size(len(self.items))

    def __str__(self) -> str:
        return "Stream"


class Optional(JavaObject):
    def __init__(self, value: Any) -> None:
        self.value = value

    def __str__(self) -> str:
        return "Optional.empty" if self.value is None else f"Optional[{to_text(self.value)}]"

    def get(self) -> Any:
        if self.value is None:
            raise Thrown("NoSuchElementException", "No value present")
        return self.value


def _reduce(stream: Stream, first: Any, combine: Function = ABSENT) -> Any:
    if combine is ABSENT:
        return Optional(reduce(first, stream.items) if stream.items else None)
    return reduce(combine, stream.items, first)


def _to_map(key_of: Function, value_of: Function, combine: Function | None = None) -> Function:
    def collect(items: list[Any]) -> dict[Any, Any]:
        members: dict[Any, Any] = {}
        for item in items:
            key, value = key_of(item), value_of(item)
            if key in members and combine is None:
                raise Thrown("IllegalStateException", f"Duplicate key {to_text(key)}")
            members[key] = combine(members[key], value) if combine and key in members else value
        return members

    return collect


def _grouping_by(key_of: Function, downstream: Function = items_of) -> Function:
    def collect(items: list[Any]) -> dict[Any, Any]:
        groups: dict[Any, list[Any]] = {}
        for item in items:
            groups.setdefault(key_of(item), []).append(item)
        return {key: downstream(group) for key, group in groups.items()}

    return collect


def joined(items: Any, separator: str) -> str:
    return join_text(separator, [to_text(item) for item in items_of(items)])


def _count(value: Any) -> int:
    count: int = TO_RANK[LONG](value)
    if count < 0:
        raise Thrown("IllegalArgumentException", f"a count cannot be [{count}]")
    return count


def _mapped_to(wanted: int) -> Function:
    return lambda stream, change: Stream(TO_RANK[wanted](change(item)) for item in stream.items)


def _comparing(key_of: Function, comparator: Function = natural_order) -> Function:
    return lambda left, right: comparator(key_of(left), key_of(right))


define_type(
    "Stream IntStream LongStream DoubleStream",
    Stream,
    of=lambda *items: Stream(items[0] if len(items) == 1 and isinstance(items[0], list) else items),
    empty=lambda: Stream(()),
    concat=lambda first, second: Stream(first.items + second.items),
)
define_type("Arrays", stream=lambda items: Stream(items_of(items)))
define_type(
    "Collectors",
    toList=lambda: items_of,
    toSet=lambda: lambda items: new_set(items),
    toMap=_to_map,
    groupingBy=_grouping_by,
    counting=lambda: lambda items: Long(len(items)),
    joining=lambda separator="", prefix="", suffix="": (
        lambda items: add(add(prefix, joined(items, separator)), suffix)
    ),
)
define_type(
    "Optional",
    Optional,
    of=lambda v: Optional(v),
    ofNullable=lambda v: Optional(v),
    empty=lambda: Optional(None),
)
define_type(
    "Comparator",
    FunctionType,
    naturalOrder=lambda: natural_order,
    reverseOrder=lambda: reverse_order,
    **dict.fromkeys(("comparing", "comparingInt", "comparingLong", "comparingDouble"), _comparing),
)
define_type("Function", FunctionType, identity=lambda: lambda value: value)
define_type("Predicate Consumer BiFunction Supplier", FunctionType)
define_methods(
    FunctionType,
    reversed=lambda comparator: lambda left, right: comparator(right, left),
    **dict.fromkeys(
        ("apply", "test", "accept", "compare"), lambda function, *arguments: function(*arguments)
    ),
)
define_methods(list, Collection, stream=lambda items: Stream(items), join=joined)
define_methods(
    Stream,
    filter=lambda s, test: Stream(item for item in s.items if truth(test(item))),
    map=lambda s, change: Stream(change(item) for item in s.items),
    mapToObj=lambda s, change: Stream(change(item) for item in s.items),
    mapToInt=_mapped_to(INT),
    mapToLong=_mapped_to(LONG),
    mapToDouble=_mapped_to(DOUBLE),
    flatMap=lambda s, expand: Stream(inner for item in s.items for inner in expand(item).items),
    boxed=lambda s: s,
    distinct=lambda s: Stream(new_set(s.items)),
    sorted=lambda s, comparator=None: Stream(sorted(s.items, key=order_key(comparator))),
    limit=lambda s, count: Stream(s.items[: _count(count)]),
    skip=lambda s, count: Stream(s.items[_count(count) :]),
    collect=lambda s, collector: collector(s.items),
    toList=lambda s: list(s.items),
    toArray=lambda s: list(s.items),
    forEach=lambda s, action: for_each(s.items, action),
    count=lambda s: Long(len(s.items)),
    sum=lambda s: reduce(add, s.items, 0),
    average=lambda s: Optional(sum(s.items) / len(s.items) if s.items else None),
    reduce=_reduce,
    anyMatch=lambda s, test: any(truth(test(item)) for item in s.items),
    allMatch=lambda s, test: all(truth(test(item)) for item in s.items),
    noneMatch=lambda s, test: not any(truth(test(item)) for item in s.items),
    **dict.fromkeys(("findFirst", "findAny"), lambda s: Optional(s.items[0] if s.items else None)),
    min=lambda s, comparator=None: Optional(min(s.items, key=order_key(comparator), default=None)),
    max=lambda s, comparator=None: Optional(max(s.items, key=order_key(comparator), default=None)),
)
define_methods(
    Optional,
    **dict.fromkeys(("get", "getAsInt", "getAsLong", "getAsDouble"), Optional.get),
    isPresent=lambda o: o.value is not None,
    isEmpty=lambda o: o.value is None,
    orElse=lambda o, fallback: fallback if o.value is None else o.value,
    orElseGet=lambda o, make: make() if o.value is None else o.value,
    ifPresent=lambda o, action: None if o.value is None else action(o.value),
    map=lambda o, change: o if o.value is None else Optional(change(o.value)),
    filter=lambda o, test: o if o.value is None or truth(test(o.value)) else Optional(None),
)
