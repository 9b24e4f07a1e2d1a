"""Starting `deno` with nothing to reach: no permissions, no environment, and no life beyond the server's."""

import asyncio
import ctypes
import signal
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import deno
import platformdirs

RUNTIME = Path(__file__).with_name("runtime")
HEAP_MEGABYTES = 512

_PR_SET_PDEATHSIG = 1
_FLAGS = (
    *("--no-prompt", "--no-config", "--no-lock", "--no-remote", "--no-npm"),
    # The second flag applies outside the users' context only: there, no string can become code.
    f"--v8-flags=--max-old-space-size={HEAP_MEGABYTES},--disallow-code-generation-from-strings",
)


@cache
def _die_with_parent() -> Callable[[], object] | None:
    """Elsewhere than on Linux, a worker ends when it finds its pipe closed."""
    return (
        partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
        if sys.platform == "linux"
        else None
    )


async def spawn(script: str, *arguments: str, flags: tuple[str, ...] = ()) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(deno.find_deno_bin(), "run", *_FLAGS, *flags, str(RUNTIME / script), *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={
            "DENO_NO_UPDATE_CHECK": "1",
            "DENO_NO_PACKAGE_JSON": "1",
            "DENO_DIR": str(platformdirs.user_cache_path("tidemill") / "deno"),
            "NO_COLOR": "1",
        },
        limit=1 << 20,
        # Ctrl-C in a terminal is for the server, which then stops its workers in good order.
        start_new_session=True,
        preexec_fn=_die_with_parent(),
    )
