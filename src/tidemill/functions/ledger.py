"""What a function has left unfinished, by key. A key whose events all succeeded has no entry anywhere.

    space `unfinished/UID`     table, key → KeyRecord
    space `waiting/INSTANCE`   digest of table and key, number → Letter: each key's queue, in order
    agenda `retries/INSTANCE`  key, a zero byte, table: when that key's queue is to be run
    space `dead-letters/UID`   letter id → Letter

Values are MessagePack. Nothing here names a seq or a partition, so it all moves between stores as it is.
Whoever changes a key's entries claims `Ledger.claims` of it.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

import msgspec

from tidemill.documents import origins
from tidemill.functions.agenda import Agenda, Item
from tidemill.functions.letters import Letter, decode_letter, digest, encode_letter
from tidemill.store import Document, Reader, Store, Transaction, after_prefix
from tidemill.workers import Message

LETTERS_AT_ONCE = 256
STORED_REPLY_BYTES = 1 << 20  # for one key


class KeyRecord(msgspec.Struct, omit_defaults=True):
    """Its numbers are those of the key's events."""

    instance: int  # the deployment that `previous` and `episode` belong to
    previous: Document | None = None  # the document as the function last left it
    episode: str = ""  # if the last invocation was dropped: what names the requests that carry over
    succeeded: int = 0  # the newest that succeeded; letters up to it are overtaken
    failed: int = 0  # the newest that failed
    missed: int = 0  # the newest that failed or was dropped
    queued: int = 0  # the newest that has been in its queue
    waiting: int = 0  # the length of its queue
    replies: dict[bytes, Message] = {}  # those that the episode's requests got, by a digest of each

    @property
    def is_behind(self) -> bool:
        return self.missed > self.succeeded

    @property
    def has_letters(self) -> bool:
        return self.failed > self.succeeded

    def keep_replies(self, replies: Mapping[bytes, Message]) -> None:
        """The earliest that fit."""
        room = STORED_REPLY_BYTES - len(msgspec.msgpack.encode(self.replies))
        for request, reply in replies.items():
            if request not in self.replies and (size := len(msgspec.msgpack.encode(reply))) <= room:
                self.replies[request] = reply
                room -= size


def is_overtaken(letter: Letter, record: KeyRecord | None) -> bool:
    """A send is a message of its own, for which no later one stands in."""
    return letter.request is None and (record is None or letter.number <= record.succeeded)


_decode_record = msgspec.msgpack.Decoder(KeyRecord).decode


class Owner(Protocol):
    """A function, or the subscription of a handler that runs outside the server."""

    @property
    def uid(self) -> object: ...

    @property
    def instance(self) -> int: ...


