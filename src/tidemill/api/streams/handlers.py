"""What a handler in any language is made of: take a batch, read and write, and commit with its cursor."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web

from tidemill.api.streams.access import SUBSCRIPTION, Access, body_of
from tidemill.api.streams.writes import ReadSet, WriteSet, read_documents, writes_of
from tidemill.api.web import integer, json_reply, principal
from tidemill.auth.access import Principal
from tidemill.documents.errors import Invalid, TooLarge
from tidemill.documents.open_transactions import (
    NotOpen,
    OpenTransaction,
    OpenTransactions,
    TooManyTransactions,
    TransactionTooLarge,
)
from tidemill.documents.reads import TransactionConflict
from tidemill.documents.transaction import DocumentTransaction
from tidemill.functions.presentation import letter_fields
from tidemill.store import Reader, StoreUnavailable
from tidemill.streams.batches import MAX_BATCH_CHANGES, Batch, Batches, Idle
from tidemill.streams.commits import Outcome, carry_cursor
from tidemill.streams.dead_letters import DeadLetters
from tidemill.streams.errors import BatchConflict
from tidemill.streams.progress import renew_lease
from tidemill.streams.service import Streams
from tidemill.values.json import dumps

MAX_LISTED = 1000
# How long past its wait a request goes on committing batches that have nothing for the handler.
SKIPPING_SECONDS = 20
MAX_READ_KEYS = 10_000


class _Asking(msgspec.Struct, forbid_unknown_fields=True):
    consumer: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH_CHANGES)] = 1000
    wait: Annotated[float, msgspec.Meta(ge=0, le=60)] = 0


class _Lease(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Annotated[int, msgspec.Meta(ge=1, le=3600)] = 6


class _Commit(Outcome, forbid_unknown_fields=True):
    writes: list[WriteSet] = msgspec.field(default_factory=list)
    txid: str | None = None


class _Step(msgspec.Struct, forbid_unknown_fields=True):
    writes: list[WriteSet] = []
    read: ReadSet | None = None


class HandlerApi:
    def __init__(self, access: Access, streams: Streams, transactions: OpenTransactions) -> None:
        self._access, self._streams, self._transactions = access, streams, transactions
        self._database, self._store = streams.database, streams.database.store

    def routes(self) -> list[web.RouteDef]:
        letters = SUBSCRIPTION + "/dead-letters"
        return [
            web.post(SUBSCRIPTION + "/batch", self.take_batch),
            web.post(SUBSCRIPTION + "/commit", self.commit),
            web.put(SUBSCRIPTION + "/consumers/{consumer}", self.renew),
            web.delete(SUBSCRIPTION + "/consumers/{consumer}", self.renew),
            web.post("/tidemill/transactions/{txid}/documents", self.step),
            web.get(letters, self.list_letters),
            web.get(letters + "/{id}", self.get_letter),
            *(web.delete(path, self.discard) for path in (letters, letters + "/{id}")),
            *(web.post(f"{path}/replay", self.replay) for path in (letters, letters + "/{id}")),
        ]

    async def take_batch(self, request: web.Request) -> web.Response:
        batches, asking = self._batches(request), await body_of(request, _Asking)
        deadline = time.monotonic() + asking.wait
        topics: list[int | str] = [
            batches.collection.id,
            batches.subscription.consumer_space,
            *batches.ledger.retries.all_claims,
        ]
        with self._streams.reader() as wake, self._store.watch(topics, wake):
            while True:
                wake.clear()
                found, body = await self._store.read(partial(_next_batch, batches, asking))
                await self._access.refresh(request)
                batches = self._batches(request)
                if body:
                    return web.Response(body=body, content_type="application/json")
                if isinstance(found, Batch) and time.monotonic() < deadline + SKIPPING_SECONDS:
                    documents = self._database.begin()
                    with suppress(BatchConflict):
                        await carry_cursor(self._store, batches, Outcome(cursor=str(found.cursor)), documents)
                        await documents.commit()
                elif (
                    isinstance(found, Batch)
                    or time.monotonic() >= deadline
                    or batches.collection.id != topics[0]
                ):
                    return json_reply({"cursor": None, "changes": []})
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(deadline - time.monotonic()):
                            await self._store.clock.wait(wake, found.until)

    async def commit(self, request: web.Request) -> web.Response:
        batches, commit, caller = self._batches(request), await body_of(request, _Commit), principal(request)

        async def prepare(documents: DocumentTransaction) -> None:
            async for collection, writes in writes_of(self._database, caller, documents, commit.writes):
                await documents.write(collection, writes)
            await carry_cursor(self._store, batches, commit, documents)

        try:
            if commit.txid is None:
                await prepare(documents := self._database.begin())
                await documents.commit()
                return json_reply({})
            async with self._turn(caller, commit.txid) as transaction:
                try:
                    for collection in transaction.written:
                        caller.require("write", *collection.keyspace)
                    await prepare(transaction.documents)
                    await self._transactions.commit(transaction)
                finally:
                    self._transactions.end(transaction, "failed")
            return json_reply({})
        except TransactionConflict:
            raise BatchConflict(
                "A document that the batch depends on was changed or locked by someone else"
            ) from None

    async def step(self, request: web.Request) -> web.Response:
        """Writes into an open transaction, and then reads in it."""
        step, caller = await body_of(request, _Step), principal(request)
        if step.read and len(step.read.ids) > MAX_READ_KEYS:
            raise Invalid(f"One request may read {MAX_READ_KEYS:,} keys")
        async with self._turn(caller, request.match_info["txid"]) as transaction:
            documents = transaction.documents
            transaction.begin_statement()
            try:
                async for collection, writes in writes_of(self._database, caller, documents, step.writes):
                    staged = await documents.write(collection, writes)
                    transaction.counted(collection, [*staged.writes.documents()])
                found = (
                    await read_documents(self._database, caller, documents, step.read) if step.read else {}
                )
            except Exception:
                transaction.undo_statement()
                raise
            try:
                transaction.measure()
            except (TransactionTooLarge, TooManyTransactions) as error:
                self._transactions.end(transaction, "failed")  # What has been read cannot be taken back.
                raise (TooLarge if isinstance(error, TransactionTooLarge) else StoreUnavailable)(
                    str(error)
                ) from None
        return json_reply(found)

    async def renew(self, request: web.Request) -> web.Response:
        subscription = self._batches(request).subscription
        seconds = (await body_of(request, _Lease)).seconds if request.method == "PUT" else 0
        await renew_lease(self._store, subscription, request.match_info["consumer"], seconds)
        return json_reply({})

    async def list_letters(self, request: web.Request) -> web.Response:
        letters, limit = self._letters(request), integer(request.query, "limit", 100, 1, MAX_LISTED)
        page = await self._store.read(partial(letters.page, request.query.get("after", ""), limit))
        listed = [letter_fields(letter, overtaken, whole=False) for letter, overtaken in page]
        return json_reply({"total": await self._store.read(letters.count), "dead_letters": listed})

    async def get_letter(self, request: web.Request) -> web.Response:
        letter, overtaken = await self._store.read(
            partial(self._letters(request).get, request.match_info["id"])
        )
        return json_reply(letter_fields(letter, overtaken, whole=True))

    async def replay(self, request: web.Request) -> web.Response:
        return json_reply({"count": await self._letters(request).replay(request.match_info.get("id"))})

    async def discard(self, request: web.Request) -> web.Response:
        return json_reply({"count": await self._letters(request).discard(request.match_info.get("id"))})

    def _batches(self, request: web.Request) -> Batches:
        collection, subscription = self._access.subscription(request, request.match_info["name"])
        if not subscription.handler:
            raise Invalid(
                f"Subscription {subscription.name} is a stream's. A handler's is made with `handler` true"
            )
        return Batches(self._store, collection, subscription)

    def _letters(self, request: web.Request) -> DeadLetters:
        return DeadLetters(self._store, *self._access.subscription(request, request.match_info["name"]))

    @asynccontextmanager
    async def _turn(self, caller: Principal, txid: str) -> AsyncIterator[OpenTransaction]:
        try:
            transaction = self._transactions.find(caller.identity, txid)
            async with transaction.turn:
                yield self._transactions.find(caller.identity, txid)  # It may have ended meanwhile.
        except NotOpen as error:
            raise BatchConflict(str(error)) from None


def _next_batch(batches: Batches, asking: _Asking, reader: Reader) -> tuple[Batch | Idle, bytes]:
    """With its reply, which is made here to keep that work off the event loop."""
    found = batches.next(asking.consumer, asking.limit, reader)
    if isinstance(found, Idle) or not found.cursor.given:
        return found, b""
    return found, dumps({"cursor": str(found.cursor), "changes": found.lines()})
