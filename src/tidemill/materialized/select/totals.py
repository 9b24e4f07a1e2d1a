"""A count and sum that values can join and leave. It is exact, so it never drifts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.query.functions.aggregates import numbers_in
from tidemill.query.functions.arithmetic import double, narrow
from tidemill.query.functions.table import Number
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

TOTALLED = ("count", "countn", "sum", "avg", "mean")

_SCALE_BITS = 1074  # every double is a whole number of 2**-1074
_EXACT_DOUBLES = 2**53


@dataclass(slots=True)
class Total:
    valued: int = 0
    numbers: int = 0
    whole: int = 0
    doubles: int = 0
    scaled: int = 0  # the finite doubles' sum, times 2**_SCALE_BITS
    above: int = 0  # how many are infinite. NaN counts on both sides.
    below: int = 0

    def add(self, values: Sequence[Json], weight: int) -> None:
        numbers = numbers_in(values)
        self.numbers += weight * len(numbers)
        if numbers is values:
            self.valued += weight * len(values)
        else:
            self.valued += weight * len([None for v in values if v is not None and v is not MISSING])
        whole = [number for number in numbers if type(number) is int]
        self.whole += weight * sum(whole)
        if len(whole) < len(numbers):
            for number in numbers:
                if type(number) is float:
                    self._add_double(number, weight)

    def _add_double(self, number: float, weight: int) -> None:
        # 1.0 may leave as 1, since equal values are kept only once.
        if number.is_integer() and abs(number) < _EXACT_DOUBLES:
            self.whole += weight * int(number)
        elif math.isfinite(number):
            numerator, denominator = number.as_integer_ratio()
            self.doubles += weight
            self.scaled += weight * ((numerator << _SCALE_BITS) // denominator)
        else:
            if number != -math.inf:
                self.above += weight
            if number != math.inf:
                self.below += weight

    def result(self, aggregate: str) -> Json:
        if aggregate in ("count", "countn"):
            return self.valued if aggregate == "count" else self.numbers
        if not self.numbers:
            return None
        return self._sum() if aggregate == "sum" else double(self._sum()) / self.numbers

    def _sum(self) -> Number:
        if self.above and self.below:
            return math.nan
        if self.above or self.below:
            return math.inf if self.above else -math.inf
        if not self.doubles and not self.scaled:
            return narrow(self.whole)
        exact = self.scaled + (self.whole << _SCALE_BITS)
        try:
            return exact / (1 << _SCALE_BITS)
        except OverflowError:
            return math.inf if exact > 0 else -math.inf

    def fields(self) -> list[int]:
        return [self.valued, self.numbers, self.whole, self.doubles, self.scaled, self.above, self.below]
