"""The store's writes as PostgreSQL statements, and the locks that order them.

A transaction takes its locks before it works, always in one order: the gate, the guards of its names, then
the heads of its partitions. So transactions cannot deadlock, and since a head stays locked until the
commit, seqs become visible in the order in which they were given out. A database sequence would not ensure
that, and a follower could pass over a change that commits late.

Statements that are sent together cannot take parameters. Only integers are written into them.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import msgspec
import psycopg

from tidemill.store.history import FeedState
from tidemill.store.interface import (
    DEFINITIONS_PREFIX,
    SEQ_BITS,
    Claims,
    Entry,
    LeaseLost,
    Topic,
    Transaction,
)
from tidemill.store.placement import Placement, last_of_each
from tidemill.store.postgres.connections import Blobs, is_sharded, numbers
from tidemill.store.postgres.reading import INDEXED_KEY_BYTES, STORED_COLUMNS, PostgresReader, indexed
from tidemill.store.postgres.schema import MAX_PARTITIONS
from tidemill.store.records import DELETED
from tidemill.store.store import Store

# Names that share a guard merely wait for each other.
GUARDS = 1 << 20
# A statement's parameters are held in memory at both ends.
STATEMENT_BYTES = 32 << 20

Columns = list[Sequence[Any]]

_ROWS = """%s::bigint, unnest(%s::int[]), unnest(%s::bigint[]), unnest(%s::bigint[]), unnest(%s::bigint[]),
    unnest(%s::bigint[]), unnest(%s::bigint[]), unnest(%s::int[]), unnest(%s::bigint[]),
    unnest(%s), unnest(%s), unnest(%s)"""
_INSERT_DOCUMENTS = f"INSERT INTO documents ({STORED_COLUMNS}) SELECT {_ROWS}"
_UPSERT_DOCUMENTS = f"""{_INSERT_DOCUMENTS}
ON CONFLICT (collection, key, partition) DO UPDATE SET
    position = excluded.position, cas = excluded.cas, revision = excluded.revision, expiry = excluded.expiry,
    flags = excluded.flags, kind = excluded.kind, origin = excluded.origin, xattrs = excluded.xattrs,
    body = excluded.body
