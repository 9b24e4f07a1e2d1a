"""The client that a command uses."""

import typer

from tidemill import client
from tidemill.cli.target import Target


def connect(context: typer.Context, url: str | None = None, user: str | None = None) -> client.Client:
    """`url` and `user` hold unless the options before the command's name say otherwise."""
    target: Target = context.obj
    connected = client.connect(
        target.url or url,
        user=target.user or user,
        password=target.password,
        ca_cert=target.ca_cert,
        port_offset=target.port_offset,
    )
    context.call_on_close(connected.close)
    return connected
