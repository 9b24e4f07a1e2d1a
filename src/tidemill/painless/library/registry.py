"""The tables of types, methods and constants, and how a call finds its method."""

from collections.abc import Callable
from functools import lru_cache
from inspect import CO_VARARGS
from operator import not_
from typing import Any, TypeAlias

from tidemill.painless.exceptions import Thrown

Function: TypeAlias = Callable[..., Any]

TYPES: dict[str, Callable[[Any], bool]] = {}
"""The test of `instanceof` for each type."""
CLASSES: dict[str, type | tuple[type, ...]] = {}
"""The types for which that test is a plain `isinstance`."""
CONSTANTS: dict[tuple[str, str], Any] = {}
_STATICS: dict[tuple[str, str], Function] = {}
_METHODS: dict[str, dict[type, Function]] = {}

ABSENT: Any = object()
"""The default of an optional argument for which null is a value."""


def define_type(names: str, kind: type | tuple[type, ...] = (), /, **members: Any) -> None:
    """Types whose values are instances of `kind`, with their static methods and constants."""
    for name in names.split():
        if name not in TYPES:
            TYPES[name], CLASSES[name] = lambda value: isinstance(value, kind), kind
        for member, value in members.items():
            (_STATICS if callable(value) else CONSTANTS)[name, member] = value


def define_test(name: str, test: Callable[[Any], bool]) -> None:
    """A type that no Python class stands for. Its members may be defined before or after."""
    TYPES[name] = test
    CLASSES.pop(name, None)


def define_methods(*kinds: type, **methods: Function) -> None:
    """Each is a Python function that takes the receiver first."""
    for name, method in methods.items():
        _METHODS.setdefault(name, {}).update(dict.fromkeys(kinds, method))


def _takes(function: Function, count: int) -> bool:
    if function in (len, not_):  # which saves the commonest methods a call in Python
        return count == 1
    code = function.__code__
    fewest = code.co_argcount - len(function.__defaults__ or ())
    return fewest <= count and (count <= code.co_argcount or bool(code.co_flags & CO_VARARGS))


def find_static(owner: str, name: str, arity: int) -> Function | None:
    function = _STATICS.get((owner, name))
    return function if function and _takes(function, arity) else None


def find_method(kind: type, name: str, arity: int) -> Function | None:
    by_type = _METHODS.get(name, {})
    ancestors = (bool, object) if kind is bool else kind.__mro__
    return next((by_type[a] for a in ancestors if a in by_type and _takes(by_type[a], arity + 1)), None)


class _Dispatch(dict[type, Function]):
    """One method by the type of its receiver, filled in as types are met."""

    def __init__(self, name: str, arity: int) -> None:
        self._name, self._arity = name, arity

    def __missing__(self, kind: type) -> Function:
        if kind is type(None):
            raise Thrown("NullPointerException", f"cannot call [{self._name}] on null")
        method = find_method(kind, self._name, self._arity)
        if method is None:
            problem = f"unknown method [{self._name}] with [{self._arity}] arguments for this value"
            raise Thrown("IllegalArgumentException", problem)
        self[kind] = method
        return method


dispatch = lru_cache(maxsize=4096)(_Dispatch)


def is_method(name: str, arity: int) -> bool:
    """Whether some type has it."""
    return any(_takes(method, arity + 1) for method in _METHODS.get(name, {}).values())


def reference(owner: str, name: str) -> Function | None:
    """`owner::name` as a function."""
    if (owner, name) in _STATICS or name not in _METHODS:
        return _STATICS.get((owner, name))

    return lambda receiver, *arguments: dispatch(name, len(arguments))[type(receiver)](receiver, *arguments)
