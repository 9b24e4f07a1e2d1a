"""`tidemill function`: the group of commands, and those that list, pause and remove functions."""

import time
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import typer

from tidemill.cli import dead_letters, function_deploy, function_tools
from tidemill.cli.connection import connect
from tidemill.cli.display import counted, local_time, show, show_json, show_table, tell
from tidemill.cli.function_flags import FunctionName
from tidemill.cli.options import AsJson
from tidemill.client import ClientError
from tidemill.client.functions import EVENTING, POLL_SECONDS, Activity, Function, Log, keyspace_in
from tidemill.client.subscriptions import Subscription, function_or_handler, subscriptions_of

FIRST_LOG_BYTES = 1 << 16
WRITING = "While writing a function"

app = typer.Typer(no_args_is_help=True, help="Deploy, watch and develop JavaScript functions.")
app.command()(function_deploy.deploy)


@app.command("list")
def list_functions(context: typer.Context, as_json: AsJson = False) -> None:
    """List functions, with their state, backlog and failures."""
    client = connect(context)
    definitions, statuses, stats = (
        client.call("GET", f"{EVENTING}/api/v1/{path}") for path in ("functions", "status", "stats")
    )
    status_of = {Function.of(client, status): status for status in statuses["apps"]}
    activity_of = {Function.of(client, each): Activity.of(each) for each in stats}
    rows = [
        {
            "name": str(function),
            "language": "javascript",
            "state": status_of[function]["composite_status"],
            "source": str(keyspace_in(definition["depcfg"], "source_{}")),
            **msgspec.to_builtins(activity_of[function]),
            "error": status_of[function].get("error"),
        }
        for definition in definitions
        if (function := Function.of(client, definition)) in status_of and function in activity_of
    ]
    rows += [_handler_row(status) for status in subscriptions_of(client) if status["handler"]]
    rows.sort(key=lambda row: row["name"])
    if as_json:
        show_json(rows)
    elif rows:
        fields = [
            "name",
            "state",
            "source",
            "handled",
            "backlog",
            "timers",
            "sends",
            "dead_letters",
            "held_bytes",
        ]
        show_table(
            [f.replace("_", " ").capitalize() for f in fields], [[row[f] for f in fields] for row in rows]
        )
        for row in rows:
            if row["error"]:
                tell(f"{row['name']}: {row['error']}")
    else:
        tell("There are no functions. `tidemill function deploy FILE` adds one.")


def _handler_row(status: dict[str, Any]) -> dict[str, Any]:
    figures = {name: status.get(name, 0) for name in Activity.__annotations__}
    described = {
        "name": status["name"],
        "language": "python",
        "state": status["state"],
        "source": status["keyspace"],
    }
    return described | figures | {"error": None, "consumers": status["consumers"]}


@app.command()
def logs(
    context: typer.Context,
    name: FunctionName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many past lines to print.")] = 100,
) -> None:
    """Print what a function logged, and its failures, oldest first."""
    function = _in_the_server(context, name)
    log = Log(function, FIRST_LOG_BYTES)
    if len(log.tail) < lines:
        log = Log(function, lines * FIRST_LOG_BYTES)
    news = log.tail[-lines:] if lines else []
    with suppress(KeyboardInterrupt):
        while news or follow:
            if news:
                show("\n".join(news))
            else:
                time.sleep(POLL_SECONDS)
            news = log.news() if follow else []


@app.command()
def outbox(
    context: typer.Context,
    name: FunctionName,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the sends that wait to be accepted, oldest first."""
    function = Function.find(connect(context), name)
    found = function.call("GET", "/outbox", limit=limit)
    if as_json:
        show_json(found["sends"])
    elif found["sends"]:
        rows = [
            [
                send["key"],
                f"{send['method']} {send['binding']} {send['path']}",
                send["attempts"],
                local_time(send["next_attempt_at"]) if send["next_attempt_at"] else "",
                send["error"],
            ]
            for send in found["sends"]
        ]
        show_table(["Key", "Request", "Attempts", "Next attempt", "Error"], rows)
        tell(f"Waiting: {counted(found['total'], 'send')}, the oldest for {found['lag_seconds']:,.0f} s.")
    else:
        tell(f"No send of {function} is waiting.")


@app.command()
def pause(context: typer.Context, name: FunctionName) -> None:
    """Stop a function, keeping its position in the feed and its timers."""
    function_or_handler(connect(context), name).step("pause")
    show(f"Paused {name}.")


@app.command()
def resume(context: typer.Context, name: FunctionName) -> None:
    """Continue a paused function from where it stopped."""
    function_or_handler(connect(context), name).step("resume")
    show(f"Resumed {name}.")


@app.command()
def undeploy(context: typer.Context, name: FunctionName) -> None:
    """Stop a function, and forget its position in the feed and its timers."""
    function = _in_the_server(context, name)
    timers, sends = (activity := function.activity()).timers, activity.sends
    function.step("undeploy")
    show(f"Undeployed {function}" + (f" and deleted {counted(timers, 'timer')}." if timers else "."))
    if sends:
        tell(f"What waited in its outbox ({counted(sends, 'send')}) is kept as dead letters.")


@app.command()
def delete(
    context: typer.Context,
    name: FunctionName,
    force: Annotated[bool, typer.Option("--force", help="Undeploy it first, if need be.")] = False,
) -> None:
    """Remove an undeployed function, with its log and dead letters."""
    function = function_or_handler(connect(context), name)
    if isinstance(function, Subscription):
        if not force and function.call("GET")["consumers"]:
            raise ClientError(f"{function} is running. Stop its processes first, or add --force.")
    elif force and function.status()["deployment_status"]:
        function.step("undeploy")
    function.call("DELETE")
    show(f"Deleted {function}.")


@app.command()
def export(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Default: every function.")] = None,
) -> None:
    """Print definitions in Couchbase's export format, without their secrets."""
    if name is None:
        show_json(connect(context).call("GET", f"{EVENTING}/api/v1/export"))
    else:
        show_json([Function.find(connect(context), name).call("GET")])


def _in_the_server(context: typer.Context, name: str) -> Function:
    function = function_or_handler(connect(context), name)
    if isinstance(function, Subscription):
        raise ClientError(f"{name} is a Python handler. It logs and stops with its `tidemill run` process.")
    return function


app.add_typer(dead_letters.app, name="dead-letters")
app.command("try", rich_help_panel=WRITING)(function_tools.try_function)
app.command(rich_help_panel=WRITING)(function_deploy.dev)
app.command(rich_help_panel=WRITING)(function_tools.debug)
app.command(rich_help_panel=WRITING)(function_tools.types)
