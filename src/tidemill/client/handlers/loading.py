"""Importing a file for the handlers that it declares."""

import importlib.util
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tidemill.client.errors import ClientError
from tidemill.client.handlers.definition import Handler

if TYPE_CHECKING:
    from tidemill.client.http import Client


@dataclass
class Loading:
    client: "Client | None"  # what `connect` gives, whatever it is asked for
    declared: list[tuple["Client", Handler]] = field(default_factory=list)


LOADING: ContextVar[Loading | None] = ContextVar("loading", default=None)


def load_handlers(
    files: Iterable[Path], root: Path | None = None, client: "Client | None" = None
) -> list[tuple["Client", Handler]]:
    """Each with the client that declared it. A file can import from its own folder, and from `root`."""
    loading = Loading(client)
    token = LOADING.set(loading)
    try:
        for file in dict.fromkeys(file.resolve() for file in files):
            folders = [str(file.parent), *([str(root.resolve())] if root else [])]
            sys.path[:0] = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
            _import(file)
    finally:
        LOADING.reset(token)
    return loading.declared


def _import(file: Path) -> None:
    known = sys.modules.get(file.stem)
    if known is not None and getattr(known, "__file__", None) == str(file):
        return  # Another of the files has imported it.
    name = file.stem if known is None else f"{file.stem}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise ClientError(f"{file} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
