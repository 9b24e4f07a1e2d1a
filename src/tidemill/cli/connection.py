"""Which server a command talks to, and as whom."""

import ssl
from contextlib import suppress

import httpx
import typer

from tidemill.api.ports import Ports
from tidemill.cli.logins import LocalLogin, local_logins
from tidemill.cli.target import Target
from tidemill.client import Client, ClientError


def connect(context: typer.Context) -> Client:
    target: Target = context.obj
    port = Ports.with_offset(target.port_offset or 0).management
    url = _parsed(target.url or f"http://127.0.0.1:{port}")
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
    elif target.user or target.url:
        raise ClientError(
            f"Give the password of {target.user or 'Administrator'} at {address} "
            "in TIDEMILL_PASSWORD, or with --password."
        )
    else:
        raise ClientError(f"Found no server of yours at {address}. {_advice(running)}")
    context.call_on_close(client.close)
    return client


def _parsed(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise typer.BadParameter(f"{text!r} is not an address such as http://db.example:8091", param_hint="--url")


def _advice(running: list[LocalLogin]) -> str:
    offsets = sorted((httpx.URL(login.url).port or 0) - Ports().management for login in running)
    if offsets:
        return f"Pick one that is running with --port-offset {' or '.join(map(str, offsets))}."
    return (
        "Start one with `tidemill serve`, or name one with --url and give its password in TIDEMILL_PASSWORD."
    )


def _trusting_only(certificate: str) -> ssl.SSLContext:
    """A local server is known by its very certificate, which seldom names the loopback address."""
    context = ssl.create_default_context(cadata=certificate)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
