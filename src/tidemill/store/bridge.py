"""Running blocking work on a thread, from where it can call back into the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Executor, Future, wait
from typing import Any, TypeVar

CHECK_SECONDS = 0.05

T = TypeVar("T")


class Bridge:
    """For one piece of work."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop or asyncio.get_running_loop()
        self._started: set[Future[Any]] = set()
        self._cancelled = False

    async def run(self, threads: Executor, work: Callable[[], T]) -> T:
        """If this is cancelled, the work's calls on the bridge raise, and it is waited for."""
        running = self._loop.run_in_executor(threads, work)
        try:
            return await asyncio.shield(running)
        finally:
            self._cancelled = True
            for future in self._started.copy():
                future.cancel()
            if not running.done():
                await asyncio.gather(running, return_exceptions=True)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        if self._cancelled:
            coroutine.close()
            raise CancelledError
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self._started.add(future)
        future.add_done_callback(self._started.discard)
        if self._cancelled:
            future.cancel()
        return future

    def wait(self, coroutine: Coroutine[Any, Any, T], check: Callable[[], None] | None = None) -> T:
        """`check` may raise to give up. A commit takes none, since its outcome must be known."""
        future = self.start(coroutine)
        try:
            return result_of(future, check) if check else future.result()
        finally:
            future.cancel()


def result_of(future: Future[T], check: Callable[[], None]) -> T:
    while not wait([future], CHECK_SECONDS).done:
        check()
    return future.result()
