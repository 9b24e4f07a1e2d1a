"""Settings of the whole process, for a server that has it to itself. An embedded one leaves them alone."""

import asyncio
import faulthandler
import gc
import logging
import os
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# How long a busy thread may keep the GIL from the event loop. Python's 5 ms would show in every reply.
GIL_SWITCH_SECONDS = 0.0005
# Batches allocate many objects and few cycles, so the collector can look less often. It holds the GIL, so
# the middle generation is kept small.
GC_THRESHOLDS = (20_000, 1, 250)
FULL_COLLECTION_SECONDS = 15
FULL_COLLECTION_SHARE = 0.002  # of the time, at most
OPEN_FILES = 65_536
STOPPING_SECONDS = 25  # within the 30 that supervisors usually allow

log = logging.getLogger(__name__)


def prepare_process() -> None:
    os.umask(0o077)  # whatever the server writes is private, also in a folder that is not
    faulthandler.enable()  # or a crash inside a library would leave nothing in the log
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    gc.set_threshold(*GC_THRESHOLDS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a ceiling below the hard limit that it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def limit_stopping() -> None:
    """End the process if it has not stopped in time, as when the store hangs. That loses no stored write."""

    def give_up() -> None:
        log.error("The server did not stop within %d seconds, and ends as it is", STOPPING_SECONDS)
        os._exit(1)

    timer = threading.Timer(STOPPING_SECONDS, give_up)
    timer.daemon = True
    timer.start()


@contextmanager
def collecting_garbage() -> Iterator[None]:
    """Enter it once the server has started: what exists by then stays, and is not looked at again."""
    gc.freeze()
    task = asyncio.create_task(_collect_now_and_then())
    try:
        yield
    finally:
        task.cancel()


async def _collect_now_and_then() -> None:
    """The collector counts objects and not bytes, so a few cycles could otherwise hold on to large bodies."""
    seconds = 0.0
    while True:
        await asyncio.sleep(max(FULL_COLLECTION_SECONDS, seconds / FULL_COLLECTION_SHARE))
        started = time.monotonic()
        gc.collect()
        seconds = time.monotonic() - started
