"""Reading and writing `a.b` and `a[b]`, for whatever `a` turns out to be."""

from functools import lru_cache
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.values import type_name
from tidemill.painless.library import find_method
from tidemill.painless.library.collections import position
from tidemill.painless.library.registry import Function


@lru_cache(maxsize=1024)
def _getter(kind: type, name: str) -> Function | None:
    title = name[0].upper() + name[1:]
    return find_method(kind, "get" + title, 0) or find_method(kind, "is" + title, 0)


def get_member(target: Any, name: str, /) -> Any:
    kind: type = type(target)
    if isinstance(target, dict):
        return target.get(name)
    if isinstance(target, list) and (name == "length" or name.isdigit()):
        return len(target) if name == "length" else get_index(target, int(name))
    if target is None:
        raise Thrown("NullPointerException", f"cannot access [{name}] of null")
    if getter := _getter(kind, name):
        return getter(target)
    raise Thrown("IllegalArgumentException", f"[{type_name(target)}] has no field [{name}]")


def set_member(target: Any, name: str, value: Any, /) -> Any:
    if isinstance(target, dict):
        target[name] = value
        return value
    if not (isinstance(target, list) and name.isdigit()):
        if setter := find_method(type(target), "set" + name[0].upper() + name[1:], 1):
            setter(target, value)
            return value
        raise cannot(f"set [{name}] of {{}}", target)
    return set_index(target, int(name), value)


def _slot(target: Any, key: Any) -> Any:
    if not isinstance(target, list):
        raise cannot("index {}", target)
    return position(key + len(target) if type(key) is int and key < 0 else key, len(target))


def get_index(target: Any, key: Any, /) -> Any:
    return target.get(key) if isinstance(target, dict) else target[_slot(target, key)]


def set_index(target: Any, key: Any, value: Any, /) -> Any:
    target[key if isinstance(target, dict) else _slot(target, key)] = value
    return value
