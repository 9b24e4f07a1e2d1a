"""Running handlers until they are stopped: a thread for each, and one more that keeps its lease."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from tidemill.client.changes import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, is_passing
from tidemill.client.errors import ClientError
from tidemill.client.handlers.consumer import Consumer
from tidemill.client.http import path_segment

log = logging.getLogger("tidemill")

LEASE_SECONDS = 6
RENEWAL_SECONDS = 2
WAIT_SECONDS = 30
STOPPING_SECONDS = 10


class _Running:
    def __init__(self, consumer: Consumer, stop: threading.Event) -> None:
        self.error: BaseException | None = None
        self._consumer, self._stop = consumer, stop
        self._busy, self._overdue_at = threading.Lock(), math.inf
        self._lease = f"{consumer.subscription.path}/consumers/{path_segment(consumer.name)}"
        self._renewing = threading.Thread(target=self._keep_lease, daemon=True)

    def start(self) -> None:
        self._renew()
        self._renewing.start()
        # A daemon, since a request that waits for a batch cannot be called back.
        threading.Thread(target=self._run, name=self._consumer.handler.name, daemon=True).start()

    def finish(self, deadline: float) -> None:
        """Let the batch under way commit, and hand the partitions on."""
        self._busy.acquire(timeout=max(deadline - time.monotonic(), 0))
        if self._renewing.is_alive():
            self._renewing.join()
        with suppress(ClientError):
            self._consumer.subscription.client.call("DELETE", self._lease, timeout=RENEWAL_SECONDS)

    def _run(self) -> None:
        pause = 0.0
        try:
            while not self._stop.wait(pause):
                try:
                    self._take_and_handle()
                    pause = 0
                except ClientError as error:
                    if not is_passing(error):
                        raise
                    if not pause and not self._stop.is_set():
                        log.warning("%s is retrying after: %s", self._consumer.handler.name, error)
                    pause = min(2 * pause or FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        except BaseException as error:
            if not self._stop.is_set():
                self.error = error
                self._stop.set()

    def _take_and_handle(self) -> None:
        batch = self._consumer.take(WAIT_SECONDS)
        if batch is not None and not self._stop.is_set() and self._busy.acquire(blocking=False):
            self._overdue_at = time.monotonic() + self._consumer.handler.timeout
            try:
                self._consumer.handle(batch)
            finally:
                self._overdue_at = math.inf
                self._busy.release()

    def _keep_lease(self) -> None:
        """A handler that hangs loses its lease, so that another process takes its changes."""
        was_overdue = False
        while not self._stop.wait(RENEWAL_SECONDS):
            is_overdue = time.monotonic() > self._overdue_at
            if not is_overdue:
                with suppress(ClientError):  # The other thread reports what is wrong.
                    self._renew()
            elif not was_overdue:
                handler = self._consumer.handler
                log.warning(
                    "%s has run for over %g s, and gives up its partitions", handler.name, handler.timeout
                )
            was_overdue = is_overdue

    def _renew(self) -> None:
        client = self._consumer.subscription.client
        client.call("PUT", self._lease, json={"seconds": LEASE_SECONDS}, timeout=LEASE_SECONDS)


def run_consumers(consumers: Sequence[Consumer], stop: threading.Event) -> None:
    """Until the event is set, or KeyboardInterrupt. It raises what keeps any of them from going on."""
    running = [_Running(consumer, stop) for consumer in consumers]
    for consumer in consumers:
        consumer.subscribe()
    try:
        for consumer, each in zip(consumers, running, strict=True):
            each.start()
            log.info("%s is handling the changes of %s", consumer.handler.name, consumer.handler.keyspace)
        stop.wait()
    finally:
        stop.set()
        deadline = time.monotonic() + STOPPING_SECONDS
        for each in running:
            each.finish(deadline)
    for each in running:
        if each.error is not None:
            raise each.error
