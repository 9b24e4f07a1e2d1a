"""What became of the attempts of one SDK client's transactions.

An attempt is an open transaction until its commit, which also stores a receipt. From that, any node can tell
a client that missed the answer whether it committed, and knows which of its next requests only repeat the
commit. The space `sdk_receipts` maps a client's digest and an attempt's id to a Receipt in JSON.

An insert or removal is repeated as a plain one. To carry out a repeat could undo a later write, and to only
acknowledge another request would lose it. A repeat comes once and promptly, with the same body and
durability. But over a new connection it may have come already, or come again, so it is then *in doubt*.
"""

import hashlib
import math
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from tidemill.api.kv.codes import Op
from tidemill.documents.errors import KeyspaceNotFound
from tidemill.documents.open_transactions import (
    LONGEST_SECONDS,
    NotOpen,
    OpenTransaction,
    OpenTransactions,
    TimedOut,
)
from tidemill.documents.reads import TransactionConflict
from tidemill.store import Claims, Reader, Transaction
from tidemill.values.json import JsonError, dumps, loads
from tidemill.values.sortable import after_prefix

SPACE = "sdk_receipts"
# A receipt outlasts its attempt's timeout by this long, for requests that were under way.
GRACE_SECONDS = 30
TIDY_SECONDS = 60
MAX_UNFINISHED = 10_000  # for one client
# What an SDK gets if it fetches a staged body after the commit, only to send it back.
STAND_IN_BODY = b'{"_txn":"committed"}'

State = Literal["PENDING", "COMMITTED", "ABORTED"]
Write = tuple[int, int, str]  # an opcode, a collection's id and a key


class Receipt(msgspec.Struct, array_like=True):
    state: State
    until: float
    writes: set[Write] = set()
    is_durable: bool = False  # whether the attempt's requests name a durability level
    has_plain_repeats: bool = False  # inserts or removals, whose repeats look like any other
    bodies: set[int] = set()  # the fingerprints of its inserts
    # These are not kept on disk.
    repeated: set[Write] = set()  # since the client last connected
    has_reconnected: bool = False

    def is_in_doubt(self, now: float) -> bool:
        """An SDK also gives up its repeats when the attempt's time is over."""
        return self.has_reconnected or now > self.until - GRACE_SECONDS


_decode = msgspec.json.Decoder(Receipt).decode


class Clients:
    """A client is known by its user and the id in its HELLO, which all of its connections share."""

    def __init__(self, transactions: OpenTransactions) -> None:
        self.transactions = transactions
        self._store = transactions.database.store
        self._connected = WeakValueDictionary[bytes, Attempts]()
        self._spent: list[bytes] = []
        self._tidied = -math.inf

    async def attempts_of(self, owner: str, client_id: str) -> "Attempts":
        prefix = hashlib.sha256(msgspec.json.encode([owner, client_id])).digest()[:16]
        if (attempts := self._connected.get(prefix)) is None:
            stored = await self._store.read(lambda it: list(it.entries(SPACE, prefix, after_prefix(prefix))))
            receipts = {
                key[len(prefix) :].decode(): replace(_decode(value), has_reconnected=True)
                for key, value in stored
            }
            attempts = self._connected.setdefault(prefix, Attempts(self, owner, prefix, receipts))
        return attempts

    def discard(self, key: bytes) -> None:
        """Have a receipt deleted by a later commit, which spares it one of its own."""
        self._spent.append(key)

    async def take_spent(self) -> list[bytes]:
        now = self._store.clock.now()
        if now > self._tidied + TIDY_SECONDS:
            self._tidied = now
            self._spent += await self._store.read(partial(_lapsed, now))
        spent, self._spent = self._spent, []
        return spent


