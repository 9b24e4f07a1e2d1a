"""`tidemill import`. The server reads the file; this sends it and reports what became of each row."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, printable, progress_bar, show, show_table, tell
from tidemill.cli.options import FileFormat, KeyspaceName, given, in_a_folder, option_in
from tidemill.client import Client, ClientError, collection_path
from tidemill.values.json import dumps, loads

if TYPE_CHECKING:
    from rich.progress import Progress

EXIT_ROWS_REJECTED = 3
UPLOAD_CHUNK_BYTES = 1 << 20
PREVIEW_BYTES = 16 << 20
PREVIEW_DOCUMENTS = 5
REJECTIONS_SHOWN = 5

_TYPES = ("text", "integer", "number", "boolean", "date", "ip", "json")
_LAYOUT, _VALUES = "How the file is laid out (found out if not given)", "How cells are read"


class Existing(Enum):
    replace = "replace"
    keep = "keep"
    reject = "reject"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"


def import_file(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="CSV, JSON or JSON Lines; .gz too; - for stdin.",
        ),
    ],
    keyspace: KeyspaceName,
    key: Annotated[
        str | None,
        typer.Option(
            help="A column, or a template like 'user::{id}'. Default: a JSON _id, or ascending keys."
        ),
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Show what would be stored, and stop.")] = False,
    pipeline: Annotated[str | None, typer.Option(help="An ingest pipeline to pass each row through.")] = None,
    existing: Annotated[
        Existing, typer.Option(help="What happens to a row whose key is already in the collection.")
    ] = Existing.replace,
    create: Annotated[bool, typer.Option(help="Create the keyspace if it is missing.")] = True,
    rejects: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            callback=in_a_folder,
            help="Where rejected rows go. Default: ./FILE.rejected.jsonl",
        ),
    ] = None,
    format: Annotated[FileFormat | None, option_in(_LAYOUT, "csv covers every delimiter.")] = None,
    delimiter: Annotated[str | None, option_in(_LAYOUT, "One character, or 'tab'.")] = None,
    quote: Annotated[str | None, option_in(_LAYOUT, "One character, or '' for none.")] = None,
    header: Annotated[bool | None, option_in(_LAYOUT, "Whether the first row names the columns.")] = None,
    columns: Annotated[str | None, option_in(_LAYOUT, "Column names.", metavar="A,B,C")] = None,
    skip: Annotated[int | None, option_in(_LAYOUT, "Lines above the table.", min=0)] = None,
    records: Annotated[str | None, option_in(_LAYOUT, "The JSON field that holds the documents.")] = None,
    encoding: Annotated[str | None, option_in(_VALUES, "The text encoding, if it is not UTF-8.")] = None,
    types: Annotated[
        list[str] | None,
        option_in(_VALUES, f"Sets a type: {', '.join(_TYPES)}. Repeatable.", "--type", metavar="COLUMN=TYPE"),
    ] = None,
    missing: Annotated[
        list[str] | None, option_in(_VALUES, "A cell to store as null, in any column. Repeatable.")
    ] = None,
    decimal_mark: Annotated[str | None, option_in(_VALUES, "Settles 1,234 and 1.234.", metavar=".|,")] = None,
    date_order: Annotated[DateOrder | None, option_in(_VALUES, "Settles 01/02/2024.")] = None,
    trim: Annotated[bool, option_in(_VALUES, "Remove spaces around cells (the default).")] = True,
) -> None:
    """Load a file into a collection, one document for each row. Exits with 3 if any row is rejected."""
    name = "stdin" if str(file) == "-" else file.stem if file.suffix.lower() == ".gz" else file.name
    options = given(
        name=os.fsencode(name).decode(errors="replace"),
        format=format,
        key=key,
        types=dict(map(_column_type, types or [])),
        records=records,
        delimiter="\t" if delimiter in ("tab", "\\t") else delimiter,
        quote=quote,
        header=header,
        skip=skip,
        columns=None if columns is None else columns.split(","),
        encoding=encoding,
        trim=trim,
        missing=missing or None,
        decimal_mark=decimal_mark,
        date_order=date_order,
    )
    client, path = connect(context), collection_path(keyspace) + "/import"
    query: dict[str, Any] = {"pipeline": pipeline or ""}
    if preview:
        _preview(client, path, file, options, query)
        return
    query |= {"options": dumps(options).decode(), "existing": existing.value, "create": create}
    rejects = rejects or Path(f"{name}.rejected.jsonl")
    if rejects.exists() and str(file) != "-" and rejects.samefile(file):
        raise typer.BadParameter("it is the file being imported", param_hint="--rejects")
    if _import(client, path, file, query, keyspace, rejects):
        raise typer.Exit(EXIT_ROWS_REJECTED)


def _column_type(text: str) -> tuple[str, str]:
    column, _, kind = text.rpartition("=")
    if not column or kind not in _TYPES:
        raise typer.BadParameter(f"write COLUMN=TYPE, with one of: {', '.join(_TYPES)}", param_hint="--type")
    return column, kind


@contextmanager
def _reading(file: Path, bar: "Progress") -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if file.is_file():
            content: IO[bytes] = stack.enter_context(bar.open(file, "rb", description="Reading"))
        else:
            content = sys.stdin.buffer if str(file) == "-" else stack.enter_context(file.open("rb"))
        yield content


def _preview(client: Client, path: str, file: Path, options: dict[str, Any], query: dict[str, Any]) -> None:
    with _reading(file, progress_bar()) as content:
        head, partial = content.read(PREVIEW_BYTES), bool(content.read(1))
    query |= {"options": dumps(options | {"partial": partial}).decode(), "limit": PREVIEW_DOCUMENTS}
    found = client.call("POST", path + "/preview", params=query, content=head)
    facts = [found["format"].upper(), counted(found["rows"], "row")]
    if found["partial"]:
        facts[-1] += " at the start of the file"
    if "delimiter" in found:
        facts += [f"delimiter {found['delimiter']!r}", "with a header" if found["header"] else "no header"]
    show(", ".join(facts) + "\n")
    show_table(
        ["Column", "Type", "Filled", "Distinct", "Most common"],
        [
            [column["name"], column["type"], column["count"], column["cardinality"], _examples(column)]
            for column in found["columns"]
        ],
    )
    show(f"\nCounts are of the first {min(found['rows'], 1000):,} rows. The first documents:")
    for document in found["documents"]:
        show(f"{document['key']}  {document['json'] or '(binary)'}")
    for note in found["notes"]:
        tell(f"Note: {note}")
    for row in found["rejected"]:
        tell(f"Line {row['line']} would be rejected: {row['reason']}")


def _examples(column: dict[str, Any]) -> str:
    text = ", ".join(dumps(hit["value"]).decode() for hit in column["top_hits"][:3])
    return text if len(text) <= 60 else text[:59] + "…"


def _import(
    client: Client, path: str, file: Path, query: dict[str, Any], keyspace: str, rejects: Path
) -> int:
    """Returns how many rows were rejected."""
    began, rejected = time.monotonic(), 0
    counts: dict[str, int] = {}
    try:
        with ExitStack() as stack:
            bar = stack.enter_context(progress_bar())
            content = stack.enter_context(_reading(file, bar))
            chunks = iter(lambda: content.read(UPLOAD_CHUNK_BYTES), b"")
            task = bar.add_task("Importing", total=None)
            reply = stack.enter_context(client.stream("POST", path, params=query, content=chunks))
            for event in map(loads, _lines(reply.iter_bytes())):
                kind = event.pop("event")
                if kind == "start":
                    bar.update(task, total=event["rows"])
                    if event["created"]:
                        tell(f"Created {keyspace}.")
                    for note in event["notes"]:
                        tell(f"Note: {note}")
                elif kind == "rejected":
                    if not rejected:
                        rejects_file = stack.enter_context(rejects.open("wb"))
                    rejects_file.write(dumps(event) + b"\n")
                    if (rejected := rejected + 1) <= REJECTIONS_SHOWN:
                        tell(f"Line {event['line']}: {event['reason']}")
                else:
                    counts = event["counts"]
                    bar.update(task, completed=sum(counts.values()))
                    if kind == "error":
                        raise ClientError(printable(event["reason"]))
    except (ClientError, OSError, KeyboardInterrupt):
        if counts:
            tell(f"The import stopped early, after at least {counted(sum(counts.values()), 'row')}.")
        raise
    _summarize(counts, keyspace, time.monotonic() - began, rejects)
    return rejected


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's own `iter_lines` also splits at U+2028 and the like, which JSON strings may hold."""
    pending: list[bytes] = []
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        if ended:
            yield b"".join([*pending, ended[0]])
            yield from ended[1:]
            pending.clear()
        pending.append(rest)


def _summarize(counts: dict[str, int], keyspace: str, seconds: float, rejects: Path) -> None:
    stored = counted(counts["created"] + counts["replaced"], "document")
    show(f"Imported {stored} into {keyspace} in {seconds:.1f} s.")
    if counts["replaced"]:
        show(f"Replaced {counted(counts['replaced'], 'document')} that had the same key.")
    if counts["kept"]:
        show(f"Skipped {counted(counts['kept'], 'row')} whose key was already there.")
    if counts["dropped"]:
        show(f"The pipeline dropped {counted(counts['dropped'], 'row')}.")
    if counts["rejected"]:
        tell(f"Rejected {counted(counts['rejected'], 'row')}: see {rejects}")
