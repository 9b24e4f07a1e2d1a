"""Finding a document's row by its key, without rewriting a page of an index for every key written.

A commit puts its keys in a memtable only. When that is full or old it is frozen, and merged into the tables
`keys_ID` in sorted order, a few milliseconds at a time, while a new one fills. Only `heads.indexed` says how
far the tables are complete, so a start reads the keys beyond it from the feed, and a kill loses nothing.

A large batch of keys that lie close together, as ascending ones do, touches few pages. It goes straight to
the table, unless a memtable has one of its keys.

An entry that names a replaced row is always overruled by a memtable, until the merge replaces it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import apsw
import msgspec

from tidemill.store.fault_points import reach
from tidemill.store.placement import Placement
from tidemill.store.sqlite.memtable import Memtable, RecentKeys
from tidemill.store.sqlite.schema import is_current
from tidemill.store.sqlite.statements import as_json
from tidemill.tuning import KEY_BUFFER_BYTES

OLDEST_MEMTABLE_SECONDS = 10.0
# Bounds the reading at a start, when documents are large.
UNINDEXED_BODY_BYTES = 128 << 20
MERGE_STEP_SECONDS = 0.008
MERGE_ROWS = 512
# A batch is clustered if it has this many keys, and the table has at most so many for each in their range.
CLUSTER_KEYS = 64
NEIGHBOURS_PER_KEY = 2
_SAMPLED_KEYS = 32

_decode_keys = msgspec.json.Decoder(list[str]).decode
_decode_seqs = msgspec.json.Decoder(list[int]).decode


class KeyIndex:
    """Only the writer's thread calls it. Readers take `memtables`, which is replaced and never changed."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.memtables: tuple[Memtable, ...] = (Memtable(),)  # the filling one, then any frozen one
        self._uncommitted: list[Callable[[], None]] = []  # how to take each batch back
        self._merging: Iterator[None] | None = None
        behind = "SELECT collection, indexed FROM heads WHERE collection > 0 AND seq > indexed"
        for collection, indexed in list(connection.execute(behind)):
            self._load(collection, indexed)

    def _load(self, collection: int, indexed: int) -> None:
        columns = "json_group_array(key), json_group_array(seq), total(length(body))"
        sql = f"SELECT {columns} FROM documents_{collection:d} d WHERE seq > ? AND {is_current(collection)}"
        [(keys, seqs, size)] = self._connection.execute(sql, (indexed,))
        if found := _decode_seqs(seqs):
            loaded = _decode_keys(keys)
            self.memtables[0].make_room(collection, loaded, int(size)).add(loaded, found, ())

    def add(self, collection: int, rows: Placement) -> None:
        """Before the commit, since a reader may see that the moment it is made."""
        keys, seqs = rows.writes.keys, rows.seqs
        recent = self.memtables[0].make_room(collection, keys, sum(map(len, rows.writes.bodies)))
        if self._are_clustered(collection, keys):
            new = f"SELECT key, seq FROM documents_{collection:d} WHERE seq BETWEEN ? AND ? ORDER BY seq"
            self._connection.execute(f"INSERT OR REPLACE INTO keys_{collection:d} {new}", (seqs[0], seqs[-1]))
            self._uncommitted.append(partial(recent.take_back, (), (), recent.last_seq))
            recent.last_seq = seqs[-1]
        else:
            self._uncommitted.append(partial(recent.take_back, keys, seqs, recent.last_seq))
            recent.add(keys, seqs, rows.replaces)

    def _are_clustered(self, collection: int, keys: Sequence[str]) -> bool:
        if len(keys) < CLUSTER_KEYS:
            return False
        sample, most = keys[:: len(keys) // _SAMPLED_KEYS + 1], NEIGHBOURS_PER_KEY * len(keys)
        return not self._has_more(collection, sample, most) and not self._are_recent(collection, keys)

    def are_surely_new(self, collection: int, keys: Sequence[str]) -> bool:
        if self._has_more(collection, (keys[0], keys[-1]), 0):
            return False  # as it is for scattered keys, which spares going through them
        return not self._has_more(collection, keys, 0) and not self._are_recent(collection, keys)

    def _has_more(self, collection: int, keys: Sequence[str], count: int) -> bool:
        """Whether the table has more than that many entries in the range of the keys."""
        sql = f"SELECT 1 FROM keys_{collection:d} WHERE key BETWEEN ? AND ? LIMIT 1 OFFSET +?"
        return bool(self._connection.execute(sql, (min(keys), max(keys), count)).get)

    def _are_recent(self, collection: int, keys: Sequence[str]) -> bool:
        return any(recent.has_any(keys) for recent in self._recent_keys(collection))

    def _recent_keys(self, collection: int) -> list[RecentKeys]:
        return [table.collections[collection] for table in self.memtables if collection in table.collections]

    def note_purge(self, collection: int) -> None:
        for recent in self._recent_keys(collection):
            recent.may_have_purged = True

    def savepoint(self) -> int:
        return len(self._uncommitted)

    def roll_back(self, savepoint: int) -> None:
        while len(self._uncommitted) > savepoint:
            self._uncommitted.pop()()

    def commit(self) -> None:
        self._uncommitted.clear()

    def catch_up(self, collection: int) -> None:
        """Complete one collection's table now, in the caller's transaction."""
        head = f"heads WHERE collection = {collection:d}"
        self._connection.execute(f"""
            INSERT OR REPLACE INTO keys_{collection:d}
            SELECT key, seq FROM documents_{collection:d} d
            WHERE seq > (SELECT indexed FROM {head}) AND {is_current(collection)} ORDER BY key;
            UPDATE heads SET indexed = seq WHERE collection = {collection:d}""")

    @property
    def is_full(self) -> bool:
        filling = self.memtables[0]
        return filling.memory_bytes >= KEY_BUFFER_BYTES or filling.body_bytes >= UNINDEXED_BODY_BYTES

    @property
    def due_at(self) -> float:
        if len(self.memtables) > 1 or self.is_full:
            return 0
        return self.memtables[0].first_added + OLDEST_MEMTABLE_SECONDS

    def step(self) -> None:
        """Merge for a moment, in a transaction of its own. Writes that got too far ahead wait for all."""
        if len(self.memtables) == 1:
            self.memtables = (Memtable(), *self.memtables)
        self._merge_some()
        while self.is_full and len(self.memtables) > 1:
            self._merge_some()

    def _merge_some(self) -> None:
        # After a failure the merge starts over, which does no harm.
        merging, self._merging = self._merging or self._merge(self.memtables[1]), None
        deadline = time.monotonic() + MERGE_STEP_SECONDS
        with self._connection:
            is_done = all(time.monotonic() < deadline for _ in merging)
            reach("keys merged, not committed")
        reach("keys merged")
        if is_done:
            self.memtables = self.memtables[:1]
        else:
            self._merging = merging

    def _merge(self, frozen: Memtable) -> Iterator[None]:
        """Yields wherever a commit may come, and other transactions after it."""
        execute = self._connection.execute
        for collection, recent in frozen.collections.items():
            head = f"WHERE collection = {collection:d}"
            newer = "SELECT key, value FROM json_each(?) WHERE value > ?"
            remaining = iter(recent.sorted_keys())
            while keys := list(islice(remaining, MERGE_ROWS)):
                if (indexed := execute(f"SELECT indexed FROM heads {head}").get) is None:
                    break  # it was dropped
                entries = dict(zip(keys, recent.seqs(keys), strict=True))
                execute(f"INSERT OR REPLACE INTO keys_{collection:d} {newer}", (as_json(entries), indexed))
                yield
            yield from self._delete_stale_rows(collection)
            execute(f"UPDATE heads SET indexed = max(indexed, ?) {head}", (recent.last_seq,))

    def _delete_stale_rows(self, collection: int) -> Iterator[None]:
        execute, after = self._connection.execute, 0
        stale = f"FROM stale WHERE collection = {collection:d} AND seq > :after"
        following = f"SELECT max(seq) FROM (SELECT seq {stale} ORDER BY seq LIMIT {MERGE_ROWS})"
        while last := execute(following, {"after": after}).get:
            rows, bounds = f"{stale} AND seq <= :last", {"after": after, "last": last}
            execute(
                f"DELETE FROM documents_{collection:d} WHERE seq IN (SELECT seq {rows}); DELETE {rows}",
                bounds,
            )
            after = last
            yield


def find_flaw(connection: apsw.Connection) -> str | None:
    """What is wrong with the key tables or the counts, if anything."""
    heads = "SELECT collection, versions, indexed FROM heads WHERE collection > 0"
    for collection, versions, indexed in list(connection.execute(heads)):
        documents = f"documents_{collection:d} d WHERE {is_current(collection)}"
        counts = connection.execute(f"SELECT count(*), count(DISTINCT key) FROM {documents}").get
        if counts != (versions, versions):
            return f"collection {collection} has {counts[0]} rows for {counts[1]} keys, and counts {versions}"
        entry = f"SELECT seq FROM keys_{collection:d} WHERE key = d.key"
        lost = f"SELECT key FROM {documents} AND seq <= ? AND seq IS NOT ({entry}) LIMIT 1"
        if (key := connection.execute(lost, (indexed,)).get) is not None:
            return f"the key index of collection {collection} does not lead to {key!r}"
    return None
