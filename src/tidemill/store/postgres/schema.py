"""The tables, in the schema `tidemill`, and their creation by whichever node comes first."""

import re
import time
from contextlib import suppress

from psycopg import errors

from tidemill.store.interface import FORMAT_VERSION, StoreError
from tidemill.store.postgres.connections import Connection, has_citus
from tidemill.store.records import DELETED
from tidemill.tuning import LEASE_SECONDS

DEFAULT_PARTITIONS = 16
MAX_PARTITIONS = 1024
UPGRADE_POLL_SECONDS = 0.2

# Each index on documents but the first is partial, so that only the statements meant for it can use it.
# A planner that has no statistics on a new collection would otherwise take any of them for any statement.
_HISTORY = """
-- Versions that were replaced, under the position of the one that replaced each.
CREATE TABLE history (replaced_by bigint, LIKE documents, PRIMARY KEY (collection, replaced_by, partition));
CREATE INDEX history_feed ON history (collection, position) WHERE position > 0;
"""
_HISTORY_OF_A_HEAD = [
    "history_from bigint",
    "old_versions bigint NOT NULL DEFAULT 0",
    "old_bytes bigint NOT NULL DEFAULT 0",
]
_GUARDS = """
-- A row to lock for each name that was claimed, by the name's hash.
CREATE TABLE guards (name int PRIMARY KEY);
"""
_TABLES = f"""
-- One row. `definitions` counts their changes, and `filling` is set while a migration is under way.
CREATE TABLE store (format int NOT NULL, partitions int NOT NULL, definitions bigint NOT NULL DEFAULT 0,
    filling boolean NOT NULL);

-- Holds nothing. Every transaction locks it, shared or exclusively.
CREATE TABLE gate ();

-- The newest seq and CAS of each partition. Its row is the lock on the partition's documents.
CREATE TABLE heads (collection bigint, partition int, seq bigint NOT NULL, cas bigint NOT NULL,
    {", ".join(_HISTORY_OF_A_HEAD)}, PRIMARY KEY (collection, partition)) WITH (fillfactor = 50);

-- A position is the partition in the high bits and the seq in the low. Format 1 left revisions negated.
CREATE TABLE documents (collection bigint, position bigint NOT NULL, cas bigint NOT NULL,
    revision bigint NOT NULL, expiry bigint NOT NULL, flags bigint NOT NULL, origin bigint NOT NULL,
    partition int, kind int NOT NULL, key bytea, xattrs bytea NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (collection, key, partition));
CREATE INDEX feed ON documents (collection, position) WHERE position > 0;
CREATE INDEX expiring ON documents (collection, expiry) WHERE expiry > 0;
CREATE INDEX tombstones ON documents (collection, partition, cas) WHERE kind >= {DELETED};
{_HISTORY}
-- Collections whose documents are still to be deleted.
CREATE TABLE dropped (collection bigint PRIMARY KEY);

-- Spaces. A key too long for an index is cut and followed by its SHA-256, and `tail` has the rest.
CREATE TABLE entries (partition int, space bytea, key bytea, tail bytea, value bytea NOT NULL,
    PRIMARY KEY (space, key, partition));
CREATE TABLE catalog (LIKE entries INCLUDING ALL);
{_GUARDS}
-- The last transaction that each writing thread committed.
CREATE TABLE receipts (writer bigint PRIMARY KEY, serial bigint NOT NULL, written timestamptz NOT NULL)
    WITH (fillfactor = 50);

CREATE TABLE nodes (id text PRIMARY KEY, host text NOT NULL, port int NOT NULL, seen timestamptz NOT NULL,
    definitions bigint NOT NULL);

-- A lease is free if its node is not in `nodes`.
CREATE TABLE leases (partition int PRIMARY KEY, node text, epoch bigint NOT NULL DEFAULT 0);
"""

# The rest stay on the coordinator. So must `guards`, as a worker frees its locks before the others commit.
_DISTRIBUTE_HISTORY = "SELECT create_distributed_table('history', 'partition', colocate_with => 'heads')"
_DISTRIBUTE = f"""
SELECT create_reference_table('catalog');
SELECT create_distributed_table('heads', 'partition', colocate_with => 'none');
SELECT create_distributed_table('documents', 'partition', colocate_with => 'heads');
SELECT create_distributed_table('entries', 'partition', colocate_with => 'heads');
{_DISTRIBUTE_HISTORY}
"""

