"""`tidemill backup`, `restore` and `check`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from tidemill.backup.checking import Contents, check_backup, check_folder
from tidemill.backup.restoring import publish, restore_folder, restore_postgres
from tidemill.cli.connection import connect
from tidemill.cli.display import counted, local_time, progress_bar, show
from tidemill.cli.options import DATA_FOLDER, in_a_folder


def backup(
    context: typer.Context, file: Annotated[Path, typer.Argument(callback=in_a_folder, help="A new file.")]
) -> None:
    """Save all that a running server holds, as of one instant."""
    if file.exists():
        raise FileExistsError(f"{file} exists. A backup never replaces a file.")
    client = connect(context)
    # mkstemp makes it readable by its owner only.
    descriptor, name = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
    draft = Path(name)
    try:
        with (
            os.fdopen(descriptor, "wb") as out,
            client.stream("GET", "/tidemill/backup") as reply,
            progress_bar() as bar,
        ):
            task = bar.add_task("Saving", total=None)
            for piece in reply.iter_bytes():
                out.write(piece)
                bar.update(task, description=f"Saved {out.tell() >> 20:,} MiB")
        contents = check_backup(draft, deep=False)
        publish(draft, file)
    finally:
        draft.unlink(missing_ok=True)
    show(f"Saved {_described(contents)} to {file}")


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `tidemill backup`.")],
    data: Annotated[
        Path, typer.Option(help="A folder that holds no store yet. A --store takes its place.")
    ] = DATA_FOLDER,
    store: Annotated[
        str | None, typer.Option(envvar="TIDEMILL_STORE", help="The postgresql:// URL of an empty database.")
    ] = None,
) -> None:
    """Make a new store from a backup. It never overwrites one."""
    contents = uvloop.run(restore_postgres(file, store) if store else restore_folder(file, data))
    show(f"Restored {_described(contents)} into {'PostgreSQL' if store else data}")


def check(
    path: Annotated[Path, typer.Argument(help="A backup, or a data folder.")] = DATA_FOLDER,
) -> None:
    """Read all of a backup or a data folder, and fail if it is damaged. A server may be running."""
    contents = check_folder(path) if path.is_dir() else check_backup(path)
    show(f"{path} is sound: {_described(contents)}")


def _described(contents: Contents) -> str:
    moment = f" as of {local_time(contents.taken_at)}" if contents.taken_at else ""
    return (
        f"{counted(contents.documents, 'document')} in {counted(contents.collections, 'collection')}{moment}"
    )
