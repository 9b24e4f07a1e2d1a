"""Limits on the processor time and memory that one document may use.

A regular expression cannot be stopped from outside, but it does let signal handlers run. So a timer
ticks in the main thread, and each tick is charged to the document in hand. Between ticks this costs
nothing. The timer counts CPU time: a busy machine or a slow disk never fails a document.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import TypeVar

from tidemill.painless.errors import LimitError

TICK_SECONDS = 0.02
MAX_REGEX_SECONDS = 1
MAX_DOCUMENT_SECONDS = 10
MAX_MEMORY_GROWTH_MB = 512
GRACE_SECONDS = 0.2
"""What a document's failure handlers get once it has passed a limit."""

_Function = TypeVar("_Function", bound=Callable[..., object])
_regex_callers: set[CodeType] = set()


def runs_regex(function: _Function) -> _Function:
    """Mark a function that calls a user's pattern directly, so that its time counts as regex time."""
    _regex_callers.add(function.__code__)
    return function


class Abort(BaseException):
    """The grace has run out too. Passes every failure handler."""

    def __init__(self, error: LimitError) -> None:
        self.error = error


class Watchdog:
    _memory_in_use: Callable[[], int]
    _parent: int

    def __init__(self) -> None:
        self.subject: object = None
        """The document in hand. Whoever runs one sets this, and clears it afterwards."""
        self._start_account(None)

    @contextmanager
    def enforcing(self) -> Iterator[None]:
        """Enforce the limits inside this block. Only the main thread of a process can."""
        import psutil  # slow to load, and only workers need it

        process, self._parent = psutil.Process(), os.getppid()
        self._memory_in_use = lambda: process.memory_info().rss
        previous = signal.signal(signal.SIGVTALRM, self._tick)
        signal.setitimer(signal.ITIMER_VIRTUAL, TICK_SECONDS, TICK_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)

    @contextmanager
    def watching(self, subject: object) -> Iterator[None]:
        """Charge this block to `subject`, or to nobody if that is None."""
        outer, self.subject = self.subject, subject
        try:
            yield
        finally:
            self.subject = outer

    def _start_account(self, subject: object) -> None:
        self._charged = subject
        self._seconds = self._regex_seconds = 0.0
        self._first_memory = 0
        self._breach: str | None = None

    def _tick(self, _signal: int, frame: FrameType | None) -> None:
        if os.getppid() != self._parent:
            os._exit(1)  # the server was killed, and a busy worker would not see its socket close
        if self.subject is None:
            return
        if self.subject is not self._charged:
            self._start_account(self.subject)
            return
        self._seconds += TICK_SECONDS
        if self._breach:
            if self._seconds >= GRACE_SECONDS:
                self.subject = None
                raise Abort(LimitError(self._breach))
            return
        if frame is not None and frame.f_code in _regex_callers:
            self._regex_seconds += TICK_SECONDS
        self._breach = self._find_breach()
        if self._breach:
            self._seconds = 0
            raise LimitError(self._breach)

    def _find_breach(self) -> str | None:
        if self._regex_seconds >= MAX_REGEX_SECONDS:
            return f"regular expression matching was interrupted after [{MAX_REGEX_SECONDS * 1000}] ms"
        if self._seconds >= MAX_DOCUMENT_SECONDS:
            return f"processing the document was interrupted after [{MAX_DOCUMENT_SECONDS}] seconds"
        memory = self._memory_in_use()
        self._first_memory = self._first_memory or memory
        if memory - self._first_memory > MAX_MEMORY_GROWTH_MB << 20:
            return f"processing the document took more than [{MAX_MEMORY_GROWTH_MB}] MB of memory"
        return None


watchdog = Watchdog()
