"""What compiled expressions call, apart from the table of functions."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from tidemill.query.functions import functions, operators
from tidemill.query.functions.objects import present
from tidemill.query.functions.operators import unknown
from tidemill.query.functions.table import NUMBERS
from tidemill.values.collation import MISSING, group_key, truth
from tidemill.values.json import Json


def is_false(value: Json) -> bool:
    return value is not None and value is not MISSING and not truth(value)


def natively_comparable(value: Json) -> frozenset[type]:
    """The types that Python's own operators compare with this value as SQL++ does."""
    if type(value) in NUMBERS and value == value:
        return NUMBERS
    return frozenset({str} if type(value) is str else ())


def probe_key(value: Json) -> Hashable:
    """A key to look up in a table of `group_key`s. What is or holds null or MISSING equals nothing."""
    if value is None or value is MISSING:
        return None
    return group_key(value) if type(value) not in (list, dict) or operators.equals(value, value) else None


def membership() -> Callable[[Json, Json], Json]:
    """IN, for an array that stays the same from row to row: it is hashed once."""
    member = functions()["in"].call
    hashed: Json = None
    keys: set[Hashable] = set()
    unknowns: list[Json] = []

    def is_member(value: Json, array: Json) -> Json:
        nonlocal hashed, keys, unknowns
        if value is None or value is MISSING or type(array) is not list:
            return member(value, array)
        if array is not hashed:
            hashed, keys = array, set(map(group_key, array))
            unknowns = [each for each in (None, MISSING) if group_key(each) in keys]
        return group_key(value) in keys or (bool(unknowns) and member(value, unknowns))

    return is_member


def object_from(members: Iterable[tuple[Json, Json]], skip_unknown_names: bool) -> Json:
    made = {}
    for name, value in members:
        if type(name) is str:
            made[name] = value
        elif not skip_unknown_names or (name is not None and name is not MISSING):
            return unknown(name)
    return present(made)


def matching_name(source: dict[str, Json], name: str) -> str:
    """The field that a name stands for when case is ignored."""
    return name if name in source else next((each for each in source if each.lower() == name.lower()), name)


def field_ignoring_case(source: Json, name: Json) -> Json:
    fits = type(source) is dict and type(name) is str
    return functions()["field"].call(source, matching_name(source, name) if fits else name)


def field_of_each(array: Json, name: str) -> Json:
    """`array[].name`: the field of every element, flattened by one level."""
    if type(array) is not list:
        return array.get(name, MISSING) if type(array) is dict else MISSING
    found = (field_of_each(element, name) for element in array)
    flat = [each for value in found for each in (value if type(value) is list else [value])]
    return [each for each in flat if each is not MISSING] or MISSING


def only_arrays(array: Json) -> Json:
    """`array[][]` stands for an array of arrays."""
    return MISSING if type(array) is list and any(type(each) is not list for each in array) else array


def _members(value: Json, deep: bool) -> Iterator[tuple[Json, Json]]:
    if type(value) in (list, dict):
        for position, member in enumerate(value) if type(value) is list else sorted(value.items()):
            yield position, member
            if deep:
                yield from _members(member, deep)


def loop_values(shapes: tuple[tuple[bool, bool], ...], *collections: Json) -> Json:
    """The variables' values for each turn of parallel loops. A shape says (has a position, is WITHIN)."""
    if any(collection is MISSING for collection in collections):
        return MISSING
    columns: list[list[Json]] = []
    for (has_position, within), collection in zip(shapes, collections, strict=True):
        if type(collection) is not list and not (type(collection) is dict and (has_position or within)):
            return None
        members = list(_members(collection, within))
        columns.append([value for _, value in members])
        if has_position:
            columns.append([position for position, _ in members])
    return list(zip(*columns, strict=False))


GLOBALS: dict[str, Any] = {
    "MISSING": MISSING,
    "NUMBERS": NUMBERS,
    "PLAIN": frozenset({int, str}),
    **{
        helper.__name__: helper
        for helper in (
            field_ignoring_case,
            field_of_each,
            group_key,
            is_false,
            loop_values,
            object_from,
            only_arrays,
            operators.all_of,
            operators.any_of,
            present,
            probe_key,
            truth,
            unknown,
        )
    },
}
