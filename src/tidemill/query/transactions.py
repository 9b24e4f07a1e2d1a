"""Runs a request in its transaction, if it has one, and the statements that begin and end transactions."""

import asyncio
import random
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import msgspec

from tidemill.documents import open_transactions, staging
from tidemill.documents.catalog import Keyspace
from tidemill.documents.errors import DocumentError, KeyspaceNotFound
from tidemill.documents.open_transactions import OpenTransaction, OpenTransactions
from tidemill.documents.reads import TransactionConflict
from tidemill.query import sdk_statements
from tidemill.query.engine import Cursor, Engine
from tidemill.query.errors import Code, QueryError, TransactionError
from tidemill.query.failures import as_query_error
from tidemill.query.request import Request
from tidemill.query.sdk_statements import SdkData
from tidemill.query.syntax import statements as s
from tidemill.store import OutcomeUnknown, StoreUnavailable
from tidemill.values.json import Json

# The pause before an implicit transaction is run again is random, below a bound that doubles.
FIRST_PAUSE_SECONDS = 0.001
LONGEST_PAUSE_SECONDS = 0.1

# The first letters of a statement that controls a transaction, or of a comment. Others are spared the parser.
_MAY_CONTROL = re.compile(r"\s*(?:BEG|STA|COM|ROL|SAV|SET|--|/\*)", re.IGNORECASE)
_USUAL_CONTROL = {"BEGIN WORK": s.Begin(), "COMMIT": s.Commit(), "ROLLBACK": s.Rollback()}


class TransactionFields(msgspec.Struct, kw_only=True):
    """The request's parameters about transactions."""

    txid: str | None = None
    tximplicit: bool = False
    txtimeout: float | None = None
    txstmtnum: int = 0
    txdata: SdkData | None = None


class Reply(Protocol):
    """Where a request's rows go."""

    async def take_first(self, cursor: Cursor) -> None:
        """Pull one chunk, and send nothing yet. In a transaction, a write has then run to its end."""

    async def take_rest(self, cursor: Cursor) -> None: ...

    def take(self, rows: list[Json]) -> None: ...

    def discard(self) -> None:
        """Forget the first chunk and its statement's outcome."""


