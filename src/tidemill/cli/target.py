"""The options given before a command's name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer


def port_offset_option(help: str, envvar: str | None = None) -> Any:
    """Its range keeps every port valid."""
    return typer.Option(min=-8000, max=54000, envvar=envvar, help=help)


@dataclass(frozen=True)
class Target:
    url: str | None
    port_offset: int | None
    user: str | None
    password: str | None
    ca_cert: Path | None
