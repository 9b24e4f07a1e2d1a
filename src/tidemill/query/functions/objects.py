"""Object functions. Those that list fields do so in the order of their names."""

from collections.abc import Iterator

from tidemill.query.functions.arrays import one_of
from tidemill.query.functions.patterns import regex
from tidemill.query.functions.table import Anything, Array, Object, Valued, option, scalar
from tidemill.values.collation import MISSING, type_name
from tidemill.values.json import Json


def present(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not MISSING}


def pair(name: str, value: Json, options: Object | None = None) -> Object:
    return (
        {"name": name, "type": type_name(value)}
        if option(options, "types", False)
        else {"name": name, "val": value}
    )


@scalar("object_length")
def length(source: Object) -> int:
    return len(source)


@scalar("object_names")
def names(source: Object) -> Array:
    return sorted(source)


@scalar("object_values", "object_outer_values", "object_outervalues")
def values(source: Object) -> Array:
    return [source[name] for name in sorted(source)]


@scalar("object_pairs", "object_outer_pairs", "object_outerpairs")
def pairs(source: Object, options: Object | None = None) -> Array:
    return [pair(name, source[name], options) for name in sorted(source)]


def _inner(source: Object) -> Object:
    """The result of `array[*]` without its gaps, and with arrays of one element unwrapped."""
    if len(source) == 1:
        return source
    arrays = {
        name: [v for v in array if v is not MISSING] for name, array in source.items() if type(array) is list
    }
    return source | {name: array[0] if len(array) == 1 else array for name, array in arrays.items()}


@scalar("object_inner_values", "object_innervalues")
def inner_values(source: Object) -> Array:
    return values(_inner(source))


@scalar("object_inner_pairs", "object_innerpairs")
def inner_pairs(source: Object) -> Array:
    return pairs(_inner(source))


@scalar("object_extract")
def extract(source: Object, options: Object | None = None) -> Array:
    low, high, pattern = (option(options, name, "") for name in ("min", "max", "pattern"))
    if pattern and not low and not high:
        return [found for found in pairs(source) if regex(pattern).search(found["name"])]
    return [found for found in pairs(source) if low <= found["name"] and (not high or found["name"] < high)]


@scalar("object_unwrap")
def unwrap(source: Object) -> Anything:
    return next(iter(source.values())) if len(source) == 1 else None


@scalar("object_add")
def add(source: Object, name: str, value: Anything) -> Object:
    return source if name in source else put(source, name, value)


@scalar("object_put")
def put(source: Object, name: str, value: Anything) -> Object:
    return remove(source, name) if value is MISSING else {**source, name: value}


@scalar("object_remove")
def remove(source: Object, name: str, *more: str) -> Object:
    unwanted = {name, *more}
    return {kept: value for kept, value in source.items() if kept not in unwanted}


@scalar("object_rename")
def rename(source: Object, old: str, new: str) -> Object:
    return {**remove(source, old), new: source[old]} if old in source else source


@scalar("object_replace")
def replace(source: Object, old: Valued, new: Anything) -> Object:
    matches = one_of([old])
    return present({name: new if matches(value) else value for name, value in source.items()})


@scalar("object_concat")
def concat(first: Object, second: Object, *more: Object) -> Object:
    return {name: value for source in (first, second, *more) for name, value in source.items()}


@scalar("object_concat2")
def concat_nested(first: Object, second: Object | Array, *more: Object | Array) -> Object | None:
    sources = [
        source for given in (second, *more) for source in (given if isinstance(given, list) else [given])
    ]
    return concat(first, {}, *sources) if all(type(source) is dict for source in sources) else None


@scalar("object_types")
def types(source: Object) -> Object:
    return {name: type_name(value) for name, value in source.items()}


def _nested_types(value: Json) -> Json:
    if type(value) is dict:
        return nested_types(value)
    return list(map(_nested_types, value)) if type(value) is list else type_name(value)


@scalar("object_types_nested")
def nested_types(source: Object) -> Object:
    return {name: _nested_types(value) for name, value in source.items()}


def _all_pairs(value: Json) -> Iterator[Array]:
    if type(value) is list:
        for element in value:
            yield from _all_pairs(element)
    elif type(value) is dict:
        for name, child in sorted(value.items()):
            yield [name, child]
            if type(child) is list:
                yield from ([name, element] for element in child)
            yield from _all_pairs(child)


@scalar("pairs")
def all_pairs(source: Object | Array) -> Array:
    return list(_all_pairs(source))
