"""SQL++ transactions from Python. One that meets a conflict is run again."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tidemill.client.errors import ClientError

T = TypeVar("T")
Send = Callable[[dict[str, Any]], list[Any]]  # gives the rows of a request to the query service

# The pause before another attempt is random, below a bound that doubles from the first to the longest.
FIRST_PAUSE_SECONDS = 0.002
LONGEST_PAUSE_SECONDS = 0.25


def statement_request(statement: str, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    request: dict[str, Any] = {"statement": statement} | ({"args": positional} if positional else {})
    return request | {f"${name}": value for name, value in named.items()}


class Transaction:
    """One attempt. Its statements see its own writes, and nobody else does until it commits."""

    def __init__(self, send: Send, scope: str | None, seconds: float) -> None:
        [begun] = send({"statement": "BEGIN WORK", "txtimeout": f"{max(seconds, 0.001):.3f}s"})
        self._send, self._fields = send, {"txid": begun["txid"], "query_context": scope}

    def query(self, statement: str, /, *positional: Any, **named: Any) -> list[Any]:
        """The rows of a SQL++ statement. The arguments are its `$1`, `$2`… and its `$name`s."""
        return self._send(statement_request(statement, positional, named) | self._fields)


def run_transaction(send: Send, logic: Callable[[Transaction], T], scope: str | None, timeout: float) -> T:
    deadline, bound = time.monotonic() + timeout, FIRST_PAUSE_SECONDS
    while True:
        transaction = Transaction(send, scope, deadline - time.monotonic())
        try:
            result = logic(transaction)
        except BaseException:
            with suppress(ClientError):  # Should the server not hear of it, the transaction times out.
                transaction.query("ROLLBACK")
            raise
        try:
            transaction.query("COMMIT")
        except ClientError as error:
            if not _may_retry(error) or time.monotonic() + bound > deadline:
                raise
        else:
            return result
        time.sleep(random.uniform(0, bound))
        bound = min(2 * bound, LONGEST_PAUSE_SECONDS)


def _may_retry(error: ClientError) -> bool:
    errors = error.body.get("errors", []) if isinstance(error.body, dict) else []
    return any(each.get("cause", {}).get("retry") for each in errors)
