"""The loop of the `dev` commands: act whenever a file is saved, and print what functions log meanwhile."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tidemill.cli.display import explained, show, tell
from tidemill.client import ClientError
from tidemill.client.functions import POLL_SECONDS
from tidemill.documents.errors import DocumentError


def on_every_save(
    act: Callable[[], None], files: Callable[[], Iterable[Path]], news: Callable[[], list[str]]
) -> None:
    """Runs until Ctrl-C. `files` is asked again after each save, which may have added an import."""
    watched = set(files())
    tried, seen = None, _contents(watched)
    with suppress(KeyboardInterrupt):
        while True:
            # An editor saves in steps, so only what is the same twice running is acted on.
            before, seen = seen, _contents(watched)
            if before == seen != tried:
                watched = set(files())
                tried = seen = _contents(watched)
                try:
                    act()
                except (ClientError, DocumentError, OSError) as error:
                    tell(f"Error: {explained(error)}")
            for line in news():
                show(line)
            time.sleep(POLL_SECONDS)


def _contents(paths: Iterable[Path]) -> dict[Path, bytes | list[Path]]:
    found: dict[Path, bytes | list[Path]] = {}
    for path in paths:
        with suppress(OSError):
            found[path] = sorted(path.glob("[!.]*")) if path.is_dir() else path.read_bytes()
    return found
