"""Delivering a function's sends: the heads of many queues side by side.

This is no follower, whose batches commit in order: one slow reply would hold up all the keys behind it. Here
attempts run on their own, and one loop takes turns at committing those that have ended and reading more. A
key's next send becomes due only in the commit that removes the one before. So a crash can repeat a key's
latest send, but never an earlier one.
"""

import asyncio
import logging
import math
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tidemill.functions.commit import failure_line
from tidemill.functions.delivery import Verdict, attempt
from tidemill.functions.endpoints import Endpoints
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import POINTER, Outbox, Send
from tidemill.functions.records import Records
from tidemill.store import Assignment, Claims, Reader, Store, StoreError, Transaction
from tidemill.store.fault_points import reach

log = logging.getLogger(__name__)

READ_AHEAD_SENDS = 512
MEMORY_BYTES = 64 << 20  # for the bodies of all that are taken
# With a backlog, ended attempts gather for this long, to share a commit.
GATHER_SECONDS = 0.025
# How long attempts under way get to end when this node's leases change.
HANDOVER_SECONDS = 2
RETRY_SECONDS = 1


class _Head(NamedTuple):
    id: bytes
    send: Send
    version: int  # of its item in the agenda


class Dispatcher:
    """Runs from `start` to `stop`, on the queues of the partitions that this node holds."""

    def __init__(self, store: Store, function: Function, endpoints: Endpoints) -> None:
        self.error: str | None = None  # why it is not making progress
        self._store, self._endpoints, self._settings = store, endpoints, function.definition.settings
        self._outbox, self._records = Outbox(store, function), Records(function.uid)
        self._taken: dict[bytes, int] = {}  # the size of each that is ready, under way or ended, by id
        self._ready = deque[_Head]()
        self._senders: set[asyncio.Task[None]] = set()
        self._ended: list[tuple[_Head, Verdict]] = []
        self._wake, self._turn = asyncio.Event(), 0
        self._grace: float | None = None  # set once it is to stop
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name=self._outbox.heads.name)

    async def stop(self, grace_seconds: float) -> None:
        """Stop, giving the attempts under way that long to end."""
        self._grace = grace_seconds
        self._wake.set()
        if self._task is not None:
            await asyncio.wait([self._task], timeout=grace_seconds + RETRY_SECONDS)
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while self._grace is None:
            try:
                with self._store.leases.assignment(self._wake) as assignment:
                    await self._round(assignment)
            except Exception as error:
                if self.error is None:
                    name, expected = self._outbox.heads.name, isinstance(error, StoreError)
                    log.error("%s is retrying after: %s", name, error, exc_info=not expected)
                self.error = str(error) or type(error).__name__
                await asyncio.sleep(RETRY_SECONDS)

    async def _round(self, assignment: Assignment) -> None:
        store, held = self._store, list(assignment.held)
        try:
            with store.watch([self._outbox.heads.all_claims[it] for it in held], self._wake):
                while self._grace is None and not assignment.ending:
                    await self._commit()
                    self._wake.clear()
                    soonest = await self._read_ahead(held)
                    self.error = None
                    self._start_senders(assignment)
                    if len(self._ready) > self._settings.send_concurrency:
                        await asyncio.sleep(GATHER_SECONDS)
                    if not self._ended and self._grace is None and not assignment.ending:
                        await store.clock.wait(self._wake, None if soonest == math.inf else soonest)
            self._ready.clear()
            if self._senders:
                await asyncio.wait(
                    self._senders, timeout=HANDOVER_SECONDS if self._grace is None else self._grace
                )
            await self._commit()
        finally:
            self._ready.clear()
            for sender in self._senders:
                sender.cancel()
            self._senders.clear()
            # What has ended stays, for the next round to commit.
            self._taken = {head.id: 0 for head, _ in self._ended}

    async def _read_ahead(self, held: list[int]) -> float:
        """Returns when the next send will fall due, if that is worth waking for."""
        if not held or len(self._ready) > READ_AHEAD_SENDS // 2:
            return math.inf
        self._turn += 1
        first = self._turn % len(held)
        heads, soonest = await self._store.read(partial(self._due, held[first:] + held[:first]))
        self._taken.update((head.id, len(head.send.request.body or b"")) for head in heads)
        self._ready += heads
        return soonest

    def _due(self, partitions: list[int], reader: Reader) -> tuple[list[_Head], float]:
        agenda, now, taken = self._outbox.heads, self._store.clock.now(), self._taken
        versions, soonest, size = dict[bytes, int](), math.inf, sum(taken.values())
        wanted = max(READ_AHEAD_SENDS, self._settings.send_concurrency)
        for partition in partitions:
            due = agenda.due_by(reader, partition, now, len(taken) + wanted - len(versions))
            for slot, (send_id, its_size) in zip(due.slots, map(POINTER.unpack, due.payloads), strict=True):
                if send_id not in taken and size < MEMORY_BYTES and len(versions) < wanted:
                    versions[send_id] = int.from_bytes(slot[-8:])
                    size += its_size
            if size >= MEMORY_BYTES or len(versions) == wanted:
                break
            soonest = min(soonest, agenda.next_after(reader, partition, now))
        sends = self._outbox.get(reader, list(versions)) if versions else {}
        return [_Head(it, sends[it], version) for it, version in versions.items()], soonest

    def _start_senders(self, assignment: Assignment) -> None:
        for sender in [it for it in self._senders if it.done()]:
            self._senders.remove(sender)
            sender.result()
        for _ in range(min(self._settings.send_concurrency - len(self._senders), len(self._ready))):
            self._senders.add(sender := asyncio.create_task(self._send_ready(assignment)))
            sender.add_done_callback(lambda _: self._wake.set())

    async def _send_ready(self, assignment: Assignment) -> None:
        while self._ready and self._grace is None and not assignment.ending:
            head = self._ready.popleft()
            verdict = await attempt(head.send, self._endpoints, self._settings, self._store.clock)
            self._ended.append((head, verdict))
            self._wake.set()

    async def _commit(self) -> None:
        if not (ended := self._ended.copy()):
            return
        reach(f"{self._outbox.heads.name} computed")
        partition = self._store.partition_of(ended[0][0].send.key)
        names = [self._records.claim(partition), *self._outbox.claims(head.send for head, _ in ended)]
        if any(verdict is Verdict.GIVE_UP for _, verdict in ended):
            names.append(self._records.log_space)
        work = partial(self._settle, ended, partition)
        committing = asyncio.ensure_future(self._store.transact(Claims(names=names), work, background=True))
        try:
            await asyncio.shield(committing)
        except asyncio.CancelledError:
            with suppress(Exception):
                await committing  # It cannot be called back.
            raise
        reach(f"{self._outbox.heads.name} committed")
        del self._ended[: len(ended)]
        for head, _ in ended:
            del self._taken[head.id]

    def _settle(self, ended: list[tuple[_Head, Verdict]], partition: int, transaction: Transaction) -> None:
        outbox, by_verdict = self._outbox, {verdict: dict[bytes, Send]() for verdict in Verdict}
        # This check is the fence: another node, or an undeploy, may have dealt with a send meanwhile.
        current = outbox.heads.versions(transaction, [head.send.source for head, _ in ended])
        for head, verdict in ended:
            if current.get(head.send.source) == head.version:
                by_verdict[verdict][head.id] = head.send
        accepted, again, dead = (
            by_verdict[Verdict.ACCEPTED],
            by_verdict[Verdict.TRY_AGAIN],
            by_verdict[Verdict.GIVE_UP],
        )
        if accepted or dead:
            outbox.advance(transaction, accepted | dead)
        if again:
            outbox.postpone(transaction, again)
        letters = outbox.give_up(transaction, list(dead.values())) if dead else []
        reach(f"{outbox.heads.name} checkpointed")
        failed = len(again) + len(dead)
        if counts := +Counter(
            sends_accepted=len(accepted), send_attempts_failed=failed, sends_given_up=len(dead)
        ):
            lines = self._store.clock.reserve_cas(), b"".join(map(failure_line, letters))
            room = self._settings.app_log_max_size // self._store.partitions
            self._records.add(transaction, partition, counts, lines, room)
