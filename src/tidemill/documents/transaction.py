"""The optimistic transaction: what it read, what it writes, one check, one commit.

It takes no lock and keeps no snapshot. Reads are noted and writes are kept in memory. The commit checks that
the reads still stand and stores the writes, so the transaction takes effect as if it had all run at that
moment. To roll one back, drop it.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tidemill.documents import locks, origins
from tidemill.documents.catalog import Collection
from tidemill.documents.changeset import Changeset, changesets
from tidemill.documents.commit import Commit
from tidemill.documents.errors import CollectionDropped, TooLarge
from tidemill.documents.mutations import Mutation, Outcome
from tidemill.documents.pipelines import Pipelines, pass_through
from tidemill.documents.reads import Keys, ReadSet, TransactionConflict
from tidemill.documents.rules import MAX_KEY_BYTES, check_writes
from tidemill.store import Claims, CollectionGone, Document, Reader, Store, Transaction, Writes

LOCKED_RETRY_SECONDS = 0.02

ReadKeys = Callable[[int, list[str]], dict[str, Document]]  # as `Reader.get`


class Blocked(TransactionConflict):
    """Another has locked or holds what the transaction writes."""

    def __init__(self, keys: Keys, *, by_holds: bool) -> None:
        super().__init__(keys, retry_after=LOCKED_RETRY_SECONDS)
        self.by_holds = by_holds


@dataclass
class Staged:
    """Writes that wait for the commit. After it they are as stored, with their CAS values and seqs."""

    collection: Collection
    writes: Writes
    seqs: Sequence[int] = ()


class _Buffered(NamedTuple):
    """What mutations made of some keys. None takes a key's write back."""

    collection: Collection
    versions: dict[str, Document | None]


class Size(NamedTuple):
    writes: int = 0
    bytes: int = 0


