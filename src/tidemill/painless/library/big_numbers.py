"""`BigInteger` and `BigDecimal`."""

import decimal
import math
import operator
import re
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

from tidemill.painless.errors import LimitError
from tidemill.painless.exceptions import Thrown
from tidemill.painless.java.values import BigNumber, Long, to_float32, to_text
from tidemill.painless.library.numbers import in_radix, sign_of_difference
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.operators import number, to_whole, wrap
from tidemill.values.calendar import divide

MAX_DIGITS = 1000

_MAX_BITS = MAX_DIGITS * 10 // 3
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")
_ROUNDINGS = ("UP", "DOWN", "CEILING", "FLOOR", "HALF_UP", "HALF_DOWN", "HALF_EVEN", "UNNECESSARY")
_TRAPS: list[type[decimal.DecimalException]] = [
    decimal.InvalidOperation,
    decimal.DivisionByZero,
    decimal.Overflow,
]


def _check_bits(bits: float) -> None:
    if bits > _MAX_BITS:
        raise LimitError(f"a number would have more than [{MAX_DIGITS}] digits")


@dataclass(frozen=True)
class BigInteger(BigNumber):
    value: int

    def __post_init__(self) -> None:
        _check_bits(self.value.bit_length())

    def __str__(self) -> str:
        return str(self.value)

    def to_json(self) -> int:
        return self.value


@dataclass(frozen=True)
class BigDecimal(BigNumber):
    value: Decimal

    def __post_init__(self) -> None:
        _check_bits(max(abs(self.scale), self.value.adjusted()) * 10 // 3)
        if not self.value:
            object.__setattr__(self, "value", self.value.copy_abs())  # Java has no negative zero

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BigDecimal) and str(self) == str(other)

    def __str__(self) -> str:
        return str(self.value)

    def to_json(self) -> int | float:
        return float(self.value) if self.scale else int(self.value)

    @property
    def scale(self) -> int:
        return -int(self.value.as_tuple().exponent)


def _context(digits: int = 0, rounding: Any = "HALF_UP") -> Context:
    """A `MathContext`. With no digits it is exact."""
    rounding = _ROUNDINGS[rounding] if type(rounding) is int else rounding
    if rounding == "UNNECESSARY" or not digits:
        return Context(min(digits, MAX_DIGITS) or 4 * MAX_DIGITS, traps=[*_TRAPS, decimal.Inexact])
    return Context(min(digits, MAX_DIGITS), f"ROUND_{rounding}", traps=_TRAPS)


_EXACT = _context()
_ROUNDS_TWICE_SAFELY = Context(4 * MAX_DIGITS, decimal.ROUND_05UP, traps=_TRAPS)


def _malformed(text: str) -> Thrown:
    return Thrown("NumberFormatException", f'For input string: "{text}"')


def _new_integer(text: Any, radix: int = 10) -> BigInteger:
    _check_bits(len(text))
    if not re.fullmatch(r"[+-]?[0-9A-Za-z]+", text) or int(max(text.lower()), 36) >= radix:
        raise _malformed(text)
    return BigInteger(int(text, radix))


def _new_decimal(value: Any, context: Context = _EXACT) -> BigDecimal:
    if isinstance(value, str) and not _DECIMAL.fullmatch(value):
        raise _malformed(value)
    return BigDecimal(context.create_decimal(value.value if isinstance(value, BigInteger) else value))


def _on_integers(operation: Function) -> Function:
    return lambda *operands: BigInteger(operation(*(operand.value for operand in operands)))


def _on_decimals(name: str) -> Function:
    return lambda left, right, context=_EXACT: BigDecimal(getattr(context, name)(left.value, right.value))


def _shifted(big: BigInteger, left: int) -> BigInteger:
    _check_bits(left)
    return BigInteger(big.value << left if left >= 0 else big.value >> -left)


def _power(big: BigInteger, exponent: int) -> BigInteger:
    if exponent < 0:
        raise Thrown("ArithmeticException", "Negative exponent")
    _check_bits((big.value.bit_length() - 1) * exponent)
    return BigInteger(big.value**exponent)


def _rescaled(value: Decimal, scale: int, rounding: Any = "UNNECESSARY") -> BigDecimal:
    return BigDecimal(_context(MAX_DIGITS, rounding).quantize(value, Decimal(1).scaleb(-scale)))


def _divide(left: BigDecimal, right: BigDecimal, how: Any = _EXACT, rounding: Any = None) -> BigDecimal:
    if isinstance(how, Context):
        return BigDecimal(how.divide(left.value, right.value))
    quotient = _ROUNDS_TWICE_SAFELY.divide(left.value, right.value)
    return _rescaled(quotient, left.scale, how) if rounding is None else _rescaled(quotient, how, rounding)


def _point_moved(big: BigDecimal, right: int) -> BigDecimal:
    return _rescaled(_EXACT.scaleb(big.value, right), max(big.scale - right, 0))


def _exactly(bits: int, box: Function) -> Function:
    def convert(big: Any) -> Any:
        if big.value != wrap(int(big.value), bits):
            raise Thrown("ArithmeticException", f"{big} is not a whole number of {bits} bits")
        return box(big.value)

    return convert


