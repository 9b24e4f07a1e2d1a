"""What `@db.on_change` declares."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

LONGEST_RETRY_SECONDS = 3600


@dataclass(frozen=True)
class Handler:
    function: Callable[[Any, Any], object]
    keyspace: str
    name: str
    since: str
    filter: str | None
    batch: int  # the most changes in one call, or 0 if it takes one and not a list
    retries: int
    retry_seconds: float
    timeout: float

    def __post_init__(self) -> None:
        deferring = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(test(self.function) for test in deferring):
            raise TypeError(f"The handler {self.name} must be a plain function, without `async` or `yield`")
        try:
            inspect.signature(self.function).bind(None, None)
        except TypeError:
            raise TypeError(f"The handler {self.name} must take two arguments: the change and `tx`") from None
        if min(self.retries, self.retry_seconds) < 0 or self.timeout <= 0:
            raise ValueError("`retries` and `retry_seconds` cannot be negative, and `timeout` must be positive")

    def retry_after(self, earlier_attempts: int) -> float | None:
        """The pause after a failure, or None if the change becomes a dead letter."""
        if earlier_attempts >= self.retries:
            return None
        return min(self.retry_seconds * 2.0 ** min(earlier_attempts, 64), LONGEST_RETRY_SECONDS)
