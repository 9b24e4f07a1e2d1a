"""Where each service listens."""

import random
import socket
from contextlib import ExitStack
from typing import NamedTuple, Self

# No two ports are a multiple of this apart, so different multiples of it have no port in common.
OFFSET_STEP = 7
FIRST_RANDOM_OFFSET = 1200 * OFFSET_STEP


class Ports(NamedTuple):
    management: int = 8091
    views: int = 8092
    query: int = 8093
    eventing: int = 8096
    elastic: int = 9200
    kv: int = 11210

    @classmethod
    def with_offset(cls, offset: int) -> Self:
        return cls(*(port + offset for port in cls()))


def free_port_offset() -> int:
    """An offset whose ports are all free, and below those that the system hands to outgoing connections."""
    while True:
        offset = random.SystemRandom().randrange(FIRST_RANDOM_OFFSET, 21000, OFFSET_STEP)
        if are_free(offset):
            return offset


def are_free(offset: int) -> bool:
    try:
        with ExitStack() as sockets:
            for port in Ports.with_offset(offset):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
    except OSError:
        return False
    return True
