"""Operators and numeric casts, with Java's promotion, wrap-around and rounding."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.values import (
    INT_MAX,
    INT_MIN,
    Char,
    Float,
    Long,
    check_text_length,
    to_float32,
    to_text,
)
from tidemill.values.calendar import divide

INT, LONG, FLOAT, DOUBLE = range(4)
"""Ranks: an operation is carried out in the higher of its operands' ranks."""

_RANKS = {Char: INT, Long: LONG, Float: FLOAT, float: DOUBLE}
_COMPARE_DIRECTLY = frozenset({int, Long, Float, float})
_GIVE_DOUBLES = {pair for kind in (int, Long, float) for pair in ((kind, float), (float, kind))}
Operator = Callable[[Any, Any], Any]


def rank(value: Any) -> int | None:
    """None for what is not a number."""
    if type(value) is int:
        return INT if INT_MIN <= value <= INT_MAX else LONG
    return _RANKS.get(type(value))


def number(value: Any) -> Any:
    if type(value) is int:
        return value
    if type(value) not in _RANKS:
        raise cannot("use {} as a number", value)
    return ord(value) if type(value) is Char else value


def wrap(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def to_whole(value: Any, bits: int) -> int:
    """Integers lose their high bits; fractions are cut off and then clamped."""
    if type(value) is int and -(half := 1 << bits - 1) <= value < half:
        return value
    value = number(value)
    if isinstance(value, float):
        half = 1 << max(bits, 32) - 1
        value = 0 if math.isnan(value) else int(max(-half, min(half - 1, value)))
    return wrap(value, bits)


def to_char(value: Any) -> Char:
    if isinstance(value, str) and len(value) == 1:
        return Char(value)
    code = to_whole(value, 32) & 0xFFFF
    return Char("\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code))  # JSON cannot hold half a pair


TO_RANK: list[Callable[[Any], Any]] = [
    lambda value: to_whole(value, 32),
    lambda value: Long(to_whole(value, 64)),
    lambda value: to_float32(number(value)),
    lambda value: float(number(value)),
]


def _arithmetic(symbol: str, on_whole: Operator, on_real: Operator | None) -> Operator:
    def apply(left: Any, right: Any) -> Any:
        if type(left) is type(right) is int and INT_MIN <= left <= INT_MAX and INT_MIN <= right <= INT_MAX:
            result = on_whole(left, right)
            return result if INT_MIN <= result <= INT_MAX else wrap(result, 32)
        if on_real and (type(left), type(right)) in _GIVE_DOUBLES:
            return on_real(float(left), float(right))
        left_rank, right_rank = rank(left), rank(right)
        if left_rank is not None and right_rank is not None:
            common = max(left_rank, right_rank)
            cast = TO_RANK[common]
            if common <= LONG:
                return cast(on_whole(number(left), number(right)))
            if on_real:
                return cast(on_real(cast(left), cast(right)))
        elif not on_real and type(left) is type(right) is bool:
            return on_whole(left, right)
        raise cannot(f"apply [{symbol}] to {{}} and {{}}", left, right)

    return apply


def _divide_whole(left: int, right: int) -> int:
    if right == 0:
        raise Thrown("ArithmeticException", "/ by zero")
    return divide(left, right)


def _divide_real(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _remainder_real(left: float, right: float) -> float:
    return math.fmod(left, right) if right and math.isfinite(left) else math.nan


def _shift(symbol: str, move: Callable[[int, int, int], int]) -> Operator:
    def apply(left: Any, right: Any) -> Any:
        left_rank = rank(left)
        if left_rank is None or left_rank > LONG or rank(right) not in (INT, LONG):
            raise cannot(f"apply [{symbol}] to {{}} and {{}}", left, right)
        bits = 32 if left_rank == INT else 64
        return TO_RANK[left_rank](move(number(left), number(right) % bits, bits))

    return apply


def _comparison(symbol: str, test: Operator) -> Operator:
    def apply(left: Any, right: Any) -> Any:
        if type(left) in _COMPARE_DIRECTLY and type(right) in _COMPARE_DIRECTLY:
            return test(left, right)
        if rank(left) is None or rank(right) is None:
            raise cannot(f"apply [{symbol}] to {{}} and {{}}", left, right)
        return test(number(left), number(right))

    return apply


_add_numbers = _arithmetic("+", operator.add, operator.add)


def add(left: Any, right: Any) -> Any:
    if type(left) is str or type(right) is str:
        left, right = to_text(left), to_text(right)
        check_text_length(len(left) + len(right))
        return left + right
    return _add_numbers(left, right)


def _identical(left: Any, right: Any) -> bool:
    return left is right or (
        type(left) is type(right) and isinstance(left, str | int | float) and left == right
    )


COMPARISONS: dict[str, Operator] = {
    "<": _comparison("<", operator.lt),
    "<=": _comparison("<=", operator.le),
    ">": _comparison(">", operator.gt),
    ">=": _comparison(">=", operator.ge),
    "===": _identical,
    "!==": lambda left, right: not _identical(left, right),
    "=~": lambda text, regex: regex.search(text) is not None,
    "==~": lambda text, regex: regex.match(text, whole=True) is not None,
}
ARITHMETIC: dict[str, Operator] = {
    "+": add,
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _divide_whole, _divide_real),
    "%": _arithmetic("%", lambda left, right: left - _divide_whole(left, right) * right, _remainder_real),
    "&": _arithmetic("&", operator.and_, None),
    "|": _arithmetic("|", operator.or_, None),
    "^": _arithmetic("^", operator.xor, None),
    "<<": _shift("<<", lambda value, by, bits: value << by),
    ">>": _shift(">>", lambda value, by, bits: value >> by),
    ">>>": _shift(">>>", lambda value, by, bits: value % (1 << bits) >> by),
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "-": lambda value: ARITHMETIC["*"](value, -1),
    "+": lambda value: ARITHMETIC["*"](value, 1),
    "~": lambda value: ARITHMETIC["^"](value, -1),
}


def compound(symbol: str) -> Operator:
    """`x += y` on a number casts the result back to the type of `x`."""
    apply = ARITHMETIC[symbol]

    def assign(old: Any, operand: Any) -> Any:
        result, old_rank = apply(old, operand), rank(old)
        if old_rank is None or isinstance(result, str):
            return result
        return (
            to_char(result)
            if type(old) is Char
            else result
            if rank(result) == old_rank
            else TO_RANK[old_rank](result)
        )

    return assign


def truth(value: Any) -> bool:
    if value is True or value is False:
        return value
    raise cannot("use {} as a boolean", value)
