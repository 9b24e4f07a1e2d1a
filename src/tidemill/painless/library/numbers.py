"""`Math` and the boxed numbers."""

import math
import random
import re
import struct
from collections.abc import Callable
from typing import Any

from tidemill.painless.exceptions import Thrown, cannot
from tidemill.painless.java.values import (
    INT_MAX,
    INT_MIN,
    LONG_MAX,
    LONG_MIN,
    Long,
    parse_double,
    parse_integer,
    to_float32,
    to_text,
)
from tidemill.painless.library.registry import Function, define_methods, define_type
from tidemill.painless.operators import DOUBLE, INT, LONG, TO_RANK, number, to_whole, truth, wrap

_ENCODED = re.compile(r"([+-]?)(0[xX]|#|0(?=.)|)(.*)", re.DOTALL)
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_SAME_IN_PYTHON = (
    "floor",
    "sqrt",
    "cbrt",
    "exp",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "cosh",
    "tanh",
    "expm1",
    "ulp",
)
_as_double = TO_RANK[DOUBLE]


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def sign_of_difference(left: Any, right: Any) -> int:
    """NaN comes after every other number, as in Java's `compare`."""
    return int(left > right) - int(left < right) or _is_nan(left) - _is_nan(right)


def _parsed(parse: Callable[..., Any], text: Any, *arguments: int) -> Any:
    if text is not None and not isinstance(text, str):
        raise cannot("parse {}, which is not a string", text)
    try:
        return parse(to_text(text), *arguments)
    except ValueError as error:
        raise Thrown("NumberFormatException", str(error)) from None


def _decode(text: str, bits: int) -> int:
    sign, prefix, digits = _ENCODED.findall(text)[0]
    return parse_integer(sign + digits, bits, {"": 10, "0": 8}.get(prefix, 16))


def in_radix(value: int, radix: int) -> str:
    radix = radix if 2 <= radix <= len(_DIGITS) else 10
    rest, digits = abs(value), ""
    while rest:
        rest, digit = divmod(rest, radix)
        digits = _DIGITS[digit] + digits
    return ("-" if value < 0 else "") + (digits or "0")


