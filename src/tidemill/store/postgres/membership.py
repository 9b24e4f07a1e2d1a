"""A node among the others: its heartbeat, its share of the leases, and its copy of the definitions.

There is no leader. Every node works out the same quotas from the `nodes` table, gives up what it holds
beyond its own, and takes free leases up to it. Each step is one statement that commits by itself, so a
node that freezes here holds no lock. All nodes keep the database's time.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import psycopg

from tidemill.store.interface import StoreUnavailable
from tidemill.store.leases import Lease, Node
from tidemill.store.postgres.connections import reason, unavailable
from tidemill.store.postgres.session import PostgresSession
from tidemill.store.store import Store
from tidemill.tuning import LEASE_SECONDS

log = logging.getLogger(__name__)

BEAT_SECONDS = 1.0
# How long work under way may keep a lease that is to be handed over.
HANDOVER_SECONDS = 5.0
# The pause between beats while something is waited for.
QUICK_BEAT_SECONDS = 0.1
# How long a request waits for a node that is out of touch, before it is refused.
PATIENCE_SECONDS = 2.0
SPREAD_POLL_SECONDS = 0.002

_ALIVE = f"seen > now() - interval '{LEASE_SECONDS} s'"
_HEARTBEAT = """
INSERT INTO nodes VALUES (%s, %s, %s, now(), %s)
ON CONFLICT (id) DO UPDATE SET port = excluded.port, seen = now(), definitions = excluded.definitions
"""
# Ending its sessions frees the locks of a node that froze in a transaction.
_DISCONNECT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s AND usename = current_user
"""


def application_name(node: str) -> str:
    return f"tidemill {node}"


def quota(node: str, nodes: Collection[str], partitions: int) -> int:
    """How many leases the node should hold. The quotas of all nodes add up to the partitions."""
    each, spare = divmod(partitions, len(nodes))
    return each + 1 if sorted(nodes).index(node) < spare else each


