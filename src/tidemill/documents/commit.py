"""The half of a transaction that runs inside the store's: the one place where documents are stored.

New versions come in two forms. *Writes* are decided beforehand, and stay in columns all the way to the store;
they come from a transaction, or as the *upserts* of a bulk request.
*Mutations* are decided here, each from the stored version, so they never conflict.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from tidemill.documents import locks
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError, detached
from tidemill.documents.mutations import Edit, Mutation, Outcome, tombstone
from tidemill.store import DELETED, EXPIRED, WITHOUT_BODIES, Document, Page, Parts, Store, Transaction, Writes
from tidemill.store.placement import revisions_after


@dataclass(slots=True)
class Mutations:
    """One caller's, each of which succeeds or fails alone."""

    collection: Collection
    mutations: Sequence[Mutation]
    outcomes: list[Outcome]
    waiting: Sequence[int]  # positions of those that have no outcome yet
    heeds_holds: bool = True


class Upserted(NamedTuple):
    """For each write, what it was stored under, and whether it replaced a live document."""

    seqs: Sequence[int]
    cas: Sequence[int]
    revisions: Sequence[int]
    existed: Sequence[bool]


@dataclass(slots=True)
class Upserts:
    """One caller's new bodies, which depend on nothing that is stored."""

    collection: Collection
    writes: Writes
    only_new: bool  # none is stored if one would replace a live document
    stored: Upserted | None = None


class Commit:
    def __init__(self, store: Store, transaction: Transaction) -> None:
        self._store, self._transaction = store, transaction
        self._now = store.clock.now()

    def write(self, collection: Collection, writes: Writes) -> tuple[Writes, Sequence[int]]:
        """Store versions whose keys nobody has locked. Returns them as stored, with their seqs."""
        return self._put(collection.id, self._prepared(collection, writes))

    def _prepared(self, collection: Collection, writes: Writes) -> Writes:
        transaction, now = self._transaction, self._now
        has_expired = any(expiry <= now for expiry, _ in transaction.expiring(collection.id, 1))
        if has_expired or DELETED in writes.kinds:
            stored = transaction.get(collection.id, list(set(writes.keys)), WITHOUT_BODIES)
            self.expire(collection.id, [key for key, version in stored.items() if self._has_expired(version)])
            writes = _without_idle_deletes(writes, {key for key, it in stored.items() if it.is_live(now)})
        if collection.max_ttl:
            expiries = [
                collection.limit_expiry(expiry, now) if kind < DELETED else 0
                for expiry, kind in zip(writes.expiries, writes.kinds, strict=True)
            ]
            writes = replace(writes, expiries=expiries)
        return writes

    def upsert(self, request: Upserts) -> None:
        """Store the writes and say what came of them, unless one of their keys is locked or held."""
        transaction, collection, writes = self._transaction, request.collection, request.writes
        if locks.active(transaction, collection.id, writes.keys, self._now, or_whole=True):
            return
        writes = self._prepared(collection, writes)
        stored = list(transaction.fetch(collection.id, writes.keys, WITHOUT_BODIES))
        revisions = revisions_after(stored, writes, has_repeats=len(set(writes.keys)) < len(writes))
        writes = replace(writes, revisions=revisions)
        existed = _existing(stored, writes)
        if not (request.only_new and any(existed)):
            writes, seqs = self._put(collection.id, writes)
            request.stored = Upserted(seqs, writes.cas, revisions, existed)

    def expire(self, collection: int, keys: Sequence[str]) -> None:
        """An expiry is a change of its own, also when a new write is about to replace the document."""
        if keys:
            self._put(collection, Writes.of([tombstone(key, EXPIRED) for key in keys]))

    def mutate(self, collection: int, requests: list[Mutations], keys: list[str]) -> None:
        """Give each mutation its outcome, but leave it waiting if a follower holds its key."""
        transaction, now = self._transaction, self._now
        bodies = any(any(map(attrgetter("reads_body"), request.mutations)) for request in requests)
        stored = transaction.get(collection, keys, Parts(bodies=bodies))
        if any(map(attrgetter("expiry"), stored.values())):
            expired = [key for key, version in stored.items() if self._has_expired(version)]
            self.expire(collection, expired)
            stored |= transaction.get(collection, expired) if expired else {}
        cas = self._store.clock.reserve_cas(len(keys))
        locked = locks.active(transaction, collection, keys, now, or_whole=True)
        is_held_whole = locks.WHOLE in locked and locked[locks.WHOLE].delays_applications(now)
        stamped = bodies and any(isinstance(m, Edit) and m.stamp for r in requests for m in r.mutations)
        heads = transaction.heads(collection) if stamped else []
        unlocked: list[str] = []
        held_keys: set[str] = set()
        written: list[Document] = []
        for request in requests:
            if is_held_whole and request.heeds_holds:
                continue
            mutations, outcomes, max_ttl = request.mutations, request.outcomes, request.collection.max_ttl
            held = []
            for position in request.waiting:
                mutation = mutations[position]
                key = mutation.key
                previous = stored.get(key)
                current = previous if previous is not None and previous.is_live(now) else None
                lock = locked.get(key) if locked else None
                if lock is not None and lock.is_hold:
                    if key in held_keys or (request.heeds_holds and lock.delays_applications(now)):
                        held.append(position)
                        held_keys.add(key)
                        continue
                    lock = None
                try:
                    document = mutation.next_version(current, previous, lock.cas if lock else 0)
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
            _, seqs = self._put(collection, Writes.of(written))
            for document, seq in zip(written, seqs, strict=True):
                document.seq = seq

    def _put(self, collection: int, writes: Writes) -> tuple[Writes, Sequence[int]]:
        if not writes:
            return writes, ()
        if not writes.cas[0]:
            first = self._store.clock.reserve_cas(len(writes))
            writes = replace(writes, cas=range(first, first + len(writes)))
        return writes, self._transaction.put_documents(collection, writes)

    def _has_expired(self, version: Document) -> bool:
        return version.kind < DELETED and not version.is_live(self._now)

    def _stamp(self, mutation: Mutation, document: Document, heads: list[int]) -> None:
        """Work out the seq that the store is about to give, for an edit that writes it down."""
        partition = self._store.partition_of(document.key)
        document.seq = heads[partition] = heads[partition] + 1
        if isinstance(mutation, Edit) and mutation.stamp:
            mutation.stamp(document)


def _existing(stored: list[Page], writes: Writes) -> list[bool]:
    """A key's first revision replaces nothing, and nor does the one that follows its tombstone."""
    if writes.revisions.count(1) == len(writes):
        return [False] * len(writes)
    existed = [revision > 1 for revision in writes.revisions]
    if deleted := {
        it.key for page in stored if not page.all_json for it in page.documents if it.kind >= DELETED
    }:
        for position, key in enumerate(writes.keys):
            if key in deleted:
                existed[position] = False
                deleted.remove(key)
    return existed


def _without_idle_deletes(writes: Writes, live: set[str]) -> Writes:
    """Deleting what is not there is no change, and must not reach anyone's OnDelete."""
    kept = []
    for position, (key, kind) in enumerate(zip(writes.keys, writes.kinds, strict=True)):
        if kind < DELETED:
            live.add(key)
        elif key in live:
            live.remove(key)
        else:
            continue
        kept.append(position)
    return writes if len(kept) == len(writes) else writes.only(kept)
