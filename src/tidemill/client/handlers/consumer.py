"""One handler's loop: take a batch, call the handler, commit."""

import logging
import os
import random
import secrets
import socket
import time
from typing import TYPE_CHECKING, Any

import msgspec

from tidemill.client.changes import decode_change, is_passing
from tidemill.client.errors import ClientError
from tidemill.client.handlers.definition import Handler
from tidemill.client.handlers.invocations import Invocations
from tidemill.client.handlers.transaction import BatchTransaction
from tidemill.client.subscriptions import Subscription

if TYPE_CHECKING:
    from tidemill.client.http import Client

log = logging.getLogger("tidemill")

LARGEST_BATCH = 2000  # for a handler that takes one change at a time
REQUEST_SECONDS = 60
# The pause after a conflict is random, below a bound that doubles from the first to the longest.
FIRST_PAUSE_SECONDS = 0.002
LONGEST_PAUSE_SECONDS = 0.25


class Batch(msgspec.Struct):
    cursor: str | None
    changes: list[msgspec.Raw]


class Consumer:
    def __init__(self, client: "Client", handler: Handler) -> None:
        self.handler, self.subscription = handler, Subscription(client, handler.keyspace, handler.name)
        self.name = f"{socket.gethostname()[:60]}-{os.getpid()}-{secrets.token_hex(2)}"
        self._client = client
        self._limit = self._largest = handler.batch or LARGEST_BATCH
        self._pause_bound = FIRST_PAUSE_SECONDS

    def subscribe(self) -> None:
        settings = {"since": self.handler.since, "filter": self.handler.filter, "handler": True}
        self.subscription.call("PUT", json=settings)

    def take(self, wait: float = 0) -> Batch | None:
        asking = {"consumer": self.name, "limit": self._limit, "wait": wait}
        batch = msgspec.json.decode(self._post("/batch", asking, wait + REQUEST_SECONDS), type=Batch)
        return batch if batch.changes else None

    def handle(self, batch: Batch) -> None:
        """Raises ClientError only if the server cannot go on. The same changes then come again."""
        transaction = BatchTransaction(self._client, self.handler.timeout)
        invocations = Invocations(self.handler, batch.changes, transaction)
        try:
            try:
                invocations.run()
                self._commit(batch, invocations, transaction)
            except ClientError as error:
                if is_passing(error) or error.status in (401, 409) or len(batch.changes) > 1:
                    raise
                transaction.abandon()
                transaction = BatchTransaction(self._client, self.handler.timeout)
                invocations = Invocations(self.handler, batch.changes, transaction)
                invocations.fail_first(error)
                self._commit(batch, invocations, transaction)
        except ClientError as error:
            if is_passing(error) or error.status == 401:
                raise
            # A conflict is less likely in a smaller batch, and a refused write is found by halving.
            transaction.abandon()
            self._limit = max(1, min(len(batch.changes) // 2, invocations.handled or self._limit))
            if error.status == 409 or len(batch.changes) == 1:
                time.sleep(random.uniform(0, self._pause_bound))
                self._pause_bound = min(2 * self._pause_bound, LONGEST_PAUSE_SECONDS)
            return
        reached = self._limit if invocations.handled == len(batch.changes) else invocations.handled
        self._limit, self._pause_bound = min(2 * reached, self._largest), FIRST_PAUSE_SECONDS

    def _commit(self, batch: Batch, invocations: Invocations, transaction: BatchTransaction) -> None:
        outcome = {
            "handled": invocations.handled,
            "failed": invocations.failed,
            "dropped": invocations.dropped,
        }
        self._post(
            "/commit", {"cursor": batch.cursor} | outcome | transaction.commit_fields(), REQUEST_SECONDS
        )
        for failure in invocations.failed:
            key, seconds = decode_change(batch.changes[failure["index"]]).id, failure["retry_after"]
            fate = "It is now a dead letter" if seconds is None else f"It is tried again in {seconds:g} s"
            log.warning(
                "%s failed on %r. %s.\n%s", self.handler.name, key, fate, failure["stack"] or failure["error"]
            )

    def _post(self, tail: str, body: dict[str, Any], seconds: float) -> bytes:
        path = self.subscription.path + tail
        with self._client.stream("POST", path, content=msgspec.json.encode(body), timeout=seconds) as reply:
            return reply.read()