class Transactions:
    def __init__(self, engine: Engine, registry: OpenTransactions) -> None:
        self._engine, self._registry = engine, registry

    async def run(self, request: Request, fields: TransactionFields, reply: Reply) -> None:
        control = _control(request.statement)
        if control is None and not (fields.txid or fields.tximplicit):
            with self._engine.start(request) as cursor:
                await reply.take_first(cursor)
                await reply.take_rest(cursor)
            return
        try:
            if fields.txid:
                await self._continue(request, fields, control, reply)
            elif control is None:
                await self._run_implicit(request, fields.txtimeout, reply)
            elif isinstance(control, s.Begin):
                reply.take([{"txid": self._begin(request, fields).id}])
            else:
                raise QueryError(
                    Code.NOT_IN_TRANSACTION, "This statement needs a txid, which BEGIN WORK gives."
                )
        except (DocumentError, StoreUnavailable) as error:
            raise as_query_error(error) from None

    def _begin(self, request: Request, fields: TransactionFields) -> OpenTransaction:
        """An SDK names its own id, and may have staged writes under it already."""
        data = fields.txdata
        if data is None or data.id is None:
            return self._registry.begin(request.owner, str(uuid.uuid4()), fields.txtimeout)
        if not data.mutations:
            transaction = self._registry.begin(request.owner, data.id.attempt, fields.txtimeout)
        else:
            try:
                transaction = self._registry.find(request.owner, data.id.attempt)
            except open_transactions.NotOpen as error:
                raise TransactionError(Code.BEGIN_FAILED, f"{error}.", may_retry=True) from None
        listed = {(Keyspace(it.bkt, it.scp, it.coll), it.id) for it in data.mutations or ()}
        staging.keep_only(transaction, listed)
        return transaction

    async def _continue(
        self, request: Request, fields: TransactionFields, control: s.TransactionControl | None, reply: Reply
    ) -> None:
        transaction = self._registry.find(request.owner, fields.txid or "")
        async with transaction.turn:
            self._registry.find(request.owner, transaction.id)  # It may have ended meanwhile.
            _check_order(transaction, fields.txstmtnum)
            match control:
                case s.Begin():
                    raise QueryError(Code.NOT_IN_TRANSACTION, "A transaction cannot begin inside another.")
                case s.Commit():
                    await self._commit(request, transaction)
                case s.Rollback(None):
                    self._registry.end(transaction, "rolled_back")
                case s.Rollback(str(name)):
                    transaction.roll_back_to(name)
                case s.Savepoint(name):
                    transaction.set_savepoint(name)
                case s.SetTransaction():
                    pass
                case _ if sdk_statements.includes(request.statement):
                    reply.take(await sdk_statements.run(self._registry, transaction, request, fields.txdata))
                case _:
                    with self._statement(request, transaction) as cursor:
                        await self._take_first(cursor, transaction, reply)
                        await reply.take_rest(cursor)

    async def _run_implicit(self, request: Request, seconds: float | None, reply: Reply) -> None:
        """One statement as a transaction of its own, run again after each conflict."""
        bound = FIRST_PAUSE_SECONDS
        while True:
            transaction = self._registry.begin(request.owner, str(uuid.uuid4()), seconds)
            deadline = transaction.deadline
            try:
                with self._statement(request, transaction) as cursor:
                    await self._take_first(cursor, transaction, reply)
                    try:
                        if cursor.outcome.mutation_count:  # Otherwise it has only read, from one snapshot.
                            await self._commit(request, transaction)
                    except Exception:
                        reply.discard()
                        raise
                    await reply.take_rest(cursor)
                return self._registry.end(transaction, "committed")
            except TransactionError as error:
                pause = random.uniform(0, bound)
                seconds = deadline - self._registry.database.clock.now() - pause
                if not error.may_retry or seconds < LONGEST_PAUSE_SECONDS:
                    raise
            finally:
                self._registry.end(transaction, "rolled_back")
            await asyncio.sleep(pause)
            bound = min(2 * bound, LONGEST_PAUSE_SECONDS)

    @contextmanager
    def _statement(self, request: Request, transaction: OpenTransaction) -> Iterator[Cursor]:
        seconds = max(transaction.seconds_left, 1e-9)
        timeout = min(request.timeout_seconds or seconds, seconds)
        inside = msgspec.structs.replace(
            request, pending=transaction.documents.pending, transaction=transaction, timeout_seconds=timeout
        )
        transaction.begin_statement()
        with self._engine.start(inside) as cursor:
            try:
                yield cursor
            except QueryError as error:
                if error.code == Code.TIMEOUT and timeout == seconds:
                    self._registry.end(transaction, "timed_out")
                    raise open_transactions.TimedOut from None
                raise
            finally:
                if cursor.done:
                    self._note_reads(cursor, transaction)
                else:  # It is still running, so nobody knows what it has read or written.
                    self._registry.end(transaction, "failed")

    async def _take_first(self, cursor: Cursor, transaction: OpenTransaction, reply: Reply) -> None:
        """A statement that fails leaves none of its writes, and the transaction goes on."""
        try:
            await reply.take_first(cursor)
            if cursor.outcome.mutation_count:
                transaction.documents.reads.merge(cursor.outcome.reads)
                transaction.measure()
        except (QueryError, DocumentError) as error:
            transaction.undo_statement()
            reply.discard()
            if isinstance(error, QueryError) and error.code == Code.DML_FAILED and error.reason:
                error.code = error.reason["code"]  # In a transaction, SDKs look for the cause there.
            raise

    def _note_reads(self, cursor: Cursor, transaction: OpenTransaction) -> None:
        transaction.documents.reads.merge(cursor.outcome.reads)
        try:
            transaction.measure()
        except DocumentError:  # What has been read cannot be taken back.
            self._registry.end(transaction, "failed")
            raise

    async def _commit(self, request: Request, transaction: OpenTransaction) -> None:
        for collection in transaction.written:
            if not any(
                request.may(action, *collection.keyspace) for action in ("insert", "update", "delete")
            ):
                self._registry.end(transaction, "failed")
                request.require("update", *collection.keyspace)
        try:
            await self._registry.commit(transaction)
        except TransactionConflict as conflict:
            raise TransactionError(Code.COMMIT_FAILED, self._describe(conflict), may_retry=True) from None
        except OutcomeUnknown as error:
            raise TransactionError(Code.COMMIT_FAILED, f"{error}.", is_ambiguous=True) from None
        except (StoreUnavailable, KeyspaceNotFound) as error:
            raise TransactionError(Code.COMMIT_FAILED, f"The transaction was rolled back. {error}.") from None

    def _describe(self, conflict: TransactionConflict) -> str:
        """It names no key, since the user may have no right to read the one that upset a scan."""
        known = self._registry.database.catalog.by_id
        where = next((f" in {known[number].keyspace}" for number in conflict.keys if number in known), "")
        return (
            f"The transaction was rolled back, because a document{where} that it depends on was changed or "
            "locked by someone else. Run it again."
        )


def _control(statement: object) -> s.TransactionControl | None:
    if not isinstance(statement, str) or not _MAY_CONTROL.match(statement):
        return None
    if statement in _USUAL_CONTROL:
        return _USUAL_CONTROL[statement]
    from tidemill.query.syntax.parser import parse_control

    return parse_control(statement)


def _check_order(transaction: OpenTransaction, number: int) -> None:
    if 0 < number <= transaction.statement_number:
        problem = f"txstmtnum must rise, and {number} comes after {transaction.statement_number}."
        raise QueryError(Code.OUT_OF_ORDER, problem)
    transaction.statement_number = number or transaction.statement_number
