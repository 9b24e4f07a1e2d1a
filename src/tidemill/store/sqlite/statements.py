"""The store's operations as SQLite statements.

Each collection is a table `documents_ID` whose rowid is the seq, so a feed is a plain scan. Each space is
a table too. Every statement handles a whole batch in one step: SQLite gives up the GIL at each step, and
winning it back from a busy thread for every row would cost far more than the row.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain, compress, pairwise
from typing import Any

import apsw
import msgspec

from tidemill.store.interface import PAGE_BYTES, PAGE_ROWS, CollectionGone, Entry, Topic, Transaction
from tidemill.store.records import BINARY, DELETED, WHOLE, Page, Parts, Writes

SCHEMA = """
CREATE TABLE heads (collection INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
INSERT INTO heads VALUES (0, 0);  -- not a collection: the highest CAS handed out
"""
_COLLECTION_SCHEMA = f"""
CREATE TABLE documents_{{0}} (
    seq INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, cas INTEGER, revision INTEGER, expiry INTEGER,
    flags INTEGER, kind INTEGER, origin INTEGER, xattrs BLOB, body BLOB);
CREATE INDEX expiring_{{0}} ON documents_{{0}} (expiry) WHERE expiry > 0;
CREATE INDEX tombstones_{{0}} ON documents_{{0}} (seq, cas) WHERE kind >= {DELETED};
INSERT INTO heads VALUES ({{0}}, 0);
"""
_SPACE_PREFIX = "space:"

_LIVE = f"kind < {DELETED} AND (expiry = 0 OR expiry > :now)"
_LIVE_VERSION = f"d.seq = k.value AND {_LIVE}"
_BODY = f"iif(kind = {BINARY}, hex(body), body)"
_SYSTEM_XATTRS = """iif(coalesce(length(xattrs), 0) = 0, NULL, (
    SELECT CAST(nullif(json_group_object(x.key, CAST(xattrs AS TEXT) -> x.fullkey), '{}') AS BLOB)
    FROM json_each(CAST(xattrs AS TEXT)) x WHERE x.key GLOB '_*'))"""
_ENTRY_COLUMNS = """json_group_array(length(key)), CAST(group_concat(key, '') AS BLOB),
    json_group_array(length(value)), CAST(group_concat(value, '') AS BLOB)"""

# Without the plus, SQLite plans a statement anew for every value of the limit.
_LIMIT = "LIMIT +:limit"
_SHAREABLE = range(3, 9)  # the columns from revision to xattrs
_FEW_ROWS = 3  # joining and splitting them would cost more than a step for each
_REMEMBERED_SPACES = 4096
_BULKY_BYTES = 2000
_SAMPLE_ROWS = 128
_FIRST_PAGE_ROWS = 512
_WIDEST_SCAN = 16 * PAGE_ROWS  # seqs, most of which may belong to versions that were replaced

# Statements take rows in these numbers only, so that few of them need preparing.
_ROWS_PER_STATEMENT = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 768, 1024)

_encode = msgspec.json.Encoder().encode


@cache
def _page_columns(parts: Parts) -> str:
    numbers = ["cas", "max(revision, 1)", "expiry", "flags", "kind", "origin"]
    columns = [
        "json_group_array(key)" if parts.keys else "''",
        "group_concat(seq)" if parts.seqs else "''",
        *(f"group_concat({name})" if parts.metadata or name == "kind" else "''" for name in numbers),
        "group_concat(coalesce(xattrs, ''), char(30))" if parts.metadata else "''",
        f"group_concat({_BODY if parts.bodies else repr('')}, char(30))",
    ]
    return ", ".join(["count(*)", *(f"CAST(coalesce({column}, '') AS BLOB)" for column in columns)])


def _size(parts: Parts) -> str:
    size = "length(body)" if parts.bodies else "length(key)"
    return f"{size} + ifnull(length(xattrs), 0)" if parts.metadata else size


@lru_cache(1024)
def _look_up(collection: int, match: str, parts: Parts) -> str:
    rows = f"json_each(:items) k CROSS JOIN documents_{collection:d} d ON {match}"
    return f"SELECT {_page_columns(parts)} FROM (SELECT d.* FROM {rows})"


class SqliteTransaction(Transaction):
    """The statements, on one connection. Readers get this class too, on a read-only connection."""

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        self.touched: set[Topic] = set()
        self._is_writer = not connection.readonly("main")
        self._spaces: dict[str, bool] = {}

    def heads(self, collection: int) -> list[int]:
        rows = self._run("SELECT seq FROM heads WHERE collection = ?", (collection,))
        if not rows:
            raise CollectionGone("The collection was dropped or flushed")
        return [rows[0][0]]

    def changes(
        self,
        collection: int,
        partition: int,
        after: int,
        limit: int,
        skip_origin: int = 0,
        parts: Parts = WHOLE,
    ) -> Page:
        # Rows are joined twice as fast from a range of seqs as from under a LIMIT, so find the range first.
        rows = f"FROM documents_{collection:d} WHERE seq > :after AND origin != :skip"
        bounds = {"after": after, "skip": skip_origin or -1}
        _, last = self._fit(f"{rows} ORDER BY seq", _size(parts), bounds, limit, "seq")
        sql = f"SELECT {_page_columns(parts._replace(seqs=True))} {rows} AND seq <= :last"
        return Page(*self._run(sql, bounds | {"last": last})[0])

    def fetch(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> Iterator[Page]:
        return self._pages(_look_up(collection, "d.key = k.value", parts), keys, 0, parts)

    def versions(
        self, collection: int, now: float, positions: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        return self._pages(_look_up(collection, _LIVE_VERSION, parts), positions, now, parts)

    def _pages(self, sql: str, items: Sequence[object], now: float, parts: Parts) -> Iterator[Page]:
        done, count = 0, _FIRST_PAGE_ROWS if parts.bodies else PAGE_ROWS
        while chunk := items[done : done + count]:
            page = self._page(sql, {"items": _encode(chunk).decode(), "now": now}, len(chunk))
            if page:
                yield page
            done += 0 if page is None else len(chunk)
            if done < len(items):
                count = min(_next_count(len(chunk), page), PAGE_ROWS)

    def scan(self, collection: int, now: float, parts: Parts = WHOLE) -> Iterator[Page]:
        table, columns = f"documents_{collection:d}", _page_columns(parts)
        sql = f"SELECT {columns} FROM {table} WHERE seq >= :start AND seq < :stop AND {_LIVE}"
        start, span = 0, 64
        while start := self._run(f"SELECT min(seq) FROM {table} WHERE seq >= ?", (start,))[0][0]:
            page = self._page(sql, {"start": start, "stop": start + span, "now": now}, span)
            if page:
                yield page
            start += 0 if page is None else span
            span = min(_next_count(span, page), _WIDEST_SCAN)

    def key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, parts: Parts = WHOLE
    ) -> Page:
        rows = f"FROM documents_{collection:d} WHERE {_between(stop)} AND {_LIVE} ORDER BY key"
        bounds = {"start": start, "stop": stop, "now": now}
        return Page(*self._join(_page_columns(parts), rows, _size(parts), bounds, limit))

    def count(self, collection: int, now: float) -> int:
        rows = f"SELECT count(*) FROM documents_{collection:d}"
        absent = f"({rows} WHERE kind >= {DELETED}) - ({rows} WHERE expiry > 0 AND expiry <= ?)"
        return int(self._run(f"SELECT ({rows}) - {absent}", (now,))[0][0])

    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        rows = f"SELECT expiry, key FROM documents_{collection:d} WHERE expiry > 0 ORDER BY expiry LIMIT ?"
        [(text,)] = self._run(f"SELECT json_group_array(json_array(expiry, key)) FROM ({rows})", (limit,))
        return msgspec.json.decode(text, type=list[tuple[int, str]])

    def get_entry(self, space: str, key: bytes) -> bytes | None:
        rows = not self._lacks(space) and self._run(
            f"SELECT value FROM {_table(space)} WHERE key = ?", (key,)
        )
        return rows[0][0] if rows else None

    def get_entries(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if len(keys) <= _FEW_ROWS:
            return {key: value for key in keys if (value := self.get_entry(space, key)) is not None}
        found: dict[bytes, bytes] = {}
        for count, chunk in _chunks(keys, 1):
            sql = f"SELECT {_ENTRY_COLUMNS} FROM {_table(space)} WHERE key IN ({_marks(count, '?')})"
            for row in self._run(sql, chunk):
                found.update(_split_entries(*row))
        return found

    def entry_page(
        self, space: str, start: bytes, stop: bytes | None, limit: int, *, reverse: bool = False
    ) -> list[Entry]:
        if self._lacks(space):
            return []
        rows = f"FROM {_table(space)} WHERE {_between(stop)} ORDER BY key {'DESC' if reverse else 'ASC'}"
        row = self._join(_ENTRY_COLUMNS, rows, "length(value)", {"start": start, "stop": stop}, limit)
        return list(_split_entries(*row)) if row else []

    def count_entries(self, space: str, start: bytes = b"", stop: bytes | None = None) -> int:
        where = f"WHERE {_between(stop)}" if start or stop is not None else ""
        rows = self._run(f"SELECT count(*) FROM {_table(space)} {where}", {"start": start, "stop": stop})
        return int(rows[0][0]) if rows else 0

    def spaces(self) -> list[str]:
        rows = self._run("SELECT name FROM sqlite_schema WHERE name GLOB ?", (_SPACE_PREFIX + "*",))
        return [bytes.fromhex(name.removeprefix(_SPACE_PREFIX)).decode() for (name,) in rows]

    def create_collection(self, collection: int) -> None:
        self._run(_COLLECTION_SCHEMA.format(int(collection)))

    def drop_collection(self, collection: int) -> None:
        self._run(f"DROP TABLE documents_{collection:d}; DELETE FROM heads WHERE collection = {collection:d}")
        self.touched.add(collection)

    def put_documents(self, collection: int, writes: Writes, seqs: Sequence[int] = ()) -> Sequence[int]:
        [head] = self.heads(collection)
        if not writes:
            return ()
        seqs = seqs or range(head + 1, head + 1 + len(writes))
        columns: list[Sequence[object]] = [seqs, *vars(writes).values()]
        # Most columns have one value all through a batch, which is then bound once and not for each row.
        is_shared = tuple(
            [n in _SHAREABLE and column.count(column[0]) == len(column) for n, column in enumerate(columns)]
        )
        shared = [column[0] for column in compress(columns, is_shared)]
        varying = [column for column, same in zip(columns, is_shared, strict=True) if not same]
        values: list[object] = [None] * (len(varying) * len(writes))
        for position, column in enumerate(varying):
            values[position :: len(varying)] = column
        for count, chunk in _chunks(values, len(varying)):
            self._run(_upsert_documents(collection, count, is_shared), [*shared, *chunk])
        self.set_heads(collection, [max(head, seqs[-1])])
        return seqs

    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        self._run("UPDATE heads SET seq = ? WHERE collection = ?", (*heads, collection))
        self.touched.add(collection)

    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        table = f"documents_{collection:d}"
        old = f"SELECT seq FROM {table} INDEXED BY tombstones_{collection:d} WHERE kind >= {DELETED}"
        self._run(
            f"DELETE FROM {table} WHERE seq IN ({old} AND seq <= ? AND cas < ? LIMIT ?)",
            (up_to, below_cas, limit),
        )
        return self.connection.changes()

    def put_entries(self, space: str, entries: Iterable[Entry], *, bulky: bool = False) -> None:
        if values := list(chain.from_iterable(entries)):
            table = _table(space)
            if not self._has(space):
                # With no rowids a search reads the whole of each row that it passes, which suits small ones.
                kind = "" if bulky or max(map(len, values)) > _BULKY_BYTES else "WITHOUT ROWID"
                self._run(f"CREATE TABLE {table} (key BLOB PRIMARY KEY, value BLOB) {kind}")
                self._spaces[space] = True
            for count, chunk in _chunks(values, 2):
                rows = f"SELECT * FROM (VALUES {_marks(count, '(?,?)')}) WHERE column1 IS NOT NULL"
                # Not through `_run`, to which a missing table is no error.
                self.connection.execute(f"INSERT OR REPLACE INTO {table} {rows}", chunk)
            self.touched.add(space)

    def delete_entries(self, space: str, keys: Sequence[bytes]) -> int:
        before = self.connection.total_changes()
        for count, chunk in _chunks(keys, 1):
            self._run(f"DELETE FROM {_table(space)} WHERE key IN ({_marks(count, '?')})", chunk)
            self.touched.add(space)
        return self.connection.total_changes() - before

    def delete_range(self, space: str, start: bytes, stop: bytes | None) -> None:
        self._run(f"DELETE FROM {_table(space)} WHERE {_between(stop)}", {"start": start, "stop": stop})
        self.touched.add(space)

    def drop_space(self, space: str) -> None:
        self._run(f"DROP TABLE IF EXISTS {_table(space)}")
        self._spaces.pop(space, None)
        self.touched.add(space)

    def forget_spaces(self) -> None:
        """After a rollback, which may have undone the making or dropping of some."""
        self._spaces.clear()

    def _has(self, space: str) -> bool:
        """For the writer, which alone changes that. A statement on a missing table is slow to fail."""
        if space not in self._spaces:
            if len(self._spaces) > _REMEMBERED_SPACES:
                self._spaces.clear()
            self._spaces[space] = self.connection.table_exists("main", _table(space).strip('"'))
        return self._spaces[space]

    def _lacks(self, space: str) -> bool:
        return self._is_writer and not self._has(space)

    def _run(self, sql: str, parameters: Any = None) -> list[Any]:
        """All the rows of a statement; none at all if it names a space that has no table yet."""
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except apsw.SQLError as error:
            if "no such table" not in str(error):
                raise
            if _SPACE_PREFIX in str(error):
                return []
            raise CollectionGone("The collection was dropped or flushed") from None

    def _page(self, sql: str, parameters: dict[str, Any], count: int) -> Page | None:
        """The page that a statement joins from up to `count` rows, or None if several rows overfill it."""
        if count == 1:
            return Page(*self._run(sql, parameters)[0])
        usual = self.connection.limit(apsw.SQLITE_LIMIT_LENGTH, PAGE_BYTES)
        try:
            return Page(*self._run(sql, parameters)[0])
        except apsw.TooBigError:
            return None
        finally:
            self.connection.limit(apsw.SQLITE_LIMIT_LENGTH, usual)

    def _fit(
        self, rows: str, row_size: str, parameters: dict[str, Any], limit: int, order: str
    ) -> tuple[int, Any]:
        """How many of the rows fit in a page, and the highest `order` among those. No value is read."""
        sizes = f"SELECT {order}, {row_size} AS size {rows} {_LIMIT}"
        sql = f"SELECT count(*), total(size), max({order}) FROM ({sizes})"
        # The first few tell how many will fit, so that large rows are not all measured for every page.
        trying, is_sample = min(limit, _SAMPLE_ROWS), limit > _SAMPLE_ROWS
        while True:
            [(count, size, last)] = self._run(sql, parameters | {"limit": trying}) or [(0, 0, None)]
            if (size <= PAGE_BYTES or count == 1) and not (is_sample and count == trying):
                return count, last
            trying, is_sample = max(1, min(limit, int(0.9 * count * PAGE_BYTES / (size + 1)))), False

    def _join(self, columns: str, rows: str, row_size: str, parameters: dict[str, Any], limit: int) -> Any:
        """The aggregate `columns` over as many of the first rows as fit in a page."""
        limit = self._fit(rows, row_size, parameters, min(limit, PAGE_ROWS), "key")[0] if limit > 1 else limit
        found = self._run(f"SELECT {columns} FROM (SELECT * {rows} {_LIMIT})", parameters | {"limit": limit})
        return found[0] if found else None


def _next_count(count: int, page: Page | None) -> int:
    """How many rows to try for next, given what this many came to."""
    if page is None:
        return max(count // 4, 1)
    room = min(PAGE_ROWS / (len(page) + 1), PAGE_BYTES / (2 * len(page.body_column) + 1), 4)
    return max(int(count * room), 1)


@lru_cache(4096)
def _table(space: str) -> str:
    # In hex, because SQLite's names ignore case.
    return f'"{_SPACE_PREFIX}{space.encode().hex()}"'


def _between(stop: object) -> str:
    return "key >= :start" if stop is None else "key >= :start AND key < :stop"


@lru_cache
def _marks(count: int, row: str) -> str:
    return ",".join([row] * count)


@lru_cache(256)
def _upsert_documents(collection: int, count: int, is_shared: tuple[bool, ...]) -> str:
    row = _marks(is_shared.count(False), "?")
    names = (f"column{number}" for number in range(1, len(is_shared) + 1))
    # A row that was first written without a revision or xattrs stores 0 and NULL; they read as 1 and empty.
    return f"""
        INSERT INTO documents_{collection:d}
        SELECT {", ".join("?" if shared else next(names) for shared in is_shared)}
        FROM (VALUES {_marks(count, f"({row})")}) WHERE column1 IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET
            seq = excluded.seq, cas = excluded.cas, expiry = excluded.expiry, flags = excluded.flags,
            kind = excluded.kind, origin = excluded.origin, body = excluded.body,
            revision = iif(excluded.revision = 0, max(revision, 1) + 1, excluded.revision),
            xattrs = coalesce(excluded.xattrs, {_SYSTEM_XATTRS})"""


def _chunks(values: Sequence[Any], width: int) -> Iterator[tuple[int, Sequence[Any]]]:
    """Cut rows that lie end to end, `width` values each, into sizes that statements take. NULLs fill up."""
    most = _ROWS_PER_STATEMENT[-1] * width
    for start in range(0, len(values), most):
        chunk = values[start : start + most]
        count = _ROWS_PER_STATEMENT[bisect_left(_ROWS_PER_STATEMENT, len(chunk) // width)]
        yield count, [*chunk, *[None] * (count * width - len(chunk))]


def _split_entries(
    key_sizes: str, keys: bytes | None, value_sizes: str, values: bytes | None
) -> Iterable[Entry]:
    def split(sizes: str, joined: bytes) -> list[bytes]:
        return [
            joined[start:end] for start, end in pairwise(accumulate(msgspec.json.decode(sizes), initial=0))
        ]

    return zip(split(key_sizes, keys or b""), split(value_sizes, values or b""), strict=True)