class Attempts:
    def __init__(self, clients: Clients, owner: str, prefix: bytes, receipts: dict[str, Receipt]) -> None:
        self.owner = owner
        self.unfinished = receipts
        """By id: the attempts that are decided, and that the client has yet to call finished."""
        self._clients, self._transactions, self._prefix = clients, clients.transactions, prefix
        self._store = self._transactions.database.store
        self._buckets: set[str] = set()

    def note_connection(self, bucket: str) -> None:
        """A client has one for each bucket, so a second replaces one that was lost."""
        if bucket in self._buckets:
            for receipt in self.unfinished.values():
                receipt.repeated, receipt.has_reconnected = set(), True
        self._buckets.add(bucket)

    def begin(self, attempt: str, seconds: float | None) -> None:
        self._transactions.begin(self.owner, attempt, seconds)

    @asynccontextmanager
    async def using(self, attempt: str) -> AsyncIterator[OpenTransaction | None]:
        """Its transaction, once no other request uses it, or None if it is not open by then."""
        if (transaction := self._find(attempt)) is None:
            yield None
            return
        async with transaction.turn:
            yield transaction if self._find(attempt) is transaction else None

    async def commit(self, transaction: OpenTransaction, writes: set[Write], is_durable: bool) -> None:
        """Afterwards `state` tells how it went."""
        key = self._key(transaction.id)
        has_plain_repeats = any(opcode != Op.REPLACE for opcode, _, _ in writes)
        until, bodies = transaction.deadline + GRACE_SECONDS, transaction.staged_inserts
        receipt = Receipt("COMMITTED", until, writes, is_durable, has_plain_repeats, bodies)
        spent = await self._clients.take_spent()

        def check_undecided(reader: Reader) -> None:
            # This is the fence against a node that has told the client that the attempt is aborted.
            if reader.get_entry(SPACE, key) is not None:
                raise TransactionConflict({})

        def keep_receipt(store: Transaction) -> None:
            store.put_entries(SPACE, [(key, msgspec.json.encode(receipt))])
            if spent:
                store.delete_entries(SPACE, spent)

        transaction.documents.also(keep_receipt, [_claim(key)], check_undecided)
        try:
            await self._transactions.commit(transaction)
        except (TransactionConflict, KeyspaceNotFound, TimedOut):
            receipt = Receipt("ABORTED", receipt.until)
            for other in spent:
                self._clients.discard(other)
        self._remember(transaction.id, receipt)

    async def state(self, attempt: str) -> State:
        """An attempt of which nothing is known is aborted here and now, so that it cannot commit later."""
        async with self.using(attempt) as transaction:
            if transaction is not None:
                return "PENDING"
        if attempt not in self.unfinished:
            key = self._key(attempt)
            aborted = Receipt("ABORTED", self._store.clock.now() + LONGEST_SECONDS)
            claims, spent = Claims(names=[_claim(key)]), await self._clients.take_spent()
            self._remember(
                attempt, await self._store.transact(claims, partial(_first_receipt, key, aborted, spent))
            )
        receipt = self.unfinished[attempt]
        receipt.has_reconnected = False  # A client that has to ask has not begun its repeats.
        return receipt.state

    def awaiting(self, write: Write, body: bytes, is_durable: bool) -> Receipt | None:
        """The receipt of a committed attempt that may have yet to repeat this write, the newest first."""
        for receipt in reversed(self._current().values()):
            if (
                write in receipt.writes
                and write not in receipt.repeated
                and receipt.is_durable == is_durable
                and (write[0] == Op.REMOVE or body == STAND_IN_BODY or fingerprint(body) in receipt.bodies)
            ):
                return receipt
        return None

    def having_written(self, collection: int, key: str) -> str | None:
        writes = {(Op.INSERT, collection, key), (Op.REPLACE, collection, key)}
        newest_first = reversed(self._current().items())
        return next((attempt for attempt, it in newest_first if writes & it.writes), None)

    async def finish(self, attempt: str) -> None:
        """Roll it back if it is open. A receipt that says ABORTED is a fence, and stays until it lapses."""
        async with self.using(attempt) as transaction:
            if transaction is not None:
                self._transactions.end(transaction, "rolled_back")
        receipt, key = self.unfinished.pop(attempt, None), self._key(attempt)
        if receipt is None or receipt.state != "COMMITTED":
            return
        if receipt.has_plain_repeats:  # After a restart it would put them in doubt.
            await self._store.transact(
                Claims(names=[_claim(key)]), lambda it: it.delete_entries(SPACE, [key])
            )
        else:
            self._clients.discard(key)

    def _find(self, attempt: str) -> OpenTransaction | None:
        try:
            return self._transactions.find(self.owner, attempt)
        except (NotOpen, TimedOut):
            return None

    def _current(self) -> dict[str, Receipt]:
        now = self._store.clock.now()
        self.unfinished = {attempt: it for attempt, it in self.unfinished.items() if it.until > now}
        return self.unfinished

    def _remember(self, attempt: str, receipt: Receipt) -> None:
        self.unfinished[attempt] = receipt
        if len(self.unfinished) > MAX_UNFINISHED:
            del self.unfinished[next(iter(self.unfinished))]

    def _key(self, attempt: str) -> bytes:
        return self._prefix + attempt.encode()


def fingerprint(body: bytes) -> int:
    """The same for JSON that an SDK has encoded again."""
    with suppress(JsonError, UnicodeDecodeError, RecursionError):
        body = dumps(loads(body))
    return zlib.crc32(body)


def _claim(key: bytes) -> str:
    return f"{SPACE}/{key.hex()}"


def _first_receipt(key: bytes, receipt: Receipt, spent: list[bytes], transaction: Transaction) -> Receipt:
    if (stored := transaction.get_entry(SPACE, key)) is not None:
        receipt = _decode(stored)
    else:
        transaction.put_entries(SPACE, [(key, msgspec.json.encode(receipt))])
    transaction.delete_entries(SPACE, spent)
    return receipt


def _lapsed(now: float, reader: Reader) -> list[bytes]:
    return [key for key, value in reader.entries(SPACE) if _decode(value).until < now]
