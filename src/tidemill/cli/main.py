"""The command's entry point: its global options, and the list of its commands."""

import io
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tidemill.cli.target import Target, port_offset_option

# Each command's module, and its function or Typer there.
COMMANDS = {
    "serve": "serve.serve",
    "init": "projects.init",
    "plan": "projects.plan",
    "apply": "projects.apply",
    "dev": "projects.dev",
    "pull": "projects.pull",
    "import": "importing.import_file",
    "query": "query.query",
    "export": "exporting.export",
    "get": "documents.get",
    "put": "documents.put",
    "delete": "documents.delete",
    "run": "running.run",
    "watch": "changes.watch",
    "subscription": "changes.app",
    "function": "functions.app",
    "view": "views.app",
    "materialized": "materialized.app",
    "user": "users.app",
    "backup": "backup.backup",
    "restore": "backup.restore",
    "check": "backup.check",
    "nodes": "cluster.nodes",
    "migrate": "cluster.migrate",
}


class _LazyCommands(TyperGroup):
    """Loads a command's module only when it is run or listed, which keeps the server's start quick."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(".")
        found, holder = getattr(import_module(f"tidemill.cli.{module}"), name), typer.Typer()
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            holder.command(cmd_name)(found)
        return typer.main.get_group(holder).commands[cmd_name]


app = typer.Typer(cls=_LazyCommands, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("tidemill", version("tidemill"))
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Option(envvar="TIDEMILL_URL", help="The server's management address, if not local.")
    ] = None,
    port_offset: Annotated[
        int | None, port_offset_option("Picks among local servers.", "TIDEMILL_PORT_OFFSET")
    ] = None,
    user: Annotated[str | None, typer.Option(envvar="TIDEMILL_USER", help="Who to log in as.")] = None,
    password: Annotated[
        str | None,
        typer.Option(envvar="TIDEMILL_PASSWORD", help="Not needed for a server that you started here."),
    ] = None,
    ca_cert: Annotated[
        Path | None,
        typer.Option(
            envvar="TIDEMILL_CA_CERT", exists=True, help="The authority to trust for an https --url, as PEM."
        ),
    ] = None,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A document database whose data does work."""
    context.obj = Target(url, port_offset, user, password, ca_cert)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tidemill")
    except Exception as error:
        from tidemill.cli.display import explained
        from tidemill.client import ClientError
        from tidemill.documents.errors import DocumentError
        from tidemill.store import StoreError

        if not isinstance(error, ClientError | DocumentError | StoreError | OSError | UnicodeError):
            raise
        sys.exit(f"Error: {explained(error)}")
