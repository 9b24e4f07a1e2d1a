"""What commands print. Results go to standard output and everything else to standard error.

Text from files, documents and servers is shown as it is: it is never read as markup or as terminal codes.
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from rich.progress import Progress

PIPED_WIDTH = 10_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: json.dumps(match[0])[1:-1], text)


def show(text: str) -> None:
    print(printable(text), flush=True)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def explained(error: Exception) -> str:
    """Its message, without the number that Python puts in front of a file's error."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def local_time(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError):
        return f"Unix time {seconds:.0f}"


def show_json(value: Any) -> None:
    """Prints a value, or bytes of JSON, indented."""
    encoded = value if isinstance(value, bytes) else msgspec.json.encode(value)
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(encoded, indent=2) + b"\n")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> None:
    """Numbers are right-aligned. Nothing is cut short, and piped output keeps each row on one line."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        numeric = any(isinstance(row[index], int) for row in rows)
        table.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)


def progress_bar() -> "Progress":
    """A bar that shows only on a terminal, and leaves nothing behind."""
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
