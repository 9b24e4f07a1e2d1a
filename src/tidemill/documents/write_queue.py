"""The group commit. All writes that arrive while one commit is under way share the next."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tidemill.documents import locks
from tidemill.documents.catalog import Collection
from tidemill.documents.commit import Commit, Mutations, Upserted, Upserts
from tidemill.documents.errors import DocumentError, KeyspaceNotFound, detached
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.documents.reads import TransactionConflict
from tidemill.documents.rules import are_plain_keys, check_key
from tidemill.documents.transaction import DocumentTransaction
from tidemill.store import (
    Claims,
    CollectionGone,
    OutcomeUnknown,
    Store,
    StoreUnavailable,
    Transaction,
    Writes,
)
from tidemill.store.fault_points import reach

GROUP_MUTATIONS = 4096
GROUP_TRANSACTIONS = 64

T = TypeVar("T")


@dataclass(slots=True, kw_only=True)
class _Request(Mutations):
    key_limit: int
    done: asyncio.Future[list[Outcome]]
    arrived: float = field(default_factory=time.monotonic)
    begun: bool = False  # an earlier commit applied some of the mutations


@dataclass(slots=True, kw_only=True)
class _Upserting(Upserts):
    done: asyncio.Future[Upserted | None]


@dataclass(slots=True)
class _Committing:
    transaction: DocumentTransaction
    done: asyncio.Future[None]
    error: Exception | None = None


def partly_stored(error: Exception) -> Exception:
    """The error for a request that failed after part of it was stored, which clients must not repeat."""
    if isinstance(error, StoreUnavailable):
        return OutcomeUnknown(f"Only part of the request was stored. {error}")
    return error


class WriteQueue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests: deque[_Request] = deque()
        self._upserts: deque[_Upserting] = deque()
        self._transactions: deque[_Committing] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(
        self, collection: Collection, mutations: Sequence[Mutation], key_limit: int
    ) -> asyncio.Future[list[Outcome]]:
        """Mutations of one key are applied in the order in which they were submitted."""
        done, count = self._future(), len(mutations)
        self._requests.append(
            _Request(collection, mutations, [None] * count, range(count), key_limit=key_limit, done=done)
        )
        return done

    def upsert(
        self, collection: Collection, writes: Writes, only_new: bool
    ) -> asyncio.Future[Upserted | None]:
        self._upserts.append(_Upserting(collection, writes, only_new, done=(done := self._future())))
        return done

    def commit(self, transaction: DocumentTransaction) -> asyncio.Future[None]:
        """One transaction's conflict fails no other."""
        self._transactions.append(_Committing(transaction, done := self._future()))
        return done

    def _future(self) -> asyncio.Future[Any]:
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return asyncio.get_running_loop().create_future()

    async def _drain(self) -> None:
        while self._requests or self._upserts or self._transactions:
            group = _take(self._requests, lambda request: len(request.waiting))
            upserts = _take(self._upserts, lambda request: len(request.writes))
            count = min(len(self._transactions), GROUP_TRANSACTIONS)
            transactions = [self._transactions.popleft() for _ in range(count)]
            try:
                await self._commit(group, upserts, transactions)
            except Exception as error:
                for request in group:
                    _settle(request.done, partly_stored(error) if request.begun else error)
                for upserting in upserts:
                    _settle(upserting.done, error)
                for committing in transactions:
                    _settle(committing.done, error)
                continue
            for upserting in upserts:
                _settle(upserting.done, None, upserting.stored)
            for committing in transactions:
                _settle(committing.done, committing.error)
            for request in group:
                request.begun = len(request.waiting) < len(request.mutations)
                if not request.waiting:
                    _settle(request.done, None, request.outcomes)
            if held := [request for request in group if request.waiting]:
                self._requests.extendleft(reversed(held))
                await asyncio.sleep(locks.RETRY_SECONDS)
                for request in held:
                    request.heeds_holds = time.monotonic() < request.arrived + locks.LONGEST_DELAY_SECONDS

    async def _commit(
        self, group: list[_Request], upserts: Sequence[Upserts], transactions: list[_Committing]
    ) -> None:
        requests: dict[int, list[Mutations]] = {}
        keys: dict[int, list[str]] = {}
        for request in group:
            requests.setdefault(request.collection.id, []).append(request)
            keys.setdefault(request.collection.id, []).extend(_valid_keys(request))
        claims = [Claims(keys), *(it.transaction.claims for it in transactions)]
        claims += [Claims({it.collection.id: it.writes.keys}) for it in upserts]
        work = partial(self._apply, requests, keys, upserts, transactions)
        await self._store.transact(Claims.joined(claims), work)
        reach("documents stored, not acknowledged")

    def _apply(
        self,
        requests: dict[int, list[Mutations]],
        keys: dict[int, list[str]],
        upserts: Sequence[Upserts],
        transactions: list[_Committing],
        transaction: Transaction,
    ) -> None:
        for committing in self._store_together(transactions, transaction):
            committing.error = _check_and_store(committing.transaction, transaction)
        commit = Commit(self._store, transaction)
        for upserting in upserts:
            with suppress(CollectionGone):  # which its caller hears when it tries mutations instead
                commit.upsert(upserting)
        for collection, its_requests in requests.items():
            try:
                commit.mutate(collection, its_requests, keys[collection])
            except CollectionGone:
                for request in its_requests:
                    gone = KeyspaceNotFound("Collection", request.collection.keyspace.collection)
                    request.outcomes, request.waiting = [gone] * len(request.outcomes), ()
        reach("documents written, not committed")

    def _store_together(self, transactions: list[_Committing], transaction: Transaction) -> list[_Committing]:
        """If none conflicts, those that share no key cost the store as much as one. Returns the rest."""
        if len(transactions) < 2:
            return transactions
        together = DocumentTransaction(self._store, None, self.commit)
        rest = [committing for committing in transactions if not together.absorb(committing.transaction)]
        return transactions if _check_and_store(together, transaction) else rest


def _take(queue: deque[T], size_of: Callable[[T], int]) -> list[T]:
    group, size = [], 0
    while queue and size < GROUP_MUTATIONS:
        group.append(queue.popleft())
        size += size_of(group[-1])
    return group


def _check_and_store(documents: DocumentTransaction, transaction: Transaction) -> Exception | None:
    try:
        documents.check(transaction)
    except (TransactionConflict, CollectionGone) as error:
        return detached(error)
    documents.store(transaction)
    return None


def _settle(future: asyncio.Future[Any], error: Exception | None, result: object = None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _valid_keys(request: _Request) -> list[str]:
    """Refuse the mutations with a bad key, and return the keys of the rest."""
    keys = [request.mutations[position].key for position in request.waiting]
    if are_plain_keys(keys, request.key_limit):
        return keys
    valid = {}
    for position, key in zip(request.waiting, keys, strict=True):
        try:
            check_key(key, request.key_limit)
        except DocumentError as error:
            request.outcomes[position] = detached(error)
        else:
            valid[position] = key
    request.waiting = list(valid)
    return list(valid.values())
