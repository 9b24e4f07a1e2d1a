"""Tidemill: a document database whose data does work. `connect()` gives a client for a running server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidemill.client import Change, Client, ClientError, HandlerTransaction, connect

__all__ = ["Change", "Client", "ClientError", "HandlerTransaction", "connect"]


def __getattr__(name: str) -> Any:
    """The client loads on first use, so that servers and their workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'tidemill' has no attribute {name!r}")
    return getattr(import_module("tidemill.client"), name)
