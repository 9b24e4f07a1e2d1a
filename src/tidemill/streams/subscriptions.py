"""Named places in collections. A subscription holds history until it moves on or is removed.

The registry `subscriptions` has each under "COLLECTION UID/NAME". Its place is a follower's checkpoints.
"""

import re
from functools import partial
from typing import Self

import msgspec

from tidemill.auth.access import Principal
from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.documents.database import Database
from tidemill.documents.errors import Invalid
from tidemill.feed import Checkpoints, FeedId
from tidemill.functions.ledger import Ledger
from tidemill.store import Claims, HistoryGone, Reader, Registry, Transaction
from tidemill.store.registry import stored_definitions
from tidemill.streams.cursors import Cursor, Position, held_positions
from tidemill.streams.epochs import current_epoch
from tidemill.streams.errors import NoSuchSubscription
from tidemill.streams.filters import compiled_filter

REGISTRY = "subscriptions"
MAX_SUBSCRIPTIONS = 100  # of one collection
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


class Subscription(msgspec.Struct, frozen=True):
    name: str
    collection_uid: int
    instance: int  # tells it from an earlier one of the same name
    owner: str
    owner_uid: str
    owner_key: str | None = None  # the id of the API key that created it
    filter: str | None = None
    handler: bool = False  # its changes are taken in batches, and it is listed among the functions
    paused: bool = False
    revision: int = 0  # rises with each change of the above

    @property
    def uid(self) -> str:
        return f"subscription-{self.instance}"

    @property
    def follower(self) -> str:
        return f"subscription/{self.collection_uid}/{self.name}"

    @property
    def writer(self) -> int:
        return origins.writer_for(self.instance)

    @property
    def progress_space(self) -> str:
        return f"progress/{self.instance}"

    @property
    def consumer_space(self) -> str:
        return f"consumers/{self.instance}"


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """What is left out stays as it is."""

    since: str = "now"  # for a new one
    filter: str | msgspec.UnsetType | None = msgspec.UNSET
    handler: bool | msgspec.UnsetType = msgspec.UNSET
    paused: bool | msgspec.UnsetType = msgspec.UNSET


