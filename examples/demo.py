"""What the examples share: a server of their own, and a way to show each command as it runs."""

import argparse
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tidemill.api.ports import Ports, free_port_offset
from tidemill.client import Client

TIDEMILL = [sys.executable, "-m", "tidemill"]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--keep", action="store_true", help="leave the server up afterwards, to look around")
    return parser


@contextmanager
def server(*, keep: bool) -> Iterator[Client]:
    """A server on a temporary folder and spare ports, which `tidemill` commands then talk to."""
    password, offset = secrets.token_urlsafe(12), free_port_offset()
    url = f"http://127.0.0.1:{Ports.with_offset(offset).management}"
    os.environ |= {
        "TIDEMILL_URL": url,
        "TIDEMILL_PORT_OFFSET": str(offset),
        "TIDEMILL_USER": "Administrator",
        "TIDEMILL_PASSWORD": password,
    }
    with (
        tempfile.TemporaryDirectory() as data,
        subprocess.Popen([*TIDEMILL, "serve", "--data", data], stdout=subprocess.PIPE) as process,
        closing(Client(url, "Administrator", password)) as client,
    ):
        try:
            if not (process.stdout and process.stdout.readline()):
                sys.exit("The server did not start")
            yield client
            if keep:
                print(f"\nThe console is at {url} (Administrator, {password}). Ctrl-C ends it.", flush=True)
                with suppress(KeyboardInterrupt):
                    process.wait()
        finally:
            process.terminate()


def step(text: str) -> None:
    print(f"\n$ {text}", flush=True)


def tidemill(*words: str | Path) -> None:
    step(shlex.join(["tidemill", *(word.name if isinstance(word, Path) else word for word in words)]))
    if status := subprocess.run([*TIDEMILL, *words]).returncode:
        sys.exit(status)


def query(client: Client, statement: str) -> None:
    step(shlex.join(["tidemill", "query", statement]))
    for row in client.query(statement):
        print(json.dumps(row), flush=True)
