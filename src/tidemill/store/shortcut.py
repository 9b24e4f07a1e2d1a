"""Running brief work on the event loop, where that takes less time than handing it to a thread would."""

import time

BRIEF_SECONDS = 0.001
# After work that was not brief, threads take over for this many times as long as it took.
PENALTY = 20


class Shortcut:
    """Closes when a read has had to wait, as for the disk. Waits thus take under 5% of the loop's time."""

    def __init__(self, *, exists: bool) -> None:
        self._opens_at = 0.0 if exists else float("inf")
        self._entered = 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._opens_at

    def __enter__(self) -> None:
        self._entered = time.monotonic()

    def __exit__(self, *_: object) -> None:
        if (seconds := time.monotonic() - self._entered) > BRIEF_SECONDS:
            self._opens_at = self._entered + seconds * PENALTY
