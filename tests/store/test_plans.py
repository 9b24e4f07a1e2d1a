"""On PostgreSQL, each statement reads about as much as it returns, whatever the planner believes."""

import hashlib

import pytest

from tidemill.store import DELETED, JSON, Claims, Document, Start, Writes
from tidemill.store.interface import SEQ_BITS
from tidemill.store.opening import open_store

ROWS = 8000
FEW = 20
NOW = 1000
OLD, NEW = 8, 9

_READ_SO_FAR = """
SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int, sum(pg_stat_get_xact_blocks_fetched(oid))::int
FROM pg_class WHERE relnamespace = 'tidemill'::regnamespace"""

KEYS = [hashlib.sha1(b"%d" % n).hexdigest()[:7] for n in range(ROWS)]
SOME = KEYS[1 :: ROWS // FEW]
NAMES = [key.encode() for key in SOME]


def fill(transaction, collection, keys):
    """The newer half are tombstones, and a few of the others expire. All of OLD have xattrs."""
    xattrs = b'{"_a":1}' * (collection == OLD)
    transaction.create_collection(collection)
    transaction.keep_history(collection)
    documents = [
        Document(key, 0, n, 0, 2 * NOW * (n % 97 == 0), 0, JSON, 0, xattrs, b"{}")
        if n < len(keys) // 2
        else Document(key, 0, n, 0, 0, 0, DELETED, 0, xattrs, b"")
        for n, key in enumerate(keys)
    ]
    transaction.put_documents(collection, Writes.of(documents))
    transaction.put_documents(collection, Writes.of(documents[::3]))
    transaction.put_entries(f"s{collection}", [(key.encode(), b"v") for key in keys])


def operations(t, collection):
    space = f"s{collection}"
    blind = Writes.of([Document(key, 0, 1, 0, 0, 0, JSON, 0, None, b"{}") for key in SOME])
    return {
        "changes": lambda: t.changes(collection, 1, 3000, FEW),
        "every_change": lambda: t.every_change(collection, 1, 1000, FEW),
        "every_change in a backfill": lambda: t.every_change(collection, 1, 1000, FEW, Start(3000)),
        "previous": lambda: list(t.previous(collection, 1, range(4500, 4500 + FEW))),
        "fetch": lambda: t.get(collection, SOME),
        "versions": lambda: list(t.versions(collection, NOW, [1 << SEQ_BITS | n for n in range(1, FEW)])),
        "key_range": lambda: t.key_range(collection, NOW, "8", None, FEW),
        "key_range with a stop": lambda: t.key_range(collection, NOW, "8", "c", FEW),
        "expiring": lambda: t.expiring(collection, FEW),
        "get_entries": lambda: t.get_entries(space, NAMES),
        "entry_page": lambda: t.entry_page(space, b"8", None, FEW),
        "entry_page in reverse": lambda: t.entry_page(space, b"", b"8", FEW, reverse=True),
        "count_entries": lambda: t.count_entries(space, b"800", b"804"),
        "spaces": t.spaces,
        "put_documents": lambda: t.put_documents(collection, blind),
        "range check": lambda: [t._possibly_stored(collection, keys) for keys in (SOME, ["x", "y"])],
        "purge_tombstones": lambda: t.purge_tombstones(collection, 1, ROWS, ROWS, FEW),
        "purge of none": lambda: t.purge_tombstones(collection, 1, ROWS, 0, FEW),
        "trim_history": lambda: t.trim_history(collection, 1, FEW),
        "put_entries": lambda: t.put_entries(space, [(name, b"w") for name in NAMES]),
        "delete_entries": lambda: t.delete_entries(space, NAMES),
        "delete_range": lambda: t.delete_range(space, b"900", b"904"),
    }


@pytest.mark.parametrize("plans", ["custom", "generic"])
@pytest.mark.parametrize("analysed", ["never", "when empty", "when small", "before it came", "when full"])
async def test_a_few_rows_cost_a_few_reads(tmp_path, postgres_url, analysed, plans):
    def measure(t):
        connection = t._cursor.connection
        connection.prepare_threshold = 0
        connection.execute(f"SET LOCAL plan_cache_mode = force_{plans}_plan")

        def reach(stage):
            if stage == analysed:
                connection.execute("ANALYZE documents, history, entries", prepare=False)

        reach("when empty")
        fill(t, 7, KEYS[:FEW])
        reach("when small")
        # A prepared statement keeps the plan that it got while the tables were small.
        for operation in operations(t, 7).values():
            operation()
        fill(t, OLD, KEYS)
        reach("before it came")
        fill(t, NEW, KEYS)
        reach("when full")
        costly = {}
        for name, operation in operations(t, NEW).items():
            before = connection.execute(_READ_SO_FAR).fetchone()
            operation()
            after = connection.execute(_READ_SO_FAR).fetchone()
            rows, blocks = (b - a for a, b in zip(before, after, strict=True))
            if rows > 10 * FEW or blocks > 30 * FEW:
                costly[name] = rows, blocks
        return costly

    store = await open_store(tmp_path, postgres_url, partitions=2)
    try:
        assert await store.transact(Claims(), measure) == {}
    finally:
        await store.close()
