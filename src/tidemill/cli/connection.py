"""Which server a command talks to, and as whom."""

import ssl

import httpx
import typer

from tidemill.cli.logins import local_logins
from tidemill.cli.target import Target
from tidemill.client import Client, ClientError
from tidemill.ports import Ports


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
    tls = None
    if matching and matching[0].certificate:
        tls = _trusting_only(matching[0].certificate)
    elif target.ca_cert:
        tls = ssl.create_default_context(cafile=target.ca_cert)
    if matching and target.user is None:
        client = Client(address, matching[0].user, matching[0].password, tls)
    elif target.password is not None:
        client = Client(address, target.user or "Administrator", target.password, tls)
    else:
        raise ClientError(
            f"Found no server of yours at {address}. Start one with `tidemill serve`, "
            "or name one with --url and give its password in TIDEMILL_PASSWORD."
        )
    context.call_on_close(client.close)
    return client


def _trusting_only(certificate: str) -> ssl.SSLContext:
    """A local server is known by its very certificate, which seldom names the loopback address."""
    context = ssl.create_default_context(cadata=certificate)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
