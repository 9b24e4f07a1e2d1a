"""A node's local followers of one kind: keeping them current, and their folders within a budget."""

import asyncio
import fcntl
import logging
import os
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Generic

from tidemill.feed.local import TRUSTED_SECONDS, C, Check, LocalFollower
from tidemill.store import CollectionGone, Store, StoreUnavailable

log = logging.getLogger(__name__)

THREADS = 2
GATHER_SECONDS = 1.0
GATHER_CHECKS = 8
GATHERED_CHANGES = 10_000  # are worth a commit at once
LONGEST_BACKOFF_SECONDS = 3600
TIDY_SECONDS = 30
UNUSED_SECONDS = 7 * 24 * 3600


class LocalFollowers(Generic[C]):
    """A copy's folder is SLOT/COLLECTION-NAME. Nodes that share a data folder each lock a slot of their own.

    Any thread may use it, while someone keeps `run` going. `give_way` is called between pages.
    """

    def __init__(self, store: Store, folder: Path, budget_bytes: int, give_way: Check = lambda: None) -> None:
        self.bytes_on_disk = 0
        self._store, self._root, self._budget_bytes, self._give_way = store, folder, budget_bytes, give_way
        self._followers: dict[str, LocalFollower[C]] = {}
        self._slot: Path | None = None
        self._lock, self._resources = threading.RLock(), ExitStack()
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._threads = ThreadPoolExecutor(THREADS, "tidemill-local")
        self._tidying = threading.Lock()
        self._is_stopping = False

    @property
    def folder(self) -> Path:
        """This node's slot."""
        return self._slot or self._take_slot()

    def _take_slot(self) -> Path:
        with self._lock:
            numbers = count()
            while self._slot is None:
                self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
                slot = self._root / str(next(numbers))
                lock = self._resources.enter_context(slot.with_suffix(".lock").open("w"))
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._slot = slot
            return self._slot

    def all(self) -> list[LocalFollower[C]]:
        return list(self._followers.values())

    def folder_of(self, collection: int, name: str) -> Path:
        return self.folder / _key(collection, name)

    def has(self, collection: int, name: str = "") -> bool:
        key = _key(collection, name)
        with suppress(OSError):
            return key in self._followers or (self._root.exists() and (self.folder / key).exists())
        return False

    def of(
        self, collection: int, make: Callable[[Path], C], name: str = "", version: str = ""
    ) -> LocalFollower[C]:
        """It starts at the first call, and from nothing when the version changes. `name` names a folder."""
        key = _key(collection, name)
        with self._lock:
            follower = self._followers.get(key)
            if follower is None or follower.version != version:
                if follower is not None:
                    follower.close()
                follower = LocalFollower(self._store, collection, self.folder / key, make, version)
                self._followers[key] = follower
                self._loop.call_soon_threadsafe(self._changed.set)
        follower.last_used = self._store.clock.now()
        return follower

    async def run(self) -> None:
        running: dict[LocalFollower[C], asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._changed.clear()
                    for follower in running.keys() - self.all():
                        running.pop(follower).cancel()
                    for follower in self.all() - running.keys():
                        running[follower] = tasks.create_task(self._follow(follower))
                    with suppress(OSError, StoreUnavailable):  # The next round tries again.
                        await asyncio.to_thread(self.tidy)
                    await self._store.clock.wait(self._changed, self._store.clock.now() + TIDY_SECONDS)
        finally:
            self._is_stopping = True
            await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for follower in self.all():
            follower.close()
        self._resources.close()

    def _check(self) -> None:
        if self._is_stopping:
            raise CancelledError
        self._give_way()

    async def _follow(self, follower: LocalFollower[C]) -> None:
        clock, pause = self._store.clock, GATHER_SECONDS
        with self._store.watch([follower.collection]) as written:
            while True:
                written.clear()
                try:
                    while not await self._loop.run_in_executor(self._threads, follower.step, self._check):
                        pass
                except CollectionGone:
                    self._changed.set()
                    return
                except Exception as error:
                    log.error("%s is retrying after: %s", follower.folder, error)
                    pause = min(pause * 4, LONGEST_BACKOFF_SECONDS)
                    await asyncio.sleep(pause)
                else:
                    pause = GATHER_SECONDS
                    await clock.wait(written, clock.now() + TRUSTED_SECONDS / 2)
                    await self._gather(follower)

    async def _gather(self, follower: LocalFollower[C]) -> None:
        """Lets changes collect, so that a trickle of them makes few commits."""
        with suppress(CollectionGone, StoreUnavailable):  # The next step meets it too.
            for _ in range(GATHER_CHECKS):
                heads = await self._store.read(lambda reader: reader.heads(follower.collection))
                if sum(heads) - sum(follower.followed) >= GATHERED_CHANGES:
                    return
                await asyncio.sleep(GATHER_SECONDS / GATHER_CHECKS)

    def tidy(self) -> None:
        """Delete the copies of dropped collections, unused ones, and the least recently used over budget."""
        if self._root.exists():
            with self._tidying:
                self._tidy()

    def _tidy(self) -> None:
        last_used = {folder: folder.stat().st_mtime for folder in self.folder.glob("[0-9]*-*")}
        for follower in self.all():
            last_used[follower.folder] = follower.last_used
            with suppress(FileNotFoundError):
                os.utime(follower.folder, (follower.last_used, follower.last_used))  # for after a restart
        kept = 0
        for folder in sorted(last_used, key=last_used.__getitem__, reverse=True):
            size = _size_of(folder)
            is_unused = last_used[folder] < self._store.clock.now() - UNUSED_SECONDS
            is_too_much = kept and kept + size > self._budget_bytes
            is_dropped = not self._exists(int(folder.name.partition("-")[0]))
            if is_dropped and (dropped := self._followers.get(folder.name)):
                dropped.close()  # It may wait for a merge, so not under the lock that every search takes.
            if is_unused or is_too_much or is_dropped:
                self._remove(folder)
            else:
                kept += size
        self.bytes_on_disk = kept

    def _exists(self, collection: int) -> bool:
        try:
            with self._store.snapshot() as reader:
                reader.heads(collection)
        except CollectionGone:
            return False
        return True

    def _remove(self, folder: Path) -> None:
        with self._lock:
            if follower := self._followers.pop(folder.name, None):
                follower.close()
                self._loop.call_soon_threadsafe(self._changed.set)
            shutil.rmtree(folder, ignore_errors=True)


def _key(collection: int, name: str) -> str:
    return f"{collection}-{name}"


def _size_of(folder: Path) -> int:
    """Files come and go while a copy is written or merged."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size
