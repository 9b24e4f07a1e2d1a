"""The transactions that applications keep open from one request to the next.

They live in this node's memory and hold nothing in the store, so one that is abandoned needs only forgetting.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cachetools import LRUCache

from tidemill import tuning
from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import DocumentError
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.documents.reads import TransactionConflict
from tidemill.store import Document

DEFAULT_SECONDS = 15
LONGEST_SECONDS = 600
MAX_OPEN = 10_000
MAX_OPEN_FOR_ONE_USER = 1000
MAX_SAVEPOINTS = 1000
MAX_WRITES = 100_000
# About what it takes to remember one write besides its body, and one key that was read.
WRITE_BYTES = 400
READ_BYTES = 120
REMEMBERED_TIMEOUTS = 10_000

Ending = Literal["committed", "conflict", "rolled_back", "timed_out", "failed"]


class NotOpen(DocumentError):
    def __init__(self, transaction_id: str) -> None:
        super().__init__(
            f"Transaction {transaction_id[:100]!r} is not open here. It has ended, or was begun by another "
            "user, on another node, or before a restart"
        )


class TimedOut(DocumentError):
    def __init__(self) -> None:
        super().__init__("The transaction timed out, and was rolled back")


class TransactionTooLarge(DocumentError):
    pass


class TooManyTransactions(DocumentError):
    """The node has no room just now."""


class NoSuchSavepoint(DocumentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Savepoint {name[:100]!r} is not defined")


class _Mark(NamedTuple):
    savepoint: int
    writes: int
    written_bytes: int


class OpenTransaction:
    """Hold `turn` to use it: it serves one request at a time."""

    def __init__(self, registry: "OpenTransactions", owner: str, transaction_id: str, seconds: float) -> None:
        self.owner, self.id = owner, transaction_id
        self.documents = registry.database.begin()
        self.turn = asyncio.Lock()
        self.deadline = registry.database.clock.now() + seconds
        self.statement_number = 0
        self.staged_cas: dict[tuple[Collection, str], int] = {}  # what an SDK was told of its staged writes
        self.staged_inserts: set[int] = set()  # a fingerprint of each body, to know it when it is sent again
        self.is_stale = False  # known to have read what has changed since, so that it cannot commit
        self.written: set[Collection] = set()
        self.is_open = True
        self.bytes = 0
        self._registry = registry
        self._writes = self._written_bytes = 0
        self._savepoints: dict[str, _Mark] = {}
        self._statement = self._mark()

    @property
    def seconds_left(self) -> float:
        return self.deadline - self._registry.database.clock.now()

    async def mutate(self, collection: Collection, mutations: Sequence[Mutation]) -> list[Outcome]:
        return self.counted(collection, await self.documents.mutate(collection, mutations))

    def counted(self, collection: Collection, outcomes: list[Outcome]) -> list[Outcome]:
        """Count writes against the limits. If that raises, the caller undoes them."""
        versions = [outcome for outcome in outcomes if isinstance(outcome, Document)]
        self.written.add(collection)
        self._writes += len(versions)
        self._written_bytes += sum(len(it.body) + len(it.xattrs) + WRITE_BYTES for it in versions)
        if self._writes > MAX_WRITES:
            raise TransactionTooLarge(f"A transaction may make {MAX_WRITES:,} writes")
        self._check_size(self._written_bytes)
        return outcomes

    def measure(self) -> None:
        """Charge the node with what the transaction now keeps, and raise if that is too much."""
        if not self.is_open:
            return
        reads, registry = self.documents.reads, self._registry
        keys = sum(map(len, reads.keys.values())) + sum(len(scan.found) + 1 for scan in reads.scans)
        size = self._written_bytes + keys * READ_BYTES
        growth, self.bytes = size - self.bytes, size
        registry.bytes += growth
        self._check_size(size)
        if growth > 0 and registry.bytes > tuning.OPEN_TRANSACTIONS_BYTES:
            megabytes = tuning.OPEN_TRANSACTIONS_BYTES >> 20
            raise TooManyTransactions(f"The open transactions together have reached their {megabytes} MiB")

    def begin_statement(self) -> None:
        self._statement = self._mark()

    def undo_statement(self) -> None:
        self._return_to(self._statement)

    def set_savepoint(self, name: str) -> None:
        self._savepoints.pop(name, None)
        if len(self._savepoints) == MAX_SAVEPOINTS:
            raise TransactionTooLarge(f"A transaction may have {MAX_SAVEPOINTS:,} savepoints")
        self._savepoints[name] = self._mark()

    def roll_back_to(self, name: str) -> None:
        """The savepoint stays, and later ones go."""
        if name not in self._savepoints:
            raise NoSuchSavepoint(name)
        while next(reversed(self._savepoints)) != name:
            self._savepoints.popitem()
        self._return_to(self._savepoints[name])

    def _mark(self) -> _Mark:
        return _Mark(self.documents.savepoint(), self._writes, self._written_bytes)

    def _return_to(self, mark: _Mark) -> None:
        self.documents.roll_back_to(mark.savepoint)
        self._writes, self._written_bytes = mark.writes, mark.written_bytes

    def _check_size(self, size: int) -> None:
        if size > tuning.TRANSACTION_BYTES:
            megabytes = tuning.TRANSACTION_BYTES >> 20
            raise TransactionTooLarge(f"A transaction may keep {megabytes} MiB of writes and of keys it read")


class OpenTransactions:
    """An id means something only together with its `owner`, the identity of whoever began the transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.endings = Counter[Ending]()
        self.bytes = 0
        self._open: dict[tuple[str, str], tuple[OpenTransaction, asyncio.TimerHandle]] = {}
        self._owners = Counter[str]()
        self._timed_out = LRUCache[tuple[str, str], None](REMEMBERED_TIMEOUTS)

    def __len__(self) -> int:
        return len(self._open)

    def begin(self, owner: str, transaction_id: str, seconds: float | None) -> OpenTransaction:
        """Beginning one that is open changes nothing, so a client may repeat the request."""
        if (owner, transaction_id) in self._open:
            return self.find(owner, transaction_id)
        if self._owners[owner] >= MAX_OPEN_FOR_ONE_USER or len(self) >= MAX_OPEN:
            raise TooManyTransactions(
                f"A node keeps {MAX_OPEN:,} transactions open, and {MAX_OPEN_FOR_ONE_USER:,} for one user"
            )
        seconds = DEFAULT_SECONDS if seconds is None else min(seconds, LONGEST_SECONDS)
        transaction = OpenTransaction(self, owner, transaction_id, seconds)
        timer = asyncio.get_running_loop().call_later(seconds, self.end, transaction, "timed_out")
        self._open[owner, transaction_id] = transaction, timer
        self._owners[owner] += 1
        return transaction

    def find(self, owner: str, transaction_id: str) -> OpenTransaction:
        name = owner, transaction_id
        if name in self._open:
            transaction, _ = self._open[name]
            if transaction.seconds_left > 0:
                return transaction
            self.end(transaction, "timed_out")
        raise TimedOut if name in self._timed_out else NotOpen(transaction_id)

    async def commit(self, transaction: OpenTransaction) -> None:
        """Whether or not it succeeds, the transaction is over."""
        self.find(transaction.owner, transaction.id)  # It may have timed out.
        self._open[transaction.owner, transaction.id][1].cancel()
        transaction.deadline += LONGEST_SECONDS  # Once its commit is under way, it is too late to time out.
        ending: Ending = "failed"
        try:
            if transaction.is_stale:
                raise TransactionConflict({})
            await transaction.documents.commit()
            ending = "committed"
        except TransactionConflict:
            ending = "conflict"
            raise
        finally:
            self.end(transaction, ending)

    def end(self, transaction: OpenTransaction, ending: Ending) -> None:
        """Only its first ending counts."""
        if not transaction.is_open:
            return
        transaction.is_open = False
        self.bytes -= transaction.bytes
        name = transaction.owner, transaction.id
        self._open.pop(name)[1].cancel()
        self._owners[transaction.owner] -= 1
        if not self._owners[transaction.owner]:
            del self._owners[transaction.owner]
        self.endings[ending] += 1
        if ending == "timed_out":
            self._timed_out[name] = None
