"""The store's reads as SQLite statements."""

import math
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import apsw
import msgspec

from tidemill.store.history import FeedState, Span
from tidemill.store.interface import (
    PAGE_BYTES,
    PAGE_ROWS,
    SEQ_BITS,
    CollectionGone,
    Entry,
    Reader,
    StoreUnavailable,
)
from tidemill.store.records import DELETED, NO_VERSION, WHOLE, Document, Page, Parts
from tidemill.store.sqlite.compression import unpack
from tidemill.store.sqlite.layers import NO_LAYERS
from tidemill.store.sqlite.runs import find_in_runs
from tidemill.store.sqlite.schema import FEED_COLUMNS, SPACE_PREFIX, VERSION_COLUMNS, is_current, space_table
from tidemill.store.sqlite.statements import (
    ENTRY_COLUMNS,
    as_json,
    between,
    body_bytes,
    chunks,
    marks,
    page_columns,
    page_of,
    row_size,
    split_entries,
)

_LIVE = f"kind < {DELETED} AND (expiry = 0 OR expiry > :now)"
_DOCUMENT = ", ".join(["full_size", *Document.__struct_fields__])
_IN_SPAN = "seq > :after AND seq <= :until"
# Rows for each of a list of items. To `_BY_KEY` an item is a key, or the seq that a layer has for it.
_BY_KEY = """SELECT d.* FROM json_each(:items) k CROSS JOIN documents_{0} d
    ON d.seq = iif(k.type = 'integer', k.value, (SELECT seq FROM keys_{0} WHERE key = k.value))"""
_BY_SEQ = f"""SELECT d.* FROM json_each(:items) k CROSS JOIN documents_{{0}} d
    ON d.seq = k.value AND {_LIVE} AND {is_current("{0}")}"""
_BY_SUCCESSOR = f"""SELECT ifnull(seq, 0) seq, ifnull(h.key, '') key, ifnull(cas, 0) cas,
    ifnull(revision, 0) revision, ifnull(expiry, 0) expiry, ifnull(flags, 0) flags,
    ifnull(kind, {NO_VERSION.kind}) kind, ifnull(origin, 0) origin, xattrs, full_size, ifnull(body, '') body
    FROM json_each(:items) k LEFT JOIN history_{{0}} h ON h.replaced_by = k.value"""

# Without the plus, SQLite plans a statement anew for every value of the limit.
_LIMIT = "LIMIT +:limit"
_FEW_ROWS = 3  # joining and splitting them would cost more than a step for each
_FEW_CHANGES = 64  # are read without measuring them first
_SAMPLE_ROWS = 128
_FIRST_PAGE_ROWS = 512
_WIDEST_SCAN = 16 * PAGE_ROWS  # seqs, most of which may belong to versions that were replaced


@lru_cache(1024)
def _look_up(collection: int, rows: str, parts: Parts) -> str:
    return f"SELECT {page_columns(parts)} FROM ({rows.format(int(collection))})"


def _current(collection: int) -> str:
    return f"documents_{collection:d} d WHERE {is_current(collection)}"


def raise_unless_space_is_missing(error: apsw.SQLError) -> None:
    """A space has no table until something is put in it."""
    if "no such table" not in str(error):
        raise error
    if SPACE_PREFIX not in str(error):
        raise CollectionGone("The collection was dropped or flushed") from None


