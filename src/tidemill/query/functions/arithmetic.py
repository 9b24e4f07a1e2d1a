"""Arithmetic, for operators and functions alike.

A number is a 64-bit integer or a double. Integer results are exact until they overflow into doubles.
"""

import math
from functools import reduce

from tidemill.query.functions.table import Context, Number, scalar

DIVISION_BY_ZERO = 5036

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def double(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:  # JSON text can hold an integer beyond every double.
        return math.inf if number > 0 else -math.inf


def narrow(number: Number) -> Number:
    """A result as it is held: an integer beyond 64 bits becomes a double."""
    return number if INT64_MIN <= number <= INT64_MAX else double(number)


def _plus(left: Number, right: Number) -> Number:
    return narrow(narrow(left) + narrow(right))


def _times(left: Number, right: Number) -> Number:
    return narrow(narrow(left) * narrow(right))


@scalar("add")
def add(left: Number, right: Number, *more: Number) -> Number:
    return reduce(_plus, more, _plus(left, right))


@scalar("sub")
def subtract(left: Number, right: Number) -> Number:
    return narrow(narrow(left) - narrow(right))


@scalar("mult")
def multiply(left: Number, right: Number, *more: Number) -> Number:
    return reduce(_times, more, _times(left, right))


@scalar("neg")
def negate(number: Number) -> Number:
    return narrow(-number)


def _is_zero(context: Context, divisor: Number) -> bool:
    if divisor == 0:
        context.warn(DIVISION_BY_ZERO, "Division by 0.")
    return divisor == 0


@scalar("div")
def divide(context: Context, dividend: Number, divisor: Number) -> Number | None:
    return None if _is_zero(context, divisor) else double(dividend) / double(divisor)


@scalar("mod")
def modulo(context: Context, dividend: Number, divisor: Number) -> Number | None:
    if _is_zero(context, divisor):
        return None
    if type(dividend) is int and type(divisor) is int:
        return narrow(abs(dividend) % abs(divisor) * (-1 if dividend < 0 else 1))
    return math.nan if math.isinf(double(dividend)) else math.fmod(dividend, double(divisor))


def _truncated(number: Number) -> Number:
    return int(number) if math.isfinite(double(number)) else double(number)


@scalar("idiv")
def integer_divide(context: Context, dividend: Number, divisor: Number) -> Number | None:
    dividend, divisor = _truncated(dividend), _truncated(divisor)
    if _is_zero(context, divisor):
        return None
    return narrow(abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1))


@scalar("imod")
def integer_modulo(context: Context, dividend: Number, divisor: Number) -> Number | None:
    return modulo(context, _truncated(dividend), _truncated(divisor))


@scalar("power", "pow")
def power(base: Number, exponent: Number) -> Number:
    base, exponent = double(base or 0), double(exponent)  # -0 equals 0, so it must give the same
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base if exponent % 2 == 1 else 1)