"""
_INTO_HISTORY = f"INSERT INTO history ({STORED_COLUMNS}, replaced_by)"
# The successor of a version, from an object of them by position. Citus can run this, and not a join.
_SUCCESSOR = "(%s::jsonb ->> position::text)::bigint"
_OLD_SIZES = "RETURNING partition, length(key) + length(xattrs) + length(body)"
_PUT_ENTRIES = """
INSERT INTO {} (partition, space, key, tail, value)
SELECT %(partition)s::int, %(space)s::bytea, key, nullif(tail, ''), value
FROM unnest(%(keys)s, %(tails)s, %(values)s) AS given (key, tail, value)
ON CONFLICT (space, key, partition) DO UPDATE SET value = excluded.value
"""


class MirrorsBehind(Exception):
    """An exclusive transaction did not start, as its work may rely on definitions held in memory."""


def locking(store: Store, claims: Claims, mirrored: int, is_sharded: bool) -> list[str]:
    """The statements that take the claims. A PostgresTransaction starts from their results."""
    statements = [f"LOCK gate IN {'EXCLUSIVE' if claims.exclusive else 'ROW SHARE'} MODE"]
    for name in sorted({zlib.crc32(name.encode()) % GUARDS for name in claims.names}):
        statements.append(
            f"INSERT INTO guards VALUES ({name}) "
            "ON CONFLICT (name) DO UPDATE SET name = excluded.name WHERE false"
        )
    for collection, keys in sorted(claims.documents.items()):
        partitions = range(store.partitions) if keys is None else sorted(set(map(store.partition_of, keys)))
        statements += (_lock_head(collection, partition, is_sharded) for partition in partitions)
    if claims.lease is not None:
        partition, epoch = claims.lease
        statements.append(
            f"SELECT 'moved' FROM leases WHERE partition = {partition:d} AND epoch <> {epoch:d}"
        )
    if claims.exclusive:
        statements.append(f"SELECT 'behind' FROM store WHERE definitions <> {mirrored:d}")
    return statements


def _lock_head(collection: int, partition: int, is_sharded: bool) -> str:
    found = "collection, partition, seq, cas, history_from IS NOT NULL"
    lock = f"UPDATE heads SET seq = seq {_head(collection, partition)} RETURNING {found}"
    if is_sharded:
        # A worker frees its row locks as it commits, before the other workers show what those guarded.
        return f"SELECT pg_advisory_xact_lock({collection * MAX_PARTITIONS + partition:d}); {lock}"
    return lock


def _head(collection: int, partition: int) -> str:
    return f"WHERE collection = {collection:d} AND partition = {partition:d}"


class PostgresTransaction(PostgresReader, Transaction):
    """It sees the latest commit of everything, and what it has claimed does not change under it."""

    def __init__(self, store: Store, opened: psycopg.Cursor[Any]) -> None:
        super().__init__(opened.connection, store.partitions, set())
        self._dropped = False
        self.touched: set[Topic] = set()
        self.wrote = False
        self._store = store
        self._locked: dict[tuple[int, int], int] = {}  # the seq of each head, by collection and partition
        self._moved: set[tuple[int, int]] = set()
        self._keeps_history: dict[int, bool] = {}  # of the collections that have a locked head
        self._note_locks(opened)

    @property
    def defines(self) -> bool:
        """Whether it changed something that nodes keep in memory."""
        return self._dropped or any(str(topic).startswith(DEFINITIONS_PREFIX) for topic in self.touched)

    def closing(self) -> Iterator[str]:
        """The statements that must come just before the commit."""
        cas = self._store.clock.last_cas
        for feed_id in self._moved:
            yield f"UPDATE heads SET seq = {self._locked[feed_id]}, cas = {cas} {_head(*feed_id)}"
        if self.defines:
            yield "UPDATE store SET definitions = definitions + 1"

    def feeds(self, collection: int) -> list[FeedState]:
        return [
            feed._replace(head=self._locked.get((collection, partition), feed.head))
            for partition, feed in enumerate(super().feeds(collection))
        ]

    def create_collection(self, collection: int) -> None:
        rows = ", ".join(f"({collection:d}, {partition}, 0, 0)" for partition in range(self._partitions))
        self._write(collection, f"INSERT INTO heads VALUES {rows}")

    def drop_collection(self, collection: int) -> None:
        self._write(collection, "DELETE FROM heads WHERE collection = %s", [self._existing(collection)])
        self._write(collection, "INSERT INTO dropped VALUES (%s)", [collection])
        self._present.discard(collection)
        self._dropped = True

    def _possibly_stored(self, collection: int, keys: Sequence[str]) -> Sequence[str]:
        sql = "SELECT key FROM documents WHERE collection = %s AND key BETWEEN %s AND %s ORDER BY key LIMIT 1"
        bounds = [self._existing(collection), min(keys).encode(), max(keys).encode()]
        return keys if self._rows(sql, bounds) else ()

    def _allot_seqs(
        self, collection: int, keys: list[str], given: Sequence[int]
    ) -> tuple[Sequence[int], bool]:
        partitions = list(map(self._store.partition_of, keys))
        heads = self._lock(collection, set(partitions))
        seqs = list(given)
        if not given:
            for partition in partitions:
                heads[partition] = seq = heads[partition] + 1
                seqs.append(seq)
        for partition, seq in heads.items():
            self._locked[collection, partition] = seq
            self._moved.add((collection, partition))
        return seqs, self._keeps_history.get(collection, False)

    def _place(self, collection: int, placement: Placement) -> None:
        writes = placement.writes
        partitions = list(map(self._store.partition_of, writes.keys))
        positions = [p << SEQ_BITS | seq for p, seq in zip(partitions, placement.seqs, strict=True)]
        columns: Columns = [
            partitions,
            positions,
            writes.cas,
            writes.revisions,
            writes.expiries,
            writes.flags,
        ]
        columns += [
            writes.kinds,
            writes.origins,
            list(map(str.encode, writes.keys)),
            writes.xattrs,
            writes.bodies,
        ]
        replaces_any = any(placement.replaces)
        if replaces_any and placement.keeps_history:
            columns = self._keep_replaced(collection, placement, columns)
        for arrays in _as_arrays(columns):
            self._write(
                collection, _UPSERT_DOCUMENTS if replaces_any else _INSERT_DOCUMENTS, [collection, *arrays]
            )

    def _keep_replaced(self, collection: int, placement: Placement, columns: Columns) -> Columns:
        """Add to the history what the rows replace, also among themselves. Returns the rows that stay."""
        partitions, positions, keys = columns[0], columns[1], columns[-3]
        successors = {
            partition << SEQ_BITS | seq: position
            for partition, seq, position in zip(partitions, placement.replaces, positions, strict=True)
            if seq
        }
        scope = f"collection = {collection:d}{self._in_partitions(partitions)}"
        stored = self._among("documents", scope, "key", "%s")
        sizes = self._rows(
            f"{_INTO_HISTORY} SELECT {STORED_COLUMNS}, {_SUCCESSOR} FROM {stored} {_OLD_SIZES}",
            [msgspec.json.encode(successors).decode(), Blobs(list(set(compress(keys, placement.replaces))))],
        )
        if passing := [row for row, position in enumerate(positions) if position in successors]:
            sql = f"{_INTO_HISTORY} SELECT {_ROWS}, unnest(%s::bigint[]) {_OLD_SIZES}"
            rows = _only(columns, passing)
            for part, arrays in zip(_parts(rows[-1]), _as_arrays(rows), strict=True):
                replaced_by = numbers([successors[position] for position in rows[1][part]])
                sizes += self._rows(sql, [collection, *arrays, replaced_by])
            columns = _only(columns, last_of_each(placement.writes.keys))
        self._count_history(collection, sizes, +1)
        return columns

    def _count_history(self, collection: int, sizes: list[tuple[int, int]], sign: int) -> None:
        versions, size = Counter[int](), Counter[int]()
        for partition, length in sizes:
            versions[partition] += sign
            size[partition] += sign * length
        counting = "old_versions = old_versions + {:d}, old_bytes = old_bytes + {:d}"
        self._change_heads(collection, {p: counting.format(versions[p], size[p]) for p in versions})

    def _change_heads(self, collection: int, assignments: dict[int, str]) -> None:
        if assignments:
            self._lock(collection, set(assignments))
            statements = (f"UPDATE heads SET {it} {_head(collection, p)}" for p, it in assignments.items())
            self._cursor.connection.execute("; ".join(statements), prepare=False)
            self.wrote = True

    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        self._lock(collection, set(range(self._partitions)))
        for partition, seq in enumerate(heads):
            self._locked[collection, partition] = seq
            self._moved.add((collection, partition))

    def keep_history(self, collection: int) -> None:
        heads = self._lock(collection, set(range(self._partitions)))
        if not self._keeps_history[collection]:
            self._change_heads(collection, {p: f"history_from = {seq:d}" for p, seq in heads.items()})
            self._keeps_history[collection] = True

    def release_history(self, collection: int, up_to: Sequence[int] | None) -> None:
        if up_to is None:
            self._change_heads(collection, dict.fromkeys(range(self._partitions), "history_from = NULL"))
            self._keeps_history[collection] = False
        else:
            self._release(collection, {partition: seq for partition, seq in enumerate(up_to) if seq})

    def _release(self, collection: int, up_to: dict[int, int]) -> None:
        raising = "history_from = CASE WHEN history_from < {0:d} THEN {0:d} ELSE history_from END"
        self._change_heads(collection, {partition: raising.format(seq) for partition, seq in up_to.items()})

    def trim_history(self, collection: int, partition: int, limit: int) -> int:
        feed, first = self.feeds(collection)[partition], partition << SEQ_BITS
        released = first + (feed.head if feed.history_from is None else feed.history_from)
        rows = "history WHERE collection = %s AND partition = %s AND replaced_by BETWEEN %s AND %s"
        oldest = f"SELECT max(replaced_by) FROM (SELECT replaced_by FROM {rows} ORDER BY 1 LIMIT %s) oldest"
        [(last,)] = self._rows(oldest, [collection, partition, first, released, limit])
        if last is None:
            return 0
        sizes = self._rows(f"DELETE FROM {rows} {_OLD_SIZES}", [collection, partition, first, last])
        self._count_history(collection, sizes, -1)
        return len(sizes)

    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        feed_id = f"collection = {collection:d} AND partition = {partition:d}"
        old = f"kind >= {DELETED} AND cas < {below_cas:d} AND position <= {partition << SEQ_BITS | up_to:d}"
        oldest = f"SELECT key FROM documents WHERE {feed_id} AND {old} ORDER BY cas LIMIT %s"
        keys = [key for (key,) in self._rows(oldest, [limit])]
        if not keys:
            return 0
        self._lock(collection, {partition})
        self.wrote = True
        rows = self._among("documents", feed_id, "key", "%s", old)
        purged = self._rows(f"DELETE FROM {rows} RETURNING position", [Blobs(keys)])
        if purged:
            self._release(collection, {partition: max(purged)[0] - (partition << SEQ_BITS)})
        self._fetched = None
        return len(purged)

    def put_entries(self, space: str, entries: Iterable[Entry], *, bulky: bool = False) -> None:
        table, parameters = self._space(space)
        latest = dict(entries)
        keys, values = list(latest), list(latest.values())
        for part in _parts(values):
            parameters["keys"] = Blobs(list(map(indexed, keys[part])))
            parameters["tails"] = Blobs([key[INDEXED_KEY_BYTES:] for key in keys[part]])
            parameters["values"] = Blobs(values[part])
            self._write(space, _PUT_ENTRIES.format(table), parameters)

    def delete_entries(self, space: str, keys: Sequence[bytes]) -> int:
        if not keys:
            return 0
        rows, parameters = self._keyed(space, keys)
        self._write(space, f"DELETE FROM {rows}", parameters)
        return self._cursor.rowcount

    def delete_range(self, space: str, start: bytes, stop: bytes | None) -> None:
        rows, parameters = self._between(space, start, stop)
        self._write(space, f"DELETE FROM {rows}", parameters)

    def drop_space(self, space: str) -> None:
        self.delete_range(space, b"", None)

    def _write(self, topic: Topic, sql: str, parameters: Any = None) -> None:
        self._cursor.execute(sql, parameters)
        self.touched.add(topic)
        self.wrote = True

    def _lock(self, collection: int, partitions: set[int]) -> dict[int, int]:
        """The heads of those partitions. Any that were not claimed are locked now."""
        self._existing(collection)
        if late := sorted(p for p in partitions if (collection, p) not in self._locked):
            self._fetched = None  # it was read without the locks
            sharded = is_sharded(self._cursor.connection)
            statements = "; ".join(_lock_head(collection, partition, sharded) for partition in late)
            self._note_locks(self._cursor.connection.execute(statements, prepare=False))
        return {partition: self._locked[collection, partition] for partition in partitions}

    def _note_locks(self, cursor: psycopg.Cursor[Any]) -> None:
        while True:
            match cursor.fetchone() if cursor.rownumber is not None else None:
                case (collection, partition, seq, cas, keeps_history):
                    self._keeps_history[collection] = keeps_history
                    self._locked[collection, partition] = seq
                    self._present.add(collection)
                    # However the nodes' clocks differ, a key's next CAS is higher than its last.
                    self._store.clock.pass_cas(cas)
                case ("behind",):
                    raise MirrorsBehind
                case ("moved",):
                    raise LeaseLost("Another node has taken over the partition")
            if not cursor.nextset():
                return


def _only(columns: Columns, rows: list[int]) -> Columns:
    return [[column[row] for row in rows] for column in columns]


def _as_arrays(columns: Columns) -> Iterator[list[object]]:
    """The parameters of one statement after another. The last three columns are bytes."""
    for part in _parts(columns[-1]):
        yield [*(numbers(c[part]) for c in columns[:-3]), *(Blobs(c[part]) for c in columns[-3:])]


def _parts(values: Sequence[bytes]) -> Iterator[slice]:
    """Cut rows into runs that suit one statement."""
    start = size = 0
    if sum(map(len, values)) > STATEMENT_BYTES:
        for position, value in enumerate(values):
            if size > STATEMENT_BYTES:
                yield slice(start, position)
                start, size = position, 0
            size += len(value)
    if values:
        yield slice(start, None)
