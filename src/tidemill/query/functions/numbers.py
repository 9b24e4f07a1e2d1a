"""Number functions and bit operations. Outside a function's domain the result is NaN, not an error."""

import math
import operator
import random
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from tidemill.query.functions.arithmetic import INT64_MAX, double, narrow, power
from tidemill.query.functions.table import Context, Number, Valued, scalar

_BITS = 64
_ALL_BITS = 2**_BITS - 1


def _constant(value: float, *names: str) -> None:
    @scalar(*names)
    def constant() -> Number:
        return value


def _real(compute: Callable[[float], float], *names: str) -> None:
    @scalar(*names)
    def real(number: Number) -> Number:
        try:
            return compute(double(number))
        except ValueError:
            return -math.inf if number == 0 else math.nan  # Only a logarithm refuses zero.
        except OverflowError:
            return math.inf


_constant(math.e, "e")
_constant(math.pi, "pi")
_constant(math.nan, "nan")
_constant(math.inf, "posinf", "pos_inf", "inf")
_constant(-math.inf, "neginf", "neg_inf")

for _function in (math.acos, math.asin, math.atan, math.cos, math.exp, math.sin, math.sqrt, math.tan):
    _real(_function, _function.__name__)
_real(math.log, "ln")
_real(math.log10, "log")
_real(math.degrees, "degrees", "deg")
_real(math.radians, "radians", "rad")


@scalar("atan2")
def atan2(y: Number, x: Number) -> Number:
    return math.atan2(double(y or 0), double(x or 0))  # -0 equals 0, so it must give the same


@scalar("abs")
def absolute(number: Number) -> Number:
    return narrow(abs(number))


@scalar("sign")
def sign(number: Number) -> int:
    return 1 if number > 0 else -1 if number < 0 else 0


@scalar("ceil")
def ceiling(number: Number) -> Number:
    return math.ceil(number) if abs(number) < INT64_MAX else number


@scalar("floor")
def floor(number: Number) -> Number:
    return math.floor(number) if abs(number) < INT64_MAX else number


def _to_digits(number: Number, digits: int, to_whole: Callable[[float | Fraction], int]) -> Number:
    """Scale, make whole and scale back, in doubles: 2.675 is a tie though its double lies just below."""
    if type(number) is int and digits >= 0:
        return number
    if type(number) is int and abs(number) <= INT64_MAX:  # A double would lose its last digits.
        unit: int = 10 ** min(-digits, _BITS)
        return narrow(to_whole(Fraction(abs(number), unit)) * unit * sign(number))
    scale = power(10, abs(digits))
    scaled = abs(double(number)) * scale if digits >= 0 else abs(double(number)) / scale
    if not math.isfinite(scaled):
        return number
    whole = to_whole(scaled)
    return whole and math.copysign(whole / scale if digits >= 0 else whole * scale, double(number))


@scalar("round", "round_even")
def round_to_even(number: Number, digits: int = 0) -> Number:
    return _to_digits(number, digits, round)


@scalar("round_nearest")
def round_away(number: Number, digits: int = 0) -> Number:
    return _to_digits(number, digits, lambda scaled: int(scaled) + (1 if scaled % 1 >= 0.5 else 0))


@scalar("trunc")
def truncate(number: Number, digits: int = 0) -> Number:
    return _to_digits(number, digits, int)


@scalar("random", deterministic=False)
def random_fraction(context: Context, seed: int | None = None) -> Number:
    if seed is None:
        return random.random()
    if seed not in context.seeded:
        context.seeded[seed] = random.Random(seed)
    return context.seeded[seed].random()


def _signed(bits: int) -> int:
    """The low 64 bits, as two's complement."""
    return int.from_bytes((bits & _ALL_BITS).to_bytes(8), signed=True)


@scalar("bitand")
def bit_and(first: int, second: int, *more: int) -> int:
    return _signed(reduce(operator.and_, more, first & second))


@scalar("bitor")
def bit_or(first: int, second: int, *more: int) -> int:
    return _signed(reduce(operator.or_, more, first | second))


@scalar("bitxor")
def bit_xor(first: int, second: int, *more: int) -> int:
    return _signed(reduce(operator.xor, more, first ^ second))


@scalar("bitnot")
def bit_not(number: int) -> int:
    return _signed(~number)


@scalar("bitshift")
def bit_shift(number: int, left: int, rotate: bool = False) -> int:
    bits = number & _ALL_BITS
    if rotate:
        return _signed(bits << left % _BITS | bits >> _BITS - left % _BITS)
    return _signed(bits << min(left, _BITS) if left >= 0 else bits >> min(-left, _BITS))


def _mask(positions: Valued) -> int | None:
    """The bits at one position or an array of them, counted from 1."""
    positions = positions if type(positions) is list else [positions]
    if not all(type(n) in (int, float) and n in range(1, _BITS + 1) for n in positions):
        return None
    return sum({1 << int(n) - 1 for n in positions})


@scalar("bitset")
def bit_set(number: int, positions: Valued) -> int | None:
    mask = _mask(positions)
    return None if mask is None else _signed(number | mask)


@scalar("bitclear")
def bit_clear(number: int, positions: Valued) -> int | None:
    mask = _mask(positions)
    return None if mask is None else _signed(number & ~mask)


@scalar("bittest", "isbitset")
def bit_test(number: int, positions: Valued, all_set: bool = False) -> bool | None:
    mask = _mask(positions)
    return None if mask is None else number & mask == mask if all_set else number & mask != 0
