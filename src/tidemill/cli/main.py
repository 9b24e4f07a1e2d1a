"""The command's entry point: its global options, and the list of its commands."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tidemill.cli import cluster, documents, functions, importing, query, serve, views
from tidemill.cli.connection import Target
from tidemill.client import ClientError
from tidemill.documents.errors import DocumentError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command("import")(importing.import_file)
app.command()(query.query)
app.command()(documents.export)
app.command()(documents.get)
app.command()(documents.put)
app.command()(documents.delete)
app.command()(cluster.nodes)
app.command()(cluster.migrate)
app.add_typer(functions.app, name="function")
app.add_typer(views.app, name="view")


def _show_version(asked: bool) -> None:
    if asked:
        print("tidemill", version("tidemill"))
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Option(envvar="TIDEMILL_URL", help="The server's management address, if not local.")
    ] = None,
    port_offset: Annotated[
        int | None, typer.Option(envvar="TIDEMILL_PORT_OFFSET", help="Picks among local servers.")
    ] = None,
    user: Annotated[str | None, typer.Option(envvar="TIDEMILL_USER", help="Who to log in as.")] = None,
    password: Annotated[
        str | None,
        typer.Option(envvar="TIDEMILL_PASSWORD", help="Not needed for a server that you started here."),
    ] = None,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A document database whose data does work."""
    context.obj = Target(url, port_offset, user, password)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tidemill")
    except (ClientError, DocumentError, OSError, UnicodeError) as error:
        sys.exit(f"Error: {error}")