class DocumentTransaction:
    """Start one with `Database.begin`. A follower names itself as the `holder` of its holds."""

    def __init__(
        self,
        store: Store,
        pipelines: Pipelines | None,
        commit_in_group: Callable[["DocumentTransaction"], Awaitable[None]],
        holder: str = "",
        catch_up_view: Callable[[Collection], Awaitable[None]] | None = None,
    ) -> None:
        self._catch_up_view = catch_up_view
        self.reads = ReadSet()
        # Whether a plain write that changed only what was scanned is ordered after this, and is no conflict.
        self.precedes_plain_writes = False
        self.origin = origins.TRANSACTION  # of what `mutate` writes
        self._store, self._pipelines, self._commit_in_group = store, pipelines, commit_in_group
        self._holder, self._heeds_holds = holder, True
        self._log: list[Staged | _Buffered] = []
        self._overlay: dict[int, dict[str, Document]] = {}  # of the first `_overlaid` steps of the log
        self._overlaid = 0
        self._extra_work: list[Callable[[Transaction], object]] = []
        self._extra_checks: list[Callable[[Reader], object]] = []
        self._names: list[str] = []

    async def get(
        self, collection: Collection, keys: Sequence[str], *, max_bytes: float = math.inf
    ) -> dict[str, Document]:
        """The live documents among those keys, under the transaction's own writes."""
        now = self._store.clock.now()
        versions = await self._versions(collection, keys, max_bytes)
        return {key: it for key, it in versions.items() if it.is_live(now)}

    async def mutate(
        self,
        collection: Collection,
        mutations: Sequence[Mutation],
        *,
        key_limit: int = MAX_KEY_BYTES,
        pipelines: bool = True,
    ) -> list[Outcome]:
        """Apply the mutations in order to what the transaction sees, each succeeding or failing alone.

        Only a key's last version is stored, and under a new CAS. An edit's `stamp` is not run.
        """
        collection.check_writable()
        outcomes: list[Outcome] = []
        for changeset in changesets(mutations, key_limit):
            changeset.apply(await self._versions(collection, changeset.keys), self._store.clock.now())
            if pipelines and (applying := self._pipelines_of(collection)):
                await changeset.pass_through(applying, collection)
            outcomes += self._keep(collection, changeset)
        return outcomes

    def mutate_in(
        self,
        read: ReadKeys,
        collection: Collection,
        mutations: Sequence[Mutation],
        wait: Callable[[Callable[[], Coroutine[Any, Any, None]]], None],
    ) -> list[Outcome]:
        """As `mutate`, on the caller's thread, which can `read` a snapshot and `wait` for the event loop."""
        collection.check_writable()
        outcomes: list[Outcome] = []
        for changeset in changesets(mutations, MAX_KEY_BYTES):
            changeset.apply(self._versions_by(read, collection, changeset.keys), self._store.clock.now())
            if pipelines := self._pipelines_of(collection):
                wait(partial(changeset.pass_through, pipelines, collection))
            outcomes += self._keep(collection, changeset)
        return outcomes

    async def write(self, collection: Collection, writes: Writes, *, pipelines: bool = True) -> Staged:
        """Write without reading. Every version is stored, in order. If one is refused, none is staged."""
        collection.check_writable()
        check_writes(writes)
        if pipelines:
            writes = await pass_through(self._pipelines, collection, writes)
        return self.stage(collection, writes)

    def stage(self, collection: Collection, writes: Writes) -> Staged:
        """As `write`, for versions that have passed the rules and pipelines. A CAS of 0 is filled in."""
        self._log.append(staged := Staged(collection, writes))
        return staged

    def withdraw(self, collection: Collection, key: str) -> None:
        """Take back what `mutate` made of a key."""
        self._log.append(_Buffered(collection, {key: None}))

    def also(
        self,
        work: Callable[[Transaction], object],
        names: Iterable[str] = (),
        check: Callable[[Reader], object] | None = None,
    ) -> None:
        """Do more in the commit, after the documents are stored and under these claims.

        The work may raise, unless it has a `check` to do that before anything is stored.
        """
        self._extra_work.append(work)
        self._names += names
        if check is not None:
            self._extra_checks.append(check)

    def savepoint(self) -> int:
        return len(self._log)

    def roll_back_to(self, savepoint: int) -> None:
        """Undo the later writes. The reads stay, since the caller has seen them."""
        if savepoint < len(self._log):
            del self._log[savepoint:]
            self._overlay, self._overlaid = {}, 0

    @property
    def pending(self) -> dict[int, dict[str, Document]]:
        """A copy of the uncommitted versions, by collection id and key."""
        return {collection: versions.copy() for collection, versions in self._own_versions().items()}

    @property
    def size(self) -> Size:
        versions = [version for table in self._own_versions().values() for version in table.values()]
        return Size(len(versions), sum(len(version.body) + len(version.xattrs) for version in versions))

    @property
    def staged(self) -> list[Staged]:
        return [step for step in self._log if isinstance(step, Staged)]

    @property
    def claims(self) -> Claims:
        keys: dict[int, list[str]] = {table: list(seen) for table, seen in self.reads.keys.items()}
        for collection, written in self._written_keys():
            keys.setdefault(collection, []).extend(written)
        return Claims({**keys, **{scan.collection: None for scan in self.reads.scans}}, self._names)

    async def commit(self) -> None:
        """Returns once it is on disk. After TransactionConflict or KeyspaceNotFound, nothing is stored."""
        patient_until = time.monotonic() + locks.LONGEST_DELAY_SECONDS
        with _collections_present():
            await self.catch_up()
            claims = self.claims
            while True:
                try:
                    # A failure of extra work has to undo writes, which in a group would undo all of it.
                    if len(self._extra_work) > len(self._extra_checks) or not claims.is_small:
                        return await self._store.transact(claims, self.apply)
                    return await self._commit_in_group(self)
                except Blocked as blocked:
                    if self._holder or not blocked.by_holds:
                        raise
                await asyncio.sleep(locks.RETRY_SECONDS)
                self._heeds_holds = time.monotonic() < patient_until

    async def catch_up(self) -> None:
        """Check the scans against the changes so far, so that the commit has few left to try."""
        if self.precedes_plain_writes:
            await self._store.read(self.reads.watch.catch_up)
        if self.reads.scans:
            check = partial(self.reads.check_scans, excused_unless=self._unexcused(), most_trials=math.inf)
            await self._store.read(check)

    def apply(self, transaction: Transaction) -> None:
        """The commit, for a caller that runs the store's transaction itself, under `claims`."""
        self.check(transaction)
        self.store(transaction)

    def check(self, reader: Reader) -> None:
        self.reads.check(reader, self._unexcused())
        now = self._store.clock.now()
        for collection, keys in self._written_keys():
            reader.heads(collection)  # raises if it is gone, while nothing has been written yet
            found = locks.active(reader, collection, keys, now, or_whole=True)
            if taken := {key: lock for key, lock in found.items() if self._must_heed(lock, now)}:
                raise Blocked({collection: set(taken)}, by_holds=all(it.is_hold for it in taken.values()))
        for check in self._extra_checks:
            check(reader)

    def store(self, transaction: Transaction) -> None:
        commit = Commit(self._store, transaction)
        for staged in self.staged:
            staged.writes, staged.seqs = commit.write(staged.collection, staged.writes)
        for collection, versions in self._last_buffered().items():
            count = len(versions)
            writes = replace(Writes.of(versions), cas=[0] * count, origins=[self.origin] * count)
            commit.write(collection, writes)
        for work in self._extra_work:
            work(transaction)

    def absorb(self, other: "DocumentTransaction") -> bool:
        """Take on another's reads and writes, so that one check and one write serve both, if they can.

        They can if it read only by key and touched none of the same keys. It is left as it was.
        """
        reads = other.reads
        if (
            reads.scans
            or other.staged
            or other._holder
            or other.precedes_plain_writes
            or not other._heeds_holds
        ):
            return False
        # `mutate` reads every key that it writes.
        if any(
            not self.reads.keys.get(table, {}).keys().isdisjoint(seen) for table, seen in reads.keys.items()
        ):
            return False
        for table, seen in reads.keys.items():
            self.reads.note_keys(table, seen)
        self._log += other._log
        self._extra_work += other._extra_work
        self._extra_checks += other._extra_checks
        return True

    def _must_heed(self, lock: locks.Lock, now: float) -> bool:
        if not lock.is_hold:
            return True
        if self._holder:
            return lock.holder != self._holder
        return self._heeds_holds and lock.delays_applications(now)

    def _unexcused(self) -> Keys | None:
        if not self.precedes_plain_writes:
            return None
        written: Keys = {}
        for collection, keys in self._written_keys():
            written.setdefault(collection, set()).update(keys)
        return written

    def _written_keys(self) -> Iterator[tuple[int, Sequence[str]]]:
        for staged in self.staged:
            yield staged.collection.id, staged.writes.keys
        for collection, versions in self._last_buffered().items():
            yield collection.id, [version.key for version in versions]

    def _last_buffered(self) -> dict[Collection, list[Document]]:
        """The versions from `mutate` that nothing has replaced or withdrawn."""
        last: dict[Collection, list[Document]] = {}
        for step in self._log:
            if isinstance(step, _Buffered):
                own = self._own_versions()[step.collection.id]
                if versions := [it for key, it in step.versions.items() if it and own.get(key) is it]:
                    last.setdefault(step.collection, []).extend(versions)
        return last

    def _own_versions(self) -> dict[int, dict[str, Document]]:
        """Made only on demand, so that a blind batch never leaves its columns."""
        for step in self._log[self._overlaid :]:
            own = self._overlay.setdefault(step.collection.id, {})
            if isinstance(step, Staged):
                own.update(zip(step.writes.keys, step.writes.documents(), strict=True))
                continue
            for key, version in step.versions.items():
                if version is None:
                    own.pop(key, None)
                else:
                    own[key] = version
        self._overlaid = len(self._log)
        return self._overlay

    async def _versions(
        self, collection: Collection, keys: Sequence[str], max_bytes: float = math.inf
    ) -> dict[str, Document]:
        own = self._own_versions().get(collection.id, {})
        if all(key in own for key in keys):
            return {key: own[key] for key in keys}
        if collection.is_view and self._catch_up_view:
            await self._catch_up_view(collection)
        with _collections_present():
            return await self._store.read(
                lambda reader: self._versions_by(partial(_read_at_most, max_bytes, reader), collection, keys),
                on_loop=len(keys) == 1,
            )

    def _versions_by(
        self, read: ReadKeys, collection: Collection, keys: Sequence[str]
    ) -> dict[str, Document]:
        own = self._own_versions().get(collection.id, {})
        found = {key: own[key] for key in keys if key in own}
        if wanted := [key for key in keys if key not in own]:
            stored = read(collection.id, wanted)
            seqs = {key: version.seq for key, version in stored.items()}
            self.reads.note_keys(collection.id, dict.fromkeys(wanted, 0) | seqs)
            found |= stored
        return found

    def _pipelines_of(self, collection: Collection) -> Pipelines | None:
        return self._pipelines if self._pipelines and self._pipelines.apply_to(collection) else None

    def _keep(self, collection: Collection, changeset: Changeset) -> list[Outcome]:
        first_cas = self._store.clock.reserve_cas(len(changeset.changed))
        for cas, version in enumerate(changeset.changed.values(), first_cas):
            version.cas = cas
        self._log.append(_Buffered(collection, dict(changeset.changed)))
        return list(changeset.outcomes.values())


@contextmanager
def _collections_present() -> Iterator[None]:
    try:
        yield
    except CollectionGone:
        raise CollectionDropped from None


def _read_at_most(max_bytes: float, reader: Reader, collection: int, keys: list[str]) -> dict[str, Document]:
    if math.isinf(max_bytes):
        return reader.get(collection, keys)
    found: dict[str, Document] = {}
    size = 0
    for page in reader.fetch(collection, keys):
        documents = page.documents
        if (size := size + sum(len(document.body) for document in documents)) > max_bytes:
            raise TooLarge(f"One request may read {max_bytes / 2**20:g} MiB of documents")
        found.update(zip(page.keys, documents, strict=True))
    return found
