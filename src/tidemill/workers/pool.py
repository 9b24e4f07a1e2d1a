"""A few workers that run the same code, started when first needed and replaced when they die."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from tidemill.workers.process import WorkerProcess

T = TypeVar("T")
W = TypeVar("W", bound=WorkerProcess)

IDLE_SECONDS = 60
SLOW_JOB_SECONDS = 0.3


class WorkerPool(Generic[W]):
    """Runs `size` jobs at a time, not counting up to `overflow` slow ones, which then hold up no others.

    Workers that have been idle for a while are stopped, all but `keep` of them (by default `size`).
    """

    def __init__(
        self, size: int, start: Callable[[], Awaitable[W]], *, overflow: int = 0, keep: int | None = None
    ) -> None:
        self._start, self._overflow = start, overflow
        self._keep = size if keep is None else keep
        self._slots = asyncio.Semaphore(size)
        self._idle: list[W] = []  # a stack, so that spare workers stay at its bottom
        self._busy: set[W] = set()
        self._slow: set[W] = set()  # the busy ones that have given their slot back
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stopping_idle: asyncio.Task[None] | None = None

    @property
    def workers(self) -> list[W]:
        return [*self._idle, *self._busy]

    async def run(self, work: Callable[[W], Awaitable[T]]) -> T:
        """Callers get workers in the order they came. If one is cancelled, its work still runs to the end."""
        await self._slots.acquire()
        return await asyncio.shield(self._spawn(self._run(work)))

    async def _run(self, work: Callable[[W], Awaitable[T]]) -> T:
        try:
            while self._idle and not self._idle[-1].alive:
                await self._idle.pop().close()
            worker = self._idle.pop() if self._idle else await self._start()
        except BaseException:
            self._slots.release()
            raise
        self._busy.add(worker)
        watching = self._spawn(self._free_slot_when_slow(worker)) if self._overflow else None
        try:
            return await work(worker)
        finally:
            if watching:
                watching.cancel()
            self._release(worker)

    async def _free_slot_when_slow(self, worker: W) -> None:
        while time.monotonic() - worker.last_used < SLOW_JOB_SECONDS or len(self._slow) >= self._overflow:  # noqa: ASYNC110
            await asyncio.sleep(SLOW_JOB_SECONDS / 2)
        self._slow.add(worker)
        self._slots.release()

    def _release(self, worker: W) -> None:
        if worker in self._slow:
            self._slow.remove(worker)
        else:
            self._slots.release()
        self._busy.remove(worker)
        worker.last_used = time.monotonic()
        self._idle.append(worker)
        if len(self._idle) > self._keep and (self._stopping_idle is None or self._stopping_idle.done()):
            self._stopping_idle = self._spawn(self._stop_idle())

    async def _stop_idle(self) -> None:
        while len(self._idle) > self._keep:
            if (left := self._idle[0].last_used + IDLE_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._idle.pop(0).close()

    def _spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may have left

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        while self._idle:
            await self._idle.pop().close()
