"""The tables of the embedded store.

A collection is a table `documents_ID` whose rowid is the seq, so writes append and a feed is a plain scan.
`keys_ID` maps keys to seqs, and lags behind (see key_index.py). `history_ID` has the replaced versions, once
somebody has asked for them. Each space is a table too.

Deleting scattered rows rewrites a page for each. So those that a large batch replaces are only listed in the
table `stale`, which reads leave out, and are deleted in order when the key index is merged.
"""

from functools import lru_cache

from tidemill.store.interface import FORMAT_VERSION
from tidemill.store.records import DELETED

APPLICATION_ID = int.from_bytes(b"Tide")
PAGE_SIZE = 8192
SPACE_PREFIX = "space:"

# These take effect only before the file's first page is written.
FILE_SETTINGS = f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL;"
# `versions` counts the current rows of documents_ID, and keys_ID has all those up to the seq `indexed`.
STORE = f"""
CREATE TABLE heads (collection INTEGER PRIMARY KEY, seq INTEGER NOT NULL, versions INTEGER DEFAULT 0,
    indexed INTEGER DEFAULT 0, history_from INTEGER, old_versions INTEGER DEFAULT 0,
    old_bytes INTEGER DEFAULT 0);
CREATE TABLE stale (collection INTEGER, seq INTEGER, PRIMARY KEY (collection, seq)) WITHOUT ROWID;
INSERT INTO heads (collection, seq) VALUES (0, 0);  -- not a collection: the highest CAS handed out
PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};
"""
# See runs.py. A store of this format may lack them, and then has no runs.
RUNS = """
CREATE TABLE IF NOT EXISTS key_runs (collection INTEGER, run INTEGER, size INTEGER, first_key TEXT,
    last_key TEXT, PRIMARY KEY (collection, run)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS key_blocks (collection INTEGER, run INTEGER, last_key TEXT, entries BLOB,
    UNIQUE (collection, run, last_key));
"""
FEED_COLUMNS = "seq, history_from, old_versions, old_bytes"
# `full_size` is 0 unless the body is compressed.
VERSION_COLUMNS = "seq, key, cas, revision, expiry, flags, kind, origin, xattrs, full_size, body"
_FIELDS = """key TEXT NOT NULL, cas INTEGER, revision INTEGER, expiry INTEGER, flags INTEGER, kind INTEGER,
    origin INTEGER, xattrs BLOB, full_size INTEGER, body BLOB"""


def collection_tables(collection: int) -> str:
    return f"""
        CREATE TABLE documents_{collection:d} (seq INTEGER PRIMARY KEY, {_FIELDS});
        CREATE TABLE keys_{collection:d} (key TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
        CREATE INDEX expiring_{collection:d} ON documents_{collection:d} (expiry) WHERE expiry > 0;
        CREATE INDEX tombstones_{collection:d} ON documents_{collection:d} (seq, cas) WHERE kind >= {DELETED};
        INSERT INTO heads (collection, seq) VALUES ({collection:d}, 0);"""


def is_current(collection: int | str) -> str:
    """The condition that a row `d` is not stale. Its first half is worked out once for a statement."""
    stale = f"SELECT 1 FROM stale WHERE collection = {collection}"
    return f"(NOT EXISTS ({stale}) OR NOT EXISTS ({stale} AND stale.seq = d.seq))"


def history_tables(collection: int) -> str:
    return f"""
        CREATE TABLE IF NOT EXISTS history_{collection:d} (
            replaced_by INTEGER PRIMARY KEY, seq INTEGER NOT NULL, {_FIELDS});
        CREATE INDEX IF NOT EXISTS history_feed_{collection:d} ON history_{collection:d} (seq);"""


@lru_cache(4096)
def space_table(space: str) -> str:
    # In hex, because SQLite's names ignore case.
    return f'"{SPACE_PREFIX}{space.encode().hex()}"'
