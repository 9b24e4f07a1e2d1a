"""A child process on a socket, and starting `deno` as one that has nothing to reach."""

import asyncio
import ctypes
import signal
import socket
import sys
import time
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import deno
import platformdirs

from tidemill.workers.framing import frame

RUNTIME = Path(__file__).with_name("runtime")
HEAP_MEGABYTES = 512
YOUNG_HEAP_MEGABYTES = 16  # V8 would take several times as much, and be no quicker
UNCOLLECTED_MEGABYTES = 48  # with less, the texts of every few batches set off a full collection
SOCKET_BUFFER_BYTES = 4 << 20

_PR_SET_PDEATHSIG = 1
_FLAGS = (
    *("--no-prompt", "--no-config", "--no-lock", "--no-remote", "--no-npm"),
    # The second flag applies outside the users' context only: there, no string can become code.
    f"--v8-flags=--max-old-space-size={HEAP_MEGABYTES},--disallow-code-generation-from-strings"
    f",--max-semi-space-size={YOUNG_HEAP_MEGABYTES},--initial-old-space-size={UNCOLLECTED_MEGABYTES}",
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


async def connected(
    start: Callable[[int], Awaitable[Process]],
) -> tuple[Process, asyncio.StreamReader, asyncio.StreamWriter]:
    """Start a process, given the descriptor of its end of a new socket."""
    ours, theirs = socket_pair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=SOCKET_BUFFER_BYTES)
        try:
            process = await start(theirs.fileno())
        except BaseException:
            writer.close()
            raise
    return process, reader, writer


class WorkerProcess:
    def __init__(self, process: Process, output: asyncio.StreamReader, input: asyncio.StreamWriter) -> None:
        self._process, self._output, self._input = process, output, input
        self._cause: str | None = None  # why it was killed
        self.last_used = time.monotonic()

    @property
    def alive(self) -> bool:
        return self._cause is None and self._process.returncode is None and not self._output.at_eof()

    def send(self, parts: Sequence[bytes]) -> None:
        self.last_used = time.monotonic()
        if not self._input.is_closing():  # or it has died, which the wait for its answer will show
            self._input.write(frame(parts))

    def kill(self, cause: str = "The worker was stopped") -> None:
        self._cause = self._cause or cause
        with suppress(ProcessLookupError):
            self._process.kill()

    async def close(self) -> None:
        self.kill()
        self._input.transport.abort()
        await self._process.wait()


async def spawn(
    script: str, *arguments: str, flags: tuple[str, ...] = (), channel: int = asyncio.subprocess.PIPE
) -> Process:
    """No permissions, no environment, no life beyond the server's. The channel is its stdin and stdout."""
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
