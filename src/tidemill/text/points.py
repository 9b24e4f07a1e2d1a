"""A numeric column's values in order, so that a range is counted without visiting its documents."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Past so many changes it is quicker to sort the column again than to carry them along.
MAX_CHANGES = 500_000

Integers: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class Points:
    """Each array is sorted. The large one is in a temporary file, and later states share it."""

    first: Integers
    added: Integers
    removed: Integers

    @staticmethod
    def of(batches: Iterable[list[int]]) -> "Points":
        """Raises OSError."""
        none = np.empty(0, np.int64)
        with tempfile.TemporaryFile() as file:
            size = sum(file.write(np.array(batch, np.int64).tobytes()) for batch in batches)
            file.flush()
            values = np.asarray(np.memmap(file, np.int64)) if size else none
        values.sort()
        return Points(values, none, none)

    def changed(self, added: list[int], removed: list[int]) -> "Points | None":
        if len(self.added) + len(self.removed) + len(added) + len(removed) > MAX_CHANGES:
            return None
        return Points(self.first, _with(self.added, added), _with(self.removed, removed))

    def steps(self, low: int, high: int, step: int, most: int) -> dict[int, int] | None:
        """As `Matches.steps`, of the values from `low` to `high`. None past `most` steps."""
        ends = [int(values[end]) for values in (self.first, self.added) if len(values) for end in (0, -1)]
        if not ends or (low := max(low, min(ends))) > (high := min(high, max(ends))):
            return {}
        if (high - low) // step >= most:
            return None
        starts = range(low - low % step, high + 1, step)
        lasts = np.array([*range(starts.start + step - 1, high, step), high], np.int64)
        counts = np.diff(self._ranks(lasts, "right"), prepend=self._ranks(np.array([low], np.int64), "left"))
        return dict(filter(itemgetter(1), zip(starts, counts.tolist(), strict=True)))

    def _ranks(self, bounds: Integers, side: Literal["left", "right"]) -> Integers:
        first, added, removed = (
            each.searchsorted(bounds, side) for each in (self.first, self.added, self.removed)
        )
        return first + added - removed


def _with(values: Integers, more: list[int]) -> Integers:
    if not more:
        return values
    ordered = np.sort(np.array(more, np.int64))
    return np.insert(values, values.searchsorted(ordered), ordered)
