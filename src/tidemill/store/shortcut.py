"""Running short work on the event loop, where that takes less time than handing it to a thread would."""

import resource
import time

ON_LOOP_SECONDS = 0.001
STALL_SECONDS = 0.01
# After work that was not short, threads take over for this many times as long as it took.
PENALTY = 20


class Shortcut:
    """Closes when work on it stalls or waits for the disk, so that such takes under 5% of the loop's time.

    A shorter delay with no disk read is a wait for the GIL, which a thread would have more of.
    """

    def __init__(self, *, exists: bool) -> None:
        self._opens_at = 0.0 if exists else float("inf")
        self._entered = 0.0
        self._disk_reads = 0

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._opens_at

    def __enter__(self) -> None:
        self._entered = time.monotonic()

    def __exit__(self, *_: object) -> None:
        if (seconds := time.monotonic() - self._entered) <= ON_LOOP_SECONDS:
            return
        reads_before, self._disk_reads = self._disk_reads, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        if self._disk_reads > reads_before or seconds > STALL_SECONDS:
            self._opens_at = self._entered + seconds * PENALTY
