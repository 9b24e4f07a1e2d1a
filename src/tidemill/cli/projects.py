"""`tidemill init`, `plan`, `apply`, `dev` and `pull`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.display import counted, show, show_json, tell
from tidemill.cli.options import AsJson
from tidemill.cli.watching import on_every_save
from tidemill.client import Client, ClientError, projects
from tidemill.client.functions import Function, Log
from tidemill.client.projects import Change, Plan, Project

EXIT_DIFFERENT = 3

Folder = Annotated[Path, typer.Argument(file_okay=False, help="The project's folder.", show_default="here")]
Environment = Annotated[
    str | None, typer.Option("--env", envvar="TIDEMILL_ENV", help="One of the project's environments.")
]
DropCollections = Annotated[
    bool,
    typer.Option("--drop-collections", help="Drop those that the project no longer has, documents and all."),
]
Adopt = Annotated[
    bool, typer.Option("--adopt", help="Replace definitions of the same names that the project did not make.")
]
Locked = Annotated[bool, typer.Option("--locked", help="Refuse npm packages that tidemill.lock lacks.")]

_SIGNS = {"create": "+", "update": "~", "remove": "-"}


def init(folder: Folder = Path()) -> None:
    """Make a small project, with a function and its test."""
    _list_files(folder, projects.create(folder))
    tell("In that folder, `pytest` tests it, and `tidemill apply` deploys it to a running `tidemill serve`.")


def plan(
    context: typer.Context,
    folder: Folder = Path(),
    environment: Environment = None,
    drop_collections: DropCollections = False,
    adopt: Adopt = False,
    locked: Locked = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if there is a difference.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check a project, and show how a server differs from it."""
    project = Project.load(folder, environment, locked=locked)
    client = connect(context, project.url, project.user)
    planned = Plan(client, project, drop_collections=drop_collections, adopt=adopt)
    if as_json:
        _tell_notices(planned)
        show_json(
            [
                {"action": c.action, "kind": c.kind.section, "name": c.name, "details": c.details}
                for c in planned.changes
            ]
        )
    else:
        for change in planned.changes:
            _show_change(change)
        _conclude(planned, client, "Would make")
    if check and planned.changes:
        raise typer.Exit(EXIT_DIFFERENT)


def apply(
    context: typer.Context,
    folder: Folder = Path(),
    environment: Environment = None,
    drop_collections: DropCollections = False,
    adopt: Adopt = False,
    locked: Locked = False,
) -> None:
    """Check a project, and make a server match it."""
    project = Project.load(folder, environment, locked=locked)
    client = connect(context, project.url, project.user)
    _apply(client, Plan(client, project, drop_collections=drop_collections, adopt=adopt))


def dev(context: typer.Context, folder: Folder = Path(), environment: Environment = None) -> None:
    """Apply a project whenever one of its files is saved, and follow the logs of its functions."""
    first = Project.load(folder, environment)
    client, files = connect(context, first.url, first.user), set(first.files)
    logs: dict[Function, Log] = {}

    def apply_again() -> None:
        project = Project.load(folder, environment)
        try:
            _follow_logs(client, project, logs)
            _apply(client, Plan(client, project))
        finally:
            files.update(project.files)

    def news() -> list[str]:
        lines = []
        for function, log in logs.items():
            with suppress(ClientError):  # it has not been made, or the server is restarting
                lines += [f"{function}: {line}" for line in log.news()]
        return lines

    tell(f"Watching {first.folder}. Press Ctrl-C to stop.")
    on_every_save(apply_again, lambda: files, news)


def pull(
    context: typer.Context,
    folder: Folder = Path(),
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")] = False,
) -> None:
    """Write a server's definitions as a project."""
    _list_files(folder, projects.pull(connect(context), folder, overwrite=force))


def _apply(client: Client, planned: Plan) -> None:
    for change in planned.apply():
        _show_change(change)
    _conclude(planned, client, "Made")


def _follow_logs(client: Client, project: Project, logs: dict[Function, Log]) -> None:
    names = project.sections.get("functions")
    declared = [Function.named(client, name) for name in names] if isinstance(names, dict) else []
    for function in logs.keys() - declared:
        del logs[function]
    logs.update({function: Log(function, 0) for function in declared if function not in logs})


def _show_change(change: Change) -> None:
    show("\n    ".join([f"{_SIGNS[change.action]} {change}", *change.details]))


def _tell_notices(planned: Plan) -> None:
    for notice in planned.notices:
        tell(notice)
    for change in planned.kept:
        tell(
            f"The {change.kind.noun} {change.name} is no longer declared. "
            "It stays unless you add --drop-collections."
        )


def _conclude(planned: Plan, client: Client, verb: str) -> None:
    _tell_notices(planned)
    if planned.changes:
        show(f"{verb} {counted(len(planned.changes), 'change')} to {client.url}.")
    else:
        show(f"No changes: {client.url} matches the project.")


def _list_files(folder: Path, names: list[str]) -> None:
    show("\n".join(f"Wrote {folder / name}" for name in names))
