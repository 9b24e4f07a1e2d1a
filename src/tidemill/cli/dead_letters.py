"""`tidemill function dead-letters`: the events on which a function failed."""

import re
from typing import Annotated, Any

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, local_time, show, show_json, show_table, tell
from tidemill.cli.function_flags import FunctionName
from tidemill.cli.function_tools import describe_failure
from tidemill.cli.options import AsJson
from tidemill.client.subscriptions import function_or_handler

app = typer.Typer(
    no_args_is_help=True, help="Inspect, replay or discard the events on which a function failed."
)

Ids = Annotated[list[str] | None, typer.Argument(help="Dead letters, as `list` shows them.")]
All = Annotated[bool, typer.Option("--all", help="Every dead letter of the function.")]


@app.command("list")
def list_letters(
    context: typer.Context,
    name: FunctionName,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List a function's dead letters."""
    function = function_or_handler(connect(context), name)
    letters, total = function.dead_letters(limit)
    if as_json:
        show_json(letters)
    elif letters:
        show_table(
            ["ID", "Event", "Key", "Failed at", "Attempts", "Error"],
            [
                [x["id"], x["event"], x["key"], local_time(x["failed_at"]), x["attempts"], _cause(x)]
                for x in letters
            ],
        )
    else:
        tell(f"{function} has no dead letters.")
    if total > len(letters):
        tell(f"These are {len(letters):,} of {total:,}. --limit shows more.")


@app.command("show")
def show_letter(
    context: typer.Context,
    name: FunctionName,
    id: Annotated[str, typer.Argument(help="The dead letter, as `list` shows it.")],
    as_json: AsJson = False,
) -> None:
    """Print a dead letter's error, stack and document."""
    letter = function_or_handler(connect(context), name).call("GET", _path(id))
    if as_json:
        show_json(letter)
        return
    where = f" in {letter['keyspace']}" if letter["keyspace"] else ""
    attempts = counted(letter["attempts"], "attempt")
    when = local_time(letter["failed_at"])
    show(f"The {letter['event']} of {letter['key']!r}{where} failed at {when}, after {attempts}.")
    if letter["overtaken"]:
        show("Newer work has overtaken it, so `replay --all` skips it.")
    show(f"\n{describe_failure(letter)}\n")
    for field in {"doc", "context", "base64", "request"}.intersection(letter):
        show_json(letter[field])


@app.command()
def replay(context: typer.Context, name: FunctionName, ids: Ids = None, everything: All = False) -> None:
    """Run the present code on dead letters, or send them again. --all skips those that are overtaken."""
    function, paths = function_or_handler(connect(context), name), _paths(ids, everything)
    count = sum(function.call("POST", f"{path}/replay")["count"] for path in paths)
    show(f"Queued {counted(count, 'dead letter')} for {function} to run again.")


@app.command()
def discard(context: typer.Context, name: FunctionName, ids: Ids = None, everything: All = False) -> None:
    """Forget dead letters."""
    function, paths = function_or_handler(connect(context), name), _paths(ids, everything)
    count = sum(function.call("DELETE", path)["count"] for path in paths)
    show(f"Discarded {counted(count, 'dead letter')}.")


def _cause(letter: dict[str, Any]) -> str:
    return f"(overtaken) {letter['error']}" if letter["overtaken"] else str(letter["error"])


def _paths(ids: list[str] | None, everything: bool) -> list[str]:
    if bool(ids) == everything:
        raise typer.BadParameter("name the dead letters, or say --all")
    return [_path(id) for id in ids] if ids else ["/dead-letters"]


def _path(id: str) -> str:
    if not re.fullmatch("[0-9a-f]+", id):
        raise typer.BadParameter(f"{id!r} is not a dead letter's ID")
    return f"/dead-letters/{id}"
