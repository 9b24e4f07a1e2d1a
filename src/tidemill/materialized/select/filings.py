"""How a reference's rows are filed, so that a value finds them and a changed row finds its values.

A row's *span* is the sortable keys of its bounds: the `near` one that files it, and perhaps a `far` one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from tidemill.indexes import Range
from tidemill.indexes.runs import EVERYTHING, disjoint
from tidemill.materialized.entries import Entries, under
from tidemill.materialized.select.values import pack, unpack
from tidemill.query.compiler.layout import Row
from tidemill.query.compiler.support import probe_key
from tidemill.query.functions.arithmetic import double
from tidemill.query.functions.table import NUMBERS
from tidemill.store import after_prefix
from tidemill.store.interface import Entry
from tidemill.values import sortable
from tidemill.values.collation import MISSING
from tidemill.values.json import Json

Span = tuple[bytes, bytes | None]

# Ranges are filed in levels by their width, each level's up to 2**LEVEL_BITS times as wide as the last's.
LEVEL_BITS = 3
_UNIT_LEVEL, _UNBOUNDED_LEVEL = 20, 200


@dataclass(eq=False)
class Filing(ABC):
    prefix: bytes

    @abstractmethod
    def entries(self, keys: list[str], bounds: list[list[Json]], rows: list[Row]) -> Iterator[Entry]:
        """For the documents with these keys, each with its bounds and its row."""

    @abstractmethod
    def find(self, probes: dict[bytes, Json], entries: Entries) -> Iterator[tuple[bytes, Row]]: ...

    def can_match(self, value: Json) -> bool:
        return probe_key(value) is not None

    def span(self, bounds: list[Json]) -> Span:
        return sortable.encode(bounds[0]), None

    def reach(self, spans: Iterable[Span], entries: Entries, changed: Collection[bytes]) -> list[Range]:
        """The sortable keys of all values that may find these rows, before or after some entries changed."""
        return disjoint(under(near) for near, _ in spans)


class ByKey(Filing):
    """For a join on META().id. It has no entries of its own, and shares the prefix of the documents."""

    def entries(self, keys: list[str], bounds: list[list[Json]], rows: list[Row]) -> Iterator[Entry]:
        return iter(())

    def find(self, probes: dict[bytes, Json], entries: Entries) -> Iterator[tuple[bytes, Row]]:
        start = len(self.prefix)
        for key, row in entries.get([self.prefix + probe for probe in probes]).items():
            yield key[start:], tuple(unpack(row))


class ByValue(Filing):
    def entries(self, keys: list[str], bounds: list[list[Json]], rows: list[Row]) -> Iterator[Entry]:
        values = sortable.encode_all([each[0] for each in bounds])
        for key, value, row in zip(keys, values, rows, strict=True):
            yield self.prefix + value + key.encode(), pack(row)

    def find(self, probes: dict[bytes, Json], entries: Entries) -> Iterator[tuple[bytes, Row]]:
        ordered = sorted(probes)
        for number, _, row in entries.within([under(self.prefix + probe) for probe in ordered]):
            yield ordered[number], tuple(unpack(row))

    def witnesses(self, spans: Iterable[Span], entries: Entries, changed: Collection[bytes]) -> list[bytes]:
        """For each value, an entry that has not changed, if there is one."""
        found: list[bytes] = []
        for near, _ in spans:
            keys = (key for key, _ in entries.between(*under(self.prefix + near)))
            found += islice((key for key in keys if key not in changed), 1)
        return found


@dataclass(eq=False)
class ByRange(Filing):
    """Finds the rows with near <= value, and value <= far if they have that bound.

    A search goes back from the value in each level, and stops where the level's rows are too narrow to reach.
    """

    is_mirrored: bool  # near >= value >= far. The keys are inverted, so that the same code serves.
    excludes_near: bool
    excludes_far: bool
    nearest_only: bool

    def can_match(self, value: Json) -> bool:
        """An array or object that holds a null equals nothing, but has its place in the order."""
        return value is not None and value is not MISSING

    def span(self, bounds: list[Json]) -> Span:
        return self._key(bounds[0]), self._key(bounds[1]) if len(bounds) > 1 else None

    def entries(self, keys: list[str], bounds: list[list[Json]], rows: list[Row]) -> Iterator[Entry]:
        for key, own, row in zip(keys, bounds, rows, strict=True):
            near, far = self.span(own)
            yield self.prefix + bytes([_level(own)]) + near + key.encode(), pack((near, far, row))

    def find(self, probes: dict[bytes, Json], entries: Entries) -> Iterator[tuple[bytes, Row]]:
        levels = list(self._levels(entries))
        for probe, value in probes.items():
            runs = [self._covering(level, value, entries) for level in levels]
            if not self.nearest_only:
                yield from ((probe, row) for run in runs for _, row in run)
            elif firsts := [first for run in runs for first in islice(run, 1)]:
                yield probe, max(firsts)[1]

    def reach(self, spans: Iterable[Span], entries: Entries, changed: Collection[bytes]) -> list[Range]:
        reached: list[Span] = []
        for near, far in sorted(spans, key=lambda span: span[0]):
            if far is not None:
                reached.append((near, far))
            elif not reached or (reached[-1][1] or EVERYTHING[1]) <= near:
                reached.append((near, self._next_near(near, entries, changed)))
        if self.is_mirrored:
            invert = sortable.invert
            return disjoint(
                (invert(far) if far else b"", after_prefix(invert(near))) for near, far in reached
            )
        return disjoint((near, after_prefix(far) if far else EVERYTHING[1]) for near, far in reached)

    def _key(self, value: Json) -> bytes:
        return sortable.invert(sortable.encode(value)) if self.is_mirrored else sortable.encode(value)

    def _levels(self, entries: Entries) -> Iterator[int]:
        start, stop = under(self.prefix)
        while entry := next(entries.between(start, stop), None):
            yield (level := entry[0][len(self.prefix)])
            start = self.prefix + bytes([level + 1])

    def _covering(self, level: int, value: Json, entries: Entries) -> Iterator[tuple[bytes, Row]]:
        """Nearest first, each after what orders it."""
        prefix, point = self.prefix + bytes([level]), self._key(value)
        if level == _UNBOUNDED_LEVEL:
            start = prefix
        elif type(value) in NUMBERS:
            start = prefix + self._key(self._farthest(value, level))
        else:
            return
        stop = prefix + point if self.excludes_near else after_prefix(prefix + point)
        for key, packed in entries.between(start, stop, reverse=True):
            _, far, row = unpack(packed)
            if far is None or point < far or (point == far and not self.excludes_far):
                yield key[len(prefix) :], tuple(row)

    def _farthest(self, value: float, level: int) -> float:
        """No row of the level whose near bound is beyond this can reach the value, whatever the rounding."""
        distance = math.ldexp(1.001, (level - _UNIT_LEVEL) * LEVEL_BITS) + 2 * math.ulp(double(value))
        return double(value) + distance if self.is_mirrored else double(value) - distance

    def _next_near(self, near: bytes, entries: Entries, changed: Collection[bytes]) -> bytes | None:
        prefix = self.prefix + bytes([_UNBOUNDED_LEVEL])
        later = entries.between(after_prefix(prefix + near), after_prefix(prefix))
        return next((unpack(packed)[0] for key, packed in later if key not in changed), None)


def _level(bounds: list[Json]) -> int:
    if len(bounds) == 1 or not NUMBERS.issuperset(map(type, bounds)):
        return _UNBOUNDED_LEVEL
    width = abs(double(bounds[1] - bounds[0]))
    if not math.isfinite(width):
        return _UNBOUNDED_LEVEL
    level = _UNIT_LEVEL + math.ceil(math.frexp(width)[1] / LEVEL_BITS)
    return min(max(level, 0), _UNBOUNDED_LEVEL)
