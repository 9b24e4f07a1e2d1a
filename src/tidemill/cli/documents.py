"""`tidemill get`, `put`, `delete` and `export`."""

import base64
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
from tidemill.cli.display import counted, progress_bar, show_json, tell
from tidemill.cli.importing import Format
from tidemill.client import collection_path, document_path
from tidemill.values.json import loads

KeyspaceName = Annotated[str, typer.Argument(help="BUCKET or BUCKET.SCOPE.COLLECTION.")]
Key = Annotated[str, typer.Argument(help="The document's key.")]

_FORMATS = {".csv": Format.csv, ".json": Format.json}


def get(
    context: typer.Context,
    keyspace: KeyspaceName,
    key: Key,
    meta: Annotated[
        bool, typer.Option("--meta", help="Print the CAS, expiry, flags and xattrs instead.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print exactly the stored bytes.")] = False,
) -> None:
    """Print a document."""
    found = connect(context).call("GET", document_path(keyspace, key))
    if meta:
        show_json(found["meta"] | {"xattrs": found["xattrs"]})
    elif "json" in found and not raw:
        show_json(found["json"].encode())
    elif raw or not sys.stdout.isatty():
        sys.stdout.buffer.write(
            found["json"].encode() if "json" in found else base64.b64decode(found["base64"])
        )
    else:
        sys.exit("Error: This document is binary. Redirect the output to a file, or use --raw.")


def put(
    context: typer.Context,
    keyspace: KeyspaceName,
    key: Key,
    value: Annotated[str, typer.Argument(help="JSON text, or - for stdin.")] = "-",
    expiry: Annotated[
        int, typer.Option(min=0, help="Seconds from now, up to 30 days; above that, Unix time.")
    ] = 0,
    binary: Annotated[
        bool, typer.Option("--binary", help="Store the bytes even if they are not JSON.")
    ] = False,
    create: Annotated[bool, typer.Option(help="Create the keyspace if it is missing.")] = True,
) -> None:
    """Store a document, replacing any that has its key."""
    body = sys.stdin.buffer.read() if value == "-" else os.fsencode(value)
    if not binary:
        try:
            loads(body)
        except (ValueError, RecursionError) as error:
            sys.exit(f"Error: The value is not JSON ({error}). To store it as it is, use --binary.")
    client = connect(context)
    if create:
        client.ensure(keyspace)
    client.put(keyspace, key, body, expiry=expiry)


def delete(context: typer.Context, keyspace: KeyspaceName, key: Key) -> None:
    """Delete a document."""
    connect(context).delete(keyspace, key)


def export(
    context: typer.Context,
    keyspace: KeyspaceName,
    file: Annotated[Path | None, typer.Argument(dir_okay=False, help="Default: standard output.")] = None,
    format: Annotated[
        Format | None, typer.Option(help="Default: as the file's extension says, or else jsonl.")
    ] = None,
) -> None:
    """Write every document of a collection, in a form that `import` reads back."""
    file = None if str(file) == "-" else file
    format = format or _FORMATS.get(file.suffix.lower() if file else "", Format.jsonl)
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
            {Format.jsonl: _write_lines, Format.json: _write_array, Format.csv: _write_csv}[format](
                chunks(), output
            )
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
    from tidemill.ingest.files import exported

    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunks)

        def lines() -> Iterator[bytes]:
            spool.seek(0)
            yield from spool

        text = io.TextIOWrapper(output, "utf-8", newline="")
        exported.write_csv(lines, text)
        text.detach()
