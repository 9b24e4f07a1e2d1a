"""Which server a command talks to, and as whom."""

from dataclasses import dataclass

import httpx
import typer

from tidemill.client import Client, ClientError, local_logins
from tidemill.ports import Ports


@dataclass(frozen=True)
class Target:
    """The options given before the command's name."""

    url: str | None
    port_offset: int | None
    user: str | None
    password: str | None


def connect(context: typer.Context) -> Client:
    target: Target = context.obj
    port = Ports.with_offset(target.port_offset or 0).management
    url = httpx.URL(target.url or f"http://127.0.0.1:{port}")
    running = local_logins()
    if target.url is None:
        matching = [login for login in running if httpx.URL(login.url).port == port]
        if not matching and target.port_offset is None and len(running) == 1:
            matching = running
    else:
        same = url.copy_with(host="127.0.0.1") if url.host == "localhost" else url
        matching = [login for login in running if login.url == str(same).rstrip("/")]
    address = matching[0].url if matching else str(url)
    if matching and target.user is None:
        client = Client(address, matching[0].user, matching[0].password)
    elif target.password is not None:
        client = Client(address, target.user or "Administrator", target.password)
    else:
        raise ClientError(
            f"Found no server of yours at {address}. Start one with `tidemill serve`, "
            "or name one with --url and give its password in TIDEMILL_PASSWORD."
        )
    context.call_on_close(client.close)
    return client
