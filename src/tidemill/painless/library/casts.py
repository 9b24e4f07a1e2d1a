"""Primitive types, `Object` and exceptions, and the conversion of a value to a declared type."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tidemill.painless.exceptions import EXCEPTION_TYPES, Thrown, cannot
from tidemill.painless.java.values import BigNumber, Char, to_text
from tidemill.painless.library.registry import TYPES, define_methods, define_test, define_type
from tidemill.painless.operators import DOUBLE, FLOAT, INT, LONG, TO_RANK, rank, to_char, to_whole

_BOXES = {"Integer": "int", "Character": "char"} | {
    name.title(): name for name in ("byte", "short", "long", "float", "double", "boolean")
}
_NUMBERS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "byte": (INT, partial(to_whole, bits=8)),
    "short": (INT, partial(to_whole, bits=16)),
    "char": (INT, to_char),
    **{
        name: (r, TO_RANK[r])
        for name, r in (("int", INT), ("long", LONG), ("float", FLOAT), ("double", DOUBLE))
    },
}


def _is_number_of(wanted: int, value: Any) -> bool:
    return rank(value) == wanted and type(value) is not Char


def _is_exception(kind: str, value: Any) -> bool:
    return isinstance(value, Thrown) and value.is_a(kind)


def _define_exception(kind: str) -> None:
    TYPES[kind] = partial(_is_exception, kind)
    define_type(kind, new=lambda message=None: Thrown(kind, None if message is None else to_text(message)))


for _name in ("int", "long", "float", "double"):
    TYPES[_name] = partial(_is_number_of, _NUMBERS[_name][0])
define_type("byte short void")  # such numbers are held as ints
define_type("char", Char)
define_type("boolean", bool)
for _box, _name in _BOXES.items():
    define_test(_box, TYPES[_name])
TYPES["Number"] = lambda value: (
    isinstance(value, BigNumber) or (rank(value) is not None and type(value) is not Char)
)
TYPES["def"] = TYPES["Object"] = lambda value: value is not None
for _name in EXCEPTION_TYPES:
    _define_exception(_name)

define_methods(Thrown, **dict.fromkeys(("getMessage", "getLocalizedMessage"), lambda error: error.message))


def instance_test(kind: str) -> Callable[[Any], bool]:
    return TYPES["List" if kind.endswith("[]") else kind]


def default_value(kind: str) -> Any:
    return _NUMBERS[kind][1](0) if kind in _NUMBERS else False if kind == "boolean" else None


@cache
def converter(kind: str, explicit: bool) -> Callable[[Any], Any]:
    """Without a cast, a number may widen but not narrow."""
    primitive, is_instance = _BOXES.get(kind, kind), instance_test(kind)
    takes_null = kind not in _BOXES.values()
    widest, cast = _NUMBERS.get(primitive, (None, None))

    def convert(value: Any) -> Any:
        if takes_null if value is None else is_instance(value):
            return value
        if (
            cast
            and widest is not None
            and (found := rank(value)) is not None
            and (explicit or found <= widest)
        ):
            return cast(value)
        if primitive == "char" and isinstance(value, str) and len(value) == 1:
            return Char(value)
        if kind == "String" and explicit and isinstance(value, Char):
            return str(value)
        raise cannot(f"cast {{}} to [{kind}]", value)

    return convert
