"""The server's time, which tests can move, and the CAS values drawn from it."""

import asyncio
import threading
import time
from contextlib import suppress

# Waits are measured on the monotonic clock, so they end often enough to notice a wall-clock jump.
LONGEST_WAIT_SECONDS = 5.0


class Clock:
    def __init__(self) -> None:
        self.offset = 0.0
        self.last_cas = 0
        self._correction = 0.0
        self._cas_lock = threading.Lock()
        self._waiting: set[asyncio.Event] = set()

    def now(self) -> float:
        """Unix time in seconds."""
        return time.time() + self._correction + self.offset

    def advance(self, seconds: float) -> None:
        self.offset += seconds
        for event in self._waiting:
            event.set()

    def align(self, told: float, asked_at: float) -> None:
        """Agree with another clock, which told its time between the system time `asked_at` and now."""
        self._correction = min(max(self._correction, told - time.time()), told - asked_at)

    async def wait(self, event: asyncio.Event, until: float | None = None) -> None:
        """Wait for the event or the moment. This can return early, so the caller looks again."""
        delay = None if until is None else min(max(until - self.now(), 0.001), LONGEST_WAIT_SECONDS)
        self._waiting.add(event)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await event.wait()
        finally:
            self._waiting.discard(event)

    def reserve_cas(self, count: int = 1) -> int:
        """The first of `count` consecutive CAS values: nanoseconds of Unix time, but never repeating."""
        with self._cas_lock:
            first = max(self.last_cas + 1, int(self.now() * 1e9))
            self.last_cas = first + count - 1
            return first

    def pass_cas(self, cas: int) -> None:
        """Hand out only higher values from now on."""
        with self._cas_lock:
            self.last_cas = max(self.last_cas, cas)