class Membership:
    def __init__(
        self,
        node: str,
        conninfo: str,
        store: Store,
        mirror: Callable[[], Awaitable[None]],
        tell_others: Callable[[], None],
    ) -> None:
        self.wake = asyncio.Event()
        self._id, self._host, self._port = node, socket.gethostname(), 0
        self._leases, self._clock = store.leases, store.clock
        self._mirror, self._tell_others = mirror, tell_others
        self._session = PostgresSession(conninfo, "membership")
        self._connected_at = 0.0
        self.definitions = -1  # the version that is mirrored
        self._giving_up: dict[int, float] = {}  # by partition: until when its work is waited for
        self._trusted_until = 0.0
        self._renewed = asyncio.Event()
        self._trouble: str | None = None

    @property
    def alone(self) -> bool:
        return self._leases.nodes == 1

    async def run(self) -> None:
        while True:
            self.wake.clear()
            try:
                await self.beat()
            except (psycopg.Error, StoreUnavailable) as error:
                await self._lose_touch(reason(error))
            except Exception:
                log.exception("The node cannot keep up with the others")
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    QUICK_BEAT_SECONDS if self._giving_up or self._trouble else BEAT_SECONDS
                ):
                    await self.wake.wait()

    async def in_touch(self) -> None:
        """Hold a request back while this node may have missed a change of definitions."""
        if time.monotonic() >= self._trusted_until:
            await self.next_beat()

    def block_until_in_touch(self) -> None:
        """The same as `in_touch`, for a thread."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (now := time.monotonic()) >= self._trusted_until:
            if now > deadline:
                raise self._unreachable()
            time.sleep(QUICK_BEAT_SECONDS)

    def _unreachable(self) -> StoreUnavailable:
        return StoreUnavailable(f"PostgreSQL is unreachable: {self._trouble or 'no answer'}")

    async def next_beat(self) -> None:
        if not self._trouble:
            self.wake.set()
        self._renewed.clear()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._renewed.wait()
        except TimeoutError:
            raise self._unreachable() from None

    async def beat(self) -> None:
        if not self._session.is_open:
            await self._session.open()
            # After an outage every node looks dead, and the others get the time to come back.
            self._connected_at = time.monotonic() if self._trouble else -LEASE_SECONDS
        started = time.monotonic()
        await self._heartbeat()
        # In this order, whoever changes definitions either waits for this node or is seen by it.
        asked_at = time.time()
        [(version, now)] = await self._session.rows(
            "SELECT definitions, extract(epoch FROM now())::float FROM store"
        )
        self._clock.align(now, asked_at)
        if version != self.definitions:
            await self._mirror()
            self.definitions = version
            await self._heartbeat()
        await self._balance()
        if self._trouble:
            log.info("PostgreSQL is reachable again")
        self._trusted_until, self._trouble = started + LEASE_SECONDS, None
        self._renewed.set()

    async def spread(self) -> None:
        """Wait until every living node has mirrored the definitions as they are now."""
        self.wake.set()
        self._tell_others()
        pause, deadline = SPREAD_POLL_SECONDS, time.monotonic() + LEASE_SECONDS
        # A node that has not caught up by the deadline, or that is cut off too, has stopped answering.
        with suppress(psycopg.Error):
            [(version,)] = await self._session.rows("SELECT definitions FROM store")
            behind = f"SELECT 1 FROM nodes WHERE definitions < %s AND {_ALIVE}"
            while time.monotonic() < deadline and await self._session.rows(behind, version):  # noqa: ASYNC110
                await asyncio.sleep(pause := min(pause * 1.3, QUICK_BEAT_SECONDS))

    async def advertise(self, port: int) -> None:
        self._port = port
        with suppress(psycopg.Error):
            await self._heartbeat()
            # Whoever had this port is dead, so there is no need to wait for its leases to lapse.
            await self._evict("host = %s AND port = %s AND id <> %s", self._host, port, self._id)
        self.wake.set()

    async def nodes(self) -> list[Node]:
        await self.in_touch()
        partitions = "array(SELECT partition FROM leases WHERE node = id ORDER BY 1)"
        sql = f"SELECT host, port, {partitions}, id = %s, {_ALIVE} FROM nodes ORDER BY host, port"
        try:
            return [Node(*row) for row in await self._session.rows(sql, self._id)]
        except psycopg.Error as error:
            raise unavailable(error) from error

    async def notify(self, channel: str, payload: str) -> None:
        with suppress(psycopg.Error):
            await self._session.rows("SELECT pg_notify(%s, %s)", channel, payload)

    async def resign(self) -> None:
        with suppress(psycopg.Error):
            await self._session.rows("DELETE FROM nodes WHERE id = %s", self._id)

    async def disconnect(self) -> None:
        await self._session.close()

    async def _heartbeat(self) -> None:
        await self._session.rows(_HEARTBEAT, self._id, self._host, self._port, self.definitions)

    async def _balance(self) -> None:
        # Leases first, or those of a node that joins between the two reads would look free.
        rows = await self._session.rows("SELECT partition, epoch, node FROM leases ORDER BY partition")
        alive = dict(await self._session.rows(f"SELECT id, {_ALIVE} FROM nodes"))
        if not all(alive.values()) and time.monotonic() - self._connected_at > LEASE_SECONDS:
            for node in await self._evict(f"NOT {_ALIVE} AND id <> %s", self._id):
                alive.pop(node, None)
        self._leases.nodes = len({*alive, self._id})
        mine = [Lease(partition, epoch) for partition, epoch, node in rows if node == self._id]
        free = [Lease(partition, epoch) for partition, epoch, node in rows if node not in alive]
        share = quota(self._id, {*alive, self._id}, len(rows))
        if wanted := free[: max(0, share - len(mine))]:
            taken = await self._assign(wanted, self._id)
            mine += taken
            if len(taken) < len(wanted):
                self.wake.set()
        self._leases.change({lease.partition: lease for lease in mine[:share]})
        await self._give_up(mine[share:])

    async def _give_up(self, surplus: list[Lease]) -> None:
        now = time.monotonic()
        waits = {p: self._giving_up.get(p, now + HANDOVER_SECONDS) for p, _ in surplus}
        self._giving_up = {p: until for p, until in waits.items() if now < until and self._leases.in_use(p)}
        if ready := [lease for lease in surplus if lease.partition not in self._giving_up]:
            await self._assign(ready, None)
            self._tell_others()

    async def _assign(self, leases: list[Lease], node: str | None) -> list[Lease]:
        """Those of the leases that no other node has moved since they were read, under their new epochs."""
        sql = "UPDATE leases SET node = %s, epoch = epoch + 1 WHERE partition = %s AND epoch = %s"
        sql += " RETURNING epoch"
        return [
            Lease(lease.partition, epoch)
            for lease in leases
            for (epoch,) in await self._session.rows(sql, node, *lease)
        ]

    async def _evict(self, condition: str, *parameters: object) -> list[str]:
        evicted = await self._session.rows(
            f"DELETE FROM nodes WHERE {condition} RETURNING id, host, port", *parameters
        )
        for node, host, port in evicted:
            log.warning("The node on %s port %s is gone, and its partitions pass to the others", host, port)
            await self._session.rows(_DISCONNECT, application_name(node))
            self._tell_others()
        return [node for node, _, _ in evicted]

    async def _lose_touch(self, trouble: str) -> None:
        if self._trouble is None:
            log.error("PostgreSQL is unreachable: %s", trouble)
        self._trouble, self._trusted_until = trouble, 0.0
        await self.disconnect()
