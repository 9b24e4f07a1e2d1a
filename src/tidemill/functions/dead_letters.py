"""Listing, replaying and discarding dead letters. Without an id, the last two work on all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from tidemill.documents import origins
from tidemill.feed import Checkpoints, FeedId
from tidemill.functions.commit import is_coming
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.ledger import LETTERS_AT_ONCE, KeyRecord, Ledger, is_overtaken
from tidemill.functions.letters import TIMERS, Letter, decode_letter
from tidemill.functions.lifecycle import Function
from tidemill.functions.outbox import Outbox
from tidemill.functions.service import Functions
from tidemill.store import Claims, Document, Reader, Transaction


class DeadLetters:
    def __init__(self, functions: Functions, function: Function) -> None:
        self._functions, self._function = functions, function
        self._store, self._catalog = functions.database.store, functions.database.catalog
        self._ledger, self._outbox = Ledger(self._store, function), Outbox(self._store, function)

    async def count(self) -> int:
        return await self._store.read(lambda reader: reader.count_entries(self._ledger.letter_space))

    async def page(self, after: str, limit: int) -> list[tuple[Letter, bool]]:
        """Some of the next, oldest first, and whether each is overtaken. Only an empty page is the end."""
        return await self._store.read(lambda it: self._marked(it, self._ledger.letters(it, after, limit)))

    async def get(self, letter_id: str) -> tuple[Letter, bool]:
        return (await self._store.read(lambda it: self._marked(it, [self._stored(it, letter_id)])))[0]

    async def replay(self, letter_id: str | None) -> int:
        """Queue letters for another attempt, and return how many. One that fails again comes back.

        An overtaken one would undo newer work, so it is replayed only by its id.
        """
        if self._function.state == "undeployed":
            name = self._function.definition.identity
            message = f"Function: {name} is undeployed. Deploy it to replay its dead letters."
            raise FunctionError(Refusal.ERR_APP_NOT_DEPLOYED, message)
        return await self._take(letter_id, partial(self._replay, by_id=letter_id is not None))

    async def discard(self, letter_id: str | None) -> int:
        return await self._take(letter_id, self._discard)

    async def _take(
        self, letter_id: str | None, take: Callable[[Transaction, int, list[Letter]], list[Letter]]
    ) -> int:
        ledger = self._ledger

        def work(after: str, transaction: Transaction) -> tuple[int, str]:
            if letter_id is None:
                letters = ledger.letters(transaction, after, LETTERS_AT_ONCE)
            else:
                letters = [self._stored(transaction, letter_id)]
            taken = [
                it for table, some in _by_table(letters).items() for it in take(transaction, table, some)
            ]
            transaction.delete_entries(ledger.letter_space, [letter.id.encode() for letter in taken])
            return len(taken), letters[-1].id if letters and letter_id is None else ""

        total, after, claims = (
            0,
            "",
            Claims(names=[*ledger.retries.all_claims, *self._outbox.heads.all_claims]),
        )
        while True:
            count, after = await self._store.transact(claims, partial(work, after), background=True)
            total += count
            if not after:
                return total

    def _discard(self, transaction: Transaction, table: int, letters: list[Letter]) -> list[Letter]:
        """A document's record stays, since it has the `previous` of the next change."""
        if table == TIMERS:
            records = self._ledger.records(transaction, table, [letter.key for letter in letters])
            for letter in letters:
                if letter.request is None and (record := records.get(letter.key)):
                    record.succeeded = max(record.succeeded, letter.number)
            self._ledger.save(transaction, table, records)
        return letters

    def _replay(
        self, transaction: Transaction, table: int, letters: list[Letter], *, by_id: bool
    ) -> list[Letter]:
        function = self._function
        current = self._functions.get(function.definition.identity)
        if current.instance != function.instance or current.state == "undeployed":
            raise FunctionError(Refusal.ERR_APP_NOT_DEPLOYED, "The function was undeployed during the replay")
        self._outbox.replay(transaction, sends := [it for it in letters if it.request is not None])
        events = [it for it in letters if it.request is None]
        return [*sends, *(self._replay_events(transaction, table, events, by_id) if events else [])]

    def _replay_events(
        self, transaction: Transaction, table: int, letters: list[Letter], by_id: bool
    ) -> list[Letter]:
        function, ledger = self._function, self._ledger
        if table != TIMERS and table not in self._catalog.by_id:
            return _refused(by_id, "its collection was dropped or flushed")
        keys = list({letter.key for letter in letters})
        records = ledger.records(transaction, table, keys)
        stored = {} if table == TIMERS else transaction.get(table, keys)
        done = Checkpoints(function.follower).load(transaction)
        taken, queued = [], []
        for letter in letters:
            record, present = records.get(letter.key), stored.get(letter.key)
            if is_overtaken(letter, record) and not by_id:
                continue
            is_next = present is not None and is_coming(self._store, function, done, table, present)
            if is_next and (record is None or record.instance != function.instance):
                _refused(by_id, "the function is about to handle the present version of its document")
                continue
            record = records[letter.key] = self._reopened(record, letter, present)
            # A replay starts a new chain of invocations.
            queued.append(replace(letter, version=replace(letter.version, origin=origins.PLAIN)))
            record.waiting += 1
            taken.append(letter)
        for key in {letter.key for letter in taken} & stored.keys():
            # Should the function's own newer write make it drop the letter, that write stands in for it.
            present, record = stored[key], records[key]
            is_passed = present.seq <= done.get(FeedId(table, self._store.partition_of(key)), 0)
            if is_passed and origins.writer_of(present.origin) == function.writer:
                record.queued = max(self._store.clock.reserve_cas(), record.queued + 1)
                queued.append(Letter(table, present, letters[0].keyspace, record.queued))
                record.waiting += 1
        ledger.save(transaction, table, records)
        ledger.enqueue(transaction, queued)
        ledger.schedule(transaction, table, {letter.key: 0 for letter in taken})
        return taken

    def _reopened(self, record: KeyRecord | None, letter: Letter, present: Document | None) -> KeyRecord:
        instance = self._function.instance
        if record is not None:
            return replace(record, instance=instance)
        # The function last left the present version, and after the replay will have missed that.
        now = max(self._store.clock.reserve_cas(2), letter.number)
        return KeyRecord(instance, present, succeeded=now, missed=0 if letter.table == TIMERS else now + 1)

    def _marked(self, reader: Reader, letters: list[Letter]) -> list[tuple[Letter, bool]]:
        records = {
            table: self._ledger.records(reader, table, [letter.key for letter in some])
            for table, some in _by_table(letters).items()
            if table == TIMERS or table in self._catalog.by_id
        }
        return [(it, is_overtaken(it, records.get(it.table, {}).get(it.key))) for it in letters]

    def _stored(self, reader: Reader, letter_id: str) -> Letter:
        letter = reader.get_entry(self._ledger.letter_space, letter_id.encode())
        if letter is None:
            raise FunctionError(Refusal.ERR_DEAD_LETTER_NOT_FOUND, f"Dead letter {letter_id} not found")
        return decode_letter(letter)


def _by_table(letters: Sequence[Letter]) -> dict[int, list[Letter]]:
    grouped = defaultdict(list)
    for letter in letters:
        grouped[letter.table].append(letter)
    return grouped


def _refused(by_id: bool, reason: str) -> list[Letter]:
    """A replay of all passes over what it cannot run."""
    if by_id:
        raise FunctionError(Refusal.ERR_INVALID_REQUEST, f"The dead letter cannot be replayed: {reason}")
    return []
