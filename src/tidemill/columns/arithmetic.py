"""Arithmetic as SQL++ does it: integers are exact until they overflow into doubles."""

from tidemill.columns.schema import Unsupported
from tidemill.columns.values import NUMBERS, Value, first_of, propagated, when

NO_OVERFLOW = 2**62
"""Magnitudes are tracked in doubles, so this leaves room for their rounding."""
FINITE = 1e280
_CANCELS_HUGE = 1e17


def number(parts: dict[str, str], largest: float) -> Value:
    if largest > FINITE:
        raise Unsupported("a result may be infinite")
    return Value(parts, largest)


def _require_finite(*operands: Value) -> None:
    if any(each.largest > FINITE for each in operands):
        raise Unsupported("an integer may be beyond every double")


def combined(operator: str, left: Value, right: Value) -> Value:
    """`+`, `-` or `*`."""
    _require_finite(left, right)
    largest = left.largest * right.largest if operator == "*" else left.largest + right.largest
    kinds = left.only(*NUMBERS).parts.keys() | right.only(*NUMBERS).parts.keys()
    if "huge" in kinds and operator != "*" and min(left.largest, right.largest) > _CANCELS_HUGE:
        raise Unsupported("integers beyond 64 bits may cancel out")
    parts, floats = {}, []
    if "integer" in left.parts and "integer" in right.parts:
        a, b = left.parts["integer"], right.parts["integer"]
        parts["integer"] = f"({a} {operator} {b})"
        if largest >= NO_OVERFLOW:
            parts["integer"] = f"TRY{parts['integer']}"
            floats.append(nearest_double(f"({a}::HUGEINT {operator} {b})"))
    if kinds - {"integer"}:
        floats.append(f"({left.double} {operator} {right.double})")
    if floats:
        otherwise = first_of(floats, "DOUBLE")
        parts["float"] = when(f"{parts['integer']} IS NULL", otherwise) if parts else otherwise
    return propagated(number(parts, largest), left, right, takes=NUMBERS)


def nearest_double(integer: str) -> str:
    """By way of text, since DuckDB's own cast of a wide integer rounds twice."""
    return f"{integer}::VARCHAR::DOUBLE"


def quotient(dividend: Value, divisor: Value, least_divisor: float) -> Value:
    """For a divisor whose magnitude is never below the least, which is not zero."""
    _require_finite(dividend)
    result = number({"float": f"({dividend.double} / {divisor.double})"}, dividend.largest / least_divisor)
    return propagated(result, dividend, divisor, takes=NUMBERS)


def whole_quotient(dividend: Value, divisor: Value) -> Value:
    """For a divisor that is a positive integer."""
    if dividend.parts.keys() & {"float", "huge"}:
        raise Unsupported("integer division of other numbers")
    sql = f"({dividend.sql('integer')} // {divisor.sql('integer')})"
    return propagated(number({"integer": sql}, dividend.largest), dividend, takes=NUMBERS)


def remainder(dividend: Value, divisor: Value) -> Value:
    """For a divisor that is a positive integer."""
    if "huge" in dividend.parts:
        raise Unsupported("the remainder of an integer beyond 64 bits")
    parts = {
        kind: f"({sql} % {divisor.sql('integer')})" for kind, sql in dividend.only(*NUMBERS).parts.items()
    }
    return propagated(number(parts, divisor.largest), dividend, takes=NUMBERS)


def rounded(function: str, value: Value) -> Value:
    """`floor` or `ceil`."""
    parts = dict(value.only(*NUMBERS).parts)
    if sql := parts.pop("float", None):
        whole = f"{function}({sql})::BIGINT"
        if value.largest >= NO_OVERFLOW:
            whole, parts["float"] = when(f"abs({sql}) < {2**63}", whole), when(f"abs({sql}) >= {2**63}", sql)
        parts["integer"] = f"coalesce({parts['integer']}, {whole})" if "integer" in parts else whole
    return propagated(Value(parts, value.largest + 1), value, takes=NUMBERS)
