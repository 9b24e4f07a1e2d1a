"""Starting `deno` with nothing to reach: no permissions, no environment, and no life beyond the server's."""

import asyncio
import ctypes
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import deno
import platformdirs

RUNTIME = Path(__file__).with_name("runtime")
HEAP_MEGABYTES = 512
SOCKET_BUFFER_BYTES = 4 << 20

_PR_SET_PDEATHSIG = 1
_FLAGS = (
    *("--no-prompt", "--no-config", "--no-lock", "--no-remote", "--no-npm"),
    # The second flag applies outside the users' context only: there, no string can become code.
    f"--v8-flags=--max-old-space-size={HEAP_MEGABYTES},--disallow-code-generation-from-strings",
)


@cache
def _die_with_parent() -> Callable[[], object] | None:
    """Elsewhere than on Linux, a worker ends when it finds its input closed."""
    return (
        partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
        if sys.platform == "linux"
        else None
    )


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """With room for a whole batch, so that a worker need not wait for the event loop halfway through one."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)  # whatever the default timeout is, or an idle worker would spin
        with suppress(OSError):  # macOS refuses a size beyond its limit
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
    return ends


def schedule_as_batch(process: asyncio.subprocess.Process) -> None:
    """Keep a worker from taking the server's core as it is sent work: the server holds the GIL just then."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(process.pid, os.SCHED_BATCH, os.sched_param(0))


async def spawn(
    script: str, *arguments: str, flags: tuple[str, ...] = (), channel: int = asyncio.subprocess.PIPE
) -> asyncio.subprocess.Process:
    """The channel is its standard input and output."""
    return await asyncio.create_subprocess_exec(
        *(deno.find_deno_bin(), "run", *_FLAGS, *flags, str(RUNTIME / script), *arguments),
        stdin=channel,
        stdout=channel,
        stderr=asyncio.subprocess.PIPE,
        env={
            "DENO_NO_UPDATE_CHECK": "1",
            "DENO_NO_PACKAGE_JSON": "1",
            "DENO_DIR": str(platformdirs.user_cache_path("tidemill") / "deno"),
            "NO_COLOR": "1",
        },
        # Ctrl-C in a terminal is for the server, which then stops its workers in good order.
        start_new_session=True,
        preexec_fn=_die_with_parent(),
    )
