"""`tidemill export`. The server sends JSON Lines; this writes them in the format that was asked for."""

import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, progress_bar, tell
from tidemill.cli.options import FileFormat, KeyspaceName, in_a_folder
from tidemill.client import collection_path

_FORMATS = {".csv": FileFormat.csv, ".json": FileFormat.json}


def export(
    context: typer.Context,
    keyspace: KeyspaceName,
    file: Annotated[
        Path | None, typer.Argument(dir_okay=False, callback=in_a_folder, help="Default: standard output.")
    ] = None,
    format: Annotated[
        FileFormat | None, typer.Option(help="Default: as the file's extension says, or else jsonl.")
    ] = None,
) -> None:
    """Write every document of a collection, in a form that `import` reads back."""
    file = None if str(file) == "-" else file
    format = format or _FORMATS.get(file.suffix.lower() if file else "", FileFormat.jsonl)
    count = 0
    with (
        connect(context).stream("GET", collection_path(keyspace) + "/export") as reply,
        _output(file) as output,
    ):
        bar = progress_bar()
        bar.disable |= output.isatty()
        task = bar.add_task("Exporting", total=int(reply.headers["X-Document-Count"]))

        def chunks() -> Iterator[bytes]:
            nonlocal count
            for chunk in reply.iter_bytes():
                count += chunk.count(b"\n")
                bar.update(task, completed=count)
                yield chunk

        with bar:
            _WRITERS[format](chunks(), output)
    if file:
        tell(f"Exported {counted(count, 'document')} to {file}.")


@contextmanager
def _output(file: Path | None) -> Iterator[IO[bytes]]:
    """A regular file takes its name only once it is whole, so a failed export replaces nothing."""
    if file is None:
        yield sys.stdout.buffer
    elif file.exists() and not file.is_file():
        with file.open("wb") as device:
            yield device
    else:
        target = file.resolve()
        draft = target.with_name(f"{target.name}.{os.getpid()}.part")
        try:
            with draft.open("wb") as output:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield output
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _write_lines(chunks: Iterable[bytes], output: IO[bytes]) -> None:
    output.writelines(chunks)


def _write_array(chunks: Iterable[bytes], output: IO[bytes]) -> None:
    # The last byte is always held back, so that the final line end gets no comma.
    held = b""
    output.write(b"[\n")
    for chunk in chunks:
        chunk = held + chunk
        output.write(chunk[:-1].replace(b"\n", b",\n"))
        held = chunk[-1:]
    output.write(held + b"]\n")


def _write_csv(chunks: Iterable[bytes], output: IO[bytes]) -> None:
    from tidemill.importing import exported

    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunks)

        def lines() -> Iterator[bytes]:
            spool.seek(0)
            yield from spool

        text = io.TextIOWrapper(output, "utf-8", newline="")
        exported.write_csv(lines, text)
        text.detach()


_WRITERS = {FileFormat.jsonl: _write_lines, FileFormat.json: _write_array, FileFormat.csv: _write_csv}
