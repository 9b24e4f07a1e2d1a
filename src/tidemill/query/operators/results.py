"""The projection, and the operators that work on finished values."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from tidemill.query.compiler.kernels import Kernel, Scalar
from tidemill.query.compiler.layout import Batch, Layout
from tidemill.query.errors import Code, QueryError
from tidemill.query.functions import functions
from tidemill.query.operators.base import TABLE_ENTRY_BYTES, Results, Rows, Step, batched, paced
from tidemill.query.operators.rows import elements_of
from tidemill.query.operators.spill import Spill, is_too_much
from tidemill.query.run import Frame, Holding
from tidemill.query.syntax.tree import Var
from tidemill.values.collation import MISSING, group_key
from tidemill.values.json import Json

MAX_RECURSION_LEVELS = 10_000
_LISTED_PATH = re.compile(r"(?:`[^`]*+`|[^,\s])++")


@dataclass(eq=False)
class Projector(Step):
    terms: Kernel
    exclude: Kernel | None = None
    star_only: bool = False

    def apply(self, batches: Iterable[Batch], frame: Frame) -> Iterator[list[Json]]:
        exclude = self.exclude and self.exclude.bind(frame)
        for batch, [results] in paced([self.terms.bind(frame)], batches, frame):
            if exclude:
                pairs = zip(results, exclude(batch), strict=True)
                results = [self._without(result, paths) for result, paths in pairs]
            yield results

    def _without(self, result: Json, texts: list[Json]) -> Json:
        """Each text lists paths. After a lone `*`, a path need not start with the only alias."""
        remove = functions()["object_remove_fields"].call
        for text in texts:
            if type(text) is not str and text is not None and text is not MISSING:
                raise QueryError(Code.EVALUATION, "EXCLUDE takes paths, or strings that list paths.")
            for path in _LISTED_PATH.findall(text) if type(text) is str else ():
                before, result = result, remove(result, path)
                if self.star_only and len(result) == 1 and result == before:
                    result = {
                        alias: remove(value, path) if type(value) is dict else value
                        for alias, value in result.items()
                    }
        return result


@dataclass(eq=False)
class Project(Results):
    projector: Projector
    child: Rows

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        return self.projector.apply(self.child.rows(frame), frame)


class _Seen:
    def __init__(self, holding: Holding) -> None:
        self.keys: set[Hashable] = set()
        self._holding = holding

    def fresh(self, values: list[Json], keys: Iterable[Hashable]) -> list[Json]:
        """The values whose keys have not been seen."""
        new: dict[Hashable, Json] = {}
        for key, value in zip(keys, values, strict=True):
            if key not in self.keys:
                new.setdefault(key, value)
        self.keys.update(new)
        self._holding.add(list(new), TABLE_ENTRY_BYTES)
        return list(new.values())


@dataclass(eq=False)
class DistinctRows(Rows):
    """The first row with each key, in their order. Once the keys are many, further rows wait on disk."""

    layout: Layout
    keys: Kernel
    child: Rows

    def rows(self, frame: Frame) -> Iterator[Batch]:
        run, remaining = frame.run, paced([self.keys.bind(frame)], self.child.rows(frame), frame)
        with run.holding() as holding:
            seen, serials = _Seen(holding), count()
            for rows, [keys] in remaining:
                yield seen.fresh(rows, keys)
                if is_too_much(holding.size, run):
                    break
            else:
                return
            with Spill(run) as by_key, Spill(run) as by_arrival:
                for rows, [keys] in remaining:
                    pairs = zip(keys, rows, strict=True)
                    new = [(key, next(serials), row) for key, row in pairs if key not in seen.keys]
                    by_key.keep_by_hash([key for key, _, _ in new], new)
                for partition in by_key.partitions():
                    holding.release()
                    seen = _Seen(holding)
                    for batch in batched(partition, frame):
                        firsts = seen.fresh(batch, [key for key, _, _ in batch])
                        by_arrival.keep([n.to_bytes(8) for _, n, _ in firsts], [row for _, _, row in firsts])
                yield from batched(by_arrival.rows(), frame)


@dataclass(eq=False)
class UnionAll(Results):
    children: list[Results]

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        for child in self.children:
            yield from child.results(frame)


@dataclass(eq=False)
class IntersectAll(Results):
    """Each value on the right pairs off with one equal value on the left."""

    left: Results
    right: Results
    keeps_paired = True

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        with frame.run.holding() as holding:
            unpaired: Counter[Hashable] = Counter()
            for values in self.right.results(frame):
                keys = list(map(group_key, values))
                holding.add([key for key in keys if key not in unpaired], TABLE_ENTRY_BYTES)
                unpaired.update(keys)

            def pair_off(key: Hashable) -> bool:
                if paired := unpaired[key] > 0:
                    unpaired[key] -= 1
                return paired

            for values in self.left.results(frame):
                yield [value for value in values if pair_off(group_key(value)) == self.keeps_paired]


class ExceptAll(IntersectAll):
    keeps_paired = False


@dataclass(eq=False)
class With(Results):
    variable: Var
    value: Scalar
    child: Results

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        with frame.run.holding() as holding:
            value = self.value.evaluate(frame)
            holding.add([value])
            yield from self.child.results(frame.extended([self.variable], [value]))


@dataclass(eq=False)
class Recursion(Results):
    """The rows of a recursive WITH: the anchor's, then the step's on the latest rows until it gives none."""

    variable: Var
    anchor: Scalar
    step: Scalar
    distinct: bool
    cycle: Kernel | None
    options: Scalar | None

    def results(self, frame: Frame) -> Iterator[list[Json]]:
        levels, documents = self._limits(frame)
        with frame.run.holding() as holding:
            seen, visited = _Seen(holding), _Seen(holding)
            latest = elements_of(self.anchor.evaluate(frame))
            for level in range(MAX_RECURSION_LEVELS):
                frame.run.check()
                if self.distinct:
                    latest = seen.fresh(latest, map(group_key, latest))
                if self.cycle:
                    latest = visited.fresh(latest, self.cycle.bind(frame)(zip(latest)))
                if documents is not None:
                    latest = latest[:documents]
                    documents -= len(latest)
                holding.add(latest)
                yield latest
                if not latest or level == levels or documents == 0:
                    return
                latest = elements_of(self.step.evaluate(frame.extended([self.variable], [latest])))
        raise QueryError(
            Code.EVALUATION,
            f"WITH RECURSIVE {self.variable.name} did not end within {MAX_RECURSION_LEVELS:,} levels. "
            'Give it a CYCLE clause or OPTIONS {"levels": n}.',
        )

    def _limits(self, frame: Frame) -> tuple[int | None, int | None]:
        options = self.options.evaluate(frame) if self.options else {}
        if not (
            type(options) is dict
            and options.keys() <= {"levels", "documents"}
            and all(type(limit) is int and limit >= 0 for limit in options.values())
        ):
            raise QueryError(Code.INVALID_VALUE, 'OPTIONS takes "levels" and "documents", as whole numbers.')
        return options.get("levels"), options.get("documents")
