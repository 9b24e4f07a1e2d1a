"""Importing a file for the handlers that it declares."""

import importlib.util
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tidemill.client.errors import ClientError
from tidemill.client.handlers.definition import Handler, check_distinct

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
    loading, earlier = Loading(client), set(sys.modules)
    token = LOADING.set(loading)
    try:
        for file in dict.fromkeys(file.resolve() for file in files):
            folders = [str(file.parent), *([str(root.resolve())] if root else [])]
            sys.path[:0] = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
            imported = [sys.modules[name] for name in sys.modules.keys() - earlier]
            if not any(vars(module).get("__file__") == str(file) for module in imported if module):
                _import(file)
    finally:
        LOADING.reset(token)
    check_distinct([handler for _, handler in loading.declared])
    return loading.declared


def _import(file: Path) -> None:
    name = f"{file.stem}_{len(sys.modules)}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise ClientError(f"{file} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
