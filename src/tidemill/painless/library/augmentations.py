"""The methods that Painless adds to Java's collections, after Groovy's. A map's take a key and a value."""

from collections.abc import Iterator
from typing import Any

from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import type_name
from tidemill.painless.library.collections import Collection, for_each, items_of, iterate
from tidemill.painless.library.maps import Entry
from tidemill.painless.library.registry import ABSENT, Function, define_methods, find_method
from tidemill.painless.operators import number, truth


def _results(items: Any, function: Function) -> Iterator[Any]:
    if isinstance(items, dict):
        return (function(key, value) for key, value in list(items.items()))
    return map(function, iterate(items))


def _collect(items: Any, first: Any, change: Function = ABSENT) -> Any:
    if change is ABSENT:
        return list(_results(items, first))
    if (add_all := find_method(type(first), "addAll", 1)) is None:
        raise Thrown("ClassCastException", f"cannot add to [{type_name(first)}]")
    add_all(first, list(_results(items, change)))
    return first


def _find_result(items: Any, first: Any, change: Function = ABSENT) -> Any:
    fallback, change = (None, first) if change is ABSENT else (first, change)
    return next((result for result in _results(items, change) if result is not None), fallback)


def _group(items: Any, key_of: Function) -> dict[Any, Any]:
    groups: dict[Any, Any] = {}
    for item, key in zip(list(items), _results(items, key_of), strict=True):
        if isinstance(items, dict):
            groups.setdefault(key, {})[item] = items[item]
        else:
            groups.setdefault(key, []).append(item)
    return groups


def _each_with_index(items: Any, action: Function) -> Any:
    for index, item in enumerate(iterate(items)):
        action(item, index)
    return items


def _each_entry(members: dict[Any, Any], action: Function) -> Any:
    list(_results(members, action))
    return members


def _split(items: Any, test: Function) -> list[list[Any]]:
    groups = _group(items, lambda item: truth(test(item)))
    return [groups.get(True, []), groups.get(False, [])]


def _by_path(node: Any, path: str, fallback: Any = ABSENT) -> Any:
    for key in path.split("."):
        if isinstance(node, dict) and key in node:
            node = node[key]
        elif isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        elif fallback is ABSENT:
            raise Thrown("IllegalArgumentException", f"Could not find value at path [{path}]")
        else:
            return fallback
    return node


define_methods(
    list,
    Collection,
    dict,
    any=lambda items, test: any(map(truth, _results(items, test))),
    every=lambda items, test: all(map(truth, _results(items, test))),
    count=lambda items, test: sum(map(truth, _results(items, test))),
    collect=_collect,
    findResult=_find_result,
    findResults=lambda items, change: [result for result in _results(items, change) if result is not None],
    groupBy=_group,
)
define_methods(list, dict, getByPath=_by_path)
define_methods(
    list,
    Collection,
    asList=items_of,
    asCollection=items_of,
    each=for_each,
    eachWithIndex=_each_with_index,
    find=lambda items, test: next((item for item in iterate(items) if truth(test(item))), None),
    findAll=lambda items, test: [item for item in iterate(items) if truth(test(item))],
    split=_split,
    sum=lambda items, measure=number: float(sum(map(number, _results(items, measure)))),
)
define_methods(
    dict,
    each=_each_entry,
    find=lambda m, test: next((Entry(m, key) for key in list(m) if truth(test(key, m[key]))), None),
    findAll=lambda m, test: {key: value for key, value in list(m.items()) if truth(test(key, value))},
)
