"""The store's reads as PostgreSQL statements."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, starmap, takewhile
from typing import Any, TypeVar

import psycopg

from tidemill.store.history import FeedState, Span
from tidemill.store.interface import (
    DEFINITIONS_PREFIX,
    PAGE_BYTES,
    PAGE_ROWS,
    SEQ_BITS,
    SEQ_MASK,
    CollectionGone,
    Entry,
    Reader,
    partition_of,
)
from tidemill.store.postgres.connections import Blobs, Connection, among, is_sharded, numbers, unavailable
from tidemill.store.records import DELETED, NO_VERSION, WHOLE, Document, Page, Parts

# PostgreSQL indexes rows of up to about 2,700 bytes, and the space's name is part of the row.
INDEXED_KEY_BYTES = 1024
_DIGEST_BYTES = 32

_LIVE = f"kind < {DELETED} AND (expiry = 0 OR expiry > %(now)s::bigint)"
_IN_COLLECTION = "collection = %(collection)s"
_DOCUMENT = "key, position, cas, abs(revision), expiry, flags, kind, origin"
_IN_FEED = f"{_IN_COLLECTION} AND partition = %(partition)s"
_IN_SPAN = f"{_IN_FEED} AND position > 0 AND position > %(after)s::bigint AND position <= %(until)s::bigint"
STORED_COLUMNS = (
    "collection, partition, position, cas, revision, expiry, flags, kind, origin, key, xattrs, body"
)
_ALL_VERSIONS = f"""(SELECT NULL::bigint AS replaced_by, {STORED_COLUMNS} FROM documents
    UNION ALL SELECT replaced_by, {STORED_COLUMNS} FROM history) versions"""
_WHOLE_KEY = f"(CASE WHEN tail IS NULL THEN key ELSE substr(key, 1, {INDEXED_KEY_BYTES}) || tail END)"

T = TypeVar("T")
Parameters = dict[str, Any]


def indexed(key: bytes) -> bytes:
    """An entry's key as the index holds it."""
    return key if len(key) <= INDEXED_KEY_BYTES else key[:INDEXED_KEY_BYTES] + hashlib.sha256(key).digest()


def _last_indexed(key: bytes) -> bytes:
    """No key up to this one is indexed beyond the result."""
    return key if len(key) <= INDEXED_KEY_BYTES else key[:INDEXED_KEY_BYTES] + b"\xff" * _DIGEST_BYTES


def _document(row: Sequence[Any]) -> Document:
    return Document(row[0].decode(), row[1] & SEQ_MASK, *row[2:])


def _page(rows: list[Any]) -> Page:
    if not rows:
        return Page()
    keys, positions, *rest = zip(*rows, strict=True)
    return Page.of_columns(list(map(bytes.decode, keys)), [it & SEQ_MASK for it in positions], *rest)


def _bounds(partition: int, span: Span) -> Parameters:
    first = partition << SEQ_BITS
    seqs = {"after": span.after, "until": span.until, "as_of": span.as_of or 0}
    return {"partition": partition} | {name: first + seq for name, seq in seqs.items()}


