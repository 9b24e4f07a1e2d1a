"""The store's writes as SQLite statements."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, filterfalse
from operator import itemgetter
from typing import Any

import apsw
import msgspec

from tidemill.store.history import FeedState
from tidemill.store.interface import Entry, Topic, Transaction
from tidemill.store.placement import Placement
from tidemill.store.records import DELETED
from tidemill.store.sqlite import schema
from tidemill.store.sqlite.compression import pack
from tidemill.store.sqlite.key_index import KeyIndex
from tidemill.store.sqlite.known_entries import KnownEntries
from tidemill.store.sqlite.reading import SqliteReader, raise_unless_space_is_missing
from tidemill.store.sqlite.schema import VERSION_COLUMNS, space_table
from tidemill.store.sqlite.statements import as_json, between, chunks, marks

_OFTEN_CONSTANT = range(3, 10)  # the columns from revision to full_size
# How a column's values run through a batch.
_VARYING, _CONSTANT, _CONSECUTIVE = "v", "c", "+"
_REMEMBERED_SPACES = 4096
_BULKY_BYTES = 2000
# Replaced rows are deleted later if there are this many, and on average this many seqs apart.
_SCATTERED_ROWS = 16
_SCATTERED_SEQS = 16
_OLD_BYTES = "octet_length(key) + length(xattrs) + length(body)"


class SqliteTransaction(SqliteReader, Transaction):
    """The writer's one connection, which runs one transaction after another."""

    def __init__(self, connection: apsw.Connection, key_index: KeyIndex) -> None:
        super().__init__(connection)
        self.touched: set[Topic] = set()
        self._key_index = key_index
        self._spaces: dict[str, bool] = {}
        self._feeds: dict[int, FeedState] = {}
        self._entries = KnownEntries()
        self._never_expiring: set[int] = set()  # collections known to have no document with an expiry

    def begin_work(self) -> int:
        """Returns the savepoint for `undo`."""
        self.layers, self._fetched = self._key_index.layers, None
        return self._key_index.savepoint()

    def undo(self, savepoint: int) -> None:
        """After a rollback, bring what is in memory back too."""
        self._key_index.roll_back(savepoint)
        self._spaces.clear()
        self._feeds.clear()
        self._entries.clear()
        self._never_expiring.clear()

    def heads(self, collection: int) -> list[int]:
        return [feed.head for feed in self.feeds(collection)]

    def feeds(self, collection: int) -> list[FeedState]:
        """Only the writer changes them, so it remembers. Each statement spared is a wait for the GIL less."""
        if collection not in self._feeds:
            [self._feeds[collection]] = super().feeds(collection)
        return [self._feeds[collection]]

    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        if collection in self._never_expiring:
            return []
        if not (found := super().expiring(collection, limit)):
            self._never_expiring.add(collection)
        return found

    def create_collection(self, collection: int) -> None:
        self._run(schema.collection_tables(collection))

    def drop_collection(self, collection: int) -> None:
        self._run(f"""
            DROP TABLE documents_{collection:d}; DROP TABLE keys_{collection:d};
            DROP TABLE IF EXISTS history_{collection:d};
            DELETE FROM stale WHERE collection = {collection:d};
            DELETE FROM key_runs WHERE collection = {collection:d};
            DELETE FROM key_blocks WHERE collection = {collection:d};
            DELETE FROM heads WHERE collection = {collection:d}""")
        self._feeds.pop(collection, None)
        self._never_expiring.discard(collection)
        self._key_index.filters.forget(collection)
        self.touched.add(collection)

    def _possibly_stored(self, collection: int, keys: Sequence[str]) -> Sequence[str]:
        self.heads(collection)  # raises if it is gone
        return self._key_index.possibly_stored(collection, keys)

    def _allot_seqs(
        self, collection: int, keys: list[str], given: Sequence[int]
    ) -> tuple[Sequence[int], bool]:
        [feed] = self.feeds(collection)
        return given or range(feed.head + 1, feed.head + 1 + len(keys)), feed.history_from is not None

    def _place(self, collection: int, placement: Placement) -> None:
        *metadata, bodies = vars(placement.writes).values()
        self._append(collection, [placement.seqs, *metadata, *pack(bodies, placement.writes.kinds)])
        [feed] = self.feeds(collection)
        if replaced := list(filter(None, placement.replaces)):
            if placement.keeps_history:
                feed = self._keep_replaced(collection, feed, placement, replaced)
            self._retire(collection, replaced, placement)
        head = max(feed.head, placement.seqs[-1])
        self._save_feed(collection, feed._replace(head=head), len(placement.seqs) - len(replaced))
        if any(placement.writes.expiries):
            self._never_expiring.discard(collection)
        self._key_index.add(collection, placement)
        self.touched.add(collection)

    def _append(self, collection: int, columns: list[Sequence[Any]]) -> None:
        """Binding a value costs much of what storing a row does, so only those that vary are bound by row."""
        forms = ""
        varying: list[Sequence[Any]] = []
        others: list[Sequence[Any]] = []
        for number, column in enumerate(columns):
            if isinstance(column, range) and column.step == 1:
                forms += _CONSECUTIVE
                others.append(column)
            elif number in _OFTEN_CONSTANT and column.count(column[0]) == len(column):
                forms += _CONSTANT
                others.append(column)
            else:
                forms += _VARYING
                varying.append(column)
        values: list[object] = [None] * (len(varying) * len(columns[0]))
        for position, column in enumerate(varying):
            values[position :: len(varying)] = column
        row = 0
        for count, chunk in chunks(values, len(varying)):
            self._run(_insert_documents(collection, count, forms), [*map(itemgetter(row), others), *chunk])
            row += count

    def _keep_replaced(
        self, collection: int, feed: FeedState, placement: Placement, replaced: list[int]
    ) -> FeedState:
        history, successors = f"history_{collection:d}", list(compress(placement.seqs, placement.replaces))
        pairs = as_json(dict(zip(successors, replaced, strict=True)))
        rows = f"json_each(?) k CROSS JOIN documents_{collection:d} d ON d.seq = k.value"
        self._run(f"INSERT OR FAIL INTO {history} SELECT CAST(k.key AS INTEGER), d.* FROM {rows}", (pairs,))
        return self._counted(collection, feed, "replaced_by >= ?", successors[0], +1)

    def _retire(self, collection: int, replaced: list[int], placement: Placement) -> None:
        """Take the replaced versions out of the collection."""
        documents, seqs = f"documents_{collection:d}", sorted(replaced)
        if seqs[-1] - seqs[0] + 1 == len(seqs):  # as when documents are loaded again
            self._run(f"DELETE FROM {documents} WHERE seq BETWEEN ? AND ?", (seqs[0], seqs[-1]))
            return
        if _SCATTERED_ROWS <= len(seqs) <= (seqs[-1] - seqs[0]) / _SCATTERED_SEQS:
            indexed = _in_partial_indexes(placement)  # They are counted through those, so they cannot stay.
            staying, seqs = list(filterfalse(indexed.__contains__, seqs)), list(indexed.intersection(seqs))
            sql = f"INSERT OR FAIL INTO stale SELECT {collection:d}, value FROM json_each(?)"
            self._run(sql, (as_json(staying),))
        if seqs:
            sql = f"DELETE FROM {documents} WHERE seq IN (SELECT value FROM json_each(?))"
            self._run(sql, (as_json(seqs),))

    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        [feed] = self.feeds(collection)
        self._save_feed(collection, feed._replace(head=heads[0]))

    def keep_history(self, collection: int) -> None:
        [feed] = self.feeds(collection)
        if feed.history_from is None:
            self._run(schema.history_tables(collection))
            self._save_feed(collection, feed._replace(history_from=feed.head))

    def release_history(self, collection: int, up_to: Sequence[int] | None) -> None:
        [feed] = self.feeds(collection)
        if feed.history_from is not None:
            kept_from = max(feed.history_from, up_to[0]) if up_to else None
            self._save_feed(collection, feed._replace(history_from=kept_from))

    def trim_history(self, collection: int, partition: int, limit: int) -> int:
        [feed] = self.feeds(collection)
        if not feed.old_versions:
            return 0
        released = feed.head if feed.history_from is None else feed.history_from
        rows = f"FROM history_{collection:d} WHERE replaced_by <= :last"
        count, last = self._fit(
            f"{rows} ORDER BY replaced_by", "length(body)", {"last": released}, limit, "replaced_by"
        )
        if count:
            self._save_feed(collection, self._counted(collection, feed, "replaced_by <= ?", last, -1))
            self._run(f"DELETE {rows}", {"last": last})
        return count

    def _counted(self, collection: int, feed: FeedState, condition: str, seq: int, sign: int) -> FeedState:
        """The feed's state with some rows of its history added or taken away."""
        sql = f"SELECT count(*), sum({_OLD_BYTES}) FROM history_{collection:d} WHERE {condition}"
        count, size = self._row(sql, (seq,))
        return feed._replace(
            old_versions=feed.old_versions + sign * count, old_bytes=feed.old_bytes + sign * size
        )

    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        documents = f"documents_{collection:d}"
        old = f"SELECT seq FROM {documents} INDEXED BY tombstones_{collection:d} WHERE kind >= {DELETED}"
        sql = f"SELECT json_group_array(seq) FROM ({old} AND seq <= ? AND cas < ? LIMIT ?)"
        (listed,) = self._row(sql, (up_to, below_cas, limit))
        if not (seqs := msgspec.json.decode(listed, type=list[int])):
            return 0
        if self._row("SELECT 1 FROM heads WHERE collection = ? AND indexed < ?", (collection, max(seqs))):
            self._key_index.catch_up(collection)  # or a merge would bring their keys back
        self._key_index.note_purge(collection)
        rows = f"FROM {documents} WHERE seq IN (SELECT value FROM json_each(?))"
        self._run(f"DELETE FROM keys_{collection:d} WHERE key IN (SELECT key {rows})", (listed,))
        self._run(f"DELETE {rows}", (listed,))
        self._save_feed(collection, self.feeds(collection)[0], added_versions=-len(seqs))
        self.release_history(collection, [max(seqs)])
        self._fetched = None
        return len(seqs)

    def _save_feed(self, collection: int, feed: FeedState, added_versions: int = 0) -> None:
        changes = f"({schema.FEED_COLUMNS}) = (?, ?, ?, ?), versions = versions + ?"
        self._run(f"UPDATE heads SET {changes} WHERE collection = ?", (*feed, added_versions, collection))
        self._feeds[collection] = feed

    def get_entry(self, space: str, key: bytes) -> bytes | None:
        if (value := self._entries.get(space, key)) is None:
            value = super().get_entry(space, key)
            self._entries.note_read(space, key, value)
        return value

    def put_entries(self, space: str, entries: Iterable[Entry], *, bulky: bool = False) -> None:
        if values := list(chain.from_iterable(entries)):
            table = space_table(space)
            if self._lacks(space):
                # With no rowids a search reads the whole of each row that it passes, which suits small ones.
                kind = "" if bulky or max(map(len, values)) > _BULKY_BYTES else "WITHOUT ROWID"
                self._run(f"CREATE TABLE {table} (key BLOB PRIMARY KEY, value BLOB) {kind}")
                self._spaces[space] = True
            for count, chunk in chunks(values, 2):
                rows = f"SELECT * FROM (VALUES {marks(count, '(?,?)')}) WHERE column1 IS NOT NULL"
                # Not through `_run`, to which a missing table is no error.
                self.connection.execute(f"INSERT OR REPLACE INTO {table} {rows}", chunk)
            self._entries.note_written(space, values)
            self.touched.add(space)

    def delete_entries(self, space: str, keys: Sequence[bytes]) -> int:
        before = self.connection.total_changes()
        for count, chunk in chunks(keys, 1):
            self._run(f"DELETE FROM {space_table(space)} WHERE key IN ({marks(count, '?')})", chunk)
            self._note_deleted(space)
        return self.connection.total_changes() - before

    def delete_range(self, space: str, start: bytes, stop: bytes | None) -> None:
        self._run(f"DELETE FROM {space_table(space)} WHERE {between(stop)}", {"start": start, "stop": stop})
        self._note_deleted(space)

    def drop_space(self, space: str) -> None:
        self._run(f"DROP TABLE IF EXISTS {space_table(space)}")
        self._spaces.pop(space, None)
        self._note_deleted(space)

    def _note_deleted(self, space: str) -> None:
        self._entries.forget(space)
        self.touched.add(space)

    def _run(self, sql: str, parameters: Any = None) -> None:
        try:
            self.connection.execute(sql, parameters)
        except apsw.SQLError as error:
            raise_unless_space_is_missing(error)

    def _lacks(self, space: str) -> bool:
        """Only the writer changes that, so it can remember. A statement on a missing table fails slowly."""
        if space not in self._spaces:
            if len(self._spaces) > _REMEMBERED_SPACES:
                self._spaces.clear()
            self._spaces[space] = self.connection.table_exists("main", space_table(space).strip('"'))
        return not self._spaces[space]


