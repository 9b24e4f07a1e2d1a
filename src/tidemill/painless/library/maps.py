"""Maps, their entries and their views. A map keeps its keys in the order they were put."""

from typing import Any

from tidemill.painless.exceptions import cannot
from tidemill.painless.java.values import JavaObject, contains, to_text
from tidemill.painless.library.collections import Collection, for_each
from tidemill.painless.library.registry import Function, define_methods, define_type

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


def _copy(members: Any = 0) -> _Map:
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


def _replace_all(members: _Map, change: Function) -> None:
    members.update({key: change(key, value) for key, value in members.items()})


define_type("Map", dict, of=lambda *pairs: dict(zip(pairs[::2], pairs[1::2], strict=True)), copyOf=_copy)
define_type("HashMap LinkedHashMap", dict, new=_copy)
define_type("Collections", emptyMap=lambda: _copy(), singletonMap=lambda k, v: {k: v}, unmodifiableMap=_copy)
define_type("Map.Entry", Entry)
define_methods(
    dict,
    size=lambda m: len(m),
    isEmpty=lambda m: not m,
    get=lambda m, key: None if isinstance(key, list | dict) else m.get(key),
    getOrDefault=lambda m, key, fallback: m.get(key, fallback),
    containsKey=lambda m, key: not isinstance(key, list | dict) and key in m,
    containsValue=lambda m, value: contains(list(m.values()), value),
    put=_put,
    putAll=lambda m, other: m.update(_copy(other)),
    putIfAbsent=lambda m, key, value: _put(m, key, value) if m.get(key) is None else m[key],
    replace=lambda m, key, value: _put(m, key, value) if key in m else None,
    replaceAll=_replace_all,
    remove=lambda m, key: m.pop(key, None),
    clear=lambda m: m.clear(),
    clone=_copy,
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
