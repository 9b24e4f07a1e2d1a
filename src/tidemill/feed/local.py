"""Local followers: each keeps a copy of one collection, and its checkpoint, in a folder of this node.

Nothing in the store knows of them, so a folder can be deleted at any time. In return a follower must itself
notice that its files no longer fit the store, and then it starts again from nothing.
"""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import le
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from tidemill.store import WHOLE, WITHOUT_BODIES, CollectionGone, Page, Parts, Reader, Store, StoreUnavailable

log = logging.getLogger(__name__)

# A commit takes at most about this much, so that a long build keeps its progress and no snapshot for long.
COMMIT_CHANGES = 500_000
COMMIT_BYTES = 96 << 20
# Tombstones are kept for several times this long, so a copy that was current so recently has missed none.
TRUSTED_SECONDS = 60
PAGE_ROWS = 2048
WITNESSES = 32
_LOCK_CHECK_SECONDS = 0.05

Check = Callable[[], None]
"""Called now and then during long work. It raises to give up."""


def pages_between(
    reader: Reader,
    collection: int,
    seqs: list[int],
    heads: list[int],
    parts: Parts,
    rows: Callable[[], int] = lambda: PAGE_ROWS,
) -> Iterator[tuple[int, Page]]:
    """The changes after a seq in each partition, up to the reader's heads, with their partitions."""
    for partition, (seq, head) in enumerate(zip(seqs, heads, strict=True)):
        while seq < head:
            if not (page := reader.changes(collection, partition, seq, min(head - seq, rows()), parts)):
                break
            yield partition, page
            seq = page.last_seq


class LocalCopy(Protocol):
    """What a local follower keeps. Calls block, and come from one thread at a time."""

    def load(self) -> bytes | None:
        """The checkpoint of the last commit, or None if there was none. Raises if files are damaged."""

    def add(self, partition: int, page: Page) -> None:
        """Latest versions, tombstones too. No key comes twice between two commits."""

    def commit(self, checkpoint: bytes) -> None:
        """Keep all that was added, atomically with the checkpoint."""

    def count(self) -> int:
        """How many committed documents it has."""

    def close(self) -> None:
        """After it, nothing writes to the folder."""


class Redefined(Exception):
    """Nothing is wrong with the files, but others are wanted."""


class LocalCheckpoint(msgspec.Struct, frozen=True):
    version: str
    followed: list[int]
    seen: list[int]
    """The heads of the last snapshot that was read. Versions replaced by then may have been skipped."""
    witnesses: list[dict[str, int]]
    """The keys and CAS of the last few versions of each partition. A swapped or restored store has others."""

    @staticmethod
    def decode(text: bytes) -> "LocalCheckpoint":
        return msgspec.json.decode(text, type=LocalCheckpoint)


C = TypeVar("C", bound=LocalCopy)


