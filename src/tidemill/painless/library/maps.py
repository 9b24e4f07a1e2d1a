"""Maps, their entries and their views. A map keeps its keys in the order they were put."""

from operator import not_
from typing import Any

from tidemill.painless.exceptions import cannot
from tidemill.painless.java.values import JavaObject, contains, same_element, to_text
from tidemill.painless.library.collections import Collection, for_each, natural_order
from tidemill.painless.library.registry import ABSENT, Function, define_methods, define_type

_Map = dict[Any, Any]


class Entry(JavaObject):
    def __init__(self, members: _Map, key: Any) -> None:
        self.members, self.key, self.value = members, key, members[key]

    def __str__(self) -> str:
        return f"{to_text(self.key)}={to_text(self.value)}"

    def set(self, value: Any) -> Any:
        old, self.value = self.value, value
        self.members[self.key] = value
        return old


class KeySet(Collection):
    def item(self, key: Any) -> Any:
        return key

    def __contains__(self, value: Any) -> bool:
        return not isinstance(value, list | dict) and value in self.members


class EntrySet(Collection):
    def item(self, key: Any) -> Entry:
        return Entry(self.members, key)


def copy_of(members: Any = 0) -> _Map:
    if not isinstance(members, dict | int):
        raise cannot("use {} as a map", members)
    return dict(members) if isinstance(members, dict) else {}


def _put(members: _Map, key: Any, value: Any) -> Any:
    old, members[key] = members.get(key), value
    return old


def _store(members: _Map, key: Any, value: Any) -> Any:
    """Null removes the key, as `compute` and `merge` have it."""
    if value is None:
        members.pop(key, None)
    else:
        members[key] = value
    return value


def _compute_if_absent(members: _Map, key: Any, make: Function) -> Any:
    if (value := members.get(key)) is None and (value := make(key)) is not None:
        members[key] = value
    return value


def _replace(members: _Map, key: Any, first: Any, value: Any = ABSENT) -> Any:
    if value is ABSENT:
        return _put(members, key, first) if key in members else None
    if holds := key in members and same_element(members[key], first):
        members[key] = value
    return holds


def _remove_exactly(members: _Map, key: Any, value: Any) -> bool:
    if holds := key in members and same_element(members[key], value):
        del members[key]
    return holds


def _replace_all(members: _Map, change: Function) -> None:
    members.update({key: change(key, value) for key, value in members.items()})


define_type("Map", dict, of=lambda *pairs: dict(zip(pairs[::2], pairs[1::2], strict=True)), copyOf=copy_of)
define_type("HashMap LinkedHashMap Hashtable", dict, new=lambda members=0, load_factor=0: copy_of(members))
define_type("AbstractMap", dict)
define_type(
    "Collections", emptyMap=lambda: copy_of(), singletonMap=lambda k, v: {k: v}, unmodifiableMap=copy_of
)
define_type(
    "Map.Entry",
    Entry,
    comparingByKey=lambda compare=natural_order: lambda left, right: compare(left.key, right.key),
    comparingByValue=lambda compare=natural_order: lambda left, right: compare(left.value, right.value),
)
define_type(
    "AbstractMap.SimpleEntry AbstractMap.SimpleImmutableEntry", Entry, new=lambda k, v: Entry({k: v}, k)
)
define_methods(
    dict,
    size=len,
    isEmpty=not_,
    get=lambda m, key: None if isinstance(key, list | dict) else m.get(key),
    getOrDefault=lambda m, key, fallback: m.get(key, fallback),
    containsKey=lambda m, key: not isinstance(key, list | dict) and key in m,
    containsValue=lambda m, value: contains(list(m.values()), value),
    put=_put,
    putAll=lambda m, other: m.update(copy_of(other)),
    putIfAbsent=lambda m, key, value: _put(m, key, value) if m.get(key) is None else m[key],
    replace=_replace,
    replaceAll=_replace_all,
    remove=lambda m, key, value=ABSENT: (
        m.pop(key, None) if value is ABSENT else _remove_exactly(m, key, value)
    ),
    clear=lambda m: m.clear(),
    clone=copy_of,
    compute=lambda m, key, make: _store(m, key, make(key, m.get(key))),
    computeIfAbsent=_compute_if_absent,
    computeIfPresent=lambda m, key, make: None if m.get(key) is None else _store(m, key, make(key, m[key])),
    merge=lambda m, key, value, join: _store(m, key, value if m.get(key) is None else join(m[key], value)),
    forEach=lambda m, action: for_each(EntrySet(m), lambda entry: action(entry.key, entry.value)),
    keySet=lambda m: KeySet(m),
    values=lambda m: Collection(m),
    entrySet=lambda m: EntrySet(m),
)
define_methods(Entry, getKey=lambda entry: entry.key, getValue=lambda entry: entry.value, setValue=Entry.set)