# Renaming the column also stops a node of the old release from writing.
_FROM_FORMAT_1 = f"""
ALTER TABLE documents RENAME place TO position;
ALTER TABLE heads {", ".join(f"ADD {column}" for column in _HISTORY_OF_A_HEAD)};
DROP INDEX with_xattrs;
DROP TABLE guards;
{_GUARDS}
{_HISTORY}
UPDATE store SET format = 2;
"""


def prepare(connection: Connection, partitions: int | None, filling: bool) -> int:
    """Create the tables if they are missing, and return the store's number of partitions."""
    if partitions is not None and not 1 <= partitions <= MAX_PARTITIONS:
        raise StoreError(f"The number of partitions must be from 1 to {MAX_PARTITIONS}")
    if filling:
        _discard_unfinished(connection)
    created = not _exists(connection) and _create(connection, partitions or DEFAULT_PARTITIONS, filling)
    [(version,)] = connection.execute("SELECT format FROM store")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"The database has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade Tidemill to open it."
        )
    [(stored, unfinished)] = connection.execute("SELECT partitions, filling FROM store")
    if filling and not created:
        raise StoreError("The database already holds a Tidemill store. Name an empty database.")
    if unfinished and not filling:
        raise StoreError(
            "A migration or restore into this database has not finished. Wait for it, or run it again."
        )
    if partitions not in (None, stored):
        raise StoreError(f"The store was created with {stored} partitions, and that cannot be changed")
    if version < FORMAT_VERSION:
        _upgrade(connection)
    return int(stored)


def _upgrade(connection: Connection) -> None:
    """One transaction, so a kill loses nothing. Of several nodes that try at once, the others wait."""
    running = f"""SELECT host, port FROM nodes, store
        WHERE format = 1 AND seen > now() - interval '{LEASE_SECONDS} s'"""
    # One that was killed just now looks alive for this long.
    deadline = time.monotonic() + LEASE_SECONDS
    while old_node := connection.execute(running).fetchone():
        if time.monotonic() > deadline:
            host, port = old_node
            raise StoreError(f"Stop all nodes of the earlier release first. One runs on {host} port {port}.")
        time.sleep(UPGRADE_POLL_SECONDS)
    with connection.transaction():
        connection.execute("LOCK gate IN EXCLUSIVE MODE")
        if connection.execute("SELECT 1 FROM store WHERE format = 1").rowcount:
            if has_citus(connection):
                # Citus asks for this where one transaction changes several of its tables.
                connection.execute("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")
            connection.execute(_FROM_FORMAT_1)
            if has_citus(connection):
                connection.execute(_DISTRIBUTE_HISTORY)


def _exists(connection: Connection) -> bool:
    [(found,)] = connection.execute("SELECT to_regclass('tidemill.store') IS NOT NULL")
    return bool(found)


def _create(connection: Connection, partitions: int, filling: bool) -> bool:
    """Of several nodes that try at once, the others wait for the first and then find its names taken."""
    taken = (errors.UniqueViolation, errors.DuplicateSchema, errors.DuplicateTable, errors.DuplicateObject)
    with suppress(*taken), connection.transaction():
        # IF NOT EXISTS would ask for the right to create schemas, which the owner of this one may lack.
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'tidemill'").rowcount:
            connection.execute("CREATE SCHEMA tidemill")
        connection.execute(_TABLES)
        if has_citus(connection):
            connection.execute(_DISTRIBUTE)
        connection.execute("INSERT INTO store VALUES (%s, %s, 0, %s)", [FORMAT_VERSION, partitions, filling])
        connection.execute("INSERT INTO leases SELECT generate_series(0, %s::int)", [partitions - 1])
        return True
    return False


def _discard_unfinished(connection: Connection) -> None:
    if _exists(connection) and connection.execute("SELECT 1 FROM store WHERE filling").rowcount:
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name"
        mine = "current_setting('application_name')"
        if connection.execute(
            f"{others} LIKE 'tidemill migration %' AND application_name <> {mine}"
        ).rowcount:
            raise StoreError("Another migration into this database is running")
        connection.execute("DROP TABLE IF EXISTS " + ", ".join(re.findall(r"CREATE TABLE (\w+)", _TABLES)))