def _define_whole(name: str, short_name: str, bits: int, lowest: int, highest: int) -> None:
    box = TO_RANK[LONG if bits == 64 else INT]

    def parse(text: Any, radix: int = 10) -> Any:
        return box(_parsed(parse_integer, text, bits, radix))

    def parse_unsigned(text: Any, radix: int = 10) -> Any:
        if (value := _parsed(parse_integer, text, bits + 1, radix)) < 0:
            raise Thrown("NumberFormatException", f"Illegal leading minus sign on unsigned string {text}")
        return box(value)

    def unsigned(value: Any) -> int:
        return to_whole(value, bits) % (1 << bits)

    def signed(value: int) -> Any:
        return box(wrap(value, bits))

    def rotated(value: Any, by: int) -> Any:
        return signed(unsigned(value) << by % bits | unsigned(value) >> -by % bits)

    define_type(
        name,
        MIN_VALUE=box(lowest),
        MAX_VALUE=box(highest),
        **{f"parse{short_name}": parse, f"parseUnsigned{short_name}": parse_unsigned},
        valueOf=lambda value, radix=10: parse(value, radix) if isinstance(value, str) else box(value),
        decode=lambda text: box(_parsed(_decode, text, bits)),
        toString=lambda value, radix=10: in_radix(box(value), radix),
        toUnsignedString=lambda value, radix=10: in_radix(unsigned(value), radix),
        toHexString=lambda value: in_radix(unsigned(value), 16),
        toOctalString=lambda value: in_radix(unsigned(value), 8),
        toBinaryString=lambda value: in_radix(unsigned(value), 2),
        bitCount=lambda value: unsigned(value).bit_count(),
        signum=lambda value: sign_of_difference(box(value), 0),
        SIZE=bits,
        BYTES=bits // 8,
        toUnsignedInt=unsigned,
        toUnsignedLong=lambda value: Long(unsigned(value)),
        compareUnsigned=lambda left, right: sign_of_difference(unsigned(left), unsigned(right)),
        divideUnsigned=lambda left, right: signed(unsigned(left) // unsigned(right)),
        remainderUnsigned=lambda left, right: signed(unsigned(left) % unsigned(right)),
        highestOneBit=lambda value: signed(1 << unsigned(value).bit_length() >> 1),
        lowestOneBit=lambda value: signed(unsigned(value) & -unsigned(value)),
        numberOfLeadingZeros=lambda value: bits - unsigned(value).bit_length(),
        numberOfTrailingZeros=lambda value: (
            (unsigned(value) - 1) & ~unsigned(value) & (1 << bits) - 1
        ).bit_count(),
        reverse=lambda value: signed(int(f"{unsigned(value):0{bits}b}"[::-1], 2)),
        reverseBytes=lambda value: signed(int.from_bytes(unsigned(value).to_bytes(bits // 8), "little")),
        rotateLeft=rotated,
        rotateRight=lambda value, by: rotated(value, -by),
        **_shared_statics(box),
    )


def _shared_statics(box: Function) -> dict[str, Function]:
    def extreme(pick: Function) -> Function:
        # Python's keep a NaN only if it comes first.
        return lambda left, right: box(right) if _is_nan(right) else pick(box(left), box(right))

    return {
        "compare": lambda left, right: sign_of_difference(box(left), box(right)),
        "max": extreme(max),
        "min": extreme(min),
        "sum": lambda left, right: box(box(left) + box(right)),
    }


def _define_real(name: str, box: Function, smallest: float, largest: float) -> None:
    def parse(text: Any) -> Any:
        return box(_parsed(parse_double, text))

    define_type(
        name,
        MIN_VALUE=box(smallest),
        MAX_VALUE=box(largest),
        NaN=box(math.nan),
        POSITIVE_INFINITY=box(math.inf),
        NEGATIVE_INFINITY=box(-math.inf),
        **{f"parse{name}": parse},
        valueOf=lambda value: parse(value) if isinstance(value, str) else box(value),
        toString=lambda value: to_text(box(value)),
        isNaN=lambda value: math.isnan(number(value)),
        isInfinite=lambda value: math.isinf(number(value)),
        isFinite=lambda value: math.isfinite(number(value)),
        **_shared_statics(box),
    )


def _real_function(function: Callable[[float], float], at_zero: float | None = None) -> Function:
    """Java answers NaN or infinity where Python raises."""

    def apply(value: Any) -> float:
        value = _as_double(value)
        try:
            return float(function(value)) if value or at_zero is None else at_zero
        except OverflowError:
            return value if math.isinf(value) else math.inf
        except ValueError:
            return math.nan

    return apply


def _power(base: Any, exponent: Any) -> float:
    base, exponent = _as_double(base), _as_double(exponent)
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 else math.inf
    except ValueError:
        return math.nan if base else math.inf


def _round(value: Any) -> Long:
    value = _as_double(value)
    if math.isfinite(value):
        below = math.floor(value)
        nearest = below + 1 if value - below >= 0.5 else below
        if LONG_MIN <= nearest <= LONG_MAX:
            return Long(nearest)
    return Long(to_whole(value, 64))


_define_whole("Integer", "Int", 32, INT_MIN, INT_MAX)
_define_whole("Long", "Long", 64, LONG_MIN, LONG_MAX)
_define_whole("Short", "Short", 16, -(2**15), 2**15 - 1)
_define_whole("Byte", "Byte", 8, -128, 127)
_define_real("Double", _as_double, 5e-324, 1.7976931348623157e308)
_define_real("Float", lambda value: to_float32(number(value)), 1.4e-45, 3.4028235e38)
define_type(
    "Boolean",
    TRUE=True,
    FALSE=False,
    parseBoolean=lambda text: to_text(text).lower() == "true",
    valueOf=lambda value: to_text(value).lower() == "true",
    toString=lambda value: to_text(value),
    compare=sign_of_difference,
    logicalAnd=lambda left, right: truth(left) & truth(right),
    logicalOr=lambda left, right: truth(left) | truth(right),
    logicalXor=lambda left, right: truth(left) ^ truth(right),
)
define_type(
    "Double",
    **dict.fromkeys(
        ("doubleToLongBits", "doubleToRawLongBits"),
        lambda value: Long(struct.unpack("q", struct.pack("d", value))[0]),
    ),
    longBitsToDouble=lambda bits: struct.unpack("d", struct.pack("q", to_whole(bits, 64)))[0],
)
define_type(
    "Float",
    **dict.fromkeys(
        ("floatToIntBits", "floatToRawIntBits"), lambda value: struct.unpack("i", struct.pack("f", value))[0]
    ),
    intBitsToFloat=lambda bits: to_float32(struct.unpack("f", struct.pack("i", to_whole(bits, 32)))[0]),
)
define_type(
    "Math StrictMath",
    PI=math.pi,
    E=math.e,
    **{name: _real_function(getattr(math, name)) for name in _SAME_IN_PYTHON},
    ceil=_real_function(lambda value: math.copysign(math.ceil(value), value)),
    abs=_real_function(abs),
    rint=_real_function(round),
    log=_real_function(math.log, -math.inf),
    log10=_real_function(math.log10, -math.inf),
    toRadians=_real_function(math.radians),
    toDegrees=_real_function(math.degrees),
    signum=_real_function(lambda value: value if math.isnan(value) else sign_of_difference(value, 0)),
    max=_shared_statics(_as_double)["max"],
    min=_shared_statics(_as_double)["min"],
    atan2=lambda y, x: math.atan2(number(y), number(x)),
    hypot=lambda x, y: math.hypot(number(x), number(y)),
    pow=_power,
    sinh=lambda value: math.copysign(_real_function(math.sinh)(value), number(value)),
    log1p=lambda value: -math.inf if value == -1 else _real_function(math.log1p)(value),
    copySign=lambda value, sign: math.copysign(number(value), number(sign)),
    IEEEremainder=lambda x, y: math.remainder(number(x), number(y)) if y and math.isfinite(x) else math.nan,
    nextAfter=lambda value, toward: math.nextafter(number(value), number(toward)),
    nextUp=lambda value: math.nextafter(number(value), math.inf),
    nextDown=lambda value: math.nextafter(number(value), -math.inf),
    scalb=lambda value, exponent: number(value) * _power(2, exponent),
    round=_round,
    random=lambda: random.random(),
)
define_methods(
    int,
    float,
    byteValue=lambda value: to_whole(value, 8),
    shortValue=lambda value: to_whole(value, 16),
    intValue=TO_RANK[INT],
    longValue=TO_RANK[LONG],
    floatValue=lambda value: to_float32(value),
    doubleValue=_as_double,
    compareTo=lambda left, right: sign_of_difference(left, number(right)),
)
define_methods(float, isNaN=lambda value: math.isnan(value), isInfinite=lambda value: math.isinf(value))
define_methods(bool, booleanValue=lambda value: value, compareTo=sign_of_difference)
