"""What every store offers. Nothing above this package knows SQL.

A *collection*, named by an integer, holds the latest version of each key. Each of its partitions is also
a feed: versions in the order of their commits. A *space*, named by a string, holds entries sorted by their
key's bytes; it exists once something is put in it. Readers and transactions block, so they run on threads.
"""

import asyncio
import time
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from tidemill.store.clock import Clock
from tidemill.store.leases import Lease, Leases, Node
from tidemill.store.records import WHOLE, Document, Page, Parts, Writes
from tidemill.store.shortcut import Shortcut
from tidemill.tuning import READER_THREADS

T = TypeVar("T")
Entry = tuple[bytes, bytes]
Topic = int | str  # a collection or a space
# Reads definitions on a thread, and returns the step that puts them to use on the event loop.
Mirror = Callable[["Reader"], Callable[[], None]]

FORMAT_VERSION = 1
PAGE_ROWS = 5000
PAGE_BYTES = 4 << 20  # a page is larger only when one row is
SEQ_BITS = 48  # the *position* of a version is `partition << SEQ_BITS | seq`
CONTENDED_SECONDS = 0.25
BULK_KEYS = 512
DEFINITIONS_PREFIX = "registry/"  # of the spaces that nodes mirror


class StoreError(Exception):
    """The store cannot be opened or used, for the reason in the message."""


class StoreUnavailable(StoreError):
    """A passing failure, such as a full disk. The caller may try again."""


class OutcomeUnknown(StoreUnavailable):
    """The store was lost during a commit, which may have taken effect. Clients must not repeat it blindly."""


class LeaseLost(StoreError):
    """The lease that a transaction claimed has passed to another node."""


class CollectionGone(StoreError):
    """The collection was dropped or flushed while it was in use."""


@dataclass
class Claims:
    """What a transaction needs to itself. A store with many writers locks these before the work starts."""

    # The keys that it writes or depends on, by collection; None claims the whole collection.
    documents: Mapping[int, Collection[str] | None] = field(default_factory=dict)
    # Names that guard entries: transactions that share a name run one after the other.
    names: Collection[str] = ()
    # It runs with no other beside it and this node's mirrors current, and returns once all nodes' are.
    exclusive: bool = False
    # It commits only if this node still has the lease.
    lease: Lease | None = None

    @property
    def is_small(self) -> bool:
        """Whether it is an application's write that a large background commit would hold up unduly."""
        return not self.exclusive and sum(len(keys or ()) for keys in self.documents.values()) < BULK_KEYS


