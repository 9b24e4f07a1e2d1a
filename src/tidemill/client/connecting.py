"""Which server a client talks to, and as whom."""

import os
import ssl
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import httpx

from tidemill.api.local_logins import LocalLogin, local_logins
from tidemill.api.ports import Ports
from tidemill.client.errors import ClientError
from tidemill.client.handlers.loading import LOADING
from tidemill.client.http import Client


def connect(
    url: str | None = None,
    *,
    user: str | None = None,
    password: str | None = None,
    ca_cert: str | Path | None = None,
    port_offset: int | None = None,
) -> Client:
    """A client for the server at `url`, or else for the one that this user runs on this machine.

    What is not given comes from TIDEMILL_URL, TIDEMILL_USER, TIDEMILL_PASSWORD, TIDEMILL_CA_CERT and
    TIDEMILL_PORT_OFFSET. A server of one's own needs no password. No request is sent yet.
    """
    if (loading := LOADING.get()) and loading.client:
        return loading.client  # A test must never reach the server that a file names.
    url, user = url or _variable("URL"), user or _variable("USER")
    password, ca_cert = password or _variable("PASSWORD"), ca_cert or _variable("CA_CERT")
    if port_offset is None and (offset := _variable("PORT_OFFSET")):
        if not offset.removeprefix("-").isdecimal():
            raise ClientError(f"TIDEMILL_PORT_OFFSET must be a whole number, not {offset!r}")
        port_offset = int(offset)
    port = Ports.with_offset(port_offset or 0).management
    wanted = _parsed(url or f"http://127.0.0.1:{port}")
    running = local_logins()
    if url is None:
        matching = [login for login in running if httpx.URL(login.url).port == port]
        if not matching and port_offset is None and len(running) == 1:
            matching = running
    else:
        same = wanted.copy_with(host="127.0.0.1") if wanted.host == "localhost" else wanted
        matching = [login for login in running if login.url == str(same).rstrip("/")]
    address = matching[0].url if matching else str(wanted)
    tls = None
    if matching and matching[0].certificate:
        tls = _trusting_only(matching[0].certificate)
    elif ca_cert:
        tls = ssl.create_default_context(cafile=ca_cert)
    if matching and user is None:
        client = Client(address, matching[0].user, matching[0].password, tls)
        client.http.auth = _LocalAuth(matching[0])
        return client
    if password is not None:
        return Client(address, user or "Administrator", password, tls)
    if user or url:
        raise ClientError(
            f"Give the password of {user or 'Administrator'} at {address} "
            "in TIDEMILL_PASSWORD, or with --password."
        )
    raise ClientError(f"Found no server of yours at {address}. {_advice(running)}")


class _LocalAuth(httpx.Auth):
    """A server makes a new local login at each start, which a client that outlives a restart has to read."""

    def __init__(self, login: LocalLogin) -> None:
        self._login = login

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        used = self._login
        reply = yield next(httpx.BasicAuth(used.user, used.password).auth_flow(request))
        if reply.status_code == 401:
            self._login = login = next((it for it in local_logins() if it.url == used.url), used)
            if login != used:
                yield next(httpx.BasicAuth(login.user, login.password).auth_flow(request))


def _variable(name: str) -> str | None:
    return os.environ.get(f"TIDEMILL_{name}") or None


def _parsed(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ClientError(f"{text!r} is not an address such as http://db.example:8091")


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
