"""The store's writes as PostgreSQL statements, and the locks that order them.

A transaction takes its locks before it works, always in one order: the gate, the guards of its names, then
the heads of its partitions. So transactions cannot deadlock, and since a head stays locked until the
commit, seqs become visible in the order in which they were given out. A database sequence would not ensure
that, and a follower could pass over a change that commits late.

Statements that are sent together cannot take parameters. Only integers are written into them.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import psycopg

from tidemill.store.interface import (
    DEFINITIONS_PREFIX,
    SEQ_BITS,
    Claims,
    Entry,
    LeaseLost,
    Store,
    Topic,
    Transaction,
)
from tidemill.store.postgres.connections import Blobs, numbers
from tidemill.store.postgres.reading import INDEXED_KEY_BYTES, PostgresReader, indexed
from tidemill.store.records import DELETED, Writes

# Names that share a guard merely wait for each other.
GUARDS = 1 << 20
# A statement's parameters are held in memory at both ends.
STATEMENT_BYTES = 32 << 20

# A negative revision is to be added to the stored one.
_PUT_DOCUMENTS = """
INSERT INTO documents AS d
    (collection, partition, place, cas, revision, expiry, flags, kind, origin, key, xattrs, body)
SELECT %s::bigint, unnest(%s::int[]), unnest(%s::bigint[]), unnest(%s::bigint[]), unnest(%s::bigint[]),
    unnest(%s::bigint[]), unnest(%s::bigint[]), unnest(%s::int[]), unnest(%s::bigint[]),
    unnest(%s), unnest(%s), unnest(%s)
ON CONFLICT (collection, key, partition) DO UPDATE SET
    place = excluded.place, cas = excluded.cas, expiry = excluded.expiry, flags = excluded.flags,
    kind = excluded.kind, origin = excluded.origin, xattrs = excluded.xattrs, body = excluded.body,
    revision = CASE WHEN excluded.revision < 0 THEN abs(d.revision) - excluded.revision
        ELSE excluded.revision END