class Reader(ABC):
    """One consistent state of the store. Documents come back as stored, tombstones and expired ones too."""

    @abstractmethod
    def heads(self, collection: int) -> list[int]:
        """The newest seq of each partition."""

    @abstractmethod
    def changes(
        self,
        collection: int,
        partition: int,
        after: int,
        limit: int,
        skip_origin: int = 0,
        parts: Parts = WHOLE,
    ) -> Page:
        """The next versions in a feed, always with their seqs. Only an empty page is the end."""

    @abstractmethod
    def fetch(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> Iterator[Page]:
        """The stored versions of those keys that have one, in no set order."""

    @abstractmethod
    def versions(
        self, collection: int, now: float, positions: Sequence[int], parts: Parts = WHOLE
    ) -> Iterator[Page]:
        """The live documents at those feed positions, in the order asked. Replaced ones are left out."""

    @abstractmethod
    def scan(self, collection: int, now: float, parts: Parts = WHOLE) -> Iterator[Page]:
        """Every live document in no set order."""

    @abstractmethod
    def key_range(
        self, collection: int, now: float, start: str, stop: str | None, limit: int, parts: Parts = WHOLE
    ) -> Page:
        """The first live documents with start <= key < stop, in byte order. Only an empty page is the end."""

    @abstractmethod
    def count(self, collection: int, now: float) -> int:
        """The number of live documents."""

    @abstractmethod
    def expiring(self, collection: int, limit: int) -> list[tuple[int, str]]:
        """The soonest expiry times, with their keys."""

    @abstractmethod
    def get_entries(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    @abstractmethod
    def entry_page(
        self, space: str, start: bytes, stop: bytes | None, limit: int, *, reverse: bool = False
    ) -> list[Entry]:
        """The first or last entries with start <= key < stop. Only an empty page is the end."""

    @abstractmethod
    def count_entries(self, space: str, start: bytes = b"", stop: bytes | None = None) -> int: ...

    @abstractmethod
    def spaces(self) -> list[str]: ...

    def get(self, collection: int, keys: Sequence[str], parts: Parts = WHOLE) -> dict[str, Document]:
        found: dict[str, Document] = {}
        for page in self.fetch(collection, keys, parts):
            found.update(zip(page.keys, page.documents, strict=True))
        return found

    def get_entry(self, space: str, key: bytes) -> bytes | None:
        return self.get_entries(space, [key]).get(key)

    def entries(
        self, space: str, start: bytes = b"", stop: bytes | None = None, *, reverse: bool = False
    ) -> Iterator[Entry]:
        """Stream a range. Pages start small, so that a caller who wants a few pays for a few."""
        limit = 16
        while page := self.entry_page(space, start, stop, limit, reverse=reverse):
            yield from page
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)
            limit = min(limit * 8, PAGE_ROWS)


class Transaction(Reader):
    """A reader that also writes, and reads what it wrote."""

    touched: set[Topic]

    @abstractmethod
    def create_collection(self, collection: int) -> None: ...

    @abstractmethod
    def drop_collection(self, collection: int) -> None: ...

    @abstractmethod
    def put_documents(self, collection: int, writes: Writes, seqs: Sequence[int] = ()) -> Sequence[int]:
        """Store the versions at the end of their feeds, and return their seqs.

        Only a restore gives the seqs, which are unused and within the heads that it has set.
        """

    @abstractmethod
    def set_heads(self, collection: int, heads: Sequence[int]) -> None:
        """For a restore: make a new collection's feeds go on from these seqs."""

    @abstractmethod
    def purge_tombstones(
        self, collection: int, partition: int, up_to: int, below_cas: int, limit: int
    ) -> int:
        """Forget tombstones with seq <= up_to and cas < below_cas, and return how many."""

    @abstractmethod
    def put_entries(self, space: str, entries: Iterable[Entry], *, bulky: bool = False) -> None:
        """`bulky` says that the space will hold values of kilobytes, even if these are small."""

    @abstractmethod
    def delete_entries(self, space: str, keys: Sequence[bytes]) -> int:
        """Returns how many there were."""

    @abstractmethod
    def delete_range(self, space: str, start: bytes, stop: bytes | None) -> None: ...

    @abstractmethod
    def drop_space(self, space: str) -> None: ...


class Store(ABC):
    name: str
    partitions: int
    is_local: bool  # whether this node alone uses it, with no network in between

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.leases = Leases()
        self.shortcut = Shortcut(exists=self.is_local)
        self.mirrors: list[Mirror] = []  # run whenever another node has changed definitions
        # Told how many seconds each transaction took, or None if the store could not take it.
        self.on_transaction: Callable[[float | None], None] = lambda _: None
        self._last_foreground = 0.0
        self._watchers: defaultdict[Topic, set[asyncio.Event]] = defaultdict(set)
        self._reader_threads = ThreadPoolExecutor(READER_THREADS, "tidemill-read")

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Reader]:
        """A reader for a thread of the caller's own. Keep it briefly: it holds back reclaiming of space."""

    @abstractmethod
    async def _transact(self, claims: Claims, work: Callable[[Transaction], T], background: bool) -> T: ...

    @abstractmethod
    async def advertise(self, port: int) -> None:
        """Say which management port this node has bound."""

    @abstractmethod
    async def nodes(self) -> list[Node]:
        """The servers that share the store."""

    async def transact(
        self, claims: Claims, work: Callable[[Transaction], T], *, background: bool = False
    ) -> T:
        """Run `work` atomically, and return once it is on disk. If it raises, nothing is written.

        Work must be quick, since other writes wait for it. Background work gives way to the rest.
        """
        started = time.monotonic()
        if not background and claims.is_small:
            self._last_foreground = started
        try:
            result = await self._transact(claims, work, background)
        except StoreUnavailable:
            self.on_transaction(None)
            raise
        self.on_transaction(time.monotonic() - started)
        return result

    @property
    def contended(self) -> bool:
        """Whether small writes came just now, so that background work should come in small pieces."""
        return time.monotonic() - self._last_foreground < CONTENDED_SECONDS

    async def close(self) -> None:
        await asyncio.to_thread(self._reader_threads.shutdown)

    async def read(self, work: Callable[[Reader], T], *, on_loop: bool = False) -> T:
        """Run a short read off the event loop. One of a few rows may ask to stay `on_loop`."""

        def run() -> T:
            with self.snapshot() as reader:
                return work(reader)

        if on_loop and self.shortcut.is_open:
            with self.shortcut:
                return run()
        return await asyncio.get_running_loop().run_in_executor(self._reader_threads, run)

    def partition_of(self, key: str) -> int:
        return ((zlib.crc32(key.encode()) >> 16) & 0x7FFF) % self.partitions

    @contextmanager
    def watch(self, topics: Iterable[Topic], event: asyncio.Event | None = None) -> Iterator[asyncio.Event]:
        """An event that is set after each commit to the topics. Clear it before reading.

        It can be set with no commit, and is set a moment late for a commit by another node.
        """
        event, topics = event or asyncio.Event(), set(topics)
        for topic in topics:
            self._watchers[topic].add(event)
        try:
            yield event
        finally:
            for topic in topics:
                self._watchers[topic].discard(event)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def announce(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for event in self._watchers.get(topic, ()):
                event.set()
