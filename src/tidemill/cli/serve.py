"""`tidemill serve`."""

import asyncio
import gc
import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.client import LocalLogin, published

if TYPE_CHECKING:
    from tidemill.server import Options

# How long a busy thread may keep the GIL from the event loop. Python's 5 ms would show in every reply.
GIL_SWITCH_SECONDS = 0.0005
# Batches allocate many objects and few cycles, so the collector can look less often.
GC_THRESHOLD = 50_000


def serve(
    data: Annotated[Path, typer.Option(help="The folder that holds the data.")] = Path("tidemill-data"),
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port_offset: Annotated[
        int, typer.Option(min=-8000, max=54000, envvar="TIDEMILL_PORT_OFFSET", help="Added to every port.")
    ] = 0,
    store: Annotated[
        str | None,
        typer.Option(
            envvar="TIDEMILL_STORE", help="A postgresql:// URL, to keep the data there and share it."
        ),
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(help="How many partitions a new PostgreSQL store gets; 16 unless given.")
    ] = None,
) -> None:
    """Run the server. TIDEMILL_PASSWORD sets a new store's password; without it one is generated."""
    import uvloop

    from tidemill.server import Options, StartupError
    from tidemill.store import StoreError

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    gc.set_threshold(GC_THRESHOLD)
    try:
        uvloop.run(
            _run(Options(data, host, port_offset, os.environ.get("TIDEMILL_PASSWORD"), store, partitions))
        )
    except (StartupError, StoreError) as error:
        sys.exit(f"Error: {error}")


async def _run(options: "Options") -> None:
    from tidemill.auth.users import FIRST_USER, LOCAL_USER
    from tidemill.server import serve

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serve(options) as server:
        host = "127.0.0.1" if options.host in ("0.0.0.0", "localhost") else options.host
        url = f"http://{f'[{host}]' if ':' in host else host}:{server.ports.management}"
        with published(LocalLogin(url, LOCAL_USER, server.users.local_token)):
            place = "PostgreSQL" if options.store else options.data
            print(f"Tidemill is ready at {url}, with its data in {place}", flush=True)
            if server.generated_password:
                print(
                    f"User: {FIRST_USER}\nPassword: {server.generated_password}  (shown only once)",
                    flush=True,
                )
            gc.freeze()
            await stop.wait()