class Ledger:
    def __init__(self, store: Store, function: Owner) -> None:
        self.instance = function.instance
        self.retries = Agenda(store, f"retries/{function.instance}")
        self.letter_space = f"dead-letters/{function.uid}"
        self._record_space, self._queue_space = f"unfinished/{function.uid}", f"waiting/{function.instance}"

    def claims(self, keys: Iterable[str]) -> list[str]:
        return self.retries.claims(keys)

    def has_records(self, reader: Reader, table: int) -> bool:
        prefix = table.to_bytes(8)
        return bool(reader.entry_page(self._record_space, prefix, after_prefix(prefix), 1))

    def records(self, reader: Reader, table: int, keys: Iterable[str]) -> dict[str, KeyRecord]:
        if not self.has_records(reader, table):
            return {}
        prefix = table.to_bytes(8)
        stored = reader.get_entries(self._record_space, [prefix + key.encode() for key in set(keys)])
        return {key[len(prefix) :].decode(): _decode_record(value) for key, value in stored.items()}

    def save(self, transaction: Transaction, table: int, records: Mapping[str, KeyRecord]) -> None:
        """Those with nothing left to remember are deleted."""
        kept, finished = [], []
        for key, record in records.items():
            entry_key = table.to_bytes(8) + key.encode()
            if record.is_behind or record.waiting:
                kept.append((entry_key, msgspec.msgpack.encode(record)))
            else:
                finished.append(entry_key)
        transaction.put_entries(self._record_space, kept, bulky=True)
        transaction.delete_entries(self._record_space, finished)

    def queue(self, reader: Reader, table: int, key: str, limit: int) -> list[Letter]:
        """The first events that wait for the key."""
        prefix = digest(table, key)
        entries = reader.entry_page(self._queue_space, prefix, after_prefix(prefix), limit)
        return [decode_letter(value) for _, value in entries]

    def enqueue(self, transaction: Transaction, letters: Iterable[Letter]) -> None:
        entries = [(_queue_key(letter), encode_letter(letter)) for letter in letters]
        transaction.put_entries(self._queue_space, entries, bulky=True)

    def dequeue(self, transaction: Transaction, letters: Iterable[Letter]) -> None:
        transaction.delete_entries(self._queue_space, list(map(_queue_key, letters)))

    def count_waiting(self, reader: Reader) -> int:
        return reader.count_entries(self._queue_space)

    def schedule(self, transaction: Transaction, table: int, moments: Mapping[str, float | None]) -> None:
        """Say when each key's queue is to be run. None is never."""
        items = [
            Item(f"{key}\0{table}", None if moment is None else int(moment * 1000))
            for key, moment in moments.items()
        ]
        self.retries.schedule(transaction, items)

    def take_queue(self, transaction: Transaction, table: int, key: str, *, keep: bool) -> int:
        """Empty a key's queue, into the dead letters or not, and say how long it was."""
        count = 0
        while letters := self.queue(transaction, table, key, LETTERS_AT_ONCE):
            self.dequeue(transaction, letters)
            if keep:
                self.keep(transaction, _given_up(letters, self.instance))
            count += len(letters)
        self.schedule(transaction, table, {key: None})
        return count

    def give_up(self, transaction: Transaction, subjects: Sequence[tuple[int, str]]) -> None:
        """Turn what waits for these tables and keys into dead letters."""
        for table, key in subjects:
            for record in self.records(transaction, table, [key]).values():
                self.take_queue(transaction, table, key, keep=True)
                record.waiting = 0
                record.failed = record.missed = max(record.missed, record.queued)
                self.save(transaction, table, {key: record})

    def end_deployment(self, transaction: Transaction) -> None:
        while items := list(islice(self.retries.items(transaction), LETTERS_AT_ONCE)):
            self.give_up(transaction, [subject_of(item.key) for item in items])
            self.retries.schedule(transaction, [Item(item.key, None) for item in items])
        self.retries.drop(transaction)
        transaction.drop_space(self._queue_space)

    def keep(self, transaction: Transaction, letters: Iterable[Letter]) -> None:
        entries = [(letter.id.encode(), encode_letter(letter)) for letter in letters]
        transaction.put_entries(self.letter_space, entries, bulky=True)

    def letters(self, reader: Reader, after: str, limit: int) -> list[Letter]:
        """Dead letters, oldest first. Only an empty list is the end."""
        entries = reader.entry_page(self.letter_space, after.encode() + b"\0", None, limit)
        return [decode_letter(value) for _, value in entries]

    def drop(self, transaction: Transaction) -> None:
        transaction.drop_space(self._record_space)
        transaction.drop_space(self.letter_space)


def subject_of(agenda_key: str) -> tuple[int, str]:
    """The table and key that an item of the retries is about."""
    key, _, table = agenda_key.rpartition("\0")
    return int(table), key


def _queue_key(letter: Letter) -> bytes:
    return digest(letter.table, letter.key) + letter.number.to_bytes(8)


def _given_up(letters: list[Letter], instance: int) -> list[Letter]:
    """The function's own writes were never to be delivered."""
    writer = origins.writer_for(instance)
    kept = [letter for letter in letters if origins.writer_of(letter.version.origin) != writer]
    for letter in kept:
        letter.error = letter.error or "Not run: it waited for a retry of an earlier change"
        letter.failed_at = letter.failed_at or letter.number / 1e9
    return kept
