"""Giving a database of format 1 today's tables.

It is copied to a new file, which then takes its name. Until that instant the old one is untouched, so a kill
or a full disk loses nothing, and the next start begins again.
"""

import logging
from contextlib import closing
from pathlib import Path

import apsw

from tidemill.store.fault_points import reach
from tidemill.store.files import replace_durably
from tidemill.store.interface import StoreError
from tidemill.store.sqlite import schema

log = logging.getLogger(__name__)


def view_as_current(connection: apsw.Connection) -> None:
    """Let a connection read the documents and entries of format 1, without changing the file."""
    for (collection,) in list(connection.execute("SELECT collection FROM heads WHERE collection > 0")):
        table = f"documents_{collection:d}"
        connection.execute(f"CREATE TEMP VIEW {table} AS SELECT *, 0 AS full_size FROM main.{table}")
    connection.execute("""
        CREATE TEMP TABLE stale (collection, seq);
        CREATE TEMP VIEW heads AS
        SELECT collection, seq, NULL AS history_from, 0 AS old_versions, 0 AS old_bytes FROM main.heads""")


def upgrade(path: Path) -> None:
    log.info("Upgrading %s, which takes as much free space again until it is done", path)
    draft = path.with_name(path.name + ".upgrading")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(apsw.Connection(str(draft))) as connection:
            connection.execute(f"{schema.FILE_SETTINGS} PRAGMA journal_mode = OFF").fetchall()
            connection.execute("ATTACH ? AS old", (str(path),))
            with connection:
                _copy(connection)
        # The last connection to close removes the log, which would be replayed into the new file.
        if path.with_name(path.name + "-wal").exists():
            raise StoreError(f"{path} cannot be upgraded while another program has it open")
        reach("store copied, not renamed")
        replace_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _copy(connection: apsw.Connection) -> None:
    connection.execute(schema.STORE)
    for collection, head in list(connection.execute("SELECT collection, seq FROM old.heads")):
        if collection:
            _copy_collection(connection, collection, head)
        connection.execute("UPDATE heads SET seq = ? WHERE collection = ?", (head, collection))
    spaces = "SELECT name, sql FROM old.sqlite_schema WHERE type = 'table' AND name GLOB ?"
    for name, creation in connection.execute(spaces, (schema.SPACE_PREFIX + "*",)).fetchall():
        connection.execute(f'{creation}; INSERT INTO main."{name}" SELECT * FROM old."{name}"')


def _copy_collection(connection: apsw.Connection, collection: int, head: int) -> None:
    documents = f"documents_{collection:d}"
    connection.execute(f"""
        {schema.collection_tables(collection)}
        INSERT INTO main.{documents}
        SELECT seq, key, cas, max(revision, 1), expiry, flags, kind, origin, coalesce(xattrs, x''), 0, body
        FROM old.{documents};
        INSERT INTO keys_{collection:d} SELECT key, seq FROM old.{documents} ORDER BY key;
        UPDATE heads SET versions = changes(), indexed = {head:d} WHERE collection = {collection:d}""")