class LocalFollower(Generic[C]):
    """Any thread may use it."""

    def __init__(
        self, store: Store, collection: int, folder: Path, make: Callable[[Path], C], version: str
    ) -> None:
        self.collection, self.folder, self.version = collection, folder, version
        self.copy: C | None = None
        self.last_used = store.clock.now()
        self.rebuilds = 0
        self._store, self._make = store, make
        start = [0] * store.partitions
        self._checkpoint = self._beginning = LocalCheckpoint(version, start, start, [{}] * store.partitions)
        self._trusted_until = 0.0
        self._exact_at: LocalCheckpoint | None = None  # the last at which the copy was known to be whole
        self._lock = threading.RLock()
        self._is_closed = self._is_inexact = False

    @property
    def followed(self) -> list[int]:
        return self._checkpoint.followed

    @property
    def is_trusted(self) -> bool:
        """Whether the changes after `followed` are sure to be all that the copy lacks."""
        return self._store.clock.now() < self._trusted_until

    @contextmanager
    def paused(self, check: Check = lambda: None) -> Iterator[None]:
        """No other thread changes the copy during the block."""
        while not self._lock.acquire(timeout=_LOCK_CHECK_SECONDS):
            check()
        try:
            yield
        finally:
            self._lock.release()

    def backlog(self, reader: Reader, check: Check = lambda: None) -> int:
        """At most this many changes are waiting."""
        if self.copy is None:
            with self.paused(check):
                self._opened()
        return max(sum(reader.heads(self.collection)) - sum(self.followed), 0)

    def catch_up(self, reader: Reader, check: Check = lambda: None) -> C:
        """Bring the copy up to the reader's snapshot, unless it is beyond that already."""
        heads = reader.heads(self.collection)
        with self.paused(check):
            while True:
                copy = self._opened()
                if (self.is_trusted or self._exact_at is self._checkpoint) and all(
                    map(le, heads, self.followed)
                ):
                    return copy
                is_recent = all(map(le, self._checkpoint.seen, heads))
                if self._advance(reader, check) if is_recent else self.step(check):
                    return copy

    def step(self, check: Check) -> bool:
        """Make one commit towards the present, and say whether the copy has reached it."""
        while True:
            # Those who wait for the lock may hold all the snapshots that the store has. So it is not held
            # while waiting for a snapshot, and no snapshot is held for long while waiting for it.
            with self.paused(check):
                self._opened()
                started_from = self._checkpoint
            started = self._store.clock.now()
            with self._store.snapshot() as reader:
                heads = reader.heads(self.collection)
                if not self._lock.acquire(timeout=_LOCK_CHECK_SECONDS):
                    continue
                try:
                    if started_from == self._checkpoint or all(map(le, self._checkpoint.seen, heads)):
                        if is_current := self._advance(reader, check):
                            self._trusted_until = started + TRUSTED_SECONDS
                        return is_current
                finally:
                    self._lock.release()

    def discard(self) -> None:
        """Delete the copy. It is built again."""
        with self._lock:
            self._close_copy()
            self._checkpoint, self._trusted_until = self._beginning, 0
            self._exact_at = None
            self.rebuilds += 1
            shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._close_copy()

    def _close_copy(self) -> None:
        copy, self.copy = self.copy, None
        if copy is not None:
            with suppress(Exception):  # It may be closed because it is broken.
                copy.close()

    def _opened(self) -> C:
        if self._is_closed:
            raise CollectionGone("The collection's local copy was closed")
        if self.copy is None and self.folder.exists():
            with self._store.snapshot() as reader:
                try:
                    self._resume(reader)
                except Exception as error:
                    level = logging.INFO if isinstance(error, Redefined) else logging.WARNING
                    log.log(level, "Rebuilding %s: %s", self.folder, error)
                    self.discard()
        if self.copy is None:
            self.folder.mkdir(parents=True)
            self.copy = self._make(self.folder)
            self.copy.load()
        return self.copy

    def _resume(self, reader: Reader) -> None:
        with ExitStack() as unless_it_fits:
            copy = self._make(self.folder)
            unless_it_fits.callback(copy.close)
            checkpoint = LocalCheckpoint.decode(text) if (text := copy.load()) else self._beginning
            if checkpoint.version != self.version:
                raise Redefined("it was made for another definition")
            if not self._is_same_history(reader, checkpoint):
                raise ValueError("the store's history may not be the one that it followed")
            unless_it_fits.pop_all()
        self._checkpoint, self.copy = checkpoint, copy

    def _is_same_history(self, reader: Reader, checkpoint: LocalCheckpoint) -> bool:
        """Some witnesses must remain, with no stranger among them, and the rest have been replaced since."""
        if not all(map(le, checkpoint.seen, reader.heads(self.collection))):
            return False
        for partition, seq in enumerate(checkpoint.followed):
            known, stored = checkpoint.witnesses[partition], self._witnesses(reader, partition, seq)
            if seq and not (stored and stored.items() <= known.items()):
                return False
            replaced = reader.get(self.collection, list(known.keys() - stored.keys()), WITHOUT_BODIES)
            if any(version.seq <= seq for version in replaced.values()):
                return False
        return True

    def _witnesses(self, reader: Reader, partition: int, seq: int) -> dict[str, int]:
        page = reader.changes(self.collection, partition, max(seq - WITNESSES, 0), WITNESSES, WITHOUT_BODIES)
        return {version.key: version.cas for version in page.documents if version.seq <= seq} if page else {}

    def _advance(self, reader: Reader, check: Check) -> bool:
        copy, heads = self._opened(), reader.heads(self.collection)
        followed, changes, size = list(self.followed), 0, 0
        try:
            for partition, page in pages_between(reader, self.collection, self.followed, heads, WHOLE):
                check()
                with self._discarding_on_failure():
                    copy.add(partition, page)
                followed[partition] = page.last_seq
                changes, size = changes + len(page), size + len(page.body_column)
                if changes >= COMMIT_CHANGES or size >= COMMIT_BYTES:
                    return False
            followed = heads
        finally:
            if self.copy is copy and followed != self.followed:
                self._commit(copy, reader, followed, heads)
        # A copy has every document and perhaps deleted ones too, so it is exact if the counts agree.
        was_inexact = self._is_inexact
        self._is_inexact = not self.is_trusted and copy.count() != reader.count(self.collection, 0)
        if self._is_inexact:
            log.warning("Rebuilding %s: it has missed deletions", self.folder)
            self.discard()
            if was_inexact:
                raise StoreUnavailable("Documents were deleted faster than the collection could be copied")
        else:
            self._exact_at = self._checkpoint
        return not self._is_inexact

    def _commit(self, copy: C, reader: Reader, followed: list[int], heads: list[int]) -> None:
        with self._discarding_on_failure():
            witnesses = list(self._checkpoint.witnesses)
            for partition, seq in enumerate(followed):
                if seq != self.followed[partition]:
                    witnesses[partition] = self._witnesses(reader, partition, seq)
            checkpoint = LocalCheckpoint(self.version, followed, heads, witnesses)
            copy.commit(msgspec.json.encode(checkpoint))
        self._checkpoint = checkpoint

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.discard()
            raise
