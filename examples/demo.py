"""What the examples share: a server of their own, and a way to show each command as it runs."""

import argparse
import os
import random
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tidemill.client import Client
from tidemill.ports import Ports

TIDEMILL = [sys.executable, "-m", "tidemill"]
START_ATTEMPTS = 3


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--keep", action="store_true", help="leave the server up afterwards, to look around")
    return parser


@contextmanager
def server(*, keep: bool) -> Iterator[Client]:
    """A server on a temporary folder and spare ports, which `tidemill` commands then talk to."""
    password = secrets.token_urlsafe(12)
    os.environ.pop("TIDEMILL_URL", None)
    os.environ |= {"TIDEMILL_USER": "Administrator", "TIDEMILL_PASSWORD": password}
    with tempfile.TemporaryDirectory() as data:
        for _ in range(START_ATTEMPTS):
            offset = random.randrange(4000, 21000)
            os.environ["TIDEMILL_PORT_OFFSET"] = str(offset)
            with subprocess.Popen([*TIDEMILL, "serve", "--data", data], stdout=subprocess.PIPE) as process:
                try:
                    if not (process.stdout and process.stdout.readline()):
                        continue
                    url = f"http://127.0.0.1:{Ports.with_offset(offset).management}"
                    with closing(Client(url, "Administrator", password)) as client:
                        yield client
                    if keep:
                        print(f"\nThe console is at {url} (Administrator, {password}). Ctrl-C ends it.")
                        with suppress(KeyboardInterrupt):
                            process.wait()
                    return
                finally:
                    process.terminate()
    sys.exit("The server did not start")


def step(text: str) -> None:
    print(f"\n$ {text}", flush=True)


def tidemill(*words: str | Path) -> None:
    step(shlex.join(["tidemill", *(word.name if isinstance(word, Path) else word for word in words)]))
    if status := subprocess.run([*TIDEMILL, *words]).returncode:
        sys.exit(status)
