"""Connections to PostgreSQL: their settings, their pools, and arrays as parameters."""

import logging
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import msgspec
import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import Format, TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from tidemill.store.interface import StoreError, StoreUnavailable
from tidemill.tuning import POOL_WAIT_SECONDS

Connection = psycopg.Connection[Any]

# The pool's pauses between attempts to connect keep doubling. Giving up early restarts them.
RECONNECT_SECONDS = 1
IDLE_CONNECTION_SECONDS = 60

# Without these, a database that vanishes from the network would be waited for for many minutes.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# Every statement has an index that gives its order, and must use it whatever the statistics say.
_PLANNER = ["enable_seqscan = off", "enable_bitmapscan = off", "enable_sort = off", "jit = off"]
SESSION = f"""
SET search_path = tidemill; SET default_transaction_isolation = 'read committed';
{" ".join(f"SET {setting};" for setting in _PLANNER)}
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals);
"""
# Claims order our writes, so Citus need not. One connection to a worker sees one state of it.
_CITUS_SESSION = """
SET citus.all_modifications_commutative = on; SET citus.max_adaptive_executor_pool_size = 1;
SET citus.propagate_set_commands = 'local'"""
# Citus passes on to its workers only what is set for one transaction.
_CITUS_TRANSACTION = "; ".join(f"SET LOCAL {setting}" for setting in _PLANNER)

_on_citus: WeakSet[Connection] = WeakSet()

# An outage is reported once, by the node, and not for each connection.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)


def address(url: str, application: str) -> str:
    """The URL as a connection string, with our defaults for what it leaves out."""
    try:
        if url.startswith(("postgresql://", "postgres://")):
            fixed = {"application_name": application, "client_encoding": "utf8"}
            given: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | fixed
            return make_conninfo(**given)
    except psycopg.ProgrammingError:
        pass  # its message would repeat the password
    raise StoreError("The store's URL must have the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE")


def has_citus(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM pg_extension WHERE extname = 'citus'").rowcount)


def configure(connection: Connection) -> None:
    connection.adapters.register_dumper(Blobs, _BlobsDumper)
    connection.execute(SESSION)
    if has_citus(connection):
        connection.execute(_CITUS_SESSION)
        _on_citus.add(connection)


def is_sharded(connection: Connection) -> bool:
    return connection in _on_citus


def among(connection: Connection, table: str, scope: str, column: str, array: str, only: str = "true") -> str:
    """`table WHERE ...` for the rows that have one of the array's values and meet both conditions.

    `scope` and the column are to suit one index. `only` is kept out of the choice, as it may suit another.
    Given `= ANY`, a planner that has no statistics on a new collection or space reads the whole of it. Citus
    cannot run the form that rules that out.
    """
    if is_sharded(connection):
        return f"{table} WHERE {scope} AND {only} AND {column} = ANY({array})"
    found = f"SELECT ctid, * FROM {table} WHERE {scope} AND {column} = wanted OFFSET 0"
    rows = f"SELECT ctid FROM unnest({array}) wanted, LATERAL ({found}) found WHERE {only}"
    return f"{table} WHERE ctid = ANY(ARRAY({rows}))"


def reason(error: Exception) -> str:
    return str(error).partition("\n")[0]


def unavailable(error: psycopg.Error) -> StoreUnavailable:
    return StoreUnavailable(f"PostgreSQL failed: {reason(error)}")


class Pool:
    def __init__(self, conninfo: str, size: int) -> None:
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            conninfo,
            kwargs={"autocommit": True},
            min_size=0,
            max_size=size,
            open=True,
            configure=configure,
            timeout=POOL_WAIT_SECONDS,
            max_idle=IDLE_CONNECTION_SECONDS,
            reconnect_timeout=RECONNECT_SECONDS,
            reconnect_failed=lambda pool: pool.check(),
            num_workers=1,
        )

    @contextmanager
    def begin(self, statements: str) -> Iterator[psycopg.Cursor[Any]]:
        """Run the opening statements on a live connection. What the block leaves open is rolled back."""
        try:
            cursor = self._open(statements)
            try:
                if is_sharded(cursor.connection) and statements.startswith("BEGIN"):
                    cursor.connection.execute(_CITUS_TRANSACTION, prepare=False)
                yield cursor
            finally:
                self._return(cursor.connection)
        except PoolTimeout:
            raise StoreUnavailable("PostgreSQL is unreachable, or all connections to it are busy") from None
        except psycopg.Error as error:
            raise unavailable(error) from error

    def _open(self, statements: str) -> psycopg.Cursor[Any]:
        # A restart of the database shows only when an idle connection is next used.
        for _ in range(self._pool.max_size + 1):
            connection = self._pool.getconn()
            try:
                return connection.execute(statements, prepare=False)
            except psycopg.Error:
                broken = connection.broken
                self._return(connection)
                if not broken:
                    raise
        raise PoolTimeout

    def _return(self, connection: Connection) -> None:
        if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            try:
                # Through libpq, as psycopg would also forget the prepared statements.
                connection.pgconn.exec_(b"ROLLBACK")
            except psycopg.Error:
                connection.close()
        self._pool.putconn(connection)

    def close(self) -> None:
        self._pool.close()


def numbers(values: Sequence[int]) -> str:
    """An array of integers as a parameter. psycopg's own lists cost more than storing the rows does."""
    return "{" + msgspec.json.encode(list(values))[1:-1].decode() + "}"


class Blobs:
    """A bytea[] as a parameter, for the same reason."""

    def __init__(self, values: Sequence[bytes]) -> None:
        self.values = values


class _BlobsDumper(Dumper):
    format = Format.BINARY
    _bytea = psycopg.postgres.types["bytea"]
    oid = _bytea.array_oid
    _length = struct.Struct("!i").pack

    def dump(self, obj: Blobs) -> bytes:
        # The header gives the dimensions, whether there are nulls, the type, the size and the first index.
        parts = [struct.pack("!5i", 1, 0, self._bytea.oid, len(obj.values), 1)] * (2 * len(obj.values) + 1)
        parts[1::2] = map(self._length, map(len, obj.values))
        parts[2::2] = obj.values
        return b"".join(parts)
