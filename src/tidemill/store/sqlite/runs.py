"""Sorted runs of keys on disk, which wait to be merged into their key table together.

Scattered keys make a merge rewrite the whole table, however few they are. So during a bulk load each full
memtable is only appended to `key_blocks`, as a *run*: JSON objects of a few keys and their seqs, in order.
A run is named by its last seq, and counts once `key_runs` lists it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse, starmap
from typing import Any

import apsw
import msgspec
from rbloom import Bloom

from tidemill.store.sqlite.key_filters import FALSE_POSITIVES
from tidemill.store.sqlite.memtable import RecentKeys
from tidemill.store.sqlite.statements import as_json

BLOCK_KEYS = 64  # a look-up reads through one block
STEP_BLOCKS = 32

Query = Callable[[str, Any], Any]  # gives a statement's one row

_BLOCKS = "key_blocks WHERE collection = :collection AND run = :run"
_FIND = f"""SELECT json_group_array((
    SELECT entries ->> ('$.' || json_quote(k.value)) FROM {_BLOCKS} AND last_key >= k.value
    ORDER BY last_key LIMIT 1)) FROM json_each(:keys) k"""
_FROM_KEY = f"""SELECT json_group_array(entries) FROM (
    SELECT entries FROM {_BLOCKS} AND last_key >= :start ORDER BY last_key LIMIT +:limit)"""
_APPEND = """INSERT OR FAIL INTO key_blocks
    SELECT :collection, :run, key, jsonb(value) FROM jsonb_each(:blocks)"""

_decode_seqs = msgspec.json.Decoder(list[int | None]).decode
_decode_blocks = msgspec.json.Decoder(list[dict[str, int]]).decode


@dataclass(frozen=True)
class Run:
    collection: int
    last_seq: int
    size: int
    first_key: str
    last_key: str
    filter: Bloom | None = None  # a start finds runs without one, and merges them at once

    def find(self, query: Query, keys: Sequence[str]) -> dict[str, int]:
        """The seqs of those keys that are here."""
        (seqs,) = query(_FIND, self._name | {"keys": as_json(keys)})
        return {key: seq for key, seq in zip(keys, _decode_seqs(seqs), strict=True) if seq}

    def between(self, query: Query, start: str, stop: str | None, limit: int) -> dict[str, int]:
        """The first keys of a range, in order."""
        (blocks,) = query(_FROM_KEY, self._name | {"start": start, "limit": limit // BLOCK_KEYS + 2})
        entries = [entry for block in _decode_blocks(blocks) for entry in block.items() if entry[0] >= start]
        return {key: seq for key, seq in entries[:limit] if stop is None or key < stop}

    def overlaps(self, first_key: str, last_key: str) -> bool:
        return self.first_key <= last_key and first_key <= self.last_key

    @property
    def _name(self) -> dict[str, Any]:
        return {"collection": self.collection, "run": self.last_seq}


def find_in_runs(query: Query, runs: Sequence[Run], keys: Sequence[str]) -> dict[str, int]:
    """The newest seq of each of the keys that a run has."""
    seqs: dict[str, int] = {}
    for run in reversed(runs):
        candidates = keys if run.filter is None else [*filter(run.filter.__contains__, keys)]
        if candidates and (found := run.find(query, candidates)):
            seqs |= found
            if not (keys := [*filterfalse(found.__contains__, keys)]):
                break
    return seqs


def stored_runs(connection: apsw.Connection) -> dict[int, list[Run]]:
    """Those still to merge, oldest first, for each collection that has blocks to merge or to delete."""
    having = connection.execute("SELECT DISTINCT collection FROM key_blocks")
    runs: dict[int, list[Run]] = {collection: [] for (collection,) in having}
    sql = "SELECT key_runs.* FROM key_runs JOIN heads USING (collection) WHERE run > indexed ORDER BY run"
    for run in starmap(Run, connection.execute(sql)):
        runs.setdefault(run.collection, []).append(run)
    return runs


def run_of(collection: int, recent: RecentKeys) -> Run:
    keys = recent.sorted_keys() or [""]
    known = Bloom(len(keys), FALSE_POSITIVES)
    known.update(recent)
    return Run(collection, recent.last_seq, len(recent), keys[0], keys[-1], known)


def write_run(connection: apsw.Connection, run: Run, recent: RecentKeys) -> Iterator[None]:
    """Like the next two, it yields wherever a commit may come, and may be started over."""
    name = {"collection": run.collection, "run": run.last_seq}
    connection.execute("DELETE FROM key_runs WHERE collection = :collection AND run = :run", name)
    connection.execute(f"DELETE FROM {_BLOCKS}", name)
    keys = recent.sorted_keys()
    for start in range(0, len(keys), STEP_BLOCKS * BLOCK_KEYS):
        firsts = range(start, min(start + STEP_BLOCKS * BLOCK_KEYS, len(keys)), BLOCK_KEYS)
        blocks = {it[-1]: recent.entries(it) for it in (keys[first : first + BLOCK_KEYS] for first in firsts)}
        connection.execute(_APPEND, name | {"blocks": as_json(blocks)})
        yield
    row = run.collection, run.last_seq, run.size, run.first_key, run.last_key
    connection.execute("INSERT OR REPLACE INTO key_runs VALUES (?, ?, ?, ?, ?)", row)


def merge_runs(connection: apsw.Connection, collection: int, runs: Sequence[Run]) -> Iterator[None]:
    """Put the oldest runs in their key table. Their blocks take turns, so it is passed over once."""
    its = f"collection = {collection:d}"
    names = ", ".join(str(run.last_seq) for run in runs)
    in_order = f"SELECT rowid AS id FROM key_blocks WHERE {its} AND run IN ({names}) ORDER BY last_key"
    ids = _decode_seqs(connection.execute(f"SELECT json_group_array(id) FROM ({in_order})").get)
    for start in range(0, len(ids), STEP_BLOCKS):
        if (indexed := connection.execute(f"SELECT indexed FROM heads WHERE {its}").get) is None:
            return  # it was dropped
        connection.execute(
            f"""INSERT OR FAIL INTO keys_{collection:d} SELECT entry.key, entry.value
            FROM json_each(?) id CROSS JOIN key_blocks ON key_blocks.rowid = id.value
            CROSS JOIN json_each(entries) entry WHERE entry.value > ?
            ON CONFLICT DO UPDATE SET seq = excluded.seq WHERE excluded.seq > seq""",
            (as_json(ids[start : start + STEP_BLOCKS]), indexed),
        )
        yield
    last_seq = max((run.last_seq for run in runs), default=0)
    connection.execute(f"UPDATE heads SET indexed = max(indexed, ?) WHERE {its}", (last_seq,))


def delete_runs(connection: apsw.Connection, collection: int, up_to: int | None) -> Iterator[None]:
    merged = f"collection = {collection:d}"
    if up_to is not None:
        merged += f" AND run <= {up_to:d}"
    connection.execute(f"DELETE FROM key_runs WHERE {merged}")
    some = f"SELECT rowid FROM key_blocks WHERE {merged} LIMIT {8 * STEP_BLOCKS}"
    while connection.execute(some).fetchall():
        connection.execute(f"DELETE FROM key_blocks WHERE rowid IN ({some})")
        yield
