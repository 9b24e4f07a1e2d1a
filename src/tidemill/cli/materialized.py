"""`tidemill materialized`: create materialized views, and watch their progress and failures."""

import time
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, progress_bar, show_json, show_table, tell
from tidemill.cli.options import AsJson, text_or_file
from tidemill.client import Client
from tidemill.client.materialized import (
    VIEWS,
    create_statement,
    drop_statement,
    from_pipeline,
    quoted,
    view_path,
)
from tidemill.values.json import Json

app = typer.Typer(no_args_is_help=True, help="Materialized views.")

POLL_SECONDS = 0.1
LITTLE_LAG = 1000

Name = Annotated[str, typer.Argument(metavar="VIEW", help="BUCKET.SCOPE.COLLECTION.")]


@app.command()
def create(
    context: typer.Context,
    name: Name,
    select: Annotated[str | None, typer.Argument(help="A SELECT statement, or @FILE.")] = None,
    source: Annotated[str | None, typer.Option("--from", help="The keyspace for --pipeline.")] = None,
    pipeline: Annotated[str | None, typer.Option(help="The pipeline that its documents go through.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Build beside the view, if there is one.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Show the build until it is done.")] = True,
) -> None:
    """Create a view of a query, or of a keyspace through a pipeline."""
    if select and not (source or pipeline):
        definition = f"AS {text_or_file(select)}"
    elif source and pipeline and not select:
        definition = from_pipeline(source, pipeline)
    else:
        raise typer.BadParameter("Give either a SELECT statement, or --from and --pipeline")
    client = connect(context)
    client.query(create_statement(name, definition, replace=replace, wait=False))
    if wait:
        _watch(client, name)
    else:
        tell(f"{name} is being built.")


@app.command()
def wait(context: typer.Context, name: Name) -> None:
    """Show a view's progress until it is current."""
    _watch(connect(context), name)


def _watch(client: Client, name: str) -> None:
    """It ends once no long work is under way, since a view of busy sources always has a little lag."""
    error = None
    with progress_bar() as bar:
        task = bar.add_task(name, total=None)
        while _is_busy(view := client.call("GET", view_path(name))):
            if view["error"] not in (None, error):
                tell(f"{name} is retrying after: {(error := view['error'])}")
            progress = view["progress"] or {"done": 0, "total": None}
            bar.update(task, description=f"{name} is {view['state']}", total=progress["total"])
            bar.update(task, completed=progress["done"])
            time.sleep(POLL_SECONDS)
    [rows] = client.query(f"SELECT RAW COUNT(*) FROM {quoted(name)}")
    tell(f"{name} is current, with {counted(rows, 'row')}.")
    if failures := client.call("GET", view_path(name))["failures"]:
        tell(f"It has {counted(failures, 'failure')}. See: tidemill materialized failures {name}")


def _is_busy(view: Json) -> bool:
    return view["state"] in ("building", "replacing") or bool(view["progress"]) or view["lag"] > LITTLE_LAG


@app.command("list")
def list_views(context: typer.Context, as_json: AsJson = False) -> None:
    """List the views, with their lag and failures."""
    views = connect(context).call("GET", VIEWS)["views"]
    if as_json:
        show_json(views)
    else:
        rows = ([v["name"], _state(v), v["lag"], v["failures"], ", ".join(v["sources"])] for v in views)
        show_table(["View", "State", "Lag", "Failures", "Sources"], rows)


def _state(view: Json) -> str:
    progress, text = view["progress"], str(view["state"])
    if progress and progress["total"]:
        text += f" {progress['done'] / progress['total']:.0%}"
    return f"{text}: {view['error']}" if view["error"] else text


@app.command()
def show(context: typer.Context, name: Name) -> None:
    """Print a view's definition and state as JSON."""
    show_json(connect(context).call("GET", view_path(name)))


@app.command()
def failures(
    context: typer.Context,
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List the documents that are left out of a view because they fail, with the reasons."""
    failed = connect(context).call("GET", view_path(name), params={"failures": limit})["failed"]
    if as_json:
        show_json(failed)
    else:
        show_table(["Keyspace", "Key", "Reason"], ([f["keyspace"], f["key"], f["reason"]] for f in failed))


@app.command()
def drop(context: typer.Context, name: Name) -> None:
    """Drop a view and its rows."""
    connect(context).query(drop_statement(name))
    tell(f"Dropped {name}.")
