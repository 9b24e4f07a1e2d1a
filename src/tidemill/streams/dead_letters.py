"""A handler's dead letters. Without an id, replaying and discarding work on all of them."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from tidemill.documents import origins
from tidemill.documents.catalog import Collection
from tidemill.documents.errors import Invalid
from tidemill.feed import Checkpoints, FeedId
from tidemill.functions.ledger import LETTERS_AT_ONCE, KeyRecord, Ledger, is_overtaken
from tidemill.functions.letters import Letter, decode_letter
from tidemill.store import Claims, Reader, Store, Transaction
from tidemill.streams.errors import NoSuchLetter
from tidemill.streams.progress import count_commit
from tidemill.streams.subscriptions import Subscription


class DeadLetters:
    def __init__(self, store: Store, collection: Collection, subscription: Subscription) -> None:
        self._store, self._table, self._subscription = store, collection.id, subscription
        self._ledger = Ledger(store, subscription)

    def count(self, reader: Reader) -> int:
        return reader.count_entries(self._ledger.letter_space)

    def page(self, after: str, limit: int, reader: Reader) -> list[tuple[Letter, bool]]:
        """Some of the next, oldest first, and whether each is overtaken."""
        return self._marked(reader, self._ledger.letters(reader, after, limit))

    def get(self, letter_id: str, reader: Reader) -> tuple[Letter, bool]:
        stored = reader.get_entry(self._ledger.letter_space, letter_id.encode())
        if stored is None:
            raise NoSuchLetter(letter_id)
        return self._marked(reader, [decode_letter(stored)])[0]

    async def discard(self, letter_id: str | None) -> int:
        """The keys' records stay, since they have the `previous` of the next change."""
        return await self._take(letter_id, lambda *_: True)

    async def replay(self, letter_id: str | None) -> int:
        """An overtaken one would undo newer work, so it is replayed only by its id."""
        return await self._take(letter_id, partial(self._replay, letter_id is not None))

    async def _take(self, letter_id: str | None, take: Callable[[Transaction, Letter, bool], bool]) -> int:
        def work(after: str, transaction: Transaction) -> tuple[int, str]:
            found = (
                [self.get(letter_id, transaction)]
                if letter_id
                else self.page(after, LETTERS_AT_ONCE, transaction)
            )
            taken = [
                letter.id.encode() for letter, overtaken in found if take(transaction, letter, overtaken)
            ]
            transaction.delete_entries(self._ledger.letter_space, taken)
            return len(taken), found[-1][0].id if found and not letter_id else ""

        total, after, claims = 0, "", Claims(names=self._ledger.retries.all_claims)
        while True:
            count, after = await self._store.transact(claims, partial(work, after), background=True)
            total += count
            if not after:
                return total

    def _replay(self, by_id: bool, transaction: Transaction, letter: Letter, overtaken: bool) -> bool:
        if overtaken and not by_id:
            return False
        if letter.table != self._table:
            raise Invalid("The dead letter cannot be replayed: its collection was flushed")
        ledger, table, key = self._ledger, self._table, letter.key
        record = ledger.records(transaction, table, [key]).get(key) or self._reopened(transaction, letter)
        record.waiting += 1
        ledger.save(transaction, table, {key: record})
        # A replay starts a new chain of invocations.
        ledger.enqueue(transaction, [replace(letter, version=replace(letter.version, origin=origins.PLAIN))])
        ledger.schedule(transaction, table, {key: 0})
        count_commit(transaction, self._subscription, self._store.partition_of(key))
        return True

    def _reopened(self, reader: Reader, letter: Letter) -> KeyRecord:
        """The handler last left the present version, and after the replay will have missed that."""
        present = reader.get(self._table, [letter.key]).get(letter.key)
        feed_id = FeedId(self._table, self._store.partition_of(letter.key))
        if present and present.seq > (Checkpoints(self._subscription.follower).get(reader, feed_id) or 0):
            raise Invalid(
                "The dead letter cannot be replayed before the handler has reached its newest version"
            )
        now = max(self._store.clock.reserve_cas(2), letter.number)
        return KeyRecord(self._subscription.instance, present, succeeded=now, missed=now + 1)

    def _marked(self, reader: Reader, letters: list[Letter]) -> list[tuple[Letter, bool]]:
        records = self._ledger.records(reader, self._table, [letter.key for letter in letters])
        return [(it, it.table != self._table or is_overtaken(it, records.get(it.key))) for it in letters]
