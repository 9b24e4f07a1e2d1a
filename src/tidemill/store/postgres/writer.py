"""Running a transaction, and finding out what became of one whose commit went unanswered.

Every transaction begins by writing a receipt, which commits or vanishes with it. So the work never runs a
second time, and its caller is still told the truth after a broken connection or a restart of PostgreSQL.
"""

import secrets
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from tidemill.store.interface import Claims, OutcomeUnknown, StoreUnavailable, Transaction
from tidemill.store.postgres.connections import Pool, reason
from tidemill.store.postgres.writing import PostgresTransaction, locking
from tidemill.store.store import Store

T = TypeVar("T")

# How long a caller waits to learn the outcome of an unanswered commit.
INQUIRY_SECONDS = 10
INQUIRY_PAUSE_SECONDS = 0.1
RECEIPT_KEPT_SECONDS = 86_400
# A stalled node's locks are freed when it loses its leases. This is for when no other node is there to do it.
STALLED_SECONDS = 30


class _Receipts(threading.local):
    def __init__(self) -> None:
        self.writer = secrets.randbits(63)
        self.serial = 0

    def upsert(self, first: int, then: str) -> str:
        return (
            f"INSERT INTO receipts VALUES ({self.writer}, {first}, now()) "
            f"ON CONFLICT (writer) DO UPDATE SET serial = {then}, written = now()"
        )


class Writer:
    """Its methods block, and any number of threads may call them."""

    def __init__(
        self, store: Store, pool: Pool, committed: Callable[[PostgresTransaction], None], is_sharded: bool
    ) -> None:
        self._store, self._pool, self._committed = store, pool, committed
        self._is_sharded = is_sharded
        self._receipts = _Receipts()

    def run(
        self, claims: Claims, work: Callable[[Transaction], T], mirrored: int
    ) -> tuple[T, PostgresTransaction]:
        self._receipts.serial += 1
        opening = [
            f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'",
            self._receipts.upsert(self._receipts.serial, "excluded.serial"),
            *locking(self._store, claims, mirrored, self._is_sharded),
        ]
        failure = None
        with self._pool.begin("; ".join(opening)) as opened:
            transaction = PostgresTransaction(self._store, opened)
            result = work(transaction)
            # Should the work have swallowed a failure, COMMIT would roll back and report no error.
            if opened.connection.info.transaction_status != TransactionStatus.INTRANS:
                raise StoreUnavailable("The write was not stored: PostgreSQL ended its transaction")
            if not transaction.wrote:
                return result, transaction
            sent = time.time()
            try:
                opened.execute("; ".join([*transaction.closing(), "COMMIT"]), prepare=False)
            except psycopg.Error as error:
                failure = error
        if failure is not None and not self._was_committed(sent):
            raise StoreUnavailable(f"The write was not stored: {reason(failure)}")
        self._committed(transaction)
        return result, transaction

    def _was_committed(self, sent: float) -> bool:
        # Writing the row waits for the transaction, should it still be running.
        read = self._receipts.upsert(0, "receipts.serial") + " RETURNING serial"
        deadline = time.monotonic() + INQUIRY_SECONDS
        while time.monotonic() < deadline:
            try:
                with self._pool.begin(f"SET LOCAL lock_timeout = '1s'; {read}") as cursor:
                    cursor.nextset()
                    [(serial,)] = cursor
            except StoreUnavailable:
                time.sleep(INQUIRY_PAUSE_SECONDS)
                continue
            if time.time() - sent < RECEIPT_KEPT_SECONDS / 2:
                return bool(serial == self._receipts.serial)
        raise OutcomeUnknown(
            "PostgreSQL was lost during the commit: the write may or may not have been stored"
        )
