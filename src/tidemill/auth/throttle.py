"""Slowing down whoever guesses passwords, without locking anybody out.

Logins from one address take turns at a gate, and repeated failures close that gate for a while. The wait
comes before the check, or a quick answer would give a right guess away. Other addresses never wait for it.

An address has a few gates, and a keyed hash of the user's name picks one. So a client with a stale password
seldom delays its neighbours, trying many names gains little, and unknown names are treated like known ones.
"""

import asyncio
import ipaddress
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import lru_cache

from tidemill.auth.access import TooManyAttempts, Unauthenticated

log = logging.getLogger(__name__)

FREE_FAILURES = 5
FIRST_DELAY_SECONDS = 0.05  # doubles with each further failure
LONGEST_DELAY_SECONDS = 2.0
LONGEST_WAIT_SECONDS = 10.0  # a login that would wait longer for its turn is refused unseen
FORGET_SECONDS = 900.0
GATES_PER_ADDRESS = 32
MAX_GATES = 50_000


@dataclass(slots=True)
class _Gate:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    failures: int = 0
    opens_at: float = 0.0


class Throttle:
    def __init__(self) -> None:
        self.failures = 0
        self._gates: OrderedDict[tuple[str, int], _Gate] = OrderedDict()

    async def attempt(self, address: str, name: str, is_right: Callable[[], Awaitable[bool]]) -> None:
        """Run the check when its turn has come, and raise unless it passes."""
        gate, arrived = self._gate(address, name), time.monotonic()
        async with gate.turn:
            if gate.opens_at - arrived > LONGEST_WAIT_SECONDS:
                raise TooManyAttempts("Too many logins from this address have failed. Try again shortly")
            if (wait := gate.opens_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if await is_right():
                return
            self.failures += 1
            now = time.monotonic()
            gate.failures = 1 if now - gate.opens_at > FORGET_SECONDS else gate.failures + 1
            gate.opens_at = now + delay_after(gate.failures)
            if gate.failures == FREE_FAILURES + 1:
                log.warning("Slowing down logins after repeated failures", extra={"address": address})
        raise Unauthenticated("The user name or password is wrong")

    def _gate(self, address: str, name: str) -> _Gate:
        key = _network(address), hash(name) % GATES_PER_ADDRESS
        if key not in self._gates:
            self._gates[key] = _Gate()
            if len(self._gates) > MAX_GATES:
                self._gates.popitem(last=False)
        self._gates.move_to_end(key)
        return self._gates[key]


def delay_after(failures: int) -> float:
    if failures <= FREE_FAILURES:
        return 0
    return min(FIRST_DELAY_SECONDS * (1 << min(failures - FREE_FAILURES - 1, 32)), LONGEST_DELAY_SECONDS)


@lru_cache(1024)
def _network(address: str) -> str:
    """One IPv6 host commonly has a whole /64 to choose from."""
    return str(ipaddress.ip_network((address, 64), strict=False)) if ":" in address else address
