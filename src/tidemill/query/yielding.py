"""Long work on a thread stands back for requests.

The event loop lets go of the GIL a dozen times while it answers one request, and each time a busy thread
keeps it to the end of its current step. A short pause lets the whole request through instead.
"""

import threading
import time

PAUSE_SECONDS = 0.0007
SECONDS_BETWEEN_PAUSES = 0.002

_last_request = 0.0
_thread = threading.local()


def note_request() -> None:
    global _last_request
    _last_request = time.monotonic()


def give_way() -> None:
    """Pause, if a request has come since this thread last did."""
    paused = getattr(_thread, "paused", 0.0)
    if _last_request > paused and time.monotonic() > paused + SECONDS_BETWEEN_PAUSES:
        time.sleep(PAUSE_SECONDS)
        _thread.paused = time.monotonic()
