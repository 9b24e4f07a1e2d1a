"""The threads that statements run on."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class QueryThreads(Executor):
    """Work goes to one and the same thread whenever that is free.

    A pool's idle threads take turns, so once it has grown, each statement would start with cold memory.
    """

    def __init__(self, count: int) -> None:
        self._first = ThreadPoolExecutor(1, "tidemill-query-first")
        self._others = ThreadPoolExecutor(count - 1, "tidemill-query")
        self._first_is_taken = threading.Lock()

    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        if not self._first_is_taken.acquire(blocking=False):
            return self._others.submit(work, *arguments, **named)
        future = self._first.submit(work, *arguments, **named)
        future.add_done_callback(lambda _: self._first_is_taken.release())
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in (self._first, self._others):
            pool.shutdown(wait, cancel_futures=cancel_futures)
