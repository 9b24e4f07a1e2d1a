"""A few workers that run the same code, started when first needed and replaced when they die."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tidemill.workers.worker import Worker

T = TypeVar("T")


class WorkerPool:
    def __init__(self, size: int, start: Callable[[], Awaitable[Worker]]) -> None:
        self._start = start
        self._turns = asyncio.Semaphore(size)
        self._idle: list[Worker] = []
        self._running: set[asyncio.Task[Any]] = set()

    async def run(self, work: Callable[[Worker], Awaitable[T]]) -> T:
        """Callers get workers in the order they came. If one is cancelled, its work still runs to the end."""
        await self._turns.acquire()
        task = asyncio.create_task(self._run(work))
        self._running.add(task)
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    async def _run(self, work: Callable[[Worker], Awaitable[T]]) -> T:
        while self._idle and not self._idle[-1].alive:
            await self._idle.pop().close()
        worker = self._idle.pop() if self._idle else await self._start()
        try:
            return await work(worker)
        finally:
            self._idle.append(worker)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._turns.release()
        if not task.cancelled():
            task.exception()  # its caller may have left

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        while self._idle:
            await self._idle.pop().close()
