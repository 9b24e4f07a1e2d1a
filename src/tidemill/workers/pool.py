"""A few workers that run the same code, started when first needed and replaced when they die."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from tidemill import tuning
from tidemill.workers.process import WorkerProcess

T = TypeVar("T")
W = TypeVar("W", bound=WorkerProcess)

SLOW_JOB_SECONDS = 0.3
# A pool that needs a new worker this soon after its last job is in demand, and keeps it for as long.
IN_DEMAND_SECONDS = 5
# A start takes far longer than most jobs. With few at a time, a change for many functions needs few workers.
CONCURRENT_STARTS = 4 if (os.cpu_count() or 1) > 2 else 2


class _Shared:
    """What the pools of one server have in common."""

    def __init__(self) -> None:
        self.starts = asyncio.Semaphore(CONCURRENT_STARTS)
        self.idle: dict[WorkerProcess, Callable[[], None]] = {}  # oldest first, with the way to stop each


_SHARED = WeakKeyDictionary[asyncio.AbstractEventLoop, _Shared]()


class WorkerPool(Generic[W]):
    """Runs `size` jobs at a time, not counting up to `overflow` slow ones, which then hold up no others.

    Workers that have been idle for a while are stopped, all but `keep` of them. Pools that keep none also
    share a limit on idle workers, so that memory follows the work and not the number of pools.
    """

    def __init__(
        self, size: int, start: Callable[[], Awaitable[W]], *, overflow: int = 0, keep: int = 0
    ) -> None:
        self._start, self._overflow = start, overflow
        self._keep = keep
        self._shared = _SHARED.setdefault(asyncio.get_running_loop(), _Shared())
        self._last_job = self._in_demand_until = -math.inf
        self._slots = asyncio.Semaphore(size)
        self._idle: list[W] = []  # a stack, so that spare workers stay at its bottom
        self._busy: set[W] = set()
        self._slow: set[W] = set()  # the busy ones that have given their slot back
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stopping_idle: asyncio.Task[None] | None = None
        self._warming: asyncio.Task[None] | None = None

    @property
    def workers(self) -> list[W]:
        return [*self._idle, *self._busy]

    async def run(self, work: Callable[[W], Awaitable[T]]) -> T:
        """Callers get workers in the order they came. If one is cancelled, its work still runs to the end."""
        await self._slots.acquire()
        return await asyncio.shield(self._spawn(self._run(work)))

    def warm_up(self) -> None:
        """Have a worker ready for a job that is about to come. That job will meet any failure to start."""
        if not self._busy and (self._warming is None or self._warming.done()):
            self._warming = self._spawn(self.run(lambda _: asyncio.sleep(0)))

    async def _run(self, work: Callable[[W], Awaitable[T]]) -> T:
        try:
            while self._idle and not self._idle[-1].alive:
                await self._take(self._idle[-1]).close()
            worker = self._take(self._idle[-1]) if self._idle else await self._new_worker()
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

    def _take(self, worker: W) -> W:
        self._idle.remove(worker)
        self._shared.idle.pop(worker, None)
        return worker

    async def _new_worker(self) -> W:
        is_in_demand = time.monotonic() - self._last_job < IN_DEMAND_SECONDS
        async with self._shared.starts:
            worker = await self._start()
        if is_in_demand:
            self._in_demand_until = time.monotonic() + IN_DEMAND_SECONDS
        return worker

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
        worker.last_used = self._last_job = time.monotonic()
        self._idle.append(worker)
        if self._last_job < self._in_demand_until:
            self._in_demand_until = self._last_job + IN_DEMAND_SECONDS
        else:
            self._offer(worker)
        if len(self._idle) > self._keep and (self._stopping_idle is None or self._stopping_idle.done()):
            self._stopping_idle = self._spawn(self._stop_idle())

    def _offer(self, worker: W) -> None:
        """Count an idle worker toward the shared limit, which stops the one that has been idle longest."""
        if not self._keep:
            idle = self._shared.idle
            idle.setdefault(worker, partial(self._stop, worker))
            if len(idle) > tuning.IDLE_WORKERS:
                next(iter(idle.values()))()

    def _stop(self, worker: W) -> None:
        self._take(worker).kill()
        self._spawn(worker.close())

    async def _stop_idle(self) -> None:
        while len(self._idle) > self._keep:
            if (left := self._idle[0].last_used + tuning.WORKER_IDLE_SECONDS - time.monotonic()) <= 0:
                self._stop(self._idle[0])
                continue
            await asyncio.sleep(min(left, IN_DEMAND_SECONDS))
            if time.monotonic() >= self._in_demand_until:
                for worker in list(self._idle):
                    if worker in self._idle:  # an offer may have stopped it
                        self._offer(worker)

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
            await self._take(self._idle[-1]).close()
