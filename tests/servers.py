"""Real servers in processes of their own, for tests and benchmarks."""

import asyncio
import inspect
import os
import random
import signal
import subprocess
import sys
import time
from itertools import cycle

import postgres

from tidemill.api.ports import FIRST_RANDOM_OFFSET, OFFSET_STEP, Ports, are_free
from tidemill.client import Client

USER, PASSWORD = "Administrator", "password"


def eventually(read, expected=True, seconds=30):
    """Wait until `read()` equals the expected value."""
    deadline = time.monotonic() + seconds
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert found == expected


async def until(condition, seconds=60):
    """Wait, without holding up the event loop, until `condition()` is true. Its result may be awaitable."""
    async with asyncio.timeout(seconds):
        while not (await met if inspect.isawaitable(met := condition()) else met):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def own_offsets():
    """Each test process has its own and takes them in turn, so none is taken from a server that is down."""
    number = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    offsets = range(100 * OFFSET_STEP, FIRST_RANDOM_OFFSET, OFFSET_STEP)[number::count]
    return filter(are_free, cycle(random.SystemRandom().sample(offsets, len(offsets))))


OFFSETS = own_offsets()


class ServerProcess:
    """`tidemill serve` on a data folder. It can be stopped, killed and started again."""

    def __init__(self, folder, *arguments, env=None):
        self.folder, self.data, self.arguments = folder, folder / "data", arguments
        self.offset = next(OFFSETS)
        self.ports = Ports.with_offset(self.offset)
        self.url = f"http://127.0.0.1:{self.ports.management}"
        self.env = os.environ | {
            "TIDEMILL_PASSWORD": PASSWORD,
            "TIDEMILL_PORT_OFFSET": str(self.offset),
            "XDG_STATE_HOME": str(folder / "state"),
            **(env or {}),
        }
        if postgres.EVERYWHERE:
            self.env.setdefault("TIDEMILL_STORE", postgres.shared().new_database())
        self.client = Client(self.url, USER, PASSWORD)
        self.log = folder / "server.log"
        self.process = None

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "tidemill", "serve", "--data", str(self.data), *self.arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert "ready" in self.process.stdout.readline(), self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.communicate(timeout=60)
        return self.process.returncode

    def kill(self):
        self.stop(signal.SIGKILL)

    def run(self, *arguments, **options):
        """Run a `tidemill` command against this server."""
        command = [sys.executable, "-m", "tidemill", *map(str, arguments)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.client.close()
        if self.process.poll() is None:
            self.stop()
