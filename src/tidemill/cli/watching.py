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
                tried, started = seen, time.time()
                try:
                    act()
                except (ClientError, DocumentError, OSError) as error:
                    tell(f"Error: {explained(error)}")
                # A file that is new to the list was read just now, unless it was saved meanwhile.
                new = set(files()) - watched
                tried = tried | _contents(p for p in new if p.exists() and p.stat().st_mtime < started)
                watched |= new
            for line in news():
                show(line)
            time.sleep(POLL_SECONDS)


def _contents(paths: Iterable[Path]) -> dict[Path, bytes]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = path.read_bytes()
    return found
