"""Streams, collectors, optionals and comparators. A stream is evaluated at once, stage by stage."""

from collections.abc import Iterable
from functools import reduce
from types import FunctionType
from typing import Any

from tidemill.painless.exceptions import Thrown, throwable
from tidemill.painless.java.values import JavaObject, Long, join_text, to_text
from tidemill.painless.library.collections import (
    Collection,
    Cursor,
    check_size,
    for_each,
    items_of,
    natural_order,
    new_set,
    order_key,
    reverse_order,
)
from tidemill.painless.library.registry import ABSENT, Function, define_methods, define_type, dispatch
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


def _reduce(stream: Stream, first: Any, combine: Function = ABSENT, merge: Any = None) -> Any:
    if combine is ABSENT:
        return Optional(reduce(first, stream.items) if stream.items else None)
    return reduce(combine, stream.items, first)


def _to_map(
    key_of: Function, value_of: Function, combine: Function | None = None, make: Function = dict
) -> Function:
    def collect(items: list[Any]) -> dict[Any, Any]:
        members: dict[Any, Any] = make()
        for item in items:
            key, value = key_of(item), value_of(item)
            if key in members and combine is None:
                raise Thrown("IllegalStateException", f"Duplicate key {to_text(key)}")
            members[key] = combine(members[key], value) if combine and key in members else value
        return members

    return collect


def _grouping_by(key_of: Function, *rest: Function) -> Function:
    make, downstream = rest if len(rest) == 2 else (dict, rest[0] if rest else items_of)

    def collect(items: list[Any]) -> dict[Any, Any]:
        groups: dict[Any, list[Any]] = {}
        for item in items:
            groups.setdefault(key_of(item), []).append(item)
        members: dict[Any, Any] = make()
        members.update({key: downstream(group) for key, group in groups.items()})
        return members

    return collect


def _partitioning_by(test: Function, downstream: Function = items_of) -> Function:
    def collect(items: list[Any]) -> dict[bool, Any]:
        groups = _grouping_by(lambda item: truth(test(item)))(items)
        return {side: downstream(groups.get(side, [])) for side in (False, True)}

    return collect


def _collect(stream: Stream, first: Function, accumulate: Function = ABSENT, combine: Any = None) -> Any:
    if accumulate is ABSENT:
        return first(stream.items)
    container = first()
    for item in stream.items:
        accumulate(container, item)
    return container


def _range(start: Any, end: Any, box: Function) -> Stream:
    check_size(end - start)
    return Stream(map(box, range(start, end)))


def _peek(stream: Stream, action: Function) -> Stream:
    for_each(stream.items, action)
    return stream


def _summing(wanted: int) -> Function:
    return lambda measure: (
        lambda items: TO_RANK[wanted](sum(TO_RANK[wanted](measure(item)) for item in items))
    )


def _with_nulls(side: int) -> Function:
    def order(comparator: Function, left: Any, right: Any) -> Any:
        if left is None or right is None:
            return 0 if left is right else side if left is None else -side
        return comparator(left, right)

    return lambda comparator: lambda left, right: order(comparator, left, right)


def _then(first: Function, second: Function, comparator: Function | None = None) -> Function:
    """`second` is a comparator, or gives the key to compare."""
    is_comparator = comparator is None and second.__code__.co_argcount == 2
    after = second if is_comparator else _comparing(second, comparator or natural_order)
    return lambda left, right: first(left, right) or after(left, right)


