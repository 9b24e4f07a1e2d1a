"""`tidemill function deploy`, and `dev`, which deploys on every save."""

import time
from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli import function_flags as flag
from tidemill.cli.connection import connect
from tidemill.cli.display import counted, printable, progress_bar, show, tell
from tidemill.cli.watching import on_every_save
from tidemill.client import Client, ClientError
from tidemill.client.function_files import files_of
from tidemill.client.functions import POLL_SECONDS, Definition, Function, Log, alias_of, keyspace_in

Create = Annotated[
    bool,
    typer.Option(
        "--create", help="Create a missing source too. Missing collections that it writes always are."
    ),
]
FromNow = Annotated[
    bool, typer.Option("--from-now", help="At the first deployment, skip existing documents.")
]


def deploy(
    context: typer.Context,
    file: flag.HandlerFile,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until it has caught up.")] = False,
    from_now: FromNow = False,
    create: Create = False,
    name: flag.Name = None,
    source: flag.Source = None,
    bind: flag.Bind = None,
    bind_read: flag.BindRead = None,
    bind_url: flag.BindUrl = None,
    secret: flag.Secret = None,
    constant: flag.Constant = None,
    setting: flag.Setting = None,
) -> None:
    """Start a function, or update a running one in place without missing a change."""
    client = connect(context)
    flags = flag.Flags(name, source, bind, bind_read, bind_url, secret, constant, setting)
    deployed, failed = [], False
    for definition in flags.definitions(client, file):
        try:
            deployed.append(_deploy(client, file, definition, create=create, from_now=from_now))
        except ClientError as error:
            tell(f"Error: {Function.of(client, definition)}: {error}")
            failed = True
    for function in deployed if wait else []:
        _wait_for_backlog(function)
    if failed:
        raise typer.Exit(1)


def dev(
    context: typer.Context,
    file: flag.HandlerFile,
    from_now: FromNow = False,
    create: Create = False,
    name: flag.Name = None,
    source: flag.Source = None,
    bind: flag.Bind = None,
    bind_read: flag.BindRead = None,
    bind_url: flag.BindUrl = None,
    secret: flag.Secret = None,
    constant: flag.Constant = None,
    setting: flag.Setting = None,
) -> None:
    """Deploy a function whenever its file or an import is saved, and follow its log. It stays deployed."""
    client = connect(context)
    flags = flag.Flags(name, source, bind, bind_read, bind_url, secret, constant, setting)
    logs: dict[Function, Log] = {}

    def deploy_all() -> None:
        for definition in flags.definitions(client, file):
            function = Function.of(client, definition)
            log = logs.get(function) or Log(function, 0)
            logs[_deploy(client, file, definition, create=create, from_now=from_now)] = log

    tell(f"Watching {file}. Press Ctrl-C to stop.")
    on_every_save(
        deploy_all, lambda: files_of(file), lambda: [line for log in logs.values() for line in log.news()]
    )


def _deploy(client: Client, file: Path, definition: Definition, *, create: bool, from_now: bool) -> Function:
    function = Function.of(client, definition)
    stored = function.stored()
    if from_now:
        definition["settings"]["dcp_stream_boundary"] = "from_now"
    with flag.pointing_at_errors(file, definition):
        for keyspace in function.deploy(definition, create=create):
            tell(f"Created {keyspace}.")
    verb = "Deployed"
    if stored and stored["settings"]["deployment_status"]:
        verb = "Updated" if stored["settings"]["processing_status"] else "Updated and resumed"
    wiring = definition["depcfg"]
    aliases = [alias_of(b) for kind in ("buckets", "curl", "constants") for b in wiring[kind]]
    bound = f", with {', '.join(aliases)}" if aliases else ""
    show(f"{verb} {function} on {keyspace_in(wiring, 'source_{}')}{bound}.")
    return function


def _wait_for_backlog(function: Function) -> None:
    began = time.monotonic()
    with progress_bar() as bar:
        task = bar.add_task(str(function), total=None)
        while (activity := function.activity()).backlog:
            status = function.status()
            if status["composite_status"] != "deployed":
                raise ClientError(
                    f"{function} is now {status['composite_status']}. {status.get('error', '')}"
                )
            description = f"{function}: {status.get('error') or counted(activity.handled, 'change')}"
            total = activity.handled + activity.backlog
            bar.update(task, description=printable(description), completed=activity.handled, total=total)
            time.sleep(POLL_SECONDS)
    seconds = time.monotonic() - began
    show(f"{function} caught up in {seconds:.1f} s. It has handled {counted(activity.handled, 'change')}.")
    if activity.dead_letters:
        letters = counted(activity.dead_letters, "dead letter")
        tell(f"It has {letters}: see `tidemill function dead-letters list {function}`.")