"""
_PUT_ENTRIES = """
INSERT INTO {} (partition, space, key, tail, value)
SELECT %(partition)s::int, %(space)s::bytea, key, nullif(tail, ''), value
FROM unnest(%(keys)s, %(tails)s, %(values)s) AS given (key, tail, value)
ON CONFLICT (space, key, partition) DO UPDATE SET value = excluded.value
"""
_decode_xattrs = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class MirrorsBehind(Exception):
    """An exclusive transaction did not start, as its work may rely on definitions held in memory."""


def locking(store: Store, claims: Claims, mirrored: int) -> list[str]:
    """The statements that take the claims. A PostgresTransaction starts from their results."""
    statements = [f"LOCK gate IN {'EXCLUSIVE' if claims.exclusive else 'ROW SHARE'} MODE"]
    for name in sorted({zlib.crc32(name.encode()) % GUARDS for name in claims.names}):
        statements.append(
            f"INSERT INTO guards VALUES ({name % store.partitions}, {name}) "
            "ON CONFLICT (name, partition) DO UPDATE SET name = excluded.name WHERE false"
        )
    for collection, keys in sorted(claims.documents.items()):
        partitions = range(store.partitions) if keys is None else sorted(set(map(store.partition_of, keys)))
        statements += (_lock_head(collection, partition) for partition in partitions)
    if claims.lease is not None:
        partition, epoch = claims.lease
        statements.append(
            f"SELECT 'moved' FROM leases WHERE partition = {partition:d} AND epoch <> {epoch:d}"
        )
    if claims.exclusive:
        statements.append(f"SELECT 'behind' FROM store WHERE definitions <> {mirrored:d}")
    return statements


def _lock_head(collection: int, partition: int) -> str:
    return (
        f"UPDATE heads SET seq = seq {_head(collection, partition)} RETURNING collection, partition, seq, cas"
    )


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

    def heads(self, collection: int) -> list[int]:
        stored = super().heads(collection)
        return [self._locked.get((collection, partition), seq) for partition, seq in enumerate(stored)]

    def create_collection(self, collection: int) -> None:
        rows = ", ".join(f"({collection:d}, {partition}, 0, 0)" for partition in range(self._partitions))
        self._write(collection, f"INSERT INTO heads VALUES {rows}")

    def drop_collection(self, collection: int) -> None:
        self._write(collection, "DELETE FROM heads WHERE collection = %s", [self._existing(collection)])
        self._write(collection, "INSERT INTO dropped VALUES (%s)", [collection])
        self._present.discard(collection)
        self._dropped = True

    def put_documents(self, collection: int, writes: Writes, seqs: Sequence[int] = ()) -> Sequence[int]:
        partitions = list(map(self._store.partition_of, writes.keys))
        heads = self._lock(collection, set(partitions))
        if not seqs:
            seqs = []
            for partition in partitions:
                heads[partition] = seq = heads[partition] + 1
                seqs.append(seq)
        keys = list(map(str.encode, writes.keys))
        revisions = [revision or -1 for revision in writes.revisions]
        xattrs = self._resolve_xattrs(collection, keys, writes.xattrs)
        positions = [partition << SEQ_BITS | seq for partition, seq in zip(partitions, seqs, strict=True)]
        columns: list[Sequence[Any]] = [partitions, positions, writes.cas, revisions, writes.expiries]
        columns += [writes.flags, writes.kinds, writes.origins, keys, xattrs, writes.bodies]
        if len(set(keys)) < len(keys):
            kept = _fold_repeats(keys, revisions)
            columns = [[column[position] for position in kept] for column in columns]
        for part in _parts(columns[-1]):
            arrays = [numbers(c[part]) for c in columns[:-3]] + [Blobs(c[part]) for c in columns[-3:]]
            self._write(collection, _PUT_DOCUMENTS, [collection, *arrays])
        for partition, seq in heads.items():
            self._locked[collection, partition] = seq
            self._moved.add((collection, partition))
        return seqs

    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        for partition, seq in enumerate(heads):
            self._locked[collection, partition] = seq
            self._moved.add((collection, partition))

    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        feed_id = f"collection = {collection:d} AND partition = {partition:d}"
        old = f"kind >= {DELETED} AND cas < {below_cas:d} AND place <= {partition << SEQ_BITS | up_to:d}"
        oldest = f"SELECT key FROM documents WHERE {feed_id} AND {old} ORDER BY cas LIMIT %s"
        keys = [key for (key,) in self._rows(oldest, [limit])]
        if not keys:
            return 0
        self._lock(collection, {partition})
        self.wrote = True
        rows = self._among("documents", feed_id, "key", "%s", old)
        return self._cursor.execute(f"DELETE FROM {rows}", [Blobs(keys)]).rowcount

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
            statements = "; ".join(_lock_head(collection, partition) for partition in late)
            self._note_locks(self._cursor.connection.execute(statements, prepare=False))
        return {partition: self._locked[collection, partition] for partition in partitions}

    def _note_locks(self, cursor: psycopg.Cursor[Any]) -> None:
        while True:
            match cursor.fetchone() if cursor.rownumber is not None else None:
                case (collection, partition, seq, cas):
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

    def _resolve_xattrs(
        self, collection: int, keys: list[bytes], given: Sequence[bytes | None]
    ) -> list[bytes]:
        """Replace each None by the system xattrs that its key has by then."""
        current: dict[bytes, bytes] = {}
        if None in given:
            marked = "collection = %(collection)s AND xattrs <> ''"
            parameters = {"collection": collection, "keys": Blobs(keys)}
            if self._rows(f"SELECT 1 FROM documents WHERE {marked} LIMIT 1", parameters):
                rows = self._among("documents", marked, "key", "%(keys)s")
                current.update(self._rows(f"SELECT key, xattrs FROM {rows}", parameters))
        if not current and not any(given):
            return [b""] * len(keys)
        resolved = []
        for key, xattrs in zip(keys, given, strict=True):
            current[key] = _system_xattrs(current.get(key)) if xattrs is None else xattrs
            resolved.append(current[key])
        return resolved


def _system_xattrs(xattrs: bytes | None) -> bytes:
    kept = {name: value for name, value in _decode_xattrs(xattrs or b"{}").items() if name.startswith("_")}
    return msgspec.json.encode(kept) if kept else b""


def _fold_repeats(keys: list[bytes], revisions: list[int]) -> list[int]:
    """The position of each key's last write, whose revision is made to count the earlier ones."""
    last: dict[bytes, int] = {}
    for position, key in enumerate(keys):
        if key in last and revisions[position] < 0:
            earlier = revisions[last[key]]
            revisions[position] = earlier + 1 if earlier > 0 else earlier - 1
        last[key] = position
    return list(last.values())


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
