"""Operators that look at one row at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from tidemill.query.compiler.kernels import Kernel, Scalar
from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.operators.base import Results, Rows, Step, batched, paced
from tidemill.query.run import Frame
from tidemill.values.collation import MISSING
from tidemill.values.json import Json


def elements_of(value: Json) -> list[Json]:
    """The rows that a value gives as a FROM term."""
    return value if type(value) is list else [] if value is MISSING else [value]


@dataclass(eq=False)
class OneRow(Rows):
    layout: Layout = ()

    def rows(self, frame: Frame) -> Iterator[Batch]:
        yield [()]


@dataclass(eq=False)
class Elements(Results):
    of: Scalar

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        yield from batched(elements_of(self.of.evaluate(frame)), frame)


@dataclass(eq=False)
class Alias(Rows):
    """Makes finished values the rows of another query."""

    layout: Layout
    child: Results

    def rows(self, frame: Frame) -> Iterator[Batch]:
        for values in self.child.results(frame):
            yield list(zip(values))


@dataclass(eq=False)
class Filter(Rows):
    layout: Layout
    condition: Kernel
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        yield from filter(None, map(self.condition.bind(frame), self.child.rows(frame)))


@dataclass(eq=False)
class Let(Rows):
    layout: Layout
    value: Kernel
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        for batch, [values] in paced([self.value.bind(frame)], self.child.rows(frame), frame):
            yield [(*row, value) for row, value in zip(batch, values, strict=True)]


@dataclass(eq=False)
class Slice(Step):
    """OFFSET and LIMIT."""

    offset: Scalar | None
    limit: Scalar | None

    def bounds(self, frame: Frame) -> tuple[int, int | None]:
        start = _count(self.offset, "OFFSET", frame) if self.offset else 0
        return start, start + _count(self.limit, "LIMIT", frame) if self.limit else None


def _count(clause: Scalar, name: str, frame: Frame) -> int:
    value = clause.evaluate(frame)
    if type(value) is not int and not (type(value) is float and value.is_integer()):
        raise QueryError(Code.INVALID_VALUE, f"Invalid {name} value: it must be a whole number.")
    return max(int(value), 0)


@dataclass(eq=False)
class Limit(Rows):
    layout: Layout
    slice: Slice
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        batches, (start, stop), seen = self.child.rows(frame), self.slice.bounds(frame), 0
        while (stop is None or max(seen, start) < stop) and (batch := next(batches, None)) is not None:
            if wanted := batch[max(start - seen, 0) : None if stop is None else stop - seen]:
                yield wanted
            seen += len(batch)
