"""The embedded store: one SQLite file in WAL mode, synced at every commit."""

from tidemill.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
