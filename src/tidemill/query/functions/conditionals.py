"""Functions that choose among their arguments."""

import math
from collections.abc import Callable

from tidemill.query.functions.aggregates import AGGREGATES
from tidemill.query.functions.arithmetic import double
from tidemill.query.functions.operators import equals, is_valued
from tidemill.query.functions.table import Anything, Valued, scalar
from tidemill.values.collation import MISSING, equal
from tidemill.values.json import Json


def _first(is_wanted: Callable[[Json], bool], *names: str) -> None:
    @scalar(*names)
    def first_wanted(first: Anything, second: Anything, *more: Anything) -> Anything:
        return next(filter(is_wanted, (first, second, *more)), None)


_first(lambda value: value is not MISSING, "ifmissing", "if_missing")
_first(lambda value: value is not None, "ifnull", "if_null")
_first(is_valued, "ifmissingornull", "if_missing_or_null", "coalesce")


def _first_number(is_skipped: Callable[[float], bool], *names: str) -> None:
    @scalar(*names)
    def first_number(first: Anything, second: Anything, *more: Anything) -> Anything:
        values = (first, second, *more)
        for value in values:
            if value is not MISSING and type(value) not in (int, float):
                return None
            if value is not MISSING and not is_skipped(double(value)):
                return value
        return MISSING if MISSING in values else None


_first_number(math.isinf, "ifinf", "if_inf")
_first_number(math.isnan, "ifnan", "if_nan")
_first_number(lambda number: not math.isfinite(number), "ifnanorinf", "if_nan_or_inf")


def _if_equal(stand_in: Json, *names: str) -> None:
    @scalar(*names)
    def if_equal(value: Valued, other: Valued) -> Anything:
        same = equals(value, other)
        return stand_in if same is True else value if same is False else same


_if_equal(MISSING, "missingif", "missing_if")
_if_equal(None, "nullif", "null_if")
_if_equal(math.nan, "nanif", "nan_if")
_if_equal(math.inf, "posinfif", "posinf_if")
_if_equal(-math.inf, "neginfif", "neginf_if")


@scalar("nvl")
def value_or(value: Anything, otherwise: Anything) -> Anything:
    return value if is_valued(value) else otherwise


@scalar("nvl2")
def if_valued(value: Anything, then: Anything, otherwise: Anything) -> Anything:
    return then if is_valued(value) else otherwise


@scalar("decode")
def decode(value: Anything, search: Anything, result: Anything, *more: Anything) -> Anything:
    for candidate, outcome in zip((search, *more[::2]), (result, *more[1::2]), strict=False):
        if equal(value, candidate):
            return outcome
    return more[-1] if len(more) % 2 else None


@scalar("greatest")
def greatest(first: Anything, second: Anything, *more: Anything) -> Anything:
    return AGGREGATES["max"].of([first, second, *more])


@scalar("least")
def least(first: Anything, second: Anything, *more: Anything) -> Anything:
    return AGGREGATES["min"].of([first, second, *more])