class Subscriptions:
    def __init__(self, database: Database, registry: Registry[Subscription], epoch: str) -> None:
        self.registry, self.epoch = registry, epoch
        self._store, self._catalog = database.store, database.catalog
        self._catalog.on_new_collection(self._follow_flushed)

    @classmethod
    async def open(cls, database: Database) -> Self:
        registry = await Registry.open(database.store, REGISTRY, Subscription)
        return cls(database, registry, await current_epoch(database.store))

    def all(self) -> list[tuple[Collection, Subscription]]:
        known = self._catalog.by_uid
        return [(known[it.collection_uid], it) for it in self.registry.values() if it.collection_uid in known]

    def find(self, collection: Collection, name: str) -> Subscription | None:
        return self.registry.get(_key(collection.uid, name))

    def get(self, collection: Collection, name: str) -> Subscription:
        if (found := self.find(collection, name)) is None:
            raise NoSuchSubscription(name)
        return found

    async def save(
        self, collection: Collection, name: str, settings: Settings, owner: Principal
    ) -> Subscription:
        """Create it, or change its settings and leave it where it is."""
        if not _NAME.fullmatch(name):
            raise Invalid(
                "A subscription's name has 1 to 100 letters, digits or _ . - and starts with no sign"
            )
        given = {
            it: value for it, value in msgspec.structs.asdict(settings).items() if value is not msgspec.UNSET
        }
        since = given.pop("since")
        compiled_filter(given.get("filter"))

        def change(all_: dict[str, Subscription], transaction: Transaction) -> Subscription:
            key = _key(collection.uid, name)
            if key not in all_:
                if sum(it.collection_uid == collection.uid for it in all_.values()) >= MAX_SUBSCRIPTIONS:
                    raise Invalid(f"A collection may have {MAX_SUBSCRIPTIONS} subscriptions")
                all_[key] = Subscription(
                    name,
                    collection.uid,
                    self._store.clock.reserve_cas(),
                    owner.name,
                    owner.uid,
                    owner.api_key,
                )
                self.cursor_for(since, collection.id, transaction).hold(transaction, all_[key].follower)
            all_[key] = msgspec.structs.replace(all_[key], revision=all_[key].revision + 1, **given)
            if all_[key].paused and not all_[key].handler:
                raise Invalid("Only a handler's subscription can be paused")
            return all_[key]

        known = self.find(collection, name)
        if known and known == msgspec.structs.replace(known, **given):
            return known
        return await self.registry.update(change)

    def cursor_for(self, since: str, collection: int, reader: Reader) -> Cursor:
        if since in ("start", "now"):
            return Cursor.at(self.epoch, collection, reader.heads(collection), backfill=since == "start")
        return Cursor.parse(since).checked(self.epoch, collection, reader)

    def place(self, collection: Collection, subscription: Subscription, reader: Reader) -> Cursor:
        positions = held_positions(reader, subscription.follower, collection.id)
        if not positions:
            raise NoSuchSubscription(subscription.name)
        return Cursor(self.epoch, collection.id, positions)

    async def acknowledge(self, collection: Collection, subscription: Subscription, text: str) -> Cursor:
        """Move it up to a cursor from its stream, and never back. Returns where it is then."""
        cursor = Cursor.parse(text)

        def work(transaction: Transaction) -> Cursor:
            reached = cursor.checked(self.epoch, collection.id, transaction).positions
            place = self.place(collection, subscription, transaction)
            for partition, (old, new) in enumerate(zip(place.positions, reached, strict=True)):
                if new.needs_from < old.start or (new.seq < new.start and new.start != old.start):
                    raise HistoryGone(f"The cursor is not from the stream of {subscription.name}")
                place = place.moved(partition, max(old.seq, new.seq))
            seqs = {FeedId(collection.id, partition): it.seq for partition, it in enumerate(place.positions)}
            Checkpoints(subscription.follower).save(transaction, seqs)
            return place

        claims = Claims(names=Ledger(self._store, subscription).retries.all_claims)
        return await self._store.transact(claims, work)

    async def remove(self, subscription: Subscription) -> None:
        """With its place, its retries and its dead letters."""
        await self.registry.update(partial(self._remove, subscription))

    async def remove_orphans(self) -> None:
        """Those of collections that were dropped."""
        for subscription in list(self.registry.values()):
            if subscription.collection_uid not in self._catalog.by_uid:
                await self._catalog.buckets.refresh()  # It may only be too new for this node.
                if subscription.collection_uid not in self._catalog.by_uid:
                    await self.remove(subscription)

    def _remove(
        self, subscription: Subscription, all_: dict[str, Subscription], transaction: Transaction
    ) -> None:
        key = _key(subscription.collection_uid, subscription.name)
        if key in all_ and all_[key].instance == subscription.instance:
            del all_[key]
            Checkpoints(subscription.follower).forget(transaction)
            ledger = Ledger(self._store, subscription)
            ledger.end_deployment(transaction)
            ledger.drop(transaction)
            transaction.drop_space(subscription.progress_space)
            transaction.drop_space(subscription.consumer_space)

    def _follow_flushed(self, collection: Collection, transaction: Transaction) -> None:
        """A flush makes a new, empty feed. What waited for a retry becomes a dead letter."""
        for subscription in stored_definitions(transaction, REGISTRY, Subscription):
            if subscription.collection_uid == collection.uid:
                Ledger(self._store, subscription).end_deployment(transaction)
                beginning = Cursor(self.epoch, collection.id, (Position(0),) * self._store.partitions)
                beginning.hold(transaction, subscription.follower)


def _key(collection_uid: int, name: str) -> str:
    return f"{collection_uid}/{name}"
