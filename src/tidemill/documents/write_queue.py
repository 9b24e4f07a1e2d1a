"""Applying mutations. All that arrive while one commit is under way share the next."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from tidemill.documents import locks
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, KeyspaceNotFound, Locked, detached
from tidemill.documents.mutations import Edit, Mutation, check_cas
from tidemill.documents.rules import PLAIN_BODY_BYTES, are_plain_keys, check_body, check_key
from tidemill.store import (
    DELETED,
    Claims,
    CollectionGone,
    Document,
    OutcomeUnknown,
    Parts,
    Store,
    StoreUnavailable,
    Transaction,
    Writes,
)
from tidemill.store.fault_points import reach

# The version written; the live document, or None, if the mutation changed nothing; or why it was refused.
Outcome = Document | DocumentError | None

GROUP_MUTATIONS = 4096
HELD_RETRY_SECONDS = 0.002


@dataclass(slots=True)
class _Request:
    collection: Collection
    mutations: Sequence[Mutation]
    key_limit: int
    outcomes: list[Outcome]
    waiting: Sequence[int]  # positions of the mutations that have no outcome yet
    done: asyncio.Future[list[Outcome]]
    begun: bool = False  # an earlier commit applied some of the mutations


def partly_stored(error: Exception) -> Exception:
    """The error for a request that failed after part of it was stored, which clients must not repeat."""
    if isinstance(error, StoreUnavailable):
        return OutcomeUnknown(f"Only part of the request was stored. {error}")
    return error


class WriteQueue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: deque[_Request] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(
        self, collection: Collection, mutations: Sequence[Mutation], key_limit: int
    ) -> asyncio.Future[list[Outcome]]:
        """Mutations of one key are applied in the order in which they were submitted."""
        done: asyncio.Future[list[Outcome]] = asyncio.get_running_loop().create_future()
        count = len(mutations)
        self._queue.append(_Request(collection, mutations, key_limit, [None] * count, range(count), done))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return done

    async def _drain(self) -> None:
        while self._queue:
            group, size = [], 0
            while self._queue and size < GROUP_MUTATIONS:
                group.append(self._queue.popleft())
                size += len(group[-1].waiting)
            try:
                await self._commit(group)
            except Exception as error:
                for request in group:
                    if not request.done.done():
                        request.done.set_exception(partly_stored(error) if request.begun else error)
                continue
            for request in group:
                request.begun = len(request.waiting) < len(request.mutations)
                if not request.waiting and not request.done.done():
                    request.done.set_result(request.outcomes)
            if held := [request for request in group if request.waiting]:
                self._queue.extendleft(reversed(held))
                await asyncio.sleep(HELD_RETRY_SECONDS)

    async def _commit(self, group: list[_Request]) -> None:
        requests: dict[int, list[_Request]] = {}
        keys: dict[int, list[str]] = {}
        for request in group:
            requests.setdefault(request.collection.id, []).append(request)
            keys.setdefault(request.collection.id, []).extend(_valid_keys(request))
        await self._store.transact(Claims(keys), partial(self._apply_all, requests, keys))
        reach("documents stored, not acknowledged")

    def _apply_all(
        self, requests: dict[int, list[_Request]], keys: dict[int, list[str]], transaction: Transaction
    ) -> None:
        for collection, its_requests in requests.items():
            try:
                self._apply(transaction, collection, its_requests, keys[collection])
            except CollectionGone:
                for request in its_requests:
                    gone = KeyspaceNotFound("Collection", request.collection.keyspace.collection)
                    request.outcomes, request.waiting = [gone] * len(request.outcomes), ()
        reach("documents written, not committed")

    def _apply(
        self, transaction: Transaction, collection: int, requests: list[_Request], keys: list[str]
    ) -> None:
        now = self._store.clock.now()
        cas = self._store.clock.reserve_cas(len(keys))
        bodies = any(any(map(attrgetter("reads_body"), request.mutations)) for request in requests)
        stored = transaction.get(collection, keys, Parts(bodies=bodies))
        locked = locks.active(transaction, collection, keys, now)
        stamped = bodies and any(isinstance(m, Edit) and m.stamp for r in requests for m in r.mutations)
        heads = transaction.heads(collection) if stamped else []
        unlocked: list[str] = []
        written: list[Document] = []
        for request in requests:
            mutations, outcomes, max_ttl = request.mutations, request.outcomes, request.collection.max_ttl
            held = []
            for position in request.waiting:
                mutation = mutations[position]
                key, expected = mutation.key, mutation.cas
                previous = stored.get(key)
                current = previous if previous is not None and previous.is_live(now) else None
                lock = locked.get(key) if locked else None
                if lock is not None and not lock.cas:
                    held.append(position)
                    continue
                try:
                    if lock is not None and current is not None:
                        if expected != lock.cas:
                            raise Locked(key)
                    elif expected:
                        check_cas(key, expected, current)
                    document = mutation.apply(current, previous)
                    if document is not None and len(document.body) > PLAIN_BODY_BYTES:
                        check_body(document.body, document.kind)
                except DocumentError as error:
                    outcomes[position] = detached(error)
                    continue
                if document is not None:
                    document.cas = cas + len(written)
                    document.revision = document.revision or (previous.revision + 1 if previous else 1)
                    if max_ttl and document.kind < DELETED:
                        document.expiry = request.collection.limit_expiry(document.expiry, now)
                    if stamped:
                        self._stamp(mutation, document, heads)
                    written.append(document)
                    stored[key] = document
                    if lock is not None:
                        unlocked.append(key)
                        del locked[key]
                outcomes[position] = document or current
            request.waiting = held
        locks.release(transaction, collection, unlocked)
        if written:
            seqs = transaction.put_documents(collection, Writes.of(written))
            for document, seq in zip(written, seqs, strict=True):
                document.seq = seq

    def _stamp(self, mutation: Mutation, document: Document, heads: list[int]) -> None:
        """Work out the seq that the store is about to give, for an edit that writes it down."""
        partition = self._store.partition_of(document.key)
        document.seq = heads[partition] = heads[partition] + 1
        if isinstance(mutation, Edit) and mutation.stamp:
            mutation.stamp(document)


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
