"""What `@db.on_change` declares."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

from tidemill.client.errors import ClientError

USUAL_BATCH_CHANGES = 5000
MAX_BATCH_CHANGES = 10_000
LONGEST_RETRY_SECONDS = 3600


class HandlerOptions(TypedDict, total=False):
    name: str
    """Its place and dead letters are kept under this. By default the function's own."""
    since: str
    """Where it begins at its first run: "start", "now" or a cursor."""
    filter: str | None
    """A SQL++ condition on `id`, `operation`, `document` and `previous`."""
    retries: int
    """How many more attempts a change gets before it becomes a dead letter."""
    retry_seconds: float
    """The pause before the first of them. It doubles each time."""
    timeout: float
    """After this many seconds in one call, other processes take over."""


@dataclass(frozen=True)
class Handler:
    function: Callable[[Any, Any], object]
    keyspace: str
    batch: int  # the most changes in one call, or 0 if it takes one and not a list
    name: str
    since: str = "start"
    filter: str | None = None
    retries: int = 0
    retry_seconds: float = 1
    timeout: float = 60

    def __post_init__(self) -> None:
        deferring = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(test(self.function) for test in deferring):
            raise TypeError(f"The handler {self.name} must be a plain function, without `async` or `yield`")
        try:
            inspect.signature(self.function).bind(None, None)
        except TypeError:
            raise TypeError(f"The handler {self.name} must take two arguments: the change and `tx`") from None
        if not 0 <= self.batch <= MAX_BATCH_CHANGES:
            raise ValueError(f"A batch may have 1 to {MAX_BATCH_CHANGES:,} changes")
        if min(self.retries, self.retry_seconds) < 0 or self.timeout <= 0:
            raise ValueError(
                "`retries` and `retry_seconds` cannot be negative, and `timeout` must be positive"
            )

    def retry_after(self, earlier_attempts: int) -> float | None:
        """The pause after a failure, or None if the change becomes a dead letter."""
        if earlier_attempts >= self.retries:
            return None
        return min(self.retry_seconds * 2.0 ** min(earlier_attempts, 64), LONGEST_RETRY_SECONDS)


def check_distinct(handlers: Iterable[Handler]) -> None:
    """Two of one name would share its changes, and each miss some."""
    for (keyspace, name), count in Counter((it.keyspace, it.name) for it in handlers).items():
        if count > 1:
            raise ClientError(f"Two handlers of {keyspace} are called {name}. Give each its own `name`")
