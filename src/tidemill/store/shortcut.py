"""Running brief work on the event loop, where that takes less time than handing it to a thread would."""

import resource
import time

BRIEF_SECONDS = 0.001
STALL_SECONDS = 0.025
# After work that was not brief, threads take over for this many times as long as it took.
PENALTY = 20


class Shortcut:
    """Closes when work on it is long or waits for the disk, so that such takes under 5% of the loop's time.

    Waiting for the GIL does not close it, short of a stall: a thread would wait for it more often.
    """

    def __init__(self, *, exists: bool) -> None:
        self._opens_at = 0.0 if exists else float("inf")
        self._entered = self._cpu_entered = 0.0
        self._disk_reads = 0

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._opens_at

    def __enter__(self) -> None:
        self._entered, self._cpu_entered = time.monotonic(), time.thread_time()

    def __exit__(self, *_: object) -> None:
        if (seconds := time.monotonic() - self._entered) <= BRIEF_SECONDS:
            return
        reads_before, self._disk_reads = self._disk_reads, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        was_busy = time.thread_time() - self._cpu_entered > BRIEF_SECONDS
        if was_busy or self._disk_reads > reads_before or seconds > STALL_SECONDS:
            self._opens_at = self._entered + seconds * PENALTY
