"""`tidemill nodes` and `tidemill migrate`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, progress_bar, show, show_json, show_table
from tidemill.cli.options import DATA_FOLDER, AsJson, Partitions


def nodes(context: typer.Context, as_json: AsJson = False) -> None:
    """List the nodes that share the store, and the partitions that each works on."""
    reply = connect(context).call("GET", "/tidemill/nodes")
    if as_json:
        return show_json(reply)
    rows = [
        (
            f"{node['host']}:{node['port']}" + (" (this one)" if node["this_node"] else ""),
            "alive" if node["alive"] else "not answering",
            _as_ranges(node["partitions"]),
        )
        for node in reply["nodes"]
    ]
    return show_table(["Node", "State", "Partitions"], rows)


def _as_ranges(numbers: list[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) or "none"


def migrate(
    store: Annotated[
        str, typer.Option(envvar="TIDEMILL_STORE", help="The postgresql:// URL of an empty database.")
    ],
    data: Annotated[Path, typer.Option(help="The data folder of a stopped server.")] = DATA_FOLDER,
    partitions: Partitions = None,
) -> None:
    """Copy an embedded store into PostgreSQL, with its functions' positions and timers."""
    import uvloop

    from tidemill.backup import migration

    with progress_bar() as bar:
        task = bar.add_task("Copying", total=None)

        def report(copied: migration.Copied) -> None:
            bar.update(task, description=f"Copied {counted(copied.documents, 'document')}")

        copied = uvloop.run(migration.migrate(data, store, partitions, report))
    show(
        f"Copied {counted(copied.documents, 'document')} in {counted(copied.collections, 'collection')}, "
        f"and {counted(copied.timers, 'timer')}. Start the nodes with `tidemill serve --store URL`."
    )
