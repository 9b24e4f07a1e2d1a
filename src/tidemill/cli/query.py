"""`tidemill query`: run SQL++ statements, or open a shell for them."""

import sys
from typing import Annotated

import typer

from tidemill.cli.connection import connect
from tidemill.cli.options import named_values
from tidemill.cli.query_session import Format, ShellSession
from tidemill.client import ClientError


def query(
    context: typer.Context,
    statements: Annotated[
        str | None,
        typer.Argument(help="SQL++, with `;` between statements. Default: standard input, or a shell."),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="Binds $NAME to JSON, or else to text."),
    ] = None,
    scope: Annotated[
        str | None, typer.Option(metavar="BUCKET.SCOPE", help="Where collections named alone are.")
    ] = None,
    format: Annotated[Format | None, typer.Option(help="Default: table on a terminal, or else json.")] = None,
    timeout: Annotated[str | None, typer.Option(help="For each statement, such as 30s.")] = None,
    txtimeout: Annotated[str, typer.Option(help="From each BEGIN to its COMMIT.")] = "2m",
    readonly: Annotated[bool, typer.Option("--readonly", help="Refuse statements that write.")] = False,
) -> None:
    """Run SQL++ statements. The first that fails stops the rest."""
    values = named_values(parameters, "--param")
    fields = {"$" + name.removeprefix("$"): value for name, value in values.items()}
    given = {"query_context": scope, "timeout": timeout, "txtimeout": txtimeout, "readonly": readonly}
    fields |= {name: value for name, value in given.items() if value}
    session = ShellSession(
        connect(context), format or (Format.table if sys.stdout.isatty() else Format.json), fields
    )
    try:
        if statements is None and sys.stdin.isatty():
            from tidemill.cli.query_shell import run_shell

            run_shell(session)
        else:
            session.run(sys.stdin.read() if statements is None else statements)
            if session.in_transaction:
                raise ClientError("The statements begin a transaction, and end without COMMIT or ROLLBACK.")
    finally:
        session.roll_back()
