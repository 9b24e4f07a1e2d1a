"""How large a follower's batches are and how many run at once. It does no I/O and reads no clock."""

from tidemill.tuning import BATCH_SECONDS, LARGEST_BATCH_ITEMS, LARGEST_CONTENDED_BATCH_ITEMS
from tidemill.workers import Suspects

FIRST_BATCH = 16
# An application's write waits for the commit under way, so batches whose commits are slow stay smaller.
SLOW_COMMIT_SECONDS = 0.04
LARGEST_SLOW_BATCH = 4096
# On a distant store, round trips alone would use up BATCH_SECONDS and keep batches at one item. There a
# batch may take as long as this many commits do, up to the limit.
COMMITS_PER_BATCH = 4
LONGEST_BATCH_SECONDS = 0.5
TRICKLE_ITEMS = 64
# After a conflict, batches run one at a time for a while, and for longer if conflicts keep coming.
SERIAL_RUN_GROWTH = 4
MOST_REMEMBERED_CONFLICTS = 4


class Pacer:
    def __init__(self, ahead: int) -> None:
        self._ahead = ahead
        self._size = FIRST_BATCH
        self._suspects = Suspects()
        self._serial_batches = 0
        self._conflicts = 0.0  # recent ones; each takes a few windows of clean batches to be forgotten

    @property
    def ahead(self) -> int:
        """How many batches may be computed beyond the one being committed."""
        return 0 if self._serial_batches or self._suspects.batch_size else self._ahead

    def next_size(self, *, contended: bool) -> int:
        if self._suspects.batch_size is not None:
            return self._suspects.batch_size
        return min(self._size, LARGEST_CONTENDED_BATCH_ITEMS) if contended else self._size

    def is_trickle(self, size: int) -> bool:
        """Whether items come so slowly that batches computed ahead would only queue for their commits."""
        return size < min(self._size, TRICKLE_ITEMS)

    def note_conflict(self, size: int) -> None:
        self._size = max(1, size // 2)
        self._conflicts = min(self._conflicts + 1, MOST_REMEMBERED_CONFLICTS)
        self._serial_batches = int(SERIAL_RUN_GROWTH**self._conflicts)

    def note_bad_item(self, size: int) -> None:
        self._suspects.failed(size)

    def note_commit(self, size: int, handled: int, compute_seconds: float, commit_seconds: float) -> None:
        budget = min(max(COMMITS_PER_BATCH * commit_seconds, BATCH_SECONDS), LONGEST_BATCH_SECONDS)
        if compute_seconds > budget or handled < size:
            self._size = max(1, int(handled * budget / max(compute_seconds, budget)))
        elif compute_seconds < budget / 2:
            largest = LARGEST_SLOW_BATCH if commit_seconds > SLOW_COMMIT_SECONDS else LARGEST_BATCH_ITEMS
            grown = size * (2 if self._conflicts else 4)
            self._size = max(self._size, min(grown, largest, LARGEST_BATCH_ITEMS))
        self._suspects.passed(max(handled, 1))
        if self._serial_batches:
            self._serial_batches -= 1
        else:
            self._conflicts = max(0, self._conflicts - 0.5 / (self._ahead + 1))
