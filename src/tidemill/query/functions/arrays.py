"""Array functions."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, count, takewhile

from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.functions.arithmetic import double
from tidemill.query.functions.encoding import encode
from tidemill.query.functions.operators import descendants, is_valued
from tidemill.query.functions.table import (
    MAX_CHARACTERS,
    MAX_ELEMENTS,
    Anything,
    Array,
    Number,
    Object,
    Present,
    Valued,
    check_size,
    scalar,
)
from tidemill.values.collation import MISSING, equal, group_key, sort_key
from tidemill.values.json import Json


def _by_key(values: Iterable[Json]) -> dict[Hashable, Json]:
    return {group_key(value): value for value in values}


def one_of(values: Iterable[Json]) -> Callable[[Json], bool]:
    """A test for `=` with any of the values. One that is or holds an unknown equals nothing."""
    keys = _by_key(v for v in values if is_valued(v) and all(map(is_valued, descendants(v))))
    return lambda value: group_key(value) in keys


@scalar("array_length")
def length(array: Array) -> int:
    return len(array)


@scalar("array_count")
def count_valued(array: Array) -> int:
    return sum(map(is_valued, array))


@scalar("array_sum")
def total(array: Array) -> Number:
    return AGGREGATES["sum"].of(array) or 0


@scalar("array_avg")
def average(array: Array) -> Anything:
    return AGGREGATES["avg"].of(array)


@scalar("array_min")
def minimum(array: Array) -> Anything:
    return AGGREGATES["min"].of(array)


@scalar("array_max")
def maximum(array: Array) -> Anything:
    return AGGREGATES["max"].of(array)


@scalar("array_ifnull")
def first_valued(array: Array) -> Anything:
    return next(filter(is_valued, array), None)


@scalar("array_contains")
def contains(array: Array, value: Valued) -> bool:
    return any(map(one_of([value]), array))


@scalar("array_contains_any")
def contains_any(array: Array, values: Valued) -> bool:
    return any(map(one_of(values if type(values) is list else [values]), array))


@scalar("array_contains_all")
def contains_all(array: Array, values: Valued) -> bool:
    return all(map(one_of(array), values if type(values) is list else [values]))


@scalar("array_position", "array_pos")
def position(array: Array, value: Valued) -> int:
    matches = one_of([value])
    return next((index for index, element in enumerate(array) if matches(element)), -1)


@scalar("array_binary_search")
def binary_search(array: Array, value: Anything) -> int:
    index = bisect_left(array, sort_key(value), key=sort_key)
    return index if index < len(array) and equal(array[index], value) else -1


@scalar("array_append")
def append(array: Array, value: Present, *more: Present) -> Array:
    return [*array, value, *more]


@scalar("array_prepend")
def prepend(value: Present, second: Present, *more: Present) -> Array | None:
    values = [value, second, *more]
    return values[:-1] + values[-1] if type(values[-1]) is list else None


@scalar("array_insert")
def insert(array: Array, position: int, value: Present, *more: Present) -> Array | None:
    return [*array[:position], value, *more, *array[position:]] if abs(position) <= len(array) else None


@scalar("array_put", "array_add", "array_upsert")
def put(array: Array, value: Valued, *more: Valued) -> Array:
    is_present = one_of(array)
    return [*array, *(new for new in (value, *more) if not is_present(new))]


@scalar("array_remove")
def remove(array: Array, value: Valued, *more: Valued) -> Array:
    is_unwanted = one_of([value, *more])
    return [element for element in array if not is_unwanted(element)]


def _replaced(array: Array, matches: Callable[[Json], bool], new: Json, limit: int | None) -> Array:
    found = [index for index, element in enumerate(array) if matches(element)]
    found = found if limit is None else found[: max(limit, 0)]
    check_size(len(found) * len(encode(new)), MAX_CHARACTERS, "ARRAY_REPLACE")
    result = array.copy()
    for index in found:
        result[index] = new
    return result


@scalar("array_replace")
def replace(array: Array, old: Valued, new: Present, limit: int | None = None) -> Array:
    return _replaced(array, one_of([old]), new, limit)


@scalar("array_replace_equivalent")
def replace_equivalent(array: Array, old: Present, new: Present, limit: int | None = None) -> Array:
    key = group_key(old)
    return _replaced(array, lambda element: group_key(element) == key, new, limit)


@scalar("array_swap")
def swap(array: Array, first: int, second: int) -> Array | None:
    if not all(-len(array) <= index < len(array) for index in (first, second)):
        return None
    result = array.copy()
    result[first], result[second] = array[second], array[first]
    return result


@scalar("array_move")
def move(array: Array, source: int, target: int) -> Array | None:
    if not all(-len(array) <= index < len(array) for index in (source, target)):
        return None
    result = array.copy()
    result.insert(target % len(array), result.pop(source))
    return result


@scalar("array_concat")
def concat(first: Array, second: Array, *more: Array) -> Array:
    check_size(sum(map(len, (first, second, *more))), MAX_CHARACTERS, "ARRAY_CONCAT")
    return list(chain(first, second, *more))


@scalar("array_flatten")
def flatten(array: Array, depth: int) -> Array:
    while depth and list in map(type, array):
        array = [inner for outer in array for inner in (outer if type(outer) is list else (outer,))]
        depth -= 1
    return array


@scalar("array_reverse")
def reverse(array: Array) -> Array:
    return array[::-1]


@scalar("array_sort")
def sort(array: Array) -> Array:
    return sorted(array, key=sort_key)


@scalar("array_star")
def star(array: Array) -> Object:
    objects = [element if type(element) is dict else {} for element in array]
    names = sorted(set().union(*objects))
    check_size(len(names) * len(objects), MAX_CHARACTERS, "ARRAY_STAR")
    return {name: [element.get(name, MISSING) for element in objects] for name in names}


@scalar("array_range")
def number_range(start: Number, end: Number, step: Number = 1) -> Array:
    size = (double(end) - double(start)) / double(step) if step else 0
    if size < 0 or math.isnan(size) or not step:
        return []
    check_size(size, MAX_ELEMENTS, "ARRAY_RANGE")
    if type(start) is int and type(end) is int and type(step) is int:
        return list(range(start, end, step))
    # A step too small to move a large start must not go on for ever.
    numbers = (n for n, _ in zip(count(double(start), double(step)), range(int(size) + 1), strict=False))
    return list(takewhile(lambda number: number < end if step > 0 else number > end, numbers))


@scalar("array_repeat")
def repeat(value: Present, times: int) -> Array | None:
    check_size(times, MAX_ELEMENTS, "ARRAY_REPEAT")
    check_size(times * len(encode(value)), MAX_CHARACTERS, "ARRAY_REPEAT")
    return [value] * times if times >= 0 else None


@scalar("array_distinct")
def distinct(array: Array) -> Array:
    return list(_by_key(array).values())


@scalar("array_union")
def union(first: Array, second: Array, *more: Array) -> Array:
    return list(_by_key(chain(first, second, *more)).values())


@scalar("array_except")
def difference(array: Array, unwanted: Array) -> Array:
    keys = _by_key(unwanted)
    return [element for element in array if group_key(element) not in keys]


def _held_by(arrays: list[Array], is_wanted: Callable[[int], bool]) -> Array:
    """The values for which the number of arrays that hold them passes a test."""
    holders = Counter(key for array in arrays for key in _by_key(array))
    return [value for key, value in _by_key(chain(*arrays)).items() if is_wanted(holders[key])]


@scalar("array_intersect")
def intersection(first: Array, second: Array, *more: Array) -> Array:
    return list(filter(is_valued, _held_by([first, second, *more], lambda n: n == len(more) + 2)))


@scalar("array_symdiff1", "array_symdiff")
def in_exactly_one(first: Array, second: Array, *more: Array) -> Array:
    return _held_by([first, second, *more], lambda n: n == 1)


@scalar("array_symdiffn")
def in_an_odd_number(first: Array, second: Array, *more: Array) -> Array:
    return _held_by([first, second, *more], lambda n: n % 2 == 1)
