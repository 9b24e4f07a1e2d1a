"""`tidemill serve`."""

import asyncio
import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.api.local_logins import LocalLogin, published
from tidemill.cli.logs import LogFormat, start_logging
from tidemill.cli.options import DATA_FOLDER, Partitions
from tidemill.cli.process import collecting_garbage, limit_stopping, prepare_process
from tidemill.cli.target import port_offset_option

if TYPE_CHECKING:
    from tidemill.server import Options

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def serve(
    context: typer.Context,
    data: Annotated[Path, typer.Option(help="The folder that holds the data.")] = DATA_FOLDER,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port_offset: Annotated[
        int | None, port_offset_option("Added to every port; TIDEMILL_PORT_OFFSET, or 0, unless given.")
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            envvar="TIDEMILL_STORE", help="A postgresql:// URL, to keep the data there and share it."
        ),
    ] = None,
    partitions: Partitions = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(
            envvar="TIDEMILL_TLS_CERT", help="A PEM certificate chain. Every port then takes only TLS."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="TIDEMILL_TLS_KEY", help="Its private key, if in a file of its own.")
    ] = None,
    allow_plaintext: Annotated[
        bool,
        typer.Option(
            "--allow-plaintext", envvar="TIDEMILL_ALLOW_PLAINTEXT", help="Listen beyond loopback without TLS."
        ),
    ] = False,
    max_connections: Annotated[
        int | None, typer.Option(min=1, help="The most on each port; 4,096 unless given.")
    ] = None,
    log_format: Annotated[
        LogFormat, typer.Option(envvar="TIDEMILL_LOG_FORMAT", help="Of the log on standard error.")
    ] = LogFormat.TEXT,
) -> None:
    """Run the server. TIDEMILL_PASSWORD sets a new store's password; without it one is generated."""
    import uvloop

    from tidemill.api.listening import MAX_CONNECTIONS, CannotListen
    from tidemill.server import Options

    if tls_key and not tls_cert:
        raise typer.BadParameter("--tls-key needs --tls-cert")
    if port_offset is None:
        port_offset = context.obj.port_offset or 0
    start_logging(log_format)
    prepare_process()
    options = Options(
        data,
        host,
        port_offset,
        os.environ.get("TIDEMILL_PASSWORD"),
        store,
        partitions,
        tls_cert,
        tls_key,
        allow_plaintext,
        max_connections or MAX_CONNECTIONS,
    )
    try:
        uvloop.run(_run(options))
    except CannotListen as error:
        sys.exit(f"Error: {error}")


async def _run(options: "Options") -> None:
    from tidemill.auth.users import FIRST_USER, LOCAL_USER
    from tidemill.server import serve

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serve(options) as server:
        host = {"0.0.0.0": "127.0.0.1", "localhost": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
        scheme = "https" if options.tls_cert else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{server.ports.management}"
        with published(LocalLogin(url, LOCAL_USER, server.users.local_token, _own_certificate(options))):
            location = "PostgreSQL" if options.store else options.data
            print(f"Tidemill is ready at {url}, with its data in {location}", flush=True)
            if server.generated_password:
                print(
                    f"User: {FIRST_USER}\nPassword: {server.generated_password}  (shown only once)",
                    flush=True,
                )
            with collecting_garbage():
                await stop.wait()
            limit_stopping()


def _own_certificate(options: "Options") -> str | None:
    """The first of the chain, without the key that may share its file."""
    found = _CERTIFICATE.search(options.tls_cert.read_bytes()) if options.tls_cert else None
    return found[0].decode() if found else None