def _or_throw(optional: Optional, make: Function | None = None) -> Any:
    if optional.value is None and make:
        raise throwable(make())
    return optional.get()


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
define_type("IntStream", range=lambda a, b: _range(a, b, int), rangeClosed=lambda a, b: _range(a, b + 1, int))
define_type(
    "LongStream", range=lambda a, b: _range(a, b, Long), rangeClosed=lambda a, b: _range(a, b + 1, Long)
)
define_type("Arrays", stream=lambda items: Stream(items_of(items)))
define_type(
    "Collectors",
    toList=lambda: items_of,
    toSet=lambda: lambda items: new_set(items),
    toMap=_to_map,
    groupingBy=_grouping_by,
    partitioningBy=_partitioning_by,
    toCollection=lambda make: (
        lambda items: _collect(Stream(items), make, lambda c, i: dispatch("add", 1)[type(c)](c, i))
    ),
    mapping=lambda change, downstream: lambda items: downstream([change(item) for item in items]),
    collectingAndThen=lambda collector, finish: lambda items: finish(collector(items)),
    reducing=lambda first, combine=ABSENT: lambda items: _reduce(Stream(items), first, combine),
    maxBy=lambda comparator: lambda items: Optional(max(items, key=order_key(comparator), default=None)),
    minBy=lambda comparator: lambda items: Optional(min(items, key=order_key(comparator), default=None)),
    summingInt=_summing(INT),
    summingLong=_summing(LONG),
    summingDouble=_summing(DOUBLE),
    **dict.fromkeys(
        ("averagingInt", "averagingLong", "averagingDouble"),
        lambda measure: lambda items: _summing(DOUBLE)(measure)(items) / (len(items) or 1),
    ),
    counting=lambda: lambda items: Long(len(items)),
    joining=lambda separator="", prefix="", suffix="": (
        lambda items: add(add(prefix, joined(items, separator)), suffix)
    ),
)
define_type(
    "Optional OptionalInt OptionalLong OptionalDouble",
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
    nullsFirst=_with_nulls(-1),
    nullsLast=_with_nulls(1),
    **dict.fromkeys(("comparing", "comparingInt", "comparingLong", "comparingDouble"), _comparing),
)
define_type("Function UnaryOperator", FunctionType, identity=lambda: lambda value: value)
define_type(
    "Predicate BiPredicate Consumer BiConsumer BiFunction BinaryOperator Supplier Collector", FunctionType
)
for _primitive in ("Int", "Long", "Double"):
    for _shape in (
        "{}Function",
        "To{}Function",
        "{}Predicate",
        "{}Consumer",
        "{}UnaryOperator",
        "{}BinaryOperator",
    ):
        define_type(_shape.format(_primitive), FunctionType)
define_methods(
    FunctionType,
    reversed=lambda comparator: lambda left, right: comparator(right, left),
    **dict.fromkeys(
        ("apply", "applyAsInt", "applyAsLong", "applyAsDouble", "test", "accept", "compare", "get"),
        lambda function, *arguments: function(*arguments),
    ),
    **dict.fromkeys(("thenComparing", "thenComparingInt", "thenComparingLong", "thenComparingDouble"), _then),
    compose=lambda function, first: lambda value: function(first(value)),
    negate=lambda test: lambda *values: not truth(test(*values)),
    **{"and": lambda test, other: lambda *values: truth(test(*values)) and truth(other(*values))},
    **{"or": lambda test, other: lambda *values: truth(test(*values)) or truth(other(*values))},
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
    **dict.fromkeys(
        ("flatMap", "flatMapToInt", "flatMapToLong", "flatMapToDouble"),
        lambda s, expand: Stream(inner for item in s.items for inner in expand(item).items),
    ),
    **dict.fromkeys(("boxed", "sequential"), lambda s: s),
    asLongStream=lambda s: Stream(map(TO_RANK[LONG], s.items)),
    asDoubleStream=lambda s: Stream(map(TO_RANK[DOUBLE], s.items)),
    peek=_peek,
    iterator=lambda s: Cursor(s.items),
    distinct=lambda s: Stream(new_set(s.items)),
    sorted=lambda s, comparator=None: Stream(sorted(s.items, key=order_key(comparator))),
    limit=lambda s, count: Stream(s.items[: _count(count)]),
    skip=lambda s, count: Stream(s.items[_count(count) :]),
    collect=_collect,
    toList=lambda s: list(s.items),
    toArray=lambda s, make=None: list(s.items),
    **dict.fromkeys(("forEach", "forEachOrdered"), lambda s, action: for_each(s.items, action)),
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
    orElseThrow=_or_throw,
    flatMap=lambda o, change: o if o.value is None else change(o.value),
    isPresent=lambda o: o.value is not None,
    isEmpty=lambda o: o.value is None,
    orElse=lambda o, fallback: fallback if o.value is None else o.value,
    orElseGet=lambda o, make: make() if o.value is None else o.value,
    ifPresent=lambda o, action: None if o.value is None else action(o.value),
    map=lambda o, change: o if o.value is None else Optional(change(o.value)),
    filter=lambda o, test: o if o.value is None or truth(test(o.value)) else Optional(None),
)
