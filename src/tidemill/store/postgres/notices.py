"""Telling other nodes what was committed, so that their followers need not wait for the next poll.

A notice is a JSON array of the sender's id and its topics, or null for all of them. It is only a hint: it
is sent after the commit, since NOTIFY inside would make all commits take turns, and it can be lost.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
import psycopg

from tidemill.store.interface import Topic
from tidemill.store.postgres.membership import Membership
from tidemill.store.postgres.session import PostgresSession

CHANNEL = "tidemill"
MEMBERSHIP = 0  # as a topic, since no collection has this number
MAX_NOTICE_BYTES = 7900  # PostgreSQL's limit is 8,000
# Commits that follow each other more closely than this share a notice.
GATHER_SECONDS = 0.005
POLL_SECONDS = 1.0
LISTEN_SECONDS = 0.2  # at a time, which is how long a node that stops may wait for its listener

_decode = msgspec.json.Decoder(tuple[str, set[int | str] | None]).decode


class Notices:
    def __init__(
        self, node: str, conninfo: str, membership: Membership, announce: Callable[[set[Topic] | None], None]
    ) -> None:
        self._node, self._membership, self._announce = node, membership, announce
        self._listener = PostgresSession(conninfo, "notices")
        self._unsent: set[Topic] = set()
        self._due = asyncio.Event()

    def tell(self, topics: Iterable[Topic]) -> None:
        self._unsent.update(topics)
        self._due.set()

    async def flush(self) -> None:
        topics, self._unsent = self._unsent, set()
        notice = msgspec.json.encode([self._node, topics])
        if len(notice) > MAX_NOTICE_BYTES:
            notice = msgspec.json.encode([self._node, None])
        await self._membership.notify(CHANNEL, notice.decode())

    async def send(self) -> None:
        while await self._due.wait():
            self._due.clear()
            await self.flush()
            await asyncio.sleep(GATHER_SECONDS)

    async def listen(self) -> None:
        while True:
            try:
                await self._listen_while_connected()
            except psycopg.Error:
                self._membership.wake.set()
            finally:
                await self._listener.close()
            await asyncio.sleep(POLL_SECONDS)

    async def _listen_while_connected(self) -> None:
        await self._listener.open()
        await self._listener.rows(f"LISTEN {CHANNEL}")
        self._heard(None)
        while True:
            for notice in await self._listener.notices(LISTEN_SECONDS):
                with suppress(msgspec.DecodeError):
                    sender, topics = _decode(notice.payload)
                    if sender != self._node:
                        self._heard(topics)

    async def poll(self) -> None:
        """Have every watcher look for itself, while there are other nodes and once more after the last."""
        was_alone = False
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not (was_alone and self._membership.alone):
                self._announce(None)
            was_alone = self._membership.alone

    def _heard(self, topics: set[Topic] | None) -> None:
        if topics is None or MEMBERSHIP in topics:
            self._membership.wake.set()
        self._announce(topics)
