"""Aggregates as SQL++ defines them. `over` is empty for a group, or else a window's OVER clause."""

import math

from tidemill.columns import values
from tidemill.columns.arithmetic import nearest_double, number
from tidemill.columns.schema import Unsupported
from tidemill.columns.values import EXACT_IN_DOUBLE, NUMBERS, VALUED, Value, first_of, when

MOST_ROWS = 2**40
_EXACTLY_SUMMED_BITS = 26


def aggregate(name: str, value: Value, distinct: bool, over: str = "") -> Value:
    match name:
        case "count":
            return number({"integer": _count(value, distinct, over)}, MOST_ROWS)
        case "countn":
            return aggregate("count", value.only(*NUMBERS), distinct, over)
        case "min" | "max":
            return values.or_null(_extreme(name, value.legible().only(*VALUED), over))
        case "sum":
            return values.or_null(_sum(value.only(*NUMBERS), distinct, over))
        case "avg" | "mean":
            numbers = value.only(*NUMBERS)
            mean = f"({_sum(numbers, distinct, over).double} / {_count(numbers, distinct, over)})"
            return values.or_null(number({"float": mean}, value.largest))
    raise Unsupported(f"the aggregate {name}")


def _count(value: Value, distinct: bool, over: str) -> str:
    if distinct:
        counted = []
        for name in value.types:
            key, *digits = values.keys_of_type(name, value)
            whole_key = when(f"{key} IS NOT NULL", f"row({key}, {digits[0]})") if digits else key
            counted.append(f"DISTINCT {whole_key}")
    else:
        counted = list(value.only(*VALUED).parts.values())
    return f"({' + '.join(f'count({each}){over}' for each in counted or ['NULL'])})"


def _extreme(name: str, value: Value, over: str) -> Value:
    """The best of each kind, and then the best of those."""
    best = [
        value.with_parts(
            {kind: f"({name}({sql}::BIGNUM){over})::VARCHAR" if kind == "huge" else f"({name}({sql}){over})"}
        )
        for kind, sql in value.parts.items()
    ]

    def beats(operator: str, rival: Value, candidate: Value) -> str:
        low, high = (rival, candidate) if name == "min" else (candidate, rival)
        return values.truth(values.compared(operator, low, high))

    parts = {}
    for position, candidate in enumerate(best):
        beaten = [beats("<=", rival, candidate) for rival in best[:position]]
        beaten += [beats("<", rival, candidate) for rival in best[position + 1 :]]
        [(kind, sql)] = candidate.parts.items()
        parts[kind] = when(f"{values.any_of(beaten)} IS NOT TRUE", sql) if beaten else sql
    return value.with_parts(parts)


def _sum(numbers: Value, distinct: bool, over: str) -> Value:
    if distinct and numbers.parts.keys() - {"integer"}:
        raise Unsupported("DISTINCT in a sum of doubles")
    largest = numbers.largest * MOST_ROWS
    whole = f"(sum({'DISTINCT ' if distinct else ''}{numbers.sql('integer')}){over})"
    if "huge" in numbers.parts:
        huge = f"(sum({numbers.parts['huge']}::BIGNUM){over})"
        whole = f"coalesce({whole}::VARCHAR::BIGNUM + {huge}, {whole}::VARCHAR::BIGNUM, {huge})::VARCHAR"
    parts, floats = {}, []
    if numbers.parts.keys() - {"float"}:
        if numbers.largest < 2**32:
            parts["integer"] = f"{whole}::BIGINT"  # Past two billion rows this could fail, but not be wrong.
        else:
            parts["integer"] = f"TRY_CAST({whole} AS BIGINT)"
            floats.append(when(f"{parts['integer']} IS NULL", nearest_double(whole)))
    if "float" in numbers.parts:
        if numbers.largest < EXACT_IN_DOUBLE:
            total = _sum_of_doubles(numbers.double, numbers.largest, over)
        else:
            total = _sum_of_doubles(numbers.parts["float"], numbers.largest, over)
            total = f"({total} + coalesce({nearest_double(whole)}, 0))"
        if parts:
            has_floats = f"count({numbers.parts['float']}){over} > 0"
            parts["integer"], total = when(f"NOT {has_floats}", parts["integer"]), when(has_floats, total)
        floats.insert(0, total)
    return number(parts | ({"float": first_of(floats, "DOUBLE")} if floats else {}), largest)


def _sum_of_doubles(sql: str, largest: float, over: str) -> str:
    """Adding and taking away a large number splits off each value's upper bits, and those add up exactly.

    So the total is in effect rounded once, whatever the order in which threads add.
    """
    shift = f"{math.ldexp(1.5, math.frexp(number({}, largest).largest)[1] + _EXACTLY_SUMMED_BITS):.17e}"
    upper = f"(({sql} + {shift}) - {shift})"
    return f"(sum({upper}){over} + fsum({sql} - {upper}){over})"
