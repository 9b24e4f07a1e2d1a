"""Deleting what nobody can read any more, a little at a time."""

from typing import Any

import psycopg

from tidemill.store.postgres.connections import Pool
from tidemill.store.postgres.writer import RECEIPT_KEPT_SECONDS

RECLAIM_ROWS = 5000


def reclaim(pool: Pool, reached: dict[int, bytes]) -> bool:
    """Delete some documents of a dropped collection, and say whether there may be more.

    `reached` has the last key deleted from each, so that dead rows are not stepped over again.
    """
    with pool.begin("SELECT collection FROM dropped ORDER BY 1 LIMIT 1") as cursor:
        if not cursor.rowcount:
            cursor.execute(
                f"DELETE FROM receipts WHERE written < now() - interval '{RECEIPT_KEPT_SECONDS} s'"
            )
            return False
        [(collection,)] = cursor
        rows = "documents WHERE collection = %s AND key"
        bounds = [collection, reached.pop(collection, b""), RECLAIM_ROWS]
        keys = [
            key for (key,) in cursor.execute(f"SELECT key FROM {rows} >= %s ORDER BY key LIMIT %s", bounds)
        ]
        if keys:
            cursor.execute(f"DELETE FROM {rows} BETWEEN %s AND %s", [collection, keys[0], keys[-1]])
            reached[collection] = keys[-1]
        elif not _reclaim_history(cursor, collection):
            cursor.execute("DELETE FROM dropped WHERE collection = %s", [collection])
        return True


def _reclaim_history(cursor: psycopg.Cursor[Any], collection: int) -> bool:
    rows = "history WHERE collection = %s"
    oldest = f"SELECT max(replaced_by) FROM (SELECT replaced_by FROM {rows} ORDER BY 1 LIMIT %s) oldest"
    [(last,)] = cursor.execute(oldest, [collection, RECLAIM_ROWS])
    return bool(
        cursor.execute(f"DELETE FROM {rows} AND replaced_by <= %s::bigint", [collection, last]).rowcount
    )
