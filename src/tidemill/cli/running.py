"""`tidemill run`."""

import logging
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli.projects import Environment
from tidemill.cli.target import Target
from tidemill.client import ClientError
from tidemill.client.files import project_folder
from tidemill.client.handlers.consumer import Consumer
from tidemill.client.handlers.loading import load_handlers
from tidemill.client.handlers.running import run_consumers
from tidemill.client.projects import Project
from tidemill.client.projects.kinds.handlers import load_project


def run(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="Python files.", show_default="the project's"),
    ] = None,
    environment: Environment = None,
) -> None:
    """Run the Python handlers that files declare with @db.on_change, until stopped."""
    project = (
        Project.load(files[0].parent if files else Path(), environment) if environment or not files else None
    )
    _pass_on(context.obj, project)
    if files:
        loaded = load_handlers(files, project_folder(files[0].parent) or Path())
    else:
        assert project is not None
        loaded = load_project(project)
    if not loaded:
        where = "Declare one with @db.on_change" if files else "List them under [handlers], or name a file"
        raise ClientError(f"There is no handler to run. {where}.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tidemill").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_consumers([Consumer(client, handler) for client, handler in loaded], threading.Event())


def _pass_on(target: Target, project: Project | None) -> None:
    """The files call `connect` themselves, which reads these variables."""
    chosen = {
        "URL": target.url or (project and project.url),
        "USER": target.user or (project and project.user),
        "PASSWORD": target.password,
        "CA_CERT": target.ca_cert,
        "PORT_OFFSET": target.port_offset,
    }
    os.environ.update({f"TIDEMILL_{name}": str(value) for name, value in chosen.items() if value is not None})