def _in_partial_indexes(placement: Placement) -> set[int]:
    """The seqs of the tombstones and the expiring versions, both stored and new."""
    columns = [(page.seqs, page.kinds, page.expiries) for page in placement.stored]
    found: set[int] = set()
    for seqs, kinds, expiries in [
        *columns,
        (placement.seqs, placement.writes.kinds, placement.writes.expiries),
    ]:
        if any(kinds) or any(expiries):
            rows = zip(seqs, kinds, expiries, strict=True)
            found.update(seq for seq, kind, expiry in rows if kind >= DELETED or expiry)
    return found


@lru_cache(256)
def _insert_documents(collection: int, count: int, forms: str) -> str:
    """Each row of VALUES has its own number, then the values that vary."""
    bound = marks(forms.count(_VARYING), "?")
    names = (f"column{number}" for number in range(2, len(forms) + 2))
    expressions = {_CONSTANT: "?", _CONSECUTIVE: "? + column1"}
    # OR FAIL spares SQLite a journal for the statement. The whole transaction is undone in any case.
    return f"""
        INSERT OR FAIL INTO documents_{collection:d} ({VERSION_COLUMNS})
        SELECT {", ".join(expressions.get(form) or next(names) for form in forms)}
        FROM (VALUES {",".join(f"({row},{bound})" for row in range(count))}) WHERE column2 IS NOT NULL"""
