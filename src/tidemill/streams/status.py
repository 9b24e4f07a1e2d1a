"""Subscriptions as listings and metrics show them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from tidemill.documents.catalog import Collection
from tidemill.feed import history
from tidemill.functions.ledger import Ledger
from tidemill.store import CollectionGone, Reader
from tidemill.streams.errors import NoSuchSubscription
from tidemill.streams.progress import leases_of, total_progress
from tidemill.streams.service import Streams
from tidemill.streams.subscriptions import Subscription


class Status(msgspec.Struct):
    name: str
    keyspace: str
    owner: str
    filter: str | None
    handler: bool
    state: Literal["running", "stopped", "paused"]
    cursor: str
    backlog: int  # at most this many changes are waiting
    held_versions: int  # at most this many old versions are kept for it
    held_bytes: int
    consumers: list[str]
    handled: int
    failed: int
    retries: int
    dead_letters: int


async def statuses(streams: Streams, wanted: Iterable[tuple[Collection, Subscription]]) -> list[Status]:
    """Those that are removed meanwhile are left out."""

    def read(reader: Reader) -> list[Status]:
        usage, found = history.usage(reader), []
        for collection, subscription in wanted:
            with suppress(CollectionGone, NoSuchSubscription):
                found.append(_status(streams, collection, subscription, usage.get(collection.id), reader))
        return found

    return await streams.database.store.read(read)


async def next_retry(streams: Streams) -> float:
    """When a handler's retry will next fall due, leaving out those that are due already."""
    store = streams.database.store
    agendas = [Ledger(store, subscription).retries for _, subscription in streams.subscriptions.all()]

    def read(reader: Reader) -> float:
        moments = (
            it.due_in(reader, partition, 1)[1] for it in agendas for partition in range(store.partitions)
        )
        return min(filter(None, moments), default=math.inf)

    return await store.read(read)


def _status(
    streams: Streams,
    collection: Collection,
    subscription: Subscription,
    usage: history.Usage | None,
    reader: Reader,
) -> Status:
    store = streams.database.store
    place, ledger = streams.subscriptions.place(collection, subscription, reader), Ledger(store, subscription)
    held = usage.holders.get(subscription.follower, 0) if usage else 0
    consumers = list(leases_of(reader, subscription, store.clock.now()))
    progress = total_progress(reader, subscription)
    return Status(
        name=subscription.name,
        keyspace=str(collection.keyspace),
        owner=subscription.owner,
        filter=subscription.filter,
        handler=subscription.handler,
        state="paused" if subscription.paused else "running" if consumers else "stopped",
        cursor=str(place),
        backlog=sum(reader.heads(collection.id)) - sum(position.seq for position in place.positions),
        held_versions=held,
        held_bytes=usage.bytes * held // usage.versions if usage and held else 0,
        consumers=consumers,
        handled=progress.handled,
        failed=progress.failed,
        retries=ledger.count_waiting(reader),
        dead_letters=reader.count_entries(ledger.letter_space),
    )
