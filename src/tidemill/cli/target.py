"""The options given before a command's name."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    url: str | None
    port_offset: int | None
    user: str | None
    password: str | None
    ca_cert: Path | None
