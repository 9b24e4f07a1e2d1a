"""Which partitions this node works on.

Each partition is leased to one node, under an epoch that rises whenever it changes hands. A commit that
claims a lease is refused unless the epoch still stands, so a node that was given up for dead cannot
disturb its successor. The embedded store has one node, which holds its one lease for good.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import msgspec


class Lease(NamedTuple):
    partition: int
    epoch: int


class Node(msgspec.Struct):
    host: str  # the machine's name
    port: int  # of its management API
    partitions: list[int]
    this_node: bool = True
    alive: bool = True


@dataclass(eq=False)
class Assignment:
    """A stretch of work under one set of leases. It should finish soon once it is `ending`."""

    held: Mapping[int, Lease]
    wake: asyncio.Event
    ending: bool = False


class Leases:
    def __init__(self) -> None:
        self._assignments: set[Assignment] = set()
        self.held: Mapping[int, Lease] = {}
        self.nodes = 1  # how many share the leases, as last seen

    def change(self, held: Mapping[int, Lease]) -> None:
        if held != self.held:
            self.held = held
            for assignment in self._assignments:
                assignment.ending = True
                assignment.wake.set()

    @contextmanager
    def assignment(self, wake: asyncio.Event) -> Iterator[Assignment]:
        """Work under the present leases. One that is to be handed over waits a while for the block."""
        assignment = Assignment(self.held, wake)
        self._assignments.add(assignment)
        try:
            yield assignment
        finally:
            self._assignments.remove(assignment)

    def in_use(self, partition: int) -> bool:
        return any(partition in assignment.held for assignment in self._assignments)
