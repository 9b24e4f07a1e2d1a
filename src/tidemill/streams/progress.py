"""What a subscription's consumers have done, and which of them has each partition.

    space `progress/INSTANCE`    partition → Progress
    space `consumers/INSTANCE`   a consumer's name → Lease

Leases only spare consumers from doing the same work. What fences a late one is the check at its commit.
"""

from typing import NamedTuple

import msgspec

from tidemill.documents.errors import Invalid
from tidemill.feed import Checkpoints
from tidemill.store import Claims, Reader, Store, Transaction
from tidemill.streams.errors import NoSuchSubscription
from tidemill.streams.subscriptions import Subscription
from tidemill.values.json import dumps

MAX_CONSUMERS = 1000
MAX_NAME_CHARACTERS = 100


class Progress(NamedTuple):
    commits: int = 0  # rises whenever the partition's checkpoint, queues or records change
    handled: int = 0
    failed: int = 0


class Lease(NamedTuple):
    joined: float
    until: float


_decode_progress = msgspec.json.Decoder(Progress).decode
_decode_lease = msgspec.json.Decoder(Lease).decode


def progress_of(reader: Reader, subscription: Subscription, partition: int) -> Progress:
    return _decode_progress(reader.get_entry(subscription.progress_space, partition.to_bytes(2)) or b"[]")


def total_progress(reader: Reader, subscription: Subscription) -> Progress:
    each = [_decode_progress(value) for _, value in reader.entries(subscription.progress_space)]
    return Progress(*map(sum, zip(*each, strict=True)))


def count_commit(
    transaction: Transaction, subscription: Subscription, partition: int, handled: int = 0, failed: int = 0
) -> None:
    before = progress_of(transaction, subscription, partition)
    after = Progress(before.commits + 1, before.handled + handled, before.failed + failed)
    transaction.put_entries(subscription.progress_space, [(partition.to_bytes(2), dumps(after))])


def leases_of(reader: Reader, subscription: Subscription, now: float) -> dict[str, Lease]:
    """Those that have not lapsed, oldest first."""
    leases = [(_decode_lease(value), name) for name, value in reader.entries(subscription.consumer_space)]
    return {name.decode(): lease for lease, name in sorted(leases) if lease.until > now}


def share_of(consumer: str, leases: dict[str, Lease], partitions: int) -> range:
    """Partitions are dealt out in the order of joining. One who has no lease counts as the newest."""
    members = list(dict.fromkeys([*leases, consumer]))
    return range(members.index(consumer), partitions, len(members))


async def renew_lease(store: Store, subscription: Subscription, consumer: str, seconds: int) -> None:
    """With no seconds, the consumer leaves."""
    if len(consumer) > MAX_NAME_CHARACTERS:
        raise Invalid(f"A consumer's name may have {MAX_NAME_CHARACTERS} characters")
    space = subscription.consumer_space

    def work(transaction: Transaction) -> None:
        if not Checkpoints(subscription.follower).load(transaction):
            raise NoSuchSubscription(subscription.name)
        now = store.clock.now()
        leases = leases_of(transaction, subscription, now)
        leases[consumer] = Lease(leases[consumer].joined if consumer in leases else now, now + seconds)
        if len(leases) > MAX_CONSUMERS:
            raise Invalid(f"A subscription may have {MAX_CONSUMERS:,} consumers")
        transaction.delete_range(space, b"", None)
        transaction.put_entries(
            space, [(name.encode(), dumps(it)) for name, it in leases.items() if it.until > now]
        )

    await store.transact(Claims(names=[space]), work)