class PostgresReader(Reader):
    def __init__(self, connection: Connection, partitions: int, present: set[int]) -> None:
        """`present` gathers the collections that are known to exist."""
        self._cursor = connection.cursor(binary=True)
        self._partitions = partitions
        self._present = present

    def heads(self, collection: int) -> list[int]:
        return [feed.head for feed in self.feeds(collection)]

    def feeds(self, collection: int) -> list[FeedState]:
        columns = "seq, history_from, old_versions, old_bytes"
        rows = self._rows(
            f"SELECT {columns} FROM heads WHERE collection = %s ORDER BY partition", [collection]
        )
        if not rows:
            raise CollectionGone("The collection was dropped or flushed")
        self._present.add(collection)
        return list(starmap(FeedState, rows))

    def collections_with_history(self) -> list[int]:
        sql = "SELECT DISTINCT collection FROM heads WHERE history_from IS NOT NULL OR old_versions > 0"
        return [collection for (collection,) in self._rows(sql, [])]

    def changes(self, collection: int, partition: int, after: int, limit: int, parts: Parts = WHOLE) -> Page:
        source = f"documents WHERE {_IN_SPAN} ORDER BY position"
        bounds = _bounds(partition, Span(after, SEQ_MASK, None))
        return _page(self._documents(collection, source, bounds, limit, parts.bodies)[0])

    def kept_versions(self, collection: int, partition: int, span: Span, limit: int) -> Page:
        wanted = _IN_SPAN if span.tombstones else f"{_IN_SPAN} AND kind < {DELETED}"
        if span.as_of is None:
            source = f"documents WHERE {wanted}"
        else:
            source = f"{_ALL_VERSIONS} WHERE {wanted} AND (replaced_by > %(as_of)s::bigint) IS NOT FALSE"
        return _page(
            self._documents(collection, f"{source} ORDER BY position", _bounds(partition, span), limit)[0]
        )

    def _superseded(self, collection: int, partition: int, span: Span) -> list[int]:
        sql = f"SELECT position FROM history WHERE {_IN_SPAN} ORDER BY position"
        rows = self._rows(sql, _bounds(partition, span) | {"collection": collection})
        return [position & SEQ_MASK for (position,) in rows]

    def _previous(self, collection: int, partition: int, seqs: Sequence[int], parts: Parts) -> Iterator[Page]:
        source = self._among("history", _IN_FEED, "replaced_by", "%(items)s::bigint[]")
        positions = [partition << SEQ_BITS | seq for seq in seqs]
        columns = f"replaced_by, {_DOCUMENT}"
        for asked, rows in self._look_up(
            collection, source, positions, numbers, {"partition": partition}, parts.bodies, columns
        ):
            found = {row[0]: _document(row[1:]) for row in rows}
            yield Page.of([found.get(position, NO_VERSION) for position in asked])

    def _fetch(self, collection: int, keys: Sequence[str], parts: Parts) -> Iterator[Page]:
        wanted = list(map(str.encode, keys))
        shards = self._in_partitions(partition_of(key, self._partitions) for key in keys)
        source = self._among("documents", _IN_COLLECTION + shards, "key", "%(items)s")
        for _, rows in self._look_up(collection, source, wanted, Blobs, {}, parts.bodies):
            if rows:
                yield _page(rows)

    def versions(
        self, collection: int, now: float, positions: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        shards = self._in_partitions(position >> SEQ_BITS for position in positions)
        in_feed = f"{_IN_COLLECTION}{shards} AND position > 0"
        source = self._among("documents", in_feed, "position", "%(items)s::bigint[]", _LIVE)
        for asked, rows in self._look_up(
            collection, source, positions, numbers, {"now": int(now)}, parts.bodies
        ):
            if found := {row[1]: row for row in rows}:
                yield _page([found[position] for position in asked if position in found])

    def scan(self, collection: int, now: float, parts: Parts = WHOLE) -> Iterator[Page]:
        start, limit, more = "", 64, True
        while more:
            page, more = self._key_range(collection, now, start, None, limit, True)
            if page:
                yield page
                start, limit = page.keys[-1] + "\0", min(len(page) * 4, PAGE_ROWS)

    def key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, parts: Parts = WHOLE
    ) -> Page:
        return self._key_range(collection, now, start, stop, limit, parts.bodies)[0]

    def count(self, collection: int, now: float) -> int:
        parameters = {"collection": self._existing(collection), "now": int(now)}
        sql = f"SELECT count(*) FROM documents WHERE collection = %(collection)s AND {_LIVE}"
        return int(self._rows(sql, parameters)[0][0])

    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        sql = (
            "SELECT expiry, key FROM documents WHERE collection = %s AND expiry > 0 ORDER BY expiry LIMIT %s"
        )
        return [
            (expiry, key.decode()) for expiry, key in self._rows(sql, [self._existing(collection), limit])
        ]

    def get_entries(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if not keys:
            return {}
        rows, parameters = self._keyed(space, keys)
        return dict(self._rows(f"SELECT {_WHOLE_KEY}, value FROM {rows}", parameters))

    def entry_page(
        self, space: str, start: bytes, stop: bytes | None, limit: int, *, reverse: bool = False
    ) -> list[Entry]:
        rows, parameters = self._between(space, start, stop)
        direction = "DESC" if reverse else "ASC"
        page, _ = self._fitted(_WHOLE_KEY, ["value"], f"{rows} ORDER BY key {direction}", parameters, limit)
        if any(len(key) > INDEXED_KEY_BYTES for key, _ in page):
            # Long keys that start alike are indexed in no useful order, so this stretch is sorted.
            last = page[-1][0]
            parameters["last"] = last[:INDEXED_KEY_BYTES] if reverse else _last_indexed(last)
            rows += f" AND key {'>=' if reverse else '<='} %(last)s ORDER BY {_WHOLE_KEY} {direction}"
            page, _ = self._fitted(_WHOLE_KEY, ["value"], rows, parameters, len(page))
        return page

    def count_entries(self, space: str, start: bytes = b"", stop: bytes | None = None) -> int:
        rows, parameters = self._between(space, start, stop)
        return int(self._rows(f"SELECT count(*) FROM {rows}", parameters)[0][0])

    def spaces(self) -> list[str]:
        names = []
        for table in ("catalog", "entries"):
            name = b""
            while rows := self._rows(
                f"SELECT space FROM {table} WHERE space > %s ORDER BY 1 LIMIT 1", [name]
            ):
                [(name,)] = rows
                names.append(name.decode())
        return names

    def _rows(self, sql: str, parameters: Parameters | Sequence[Any]) -> list[Any]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except psycopg.Error as error:
            raise unavailable(error) from error

    def _among(self, table: str, scope: str, column: str, array: str, only: str = "true") -> str:
        return among(self._cursor.connection, table, scope, column, array, only)

    def _in_partitions(self, partitions: Iterable[int]) -> str:
        """A further condition, which lets Citus ask only the shards that can have the rows."""
        if not is_sharded(self._cursor.connection):
            return ""
        return f" AND partition = ANY('{numbers(sorted(set(partitions)))}'::int[])"

    def _existing(self, collection: int) -> int:
        """A dropped collection's documents stay for a while, so only its heads tell."""
        if collection not in self._present:
            self.heads(collection)
        return collection

    def _key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, bodies: bool
    ) -> tuple[Page, bool]:
        keys = f"key >= %(start)s {'' if stop is None else 'AND key < %(stop)s'}"
        source = f"documents WHERE {_IN_COLLECTION} AND {keys} AND {_LIVE} ORDER BY key"
        parameters = {"start": start.encode(), "stop": (stop or "").encode(), "now": int(now)}
        rows, more = self._documents(collection, source, parameters, limit, bodies)
        return _page(rows), more

    def _look_up(
        self,
        collection: int,
        source: str,
        items: Sequence[T],
        array: Callable[[Sequence[T]], object],
        parameters: Parameters,
        bodies: bool,
        columns: str = _DOCUMENT,
    ) -> Iterator[tuple[Sequence[T], list[Any]]]:
        """Runs of the items, each with all of its rows, which fit in a page."""
        done, count = 0, PAGE_ROWS
        while asked := items[done : done + count]:
            parameters["items"] = array(asked)
            rows, more = self._documents(collection, source, parameters, len(asked), bodies, columns)
            if more and len(rows) < len(asked):
                count = len(rows)
                continue
            yield asked, rows
            done += len(asked)
            if 2 * sum(len(row[-2]) + len(row[-1]) for row in rows) < PAGE_BYTES:
                count = min(count * 2, PAGE_ROWS)

    def _documents(
        self,
        collection: int,
        source: str,
        parameters: Parameters,
        limit: int,
        bodies: bool = True,
        columns: str = _DOCUMENT,
    ) -> tuple[list[Any], bool]:
        parameters["collection"] = self._existing(collection)
        large = ["xattrs", "body" if bodies else "''::bytea"]
        return self._fitted(columns, large, source, parameters, limit)

    def _fitted(
        self, columns: str, large: list[str], source: str, parameters: Parameters, limit: int
    ) -> tuple[list[Any], bool]:
        """The first rows that fit in a page, with `large` as their last columns, and whether more may follow.

        Values small enough for a full page of them come at once. If there are others, a second statement
        fetches as many rows as their lengths allow.
        """
        limit = min(limit, PAGE_ROWS)
        source = f"FROM {source} LIMIT %(limit)s::int"
        parameters = parameters | {"limit": limit, "small": PAGE_BYTES // max(limit, 1)}
        length = " + ".join(f"length({column})" for column in large)
        small = ", ".join(f"CASE WHEN {length} <= %(small)s::int THEN {column} END" for column in large)
        rows = self._rows(f"SELECT {columns}, {small} {source}", parameters)
        if all(row[-1] is not None for row in rows):
            return rows, len(rows) == limit
        # A byte is added for what separates them in a page.
        totals = accumulate(size + 1 for (size,) in self._rows(f"SELECT {length} {source}", parameters))
        parameters["limit"] = max(1, len(list(takewhile(PAGE_BYTES.__ge__, totals))))
        rows = self._rows(f"SELECT {columns}, {', '.join(large)} {source}", parameters)
        return rows, len(rows) == parameters["limit"]

    def _space(self, space: str) -> tuple[str, Parameters]:
        """Its table, and where it is there. A whole space lies in one partition."""
        name = space.encode()
        table = "catalog" if space.startswith(DEFINITIONS_PREFIX) else "entries"
        return table, {"space": name, "partition": zlib.crc32(name) % self._partitions}

    def _keyed(self, space: str, keys: Sequence[bytes]) -> tuple[str, Parameters]:
        table, parameters = self._space(space)
        parameters["keys"] = Blobs(list(map(indexed, keys)))
        in_space = "space = %(space)s AND partition = %(partition)s"
        return self._among(table, in_space, "key", "%(keys)s"), parameters

    def _between(self, space: str, start: bytes, stop: bytes | None) -> tuple[str, Parameters]:
        table, parameters = self._space(space)
        rows = f"{table} WHERE space = %(space)s AND partition = %(partition)s AND key >= %(low)s"
        parameters |= {"start": start, "stop": stop, "low": start[:INDEXED_KEY_BYTES]}
        if len(start) > INDEXED_KEY_BYTES:
            rows += f" AND {_WHOLE_KEY} >= %(start)s"
        if stop is not None and len(stop) > INDEXED_KEY_BYTES:
            rows += f" AND key <= %(high)s AND {_WHOLE_KEY} < %(stop)s"
            parameters["high"] = _last_indexed(stop)
        elif stop is not None:
            rows += " AND key < %(stop)s"
        return rows, parameters


class PostgresSnapshot(PostgresReader):
    """What it sees cannot change, so it asks once for the feeds, which each partition's changes need."""

    def __init__(self, connection: Connection, partitions: int, present: set[int]) -> None:
        super().__init__(connection, partitions, present)
        self._feeds: dict[int, list[FeedState]] = {}

    def feeds(self, collection: int) -> list[FeedState]:
        if collection not in self._feeds:
            self._feeds[collection] = super().feeds(collection)
        return self._feeds[collection].copy()