class SqliteReader(Reader):
    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        self.layers = NO_LAYERS
        # The writer's thread may end a read that lasts too long, though not during a statement.
        self.lock = threading.Lock()
        self.is_ended = False

    def heads(self, collection: int) -> list[int]:
        return list(self._head("seq", collection))

    def feeds(self, collection: int) -> list[FeedState]:
        return [FeedState(*self._head(FEED_COLUMNS, collection))]

    def _head(self, columns: str, collection: int) -> Any:
        row = self._row(f"SELECT {columns} FROM heads WHERE collection = ?", (collection,))
        if row is None:
            raise CollectionGone("The collection was dropped or flushed")
        return row

    def collections_with_history(self) -> list[int]:
        sql = "SELECT json_group_array(collection) FROM heads WHERE history_from NOT NULL OR old_versions > 0"
        return msgspec.json.decode(self._row(sql)[0], type=list[int])

    def changes(self, collection: int, partition: int, after: int, limit: int, parts: Parts = WHOLE) -> Page:
        rows = f"FROM {_current(collection)} AND {_IN_SPAN}"
        bounds = {"after": after, "until": 1 << SEQ_BITS}
        return self._feed_page(rows, bounds, limit, parts._replace(seqs=True))

    def kept_versions(self, collection: int, partition: int, span: Span, limit: int) -> Page:
        wanted = _IN_SPAN if span.tombstones else f"{_IN_SPAN} AND kind < {DELETED}"
        current, bounds = f"FROM {_current(collection)} AND {wanted}", span._asdict()
        # The plus keeps SQLite to the index of seqs.
        old = f"FROM history_{collection:d} WHERE {wanted} AND +replaced_by > :as_of"
        if span.as_of is None or not self._row(f"SELECT 1 {old} LIMIT 1", bounds):
            return self._feed_page(current, bounds, limit, WHOLE)

        def merged(columns: str) -> str:
            return f"FROM (SELECT {columns} {current} UNION ALL SELECT {columns} {old} ORDER BY seq {_LIMIT})"

        count, _ = self._fit(merged(f"seq, {row_size(WHOLE)} AS bytes"), "bytes", bounds, limit, "seq")
        sql = f"SELECT {page_columns(WHOLE)} {merged(VERSION_COLUMNS)}"
        return page_of(self._row(sql, bounds | {"limit": count}))

    def _feed_page(self, rows: str, bounds: dict[str, Any], limit: int, parts: Parts) -> Page:
        # Rows are joined twice as fast from a range of seqs as from under a LIMIT, so find the range first.
        in_order, sql = f"{rows} ORDER BY seq", f"SELECT {page_columns(parts)} {rows}"
        last = None
        if bounds["until"] - bounds["after"] <= min(limit, _FEW_CHANGES):
            last = bounds["until"]
        elif limit > _SAMPLE_ROWS:
            last = self._estimate_end(in_order, row_size(parts), bounds, limit)
        if last:
            page = self._page(sql, bounds | {"until": min(last, bounds["until"])}, limit)
            if page is not None:
                return page
        _, last = self._fit(in_order, row_size(parts), bounds, limit, "seq")
        return page_of(self._row(sql, bounds | {"until": last}))

    def _estimate_end(self, rows: str, size_of_row: str, bounds: dict[str, Any], limit: int) -> int | None:
        """Where the first rows leave out no seq, they tell that, and the rest need not be measured."""
        sample = f"SELECT seq, {size_of_row} AS size {rows} LIMIT {_SAMPLE_ROWS}"
        count, size, first, last = self._row(
            f"SELECT count(*), total(size), min(seq), max(seq) FROM ({sample})", bounds
        )
        if not count or last - first >= count:
            return None
        return int(first + min(limit - 1, 0.8 * count * PAGE_BYTES / (size + 1)))

    def _superseded(self, collection: int, partition: int, span: Span) -> list[int]:
        sql = f"SELECT json_group_array(seq) FROM history_{collection:d} WHERE {_IN_SPAN}"
        return msgspec.json.decode(self._row(sql, span._asdict())[0], type=list[int])

    def _previous(self, collection: int, partition: int, seqs: Sequence[int], parts: Parts) -> Iterator[Page]:
        return self._pages(_look_up(collection, _BY_SUCCESSOR, parts), list(seqs), 0, parts)

    def _fetch(self, collection: int, keys: Sequence[str], parts: Parts) -> Iterator[Page]:
        return self._pages(_look_up(collection, _BY_KEY, parts), self._resolve(collection, keys), 0, parts)

    def _resolve(self, collection: int, keys: Sequence[str]) -> Sequence[str | int]:
        """The keys, with its seq in place of each that a memtable or a run has."""
        items: Sequence[str | int] = keys
        for recent in self.layers.recent_keys(collection):
            if recent.has_any(items):
                items = recent.resolve(items, *self.heads(collection))
        if runs := self.layers.runs.get(collection):
            others = [item for item in items if isinstance(item, str)]
            seqs: dict[Any, int] = find_in_runs(self._row, runs, others)
            items = list(map(seqs.get, items, items))
        return items

    def versions(
        self, collection: int, now: float, positions: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        return self._pages(_look_up(collection, _BY_SEQ, parts), positions, now, parts)

    def _pages(self, sql: str, items: Sequence[object], now: float, parts: Parts) -> Iterator[Page]:
        done, count = 0, _FIRST_PAGE_ROWS if parts.bodies else PAGE_ROWS
        while chunk := items[done : done + count]:
            page = self._page(sql, {"items": as_json(chunk), "now": now}, len(chunk))
            if page:
                yield page
            done += 0 if page is None else len(chunk)
            if done < len(items):
                count = min(_next_count(len(chunk), page), PAGE_ROWS)

    def scan(self, collection: int, now: float, parts: Parts = WHOLE) -> Iterator[Page]:
        table, columns = f"documents_{collection:d}", page_columns(parts)
        sql = f"SELECT {columns} FROM {_current(collection)} AND seq >= :start AND seq < :stop AND {_LIVE}"
        start, span = 0, 64
        while start := self._row(f"SELECT min(seq) FROM {table} WHERE seq >= ?", (start,))[0]:
            page = self._page(sql, {"start": start, "stop": start + span, "now": now}, span)
            if page:
                yield page
            start += 0 if page is None else span
            span = min(_next_count(span, page), _WIDEST_SCAN)

    def key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, parts: Parts = WHOLE
    ) -> Page:
        # How many keys to take from each layer. Runs share the range about evenly.
        reach = math.ceil(min(limit, PAGE_ROWS) / (1 + len(self.layers.runs.get(collection, ())) / 2))
        while True:
            recent, known_to = self._recent_range(collection, start, stop, reach)
            entries = f"SELECT key AS k, seq AS s FROM keys_{collection:d} WHERE {between(known_to)}"
            if recent:
                entries += " UNION SELECT key, value FROM json_each(:recent)"
            # An entry that a layer overrules finds no current row. Without LIMIT, SQLite drops the order.
            entries += " ORDER BY k, s LIMIT -1"
            rows = f"FROM ({entries}) CROSS JOIN {_current(collection)} AND seq = s AND {_LIVE}"
            bounds = {"start": start, "stop": known_to, "recent": as_json(recent), "now": now}
            page = page_of(self._join(page_columns(parts), rows, row_size(parts), bounds, limit))
            is_full = len(page) >= min(limit, PAGE_ROWS) or 2 * len(page.body_column) >= PAGE_BYTES
            if is_full or known_to == stop:
                return page
            reach *= 4

    def _recent_range(
        self, collection: int, start: str, stop: str | None, limit: int
    ) -> tuple[dict[str, int], str | None]:
        """The seqs of recent keys from `start`, and the key before which those are all of them."""
        seqs: dict[str, int] = {}
        ranges = [partial(run.between, self._row) for run in self.layers.runs.get(collection, ())]
        for recent in reversed(self.layers.recent_keys(collection)):
            ranges.append(partial(recent.between, head=self.heads(collection)[0]))
        for first_keys in ranges:
            found = first_keys(start, stop, limit + 1)
            if len(found) > limit:
                stop, _ = found.popitem()
            seqs.update((key, seq) for key, seq in found.items() if seq)
        return {key: seq for key, seq in seqs.items() if stop is None or key < stop}, stop

    def count(self, collection: int, now: float) -> int:
        rows = f"SELECT count(*) FROM documents_{collection:d}"
        absent = f"({rows} WHERE kind >= {DELETED}) - ({rows} WHERE expiry > 0 AND expiry <= ?)"
        sql = f"SELECT versions - {absent} FROM heads WHERE collection = ?"
        return int(self._row(sql, (now, collection))[0])

    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        rows = f"SELECT expiry, key FROM documents_{collection:d} WHERE expiry > 0 ORDER BY expiry LIMIT ?"
        (text,) = self._row(f"SELECT json_group_array(json_array(expiry, key)) FROM ({rows})", (limit,))
        return msgspec.json.decode(text, type=list[tuple[int, str]])

    def get_entry(self, space: str, key: bytes) -> bytes | None:
        sql = f"SELECT value FROM {space_table(space)} WHERE key = ?"
        row = None if self._lacks(space) else self._row(sql, (key,))
        return row[0] if row else None

    def get_entries(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if len(keys) <= _FEW_ROWS:
            return {key: value for key in keys if (value := self.get_entry(space, key)) is not None}
        found: dict[bytes, bytes] = {}
        for count, chunk in chunks(keys, 1):
            sql = f"SELECT {ENTRY_COLUMNS} FROM {space_table(space)} WHERE key IN ({marks(count, '?')})"
            if row := self._row(sql, chunk):
                found.update(split_entries(*row))
        return found

    def entry_page(
        self, space: str, start: bytes, stop: bytes | None, limit: int, *, reverse: bool = False
    ) -> list[Entry]:
        if self._lacks(space):
            return []
        rows = f"FROM {space_table(space)} WHERE {between(stop)} ORDER BY key {'DESC' if reverse else 'ASC'}"
        row = self._join(ENTRY_COLUMNS, rows, "length(value)", {"start": start, "stop": stop}, limit)
        return list(split_entries(*row)) if row else []

    def count_entries(self, space: str, start: bytes = b"", stop: bytes | None = None) -> int:
        where = f"WHERE {between(stop)}" if start or stop is not None else ""
        row = self._row(f"SELECT count(*) FROM {space_table(space)} {where}", {"start": start, "stop": stop})
        return int(row[0]) if row else 0

    def spaces(self) -> list[str]:
        sql = "SELECT json_group_array(name) FROM sqlite_schema WHERE name GLOB ?"
        names = msgspec.json.decode(self._row(sql, (SPACE_PREFIX + "*",))[0])
        return [bytes.fromhex(name.removeprefix(SPACE_PREFIX)).decode() for name in names]

    def _lacks(self, space: str) -> bool:
        """Whether the space is known to have no table."""
        return False

    def _row(self, sql: str, parameters: Any = None) -> Any:
        """A statement's one row, or None, as when it names a space that has no table yet.

        Stepping on to find that there is no other would give up the GIL once more.
        """
        try:
            with self.lock:
                if self.is_ended:
                    raise StoreUnavailable("The read was ended, as too much was written while it lasted")
                return next(self.connection.execute(sql, parameters), None)
        except apsw.SQLError as error:
            raise_unless_space_is_missing(error)
            return None

    def _page(self, sql: str, parameters: dict[str, Any], count: int) -> Page | None:
        """The page that a statement joins from up to `count` rows, or None if several rows overfill it."""
        if count == 1:
            return page_of(self._row(sql, parameters))
        usual = self.connection.limit(apsw.SQLITE_LIMIT_LENGTH, PAGE_BYTES)
        try:
            row = self._row(sql, parameters)
        except apsw.TooBigError:
            return None
        finally:
            self.connection.limit(apsw.SQLITE_LIMIT_LENGTH, usual)
        return page_of(row) if body_bytes(row) <= PAGE_BYTES else None

    def _fit(
        self, rows: str, size_of_row: str, parameters: dict[str, Any], limit: int, order: str
    ) -> tuple[int, Any]:
        """How many of the rows fit in a page, and the highest `order` among those. No value is read."""
        sizes = f"SELECT {order}, {size_of_row} AS size {rows} {_LIMIT}"
        sql = f"SELECT count(*), total(size), max({order}) FROM ({sizes})"
        # The first few tell how many will fit, so that large rows are not all measured for every page.
        trying, is_sample = min(limit, _SAMPLE_ROWS), limit > _SAMPLE_ROWS
        while True:
            count, size, last = self._row(sql, parameters | {"limit": trying}) or (0, 0, None)
            if (size <= PAGE_BYTES or count == 1) and not (is_sample and count == trying):
                return count, last
            trying, is_sample = max(1, min(limit, int(0.9 * count * PAGE_BYTES / (size + 1)))), False

    def _join(self, columns: str, rows: str, size_of_row: str, parameters: dict[str, Any], limit: int) -> Any:
        """The aggregate `columns` over as many of the first rows as fit in a page."""
        limit = (
            self._fit(rows, size_of_row, parameters, min(limit, PAGE_ROWS), "key")[0] if limit > 1 else limit
        )
        return self._row(f"SELECT {columns} FROM (SELECT * {rows} {_LIMIT})", parameters | {"limit": limit})


class SnapshotReader(SqliteReader):
    def get(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> dict[str, Document]:
        """One whole document is read as a row, which takes less than a page of one."""
        if len(keys) != 1 or not parts.bodies:
            return super().get(collection, keys, parts)
        [item] = self._resolve(collection, keys)
        seq = "?" if isinstance(item, int) else f"(SELECT seq FROM keys_{collection:d} WHERE key = ?)"
        row = self._row(f"SELECT {_DOCUMENT} FROM documents_{collection:d} WHERE seq = {seq}", (item,))
        if row is None:
            return {}
        document, full_size = Document(*row[1:]), row[0]
        if full_size:
            document.body = unpack(document.body, full_size)
        return {document.key: document}


def _next_count(count: int, page: Page | None) -> int:
    """How many rows to try for next, given what this many came to."""
    if page is None:
        return max(count // 4, 1)
    room = min(PAGE_ROWS / (len(page) + 1), PAGE_BYTES / (2 * len(page.body_column) + 1), 4)
    return max(int(count * room), 1)
