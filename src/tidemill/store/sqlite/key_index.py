"""Finding a document's row by its key, without rewriting a page of an index for every key written.

A commit puts its keys in a memtable only. When that is full or old it is frozen, and a new one fills while it
is flushed in sorted order, a few milliseconds at a time: into the table `keys_ID`, or, during a bulk load,
into a run (see runs.py). `heads.indexed` says how far a table is complete, and each run how far it goes on.
A start reads the keys beyond those from the feed, so a kill loses nothing.

A large batch of keys that lie close together, as ascending ones do, touches few pages. It goes straight to
the table, unless a memtable or a run may have one of its keys.

An entry that names a replaced row is always overruled by a newer layer, until a merge replaces it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import apsw
import msgspec

from tidemill.store.fault_points import reach
from tidemill.store.placement import Placement
from tidemill.store.sqlite.key_filters import KeyFilters
from tidemill.store.sqlite.layers import Layers
from tidemill.store.sqlite.memtable import Memtable, RecentKeys
from tidemill.store.sqlite.runs import Run, delete_runs, merge_runs, run_of, stored_runs, write_run
from tidemill.store.sqlite.schema import is_current
from tidemill.store.sqlite.statements import as_json
from tidemill.tuning import KEY_BUFFER_BYTES

# Yields wherever a commit may come, with other transactions after it, and yields True where one must.
Work = Iterator[bool | None]

OLDEST_MEMTABLE_SECONDS = 10.0
# Bounds the reading at a start, when documents are large.
UNINDEXED_BODY_BYTES = 128 << 20
# Steps keep up with bulk writes, and are otherwise short, as a small write waits for the one under way.
BULK_STEP_SECONDS = 0.008
MERGE_STEP_SECONDS = 0.001
BULK_LASTS_SECONDS = 0.25
MERGE_ROWS = 512
SMALLEST_RUN_KEYS = KEY_BUFFER_BYTES // 16_384  # about a hundredth of a memtable
# Runs make look-ups longer, so they are merged when there are this many, or none has come for so long.
MOST_RUNS = 32
RUN_IDLE_SECONDS = 4.0
# Unlike new keys, overwrites are all looked up. So they join the table once they are this share of it.
OVERWRITTEN_SHARE = 0.25
# A batch is clustered if it has this many keys, and the table has at most so many for each in their range.
CLUSTER_KEYS = 64
NEIGHBOURS_PER_KEY = 2
_SAMPLED_KEYS = 32

_decode_keys = msgspec.json.Decoder(list[str]).decode
_decode_seqs = msgspec.json.Decoder(list[int]).decode


class KeyIndex:
    """Only the writer's thread calls it. Readers take `layers`, which is replaced and never changed."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.layers = Layers((Memtable(),), stored_runs(connection))
        self.filters = KeyFilters(connection)
        self._uncommitted: list[Callable[[], None]] = []  # how to take each batch back
        self._merge_due = dict.fromkeys(self.layers.runs, 0.0)  # by collection, for its runs
        self._bulk_until = 0.0
        self._flushing: Work | None = None
        self._merging: Work | None = None
        behind = "SELECT collection, indexed FROM heads WHERE collection > 0 AND seq > indexed"
        for collection, indexed in list(connection.execute(behind)):
            self._load(collection, max([indexed, *(run.last_seq for run in self._runs(collection))]))

    @property
    def _filling(self) -> Memtable:
        return self.layers.memtables[0]

    def _runs(self, collection: int) -> Sequence[Run]:
        return self.layers.runs.get(collection, ())

    def _head(self, collection: int, column: str) -> int | None:
        """None if it was dropped."""
        sql = f"SELECT {column} FROM heads WHERE collection = ?"
        return self._connection.execute(sql, (collection,)).get  # type: ignore[no-any-return]

    def _load(self, collection: int, indexed: int) -> None:
        columns = "json_group_array(key), json_group_array(seq), total(length(body))"
        sql = f"SELECT {columns} FROM documents_{collection:d} d WHERE seq > ? AND {is_current(collection)}"
        [(keys, seqs, size)] = self._connection.execute(sql, (indexed,))
        if found := _decode_seqs(seqs):
            loaded = _decode_keys(keys)
            self._filling.make_room(collection, loaded, int(size)).add(loaded, found, ())

    def add(self, collection: int, rows: Placement) -> None:
        """Before the commit, since a reader may see that the moment it is made."""
        keys, seqs = rows.writes.keys, rows.seqs
        recent = self._filling.make_room(collection, keys, sum(map(len, rows.writes.bodies)))
        new_keys = rows.replaces.count(0)
        self.filters.add(collection, keys, new_keys)
        if is_bulk := len(keys) >= CLUSTER_KEYS:
            self._bulk_until = time.monotonic() + BULK_LASTS_SECONDS
        if is_bulk and self._are_clustered(collection, keys):
            new = f"SELECT key, seq FROM documents_{collection:d} WHERE seq BETWEEN ? AND ? ORDER BY seq"
            self._connection.execute(f"INSERT OR REPLACE INTO keys_{collection:d} {new}", (seqs[0], seqs[-1]))
            self._uncommitted.append(partial(recent.take_back, (), (), recent.last_seq))
            recent.last_seq = seqs[-1]
        else:
            self._uncommitted.append(partial(recent.take_back, keys, seqs, recent.last_seq))
            recent.add(keys, seqs, rows.replaces)
            if is_bulk:
                self.filters.note_misses(collection, new_keys)

    def _are_clustered(self, collection: int, keys: Sequence[str]) -> bool:
        sample, most = keys[:: len(keys) // _SAMPLED_KEYS + 1], NEIGHBOURS_PER_KEY * len(keys)
        return not self._has_more(collection, sample, most) and not self._are_recent(collection, keys)

    def possibly_stored(self, collection: int, keys: Sequence[str]) -> Sequence[str]:
        if (
            self._has_more(collection, (keys[0], keys[-1]), 0)  # which spares going through scattered keys
            or self._has_more(collection, keys, 0)
            or self._are_recent(collection, keys)
        ):
            return self.filters.possibly_stored(collection, keys)
        return ()

    def _has_more(self, collection: int, keys: Sequence[str], count: int) -> bool:
        """Whether the table has more than that many entries in the range of the keys."""
        sql = f"SELECT 1 FROM keys_{collection:d} WHERE key BETWEEN ? AND ? LIMIT 1 OFFSET +?"
        return bool(self._connection.execute(sql, (min(keys), max(keys), count)).fetchone())

    def _are_recent(self, collection: int, keys: Sequence[str]) -> bool:
        if runs := self._runs(collection):
            first, last = min(keys), max(keys)
            if any(run.overlaps(first, last) for run in runs):
                return True
        return any(recent.has_any(keys) for recent in self.layers.recent_keys(collection))

    def note_purge(self, collection: int) -> None:
        for recent in self.layers.recent_keys(collection):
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
    def _is_full(self) -> bool:
        filling = self._filling
        return filling.memory_bytes >= KEY_BUFFER_BYTES or filling.body_bytes >= UNINDEXED_BODY_BYTES

    @property
    def _flush_due(self) -> float:
        if len(self.layers.memtables) > 1 or self._is_full:
            return 0
        return self._filling.first_added + OLDEST_MEMTABLE_SECONDS

    @property
    def due_at(self) -> float:
        return min(self._flush_due, min(self._merge_due.values(), default=math.inf))

    def step(self) -> None:
        """Work for a moment. Writes that got too far ahead wait for longer."""
        now = time.monotonic()
        if self._flush_due <= now:
            self._flush_some()
            while self._is_full and len(self.layers.memtables) > 1:
                self._flush_some()
        for _ in range(1 + max(map(len, self.layers.runs.values()), default=0) // MOST_RUNS):
            if min(self._merge_due.values(), default=math.inf) <= now:
                merging, self._merging = self._merging or self._merge(), None
                self._merging = self._advance(merging)

    def _flush_some(self) -> None:
        flushing, self._flushing = self._flushing or self._flush(), None
        self._flushing = self._advance(flushing)

    def _advance(self, work: Work) -> Work | None:
        """Take a step in a transaction of its own, and return what is left. Failed work starts over."""
        now = time.monotonic()
        deadline = now + (BULK_STEP_SECONDS if now < self._bulk_until else MERGE_STEP_SECONDS)
        with self._connection:
            is_done = all(not must_commit and time.monotonic() < deadline for must_commit in work)
            reach("keys merged, not committed")
        reach("keys merged")
        return None if is_done else work

    def _flush(self) -> Work:
        is_loading = self._is_full
        if len(self.layers.memtables) == 1:
            self.layers = self.layers._replace(memtables=(Memtable(), self._filling))
        written: list[tuple[Run, bool]] = []
        for collection, recent in self.layers.memtables[1].collections.items():
            if (versions := self._head(collection, "versions")) is None:
                continue
            earlier = self._runs(collection)
            waiting = len(recent) + sum(run.size for run in earlier)
            is_enough = recent.are_mostly_overwrites and waiting >= OVERWRITTEN_SHARE * versions
            if earlier or (is_loading and len(recent) >= SMALLEST_RUN_KEYS and not is_enough):
                run = run_of(collection, recent)
                yield from write_run(self._connection, run, recent)
                written.append((run, is_enough))
            else:
                yield from self._flush_to_table(collection, recent)
            yield from self._delete_stale_rows(collection)
        yield True
        runs = {run.collection: [*self._runs(run.collection), run] for run, _ in written}
        self.layers = Layers((self._filling,), {**self.layers.runs, **runs})
        for run, is_enough in written:
            self._plan_merge(run.collection, at_once=is_enough or self._merge_due.get(run.collection) == 0)

    def _plan_merge(self, collection: int, *, at_once: bool = False) -> None:
        at_once = at_once or len(self._runs(collection)) >= MOST_RUNS
        self._merge_due[collection] = 0 if at_once else time.monotonic() + RUN_IDLE_SECONDS

    def _flush_to_table(self, collection: int, recent: RecentKeys) -> Work:
        execute, keys = self._connection.execute, recent.sorted_keys()
        newer = "SELECT key, value FROM json_each(?) WHERE value > ?"
        for start in range(0, len(keys), MERGE_ROWS):
            if (indexed := self._head(collection, "indexed")) is None:
                return
            entries = as_json(recent.entries(keys[start : start + MERGE_ROWS]))
            execute(f"INSERT OR REPLACE INTO keys_{collection:d} {newer}", (entries, indexed))
            yield None
        execute(
            "UPDATE heads SET indexed = max(indexed, ?) WHERE collection = ?", (recent.last_seq, collection)
        )

    def _merge(self) -> Work:
        collection = min(self._merge_due, key=self._merge_due.__getitem__)
        self._merge_due[collection], merged = 0, self._runs(collection)
        yield from merge_runs(self._connection, collection, merged)
        yield True
        later = self._runs(collection)[len(merged) :]
        self.layers = self.layers._replace(runs={**self.layers.runs, collection: later})
        # The last need not have the highest seq, as all its writes may have been rolled back.
        up_to = max(run.last_seq for run in merged) if merged else self._head(collection, "indexed")
        yield from delete_runs(self._connection, collection, up_to)
        yield True
        del self._merge_due[collection]
        if self._runs(collection):
            self._plan_merge(collection)
        else:
            self.layers = self.layers._replace(runs={it: self._runs(it) for it in self._merge_due})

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
    runs = stored_runs(connection) if connection.table_exists("main", "key_runs") else {}
    heads = "SELECT collection, versions, indexed FROM heads WHERE collection > 0"
    for collection, versions, indexed in list(connection.execute(heads)):
        documents = f"documents_{collection:d} d WHERE {is_current(collection)}"
        counts = connection.execute(f"SELECT count(*), count(DISTINCT key) FROM {documents}").get
        if counts != (versions, versions):
            return f"collection {collection} has {counts[0]} rows for {counts[1]} keys, and counts {versions}"
        entry = f"SELECT seq FROM keys_{collection:d} WHERE key = d.key"
        unlisted = f"{documents} AND seq IS NOT ({entry})"
        lost = f"SELECT key FROM {unlisted} AND seq <= ? LIMIT 1"
        if (key := connection.execute(lost, (indexed,)).get) is not None:
            return f"the key index of collection {collection} does not lead to {key!r}"
        for run in runs.get(collection, ()):
            sql = f"SELECT json_group_object(key, seq) FROM {unlisted} AND seq > ? AND seq <= ?"
            rows = msgspec.json.decode(connection.execute(sql, (indexed, run.last_seq)).get)
            if run.find(lambda *query: connection.execute(*query).fetchone(), list(rows)) != rows:
                return f"a run of the key index of collection {collection} lacks keys"
            indexed = run.last_seq
    return None
