"""Calling a handler on the changes of one batch, and noting what became of each."""

import time
import traceback
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from tidemill.client.changes import Change, decode_change
from tidemill.client.handlers.definition import Handler
from tidemill.client.handlers.transaction import BatchTransaction

# A slow handler commits what it has done about this often, so that a crash or conflict costs little.
COMMIT_SECONDS = 0.25


class Invocations:
    """Changes are decoded for each call, since a call that is undone may have altered them."""

    def __init__(self, handler: Handler, changes: Sequence[Raw], transaction: BatchTransaction) -> None:
        self.handled = 0
        self.failed: list[dict[str, Any]] = []
        self.dropped: list[int] = []
        self._handler, self._changes, self._transaction = handler, changes, transaction
        self._failed_keys: set[str] = set()  # their later changes wait on the server
        self._first_dropped: dict[str, int] = {}  # by key: its `previous` goes to the key's next change

    def run(self) -> None:
        count, deadline = len(self._changes), time.monotonic() + COMMIT_SECONDS
        step = count if self._handler.batch else 1
        while self.handled < count and (not self.handled or time.monotonic() < deadline):
            self._invoke(range(self.handled, self.handled + step))
            self.handled += step

    def fail_first(self, error: Exception) -> None:
        """For a change whose writes the server refused."""
        self.handled = 1
        self._note_failure(0, decode_change(self._changes[0]), error, stack="")

    def _invoke(self, indexes: Sequence[int]) -> None:
        """Several that cannot commit as one are halved, until the change at fault is alone."""
        handler, transaction = self._handler, self._transaction
        changes = [transaction.decode(self._changes[index]) for index in indexes]
        if self._failed_keys or self._first_dropped:
            indexes, changes = self._adjusted(indexes, changes)
            if not changes:
                return
        failure = None
        transaction.begin_invocation(handler.keyspace, changes)
        try:
            handler.function(changes.copy() if handler.batch else changes[0], transaction)
        except Exception as error:
            failure = error
        if failure is None and not transaction.would_overwrite(handler.keyspace, changes):
            transaction.keep()
            if self._first_dropped:
                for change in changes:
                    self._first_dropped.pop(change.id, None)
            return
        transaction.undo()
        if len(indexes) > 1:
            self._invoke(indexes[: len(indexes) // 2])
            self._invoke(indexes[len(indexes) // 2 :])
        elif failure is not None:
            frames = failure.__traceback__ and failure.__traceback__.tb_next  # from the handler's own on
            stack = "".join(traceback.format_exception(type(failure), failure, frames))
            self._note_failure(indexes[0], changes[0], failure, stack)
        else:
            self.dropped.append(indexes[0])
            self._first_dropped.setdefault(changes[0].id, indexes[0])

    def _adjusted(self, indexes: Sequence[int], changes: list[Change]) -> tuple[list[int], list[Change]]:
        kept = {
            index: it for index, it in zip(indexes, changes, strict=True) if it.id not in self._failed_keys
        }
        seen = set()
        for change in kept.values():
            if change.id in self._first_dropped and change.id not in seen:
                dropped = self._transaction.decode(self._changes[self._first_dropped[change.id]])
                change.previous = dropped.previous
                if change.operation in ("create", "update"):
                    change.operation = "create" if dropped.previous is None else "update"
            seen.add(change.id)
        return list(kept), list(kept.values())

    def _note_failure(self, index: int, change: Change, error: Exception, stack: str) -> None:
        self._failed_keys.add(change.id)
        self.failed.append(
            {
                "index": index,
                "error": _sendable(f"{type(error).__name__}: {error}"),
                "stack": _sendable(stack),
                "retry_after": self._handler.retry_after(change.attempts),
            }
        )


def _sendable(text: str) -> str:
    """It may quote a large document, or half of a surrogate pair."""
    shortened = text if len(text) < 8000 else f"{text[:4000]}…{text[-4000:]}"
    return shortened.encode(errors="replace").decode()