define_type(
    "BigInteger",
    BigInteger,
    new=_new_integer,
    valueOf=lambda value: BigInteger(to_whole(value, 64)),
    **{name: BigInteger(value) for name, value in (("ZERO", 0), ("ONE", 1), ("TWO", 2), ("TEN", 10))},
)
define_type(
    "BigDecimal",
    BigDecimal,
    new=_new_decimal,
    valueOf=lambda value, scale=0: BigDecimal(
        _EXACT.scaleb(_new_decimal(to_text(number(value))).value, -scale)
    ),
    **{name: BigDecimal(Decimal(value)) for name, value in (("ZERO", 0), ("ONE", 1), ("TEN", 10))},
    **{f"ROUND_{name}": code for code, name in enumerate(_ROUNDINGS)},
)
define_type("RoundingMode", str, **{name: name for name in _ROUNDINGS})
define_type(
    "MathContext",
    Context,
    new=_context,
    UNLIMITED=_EXACT,
    **{f"DECIMAL{bits}": _context(digits, "HALF_EVEN") for bits, digits in ((32, 7), (64, 16), (128, 34))},
)
define_methods(
    BigInteger,
    BigDecimal,
    intValue=lambda big: wrap(int(big.value), 32),
    longValue=lambda big: Long(wrap(int(big.value), 64)),
    shortValue=lambda big: wrap(int(big.value), 16),
    byteValue=lambda big: wrap(int(big.value), 8),
    doubleValue=lambda big: float(str(big)),
    floatValue=lambda big: to_float32(float(str(big))),
    intValueExact=_exactly(32, int),
    longValueExact=_exactly(64, Long),
    signum=lambda big: sign_of_difference(big.value, 0),
    compareTo=lambda left, right: sign_of_difference(left.value, right.value),
    max=lambda left, right: left if left.value >= right.value else right,
    min=lambda left, right: left if left.value <= right.value else right,
)
_BINARY: dict[str, Function] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": divide,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "mod": operator.mod,
    "gcd": math.gcd,
    "negate": operator.neg,
    "abs": abs,
    "modPow": pow,
    "andNot": lambda left, right: left & ~right,
    "remainder": lambda left, right: left - divide(left, right) * right,
    "modInverse": lambda value, modulus: pow(value, -1, modulus),
}
define_methods(
    BigInteger,
    **{name: _on_integers(operation) for name, operation in _BINARY.items()},
    divideAndRemainder=lambda a, b: [_on_integers(_BINARY[name])(a, b) for name in ("divide", "remainder")],
    pow=_power,
    shiftLeft=_shifted,
    shiftRight=lambda big, bits: _shifted(big, -bits),
    testBit=lambda big, bit: bool(big.value >> bit & 1),
    setBit=lambda big, bit: BigInteger(big.value | _shifted(BigInteger(1), bit).value),
    clearBit=lambda big, bit: BigInteger(big.value & ~_shifted(BigInteger(1), bit).value),
    flipBit=lambda big, bit: BigInteger(big.value ^ _shifted(BigInteger(1), bit).value),
    bitLength=lambda big: max(big.value, ~big.value).bit_length(),
    bitCount=lambda big: max(big.value, ~big.value).bit_count(),
    getLowestSetBit=lambda big: (big.value & -big.value).bit_length() - 1,
    toString=lambda big, radix=10: in_radix(big.value, radix),
    toByteArray=lambda big: [
        wrap(byte, 8)
        for byte in big.value.to_bytes(max(big.value, ~big.value).bit_length() // 8 + 1, signed=True)
    ],
)
define_methods(
    BigDecimal,
    **{name: _on_decimals(name) for name in ("add", "subtract", "multiply", "remainder")},
    divide=_divide,
    divideToIntegralValue=lambda a, b: _rescaled(
        _EXACT.divide_int(a.value, b.value), max(a.scale - b.scale, 0)
    ),
    pow=lambda big, exponent, context=_EXACT: BigDecimal(context.power(big.value, to_whole(exponent, 32))),
    negate=lambda big: BigDecimal(big.value.copy_negate()),
    abs=lambda big: BigDecimal(big.value.copy_abs()),
    round=lambda big, context: BigDecimal(context.plus(big.value)),
    setScale=lambda big, scale, rounding="UNNECESSARY": _rescaled(big.value, scale, rounding),
    scale=lambda big: big.scale,
    precision=lambda big: len(big.value.as_tuple().digits),
    unscaledValue=lambda big: BigInteger(int(_EXACT.scaleb(big.value, big.scale))),
    movePointRight=_point_moved,
    movePointLeft=lambda big, places: _point_moved(big, -places),
    scaleByPowerOfTen=lambda big, places: BigDecimal(_EXACT.scaleb(big.value, places)),
    stripTrailingZeros=lambda big: BigDecimal(_EXACT.normalize(big.value)),
    toBigInteger=lambda big: BigInteger(int(big.value)),
    toBigIntegerExact=lambda big: BigInteger(int(_rescaled(big.value, 0).value)),
    toPlainString=lambda big: format(big.value, "f"),
    toEngineeringString=lambda big: big.value.to_eng_string(),
)
