"""Passing new versions through their collection's pipelines, which cannot run inside a commit."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from tidemill.documents.catalog import Collection
from tidemill.documents.errors import DocumentError
from tidemill.documents.mutations import Put
from tidemill.store import JSON, Document, Writes

K = TypeVar("K")


class Pipelines(Protocol):
    """What JSON passes through on its way into a collection."""

    def apply_to(self, collection: Collection) -> bool: ...

    async def run(
        self, collection: Collection, keys: Sequence[str], bodies: Sequence[bytes]
    ) -> Sequence[bytes | DocumentError | None]:
        """For each document: the body to store, why it is refused, or None if it is dropped."""


async def replace_bodies(
    pipelines: Pipelines, collection: Collection, items: Mapping[K, Put | Document]
) -> dict[K, DocumentError | None]:
    """Give each the body that the pipelines make. Returns why some are refused, or None for those dropped."""
    keys, bodies = [item.key for item in items.values()], [item.body for item in items.values()]
    stopped: dict[K, DocumentError | None] = {}
    for (name, item), result in zip(
        items.items(), await pipelines.run(collection, keys, bodies), strict=True
    ):
        if isinstance(result, bytes):
            item.body = result
        else:
            stopped[name] = result
    return stopped


async def pass_through(
    pipelines: Pipelines | None, collection: Collection, writes: Writes, kept_bodies: Container[int] = ()
) -> Writes:
    """The writes as the pipelines leave them. One refusal is raised for them all.

    At the positions `kept_bodies` are bodies that are stored already, and have been through them.
    """
    if pipelines is None or not pipelines.apply_to(collection):
        return writes
    positions = [
        position for position, kind in enumerate(writes.kinds) if kind == JSON and position not in kept_bodies
    ]
    chosen, bodies, dropped = writes.only(positions), list(writes.bodies), set()
    results = await pipelines.run(collection, chosen.keys, chosen.bodies)
    for position, result in zip(positions, results, strict=True):
        if isinstance(result, DocumentError):
            raise result
        if result is None:
            dropped.add(position)
        else:
            bodies[position] = result
    writes = replace(writes, bodies=bodies)
    return writes.only([n for n in range(len(writes)) if n not in dropped]) if dropped else writes
