"""A store as the server holds it: running reads and transactions, and hearing of commits."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from tidemill.store.clock import Clock
from tidemill.store.interface import Claims, Reader, StoreUnavailable, Topic, Transaction, partition_of
from tidemill.store.leases import Leases, Node
from tidemill.store.shortcut import Shortcut
from tidemill.tuning import READER_THREADS

T = TypeVar("T")
# Reads definitions on a thread, and returns the step that puts them to use on the event loop.
Mirror = Callable[[Reader], Callable[[], None]]

CONTENDED_SECONDS = 0.25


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

    def backup_snapshot(self) -> AbstractContextManager[Reader]:
        """A snapshot of one instant, even where the store is spread over several servers."""
        return self.snapshot()

    @abstractmethod
    def _short_snapshot(self) -> AbstractContextManager[Reader]:
        """For `read`, which must not queue behind long readers."""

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
            with self._short_snapshot() as reader:
                return work(reader)

        if on_loop and self.shortcut.is_open:
            with self.shortcut:
                return run()
        return await asyncio.get_running_loop().run_in_executor(self._reader_threads, run)

    def partition_of(self, key: str) -> int:
        return partition_of(key, self.partitions)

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
